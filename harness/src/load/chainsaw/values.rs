//! What Chainsaw Tests see as `$values`.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::Options;
use crate::load::reader::Reader;
use crate::load::vars::Vars;
use crate::util::json::merge;
use crate::util::yaml::{Problem, YamlNode};

/// Later ones win: the files, Landfall's own variables, `--set` and `--set-string`.
pub fn read(reader: &mut Reader, options: &Options, vars: &Vars) -> Json {
    let mut values = json!({});
    for file in &options.values {
        merge(
            &mut values,
            &of_step(
                reader,
                &YamlNode::from_flag("--values", &file.to_string_lossy()),
                Path::new(""),
            )
            .unwrap_or(json!({})),
        );
    }
    for (name, value) in vars {
        merge(&mut values, &at(name, value.to_json().unwrap_or_default()));
    }
    for (assignments, is_typed) in [(&options.set, true), (&options.set_string, false)] {
        for assignment in assignments.iter().flat_map(|own| own.split(',')) {
            match assignment
                .split_once('=')
                .filter(|(key, _)| !key.contains(['[', '\\']))
            {
                Some((key, text)) => {
                    let typed = serde_json::from_str(text).ok().filter(|own: &Json| {
                        is_typed && (own.is_i64() || own.is_boolean() || own.is_null())
                    });
                    merge(&mut values, &at(key, typed.unwrap_or(text.into())));
                }
                None => reader.report(Problem::new(format!(
                    "write `{assignment}` as a.b=value, or put it in a file for --values"
                ))),
            }
        }
    }
    values
}

/// Paths of files, and maps.
pub fn of_step(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<Json> {
    let mut values = json!({});
    for node in field.items() {
        let documents = node.text().map_or(Some(vec![node.clone()]), |path| {
            reader.file(&home.join(path), Some(node))
        })?;
        for document in documents {
            reader.entries(Some(&document));
            merge(
                &mut values,
                &document
                    .to_json()
                    .map_err(|problem| reader.report(problem))
                    .ok()?,
            );
        }
    }
    Some(values)
}

fn at(key: &str, value: Json) -> Json {
    key.rsplit('.')
        .take(100)
        .fold(value, |inner, name| json!({name: inner}))
}
