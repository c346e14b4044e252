//! A cluster as a plain value, which is all that judging sees. Only `live` talks to a cluster.

mod advertisers;
pub mod live;
mod progress;
mod select;
#[cfg(test)]
pub mod sketch;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use advertisers::{Advertisement, Plugins, catalogue_resources};
pub use select::Unmatched;
pub use workload::Workload;

use crate::kubernetes::objects::Objects;
use crate::plan::Inventory;

/// Marks the pods with which Landfall asks the cluster a question. They are not workloads.
const PROBE_LABEL: &str = "landfall/probe";

#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub objects: Objects,
    pub inventory: Arc<Inventory>,
    /// In the order of their IDs.
    pub workloads: Vec<Workload>,
    /// How the probes of `allocates` checks fared, by resource and node.
    pub allocations: BTreeMap<(String, String), Allocation>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Allocation {
    Ran,
    Unschedulable(String),
    Failed(String),
}

impl Observation {
    pub fn new(objects: Objects, inventory: Arc<Inventory>) -> Self {
        Self { workloads: workload::all_in(&objects), objects, inventory, allocations: BTreeMap::new() }
    }

    /// The group that a node was declared in, or else its own name.
    pub fn group_of<'a>(&'a self, node: &'a str) -> &'a str {
        self.inventory.nodes.get(node).map_or(node, |plan| &plan.group)
    }
}
