//! Reads Helm values and `--set` assignments.
//!
//! Each value keeps the file and line on which it was written, so that a finding can point to it.

use std::collections::BTreeMap;
use std::path::Path;

use super::describe_alternatives;
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::plan::{Assignment, Values, ValuesSource};
use crate::util::files::is_yaml;
use crate::util::json::Key;
use crate::util::yaml::{Problem, Value, YamlNode};

/// Reads one item of a step's `values`: an inline map, or the path of a file in which each document
/// is a layer.
pub fn read_layers(
    reader: &mut Reader,
    item: &YamlNode,
    folders: &Folders,
) -> Option<Vec<ValuesSource>> {
    let Some(path) = item.text() else {
        let values = read_values(reader, item)?;
        return Some(vec![ValuesSource::Read(values)]);
    };

    let path = folders.home.join(path);
    if path.starts_with(folders.scratch) {
        return Some(vec![ValuesSource::Generated(path)]);
    }
    let layers = read_values_file(reader, &path, Some(item))?;
    Some(layers.into_iter().map(ValuesSource::Read).collect())
}

/// Reads a values file that an earlier step has written.
pub fn read_generated_values(path: &Path) -> Result<Vec<Values>, Vec<Problem>> {
    let mut reader = Reader::default();
    let layers = read_values_file(&mut reader, path, None).unwrap_or_default();
    reader.finish(layers)
}

/// Reads each document of a values file as a layer. `mention` is where the user named the file.
pub fn read_values_file(
    reader: &mut Reader,
    path: &Path,
    mention: Option<&YamlNode>,
) -> Option<Vec<Values>> {
    if let Some(mention) = mention
        && !path.exists()
    {
        let name = mention.text().unwrap_or_default();
        let hint = describe_alternatives(path, is_yaml);
        reader.reject(mention, format!("there is no values file {name}{hint}"));
        return None;
    }

    let documents = reader.file(path, mention)?;
    let layers = documents
        .iter()
        .filter_map(|document| read_values(reader, document));
    Some(layers.collect())
}

fn read_values(reader: &mut Reader, document: &YamlNode) -> Option<Values> {
    if document.is_invalid() {
        return None;
    }
    reader.ok_or_report(to_values(document))
}

/// Converts a document to one layer of values.
pub fn to_values(document: &YamlNode) -> Result<Values, Problem> {
    if !document.is_map() {
        return Err(Problem::at(&document.span, "Helm values are a map"));
    }
    let mut locations = BTreeMap::new();
    record_locations(document, &mut Vec::new(), &mut locations);
    Ok(Values {
        tree: document.to_json()?,
        locations,
    })
}

/// Records the location of every key and list item below `node`, which is at `path`.
fn record_locations(
    node: &YamlNode,
    path: &mut Vec<Key>,
    locations: &mut BTreeMap<Vec<Key>, String>,
) {
    match &node.value {
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                path.push(Key::Index(index));
                locations.insert(path.clone(), item.span.location());
                record_locations(item, path, locations);
                path.pop();
            }
        }
        Value::Map(entries) => {
            for (key, value) in entries {
                path.push(Key::Field(key.text().unwrap_or_default().into()));
                locations.insert(path.clone(), key.span.location());
                record_locations(value, path, locations);
                path.pop();
            }
        }
        Value::Plain(_) | Value::Quoted(_) | Value::Invalid => {}
    }
}

/// Reads one item of a step's `set`: `key=value` in Helm's syntax, or a map of such keys to values.
pub fn read_assignments(reader: &mut Reader, item: &YamlNode) -> Option<Vec<Assignment>> {
    if item.is_map() {
        let assignments = item
            .entries()
            .iter()
            .filter_map(|(key, value)| read_assignment_entry(reader, key, value));
        return Some(assignments.collect());
    }

    Some(vec![Assignment {
        flag: "--set",
        text: reader.valid(item, validate_assignment)?,
        location: item.span.location(),
    }])
}

fn validate_assignment(text: &str) -> Result<(), String> {
    if text.contains('=') {
        return Ok(());
    }
    Err(format!("write `{text}` as key=value"))
}

fn read_assignment_entry(
    reader: &mut Reader,
    key: &YamlNode,
    value: &YamlNode,
) -> Option<Assignment> {
    let name = reader.text(key)?;
    let json = value
        .to_json()
        .map_err(|problem| reader.report(problem))
        .ok()?;

    // `--set` parses booleans, null and integers. Floats, lists and maps need `--set-json`.
    let fits_set_flag = json.is_string() || json.is_boolean() || json.is_null() || json.is_i64();
    let value_text = match json.as_str() {
        Some(text) => escape_set_value(text),
        None => json.to_string(),
    };
    Some(Assignment {
        flag: if fits_set_flag { "--set" } else { "--set-json" },
        text: format!("{name}={value_text}"),
        location: key.span.location(),
    })
}

/// Escapes the characters that `--set` would take for an escape, a separator or a list.
fn escape_set_value(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace(',', "\\,")
        .replace('{', "\\{")
}
