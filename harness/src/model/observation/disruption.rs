//! A pod that was deleted, evicted or preempted. No later reading of the cluster would show it.

use std::sync::Arc;

use super::{PROBE_LABEL, Workload};
use crate::k8s::objects::{Kind, Node, Objects};
use crate::k8s::pod::Pod;

#[derive(Debug, Clone)]
pub struct PodDisruption {
    /// The ID of its workload.
    pub workload: String,
    /// The pod, and its node, as they were when it left.
    pub pod: Arc<Pod>,
    pub node: Option<Arc<Node>>,
}

impl PodDisruption {
    /// Whether `pod`, which replaces its older version in `objects` or `is_gone` from them, has just left.
    pub fn of(objects: &Objects, pod: &Arc<Pod>, is_gone: bool) -> Option<Self> {
        let was_active = objects
            .pods
            .get(&pod.metadata.uid)
            .is_some_and(|earlier| earlier.is_active());
        let is_turned_out = pod.status.phase == "Failed"
            && (!pod.status.reason.is_empty() || pod.disruption().is_some());
        let has_left = is_gone || pod.metadata.is_being_deleted() || is_turned_out;
        (was_active && has_left && !pod.metadata.labels.contains_key(PROBE_LABEL)).then(|| Self {
            workload: workload_of(objects, pod),
            pod: pod.clone(),
            node: pod
                .target()
                .and_then(|name| objects.nodes.get(name))
                .cloned(),
        })
    }
}

/// Its owners may be gone already.
fn workload_of(objects: &Objects, pod: &Pod) -> String {
    let meta = &pod.metadata;
    let Some(owner) = meta.controller() else {
        return Workload::id_of(&meta.namespace, Kind::Pod, &meta.name);
    };
    let deployment = match objects.controllers.get(&owner.uid) {
        Some(set) => set
            .metadata
            .controller()
            .filter(|_| set.kind == Kind::ReplicaSet)
            .map(|above| above.name.as_str()),
        None => meta
            .labels
            .get("pod-template-hash")
            .and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')),
    };
    match deployment {
        Some(name) => Workload::id_of(&meta.namespace, Kind::Deployment, name),
        None => format!(
            "{}/{}/{}",
            meta.namespace,
            owner.kind.to_lowercase(),
            owner.name
        ),
    }
}
