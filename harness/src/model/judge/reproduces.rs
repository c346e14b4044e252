//! Compares a variant's findings with those that it is meant to reproduce.

use super::{Failure, Finding};
use crate::model::observation::Observation;
use crate::model::plan::{ExpectedFinding, Reason, WorkloadName};
use crate::util::text::abbreviated_list;

/// The ways in which the failures are not exactly the expected ones.
pub fn unreproduced(
    expected: &[ExpectedFinding],
    failures: &[Failure],
    observation: &Observation,
) -> Vec<Finding> {
    let found: Vec<&Finding> = failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .collect();
    let matches = |item: &ExpectedFinding, finding: &Finding| is_match(item, finding, observation);
    let missing = expected
        .iter()
        .filter(|item| !found.iter().any(|finding| matches(item, finding)));
    let suffix = if found.is_empty() {
        "; every check held"
    } else {
        ""
    };
    let mut complaints: Vec<String> = missing
        .map(|item| format!("expected {item}, which was not found{suffix}"))
        .collect();
    let mut surplus: Vec<String> = found
        .iter()
        .filter(|finding| !expected.iter().any(|item| matches(item, finding)))
        .map(|finding| label(finding))
        .collect();
    surplus.dedup();
    if !surplus.is_empty() {
        complaints.push(format!(
            "found what `reproduces` does not list: {}",
            abbreviated_list(surplus)
        ));
    }
    complaints
        .into_iter()
        .map(|complaint| Finding::new(Reason::NotReproduced, complaint))
        .collect()
}

fn is_match(item: &ExpectedFinding, finding: &Finding, observation: &Observation) -> bool {
    let is_workload = |name: &WorkloadName| {
        finding
            .workload
            .iter()
            .chain(&finding.involved)
            .any(|id| name.matches(id))
    };
    let is_node = |name: &str| {
        let own = finding
            .node
            .as_ref()
            .and_then(|own| observation.objects.nodes.get(own));
        own.is_some_and(|node| observation.is_called(node, name))
    };
    item.reason == finding.reason
        && item.workload.as_ref().is_none_or(is_workload)
        && item.node.as_deref().is_none_or(is_node)
}

fn label(finding: &Finding) -> String {
    let workload = finding
        .workload
        .as_ref()
        .map(|workload| format!(" for {workload}"))
        .unwrap_or_default();
    let node = finding
        .node
        .as_ref()
        .map(|node| format!(" on {node}"))
        .unwrap_or_default();
    format!("{}{workload}{node}", finding.reason)
}
