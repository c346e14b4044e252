//! What checks need to know about the time before their `expect` step, which no list would show.

use std::collections::BTreeSet;

use crate::cluster::watch::ClusterCache;
use crate::model::judge::{self, Failure};
use crate::model::observation::{Observation, PodDisruption, Workload};
use crate::model::plan::{Case, StandIn};

pub struct History<'a> {
    /// The workloads at the last `expect`.
    earlier_workloads: Vec<Workload>,
    /// The pods that were deleted, evicted or preempted since then.
    disruptions: Vec<PodDisruption>,
    /// The IDs of the workloads that had a pod before then.
    workloads_with_pods: BTreeSet<String>,
    /// The stand-ins that have covered no workload so far.
    unused_stand_ins: Vec<&'a StandIn>,
}

impl<'a> History<'a> {
    pub fn new(case: &'a Case) -> Self {
        Self {
            earlier_workloads: Vec::new(),
            disruptions: Vec::new(),
            workloads_with_pods: BTreeSet::new(),
            unused_stand_ins: case.stand_ins.iter().collect(),
        }
    }

    /// Adds everything that has happened since the last `expect` to `observation`.
    pub fn add_to(&mut self, observation: &mut Observation, cache: &ClusterCache) {
        self.disruptions.extend(cache.take_disruptions());
        observation.disruptions.clone_from(&self.disruptions);
        observation
            .workloads_with_pods
            .clone_from(&self.workloads_with_pods);
        observation
            .earlier_workloads
            .clone_from(&self.earlier_workloads);
    }

    /// Makes `observation` the one that the next `expect` compares with.
    pub fn start_from(&mut self, observation: &Observation) {
        for workload in &observation.workloads {
            if observation.has_ever_had_pod(workload) {
                self.workloads_with_pods.insert(workload.id.clone());
            }
        }
        self.earlier_workloads.clone_from(&observation.workloads);
        self.disruptions.clear();
    }

    pub fn mark_stand_ins_used_in(&mut self, observation: &Observation) {
        self.unused_stand_ins
            .retain(|stand_in| judge::unused_stand_in(observation, stand_in).is_some());
    }

    /// Returns a failure for each stand-in that has never covered a workload.
    pub fn unused_stand_ins(&self, observation: &Observation) -> Vec<Failure> {
        self.unused_stand_ins
            .iter()
            .filter_map(|stand_in| judge::unused_stand_in(observation, stand_in))
            .collect()
    }
}
