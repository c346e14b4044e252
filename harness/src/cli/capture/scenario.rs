//! Turns a reading of a cluster into a scenario that replays it. The files are meant for a public bug
//! report, so they are built from a list of what to keep, never by removing what looks secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{anonymize, workloads};
use crate::cluster::read::Reading;
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::Blocker;
use crate::k8s::taint::{Effect, Taint};
use crate::load::API_VERSION;
use crate::model::observation::{
    Advertisement, Observation, Workload, gpu_label_keys, is_gpu_resource,
};
use crate::util::json;

/// Each file's name and documents.
pub fn files(
    reading: &Reading,
    observation: &Observation,
    anonymize: bool,
) -> Vec<(&'static str, Vec<Value>)> {
    // A static pod belongs to its node, and one that has ended takes no room.
    let replayed: Vec<&Workload> = observation
        .workloads
        .iter()
        .filter(|workload| workload.wanted_pods > 0 || workload.kind == Kind::DaemonSet)
        .collect();
    let replayed: Vec<&Workload> = replayed
        .into_iter()
        .filter(|workload| {
            workload.kind != Kind::Pod || workload.pods.iter().all(|pod| pod.is_active())
        })
        .collect();
    let late = late_taints(observation, &replayed);
    let lingers = |workload: &Workload| {
        late.values()
            .any(|(_, ids)| ids.contains(workload.id.as_str()))
    };
    let objects = |is_early: bool| -> Vec<Value> {
        let whole = |workload: &Workload| {
            reading.raw_objects.iter().find(|object| {
                object["kind"] == workload.kind.name()
                    && object["metadata"]["name"] == *workload.meta.name
                    && object["metadata"]["namespace"] == *workload.meta.namespace
            })
        };
        replayed
            .iter()
            .filter(|workload| lingers(workload) == is_early)
            .filter_map(|workload| Some(workloads::reduced(whole(workload)?, workload.kind)))
            .collect()
    };
    let (early, rest) = (objects(true), objects(false));
    let pods: Vec<&Value> = early.iter().chain(&rest).collect();
    let prerequisites = workloads::prerequisites(reading, observation, &pods);
    let used = json!([pods, prerequisites]).to_string();
    let plugins = observation.plugins();
    let nodes = observation.objects.nodes.iter().map(|(name, own)| {
        node(
            observation,
            own,
            &used,
            late.get(name.as_str()).map_or(&[], |(taints, _)| taints),
            &plugins[name.as_str()].advertisements,
        )
    });

    let mut steps = vec![];
    let mut files = vec![(
        "cluster.yaml",
        vec![
            json!({"apiVersion": API_VERSION, "kind": "Cluster", "nodes": nodes.collect::<Value>()}),
        ],
    )];
    for (name, objects) in [
        ("prerequisites.yaml", prerequisites),
        ("earlier-workloads.yaml", early),
        ("workloads.yaml", rest),
    ] {
        if name == "workloads.yaml" {
            steps.extend(late.iter().map(|(node, (taints, _))| json!({"node": {"nodes": node, "taint": taints.iter().map(ToString::to_string).collect::<Value>()}})));
        }
        if !objects.is_empty() {
            steps.push(json!({"apply": {"files": name}}));
            files.push((name, objects));
        }
    }
    let count = observation.objects.nodes.len();
    let checks = replayed
        .iter()
        .filter_map(|workload| placement_check(observation, workload));
    steps.push(json!({"expect": std::iter::once(json!({"nodeCount": {"nodes": "all", "min": count, "max": count}})).chain(checks).collect::<Value>()}));
    let description = "Replays a cluster, and expects the placement that it had.";
    files.push(("scenario.yaml", vec![json!({"apiVersion": API_VERSION, "kind": "Scenario", "name": "captured", "description": description, "cluster": "cluster.yaml", "steps": steps})]));
    if anonymize {
        let aliases = anonymize::Aliases::of(&observation.objects);
        files
            .iter_mut()
            .flat_map(|(_, documents)| documents)
            .for_each(|document| aliases.rename_in(document));
    }
    files
}

/// A pod stays when its node is tainted `NoSchedule`, so such taints must come after their workloads.
fn late_taints<'a>(
    observation: &'a Observation,
    workloads: &[&'a Workload],
) -> BTreeMap<&'a str, (Vec<Taint>, BTreeSet<&'a str>)> {
    let mut late: BTreeMap<&str, (Vec<Taint>, BTreeSet<&str>)> = BTreeMap::new();
    for workload in workloads {
        for node in workload
            .current_pods()
            .filter_map(|pod| observation.objects.nodes.get(pod.node()?))
        {
            for blocker in workload.rules().blockers(node) {
                let Blocker::Taint(
                    taint @ Taint {
                        effect: Effect::NoSchedule,
                        ..
                    },
                ) = blocker
                else {
                    continue;
                };
                let (taints, ids) = late.entry(&node.metadata.name).or_default();
                taints.extend((!taints.contains(&taint)).then_some(taint));
                ids.insert(&workload.id);
            }
        }
    }
    late
}

/// `used` is the text of the objects, which tells the labels that any of them may select.
fn node(
    observation: &Observation,
    node: &Node,
    used: &str,
    late: &[Taint],
    offers: &[Advertisement],
) -> Value {
    let is_needed = |key: &str| {
        used.contains(&format!("\"{key}\""))
            || key == CONTROL_PLANE
            || gpu_label_keys().any(|signal| signal == key)
    };
    let labels: Value = node
        .metadata
        .labels
        .clone()
        .into_iter()
        .filter(|(key, _)| is_needed(key))
        .collect();
    let taints: Value = node
        .spec
        .taints
        .iter()
        .filter(|taint| !late.contains(taint))
        .map(ToString::to_string)
        .collect();
    let (plan, room) = (
        &observation.inventory.nodes[&node.metadata.name],
        &node.status.allocatable,
    );
    let is_unexplained = |name: &str| {
        name.contains('/')
            && (!is_gpu_resource(name)
                || offers
                    .iter()
                    .any(|offer| offer.resource == name && offer.by == Advertisement::HOST))
    };
    let services: Value = room
        .iter()
        .filter(|(name, amount)| is_unexplained(name) && amount.count() > 0)
        .map(|(name, amount)| (name, amount.count().min(1024)))
        .collect();
    let label = |key: &str, usual: &str| {
        node.metadata
            .labels
            .get(key)
            .filter(|value| *value != usual)
    };
    let amount = |name: &str| room.get(name).map(ToString::to_string);
    let mut group = json!({
        "name": node.metadata.name, "labels": labels, "taints": taints, "advertises": services,
        "os": label("kubernetes.io/os", "linux"), "arch": label("kubernetes.io/arch", "amd64"),
        "gpus": plan.gpus.min(1024), "vendor": (plan.gpus > 0).then_some(plan.vendor),
        "cpu": amount("cpu"), "memory": amount("memory"), "pods": amount("pods"),
    });
    group
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| json::is_truthy(value)));
    group
}

/// Where replicas go is the scheduler's choice, so only a DaemonSet is held to its very nodes.
fn placement_check(observation: &Observation, workload: &Workload) -> Option<Value> {
    let nodes: BTreeSet<&str> = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .filter(|node| observation.objects.nodes.contains_key(*node))
        .collect();
    let rules = workload.rules();
    match workload.kind {
        Kind::DaemonSet if !nodes.is_empty() => {
            Some(json!({"scheduled": {"workloads": workload.id, "nodes": nodes, "only": true}}))
        }
        _ if nodes.is_empty()
            && !observation
                .objects
                .nodes
                .values()
                .any(|node| rules.allows(node))
            && workload.pods.iter().all(|pod| pod.target().is_none()) =>
        {
            Some(json!({"notScheduled": {"workloads": workload.id, "nodes": "all"}}))
        }
        _ if nodes.is_empty() => {
            let open: Vec<&String> = observation
                .objects
                .nodes
                .iter()
                .filter(|(_, node)| rules.allows(node))
                .map(|(name, _)| name)
                .collect();
            let because = if workload.pods.is_empty() {
                "AdmissionRefused"
            } else {
                "Unschedulable"
            };
            (!open.is_empty())
                .then(|| json!({"notScheduled": {"workloads": workload.id, "nodes": open, "because": because}}))
        }
        _ => workload
            .current_pods()
            .all(|pod| pod.node().is_some())
            .then(|| json!({"scheduled": {"workloads": workload.id, "nodes": "all"}})),
    }
}
