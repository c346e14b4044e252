//! The `noLikelyMistake` check, which reports what is nearly always wrong, whatever the workloads
//! are for. What is only suspicious becomes a warning instead.
//!
//! Workloads that were in the cluster before the case are never blamed for their placement.

use std::collections::BTreeSet;

use super::advertisers::check_single_advertiser;
use super::essentials::is_idle_by_design;
use super::gpu_taints::TaintFinder;
use super::scheduled::{require_applied_workloads, unplaced_findings};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::Node;
use crate::k8s::pod::Pod;
use crate::model::judge::gpu_operator::{
    explain_missing_os_label, operator_errors, stalled_upgrades,
};
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::programs::find_faults;
use crate::model::judge::{CheckResult, Finding};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{NodeItem, NodePlan, Reason, Set};

/// Reports GPU workloads that a taint keeps off GPU nodes, pods that the API server refuses,
/// operands and device plugins on the control plane, resources with several advertisers,
/// plugins and operators that do not run or fail at their job, and an install of which nothing runs.
pub fn check_no_likely_mistake(observation: &Observation) -> CheckResult {
    let workloads = require_applied_workloads(observation, &[])?;
    let pods_by_node = observation.objects.pods_by_node();

    let mut taints = TaintFinder::new(observation);
    let mut findings = vec![];
    for &workload in &workloads {
        let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
        let mut mistakes = taints.find(workload, &placement);
        mistakes.extend(placement.explain_refusal());
        mistakes.extend(find_control_plane_pods(&placement));
        for finding in placement.explain_idle_essential() {
            let is_said = |earlier: &Finding| {
                earlier.cause == finding.cause
                    && (earlier.node.is_none() || earlier.node == finding.node)
            };
            if !mistakes.iter().any(is_said) {
                mistakes.push(finding);
            }
        }
        if mistakes.is_empty() {
            mistakes.extend(find_broken_pods(&placement));
        }
        for mistake in mistakes {
            findings.push(mistake.for_workload(&workload.id));
        }
    }
    findings.extend(find_multiple_advertisers(observation));
    findings.extend(find_faults(observation));
    findings.extend(operator_errors(observation).chain(stalled_upgrades(observation)));
    findings.extend(explain_missing_os_label(observation));
    if findings.is_empty() {
        findings = explain_idle_install(observation, &workloads);
    }
    Ok(findings)
}

/// One workload with no pod may be meant for other nodes, but an install with none does nothing.
fn explain_idle_install(observation: &Observation, workloads: &[&Workload]) -> Vec<Finding> {
    let pods_by_node = observation.objects.pods_by_node();
    let mut findings = Vec::new();
    for workload in workloads {
        if is_idle_by_design(observation, workload) {
            continue;
        }
        let causes = unplaced_findings(&WorkloadPlacement::new(
            observation,
            workload,
            &pods_by_node,
        ));
        if causes.is_empty() || workload.current_pods().any(|pod| pod.node().is_some()) {
            return Vec::new();
        }
        findings.extend(causes);
    }
    findings
}

/// Finds the pods that a kubelet rejects or can't start, and those that are evicted in a loop.
fn find_broken_pods(placement: &WorkloadPlacement) -> Vec<Finding> {
    let observation = placement.observation;
    let workload = placement.workload;
    let is_rejected = placement
        .find_unplaced_pod()
        .is_some_and(|pod| pod.rejection().is_some());
    if is_rejected || !workload.loops.is_empty() {
        return placement.explain_unplaced();
    }

    let is_unstartable = |pod: &Pod| observation.start_failure(pod).is_some();
    let nodes: Vec<&Node> = placement
        .occupied_nodes()
        .filter(|node| placement.pods_on(node).any(is_unstartable))
        .collect();
    placement.find_unready_pods(&nodes)
}

fn find_multiple_advertisers(observation: &Observation) -> Vec<Finding> {
    let plugins_by_node = observation.plugins();
    let resources: BTreeSet<&str> = plugins_by_node
        .values()
        .flat_map(|plugins| plugins.all())
        .map(|advertisement| advertisement.resource.as_str())
        .collect();

    let every_node = Set::from_item(NodeItem::Name("all".into()));
    resources
        .into_iter()
        .flat_map(|resource| {
            check_single_advertiser(observation, resource, &every_node, None).unwrap_or_default()
        })
        .filter(|finding| finding.reason == Reason::MultipleAdvertisers)
        .collect()
}

/// Finds the control plane nodes that run the workload, if it is an operand or a device plugin.
fn find_control_plane_pods(placement: &WorkloadPlacement) -> Vec<Finding> {
    let observation = placement.observation;
    let workload = placement.workload;

    let mut findings = vec![];
    for node in placement.occupied_nodes() {
        if is_control_plane(node)
            && (workload.is_operand() || is_device_plugin(observation, workload))
        {
            let finding = placement.explain_eligibility(Reason::UnexpectedPod, node);
            findings.push(finding.on_node("a pod is on the control plane,", &node.metadata.name));
        }
    }
    findings
}

/// Whether the workload would advertise a resource on a node that had a GPU.
fn is_device_plugin(observation: &Observation, workload: &Workload) -> bool {
    let gpu_node = NodePlan {
        gpus: 1,
        ..NodePlan::default()
    };
    observation
        .template_effects(workload, &gpu_node)
        .is_plugin()
}

pub fn is_control_plane(node: &Node) -> bool {
    node.metadata.labels.contains_key(CONTROL_PLANE)
}
