//! Groups a cluster's pods into workloads, which are the objects that scenarios and reports name.
//!
//! A Deployment's ReplicaSets are not workloads: their pods belong to the Deployment. A pod with
//! no controller is a workload by itself, unless it is one of Landfall's probe pods.

use std::sync::Arc;

use crate::k8s::admission::PROBE_LABEL;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Meta, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::{Pod, PodSpec};
use crate::k8s::selector::Operator;
use crate::model::gpu_operator::labels::DEPLOY_LABEL_PREFIX;

/// A DaemonSet, Deployment, StatefulSet, Job, standalone ReplicaSet or bare pod, with its pods.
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
        }
    }

    /// Makes a workload of a pod that has no controller.
    pub fn from_pod(pod: &Arc<Pod>) -> Self {
        let mut template = pod.spec.clone();
        // A node that the scheduler chose is not part of what the pod asked for.
        if !pod.metadata.has_preset_node_name {
            template.node_name = None;
        }
        Self::new(Kind::Pod, &pod.metadata, template, 1, vec![pod.clone()])
    }

    fn from_controller(controller: &Controller, pods: Vec<Arc<Pod>>) -> Self {
        Self::new(
            controller.kind,
            &controller.metadata,
            controller.spec.template.spec.clone(),
            controller.wanted_pods(),
            pods,
        )
    }

    /// Formats a workload ID.
    pub fn format_id(namespace: &str, kind: Kind, name: &str) -> String {
        format!("{namespace}/{}/{name}", kind.singular())
    }

    /// Returns the pods that are pending, running or succeeded, and that are not being deleted.
    pub fn current_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods
            .iter()
            .filter(|pod| !pod.metadata.is_being_deleted() && pod.status.phase != "Failed")
    }

    /// Returns the rules that decide which nodes the workload's pods may go to.
    pub fn rules(&self) -> PlacementRules<'_> {
        let rules = PlacementRules::for_template(self.kind, &self.template);
        // The DaemonSet controller chooses nodes before admission adds any tolerations.
        if self.kind == Kind::DaemonSet {
            return rules;
        }
        match self.current_pods().next() {
            Some(pod) => rules.with_tolerations_from(&pod.spec),
            None => rules,
        }
    }

    /// Returns whether this is a DaemonSet that selects one of the GPU Operator's deploy labels.
    pub fn is_operand(&self) -> bool {
        if self.kind != Kind::DaemonSet {
            return false;
        }

        let affinity_terms = self.template.node_terms().unwrap_or_default();
        let affinity_keys = affinity_terms
            .iter()
            .flat_map(|term| &term.match_expressions)
            .filter(|requirement| matches!(requirement.operator, Operator::In | Operator::Exists))
            .map(|requirement| &requirement.key);
        let selector_keys = self.template.node_selector.keys();
        selector_keys
            .chain(affinity_keys)
            .any(|key| key.starts_with(DEPLOY_LABEL_PREFIX))
    }
}

/// Returns all the workloads in `objects`, sorted by ID.
pub fn find_workloads(objects: &Objects) -> Vec<Workload> {
    let pods_by_owner = objects.pods_by_owner();
    let controllers_by_owner = objects.controllers_by_owner();
    let mut workloads = Vec::new();

    for controller in objects.controllers.values() {
        let is_owned_replica_set =
            controller.kind == Kind::ReplicaSet && controller.metadata.controller().is_some();
        if !is_owned_replica_set {
            let pods = find_owned_pods(controller, &pods_by_owner, &controllers_by_owner);
            workloads.push(Workload::from_controller(controller, pods));
        }
    }

    for pod in objects.pods.values() {
        if pod.metadata.controller().is_none() && !pod.metadata.labels.contains_key(PROBE_LABEL) {
            workloads.push(Workload::from_pod(pod));
        }
    }

    workloads.sort_by(|a, b| a.id.cmp(&b.id));
    workloads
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
