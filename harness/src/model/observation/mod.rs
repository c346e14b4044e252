//! A cluster as a plain value, which is all that judging sees.

mod advertisers;
#[cfg(test)]
pub mod builder;
mod catalogue;
mod disruption;
mod foreign;
mod pod_effects;
pub mod progress;
mod select;
mod values;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use advertisers::{Advertisement, NodePlugins};
pub use catalogue::{catalogue_resources, device_id_style};
pub use disruption::PodDisruption;
pub use foreign::{Gaps, gpu_label_keys, gpus_of, inventory as infer_inventory, is_gpu_resource};
pub use pod_effects::{ActivePod, NFD_LABEL, PodEffects};
pub use select::Unmatched;
pub use values::{DroppedValue, PrunedField};
pub use workload::Workload;

use super::plan::{Inventory, Request};
use crate::k8s::admission::PROBE_LABEL;
use crate::k8s::objects::{Kind, Objects};

#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub objects: Objects,
    pub inventory: Arc<Inventory>,
    /// In the order of their IDs.
    pub workloads: Vec<Workload>,
    /// How the probes of `allocates` checks fared, by request and node.
    pub allocations: BTreeMap<(Request, String), Allocation>,
    /// The pods that have left since the last `expect`, and the workloads at that one.
    pub disruptions: Vec<PodDisruption>,
    pub earlier_workloads: Vec<Workload>,
    /// These two are gathered only for a `valuesConsumed` check.
    pub dropped_values: Vec<DroppedValue>,
    pub pruned_fields: Vec<PrunedField>,
    /// The objects that `match` and `each` are about.
    pub raw_objects: Vec<serde_json::Value>,
    pub gaps: Gaps,
    /// What real kubelets show of their plugins, by node and resource.
    pub kubelets: BTreeMap<String, BTreeMap<String, KubeletView>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct KubeletView {
    /// How many plugins of the resource the kubelet is connected to.
    pub plugins: usize,
    /// Whether it can hand the resource out.
    pub is_served: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Allocation {
    Ran,
    Unschedulable(String),
    Failed(String),
}

impl Observation {
    pub fn new(objects: Objects, inventory: Arc<Inventory>) -> Self {
        Self {
            workloads: workload::all_in(&objects),
            objects,
            inventory,
            ..Self::default()
        }
    }

    /// A workload whose status does not yet count its Ready pods. Only trees read that count.
    pub fn lagging_status(&self) -> Option<&str> {
        let lags = |workload: &&Workload| {
            let Some(own) = self
                .objects
                .controllers
                .get(&workload.meta.uid)
                .filter(|own| own.kind != Kind::Job)
            else {
                return false;
            };
            let rules = workload.rules();
            let is_wanted = |node: &str| {
                own.kind != Kind::DaemonSet
                    || self
                        .objects
                        .nodes
                        .get(node)
                        .is_some_and(|node| rules.allows(node))
            };
            let ready = workload
                .current_pods()
                .filter(|pod| pod.is_ready() && pod.node().is_some_and(is_wanted))
                .count();
            own.status.ready_replicas != ready
                || (own.spec.min_ready_seconds == 0 && own.status.available_replicas != ready)
        };
        self.workloads
            .iter()
            .find(lags)
            .map(|workload| workload.id.as_str())
    }

    /// The group that a node was declared in, or else its own name.
    pub fn group_of<'a>(&'a self, node: &'a str) -> &'a str {
        self.inventory
            .nodes
            .get(node)
            .map_or(node, |plan| &plan.group)
    }
}
