//! Spells JMESPath Community's arithmetic as calls, because the library parses none: `a + b` is `add(a, b)`.

use std::iter::Peekable;
use std::str::Chars;

const MAX_DEPTH: usize = 64;
/// These bind less tightly than arithmetic, so each ends an operand.
const SEPARATORS: &str = ",|&=<>:?";

#[derive(Default)]
struct Sum {
    /// The terms so far, and the function that joins the next to them.
    terms: Option<(String, &'static str)>,
    factors: Option<(String, &'static str)>,
    operand: String,
}

impl Sum {
    fn has_an_operand(&self) -> bool {
        self.operand.trim_end().ends_with(|c| !".!".contains(c))
    }

    fn product(&mut self) -> String {
        call(self.factors.take(), std::mem::take(&mut self.operand))
    }

    fn finish(&mut self) -> String {
        let product = self.product();
        call(self.terms.take(), product)
    }
}

fn call(left: Option<(String, &str)>, right: String) -> String {
    left.map_or_else(
        || right.clone(),
        |(left, function)| format!(" {function}({left}, {right}) "),
    )
}

pub fn as_calls(source: &str) -> Result<String, String> {
    let mut rest = source.chars().peekable();
    let text = group(&mut rest, 0)?;
    Ok(text + &rest.collect::<String>())
}

/// Reads up to the bracket that closes the group.
fn group(rest: &mut Peekable<Chars>, depth: usize) -> Result<String, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested past the limit of {MAX_DEPTH} levels"));
    }
    let (mut text, mut sum) = (String::new(), Sum::default());
    while let Some(next) = rest.next_if(|c| !")]}".contains(*c)) {
        match next {
            '\'' | '"' | '`' => sum.operand += &quoted(next, rest),
            '(' | '[' | '{' => {
                sum.operand += &format!("{next}{}", group(rest, depth + 1)?);
                sum.operand.extend(rest.next());
            }
            '+' | '-' if sum.has_an_operand() => {
                sum.terms = Some((sum.finish(), if next == '+' { "add" } else { "subtract" }))
            }
            '*' | '/' | '%' if sum.has_an_operand() => {
                let function = match next {
                    '/' if rest.next_if_eq(&'/').is_some() => "divide_whole",
                    '/' => "divide",
                    '%' => "modulo",
                    _ => "multiply",
                };
                sum.factors = Some((sum.product(), function));
            }
            _ if SEPARATORS.contains(next) || (next == '!' && rest.peek() == Some(&'=')) => {
                text += &format!("{}{next}", sum.finish())
            }
            ' ' if sum.operand.ends_with(" in") => {
                sum.operand.truncate(sum.operand.len() - " in".len());
                text += &format!("{} in ", sum.finish());
            }
            _ => sum.operand.push(next),
        }
    }
    Ok(text + &sum.finish())
}

fn quoted(quote: char, rest: &mut Peekable<Chars>) -> String {
    let mut text = String::from(quote);
    while let Some(next) = rest.next() {
        text.push(next);
        match next {
            '\\' => text.extend(rest.next()),
            _ if next == quote => break,
            _ => {}
        }
    }
    text
}
