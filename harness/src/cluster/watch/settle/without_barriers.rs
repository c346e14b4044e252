//! The settle loop for a cluster that Landfall may not disturb.
//!
//! This loop must never change the cluster: it only reads and makes dry runs, and it impersonates
//! nobody. Others may be using the cluster, so it waits only for the workloads that matter.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::sleep;

use super::refusals::{
    MissingPod, describe_pending_binding, describe_pending_creation, record_missing_claims,
    record_refusals,
};
use super::{Actors, Settler};
use crate::model::observation::progress::{Progress, ProgressTracker};
use crate::model::observation::{Observation, Workload};
use crate::util::error::Result;

/// The pause after every round that does not find the cluster settled.
const ROUND_INTERVAL: Duration = Duration::from_millis(200);

impl<A: Actors> Settler<'_, A> {
    /// Runs rounds until one finds the cluster settled. The caller has to set a timeout.
    pub(super) async fn run_rounds_without_barriers(
        &self,
        annotate: impl Fn(&mut Observation),
        matters: impl Fn(&Observation, &Workload) -> bool,
    ) -> Result<Observation> {
        let if_caught_up = |mut observation: Observation| {
            annotate(&mut observation);
            let progress = self.check_relevant_progress(&observation, &matters);
            let is_caught_up = progress.waiting.is_none();
            is_caught_up.then_some((observation, progress))
        };

        let mut has_seen_refusals = false;
        let mut round = 0;
        loop {
            round += 1;
            tracing::debug!(round, "settle round begins");

            // The cache may lag, so it only tells when a fresh list is worth making.
            self.cache.wait_for_observation(&if_caught_up).await?;
            let fresh = self.cache.list_fresh().await?;

            if let Some((mut observation, progress)) = if_caught_up(fresh)
                && let Some(refused_pods) = self.confirm_final(&mut observation, &progress).await?
            {
                // Refused pods are believed only when a second round finds some.
                if refused_pods.is_empty() || has_seen_refusals {
                    record_refusals(&mut observation, refused_pods);
                    return Ok(observation);
                }
                has_seen_refusals = true;
            }
            sleep(ROUND_INTERVAL).await;
        }
    }

    /// Works out what the control plane still has to do for the workloads that matter, and reports
    /// any wait. No pod has to start.
    fn check_relevant_progress(
        &self,
        observation: &Observation,
        matters: impl Fn(&Observation, &Workload) -> bool,
    ) -> Progress {
        let mut uids: HashSet<&String> = HashSet::new();
        for workload in &observation.workloads {
            if matters(observation, workload) {
                uids.insert(&workload.meta.uid);
                uids.extend(workload.pods.iter().map(|pod| &pod.metadata.uid));
            }
        }

        // What those objects control matters too, such as the ReplicaSets of a Deployment.
        let progress = ProgressTracker::new(&observation.objects, self.timeout)
            .giving_up_on(&|_| true)
            .progress_where(|meta| {
                let owner = meta.controller();
                uids.contains(&meta.uid) || owner.is_some_and(|owner| uids.contains(&owner.uid))
            });

        if let Some(awaited) = &progress.waiting {
            self.report_waiting(awaited);
        }
        progress
    }

    /// Checks that nothing more is going to happen to a cluster that has caught up, and returns its
    /// missing pods, all of which are refused. Otherwise it reports the wait and returns `None`.
    async fn confirm_final(
        &self,
        observation: &mut Observation,
        progress: &Progress,
    ) -> Result<Option<Vec<MissingPod>>> {
        let api = &self.cache.api;
        let dry_runs = progress
            .missing_pods
            .iter()
            .map(|controller| MissingPod::from_dry_run(api, controller));
        let missing_pods = try_join_all(dry_runs).await?;

        let mut other_work =
            describe_pending_binding(api, &progress.unbound, &observation.objects).await?;
        if other_work.is_none() {
            other_work = record_missing_claims(api, &progress.may_lack_claims, observation).await?;
        }
        if other_work.is_none() {
            other_work = self.actors.confirm(observation).await?;
        }

        let pending_creation = describe_pending_creation(api, &missing_pods).await;
        if let Some(awaited) = pending_creation.or(other_work) {
            self.report_waiting(&awaited);
            return Ok(None);
        }
        Ok(Some(missing_pods))
    }
}
