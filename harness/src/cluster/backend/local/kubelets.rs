//! The simulated kubelets, as a pure function from the cluster's state to the writes that real
//! kubelets would make next.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::pod_status;
use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::stand_ins;
use crate::k8s::capacity::{Shortage, find_shortage};
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::observation::{NodePlugins, Observation, catalogue_resources};
use crate::model::plan::Behaviour;

/// Why a kubelet refuses to run a pod, as the pod's status reports it.
struct Rejection {
    reason: String,
    message: String,
}

/// Returns the writes that the stand-ins have yet to make, followed by those of the kubelets.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let mut writes = stand_ins::pending_writes(observation);
    let pod_writes = pod_writes(observation, &writes);

    writes.extend(node_writes(observation));
    writes.extend(pod_writes);
    writes
}

fn node_writes(observation: &Observation) -> Vec<PendingWrite> {
    let plugins = observation.plugins();
    let nodes = observation.objects.nodes.iter();
    nodes
        .filter_map(|(name, node)| {
            cordon_taint_write(observation, node)
                .or_else(|| device_capacity_write(observation, node, &plugins[name.as_str()]))
        })
        .collect()
}

/// Adds or removes the `unschedulable` taint to match the cordon, as the node lifecycle controller
/// would.
fn cordon_taint_write(observation: &Observation, node: &Node) -> Option<PendingWrite> {
    let cordon_taint = Taint::no_schedule(UNSCHEDULABLE);
    let is_in_sync = node.spec.unschedulable == node.spec.taints.contains(&cordon_taint);
    if is_in_sync || is_cordon_taint_permanent(observation, node) {
        return None;
    }

    let mut taints: Vec<&Taint> = node.spec.taints.iter().collect();
    taints.retain(|taint| **taint != cordon_taint);
    if node.spec.unschedulable {
        taints.push(&cordon_taint);
    }
    let patch = json!({"spec": {"taints": taints}});
    Some(PendingWrite::patch(Kind::Node, &node.metadata, "", || {
        patch
    }))
}

/// Whether the scenario declares the `unschedulable` taint on a node that is not cordoned. The
/// taint is then meant to stay.
fn is_cordon_taint_permanent(observation: &Observation, node: &Node) -> bool {
    let Some(plan) = observation.inventory.nodes.get(&node.metadata.name) else {
        return false;
    };
    !plan.is_cordoned && plan.taints.contains(&Taint::no_schedule(UNSCHEDULABLE))
}

/// Updates a node's capacity and allocatable resources to what its device plugins advertise.
fn device_capacity_write(
    observation: &Observation,
    node: &Node,
    plugins: &NodePlugins,
) -> Option<PendingWrite> {
    let allocatable = &node.status.allocatable;
    let stand_in_resources = observation
        .inventory
        .stand_ins
        .iter()
        .flat_map(|stand_in| stand_in.advertises.iter().flatten())
        .map(|(resource, _)| resource.as_str());
    // The closure shortens the catalogue's `'static` lifetime, so that the item types match.
    let plugin_resources =
        stand_in_resources.chain(catalogue_resources().map(|resource| -> &str { resource }));

    // As on a real node, a resource whose plugin is gone stays listed, with a count of zero.
    let mut device_counts: BTreeMap<String, u32> = plugin_resources
        .filter(|resource| allocatable.contains_key(*resource))
        .map(|resource| (resource.into(), 0))
        .collect();
    for advertisement in &plugins.advertisements {
        device_counts.insert(advertisement.resource.clone(), advertisement.devices);
    }

    device_counts
        .retain(|resource, count| allocatable.get(resource) != Some(&Quantity::from_units(*count)));
    if device_counts.is_empty() {
        return None;
    }

    let capacity: Value = device_counts
        .iter()
        .map(|(resource, count)| (resource, count.to_string()))
        .collect();
    let build_patch = move || json!({"status": {"capacity": capacity, "allocatable": capacity}});
    Some(PendingWrite::patch(
        Kind::Node,
        &node.metadata,
        "/status",
        build_patch,
    ))
}

/// Returns the next write for each pod that is bound to a node.
///
/// A pod does not succeed while one of `stand_in_writes` is pending for its node. It could
/// otherwise end before it has had its effect.
fn pod_writes(observation: &Observation, stand_in_writes: &[PendingWrite]) -> Vec<PendingWrite> {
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
        let workload = owners.get(pod.metadata.uid.as_str()).copied();
        let behaviour = observation.behaviour(&pod.spec, workload);
        let runs_to_completion = (behaviour == Behaviour::Succeeds && pod.spec.can_complete())
            || (!behaviour.is_broken() && objects.is_helm_hook(pod));

        if runs_to_completion && pod.is_running() && pod.is_active() {
            if !names_awaiting_stand_in.contains(node_name) {
                writes.push(status_write(pod, |_| {
                    pod_status::ended("Succeeded", "", "")
                }));
            }
            continue;
        }

        let node = objects.nodes.get(node_name);
        if let Some(write) = pod_write(pod, behaviour, node, pods_by_node.get(node_name)) {
            writes.push(write);
        }
    }
    writes
}

/// Returns the write that starts, rejects or removes a pod. `node` is `None` if the pod's node does
/// not exist.
fn pod_write(
    pod: &Arc<Pod>,
    behaviour: Behaviour,
    node: Option<&Arc<Node>>,
    pods_on_node: &[&Arc<Pod>],
) -> Option<PendingWrite> {
    let meta = &pod.metadata;
    if meta.is_being_deleted() {
        return terminating_pod_write(pod);
    }

    // A pod that names its node bypasses the scheduler, so nothing has checked it until it runs.
    let needs_admission = meta.has_preset_node_name && !pod.is_running();
    let Some(node) = node else {
        // Deleting a pod that was created for a missing node would only get it created again.
        if needs_admission {
            return None;
        }
        return Some(PendingWrite::delete(Kind::Pod, meta));
    };

    if pod.has_ended() || is_status_current(pod, behaviour) {
        return None;
    }
    if needs_admission && let Some(rejection) = find_rejection(pod, node, pods_on_node) {
        return Some(status_write(pod, move |_| {
            pod_status::ended("Failed", &rejection.reason, &rejection.message)
        }));
    }
    Some(status_write(pod, move |pod| {
        pod_status::started(pod, behaviour)
    }))
}

fn terminating_pod_write(pod: &Arc<Pod>) -> Option<PendingWrite> {
    let meta = &pod.metadata;
    // A finalizer keeps the object, so the pod's controller has to be told that the pod stopped.
    if !meta.finalizers.is_empty() && !pod.has_ended() {
        return Some(status_write(pod, |_| pod_status::ended("Failed", "", "")));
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
        pod.condition("Initialized").is_some()
    } else {
        pod.is_running() && pod.is_ready() == pod.unmet_readiness_gates().is_empty()
    }
}

/// Returns a patch of the pod's status. `build_status` runs only if the patch is sent.
fn status_write(
    pod: &Arc<Pod>,
    build_status: impl FnOnce(&Pod) -> Value + Send + Sync + 'static,
) -> PendingWrite {
    let shared_pod = Arc::clone(pod);
    let build_patch = move || json!({"status": build_status(&shared_pod)});
    PendingWrite::patch(Kind::Pod, &pod.metadata, "/status", build_patch)
}

/// Runs the kubelet's admission checks, which are the only checks for a pod that names its node.
fn find_rejection(pod: &Pod, node: &Node, pods_on_node: &[&Arc<Pod>]) -> Option<Rejection> {
    if let Some(blocker) = PlacementRules::for_pod(&pod.spec).blockers(node).first() {
        let reason = if matches!(blocker, Blocker::Taint(_)) {
            "TaintToleration"
        } else {
            "NodeAffinity"
        };
        return Some(Rejection {
            reason: reason.into(),
            message: blocker.to_string(),
        });
    }

    // Pods that are running, were scheduled or came earlier get the node's resources first.
    let pods_ahead: Vec<&Arc<Pod>> = pods_on_node
        .iter()
        .copied()
        .filter(|other| {
            other.is_running()
                || !other.metadata.has_preset_node_name
                || other.metadata.revision() < pod.metadata.revision()
        })
        .collect();
    let shortage = find_shortage(&pod.spec, node, &pods_ahead)?;
    let reason = match &shortage {
        Shortage::Resource { name, .. } => format!("OutOf{name}"),
        Shortage::HostPort { .. } => "NodePorts".into(),
    };
    Some(Rejection {
        reason,
        message: shortage.to_string(),
    })
}
