//! Finds out whether a dump or snapshot lacks data that a check needs.
//!
//! Such a check must fail rather than be judged on partial data. Missing or damaged data that the
//! check does not need never affects it.

use super::dangling::find_dangling_reference;
use crate::k8s::labels::{CONTROL_PLANE, Labels};
use crate::k8s::objects::Kind;
use crate::model::judge::concerns_workload;
use crate::model::observation::{Observation, Workload, gpu_label_keys};
use crate::model::plan::{LabelRule, NodeItem, Rule};

/// Describes why the check can't be judged. Returns `None` if all the data that it needs is there.
pub fn find_gap(observation: &Observation, rule: &Rule) -> Option<String> {
    if let Some(cause) = &observation.gaps.everything {
        return Some(cause.clone());
    }
    if observation.gaps.has_only_labels && !rule.lookups().is_empty() {
        return Some("the check needs whole objects, and a snapshot has only labels".into());
    }

    find_missing_kind(observation, rule)
        .or_else(|| find_damaged_label(observation, rule))
        .or_else(|| find_missing_nodes(observation, rule))
        .or_else(|| find_missing_pods(observation, rule))
        .or_else(|| find_dangling_reference(observation, rule))
}

fn find_missing_kind(observation: &Observation, rule: &Rule) -> Option<String> {
    let missing_kinds = &observation.gaps.kinds;
    let kind = if missing_kinds.contains(&Kind::Node) {
        Kind::Node
    } else if rule.needs_workloads() && missing_kinds.contains(&Kind::Pod) {
        Kind::Pod
    } else {
        return None;
    };
    Some(format!(
        "the check needs {}s, and there are none to read",
        kind.name()
    ))
}

fn find_damaged_label(observation: &Observation, rule: &Rule) -> Option<String> {
    let mut needed_keys: Vec<&str> = vec![];
    if let Some(set) = rule.nodes() {
        for item in set.of.iter().chain(&set.except) {
            needed_keys.extend(label_keys_read_by(observation, item));
        }
    }
    if let Rule::NodeLabel {
        rule: LabelRule::Equals { key, .. } | LabelRule::Absent { key },
        ..
    } = rule
    {
        needed_keys.push(key);
    }

    let mut damaged_labels = observation.gaps.labels.iter();
    let (key, damage) = damaged_labels.find(|(key, _)| needed_keys.contains(&key.as_str()))?;
    Some(format!("the reading of the label {key} {damage}"))
}

/// The keys of the node labels that decide which nodes `item` matches.
fn label_keys_read_by<'a>(observation: &'a Observation, item: &'a NodeItem) -> Vec<&'a str> {
    match item {
        NodeItem::Selector(selector) => selector.keys().collect(),
        NodeItem::Name(name) if name == "gpu" => match &observation.gaps.gpu_nodes {
            Some(selector) => selector.keys().collect(),
            None => gpu_label_keys().collect::<Vec<&'static str>>(),
        },
        NodeItem::Name(name) if name == "workers" || name == "control-plane" => {
            vec![CONTROL_PLANE]
        }
        NodeItem::Name(_) | NodeItem::Selected => vec![],
    }
}

/// A snapshot knows of a node only through its labels, so it may miss a node that has none of
/// them. That matters only to a node set that would include an unlabelled node.
fn find_missing_nodes(observation: &Observation, rule: &Rule) -> Option<String> {
    let cause = observation.gaps.nodes.as_ref()?;
    let set = rule.nodes()?;
    if set.of.iter().any(may_match_unlabelled_node) {
        Some(cause.clone())
    } else {
        None
    }
}

fn may_match_unlabelled_node(item: &NodeItem) -> bool {
    match item {
        NodeItem::Name(name) => name == "all" || name == "workers",
        NodeItem::Selector(selector) => selector.matches(&Labels::new()),
        NodeItem::Selected => true,
    }
}

fn find_missing_pods(observation: &Observation, rule: &Rule) -> Option<String> {
    if !observation.gaps.may_lack_pods {
        return None;
    }
    observation
        .workloads
        .iter()
        .filter(|workload| concerns_workload(observation, rule, workload))
        .find_map(|workload| describe_missing_pods(observation, workload))
}

/// Compares the number of pods in a workload's status with the number in the dump.
fn describe_missing_pods(observation: &Observation, workload: &Workload) -> Option<String> {
    let controller = observation.objects.controllers.get(&workload.meta.uid)?;
    let status = &controller.status;
    // Each kind of controller sets only one of these counts.
    let reported = status
        .current_number_scheduled
        .max(status.replicas)
        .max(status.active);
    let dumped = workload.pods.len();
    if dumped >= reported {
        return None;
    }

    let hint = if workload.kind == Kind::Deployment {
        ", or lacks their ReplicaSets"
    } else {
        ""
    };
    Some(format!(
        "{} has {reported} pods, and the dump holds {dumped} of them{hint}",
        workload.id
    ))
}
