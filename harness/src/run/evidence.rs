//! Gathers what a person needs to look into a case that did not pass, with its secrets removed.
//!
//! The cluster may be what broke, so every read here has a timeout and yields nothing if it fails.

use std::time::Duration;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::record::Record;
use super::{CaseResult, Outcome, last_errors, redaction};
use crate::cluster::Cluster;
use crate::cluster::client::api::Api;
use crate::k8s::objects::{Kind, Meta};
use crate::model::redact::Redactor;
use crate::util::files::tail;

const LIST_TIMEOUT: Duration = Duration::from_secs(3);
const COMPONENT_LOGS_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_LOG_BYTES: u64 = 4 << 20;
const MAX_OBJECTS_PER_KIND: usize = 1000;

/// Removes the secrets from `result`, and attaches its evidence files.
///
/// Returns the redactor, for any text that is added to the result later.
pub async fn attach_and_redact(
    result: &mut CaseResult,
    cluster: &Cluster,
    record: Record,
) -> Redactor {
    let Record {
        mut secrets,
        logs,
        observation,
        ..
    } = record;
    secrets.add(cluster.secret_values());

    // Most cases pass with no text that could hold a secret, and need no further requests.
    let has_passed = result.outcome == Outcome::Passed;
    let has_no_text =
        result.failures.is_empty() && result.warnings.is_empty() && result.changes.is_none();
    if has_passed && has_no_text && logs.is_empty() {
        return secrets.redactor();
    }

    let (stored_secrets, objects) =
        tokio::join!(cluster.secrets(), list_objects(&cluster.cache.api));
    let known_objects = stored_secrets
        .iter()
        .chain(&objects)
        .chain(&observation.raw_objects);
    for object in known_objects {
        secrets.record_object(object);
    }
    let redactor = secrets.redactor();
    redaction::redact(result, &observation, &redactor);

    if !has_passed {
        result.evidence = gather_files(cluster, objects, &redactor).await;
    }
    // A controller's log is kept whatever the outcome.
    let mut quotes = Vec::new();
    for kept in logs {
        let file = format!("{}.log", kept.name);
        let log = redactor.redact_text(&tail(&kept.path, 0, MAX_LOG_BYTES));
        if kept.is_quoted {
            quotes.extend(last_errors::quote(&file, &log));
        }
        result.evidence.push((file, log));
    }
    if (!has_passed || result.reproduced) && result.log.is_none() && !quotes.is_empty() {
        result.log = Some(quotes.join("\n"));
    }
    redactor
}

/// Returns the name and content of the files for the objects, the events and each component's log.
async fn gather_files(
    cluster: &Cluster,
    mut objects: Vec<Value>,
    redactor: &Redactor,
) -> Vec<(String, String)> {
    let mut events = list_items(&cluster.cache.api, "/api/v1/events", "v1", "Event").await;

    // On an existing cluster, the objects and events of other users must stay out of the report.
    objects.retain(|object| belongs_to_case(cluster, &object["metadata"]));
    events.retain(|event| belongs_to_case(cluster, &event["involvedObject"]));
    let mut files = vec![
        ("objects.json".into(), format_list(objects, redactor)),
        ("events.json".into(), format_list(events, redactor)),
    ];

    let logs = timeout(COMPONENT_LOGS_TIMEOUT, cluster.backend().logs())
        .await
        .unwrap_or_default();
    for (component, log) in logs {
        files.push((format!("{component}.log"), redactor.redact_text(&log)));
    }
    files
}

/// Whether the object with this `metadata` is the case's. An object reference works as well.
fn belongs_to_case(cluster: &Cluster, metadata: &Value) -> bool {
    let meta = Meta::deserialize(metadata).unwrap_or_default();
    cluster.backend().owns(&meta)
}

/// Formats `items` as a redacted Kubernetes `List`.
fn format_list(items: Vec<Value>, redactor: &Redactor) -> String {
    let mut list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    redactor.redact_json(&mut list);
    format!("{list:#}\n")
}

/// Lists the nodes, workloads and pods of all namespaces.
async fn list_objects(api: &Api) -> Vec<Value> {
    let list_kind = async |kind: Kind| {
        let collection = kind.collection_path("");
        list_items(api, &collection, kind.api_version(), kind.name()).await
    };
    join_all(Kind::all().map(list_kind)).await.concat()
}

/// Lists a collection. Each item gets its `apiVersion` and `kind`, which the API server omits.
async fn list_items(api: &Api, collection: &str, api_version: &str, kind: &str) -> Vec<Value> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Map<String, Value>>,
    }

    let path = format!("{collection}?limit={MAX_OBJECTS_PER_KIND}");
    let Ok(Ok(List { mut items })) = timeout(LIST_TIMEOUT, api.get::<List>(&path)).await else {
        return Vec::new();
    };
    for item in &mut items {
        item.insert("apiVersion".into(), api_version.into());
        item.insert("kind".into(), kind.into());
    }
    items.into_iter().map(Value::Object).collect()
}
