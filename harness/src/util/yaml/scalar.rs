//! What an unquoted scalar means to kubectl, which follows YAML 1.1 rather than 1.2.

use serde_json::Value;

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

pub fn resolve(text: &str) -> Result<Value, String> {
    Ok(match text {
        _ if is_null(text) => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if is_beyond_json(text) => {
            return Err(format!(
                "`{text}` is a number that JSON can't hold; quote it"
            ));
        }
        _ => number(text).unwrap_or_else(|| text.into()),
    })
}

fn is_beyond_json(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN")
        || matches!(
            text.strip_prefix(['+', '-']).unwrap_or(text),
            ".inf" | ".Inf" | ".INF"
        )
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    integer(&text).or_else(|| {
        let is_decimal = text
            .chars()
            .all(|c| c.is_ascii_digit() || "+-.eE".contains(c));
        let float = text
            .parse::<f64>()
            .ok()
            .filter(|float| is_decimal && float.is_finite())?;
        // `1e3` and `2.0` reach the API server as whole numbers.
        integer(&float.to_string()).or_else(|| Some(float.into()))
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text
        .strip_prefix(['+', '-'])
        .unwrap_or(text)
        .to_ascii_lowercase();
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| {
            Some((
                radix,
                unsigned
                    .strip_prefix(prefix)
                    .filter(|rest| !rest.is_empty())?,
            ))
        })
        .unwrap_or((10, &unsigned));
    let size = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(size)).ok().map(Value::from)
    } else {
        Some(size.into())
    }
}
