//! Who advertises which resource on which node.

use std::collections::BTreeMap;

use super::Observation;
use super::catalogue::CATALOGUE;
use super::pod_effects::ActivePod;
use crate::k8s::objects::Resources;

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
    /// Before the name of a DRA driver of which only the slices are known.
    pub const DRA: &str = "dra/";

    fn of_host(resource: &str, devices: u32) -> Self {
        Self {
            resource: resource.into(),
            devices,
            by: Self::HOST.into(),
            pod: None,
        }
    }
}

/// The device plugins and DRA drivers on one node.
#[derive(Debug, Clone, Default)]
pub struct NodePlugins {
    /// Those that go through the kubelet.
    pub advertisements: Vec<Advertisement>,
    /// By driver, and a rival by its workload too. Each is under the resource that has the same devices.
    pub through_dra: BTreeMap<String, Advertisement>,
    /// The workloads whose pods could register with the kubelet, and of which nothing is known.
    pub unknown: Vec<String>,
}

impl NodePlugins {
    pub fn all(&self) -> impl Iterator<Item = &Advertisement> {
        self.advertisements.iter().chain(self.through_dra.values())
    }

    /// Those that the kubelet knows of.
    pub fn plugins_of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        self.advertisements
            .iter()
            .filter(move |offer| offer.resource == resource)
            .map(|offer| offer.by.as_str())
    }

    /// The DRA drivers of a resource's devices, and beside one, the plugins that offer them under their time-sliced name.
    pub fn drivers_of<'a>(&'a self, resource: &'a str) -> impl Iterator<Item = &'a str> {
        let unsliced = resource.trim_end_matches(".shared");
        let drivers = self
            .through_dra
            .values()
            .filter(move |offer| offer.resource == unsliced);
        let is_contested = drivers.clone().next().is_some();
        let is_renamed = move |offer: &&Advertisement| {
            is_contested && offer.resource.strip_suffix(".shared") == Some(resource)
        };
        let has_the_name = unsliced == resource || self.plugins_of(resource).next().is_some();
        drivers
            .filter(move |_| has_the_name)
            .chain(self.advertisements.iter().filter(is_renamed))
            .map(|offer| offer.by.as_str())
    }

    fn add(
        &mut self,
        ActivePod {
            pod,
            workload,
            effects: conduct,
            ..
        }: ActivePod,
    ) {
        let by = || {
            workload.map_or_else(
                || format!("{}/pod/{}", pod.metadata.namespace, pod.metadata.name),
                |own| own.id.clone(),
            )
        };
        let offer = |resource: &str, devices| Advertisement {
            resource: resource.into(),
            devices,
            by: by(),
            pod: Some(pod.metadata.uid.clone()),
        };
        self.unknown.extend(conduct.is_unknown.then(by));
        self.advertisements.extend(
            conduct
                .offers
                .iter()
                .map(|(resource, devices)| offer(resource, *devices)),
        );
        if let Some((driver, resource)) = conduct.dra_driver.zip(conduct.dra_resource) {
            let is_a_rival = self
                .through_dra
                .get(driver)
                .is_some_and(|first| first.by != by());
            self.through_dra.insert(
                if is_a_rival {
                    format!("{driver} {}", by())
                } else {
                    driver.into()
                },
                offer(resource, 0),
            );
        }
    }

    /// On a real node, what is not allocatable is not advertised, and what no pod explains comes from the host.
    fn agree_with(&mut self, allocatable: &Resources) {
        self.advertisements.retain(|offer| {
            allocatable
                .get(&offer.resource)
                .is_some_and(|amount| amount.count() > 0)
        });
        for (resource, amount) in allocatable
            .iter()
            .filter(|(name, amount)| name.contains('/') && amount.count() > 0)
        {
            if self.plugins_of(resource).next().is_none() {
                self.advertisements
                    .push(Advertisement::of_host(resource, amount.count()));
            }
        }
    }
}

impl Observation {
    /// The plugins of every node, by its name.
    pub fn plugins(&self) -> BTreeMap<&str, NodePlugins> {
        let host_services = |name: &String| {
            let services = self
                .inventory
                .nodes
                .get(name)
                .into_iter()
                .flat_map(|plan| &plan.host_services);
            let offers =
                services.map(|(resource, devices)| Advertisement::of_host(resource, *devices));
            NodePlugins {
                advertisements: offers.collect(),
                ..NodePlugins::default()
            }
        };
        let mut by_node: BTreeMap<&str, NodePlugins> = self
            .objects
            .nodes
            .keys()
            .map(|name| (name.as_str(), host_services(name)))
            .collect();
        for acting in self
            .active_pods()
            .into_iter()
            .filter(|acting| acting.pod.is_running())
        {
            by_node.entry(acting.node).or_default().add(acting);
        }
        for slice in self
            .objects
            .slices
            .iter()
            .flat_map(BTreeMap::values)
            .map(|slice| &slice.spec)
        {
            let Some(plugins) = by_node
                .get_mut(slice.node_name.as_str())
                .filter(|_| !slice.devices.is_empty())
            else {
                continue;
            };
            if let Some(resource) = CATALOGUE.resource_of_driver(&slice.driver) {
                let by = format!("{}{}", Advertisement::DRA, slice.driver);
                plugins
                    .through_dra
                    .entry(slice.driver.clone())
                    .or_insert(Advertisement {
                        by,
                        ..Advertisement::of_host(resource, 0)
                    });
            }
            let own = plugins
                .through_dra
                .iter_mut()
                .filter(|(key, _)| key.split(' ').next() == Some(&slice.driver));
            own.for_each(|(_, offer)| offer.devices += slice.devices.len() as u32);
        }
        for (plugins, node) in by_node.values_mut().zip(self.objects.nodes.values()) {
            if self.inventory.is_inferred {
                plugins.agree_with(&node.status.allocatable);
                // Where the slices could be read, a driver that has published none offers nothing.
                plugins
                    .through_dra
                    .retain(|_, offer| offer.devices > 0 || self.objects.slices.is_none());
            }
            plugins.advertisements.sort_by(|a, b| a.by.cmp(&b.by));
            plugins.unknown.sort();
        }
        by_node
    }
}
