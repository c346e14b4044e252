//! Publishes the ResourceSlices of simulated DRA drivers.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cluster::backend::pending_writes::PendingWrite;
use crate::k8s::objects::Kind;
use crate::model::hardware::dra;
use crate::model::observation::{ActivePod, Observation};
use crate::util::hex::hex;

/// The label of the ResourceSlices that stand-ins publish. Only these are ever deleted. Its value
/// is a hash of what the slice was made from.
const STAND_IN_LABEL: &str = "landfall/stand-in";
const MAX_DEVICES_PER_SLICE: usize = 128;

/// Returns the writes that give each active DRA driver a ResourceSlice on its node, and that delete
/// the slices which are out of date or whose driver is gone.
pub fn pending_writes(observation: &Observation, active_pods: &[ActivePod]) -> Vec<PendingWrite> {
    let Some(slices) = &observation.objects.slices else {
        return vec![];
    };

    // The key is a node and a driver that is active on it.
    let mut has_slice: BTreeMap<(&str, &str), bool> = BTreeMap::new();
    for active in active_pods {
        if let Some(driver) = &active.effects.dra_driver {
            has_slice.insert((active.node, driver), false);
        }
    }

    let mut writes = vec![];
    for slice in slices.values() {
        let node = slice.spec.node_name.as_str();
        let is_published = has_slice.get_mut(&(node, slice.spec.driver.as_str()));
        let own_hash = slice.metadata.labels.get(STAND_IN_LABEL);
        if own_hash
            .is_some_and(|hash| is_published.is_none() || *hash != hash_inputs(observation, node))
        {
            writes.push(PendingWrite::delete(Kind::ResourceSlice, &slice.metadata));
        }
        if let Some(is_published) = is_published {
            *is_published = true;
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

/// Hashes what a node's devices depend on, and what can change during a case.
fn hash_inputs(observation: &Observation, node: &str) -> String {
    let plan = &observation.inventory.nodes[node];
    let inputs = json!([
        observation.mig_layout(plan).0,
        observation.driver_version(plan)
    ]);
    hex(&Sha256::digest(inputs.to_string())[..8])
}

/// Builds the ResourceSlice in which `driver` offers the GPUs of `node`.
fn build_slice(observation: &Observation, node: &str, driver: &str) -> Value {
    let plan = &observation.inventory.nodes[node];
    let layout = observation.mig_layout(plan);
    let mut devices = dra::devices(driver, plan, layout, observation.driver_version(plan));
    devices.truncate(MAX_DEVICES_PER_SLICE);

    json!({
        "metadata": {
            "name": format!("{node}-{driver}"),
            "labels": {STAND_IN_LABEL: hash_inputs(observation, node)},
        },
        "spec": {
            "driver": driver,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": devices,
        },
    })
}
