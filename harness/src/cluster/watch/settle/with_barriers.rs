//! The settle loop for a cluster that Landfall may disturb.
//!
//! A round ends the loop only if it finds all of this evidence, in this order:
//!
//! 1. The controller manager has seen every change to a node.
//! 2. Each DaemonSet has been reconciled since, and no controller or pod has work left. A fresh
//!    list agrees with the cache on that.
//! 3. The [`Actors`] confirm that they have finished.
//! 4. The API server refuses a dry run of each missing pod, and of each binding that it denied.
//!    Each pod that the scheduler has not looked at lacks a ResourceClaim.
//! 5. The scheduler has failed again on each pod that it had failed on.
//! 6. There are no [`Obstacles`], or the same ones have been found twice.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::refusals::{
    MissingPod, describe_pending_binding, describe_pending_creation, record_missing_claims,
    record_refusals,
};
use super::{Actors, Settler};
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::watch::barrier::{
    SeenNodes, scheduler_node_count, wait_for_controller_manager_to_see_nodes,
};
use crate::cluster::watch::dry_run;
use crate::k8s::admission::SCHEDULER;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Node, Objects};
use crate::k8s::pod::Pod;
use crate::model::observation::Observation;
use crate::model::observation::progress::{Progress, ProgressTracker};
use crate::util::error::Result;

/// The pause after a round that has to wait for something that no watch shows.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);

/// A new round starts when the cluster has not changed for this long, because a controller does not
/// recount its pods after every change to a node.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A barrier that takes longer than this is reported as what settling is waiting for.
const SLOW_BARRIER_THRESHOLD: Duration = Duration::from_secs(1);

/// What a round has to know about the rounds before it.
#[derive(Default)]
struct RoundHistory {
    /// The obstacles that were last found. They are forgotten when a dry run is not refused.
    obstacles: Obstacles,
    /// Whether a round has had to wait for a pod to be created. The first such round is followed
    /// by the next without a pause.
    has_waited_for_creation: bool,
    /// The UIDs of the pods whose scheduler error has been cleared once.
    retried_pods: HashSet<String>,
}

/// What looked final in one round. It is believed only when the next round finds the same.
#[derive(Default, PartialEq)]
struct Obstacles {
    /// The UIDs of the controllers whose pods are refused, and of the pods whose binding or
    /// claim is.
    refused: Vec<String>,
    /// The UIDs of the pods that the scheduler refused for a reason that the model can't confirm.
    unschedulable: Vec<String>,
}

impl Obstacles {
    fn from_progress(progress: Progress) -> Self {
        let mut refused = Vec::new();
        for controller in &progress.missing_pods {
            refused.push(controller.metadata.uid.clone());
        }
        for pod in progress.unbound.iter().chain(&progress.may_lack_claims) {
            refused.push(pod.metadata.uid.clone());
        }
        Self {
            refused,
            unschedulable: progress.unconfirmed_unschedulable,
        }
    }

    fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.unschedulable.is_empty()
    }
}

impl<A: Actors> Settler<'_, A> {
    /// Runs rounds until one finds the cluster settled. The caller has to set a timeout.
    pub(super) async fn run_rounds_with_barriers(&self) -> Result<Observation> {
        let mut history = RoundHistory::default();
        let mut round = 0;
        loop {
            round += 1;
            tracing::debug!(round, "settle round begins");
            if let Some(observation) = self.run_round(&mut history).await? {
                return Ok(observation);
            }
        }
    }

    /// Returns the settled cluster, or `None` if another round is needed.
    async fn run_round(&self, history: &mut RoundHistory) -> Result<Option<Observation>> {
        let seen = self.wait_for_controller_manager().await?;
        let Some((mut observation, progress)) = self.wait_until_caught_up(&seen).await? else {
            return Ok(None);
        };

        if let Some(awaited) = self.actors.confirm(&mut observation).await? {
            self.report_waiting(&awaited);
            sleep(ROUND_INTERVAL).await;
            return Ok(None);
        }

        let api = &self.cache.api;
        let missing_pods = dry_run_missing_pods(api, &progress.missing_pods).await?;
        if let Some(awaited) = describe_pending_creation(api, &missing_pods).await {
            self.report_waiting(&awaited);
            history.obstacles = Obstacles::default();
            if history.has_waited_for_creation {
                sleep(ROUND_INTERVAL).await;
            }
            history.has_waited_for_creation = true;
            return Ok(None);
        }

        let scheduler_api = api.impersonating(SCHEDULER);
        let pending_binding =
            describe_pending_binding(&scheduler_api, &progress.unbound, &observation.objects)
                .await?;
        let pending_claim =
            record_missing_claims(api, &progress.may_lack_claims, &mut observation).await?;
        if let Some(awaited) = pending_binding.or(pending_claim) {
            self.report_waiting(&awaited);
            history.obstacles = Obstacles::default();
            sleep(ROUND_INTERVAL).await;
            return Ok(None);
        }

        let mut failed_pods = progress.scheduler_errors.clone();
        failed_pods.retain(|pod| history.retried_pods.insert(pod.metadata.uid.clone()));
        if !failed_pods.is_empty() {
            try_join_all(
                failed_pods
                    .iter()
                    .map(|pod| self.clear_scheduler_error(pod)),
            )
            .await?;
            return Ok(None);
        }

        let obstacles = Obstacles::from_progress(progress);
        if obstacles.is_empty() || obstacles == history.obstacles {
            record_refusals(&mut observation, missing_pods);
            return Ok(Some(observation));
        }
        if !obstacles.unschedulable.is_empty() {
            // The first probe drains the scheduler's queue. The second follows the pods that were
            // backing off.
            self.wait_for_scheduler().await?;
            self.wait_for_scheduler().await?;
        }
        history.obstacles = obstacles;
        Ok(None)
    }

    /// Waits until every DaemonSet has been reconciled since `seen` and no work is left, and
    /// returns a fresh list of the cluster with its progress.
    ///
    /// Returns `None` if a new round is needed. That is so when the cluster stands idle with work
    /// left, and when the fresh list shows more work or different nodes.
    async fn wait_until_caught_up(
        &self,
        seen: &SeenNodes,
    ) -> Result<Option<(Observation, Progress)>> {
        loop {
            let stale_or_finished = self.cache.wait_for_observation(|observation| {
                let stale = find_stale_daemon_sets(&observation.objects, seen);
                if stale.is_empty() && self.check_progress(&observation).waiting.is_some() {
                    return None;
                }
                Some(stale)
            });
            let mut stale = tokio::select! {
                stale = stale_or_finished => stale?,
                () = self.cache.unchanged_for(IDLE_TIMEOUT) => {
                    // Only a new barrier makes the DaemonSets be reconciled again.
                    self.cache.set_seen_nodes(None);
                    return Ok(None);
                }
            };

            // The cache may lag, so the API server has to confirm that the work is finished.
            if stale.is_empty() {
                let observation = self.cache.list_fresh().await?;
                stale = find_stale_daemon_sets(&observation.objects, seen);
                if stale.is_empty() {
                    let progress = self.check_progress(&observation);
                    let is_caught_up = progress.waiting.is_none()
                        && are_same_for_placement(&seen.nodes, &observation.objects.nodes);
                    return Ok(is_caught_up.then_some((observation, progress)));
                }
            }

            let awaited = format!(
                "the controller manager to update the status of {}/daemonset/{}",
                stale[0].metadata.namespace, stale[0].metadata.name
            );
            let all_reconciled =
                try_join_all(stale.iter().map(|set| self.force_reconcile(set, seen)));
            self.wait_for_barrier(&awaited, all_reconciled).await?;
        }
    }

    /// Works out what the control plane and the actors still have to do, and reports any wait.
    fn check_progress(&self, observation: &Observation) -> Progress {
        let broken_uids = observation.broken_uids();
        let mut progress = ProgressTracker::new(&observation.objects, self.timeout)
            .giving_up_on(&|uid| broken_uids.contains(uid))
            .progress();
        if progress.waiting.is_none() {
            progress.waiting = self.actors.pending_work(observation);
        }

        if let Some(awaited) = &progress.waiting {
            self.report_waiting(awaited);
        }
        progress
    }

    /// Resets a DaemonSet's `observedGeneration`, which only a new pass of its controller restores.
    ///
    /// It returns once the cache has a version that is newer than `seen`, or the DaemonSet is gone.
    /// The pass itself is then waited for like any other unfinished work.
    async fn force_reconcile(&self, daemon_set: &Controller, seen: &SeenNodes) -> Result<()> {
        let path = format!("{}/status", daemon_set.kind.path(&daemon_set.metadata));
        let patch = json!({"status": {"observedGeneration": 0}});
        if_found(self.cache.exempt_api.patch(&path, &patch).await)?;

        self.cache
            .wait_for(|objects| {
                let cached = objects.controllers.get(&daemon_set.metadata.uid);
                let is_gone_or_newer =
                    cached.is_none_or(|cached| cached.metadata.revision() > seen.revision);
                is_gone_or_newer.then_some(())
            })
            .await
    }

    /// Takes the scheduler's error off a pod. The pod then counts as unfinished work until the
    /// scheduler's next attempt has placed it, or has put the error back.
    async fn clear_scheduler_error(&self, pod: &Pod) -> Result<()> {
        let path = format!("{}/status", Kind::Pod.path(&pod.metadata));
        let patch = json!({
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [{"type": "PodScheduled", "reason": "", "message": ""}]},
        });
        match if_found(self.cache.exempt_api.patch(&path, &patch).await) {
            // The scheduler has been at the pod again in the meantime.
            Err(error) if error.is_conflict() => Ok(()),
            reply => Ok(reply.map(drop)?),
        }
    }

    /// The writes of this barrier, and of the reconciles that follow it, would wake a real
    /// controller. With one, the last answer therefore stands until a node changes.
    async fn wait_for_controller_manager(&self) -> Result<Arc<SeenNodes>> {
        if self.cache.inventory().has_real_controller
            && let Some(seen) = self.cache.seen_nodes()
        {
            let is_current =
                |objects: &Objects| Some(are_same_for_placement(&seen.nodes, &objects.nodes));
            if self.cache.wait_for(is_current).await? {
                return Ok(seen);
            }
        }

        let awaited = "the controller manager to answer; is it running?";
        let barrier = wait_for_controller_manager_to_see_nodes(self.cache);
        let seen = Arc::new(self.wait_for_barrier(awaited, barrier).await?);
        self.cache.set_seen_nodes(Some(seen.clone()));
        Ok(seen)
    }

    async fn wait_for_scheduler(&self) -> Result<()> {
        let awaited = "the scheduler to answer; is it running?";
        self.wait_for_barrier(awaited, scheduler_node_count(self.cache))
            .await?;
        Ok(())
    }

    /// Waits for `barrier`, and reports that wait only if the barrier is slow.
    ///
    /// The timeout may happen to expire during a quick barrier. The error should then name what
    /// has really kept the cluster from settling, and the barrier only if nothing else is known.
    async fn wait_for_barrier<T>(&self, awaited: &str, barrier: impl Future<Output = T>) -> T {
        if self.awaited().is_empty() {
            *self.awaited() = awaited.into();
        }

        let mut barrier = pin!(barrier);
        if let Ok(output) = timeout(SLOW_BARRIER_THRESHOLD, &mut barrier).await {
            return output;
        }
        self.report_waiting(awaited);
        barrier.await
    }
}

/// Dry-runs the next pod of each controller, as the user that would really create it.
async fn dry_run_missing_pods(
    api: &Api,
    controllers: &[Arc<Controller>],
) -> Result<Vec<MissingPod>> {
    let mut dry_runs = Vec::new();
    for controller in controllers {
        let controller_api = api.impersonating(dry_run::controller_user(controller));
        dry_runs.push(async move { MissingPod::from_dry_run(&controller_api, controller).await });
    }
    try_join_all(dry_runs).await
}

/// Returns the DaemonSets whose status dates from before `seen`, and so may be about other nodes.
///
/// A DaemonSet with no `observedGeneration` is left out, since its controller has yet to set one.
fn find_stale_daemon_sets(objects: &Objects, seen: &SeenNodes) -> Vec<Arc<Controller>> {
    objects
        .controllers
        .values()
        .filter(|controller| {
            controller.kind == Kind::DaemonSet
                && !controller.metadata.is_being_deleted()
                && controller.metadata.revision() < seen.revision
                && controller.status.observed_generation > 0
        })
        .cloned()
        .collect()
}

/// Whether both maps hold the same nodes, with the same labels and taints.
fn are_same_for_placement(
    before: &BTreeMap<String, Arc<Node>>,
    after: &BTreeMap<String, Arc<Node>>,
) -> bool {
    before.len() == after.len()
        && before.values().zip(after.values()).all(|(old, new)| {
            old.metadata.uid == new.metadata.uid
                && old.metadata.labels == new.metadata.labels
                && old.spec.taints == new.spec.taints
        })
}
