//! Finds out what a real scheduler or queue has said about the workloads that it holds back.
//!
//! It may say so in a pod's condition, in an event, or in an object of its own that the workload or
//! its pod owns, such as Kueue's Workload or a PodGroup.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::cluster::client::api::Api;
use crate::cluster::client::discovery::preferred_resources;
use crate::k8s::lookup::Lookup;
use crate::model::observation::{Observation, Workload};
use crate::run::steps::StepContext;
use crate::util::error::Result;
use crate::util::json::items;
use crate::util::text::joined;

/// The sources of events that are parts of Kubernetes itself.
const BUILT_IN_SOURCES: [&str; 10] = [
    "kubelet",
    "default-scheduler",
    "job-controller",
    "cronjob-controller",
    "deployment-controller",
    "replicaset-controller",
    "replication-controller",
    "statefulset-controller",
    "daemonset-controller",
    "resource_claim",
];

/// Returns a quotation for each waiting workload about which there is one, by the workload's ID.
pub async fn gather(
    context: &StepContext<'_>,
    observation: &Observation,
) -> Result<BTreeMap<String, String>> {
    let mut holds = BTreeMap::new();
    if !observation.inventory.has_real_controller || observation.inventory.is_inferred {
        return Ok(holds);
    }
    let mut namespaces: BTreeMap<&str, Vec<&Workload>> = BTreeMap::new();
    for workload in &observation.workloads {
        if observation.wait_of(workload).is_some() {
            namespaces
                .entry(&workload.meta.namespace)
                .or_default()
                .push(workload);
        }
    }

    for (namespace, workloads) in namespaces {
        let objects = list_custom_resources(context.api(), namespace).await?;
        let events: Value = context
            .api()
            .get(&format!("/api/v1/namespaces/{namespace}/events"))
            .await?;
        for workload in workloads {
            if let Some(quotation) = quote(workload, &objects, &events) {
                holds.insert(workload.id.clone(), quotation);
            }
        }
    }
    Ok(holds)
}

async fn list_custom_resources(api: &Api, namespace: &str) -> Result<Vec<Value>> {
    let lookup = Lookup {
        namespace: namespace.into(),
        ..Lookup::default()
    };
    let mut objects = Vec::new();
    for resource in preferred_resources(api).await? {
        let (group, _) = resource.api_version.split_once('/').unwrap_or_default();
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        // A kind that can't be listed, as when its conversion webhook is down, only costs detail.
        if is_custom
            && resource.namespaced
            && let Ok((listed, _)) = resource.list(api, &lookup).await
        {
            objects.extend(listed);
        }
    }
    Ok(objects)
}

fn quote(workload: &Workload, objects: &[Value], events: &Value) -> Option<String> {
    let waiting: Vec<_> = workload
        .current_pods()
        .filter(|pod| pod.node().is_none())
        .collect();
    let condition = waiting.iter().find_map(|pod| {
        let condition = pod.condition("PodScheduled")?;
        // The API server itself writes the message of a pod with a gate.
        let is_own = pod.spec.custom_scheduler().is_some() && condition.reason != "SchedulingGated";
        (is_own && !condition.message.is_empty()).then_some(&condition.message)
    });
    if let Some(message) = condition {
        return Some(format!("its pod's condition says: {message}"));
    }

    let metas = waiting
        .iter()
        .map(|pod| &pod.metadata)
        .chain([&workload.meta]);
    let mut uids: BTreeSet<&str> = metas.map(|meta| meta.uid.as_str()).collect();
    let has_uid = |reference: &Value, uids: &BTreeSet<&str>| {
        reference["uid"]
            .as_str()
            .is_some_and(|uid| uids.contains(uid))
    };
    let owned: Vec<&Value> = objects
        .iter()
        .filter(|object| {
            items(&object["metadata"]["ownerReferences"]).any(|owner| has_uid(owner, &uids))
        })
        .collect();
    if let Some(quotation) = owned.iter().find_map(|object| quote_conditions(object)) {
        return Some(quotation);
    }

    uids.extend(
        owned
            .iter()
            .filter_map(|object| object["metadata"]["uid"].as_str()),
    );
    let (event, source) = items(&events["items"])
        .filter(|event| has_uid(&event["involvedObject"], &uids))
        .map(|event| (event, source_of(event)))
        .filter(|(_, source)| !BUILT_IN_SOURCES.contains(source))
        .max_by_key(|(event, _)| {
            let version = event["metadata"]["resourceVersion"].as_str();
            (
                event["type"] == "Warning",
                version.and_then(|text| text.parse::<u64>().ok()),
            )
        })?;
    Some(format!("{source} says: {}", event["message"].as_str()?))
}

/// Quotes the conditions that say what an object lacks.
fn quote_conditions(object: &Value) -> Option<String> {
    let obstacles = items(&object["status"]["conditions"]).filter_map(|condition| {
        let (name, status) = (condition["type"].as_str()?, condition["status"].as_str()?);
        let message = condition["message"].as_str()?;
        let is_obstacle = (status == "False") != (name == "Unschedulable");
        (is_obstacle && !message.is_empty()).then(|| format!("{name}={status}: {message}"))
    });
    let obstacles = joined(obstacles, "; and ");
    let (kind, name) = (
        object["kind"].as_str()?,
        object["metadata"]["name"].as_str()?,
    );
    (!obstacles.is_empty()).then(|| format!("its {kind} {name} has {obstacles}"))
}

fn source_of(event: &Value) -> &str {
    let names = [&event["source"]["component"], &event["reportingComponent"]];
    let mut names = names.into_iter().filter_map(Value::as_str);
    names.find(|name| !name.is_empty()).unwrap_or("an event")
}
