//! The config file in which Landfall tells the agent which node its container acts as.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};

use super::plugin::FakePlugin;
use super::{HOME, Launcher, NODE_FOLDER};
use crate::cluster::client::api::Api;
use crate::model::hardware::Offer;
use crate::model::observation::device_id_style;
use crate::model::plan::{Inventory, NodePlan, StandIn, Vendor};
use crate::util::error::{Context, Result};

/// The parts of a node's plan and of the case's inventory that the agent needs.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentConfig {
    /// The node's name.
    name: String,
    /// The IP address of the node's container.
    pub address: String,
    gpus: u32,
    vendor: Vendor,
    /// The number of devices of each resource that the host advertises outside any pod.
    host_services: BTreeMap<String, u32>,
    stand_ins: Vec<StandIn>,
    real_images: Vec<String>,
    /// The image that stand-ins run in. Every node has it, so nothing is pulled.
    pub pause_image: String,
    /// How a stand-in starts the agent.
    pub launcher: Launcher,
}

impl AgentConfig {
    pub fn new(
        node: &NodePlan,
        address: &str,
        inventory: &Inventory,
        pause_image: &str,
        launcher: &Launcher,
    ) -> Self {
        Self {
            name: node.name.clone(),
            address: address.into(),
            gpus: node.gpus,
            vendor: node.vendor,
            host_services: node.host_services.clone(),
            stand_ins: inventory.stand_ins.clone(),
            real_images: inventory.real_images.clone(),
            pause_image: pause_image.into(),
            launcher: launcher.clone(),
        }
    }

    /// Reads the config that Landfall wrote when it started the node.
    pub fn read() -> Result<Self> {
        let context = "reading the node's brief";
        let text = fs::read_to_string(format!("{NODE_FOLDER}/brief.json")).context(context)?;
        serde_json::from_str(&text).context(context)
    }

    /// Makes a client with the rights of the cluster's administrator.
    pub async fn connect() -> Result<Api> {
        let path = format!("{HOME}/upstream.kubeconfig");
        let kubeconfig = fs::read_to_string(path).context("reading the kubeconfig")?;
        Api::from_local_kubeconfig(&kubeconfig).await
    }

    /// Returns the node's plan. Only its name and its GPUs are filled in.
    pub fn node_plan(&self) -> NodePlan {
        NodePlan {
            name: self.name.clone(),
            gpus: self.gpus,
            vendor: self.vendor,
            ..NodePlan::default()
        }
    }

    /// Returns the case's inventory. Only its stand-ins and real images are filled in.
    pub fn inventory(&self) -> Inventory {
        Inventory {
            stand_ins: self.stand_ins.clone(),
            real_images: self.real_images.clone(),
            ..Inventory::default()
        }
    }

    /// Returns a fake plugin for each resource that the host advertises.
    pub fn host_plugins(&self) -> Vec<FakePlugin> {
        let id_pattern = device_id_style(None, self.vendor);
        self.host_services
            .iter()
            .map(|(resource, count)| {
                FakePlugin::new(Offer::new(resource, *count), id_pattern, &self.name, None)
            })
            .collect()
    }
}
