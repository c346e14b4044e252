//! The parts that objects of all kinds share: metadata and status conditions.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::Kind;
use crate::k8s::labels::Labels;

/// The domains of the finalizers that Kubernetes' own controllers remove.
const BUILTIN_FINALIZER_DOMAINS: [&str; 3] = [
    "kubernetes.io",
    "batch.kubernetes.io",
    "customresourcecleanup.apiextensions.k8s.io",
];
/// The garbage collector's finalizers, which have no domain.
const GARBAGE_COLLECTOR_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

/// The annotation that lists the ConfigMaps and Secrets without which Landfall let a pod start.
pub const ASSUMED_ANNOTATION: &str = "landfall/assumed";
/// The annotation of a node that holds, as JSON, the labels that each simulated program has set.
pub const LABELS_ANNOTATION: &str = "landfall/labels";
/// On a node, this annotation lists the resources that simulated plugins have advertised. On a
/// plugin's pod on kind, it holds what the plugin is to advertise, as JSON.
pub const OFFERS_ANNOTATION: &str = "landfall/offers";

/// An object of any kind, of which only the metadata is read.
#[derive(Debug, Deserialize)]
pub struct Object {
    pub metadata: Meta,
}

/// The fields of Kubernetes' `ObjectMeta` that Landfall reads.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    /// Whether a client set `spec.nodeName`. This is read from `managedFields`, in which a binding
    /// by the scheduler leaves no entry.
    #[serde(rename = "managedFields", deserialize_with = "manages_node_name")]
    pub has_preset_node_name: bool,
}

impl Meta {
    /// Uses the object's API path as its UID if it has none. An object in an edited dump may have
    /// lost its UID, and must not be mistaken for another.
    pub(super) fn ensure_uid(&mut self, kind: Kind) {
        if self.uid.is_empty() {
            self.uid = kind.path(self);
        }
    }

    /// Returns the owner reference that is marked as the object's controller.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Returns `resourceVersion` as a number, which orders this version among the cluster's writes.
    /// It is 0 if the field is missing or not a number.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Returns the first finalizer that no part of Kubernetes will ever remove.
    pub fn foreign_finalizer(&self) -> Option<&str> {
        self.finalizers
            .iter()
            .map(String::as_str)
            .find(|finalizer| !is_builtin_finalizer(finalizer))
    }
}

fn is_builtin_finalizer(finalizer: &str) -> bool {
    let domain = finalizer.split('/').next().unwrap_or_default();
    BUILTIN_FINALIZER_DOMAINS.contains(&domain) || GARBAGE_COLLECTOR_FINALIZERS.contains(&finalizer)
}

/// Reads `managedFields`, and returns whether any entry has `fieldsV1` > `f:spec` > `f:nodeName`.
fn manages_node_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    /// Any of the three nested maps on that path.
    #[derive(Deserialize)]
    struct Fields {
        #[serde(rename = "fieldsV1", alias = "f:spec")]
        nested: Option<Box<Fields>>,
        #[serde(rename = "f:nodeName")]
        node_name: Option<IgnoredAny>,
    }

    let entries: Option<Vec<Fields>> = Deserialize::deserialize(deserializer)?;
    for entry in entries.unwrap_or_default() {
        if let Some(fields_v1) = entry.nested
            && let Some(spec) = fields_v1.nested
            && spec.node_name.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The few annotations that Landfall reads. The rest are dropped to save memory.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    /// The revision of a Deployment. Its newest ReplicaSet has the same one.
    #[serde(rename = "deployment.kubernetes.io/revision")]
    pub deployment_revision: Option<String>,
    /// The annotation that the controller manager's TTL controller maintains on each node.
    #[serde(rename = "node.alpha.kubernetes.io/ttl")]
    pub ttl: Option<String>,
    /// The generation of a DaemonSet's pod template.
    #[serde(rename = "deprecated.daemonset.template.generation")]
    pub template_generation: Option<String>,
    /// The events at which Helm runs the object as a hook.
    #[serde(rename = "helm.sh/hook")]
    pub helm_hook: Option<String>,
    /// The GPU Operator's hash of the operand DaemonSet that it last applied.
    #[serde(rename = "nvidia.com/last-applied-hash")]
    pub last_applied_hash: Option<String>,
    /// Whether a node was cordoned before the GPU Operator began to upgrade its driver.
    #[serde(rename = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable")]
    pub upgrade_was_cordoned: Option<String>,
    /// The node that the scheduler has chosen for the volume of a claim.
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<String>,
    /// The value of [`ASSUMED_ANNOTATION`].
    #[serde(rename = "landfall/assumed")]
    pub assumed: Option<String>,
    /// The value of [`LABELS_ANNOTATION`].
    #[serde(rename = "landfall/labels")]
    pub labels: Option<String>,
    /// The value of [`OFFERS_ANNOTATION`].
    #[serde(rename = "landfall/offers")]
    pub offers: Option<String>,
}

impl Annotations {
    /// Returns the labels that each simulated program has set on a node, by the program's name.
    pub fn own_labels(&self) -> BTreeMap<String, Labels> {
        let text = self.labels.as_deref().unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }
}

/// An entry of `metadata.ownerReferences`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

impl OwnerReference {
    /// Returns the owner's kind if it is one of Kubernetes' own workload controllers.
    pub fn controller_kind(&self) -> Option<Kind> {
        Kind::parse_workload(&self.api_version, &self.kind).filter(|kind| *kind != Kind::Pod)
    }
}

/// An entry of `status.conditions`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    /// The condition's `type`, such as `Ready`.
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// Whether the condition of type `name` is present and has the status `True`.
pub fn is_condition_true(conditions: &[Condition], name: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.name == name && condition.status == "True")
}
