//! Fails a check that needs a reading which a dump or snapshot lacks. Damage elsewhere does not matter to it.

use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::Kind;
use crate::model::observation::{Observation, Workload, gpu_label_keys};
use crate::model::plan::{LabelRule, NodeItem, Rule, Subjects};

/// Why the check can't be judged, if it can't.
pub fn gap(observation: &Observation, rule: &Rule) -> Option<String> {
    let gaps = &observation.gaps;
    let needs = [Kind::Node]
        .into_iter()
        .chain(rule.needs_workloads().then_some(Kind::Pod));
    let missing = || {
        needs
            .into_iter()
            .find(|kind| gaps.kinds.contains(kind))
            .map(|kind| {
                format!(
                    "the check needs {}s, and there are none to read",
                    kind.name()
                )
            })
    };
    let items = rule
        .nodes()
        .into_iter()
        .flat_map(|set| set.of.iter().chain(&set.except));
    let mut keys: Vec<&str> = items.flat_map(|item| keys_of(observation, item)).collect();
    if let Rule::NodeLabel {
        rule: LabelRule::Equals { key, .. } | LabelRule::Absent { key },
        ..
    } = rule
    {
        keys.push(key);
    }
    let label = || {
        gaps.labels
            .iter()
            .find(|(key, _)| keys.contains(&key.as_str()))
            .map(|(key, damage)| format!("the reading of the label {key} {damage}"))
    };
    // A node that no label names is missed only by a set that a node with no labels would be in.
    let takes_any_node = |item: &NodeItem| match item {
        NodeItem::Name(name) => ["all", "workers"].contains(&name.as_str()),
        NodeItem::Selector(selector) => selector.matches(&Default::default()),
        NodeItem::Selected => true,
    };
    let nodes = || {
        gaps.nodes.clone().filter(|_| {
            rule.nodes()
                .is_some_and(|set| set.of.iter().any(takes_any_node))
        })
    };
    let pods = || {
        observation
            .workloads
            .iter()
            .filter(|workload| gaps.may_lack_pods && concerns_workload(observation, rule, workload))
            .find_map(|workload| missing_pods(observation, workload))
    };
    let whole = || {
        (gaps.has_only_labels && !rule.lookups().is_empty())
            .then(|| "the check needs whole objects, and a snapshot has only labels".to_owned())
    };
    gaps.everything
        .clone()
        .or_else(whole)
        .or_else(missing)
        .or_else(label)
        .or_else(nodes)
        .or_else(pods)
}

fn keys_of<'a>(observation: &'a Observation, item: &'a NodeItem) -> Vec<&'a str> {
    match (item, &observation.gaps.gpu_nodes) {
        (NodeItem::Selector(selector), _) => selector.keys().collect(),
        (NodeItem::Name(name), Some(selector)) if name == "gpu" => selector.keys().collect(),
        (NodeItem::Name(name), None) if name == "gpu" => {
            gpu_label_keys().map(|key| -> &str { key }).collect()
        }
        (NodeItem::Name(name), _) if name == "workers" || name == "control-plane" => {
            vec![CONTROL_PLANE]
        }
        _ => vec![],
    }
}

pub fn concerns_workload(observation: &Observation, rule: &Rule, workload: &Workload) -> bool {
    match rule {
        Rule::Scheduled { workloads, .. }
        | Rule::NotScheduled { workloads, .. }
        | Rule::Each {
            subjects: Subjects::Workloads(workloads),
            ..
        }
        | Rule::RolledOut { workloads }
        | Rule::Undisturbed { workloads } => workload.is_in(workloads),
        Rule::EverythingScheduled { .. } | Rule::NoLikelyMistake
            if observation
                .inventory
                .preexisting_workloads
                .contains(&workload.id) =>
        {
            false
        }
        Rule::NoLikelyMistake => true,
        Rule::EverythingScheduled { except } => !except.iter().any(|item| workload.is(item)),
        Rule::SingleAdvertiser { .. } => {
            let may_advertise = |node| {
                let conduct = observation.pod_effects(&workload.template, Some(workload), node);
                conduct.is_unknown || conduct.dra_driver.is_some() || !conduct.offers.is_empty()
            };
            observation
                .inventory
                .nodes
                .values()
                .find(|node| node.gpus > 0)
                .is_some_and(may_advertise)
        }
        _ => false,
    }
}

fn missing_pods(observation: &Observation, workload: &Workload) -> Option<String> {
    let status = &observation
        .objects
        .controllers
        .get(&workload.meta.uid)?
        .status;
    let (counted, held) = (
        status.current_number_scheduled + status.replicas + status.active,
        workload.pods.len(),
    );
    let hint = if workload.kind == Kind::Deployment {
        ", or lacks their ReplicaSets"
    } else {
        ""
    };
    (held < counted).then(|| {
        format!(
            "{} has {counted} pods, and the dump holds {held} of them{hint}",
            workload.id
        )
    })
}
