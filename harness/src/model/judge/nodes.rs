//! Checks on the nodes themselves.

use super::Finding;
use crate::k8s::objects::Node;
use crate::model::observation::{Observation, Unmatched};
use crate::model::plan::{LabelRule, NodeSet, Reason};

pub fn label(
    observation: &Observation,
    nodes: &NodeSet,
    rule: &LabelRule,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let (LabelRule::Equals { key, .. } | LabelRule::Absent { key }) = rule;
    let judge = |node: &Node| {
        let (reason, cause, fix) = match (rule, node.metadata.labels.get(key)) {
            (LabelRule::Equals { .. }, None) => (
                Reason::LabelMissing,
                format!("there is no label {key}"),
                format!("Label the node {rule}."),
            ),
            (LabelRule::Equals { value, .. }, Some(found)) if found != value => (
                Reason::LabelDiffers,
                format!("{key} is \"{found}\", not \"{value}\""),
                format!("Label the node {rule}."),
            ),
            (LabelRule::Absent { .. }, Some(found)) => (
                Reason::LabelPresent,
                format!("there is a label {key}={found}"),
                format!("Remove the label {key}."),
            ),
            _ => return None,
        };
        Some(
            Finding::new(reason, cause)
                .with_fix(fix)
                .at("on", &node.metadata.name),
        )
    };
    Ok(observation
        .nodes_in(nodes)?
        .into_iter()
        .filter_map(judge)
        .collect())
}

pub fn count(
    observation: &Observation,
    nodes: &NodeSet,
    min: u32,
    max: Option<u32>,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let count = observation.count_of(nodes)?;
    let bound = match max {
        _ if count < min as usize => format!("at least {min}"),
        Some(max) if count > max as usize => format!("at most {max}"),
        _ if count == 0 && max != Some(0) => return observation.nodes_in(nodes).map(|_| vec![]),
        _ => return Ok(vec![]),
    };
    let names = observation
        .nodes_in(nodes)
        .map(|nodes| {
            format!(
                ": {}",
                crate::util::text::abbreviated_list(nodes.iter().map(|node| &node.metadata.name))
            )
        })
        .unwrap_or_default();
    Ok(vec![Finding::new(
        Reason::WrongNodeCount,
        format!("{nodes} must be {bound} nodes, and is {count}{names}"),
    )])
}
