//! Detects that a pod was deleted, evicted or preempted.
//!
//! A disruption has to be recorded when its watch event arrives, because a later listing of the
//! cluster would not show it.

use std::sync::Arc;

use super::Workload;
use super::workload::built_in_controller;
use crate::k8s::admission::PROBE_LABEL;
use crate::k8s::objects::{Kind, Node, Objects, OwnerReference};
use crate::k8s::pod::Pod;

/// A pod that was deleted, evicted or preempted while it was active.
#[derive(Debug, Clone)]
pub struct PodDisruption {
    /// The ID of the pod's workload.
    pub workload: String,
    /// The pod as it was at the time of the disruption.
    pub pod: Arc<Pod>,
    /// The pod's node as it was at the same time.
    pub node: Option<Arc<Node>>,
}

impl PodDisruption {
    /// Returns the disruption that an event about `pod` shows, if it shows one.
    ///
    /// `objects` must still hold the pod's previous version. `is_gone` says that the event removes
    /// the pod instead of updating it. Landfall's probe pods are ignored.
    pub fn from_event(objects: &Objects, pod: &Arc<Pod>, is_gone: bool) -> Option<Self> {
        let previous = objects.pods.get(&pod.metadata.uid)?;
        if !previous.is_active() || pod.metadata.labels.contains_key(PROBE_LABEL) {
            return None;
        }

        // A pod whose containers merely failed has neither a reason nor a disruption condition.
        let is_evicted =
            pod.has_failed() && (!pod.status.reason.is_empty() || pod.disruption().is_some());
        let is_disrupted = is_gone || pod.metadata.is_being_deleted() || is_evicted;
        if !is_disrupted {
            return None;
        }

        let node = pod.target_node().and_then(|name| objects.nodes.get(name));
        Some(Self {
            workload: find_workload_id(objects, pod),
            pod: pod.clone(),
            node: node.cloned(),
        })
    }
}

/// Returns the ID of a pod's workload, even if the pod's owners have already been deleted.
pub fn find_workload_id(objects: &Objects, pod: &Pod) -> String {
    let namespace = &pod.metadata.namespace;
    let Some(owner) = built_in_controller(&pod.metadata) else {
        return Workload::format_id(namespace, Kind::Pod, &pod.metadata.name);
    };
    match find_deployment_name(objects, pod, owner) {
        Some(name) => Workload::format_id(namespace, Kind::Deployment, name),
        None => format!("{namespace}/{}/{}", owner.kind.to_lowercase(), owner.name),
    }
}

/// Returns the name of the Deployment, if the pod's `owner` is one of a Deployment's ReplicaSets.
fn find_deployment_name<'a>(
    objects: &'a Objects,
    pod: &Pod,
    owner: &'a OwnerReference,
) -> Option<&'a str> {
    let Some(controller) = objects.controllers.get(&owner.uid) else {
        // The owner is gone, but a Deployment names its ReplicaSets `DEPLOYMENT-HASH`.
        let hash = pod.metadata.labels.get("pod-template-hash")?;
        return owner.name.strip_suffix(hash.as_str())?.strip_suffix('-');
    };
    if controller.kind != Kind::ReplicaSet {
        return None;
    }

    let deployment = built_in_controller(&controller.metadata)?;
    Some(deployment.name.as_str())
}
