//! What a cloud provider does to its clusters, and what a user can tell Landfall about a cluster
//! that Landfall did not create.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{ApiServerPlan, NodePlan, Vendor};
use crate::k8s::labels::{CONTROL_PLANE, Labels};
use crate::k8s::manifest::Manifest;
use crate::k8s::selector::Selector;
use crate::k8s::taint::Taint;

/// The settings, labels, taints and objects that one provider's clusters come with.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The GPU model of a node that does not name one.
    pub product: Option<String>,
    pub api_server: ApiServerPlan,
    pub node_facts: Vec<NodeFact>,
    pub host_services: Vec<HostService>,
    /// The objects that the provider installs, such as its device plugin.
    pub objects: Vec<Arc<Manifest>>,
    /// The node groups that `landfall try` uses, in the syntax of a scenario.
    pub typical_nodes: Value,
}

/// Labels and taints that a provider gives some of its nodes.
#[derive(Debug, Clone, Default)]
pub struct NodeFact {
    pub nodes: NodeScope,
    /// The GPU vendor that a node must have, or `None` for any.
    pub vendor: Option<Vendor>,
    /// Whether this applies only in a cluster that also has workers without GPUs.
    pub needs_workers_without_gpus: bool,
    /// The labels, which may hold the placeholders that [`NodePlan`] fills in.
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// The nodes that a [`NodeFact`] is about.
#[derive(Debug, Clone, Copy, Default)]
pub enum NodeScope {
    #[default]
    Workers,
    Gpu,
    ControlPlane,
}

impl NodeFact {
    /// Returns whether `node` gets these labels and taints.
    pub fn applies_to(&self, node: &NodePlan, has_workers_without_gpus: bool) -> bool {
        if self.needs_workers_without_gpus && !has_workers_without_gpus {
            return false;
        }

        let is_in_scope = match self.nodes {
            NodeScope::Workers => !node.labels.contains_key(CONTROL_PLANE),
            NodeScope::Gpu => node.gpus > 0,
            NodeScope::ControlPlane => node.labels.contains_key(CONTROL_PLANE),
        };
        is_in_scope && self.vendor.is_none_or(|vendor| vendor == node.vendor)
    }
}

/// A device plugin that runs on a GPU node's host, and not in a pod.
#[derive(Debug, Clone)]
pub struct HostService {
    /// The resource that the service advertises, with one device for each GPU.
    pub resource: String,
    /// The GPU nodes that have the service. `None` means all of them.
    pub selector: Option<Selector>,
}

impl HostService {
    /// Returns how many devices of each resource the services advertise on a node.
    pub fn resources_on_node(
        services: &[Self],
        labels: &Labels,
        gpus: u32,
    ) -> BTreeMap<String, u32> {
        if gpus == 0 {
            return BTreeMap::new();
        }
        services
            .iter()
            .filter(|service| service.selects(labels))
            .map(|service| (service.resource.clone(), gpus))
            .collect()
    }

    fn selects(&self, labels: &Labels) -> bool {
        let selector = self.selector.as_ref();
        selector.is_none_or(|selector| selector.matches(labels))
    }
}

/// What the user has said about a cluster that Landfall did not create.
#[derive(Debug, Clone, Default)]
pub struct ClusterHints {
    /// Selects the GPU nodes, and overrides the usual ways to detect them.
    pub gpu_nodes: Option<Selector>,
    pub host_services: Vec<HostService>,
}
