//! The checks on how workloads change over time: `rolledOut` and `undisturbed`.

use super::placement::explain_first_unready_pod;
use super::workload_placement::WorkloadPlacement;
use super::{CheckResult, Finding};
use crate::k8s::controller::Controller;
use crate::k8s::objects::Kind;
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, PodDisruption, Workload};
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
    // A bare pod has no controller.
    let controller = observation.objects.controllers.get(&workload.meta.uid);

    let current = workload.current_pods().count();
    let ready = count_pods(workload, |pod| pod.is_ready() || pod.has_ended());
    let outdated = match controller {
        Some(controller) => count_outdated_pods(observation, workload, controller),
        None => 0,
    };
    if outdated == 0 && ready == current && current >= workload.wanted_pods.max(1) {
        return None;
    }

    let obstacle = placement
        .explain_unplaced()
        .into_iter()
        .next()
        .or_else(|| explain_first_unready_pod(workload.current_pods().map(|pod| &**pod)));
    let explanation = match &obstacle {
        Some(obstacle) => obstacle.message(),
        None => controller
            .and_then(|controller| describe_update_restriction(controller))
            .unwrap_or("its controller has not replaced them")
            .to_owned(),
    };

    let wanted = counted(workload.wanted_pods, "pod");
    let cause = format!(
        "it wants {wanted} and has {current}, with {outdated} of an older template \
         and {ready} Ready; {explanation}"
    );
    Some(Finding {
        fix: obstacle.and_then(|obstacle| obstacle.fix),
        ..Finding::new(Reason::RolloutStalled, cause)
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
    } else {
        None
    }
}

/// Counts the workload's pods that were created from an older template.
fn count_outdated_pods(
    observation: &Observation,
    workload: &Workload,
    controller: &Controller,
) -> usize {
    let status = &controller.status;
    match workload.kind {
        Kind::DaemonSet => {
            let in_status = status
                .current_number_scheduled
                .saturating_sub(status.updated_number_scheduled);
            in_status + count_outdated_misscheduled_pods(observation, workload)
        }
        // A ReplicaSet never replaces a pod, and its pods carry no mark of their template.
        Kind::ReplicaSet => count_pods(workload, |pod| !has_template_containers(pod, workload)),
        Kind::StatefulSet => count_pods(workload, |pod| {
            pod.metadata.labels.get("controller-revision-hash") != Some(&status.update_revision)
        }),
        // A paused Deployment creates no ReplicaSet for its new template, so only its status shows
        // that its pods are outdated.
        Kind::Deployment if controller.spec.paused => {
            status.replicas.saturating_sub(status.updated_replicas)
        }
        Kind::Deployment => count_pods(workload, |pod| {
            !is_from_current_replica_set(observation, pod, workload)
        }),
        _ => 0,
    }
}

/// Counts a DaemonSet's outdated pods on nodes that it would no longer go to. Its status leaves
/// those pods out.
fn count_outdated_misscheduled_pods(observation: &Observation, daemon_set: &Workload) -> usize {
    let rules = daemon_set.rules();
    let nodes = &observation.objects.nodes;
    let generation = daemon_set.meta.annotations.template_generation.as_ref();

    count_pods(daemon_set, |pod| {
        let node = pod.node().and_then(|name| nodes.get(name));
        let is_misscheduled = node.is_some_and(|node| !rules.allows(node));
        is_misscheduled && pod.metadata.labels.get("pod-template-generation") != generation
    })
}

/// Whether the pod has every container of the workload's template, by image and command.
fn has_template_containers(pod: &Pod, workload: &Workload) -> bool {
    workload.template.containers.iter().all(|wanted| {
        let mut containers = pod.spec.containers.iter();
        containers.any(|actual| actual.image == wanted.image && actual.command == wanted.command)
    })
}

fn is_from_current_replica_set(
    observation: &Observation,
    pod: &Pod,
    deployment: &Workload,
) -> bool {
    let Some(owner) = pod.metadata.controller() else {
        return false;
    };
    let Some(replica_set) = observation.objects.controllers.get(&owner.uid) else {
        return false;
    };
    replica_set.metadata.annotations.deployment_revision
        == deployment.meta.annotations.deployment_revision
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

    let mut findings = vec![];
    for disruption in &observation.disruptions {
        let id = &disruption.workload;
        let Some(workload) = named.iter().find(|workload| workload.id == *id) else {
            continue;
        };
        let cause = describe_disruption(disruption, workload);
        let mut finding = Finding::new(Reason::Disrupted, cause).for_workload(id);
        if let Some(node) = disruption.pod.target_node() {
            finding = finding.on_node("lost a pod on", node);
        }
        findings.push(finding);
    }
    Ok(findings)
}

/// A workload may have disappeared along with its pods. So a check can also name the workloads of
/// the last `expect`, and the bare pods that were disrupted since.
fn current_and_former_workloads(observation: &Observation) -> Vec<Workload> {
    let mut workloads = observation.workloads.clone();
    workloads.extend_from_slice(&observation.earlier_workloads);
    for disruption in &observation.disruptions {
        if disruption.pod.metadata.controller().is_none() {
            workloads.push(Workload::from_pod(&disruption.pod));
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

    match pod.disruption().map(|condition| condition.reason.as_str()) {
        Some("PreemptionByScheduler") => {
            "it was preempted, to make room for a pod of higher priority".into()
        }
        Some("DeletionByTaintManager") if !blockers.is_empty() => {
            format!("it was evicted: {blockers}")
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
