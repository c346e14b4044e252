//! Workloads: the objects that users name, each with the pods that it owns.

use std::sync::Arc;

use super::PROBE_LABEL;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Meta, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::{Pod, PodSpec};
use crate::k8s::selector::Operator;

const DEPLOY_LABELS: &str = "nvidia.com/gpu.deploy.";

#[derive(Debug, Clone)]
pub struct Workload {
    /// `namespace/kind/name`.
    pub id: String,
    pub kind: Kind,
    pub meta: Meta,
    /// What its pods are made from.
    pub template: PodSpec,
    pub wanted_pods: usize,
    pub pods: Vec<Arc<Pod>>,
    /// Why the API server turns its pods down, if it does.
    pub refusal: Option<String>,
}

impl Workload {
    pub fn id_of(namespace: &str, kind: Kind, name: &str) -> String {
        format!("{namespace}/{}/{name}", kind.singular())
    }

    /// The pods that count: running, waiting or finished well, and not being deleted.
    pub fn current_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods
            .iter()
            .filter(|pod| !pod.metadata.is_being_deleted() && pod.status.phase != "Failed")
    }

    pub fn rules(&self) -> PlacementRules<'_> {
        let rules = PlacementRules::of_template(self.kind, &self.template);
        // The DaemonSet controller chooses nodes before admission adds anything.
        match self
            .current_pods()
            .next()
            .filter(|_| self.kind != Kind::DaemonSet)
        {
            Some(pod) => rules.admitted_as(&pod.spec),
            None => rules,
        }
    }

    /// Whether it is a DaemonSet that selects one of the GPU Operator's deploy labels.
    pub fn is_operand(&self) -> bool {
        let required = self
            .template
            .node_terms()
            .unwrap_or_default()
            .iter()
            .flat_map(|term| &term.match_expressions);
        let wanted = required
            .filter(|requirement| matches!(requirement.operator, Operator::In | Operator::Exists));
        let mut keys = self
            .template
            .node_selector
            .keys()
            .chain(wanted.map(|requirement| &requirement.key));
        self.kind == Kind::DaemonSet && keys.any(|key| key.starts_with(DEPLOY_LABELS))
    }

    /// The workload that a pod with no controller is.
    pub fn of_pod(pod: &Arc<Pod>) -> Self {
        let node_name = pod
            .spec
            .node_name
            .clone()
            .filter(|_| pod.metadata.has_preset_node_name);
        Self::new(
            Kind::Pod,
            &pod.metadata,
            PodSpec {
                node_name,
                ..pod.spec.clone()
            },
            1,
            vec![pod.clone()],
        )
    }

    fn new(
        kind: Kind,
        meta: &Meta,
        template: PodSpec,
        wanted_pods: usize,
        pods: Vec<Arc<Pod>>,
    ) -> Self {
        let id = Self::id_of(&meta.namespace, kind, &meta.name);
        Self {
            id,
            kind,
            meta: meta.clone(),
            template,
            wanted_pods,
            pods,
            refusal: None,
        }
    }
}

pub fn all_in(objects: &Objects) -> Vec<Workload> {
    let (pods, controllers) = (objects.pods_by_owner(), objects.controllers_by_owner());
    let of_controller = |controller: &Arc<Controller>| {
        let (meta, template) = (&controller.metadata, controller.spec.template.spec.clone());
        let replica_sets = controllers
            .of(&meta.uid)
            .iter()
            .filter(|owned| owned.kind == Kind::ReplicaSet);
        let owners = replica_sets
            .map(|owned| &owned.metadata.uid)
            .chain([&meta.uid]);
        let mut owned: Vec<Arc<Pod>> = owners
            .flat_map(|uid| pods.of(uid))
            .map(|pod| Arc::clone(pod))
            .collect();
        owned.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Workload::new(
            controller.kind,
            meta,
            template,
            controller.wanted_pods(),
            owned,
        )
    };
    let is_top = |found: &&Arc<Controller>| {
        found.kind != Kind::ReplicaSet || found.metadata.controller().is_none()
    };
    let is_bare = |pod: &&Arc<Pod>| {
        pod.metadata.controller().is_none() && !pod.metadata.labels.contains_key(PROBE_LABEL)
    };
    let mut workloads: Vec<Workload> = objects
        .controllers
        .values()
        .filter(is_top)
        .map(of_controller)
        .collect();
    workloads.extend(objects.pods.values().filter(is_bare).map(Workload::of_pod));
    workloads.sort_by(|a, b| a.id.cmp(&b.id));
    workloads
}
