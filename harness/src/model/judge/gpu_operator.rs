//! Explains what is missing or out of date because the model of the GPU Operator is stuck.

use std::collections::HashSet;

use super::Finding;
use super::placement::WorkloadPlacement;
use crate::model::gpu_operator::labels::{DEPLOY_LABEL_PREFIX, deploy_label};
use crate::model::gpu_operator::operands::DRIVER_OPERANDS;
use crate::model::gpu_operator::upgrade::is_upgrading;
use crate::model::observation::{Observation, OperatorBlocker, Workload};
use crate::model::plan::{OperatorError, Reason};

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
    let (cause, link) = match explain_blocker(observation) {
        Some(cause) => (cause, "The GPU Operator makes no operands: "),
        None => match operator_errors(observation).next() {
            Some(error) => (error, ""),
            None => return,
        },
    };
    for finding in findings.iter_mut() {
        if is_unexplained(finding) && finding.cause != cause.cause {
            finding.cause += &format!(". {link}{}", cause.message());
            finding.fix.clone_from(&cause.fix);
            finding.culprit.clone_from(&cause.culprit);
            finding.involved.extend(cause.workload.clone());
        }
    }
}

/// Returns a finding for each error that the operator stops at.
pub fn operator_errors(observation: &Observation) -> impl Iterator<Item = Finding> {
    let errors = observation.inventory.operator_status.errors.iter();
    errors.map(|error| describe_error(Reason::NotReady, error))
}

fn describe_error(reason: Reason, error: &OperatorError) -> Finding {
    let cause = format!("The GPU Operator fails: {}", error.fault.cause);
    Finding::new(reason, cause).with_fix(&error.fault.fix)
}

/// Returns a finding if an error keeps the operator from bringing an operand up to date.
pub fn explain_frozen_operand(observation: &Observation, workload: &Workload) -> Option<Finding> {
    workload.meta.annotations.last_applied_hash.as_ref()?;
    let mut errors = observation.inventory.operator_status.errors.iter();
    let error = errors.find(|error| error.freezes(&workload.meta.name))?;
    Some(describe_error(Reason::RolloutStalled, error))
}

/// Says why the operator does not replace the old pods of a driver. A node whose upgrade has begun
/// comes first, because it holds up the others.
pub fn explain_stalled_upgrade(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let controller = observation.objects.controllers.get(&workload.meta.uid)?;
    let is_driver = workload.template.node_selector.keys().any(|key| {
        DRIVER_OPERANDS
            .into_iter()
            .any(|name| *key == deploy_label(name))
    });
    controller
        .metadata
        .annotations
        .last_applied_hash
        .as_ref()
        .filter(|_| is_driver)?;

    let stalls = observation.inventory.operator_status.upgrade_stalls.iter();
    let own_nodes: HashSet<&str> = workload
        .current_pods()
        .filter_map(|pod| pod.node())
        .collect();
    let is_cordoned = |name: &str| {
        observation
            .objects
            .nodes
            .get(name)
            .is_some_and(|node| node.spec.unschedulable)
    };
    let (node, fault) =
        stalls.min_by_key(|(name, _)| (!is_cordoned(name), !own_nodes.contains(name.as_str())))?;
    let cause = format!("the driver's upgrade stalls on {node}: {}", fault.cause);
    Some(Finding::new(Reason::RolloutStalled, cause).with_fix(&fault.fix))
}

/// Warns of what the operator fails at, whether or not a check notices.
pub fn operator_warnings(observation: &Observation) -> impl Iterator<Item = String> {
    let errors = operator_errors(observation).map(|finding| finding.cause);
    errors.chain(stalled_upgrades(observation).map(|finding| finding.cause))
}

/// Returns a finding for each node that a stalled upgrade has left cordoned.
pub fn stalled_upgrades(observation: &Observation) -> impl Iterator<Item = Finding> {
    let stalls = observation.inventory.operator_status.upgrade_stalls.iter();
    stalls
        .filter(|(name, _)| {
            observation
                .objects
                .nodes
                .get(*name)
                .is_some_and(|node| is_upgrading(node))
        })
        .map(|(name, fault)| {
            let cause = format!(
                "the driver's upgrade stalls on {name}, which stays cordoned: {}",
                fault.cause
            );
            Finding::new(Reason::RolloutStalled, cause).with_fix(&fault.fix)
        })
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
