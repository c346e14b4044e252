//! Gathers what a person needs to look into a case that did not pass, with its secrets removed.

use std::time::Duration;

use serde_json::{Value, json};

use super::record::Record;
use super::{CaseResult, Outcome, redaction};
use crate::cluster::Cluster;
use crate::cluster::client::api::Api;
use crate::k8s::objects::Kind;
use crate::model::redact::Redactor;

/// The cluster may be what broke.
const READ_LIMIT: Duration = Duration::from_secs(3);
const MAX_LOG_BYTES: u64 = 4 << 20;
const MAX_OBJECTS_OF_A_KIND: usize = 1000;

/// The returned redactor is for what is added to the result later.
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
    let has_passed = result.outcome == Outcome::Passed;
    if has_passed && result.failures.is_empty() && result.warnings.is_empty() && logs.is_empty() {
        return secrets.redactor();
    }
    let (stored, objects) = tokio::join!(cluster.secrets(), objects(&cluster.cache.api));
    stored
        .iter()
        .chain(&objects)
        .chain(&observation.raw_objects)
        .for_each(|object| secrets.record_object(object));
    let redactor = secrets.redactor();
    redaction::redact(result, &observation, &redactor);
    if !has_passed {
        result.evidence = gather(cluster, objects, &redactor).await;
    }
    // A controller's log is kept whatever the outcome.
    for (name, path) in logs {
        result.evidence.push((
            format!("{name}.log"),
            redactor.redact_text(&crate::util::files::tail(&path, 0, MAX_LOG_BYTES)),
        ));
    }
    redactor
}

/// The nodes, workloads and pods.
async fn objects(api: &Api) -> Vec<Value> {
    let of_kind = async |kind: Kind| {
        items(
            api,
            &kind.collection_path(""),
            kind.api_version(),
            kind.name(),
        )
        .await
    };
    futures::future::join_all(Kind::all().map(of_kind))
        .await
        .concat()
}

/// Of an existing cluster, only what the case made is kept.
async fn gather(
    cluster: &Cluster,
    objects: Vec<Value>,
    redactor: &Redactor,
) -> Vec<(String, String)> {
    let list = |mut items: Vec<Value>, subject: &str| {
        items.retain(|item| {
            let meta = serde::Deserialize::deserialize(&item[subject]).ok();
            cluster.backend().owns(&meta.unwrap_or_default())
        });
        let mut list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        redactor.redact_json(&mut list);
        format!("{list:#}\n")
    };
    let events = items(&cluster.cache.api, "/api/v1/events", "v1", "Event").await;
    let mut files = vec![
        ("objects.json".into(), list(objects, "metadata")),
        ("events.json".into(), list(events, "involvedObject")),
    ];
    let logs = tokio::time::timeout(READ_LIMIT * 5, cluster.backend().logs())
        .await
        .unwrap_or_default();
    files.extend(
        logs.iter()
            .map(|(component, log)| (format!("{component}.log"), redactor.redact_text(log))),
    );
    files
}

/// The items of a list, each with its type, which a list leaves out.
async fn items(api: &Api, collection: &str, api_version: &str, kind: &str) -> Vec<Value> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<serde_json::Map<String, Value>>,
    }
    let path = format!("{collection}?limit={MAX_OBJECTS_OF_A_KIND}");
    let Ok(Ok(List { items })) = tokio::time::timeout(READ_LIMIT, api.get(&path)).await else {
        return vec![];
    };
    let typed = |mut item: serde_json::Map<String, Value>| {
        item.extend([
            ("apiVersion".into(), api_version.into()),
            ("kind".into(), kind.into()),
        ]);
        Value::from(item)
    };
    items.into_iter().map(typed).collect()
}
