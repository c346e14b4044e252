//! The device plugins other than NVIDIA's.

use serde_json::Value;

use super::PodOnNode;
use super::config::{Found, read_file};
use crate::k8s::pod::{Container, ContainerInputs};
use crate::model::hardware::machine::INSTANCE_TYPE_LABEL;
use crate::model::hardware::nvidia_config::GPU_RESOURCE;
use crate::model::hardware::nvidia_plugin::{MAX_LISTED_DEVICES, NVIDIA_RESOURCES};
use crate::model::hardware::other_plugins::{
    DEFAULT_HAMI_SPLIT, Pools, hami_offer, rdma_pools, sriov_pools,
};
use crate::model::hardware::{Fault, Offer, Unknown, gke};
use crate::model::observation::PodEffects;
use crate::model::observation::catalogue::{CAPTURED_REGISTRY, CatalogueEntry};
use crate::util::text::matches_glob;

const RDMA_CONFIG_PATH: &str = "/k8s-rdma-shared-dev-plugin/config.json";
const SRIOV_CONFIG_PATH: &str = "/etc/pcidp/config.json";
const SRIOV_PREFIX: &str = "intel.com";
const HAMI_NODE_CONFIG_PATH: &str = "/config/config.json";
const INTEL_RESOURCE: &str = "gpu.intel.com/i915";

impl<'a> PodOnNode<'a> {
    /// On a real cluster the node's status has the counts, so no configuration is read.
    pub(super) fn claim_real_resources(&self, entry: &CatalogueEntry, effects: &mut PodEffects) {
        let node = self.observation.objects.nodes.get(&self.node.name);
        let allocatable = node.iter().flat_map(|node| &node.status.allocatable);
        for (resource, amount) in allocatable {
            if entry
                .other_resources
                .iter()
                .any(|glob| matches_glob(glob, resource))
            {
                effects.offers.push(Offer::new(resource, amount.count()));
            }
        }
        if let Some(resource) = &entry.resource {
            let amount = node.and_then(|node| node.status.allocatable.get(resource));
            effects.offers.push(Offer::new(
                resource,
                amount.map_or(1, |own| own.count().max(1)),
            ));
        }
    }

    /// Offers what a plugin with no configuration does: the GPUs, or the instance type's devices.
    pub(super) fn offer_fixed_resources(&self, entry: &CatalogueEntry, effects: &mut PodEffects) {
        if entry.instance_resources.is_empty() {
            let resources = entry.resource.iter();
            effects
                .offers
                .extend(resources.map(|resource| Offer::new(resource, self.node.gpus)));
        }
        for (resource, kind) in &entry.instance_resources {
            effects.possible_resources.push(resource.clone());
            let dumped = self
                .node
                .other_capacity
                .get(resource)
                .map(|amount| amount.count());
            let why = format!("the node's label {INSTANCE_TYPE_LABEL} names no known type");
            match (dumped.or(self.node.instance_devices(kind)), entry.devices) {
                (Some(devices), _) => {
                    effects.offers.push(Offer::new(resource, devices));
                    if let Some(name) = self.node.labels.get(INSTANCE_TYPE_LABEL) {
                        effects
                            .basis
                            .push(format!("a {name} has {devices} of {resource}"));
                    }
                }
                (None, Some(devices)) => {
                    effects.offers.push(Offer::new(resource, devices));
                    effects.assume_resources(
                        [resource],
                        &format!("advertises {devices} of {resource}"),
                        &why,
                    );
                }
                (None, None)
                    if self.node.labels.contains_key(INSTANCE_TYPE_LABEL)
                        && self.node.is_dumped => {}
                (None, None) => {
                    let fault = Fault::new(
                        why,
                        "Give the node that label, or give the plugin a stand-in.",
                    );
                    effects
                        .unknown_resources
                        .push(Unknown::new([resource], fault));
                }
            }
        }
    }

    pub(super) fn run_gke_plugin(&self, container: &Container, effects: &mut PodEffects) {
        let labels = self.node_labels();
        let per_gpu = gke::devices_per_gpu(labels, self.node.gpu());
        // The `gpus` of a captured node are its devices already.
        let is_captured = container.image.starts_with(CAPTURED_REGISTRY);
        let factor = per_gpu.filter(|_| !is_captured).unwrap_or(1);
        if factor > 1 {
            effects.basis.push(format!(
                "by the node's labels for sharing and partitions, each GPU is {factor} devices"
            ));
        }
        if per_gpu.is_none() && !is_captured && !self.node.is_dumped {
            let fault = self.node.explain_unknown_gpu("the number of partitions");
            effects
                .assumed_resources
                .push(Unknown::new([GPU_RESOURCE], fault));
        }
        effects.offers.push(Offer::new(
            GPU_RESOURCE,
            self.node
                .gpus
                .saturating_mul(factor)
                .min(MAX_LISTED_DEVICES),
        ));
    }

    pub(super) fn run_intel_plugin(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        effects.possible_resources.push(INTEL_RESOURCE.into());
        let text = inputs.flag("shared-dev-num").unwrap_or("1");
        let Some(shares) = text.parse::<u32>().ok().filter(|shares| *shares > 0) else {
            let cause = format!("it exits, because -shared-dev-num is {text}");
            return Err(Fault::new(cause, "Give -shared-dev-num a number above 0."));
        };
        if shares > 1 {
            effects
                .basis
                .push(format!("-shared-dev-num shares each GPU {shares} ways"));
        }
        effects.offers.push(Offer::new(
            INTEL_RESOURCE,
            self.node.gpus.saturating_mul(shares),
        ));
        if inputs
            .flag("enable-monitoring")
            .is_some_and(|value| value != "false")
        {
            let fault = Fault::new(
                "-enable-monitoring is on, which is not modelled",
                "Give the plugin a stand-in.",
            );
            effects
                .unknown_resources
                .push(Unknown::new(["gpu.intel.com/*monitoring"], fault));
        }
        Ok(())
    }

    pub(super) fn run_hami_plugin(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        let path = inputs.option("config-file", &["CONFIG_FILE"]);
        let found = self.load_config(inputs, path, effects)?;
        let document = match &found {
            Found::Config(loaded) => loaded.document()?,
            Found::Unread(_) => &Value::Null,
        };
        let node_file = read_file(inputs, HAMI_NODE_CONFIG_PATH)
            .ok()
            .and_then(Result::ok);
        let node_document = node_file
            .as_ref()
            .and_then(|file| file.value.document().ok());
        let offer = hami_offer(document, node_document.unwrap_or(&Value::Null), self.node);

        if document.is_null() {
            let why = match &found {
                Found::Config(_) => "it has no configuration",
                Found::Unread(why) => why,
            };
            let claim = format!("splits each GPU {DEFAULT_HAMI_SPLIT} ways");
            effects.assume_resources([&offer.resource], &claim, why);
        }
        effects
            .basis
            .push("HAMi advertises each GPU deviceSplitCount times".into());
        effects.offers.push(offer);
        Ok(())
    }

    pub(super) fn run_rdma_plugin(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        let path = inputs.flag("config-file").unwrap_or(RDMA_CONFIG_PATH);
        effects.possible_resources.push("rdma/*".into());
        self.offer_pools(inputs, path, "rdma", effects, |file| {
            rdma_pools(file, self.node)
        })
    }

    pub(super) fn run_sriov_plugin(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        let path = inputs.flag("config-file").unwrap_or(SRIOV_CONFIG_PATH);
        let prefix = inputs.flag("resource-prefix").unwrap_or(SRIOV_PREFIX);
        effects.possible_resources.push(format!("{SRIOV_PREFIX}/*"));
        self.offer_pools(inputs, path, prefix, effects, |file| {
            sriov_pools(file, prefix, self.node)
        })
    }

    fn offer_pools(
        &self,
        inputs: ContainerInputs<'a>,
        path: &str,
        prefix: &str,
        effects: &mut PodEffects,
        read_pools: impl Fn(&Value) -> Result<Pools, String>,
    ) -> Result<(), Fault> {
        let loaded = match self.load_config(inputs, Some(path), effects)? {
            Found::Config(loaded) => loaded,
            Found::Unread(why) => {
                let fault = Fault::new(
                    why,
                    "Add the plugin's ConfigMap, or give the plugin a stand-in.",
                );
                effects.unknown_resources.push(Unknown {
                    // NVIDIA's Network Operator puts its adapters under the prefix of the GPUs.
                    exceptions: &NVIDIA_RESOURCES,
                    ..Unknown::new([format!("{prefix}/*")], fault)
                });
                return Ok(());
            }
        };
        let pools = read_pools(loaded.document()?).map_err(|error| loaded.fault(error))?;
        for resource in &pools.assumed {
            effects.assumptions.push(format!(
                "finds an adapter for {resource}; the node's `nics` do not tell"
            ));
        }
        effects.basis.extend(
            loaded
                .file
                .map(|file| format!("its pools are those in {file}")),
        );
        if pools.unknown.is_empty() && pools.offers.iter().all(|offer| offer.devices == 0) {
            effects
                .basis
                .push("none of them selects an adapter in the node's `nics`".into());
        }
        effects.offers.extend(pools.offers);
        effects.unknown_resources.extend(pools.unknown);
        Ok(())
    }
}
