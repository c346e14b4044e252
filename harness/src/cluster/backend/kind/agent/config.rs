//! What Landfall tells the agent about the node that its worker plays.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plugin::Offer;
use super::{Launcher, NODE_FOLDER};
use crate::model::observation::device_id_style;
use crate::model::plan::{Inventory, NodePlan, StandIn, Vendor};
use crate::util::error::{Context, Result};

#[derive(Debug, Serialize, Deserialize)]
pub struct AgentConfig {
    name: String,
    gpus: u32,
    vendor: Vendor,
    host_services: BTreeMap<String, u32>,
    stand_ins: Vec<StandIn>,
    real_images: Vec<String>,
    /// An image that every node has, and that stand-ins run in.
    pub pause_image: String,
    pub launcher: Launcher,
}

impl AgentConfig {
    pub fn new(
        node: &NodePlan,
        inventory: &Inventory,
        pause_image: &str,
        launcher: &Launcher,
    ) -> Self {
        Self {
            name: node.name.clone(),
            gpus: node.gpus,
            vendor: node.vendor,
            host_services: node.host_services.clone(),
            stand_ins: inventory.stand_ins.clone(),
            real_images: inventory.real_images.clone(),
            pause_image: pause_image.into(),
            launcher: launcher.clone(),
        }
    }

    pub fn read() -> Result<Self> {
        let text = std::fs::read_to_string(format!("{NODE_FOLDER}/brief.json"))
            .context("reading the node's brief")?;
        serde_json::from_str(&text).context("reading the node's brief")
    }

    pub fn node(&self) -> NodePlan {
        NodePlan {
            name: self.name.clone(),
            gpus: self.gpus,
            vendor: self.vendor,
            ..NodePlan::default()
        }
    }

    pub fn inventory(&self) -> Inventory {
        Inventory {
            stand_ins: self.stand_ins.clone(),
            real_images: self.real_images.clone(),
            ..Inventory::default()
        }
    }

    pub fn host_services(&self) -> Vec<Offer> {
        let style = device_id_style(None, self.vendor);
        self.host_services
            .iter()
            .map(|(resource, count)| Offer::new(resource, style, &self.name, *count, None))
            .collect()
    }
}
