//! What stand-ins do to their nodes on either backend: they set labels, lift taints and publish ResourceSlices.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::pending_writes::PendingWrite;
use crate::k8s::objects::{Kind, Node};
use crate::model::observation::{ActivePod, Observation, PodEffects};

/// Marks the slices that go when their driver's pod does.
const OWN_SLICE: &str = "landfall/stand-in";
const MAX_DEVICES_IN_A_SLICE: u32 = 128;

pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let mut acting = observation.active_pods();
    acting.retain(|own| !own.pod.metadata.is_being_deleted());
    // Where two disagree, the same one must win each time.
    acting.sort_by_key(|own| own.workload.map(|workload| &workload.id));
    let mut by_node: BTreeMap<&str, Vec<&PodEffects>> = BTreeMap::new();
    acting
        .iter()
        .for_each(|own| by_node.entry(own.node).or_default().push(&own.effects));
    let of_nodes = by_node
        .iter()
        .filter_map(|(name, conducts)| node_chore(&observation.objects.nodes[*name], conducts));
    of_nodes.chain(slice_chores(observation, &acting)).collect()
}

fn node_chore(node: &Node, conducts: &[&PodEffects]) -> Option<PendingWrite> {
    let own = &node.metadata.labels;
    let (known, described): (Vec<&PodEffects>, Vec<_>) = conducts
        .iter()
        .partition(|conduct| conduct.labeller.is_some());
    let discovered = known
        .iter()
        .flat_map(|conduct| &conduct.labels)
        .filter(|(key, _)| !own.contains_key(*key));
    let set = discovered.chain(described.iter().flat_map(|conduct| &conduct.labels));
    let mut labels: BTreeMap<&str, Option<&String>> = set
        .map(|(key, value)| (key.as_str(), Some(value)))
        .collect();
    labels.extend(
        conducts
            .iter()
            .flat_map(|conduct| &conduct.removes_labels)
            .map(|key| (*key, None)),
    );
    labels.retain(|key, value| own.get(*key) != *value);
    let removals = || conducts.iter().flat_map(|conduct| &conduct.removes_taints);
    let taints: Vec<_> = node
        .spec
        .taints
        .iter()
        .filter(|taint| !removals().any(|edit| edit.removes(taint)))
        .collect();
    (!labels.is_empty() || taints.len() < node.spec.taints.len()).then(|| {
        let patch = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}});
        PendingWrite::patch(Kind::Node, &node.metadata, "", || patch)
    })
}

fn slice_chores(observation: &Observation, acting: &[ActivePod]) -> Vec<PendingWrite> {
    let Some(slices) = &observation.objects.slices else {
        return vec![];
    };
    let mut wanted: BTreeMap<(&str, &str), bool> = acting
        .iter()
        .filter_map(|own| Some(((own.node, own.effects.dra_driver?), false)))
        .collect();
    let mut chores = vec![];
    for slice in slices.values() {
        match wanted.get_mut(&(slice.spec.node_name.as_str(), slice.spec.driver.as_str())) {
            Some(is_published) => *is_published = true,
            None if slice.metadata.labels.contains_key(OWN_SLICE) => {
                chores.push(PendingWrite::delete(Kind::ResourceSlice, &slice.metadata))
            }
            None => {}
        }
    }
    let missing = wanted.into_iter().filter(|(_, is_published)| !is_published).map(|((node, driver), _)| {
        let plan = &observation.inventory.nodes[node];
        let attributes = json!({"type": {"string": "gpu"}, "productName": {"string": plan.fill("{product}")}});
        let devices = (0..plan.gpus.min(MAX_DEVICES_IN_A_SLICE))
            .map(|index| json!({"name": format!("gpu-{index}"), "attributes": attributes}));
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices.collect::<Value>()});
        let metadata = json!({"name": format!("{node}-{driver}"), "labels": {OWN_SLICE: ""}});
        PendingWrite::create(Kind::ResourceSlice, json!({"metadata": metadata, "spec": spec}))
    });
    chores.into_iter().chain(missing).collect()
}
