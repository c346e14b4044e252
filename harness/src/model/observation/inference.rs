//! Infers the hardware of a cluster that Landfall did not create.
//!
//! No scenario declares the nodes of such a cluster, so their GPUs and groups have to be told from
//! their labels and resources. `clusters/gpu-signals.yaml` lists the ones that show a GPU.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::k8s::labels::{CONTROL_PLANE, Labels};
use crate::k8s::objects::{Node, Objects, Resources};
use crate::k8s::selector::Selector;
use crate::model::plan::{ClusterHints, HostService, Inventory, NodePlan, StandIn, Vendor};
use crate::util::text::matches_glob;

/// The labels whose value names a node's pool. The first that a node has is used.
const POOL_LABELS: [&str; 5] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "nodeGroup",
];

static GPU_SIGNALS: LazyLock<Vec<GpuSignals>> = LazyLock::new(parse_gpu_signals);

/// The resources and labels which show that a node has GPUs of one vendor.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GpuSignals {
    vendor: Vendor,
    /// What the manifests for the vendor's GPUs say, in lower case.
    words: Vec<String>,
    /// Globs that match the names of the vendor's GPU resources.
    resources: Vec<String>,
    /// The labels whose value is the node's number of GPUs.
    #[serde(default)]
    count_labels: Vec<String>,
    /// Label selectors, any one of which shows that a node has a GPU.
    selectors: Vec<String>,
    #[serde(skip)]
    parsed_selectors: Vec<Selector>,
}

impl GpuSignals {
    fn matches_resource(&self, name: &str) -> bool {
        self.resources
            .iter()
            .any(|pattern| matches_glob(pattern, name))
    }

    /// Returns how many of the vendor's GPUs a node seems to have, or `None` if it has none.
    fn count_gpus(&self, labels: &Labels, resources: &Resources) -> Option<u32> {
        let labelled_count = self
            .count_labels
            .iter()
            .find_map(|key| labels.get(key)?.parse::<u32>().ok());
        if let Some(count) = labelled_count
            && count > 0
        {
            return Some(count);
        }

        let advertised_count = resources
            .iter()
            .filter(|(name, _)| self.matches_resource(name))
            .map(|(_, amount)| amount.count())
            .max();
        if let Some(count) = advertised_count {
            // A resource that has dropped to zero still shows that the hardware is there.
            return Some(count.max(1));
        }

        let has_gpu_label = self
            .parsed_selectors
            .iter()
            .any(|selector| selector.matches(labels));
        has_gpu_label.then_some(1)
    }
}

fn parse_gpu_signals() -> Vec<GpuSignals> {
    let mut vendors: Vec<GpuSignals> =
        serde_saphyr::from_str(include_str!("../../../../clusters/gpu-signals.yaml"))
            .expect("a test reads the signals");
    for signals in &mut vendors {
        signals.parsed_selectors = signals
            .selectors
            .iter()
            .map(|text| text.parse().expect("a test reads the signals"))
            .collect();
    }
    vendors
}

/// Returns whether a resource stands for GPUs of any vendor.
pub fn is_gpu_resource(name: &str) -> bool {
    GPU_SIGNALS
        .iter()
        .any(|signals| signals.matches_resource(name))
}

/// Returns the vendor whose GPUs a text is mostly about. With no sign of any, that is the default one.
pub fn guess_vendor(text: &str) -> Vendor {
    let text = text.to_lowercase();
    let mentions = |signals: &GpuSignals| -> usize {
        signals
            .words
            .iter()
            .map(|word| text.matches(word).count())
            .sum()
    };
    let best = GPU_SIGNALS
        .iter()
        .max_by_key(|own| (mentions(own), own.vendor == Vendor::default()));
    best.map(|signals| signals.vendor).unwrap_or_default()
}

/// Returns the keys of all the labels that are used to detect a GPU node.
pub fn gpu_label_keys() -> impl Iterator<Item = &'static str> {
    GPU_SIGNALS.iter().flat_map(|signals| {
        let selector_keys = signals.parsed_selectors.iter().flat_map(Selector::keys);
        let count_keys = signals.count_labels.iter().map(String::as_str);
        selector_keys.chain(count_keys)
    })
}

/// Returns how many GPUs a node seems to have, and their vendor. `None` means that it has none.
pub fn detect_gpus(labels: &Labels, resources: &Resources) -> Option<(u32, Vendor)> {
    GPU_SIGNALS.iter().find_map(|signals| {
        let count = signals.count_gpus(labels, resources)?;
        Some((count, signals.vendor))
    })
}

/// Builds the inventory of a cluster that Landfall did not create, from its nodes and from what
/// the user has said about it.
pub fn infer_inventory(
    objects: &Objects,
    hints: &ClusterHints,
    stand_ins: &[StandIn],
) -> Inventory {
    let nodes = objects
        .nodes
        .iter()
        .map(|(name, node)| (name.clone(), infer_node_plan(name, node, hints)))
        .collect();
    Inventory {
        nodes,
        stand_ins: stand_ins.to_vec(),
        is_inferred: true,
        ..Inventory::default()
    }
}

fn infer_node_plan(name: &str, node: &Node, hints: &ClusterHints) -> NodePlan {
    let labels = &node.metadata.labels;
    let detected = detect_gpus(labels, &node.status.allocatable);
    // The user's selector decides whether a node has GPUs. Detection then only says which ones.
    let (gpus, vendor) = match &hints.gpu_nodes {
        Some(selector) if selector.matches(labels) => detected.unwrap_or((1, Vendor::Nvidia)),
        Some(_) => (0, Vendor::default()),
        None => detected.unwrap_or_default(),
    };

    NodePlan {
        name: name.into(),
        group: infer_group(labels, gpus),
        gpus,
        vendor,
        host_services: HostService::resources_on_node(&hints.host_services, labels, gpus),
        ..NodePlan::default()
    }
}

/// Returns the group that reports list a node under: its pool, or else its role.
fn infer_group(labels: &Labels, gpus: u32) -> String {
    if let Some(pool) = POOL_LABELS.iter().find_map(|key| labels.get(*key)) {
        format!("pool {pool}")
    } else if labels.contains_key(CONTROL_PLANE) {
        "control-plane".into()
    } else if gpus > 0 {
        "GPU nodes".into()
    } else {
        "other nodes".into()
    }
}
