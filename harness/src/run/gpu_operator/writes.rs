//! The writes with which the operator brings a cluster to what it wants. Each returns whether there
//! was anything to write.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::resources::list_items;
use crate::cluster::client::api::{Api, ignore_stale_write};
use crate::k8s::controller::Controller;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Kind, Meta, Objects};
use crate::model::gpu_operator::deployment::{Deployment, Prerequisite};
use crate::model::gpu_operator::operands::short_hash;
use crate::util::error::Result;
use crate::util::json::merge;

const MAX_CONCURRENT_NODE_PATCHES: usize = 16;

/// The annotation that holds a hash of a workload as it was applied. It also marks the workload as
/// the operator's.
const APPLIED_HASH_ANNOTATION: &str = "nvidia.com/last-applied-hash";

pub fn kind_of(workload: &Value) -> Kind {
    if workload["kind"] == Kind::Deployment.name() {
        Kind::Deployment
    } else {
        Kind::DaemonSet
    }
}

/// Iterates over the DaemonSets and Deployments in the operator's namespace.
fn workloads_in<'a>(objects: &'a Objects, namespace: &str) -> impl Iterator<Item = &'a Controller> {
    let controllers = objects.controllers.values().map(|own| &**own);
    controllers.filter(move |own| {
        matches!(own.kind, Kind::DaemonSet | Kind::Deployment)
            && own.metadata.namespace == namespace
    })
}

pub async fn delete_unwanted(
    api: &Api,
    objects: &Objects,
    namespace: &str,
    deployment: &Deployment,
) -> Result<bool> {
    let mut has_deleted = false;
    for Controller { kind, metadata, .. } in workloads_in(objects, namespace) {
        if metadata.annotations.last_applied_hash.is_some() && !deployment.keeps(metadata) {
            ignore_stale_write(api.delete(&kind.path(metadata), &json!({})).await)?;
            has_deleted = true;
        }
    }
    Ok(has_deleted)
}

/// Creates a workload that is missing, or replaces one whose hash has changed. The inner error is
/// the API server's reason for refusing it.
pub async fn apply_workload(
    api: &Api,
    objects: &Objects,
    workload: &Value,
) -> Result<Result<bool, String>> {
    let kind = kind_of(workload);
    let metadata = &workload["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or_default();
    let existing = workloads_in(objects, namespace)
        .find(|own| own.kind == kind && metadata["name"] == own.metadata.name);

    let hash = short_hash(&workload.to_string());
    let mut annotated = workload.clone();
    merge(
        &mut annotated,
        &json!({"metadata": {"annotations": {APPLIED_HASH_ANNOTATION: hash}}}),
    );
    let reply = match existing.map(|own| &own.metadata) {
        Some(meta) if meta.annotations.last_applied_hash == Some(hash) => return Ok(Ok(false)),
        Some(meta) => api.replace(&kind.path(meta), &annotated).await,
        None => {
            api.create(&kind.collection_path(namespace), &annotated)
                .await
        }
    };

    match ignore_stale_write(reply) {
        Ok(()) => Ok(Ok(true)),
        Err(error) => match error.refusal() {
            Some(refusal) => Ok(Err(refusal.into())),
            None => Err(error.into()),
        },
    }
}

pub async fn label_namespace(api: &Api, name: &str, labels: &Labels) -> Result<bool> {
    if labels.is_empty() {
        return Ok(false);
    }
    let path = format!("/api/v1/namespaces/{name}");
    let namespace: Value = api.get(&path).await?;
    if labels
        .iter()
        .all(|(key, value)| namespace["metadata"]["labels"][key] == *value)
    {
        return Ok(false);
    }
    api.patch(&path, &json!({"metadata": {"labels": labels}}))
        .await?;
    Ok(true)
}

/// Patches the nodes whose labels differ from `desired`, which has an item for each node in
/// `objects`, in the same order.
pub async fn relabel_nodes(api: &Api, objects: &Objects, desired: &[Labels]) -> Result<bool> {
    let mut patches: Vec<(String, Value)> = Vec::new();
    for (node, labels) in objects.nodes.values().zip(desired) {
        let meta = &node.metadata;
        if meta.labels != *labels {
            patches.push((Kind::Node.path(meta), label_patch(meta, labels)));
        }
    }
    let has_patches = !patches.is_empty();

    let send_patch = |(path, patch): (String, Value)| async move {
        ignore_stale_write(api.patch(&path, &patch).await)
    };
    stream::iter(patches)
        .map(send_patch)
        .buffer_unordered(MAX_CONCURRENT_NODE_PATCHES)
        .try_collect::<()>()
        .await?;
    Ok(has_patches)
}

/// Returns a patch that gives a node exactly these labels, unless the node has changed since it
/// was read.
fn label_patch(node: &Meta, labels: &Labels) -> Value {
    // A label that the node should no longer have gets a null, which removes it.
    let keys = node.labels.keys().chain(labels.keys());
    let changes: Value = keys.map(|key| (key, json!(labels.get(key)))).collect();
    json!({
        "metadata": {
            "resourceVersion": node.resource_version,
            "labels": changes,
        },
    })
}

/// Creates those of `prerequisites` whose names are not in their collections yet.
pub async fn create_missing(api: &Api, prerequisites: &[Prerequisite]) -> Result<bool> {
    let collections: BTreeSet<&str> = prerequisites
        .iter()
        .map(|own| own.collection.as_str())
        .collect();
    let lists = try_join_all(
        collections
            .iter()
            .map(|collection| list_items(api, collection)),
    )
    .await?;

    let mut requests = Vec::new();
    for (collection, existing) in collections.into_iter().zip(lists) {
        for Prerequisite { object, .. } in prerequisites
            .iter()
            .filter(|own| own.collection == collection)
        {
            if existing
                .iter()
                .all(|other| other["metadata"]["name"] != object["metadata"]["name"])
            {
                requests
                    .push(async move { ignore_stale_write(api.create(collection, object).await) });
            }
        }
    }
    Ok(!try_join_all(requests).await?.is_empty())
}
