//! Chooses the pods that a kubelet stops in order to admit a critical pod.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::k8s::capacity::{Shortage, effective_requests, find_shortage};
use crate::k8s::objects::Node;
use crate::k8s::pod::{Pod, PodSpec};

/// The priority of `system-cluster-critical`, the lower of the two system classes.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// The resources that decide a pod's quality of service.
const QOS_RESOURCES: [&str; 2] = ["cpu", "memory"];

/// A pod's quality of service. A kubelet would rather stop a pod of an earlier class.
#[derive(Clone, Copy, PartialEq)]
enum QosClass {
    BestEffort,
    Burstable,
    Guaranteed,
}

pub fn is_critical(pod: &PodSpec) -> bool {
    pod.priority >= CRITICAL_PRIORITY
}

/// Returns the neighbours to stop so that `pod` fits, or `None` if no choice would make it fit.
///
/// A pod of a higher class is stopped only for what all pods of the lower classes could not free.
pub fn choose_victims<'a>(
    pod: &PodSpec,
    node: &Node,
    neighbours: &[&'a Arc<Pod>],
) -> Option<Vec<&'a Arc<Pod>>> {
    let (mut undecided, mut staying): (Vec<&Arc<Pod>>, Vec<&Arc<Pod>>) = neighbours
        .iter()
        .partition(|neighbour| neighbour.spec.priority < pod.priority);
    if find_shortage(pod, node, &staying).is_some() {
        return None;
    }

    let mut victims = Vec::new();
    for class in [
        QosClass::Guaranteed,
        QosClass::Burstable,
        QosClass::BestEffort,
    ] {
        let mut candidates: Vec<&Arc<Pod>> = undecided
            .extract_if(.., |neighbour| qos_class(&neighbour.spec) == class)
            .collect();
        while let Some(shortage) = find_shortage(pod, node, &[&staying[..], &candidates].concat()) {
            victims.push(candidates.remove(best_victim(&candidates, &shortage)?));
        }
        staying.extend(candidates);
    }
    Some(victims)
}

/// Returns the index of the pod that frees the most of what is lacking. Of several that free
/// enough, it is the one that requests the least.
fn best_victim(candidates: &[&Arc<Pod>], shortage: &Shortage) -> Option<usize> {
    let Shortage::Resource { name, needed, free } = shortage else {
        return None;
    };
    let lacking = needed.saturating_sub(*free);
    (0..candidates.len()).min_by_key(|&index| {
        let requests = effective_requests(&candidates[index].spec);
        let amount = |name: &str| requests.get(name).copied().unwrap_or_default();
        let freed = amount(name).min(lacking);
        (Reverse(freed), amount("memory"), amount("cpu"))
    })
}

fn qos_class(pod: &PodSpec) -> QosClass {
    let mut amounts = Vec::new();
    for container in pod.all_containers() {
        let resources = &container.resources;
        amounts.extend(
            QOS_RESOURCES.map(|name| (resources.requests.get(name), resources.limits.get(name))),
        );
    }

    if amounts.iter().all(|amount| *amount == (None, None)) {
        QosClass::BestEffort
    } else if amounts
        .iter()
        .all(|(request, limit)| limit.is_some() && request == limit)
    {
        QosClass::Guaranteed
    } else {
        QosClass::Burstable
    }
}
