//! Finds the old pods of DaemonSets that a diff replaces itself.
//!
//! By default an update replaces one pod at a time, which takes a large fleet hours. A diff only
//! needs its end, once the real controller has shown that it gets past the first pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::model::observation::Observation;

/// A rollout with no more nodes than this to go runs at its own pace.
pub const MAX_PACED_NODES: usize = 12;

/// The most old pods that each generation of a DaemonSet has been seen with.
#[derive(Default)]
pub struct Rollouts(BTreeMap<(String, i64), usize>);

impl Rollouts {
    /// Returns the old pods of the updates that have gone beyond their first batch. The controller
    /// does that only if the new pods of that batch have become available.
    pub fn take_remaining_pods(&mut self, objects: &Objects) -> Vec<Arc<Pod>> {
        let pods = Groups::new(objects.pods.values(), |pod| {
            Some(pod.metadata.controller()?.uid.as_str())
        });
        let mut remaining = Vec::new();
        for controller in objects.controllers.values() {
            let (meta, strategy) = (&controller.metadata, &controller.spec.update_strategy);
            if controller.kind != Kind::DaemonSet || strategy.name != "RollingUpdate" {
                continue;
            }
            let old = find_old_pods(objects, controller, pods.get(&meta.uid));
            let most = self
                .0
                .entry((meta.uid.clone(), meta.generation))
                .or_default();
            *most = old.len().max(*most);

            let limits = &strategy.rolling_update;
            let nodes = controller.status.desired_number_scheduled.max(*most);
            let batch = limits
                .max_unavailable
                .rounded_up(nodes)
                .max(limits.max_surge.rounded_up(nodes));
            if old.len() > MAX_PACED_NODES && *most - old.len() > batch.max(1) {
                *most = 0;
                remaining.extend(old);
            }
        }
        remaining
    }
}

/// Returns the old pods of each `OnDelete` DaemonSet that has any, by its ID.
pub fn find_deferred_pods(observation: &Observation) -> BTreeMap<&str, Vec<Arc<Pod>>> {
    let mut deferred: BTreeMap<&str, Vec<Arc<Pod>>> = BTreeMap::new();
    for workload in &observation.workloads {
        let controller = observation.objects.controllers.get(&workload.meta.uid);
        let is_on_delete = |own: &&Arc<Controller>| {
            own.kind == Kind::DaemonSet && own.spec.update_strategy.name == "OnDelete"
        };
        if let Some(daemon_set) = controller.filter(is_on_delete) {
            for pod in workload
                .current_pods()
                .filter(|pod| daemon_set.is_outdated(pod))
            {
                deferred.entry(&workload.id).or_default().push(pod.clone());
            }
        }
    }
    deferred
}

/// The controller deletes any other old pod at once, so that says nothing about the update.
fn find_old_pods(objects: &Objects, daemon_set: &Controller, pods: &[&Arc<Pod>]) -> Vec<Arc<Pod>> {
    let rules = PlacementRules::for_template(Kind::DaemonSet, &daemon_set.spec.template.spec);
    let may_stay = |pod: &Pod| {
        let node = pod.node().and_then(|name| objects.nodes.get(name));
        node.is_some_and(|node| rules.lets_stay(node))
    };
    let old = pods.iter().filter(|pod| {
        daemon_set.is_outdated(pod) && pod.is_active() && pod.is_ready() && may_stay(pod)
    });
    old.map(|pod| Arc::clone(pod)).collect()
}
