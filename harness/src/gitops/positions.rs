//! Finds where in the user's files the output of a tool was written.
//!
//! kustomize, Helm and helmfile print objects with no positions. Each field is looked up again in
//! the files that went in, so that problems and findings can name a file and a line.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value as Json;

use super::objects::{Role, is_kind, name_of};
use crate::util::yaml::{self, Problem, Source, Span, Value, YamlNode};

/// The documents that a tool's output was made from.
pub struct Origins {
    pub documents: Vec<YamlNode>,
    /// Where an object points if no document looks like it.
    pub fallback: Span,
}

impl Origins {
    /// Gives an object the positions of the documents that it was made from.
    pub fn locate(&self, object: Json) -> YamlNode {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let with_name = |fits: &dyn Fn(&str) -> bool| -> Vec<&YamlNode> {
            let documents = self.documents.iter();
            documents
                .filter(|own| is_kind(own, kind) && fits(name_of(own)))
                .collect()
        };

        let mut candidates = with_name(&|own| own == name);
        if candidates.is_empty() {
            // The name may have got a prefix or a hash, or be a variable.
            candidates = with_name(&|own| name.contains(own) || own.contains("${"));
        }
        let span = candidates.first().map_or(&self.fallback, |own| &own.span);
        // Only the fields of what Landfall interprets are worth the search.
        if candidates
            .first()
            .is_some_and(|own| Role::of(own) != Role::Plain)
            || matches!(kind, "ConfigMap" | "Secret")
        {
            with_positions(object, &candidates, span)
        } else {
            YamlNode::from_json(object, span)
        }
    }
}

/// Converts `json` to a tree in which each value points to the candidate that has the same value at
/// the same path, or else any value there, or else to its parent.
pub fn with_positions(json: Json, candidates: &[&YamlNode], fallback: &Span) -> YamlNode {
    let span = best(&json, candidates).map_or(fallback, |index| &candidates[index].span);
    let value = match json {
        Json::Object(fields) => {
            let entry = |(name, value): (String, Json)| {
                let entries = candidates.iter().flat_map(|own| own.entries());
                let (keys, values): (Vec<&YamlNode>, Vec<&YamlNode>) = entries
                    .filter(|(key, _)| key.text() == Some(&name))
                    .map(|(key, value)| (key, value))
                    .unzip();
                let key_span = best(&value, &values).map_or(span, |index| &keys[index].span);
                (
                    YamlNode::from_json(name.into(), key_span),
                    with_positions(value, &values, key_span),
                )
            };
            Value::Map(fields.into_iter().map(entry).collect())
        }
        Json::Array(items) => {
            let item = |(index, item): (usize, Json)| {
                let lists = candidates
                    .iter()
                    .filter(|own| matches!(own.value, Value::List(_)));
                let at_index: Vec<&YamlNode> =
                    lists.filter_map(|own| own.items().get(index)).collect();
                with_positions(item, &at_index, span)
            };
            Value::List(items.into_iter().enumerate().map(item).collect())
        }
        scalar => return YamlNode::from_json(scalar, span),
    };
    YamlNode {
        value,
        span: span.clone(),
    }
}

fn best(json: &Json, candidates: &[&YamlNode]) -> Option<usize> {
    if candidates.len() < 2 {
        return candidates.first().map(|_| 0);
    }
    let is_equal = |own: &&YamlNode| own.to_json().is_ok_and(|own| own == *json);
    Some(candidates.iter().rposition(is_equal).unwrap_or(0))
}

/// Parses the YAML inside a string, such as Argo CD's `values`, keeping the lines of its file.
pub fn embedded_documents(node: &YamlNode) -> Result<Vec<YamlNode>, Problem> {
    let text = node.text().unwrap_or_default();
    let outer = &node.span.source;
    let first_line = text.lines().next().unwrap_or_default().trim();
    // The position of a block may be that of its `|`, on the line before the text.
    let is_on_later_line = !first_line.is_empty() && !node.span.excerpt().0.contains(first_line);
    let padding =
        "\n".repeat(node.span.line() - 1 + usize::from(is_on_later_line && text.contains('\n')));
    yaml::documents(&Source::new(&outer.name, &outer.folder, padding + text))
}

/// Reads a Go template as the YAML that it is once its actions are taken out. A template that is
/// no YAML even then has no documents.
pub fn template_documents(path: &Path) -> Vec<YamlNode> {
    let Ok(source) = Source::read(path) else {
        return Vec::new();
    };
    let lines = source.text.split_inclusive('\n');
    let plain: String = lines.map(without_actions).collect();
    let mut documents = yaml::documents(&Source::new("", "", plain)).unwrap_or_default();
    for document in &mut documents {
        point_into(document, &source);
    }
    documents
}

/// Overwrites a line's actions, and keeps its length.
fn without_actions(line: &str) -> String {
    let (Some(start), Some(end)) = (line.find("{{"), line.rfind("}}").map(|end| end + 2)) else {
        return line.into();
    };
    if end < start {
        return line.into();
    }
    let filler = if line[..start].trim().is_empty() && line[end..].trim().is_empty() {
        " "
    } else {
        "x"
    };
    format!(
        "{}{}{}",
        &line[..start],
        filler.repeat(end - start),
        &line[end..]
    )
}

fn point_into(node: &mut YamlNode, source: &Arc<Source>) {
    node.span.source = source.clone();
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| point_into(item, source)),
        Value::Map(entries) => {
            for (key, value) in entries {
                point_into(key, source);
                point_into(value, source);
            }
        }
        _ => {}
    }
}
