//! Reads a dump of Nodes as a cluster. A node keeps its labels, taints and room, but its GPUs must be advertised anew.

use super::cluster::{MAX_DEVICES, MAX_NODES, plain, taints, text_map};
use super::reader::Reader;
use crate::k8s::labels::{validate_node_name, validate_value};
use crate::k8s::objects::Resources;
use crate::model::observation::{detect_gpus, is_gpu_resource};
use crate::model::plan::NodePlan;
use crate::util::yaml::YamlNode;

/// The Nodes among the documents and their Lists. Other objects are passed over.
pub fn read(
    reader: &mut Reader,
    mention: &YamlNode,
    documents: &[YamlNode],
) -> Option<Vec<NodePlan>> {
    let mut objects = vec![];
    for document in documents {
        if document
            .get("metadata")
            .and_then(|list| list.get_text("continue"))
            .is_some_and(|rest| !rest.is_empty())
        {
            reader.reject(
                document,
                "this list is cut short: it has `metadata.continue`",
            );
        }
        let is_typed = document.get_text("kind") == Some("NodeList");
        objects.extend(
            document
                .get("items")
                .unwrap_or(document)
                .items()
                .iter()
                .filter(|item| {
                    item.get_text("kind")
                        .map_or(is_typed, |kind| kind == "Node")
                }),
        );
    }
    if objects.is_empty() || objects.len() > MAX_NODES as usize {
        return reader.accept(
            mention,
            Err(format!(
                "the dump holds {} Nodes, and a cluster has from 1 to {MAX_NODES}",
                objects.len()
            )),
        );
    }
    let mut names = std::collections::HashSet::new();
    let nodes = objects.into_iter().filter_map(|object| {
        let node = node(reader, object)?;
        let twice = format!("the dump holds the node {} twice", node.name);
        reader.accept(
            object,
            if names.insert(node.name.clone()) {
                Ok(node)
            } else {
                Err(twice)
            },
        )
    });
    Some(nodes.collect())
}

fn node(reader: &mut Reader, object: &YamlNode) -> Option<NodePlan> {
    let metadata = reader.required(object, "metadata")?;
    let name = reader
        .required(metadata, "name")
        .and_then(|name| reader.valid(name, validate_node_name))?;
    let (spec, status) = (object.get("spec"), object.get("status"));
    let mut amounts = |key: &str| -> Resources {
        let entries = reader
            .entries(status.and_then(|status| status.get(key)))
            .iter();
        entries
            .filter_map(|(name, amount)| Some((reader.text(name)?.into(), reader.parsed(amount)?)))
            .collect()
    };
    let (capacity, allocatable) = (amounts("capacity"), amounts("allocatable"));
    let mut room = if allocatable.is_empty() {
        capacity.clone()
    } else {
        allocatable
    };
    let default = plain(&name);
    let mut node = NodePlan {
        labels: text_map(reader, metadata.get("labels"), validate_value),
        annotations: text_map(reader, metadata.get("annotations"), |_| Ok(())),
        taints: taints(reader, spec.and_then(|spec| spec.get("taints"))),
        is_cordoned: spec
            .and_then(|spec| reader.flag(spec, "unschedulable"))
            .unwrap_or(false),
        cpu: room.remove("cpu").unwrap_or(default.cpu),
        memory: room.remove("memory").unwrap_or(default.memory),
        pods: room
            .remove("pods")
            .map_or(default.pods, |pods| pods.count()),
        name,
        ..default
    };
    node.os = node
        .labels
        .get("kubernetes.io/os")
        .cloned()
        .unwrap_or(node.os);
    node.arch = node
        .labels
        .get("kubernetes.io/arch")
        .cloned()
        .unwrap_or(node.arch);
    let (gpus, vendor) = detect_gpus(
        &node.labels,
        &room.clone().into_iter().chain(capacity).collect(),
    )
    .unwrap_or_default();
    (node.gpus, node.vendor) = (gpus.min(MAX_DEVICES), vendor);
    room.retain(|resource, _| !is_gpu_resource(resource));
    Some(NodePlan {
        other_capacity: room,
        ..node
    })
}
