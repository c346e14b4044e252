//! The state of a cluster at one moment, as a plain value.
//!
//! An [`Observation`] is all that the checks see, so they can be evaluated without a cluster. The
//! submodules derive facts from it: which workloads there are, what their pods would do, who
//! advertises which resource, and whether Kubernetes has finished its work.

mod active_pods;
mod add_ons;
mod advertisers;
#[cfg(test)]
pub mod builder;
mod catalogue;
mod disruption;
mod gaps;
mod inference;
mod loops;
mod operators;
mod pod_effects;
mod programs;
pub mod progress;
mod select;
mod simulated;
mod sockets;
mod startup;
mod values;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

pub use active_pods::ActivePod;
pub use add_ons::{ADD_ONS, AddOnKind};
pub use advertisers::{Advertisement, NodePlugins};
pub use catalogue::{
    CAPTURED_REGISTRY, CATALOGUE, KNOWN_IMAGE_VARIABLE, catalogue_resources, device_id_style,
    known_image,
};
pub use disruption::{PodDisruption, find_workload_id};
pub use gaps::Gaps;
pub use inference::{detect_gpus, gpu_label_keys, guess_vendor, infer_inventory, is_gpu_resource};
pub use operators::{OperatorBlocker, lacks_os_labels};
pub use pod_effects::{NFD_LABEL, PodEffects};
pub use programs::gpu_state::requests_nvidia_gpu;
pub use select::Unmatched;
pub use simulated::{Permission, Simulated};
pub use sockets::{mounts_plugin_folder, plugin_folder_mount, registers_dra_driver};
pub use startup::missing_configs;
pub use values::{DroppedValue, Flip, PrunedField};
pub use workload::{Workload, is_from_current_template};

use crate::k8s::capacity::Shortage;
use crate::k8s::objects::{Kind, Node, Objects};
use crate::k8s::pod::Pod;
use crate::model::hardware::nfd::master::MasterConfig;
use crate::model::plan::{Inventory, Request};
use programs::gpu_state::GpuState;

/// A cluster's objects, and everything else that the checks need to know about the cluster.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub objects: Objects,
    pub inventory: Arc<Inventory>,
    /// The workloads in `objects`, sorted by ID.
    pub workloads: Vec<Workload>,
    /// The results of the probe pods of `allocates` checks, by request and node name.
    pub allocations: BTreeMap<(Request, String), Allocation>,
    /// The pods that have been deleted, evicted or preempted since the last `expect` step.
    pub disruptions: Vec<PodDisruption>,
    /// The workloads as they were at the last `expect` step.
    pub earlier_workloads: Vec<Workload>,
    /// The IDs of the workloads that had a pod at some time before the last `expect` step.
    pub workloads_with_pods: BTreeSet<String>,
    /// What could have acted if it were not simulated. It is gathered only where that matters.
    pub simulated: Simulated,
    /// What a real scheduler or queue has said about a workload that it holds back, by its ID.
    pub holds: BTreeMap<String, String>,
    /// The extended resources that DeviceClasses serve. `None` means that they were not read.
    pub dra_resources: Option<BTreeSet<String>>,
    /// The specs of the claims of each pod that waits for a node, as JSON text, by the pod's UID.
    pub waiting_claims: BTreeMap<String, String>,
    /// The Helm values that no chart read. They are gathered only for a `valuesConsumed` check.
    pub dropped_values: Vec<DroppedValue>,
    /// The fields that the API server dropped. They too are gathered only for `valuesConsumed`.
    pub pruned_fields: Vec<PrunedField>,
    /// The complete JSON of the objects that `match` and `each` checks refer to.
    pub raw_objects: Vec<Value>,
    pub gaps: Gaps,
    /// What real kubelets report about their device plugins, by node name and then by resource.
    pub kubelets: BTreeMap<String, BTreeMap<String, KubeletView>>,
    pub derived: Derived,
}

/// What follows from `objects`, `workloads` and `inventory`, and is worked out on first use.
#[derive(Debug, Default)]
pub struct Derived {
    /// The effects of each bound pod, by its UID.
    effects: OnceLock<HashMap<String, PodEffects>>,
    /// Each active pod, with the position of its workload in `workloads`.
    active_pods: OnceLock<Vec<(Arc<Pod>, Option<usize>)>>,
    gpu_states: OnceLock<BTreeMap<String, GpuState>>,
    nfd_master: OnceLock<Option<MasterConfig>>,
    /// Whether any node has the label that picks a configuration of NVIDIA's plugin.
    has_config_label: OnceLock<bool>,
    /// The positions in `workloads` of those that [`Observation::known_workloads`] yields.
    known_workloads: OnceLock<Vec<usize>>,
    selector_keys: OnceLock<HashSet<String>>,
}

/// A copy starts anew, because an observation is copied in order to be changed.
impl Clone for Derived {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// What a real kubelet reports about the device plugins of one resource.
#[derive(Debug, Clone, Copy, Default)]
pub struct KubeletView {
    /// How many plugins of the resource the kubelet is connected to.
    pub plugins: usize,
    /// Whether the kubelet can allocate the resource to a pod.
    pub is_served: bool,
}

/// The result of a probe pod that requests a resource on one node. A failure holds its cause.
#[derive(Debug, Clone, PartialEq)]
pub enum Allocation {
    Ran,
    Unschedulable(String),
    Failed(String),
}

impl Observation {
    pub fn new(objects: Objects, inventory: Arc<Inventory>) -> Self {
        Self {
            workloads: workload::find_workloads(&objects),
            objects,
            inventory,
            ..Self::default()
        }
    }

    pub fn set_inventory(&mut self, inventory: Arc<Inventory>) {
        self.inventory = inventory;
        self.derived = Derived::default();
    }

    pub fn set_workloads(&mut self, workloads: Vec<Workload>) {
        self.workloads = workloads;
        self.derived = Derived::default();
    }

    /// Iterates over the workloads that a stand-in or the catalogue describes. No other workload
    /// labels a node, removes a taint or advertises a resource, and a fleet has thousands of those.
    pub fn known_workloads(&self) -> impl Iterator<Item = &Workload> {
        let is_known = |workload: &Workload| {
            let mut stand_ins = self.inventory.stand_ins.iter();
            CATALOGUE.describes(&workload.template)
                || stand_ins.any(|own| own.covers(&workload.template, Some(workload)))
        };
        let positions = self.derived.known_workloads.get_or_init(|| {
            let all = 0..self.workloads.len();
            all.filter(|&index| is_known(&self.workloads[index]))
                .collect()
        });
        positions.iter().map(|&index| &self.workloads[index])
    }

    /// Whether the `nodeSelector` of any workload has this key.
    pub fn is_in_a_node_selector(&self, key: &str) -> bool {
        let keys = self.derived.selector_keys.get_or_init(|| {
            let selectors = self.workloads.iter().map(|own| &own.template.node_selector);
            selectors.flat_map(BTreeMap::keys).cloned().collect()
        });
        keys.contains(key)
    }

    /// Returns the ID of the first workload whose status does not yet count its Ready pods.
    ///
    /// Only assertions on raw objects read that count, so other checks need not wait for it.
    pub fn find_lagging_status(&self) -> Option<&str> {
        self.workloads
            .iter()
            .find(|workload| self.is_status_lagging(workload))
            .map(|workload| workload.id.as_str())
    }

    /// Returns the group that a node was declared in, or the node's name if it was not declared.
    pub fn group_of<'a>(&'a self, node: &'a str) -> &'a str {
        self.inventory
            .nodes
            .get(node)
            .map_or(node, |plan| &plan.group)
    }

    /// Whether a workload has a pod, or has had one at any time during the case.
    pub fn has_ever_had_pod(&self, workload: &Workload) -> bool {
        let mut disruptions = self.disruptions.iter();
        !workload.pods.is_empty()
            || self.workloads_with_pods.contains(&workload.id)
            || disruptions.any(|disruption| disruption.workload == workload.id)
    }

    /// Returns the name of a PersistentVolumeClaim that `pod` names, and that does not exist.
    pub fn find_missing_volume_claim<'a>(&self, pod: &'a Pod) -> Option<&'a str> {
        // Only a cluster that Landfall created has its claims read.
        if self.inventory.is_inferred {
            return None;
        }
        let volumes = pod.spec.volumes.iter();
        volumes
            .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
            .find(|name| self.objects.claim(&pod.metadata.namespace, name).is_none())
    }

    /// Whether a DeviceClass could make up for a shortage on a node.
    pub fn may_serve_from_dra(&self, shortage: &Shortage, node: &Node) -> bool {
        let is_served = match (shortage, &self.dra_resources) {
            (Shortage::Resource { name, .. }, Some(served)) => served.contains(name),
            _ => true,
        };
        is_served && self.objects.may_serve_from_dra(shortage, node)
    }

    fn is_status_lagging(&self, workload: &Workload) -> bool {
        let Some(controller) = self.objects.controllers.get(&workload.meta.uid) else {
            return false;
        };
        if matches!(controller.kind, Kind::Job | Kind::CronJob) || !workload.loops.is_empty() {
            return false;
        }

        // A DaemonSet's status counts only the pods on nodes where the DaemonSet should run.
        let rules = workload.rules();
        let is_counted_node = |name: &str| {
            if controller.kind != Kind::DaemonSet {
                return true;
            }
            let node = self.objects.nodes.get(name);
            node.is_some_and(|node| rules.allows(node))
        };
        let ready_pods = workload
            .current_pods()
            .filter(|pod| pod.is_ready() && pod.node().is_some_and(is_counted_node))
            .count();

        let status = &controller.status;
        let is_available_once_ready = controller.spec.min_ready_seconds == 0;
        status.ready_replicas != ready_pods
            || (is_available_once_ready && status.available_replicas != ready_pods)
    }
}
