//! Rewrites JMESPath Community's arithmetic as function calls before parsing, because `jpx_core`
//! parses no arithmetic: `a + b` becomes `add(a, b)`. All other text is kept as it is, and syntax
//! errors are left to the parser.

use std::iter::Peekable;
use std::mem;
use std::str::Chars;

/// The deepest nesting of brackets, which bounds the recursion.
const MAX_DEPTH: usize = 64;
/// These bind less tightly than arithmetic, so each ends a [`Sum`].
const SEPARATORS: &str = ",|&=<>:?";
const CLOSING_BRACKETS: &str = ")]}";

/// Returns the expression with each arithmetic operator replaced by a call.
pub fn rewrite_as_calls(source: &str) -> Result<String, String> {
    let mut input = source.chars().peekable();
    let mut output = rewrite_group(&mut input, 0)?;
    // Any input that is left starts with an unmatched closing bracket.
    output.extend(input);
    Ok(output)
}

/// Rewrites the input up to the bracket that closes the group, which it leaves unread.
fn rewrite_group(input: &mut Peekable<Chars>, depth: usize) -> Result<String, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested past the limit of {MAX_DEPTH} levels"));
    }

    let mut output = String::new();
    let mut sum = Sum::default();
    while let Some(next) = input.next_if(|c| !CLOSING_BRACKETS.contains(*c)) {
        match next {
            '\'' | '"' | '`' => sum.operand += &read_quoted(next, input),
            '(' | '[' | '{' => {
                sum.operand.push(next);
                sum.operand += &rewrite_group(input, depth + 1)?;
                if let Some(closing_bracket) = input.next() {
                    sum.operand.push(closing_bracket);
                }
            }
            '+' if sum.has_operand() => sum.start_term("add"),
            '-' if sum.has_operand() => sum.start_term("subtract"),
            '*' if sum.has_operand() => sum.start_factor("multiply"),
            '%' if sum.has_operand() => sum.start_factor("modulo"),
            '/' if sum.has_operand() => {
                let is_doubled = input.next_if_eq(&'/').is_some();
                sum.start_factor(if is_doubled { "divide_whole" } else { "divide" });
            }
            _ if SEPARATORS.contains(next) || (next == '!' && input.peek() == Some(&'=')) => {
                output += &sum.finish();
                output.push(next);
            }
            // The `in` of a `let` expression is a separator too.
            ' ' if sum.operand.ends_with(" in") => {
                sum.operand.truncate(sum.operand.len() - " in".len());
                output += &sum.finish();
                output += " in ";
            }
            _ => sum.operand.push(next),
        }
    }
    Ok(output + &sum.finish())
}

/// Reads the rest of a quoted text whose opening quote has been read. Returns it with its quotes.
fn read_quoted(quote: char, input: &mut Peekable<Chars>) -> String {
    let mut text = String::from(quote);
    while let Some(next) = input.next() {
        text.push(next);
        if next == quote {
            break;
        }
        if next == '\\'
            && let Some(escaped) = input.next()
        {
            text.push(escaped);
        }
    }
    text
}

/// A sum of products that is being read from left to right.
#[derive(Default)]
struct Sum {
    /// The terms before the last `+` or `-`.
    terms: Option<PendingCall>,
    /// The factors of the current term before the last `*`, `/`, `//` or `%`.
    factors: Option<PendingCall>,
    /// The text since the last operator.
    operand: String,
}

impl Sum {
    /// Whether an operator here would have a left side. If not, the character is no operator, as in
    /// `[-1]`, `[*]` and `a.*`.
    fn has_operand(&self) -> bool {
        self.operand.trim_end().ends_with(|c| !".!".contains(c))
    }

    /// Handles `+` or `-`, whose left side is the sum so far.
    fn start_term(&mut self, function: &'static str) {
        let left = self.finish();
        self.terms = Some(PendingCall { function, left });
    }

    /// Handles `*`, `/`, `//` or `%`, whose left side is only the product so far.
    fn start_factor(&mut self, function: &'static str) {
        let left = self.finish_product();
        self.factors = Some(PendingCall { function, left });
    }

    fn finish_product(&mut self) -> String {
        complete_call(self.factors.take(), mem::take(&mut self.operand))
    }

    /// Returns the sum as nested calls, and starts an empty one.
    fn finish(&mut self) -> String {
        let product = self.finish_product();
        complete_call(self.terms.take(), product)
    }
}

/// An operator whose right side has not been read yet.
struct PendingCall {
    function: &'static str,
    left: String,
}

fn complete_call(pending: Option<PendingCall>, right: String) -> String {
    match pending {
        Some(PendingCall { function, left }) => format!(" {function}({left}, {right}) "),
        None => right,
    }
}
