//! Resolves unquoted scalars as kubectl does. kubectl follows YAML 1.1 rather than 1.2, so `yes`
//! is a boolean and `0644` is octal.

use serde_json::Value;

/// The prefixes of integers that are not decimal. A bare `0` must be tried last.
const RADIX_PREFIXES: [(&str, u32); 4] = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];

pub fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

/// Converts an unquoted scalar to null, a boolean, a number or else a string. It fails for
/// infinity and NaN, which JSON can't represent.
pub fn resolve(text: &str) -> Result<Value, String> {
    if is_null(text) {
        return Ok(Value::Null);
    }
    if let Some(flag) = parse_bool(text) {
        return Ok(flag.into());
    }
    if is_infinity_or_nan(text) {
        return Err(format!(
            "`{text}` is a number that JSON can't hold; quote it"
        ));
    }
    Ok(parse_number(text).unwrap_or_else(|| text.into()))
}

fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Some(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false)
        }
        _ => None,
    }
}

fn is_infinity_or_nan(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(strip_sign(text), ".inf" | ".Inf" | ".INF")
}

fn parse_number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    let text = text.replace('_', "");
    parse_integer(&text).or_else(|| parse_float(&text))
}

fn parse_float(text: &str) -> Option<Value> {
    let is_decimal = text
        .chars()
        .all(|c| c.is_ascii_digit() || "+-.eE".contains(c));
    let float: f64 = text.parse().ok()?;
    if !is_decimal || !float.is_finite() {
        return None;
    }

    // `1e3` and `2.0` reach the API server as integers.
    parse_integer(&float.to_string()).or_else(|| Some(float.into()))
}

fn parse_integer(text: &str) -> Option<Value> {
    let unsigned = strip_sign(text).to_ascii_lowercase();
    let (radix, digits) = split_radix(&unsigned);
    // `from_str_radix` would accept a second sign here.
    if digits.starts_with('+') {
        return None;
    }

    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') {
        i64::try_from(-i128::from(magnitude)).ok().map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

/// Returns the radix of an unsigned integer, and its digits without the prefix.
fn split_radix(unsigned: &str) -> (u32, &str) {
    for (prefix, radix) in RADIX_PREFIXES {
        if let Some(digits) = unsigned.strip_prefix(prefix)
            && !digits.is_empty()
        {
            return (radix, digits);
        }
    }
    (10, unsigned)
}

fn strip_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}
