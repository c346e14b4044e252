//! Turns a reading of a cluster into a scenario that replays it.
//!
//! The files are meant for a public bug report, so they are built from a list of what to keep, and
//! never by removing what looks secret.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use super::anonymize::Aliases;
use super::workloads::{Originals, prerequisites_for, reduce_workload, without_empty_fields};
use crate::cluster::read::Reading;
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::Blocker;
use crate::k8s::taint::{Effect, Taint};
use crate::load::API_VERSION;
use crate::model::observation::{
    Advertisement, Observation, Workload, catalogue_resources, gpu_label_keys, is_gpu_resource,
};

/// The most devices of one resource that a replayed node gets. The loader accepts no more.
const MAX_DEVICES: u32 = 1024;

/// The name of a file, and its YAML documents.
type CapturedFile = (&'static str, Vec<Value>);

/// Returns the files of a scenario that replays the cluster and expects the placement that it had.
/// With `anonymize`, the names of nodes are replaced.
pub fn build_files(
    reading: &Reading,
    observation: &Observation,
    anonymize: bool,
) -> Vec<CapturedFile> {
    let workloads: Vec<&Workload> = observation
        .workloads
        .iter()
        .filter(|workload| is_replayed(workload))
        .collect();
    let late_taints = LateTaints::find(observation, &workloads);
    let manifests = Manifests::new(reading, observation, &workloads, &late_taints);

    let mut builder = ScenarioBuilder::new(cluster_document(observation, &manifests, &late_taints));
    builder.apply("prerequisites.yaml", manifests.prerequisites);
    builder.apply("earlier-workloads.yaml", manifests.before_taints);
    for (node, taints) in &late_taints.by_node {
        builder.taint(node, taints);
    }
    builder.apply("workloads.yaml", manifests.after_taints);
    let mut files = builder.finish(placement_checks(observation, &workloads));

    if anonymize {
        let aliases = Aliases::for_nodes(&observation.objects);
        for document in files.iter_mut().flat_map(|(_, documents)| documents) {
            aliases.anonymize(document);
        }
    }
    files
}

/// Whether a workload belongs in the replay. One that wants no pods does not, unless it is a
/// DaemonSet. Nor does a pod that belongs to a custom resource, or one that has ended, which uses no
/// capacity.
fn is_replayed(workload: &Workload) -> bool {
    match workload.kind {
        Kind::DaemonSet => true,
        Kind::Pod => {
            workload.meta.controller().is_none() && workload.pods.iter().all(|pod| pod.is_active())
        }
        _ => workload.wanted_pods > 0,
    }
}

/// Collects a scenario's steps, and the files that they refer to.
struct ScenarioBuilder {
    files: Vec<CapturedFile>,
    steps: Vec<Value>,
}

impl ScenarioBuilder {
    fn new(cluster: Value) -> Self {
        Self {
            files: vec![("cluster.yaml", vec![cluster])],
            steps: vec![],
        }
    }

    /// Adds a file and the step that applies it, unless there are no objects.
    fn apply(&mut self, file_name: &'static str, objects: Vec<Value>) {
        if !objects.is_empty() {
            self.steps.push(json!({"apply": {"files": file_name}}));
            self.files.push((file_name, objects));
        }
    }

    fn taint(&mut self, node: &str, taints: &[Taint]) {
        let taints: Vec<String> = taints.iter().map(ToString::to_string).collect();
        self.steps
            .push(json!({"node": {"nodes": node, "taint": taints}}));
    }

    /// Ends the scenario with a step that expects `checks`, and returns all the files.
    fn finish(mut self, checks: Vec<Value>) -> Vec<CapturedFile> {
        self.steps.push(json!({"expect": checks}));
        let scenario = json!({
            "apiVersion": API_VERSION,
            "kind": "Scenario",
            "name": "captured",
            "description": "Replays a cluster, and expects the placement that it had.",
            "cluster": "cluster.yaml",
            "steps": self.steps,
        });
        self.files.push(("scenario.yaml", vec![scenario]));
        self.files
    }
}

/// The `NoSchedule` taints that a pod on their node does not tolerate. A pod stays when its node
/// gets such a taint, so the replay has to add the taint after the pod's workload.
#[derive(Default)]
struct LateTaints<'a> {
    by_node: BTreeMap<&'a str, Vec<Taint>>,
    /// The IDs of the workloads that have to be applied before the taints.
    earlier_workloads: BTreeSet<&'a str>,
}

impl<'a> LateTaints<'a> {
    fn find(observation: &'a Observation, workloads: &[&'a Workload]) -> Self {
        let mut late_taints = Self::default();
        for &workload in workloads {
            let nodes = workload
                .current_pods()
                .filter_map(|pod| observation.objects.nodes.get(pod.node()?));
            let rules = workload.rules();
            for node in nodes {
                for blocker in rules.blockers(node) {
                    if let Blocker::Taint(taint) = blocker
                        && matches!(taint.effect, Effect::NoSchedule)
                    {
                        late_taints.add(&node.metadata.name, taint, &workload.id);
                    }
                }
            }
        }
        late_taints
    }

    fn add(&mut self, node: &'a str, taint: Taint, workload_id: &'a str) {
        let taints = self.by_node.entry(node).or_default();
        if !taints.contains(&taint) {
            taints.push(taint);
        }
        self.earlier_workloads.insert(workload_id);
    }

    fn contains(&self, node: &str, taint: &Taint) -> bool {
        self.by_node
            .get(node)
            .is_some_and(|taints| taints.contains(taint))
    }
}

/// The objects that the scenario applies.
struct Manifests {
    prerequisites: Vec<Value>,
    /// The workloads that come before the [`LateTaints`].
    before_taints: Vec<Value>,
    /// All other workloads.
    after_taints: Vec<Value>,
}

impl Manifests {
    fn new(
        reading: &Reading,
        observation: &Observation,
        workloads: &[&Workload],
        late_taints: &LateTaints,
    ) -> Self {
        let originals = Originals::new(reading);
        let mut before_taints = vec![];
        let mut after_taints = vec![];
        for workload in workloads {
            let Workload { kind, meta, .. } = workload;
            let Some(object) = originals.get(kind.name(), &meta.namespace, &meta.name) else {
                continue;
            };
            let manifest = reduce_workload(object, workload.kind);
            if late_taints.earlier_workloads.contains(workload.id.as_str()) {
                before_taints.push(manifest);
            } else {
                after_taints.push(manifest);
            }
        }

        let all_workloads: Vec<&Value> = before_taints.iter().chain(&after_taints).collect();
        let prerequisites = prerequisites_for(reading, observation, &all_workloads);
        Self {
            prerequisites,
            before_taints,
            after_taints,
        }
    }

    /// Returns every key and string in the objects, any of which may be the key of a node's label.
    fn strings(&self) -> HashSet<&str> {
        let lists = [&self.before_taints, &self.after_taints, &self.prerequisites];
        let mut unvisited: Vec<&Value> = lists.into_iter().flatten().collect();
        let mut strings = HashSet::new();
        while let Some(value) = unvisited.pop() {
            match value {
                Value::Array(items) => unvisited.extend(items),
                Value::Object(fields) => {
                    strings.extend(fields.keys().map(String::as_str));
                    unvisited.extend(fields.values());
                }
                _ => strings.extend(value.as_str()),
            }
        }
        strings
    }
}

/// Returns the `Cluster` document, which has one node group for each node.
fn cluster_document(
    observation: &Observation,
    manifests: &Manifests,
    late_taints: &LateTaints,
) -> Value {
    let mut relevant_keys = manifests.strings();
    relevant_keys.insert(CONTROL_PLANE);
    relevant_keys.extend(gpu_label_keys().map(|key| -> &str { key }));
    let plugins = observation.plugins();

    let mut groups = vec![];
    for (name, node) in &observation.objects.nodes {
        let inventory = &observation.inventory.nodes[&node.metadata.name];
        let advertisements = &plugins[name.as_str()].advertisements;
        let initial_taints: Vec<String> = node
            .spec
            .taints
            .iter()
            .filter(|taint| !late_taints.contains(name, taint))
            .map(ToString::to_string)
            .collect();
        let vendor = (inventory.gpus > 0).then_some(inventory.vendor);

        groups.push(without_empty_fields(json!({
            "name": node.metadata.name,
            "labels": relevant_labels(node, &relevant_keys),
            "taints": initial_taints,
            "advertises": host_resources(node, advertisements),
            "os": label_unless_default(node, "kubernetes.io/os", "linux"),
            "arch": label_unless_default(node, "kubernetes.io/arch", "amd64"),
            "gpus": inventory.gpus.min(MAX_DEVICES),
            "vendor": vendor,
            "cpu": allocatable(node, "cpu"),
            "memory": allocatable(node, "memory"),
            "pods": allocatable(node, "pods"),
        })));
    }
    json!({"apiVersion": API_VERSION, "kind": "Cluster", "nodes": groups})
}

/// Returns the labels that mark a control-plane or GPU node, and those that an object may select.
fn relevant_labels(node: &Node, relevant_keys: &HashSet<&str>) -> Value {
    node.metadata
        .labels
        .iter()
        .filter(|(key, _)| relevant_keys.contains(key.as_str()))
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

/// Returns the extended resources that no replayed workload will advertise, so that the node has
/// to. Those are all but whole GPUs, which count too if a host service advertises them. A capture has
/// no configuration from which shared or MIG devices could follow.
fn host_resources(node: &Node, advertisements: &[Advertisement]) -> Value {
    let is_advertised_by_host = |name: &str| {
        advertisements.iter().any(|advertisement| {
            advertisement.resource == name && advertisement.advertiser == Advertisement::HOST
        })
    };
    let is_whole_gpu =
        |name: &str| is_gpu_resource(name) && catalogue_resources().any(|own| own == name);
    let is_host_resource =
        |name: &str| name.contains('/') && (!is_whole_gpu(name) || is_advertised_by_host(name));

    node.status
        .allocatable
        .iter()
        .filter(|(name, amount)| is_host_resource(name) && amount.count() > 0)
        .map(|(name, amount)| (name, amount.count().min(MAX_DEVICES)))
        .collect()
}

fn label_unless_default<'a>(node: &'a Node, key: &str, default: &str) -> Option<&'a String> {
    node.metadata
        .labels
        .get(key)
        .filter(|value| *value != default)
}

fn allocatable(node: &Node, resource: &str) -> Option<String> {
    node.status
        .allocatable
        .get(resource)
        .map(ToString::to_string)
}

/// Returns a check of the number of nodes, and then one of each workload's placement.
fn placement_checks(observation: &Observation, workloads: &[&Workload]) -> Vec<Value> {
    let count = observation.objects.nodes.len();
    let mut checks = vec![json!({"nodeCount": {"nodes": "all", "min": count, "max": count}})];
    for workload in workloads {
        if let Some(check) = placement_check(observation, workload) {
            checks.push(check);
        }
    }
    checks
}

/// Returns the check that expects a workload's placement, or `None` if no check describes it.
fn placement_check(observation: &Observation, workload: &Workload) -> Option<Value> {
    let nodes: BTreeSet<&str> = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .filter(|node| observation.objects.nodes.contains_key(*node))
        .collect();
    if nodes.is_empty() {
        return not_scheduled_check(observation, workload);
    }

    // Where replicas go is the scheduler's choice, so only a DaemonSet is held to its exact nodes.
    if workload.kind == Kind::DaemonSet {
        Some(json!({"scheduled": {"workloads": workload.id, "nodes": nodes, "only": true}}))
    } else if workload.current_pods().all(|pod| pod.node().is_some()) {
        Some(json!({"scheduled": {"workloads": workload.id, "nodes": "all"}}))
    } else {
        None
    }
}

/// Returns the check for a workload that has no pod on any node.
fn not_scheduled_check(observation: &Observation, workload: &Workload) -> Option<Value> {
    let rules = workload.rules();
    let eligible_nodes: Vec<&String> = observation
        .objects
        .nodes
        .iter()
        .filter(|(_, node)| rules.allows(node))
        .map(|(name, _)| name)
        .collect();

    if eligible_nodes.is_empty() {
        if workload.pods.iter().any(|pod| pod.target_node().is_some()) {
            return None;
        }
        return Some(json!({"notScheduled": {"workloads": workload.id, "nodes": "all"}}));
    }

    let reason = if workload.pods.is_empty() {
        "AdmissionRefused"
    } else {
        "Unschedulable"
    };
    Some(json!({
        "notScheduled": {
            "workloads": workload.id,
            "nodes": eligible_nodes,
            "because": reason,
        },
    }))
}
