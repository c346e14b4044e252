//! Converts Chainsaw-style assertion trees and templates to JSON, and checks their expressions.
//!
//! The expressions are checked on the YAML nodes, so that a problem points at its line. Where
//! Chainsaw would not do what a key or an expression says, that is a warning.

use std::ptr;

use serde_json::Value as Json;

use super::reader::Reader;
use crate::model::assertion::{Expression, Key, Text};
use crate::util::yaml::{Value, YamlNode};

/// What a tree is for, which decides how its keys and expressions are checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// An assertion tree in a Chainsaw Test.
    Assertion,
    /// An assertion tree in a scenario's check. It has only the bindings that its keys make, and
    /// can't query the cluster.
    Check,
    /// A value whose expressions are replaced by their results.
    Template,
    /// An object with templating turned off, so that nothing in it is an expression.
    Verbatim,
}

/// Checks the expressions in a tree, and converts it to JSON.
pub fn read(reader: &mut Reader, node: &YamlNode, usage: Usage) -> Option<Json> {
    if usage != Usage::Verbatim {
        check_tree(reader, node, usage, &[]);
    }
    reader.ok_or_report(node.to_json())
}

/// Like [`read`], for a tree that has to assert something, and so must be a map with a key.
pub fn read_assertion(reader: &mut Reader, node: &YamlNode, usage: Usage) -> Option<Json> {
    if node.entries().is_empty() {
        reader.reject(node, "an assertion tree is a map with at least one key");
        return None;
    }
    reader.reject_duplicate_keys(node);
    read(reader, node, usage)
}

/// Reads a field that holds a text, or an expression that gives one.
pub fn read_text(reader: &mut Reader, node: &YamlNode) -> Option<String> {
    check_tree(reader, node, Usage::Template, &[]);
    reader.text(node).map(String::from)
}

/// Checks every expression in `node`. `bindings` holds the names that the keys above it bind.
fn check_tree(reader: &mut Reader, node: &YamlNode, usage: Usage, bindings: &[String]) {
    match &node.value {
        Value::List(items) => {
            for item in items {
                check_tree(reader, item, usage, bindings);
            }
        }
        // A template's keys are like its values: they can't iterate or bind names.
        Value::Map(entries) if usage == Usage::Template => {
            for (key, value) in entries {
                check_tree(reader, key, usage, bindings);
                check_tree(reader, value, usage, bindings);
            }
        }
        Value::Map(_) => check_assertion_map(reader, node, usage, bindings),
        Value::Plain(text) | Value::Quoted(text) => {
            if let Some(Text::Computed(expression)) = reader.accept(node, Text::parse_value(text)) {
                check_expression(reader, node, &expression, usage, bindings);
            }
        }
        Value::Invalid => {}
    }
}

fn check_assertion_map(reader: &mut Reader, map: &YamlNode, usage: Usage, bindings: &[String]) {
    for (key_node, value) in map.entries() {
        let Some(key) = reader.parsed::<Key>(key_node) else {
            continue;
        };

        if key.is_misread_by_chainsaw {
            reader.warn(
                key_node,
                "with a line break, or a space beside `->`, Chainsaw takes this for the name of a \
                 field; Landfall evaluates it",
            );
        }
        if let Some(expression) = key.text.expression() {
            check_expression(reader, key_node, expression, usage, bindings);
        }
        if let Some(name) = &key.binding
            && is_used_by_sibling(name, key_node, map)
        {
            let message = format!(
                "${name} is bound only below this key; in Chainsaw the keys beside it see it on \
                 some runs"
            );
            reader.warn(key_node, message);
        }

        let inner_bindings: Vec<String> = bindings
            .iter()
            .chain(&key.binding)
            .chain(&key.index_variable)
            .cloned()
            .collect();
        check_tree(reader, value, usage, &inner_bindings);
    }
}

/// Whether `$binding` appears in an entry of `map` other than that of `key_node`.
fn is_used_by_sibling(binding: &str, key_node: &YamlNode, map: &YamlNode) -> bool {
    let reference = format!("${binding}");
    map.entries()
        .iter()
        .filter(|(key, _)| !ptr::eq(key, key_node))
        .flat_map(|(key, value)| value.descendants().chain([key]))
        .filter_map(YamlNode::text)
        .any(|text| text.contains(&reference))
}

fn check_expression(
    reader: &mut Reader,
    node: &YamlNode,
    expression: &Expression,
    usage: Usage,
    bindings: &[String],
) {
    let analysis = &expression.analysis;
    if usage != Usage::Check {
        for warning in &analysis.chainsaw_warnings {
            reader.warn(node, *warning);
        }
        return;
    }

    if expression.queries_cluster() {
        reader.reject(
            node,
            "the x_k8s_ functions are for Chainsaw Tests; a check sees only its own object",
        );
        return;
    }

    let unbound = analysis
        .variables
        .iter()
        .find(|name| !bindings.contains(name));
    if let Some(name) = unbound {
        let message = format!(
            "no key above binds ${name}; a scenario's variable is written ${{{{ {name} }}}}"
        );
        reader.reject(node, message);
    }
}
