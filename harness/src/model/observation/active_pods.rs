//! Finds the pods whose effects currently apply to their nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Observation, PodEffects, Workload};
use crate::k8s::objects::{Kind, is_condition_true};
use crate::k8s::pod::{Pod, PodSpec};
use crate::model::plan::{Behaviour, LastSettled, NodePlan};

/// A pod whose effects currently apply to its node.
pub struct ActivePod<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: &'a str,
    pub workload: Option<&'a Workload>,
    pub effects: &'a PodEffects,
    /// Whether its labels reach the node, which they may do only through NFD's master.
    pub is_labelling: bool,
}

impl Observation {
    /// Returns the effects that a pod has once it runs, if it is bound to a node and has not ended.
    pub fn effects_of(&self, pod: &Pod) -> Option<&PodEffects> {
        let effects = self.derived.effects.get_or_init(|| {
            let workloads = self.workloads_by_pod();
            let undeclared_node = NodePlan::default();
            let pods = self.objects.pods.iter().filter(|(_, pod)| !pod.has_ended());
            pods.filter_map(|(uid, pod)| {
                let node = pod
                    .node()
                    .filter(|node| self.objects.nodes.contains_key(*node))?;
                let plan = self.inventory.nodes.get(node).unwrap_or(&undeclared_node);
                let effects = self.pod_effects(pod, workloads.get(uid.as_str()).copied(), plan);
                Some((uid.clone(), effects))
            })
            .collect()
        });
        effects.get(&pod.metadata.uid)
    }

    /// Returns the pods whose effects currently apply to their nodes.
    ///
    /// Most pods take effect once they run. A pod that is sure to end soon takes effect as soon as
    /// it is bound, so that nobody can see it end before its effects have been applied.
    pub fn active_pods(&self) -> Vec<ActivePod<'_>> {
        let is_nfd_labelling = self.is_nfd_labelling();
        let pods = self
            .derived
            .active_pods
            .get_or_init(|| self.find_active_pods());
        pods.iter()
            .filter_map(|(pod, position)| {
                let effects = self.effects_of(pod)?;
                Some(ActivePod {
                    pod,
                    node: pod.node()?,
                    workload: position.map(|position| &self.workloads[position]),
                    effects,
                    is_labelling: is_nfd_labelling || !effects.needs_nfd_master,
                })
            })
            .collect()
    }

    fn find_active_pods(&self) -> Vec<(Arc<Pod>, Option<usize>)> {
        let mut positions = HashMap::with_capacity(self.objects.pods.len());
        for (position, workload) in self.workloads.iter().enumerate() {
            positions.extend(
                workload
                    .pods
                    .iter()
                    .map(|pod| (&pod.metadata.uid, position)),
            );
        }

        let mut active_pods = Vec::new();
        for pod in self.objects.pods.values() {
            let Some(effects) = self.effects_of(pod) else {
                continue;
            };
            let position = positions.get(&pod.metadata.uid).copied();
            let is_doomed = position.is_some_and(|own| self.workloads[own].is_doomed(pod));
            if !is_doomed
                && !effects.behaviour.is_broken()
                && self.has_started(pod, effects.behaviour)
            {
                active_pods.push((pod.clone(), position));
            }
        }
        active_pods
    }

    /// Returns what the running programs will remember of this moment.
    pub fn to_last_settled(&self) -> LastSettled {
        let mut settled = LastSettled::default();
        for (node, state) in self.gpu_states() {
            if state.mig.request.is_some() {
                settled.mig.insert(node.clone(), state.mig.clone());
            }
        }
        for active in self.active_pods() {
            let uid = &active.pod.metadata.uid;
            if self.gpu_states().contains_key(active.node) {
                settled.gpu_node_pods.insert(uid.clone());
            }
            for (container, config) in &active.effects.configs {
                settled
                    .configs
                    .insert((uid.clone(), container.clone()), config.clone());
            }
        }
        settled
    }

    /// Returns the UIDs of the pods and Jobs that a stand-in makes fail or hang, or that can't start.
    pub fn broken_uids(&self) -> HashSet<&str> {
        let mut uids = HashSet::new();
        for workload in &self.workloads {
            let is_broken = |pod: &PodSpec| self.behaviour(pod, Some(workload)).is_broken();
            for pod in &workload.pods {
                if is_broken(&pod.spec) || self.start_failure(pod).is_some() {
                    uids.insert(pod.metadata.uid.as_str());
                }
            }
            if workload.kind == Kind::Job && is_broken(&workload.template) {
                uids.insert(workload.meta.uid.as_str());
            }
        }
        uids
    }

    /// Returns the workload of each pod, by the pod's UID.
    pub fn workloads_by_pod(&self) -> HashMap<&str, &Workload> {
        let mut workloads_by_pod = HashMap::with_capacity(self.objects.pods.len());
        for workload in &self.workloads {
            for pod in &workload.pods {
                workloads_by_pod.insert(pod.metadata.uid.as_str(), workload);
            }
        }
        workloads_by_pod
    }

    /// Returns whether a pod is running, or is bound and sure to end soon.
    fn has_started(&self, pod: &Pod, behaviour: Behaviour) -> bool {
        let ends_soon = pod.spec.can_complete()
            && (behaviour == Behaviour::Succeeds || self.objects.is_helm_hook(pod));
        let is_scheduled = is_condition_true(&pod.status.conditions, "PodScheduled");
        // On kind, a pod runs on even if it has a start failure that showed only later.
        (pod.is_running() || (ends_soon && is_scheduled)) && self.start_failure(pod).is_none()
    }
}
