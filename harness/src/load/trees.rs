//! Checks the expressions in assertion trees and templates where they stand, and warns of Chainsaw's traps.

use serde_json::Value as Json;

use super::reader::Reader;
use crate::model::assertion::{Expression, Key, Text};
use crate::util::yaml::{Value, YamlNode};

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Assertion,
    /// In a scenario's check, which has no bindings and can't ask the cluster.
    Check,
    Template,
    /// An object with templating turned off.
    Verbatim,
}

pub fn read(reader: &mut Reader, node: &YamlNode, usage: Usage) -> Option<Json> {
    if usage != Usage::Verbatim {
        survey(reader, node, usage, &[]);
    }
    node.to_json()
        .map_err(|problem| reader.report(problem))
        .ok()
}

/// A tree that asserts something.
pub fn assertion(reader: &mut Reader, node: &YamlNode, usage: Usage) -> Option<Json> {
    if node.entries().is_empty() {
        return reader.accept(
            node,
            Err("an assertion tree is a map with at least one key".into()),
        );
    }
    reader.refuse_duplicate_keys(node);
    read(reader, node, usage)
}

/// A field that holds a text or an expression for one.
pub fn text(reader: &mut Reader, node: &YamlNode) -> Option<String> {
    survey(reader, node, Usage::Template, &[]);
    reader.text(node).map(String::from)
}

/// `bound` holds the names that the keys above have bound.
fn survey(reader: &mut Reader, node: &YamlNode, usage: Usage, bound: &[String]) {
    match &node.value {
        Value::List(items) => items
            .iter()
            .for_each(|item| survey(reader, item, usage, bound)),
        Value::Map(entries) if usage == Usage::Template => {
            entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(|part| survey(reader, part, usage, bound));
        }
        Value::Map(entries) => entries
            .iter()
            .for_each(|entry| self::entry(reader, entry, node, usage, bound)),
        Value::Plain(text) | Value::Quoted(text) => {
            if let Some(Text::Computed(own)) = reader.accept(node, Text::parse_value(text)) {
                expression(reader, node, &own, usage, bound);
            }
        }
        Value::Invalid => {}
    }
}

fn entry(
    reader: &mut Reader,
    (node, value): &(YamlNode, YamlNode),
    map: &YamlNode,
    usage: Usage,
    bound: &[String],
) {
    let Some(key) = reader.parsed::<Key>(node) else {
        return;
    };
    if key.is_misread_by_chainsaw {
        reader.warn(node, "with a line break, or a space beside `->`, Chainsaw takes this for the name of a field; Landfall evaluates it");
    }
    key.text
        .expression()
        .inspect(|own| expression(reader, node, own, usage, bound));
    let siblings = map
        .entries()
        .iter()
        .filter(|(other, _)| !std::ptr::eq(other, node));
    let mut texts = siblings
        .flat_map(|(key, value)| value.descendants().chain([key]))
        .filter_map(YamlNode::text);
    if let Some(name) = key
        .binding
        .as_ref()
        .filter(|name| texts.any(|text| text.contains(&format!("${name}"))))
    {
        reader.warn(
            node,
            format!("${name} is bound only below this key; in Chainsaw the keys beside it see it on some runs"),
        );
    }
    let bound: Vec<String> = bound
        .iter()
        .chain(&key.binding)
        .chain(&key.index_variable)
        .cloned()
        .collect();
    survey(reader, value, usage, &bound);
}

fn expression(
    reader: &mut Reader,
    node: &YamlNode,
    expression: &Expression,
    usage: Usage,
    bound: &[String],
) {
    if usage != Usage::Check {
        return expression
            .analysis
            .chainsaw_warnings
            .iter()
            .for_each(|trap| reader.warn(node, *trap));
    }
    if expression.queries_cluster() {
        reader.reject(
            node,
            "the x_k8s_ functions are for Chainsaw Tests; a check sees only its own object",
        );
    } else if let Some(name) = expression
        .analysis
        .variables
        .iter()
        .find(|name| !bound.contains(name))
    {
        reader.reject(
            node,
            format!(
                "no key above binds ${name}; a scenario's variable is written ${{{{ {name} }}}}"
            ),
        );
    }
}
