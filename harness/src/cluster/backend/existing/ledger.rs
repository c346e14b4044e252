//! Records what a case creates on an existing cluster, and deletes it when the case ends.
//!
//! The guard fills the ledger, and consults it to decide which objects belong to the case. Cleanup
//! must never delete anything else, so it deletes a recorded object only if its UID still matches.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::cluster::client::api::{Api, Reply, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Meta, Object, Objects};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::error::{Error, Result};
use crate::util::text::abbreviated_list;

const DELETION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The record of the objects that belong to the current case.
#[derive(Default)]
pub struct Ledger {
    state: Mutex<LedgerState>,
    writes_in_flight: TaskTracker,
}

#[derive(Default)]
struct LedgerState {
    /// Whether a case is running. The guard refuses writes at any other time.
    is_open: bool,
    write_count: usize,
    /// The objects to delete when the case ends, oldest first.
    objects: Vec<RecordedObject>,
    /// The PersistentVolumeClaims that Kubernetes creates for the case's StatefulSets.
    expected_claims: BTreeSet<ExpectedClaims>,
}

#[derive(Clone)]
struct RecordedObject {
    /// The object's API path.
    path: String,
    uid: String,
}

/// The claims from one `volumeClaimTemplates` entry. Each is named `prefix` plus a pod's ordinal.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ExpectedClaims {
    namespace: String,
    prefix: String,
}

impl Ledger {
    /// Starts an empty record for a new case.
    pub fn open(&self) {
        *self.state() = LedgerState {
            is_open: true,
            ..LedgerState::default()
        };
        self.writes_in_flight.reopen();
    }

    /// Whether a case is running, and so may write to the cluster.
    pub fn is_open(&self) -> bool {
        self.state().is_open
    }

    /// Runs `write` in its own task, which finishes even if the caller is dropped. Cleanup waits
    /// for all such tasks before it reads the ledger.
    pub fn spawn_write<T: Send + 'static>(
        &self,
        write: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.writes_in_flight.spawn(write)
    }

    /// Counts a write to `collection`. If it stored an object, that object is recorded for cleanup.
    pub fn record_write(&self, collection: &str, stored: Option<Meta>) {
        let mut state = self.state();
        if !collection.ends_with("/leases") && !collection.ends_with("/events") {
            state.write_count += 1;
        }

        let Some(meta) = stored else {
            return;
        };
        let is_recorded = state.objects.iter().any(|object| object.uid == meta.uid);
        if !is_recorded {
            state.objects.push(RecordedObject {
                path: format!("{collection}/{}", escape_segment(&meta.name)),
                uid: meta.uid,
            });
        }
    }

    /// Records that one of the case's StatefulSets gets claims named `prefix` plus an ordinal.
    pub fn expect_claims(&self, namespace: &str, prefix: String) {
        self.state().expected_claims.insert(ExpectedClaims {
            namespace: namespace.into(),
            prefix,
        });
    }

    /// Whether `claim` belongs to a StatefulSet that the case created.
    pub fn expects_claim(&self, claim: &Meta) -> bool {
        self.state().expected_claims.iter().any(|expected| {
            expected.namespace == claim.namespace && is_ordinal_name(&claim.name, &expected.prefix)
        })
    }

    /// Returns how many writes the guard has let through, not counting Leases and Events.
    pub fn write_count(&self) -> usize {
        self.state().write_count
    }

    /// Returns the API paths of the recorded objects, oldest first.
    pub fn created_paths(&self) -> Vec<String> {
        self.state()
            .objects
            .iter()
            .map(|object| object.path.clone())
            .collect()
    }

    /// Whether the case created the namespace `name`.
    pub fn owns_namespace(&self, name: &str) -> bool {
        self.state()
            .objects
            .iter()
            .any(|object| object.path.strip_prefix("/api/v1/namespaces/") == Some(name))
    }

    /// Whether the case created this object, its controller or its namespace.
    pub fn owns(&self, meta: &Meta) -> bool {
        self.owns_namespace(&meta.namespace)
            || self.has_uid(&meta.uid)
            || meta
                .controller()
                .is_some_and(|owner| self.has_uid(&owner.uid))
    }

    /// Closes the ledger, deletes everything that belongs to the case, and waits until it is gone.
    ///
    /// Fails if anything is left after `timeout`. If a deletion failed, it does not wait that long.
    pub async fn remove_all(
        &self,
        api: &Api,
        cache: &ClusterCache,
        timeout: Duration,
    ) -> Result<()> {
        self.state().is_open = false;
        self.writes_in_flight.close();
        self.writes_in_flight.wait().await;

        let mut objects = self.state().objects.clone();
        let started = Instant::now();
        // The workloads are listed first, because nothing links a pod to a Deployment once the
        // ReplicaSet between them is gone.
        let workload_uids = match cache.list_fresh().await {
            Ok(observation) => self.owned_workload_uids(&observation.objects),
            Err(_) => HashSet::new(),
        };
        let deletion_errors = delete_newest_first(api, &objects, started, timeout / 2).await;

        loop {
            let pod_paths = self
                .force_delete_pending_pods(api, cache, &workload_uids)
                .await;
            let claim_paths = self.delete_claims(api).await?;
            objects = find_remaining(api, objects).await;
            if objects.is_empty() && pod_paths.is_empty() && claim_paths.is_empty() {
                return Ok(());
            }

            if started.elapsed() >= timeout || !deletion_errors.is_empty() {
                let object_paths = objects.iter().map(|object| &object.path);
                let paths = abbreviated_list(object_paths.chain(&pod_paths).chain(&claim_paths));
                let error = Error::new(format!("what the scenario made is not all gone: {paths}"));
                return Err(error.with_log(deletion_errors.join("\n")));
            }
            sleep(DELETION_POLL_INTERVAL).await;
        }
    }

    /// Deletes the claims of the case's StatefulSets. Returns the paths of those it still found.
    ///
    /// Matching them by name is safe, because the guard has made sure that no such claim is older
    /// than its StatefulSet.
    async fn delete_claims(&self, api: &Api) -> Result<Vec<String>> {
        let expected_claims = self.state().expected_claims.clone();
        let mut paths = vec![];
        for ExpectedClaims { namespace, prefix } in expected_claims {
            let collection = collection_path("v1", "persistentvolumeclaims", &namespace);
            let collect_path = |item: &str| {
                let Object { metadata } = serde_json::from_str(item)?;
                if is_ordinal_name(&metadata.name, &prefix) {
                    paths.push(format!("{collection}/{}", metadata.name));
                }
                Ok(())
            };
            api.list(&collection, collect_path).await?;
        }

        for path in &paths {
            if_found(api.delete(path, &json!({})).await)?;
        }
        Ok(paths)
    }

    /// Returns the UIDs of the case's workloads, and of their ReplicaSets.
    fn owned_workload_uids(&self, objects: &Objects) -> HashSet<String> {
        let mut uids = HashSet::new();
        for workload in objects.controllers.values() {
            let meta = &workload.metadata;
            let parent = meta
                .controller()
                .and_then(|owner| objects.controllers.get(&owner.uid));
            if self.owns(meta) || parent.is_some_and(|parent| self.owns(&parent.metadata)) {
                uids.insert(meta.uid.clone());
            }
        }
        uids
    }

    /// Cuts short the grace period of the case's terminating pods that never started, since they
    /// have nothing to shut down. Returns the paths of all of the case's pods that are left.
    async fn force_delete_pending_pods(
        &self,
        api: &Api,
        cache: &ClusterCache,
        workload_uids: &HashSet<String>,
    ) -> Vec<String> {
        let pods: Vec<_> = cache
            .wait_for(|objects| {
                let owned_pods = objects
                    .pods
                    .values()
                    .filter(|pod| self.owns_pod(&pod.metadata, workload_uids));
                Some(owned_pods.cloned().collect::<Vec<_>>())
            })
            .await
            .unwrap_or_default();

        let mut paths = vec![];
        for pod in &pods {
            let path = Kind::Pod.path(&pod.metadata);
            if pod.metadata.is_being_deleted() && pod.status.phase == "Pending" {
                let options = json!({
                    "gracePeriodSeconds": 0,
                    "preconditions": {"uid": pod.metadata.uid},
                });
                // If this fails, the next round of cleanup finds the pod again.
                let _ = api.delete(&path, &options).await;
            }
            paths.push(path);
        }
        paths
    }

    fn owns_pod(&self, pod: &Meta, workload_uids: &HashSet<String>) -> bool {
        self.owns(pod)
            || pod
                .controller()
                .is_some_and(|owner| workload_uids.contains(&owner.uid))
    }

    fn has_uid(&self, uid: &str) -> bool {
        self.state().objects.iter().any(|object| object.uid == uid)
    }

    fn state(&self) -> MutexGuard<'_, LedgerState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RecordedObject {
    /// Whether the object is known to be deleted, or replaced by another of the same name.
    async fn is_gone(&self, api: &Api) -> bool {
        match api.get::<Object>(&self.path).await {
            Ok(current) => current.metadata.uid != self.uid,
            Err(error) => error.is_not_found(),
        }
    }
}

/// Deletes `objects` in reverse order, and returns the messages of the deletions that failed.
///
/// The order keeps an operator running while its custom resources are deleted. For the same reason
/// this waits for each object that has a third-party finalizer, but only until `finalizer_timeout`
/// has passed since `started`.
async fn delete_newest_first(
    api: &Api,
    objects: &[RecordedObject],
    started: Instant,
    finalizer_timeout: Duration,
) -> Vec<String> {
    let mut errors = vec![];
    for object in objects.iter().rev() {
        let options = json!({
            "propagationPolicy": "Background",
            "preconditions": {"uid": object.uid},
        });
        match api.delete(&object.path, &options).await {
            Ok(reply) if has_third_party_finalizer(&reply) => {
                while started.elapsed() < finalizer_timeout && !object.is_gone(api).await {
                    sleep(DELETION_POLL_INTERVAL).await;
                }
            }
            Ok(_) => {}
            // A conflict means that the name belongs to an object with another UID.
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => errors.push(error.to_string()),
        }
    }
    errors
}

/// Whether the reply to a deletion shows a finalizer that Kubernetes itself will not remove.
fn has_third_party_finalizer(reply: &Reply) -> bool {
    reply
        .json::<Object>()
        .is_ok_and(|object| object.metadata.foreign_finalizer().is_some())
}

/// Returns those of `objects` that may still exist. It looks them all up concurrently.
async fn find_remaining(api: &Api, objects: Vec<RecordedObject>) -> Vec<RecordedObject> {
    let gone = join_all(objects.iter().map(|object| object.is_gone(api))).await;

    let mut remaining = vec![];
    for (object, is_gone) in objects.into_iter().zip(gone) {
        if !is_gone {
            remaining.push(object);
        }
    }
    remaining
}

/// Whether `name` is `prefix` followed by a number, as the names of a StatefulSet's claims are.
pub fn is_ordinal_name(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
}
