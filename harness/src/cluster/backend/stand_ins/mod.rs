//! Computes what stand-ins do on the `local` and `kind` backends: they set labels, change taints,
//! publish ResourceSlices and restart the pods that a MIG manager would.

mod labels;
mod slices;

use std::collections::BTreeMap;

use serde_json::json;

use super::pending_writes::PendingWrite;
use crate::k8s::objects::{Kind, LABELS_ANNOTATION, Node};
use crate::k8s::taint::Taint;
use crate::model::observation::{ActivePod, Observation};
use labels::LabelChanges;

/// Returns the writes that the stand-ins of all active pods have yet to make.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let mut active_pods = observation.active_pods();
    active_pods.retain(|active| !active.pod.metadata.is_being_deleted());
    // If two pods disagree about a label, the same one must win every time.
    active_pods.sort_by_key(|active| active.workload.map(|workload| &workload.id));

    let mut pods_by_node: BTreeMap<&str, Vec<&ActivePod>> = BTreeMap::new();
    for active in &active_pods {
        pods_by_node.entry(active.node).or_default().push(active);
    }

    let mut writes: Vec<PendingWrite> = pods_by_node
        .iter()
        .filter_map(|(name, pods)| node_write(observation, &observation.objects.nodes[*name], pods))
        .collect();
    writes.extend(slices::pending_writes(observation, &active_pods));
    let stopped = observation.pods_stopped_by_mig_manager();
    writes.extend(stopped.map(|pod| PendingWrite::delete_gracefully(Kind::Pod, &pod.metadata)));
    writes
}

/// Returns the patch that applies the effects of a node's pods to its labels and taints, or `None`
/// if there is nothing to change.
fn node_write(observation: &Observation, node: &Node, pods: &[&ActivePod]) -> Option<PendingWrite> {
    let plan = observation.inventory.nodes.get(&node.metadata.name);
    let LabelChanges { labels, annotation } = LabelChanges::find(node, plan, pods);
    let taints = wanted_taints(node, pods);
    if labels.is_empty() && annotation.is_none() && taints.iter().copied().eq(&node.spec.taints) {
        return None;
    }

    let mut patch = json!({
        "metadata": {"labels": labels},
        "spec": {"taints": taints},
    });
    if let Some(annotation) = annotation {
        patch["metadata"]["annotations"] = json!({LABELS_ANNOTATION: annotation});
    }
    Some(PendingWrite::patch(Kind::Node, &node.metadata, "", || {
        patch
    }))
}

fn wanted_taints<'a>(node: &'a Node, pods: &[&'a ActivePod]) -> Vec<&'a Taint> {
    let mut taints: Vec<&Taint> = node.spec.taints.iter().collect();
    let labelling = pods.iter().filter(|pod| pod.is_labelling);
    for added in labelling.flat_map(|pod| &pod.effects.adds_taints) {
        if !taints.iter().any(|own| added.replaces(own)) {
            taints.push(added);
        }
    }
    let removals = || pods.iter().flat_map(|pod| &pod.effects.removes_taints);
    taints.retain(|taint| !removals().any(|edit| edit.removes(taint)));
    taints
}
