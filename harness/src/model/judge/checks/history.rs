//! The checks on how workloads change over time: `rolledOut` and `undisturbed`.

use std::collections::BTreeSet;

use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::model::gpu_operator::labels::has_nvidia_pci_device;
use crate::model::gpu_operator::upgrade::is_upgrading;
use crate::model::judge::gpu_operator::{explain_frozen_operand, explain_stalled_upgrade};
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::placement::readiness::explain_first_unready_pod;
use crate::model::judge::programs::trace_label;
use crate::model::judge::{CheckResult, Finding, why_unplaced};
use crate::model::observation::{NFD_LABEL, Observation, PodDisruption, Workload};
use crate::model::plan::{Reason, WorkloadSet};
use crate::util::text::{counted, joined};

/// Checks that each workload has all its pods, that they come from its current template, and that
/// they are Ready or have completed.
pub fn check_rolled_out(observation: &Observation, workloads: &WorkloadSet) -> CheckResult {
    let pods_by_node = observation.objects.pods_by_node();
    let mut findings = vec![];
    for workload in observation.workloads_in(workloads)? {
        let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
        if let Some(finding) = find_stalled_rollout(&placement) {
            findings.push(finding.for_workload(&workload.id));
        }
    }
    Ok(findings)
}

fn find_stalled_rollout(placement: &WorkloadPlacement) -> Option<Finding> {
    let observation = placement.observation;
    let workload = placement.workload;
    let controller = placement.controller();
    if let Some(finding) = explain_frozen_operand(observation, workload) {
        return Some(finding);
    }
    // Neither kind rolls out, so only what is wrong with them counts.
    if workload.kind == Kind::CronJob || controller.is_some_and(|job| job.job_failure().is_some()) {
        let obstacle = placement.explain_unplaced().into_iter().next();
        let obstacle = obstacle.or_else(|| placement.explain_unstartable_template())?;
        return Some(Finding::new(Reason::RolloutStalled, obstacle.message()).caused_by(&obstacle));
    }

    let current = workload.current_pods().count();
    let ready = count_pods(workload, |pod| {
        pod.has_ended()
            || (pod.is_ready()
                && explain_first_unready_pod(observation, [pod].into_iter()).is_none())
    });
    let outdated = match controller {
        Some(controller) => count_outdated_pods(placement, controller),
        None => 0,
    };
    // A DaemonSet's pod on a node that it no longer wants does not make up for one that it lacks.
    let is_misscheduled =
        |node: &&Node| workload.kind == Kind::DaemonSet && !placement.rules.allows(node);
    let misscheduled = placement.occupied_nodes().filter(is_misscheduled).count();
    let count = placement.count_wanted_pods();
    if outdated == 0
        && ready == current
        && count > 0
        && count.saturating_sub(misscheduled) >= workload.wanted_pods
    {
        return None;
    }

    let obstacle = placement.explain_unplaced().into_iter().next().or_else(|| {
        explain_first_unready_pod(observation, workload.current_pods().map(|pod| &**pod))
    });
    let obstacle = obstacle.or_else(|| explain_stalled_upgrade(observation, workload));
    let explanation = match &obstacle {
        Some(obstacle) => obstacle.message(),
        None => controller
            .and_then(describe_update_restriction)
            .unwrap_or("its controller has not replaced them")
            .to_owned(),
    };

    let wanted = counted(workload.wanted_pods, "pod");
    let cause = format!(
        "it wants {wanted} and has {current}, with {outdated} of an older template \
         and {ready} Ready; {explanation}"
    );
    let finding = Finding::new(Reason::RolloutStalled, cause);
    Some(match &obstacle {
        Some(obstacle) => finding.caused_by(obstacle),
        None => finding,
    })
}

/// Describes the setting that stops a controller from replacing its old pods, if there is one.
fn describe_update_restriction(controller: &Controller) -> Option<&'static str> {
    let spec = &controller.spec;
    if spec.paused {
        Some("it is paused")
    } else if spec.update_strategy.name == "OnDelete" {
        Some("its updateStrategy is OnDelete")
    } else if spec.update_strategy.rolling_update.partition > 0 {
        Some("its partition holds pods back")
    } else if spec.min_ready_seconds > 0 {
        Some("its minReadySeconds is longer than the scenario's timeout")
    } else {
        None
    }
}

/// Counts the workload's pods that were created from an older template.
fn count_outdated_pods(placement: &WorkloadPlacement, controller: &Controller) -> usize {
    let workload = placement.workload;
    if workload.kind != Kind::DaemonSet {
        return count_pods(workload, |pod| placement.is_outdated(pod));
    }

    // A DaemonSet's status knows best, but leaves out the nodes that it would no longer go to.
    let nodes = &placement.observation.objects.nodes;
    let misscheduled = count_pods(workload, |pod| {
        let node = pod.node().and_then(|name| nodes.get(name));
        node.is_some_and(|node| !placement.rules.allows(node)) && placement.is_outdated(pod)
    });
    let status = &controller.status;
    let scheduled = status.current_number_scheduled;
    misscheduled + scheduled.saturating_sub(status.updated_number_scheduled)
}

fn count_pods(workload: &Workload, predicate: impl Fn(&Pod) -> bool) -> usize {
    workload.current_pods().filter(|pod| predicate(pod)).count()
}

/// Checks that no pod of the workloads was deleted, evicted or preempted since the last `expect`.
pub fn check_undisturbed(observation: &Observation, workloads: &WorkloadSet) -> CheckResult {
    // This observation exists only to resolve the names in the set.
    let history = Observation {
        workloads: current_and_former_workloads(observation),
        ..Observation::default()
    };
    let named = history.workloads_in(workloads)?;

    let pods_by_node = observation.objects.pods_by_node();
    let mut findings = explain_never_had_pods(observation, &named, "so none could be disturbed");
    for disruption in &observation.disruptions {
        let id = &disruption.workload;
        let Some(workload) = named.iter().find(|workload| workload.id == *id) else {
            continue;
        };
        let cause = describe_disruption(disruption, workload);
        let mut finding = Finding::new(Reason::Disrupted, cause).for_workload(id);
        if let Some(node) = disruption.pod.target_node() {
            finding = finding.on_node("lost a pod on", node);
            let now = observation.objects.nodes.get(node);
            if let Some(now) = now
                .filter(|now| workload.is_operand() && !has_nvidia_pci_device(&now.metadata.labels))
            {
                trace_label(
                    observation,
                    &mut finding,
                    NFD_LABEL,
                    now,
                    pods_by_node.get(node),
                );
            }
        }
        findings.push(finding);
    }
    Ok(findings)
}

/// Returns a finding for each workload if none of them has ever had a pod. `consequence` says what
/// that makes pointless.
pub fn explain_never_had_pods(
    observation: &Observation,
    workloads: &[&Workload],
    consequence: &str,
) -> Vec<Finding> {
    if workloads
        .iter()
        .any(|workload| observation.has_ever_had_pod(workload))
    {
        return Vec::new();
    }

    let ids: BTreeSet<&String> = workloads.iter().map(|workload| &workload.id).collect();
    let explain = |id: &String| {
        let summary = format!("it has never had a pod, {consequence}");
        let current = observation
            .workloads
            .iter()
            .find(|workload| workload.id == *id);
        let cause =
            current.and_then(|workload| why_unplaced(observation, workload).into_iter().next());
        match cause {
            Some(finding) => Finding {
                cause: format!("{}; {summary}", finding.cause),
                ..finding
            },
            None => Finding::new(Reason::NoPodsWanted, summary).for_workload(id),
        }
    };
    ids.into_iter().map(explain).collect()
}

/// A workload may have disappeared along with its pods. So a check can also name the workloads of
/// the last `expect`, and the bare pods that were disrupted since.
fn current_and_former_workloads(observation: &Observation) -> Vec<Workload> {
    let mut workloads = observation.workloads.clone();
    workloads.extend_from_slice(&observation.earlier_workloads);
    for disruption in &observation.disruptions {
        let alone = Workload::from_pod(&disruption.pod);
        if alone.id == disruption.workload {
            workloads.push(alone);
        }
    }
    workloads
}

fn describe_disruption(disruption: &PodDisruption, workload: &Workload) -> String {
    let pod = &disruption.pod;
    let rules = PlacementRules::for_template(workload.kind, &workload.template);
    let blockers = match &disruption.node {
        Some(node) => joined(rules.blockers(node), ", and "),
        None => String::new(),
    };

    if let Some(cause) = pod.termination_by_kubelet() {
        return format!("its kubelet stopped it: {cause}");
    }
    match pod.disruption().map(|condition| condition.reason.as_str()) {
        Some("PreemptionByScheduler") => {
            "it was preempted, to make room for a pod of higher priority".into()
        }
        Some("DeletionByTaintManager") if !blockers.is_empty() => {
            format!("it was evicted: {blockers}")
        }
        Some("EvictionByEvictionAPI") if disruption.node.as_deref().is_some_and(is_upgrading) => {
            "it was evicted for an upgrade of the node's GPU driver".into()
        }
        Some(reason) => format!("it was evicted ({reason})"),
        None if pod.has_ended() && !pod.status.reason.is_empty() => {
            format!(
                "its kubelet ended it: {}: {}",
                pod.status.reason, pod.status.message
            )
        }
        None if workload.kind == Kind::DaemonSet && !blockers.is_empty() => {
            format!("its controller deleted it, because at that moment {blockers}")
        }
        None => "it was deleted, by a step, a controller or a rolling update".into(),
    }
}
