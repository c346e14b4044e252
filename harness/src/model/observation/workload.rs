//! Groups a cluster's pods into workloads, which are the objects that scenarios and reports name.
//!
//! A Deployment's ReplicaSets are not workloads: their pods belong to the Deployment. A pod or a
//! ReplicaSet that none of Kubernetes' own controllers owns is a workload by itself, even if a custom
//! resource owns it. Static pods and Landfall's probe pods are left out.

use std::sync::Arc;

use super::find_workload_id;
use super::loops::{PodLoop, find_loops};
use crate::k8s::admission::PROBE_LABEL;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Meta, Objects, OwnerReference};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::{Container, Pod, PodSpec};
use crate::k8s::selector::Operator;
use crate::model::gpu_operator::labels::DEPLOY_LABEL_PREFIX;

/// An object that makes pods, with its pods, or a pod that stands alone.
#[derive(Debug, Clone)]
pub struct Workload {
    /// The name that reports use: `namespace/kind/name`.
    pub id: String,
    pub kind: Kind,
    pub meta: Meta,
    /// The spec that the workload's pods are made from.
    pub template: PodSpec,
    pub wanted_pods: usize,
    /// All of the workload's pods, sorted by name.
    pub pods: Vec<Arc<Pod>>,
    /// Why the API server refuses to create the workload's pods, if it does.
    pub refusal: Option<String>,
    /// Says which ResourceClaim keeps the workload's pods from the scheduler, if one does.
    pub missing_claim: Option<String>,
    /// What the API server has made of the current template: a real pod, or the result of a dry run.
    pub admitted_pod: Option<Arc<Pod>>,
    /// The ways in which the workload's pods are lost as fast as they are made.
    pub loops: Vec<PodLoop>,
}

impl Workload {
    fn new(
        kind: Kind,
        meta: &Meta,
        template: PodSpec,
        wanted_pods: usize,
        pods: Vec<Arc<Pod>>,
    ) -> Self {
        Self {
            id: Self::format_id(&meta.namespace, kind, &meta.name),
            kind,
            meta: meta.clone(),
            template,
            wanted_pods,
            pods,
            refusal: None,
            missing_claim: None,
            admitted_pod: None,
            loops: Vec::new(),
        }
    }

    /// Makes a workload of a pod that has no controller.
    pub fn from_pod(pod: &Arc<Pod>) -> Self {
        let mut template = pod.spec.clone();
        // A node that the scheduler chose is not part of what the pod asked for.
        if !pod.metadata.has_preset_node_name {
            template.node_name = None;
        }
        Self {
            admitted_pod: Some(pod.clone()),
            ..Self::new(Kind::Pod, &pod.metadata, template, 1, vec![pod.clone()])
        }
    }

    fn from_controller(controller: &Controller, pods: Vec<Arc<Pod>>) -> Self {
        Self::new(
            controller.kind,
            &controller.metadata,
            controller.template().clone(),
            controller.wanted_pods(),
            pods,
        )
    }

    /// Formats a workload ID.
    pub fn format_id(namespace: &str, kind: Kind, name: &str) -> String {
        format!("{namespace}/{}/{name}", kind.singular())
    }

    /// Returns the pods that are pending, running or succeeded, and that are neither being deleted
    /// nor doomed.
    pub fn current_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods
            .iter()
            .filter(|pod| !pod.metadata.is_being_deleted() && !pod.has_failed())
            .filter(|pod| !self.is_doomed(pod))
    }

    /// Whether `pod` is about to be rejected or evicted, like the pods that it replaces.
    pub fn is_doomed(&self, pod: &Pod) -> bool {
        self.loops.iter().any(|pod_loop| pod_loop.dooms(pod))
    }

    /// Returns the pod that a CronJob would have, by which it is judged.
    pub fn template_pod(&self) -> Option<&Arc<Pod>> {
        self.admitted_pod
            .as_ref()
            .filter(|_| self.kind == Kind::CronJob)
    }

    pub fn has_ready_pod(&self) -> bool {
        self.current_pods().any(|pod| pod.is_ready())
    }

    /// Returns the rules that decide which nodes the workload's pods may go to.
    pub fn rules(&self) -> PlacementRules<'_> {
        let rules = PlacementRules::for_template(self.kind, &self.template);
        // The DaemonSet controller chooses nodes before admission has seen a pod.
        if self.kind == Kind::DaemonSet {
            return rules;
        }
        match &self.admitted_pod {
            Some(pod) => rules.with_admitted_spec(&pod.spec),
            None => rules,
        }
    }

    /// Returns whether this is a DaemonSet that selects one of the GPU Operator's deploy labels.
    pub fn is_operand(&self) -> bool {
        self.kind == Kind::DaemonSet
            && self
                .selected_keys()
                .any(|key| key.starts_with(DEPLOY_LABEL_PREFIX))
    }

    /// Whether the workload's selector or affinity asks for nodes that have a label.
    pub fn selects_label(&self, key: &str) -> bool {
        self.selected_keys().any(|selected| selected == key)
    }

    /// Iterates over the keys in the workload's selector and required affinity, whatever it asks of them.
    pub fn mentioned_label_keys(&self) -> impl Iterator<Item = &String> {
        let terms = self.template.node_terms().unwrap_or_default();
        let requirements = terms.iter().flat_map(|term| &term.match_expressions);
        self.template
            .node_selector
            .keys()
            .chain(requirements.map(|own| &own.key))
    }

    fn selected_keys(&self) -> impl Iterator<Item = &String> {
        let affinity_terms = self.template.node_terms().unwrap_or_default();
        let affinity_keys = affinity_terms
            .iter()
            .flat_map(|term| &term.match_expressions)
            .filter(|requirement| matches!(requirement.operator, Operator::In | Operator::Exists))
            .map(|requirement| &requirement.key);
        self.template.node_selector.keys().chain(affinity_keys)
    }
}

/// Returns all the workloads in `objects`, sorted by ID.
pub fn find_workloads(objects: &Objects) -> Vec<Workload> {
    let pods_by_owner = objects.pods_by_owner();
    let controllers_by_owner = objects.controllers_by_owner();
    let loops = find_loops(objects);
    let mut workloads = Vec::new();

    for controller in objects.controllers.values() {
        let pods = find_owned_pods(controller, &pods_by_owner, &controllers_by_owner);
        if !is_workload(controller, &pods) {
            continue;
        }
        let mut workload = Workload::from_controller(controller, pods);
        let mut pods = workload.pods.iter();
        workload.admitted_pod = pods
            .find(|pod| is_from_current_template(objects, controller, pod))
            .cloned();
        let id = workload.id.as_str();
        let own_loops = loops
            .iter()
            .filter(|pod_loop| find_workload_id(objects, &pod_loop.pod) == id);
        workload.loops = own_loops.cloned().collect();
        workloads.push(workload);
    }

    for pod in objects.pods.values() {
        if stands_alone(objects, pod) {
            workloads.push(Workload::from_pod(pod));
        }
    }

    workloads.sort_by(|a, b| a.id.cmp(&b.id));
    workloads
}

/// Returns the object's controller, unless that is a custom resource or a node.
pub(super) fn built_in_controller(meta: &Meta) -> Option<&OwnerReference> {
    meta.controller()
        .filter(|owner| owner.controller_kind().is_some())
}

fn is_workload(controller: &Controller, pods: &[Arc<Pod>]) -> bool {
    match controller.metadata.controller() {
        // A custom resource keeps its old ReplicaSets, as a Deployment does.
        Some(owner) if controller.kind == Kind::ReplicaSet => {
            owner.controller_kind().is_none() && (controller.wanted_pods() > 0 || !pods.is_empty())
        }
        _ => true,
    }
}

fn stands_alone(objects: &Objects, pod: &Pod) -> bool {
    let Some(owner) = pod.metadata.controller() else {
        return !pod.metadata.labels.contains_key(PROBE_LABEL);
    };
    if objects.controllers.contains_key(&owner.uid) {
        return false;
    }
    match owner.controller_kind() {
        Some(kind) => objects.hidden_kinds.contains(&kind),
        None => owner.kind != Kind::Node.name(),
    }
}

/// Whether a pod of the workload `controller` was made from the template that it has now.
pub fn is_from_current_template(objects: &Objects, controller: &Controller, pod: &Pod) -> bool {
    match controller.kind {
        Kind::Deployment => {
            let owner = pod.metadata.controller();
            let replica_set = owner.and_then(|owner| objects.controllers.get(&owner.uid));
            let revision = &controller.metadata.annotations.deployment_revision;
            // A paused Deployment makes no ReplicaSet for its new template.
            let has_unused_template =
                controller.spec.paused && controller.status.updated_replicas == 0;
            !has_unused_template
                && replica_set
                    .is_some_and(|set| set.metadata.annotations.deployment_revision == *revision)
        }
        // These never replace a pod, and their pods carry no mark of their template.
        Kind::ReplicaSet | Kind::ReplicationController => {
            let template = controller.template();
            let has_container = |wanted: &Container| {
                let mut containers = pod.spec.containers.iter();
                containers.any(|own| own.image == wanted.image && own.command == wanted.command)
            };
            // Admission may have added to the pod's selector.
            let mut selector = template.node_selector.iter();
            template.containers.iter().all(has_container)
                && template.service_account() == pod.spec.service_account()
                && selector.all(|(key, value)| pod.spec.node_selector.get(key) == Some(value))
        }
        _ => !controller.is_outdated(pod),
    }
}

/// Returns the pods that a controller owns, directly or through its ReplicaSets, sorted by name.
fn find_owned_pods(
    controller: &Controller,
    pods_by_owner: &Groups<'_, Pod>,
    controllers_by_owner: &Groups<'_, Controller>,
) -> Vec<Arc<Pod>> {
    let uid = &controller.metadata.uid;
    let replica_set_uids = controllers_by_owner
        .get(uid)
        .iter()
        .filter(|child| child.kind == Kind::ReplicaSet)
        .map(|replica_set| &replica_set.metadata.uid);

    let mut pods: Vec<Arc<Pod>> = replica_set_uids
        .chain([uid])
        .flat_map(|owner_uid| pods_by_owner.get(owner_uid))
        .map(|pod| Arc::clone(pod))
        .collect();
    pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    pods
}
