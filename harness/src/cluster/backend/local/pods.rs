//! What the simulated kubelets do with pods: they admit, start, end and remove them.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::pod_status;
use crate::k8s::capacity::is_extended_resource;
use crate::k8s::kubelet::admission::{
    Admission, Rejection, UNEXPECTED_ADMISSION_ERROR, admit, find_unsupported,
};
use crate::k8s::objects::{ASSUMED_ANNOTATION, Kind, Node};
use crate::k8s::pod::Pod;
use crate::model::observation::Observation;
use crate::model::plan::Behaviour;

/// Returns the next write for each pod that is bound to a node.
///
/// A pod does not succeed while one of `stand_in_writes` is pending for its node. It could
/// otherwise end before it has had its effect.
pub fn pod_writes(
    observation: &Observation,
    stand_in_writes: &[PendingWrite],
) -> Vec<PendingWrite> {
    let objects = &observation.objects;
    let owners = observation.workloads_by_pod();
    let pods_by_node = objects.pods_by_node();
    let names_awaiting_stand_in: HashSet<&str> = stand_in_writes
        .iter()
        .map(|write| &write.subject)
        .map(|(name, _revision)| name.as_str())
        .collect();

    let mut writes = vec![];
    for pod in objects.pods.values() {
        let Some(node_name) = pod.node() else {
            continue;
        };
        if pod.metadata.is_being_deleted() {
            writes.extend(terminating_pod_write(pod));
            continue;
        }
        let Some(node) = objects.nodes.get(node_name) else {
            // Deleting a pod that was created for a missing node would only get it created again.
            if pod.is_running() || !pod.metadata.has_preset_node_name {
                writes.push(PendingWrite::delete(Kind::Pod, &pod.metadata));
            }
            continue;
        };
        if pod.has_ended() {
            continue;
        }

        let workload = owners.get(pod.metadata.uid.as_str()).copied();
        let neighbours = pods_by_node.get(node_name);
        let admission = match admit_if_new(pod, node, neighbours) {
            Admission::Admitted if !is_admitted(pod) => {
                let refusal = find_plugin_refusal(observation, pod, neighbours);
                refusal.map_or(Admission::Admitted, Admission::Rejected)
            }
            other => other,
        };
        match admission {
            Admission::Admitted => {}
            Admission::Preempts(victims) => {
                let preempt = |victim| pod_status::write(victim, |_| pod_status::preempted());
                writes.extend(victims.into_iter().map(preempt));
                continue;
            }
            // Once a loop is certain, rejecting more of its pods would only fill the cluster.
            Admission::Rejected(_) if workload.is_some_and(|own| own.is_doomed(pod)) => continue,
            Admission::Rejected(rejection) => {
                writes.push(pod_status::write(pod, move |_| {
                    pod_status::rejected(&rejection)
                }));
                continue;
            }
        }
        if let Some(failure) = observation.start_failure(pod) {
            writes.extend(pod_status::write_failure(pod, failure));
            continue;
        }

        let behaviour = observation.behaviour(&pod.spec, workload);
        let runs_to_completion = (behaviour == Behaviour::Succeeds && pod.spec.can_complete())
            || (!behaviour.is_broken() && objects.is_helm_hook(pod));
        if runs_to_completion && pod.is_running() {
            if !names_awaiting_stand_in.contains(node_name) {
                writes.push(pod_status::write(pod, |_| {
                    pod_status::ended("Succeeded", "", "")
                }));
            }
        } else if !is_status_current(pod, behaviour) {
            writes.push(start_write(
                pod,
                behaviour,
                observation.assumed_annotation(pod),
            ));
        }
    }
    writes
}

/// Whether a kubelet has admitted the pod, and so written its status.
fn is_admitted(pod: &Pod) -> bool {
    !pod.status.container_statuses.is_empty()
}

fn is_placed_by_default_scheduler(pod: &Pod) -> bool {
    !pod.metadata.has_preset_node_name && pod.spec.custom_scheduler().is_none()
}

fn admit_if_new<'a>(pod: &Pod, node: &Node, pods_on_node: &[&'a Arc<Pod>]) -> Admission<'a> {
    if is_admitted(pod) || pod.is_running() {
        return Admission::Admitted;
    }
    // The default scheduler has already checked everything else that a kubelet does.
    if is_placed_by_default_scheduler(pod) {
        return find_unsupported(pod, node).map_or(Admission::Admitted, Admission::Rejected);
    }

    // Pods that are admitted, were scheduled or came earlier get the node's resources first.
    let pods_ahead: Vec<&Arc<Pod>> = pods_on_node
        .iter()
        .copied()
        .filter(|other| {
            is_admitted(other)
                || is_placed_by_default_scheduler(other)
                || (other.metadata.revision() < pod.metadata.revision()
                    && !matches!(admit(other, node, &[]), Admission::Rejected(_)))
        })
        .collect();
    admit(pod, node, &pods_ahead)
}

/// Finds a container that asks for several devices of a plugin which gives out only one.
fn find_plugin_refusal(
    observation: &Observation,
    pod: &Pod,
    neighbours: &[&Arc<Pod>],
) -> Option<Rejection> {
    let limits = pod
        .spec
        .all_containers()
        .flat_map(|container| &container.resources.limits);
    let mut several =
        limits.filter(|(name, amount)| is_extended_resource(name) && amount.count() > 1);
    several.find_map(|(resource, amount)| {
        let effects = neighbours
            .iter()
            .filter_map(|other| observation.effects_of(other));
        let mut offers = effects.flat_map(|effects| &effects.offers);
        let offer = offers.find(|offer| offer.resource == *resource)?;
        Some(Rejection::new(
            UNEXPECTED_ADMISSION_ERROR,
            offer.refuse(amount.count() as usize)?,
        ))
    })
}

/// Returns the write that starts a pod. `assumed` lists what it starts without, if anything.
fn start_write(pod: &Arc<Pod>, behaviour: Behaviour, assumed: String) -> PendingWrite {
    let shared_pod = Arc::clone(pod);
    let build_patch = move || {
        let mut patch = json!({"status": pod_status::started(&shared_pod, behaviour)});
        if !assumed.is_empty() && !shared_pod.is_running() {
            patch["metadata"] = json!({"annotations": {ASSUMED_ANNOTATION: assumed}});
        }
        patch
    };
    PendingWrite::patch(Kind::Pod, &pod.metadata, "/status", build_patch)
}

fn terminating_pod_write(pod: &Arc<Pod>) -> Option<PendingWrite> {
    let meta = &pod.metadata;
    // A finalizer keeps the object, so the pod's controller has to be told that the pod stopped.
    if !meta.finalizers.is_empty() && !pod.has_ended() {
        return Some(pod_status::write(pod, |_| {
            pod_status::ended("Failed", "", "")
        }));
    }
    // The final deletion has been sent already.
    if meta.deletion_grace_period_seconds == Some(0) {
        return None;
    }
    Some(PendingWrite::delete(Kind::Pod, meta))
}

/// Whether the pod's status already shows what [`pod_status::started`] would report.
fn is_status_current(pod: &Pod, behaviour: Behaviour) -> bool {
    if behaviour.is_broken() {
        is_admitted(pod) && pod.start_error().is_none()
    } else {
        pod.is_running() && pod.is_ready() == pod.unmet_readiness_gates().is_empty()
    }
}
