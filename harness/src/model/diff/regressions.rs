//! Judges a change for `landfall diff`: only what it breaks counts.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{NodeAmounts, advertised, after_restart, gpu_resources, only_gpus};
use super::replacement::find_irreplaceable_pods;
use crate::k8s::objects::{Kind, Node};
use crate::model::judge::checks::advertisers::ResourceChecker;
use crate::model::judge::checks::essentials::is_idle_by_design;
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::placement::readiness::explain_first_unready_pod;
use crate::model::judge::{Failure, Finding, all_nodes};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;

/// Finds what a change breaks, besides what the checks' `failures` already say. `refusals` has what
/// the API server would newly refuse, by the workload's ID.
pub fn find_regressions(
    before: &Observation,
    after: &Observation,
    refusals: &BTreeMap<String, String>,
    failures: &[Failure],
) -> Vec<Finding> {
    let mut findings = find_stranded_workloads(before, after);
    let stranded: BTreeSet<_> = findings.iter().map(|own| own.workload.clone()).collect();
    let irreplaceable = find_irreplaceable_pods(before, after, refusals).into_iter();
    findings.extend(irreplaceable.filter(|own| !stranded.contains(&own.workload)));

    let said = failures.iter().flat_map(|failure| &failure.findings);
    let subjects: BTreeSet<_> = said
        .map(|own| (own.reason, &own.workload, own.node.as_ref()))
        .collect();
    findings.retain(|own| {
        let is_said = |node| subjects.contains(&(own.reason, &own.workload, node));
        !is_said(own.node.as_ref()) && !is_said(None)
    });
    findings.extend(find_lost_gpus(before, after));
    findings
}

/// Takes the findings that were there before out of `failures`, and returns them.
pub fn remove_earlier_findings(
    failures: &mut Vec<Failure>,
    before: &Observation,
    earlier: &[Failure],
) -> Vec<Finding> {
    let known: BTreeSet<_> = earlier
        .iter()
        .flat_map(|failure| &failure.findings)
        .filter_map(identity)
        .collect();
    let mut removed = Vec::new();
    for failure in failures.iter_mut() {
        // A change that removes the last workload has been tested all the same.
        if !before.workloads.is_empty() {
            failure
                .findings
                .retain(|own| own.reason != Reason::NoSuchWorkload);
        }
        let is_known =
            |finding: &mut Finding| identity(finding).is_some_and(|own| known.contains(&own));
        removed.extend(failure.findings.extract_if(.., is_known));
    }
    failures.retain(|failure| !failure.findings.is_empty());
    removed
}

/// Returns what makes a finding the same one on both sides. Its words may name a pod or a line.
fn identity(finding: &Finding) -> Option<(Reason, Option<&String>, Option<&String>, String)> {
    let detail = match (finding.reason, &finding.value, &finding.culprit) {
        // These say that nothing was tested, and that is no better for being old.
        (Reason::NoSuchWorkload | Reason::EmptyNodeSet | Reason::Unmodelled, ..) => return None,
        (Reason::DroppedValue, Some(value), _) => format!(
            "{} {}",
            value.release,
            finding.cause.split(", given at").next()?
        ),
        (Reason::PrunedField, ..) => finding.cause.split(" (").next()?.into(),
        (Reason::MultipleAdvertisers, ..) => finding.involved.join(" "),
        (_, _, Some(culprit)) => format!("{} {:?}", culprit.workload, culprit.field),
        _ if finding.workload.is_none() => finding.cause.clone(),
        _ => String::new(),
    };
    Some((
        finding.reason,
        finding.workload.as_ref(),
        finding.node.as_ref(),
        detail,
    ))
}

/// Finds the GPU nodes that had a GPU resource, and have none now or once their pods restart.
pub fn find_lost_gpus(before: &Observation, after: &Observation) -> Vec<Finding> {
    let now = gpu_resources(after);
    let mut findings = explain_lost_gpus(after, &gpu_resources(before), &now, "no GPU is left on");

    let restarted = after_restart(after);
    let [offered, later] =
        [after, &restarted].map(|observation| only_gpus(advertised(observation)));
    findings.extend(explain_lost_gpus(
        &restarted,
        &offered,
        &later,
        "the next restart leaves no GPU on",
    ));
    findings
}

fn explain_lost_gpus(
    observation: &Observation,
    earlier: &NodeAmounts,
    now: &NodeAmounts,
    prefix: &'static str,
) -> Vec<Finding> {
    let plugins = observation.plugins();
    let resources: BTreeSet<&String> = earlier
        .values()
        .flat_map(|resources| resources.keys())
        .collect();
    let mut findings = Vec::new();
    for resource in resources {
        let checker = ResourceChecker::new(observation, resource);
        for node in all_nodes(observation) {
            let name = node.metadata.name.as_str();
            let first_earlier = earlier.get(name).and_then(|own| own.keys().next());
            if first_earlier == Some(resource) && now[name].is_empty() {
                findings.push(
                    checker
                        .explain_no_advertiser(node, &plugins[name])
                        .on_node(prefix, name),
                );
            }
        }
    }
    findings
}

/// Finds the workloads that ran, and that now can't, or couldn't once their pods restart.
pub fn find_stranded_workloads(before: &Observation, after: &Observation) -> Vec<Finding> {
    let (earlier_pods, pods) = (before.objects.pods_by_node(), after.objects.pods_by_node());
    let mut findings = Vec::new();
    for workload in after
        .workloads
        .iter()
        .filter(|own| own.meta.annotations.helm_hook.is_none())
    {
        let Some(earlier) = before
            .workloads
            .iter()
            .find(|own| own.id == workload.id && own.has_ready_pod())
        else {
            continue;
        };
        let placement = WorkloadPlacement::new(after, workload, &pods);
        let earlier = WorkloadPlacement::new(before, earlier, &earlier_pods);
        let mut causes = explain_lost_pods(&earlier, &placement);
        if causes.is_empty() {
            causes = explain_no_way_back(&earlier, &placement);
        }
        findings.extend(
            causes
                .into_iter()
                .map(|cause| cause.for_workload(&workload.id)),
        );
    }
    findings
}

fn count_ready(workload: &Workload) -> usize {
    workload
        .current_pods()
        .filter(|pod| pod.is_ready() || pod.has_ended())
        .count()
}

fn explain_lost_pods(earlier: &WorkloadPlacement, now: &WorkloadPlacement) -> Vec<Finding> {
    let (observation, workload) = (now.observation, now.workload);
    let ready = count_ready(workload);
    // A DaemonSet that wants no pod has lost them all, where a Deployment was scaled down on purpose.
    let wanted = match workload.kind {
        Kind::DaemonSet if is_idle_by_design(observation, workload) => 0,
        Kind::DaemonSet => workload.wanted_pods.max(1),
        _ => workload.wanted_pods,
    };
    if ready >= wanted.min(count_ready(earlier.workload)) {
        return Vec::new();
    }

    let mut findings = Vec::new();
    for node in all_nodes(observation).filter(|node| earlier.has_pod_on(node)) {
        let causes = match explain_first_unready_pod(observation, now.pods_on(node)) {
            Some(unready) => vec![unready],
            None if now.has_pod_on(node) => continue,
            None => now.exclusion_causes(node),
        };
        findings.extend(
            causes
                .into_iter()
                .map(|cause| cause.on_node("it no longer runs on", &node.metadata.name)),
        );
    }
    if findings.is_empty() {
        now.explain_unplaced()
    } else {
        findings
    }
}

/// A running pod keeps its node and its GPUs, even if no node could take it again.
fn explain_no_way_back(earlier: &WorkloadPlacement, now: &WorkloadPlacement) -> Vec<Finding> {
    let fits = |placement: &WorkloadPlacement, node: &Node| {
        placement.rules.allows(node) && placement.find_excess_request(node).is_none()
    };
    let fits_somewhere = |placement: &WorkloadPlacement| {
        all_nodes(placement.observation).any(|node| fits(placement, node))
    };
    let is_per_node = now.workload.kind == Kind::DaemonSet;
    if !is_per_node && (fits_somewhere(now) || !fits_somewhere(earlier)) {
        return Vec::new();
    }
    let fitted = |node: &Node| {
        let then = earlier.observation.objects.nodes.get(&node.metadata.name);
        !is_per_node || then.is_some_and(|then| fits(earlier, then))
    };
    let nodes = all_nodes(now.observation)
        .filter(|node| now.has_pod_on(node) && fitted(node) && !fits(now, node));
    let explain = |node: &Node| {
        let causes = now.exclusion_causes(node).into_iter();
        causes
            .map(|cause| cause.on_node("nothing could replace its pod on", &node.metadata.name))
            .collect::<Vec<_>>()
    };
    nodes.flat_map(explain).collect()
}
