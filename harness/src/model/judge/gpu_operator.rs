//! Explains what is missing because the model of the GPU Operator makes no operands.

use super::Finding;
use super::workload_placement::WorkloadPlacement;
use crate::model::gpu_operator::labels::DEPLOY_LABEL_PREFIX;
use crate::model::observation::{Observation, OperatorBlocker};
use crate::model::plan::Reason;

/// The reasons with which a check misses an operand, or what an operand would have done.
const CONSEQUENCES: [Reason; 5] = [
    Reason::NoSuchWorkload,
    Reason::NoAdvertiser,
    Reason::WrongCapacity,
    Reason::LabelMissing,
    Reason::Unschedulable,
];

/// Adds the operator's trouble to the findings that it may have caused, and that blame nothing else.
pub fn add_operator_cause(observation: &Observation, findings: &mut [Finding]) {
    let is_unexplained = |finding: &Finding| {
        let blames_workload = finding.workload.is_some()
            || (finding.reason != Reason::NoSuchWorkload && !finding.involved.is_empty());
        let lacks_operator_label = finding.reason == Reason::SelectorMismatch
            && finding.cause.contains(DEPLOY_LABEL_PREFIX)
            && finding.involved.is_empty();
        lacks_operator_label || (CONSEQUENCES.contains(&finding.reason) && !blames_workload)
    };
    if !findings.iter().any(is_unexplained) {
        return;
    }
    let Some(cause) = explain_blocker(observation) else {
        return;
    };
    for finding in findings.iter_mut() {
        if is_unexplained(finding) && finding.cause != cause.cause {
            finding.cause += &format!(". The GPU Operator makes no operands: {}", cause.message());
            finding.fix.clone_from(&cause.fix);
            finding.involved.extend(cause.workload.clone());
        }
    }
}

/// Returns a finding if the operator makes no operands for want of a node's label.
pub fn explain_missing_os_label(observation: &Observation) -> Option<Finding> {
    let OperatorBlocker::MissingLabel { node, key } = observation.operator_blocker()? else {
        return None;
    };
    let cause = format!("there is no label {key}, without which the operator stops");
    let fix = "Install NFD, or give the GPU nodes its system-os_release.ID and .VERSION_ID labels.";
    let finding = Finding::new(Reason::LabelMissing, cause).with_fix(fix);
    Some(finding.on_node("on", node))
}

fn explain_blocker(observation: &Observation) -> Option<Finding> {
    let OperatorBlocker::NotRunning(operator) = observation.operator_blocker()? else {
        return explain_missing_os_label(observation);
    };
    let pods_by_node = observation.objects.pods_by_node();
    let placement = WorkloadPlacement::new(observation, operator, &pods_by_node);
    let cause = placement.explain_not_running().into_iter().next()?;
    Some(cause.for_workload(&operator.id))
}
