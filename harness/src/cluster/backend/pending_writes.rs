//! The writes that stand in for kubelets and operands. What is due is a pure function of the cluster, which settling asks too.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::cluster::client::api::Api;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Meta};
use crate::model::observation::Observation;
use crate::util::error::Result;

const WRITES_AT_ONCE: usize = 16;

pub struct PendingWrite {
    /// The object's name, and the version that the chore was worked out from.
    pub subject: (String, u64),
    path: String,
    write: Write,
}

enum Write {
    Create(Value),
    /// Settling only counts chores, so the patch is not made until it is sent.
    Patch(Box<dyn FnOnce() -> Value + Send + Sync>),
    Delete(Value),
}

impl PendingWrite {
    pub fn create(kind: Kind, object: Value) -> Self {
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Self {
            subject: (name, 0),
            path: kind.collection(""),
            write: Write::Create(object),
        }
    }

    /// It takes effect only if the object has not changed since.
    pub fn patch(
        kind: Kind,
        meta: &Meta,
        subresource: &str,
        patch: impl FnOnce() -> Value + Send + Sync + 'static,
    ) -> Self {
        let version = meta.resource_version.clone();
        let guarded = move || {
            let mut patch = patch();
            patch["metadata"]["resourceVersion"] = version.into();
            patch
        };
        Self {
            subject: (meta.name.clone(), meta.revision()),
            path: kind.path(meta) + subresource,
            write: Write::Patch(Box::new(guarded)),
        }
    }

    pub fn delete(kind: Kind, meta: &Meta) -> Self {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}});
        Self {
            subject: (meta.name.clone(), meta.revision()),
            path: kind.path(meta),
            write: Write::Delete(options),
        }
    }

    async fn perform(self, api: &Api) -> Result<()> {
        let outcome = match self.write {
            Write::Create(object) => api.create(&self.path, &object).await,
            Write::Patch(patch) => api.patch(&self.path, &patch()).await,
            Write::Delete(options) => api.delete(&self.path, &options).await,
        };
        match outcome {
            // The object has changed or gone, and will be looked at again.
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Runs until the cluster breaks, and then makes every wait on it fail.
pub async fn reconcile_loop(cache: ClusterCache, due: fn(&Observation) -> Vec<PendingWrite>) {
    // Each chore changes its object, so one whose version is unchanged has only not been seen yet.
    let mut done: HashSet<(String, u64)> = HashSet::new();
    let fault = loop {
        let fresh = cache.wait_for_observation(|observation| {
            let mut chores = due(&observation);
            let pending: HashSet<&(String, u64)> =
                chores.iter().map(|chore| &chore.subject).collect();
            done.retain(|version| pending.contains(version));
            chores.retain(|chore| done.insert(chore.subject.clone()));
            (!chores.is_empty()).then_some(chores)
        });
        let outcome = match fresh.await {
            Ok(chores) => {
                let writes =
                    futures::stream::iter(chores).map(|chore| chore.perform(&cache.exempt_api));
                writes
                    .buffer_unordered(WRITES_AT_ONCE)
                    .try_collect::<()>()
                    .await
            }
            Err(fault) => Err(fault),
        };
        if let Err(fault) = outcome {
            break fault;
        }
    };
    cache.fail(fault);
}
