//! Waits until a cluster has caught up with the last change, and returns it as it then stands.
//!
//! A DaemonSet that can't place a pod looks exactly like one that its controller has not seen yet.
//! Settling therefore ends on evidence that the work is done, and never merely because the cluster
//! has gone quiet. It gathers that evidence in rounds, in one of two loops:
//!
//! - [`with_barriers`] writes to the cluster, to prove how far the control plane has read.
//! - [`without_barriers`] is for a cluster that Landfall may not disturb.
//!
//! Either loop returns a fresh list from the API server, and never the cache's copy.

mod refusals;
mod with_barriers;
mod without_barriers;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::ClusterCache;
use crate::model::observation::{Observation, Workload};
use crate::util::error::{Error, Result};

/// How long to look for the cause of a timeout. The API server itself may be what hangs.
const WARNING_TIMEOUT: Duration = Duration::from_secs(1);

/// Whatever acts on a cluster besides its control plane, such as kubelets and operators.
///
/// Unfinished work is described by a phrase that fits after "waiting for".
pub trait Actors {
    /// Describes the work that `observation` shows the actors still have to do, if there is any.
    fn pending_work(&self, observation: &Observation) -> Option<String>;

    /// Checks an observation that looks settled against the actors themselves, and adds what they
    /// show to it. Returns a description of their unfinished work, if there is any.
    async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>>;

    /// Receives a description of what settling is waiting for. The same one may come many times.
    fn on_wait(&self, awaited: &str);
}

/// Waits for one cluster to settle.
pub struct Settler<'a, A> {
    cache: &'a ClusterCache,
    timeout: Duration,
    actors: &'a A,
    /// What settling last waited for, which the error names after a timeout. It is in a mutex
    /// because [`Self::settle`] runs in spawned tasks, so its future has to be `Send`.
    awaited: Mutex<String>,
}

impl<'a, A: Actors> Settler<'a, A> {
    pub fn new(cache: &'a ClusterCache, timeout: Duration, actors: &'a A) -> Self {
        Self {
            cache,
            timeout,
            actors,
            awaited: Mutex::default(),
        }
    }

    /// Waits until the whole cluster has settled, and returns it.
    ///
    /// A timeout is an error, because a cluster that has not settled has no verdict.
    pub async fn settle(&self) -> Result<Observation> {
        self.with_timeout(self.run_rounds_with_barriers()).await
    }

    /// Like [`Self::settle`], for a cluster that Landfall may not disturb.
    ///
    /// It waits only for the workloads that `matters` accepts, and does not wait for their pods to
    /// start. `annotate` adds what the backend knows to each observation, before `matters` sees it.
    pub async fn settle_without_barriers(
        &self,
        annotate: impl Fn(&mut Observation),
        matters: impl Fn(&Observation, &Workload) -> bool,
    ) -> Result<Observation> {
        self.with_timeout(self.run_rounds_without_barriers(annotate, matters))
            .await
    }

    async fn with_timeout(
        &self,
        rounds: impl Future<Output = Result<Observation>>,
    ) -> Result<Observation> {
        self.cache.reset_loss_counts();
        let Ok(result) = tokio::time::timeout(self.timeout, rounds).await else {
            let limit = humantime::format_duration(self.timeout);
            let mut awaited = self.awaited().clone();
            if let Ok(Some(warning)) =
                tokio::time::timeout(WARNING_TIMEOUT, self.find_warning(&awaited)).await
            {
                awaited += &format!("; its last warning was: {warning}");
            }
            return Err(Error::new(format!(
                "the cluster did not settle within {limit}: still waiting for {awaited}"
            )));
        };
        if result.is_ok() {
            tracing::debug!("settled");
        }
        result
    }

    async fn find_warning(&self, awaited: &str) -> Option<String> {
        let observation = self.cache.wait_for_observation(Some).await.ok()?;
        refusals::fetch_warning_about(&self.cache.api, &observation.objects, awaited).await
    }

    /// Records what settling is waiting for, tells the actors, and logs it if it has changed.
    fn report_waiting(&self, awaited: &str) {
        if *self.awaited() != awaited {
            tracing::debug!("waiting for {awaited}");
        }
        self.actors.on_wait(awaited);
        *self.awaited() = awaited.into();
    }

    fn awaited(&self) -> MutexGuard<'_, String> {
        self.awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
