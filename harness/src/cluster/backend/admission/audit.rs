//! Acts on each write to a webhook configuration, an admission policy, a CustomResourceDefinition
//! or an APIService before the writing client can continue.
//!
//! Landfall is the API server's audit webhook, in blocking mode. The API server reports the write
//! and holds back its response until Landfall has answered. This works for every client and every
//! encoding, and the client's next request cannot arrive too early.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::canary::{self, Plugin};
use super::{Admission, LANDFALL_HOST, aggregation, amendments};
use crate::cluster::client::api::{USER_AGENT, if_found};
use crate::k8s::admission::{EXEMPT_USER, GROUP};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::error::{Context, Result};

const CRD_RESOURCE: &str = "customresourcedefinitions";
const API_SERVICE_RESOURCE: &str = "apiservices";
/// How long a write may be held back while pods start. The API server gives up on its audit webhook
/// after 30 seconds.
const POD_START_TIMEOUT: Duration = Duration::from_secs(20);

/// Builds the audit policy, which selects the writes that the API server reports.
pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "rules": [
            {
                "level": "None",
                "users": ["system:apiserver"],
            },
            {
                "level": "Metadata",
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
                "resources": [{"group": GROUP, "resources": Plugin::all_resources()}],
            },
            {
                "level": "Metadata",
                "verbs": ["create", "update", "patch"],
                "resources": [
                    {"group": "apiextensions.k8s.io", "resources": [CRD_RESOURCE]},
                    {"group": "apiregistration.k8s.io", "resources": [API_SERVICE_RESOURCE]},
                ],
                "omitStages": ["RequestReceived"],
            },
        ],
    })
}

/// Builds the kubeconfig that points the API server's audit webhook at Landfall.
pub fn kubeconfig() -> Value {
    let server = format!("http://{LANDFALL_HOST}");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "landfall",
        "clusters": [{"name": "landfall", "cluster": {"server": server}}],
        "contexts": [{"name": "landfall", "context": {"cluster": "landfall"}}],
    })
}

#[derive(Deserialize)]
struct EventList {
    items: Vec<Event>,
}

/// The fields of an `audit.k8s.io/v1` Event that Landfall reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user_agent: String,
    impersonated_user: User,
    object_ref: ObjectRef,
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    api_version: String,
    resource: String,
    /// Empty if the request does not name an object.
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl Event {
    fn collection_path(&self) -> String {
        let object = &self.object_ref;
        let group_version = format!("{}/{}", object.api_group, object.api_version);
        collection_path(&group_version, &object.resource, "")
    }

    fn object_path(&self) -> String {
        let name = escape_segment(&self.object_ref.name);
        format!("{}/{name}", self.collection_path())
    }

    fn is_dry_run(&self) -> bool {
        self.request_uri
            .split(['?', '&'])
            .any(|parameter| parameter == "dryRun=All")
    }

    /// Whether the API server certainly did not store the write. After a failure other than a 4xx
    /// status, as when the client has gone away, the write may still have been stored.
    fn was_refused(&self) -> bool {
        (400..500).contains(&self.response_status.code)
    }
}

/// Handles one call to the audit webhook, whose `body` is an EventList.
pub async fn handle_events(admission: &Admission, body: &[u8]) -> Result<Value> {
    let events: EventList = serde_json::from_slice(body).context("reading an audit event")?;
    for event in &events.items {
        if event.is_dry_run() {
            continue;
        }

        let result = match event.stage.as_str() {
            "RequestReceived" => before_write(admission, event).await,
            _ => after_write(admission, event).await,
        };
        // The API server only logs a failure of its audit webhook, so the error has to reach the
        // case through the cache.
        if let Err(error) = result {
            admission.cache.fail(error);
        }
    }
    Ok(json!({}))
}

/// Lets the pods of earlier workloads start before a new webhook or policy is stored. Otherwise a
/// race would decide whether it stops them.
async fn before_write(admission: &Admission, event: &Event) -> Result<()> {
    // The event does not show the impersonated user at this audit stage, so a canary is recognised
    // by its query string.
    if event.request_uri.ends_with(canary::CREATE_QUERY) {
        return Ok(());
    }

    let creates_object = match event.verb.as_str() {
        "create" => true,
        // A server-side apply is a patch, and creates the object if it is missing.
        "patch" => if_found(admission.cache.api.read(&event.object_path()).await)?.is_none(),
        _ => false,
    };
    if creates_object {
        admission.wait_for_starting_pods(POD_START_TIMEOUT).await;
    }
    Ok(())
}

async fn after_write(admission: &Admission, event: &Event) -> Result<()> {
    if event.impersonated_user.username == EXEMPT_USER || event.was_refused() {
        return Ok(());
    }

    let resource = event.object_ref.resource.as_str();
    if let Some(plugin) = Plugin::for_resource(resource) {
        return after_plugin_write(admission, event, plugin).await;
    }

    if event.object_ref.name.is_empty() {
        return Ok(());
    }
    match resource {
        CRD_RESOURCE => amendments::amend_crd(admission, &event.object_path()).await,
        API_SERVICE_RESOURCE => {
            aggregation::handle_api_service(admission, &event.object_path()).await
        }
        _ => Ok(()),
    }
}

/// Amends the webhook configurations or policies of `plugin`, and where necessary holds the client
/// back until the API server has loaded them.
async fn after_plugin_write(admission: &Admission, event: &Event, plugin: Plugin) -> Result<()> {
    let amendment_guard = admission.amendment_lock.lock().await;
    admission.record_change(plugin, &event.object_ref.api_version);
    amendments::amend_collection(admission, &event.collection_path()).await?;

    if plugin.is_webhook() {
        return admission.wait_for_stale_plugins(Plugin::is_webhook).await;
    }

    // Policies take up to a second to load, so only the write of a binding is held back. Landfall's
    // own `apply` step is not held either, because it waits once for all of its policies.
    let is_binding = event.object_ref.resource.ends_with("bindings");
    if is_binding && event.user_agent != USER_AGENT {
        // Helm writes its bindings concurrently. Releasing the lock lets the writes that are queued
        // for it go first, so that they all share one load.
        drop(amendment_guard);
        admission.wait_until_in_force().await?;
    }
    Ok(())
}
