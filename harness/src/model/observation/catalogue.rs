//! The well-known device plugins, labellers and DRA drivers, as `manifests/catalogue.yaml` lists them.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::k8s::labels::Labels;
use crate::k8s::pod::{Container, PodSpec};
use crate::model::plan::{NodePlan, Vendor};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Catalogue {
    plugins: Vec<Entry>,
    pub labellers: Vec<Entry>,
    pub dra_drivers: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    images: Vec<String>,
    named: Vec<String>,
    not_named: Vec<String>,
    vendor: Option<Vendor>,
    pub resource: Option<String>,
    pub devices: Option<u32>,
    device_ids: Option<String>,
    pub labels: Labels,
    pub driver: Option<String>,
}

pub static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../manifests/catalogue.yaml"))
        .expect("a test reads the catalogue")
});

impl Catalogue {
    pub fn plugin(&self, image: &str) -> Option<&Entry> {
        let matches = self
            .plugins
            .iter()
            .filter_map(|plugin| Some((plugin.longest_match(image)?, plugin)));
        matches
            .max_by_key(|(length, _)| *length)
            .map(|(_, plugin)| plugin)
    }

    /// The resource whose devices a DRA driver offers.
    pub fn resource_of_driver(&self, driver: &str) -> Option<&str> {
        self.dra_drivers
            .iter()
            .find(|own| own.driver.as_deref() == Some(driver))?
            .resource
            .as_deref()
    }
}

impl Entry {
    pub fn suits(&self, node: &NodePlan) -> bool {
        self.vendor.is_none_or(|vendor| vendor == node.vendor)
            && (node.gpus > 0 || self.devices.is_some())
    }

    /// `workload` is the name of the pod's workload, which may say what a nameless container is.
    pub fn runs_in(&self, pod: &PodSpec, workload: &str) -> bool {
        pod.long_running_containers()
            .filter(|container| self.longest_match(&container.image).is_some())
            .any(|container| {
                let is_named = self
                    .named
                    .iter()
                    .any(|word| is_called(container, word) || has_word(workload, word));
                (self.named.is_empty() || is_named)
                    && !self.not_named.iter().any(|word| is_called(container, word))
            })
    }

    fn longest_match(&self, image: &str) -> Option<usize> {
        let ends_in = |name: &&String| {
            repository(image)
                .strip_suffix(name.as_str())
                .is_some_and(|start| start.is_empty() || start.ends_with('/'))
        };
        self.images.iter().filter(ends_in).map(String::len).max()
    }
}

pub fn catalogue_resources() -> impl Iterator<Item = &'static str> {
    CATALOGUE
        .plugins
        .iter()
        .filter_map(|plugin| plugin.resource.as_deref())
}

/// The pattern of a plugin's device IDs: that of its image, or else that of the vendor's first plugin.
pub fn device_id_style(pod: Option<&PodSpec>, vendor: Vendor) -> &'static str {
    let own = pod
        .into_iter()
        .flat_map(PodSpec::long_running_containers)
        .filter_map(|own| CATALOGUE.plugin(&own.image));
    let vendors = CATALOGUE
        .plugins
        .iter()
        .filter(|plugin| plugin.vendor == Some(vendor));
    own.chain(vendors)
        .find_map(|plugin| plugin.device_ids.as_deref())
        .unwrap_or("device{index}")
}

/// An image without its tag and digest.
pub fn repository(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or(image);
    named
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(named, |(repository, _)| repository)
}

fn is_called(container: &Container, word: &str) -> bool {
    container
        .command
        .iter()
        .chain([&container.name])
        .any(|text| has_word(text, word))
}

fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        !text[..start].ends_with(char::is_alphanumeric)
            && !text[start + word.len()..].starts_with(char::is_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_is_known_under_any_registry_prefix_tag_or_digest() {
        let resource = |image| {
            CATALOGUE
                .plugin(image)
                .and_then(|plugin| plugin.resource.as_deref())
        };
        for image in [
            "nvcr.io/nvidia/k8s-device-plugin:v1",
            "corp:5000/a/b/nvidia/k8s-device-plugin@sha256:ab",
            "k8s-device-plugin:1@sha256:ab",
        ] {
            assert_eq!(resource(image), Some("nvidia.com/gpu"), "{image}");
        }
        assert_eq!(
            resource("docker.io/rocm/k8s-device-plugin"),
            Some("amd.com/gpu")
        );
        assert_eq!(resource("example.com/not-k8s-device-plugin:1"), None);
        assert_eq!(resource("example.com/k8s-device-plugin/exporter:1"), None);
    }
}
