//! Replaces the old pods that a diff can't wait for: those of a large fleet, and of `OnDelete`.

use std::convert::Infallible;
use std::sync::Arc;

use futures::{TryStreamExt, stream};
use serde_json::json;

use crate::cluster::client::api::ignore_stale_write;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Kind;
use crate::k8s::pod::Pod;
use crate::model::diff;
use crate::model::diff::changes::Changes;
use crate::model::diff::rollouts::{Rollouts, find_deferred_pods};
use crate::run::steps::error::fail_if_any;
use crate::run::steps::{StepContext, StepResult};
use crate::util::error::Result;

const MAX_CONCURRENT_DELETES: usize = 16;

/// Ends each long rolling update that has begun well, for as long as it is awaited.
pub async fn shorten(cache: &ClusterCache) -> Result<Infallible> {
    let mut rollouts = Rollouts::default();
    loop {
        let find = |objects: &_| {
            Some(rollouts.take_remaining_pods(objects)).filter(|pods| !pods.is_empty())
        };
        delete(cache, cache.wait_for(find).await?).await?;
    }
}

/// An `OnDelete` DaemonSet hides a broken template until a node reboots, so its pods are replaced now.
pub async fn judge_deferred(context: &mut StepContext<'_>) -> StepResult {
    let after = context.record.observation.clone();
    let deferred = find_deferred_pods(&after);
    if deferred.is_empty() {
        return Ok(());
    }
    for id in deferred.keys() {
        context.record.warn(format!(
            "{id} keeps its old pods until they are deleted; Landfall has judged its new pods too"
        ));
    }
    delete(
        &context.cluster.cache,
        deferred.into_values().flatten().collect(),
    )
    .await?;
    let later = context.settle().await?;

    if let Some(changes) = &mut context.record.changes {
        changes
            .on_restart
            .extend(Changes::between(&after, &later).allocatable);
    }
    let findings = [
        diff::find_stranded_workloads(&after, &later),
        diff::find_lost_gpus(&after, &later),
    ]
    .concat();
    if !findings.is_empty() {
        context.record.observation = later;
    }
    fail_if_any(findings)
}

async fn delete(cache: &ClusterCache, pods: Vec<Arc<Pod>>) -> Result<()> {
    let delete_one = async |pod: Arc<Pod>| {
        let options = json!({"preconditions": {"uid": pod.metadata.uid}});
        let path = Kind::Pod.path(&pod.metadata);
        Ok(ignore_stale_write(
            cache.exempt_api.delete(&path, &options).await,
        )?)
    };
    stream::iter(pods.into_iter().map(Ok))
        .try_for_each_concurrent(MAX_CONCURRENT_DELETES, delete_one)
        .await
}
