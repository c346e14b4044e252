//! Reads the ways of naming nodes and workloads.

use super::format::{Field, MapFormat, Type};
use super::reader::Reader;
use crate::k8s::selector::Selector;
use crate::model::plan::{NodeItem, NodeSet, Set, WorkloadItem, WorkloadSet};
use crate::util::yaml::YamlNode;

pub const NODES_TYPE: Type = Type::Set(&["all", "workers", "control-plane", "gpu", "selected"]);
pub const WORKLOADS_TYPE: Type = Type::Set(&["operands", "daemonset/*"]);

pub const DIFFERENCE: MapFormat = MapFormat {
    name: "a set",
    fields: &[
        Field::required("of", Type::Set(&[]), "What the set holds."),
        Field::optional("except", Type::Set(&[]), "What is left out of it."),
    ],
};
pub const SELECTION: MapFormat = MapFormat {
    name: "a selection",
    fields: &[Field::required(
        "selector",
        Type::Text,
        "Labels, as for kubectl: a=b,!c",
    )],
};

/// Nodes for a check that also names workloads, to which `selected` refers.
pub fn nodes_for_workloads(reader: &mut Reader, node: &YamlNode) -> Option<NodeSet> {
    set(reader, node, node_item)
}

pub fn nodes(reader: &mut Reader, node: &YamlNode) -> Option<NodeSet> {
    set(reader, node, |reader, item| {
        match node_item(reader, item)? {
            NodeItem::Selected => reader.accept(
                item,
                Err("`selected` needs workloads, and there are none here".into()),
            ),
            other => Some(other),
        }
    })
}

pub fn workloads(reader: &mut Reader, node: &YamlNode) -> Option<WorkloadSet> {
    set(reader, node, workload_item)
}

fn set<Item>(
    reader: &mut Reader,
    node: &YamlNode,
    item: fn(&mut Reader, &YamlNode) -> Option<Item>,
) -> Option<Set<Item>> {
    if !node.is_map() || node.get("selector").is_some() {
        return Some(Set {
            of: reader.each(Some(node), item),
            except: vec![],
        });
    }
    reader.map(node, &DIFFERENCE)?;
    let except = reader.each(node.get("except"), item);
    let of = reader.required(node, "of")?;
    Some(Set {
        of: reader.each(Some(of), item),
        except,
    })
}

fn node_item(reader: &mut Reader, node: &YamlNode) -> Option<NodeItem> {
    if node.is_map() {
        return selector(reader, node).map(NodeItem::Selector);
    }
    Some(match reader.text(node)? {
        "selected" => NodeItem::Selected,
        name => NodeItem::Name(name.into()),
    })
}

pub fn workload_item(reader: &mut Reader, node: &YamlNode) -> Option<WorkloadItem> {
    if node.is_map() {
        selector(reader, node).map(WorkloadItem::Selector)
    } else if node.text() == Some("operands") {
        Some(WorkloadItem::Operands)
    } else {
        reader.parsed(node).map(WorkloadItem::Name)
    }
}

fn selector(reader: &mut Reader, node: &YamlNode) -> Option<Selector> {
    reader.map(node, &SELECTION)?;
    let text = reader.required(node, "selector")?;
    reader.parsed(text)
}
