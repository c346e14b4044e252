//! The objects that a pod may need in order to start: ConfigMaps, Secrets and claims.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Kind, Meta};
use crate::k8s::paths::escape_segment;
use crate::util::yaml::parse_to_json;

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

    /// Returns the object's API path.
    pub fn path(&self) -> String {
        let collection = self.kind.collection_path(&self.namespace);
        format!("{collection}/{}", escape_segment(&self.name))
    }
}

impl fmt::Display for ConfigId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}

/// A ConfigMap or a Secret. Of a Secret, only the keys are kept.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub metadata: Meta,
    pub data: BTreeMap<String, Arc<ConfigValue>>,
    pub binary_data: BTreeMap<String, IgnoredAny>,
}

/// The value of one key of a ConfigMap.
#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct ConfigValue {
    pub text: String,
    #[serde(skip)]
    parsed: OnceLock<Result<Value, String>>,
}

impl ConfigValue {
    /// Reads the value as a program reads its configuration file: only the first YAML or JSON
    /// document counts. It is parsed once, however many nodes mount it.
    pub fn document(&self) -> Result<&Value, &str> {
        let parse = || match parse_to_json("the file", &self.text) {
            Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
            Err(problem) => Err(problem.one_line()),
        };
        self.parsed.get_or_init(parse).as_ref().map_err(|e| &**e)
    }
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
