//! Stand-ins, with which a scenario says what some pods would do if their containers really ran.
//!
//! This module only holds what the scenario says. `model::observation` combines it with the
//! catalogue of well-known images.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{TaintEdit, WorkloadSet};
use crate::k8s::labels::Labels;

/// A description of what some pods do. A field that is `None` stays as the catalogue has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StandIn {
    pub target: StandInTarget,
    /// The resources that the pods advertise, each with its number of devices. A number of `None`
    /// means one device for each of the node's GPUs.
    pub advertises: Option<BTreeMap<String, Option<u32>>>,
    /// How many times each device is advertised, as with time-slicing.
    pub replicas: Option<u32>,
    /// The name of the DRA driver that the pods run.
    pub dra_driver: Option<String>,
    /// The labels that the pods add to their nodes.
    pub labels: Option<Labels>,
    pub removes_labels: Vec<String>,
    pub removes_taints: Vec<TaintEdit>,
    pub behaves: Behaviour,
    /// Where the stand-in was written, as `file:line`.
    pub location: String,
}

impl StandIn {
    /// Returns whether the stand-in adds or removes a node's labels, or removes its taints.
    pub fn changes_nodes(&self) -> bool {
        self.labels.is_some() || !self.removes_labels.is_empty() || !self.removes_taints.is_empty()
    }
}

/// The pods that a stand-in applies to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum StandInTarget {
    /// The pods of these workloads.
    Workloads(WorkloadSet),
    /// The pods that have a container whose image matches this glob.
    Image(String),
}

/// How a pod's containers behave.
///
/// The order of the variants matters: if several stand-ins apply to a pod, the last variant wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Behaviour {
    /// The pod does its work and keeps running.
    #[default]
    Runs,
    /// The pod does its work and ends. If its restart policy does not let it end, it keeps running.
    Succeeds,
    /// The pod fails without doing its work.
    Fails,
    /// The pod never gets past its initialisation.
    HangsInInit,
}

impl Behaviour {
    /// Each behaviour, with the name that scenarios use for it.
    pub const NAMED: [(&str, Self); 4] = [
        ("runs", Self::Runs),
        ("succeeds", Self::Succeeds),
        ("fails", Self::Fails),
        ("hangsInInit", Self::HangsInInit),
    ];

    /// Returns whether a pod that behaves like this never does its work.
    pub fn is_broken(self) -> bool {
        matches!(self, Self::Fails | Self::HangsInInit)
    }
}
