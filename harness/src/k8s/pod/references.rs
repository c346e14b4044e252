//! The ways in which a pod refers to ConfigMaps, Secrets and claims.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Pod;
use crate::k8s::objects::{ConfigId, Kind};

/// The ConfigMap that Kubernetes puts into every namespace, and mounts into nearly every pod.
pub const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";

/// An entry of a container's `env`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    #[serde(deserialize_with = "scalar_as_text")]
    pub value: String,
    pub value_from: Option<Box<ConfigSources>>,
}

/// A manifest that the API server has not seen yet may have a number or a null here.
fn scalar_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    })
}

/// A `valueFrom`, an entry of `envFrom`, or a source of a projected volume.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigSources {
    #[serde(alias = "configMapKeyRef", alias = "configMapRef")]
    pub(super) config_map: Option<Box<ConfigReference>>,
    #[serde(alias = "secretKeyRef", alias = "secretRef")]
    secret: Option<Box<ConfigReference>>,
    /// What an item of `envFrom` puts before each key.
    pub(super) prefix: Option<Box<str>>,
}

impl ConfigSources {
    fn references(&self) -> impl Iterator<Item = (Kind, &ConfigReference)> {
        with_kinds(self.config_map.as_deref(), self.secret.as_deref())
    }
}

/// A reference to a ConfigMap or a Secret, and to some of its keys.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ConfigReference {
    #[serde(alias = "secretName")]
    pub name: String,
    pub key: Option<String>,
    pub items: Vec<KeyToPath>,
    pub optional: Option<bool>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyToPath {
    pub key: String,
    pub path: String,
}

/// An entry of a pod's `volumes`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<HostPath>,
    pub persistent_volume_claim: Option<ClaimReference>,
    pub ephemeral: Option<serde::de::IgnoredAny>,
    pub empty_dir: Option<serde::de::IgnoredAny>,
    config_map: Option<Box<ConfigReference>>,
    secret: Option<Box<ConfigReference>>,
    projected: Projected,
    csi: Option<Box<CsiVolume>>,
}

impl Volume {
    /// Iterates over the ConfigMaps whose keys are files in the volume.
    pub(super) fn config_maps(&self) -> impl Iterator<Item = &ConfigReference> {
        let references = self.references();
        references.filter_map(|(kind, reference)| (kind == Kind::ConfigMap).then_some(reference))
    }

    /// Returns the name of the claim that the volume is for in the pod `pod_name`, if any.
    pub fn claim_name(&self, pod_name: &str) -> Option<String> {
        match &self.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => self.ephemeral.map(|_| format!("{pod_name}-{}", self.name)),
        }
    }

    fn references(&self) -> impl Iterator<Item = (Kind, &ConfigReference)> {
        let projected = self.projected.sources.iter();
        let csi_secret = self
            .csi
            .as_ref()
            .and_then(|csi| csi.node_publish_secret_ref.as_ref());
        with_kinds(
            self.config_map.as_deref(),
            self.secret.as_deref().or(csi_secret),
        )
        .chain(projected.flat_map(ConfigSources::references))
    }
}

/// The source of a volume that mounts a path of the node.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub path: String,
}

/// The source of a volume that a PersistentVolumeClaim provides.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimReference {
    pub claim_name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiVolume {
    node_publish_secret_ref: Option<ConfigReference>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Projected {
    sources: Vec<ConfigSources>,
}

fn with_kinds<'a>(
    config_map: Option<&'a ConfigReference>,
    secret: Option<&'a ConfigReference>,
) -> impl Iterator<Item = (Kind, &'a ConfigReference)> {
    let config_map = config_map.map(|reference| (Kind::ConfigMap, reference));
    let secret = secret.map(|reference| (Kind::Secret, reference));
    config_map.into_iter().chain(secret)
}

/// A ConfigMap or Secret, or one of its keys, without which a container can't start.
#[derive(Debug)]
pub struct ConfigUse<'a> {
    pub config: ConfigId,
    pub key: Option<&'a str>,
    pub container: &'a str,
    /// The volume that holds it. `None` means that it is for the container's environment.
    pub volume: Option<&'a str>,
}

impl Pod {
    /// Whether Landfall let the pod start without `config`.
    pub fn is_assumed(&self, config: &ConfigId) -> bool {
        let annotation = self.metadata.annotations.assumed.as_deref();
        annotation.is_some_and(|ids| ids.split(", ").any(|id| id == config.to_string()))
    }

    /// Lists what the pod needs of ConfigMaps and Secrets. A kubelet skips the volumes that no
    /// container mounts, and the references that are optional.
    pub fn config_uses(&self) -> Vec<ConfigUse<'_>> {
        let mut references = Vec::new();
        for (container, volume) in self.spec.mounted_volumes() {
            let name = Some(volume.name.as_str());
            references.extend(volume.references().map(|found| (container, name, found)));
        }
        for container in self.spec.all_containers() {
            let variables = container.env.iter();
            let sources = variables.filter_map(|variable| variable.value_from.as_deref());
            for source in container.env_from.iter().chain(sources) {
                references.extend(source.references().map(|found| (container, None, found)));
            }
        }

        let mut uses = Vec::new();
        for (container, volume, (kind, reference)) in references {
            if reference.optional == Some(true) || reference.name == ROOT_CERTIFICATE {
                continue;
            }
            let items = reference.items.iter().map(|item| Some(item.key.as_str()));
            for key in items.chain([reference.key.as_deref()]) {
                uses.push(ConfigUse {
                    config: ConfigId::new(kind, &self.metadata.namespace, &reference.name),
                    key,
                    container: &container.name,
                    volume,
                });
            }
        }
        uses
    }
}
