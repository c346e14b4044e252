//! What some pods would do if their containers really ran.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{TaintEdit, WorkloadSet};
use crate::k8s::labels::Labels;

/// What it leaves at `None` stays as the catalogue has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub target: StandInTarget,
    /// Each resource, with its number of devices unless that is the node's number of GPUs.
    pub advertises: Option<BTreeMap<String, Option<u32>>>,
    /// How many times each device is advertised, as time-slicing has it.
    pub replicas: Option<u32>,
    pub dra_driver: Option<String>,
    pub labels: Option<Labels>,
    pub removes_labels: Vec<String>,
    pub removes_taints: Vec<TaintEdit>,
    pub behaves: Behaviour,
    /// `file:line`.
    pub location: String,
}

impl StandIn {
    pub fn changes_nodes(&self) -> bool {
        self.labels.is_some() || !self.removes_labels.is_empty() || !self.removes_taints.is_empty()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StandInTarget {
    Workloads(WorkloadSet),
    /// A glob on a container's image.
    Image(String),
}

/// Of several that apply to a pod, the last in this order wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Behaviour {
    #[default]
    Runs,
    /// It does its work and ends. A pod that may not end keeps running.
    Succeeds,
    Fails,
    HangsInInit,
}

impl Behaviour {
    pub const NAMED: [(&str, Self); 4] = [
        ("runs", Self::Runs),
        ("succeeds", Self::Succeeds),
        ("fails", Self::Fails),
        ("hangsInInit", Self::HangsInInit),
    ];

    /// Whether such a pod never gets to its work.
    pub fn is_broken(self) -> bool {
        self >= Self::Fails
    }
}
