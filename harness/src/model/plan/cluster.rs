//! The cluster that a case asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Profile, StandIn};
use crate::k8s::labels::Labels;
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;

#[derive(Debug, Clone, Default)]
pub struct ClusterPlan {
    /// The minor version, such as `1.34`, if the scenario names one.
    pub kubernetes: Option<String>,
    pub nodes: Vec<NodePlan>,
    pub api_server: ApiServerPlan,
    pub profile: Arc<Profile>,
}

/// What is fixed when an API server starts. Cases share a control plane only if these are equal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApiServerPlan {
    /// The level of Pod Security in a namespace that names none.
    pub pod_security: Option<String>,
    /// Whether pods of the system-critical classes need a quota in their namespace.
    pub critical_pod_quota: bool,
    pub extended_resource_toleration: bool,
    pub feature_gates: BTreeMap<String, String>,
    pub runtime_config: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default)]
pub struct NodePlan {
    pub name: String,
    pub group: String,
    /// All of them, with those that a kubelet and the role add.
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub os: String,
    pub arch: String,
    pub cpu: Quantity,
    pub memory: Quantity,
    pub pods: u32,
    /// What a dumped node has besides those, such as huge pages.
    pub other_capacity: crate::k8s::objects::Resources,
    pub is_cordoned: bool,
    pub gpus: u32,
    pub vendor: Vendor,
    pub product: Option<String>,
    /// How much of each resource a service on the host advertises.
    pub host_services: BTreeMap<String, u32>,
}

impl NodePlan {
    /// Replaces the placeholders that profiles and the catalogue use in labels.
    pub fn fill(&self, text: &str) -> String {
        if !text.contains('{') {
            return text.into();
        }
        let product = self.product.as_deref().unwrap_or("Fake-GPU");
        let text = text
            .replace("{group}", &self.group)
            .replace("{gpus}", &self.gpus.to_string());
        text.replace("{vendor}", self.vendor.name())
            .replace("{product}", product)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
    Intel,
}

impl Vendor {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
            Self::Intel => "intel",
        }
    }
}

/// What a case says about its cluster that no API object shows.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    /// Every node that the case has had, by name.
    pub nodes: BTreeMap<String, NodePlan>,
    pub stand_ins: Vec<StandIn>,
    /// Whether somebody else made the cluster, so that its nodes' hardware is only inferred.
    pub is_inferred: bool,
    /// The IDs of the workloads that the case did not apply: the provider's, or those of an existing cluster.
    pub preexisting_workloads: BTreeSet<String>,
    /// The images that run as they are, with no stand-in.
    pub real_images: Vec<String>,
}

impl Inventory {
    pub fn is_real(&self, image: &str) -> bool {
        let bare = |image: &'_ str| image.strip_suffix(":latest").unwrap_or(image).to_owned();
        self.real_images
            .iter()
            .any(|real| bare(real) == bare(image))
    }
}
