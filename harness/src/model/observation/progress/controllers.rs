//! Tells whether the controller manager has finished with a workload controller.
//!
//! Each function repeats just enough of one controller's logic to tell whether it will act again.
//! A rollout that is stuck behind pods that are not Ready counts as settled.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ProgressTracker, SettleState};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, is_condition_true};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;

impl ProgressTracker<'_> {
    pub(super) fn controller_state(&self, controller: &Controller) -> SettleState {
        let meta = &controller.metadata;
        if meta.is_being_deleted() {
            // Kubernetes will never remove a third party's finalizer, so waiting would not help.
            if meta.foreign_finalizer().is_some() {
                return SettleState::Settled;
            }
            return SettleState::Waiting("the deletion of");
        }
        if self.is_orphan(meta) {
            return SettleState::Waiting("the garbage collector to delete");
        }
        // This comes before the next test, because the Deployment controller does not update
        // `observedGeneration` when it can't create the ReplicaSet.
        if controller.failed_to_create_replica_set() {
            return SettleState::MissingPod;
        }
        if controller.kind == Kind::CronJob || controller.foreign_manager().is_some() {
            return SettleState::Settled;
        }
        if controller.has_finished() && controller.spec.ttl_seconds_after_finished == Some(0) {
            return SettleState::Waiting("the deletion of");
        }

        let active_pods: Vec<&Arc<Pod>> = self
            .pods_by_owner
            .get(&meta.uid)
            .iter()
            .copied()
            .filter(|pod| pod.is_active())
            .collect();
        if !has_been_observed(controller) {
            // A StatefulSet's controller writes no status as long as it can't create a pod.
            let lacks_pod = controller.kind == Kind::StatefulSet
                && self.stateful_set_state(controller, &active_pods) == SettleState::MissingPod;
            return if lacks_pod {
                SettleState::MissingPod
            } else {
                SettleState::Waiting("the controller manager to look at")
            };
        }

        match controller.kind {
            Kind::DaemonSet => self.daemon_set_state(controller, &active_pods),
            _ if self.loops_of(&meta.uid).next().is_some() => SettleState::Settled,
            Kind::Deployment => self.deployment_state(controller),
            Kind::StatefulSet => self.stateful_set_state(controller, &active_pods),
            Kind::Job if self.has_failed_as_expected(controller) => SettleState::Settled,
            _ => replica_count_state(controller, &active_pods),
        }
    }

    /// Whether the controller will count `pod` as available before the timeout. A rollout that waits
    /// longer than that for its `minReadySeconds` is as good as stalled.
    fn becomes_available(&self, controller: &Controller, pod: &Pod) -> bool {
        let delay = controller.spec.min_ready_seconds;
        pod.is_ready() && (delay == 0 || delay < self.timeout_seconds.unsigned_abs())
    }

    /// Returns whether a Job that has been given up on has a failed pod.
    fn has_failed_as_expected(&self, job: &Controller) -> bool {
        let uid = job.metadata.uid.as_str();
        let pods = self.pods_by_owner.get(uid);
        (self.is_given_up)(uid) && pods.iter().any(|pod| pod.has_failed())
    }

    fn daemon_set_state(&self, daemon_set: &Controller, active_pods: &[&Arc<Pod>]) -> SettleState {
        let rules = PlacementRules::for_template(Kind::DaemonSet, &daemon_set.spec.template.spec);
        let may_all_stay = active_pods.iter().all(|pod| {
            let node = pod
                .target_node()
                .and_then(|name| self.objects.nodes.get(name));
            node.is_some_and(|node| rules.lets_stay(node))
        });
        if !may_all_stay {
            return SettleState::Waiting("the controller manager to remove a pod of");
        }

        let looping_nodes: BTreeSet<&String> = self
            .loops_of(&daemon_set.metadata.uid)
            .flat_map(|pod_loop| &pod_loop.nodes)
            .collect();
        let pods_by_target = Groups::new(active_pods.iter().copied(), Pod::target_node);
        let mut pods_per_eligible_node: Vec<&[&Arc<Pod>]> = Vec::new();
        let mut stranded_pods: Vec<&Arc<Pod>> = Vec::new();
        let mut empty_nodes = 0;
        for (name, node) in &self.objects.nodes {
            let pods = pods_by_target.get(name);
            if !rules.allows(node) {
                stranded_pods.extend(pods.iter().filter(|pod| daemon_set.is_outdated(pod)));
            } else if looping_nodes.contains(name) {
                pods_per_eligible_node.push(&[]);
            } else {
                pods_per_eligible_node.push(pods);
                empty_nodes += usize::from(pods.is_empty());
            }
        }

        let status = &daemon_set.status;
        let eligible_nodes = pods_per_eligible_node.len();
        let has_counted_pods = status.current_number_scheduled == eligible_nodes - empty_nodes;
        if status.desired_number_scheduled != eligible_nodes
            || (!has_counted_pods && looping_nodes.is_empty())
        {
            return SettleState::Waiting("the controller manager to count the nodes of");
        }

        if let Some(state) =
            rolling_update_state(daemon_set, &pods_per_eligible_node, &stranded_pods, |pod| {
                self.becomes_available(daemon_set, pod)
            })
        {
            return state;
        }
        if empty_nodes > 0 {
            SettleState::MissingPod
        } else {
            SettleState::Settled
        }
    }

    fn stateful_set_state(
        &self,
        stateful_set: &Controller,
        active_pods: &[&Arc<Pod>],
    ) -> SettleState {
        // Unless its policy is `Parallel`, a StatefulSet does nothing until all its pods are Ready.
        let are_all_ready = active_pods
            .iter()
            .all(|pod| self.becomes_available(stateful_set, pod));
        if !are_all_ready && stateful_set.spec.pod_management_policy != "Parallel" {
            return SettleState::Settled;
        }

        let state = replica_count_state(stateful_set, active_pods);
        let strategy = &stateful_set.spec.update_strategy;
        let pods_to_update = stateful_set
            .wanted_pods()
            .saturating_sub(strategy.rolling_update.partition);
        let is_updating = strategy.name == "RollingUpdate"
            && stateful_set.status.updated_replicas < pods_to_update;
        if state == SettleState::Settled && are_all_ready && is_updating {
            return SettleState::Waiting("the rolling update of");
        }
        state
    }

    /// A Deployment's ReplicaSets have their own states, so this only asks whether the Deployment
    /// will scale them further.
    fn deployment_state(&self, deployment: &Controller) -> SettleState {
        if deployment.spec.paused {
            return SettleState::Settled;
        }

        let replica_sets = self.controllers_by_owner.get(&deployment.metadata.uid);
        let revision = &deployment.metadata.annotations.deployment_revision;
        let Some(newest) = replica_sets
            .iter()
            .find(|replica_set| replica_set.metadata.annotations.deployment_revision == *revision)
        else {
            return SettleState::Waiting("the controller manager to make the ReplicaSet of");
        };

        let desired = deployment.wanted_pods();
        let updated = newest.wanted_pods();
        let total: usize = replica_sets
            .iter()
            .map(|replica_set| replica_set.wanted_pods())
            .sum();
        if updated == desired && total == desired {
            return SettleState::Settled;
        }

        let strategy = &deployment.spec.update_strategy;
        let max_surge = strategy.rolling_update.max_surge.rounded_up(desired);
        let mut max_unavailable = strategy
            .rolling_update
            .max_unavailable
            .rounded_down(desired);
        // Kubernetes allows one unavailable pod if both limits are zero, so that it can proceed.
        if max_surge == 0 && max_unavailable == 0 {
            max_unavailable = 1;
        }

        let updated_ready = self
            .pods_by_owner
            .get(&newest.metadata.uid)
            .iter()
            .filter(|pod| pod.is_active() && self.becomes_available(deployment, pod))
            .count();
        let updated_unready = updated.saturating_sub(updated_ready);
        let can_scale_up = updated < desired && total < desired + max_surge;
        let can_scale_down = total > updated && total + max_unavailable > desired + updated_unready;

        let is_stalled = strategy.name == "RollingUpdate"
            && updated <= desired
            && !can_scale_up
            && !can_scale_down;
        if is_stalled {
            SettleState::Settled
        } else {
            SettleState::Waiting("the rollout of")
        }
    }
}

/// Returns whether the controller manager has seen the controller's current spec.
fn has_been_observed(controller: &Controller) -> bool {
    let status = &controller.status;
    // A Job has no `observedGeneration`.
    match controller.kind {
        Kind::Job if controller.spec.suspend => {
            is_condition_true(&status.conditions, "Suspended") || controller.has_finished()
        }
        Kind::Job => status.start_time.is_some(),
        _ => status.observed_generation >= controller.metadata.generation,
    }
}

/// Returns the state of a DaemonSet whose rolling update can take another step. Returns `None` if
/// there is no such update, or if it is stalled.
///
/// `stranded_pods` are old pods on nodes that the new template excludes. The update deletes them
/// too, although the DaemonSet's status does not count them.
fn rolling_update_state(
    daemon_set: &Controller,
    pods_per_eligible_node: &[&[&Arc<Pod>]],
    stranded_pods: &[&Arc<Pod>],
    is_available: impl Fn(&Pod) -> bool,
) -> Option<SettleState> {
    let strategy = &daemon_set.spec.update_strategy;
    let status = &daemon_set.status;
    let has_old_pods = status.updated_number_scheduled < status.current_number_scheduled;
    if strategy.name != "RollingUpdate" || (!has_old_pods && stranded_pods.is_empty()) {
        return None;
    }

    let mut unavailable = 0;
    let mut has_unready_old_pod = false;
    for pods in pods_per_eligible_node {
        if pods.is_empty() {
            unavailable += 1;
        }
        for pod in pods.iter().filter(|pod| !is_available(pod)) {
            if daemon_set.is_outdated(pod) {
                has_unready_old_pod = true;
            } else {
                unavailable += 1;
            }
        }
    }

    let eligible_nodes = pods_per_eligible_node.len();
    let limits = &strategy.rolling_update;
    let max_surge = limits.max_surge.rounded_up(eligible_nodes);
    let max_unavailable = limits.max_unavailable.rounded_up(eligible_nodes);
    let budget = max_unavailable.max(max_surge).max(1);

    // The controller replaces an old pod that is not Ready whatever the budget.
    let can_proceed = has_unready_old_pod || unavailable < budget;
    let can_delete_stranded_pod = if max_surge > 0 {
        // With a surge, such a pod goes only while more nodes have a Ready pod than should have one.
        let has_ready_pod = |pods: &&&[&Arc<Pod>]| pods.iter().any(|pod| pod.is_ready());
        let ready_nodes = pods_per_eligible_node.iter().filter(has_ready_pod).count();
        ready_nodes + stranded_pods.len() > eligible_nodes
    } else {
        unavailable < budget
    };

    if stranded_pods
        .iter()
        .any(|pod| can_delete_stranded_pod || !is_available(pod))
    {
        Some(SettleState::Waiting("the rolling update of"))
    } else if !can_proceed || !has_old_pods {
        None
    } else if max_surge > 0 {
        // With a surge, the next step is to create a pod, which the API server may refuse.
        Some(SettleState::MissingPod)
    } else {
        Some(SettleState::Waiting("the rolling update of"))
    }
}

/// Compares the number of active pods with the number that the controller wants.
fn replica_count_state(controller: &Controller, active_pods: &[&Arc<Pod>]) -> SettleState {
    match active_pods.len().cmp(&controller.wanted_pods()) {
        Ordering::Less => SettleState::MissingPod,
        Ordering::Equal => SettleState::Settled,
        Ordering::Greater => SettleState::Waiting("the controller manager to remove a pod of"),
    }
}
