//! Builds the map that Chainsaw Tests see as `$values`, from flags and from a `chainsaw` step.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::Options;
use crate::load::reader::Reader;
use crate::load::vars::Vars;
use crate::util::json::merge;
use crate::util::yaml::{Problem, YamlNode};

/// The greatest number of nested maps that a dotted key can create.
const MAX_KEY_DEPTH: usize = 100;

/// Reads the values that the command line gives.
///
/// Later sources override earlier ones: the `--values` files, Landfall's own variables, `--set`
/// and `--set-string`.
pub fn read_flags(reader: &mut Reader, options: &Options, vars: &Vars) -> Json {
    let mut values = json!({});

    for file in &options.values {
        let flag = YamlNode::from_flag("--values", &file.to_string_lossy());
        if let Some(file_values) = read_field(reader, &flag, Path::new("")) {
            merge(&mut values, &file_values);
        }
    }

    for (name, node) in vars {
        let value = node.to_json().unwrap_or_default();
        merge(&mut values, &nest_under_key(name, value));
    }

    merge_assignments(reader, &mut values, &options.set, parse_typed_value);
    merge_assignments(reader, &mut values, &options.set_string, |text| text.into());
    values
}

/// Merges the items of a `values` field. Each is a map, or a file's path relative to `home`.
pub fn read_field(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<Json> {
    let mut values = json!({});
    for item in field.items() {
        let documents = match item.text() {
            Some(path) => reader.file(&home.join(path), Some(item))?,
            None => vec![item.clone()],
        };

        for document in documents {
            // Asking for the entries reports a document that is not a map.
            reader.entries(Some(&document));
            match document.to_json() {
                Ok(document_values) => merge(&mut values, &document_values),
                Err(problem) => {
                    reader.report(problem);
                    return None;
                }
            }
        }
    }
    Some(values)
}

/// Merges the arguments of `--set` or `--set-string`, such as `a.b=1,c=2`, into `values`.
///
/// Helm's list indexes and escapes are not supported in a key.
fn merge_assignments(
    reader: &mut Reader,
    values: &mut Json,
    arguments: &[String],
    parse_value: fn(&str) -> Json,
) {
    for assignment in arguments.iter().flat_map(|argument| argument.split(',')) {
        match assignment.split_once('=') {
            Some((key, text)) if !key.contains(['[', '\\']) => {
                merge(values, &nest_under_key(key, parse_value(text)));
            }
            _ => reader.report(Problem::new(format!(
                "write `{assignment}` as a.b=value, or put it in a file for --values"
            ))),
        }
    }
}

/// Parses an integer, a boolean or null. Any other text is a string.
fn parse_typed_value(text: &str) -> Json {
    match serde_json::from_str::<Json>(text) {
        Ok(value) if value.is_i64() || value.is_boolean() || value.is_null() => value,
        _ => text.into(),
    }
}

/// Wraps a value in one map for each part of a dotted key, so `a.b` gives `{a: {b: value}}`.
fn nest_under_key(key: &str, value: Json) -> Json {
    key.rsplit('.')
        .take(MAX_KEY_DEPTH)
        .fold(value, |inner, name| json!({name: inner}))
}
