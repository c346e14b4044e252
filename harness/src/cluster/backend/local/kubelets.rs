//! The simulated kubelets, as a pure function from the cluster's state to the writes that real
//! kubelets would make next.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::pods::pod_writes;
use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::stand_ins;
use crate::k8s::objects::{Kind, Node, OFFERS_ANNOTATION};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::observation::{NodePlugins, Observation, catalogue_resources};
use crate::util::text::joined;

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
    let fixed_resources: BTreeSet<&str> = stand_in_resources
        .chain(catalogue_resources().map(|resource| -> &str { resource }))
        .collect();
    // The other names come from configuration that may be gone by now, so the node lists them.
    let annotation = node.metadata.annotations.offers.as_deref();
    let mut configured: BTreeSet<&str> = annotation
        .unwrap_or_default()
        .split_terminator(',')
        .collect();
    let advertised = plugins
        .advertisements
        .iter()
        .filter(|own| own.pod.is_some());
    configured.extend(
        advertised
            .map(|own| own.resource.as_str())
            .filter(|name| !fixed_resources.contains(name)),
    );

    // As on a real node, a resource whose plugin is gone stays listed, with a count of zero.
    let mut device_counts: BTreeMap<String, u32> = fixed_resources
        .union(&configured)
        .filter(|resource| allocatable.contains_key(**resource))
        .map(|resource| ((*resource).into(), 0))
        .collect();
    for advertisement in &plugins.advertisements {
        device_counts.insert(advertisement.resource.clone(), advertisement.devices);
    }

    device_counts
        .retain(|resource, count| allocatable.get(resource) != Some(&Quantity::from_units(*count)));
    let configured = joined(configured, ",");
    if device_counts.is_empty() && configured == annotation.unwrap_or_default() {
        return None;
    }

    let capacity: Value = device_counts
        .iter()
        .map(|(resource, count)| (resource, count.to_string()))
        .collect();
    let build_patch = move || {
        let mut patch = json!({"status": {"capacity": capacity, "allocatable": capacity}});
        if !configured.is_empty() {
            patch["metadata"] = json!({"annotations": {OFFERS_ANNOTATION: configured}});
        }
        patch
    };
    Some(PendingWrite::patch(
        Kind::Node,
        &node.metadata,
        "/status",
        build_patch,
    ))
}
