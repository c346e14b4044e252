//! Waits until a cluster has caught up with the last change, and returns it as it then stands.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::barrier::{Seen, controller_manager_has_seen_nodes, scheduler_node_count};
use super::{ClusterCache, dry_run};
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::SCHEDULER;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Meta, Node, Objects};
use crate::k8s::pod::Pod;
use crate::model::observation::progress::{Progress, ProgressTracker};
use crate::model::observation::{Observation, Workload};
use crate::util::error::{Error, Result};

/// The pause between rounds that wait for what no watch shows.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

/// A controller does not recount after every change to a node, so a standstill starts a new round.
const STANDSTILL: Duration = Duration::from_secs(1);

/// Whatever acts on a cluster besides its control plane. Each method says what is still awaited, if anything.
pub trait Actors {
    fn pending_work(&self, observation: &Observation) -> Option<String>;

    /// Checks a settled observation against the actors themselves, and adds what they show.
    async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>>;
    /// Is told what settling waits for.
    fn on_wait(&self, awaited: &str);
}

pub struct Settler<'a, K> {
    cache: &'a ClusterCache,
    timeout: Duration,
    actors: &'a K,
    waiting_for: Mutex<String>,
}

/// What looked final in one round. It is believed when the next round finds the same.
#[derive(Default, PartialEq)]
struct Obstacles {
    refused: Vec<String>,
    unschedulable: Vec<String>,
}

impl<'a, K: Actors> Settler<'a, K> {
    pub fn new(cache: &'a ClusterCache, timeout: Duration, actors: &'a K) -> Self {
        Self {
            cache,
            timeout,
            actors,
            waiting_for: Mutex::default(),
        }
    }

    /// A cluster that does not settle in time has no verdict.
    pub async fn settle(&self) -> Result<Observation> {
        self.in_time(self.rounds()).await
    }

    /// For a cluster that Landfall may not disturb, and of which only some workloads matter.
    /// Whether their pods start is not waited for.
    pub async fn settle_without_barriers(
        &self,
        complete: impl Fn(&mut Observation),
        matters: impl Fn(&Observation, &Workload) -> bool,
    ) -> Result<Observation> {
        let assess = |mut observation: Observation| {
            complete(&mut observation);
            let workloads = observation
                .workloads
                .iter()
                .filter(|workload| matters(&observation, workload));
            let metas = workloads
                .flat_map(|own| own.pods.iter().map(|pod| &pod.metadata).chain([&own.meta]));
            let uids: HashSet<&String> = metas.map(|meta| &meta.uid).collect();
            let progress = ProgressTracker::new(&observation.objects, self.timeout)
                .giving_up_on(&|_| true)
                .progress_where(|meta| {
                    uids.contains(&meta.uid)
                        || meta
                            .controller()
                            .is_some_and(|owner| uids.contains(&owner.uid))
                });
            progress
                .waiting
                .clone()
                .map(|what| self.wait_for(what))
                .is_none()
                .then_some((observation, progress))
        };
        let rounds = async {
            let mut refused_before = false;
            let mut round = 0;
            loop {
                round += 1;
                tracing::debug!(round, "settle round begins");
                self.cache.wait_for_observation(&assess).await?;
                if let Some((mut observation, progress)) = assess(self.cache.list_fresh().await?) {
                    let Progress {
                        missing_pods: lacking,
                        unbound,
                        ..
                    } = progress;
                    let refusals = try_join_all(
                        lacking
                            .iter()
                            .map(|own| dry_run::refusal(&self.cache.api, own)),
                    )
                    .await?;
                    let awaited =
                        match binding_now_allowed(&self.cache.api, &unbound, &observation.objects)
                            .await?
                        {
                            None => self.actors.confirm(&mut observation).await?,
                            awaited => awaited,
                        };
                    match (
                        lacking
                            .iter()
                            .zip(&refusals)
                            .find(|(_, refusal)| refusal.is_none()),
                        awaited,
                    ) {
                        (Some((lacking, _)), _) => self.wait_for(self.missing_pod(lacking).await),
                        (None, Some(what)) => self.wait_for(what),
                        (None, None)
                            if lacking.is_empty()
                                || std::mem::replace(&mut refused_before, true) =>
                        {
                            record(
                                &mut observation,
                                lacking.iter().map(|lacking| &**lacking).zip(refusals),
                            );
                            return Ok(observation);
                        }
                        (None, None) => {}
                    }
                }
                tokio::time::sleep(ROUND_PAUSE * 4).await;
            }
        };
        self.in_time(rounds).await
    }

    async fn in_time(
        &self,
        rounds: impl Future<Output = Result<Observation>>,
    ) -> Result<Observation> {
        let Ok(observation) = tokio::time::timeout(self.timeout, rounds).await else {
            let (limit, what) = (
                humantime::format_duration(self.timeout),
                self.awaited().clone(),
            );
            return Err(Error::new(format!(
                "the cluster did not settle within {limit}: still waiting for {what}"
            )));
        };
        if observation.is_ok() {
            tracing::debug!("settled");
        }
        observation
    }

    async fn rounds(&self) -> Result<Observation> {
        let mut earlier = Obstacles::default();
        let mut is_first = true;
        let mut round = 0;
        loop {
            round += 1;
            tracing::debug!(round, "settle round begins");
            let seen = self
                .with_patience(
                    "the controller manager to answer; is it running?",
                    controller_manager_has_seen_nodes(self.cache),
                )
                .await?;
            let Some((mut observation, progress)) = self.caught_up(&seen).await? else {
                continue;
            };
            if let Some(what) = self.actors.confirm(&mut observation).await? {
                self.wait_for(what);
                tokio::time::sleep(ROUND_PAUSE).await;
                continue;
            }
            let refusal = async |lacking: &Arc<Controller>| {
                dry_run::refusal(
                    &self.cache.api.impersonating(dry_run::user_of(lacking)),
                    lacking,
                )
                .await
            };
            let refusals = try_join_all(progress.missing_pods.iter().map(refusal)).await?;
            if let Some((lacking, _)) = progress
                .missing_pods
                .iter()
                .zip(&refusals)
                .find(|(_, refusal)| refusal.is_none())
            {
                self.wait_for(self.missing_pod(lacking).await);
                earlier = Obstacles::default();
                if !std::mem::take(&mut is_first) {
                    tokio::time::sleep(ROUND_PAUSE).await;
                }
                continue;
            }
            let as_scheduler = self.cache.api.impersonating(SCHEDULER);
            if let Some(what) =
                binding_now_allowed(&as_scheduler, &progress.unbound, &observation.objects).await?
            {
                self.wait_for(what);
                earlier = Obstacles::default();
                tokio::time::sleep(ROUND_PAUSE).await;
                continue;
            }
            let lacking = progress
                .missing_pods
                .iter()
                .map(|lacking| &lacking.metadata);
            let unbound = progress.unbound.iter().map(|pod| &pod.metadata);
            let refused = lacking
                .chain(unbound)
                .map(|meta| meta.uid.clone())
                .collect();
            let obstacles = Obstacles {
                refused,
                unschedulable: progress.unconfirmed_unschedulable,
            };
            if obstacles == Obstacles::default() || obstacles == earlier {
                record(
                    &mut observation,
                    progress
                        .missing_pods
                        .iter()
                        .map(|lacking| &**lacking)
                        .zip(refusals),
                );
                return Ok(observation);
            }
            if !obstacles.unschedulable.is_empty() {
                // The first probe drains the queue; the second follows the pods that were backing off.
                for _ in 0..2 {
                    self.with_patience(
                        "the scheduler to answer; is it running?",
                        scheduler_node_count(self.cache),
                    )
                    .await?;
                }
            }
            earlier = obstacles;
        }
    }

    /// The cluster once every DaemonSet has been reconciled since `seen` and nothing is under way.
    /// `None` if that needs another round.
    async fn caught_up(&self, seen: &Seen) -> Result<Option<(Observation, Progress)>> {
        loop {
            let next = self.cache.wait_for_observation(|observation| {
                let stale = stale_daemon_sets(&observation.objects, seen);
                (!stale.is_empty() || self.assess(&observation).waiting.is_none()).then_some(stale)
            });
            let mut stale = tokio::select! {
                stale = next => stale?,
                () = self.cache.unchanged_for(STANDSTILL) => return Ok(None),
            };
            if stale.is_empty() {
                let observation = self.cache.list_fresh().await?;
                stale = stale_daemon_sets(&observation.objects, seen);
                if stale.is_empty() {
                    let progress = self.assess(&observation);
                    let is_current = progress.waiting.is_none()
                        && same_for_placement(&seen.nodes, &observation.objects.nodes);
                    return Ok(is_current.then_some((observation, progress)));
                }
            }
            let Meta {
                namespace, name, ..
            } = &stale[0].metadata;
            let what = format!(
                "the controller manager to update the status of {namespace}/daemonset/{name}"
            );
            self.with_patience(
                &what,
                try_join_all(stale.iter().map(|set| self.have_reconciled(set, seen))),
            )
            .await?;
        }
    }

    fn assess(&self, observation: &Observation) -> Progress {
        let broken = observation.broken_uids();
        let mut progress = ProgressTracker::new(&observation.objects, self.timeout)
            .giving_up_on(&|uid| broken.contains(uid))
            .progress();
        progress.waiting = progress
            .waiting
            .or_else(|| self.actors.pending_work(observation));
        if let Some(what) = &progress.waiting {
            self.wait_for(what.clone());
        }
        progress
    }

    /// Takes back a DaemonSet's `observedGeneration`, which only a new pass of its controller restores.
    async fn have_reconciled(&self, set: &Controller, seen: &Seen) -> Result<()> {
        let path = format!("{}/status", set.kind.path(&set.metadata));
        if_found(
            self.cache
                .exempt_api
                .patch(&path, &json!({"status": {"observedGeneration": 0}}))
                .await,
        )?;
        let is_newer = |now: &Arc<Controller>| now.metadata.revision() > seen.revision;
        self.cache
            .wait_for(|objects| {
                objects
                    .controllers
                    .get(&set.metadata.uid)
                    .is_none_or(is_newer)
                    .then_some(())
            })
            .await
    }

    /// Describes a missing pod that Landfall's own attempt does not explain, with the controller's last complaint.
    async fn missing_pod(&self, lacking: &Controller) -> String {
        let meta = &lacking.metadata;
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{}",
            meta.namespace, meta.uid
        );
        let events: Value = self.cache.api.get(&path).await.unwrap_or_default();
        let complaint = events["items"]
            .as_array()
            .and_then(|events| events.last()?["message"].as_str());
        let complaint = complaint
            .map(|message| format!("; it last said: {message}"))
            .unwrap_or_default();
        format!(
            "the controller manager to make a pod of {}/{}/{}{complaint}",
            meta.namespace,
            lacking.kind.singular(),
            meta.name
        )
    }

    /// Blames a round trip only if it is slow, so that a timeout that happens to fall in one names the real cause.
    async fn with_patience<T>(&self, what: &str, round_trip: impl Future<Output = T>) -> T {
        if self.awaited().is_empty() {
            *self.awaited() = what.into();
        }
        let mut round_trip = std::pin::pin!(round_trip);
        if let Ok(answer) = tokio::time::timeout(STANDSTILL, &mut round_trip).await {
            return answer;
        }
        self.wait_for(what.into());
        round_trip.await
    }

    fn wait_for(&self, what: String) {
        if *self.awaited() != what {
            tracing::debug!("waiting for {what}");
        }
        self.actors.on_wait(&what);
        *self.awaited() = what;
    }

    fn awaited(&self) -> MutexGuard<'_, String> {
        self.waiting_for
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Describes a pod whose binding was refused and no longer is, which the scheduler will try again.
async fn binding_now_allowed(
    api: &Api,
    pods: &[Arc<Pod>],
    objects: &Objects,
) -> Result<Option<String>> {
    for pod in pods {
        if !dry_run::is_binding_refused(api, pod, objects).await? {
            let Meta {
                namespace, name, ..
            } = &pod.metadata;
            let refusal = pod.binding_denial().unwrap_or_default();
            return Ok(Some(format!(
                "the scheduler to bind {namespace}/pod/{name}; it last said: {refusal}"
            )));
        }
    }
    Ok(None)
}

/// The DaemonSets whose status dates from before `seen`, and so may be about other nodes.
fn stale_daemon_sets(objects: &Objects, seen: &Seen) -> Vec<Arc<Controller>> {
    let sets = objects
        .controllers
        .values()
        .filter(|set| set.kind == Kind::DaemonSet && !set.metadata.is_being_deleted());
    sets.filter(|set| set.metadata.revision() < seen.revision && set.status.observed_generation > 0)
        .cloned()
        .collect()
}

fn same_for_placement(a: &BTreeMap<String, Arc<Node>>, b: &BTreeMap<String, Arc<Node>>) -> bool {
    let is_same = |(a, b): (&Arc<Node>, &Arc<Node>)| {
        a.metadata.uid == b.metadata.uid
            && a.metadata.labels == b.metadata.labels
            && a.spec.taints == b.spec.taints
    };
    a.len() == b.len() && a.values().zip(b.values()).all(is_same)
}

/// Gives each refusal to its workload, which for a ReplicaSet may be its Deployment.
fn record<'a>(
    observation: &mut Observation,
    refusals: impl Iterator<Item = (&'a Controller, Option<String>)>,
) {
    for (refused, refusal) in refusals {
        let owner = refused
            .metadata
            .controller()
            .filter(|_| refused.kind == Kind::ReplicaSet);
        let uid = owner.map_or(&refused.metadata.uid, |owner| &owner.uid);
        if let Some(workload) = observation
            .workloads
            .iter_mut()
            .find(|workload| workload.meta.uid == *uid)
        {
            workload.refusal = refusal;
        }
    }
}
