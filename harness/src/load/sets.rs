//! Reads the sets of nodes and workloads that steps, checks and stand-ins are about.
//!
//! A set is one item, a list of items, or `{of, except}`. An item is a name or `{selector}`. Names
//! are only parsed here, since what they match is not known until the scenario runs.

use super::format::{Field, MapFormat, Type};
use super::reader::Reader;
use crate::k8s::selector::Selector;
use crate::model::plan::{NodeItem, NodeSet, Set, WorkloadItem, WorkloadSet};
use crate::util::yaml::YamlNode;

/// The type of a field that holds a set of nodes.
pub const NODES_TYPE: Type = Type::Set(&["all", "workers", "control-plane", "gpu", "selected"]);
/// The type of a field that holds a set of workloads.
pub const WORKLOADS_TYPE: Type = Type::Set(&["operands", "daemonset/*"]);

/// The `{of, except}` form of a set.
pub const DIFFERENCE: MapFormat = MapFormat {
    name: "a set",
    fields: &[
        Field::required("of", Type::Set(&[]), "What the set holds."),
        Field::optional("except", Type::Set(&[]), "What is left out of it."),
    ],
};
/// The `{selector}` form of an item.
pub const SELECTION: MapFormat = MapFormat {
    name: "a selection",
    fields: &[Field::required(
        "selector",
        Type::Text,
        "Labels, as for kubectl: a=b,!c",
    )],
};

/// Reads a set of nodes for a check that also names workloads, to which `selected` can refer.
pub fn read_nodes_for_workloads(reader: &mut Reader, node: &YamlNode) -> Option<NodeSet> {
    read_set(reader, node, read_node_item)
}

/// Reads a set of nodes where there are no workloads, so that `selected` is a problem.
pub fn read_nodes(reader: &mut Reader, node: &YamlNode) -> Option<NodeSet> {
    read_set(reader, node, read_node_item_without_workloads)
}

pub fn read_workloads(reader: &mut Reader, node: &YamlNode) -> Option<WorkloadSet> {
    read_set(reader, node, read_workload_item)
}

fn read_set<Item>(
    reader: &mut Reader,
    node: &YamlNode,
    read_item: fn(&mut Reader, &YamlNode) -> Option<Item>,
) -> Option<Set<Item>> {
    let is_difference = node.is_map() && node.get("selector").is_none();
    if !is_difference {
        return Some(Set {
            of: reader.each(Some(node), read_item),
            except: Vec::new(),
        });
    }

    reader.map(node, &DIFFERENCE)?;
    let except = reader.each(node.get("except"), read_item);
    let included = reader.required(node, "of")?;
    Some(Set {
        of: reader.each(Some(included), read_item),
        except,
    })
}

fn read_node_item(reader: &mut Reader, node: &YamlNode) -> Option<NodeItem> {
    if node.is_map() {
        return read_selector(reader, node).map(NodeItem::Selector);
    }
    match reader.text(node)? {
        "selected" => Some(NodeItem::Selected),
        name => Some(NodeItem::Name(name.into())),
    }
}

fn read_node_item_without_workloads(reader: &mut Reader, node: &YamlNode) -> Option<NodeItem> {
    let item = read_node_item(reader, node)?;
    if matches!(item, NodeItem::Selected) {
        reader.reject(node, "`selected` needs workloads, and there are none here");
        return None;
    }
    Some(item)
}

/// Reads one item of a set of workloads: `{selector}`, `operands` or a name.
pub fn read_workload_item(reader: &mut Reader, node: &YamlNode) -> Option<WorkloadItem> {
    if node.is_map() {
        read_selector(reader, node).map(WorkloadItem::Selector)
    } else if node.text() == Some("operands") {
        Some(WorkloadItem::Operands)
    } else {
        reader.parsed(node).map(WorkloadItem::Name)
    }
}

fn read_selector(reader: &mut Reader, node: &YamlNode) -> Option<Selector> {
    reader.map(node, &SELECTION)?;
    let selector = reader.required(node, "selector")?;
    reader.parsed(selector)
}
