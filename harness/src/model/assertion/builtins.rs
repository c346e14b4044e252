//! Implements the JMESPath functions that need no cluster. [`super::functions`] gives them their
//! names. All but [`env()`] depend on their arguments alone.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jpx_core::ValueExt;
use regex::{NoExpand, Regex};
use semver::Version;
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, FunctionResult};
use crate::util::process::environment;
use crate::util::yaml::parse_to_json;

/// Results of this size or more stay floats, because an `f64` may not hold them exactly.
const MAX_INTEGER_RESULT: f64 = 1e15;

// The targets of rewritten syntax.

/// Stands for `[a, b]`.
pub fn list_of(args: Arguments) -> FunctionResult {
    Ok(Value::Array(args.all().to_vec()))
}

/// Stands for `{a: b}`. Its arguments are keys and values in turn.
pub fn map_of(args: Arguments) -> FunctionResult {
    object_from_pairs(args.all().chunks(2))
}

/// Stands for `[start:stop:step]`, on a string or a list. Anything else gives null.
pub fn slice_of(args: Arguments) -> FunctionResult {
    let bound = |index: usize| args.number(index).ok().map(|bound| bound as i32);
    let start = bound(1);
    let stop = bound(2);
    let step = bound(3).unwrap_or(0);
    if step == 0 {
        return Err("the step can't be 0".into());
    }

    let sliced = args.value(0)?;
    if let Value::String(text) = sliced {
        let characters: Value = text.chars().map(String::from).collect();
        let kept = characters.slice(start, stop, step).unwrap_or_default();
        return Ok(Value::String(
            kept.iter().filter_map(Value::as_str).collect(),
        ));
    }

    let Some(mut kept) = sliced.slice(start, stop, step) else {
        return Ok(Value::Null);
    };
    // A slice of a list is a projection, and projections drop nulls.
    kept.retain(|item| !item.is_null());
    Ok(Value::Array(kept))
}

// Numbers.

pub fn add(args: Arguments) -> FunctionResult {
    json_number(args.number(0)? + args.number(1)?)
}

pub fn subtract(args: Arguments) -> FunctionResult {
    json_number(args.number(0)? - args.number(1)?)
}

pub fn multiply(args: Arguments) -> FunctionResult {
    json_number(args.number(0)? * args.number(1)?)
}

pub fn divide(args: Arguments) -> FunctionResult {
    json_number(args.number(0)? / args.number(1)?)
}

/// Stands for `a // b`.
pub fn floor_divide(args: Arguments) -> FunctionResult {
    json_number((args.number(0)? / args.number(1)?).floor())
}

pub fn modulo(args: Arguments) -> FunctionResult {
    json_number(args.number(0)? % args.number(1)?)
}

/// `round(number, decimal_places)`.
pub fn round(args: Arguments) -> FunctionResult {
    let scale = 10f64.powf(args.number(1)?);
    json_number((args.number(0)? * scale).round() / scale)
}

/// Converts the result of arithmetic, so that an integer is written without a fraction.
fn json_number(number: f64) -> FunctionResult {
    if !number.is_finite() {
        Err("the result is not a number".into())
    } else if number.fract() == 0.0 && number.abs() < MAX_INTEGER_RESULT {
        Ok((number as i64).into())
    } else {
        Ok(number.into())
    }
}

// Strings.

pub fn to_upper(args: Arguments) -> FunctionResult {
    Ok(args.string(0)?.to_uppercase().into())
}

pub fn to_lower(args: Arguments) -> FunctionResult {
    Ok(args.string(0)?.to_lowercase().into())
}

pub fn trim_space(args: Arguments) -> FunctionResult {
    Ok(args.string(0)?.trim().into())
}

pub fn trim(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    Ok(text.trim_matches(args.character_set(1)?).into())
}

pub fn trim_left(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    Ok(text.trim_start_matches(args.character_set(1)?).into())
}

pub fn trim_right(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    Ok(text.trim_end_matches(args.character_set(1)?).into())
}

pub fn trim_prefix(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    let prefix = args.string(1)?;
    Ok(text.strip_prefix(prefix).unwrap_or(text).into())
}

/// `truncate(text, length)`, where the length counts characters.
pub fn truncate(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    let length = args.number(1)? as usize;
    Ok(Value::String(text.chars().take(length).collect()))
}

pub fn concat(args: Arguments) -> FunctionResult {
    Ok([args.string(0)?, args.string(1)?].concat().into())
}

/// Orders two strings, giving -1, 0 or 1.
pub fn compare(args: Arguments) -> FunctionResult {
    let ordering = args.string(0)?.cmp(args.string(1)?);
    Ok((ordering as i8).into())
}

/// Compares two strings without regard to case.
pub fn equal_fold(args: Arguments) -> FunctionResult {
    let is_equal = args.string(0)?.to_lowercase() == args.string(1)?.to_lowercase();
    Ok(is_equal.into())
}

/// `replace(text, old, new, [max_replacements])`.
pub fn replace(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    let old = args.string(1)?;
    let new = args.string(2)?;
    Ok(text.replacen(old, new, args.limit(3)?).into())
}

/// `split(text, separator, [max_splits])`. An empty separator gives every character.
pub fn split(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    let separator = args.string(1)?;
    if separator.is_empty() {
        return Ok(text.chars().map(String::from).collect());
    }
    let max_parts = args.limit(2)?.saturating_add(1);
    Ok(text.splitn(max_parts, separator).collect())
}

// Patterns and version ranges.

/// `wildcard(pattern, text)`, where `*` stands for any run of characters and `?` for one.
pub fn wildcard(args: Arguments) -> FunctionResult {
    let pattern = regex::escape(args.string(0)?)
        .replace(r"\*", ".*")
        .replace(r"\?", ".");
    let regex = Regex::new(&format!("(?s)^{pattern}$")).map_err(|error| error.to_string())?;
    Ok(regex.is_match(&args.string_or_number(1)?).into())
}

pub fn regex_match(args: Arguments) -> FunctionResult {
    let regex = args.regex(0)?;
    Ok(regex.is_match(&args.string_or_number(1)?).into())
}

/// `regex_replace_all(regex, text, replacement)`, where `$1` in the replacement is a group.
pub fn regex_replace_all(args: Arguments) -> FunctionResult {
    let regex = args.regex(0)?;
    let text = args.string_or_number(1)?;
    let replacement = args.string_or_number(2)?;
    let replaced = regex.replace_all(&text, replacement).into_owned();
    Ok(replaced.into())
}

/// Like [`regex_replace_all`], but a `$` in the replacement has no special meaning.
pub fn regex_replace_all_literal(args: Arguments) -> FunctionResult {
    let regex = args.regex(0)?;
    let text = args.string_or_number(1)?;
    let replacement = args.string_or_number(2)?;
    let replaced = regex
        .replace_all(&text, NoExpand(&replacement))
        .into_owned();
    Ok(replaced.into())
}

/// `semver_compare(version, range)`. A range is alternatives separated by `||`, and an alternative
/// is comparisons that must all hold, as in `>=1.2.0 <2.0.0 || >3.0.0`.
pub fn semver_compare(args: Arguments) -> FunctionResult {
    let version = Version::parse(args.string(0)?).map_err(|error| error.to_string())?;

    // Spaces separate the comparisons, so `>= 1.2.0` has to become `>=1.2.0`.
    let spaced_operator = Regex::new(r"([<>=!])\s+").map_err(|error| error.to_string())?;
    let range = spaced_operator.replace_all(args.string(1)?, "$1");

    // Every comparison is evaluated, so that a malformed one is an error wherever it is.
    let mut is_in_range = false;
    for alternative in range.split("||") {
        let results = alternative
            .split_whitespace()
            .map(|comparison| satisfies(&version, comparison))
            .collect::<FunctionResult<Vec<bool>>>()?;
        is_in_range |= !results.is_empty() && !results.contains(&false);
    }
    Ok(is_in_range.into())
}

/// Evaluates one comparison, such as `>=1.2.0`.
fn satisfies(version: &Version, comparison: &str) -> FunctionResult<bool> {
    let bound = comparison.trim_start_matches(['<', '>', '=', '!']);
    let operator = &comparison[..comparison.len() - bound.len()];
    let bound = Version::parse(bound).map_err(|error| error.to_string())?;

    let ordering = version.cmp_precedence(&bound);
    match operator {
        "" | "=" | "==" => Ok(ordering.is_eq()),
        "!" | "!=" => Ok(ordering.is_ne()),
        "<" => Ok(ordering.is_lt()),
        "<=" => Ok(ordering.is_le()),
        ">" => Ok(ordering.is_gt()),
        ">=" => Ok(ordering.is_ge()),
        other => Err(format!("`{other}` is not a comparison")),
    }
}

// Conversions and decoders.

/// Replaces the standard `to_string`, so that a float such as a `sum` gives `3` and not `3.0`.
pub fn to_string(args: Arguments) -> FunctionResult {
    let text = match args.value(0)? {
        Value::Number(number) if number.is_f64() => args.string_or_number(0)?,
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    Ok(text.into())
}

/// Returns a string as it is, and null for anything else.
pub fn as_string(args: Arguments) -> FunctionResult {
    Ok(args.value(0)?.as_str().into())
}

pub fn to_boolean(args: Arguments) -> FunctionResult {
    let parsed = args.string(0)?.to_lowercase().parse::<bool>();
    parsed.map(Value::Bool).map_err(|error| error.to_string())
}

pub fn base64_encode(args: Arguments) -> FunctionResult {
    Ok(BASE64.encode(args.string(0)?).into())
}

pub fn base64_decode(args: Arguments) -> FunctionResult {
    let bytes = BASE64
        .decode(args.string(0)?)
        .map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub fn parse_json(args: Arguments) -> FunctionResult {
    serde_json::from_str(args.string(0)?).map_err(|error| error.to_string())
}

/// Returns the first document of the text, or null if it has none.
pub fn parse_yaml(args: Arguments) -> FunctionResult {
    let text = args.string(0)?;
    let documents = parse_to_json("the text", text).map_err(|problem| problem.one_line())?;
    Ok(documents.into_iter().next().unwrap_or(Value::Null))
}

/// Parses Prometheus' text format into a list of samples.
pub fn decode_metrics(args: Arguments) -> FunctionResult {
    args.string(0)?
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(parse_sample)
        .collect()
}

/// Parses one line of Prometheus' text format: `name{label="value"} value [timestamp]`.
fn parse_sample(line: &str) -> FunctionResult {
    static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([\w:]+)\s*(?:\{(.*)\})?\s*(\S+)(?:\s+(-?\d+))?$").expect("a test uses it")
    });
    static LABEL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(\w+)\s*=\s*("(?:\\.|[^"\\])*")"#).expect("a test uses it"));

    let sample = SAMPLE.captures(line).ok_or("a line is not a sample")?;
    let name = &sample[1];
    let labels = sample.get(2).map_or("", |labels| labels.as_str());
    let value = sample[3]
        .parse::<f64>()
        .map_err(|error| error.to_string())?;
    let timestamp: i64 = sample
        .get(4)
        .and_then(|timestamp| timestamp.as_str().parse().ok())
        .unwrap_or(0);

    let mut metric = Map::new();
    for label in LABEL.captures_iter(labels) {
        // A label's value is quoted and escaped like a JSON string.
        let unquoted = serde_json::from_str::<Value>(&label[2]).unwrap_or_default();
        metric.insert(label[1].to_owned(), unquoted);
    }
    metric.insert("__name__".into(), name.into());

    Ok(json!({"metric": metric, "value": value, "timestamp": timestamp}))
}

// Lists and maps.

/// `lookup(map, key)` or `lookup(list, index)`. It gives null if there is no such element.
pub fn lookup(args: Arguments) -> FunctionResult {
    let collection = args.value(0)?;
    let element = match args.all().get(1) {
        Some(Value::String(key)) => collection.get(key),
        Some(index) => index
            .as_u64()
            .and_then(|index| collection.get(index as usize)),
        None => None,
    };
    Ok(element.cloned().unwrap_or(Value::Null))
}

/// `label_match(selector, labels)`: whether the labels have every entry of the selector.
pub fn label_match(args: Arguments) -> FunctionResult {
    let labels = args.object(1)?;
    let selector = args.object(0)?;
    let is_match = selector
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value));
    Ok(is_match.into())
}

/// `items(map)` gives `[key, value]` pairs. Kyverno's `items(map, key_field, value_field)` gives
/// maps with those two fields.
pub fn items(args: Arguments) -> FunctionResult {
    let mut items = vec![];
    for (key, value) in args.object(0)? {
        if args.is_given(1) {
            let key_field = args.string(1)?;
            let value_field = args.string(2)?;
            items.push(json!({key_field: key, value_field: value}));
        } else {
            items.push(json!([key, value]));
        }
    }
    Ok(Value::Array(items))
}

/// Makes a map from a list of `[key, value]` pairs. It skips elements that are not lists.
pub fn from_items(args: Arguments) -> FunctionResult {
    let pairs = args.list(0)?.iter().filter_map(Value::as_array);
    object_from_pairs(pairs.map(Vec::as_slice))
}

/// `object_from_lists(keys, values)`. Keys past the end of the values get null.
pub fn object_from_lists(args: Arguments) -> FunctionResult {
    let values = args.list(1)?;
    let keys = args.list(0)?;

    let mut object = Map::new();
    for (index, key) in keys.iter().enumerate() {
        let key = key.as_str().ok_or("each key must be a string")?;
        let value = values.get(index).cloned().unwrap_or(Value::Null);
        object.insert(key.to_owned(), value);
    }
    Ok(Value::Object(object))
}

fn object_from_pairs<'a>(pairs: impl Iterator<Item = &'a [Value]>) -> FunctionResult {
    let mut object = Map::new();
    for pair in pairs.map(Arguments::new) {
        object.insert(pair.string(0)?.to_owned(), pair.value(1)?.clone());
    }
    Ok(Value::Object(object))
}

// The process environment.

/// Reads one of the user's environment variables. It gives an empty string for one that is unset,
/// or that is withheld because it could lead to another cluster.
pub fn env(args: Arguments) -> FunctionResult {
    let value = environment::inherited(args.string(0)?);
    Ok(value.unwrap_or_default().into())
}
