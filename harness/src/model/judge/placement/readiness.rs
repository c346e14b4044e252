//! Explains why a pod that has a node is not Ready, or will never finish.

use crate::k8s::pod::Pod;
use crate::model::judge::Finding;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;

/// Explains the first of the pods that is neither Ready nor ended.
pub fn explain_first_unready_pod<'a>(
    observation: &Observation,
    mut pods: impl Iterator<Item = &'a Pod>,
) -> Option<Finding> {
    pods.find_map(|pod| explain_unready_pod(observation, pod))
}

fn explain_unready_pod(observation: &Observation, pod: &Pod) -> Option<Finding> {
    if let Some(fault) = observation.sidecar_fault(pod) {
        return Some(Finding::new(Reason::NotReady, &fault.cause).with_fix(&fault.fix));
    }
    let failure = observation.start_failure(pod);
    if pod.has_ended() || (pod.is_ready() && failure.is_none()) {
        return None;
    }

    let cause = if let Some((_, cause)) = pod.stuck_container() {
        cause
    } else if let Some(failure) = &failure {
        // A real kubelet reports a volume that it can't mount only in an event.
        failure.describe()
    } else if let Some(condition) = pod.condition("Ready")
        && !condition.message.is_empty()
    {
        condition.message.clone()
    } else {
        format!("its pod is {}", pod.status.phase)
    };
    Some(Finding {
        fix: failure.map(|failure| failure.fix),
        ..Finding::new(Reason::NotReady, cause)
    })
}

/// Explains why a pod of the workload will never finish, although it has a node.
pub fn why_unfinished(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let behaviour = observation.behaviour(&workload.template, Some(workload));
    let is_stuck = |pod: &Pod| {
        behaviour.is_broken() || pod.has_image_error() || observation.start_failure(pod).is_some()
    };
    let mut pods = workload.pods.iter();
    let (pod, node) = pods.find_map(|pod| Some((pod, pod.node().filter(|_| is_stuck(pod))?)))?;

    let finding = explain_unready_pod(observation, pod)
        .unwrap_or_else(|| Finding::new(Reason::NotReady, "its pod has failed"));
    Some(
        finding
            .for_workload(&workload.id)
            .on_node("not finished on", node),
    )
}
