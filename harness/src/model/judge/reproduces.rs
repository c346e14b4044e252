//! Compares a variant's findings with the ones that its `reproduces` field lists.
//!
//! The two must agree in both directions: every listed finding occurs, and no other finding does.

use super::{Failure, Finding};
use crate::model::observation::Observation;
use crate::model::plan::{ExpectedFinding, Reason, WorkloadName};
use crate::util::text::abbreviated_list;

/// Returns a finding for each expected finding that did not occur, and one more that lists all the
/// unexpected ones. The list is empty if the failures are exactly the expected ones.
pub fn compare_with_expected(
    expected: &[ExpectedFinding],
    failures: &[Failure],
    observation: &Observation,
) -> Vec<Finding> {
    let actual: Vec<&Finding> = failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .collect();
    let mut mismatches = vec![];

    let suffix = if actual.is_empty() {
        "; every check held"
    } else {
        ""
    };
    for item in expected {
        let was_found = actual
            .iter()
            .any(|finding| is_match(item, finding, observation));
        if !was_found {
            let cause = format!("expected {item}, which was not found{suffix}");
            mismatches.push(Finding::new(Reason::NotReproduced, cause));
        }
    }

    let mut unexpected = vec![];
    for finding in actual {
        let is_expected = expected
            .iter()
            .any(|item| is_match(item, finding, observation));
        if !is_expected {
            unexpected.push(summarize(finding));
        }
    }
    unexpected.dedup();
    if !unexpected.is_empty() {
        let cause = format!(
            "found what `reproduces` does not list: {}",
            abbreviated_list(unexpected)
        );
        mismatches.push(Finding::new(Reason::NotReproduced, cause));
    }
    mismatches
}

/// An expected finding that names no workload or no node matches any.
fn is_match(expected: &ExpectedFinding, finding: &Finding, observation: &Observation) -> bool {
    let workload = expected.workload.as_ref();
    let node = expected.node.as_deref();
    expected.reason == finding.reason
        && workload.is_none_or(|name| involves_workload(finding, name))
        && node.is_none_or(|name| is_on_node(finding, name, observation))
}

fn involves_workload(finding: &Finding, name: &WorkloadName) -> bool {
    let mut ids = finding.workload.iter().chain(&finding.involved);
    ids.any(|id| name.matches(id))
}

/// `name` may be a node, a node group, or a keyword such as `gpu`.
fn is_on_node(finding: &Finding, name: &str, observation: &Observation) -> bool {
    let Some(node_name) = &finding.node else {
        return false;
    };
    let node = observation.objects.nodes.get(node_name);
    node.is_some_and(|node| observation.node_has_name(node, name))
}

/// Formats a finding as `REASON for WORKLOAD on NODE`, like an [`ExpectedFinding`].
fn summarize(finding: &Finding) -> String {
    let mut summary = finding.reason.to_string();
    if let Some(workload) = &finding.workload {
        summary += &format!(" for {workload}");
    }
    if let Some(node) = &finding.node {
        summary += &format!(" on {node}");
    }
    summary
}
