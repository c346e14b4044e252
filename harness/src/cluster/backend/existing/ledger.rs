//! What a case has made on an existing cluster, and its removal.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::cluster::client::api::{Api, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Meta, Object, Objects};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::error::{Error, Result};
use crate::util::text::abbreviated_list;

const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Ledger {
    pages: Mutex<LedgerState>,
    writes_under_way: TaskTracker,
}

#[derive(Default)]
struct LedgerState {
    is_open: bool,
    writes: usize,
    /// Oldest first.
    made: Vec<Made>,
    /// The claims that its StatefulSets get: each namespace, and how their names begin.
    claims: BTreeSet<(String, String)>,
}

#[derive(Clone)]
struct Made {
    path: String,
    uid: String,
}

impl Ledger {
    pub fn open(&self) {
        *self.pages() = LedgerState {
            is_open: true,
            ..LedgerState::default()
        };
        self.writes_under_way.reopen();
    }

    pub fn is_open(&self) -> bool {
        self.pages().is_open
    }

    pub fn see_through<T: Send + 'static>(
        self: Arc<Self>,
        write: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.writes_under_way.spawn(write)
    }

    /// Counts a write, and notes an object that is to be removed.
    pub fn record(&self, collection: &str, made: Option<Meta>) {
        let mut pages = self.pages();
        pages.writes +=
            usize::from(!collection.ends_with("/leases") && !collection.ends_with("/events"));
        if let Some(meta) = made.filter(|meta| pages.made.iter().all(|known| known.uid != meta.uid))
        {
            pages.made.push(Made {
                path: format!("{collection}/{}", escape_segment(&meta.name)),
                uid: meta.uid,
            });
        }
    }

    pub fn expect_claims(&self, namespace: &str, prefix: String) {
        self.pages().claims.insert((namespace.into(), prefix));
    }

    /// Whether a StatefulSet that the case made gets this claim.
    pub fn expects_claim(&self, claim: &Meta) -> bool {
        self.pages().claims.iter().any(|(namespace, prefix)| {
            *namespace == claim.namespace && is_numbered(&claim.name, prefix)
        })
    }

    pub fn writes(&self) -> usize {
        self.pages().writes
    }

    pub fn paths(&self) -> Vec<String> {
        self.pages()
            .made
            .iter()
            .map(|made| made.path.clone())
            .collect()
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.pages()
            .made
            .iter()
            .any(|made| made.path.strip_prefix("/api/v1/namespaces/") == Some(name))
    }

    /// Whether the case made it, its owner or its namespace.
    pub fn owns(&self, meta: &Meta) -> bool {
        let is_it = |made: &Made| {
            made.uid == meta.uid || meta.controller().is_some_and(|owner| owner.uid == made.uid)
        };
        self.has_namespace(&meta.namespace) || self.pages().made.iter().any(is_it)
    }

    /// Newest first, so that an operator is still there when its resources go.
    pub async fn remove_all(&self, api: &Api, cache: &ClusterCache, limit: Duration) -> Result<()> {
        self.pages().is_open = false;
        self.writes_under_way.close();
        self.writes_under_way.wait().await;
        let (mut left, started) = (self.pages().made.clone(), Instant::now());
        let owners = cache
            .list_fresh()
            .await
            .map(|now| self.owners_in(&now.objects))
            .unwrap_or_default();
        let mut complaints = vec![];
        for made in left.iter().rev() {
            let options =
                json!({"propagationPolicy": "Background", "preconditions": {"uid": made.uid}});
            match api.delete(&made.path, &options).await {
                Err(error) if !error.is_not_found() && !error.is_conflict() => {
                    complaints.push(error.to_string())
                }
                Ok(reply)
                    if reply
                        .json::<Object>()
                        .is_ok_and(|own| own.metadata.foreign_finalizer().is_some()) =>
                {
                    while started.elapsed() < limit / 2 && !made.is_gone(api).await {
                        tokio::time::sleep(PAUSE).await;
                    }
                }
                _ => {}
            }
        }
        loop {
            let pods = self.hasten_pods(api, cache, &owners).await;
            let claims = self.remove_claims(api).await?;
            let gone = futures::future::join_all(left.iter().map(|made| made.is_gone(api))).await;
            left = left
                .into_iter()
                .zip(gone)
                .filter(|(_, is_gone)| !is_gone)
                .map(|(made, _)| made)
                .collect();
            if left.is_empty() && pods.is_empty() && claims.is_empty() {
                return Ok(());
            } else if started.elapsed() >= limit || !complaints.is_empty() {
                let paths = abbreviated_list(
                    left.iter()
                        .map(|made| &made.path)
                        .chain(&pods)
                        .chain(&claims),
                );
                return Err(
                    Error::new(format!("what the scenario made is not all gone: {paths}"))
                        .with_log(complaints.join("\n")),
                );
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns the paths of those that were still there. The guard has made sure that none is older than its StatefulSet.
    async fn remove_claims(&self, api: &Api) -> Result<Vec<String>> {
        let (expected, mut paths) = (self.pages().claims.clone(), vec![]);
        for (namespace, prefix) in expected {
            let collection = collection_path("v1", "persistentvolumeclaims", &namespace);
            let take = |item: &str| {
                let Object { metadata } = serde_json::from_str(item)?;
                paths.extend(
                    is_numbered(&metadata.name, &prefix)
                        .then(|| format!("{collection}/{}", metadata.name)),
                );
                Ok(())
            };
            api.list(&collection, take).await?;
        }
        for path in &paths {
            if_found(api.delete(path, &json!({})).await)?;
        }
        Ok(paths)
    }

    /// The UIDs of the workloads that are the case's, and of their ReplicaSets.
    fn owners_in(&self, objects: &Objects) -> HashSet<String> {
        let is_own = |meta: &Meta| {
            let owner = meta
                .controller()
                .and_then(|owner| objects.controllers.get(&owner.uid));
            self.owns(meta) || owner.is_some_and(|owner| self.owns(&owner.metadata))
        };
        objects
            .controllers
            .values()
            .filter(|own| is_own(&own.metadata))
            .map(|own| own.metadata.uid.clone())
            .collect()
    }

    /// Returns the paths of the case's pods that are left. One that never started has nothing to shut down.
    async fn hasten_pods(
        &self,
        api: &Api,
        cache: &ClusterCache,
        owners: &HashSet<String>,
    ) -> Vec<String> {
        let is_own = |meta: &Meta| {
            self.owns(meta)
                || meta
                    .controller()
                    .is_some_and(|owner| owners.contains(&owner.uid))
        };
        let pods = cache.wait_for(|objects| {
            Some(
                objects
                    .pods
                    .values()
                    .filter(|pod| is_own(&pod.metadata))
                    .cloned()
                    .collect(),
            )
        });
        let pods: Vec<_> = pods.await.unwrap_or_default();
        for pod in pods
            .iter()
            .filter(|pod| pod.metadata.is_being_deleted() && pod.status.phase == "Pending")
        {
            let options =
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}});
            let _seen_in_the_next_round =
                api.delete(&Kind::Pod.path(&pod.metadata), &options).await;
        }
        pods.iter()
            .map(|pod| Kind::Pod.path(&pod.metadata))
            .collect()
    }

    fn pages(&self) -> MutexGuard<'_, LedgerState> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Made {
    async fn is_gone(&self, api: &Api) -> bool {
        if_found(api.get::<Object>(&self.path).await)
            .is_ok_and(|now| now.is_none_or(|now| now.metadata.uid != self.uid))
    }
}

/// Whether `name` is that of a StatefulSet's claim, whose names are `prefix` and a number.
pub fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|number| number.parse::<u32>().is_ok())
}
