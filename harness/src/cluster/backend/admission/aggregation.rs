//! Keeps an APIService that no server answers from blocking the deletion of namespaces.
//!
//! The namespace controller empties a terminating namespace, but does not finalize it while any API
//! fails discovery. Landfall takes that last step itself, and only for a namespace that is empty.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::Admission;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::preferred_resources;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Condition, Meta};
use crate::util::error::Result;

const NAMESPACE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const DISCOVERY_FAILURE_CONDITION: &str = "NamespaceDeletionDiscoveryFailure";

#[derive(Deserialize)]
struct NamespaceList {
    items: Vec<Namespace>,
}

#[derive(Deserialize)]
struct Namespace {
    metadata: Meta,
    status: NamespaceStatus,
}

#[derive(Deserialize)]
struct NamespaceStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

impl Namespace {
    fn is_blocked_only_by_discovery(&self) -> bool {
        self.status
            .conditions
            .iter()
            .filter(|condition| condition.status == "True")
            .map(|condition| condition.name.as_str())
            .eq([DISCOVERY_FAILURE_CONDITION])
    }
}

/// Handles a write to the APIService at `path`.
///
/// If a Service is meant to answer it, this records the assumption that nothing depends on it, and
/// finalizes empty namespaces for the rest of the case.
pub async fn handle_api_service(admission: &Admission, path: &str) -> Result<()> {
    let Some(api_service) = if_found(admission.cache.api.get::<Value>(path).await)? else {
        return Ok(());
    };
    if !api_service["spec"]["service"].is_object() {
        return Ok(());
    }
    let Some(name) = api_service["metadata"]["name"].as_str() else {
        return Ok(());
    };

    admission.record_assumption(format!(
        "nothing depends on the APIService {name}, which no server answers here"
    ));

    let mut case = admission.case();
    if case.namespace_finalizer.is_none() {
        let task = tokio::spawn(run_namespace_finalizer(admission.cache.clone()));
        case.namespace_finalizer = Some(AbortOnDropHandle::new(task));
    }
    Ok(())
}

/// Runs until it is aborted, or until an error, which it reports through `cache`.
async fn run_namespace_finalizer(cache: ClusterCache) {
    loop {
        if let Err(error) = finalize_empty_namespaces(&cache.exempt_api).await {
            cache.fail(error);
            return;
        }
        tokio::time::sleep(NAMESPACE_POLL_INTERVAL).await;
    }
}

async fn finalize_empty_namespaces(api: &Api) -> Result<()> {
    let terminating: NamespaceList = api
        .get("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating")
        .await?;
    for namespace in terminating.items {
        let name = &namespace.metadata.name;
        if namespace.is_blocked_only_by_discovery() && is_namespace_empty(api, name).await? {
            finalize_namespace(api, name).await?;
        }
    }
    Ok(())
}

/// Removes the namespace controller's finalizer. A conflict is left for the next round to retry.
async fn finalize_namespace(api: &Api, name: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{name}");
    let Some(mut namespace) = if_found(api.get::<Value>(&path).await)? else {
        return Ok(());
    };
    if let Some(finalizers) = namespace["spec"]["finalizers"].as_array_mut() {
        finalizers.retain(|finalizer| finalizer.as_str() != Some("kubernetes"));
    }

    match api.replace(&format!("{path}/finalize"), &namespace).await {
        Ok(_) => Ok(()),
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Lists every deletable resource in `namespace` to see whether any object is left.
///
/// The namespace's conditions can't answer this: they say that nothing remains while pods still do.
async fn is_namespace_empty(api: &Api, namespace: &str) -> Result<bool> {
    for resource in preferred_resources(api).await? {
        let is_deletable = resource.verbs.iter().any(|verb| verb == "delete");
        if !resource.namespaced || !is_deletable {
            continue;
        }

        let path = format!("{}?limit=1", resource.collection_path(namespace));
        let Ok(list) = api.get::<Value>(&path).await else {
            // A resource that can't be listed, for example because its conversion webhook is down,
            // may still have objects.
            return Ok(false);
        };
        if !list["items"][0].is_null() {
            return Ok(false);
        }
    }
    Ok(true)
}
