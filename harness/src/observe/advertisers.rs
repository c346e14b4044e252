//! Who advertises which resource on which node.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Observation, Workload};
use crate::kubernetes::PLUGIN_FOLDER;
use crate::kubernetes::pod::{Container, Mount, Pod, PodSpec};
use crate::plan::{NodePlan, StandIn, StandInTarget, Vendor};
use crate::text::fits_glob;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct KnownPlugin {
    #[serde(rename = "name")]
    _name: String,
    images: Vec<String>,
    vendor: Option<Vendor>,
    resource: Option<String>,
    device_ids: Option<String>,
}

static CATALOGUE: LazyLock<Vec<KnownPlugin>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../manifests/catalogue.yaml")).expect("a test reads the catalogue")
});

pub fn catalogue_resources() -> impl Iterator<Item = &'static str> {
    CATALOGUE.iter().filter_map(|plugin| plugin.resource.as_deref())
}

/// The pattern of a plugin's device IDs: that of its image, or else that of the vendor's first plugin.
pub fn device_id_style(pod: Option<&PodSpec>, vendor: Vendor) -> &'static str {
    let own =
        pod.into_iter().flat_map(PodSpec::lasting_containers).filter_map(|container| known_plugin(&container.image));
    let vendors = CATALOGUE.iter().filter(|plugin| plugin.vendor == Some(vendor));
    own.chain(vendors).find_map(|plugin| plugin.device_ids.as_deref()).unwrap_or("device{index}")
}

#[derive(Debug, Clone, PartialEq)]
pub struct Advertisement {
    pub resource: String,
    pub devices: u32,
    /// The ID of the workload whose pod advertises, or `host`.
    pub by: String,
    /// The UID of that pod.
    pub pod: Option<String>,
}

impl Advertisement {
    pub const HOST: &str = "host";
}

/// The device plugins on one node.
#[derive(Debug, Clone, Default)]
pub struct Plugins {
    pub advertisements: Vec<Advertisement>,
    /// The workloads whose pods could register with the kubelet, and of which nothing is known.
    pub unknown: Vec<String>,
}

impl Plugins {
    /// On a real node, what is not allocatable is not advertised, and what no pod explains comes from the host.
    fn agree_with(&mut self, allocatable: &crate::kubernetes::objects::Resources) {
        self.advertisements.retain(|offer| allocatable.get(&offer.resource).is_some_and(|amount| amount.count() > 0));
        for (resource, amount) in
            allocatable.iter().filter(|(resource, amount)| resource.contains('/') && amount.count() > 0)
        {
            if self.advertisers_of(resource).next().is_none() {
                self.advertisements.push(Advertisement {
                    resource: resource.clone(),
                    devices: amount.count(),
                    by: Advertisement::HOST.into(),
                    pod: None,
                });
            }
        }
    }

    pub fn advertisers_of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        self.advertisements.iter().filter(move |offer| offer.resource == resource).map(|offer| offer.by.as_str())
    }
}

impl Observation {
    /// The plugins of every node, by its name.
    pub fn plugins(&self) -> BTreeMap<&str, Plugins> {
        let host_services = |name: &String| {
            let services = self.inventory.nodes.get(name).into_iter().flat_map(|plan| plan.host_services.clone());
            let offers = services.map(|(resource, devices)| Advertisement {
                resource,
                devices,
                by: Advertisement::HOST.into(),
                pod: None,
            });
            Plugins { advertisements: offers.collect(), unknown: vec![] }
        };
        let mut by_node: BTreeMap<&str, Plugins> =
            self.objects.nodes.keys().map(|name| (name.as_str(), host_services(name))).collect();
        let owners = self.owners();
        for pod in self.objects.pods.values().filter(|pod| pod.is_running()) {
            let Some(plugins) = pod.node().and_then(|node| by_node.get_mut(node)) else { continue };
            let workload = owners.get(pod.metadata.uid.as_str()).copied();
            let by = || {
                workload.map_or_else(
                    || format!("{}/pod/{}", pod.metadata.namespace, pod.metadata.name),
                    |own| own.id.clone(),
                )
            };
            let node = pod.node().and_then(|node| self.inventory.nodes.get(node)).filter(|plan| plan.gpus > 0);
            match self.resources_of(&pod.spec, workload, node) {
                None => plugins.unknown.push(by()),
                Some(resources) => plugins.advertisements.extend(node.into_iter().flat_map(|node| {
                    resources.iter().map(|resource| Advertisement {
                        resource: (*resource).into(),
                        devices: node.gpus,
                        by: by(),
                        pod: Some(pod.metadata.uid.clone()),
                    })
                })),
            }
        }
        for (plugins, node) in by_node.values_mut().zip(self.objects.nodes.values()) {
            if self.inventory.is_foreign {
                plugins.agree_with(&node.status.allocatable);
            }
            plugins.advertisements.sort_by(|a, b| a.by.cmp(&b.by));
            plugins.unknown.sort();
        }
        by_node
    }

    /// What a pod would advertise on `node`; `None` if it looks like a plugin that nobody has described.
    pub fn resources_of(
        &self,
        pod: &PodSpec,
        workload: Option<&Workload>,
        node: Option<&NodePlan>,
    ) -> Option<Vec<&str>> {
        let mut stand_ins =
            self.inventory.stand_ins.iter().filter(|stand_in| stand_in.speaks_for(pod, workload)).peekable();
        let mut resources: Vec<&str> = if stand_ins.peek().is_some() {
            stand_ins.flat_map(|stand_in| &stand_in.advertises).map(String::as_str).collect()
        } else {
            let reaching = pod.lasting_containers().filter(|container| reaches_the_kubelet(pod, container));
            let known: Vec<&KnownPlugin> = reaching.filter_map(|container| known_plugin(&container.image)).collect();
            if known.is_empty() && pod.lasting_containers().any(|container| mounts_the_folder(pod, container)) {
                return None;
            }
            let fitting = known.iter().filter(|plugin| plugin.vendor == node.map(|node| node.vendor));
            fitting.filter_map(|plugin| plugin.resource.as_deref()).collect()
        };
        resources.sort_unstable();
        resources.dedup();
        Some(resources)
    }

    /// The workload of each pod, by the pod's UID.
    pub fn owners<'a>(&'a self) -> HashMap<&'a str, &'a Workload> {
        let owned = |workload: &'a Workload| {
            workload.pods.iter().map(move |pod: &'a std::sync::Arc<Pod>| (pod.metadata.uid.as_str(), workload))
        };
        self.workloads.iter().flat_map(owned).collect()
    }
}

impl StandIn {
    /// One that says nothing of advertising, and is for another container, leaves the pod's plugin as it is.
    fn speaks_for(&self, pod: &PodSpec, workload: Option<&Workload>) -> bool {
        let StandInTarget::Image(pattern) = &self.target else { return self.covers(pod, workload) };
        let is_another_plugin =
            |container: &Container| reaches_the_kubelet(pod, container) && !fits_image(pattern, container);
        self.covers(pod, workload) && !(self.advertises.is_empty() && pod.lasting_containers().any(is_another_plugin))
    }

    pub fn covers(&self, pod: &PodSpec, workload: Option<&Workload>) -> bool {
        match &self.target {
            StandInTarget::Workloads(set) => workload.is_some_and(|workload| workload.is_in(set)),
            StandInTarget::Image(pattern) => {
                pod.containers.iter().chain(&pod.init_containers).any(|container| fits_image(pattern, container))
            }
        }
    }
}

fn fits_image(pattern: &str, container: &Container) -> bool {
    fits_glob(pattern, &container.image) || fits_glob(pattern, repository(&container.image))
}

fn known_plugin(image: &str) -> Option<&'static KnownPlugin> {
    let path = Path::new(repository(image));
    let names = CATALOGUE.iter().flat_map(|plugin| plugin.images.iter().map(move |name| (name, plugin)));
    names.filter(|(name, _)| path.ends_with(name)).max_by_key(|(name, _)| name.len()).map(|(_, plugin)| plugin)
}

/// An image without its tag and digest.
fn repository(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or(image);
    named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(named, |(repository, _)| repository)
}

fn mounts_the_folder(pod: &PodSpec, container: &Container) -> bool {
    container
        .volume_mounts
        .iter()
        .any(|mount| host_path(pod, mount).is_some_and(|path| path == Path::new(PLUGIN_FOLDER)))
}

/// A parent folder serves a plugin too, if it is mounted where the plugin looks for it.
fn reaches_the_kubelet(pod: &PodSpec, container: &Container) -> bool {
    let is_parent_in_place = |mount: &Mount| {
        host_path(pod, mount)
            .is_some_and(|path| path == Path::new(&mount.mount_path) && Path::new(PLUGIN_FOLDER).starts_with(path))
    };
    mounts_the_folder(pod, container) || container.volume_mounts.iter().any(is_parent_in_place)
}

fn host_path(pod: &PodSpec, mount: &Mount) -> Option<PathBuf> {
    let volume = pod.volumes.iter().find(|volume| volume.name == mount.name)?;
    Some(Path::new(&volume.host_path.as_ref()?.path).join(&mount.sub_path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_is_known_under_any_registry_prefix_tag_or_digest() {
        let resource = |image| known_plugin(image).and_then(|plugin| plugin.resource.as_deref());
        for image in [
            "nvcr.io/nvidia/k8s-device-plugin:v1",
            "corp:5000/a/b/nvidia/k8s-device-plugin@sha256:ab",
            "k8s-device-plugin:1@sha256:ab",
        ] {
            assert_eq!(resource(image), Some("nvidia.com/gpu"), "{image}");
        }
        assert_eq!(resource("docker.io/rocm/k8s-device-plugin"), Some("amd.com/gpu"));
        assert_eq!(resource("example.com/not-k8s-device-plugin:1"), None);
        assert_eq!(resource("example.com/k8s-device-plugin/exporter:1"), None);
    }
}
