//! Substitutes `${name}` in a text, as Flux's `postBuild` does.

/// Defaults can hold variables, which can have defaults.
const MAX_DEPTH: usize = 16;

/// What is known about a variable.
pub enum Lookup {
    Value(String),
    Undefined,
    /// Its expression stays as it is written.
    Kept,
    /// It may have a value, and this says why that is not known.
    Unknown(String),
}

/// Why a text can't be substituted.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub variable: String,
    pub cause: String,
}

/// `lookup` is given a variable's name, and whether its expression has a default.
pub fn substitute(
    text: &str,
    lookup: &mut dyn FnMut(&str, bool) -> Lookup,
) -> Result<String, Refusal> {
    substitute_at_depth(text, lookup, 0)
}

fn substitute_at_depth(
    text: &str,
    lookup: &mut dyn FnMut(&str, bool) -> Lookup,
    depth: usize,
) -> Result<String, Refusal> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        result += before;
        let length = after
            .strip_prefix('{')
            .and_then(find_closing_brace)
            .filter(|_| depth < MAX_DEPTH);
        rest = match (after.strip_prefix('$'), length) {
            (Some(after_escape), _) => {
                result.push('$');
                after_escape
            }
            (None, Some(length)) => {
                result += &evaluate(&after[1..=length], lookup, depth)?;
                &after[length + 2..]
            }
            (None, None) => {
                result.push('$');
                after
            }
        };
    }
    Ok(result + rest)
}

fn find_closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    for (position, byte) in text.bytes().enumerate() {
        open +=
            i32::from(byte == b'{' && text[..position].ends_with('$')) - i32::from(byte == b'}');
        if open == 0 {
            return Some(position);
        }
    }
    None
}

/// Evaluates what is between the braces.
fn evaluate(
    expression: &str,
    lookup: &mut dyn FnMut(&str, bool) -> Lookup,
    depth: usize,
) -> Result<String, Refusal> {
    let length = expression
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(expression.len());
    let (name, function) = expression.split_at(length);
    let refusal = |cause: &str| Refusal {
        variable: name.into(),
        cause: cause.into(),
    };
    let default = [":=", ":-", "="]
        .iter()
        .find_map(|operator| function.strip_prefix(operator));

    let value = match (lookup(name, default.is_some()), default) {
        (Lookup::Kept, _) => return Ok(format!("${{{expression}}}")),
        (Lookup::Unknown(cause), _) => return Err(refusal(&cause)),
        (Lookup::Value(value), _) if !value.is_empty() || default.is_none() => value,
        (_, Some(default)) => return substitute_at_depth(default, lookup, depth + 1),
        (_, None) => return Err(refusal("nothing defines it, which Flux refuses")),
    };
    if function.is_empty() || default.is_some() {
        return Ok(value);
    }
    let function = substitute_at_depth(function, lookup, depth + 1)?;
    apply_function(&value, &function)
        .ok_or_else(|| refusal("what this expression does with it is not supported"))
}

fn apply_function(value: &str, function: &str) -> Option<String> {
    let arguments = |text: &str| {
        let (old, new) = text.split_once('/').unwrap_or((text, ""));
        (old.to_owned(), new.to_owned())
    };
    let is_literal = !function.contains(['*', '?', '[', '\\']);
    match function.split_at_checked(1)? {
        ("^", "^") => Some(value.to_uppercase()),
        (",", ",") => Some(value.to_lowercase()),
        ("#", prefix) if is_literal => Some(
            value
                .strip_prefix(prefix.trim_start_matches('#'))
                .unwrap_or(value)
                .into(),
        ),
        ("%", suffix) if is_literal => Some(
            value
                .strip_suffix(suffix.trim_start_matches('%'))
                .unwrap_or(value)
                .into(),
        ),
        ("/", rest) if is_literal && !rest.starts_with(['#', '%']) => {
            let (rest, count) = rest
                .strip_prefix('/')
                .map_or((rest, 1), |rest| (rest, usize::MAX));
            let (old, new) = arguments(rest);
            Some(value.replacen(&old, &new, count))
        }
        (":", range) => {
            let (start, length) = range
                .split_once(':')
                .map_or((range, None), |(start, length)| (start, Some(length)));
            let length = length.map_or(Some(usize::MAX), |text| text.parse().ok())?;
            Some(
                value
                    .chars()
                    .skip(start.parse().ok()?)
                    .take(length)
                    .collect(),
            )
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<String, Refusal> {
        substitute(text, &mut |name, _| match name {
            "host" => Lookup::Value("a.b.c".into()),
            "empty" => Lookup::Value(String::new()),
            "sealed" => Lookup::Unknown("it is encrypted".into()),
            _ => Lookup::Undefined,
        })
    }

    #[test]
    fn expressions_give_what_flux_gives() {
        for (text, expected) in [
            ("${host} $host $${host} $ é${", "a.b.c $host ${host} $ é${"),
            (
                "${other:=4} ${empty:-4} ${host:=4} [${empty}]",
                "4 4 a.b.c []",
            ),
            ("${other:=${host}}/${other:=}", "a.b.c/"),
            (
                "${host/./-} ${host//./-} ${host^^} ${host:2:1} ${host%.c}",
                "a-b.c a-b-c A.B.C b a.b",
            ),
        ] {
            assert_eq!(expand(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_is_not_known_is_refused_even_with_a_default() {
        for (text, variable) in [
            ("${other}", "other"),
            ("${sealed:=4}", "sealed"),
            ("${host%.*}", "host"),
        ] {
            assert_eq!(expand(text).unwrap_err().variable, variable);
        }
    }
}
