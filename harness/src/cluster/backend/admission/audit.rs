//! Acts on each write to a webhook, a policy, a CustomResourceDefinition or an APIService, before its client goes on.
//!
//! The API server's audit webhook, in blocking mode, reports the write and holds its response until Landfall has
//! answered. So this works for every client and encoding, and no later request of that client can come too early.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::canary::{self, Plugin};
use super::{Admission, OWN_HOST, aggregation, amendments};
use crate::cluster::client::api::{USER_AGENT, if_found};
use crate::k8s::admission::{EXEMPT_USER, GROUP};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::error::{Context, Result};

const DEFINITIONS: &str = "customresourcedefinitions";
const API_SERVICES: &str = "apiservices";
/// The API server gives up on its audit webhook after 30 seconds.
const HOLD_LIMIT: Duration = Duration::from_secs(20);

pub fn policy() -> Value {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let others = [
        json!({"group": "apiextensions.k8s.io", "resources": [DEFINITIONS]}),
        json!({"group": "apiregistration.k8s.io", "resources": [API_SERVICES]}),
    ];
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata", "verbs": verbs, "resources": [{"group": GROUP, "resources": Plugin::all_resources()}]},
        {"level": "Metadata", "verbs": verbs[..3], "resources": others, "omitStages": ["RequestReceived"]},
    ]})
}

pub fn kubeconfig() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "landfall",
        "clusters": [{"name": "landfall", "cluster": {"server": format!("http://{OWN_HOST}")}}],
        "contexts": [{"name": "landfall", "context": {"cluster": "landfall"}}],
    })
}

#[derive(Deserialize)]
struct EventList {
    items: Vec<Event>,
}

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
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl Event {
    fn collection(&self) -> String {
        let ObjectRef {
            api_group,
            api_version,
            resource,
            ..
        } = &self.object_ref;
        collection_path(&format!("{api_group}/{api_version}"), resource, "")
    }

    fn path(&self) -> String {
        format!(
            "{}/{}",
            self.collection(),
            escape_segment(&self.object_ref.name)
        )
    }

    fn is_dry_run(&self) -> bool {
        self.request_uri
            .split(['?', '&'])
            .any(|parameter| parameter == "dryRun=All")
    }
}

pub async fn answer(admission: &Admission, body: &[u8]) -> Result<Value> {
    let EventList { items } = serde_json::from_slice(body).context("reading an audit event")?;
    for event in items.iter().filter(|event| !event.is_dry_run()) {
        let outcome = match event.stage.as_str() {
            "RequestReceived" => before_write(admission, event).await,
            _ => after_write(admission, event).await,
        };
        // The API server only logs a failure of its audit webhook, so the case has to hear of it from here.
        if let Err(fault) = outcome {
            admission.cache.fail(fault);
        }
    }
    Ok(json!({}))
}

/// Lets earlier workloads land before a new webhook or policy can stop their pods, which would otherwise be a race.
async fn before_write(admission: &Admission, event: &Event) -> Result<()> {
    // Impersonation is not known at this stage, so a canary marks its own requests.
    if event.request_uri.ends_with(canary::QUERY) {
        return Ok(());
    }
    let is_new = match event.verb.as_str() {
        "create" => true,
        "patch" => if_found(admission.cache.api.read(&event.path()).await)?.is_none(),
        _ => false,
    };
    if is_new {
        admission.let_pods_start(HOLD_LIMIT).await;
    }
    Ok(())
}

async fn after_write(admission: &Admission, event: &Event) -> Result<()> {
    // A request whose client has gone may still have been stored, so only a plain refusal is passed over.
    if event.impersonated_user.username == EXEMPT_USER
        || (400..500).contains(&event.response_status.code)
    {
        return Ok(());
    }
    let resource = event.object_ref.resource.as_str();
    if let Some(plugin) = Plugin::of_resource(resource) {
        let one_at_a_time = admission.amending.lock().await;
        admission.note_change(plugin, &event.object_ref.api_version);
        amendments::amend_all(admission, &event.collection()).await?;
        // Policies take up to a second to load, so only a binding is held. An `apply` step waits once for all of its own.
        if plugin.is_webhook() {
            admission.load_changes(Plugin::is_webhook).await?;
        } else if resource.ends_with("bindings") && event.user_agent != USER_AGENT {
            // Helm writes its bindings at once. Those that wait for the lock get to share one load.
            drop(one_at_a_time);
            admission.until_in_force().await?;
        }
    } else if resource == DEFINITIONS && !event.object_ref.name.is_empty() {
        amendments::amend_definition(admission, &event.path()).await?;
    } else if resource == API_SERVICES && !event.object_ref.name.is_empty() {
        aggregation::note(admission, &event.path()).await?;
    }
    Ok(())
}
