//! Knows which fields of API objects hold environment values, which are secret, and which hold
//! identifiers, which are public.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::objects::Kind;

/// Fields whose text names something, or is one of Kubernetes' own keywords.
const IDENTIFIER_FIELDS: [&str; 17] = [
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "image",
    "key",
    "operator",
    "effect",
    "mountPath",
    "type",
    "status",
    "phase",
    "reason",
    "protocol",
    "qosClass",
];

/// A field whose name ends in one of these, such as `nodeName`, holds an identifier too.
const IDENTIFIER_FIELD_SUFFIXES: [&str; 4] = ["Name", "Policy", "Time", "Timestamp"];

/// Fields in which every key and value, at any depth, is an identifier.
const PUBLIC_FIELDS: [&str; 11] = [
    "taints",
    "tolerations",
    "nodeSelector",
    "affinity",
    "topologySpreadConstraints",
    "hostPath",
    "limits",
    "requests",
    "allocatable",
    "capacity",
    "nodeInfo",
];

/// A field whose name ends in one of these is a list of `{name, value}`.
const VARIABLE_FIELD_SUFFIXES: [&str; 7] = [
    "env",
    "Env",
    "envs",
    "Envs",
    "envVars",
    "EnvVars",
    "httpHeaders",
];

/// Whether a string in a field of this name is an identifier.
pub fn holds_identifier(field: &str) -> bool {
    IDENTIFIER_FIELDS.contains(&field) || ends_with_any(field, &IDENTIFIER_FIELD_SUFFIXES)
}

/// Whether a field of this name is a map of labels.
pub fn holds_labels(field: &str) -> bool {
    field == "labels" || field == "matchLabels"
}

/// Whether a field of this name is a list of `{name, value}` in which people put passwords, such as
/// `env` or `extraEnvVars`.
pub fn holds_variables(field: &str) -> bool {
    ends_with_any(field, &VARIABLE_FIELD_SUFFIXES)
}

fn ends_with_any(field: &str, suffixes: &[&str]) -> bool {
    suffixes.iter().any(|suffix| field.ends_with(suffix))
}

/// Adds the value of every environment variable in `tree`, at any depth, to `found`.
pub fn collect_environment_values(tree: &Value, found: &mut BTreeSet<String>) {
    for (name, child) in children(tree) {
        if !holds_variables(name) {
            collect_environment_values(child, found);
        } else if let Value::Array(variables) = child {
            found.extend(variables.iter().filter_map(variable_value));
        }
    }
}

/// The `value` of a `{name, value}` entry as text, even if it is not a string.
fn variable_value(variable: &Value) -> Option<String> {
    match variable.get("value")? {
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Adds the identifiers in an API object to `found`.
pub fn collect_identifiers(object: &Value, found: &mut BTreeSet<String>) {
    let metadata = &object["metadata"];
    let identity = [
        &object["apiVersion"],
        &object["kind"],
        &metadata["name"],
        &metadata["namespace"],
    ];
    for field in identity {
        if let Value::String(text) = field {
            found.insert(text.clone());
        }
    }

    // In any other kind, a field called `key` or `name` may hold anything.
    let is_node_or_workload = Kind::all()
        .any(|kind| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version());
    if is_node_or_workload {
        collect_identifier_fields(object, found);
    }

    // A variable often names one of these keys, as the device plugin's DEFAULT_CONFIG does.
    if object["kind"] == "ConfigMap" {
        found.extend(children(&object["data"]).map(|(key, _)| key.to_owned()));
    }

    // On a node, the values of labels are public as well as their keys.
    if object["kind"] == Kind::Node.name() {
        collect_all_strings(&metadata["labels"], found);
    }
}

fn collect_identifier_fields(tree: &Value, found: &mut BTreeSet<String>) {
    for (name, child) in children(tree) {
        if PUBLIC_FIELDS.contains(&name) || (holds_identifier(name) && child.is_string()) {
            collect_all_strings(child, found);
        } else if holds_labels(name) || name == "annotations" {
            found.extend(children(child).map(|(key, _)| key.to_owned()));
        } else {
            collect_identifier_fields(child, found);
        }
    }
}

/// Adds every key and every string value in `tree` to `found`.
fn collect_all_strings(tree: &Value, found: &mut BTreeSet<String>) {
    if let Value::String(text) = tree {
        found.insert(text.clone());
    }
    for (name, child) in children(tree) {
        found.insert(name.into());
        collect_all_strings(child, found);
    }
}

/// The fields of a map with their names, or the items of a list with an empty name.
fn children(tree: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = tree.as_object().into_iter().flatten();
    let items = tree.as_array().into_iter().flatten();
    fields
        .map(|(name, field)| (name.as_str(), field))
        .chain(items.map(|item| ("", item)))
}
