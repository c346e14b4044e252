//! Tells from a cluster's objects whether its controllers and scheduler have finished with them.
//!
//! For each object, this module works out what Kubernetes still has to do. A wait can therefore
//! end on evidence that the work is done, and never merely because the cluster has gone quiet.

mod controllers;
mod pods;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use super::Workload;
use super::loops::{PodLoop, find_loops};
use crate::k8s::admission::PROBE_LABEL;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Meta, Objects};
use crate::k8s::pod::Pod;

/// How far Kubernetes has got with one controller or pod.
#[derive(Debug, PartialEq)]
pub enum SettleState {
    /// Nothing more is expected to happen to the object.
    Settled,
    /// Some component has still to act. The text fits between "waiting for" and the object's ID.
    Waiting(&'static str),
    /// The controller lacks a pod. That is final only if the API server refuses to create one.
    MissingPod,
    /// Admission refused the pod's binding. That is final only if admission still refuses it.
    Unbound,
    /// The scheduler refused the pod, for a reason that the placement model can't confirm still
    /// holds.
    UnconfirmedUnschedulable,
    /// The scheduler's last attempt ended in an error. That is final only if the next one does too.
    SchedulerError,
    /// The scheduler has not looked at the pod. That is final only if a ResourceClaim is missing.
    MayLackClaim,
}

/// The objects in a cluster that are not clearly settled.
#[derive(Debug, Default)]
pub struct Progress {
    /// The first thing that is being waited for. If there is one, the lists are left empty.
    pub waiting: Option<String>,
    /// The controllers that lack a pod.
    pub missing_pods: Vec<Arc<Controller>>,
    /// The pods whose binding admission has refused.
    pub unbound: Vec<Arc<Pod>>,
    /// The UIDs of the unschedulable pods for which the placement model finds a node.
    pub unconfirmed_unschedulable: Vec<String>,
    /// The pods whose last attempt at scheduling ended in an error.
    pub scheduler_errors: Vec<Arc<Pod>>,
    /// The pods with ResourceClaims that the scheduler has not looked at.
    pub may_lack_claims: Vec<Arc<Pod>>,
}

impl Progress {
    fn waiting_for(action: &str, kind: Kind, meta: &Meta) -> Self {
        let id = Workload::format_id(&meta.namespace, kind, &meta.name);
        Self {
            waiting: Some(format!("{action} {id}")),
            ..Self::default()
        }
    }
}

/// Works out the [`Progress`] of a cluster from its objects at one moment.
pub struct ProgressTracker<'a> {
    objects: &'a Objects,
    pods_by_owner: Groups<'a, Pod>,
    pods_by_node: Groups<'a, Pod>,
    controllers_by_owner: Groups<'a, Controller>,
    loops: Vec<PodLoop>,
    /// An eviction is waited for only if it will happen within this many seconds.
    timeout_seconds: i64,
    /// Tells from its UID that a pod need not start, or that a Job need not replace failed pods.
    is_given_up: &'a dyn Fn(&str) -> bool,
}

impl<'a> ProgressTracker<'a> {
    /// Makes a tracker. An eviction that will happen within `timeout` counts as unfinished work.
    pub fn new(objects: &'a Objects, timeout: Duration) -> Self {
        Self {
            objects,
            pods_by_owner: objects.pods_by_owner(),
            pods_by_node: objects.pods_by_node(),
            controllers_by_owner: objects.controllers_by_owner(),
            loops: find_loops(objects),
            timeout_seconds: timeout.as_secs().try_into().unwrap_or(i64::MAX),
            is_given_up: &|_| false,
        }
    }

    /// Stops waiting for some pods to start, and for some Jobs to replace their failed pods.
    /// `is_given_up` picks them by UID.
    pub fn giving_up_on(self, is_given_up: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            is_given_up,
            ..self
        }
    }

    /// Returns the progress of all controllers and pods, except Landfall's probe pods.
    pub fn progress(&self) -> Progress {
        self.progress_where(|_| true)
    }

    /// Returns the progress of only those controllers and pods that `is_relevant` accepts.
    pub fn progress_where(&self, is_relevant: impl Fn(&Meta) -> bool) -> Progress {
        let mut progress = Progress::default();

        for controller in self.objects.controllers.values() {
            let meta = &controller.metadata;
            if !is_relevant(meta) {
                continue;
            }
            match self.controller_state(controller) {
                SettleState::Waiting(action) => {
                    let mut progress = Progress::waiting_for(action, controller.kind, meta);
                    let delay = controller.spec.min_ready_seconds;
                    if let Some(awaited) = progress.waiting.as_mut().filter(|_| delay > 0) {
                        *awaited += &format!(", whose minReadySeconds is {delay}");
                    }
                    return progress;
                }
                SettleState::MissingPod => progress.missing_pods.push(controller.clone()),
                SettleState::Settled
                | SettleState::Unbound
                | SettleState::SchedulerError
                | SettleState::MayLackClaim
                | SettleState::UnconfirmedUnschedulable => {}
            }
        }

        for pod in self.objects.pods.values() {
            let meta = &pod.metadata;
            if !is_relevant(meta) || meta.labels.contains_key(PROBE_LABEL) {
                continue;
            }
            match self.pod_state(pod) {
                SettleState::Waiting(action) => {
                    return Progress::waiting_for(action, Kind::Pod, meta);
                }
                SettleState::Unbound => progress.unbound.push(pod.clone()),
                SettleState::SchedulerError => progress.scheduler_errors.push(pod.clone()),
                SettleState::MayLackClaim => progress.may_lack_claims.push(pod.clone()),
                SettleState::UnconfirmedUnschedulable => {
                    progress.unconfirmed_unschedulable.push(meta.uid.clone());
                }
                SettleState::Settled | SettleState::MissingPod => {}
            }
        }

        progress
    }

    /// Returns whether all of an object's owners are gone, so that it will be garbage collected.
    fn is_orphan(&self, meta: &Meta) -> bool {
        let owners = &meta.owner_references;
        !owners.is_empty() && owners.iter().all(|owner| self.objects.lacks_owner(owner))
    }

    /// Iterates over the loops of the controller with this UID.
    fn loops_of(&self, uid: &str) -> impl Iterator<Item = &PodLoop> {
        let loops = self.loops.iter();
        loops.filter(move |pod_loop| pod_loop.owner_uid() == uid)
    }
}
