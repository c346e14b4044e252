//! Reads a dump of Nodes as a cluster. A node keeps its labels, taints and room, but its GPUs must be advertised anew.

use std::sync::LazyLock;

use serde::Deserialize;

use super::cluster::{MAX_DEVICES, MAX_NODES, plain, taints, text_map};
use super::reader::Reader;
use super::yaml::Node;
use crate::kubernetes::labels::{validate_node_name, validate_value};
use crate::kubernetes::objects::Resources;
use crate::kubernetes::selector::Selector;
use crate::plan::{NodePlan, Vendor};
use crate::text::fits_glob;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Signals {
    vendor: Vendor,
    resources: Vec<String>,
    #[serde(default)]
    count_labels: Vec<String>,
    selectors: Vec<String>,
}

static SIGNALS: LazyLock<Vec<Signals>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../clusters/gpu-signals.yaml")).expect("a test reads the signals")
});

/// The Nodes among the documents and their Lists. Other objects are passed over.
pub fn read(reader: &mut Reader, mention: &Node, documents: &[Node]) -> Option<Vec<NodePlan>> {
    let mut objects = vec![];
    for document in documents {
        if document.get("metadata").and_then(|list| list.text_of("continue")).is_some_and(|rest| !rest.is_empty()) {
            reader.refuse(document, "this list is cut short: it has `metadata.continue`");
        }
        let is_typed = document.text_of("kind") == Some("NodeList");
        objects.extend(
            document
                .get("items")
                .unwrap_or(document)
                .items()
                .iter()
                .filter(|item| item.text_of("kind").map_or(is_typed, |kind| kind == "Node")),
        );
    }
    if objects.is_empty() || objects.len() > MAX_NODES as usize {
        return reader.accept(
            mention,
            Err(format!("the dump holds {} Nodes, and a cluster has from 1 to {MAX_NODES}", objects.len())),
        );
    }
    let mut names = std::collections::HashSet::new();
    let nodes = objects.into_iter().filter_map(|object| {
        let node = node(reader, object)?;
        let twice = format!("the dump holds the node {} twice", node.name);
        reader.accept(object, if names.insert(node.name.clone()) { Ok(node) } else { Err(twice) })
    });
    Some(nodes.collect())
}

fn node(reader: &mut Reader, object: &Node) -> Option<NodePlan> {
    let metadata = reader.required(object, "metadata")?;
    let name = reader.required(metadata, "name").and_then(|name| reader.valid(name, validate_node_name))?;
    let (spec, status) = (object.get("spec"), object.get("status"));
    let mut amounts = |key: &str| -> Resources {
        let entries = reader.entries(status.and_then(|status| status.get(key))).iter();
        entries.filter_map(|(name, amount)| Some((reader.text(name)?.into(), reader.parsed(amount)?))).collect()
    };
    let (capacity, allocatable) = (amounts("capacity"), amounts("allocatable"));
    let mut room = if allocatable.is_empty() { capacity.clone() } else { allocatable };
    let whole =
        |amount: &crate::kubernetes::quantity::Quantity| u32::try_from(amount.thousandths() / 1000).unwrap_or(u32::MAX);

    let default = plain(&name);
    let mut node = NodePlan {
        labels: text_map(reader, metadata.get("labels"), validate_value),
        annotations: text_map(reader, metadata.get("annotations"), |_| Ok(())),
        taints: taints(reader, spec.and_then(|spec| spec.get("taints"))),
        is_cordoned: spec.and_then(|spec| reader.flag(spec, "unschedulable")).unwrap_or(false),
        cpu: room.remove("cpu").unwrap_or(default.cpu),
        memory: room.remove("memory").unwrap_or(default.memory),
        pods: room.remove("pods").map_or(default.pods, |pods| whole(&pods)),
        name,
        ..default
    };
    node.os = node.labels.get("kubernetes.io/os").cloned().unwrap_or(node.os);
    node.arch = node.labels.get("kubernetes.io/arch").cloned().unwrap_or(node.arch);
    for signals in SIGNALS.iter() {
        let is_own = |resource: &str| signals.resources.iter().any(|pattern| fits_glob(pattern, resource));
        let labelled = signals.count_labels.iter().find_map(|key| node.labels.get(key)?.parse().ok());
        let advertised = capacity
            .iter()
            .chain(&room)
            .filter(|(resource, _)| is_own(resource))
            .map(|(_, amount)| whole(amount))
            .max();
        let is_signalled = signals
            .selectors
            .iter()
            .any(|text| text.parse::<Selector>().is_ok_and(|selector| selector.matches(&node.labels)));
        let count = [labelled, advertised, is_signalled.then_some(1)].into_iter().flatten().find(|count| *count > 0);
        if let Some(count) = count.filter(|_| node.gpus == 0) {
            (node.gpus, node.vendor) = (count.min(MAX_DEVICES), signals.vendor);
        }
        room.retain(|resource, _| !is_own(resource));
    }
    Some(NodePlan { other_room: room, ..node })
}
