//! The checks on the nodes themselves: `nodeLabel` and `nodeCount`.

use crate::k8s::objects::Node;
use crate::model::judge::placement::fixes::describes_machine;
use crate::model::judge::programs::{add_crashed_labeller, trace_label};
use crate::model::judge::{CheckResult, Finding};
use crate::model::observation::Observation;
use crate::model::plan::{LabelRule, NodeSet, Reason};
use crate::util::text::abbreviated_list;

/// Checks that every node in the set satisfies the label rule.
pub fn check_node_label(
    observation: &Observation,
    nodes: &NodeSet,
    rule: &LabelRule,
) -> CheckResult {
    let pods_by_node = observation.objects.pods_by_node();
    let mut findings = vec![];
    for node in observation.nodes_in(nodes)? {
        if let Some(mut finding) = find_label_violation(node, rule) {
            let pods = pods_by_node.get(&node.metadata.name);
            if !trace_label(observation, &mut finding, rule.key(), node, pods) {
                add_crashed_labeller(observation, &mut finding, rule.key(), pods);
            }
            findings.push(finding.on_node("on", &node.metadata.name));
        }
    }
    Ok(findings)
}

fn find_label_violation(node: &Node, rule: &LabelRule) -> Option<Finding> {
    let labels = &node.metadata.labels;
    match rule {
        LabelRule::Equals { key, value } => {
            let finding = match labels.get(key) {
                Some(found) if found == value => return None,
                Some(found) => Finding::new(
                    Reason::LabelDiffers,
                    format!("{key} is \"{found}\", not \"{value}\""),
                ),
                None => Finding::new(Reason::LabelMissing, format!("there is no label {key}")),
            };
            Some(Finding {
                fix: (!describes_machine(key)).then(|| format!("Label the node {rule}.")),
                ..finding
            })
        }
        LabelRule::Absent { key } => {
            let found = labels.get(key)?;
            let cause = format!("there is a label {key}={found}");
            Some(Finding {
                fix: (!describes_machine(key)).then(|| format!("Remove the label {key}.")),
                ..Finding::new(Reason::LabelPresent, cause)
            })
        }
    }
}

/// Checks that the number of nodes in the set is within the bounds, which are inclusive.
pub fn check_node_count(
    observation: &Observation,
    nodes: &NodeSet,
    min: u32,
    max: Option<u32>,
) -> CheckResult {
    let count = observation.count_nodes(nodes)?;

    let violated_bound = if count < min as usize {
        format!("at least {min}")
    } else if let Some(max) = max
        && count > max as usize
    {
        format!("at most {max}")
    } else {
        // Unless `max: 0` asks for it, an empty set is an error, as it is in every other check.
        if count == 0 && max != Some(0) {
            observation.nodes_in(nodes)?;
        }
        return Ok(vec![]);
    };

    let mut cause = format!("{nodes} must be {violated_bound} nodes, and is {count}");
    if let Ok(members) = observation.nodes_in(nodes) {
        let names = members.iter().map(|node| &node.metadata.name);
        cause += &format!(": {}", abbreviated_list(names));
    }
    Ok(vec![Finding::new(Reason::WrongNodeCount, cause)])
}
