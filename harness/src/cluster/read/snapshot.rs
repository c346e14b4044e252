//! Reads the nodes' labels from an AICR snapshot, noting each label whose reading can't be trusted.
//!
//! A reading is `value|node,node`. In the legacy form, a key with several values is folded into one
//! `key.value` entry for each. The later form adds `items`, which say key and value apart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::Reading;
use crate::k8s::labels::{Labels, validate_key, validate_node_name, validate_value};
use crate::k8s::objects::Node;

#[derive(Default)]
struct Topology {
    nodes: BTreeMap<String, Labels>,
    /// A key, and what is wrong with its reading.
    damage: Vec<(String, String)>,
}

/// The names in a list, and how many more it says that there are.
type Names<'a> = (Vec<&'a str>, usize);

pub fn read(snapshot: &Value) -> Reading {
    let named = |list: &Value, field: &str, name: &str| {
        list.as_array()
            .into_iter()
            .flatten()
            .filter(|item| item[field] == name)
            .cloned()
            .collect::<Vec<Value>>()
    };
    let subtypes = |name: &str| {
        named(&snapshot["measurements"], "type", "NodeTopology")
            .iter()
            .flat_map(|found| named(&found["subtypes"], "subtype", name))
            .collect::<Vec<Value>>()
    };
    let (mut reading, mut topology) = (
        Reading {
            form: "snapshot",
            kinds: ["Node".to_owned()].into(),
            ..Reading::default()
        },
        Topology::default(),
    );
    let outcome = match &subtypes("label")[..] {
        [labels] => match labels["items"].as_array().filter(|items| !items.is_empty()) {
            Some(items) => topology
                .read_items(items, &labels["data"])
                .map_err(|cause| format!("an item of the snapshot's labels {cause}")),
            None => labels["data"]
                .as_object()
                .map(|data| topology.read_folded(data))
                .ok_or("the snapshot's labels have no readings".into()),
        },
        [] => Err("the snapshot has no NodeTopology measurement with labels".into()),
        _ => Err("the snapshot has several measurements of labels".into()),
    };
    let counted = subtypes("summary").first().map(|summary| {
        summary["data"]["node-count"]
            .to_string()
            .trim_matches('"')
            .to_owned()
    });
    let named = topology.nodes.len();
    reading.gaps.nodes = (counted != Some(named.to_string())).then(|| {
        format!(
            "the snapshot names {named} nodes, and its summary counts {}",
            counted.unwrap_or("none".into())
        )
    });
    (reading.gaps.everything, reading.gaps.labels) = (outcome.err(), topology.damage);
    for (name, labels) in topology.nodes {
        let mut node = Node::default();
        (node.metadata.name, node.metadata.labels) = (name.clone(), labels);
        reading.objects.nodes.insert(name, Arc::new(node));
    }
    reading
}

impl Topology {
    fn label(&mut self, key: &str, value: &str, (names, more): &Names) {
        if *more > 0 {
            self.damage.push((
                key.into(),
                format!("is cut short: it leaves out {more} more"),
            ));
        }
        for name in names {
            if self
                .nodes
                .entry((*name).into())
                .or_default()
                .insert(key.into(), value.into())
                .is_some_and(|other| other != value)
            {
                self.damage.push((
                    key.into(),
                    format!("is ambiguous: it gives the node {name} two values"),
                ));
            }
        }
    }

    fn read_folded(&mut self, data: &serde_json::Map<String, Value>) {
        let mut folds: BTreeMap<&str, usize> = BTreeMap::new();
        for (entry, reading) in data {
            let parts = reading.as_str().and_then(|text| text.split_once('|'));
            // The entry is the label of its own name, and may as well be one value of a shorter key.
            let could_fold = |dot: &usize| {
                !data.contains_key(&entry[..*dot])
                    && parts.is_none_or(|(value, _)| entry[dot + 1..] == *value)
            };
            let shorter: Vec<&str> = entry
                .match_indices('.')
                .map(|(dot, _)| dot)
                .filter(could_fold)
                .map(|dot| &entry[..dot])
                .collect();
            let keys = shorter.iter().copied().chain([entry.as_str()]);
            match parts.and_then(|(value, list)| Some((value, names(list)?))) {
                Some((value, names)) => keys.for_each(|key| self.label(key, value, &names)),
                None => self.damage.extend(keys.map(|key| {
                    (
                        key.into(),
                        "is malformed: it is not `value|node,node`".into(),
                    )
                })),
            }
            shorter
                .into_iter()
                .for_each(|key| *folds.entry(key).or_default() += 1);
        }
        for (key, count) in folds {
            if count == 1 {
                self.damage.push((
                    key.into(),
                    "is ambiguous: one entry could be a value of it, or a label of its own".into(),
                ));
            } else {
                // These entries are folded, or have overwritten a real label of that name.
                let folded = data.iter().filter(|(entry, reading)| {
                    reading
                        .as_str()
                        .and_then(|text| text.split_once('|'))
                        .is_some_and(|(value, _)| **entry == format!("{key}.{value}"))
                });
                self.damage.extend(folded.map(|(entry, _)| {
                    (
                        entry.clone(),
                        format!("is ambiguous: it could be one value of {key}"),
                    )
                }));
            }
        }
    }

    fn read_items(&mut self, items: &[Value], data: &Value) -> Result<(), String> {
        let mut referred = BTreeSet::new();
        for item in items {
            let text = |part: &str, field: &str| item[part][field].as_str();
            let (key, value) = text("context", "key")
                .zip(text("context", "value"))
                .ok_or("has no key or no value")?;
            validate_key(key)
                .and(validate_value(value))
                .map_err(|cause| format!("is not a label: {cause}"))?;
            let list = match (text("data", "node-list"), text("data", "node-list-ref")) {
                (Some(list), None) => list,
                (None, Some(entry))
                    if (entry == key || entry == format!("{key}.{value}"))
                        && referred.insert(entry) =>
                {
                    data[entry]
                        .as_str()
                        .and_then(|reading| reading.rsplit_once('|'))
                        .ok_or(format!("refers to {entry}, which is missing or malformed"))?
                        .1
                }
                _ => {
                    return Err(format!(
                        "for {key} must have either a node-list, or a node-list-ref to an entry that is its own"
                    ));
                }
            };
            let names = names(list).ok_or(format!("for {key} has a malformed list of nodes"))?;
            if item["data"]["node-count"] != names.0.len() + names.1
                || item["data"]["truncated"] != (names.1 > 0)
            {
                return Err(format!(
                    "for {key} has a node-count or `truncated` that its list contradicts"
                ));
            }
            self.label(key, value, &names);
        }
        Ok(())
    }
}

fn names(list: &str) -> Option<Names<'_>> {
    let (list, more) = match list
        .strip_suffix(" more)")
        .and_then(|start| start.rsplit_once(" (+"))
    {
        Some((list, more)) => (
            list,
            more.parse::<u32>().ok().filter(|more| *more > 0)? as usize,
        ),
        None => (list, 0),
    };
    let names: Vec<&str> = list.split(',').collect();
    names
        .iter()
        .all(|name| validate_node_name(name).is_ok())
        .then_some((names, more))
}
