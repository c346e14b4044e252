//! Decides when a kubelet may see a pod whose containers stand-ins replace.
//!
//! A stand-in uses no ConfigMap, Secret or claim, so the kubelet would start it whatever the pod
//! lacks. The agent therefore holds such a pod back until Landfall has annotated it. Until then,
//! Landfall writes the status that the kubelet would have written.

use serde_json::{Map, json};

use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::pod_status;
use crate::k8s::kubelet::is_valid_image;
use crate::k8s::kubelet::startup::find_start_failure;
use crate::k8s::objects::{ASSUMED_ANNOTATION, Kind, OFFERS_ANNOTATION, Objects};
use crate::k8s::pod::{Container, Pod};
use crate::model::observation::{CATALOGUE, Observation};
use crate::model::plan::Inventory;

/// Whether the kubelet gets an image's container as it is. It refuses an invalid name by itself.
pub fn is_left_as_is(image: &str, inventory: &Inventory) -> bool {
    inventory.is_real_image(image) || !is_valid_image(image)
}

/// Whether it is for Landfall to say if `pod` can start: it has stand-ins, and either its program
/// reads a configuration or it would fail to start in a cluster that had nothing else.
pub fn needs_approval(pod: &Pod, inventory: &Inventory) -> bool {
    let has_stand_in = |container: &Container| !is_left_as_is(&container.image, inventory);
    pod.spec.all_containers().any(has_stand_in)
        && (CATALOGUE.has_known_image(&pod.spec)
            || find_start_failure(pod, &Objects::default(), |_| false).is_some())
}

/// Whether the agent keeps `pod` from the kubelet. Only a kubelet can finish a pod's deletion.
pub fn is_held(pod: &Pod, inventory: &Inventory) -> bool {
    pod.metadata.annotations.assumed.is_none() && pod.is_active() && needs_approval(pod, inventory)
}

/// Returns the writes that approve the pods that can start, and that say why the others can't.
/// A plugin's pod is also told what to advertise, whenever that changes.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let mut writes = Vec::new();
    for pod in observation.objects.pods.values() {
        if pod.node().is_none() || !pod.is_active() {
            continue;
        }
        let mut annotations = Map::new();
        if is_held(pod, &observation.inventory) {
            if let Some(failure) = observation.start_failure(pod) {
                writes.extend(pod_status::write_failure(pod, failure));
                continue;
            }
            annotations.insert(
                ASSUMED_ANNOTATION.into(),
                observation.assumed_annotation(pod).into(),
            );
        } else if pod.metadata.annotations.offers.is_none() {
            continue;
        }
        if let Some(offers) = changed_offers(observation, pod) {
            annotations.insert(OFFERS_ANNOTATION.into(), offers.into());
        }
        if !annotations.is_empty() {
            let patch = json!({"metadata": {"annotations": annotations}});
            writes.push(PendingWrite::patch(Kind::Pod, &pod.metadata, "", || patch));
        }
    }
    writes
}

/// Returns what a plugin's pod is to advertise, as JSON, unless its annotation says that already.
fn changed_offers(observation: &Observation, pod: &Pod) -> Option<String> {
    let effects = observation.effects_of(pod)?;
    let current = pod.metadata.annotations.offers.as_ref();
    let offers = if effects.crash.is_some() {
        &[]
    } else {
        &effects.offers[..]
    };
    let wanted = json!(offers).to_string();
    ((effects.is_plugin() || current.is_some()) && current != Some(&wanted)).then_some(wanted)
}
