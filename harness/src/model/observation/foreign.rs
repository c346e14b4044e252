//! What can be told of a cluster that Landfall did not make: which nodes have GPUs, and which readings are missing.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::k8s::labels::{CONTROL_PLANE, Labels};
use crate::k8s::objects::{Kind, Objects, Resources};
use crate::k8s::selector::Selector;
use crate::model::plan::{ClusterHints, HostService, Inventory, NodePlan, StandIn, Vendor};
use crate::util::text::matches_glob;

/// Labels whose value names a node's pool.
const POOL_LABELS: [&str; 5] = [
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "nodeGroup",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Signals {
    vendor: Vendor,
    resources: Vec<String>,
    #[serde(default)]
    count_labels: Vec<String>,
    selectors: Vec<String>,
    #[serde(skip)]
    parsed: Vec<Selector>,
}

static SIGNALS: LazyLock<Vec<Signals>> = LazyLock::new(|| {
    let all: Vec<Signals> =
        serde_saphyr::from_str(include_str!("../../../../clusters/gpu-signals.yaml"))
            .expect("a test reads the signals");
    let parse = |own: &Signals| {
        own.selectors
            .iter()
            .map(|text| text.parse().expect("a test reads the signals"))
            .collect()
    };
    all.into_iter()
        .map(|own| Signals {
            parsed: parse(&own),
            ..own
        })
        .collect()
});

pub fn is_gpu_resource(name: &str) -> bool {
    SIGNALS
        .iter()
        .flat_map(|signals| &signals.resources)
        .any(|pattern| matches_glob(pattern, name))
}

/// The labels that tell a GPU node.
pub fn gpu_label_keys() -> impl Iterator<Item = &'static str> {
    SIGNALS.iter().flat_map(|signals| {
        signals
            .parsed
            .iter()
            .flat_map(Selector::keys)
            .chain(signals.count_labels.iter().map(String::as_str))
    })
}

/// How many GPUs a node seems to have, and whose.
pub fn gpus_of(labels: &Labels, resources: &Resources) -> Option<(u32, Vendor)> {
    SIGNALS.iter().find_map(|signals| {
        let labelled = signals
            .count_labels
            .iter()
            .find_map(|key| labels.get(key)?.parse().ok());
        let own = resources.iter().filter(|(name, _)| {
            signals
                .resources
                .iter()
                .any(|pattern| matches_glob(pattern, name))
        });
        // A resource that has dropped to zero still shows that the hardware is there.
        let advertised = own.map(|(_, amount)| amount.count().max(1)).max();
        let signalled = signals
            .parsed
            .iter()
            .any(|selector| selector.matches(labels))
            .then_some(1);
        [labelled, advertised, signalled]
            .into_iter()
            .flatten()
            .find(|count| *count > 0)
            .map(|count| (count, signals.vendor))
    })
}

pub fn inventory(objects: &Objects, foreign: &ClusterHints, stand_ins: &[StandIn]) -> Inventory {
    let nodes = objects.nodes.iter().map(|(name, node)| {
        let labels = &node.metadata.labels;
        let found = gpus_of(labels, &node.status.allocatable);
        let (gpus, vendor) = foreign
            .gpu_nodes
            .as_ref()
            .map_or(found, |selector| {
                selector
                    .matches(labels)
                    .then(|| found.unwrap_or((1, Vendor::Nvidia)))
            })
            .unwrap_or_default();
        let role = if labels.contains_key(CONTROL_PLANE) {
            "control-plane"
        } else if gpus > 0 {
            "GPU nodes"
        } else {
            "other nodes"
        };
        let pool = POOL_LABELS
            .iter()
            .find_map(|key| labels.get(*key))
            .map(|pool| format!("pool {pool}"));
        (
            name.clone(),
            NodePlan {
                name: name.clone(),
                group: pool.unwrap_or(role.into()),
                gpus,
                vendor,
                host_services: HostService::on_node(&foreign.host_services, labels, gpus),
                ..NodePlan::default()
            },
        )
    });
    Inventory {
        nodes: nodes.collect(),
        stand_ins: stand_ins.to_vec(),
        is_inferred: true,
        ..Inventory::default()
    }
}

/// What a dump or snapshot does not tell. A check that needs any of it fails.
#[derive(Debug, Clone, Default)]
pub struct Gaps {
    /// Why no check can be judged.
    pub everything: Option<String>,
    /// The kinds of which it holds nothing, not even an empty list.
    pub kinds: BTreeSet<Kind>,
    pub has_only_labels: bool,
    /// Whether it has only some of the pods that its workloads say they have.
    pub may_lack_pods: bool,
    /// Why the reading of a label can't be trusted, after each key that it may be of.
    pub labels: Vec<(String, String)>,
    /// Why some nodes may be missing altogether.
    pub nodes: Option<String>,
    /// The selector that overrides the signals of a GPU node.
    pub gpu_nodes: Option<Selector>,
}
