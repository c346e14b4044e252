//! Which fields of API objects hold environment values, and which hold identifiers.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::objects::Kind;

/// Fields whose text names something or is one of Kubernetes' own words.
const IDENTIFIERS: [&str; 17] = [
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
/// Fields in which every key and value is an identifier.
const OF_IDENTIFIERS: [&str; 11] = [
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

pub fn is_an_identifier(field: &str) -> bool {
    IDENTIFIERS.contains(&field)
        || ["Name", "Policy", "Time", "Timestamp"]
            .iter()
            .any(|end| field.ends_with(end))
}

pub fn holds_labels(field: &str) -> bool {
    ["labels", "matchLabels"].contains(&field)
}

/// Whether it is a list of `{name, value}` in which people put passwords, as `env` and `extraEnvVars` are.
pub fn holds_variables(field: &str) -> bool {
    [
        "env",
        "Env",
        "envs",
        "Envs",
        "envVars",
        "EnvVars",
        "httpHeaders",
    ]
    .iter()
    .any(|end| field.ends_with(end))
}

pub fn environment_values(tree: &Value, found: &mut BTreeSet<String>) {
    for (name, child) in children(tree) {
        if holds_variables(name) {
            let values = child
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|variable| variable.get("value"));
            found.extend(values.map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), String::from)
            }));
        } else {
            environment_values(child, found);
        }
    }
}

pub fn identifiers(object: &Value, found: &mut BTreeSet<String>) {
    let metadata = &object["metadata"];
    let names = [
        &object["apiVersion"],
        &object["kind"],
        &metadata["name"],
        &metadata["namespace"],
    ];
    found.extend(
        names
            .into_iter()
            .filter_map(Value::as_str)
            .map(String::from),
    );
    // In any other kind, a field called `key` or `name` may hold anything.
    if Kind::all()
        .any(|kind| object["kind"] == kind.name() && object["apiVersion"] == kind.api_version())
    {
        named_fields(object, found);
    }
    if object["kind"] == Kind::Node.name() {
        every_text(&metadata["labels"], found);
    }
}

fn named_fields(tree: &Value, found: &mut BTreeSet<String>) {
    for (name, child) in children(tree) {
        if OF_IDENTIFIERS.contains(&name) || (is_an_identifier(name) && child.is_string()) {
            every_text(child, found);
        } else if holds_labels(name) || name == "annotations" {
            found.extend(children(child).map(|(key, _)| key.to_owned()));
        } else {
            named_fields(child, found);
        }
    }
}

fn every_text(tree: &Value, found: &mut BTreeSet<String>) {
    found.extend(tree.as_str().map(String::from));
    for (name, child) in children(tree) {
        found.insert(name.into());
        every_text(child, found);
    }
}

/// The fields of a map with their names, or the items of a list with none.
fn children(tree: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = tree
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, field)| (name.as_str(), field));
    fields.chain(tree.as_array().into_iter().flatten().map(|item| ("", item)))
}
