//! The `delete` step. It returns once the objects are gone, unless a finalizer holds them.

use std::cmp::Reverse;

use serde_json::json;

use super::error::fail_if_any;
use super::expect::History;
use super::objects::manifests;
use super::objects::prepare::Tier;
use super::{StepContext, StepResult};
use crate::cluster::client::api::if_found;
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::{Kind, Meta, Object};
use crate::model::judge::{Finding, explain_never_had_pods};
use crate::model::observation::{Observation, Unmatched};
use crate::model::plan::{Deletion, Reason};
use crate::util::error::Result;

pub async fn run(
    context: &mut StepContext<'_>,
    history: &mut History<'_>,
    deletion: &Deletion,
) -> StepResult {
    let api = context.api();
    let mut observation = context.cluster.cache.list_fresh().await?;
    let mut paths = workload_and_pod_paths(&observation, deletion)?;
    if let Some(set) = &deletion.pods_of {
        history.add_to(&mut observation, &context.cluster.cache);
        let workloads = observation.workloads_in(set)?;
        let consequence = "so there is none to delete";
        fail_if_any(explain_never_had_pods(
            &observation,
            &workloads,
            consequence,
        ))?;
    }
    let mut findings = Vec::new();

    let mut objects = manifests::gather(context, &deletion.manifests).await?;
    objects.sort_by_key(|object| Reverse(Tier::for_object(object)));
    for object in &objects {
        match manifests::locate(context, object, deletion.manifests.namespace.as_deref()).await? {
            Some(located) if if_found(api.read(&located.path()).await)?.is_some() => {
                paths.push(located.path())
            }
            _ => findings.push(not_found(object)),
        }
    }

    if let Err(error) = remove_paths(context, paths).await {
        error.collect_into(&mut findings)?;
    }
    fail_if_any(findings)
}

/// Deletes the objects at `paths` that exist, and waits until they are gone.
pub async fn remove_paths(context: &mut StepContext<'_>, paths: Vec<String>) -> StepResult {
    let api = context.api();
    let mut findings = Vec::new();
    let mut deleted = Vec::new();
    for path in paths {
        let Some(Object { metadata }) = if_found(api.get(&path).await)? else {
            continue;
        };
        match if_found(
            api.delete(&path, &json!({"propagationPolicy": "Background"}))
                .await,
        ) {
            Ok(_) => deleted.push((path, metadata)),
            Err(error) => match error.refusal() {
                Some(refusal) => findings.push(Finding::new(Reason::ApplyRejected, refusal)),
                None => return Err(error.into()),
            },
        }
    }
    for (path, meta) in deleted {
        wait_until_gone(context, &path, &meta).await?;
    }
    fail_if_any(findings)
}

fn workload_and_pod_paths(
    observation: &Observation,
    deletion: &Deletion,
) -> Result<Vec<String>, Vec<Unmatched>> {
    let mut paths = Vec::new();
    if let Some(set) = &deletion.workloads {
        for workload in observation.workloads_in(set)? {
            paths.push(workload.kind.path(&workload.meta));
        }
    }
    if let Some(set) = &deletion.pods_of {
        for workload in observation.workloads_in(set)? {
            paths.extend(
                workload
                    .pods
                    .iter()
                    .map(|pod| Kind::Pod.path(&pod.metadata)),
            );
        }
    }
    Ok(paths)
}

fn not_found(object: &Manifest) -> Finding {
    let reason = match object.workload_kind() {
        Some(_) => Reason::NoSuchWorkload,
        None => Reason::ApplyRejected,
    };
    Finding::new(
        reason,
        format!(
            "there is no {} to delete ({})",
            object.title(),
            object.origin
        ),
    )
}

async fn wait_until_gone(context: &mut StepContext<'_>, path: &str, meta: &Meta) -> Result<()> {
    let name = &meta.name;
    if let Some(finalizer) = meta.foreign_finalizer() {
        context.record.warnings.push(format!(
            "{name} is deleted, but stays until its finalizer {finalizer} is removed"
        ));
        return Ok(());
    }
    // A StatefulSet replaces a pod under the same name, so the UID tells.
    let is_gone = async || {
        let current = if_found(context.api().get::<Object>(path).await)?;
        Ok(current.is_none_or(|object| object.metadata.uid != meta.uid))
    };
    context
        .poll(&format!("{name} to be deleted"), is_gone)
        .await
}
