//! Reads a dump of Nodes, such as the output of `kubectl get nodes -o yaml`, as a cluster.
//!
//! A node keeps its labels, taints and capacity, except for its GPU resources. It has the hardware,
//! but something in the scenario has to advertise the GPUs again.

use std::collections::HashSet;

use super::MAX_DEVICES;
use crate::k8s::labels::validate_node_name;
use crate::k8s::objects::Resources;
use crate::load::cluster;
use crate::load::reader::Reader;
use crate::model::hardware::dumped::read_gpus_from_labels;
use crate::model::hardware::machine::OsRelease;
use crate::model::observation::{detect_gpus, is_gpu_resource};
use crate::model::plan::{MAX_NODES, NodePlan};
use crate::util::yaml::YamlNode;

/// Reads the Nodes among `documents` and in their Lists, ignoring other objects. `mention` is where
/// the user named the dump.
pub fn read(
    reader: &mut Reader,
    mention: &YamlNode,
    documents: &[YamlNode],
) -> Option<Vec<NodePlan>> {
    let mut objects = Vec::new();
    for document in documents {
        if is_truncated_list(document) {
            reader.reject(
                document,
                "this list is cut short: it has `metadata.continue`",
            );
        }
        objects.extend(find_node_objects(document));
    }

    let count = objects.len();
    if count == 0 || count > MAX_NODES as usize {
        let message =
            format!("the dump holds {count} Nodes, and a cluster has from 1 to {MAX_NODES}");
        reader.reject(mention, message);
        return None;
    }

    let mut nodes = Vec::new();
    let mut used_names = HashSet::new();
    for object in objects {
        let Some(node) = read_node(reader, object) else {
            continue;
        };
        if used_names.insert(node.name.clone()) {
            nodes.push(node);
        } else {
            reader.reject(
                object,
                format!("the dump holds the node {} twice", node.name),
            );
        }
    }
    Some(nodes)
}

/// Whether the document is one page of a list that has more.
fn is_truncated_list(document: &YamlNode) -> bool {
    document
        .get("metadata")
        .and_then(|metadata| metadata.get_text("continue"))
        .is_some_and(|token| !token.is_empty())
}

/// Returns the document itself if it is a Node, or the Nodes in it if it is a list.
fn find_node_objects(document: &YamlNode) -> impl Iterator<Item = &YamlNode> {
    let is_node_list = document.get_text("kind") == Some("NodeList");
    let objects = document.get("items").unwrap_or(document).items();
    objects
        .iter()
        .filter(move |object| match object.get_text("kind") {
            Some(kind) => kind == "Node",
            // The API server leaves the kind out of the items of a NodeList.
            None => is_node_list,
        })
}

fn read_node(reader: &mut Reader, object: &YamlNode) -> Option<NodePlan> {
    let metadata = reader.required(object, "metadata")?;
    let name_field = reader.required(metadata, "name")?;
    let name = reader.valid(name_field, validate_node_name)?;

    let capacity = read_status_resources(reader, object, "capacity");
    let allocatable = read_status_resources(reader, object, "allocatable");

    let mut node = cluster::default_node(&name);
    node.name = name;
    node.labels = cluster::read_labels(reader, metadata.get("labels"));
    node.annotations = cluster::read_annotations(reader, metadata.get("annotations"));
    if let Some(spec) = object.get("spec") {
        node.taints = cluster::read_taints(reader, spec.get("taints"));
        node.is_cordoned = reader.flag(spec, "unschedulable").unwrap_or(false);
    }

    if let Some(os) = node.labels.get("kubernetes.io/os") {
        node.os = os.clone();
    }
    if let Some(arch) = node.labels.get("kubernetes.io/arch") {
        node.arch = arch.clone();
    }
    set_resources(&mut node, capacity, allocatable);
    read_gpus_from_labels(&mut node);

    let info = object
        .get("status")
        .and_then(|status| status.get("nodeInfo"));
    let text = |key: &str| info?.get_text(key).filter(|text| !text.is_empty());
    node.os_release = text("osImage").and_then(OsRelease::from_image);
    node.kernel_version = text("kernelVersion").map(String::from);
    node.is_dumped = true;
    Some(node)
}

/// Reads a Node's `status.capacity` or `status.allocatable`.
fn read_status_resources(reader: &mut Reader, object: &YamlNode, key: &str) -> Resources {
    let field = object.get("status").and_then(|status| status.get(key));

    let mut resources = Resources::new();
    for (name, amount) in reader.entries(field) {
        if let Some(name) = reader.text(name)
            && let Some(amount) = reader.parsed(amount)
        {
            resources.insert(name.to_owned(), amount);
        }
    }
    resources
}

/// Gives a node the resources that pods may use, and the GPUs that its labels or resources show.
fn set_resources(node: &mut NodePlan, capacity: Resources, allocatable: Resources) {
    let mut usable = if allocatable.is_empty() {
        capacity.clone()
    } else {
        allocatable
    };
    if let Some(cpu) = usable.remove("cpu") {
        node.cpu = cpu;
    }
    if let Some(memory) = usable.remove("memory") {
        node.memory = memory;
    }
    if let Some(pods) = usable.remove("pods") {
        node.pods = pods.count();
    }

    // For counting hardware, the capacity wins, because it includes GPUs that are not allocatable.
    let mut hardware = usable.clone();
    hardware.extend(capacity);
    let (gpus, vendor) = detect_gpus(&node.labels, &hardware).unwrap_or_default();
    node.gpus = gpus.min(MAX_DEVICES);
    node.vendor = vendor;

    usable.retain(|resource, _| !is_gpu_resource(resource));
    node.other_capacity = usable;
}
