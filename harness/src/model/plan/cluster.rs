//! The cluster that a case asks for: its nodes, and the settings of its API server.
//!
//! The nodes have no real GPUs, so the [`Inventory`] keeps what the case declared about them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{LastSettled, NodeGroups, OperatorStatus, Profile, StandIn};
use crate::k8s::labels::Labels;
use crate::k8s::objects::{ConfigId, Resources};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;
use crate::model::hardware::machine::{OsRelease, PciDevice};
use crate::model::hardware::mig::MigLayout;

/// The GPU model of a node for which neither the scenario nor the profile names one.
const DEFAULT_PRODUCT: &str = "Fake-GPU";

/// The cluster that a case starts with.
#[derive(Debug, Clone, Default)]
pub struct ClusterPlan {
    /// The minor version of Kubernetes, such as `1.34`, if the scenario names one.
    pub kubernetes: Option<String>,
    pub nodes: NodeGroups,
    pub api_server: ApiServerPlan,
    pub profile: Arc<Profile>,
}

/// The settings that are fixed when an API server starts.
///
/// Two cases can share a control plane only if their settings are equal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApiServerPlan {
    /// The Pod Security level of a namespace that does not set one.
    pub pod_security: Option<String>,
    /// Whether pods of the system-critical priority classes need a quota in their namespace.
    pub critical_pod_quota: bool,
    /// Whether the `ExtendedResourceToleration` admission plugin is on.
    pub extended_resource_toleration: bool,
    pub feature_gates: BTreeMap<String, String>,
    pub runtime_config: BTreeMap<String, String>,
}

/// One node, as a scenario declares it or as Landfall infers it from an existing cluster.
#[derive(Debug, Clone, Default)]
pub struct NodePlan {
    pub name: String,
    /// The name of the node group, by which scenarios and reports refer to similar nodes.
    pub group: String,
    /// All of the node's labels, including those that a kubelet and the node's role add.
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub os: String,
    pub arch: String,
    pub cpu: Quantity,
    pub memory: Quantity,
    /// The greatest number of pods that the node can run.
    pub pods: u32,
    /// The resources other than CPU, memory and pods that the node has by itself, such as huge pages.
    pub other_capacity: Resources,
    pub is_cordoned: bool,
    pub gpus: u32,
    pub vendor: Vendor,
    /// The model of the node's GPUs.
    pub product: Option<String>,
    /// The PCI device ID of the GPUs, if it is not that of their model.
    pub pci_device: Option<String>,
    /// How the GPUs are cut before any MIG manager runs.
    pub mig: MigLayout,
    pub nics: Vec<PciDevice>,
    pub os_release: Option<OsRelease>,
    pub kernel_version: Option<String>,
    /// Whether the node comes from a dump, and so has labels that real programs wrote.
    pub is_dumped: bool,
    /// How many devices of each resource the services on the host advertise.
    pub host_services: BTreeMap<String, u32>,
}

impl NodePlan {
    /// Returns a copy with a name, and with the labels that its kubelet would add. A label that it
    /// already has is kept.
    pub fn named(&self, name: String) -> Self {
        let mut node = self.clone();
        let mut add_label = |key: String, value: &str| {
            node.labels.entry(key).or_insert_with(|| value.into());
        };
        add_label("kubernetes.io/hostname".into(), &name);
        for domain in ["kubernetes.io", "beta.kubernetes.io"] {
            add_label(format!("{domain}/os"), &self.os);
            add_label(format!("{domain}/arch"), &self.arch);
        }
        Self { name, ..node }
    }

    /// Replaces the placeholders that profiles and the catalogue use in labels: `{group}`,
    /// `{gpus}`, `{vendor}`, `{product}`, and the product as providers spell it, `{gkeProduct}`
    /// (`nvidia-tesla-t4`) and `{shortProduct}` (`t4`).
    pub fn fill_placeholders(&self, text: &str) -> String {
        if !text.contains('{') {
            return text.into();
        }

        let product = self.product.as_deref().unwrap_or(DEFAULT_PRODUCT);
        text.replace("{group}", &self.group)
            .replace("{gpus}", &self.gpus.to_string())
            .replace("{vendor}", self.vendor.name())
            .replace("{product}", product)
            .replace(
                "{gkeProduct}",
                self.product_alias(|alias| alias.starts_with("nvidia-"))
                    .unwrap_or(product),
            )
            .replace(
                "{shortProduct}",
                self.product_alias(|alias| !alias.starts_with("nvidia-"))
                    .unwrap_or(product),
            )
    }
}

/// The maker of a node's GPUs.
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

    /// Returns the name that scenarios use.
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
    /// Every node that the case has had at any time, by name.
    pub nodes: BTreeMap<String, NodePlan>,
    pub stand_ins: Vec<StandIn>,
    /// Whether the nodes' hardware is only inferred, because Landfall did not create the cluster.
    pub is_inferred: bool,
    /// The IDs of the workloads that the case did not apply. They are the provider's, or were
    /// already in an existing cluster.
    pub preexisting_workloads: BTreeSet<String>,
    /// The images that really run, with no stand-in.
    pub real_images: Vec<String>,
    /// The containers in whose place `controller` steps run real programs, by their workload's ID.
    pub real_workloads: BTreeMap<String, BTreeSet<String>>,
    /// Whether a real controller watches the cluster, and so may react to any write.
    pub has_real_controller: bool,
    /// Whether the scenario is the whole cluster, so that nothing outside it is assumed.
    pub is_strict: bool,
    /// The ConfigMaps and Secrets that pods may start without, even under `strict`. Each has what
    /// would make it, if anything is known to.
    pub expected_configs: BTreeMap<ConfigId, Option<String>>,
    /// Whether only the end of a rollout matters, and not its pace.
    pub shortens_rollouts: bool,
    /// Whether a `helm` step is under way.
    pub is_helm_running: bool,
    /// Whether a step has started the model of the GPU Operator.
    pub has_operator_model: bool,
    pub operator_status: OperatorStatus,
    /// The `spec.rules` of each NodeFeatureRule, by its name.
    pub feature_rules: BTreeMap<String, Value>,
    pub last_settled: LastSettled,
}

impl Inventory {
    /// Returns whether an image is one of `real_images`. A missing tag is the same as `latest`.
    pub fn is_real_image(&self, image: &str) -> bool {
        self.real_images
            .iter()
            .any(|real_image| strip_latest_tag(real_image) == strip_latest_tag(image))
    }
}

fn strip_latest_tag(image: &str) -> &str {
    image.strip_suffix(":latest").unwrap_or(image)
}
