//! Decides which pods can't start, and which start only on an assumption.
//!
//! A pod that starts without a ConfigMap or Secret has that in an annotation. If the object appears
//! later, its keys are checked after all.

use std::collections::BTreeSet;

use super::{CATALOGUE, Observation};
use crate::k8s::kubelet::startup::{
    CRASH_LOOP, StartFailure, find_missing_key, find_start_failure,
};
use crate::k8s::objects::{ConfigId, Objects};
use crate::k8s::pod::Pod;
use crate::model::hardware::Fault;
use crate::model::plan::Reason;
use crate::util::text::joined;

impl Observation {
    /// Returns what keeps a kubelet from starting `pod`, or what its program dies of. On a cluster
    /// that Landfall did not create, only the pod's status can tell, so the result is `None`.
    pub fn start_failure(&self, pod: &Pod) -> Option<StartFailure> {
        if self.inventory.is_inferred || pod.has_ended() {
            return None;
        }
        self.find_kubelet_failure(pod)
            .or_else(|| self.find_crash(pod))
    }

    /// Returns what a container of `pod` dies of while the pod's program goes on working.
    pub fn sidecar_fault(&self, pod: &Pod) -> Option<&Fault> {
        if self.inventory.is_inferred || !CATALOGUE.has_known_image(&pod.spec) {
            return None;
        }
        let mut faults = self.effects_of(pod)?.faults.iter();
        faults.find_map(|(reason, fault)| (*reason == Reason::NotReady).then_some(fault))
    }

    fn find_crash(&self, pod: &Pod) -> Option<StartFailure> {
        if !CATALOGUE.has_known_image(&pod.spec) || self.runs_only_real_images(pod) {
            return None;
        }
        let (container, fault) = self.effects_of(pod)?.crash.clone()?;
        Some(StartFailure::new(
            &container,
            CRASH_LOOP,
            fault.cause,
            fault.fix,
        ))
    }

    fn find_kubelet_failure(&self, pod: &Pod) -> Option<StartFailure> {
        if !pod.is_running() {
            return find_start_failure(pod, &self.objects, |config| self.may_assume(pod, config));
        }

        // A pod that runs does not notice what happens to the objects that it started with.
        pod.metadata.annotations.assumed.as_ref()?;
        pod.config_uses()
            .iter()
            .filter(|used| pod.is_assumed(&used.config))
            .find_map(|used| find_missing_key(used, &self.objects))
    }

    /// Returns the value of the annotation that lists what `pod` starts without.
    pub fn assumed_annotation(&self, pod: &Pod) -> String {
        joined(missing_configs(pod, &self.objects), ", ")
    }

    /// Whether none of the pod's containers is replaced by a stand-in.
    pub fn runs_only_real_images(&self, pod: &Pod) -> bool {
        let mut containers = pod.spec.all_containers();
        containers.all(|container| self.inventory.is_real_image(&container.image))
    }

    fn may_assume(&self, pod: &Pod, config: &ConfigId) -> bool {
        let inventory = &self.inventory;
        if self.runs_only_real_images(pod) {
            return false;
        }
        // The `helm` step decides for its hooks, because only it knows what their release makes.
        let awaits_helm_step = inventory.is_helm_running && self.objects.is_helm_hook(pod);
        // What the scenario has made and then deleted can't exist outside it.
        let is_deleted = self.objects.written_configs.contains(config);
        inventory.expected_configs.contains_key(config)
            || !(inventory.is_strict || awaits_helm_step || is_deleted)
    }
}

/// Returns the ConfigMaps and Secrets that `pod` needs, and that are not among `objects`.
pub fn missing_configs(pod: &Pod, objects: &Objects) -> BTreeSet<ConfigId> {
    let uses = pod.config_uses().into_iter();
    uses.map(|used| used.config)
        .filter(|config| !objects.configs.contains_key(config))
        .collect()
}
