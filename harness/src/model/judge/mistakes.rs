//! The `noLikelyMistake` check, which reports what is nearly always wrong, whatever the workloads
//! are for. What is only suspicious becomes one of the [`warnings`] instead.
//!
//! Workloads that were in the cluster before the case are never blamed for their placement.

use std::collections::BTreeSet;

use super::advertisers::check_single_advertiser;
use super::essentials::{is_idle_by_design, vendor_of};
use super::gpu_operator::{explain_missing_os_label, operator_errors, stalled_upgrades};
use super::placement::{NO_POD_ON, require_applied_workloads};
use super::programs::find_faults;
use super::workload_placement::WorkloadPlacement;
use super::{CheckResult, Failure, Finding, all_nodes, is_applied_by_case, why_unplaced};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::Blocker;
use crate::k8s::pod::Pod;
use crate::model::gpu_operator::upgrade::is_upgrading;
use crate::model::observation::{Observation, Workload, is_gpu_resource};
use crate::model::plan::{NodeItem, NodePlan, Reason, Set, Vendor};

/// Prefixes of the labels that Node Feature Discovery (NFD), GPU Feature Discovery or the GPU
/// Operator would set if they were installed.
const DISCOVERY_LABEL_PREFIXES: [&str; 2] = ["nvidia.com/", "feature.node.kubernetes.io/"];

/// A DaemonSet for all nodes counts as meant for the GPU nodes if its name or one of its images
/// contains one of these.
const GPU_KEYWORDS: [&str; 5] = ["gpu", "nvidia", "dcgm", "cuda", "rocm"];

/// Reports GPU workloads that a taint keeps off GPU nodes, pods that the API server refuses,
/// operands and device plugins on the control plane, resources with several advertisers,
/// plugins and operators that do not run or fail at their job, and an install of which nothing runs.
pub fn check_no_likely_mistake(observation: &Observation) -> CheckResult {
    let workloads = require_applied_workloads(observation, &[])?;
    let pods_by_node = observation.objects.pods_by_node();

    let mut findings = vec![];
    for &workload in &workloads {
        let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
        let mut mistakes = find_untolerated_gpu_taints(&placement);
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
    let mut findings = Vec::new();
    for workload in workloads {
        if is_idle_by_design(observation, workload) {
            continue;
        }
        let causes = why_unplaced(observation, workload);
        if causes.is_empty() || workload.current_pods().any(|pod| pod.node().is_some()) {
            return Vec::new();
        }
        findings.extend(causes);
    }
    findings
}

/// Warns of workloads that have no pod, which is no mistake in itself, and of device plugins that
/// Landfall does not know. A workload that one of the failures is about gets no warning for
/// lacking pods.
pub fn warnings(observation: &Observation, failures: &[Failure]) -> Vec<String> {
    let mut warnings = vec![];

    for workload in &observation.workloads {
        // Operands are left out, because some of them have no pod on most clusters.
        let is_unexpectedly_idle = is_applied_by_case(observation, workload)
            && !workload.is_operand()
            && !is_idle_by_design(observation, workload)
            && !has_finding(failures, workload)
            && workload.pods.iter().all(|pod| pod.node().is_none());
        if is_unexpectedly_idle {
            warnings.extend(describe_idle_workload(observation, workload));
        }
    }

    let plugins_by_node = observation.plugins();
    let unknown_plugins: BTreeSet<&String> = plugins_by_node
        .values()
        .flat_map(|plugins| &plugins.unknown)
        .collect();
    for id in unknown_plugins {
        warnings.push(format!(
            "{id} looks like a device plugin, but not a known one, \
             so a clash with another goes unseen; add a stand-in"
        ));
    }
    warnings
}

fn has_finding(failures: &[Failure], workload: &Workload) -> bool {
    failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .any(|finding| finding.workload.as_ref() == Some(&workload.id))
}

/// Gives one cause for a workload having no pod, from a GPU node if possible.
fn describe_idle_workload(observation: &Observation, workload: &Workload) -> Option<String> {
    let findings = why_unplaced(observation, workload);
    let finding = findings
        .iter()
        .find(|finding| is_on_gpu_node(observation, finding))
        .or(findings.first())?;
    Some(format!("{} has no pod: {}", workload.id, finding.cause))
}

fn is_on_gpu_node(observation: &Observation, finding: &Finding) -> bool {
    let Some(node) = &finding.node else {
        return false;
    };
    let plan = observation.inventory.nodes.get(node);
    plan.is_some_and(|plan| plan.gpus > 0)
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
    let nodes: Vec<&Node> = all_nodes(observation)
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

/// Finds the taints that keep the workload off GPU nodes that it is meant for.
fn find_untolerated_gpu_taints(placement: &WorkloadPlacement) -> Vec<Finding> {
    let mut findings = vec![];
    for (node, plan) in worker_nodes(placement.observation) {
        // The cordon of a stalled upgrade has a finding of its own.
        if plan.gpus == 0
            || is_upgrading(node)
            || placement.has_pod_on(node)
            || !is_meant_for(placement, node, plan)
        {
            continue;
        }
        for cause in placement.exclusion_causes(node) {
            if cause.reason == Reason::UntoleratedTaint {
                findings.push(cause.on_node(NO_POD_ON, &node.metadata.name));
            }
        }
    }
    findings
}

/// Whether the workload is meant for this GPU node: it is a GPU workload, and would select the node
/// once the node's GPUs were discovered.
fn is_meant_for(placement: &WorkloadPlacement, node: &Node, plan: &NodePlan) -> bool {
    let is_for_other_gpus = vendor_of(placement.workload).is_some_and(|own| own != plan.vendor);
    if is_for_other_gpus || !is_gpu_workload(placement, plan) {
        return false;
    }

    let node = with_gpu_presence_labels(placement.observation, node, plan);
    let blockers = placement.rules.blockers(&node);
    blockers.iter().all(|blocker| match blocker {
        // A taint does not show where the workload is meant to go. It is the suspected mistake.
        Blocker::Taint(_) => true,
        Blocker::Selector { key, wanted, .. } => {
            is_undiscovered_label(key, &node, plan) && wanted != "false"
        }
        Blocker::Affinity(_) => may_match_after_discovery(placement.workload, &node, plan),
        Blocker::NodeName(_) => false,
    })
}

/// Returns the node as it would be once its GPUs were found. Only the labels that say that a GPU is
/// present are added, because the more detailed ones could have any value.
fn with_gpu_presence_labels(observation: &Observation, node: &Node, plan: &NodePlan) -> Node {
    let mut node = node.clone();
    let labels = &mut node.metadata.labels;
    if let Some(key) = observation.missing_nfd_label(plan) {
        labels.entry(key).or_insert_with(|| "true".to_owned());
    }
    if plan.vendor == Vendor::Nvidia {
        let key = "nvidia.com/gpu.present".to_owned();
        labels.entry(key).or_insert_with(|| "true".to_owned());
    }
    node
}

/// Whether the node lacks this label, but could get it from the discovery of its GPUs.
fn is_undiscovered_label(key: &str, node: &Node, plan: &NodePlan) -> bool {
    let names_vendor = key.contains(plan.vendor.name()) || key.contains(plan.vendor.pci_id());
    let is_discovery_label = DISCOVERY_LABEL_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix));
    names_vendor && is_discovery_label && !node.metadata.labels.contains_key(key)
}

/// Whether some term of the workload's node affinity lacks only labels that discovery could add.
fn may_match_after_discovery(workload: &Workload, node: &Node, plan: &NodePlan) -> bool {
    let terms = workload.template.node_terms().unwrap_or_default();
    terms.iter().any(|term| {
        term.match_fields.is_empty()
            && term.match_expressions.iter().all(|requirement| {
                requirement.matches(&node.metadata.labels)
                    || is_undiscovered_label(&requirement.key, node, plan)
            })
    })
}

/// Whether the workload selects no worker without GPUs, requests a GPU, or is a DaemonSet that
/// seems to manage GPUs.
fn is_gpu_workload(placement: &WorkloadPlacement, plan: &NodePlan) -> bool {
    let observation = placement.observation;
    let workload = placement.workload;
    let selects_non_gpu_worker = worker_nodes(observation)
        .any(|(worker, worker_plan)| worker_plan.gpus == 0 && placement.rules.selects(worker));

    !selects_non_gpu_worker
        || requests_gpus(workload)
        || (workload.kind == Kind::DaemonSet && seems_to_manage_gpus(observation, workload, plan))
}

fn requests_gpus(workload: &Workload) -> bool {
    workload.template.containers.iter().any(|container| {
        let resources = &container.resources;
        let mut names = resources.requests.keys().chain(resources.limits.keys());
        names.any(|name| is_gpu_resource(name))
    })
}

/// Whether the workload looks like a device plugin, labels nodes, or has a GPU keyword in its name
/// or images.
fn seems_to_manage_gpus(observation: &Observation, workload: &Workload, plan: &NodePlan) -> bool {
    let effects = observation.template_effects(workload, plan);
    if effects.is_unknown_plugin || effects.is_plugin() || !effects.labels.is_empty() {
        return true;
    }

    let mut containers = workload.template.containers.iter();
    has_gpu_keyword(&workload.meta.name)
        || containers.any(|container| has_gpu_keyword(&container.image))
}

fn has_gpu_keyword(text: &str) -> bool {
    GPU_KEYWORDS.iter().any(|keyword| text.contains(keyword))
}

/// Finds the control plane nodes that run the workload, if it is an operand or a device plugin.
fn find_control_plane_pods(placement: &WorkloadPlacement) -> Vec<Finding> {
    let observation = placement.observation;
    let workload = placement.workload;

    let mut findings = vec![];
    for node in all_nodes(observation) {
        if is_control_plane(node)
            && placement.has_pod_on(node)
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

/// The nodes outside the control plane that the inventory knows, each with its plan.
fn worker_nodes(observation: &Observation) -> impl Iterator<Item = (&Node, &NodePlan)> {
    all_nodes(observation)
        .filter(|node| !is_control_plane(node))
        .filter_map(|node| {
            let plan = observation.inventory.nodes.get(&node.metadata.name)?;
            Some((node, plan))
        })
}

fn is_control_plane(node: &Node) -> bool {
    node.metadata.labels.contains_key(CONTROL_PLANE)
}
