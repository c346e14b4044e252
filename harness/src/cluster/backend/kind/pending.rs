//! Works out from an observation what is still to happen on kind's nodes. It sends no request.

use super::{held_pods, limits};
use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::{pod_status, stand_ins};
use crate::k8s::kubelet::startup::CONTAINER_CREATING;
use crate::k8s::objects::{Kind, Node, is_condition_true};
use crate::k8s::pod::Pod;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Behaviour;

/// Describes the first thing that kubelets, stand-ins or the node lifecycle controller still have
/// to do, if there is one.
pub fn pending_work(observation: &Observation) -> Option<String> {
    let owners = observation.workloads_by_pod();
    for pod in observation.objects.pods.values() {
        let workload = owners.get(pod.metadata.uid.as_str()).copied();
        if is_starting(observation, pod, workload) {
            let cause = pod
                .stuck_container()
                .map(|(_, cause)| format!(" ({cause})"))
                .unwrap_or_default();
            return Some(format!(
                "the containers of {}/pod/{} to become ready{cause}",
                pod.metadata.namespace, pod.metadata.name
            ));
        }
    }

    let mut writes = held_pods::pending_writes(observation);
    writes.extend(stand_ins::pending_writes(observation));
    if let Some(write) = writes.first() {
        let (name, _revision) = &write.subject;
        return Some(format!("a stand-in to update {name}"));
    }

    let node = observation
        .objects
        .nodes
        .values()
        .find(|node| !has_steady_taints(node))?;
    Some(format!(
        "the node {} to be healthy, with taints that follow its state",
        node.metadata.name
    ))
}

/// The writes for held pods and stand-ins, and the deletion of pods whose node was removed. Kubernetes itself would
/// delete those only after a minute.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let is_stranded = |pod: &Pod| {
        pod.node()
            .is_some_and(|node| !observation.objects.nodes.contains_key(node))
            && pod.metadata.deletion_grace_period_seconds != Some(0)
            && (pod.is_running() || !pod.metadata.has_preset_node_name)
    };
    observation
        .objects
        .pods
        .values()
        .filter(|pod| is_stranded(pod))
        .map(|pod| PendingWrite::delete(Kind::Pod, &pod.metadata))
        .chain(held_pods::pending_writes(observation))
        .chain(stand_ins::pending_writes(observation))
        .collect()
}

/// Whether a bound pod has yet to get as far as its stand-in lets it.
///
/// A stand-in that does not start is Landfall's own failure, so it is waited for and never becomes
/// a finding. A stuck container of a real image is the scenario's, and is not waited for.
fn is_starting(observation: &Observation, pod: &Pod, workload: Option<&Workload>) -> bool {
    let is_bound = pod
        .node()
        .is_some_and(|node| observation.objects.nodes.contains_key(node));
    let has_stuck_real_image = pod.stuck_container().is_some_and(|(container, _)| {
        held_pods::is_left_as_is(&container.image, &observation.inventory)
    });
    let is_doomed = workload.is_some_and(|workload| workload.is_doomed(pod));
    if !pod.is_active() || !is_bound || has_stuck_real_image || is_doomed {
        return false;
    }
    // A kubelet puts every start failure into the status, except that of a volume or a sandbox.
    // An approved pod starts even if what was assumed turns out to lack a key.
    if pod.metadata.annotations.assumed.is_none()
        && let Some(failure) = observation.start_failure(pod)
    {
        return pod.start_error().is_none()
            && !pod_status::shows(pod, &failure)
            && (failure.reason != CONTAINER_CREATING || pod.status.container_statuses.is_empty());
    }

    let has_arrived = match observation.behaviour(&pod.spec, workload) {
        Behaviour::HangsInInit => pod.condition("Initialized").is_some(),
        Behaviour::Fails => {
            pod.stuck_container().is_some()
                && pod.start_error().is_none()
                && pod.spec.restart_policy.as_deref() != Some("Never")
        }
        Behaviour::Succeeds if pod.spec.can_complete() => false,
        Behaviour::Succeeds | Behaviour::Runs => {
            !observation.objects.is_helm_hook(pod)
                && is_condition_true(&pod.status.conditions, "ContainersReady")
                && (pod.is_ready() || !pod.unmet_readiness_gates().is_empty())
        }
    };
    !has_arrived
}

/// Whether the cordon taint agrees with `spec.unschedulable`, and no taint marks a bad condition.
fn has_steady_taints(node: &Node) -> bool {
    let taints = &node.spec.taints;
    let has_cordon_taint = taints.contains(&Taint::no_schedule(UNSCHEDULABLE));
    let is_unhealthy = taints
        .iter()
        .any(|taint| taint.key != UNSCHEDULABLE && limits::is_managed_taint(taint));
    node.spec.unschedulable == has_cordon_taint && !is_unhealthy
}
