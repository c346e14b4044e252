//! Tells from a cluster's objects whether its controllers and scheduler have finished with them.
//!
//! It works out what each of them still has to do, so that a wait ends on evidence and never on quiet.

use std::sync::Arc;

use super::PROBE_LABEL;
use crate::k8s::capacity::{shortage, unpreemptable};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Meta, Objects, is_condition_true};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;

/// Where one object stands.
#[derive(Debug, PartialEq)]
pub enum State {
    Settled,
    /// Somebody has still to act.
    Waiting(&'static str),
    /// It lacks a pod, which is final only if the API server refuses to make one.
    MissingPod,
    /// Admission refused its binding, which is final only if it still does.
    Unbound,
    /// The scheduler refused it over something that the model can't confirm still holds.
    UnconfirmedUnschedulable,
}

/// Everything that is not plainly settled.
#[derive(Debug, Default)]
pub struct Progress {
    /// The first thing that is being waited for.
    pub waiting: Option<String>,
    pub missing_pods: Vec<Arc<Controller>>,
    pub unbound: Vec<Arc<Pod>>,
    /// The UIDs of the doubtful pods.
    pub unconfirmed_unschedulable: Vec<String>,
}

pub struct ProgressTracker<'a> {
    objects: &'a Objects,
    pods: Groups<'a, Pod>,
    neighbours: Groups<'a, Pod>,
    controllers: Groups<'a, Controller>,
    /// An eviction that is due within this many seconds is waited for.
    patience: i64,
    /// Tells by its UID a pod that need not start, or a Job that need not replace its failed pods.
    is_given_up: &'a dyn Fn(&str) -> bool,
}

impl<'a> ProgressTracker<'a> {
    pub fn new(objects: &'a Objects, patience: std::time::Duration) -> Self {
        let (pods, neighbours) = (objects.pods_by_owner(), objects.pods_by_node());
        let patience = patience.as_secs().try_into().unwrap_or(i64::MAX);
        Self {
            objects,
            pods,
            neighbours,
            controllers: objects.controllers_by_owner(),
            patience,
            is_given_up: &|_| false,
        }
    }

    pub fn giving_up_on(self, is_given_up: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            is_given_up,
            ..self
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress_of(|_| true)
    }

    /// That of the controllers and pods that matter.
    pub fn progress_of(&self, matters: impl Fn(&Meta) -> bool) -> Progress {
        let waiting = |what: &str, kind: Kind, meta: &Meta| Progress {
            waiting: Some(format!(
                "{what} {}/{}/{}",
                meta.namespace,
                kind.singular(),
                meta.name
            )),
            ..Progress::default()
        };
        let mut progress = Progress::default();
        for controller in self
            .objects
            .controllers
            .values()
            .filter(|own| matters(&own.metadata))
        {
            match self.controller(controller) {
                State::Waiting(what) => {
                    return waiting(what, controller.kind, &controller.metadata);
                }
                State::MissingPod => progress.missing_pods.push(controller.clone()),
                _ => {}
            }
        }
        for pod in
            self.objects.pods.values().filter(|pod| {
                matters(&pod.metadata) && !pod.metadata.labels.contains_key(PROBE_LABEL)
            })
        {
            match self.pod(pod) {
                State::Waiting(what) => return waiting(what, Kind::Pod, &pod.metadata),
                State::Unbound => progress.unbound.push(pod.clone()),
                State::UnconfirmedUnschedulable => progress
                    .unconfirmed_unschedulable
                    .push(pod.metadata.uid.clone()),
                _ => {}
            }
        }
        progress
    }

    fn controller(&self, controller: &Controller) -> State {
        let (meta, status) = (&controller.metadata, &controller.status);
        if meta.is_being_deleted() {
            return if meta.foreign_finalizer().is_some() {
                State::Settled
            } else {
                State::Waiting("the deletion of")
            };
        }
        if self.is_orphan(meta) {
            return State::Waiting("the garbage collector to delete");
        }
        let is_seen = match controller.kind {
            Kind::Job if controller.spec.suspend => {
                is_condition_true(&status.conditions, "Suspended") || controller.has_finished()
            }
            Kind::Job => status.start_time.is_some(),
            _ => status.observed_generation >= meta.generation,
        };
        let active: Vec<&Arc<Pod>> = self
            .pods
            .of(&meta.uid)
            .iter()
            .copied()
            .filter(|pod| pod.is_active())
            .collect();
        match controller.kind {
            // The controller leaves `observedGeneration` behind when it can't create the ReplicaSet.
            _ if controller.lacks_its_replica_set() => State::MissingPod,
            _ if !is_seen => State::Waiting("the controller manager to look at"),
            Kind::DaemonSet => self.daemon_set(controller, &active),
            Kind::Deployment => self.deployment(controller),
            Kind::StatefulSet => stateful_set(controller, &active),
            Kind::Job
                if (self.is_given_up)(&meta.uid)
                    && self
                        .pods
                        .of(&meta.uid)
                        .iter()
                        .any(|pod| pod.status.phase == "Failed") =>
            {
                State::Settled
            }
            _ => replicas(controller, &active),
        }
    }

    fn daemon_set(&self, set: &Controller, active: &[&Arc<Pod>]) -> State {
        let rules = PlacementRules::of_template(Kind::DaemonSet, &set.spec.template.spec);
        let may_stay = |pod: &&Arc<Pod>| {
            let node = pod.target().and_then(|name| self.objects.nodes.get(name));
            node.is_some_and(|node| rules.selects(node) && !rules.is_evicted_from(node, 0))
        };
        if !active.iter().all(may_stay) {
            return State::Waiting("the controller manager to remove a pod of");
        }
        let by_node = Groups::new(active.iter().copied(), Pod::target);
        let wanted = self
            .objects
            .nodes
            .values()
            .filter(|node| rules.allows(node));
        let wanted: Vec<&[&Arc<Pod>]> =
            wanted.map(|node| by_node.of(&node.metadata.name)).collect();
        let lacking = wanted.iter().filter(|pods| pods.is_empty()).count();
        let status = &set.status;
        if (
            status.desired_number_scheduled,
            status.current_number_scheduled,
        ) != (wanted.len(), wanted.len() - lacking)
        {
            return State::Waiting("the controller manager to count the nodes of");
        }
        let strategy = &set.spec.update_strategy;
        if strategy.name == "RollingUpdate"
            && status.updated_number_scheduled < status.current_number_scheduled
        {
            let newest = set.metadata.annotations.template_generation.as_ref();
            let unready = wanted
                .iter()
                .flat_map(|pods| pods.iter())
                .filter(|pod| !pod.is_ready());
            let (new, old): (Vec<&&Arc<Pod>>, Vec<_>) = unready
                .partition(|pod| pod.metadata.labels.get("pod-template-generation") == newest);
            let surge = strategy.rolling_update.max_surge.rounded_up(wanted.len());
            let budget = strategy
                .rolling_update
                .max_unavailable
                .rounded_up(wanted.len())
                .max(surge)
                .max(1);
            if !old.is_empty() || lacking + new.len() < budget {
                return if surge > 0 {
                    State::MissingPod
                } else {
                    State::Waiting("the rolling update of")
                };
            }
        }
        if lacking > 0 {
            State::MissingPod
        } else {
            State::Settled
        }
    }

    /// Its ReplicaSets are assessed by themselves, so this asks only if it will scale them further.
    fn deployment(&self, deployment: &Controller) -> State {
        if deployment.spec.paused {
            return State::Settled;
        }
        let sets = self.controllers.of(&deployment.metadata.uid);
        let is_newest = |set: &&&Arc<Controller>| {
            set.metadata.annotations.rollout == deployment.metadata.annotations.rollout
        };
        let Some(newest) = sets.iter().find(is_newest) else {
            return State::Waiting("the controller manager to make the ReplicaSet of");
        };
        let (wanted, new) = (deployment.wanted_pods(), newest.wanted_pods());
        let total: usize = sets.iter().map(|set| set.wanted_pods()).sum();
        let ready = self
            .pods
            .of(&newest.metadata.uid)
            .iter()
            .filter(|pod| pod.is_active() && pod.is_ready())
            .count();
        let (strategy, limits) = (
            &deployment.spec.update_strategy,
            &deployment.spec.update_strategy.rolling_update,
        );
        let surge = limits.max_surge.rounded_up(wanted);
        let unavailable = limits
            .max_unavailable
            .rounded_down(wanted)
            .max(usize::from(surge == 0));
        let can_grow = new < wanted && total < wanted + surge;
        let can_shrink = total > new && total + unavailable > wanted + new.saturating_sub(ready);
        let is_complete = new == wanted && total == wanted;
        let is_stalled =
            strategy.name == "RollingUpdate" && new <= wanted && !can_grow && !can_shrink;
        if is_complete || is_stalled {
            State::Settled
        } else {
            State::Waiting("the rollout of")
        }
    }

    pub fn pod(&self, pod: &Pod) -> State {
        let node = pod.node().map(|name| self.objects.nodes.get(name));
        match node {
            _ if pod.metadata.is_being_deleted() => {
                let is_held = pod.metadata.foreign_finalizer().is_some() && !pod.is_running();
                if is_held {
                    State::Settled
                } else {
                    State::Waiting("the deletion of")
                }
            }
            _ if self.is_orphan(&pod.metadata) => State::Waiting("the garbage collector to delete"),
            _ if pod.has_ended() => State::Settled,
            Some(None) if pod.is_running() => State::Waiting("the removal, with its node, of"),
            Some(None) => State::Settled,
            Some(Some(node))
                if PlacementRules::of_pod(&pod.spec).is_evicted_from(node, self.patience) =>
            {
                State::Waiting("the eviction of")
            }
            Some(Some(_)) if pod.is_running() || pod.stuck_container().is_some() => State::Settled,
            Some(Some(_)) if (self.is_given_up)(&pod.metadata.uid) => State::Settled,
            Some(Some(_)) => State::Waiting("the kubelet to start"),
            None => self.unbound(pod),
        }
    }

    fn unbound(&self, pod: &Pod) -> State {
        if !pod.spec.scheduling_gates.is_empty() || pod.spec.foreign_scheduler().is_some() {
            return State::Settled;
        }
        if pod.binding_refusal().is_some() {
            return State::Unbound;
        }
        if pod
            .condition("PodScheduled")
            .is_none_or(|condition| condition.reason != "Unschedulable")
        {
            return State::Waiting("the scheduler to look at");
        }
        let rules = PlacementRules::of_pod(&pod.spec);
        let candidates: Vec<_> = match pod.target() {
            Some(name) => self.objects.nodes.get(name).into_iter().collect(),
            None => self.objects.nodes.values().collect(),
        };
        let could_fit = candidates
            .into_iter()
            .filter(|node| rules.allows(node))
            .any(|node| {
                shortage(
                    &pod.spec,
                    node,
                    &unpreemptable(&pod.spec, self.neighbours.of(&node.metadata.name)),
                )
                .is_none()
            });
        if !could_fit {
            State::Settled
        } else if pod.status.nominated_node_name.is_none() && self.is_beyond_the_model(pod) {
            State::UnconfirmedUnschedulable
        } else {
            State::Waiting("the scheduler to place")
        }
    }

    fn is_beyond_the_model(&self, pod: &Pod) -> bool {
        let spec = &pod.spec;
        spec.affinity.pod_affinity.is_some()
            || !spec.topology_spread_constraints.is_empty()
            || !spec.resource_claims.is_empty()
            || spec.volumes.iter().any(|volume| {
                volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
            })
            || self
                .objects
                .pods
                .values()
                .any(|any| any.spec.affinity.pod_anti_affinity.is_some())
    }

    fn is_orphan(&self, meta: &Meta) -> bool {
        let is_gone = |owner: &crate::k8s::objects::Owner| {
            let is_watched = Kind::of_workload(&owner.api_version, &owner.kind)
                .is_some_and(|kind| kind != Kind::Pod);
            is_watched && !self.objects.controllers.contains_key(&owner.uid)
        };
        !meta.owner_references.is_empty() && meta.owner_references.iter().all(is_gone)
    }
}

fn stateful_set(set: &Controller, active: &[&Arc<Pod>]) -> State {
    let is_held_up = active.iter().any(|pod| !pod.is_ready());
    let strategy = &set.spec.update_strategy;
    let due = set
        .wanted_pods()
        .saturating_sub(strategy.rolling_update.partition);
    match replicas(set, active) {
        _ if is_held_up && set.spec.pod_management_policy != "Parallel" => State::Settled,
        State::Settled
            if !is_held_up
                && strategy.name == "RollingUpdate"
                && set.status.updated_replicas < due =>
        {
            State::Waiting("the rolling update of")
        }
        state => state,
    }
}

fn replicas(controller: &Controller, active: &[&Arc<Pod>]) -> State {
    match active.len().cmp(&controller.wanted_pods()) {
        std::cmp::Ordering::Less => State::MissingPod,
        std::cmp::Ordering::Equal => State::Settled,
        std::cmp::Ordering::Greater => State::Waiting("the controller manager to remove a pod of"),
    }
}

#[cfg(test)]
mod tests;
