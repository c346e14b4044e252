//! Works out who advertises which resource on each node.
//!
//! An advertiser is a device plugin in a pod, a service on the host, or a DRA driver. A node's
//! status does not say which of them a resource comes from, so this is derived from the pods.

use std::collections::BTreeMap;

use super::catalogue::CATALOGUE;
use super::{ActivePod, Observation};
use crate::k8s::objects::{ResourceSliceSpec, Resources};
use crate::model::hardware::nvidia_config::GPU_RESOURCE;

/// The suffix that NVIDIA's device plugin can give the name of a time-sliced resource.
const TIME_SLICED_SUFFIX: &str = ".shared";

/// One advertiser's devices of one resource on one node.
#[derive(Debug, Clone, PartialEq)]
pub struct Advertisement {
    pub resource: String,
    pub devices: u32,
    /// The advertiser: a workload's ID, `host`, or `dra/` followed by a driver's name.
    pub advertiser: String,
    /// The UID of the pod that advertises, if a pod does.
    pub pod: Option<String>,
}

impl Advertisement {
    /// The advertiser that stands for a service on the host.
    pub const HOST: &str = "host";
    /// The prefix of an advertiser that is a DRA driver known only from its ResourceSlices.
    pub const DRA_PREFIX: &str = "dra/";

    fn from_host(resource: &str, devices: u32) -> Self {
        Self {
            resource: resource.into(),
            devices,
            advertiser: Self::HOST.into(),
            pod: None,
        }
    }

    fn from_pod(active_pod: &ActivePod<'_>, resource: &str, devices: u32) -> Self {
        Self {
            resource: resource.into(),
            devices,
            advertiser: advertiser_id(active_pod),
            pod: Some(active_pod.pod.metadata.uid.clone()),
        }
    }

    /// The advertisement starts with no devices. They are added for each ResourceSlice.
    fn from_dra_driver(driver: &str, resource: &str) -> Self {
        Self {
            resource: resource.into(),
            devices: 0,
            advertiser: format!("{}{driver}", Self::DRA_PREFIX),
            pod: None,
        }
    }
}

/// The device plugins and DRA drivers on one node.
#[derive(Debug, Clone, Default)]
pub struct NodePlugins {
    /// The advertisements of device plugins, which go through the kubelet, sorted by advertiser.
    pub advertisements: Vec<Advertisement>,
    /// The advertisements of DRA drivers. Each names the resource that has the same devices.
    ///
    /// The key is the driver's name. If further workloads run the same driver on the node, their
    /// keys are `DRIVER WORKLOAD`.
    pub dra_drivers: BTreeMap<String, Advertisement>,
    /// The sorted IDs of the workloads whose pods could register with the kubelet, but which no
    /// stand-in or catalogue entry describes.
    pub unknown: Vec<String>,
}

impl NodePlugins {
    /// Returns the advertisements of the device plugins, and then those of the DRA drivers.
    pub fn all(&self) -> impl Iterator<Item = &Advertisement> {
        self.advertisements.iter().chain(self.dra_drivers.values())
    }

    /// Returns the advertisers of a resource that the kubelet knows of.
    pub fn plugins_for<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        self.advertisements
            .iter()
            .filter(move |advertisement| advertisement.resource == resource)
            .map(|advertisement| advertisement.advertiser.as_str())
    }

    /// Returns the DRA drivers that offer the devices of a resource.
    ///
    /// If there is such a driver, the result also has the device plugins that offer the same
    /// devices under a time-sliced or MIG name, because those compete with the driver.
    pub fn drivers_for<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        let base_resource = whole_gpu_resource(resource);
        let mut drivers = self
            .dra_drivers
            .values()
            .filter(|driver| driver.resource == base_resource)
            .peekable();
        let has_driver = drivers.peek().is_some();

        let mut advertisers: Vec<&'a str> = Vec::new();
        // A driver counts for such a name only if some plugin advertises that name.
        if base_resource == resource || self.plugins_for(resource).next().is_some() {
            advertisers.extend(drivers.map(|driver| driver.advertiser.as_str()));
        }
        if has_driver {
            for plugin in &self.advertisements {
                if plugin.resource != resource && whole_gpu_resource(&plugin.resource) == resource {
                    advertisers.push(plugin.advertiser.as_str());
                }
            }
        }
        // One plugin may offer several MIG profiles.
        advertisers.dedup();
        advertisers.into_iter()
    }

    fn add_pod(&mut self, active_pod: &ActivePod<'_>) {
        let effects = active_pod.effects;
        if effects.is_unknown_plugin {
            self.unknown.push(advertiser_id(active_pod));
        }

        for offer in &effects.offers {
            self.advertisements.push(Advertisement::from_pod(
                active_pod,
                &offer.resource,
                offer.devices,
            ));
        }

        if let Some(driver) = effects.dra_driver.as_deref()
            && let Some(resource) = effects.dra_resource
        {
            // A driver's devices are counted later, from its ResourceSlices.
            let advertisement = Advertisement::from_pod(active_pod, resource, 0);
            let key = match self.dra_drivers.get(driver) {
                Some(first) if first.advertiser != advertisement.advertiser => {
                    format!("{driver} {}", advertisement.advertiser)
                }
                _ => driver.to_owned(),
            };
            self.dra_drivers.insert(key, advertisement);
        }
    }

    /// Adds the devices of a ResourceSlice to every advertisement of its driver.
    ///
    /// A driver that the catalogue knows gets an advertisement even if no pod is known to run it.
    fn add_slice(&mut self, slice: &ResourceSliceSpec) {
        if slice.devices.is_empty() {
            return;
        }

        if let Some(resource) = CATALOGUE.resource_for_driver(&slice.driver) {
            self.dra_drivers
                .entry(slice.driver.clone())
                .or_insert_with(|| Advertisement::from_dra_driver(&slice.driver, resource));
        }
        for (key, advertisement) in &mut self.dra_drivers {
            let driver = key.split(' ').next();
            if driver == Some(slice.driver.as_str()) {
                advertisement.devices += slice.devices.len() as u32;
            }
        }
    }

    /// Corrects the advertisements of a real node to agree with its status.
    ///
    /// A resource that is not allocatable is not advertised. An extended resource that is
    /// allocatable, and that no pod explains, must come from the host.
    fn align_with_allocatable(&mut self, allocatable: &Resources) {
        self.advertisements.retain(|advertisement| {
            allocatable
                .get(&advertisement.resource)
                .is_some_and(|amount| amount.count() > 0)
        });

        for (resource, amount) in allocatable {
            let is_extended = resource.contains('/');
            if is_extended && amount.count() > 0 && self.plugins_for(resource).next().is_none() {
                self.advertisements
                    .push(Advertisement::from_host(resource, amount.count()));
            }
        }
    }
}

impl Observation {
    /// Returns the device plugins and DRA drivers of every node, by the node's name.
    pub fn plugins(&self) -> BTreeMap<&str, NodePlugins> {
        let mut by_node: BTreeMap<&str, NodePlugins> = self
            .objects
            .nodes
            .keys()
            .map(|name| (name.as_str(), self.host_plugins(name)))
            .collect();

        for active_pod in self.active_pods() {
            if active_pod.pod.is_running() {
                let plugins = by_node.entry(active_pod.node).or_default();
                plugins.add_pod(&active_pod);
            }
        }

        for slice in self.objects.slices.iter().flat_map(BTreeMap::values) {
            if let Some(plugins) = by_node.get_mut(slice.spec.node_name.as_str()) {
                plugins.add_slice(&slice.spec);
            }
        }

        // Both maps have the same keys, so their values are in the same order.
        for (plugins, node) in by_node.values_mut().zip(self.objects.nodes.values()) {
            if self.inventory.is_inferred {
                plugins.align_with_allocatable(&node.status.allocatable);
                // If the slices could be read, a driver that has published none offers nothing.
                if self.objects.slices.is_some() {
                    plugins.dra_drivers.retain(|_, driver| driver.devices > 0);
                }
            }
            plugins
                .advertisements
                .sort_by(|a, b| a.advertiser.cmp(&b.advertiser));
            plugins.unknown.sort();
        }
        by_node
    }

    /// Returns the device plugins that run on a node as services on the host.
    fn host_plugins(&self, node: &str) -> NodePlugins {
        let Some(plan) = self.inventory.nodes.get(node) else {
            return NodePlugins::default();
        };
        let advertisements = plan
            .host_services
            .iter()
            .map(|(resource, devices)| Advertisement::from_host(resource, *devices))
            .collect();
        NodePlugins {
            advertisements,
            ..NodePlugins::default()
        }
    }
}

/// Returns the resource of the whole GPUs that a time-sliced or MIG resource is made from.
fn whole_gpu_resource(resource: &str) -> &str {
    if resource.starts_with("nvidia.com/mig-") {
        return GPU_RESOURCE;
    }
    resource.trim_end_matches(TIME_SLICED_SUFFIX)
}

/// Returns the ID of a pod's workload, or an ID for the pod itself if it has no known workload.
fn advertiser_id(active_pod: &ActivePod<'_>) -> String {
    let meta = &active_pod.pod.metadata;
    match active_pod.workload {
        Some(workload) => workload.id.clone(),
        None => format!("{}/pod/{}", meta.namespace, meta.name),
    }
}
