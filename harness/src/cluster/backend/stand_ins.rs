//! Computes what stand-ins do to their nodes on the `local` and `kind` backends: they set labels,
//! remove taints and publish ResourceSlices.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pending_writes::PendingWrite;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::taint::Taint;
use crate::model::observation::{ActivePod, Observation, PodEffects};

/// The label of the ResourceSlices that stand-ins publish. Only these are deleted when their
/// driver's pod is gone.
const STAND_IN_SLICE_LABEL: &str = "landfall/stand-in";
const MAX_DEVICES_PER_SLICE: u32 = 128;

/// Returns the writes that the stand-ins of all active pods have yet to make.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let mut active_pods = observation.active_pods();
    active_pods.retain(|active| !active.pod.metadata.is_being_deleted());
    // If two pods disagree about a label, the same one must win every time.
    active_pods.sort_by_key(|active| active.workload.map(|workload| &workload.id));

    let mut effects_by_node: BTreeMap<&str, Vec<&PodEffects>> = BTreeMap::new();
    for active in &active_pods {
        effects_by_node
            .entry(active.node)
            .or_default()
            .push(&active.effects);
    }

    let mut writes: Vec<PendingWrite> = effects_by_node
        .iter()
        .filter_map(|(name, effects)| node_write(&observation.objects.nodes[*name], effects))
        .collect();
    writes.extend(slice_writes(observation, &active_pods));
    writes
}

/// Returns the patch that applies the effects of a node's pods to its labels and taints, or `None`
/// if there is nothing to change.
fn node_write(node: &Node, pod_effects: &[&PodEffects]) -> Option<PendingWrite> {
    let labels = label_changes(node, pod_effects);
    let remaining_taints: Vec<&Taint> = node
        .spec
        .taints
        .iter()
        .filter(|taint| !is_taint_removed(taint, pod_effects))
        .collect();
    if labels.is_empty() && remaining_taints.len() == node.spec.taints.len() {
        return None;
    }

    let patch = json!({
        "metadata": {"labels": labels},
        "spec": {"taints": remaining_taints},
    });
    Some(PendingWrite::patch(Kind::Node, &node.metadata, "", || {
        patch
    }))
}

/// Returns the new value of each label that has to change. `None` removes the label.
fn label_changes<'a>(
    node: &Node,
    pod_effects: &[&'a PodEffects<'a>],
) -> BTreeMap<&'a str, Option<&'a String>> {
    let current = &node.metadata.labels;
    let (from_catalogue, from_scenario): (Vec<&PodEffects>, Vec<&PodEffects>) = pod_effects
        .iter()
        .copied()
        .partition(|effects| effects.labeller.is_some());
    let mut changes = BTreeMap::new();

    // The catalogue's labels never replace one that the node already has.
    for effects in from_catalogue {
        for (key, value) in &effects.labels {
            if !current.contains_key(key) {
                changes.insert(key.as_str(), Some(value));
            }
        }
    }
    // Labels that the scenario gives a stand-in replace any other.
    for effects in from_scenario {
        for (key, value) in &effects.labels {
            changes.insert(key.as_str(), Some(value));
        }
    }
    // Removing a label wins over setting it.
    for effects in pod_effects {
        for &key in &effects.removes_labels {
            changes.insert(key, None);
        }
    }

    changes.retain(|key, value| current.get(*key) != *value);
    changes
}

fn is_taint_removed(taint: &Taint, pod_effects: &[&PodEffects]) -> bool {
    pod_effects
        .iter()
        .flat_map(|effects| &effects.removes_taints)
        .any(|edit| edit.removes(taint))
}

/// Returns the writes that give each active DRA driver a ResourceSlice on its node, and that delete
/// the slices of stand-ins that are gone.
fn slice_writes(observation: &Observation, active_pods: &[ActivePod]) -> Vec<PendingWrite> {
    let Some(slices) = &observation.objects.slices else {
        return vec![];
    };

    // The key is a node and a driver that is active on it.
    let mut has_slice: BTreeMap<(&str, &str), bool> = BTreeMap::new();
    for active in active_pods {
        if let Some(driver) = active.effects.dra_driver {
            has_slice.insert((active.node, driver), false);
        }
    }

    let mut writes = vec![];
    for slice in slices.values() {
        let key = (slice.spec.node_name.as_str(), slice.spec.driver.as_str());
        if let Some(is_published) = has_slice.get_mut(&key) {
            *is_published = true;
        } else if slice.metadata.labels.contains_key(STAND_IN_SLICE_LABEL) {
            writes.push(PendingWrite::delete(Kind::ResourceSlice, &slice.metadata));
        }
    }

    for ((node, driver), is_published) in has_slice {
        if !is_published {
            let slice = build_slice(observation, node, driver);
            writes.push(PendingWrite::create(Kind::ResourceSlice, slice));
        }
    }
    writes
}

/// Builds the ResourceSlice in which `driver` offers the GPUs of `node`.
fn build_slice(observation: &Observation, node: &str, driver: &str) -> Value {
    let plan = &observation.inventory.nodes[node];
    let attributes = json!({
        "type": {"string": "gpu"},
        "productName": {"string": plan.fill_placeholders("{product}")},
    });
    let devices: Value = (0..plan.gpus.min(MAX_DEVICES_PER_SLICE))
        .map(|index| json!({"name": format!("gpu-{index}"), "attributes": attributes}))
        .collect();

    json!({
        "metadata": {
            "name": format!("{node}-{driver}"),
            "labels": {STAND_IN_SLICE_LABEL: ""},
        },
        "spec": {
            "driver": driver,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": devices,
        },
    })
}
