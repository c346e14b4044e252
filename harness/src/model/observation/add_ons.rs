//! What Landfall knows about the kinds of well-known add-ons, from `manifests/add-ons.yaml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::lookup::Lookup;
use crate::k8s::objects::{ConfigId, Kind};

pub static ADD_ONS: LazyLock<AddOns> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../manifests/add-ons.yaml"))
        .expect("a test reads the add-ons")
});

/// The contents of `manifests/add-ons.yaml`, which describes each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AddOns {
    groups: BTreeMap<String, Group>,
    pub config_makers: Vec<ConfigMaker>,
    pub node_pools: Vec<AddOnKind>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Group {
    namespaced: Vec<String>,
    cluster: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AddOnKind {
    api_versions: Vec<String>,
    kind: String,
}

/// A kind whose objects each have their add-on make a ConfigMap or a Secret.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigMaker {
    pub of: AddOnKind,
    makes: String,
    /// JSON pointers to the name of what it makes. The first that is set counts.
    name: Vec<String>,
}

impl AddOns {
    /// Returns the `scope` of the CRD of a known add-on's kind.
    pub fn scope_of(&self, group: &str, kind: &str) -> Option<&'static str> {
        let group = self.groups.get(group)?;
        let lists = |kinds: &[String]| kinds.iter().any(|listed| listed == kind);
        if lists(&group.namespaced) {
            Some("Namespaced")
        } else {
            lists(&group.cluster).then_some("Cluster")
        }
    }
}

impl AddOnKind {
    pub fn lookups(&self) -> impl Iterator<Item = Lookup> {
        let versions = self.api_versions.iter();
        versions.map(|version| Lookup::for_kind(version, &self.kind))
    }
}

impl ConfigMaker {
    /// Whether `object` would make `config`. One that has no namespace makes it in every namespace.
    pub fn makes(&self, object: &Value, config: &ConfigId) -> bool {
        let mut names = self.name.iter();
        let name = names.find_map(|pointer| object.pointer(pointer)?.as_str());
        let namespace = object["metadata"]["namespace"].as_str();
        object["kind"] == self.of.kind
            && self.makes == Kind::name(config.kind)
            && name == Some(&config.name)
            && namespace.is_none_or(|namespace| namespace == config.namespace)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_maker_makes_only_the_object_that_it_names() {
        let secret = |namespace, name| ConfigId::new(Kind::Secret, namespace, name);
        let is_made = |object: &Value, config| {
            let mut makers = ADD_ONS.config_makers.iter();
            makers.any(|maker| maker.makes(object, &config))
        };
        let mut object =
            json!({"kind": "ExternalSecret", "metadata": {"name": "a", "namespace": "n"}});
        assert!(is_made(&object, secret("n", "a")));
        assert!(!is_made(&object, secret("other", "a")));
        assert!(!is_made(&object, ConfigId::new(Kind::ConfigMap, "n", "a")));

        object["spec"] = json!({"target": {"name": "b"}});
        assert!(is_made(&object, secret("n", "b")));
        assert!(!is_made(&object, secret("n", "a")));
    }
}
