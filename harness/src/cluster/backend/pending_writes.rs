//! The API writes that Landfall makes on behalf of kubelets and operands, and the loop that sends
//! them.
//!
//! Which writes are pending is a pure function of the cluster's state. Settling calls the same
//! function, to learn whether the cluster is still about to change.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::client::api::{Api, ignore_stale_write};
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Meta};
use crate::model::observation::Observation;
use crate::util::error::Result;
use crate::util::process::raise_open_file_limit;

/// A DaemonSet makes 250 pods at a time. With fewer writes than that in flight the kubelets fall
/// behind, and its controller goes through all nodes again for each handful of pods that start.
const MAX_CONCURRENT_WRITES: u64 = 256;
/// Each write takes a connection, and several clusters share the limit on open files.
const FILES_PER_WRITE: u64 = 32;

/// A write that a simulated kubelet or a stand-in has yet to make.
pub struct PendingWrite {
    /// The name of the object, and the revision from which the write was computed. The revision is
    /// 0 for an object that does not exist yet.
    pub subject: (String, u64),
    path: String,
    operation: Operation,
}

enum Operation {
    /// Holds the object to create.
    Create(Value),
    /// Builds the patch. It is lazy because settling only looks for writes and never sends them.
    Patch(Box<dyn FnOnce() -> Value + Send + Sync>),
    /// Holds the `DeleteOptions`.
    Delete(Value),
}

impl PendingWrite {
    /// Creates a cluster-scoped object.
    pub fn create(kind: Kind, object: Value) -> Self {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        Self {
            subject: (name.to_owned(), 0),
            path: kind.collection_path(""),
            operation: Operation::Create(object),
        }
    }

    /// Patches an object, but only if it is still at the version in `meta`.
    ///
    /// `subresource` is empty, or starts with a slash like `/status`.
    pub fn patch(
        kind: Kind,
        meta: &Meta,
        subresource: &str,
        build_patch: impl FnOnce() -> Value + Send + Sync + 'static,
    ) -> Self {
        let resource_version = meta.resource_version.clone();
        let build_conditional_patch = move || {
            let mut patch = build_patch();
            patch["metadata"]["resourceVersion"] = resource_version.into();
            patch
        };
        Self {
            subject: (meta.name.clone(), meta.revision()),
            path: kind.path(meta) + subresource,
            operation: Operation::Patch(Box::new(build_conditional_patch)),
        }
    }

    /// Deletes an object with no grace period, unless another has taken its name.
    pub fn delete(kind: Kind, meta: &Meta) -> Self {
        Self::delete_with(kind, meta, json!({"gracePeriodSeconds": 0}))
    }

    /// Like [`Self::delete`], but a pod stays until its kubelet has stopped it.
    pub fn delete_gracefully(kind: Kind, meta: &Meta) -> Self {
        Self::delete_with(kind, meta, json!({}))
    }

    fn delete_with(kind: Kind, meta: &Meta, mut options: Value) -> Self {
        options["preconditions"] = json!({"uid": meta.uid});
        Self {
            subject: (meta.name.clone(), meta.revision()),
            path: kind.path(meta),
            operation: Operation::Delete(options),
        }
    }

    async fn send(self, api: &Api) -> Result<()> {
        let result = match self.operation {
            Operation::Create(object) => api.create(&self.path, &object).await,
            Operation::Patch(build_patch) => api.patch(&self.path, &build_patch()).await,
            Operation::Delete(options) => api.delete(&self.path, &options).await,
        };
        // If the object has changed or is gone, the loop will see that, and compute a new write.
        Ok(ignore_stale_write(result)?)
    }
}

/// Sends the writes that `find_writes` returns, each time the cluster changes.
///
/// The loop runs until the cluster breaks. It then passes the error to the cache, so that every
/// wait on the cache fails with it.
pub async fn reconcile_loop(
    cache: ClusterCache,
    find_writes: fn(&Observation) -> Vec<PendingWrite>,
) {
    let Err(error) = reconcile_until_error(&cache, find_writes).await;
    cache.fail(error);
}

async fn reconcile_until_error(
    cache: &ClusterCache,
    find_writes: fn(&Observation) -> Vec<PendingWrite>,
) -> Result<Infallible> {
    let concurrency =
        raise_open_file_limit(MAX_CONCURRENT_WRITES * FILES_PER_WRITE) / FILES_PER_WRITE;
    let concurrency = concurrency.clamp(1, MAX_CONCURRENT_WRITES) as usize;
    let mut sent = HashSet::new();
    loop {
        let find_unsent = |observation: Observation| {
            let started = Instant::now();
            let writes = select_unsent(find_writes(&observation), &mut sent)?;
            Some((writes, started.elapsed()))
        };
        let (writes, cost) = cache.wait_for_observation(find_unsent).await?;
        let sending = stream::iter(writes)
            .map(|write| write.send(&cache.exempt_api))
            .buffer_unordered(concurrency)
            .try_collect::<()>();
        tokio::join!(sending, cache.rest_after(cost)).0?;
    }
}

/// Returns the writes whose subject is not in `sent`, if there are any, and adds their subjects.
///
/// Every write changes its object. If a write is still pending for the same revision, the cache
/// has just not seen the result yet, and the write must not be sent again.
fn select_unsent(
    mut writes: Vec<PendingWrite>,
    sent: &mut HashSet<(String, u64)>,
) -> Option<Vec<PendingWrite>> {
    let pending: HashSet<&(String, u64)> = writes.iter().map(|write| &write.subject).collect();
    sent.retain(|subject| pending.contains(subject));

    writes.retain(|write| sent.insert(write.subject.clone()));
    (!writes.is_empty()).then_some(writes)
}
