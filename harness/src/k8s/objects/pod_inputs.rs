//! The objects that a pod may need in order to start: ConfigMaps, Secrets and claims.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Kind, Meta};

/// Identifies a ConfigMap or a Secret. It is displayed like `Secret gpu/token`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigId {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl ConfigId {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for ConfigId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}

/// A ConfigMap or a Secret. Only its keys are kept.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub metadata: Meta,
    pub data: BTreeMap<String, IgnoredAny>,
    pub binary_data: BTreeMap<String, IgnoredAny>,
}

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Meta,
    spec: ClaimSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
    storage_class_name: Option<String>,
}

impl Claim {
    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty()
    }

    /// Whether the scheduler has chosen a node, and waits for a provisioner to make the volume.
    pub fn is_being_provisioned(&self) -> bool {
        !self.is_bound() && self.metadata.annotations.selected_node.is_some()
    }

    pub fn storage_class(&self) -> &str {
        self.spec.storage_class_name.as_deref().unwrap_or_default()
    }
}
