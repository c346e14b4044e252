//! What a provider does to a cluster, and what can be said of one that Landfall did not make.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ApiServerPlan, NodePlan, Vendor};
use crate::k8s::labels::{CONTROL_PLANE, Labels};
use crate::k8s::manifest::Manifest;
use crate::k8s::selector::Selector;
use crate::k8s::taint::Taint;

#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The GPU model of a node that names none.
    pub product: Option<String>,
    pub api_server: ApiServerPlan,
    pub node_facts: Vec<NodeFact>,
    pub host_services: Vec<HostService>,
    /// The provider's own, such as its device plugin.
    pub objects: Vec<Arc<Manifest>>,
    /// The groups of nodes that `landfall try` uses, as a scenario spells them.
    pub typical: serde_json::Value,
}

/// Labels and taints that some nodes get. The labels may hold placeholders.
#[derive(Debug, Clone, Default)]
pub struct NodeFact {
    pub nodes: NodeScope,
    pub vendor: Option<Vendor>,
    /// Whether it holds only in a cluster that also has workers without GPUs.
    pub beside_other_nodes: bool,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Copy, Default)]
pub enum NodeScope {
    #[default]
    Workers,
    Gpu,
    ControlPlane,
}

impl NodeFact {
    pub fn applies_to(&self, node: &NodePlan, has_other_nodes: bool) -> bool {
        let is_addressed = match self.nodes {
            NodeScope::Workers => !node.labels.contains_key(CONTROL_PLANE),
            NodeScope::Gpu => node.gpus > 0,
            NodeScope::ControlPlane => node.labels.contains_key(CONTROL_PLANE),
        };
        is_addressed
            && self.vendor.is_none_or(|own| own == node.vendor)
            && (has_other_nodes || !self.beside_other_nodes)
    }
}

/// A device plugin that is part of the GPU nodes with these labels.
#[derive(Debug, Clone)]
pub struct HostService {
    pub resource: String,
    pub selector: Option<Selector>,
}

impl HostService {
    /// How much of each resource the services advertise on a node.
    pub fn on_node(services: &[Self], labels: &Labels, gpus: u32) -> BTreeMap<String, u32> {
        let own = services
            .iter()
            .filter(|own| gpus > 0 && own.selector.as_ref().is_none_or(|own| own.matches(labels)));
        own.map(|service| (service.resource.clone(), gpus))
            .collect()
    }
}

/// What the user has said of a cluster that Landfall did not make.
#[derive(Debug, Clone, Default)]
pub struct ClusterHints {
    /// Overrides the signals of a GPU node.
    pub gpu_nodes: Option<Selector>,
    pub host_services: Vec<HostService>,
}
