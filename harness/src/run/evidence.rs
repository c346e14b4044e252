//! Gathers what a person needs to look into a case that did not pass, and keeps secrets out of it.

use std::time::Duration;

use serde_json::{Value, json};

use super::{CaseResult, Outcome};
use crate::kubernetes::api::Api;
use crate::kubernetes::manifest::{LAST_APPLIED, secret_values};
use crate::kubernetes::objects::Kind;
use crate::provision::Cluster;
use crate::steps::Record;

/// The cluster may be what broke.
const READ_LIMIT: Duration = Duration::from_secs(3);
const MAX_LOG_BYTES: u64 = 4 << 20;
const MAX_OBJECTS_OF_A_KIND: usize = 1000;
/// Replacing a shorter value, such as `true`, would garble messages and so give it away.
const SHORTEST_SECRET: usize = 5;
const REDACTED: &str = "[redacted]";

pub async fn attach_and_redact(result: &mut CaseResult, cluster: &Cluster, record: Record) {
    let mut secrets = record.secrets;
    if result.outcome == Outcome::Passed
        && result.failures.is_empty()
        && result.warnings.is_empty()
        && record.logs.is_empty()
    {
        return;
    }
    let (stored, evidence) = tokio::join!(stored_secrets(cluster), async {
        if result.outcome == Outcome::Passed { vec![] } else { gather(cluster).await }
    });
    // A controller's log is kept whatever the outcome.
    let logs =
        record.logs.iter().map(|(name, path)| (format!("{name}.log"), crate::workspace::tail(path, 0, MAX_LOG_BYTES)));
    result.evidence = evidence.into_iter().chain(logs).collect();
    secrets.extend(stored.iter().flat_map(secret_values).chain(cluster.credentials()));
    redact(result, secrets);
}

pub fn redact(result: &mut CaseResult, secrets: Vec<String>) {
    let redactor = Redactor::new(secrets);
    let findings =
        result.failures.iter_mut().flat_map(|failure| &mut failure.findings).map(|finding| &mut finding.cause);
    let files = result.evidence.iter_mut().map(|(_, content)| content);
    findings
        .chain(files)
        .chain(&mut result.warnings)
        .chain(&mut result.message)
        .chain(&mut result.log)
        .for_each(|text| redactor.redact(text));
}

/// Of an existing cluster's Secrets, only those that the case made are read.
async fn stored_secrets(cluster: &Cluster) -> Vec<Value> {
    let api = &cluster.mirror.api;
    let Some(existing) = cluster.existing() else { return items(api, "/api/v1/secrets").await };
    let paths = existing.made().into_iter().filter(|path| path.contains("/secrets/"));
    futures::future::join_all(paths.map(async |path| api.get(&path).await.unwrap_or_default())).await
}

/// Of an existing cluster, only what the case made is kept.
async fn gather(cluster: &Cluster) -> Vec<(String, String)> {
    let api = &cluster.mirror.api;
    let is_own = |meta: Option<&Value>| {
        let meta = meta.and_then(|meta| serde::Deserialize::deserialize(meta).ok());
        cluster.existing().is_none_or(|existing| meta.is_some_and(|meta| existing.owns(&meta)))
    };
    let of_kind = async |kind: Kind| {
        let mut objects = items(api, &kind.collection("")).await;
        objects.retain(|object| is_own(object.get("metadata")));
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
        }
        objects
    };
    let (objects, mut events) =
        tokio::join!(futures::future::join_all(Kind::all().map(of_kind)), items(api, "/api/v1/events"));
    events.retain(|event| is_own(event.get("involvedObject")));
    let list = |items: Vec<Value>| {
        let mut list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        scrub(&mut list);
        format!("{list:#}\n")
    };
    let logs = tokio::time::timeout(READ_LIMIT * 5, cluster.logs())
        .await
        .into_iter()
        .flatten()
        .map(|(component, log)| (format!("{component}.log"), log));
    [("objects.json".into(), list(objects.concat())), ("events.json".into(), list(events))]
        .into_iter()
        .chain(logs)
        .collect()
}

async fn items(api: &Api, collection: &str) -> Vec<Value> {
    let path = format!("{collection}?limit={MAX_OBJECTS_OF_A_KIND}");
    let list = tokio::time::timeout(READ_LIMIT, api.get::<Value>(&path)).await;
    list.ok()
        .and_then(Result::ok)
        .and_then(|mut list| serde_json::from_value(list.get_mut("items")?.take()).ok())
        .unwrap_or_default()
}

/// People put passwords in environment values, and the last-applied annotation repeats them.
fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.retain(|name, _| name != LAST_APPLIED && name != "managedFields");
            let variables = fields.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
            variables.filter_map(|variable| variable.get_mut("value")).for_each(|value| *value = REDACTED.into());
            fields.values_mut().for_each(scrub);
        }
        _ => {}
    }
}

struct Redactor(Vec<String>);

impl Redactor {
    /// Covers each line of a secret too, and its spelling inside a JSON string.
    fn new(secrets: Vec<String>) -> Self {
        let lines = secrets
            .iter()
            .flat_map(|secret| secret.lines())
            .map(str::trim)
            .filter(|line| line.len() >= SHORTEST_SECRET);
        let spellings = lines.flat_map(|line| {
            let quoted = json!(line).to_string();
            [line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
        });
        let mut spellings: Vec<String> = spellings.collect();
        spellings.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        spellings.dedup();
        Self(spellings)
    }

    fn redact(&self, text: &mut String) {
        for secret in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, REDACTED);
            }
        }
    }
}
