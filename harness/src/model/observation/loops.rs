//! Finds the controllers that replace their pods for ever, because no node will keep them.
//!
//! Such a cluster never goes quiet. A loop is believed on a pod that was really lost, together with
//! a cause that still holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::k8s::controller::Controller;
use crate::k8s::kubelet::admission::{
    Admission, UNEXPECTED_ADMISSION_ERROR, admit, find_unsupported,
};
use crate::k8s::objects::{Kind, LostPod, Node, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::model::hardware::ONLY_ONE_SETTING;

/// After this many losses on one node, the scheduler is taken to prefer it to all better nodes.
const MAX_LOSSES_ON_PREFERRED_NODE: usize = 12;
/// After this many rejections by a device plugin, which no API object explains, they are believed.
const MAX_UNEXPLAINED_REJECTIONS: usize = 3;

/// A controller whose pods are rejected or evicted as fast as it makes them.
#[derive(Debug, Clone)]
pub struct PodLoop {
    /// The last pod that was lost.
    pub pod: Arc<Pod>,
    /// The nodes on which its replacements are lost too.
    pub nodes: BTreeSet<String>,
}

impl PodLoop {
    pub fn owner_uid(&self) -> &str {
        self.pod
            .metadata
            .controller()
            .map_or("", |owner| &owner.uid)
    }

    /// Whether `pod` is a replacement that is going to be lost in its turn.
    pub fn dooms(&self, pod: &Pod) -> bool {
        let owner = pod.metadata.controller();
        owner.is_some_and(|owner| owner.uid == self.owner_uid())
            && pod.node().is_some_and(|node| self.nodes.contains(node))
            && (self.pod.is_evicted_by_taint() || !pod.is_running())
    }
}

pub fn find_loops(objects: &Objects) -> Vec<PodLoop> {
    let lost_pods = objects.lost_pods.iter();
    lost_pods
        .filter_map(|lost| confirm_loop(objects, lost))
        .collect()
}

fn confirm_loop(objects: &Objects, lost: &LostPod) -> Option<PodLoop> {
    let pod = &lost.pod;
    let controller = objects.controllers.get(&pod.metadata.controller()?.uid)?;
    let node = objects.nodes.get(pod.node()?)?;
    let template = controller.template();
    let rules = PlacementRules::for_template(controller.kind, template);

    let is_daemon_set = controller.kind == Kind::DaemonSet;
    let bypasses_scheduler = !is_daemon_set && template.node_name.is_some();
    if controller.is_outdated(pod) || !(bypasses_scheduler || rules.allows(node)) {
        return None;
    }

    let is_lost_on = |node: &Node| {
        PlacementRules::for_pod(&pod.spec).is_evicted_from(node, i64::MAX)
            || find_unsupported(pod, node).is_some()
            || (bypasses_scheduler && lacks_room(objects, pod, node))
    };
    let mut nodes = vec![node];
    if !is_lost_on(node) {
        let is_unexplained = pod.status.reason == UNEXPECTED_ADMISSION_ERROR;
        let is_certain = pod.status.message.contains(ONLY_ONE_SETTING);
        if !is_unexplained || (!is_certain && lost.count < MAX_UNEXPLAINED_REJECTIONS) {
            return None;
        }
    } else if !is_daemon_set && !bypasses_scheduler && lost.count < MAX_LOSSES_ON_PREFERRED_NODE {
        nodes = objects
            .nodes
            .values()
            .filter(|node| rules.allows(node))
            .collect();
        if !nodes.iter().all(|node| is_lost_on(node)) {
            return None;
        }
    }

    let pod_loop = PodLoop {
        pod: pod.clone(),
        nodes: nodes
            .iter()
            .map(|node| node.metadata.name.clone())
            .collect(),
    };
    needs_replacement(objects, controller, &pod_loop).then_some(pod_loop)
}

fn lacks_room(objects: &Objects, pod: &Pod, node: &Node) -> bool {
    let pods = objects.pods.values();
    let running: Vec<&Arc<Pod>> = pods
        .filter(|other| other.is_running() && other.node() == pod.node())
        .collect();
    matches!(admit(pod, node, &running), Admission::Rejected(_))
}

/// Whether the controller lacks a pod if those that the loop dooms are left out.
fn needs_replacement(objects: &Objects, controller: &Controller, pod_loop: &PodLoop) -> bool {
    // Evictions never pause, so the next pod is nearly always with the scheduler.
    let is_on_its_way = |pod: &Pod| {
        pod_loop.pod.is_evicted_by_taint() && pod.node().is_none() && !pod.is_unschedulable()
    };
    let mut lasting = objects.pods.values().filter(|pod| {
        let owner = pod.metadata.controller();
        owner.is_some_and(|owner| owner.uid == controller.metadata.uid)
            && pod.is_active()
            && !pod_loop.dooms(pod)
            && !is_on_its_way(pod)
    });
    if controller.kind == Kind::DaemonSet {
        !lasting.any(|pod| {
            pod.is_running() && pod.node() == pod_loop.pod.node() && !controller.is_outdated(pod)
        })
    } else {
        lasting.count() < controller.wanted_pods()
    }
}
