//! Reads the nodes' labels from a snapshot written by AICR, NVIDIA's AI Cluster Runtime tool. A
//! label whose data can't be trusted is noted as a gap, so that no check passes because of it.
//!
//! The snapshot's `data` maps a label key to a reading, `value|node,node`. In the legacy form, a
//! key with several values is folded into one `key.value` entry for each, which can't always be
//! told from a label of that name. The later form adds `items`, which keep key and value apart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Reading;
use crate::k8s::labels::{Labels, validate_key, validate_node_name, validate_value};
use crate::k8s::objects::Node;
use crate::util::json;

/// Reads a snapshot. Whatever is wrong with it goes into the gaps of the result.
pub fn read(snapshot: &Value) -> Reading {
    let mut reading = Reading {
        source_type: "snapshot",
        kinds: ["Node".to_owned()].into(),
        ..Reading::default()
    };

    let mut topology = Topology::default();
    reading.gaps.everything = topology.read_labels(snapshot).err();
    reading.gaps.nodes = describe_node_count_mismatch(snapshot, topology.nodes.len());
    reading.gaps.labels = topology.label_gaps;

    for (name, labels) in topology.nodes {
        let mut node = Node::default();
        node.metadata.name = name.clone();
        node.metadata.labels = labels;
        reading.objects.nodes.insert(name, Arc::new(node));
    }
    reading
}

/// Returns the sections with this `subtype` in all `NodeTopology` measurements.
fn topology_sections<'a>(snapshot: &'a Value, subtype: &str) -> Vec<&'a Value> {
    json::items(&snapshot["measurements"])
        .filter(|measurement| measurement["type"] == "NodeTopology")
        .flat_map(|measurement| json::items(&measurement["subtypes"]))
        .filter(|section| section["subtype"] == subtype)
        .collect()
}

/// Compares the number of nodes that the labels name with the count in the snapshot's summary.
fn describe_node_count_mismatch(snapshot: &Value, named: usize) -> Option<String> {
    let counted = match topology_sections(snapshot, "summary").first() {
        Some(summary) => {
            // The count may be a number or a string.
            let json = summary["data"]["node-count"].to_string();
            json.trim_matches('"').to_owned()
        }
        None => "none".to_owned(),
    };
    if counted == named.to_string() {
        return None;
    }
    Some(format!(
        "the snapshot names {named} nodes, and its summary counts {counted}"
    ))
}

/// The labels that have been read so far.
#[derive(Default)]
struct Topology {
    /// Each node's labels, by its name.
    nodes: BTreeMap<String, Labels>,
    /// Label keys, each with the reason why its reading can't be trusted.
    label_gaps: Vec<(String, String)>,
}

impl Topology {
    /// Reads the labels, in the later form if the snapshot has it. An error means that no label can
    /// be trusted.
    fn read_labels(&mut self, snapshot: &Value) -> Result<(), String> {
        let sections = topology_sections(snapshot, "label");
        let section = match sections[..] {
            [section] => section,
            [] => return Err("the snapshot has no NodeTopology measurement with labels".into()),
            _ => return Err("the snapshot has several measurements of labels".into()),
        };

        if let Some(items) = section["items"].as_array()
            && !items.is_empty()
        {
            return self
                .read_items(items, &section["data"])
                .map_err(|cause| format!("an item of the snapshot's labels {cause}"));
        }

        let Some(data) = section["data"].as_object() else {
            return Err("the snapshot's labels have no readings".into());
        };
        self.read_legacy(data);
        Ok(())
    }

    /// Reads the legacy form. An entry is taken for the label of its own name, and also for one
    /// value of each shorter key that it could have been folded from.
    fn read_legacy(&mut self, data: &Map<String, Value>) {
        let mut folded_entry_counts: BTreeMap<&str, usize> = BTreeMap::new();
        for (entry, reading) in data {
            let parts = split_reading(reading);
            let mut keys = possible_unfolded_keys(entry, parts.map(|(value, _)| value), data);
            for &key in &keys {
                *folded_entry_counts.entry(key).or_default() += 1;
            }
            keys.push(entry.as_str());

            if let Some((value, list)) = parts
                && let Some(nodes) = NodeList::parse(list)
            {
                for key in keys {
                    self.add_label(key, value, &nodes);
                }
            } else {
                for key in keys {
                    self.add_gap(key, "is malformed: it is not `value|node,node`");
                }
            }
        }

        for (key, count) in folded_entry_counts {
            if count == 1 {
                self.add_gap(
                    key,
                    "is ambiguous: one entry could be a value of it, or a label of its own",
                );
            } else {
                self.distrust_folded_entries(key, data);
            }
        }
    }

    /// Notes a gap for each `key.value` entry as a label of its own. The entry is only a folded
    /// value of `key`, or else it has overwritten a real label of that name.
    fn distrust_folded_entries(&mut self, key: &str, data: &Map<String, Value>) {
        for (entry, reading) in data {
            if let Some((value, _)) = split_reading(reading)
                && *entry == format!("{key}.{value}")
            {
                self.add_gap(
                    entry,
                    format!("is ambiguous: it could be one value of {key}"),
                );
            }
        }
    }

    /// Reads the later form. An error is worded to follow "an item".
    fn read_items(&mut self, items: &[Value], data: &Value) -> Result<(), String> {
        let mut referenced_entries = BTreeSet::new();
        for item in items {
            let context = &item["context"];
            let key = context["key"].as_str().ok_or("has no key or no value")?;
            let value = context["value"].as_str().ok_or("has no key or no value")?;
            validate_key(key)
                .and(validate_value(value))
                .map_err(|cause| format!("is not a label: {cause}"))?;

            let fields = &item["data"];
            let is_entry_for_label =
                |entry: &str| entry == key || entry == format!("{key}.{value}");
            let list = match (
                fields["node-list"].as_str(),
                fields["node-list-ref"].as_str(),
            ) {
                (Some(list), None) => list,
                // No two items may refer to the same entry.
                (None, Some(entry))
                    if is_entry_for_label(entry) && referenced_entries.insert(entry) =>
                {
                    referenced_node_list(data, entry)?
                }
                _ => {
                    return Err(format!(
                        "for {key} must have either a node-list, or a node-list-ref to an entry \
                         that is its own"
                    ));
                }
            };

            let Some(nodes) = NodeList::parse(list) else {
                return Err(format!("for {key} has a malformed list of nodes"));
            };
            let node_count = nodes.names.len() + nodes.omitted;
            let is_truncated = nodes.omitted > 0;
            if fields["node-count"] != node_count || fields["truncated"] != is_truncated {
                return Err(format!(
                    "for {key} has a node-count or `truncated` that its list contradicts"
                ));
            }
            self.add_label(key, value, &nodes);
        }
        Ok(())
    }

    fn add_label(&mut self, key: &str, value: &str, nodes: &NodeList) {
        if nodes.omitted > 0 {
            self.add_gap(
                key,
                format!("is cut short: it leaves out {} more", nodes.omitted),
            );
        }
        for &name in &nodes.names {
            let labels = self.nodes.entry(name.to_owned()).or_default();
            let previous = labels.insert(key.to_owned(), value.to_owned());
            if previous.is_some_and(|previous| previous != value) {
                self.add_gap(
                    key,
                    format!("is ambiguous: it gives the node {name} two values"),
                );
            }
        }
    }

    fn add_gap(&mut self, key: &str, reason: impl Into<String>) {
        self.label_gaps.push((key.to_owned(), reason.into()));
    }
}

/// Splits `value|node,node` into the value and the list of nodes.
fn split_reading(reading: &Value) -> Option<(&str, &str)> {
    reading.as_str()?.split_once('|')
}

/// Returns each key of which `entry` could be a folded `key.value`, shortest first. A key that has
/// an entry of its own was not folded. `value` is `None` if the entry is malformed, and then any
/// suffix could be its value.
fn possible_unfolded_keys<'a>(
    entry: &'a str,
    value: Option<&str>,
    data: &Map<String, Value>,
) -> Vec<&'a str> {
    let mut keys = vec![];
    for (dot, _) in entry.match_indices('.') {
        let key = &entry[..dot];
        let suffix = &entry[dot + 1..];
        if !data.contains_key(key) && value.is_none_or(|value| value == suffix) {
            keys.push(key);
        }
    }
    keys
}

/// Returns the list of nodes in the entry of `data` that a `node-list-ref` names.
fn referenced_node_list<'a>(data: &'a Value, entry: &str) -> Result<&'a str, String> {
    match data[entry].as_str().and_then(|text| text.rsplit_once('|')) {
        Some((_, list)) => Ok(list),
        None => Err(format!("refers to {entry}, which is missing or malformed")),
    }
}

/// The nodes that have a label: `a,b`, or `a,b (+3 more)` if the list was truncated.
struct NodeList<'a> {
    names: Vec<&'a str>,
    /// How many more nodes the list says that there are.
    omitted: usize,
}

impl<'a> NodeList<'a> {
    /// Returns `None` if the list is malformed or has an invalid name.
    fn parse(text: &'a str) -> Option<Self> {
        let mut listed = text;
        let mut omitted = 0;
        if let Some(rest) = text.strip_suffix(" more)")
            && let Some((names, count)) = rest.rsplit_once(" (+")
        {
            listed = names;
            omitted = count.parse::<u32>().ok()? as usize;
            if omitted == 0 {
                return None;
            }
        }

        let names: Vec<&str> = listed.split(',').collect();
        if names.iter().any(|name| validate_node_name(name).is_err()) {
            return None;
        }
        Some(Self { names, omitted })
    }
}
