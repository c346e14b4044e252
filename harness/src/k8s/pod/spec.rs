//! The `spec` of a pod or a pod template, reduced to the fields that decide placement and start-up.
//!
//! A field of type [`IgnoredAny`] records only that the pod uses a feature, and not how.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{ConfigSources, EnvVar, Volume};
use crate::k8s::labels::Labels;
use crate::k8s::objects::Resources;
use crate::k8s::selector::{Operator, Requirement};
use crate::k8s::taint::Toleration;

/// The `spec` of a pod, or of a controller's pod template.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
    pub restart_policy: Option<String>,
    pub priority: i32,
    pub priority_class_name: Option<String>,
    pub preemption_policy: Option<String>,
    pub runtime_class_name: Option<String>,
    pub scheduler_name: Option<String>,
    pub scheduling_gates: Vec<Named>,
    pub readiness_gates: Vec<ReadinessGate>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    /// The pod-level resources, which take precedence over the sum of the containers' resources.
    pub resources: ResourceRequirements,
    pub overhead: Resources,
    pub volumes: Vec<Volume>,
    pub topology_spread_constraints: Vec<SpreadConstraint>,
    pub resource_claims: Vec<PodResourceClaim>,
    pub os: Option<Named>,
    pub security_context: SecurityContext,
    pub service_account_name: Option<String>,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    #[serde(rename = "setHostnameAsFQDN")]
    pub set_hostname_as_fqdn: bool,
}

impl PodSpec {
    /// Returns the terms of the required node affinity, of which a node must match at least one.
    /// `None` means that the pod has no required node affinity.
    pub fn node_terms(&self) -> Option<&[NodeSelectorTerm]> {
        let required = self.affinity.node_affinity.required.as_ref()?;
        Some(&required.node_selector_terms)
    }

    /// Iterates over the containers that run for as long as the pod does, including sidecars.
    pub fn long_running_containers(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self
            .init_containers
            .iter()
            .filter(|container| container.is_sidecar());
        self.containers.iter().chain(sidecars)
    }

    /// Iterates over the init containers and then the others, which is the order in which they start.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// Returns the volume that a container's mount names.
    pub fn volume_of(&self, mount: &VolumeMount) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.name == mount.name)
    }

    /// Iterates over each container with each volume that it mounts.
    pub fn mounted_volumes(&self) -> impl Iterator<Item = (&Container, &Volume)> {
        self.all_containers().flat_map(move |container| {
            let mounts = container.volume_mounts.iter();
            mounts.filter_map(move |mount| Some((container, self.volume_of(mount)?)))
        })
    }

    pub fn service_account(&self) -> &str {
        let name = self.service_account_name.as_deref();
        name.filter(|name| !name.is_empty()).unwrap_or("default")
    }

    /// Finds a container or an init container by name.
    pub(super) fn find_container(&self, name: &str) -> Option<&Container> {
        self.all_containers()
            .find(|container| container.name == name)
    }

    /// Whether the pod can complete, because containers that succeed are not restarted.
    pub fn can_complete(&self) -> bool {
        self.restart_policy
            .as_deref()
            .is_some_and(|policy| policy != "Always")
    }

    /// Returns the name of the pod's scheduler, unless that is the default scheduler.
    pub fn custom_scheduler(&self) -> Option<&str> {
        self.scheduler_name
            .as_deref()
            .filter(|name| *name != "default-scheduler")
    }
}

/// A pod's affinity to nodes and to other pods.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: NodeAffinity,
    pub pod_affinity: Option<IgnoredAny>,
    pub pod_anti_affinity: Option<IgnoredAny>,
}

/// A pod's node affinity. Preferences are left out, because they never keep a pod off a node.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

/// Kubernetes' `NodeSelector`. A node must match at least one of its terms.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub node_selector_terms: Vec<NodeSelectorTerm>,
}

/// Kubernetes' `NodeSelectorTerm`. A node must meet all of its requirements.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    /// The requirements on the node's labels.
    pub match_expressions: Vec<Requirement>,
    /// The requirements on `metadata.name`, the only field that Kubernetes allows here.
    pub match_fields: Vec<Requirement>,
}

impl NodeSelectorTerm {
    /// Returns the node that the term requires by name, if it does.
    pub(super) fn pinned_node(&self) -> Option<&str> {
        let requirement = self
            .match_fields
            .iter()
            .find(|requirement| requirement.operator == Operator::In)?;
        requirement.values.first().map(String::as_str)
    }
}

/// An entry that has only a name, such as a scheduling gate.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

/// An entry of a pod's `resourceClaims`. It names either a claim or a template for one.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

/// A pod condition that must be true before the pod is Ready.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

/// A container or an init container.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub env_from: Vec<ConfigSources>,
    pub security_context: SecurityContext,
    pub restart_policy: Option<String>,
    pub resources: ResourceRequirements,
    pub ports: Vec<ContainerPort>,
    pub volume_mounts: Vec<VolumeMount>,
}

impl Container {
    /// Iterates over the words of the command and then over the arguments.
    pub fn command_line(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.args)
    }

    /// Returns the mount that holds `path`, and the rest of the path. The deepest mount hides the
    /// others.
    pub fn mount_at<'p>(&self, path: &'p Path) -> Option<(&VolumeMount, &'p Path)> {
        self.volume_mounts
            .iter()
            .filter_map(|mount| Some((mount, path.strip_prefix(&mount.mount_path).ok()?)))
            .min_by_key(|(_, below)| below.components().count())
    }

    /// Whether this init container keeps running alongside the pod's other containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

/// Kubernetes' `ResourceRequirements`, for a container or for an entire pod.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResourceRequirements {
    pub requests: Resources,
    pub limits: Resources,
}

/// An entry of a container's `ports`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: String,
    pub container_port: u16,
    /// The port that the container takes on its node. It is 0 if there is none.
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

/// An entry of a container's `volumeMounts`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub read_only: bool,
}

/// The `securityContext` of a pod or a container. A container's fields override its pod's.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
    pub run_as_non_root: Option<bool>,
    pub sysctls: Vec<Named>,
}

/// An entry of a pod's `topologySpreadConstraints`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub topology_key: String,
    pub max_skew: usize,
    pub when_unsatisfiable: String,
}
