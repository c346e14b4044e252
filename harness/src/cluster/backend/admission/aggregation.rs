//! Keeps an APIService that nothing answers from hindering anything else.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::Admission;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::preferred_resources;
use crate::k8s::objects::{Condition, Meta};
use crate::util::error::Result;

const NAMESPACE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const DISCOVERY_FAILURE: &str = "NamespaceDeletionDiscoveryFailure";

/// Names the APIService at `path` as an assumption, if a Service is meant to answer it.
pub async fn note(admission: &Admission, path: &str) -> Result<()> {
    let Some(api_service) = if_found(admission.cache.api.get::<Value>(path).await)? else {
        return Ok(());
    };
    let Some(name) = api_service["metadata"]["name"]
        .as_str()
        .filter(|_| api_service["spec"]["service"].is_object())
    else {
        return Ok(());
    };
    admission.assume(format!(
        "nothing depends on the APIService {name}, which no server answers here"
    ));
    let cache = admission.cache.clone();
    let finalizing = async move {
        while finalize_empty_namespaces(&cache.exempt_api)
            .await
            .map_err(|fault| cache.fail(fault))
            .is_ok()
        {
            tokio::time::sleep(NAMESPACE_POLL_INTERVAL).await;
        }
    };
    admission
        .case()
        .namespace_finalizer
        .get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(finalizing)));
    Ok(())
}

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

/// The namespace controller empties a namespace, but does not let it go while any API can't be discovered.
async fn finalize_empty_namespaces(api: &Api) -> Result<()> {
    let NamespaceList { items } = api
        .get("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating")
        .await?;
    for Namespace { metadata, status } in items {
        let obstacles = status
            .conditions
            .iter()
            .filter(|condition| condition.status == "True");
        let has_no_other_obstacle = obstacles
            .map(|condition| condition.name.as_str())
            .eq([DISCOVERY_FAILURE]);
        if has_no_other_obstacle && is_empty(api, &metadata.name).await? {
            let path = format!("/api/v1/namespaces/{}", metadata.name);
            let Some(mut namespace) = if_found(api.get::<Value>(&path).await)? else {
                continue;
            };
            if let Some(finalizers) = namespace["spec"]["finalizers"].as_array_mut() {
                finalizers.retain(|finalizer| *finalizer != json!("kubernetes"));
            }
            match api.replace(&format!("{path}/finalize"), &namespace).await {
                Err(error) if !error.is_conflict() && !error.is_not_found() => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// A namespace's conditions can't tell this: while pods remain, they say that nothing does.
async fn is_empty(api: &Api, namespace: &str) -> Result<bool> {
    for resource in preferred_resources(api).await? {
        if resource.namespaced && resource.verbs.iter().any(|verb| verb == "delete") {
            // A kind that can't be listed, as when its conversion webhook is down, may still have objects.
            let list = api
                .get::<Value>(&format!("{}?limit=1", resource.collection(namespace)))
                .await;
            if !list.is_ok_and(|list| list["items"][0].is_null()) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
