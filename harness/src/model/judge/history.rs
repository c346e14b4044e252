//! The checks about change: `rolledOut` and `undisturbed`.

use super::Finding;
use super::causes::Subject;
use super::placement::unready;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::{Container, Pod};
use crate::model::observation::{Observation, PodDisruption, Unmatched, Workload};
use crate::model::plan::{Reason, WorkloadSet};
use crate::util::text::{counted, joined};

pub fn rolled_out(
    observation: &Observation,
    workloads: &WorkloadSet,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let neighbours = observation.objects.pods_by_node();
    let each = observation
        .workloads_in(workloads)?
        .into_iter()
        .filter_map(|workload| {
            Some(stall(&Subject::new(observation, workload, &neighbours))?.of(&workload.id))
        });
    Ok(each.collect())
}

fn stall(subject: &Subject) -> Option<Finding> {
    let (observation, workload) = (subject.observation, subject.workload);
    let pods = || workload.current_pods().map(|pod| &**pod);
    let (old, ready) = (
        outdated(observation, workload),
        pods()
            .filter(|pod| pod.is_ready() || pod.has_ended())
            .count(),
    );
    let (have, wanted) = (pods().count(), workload.wanted_pods.max(1));
    if old == 0 && ready == have && have >= wanted {
        return None;
    }
    let nodes: Vec<&Node> = observation
        .objects
        .nodes
        .values()
        .map(|node| &**node)
        .collect();
    let obstacle = subject
        .scheduled_anywhere(&nodes)
        .into_iter()
        .next()
        .or_else(|| unready(pods()));
    let spec = observation
        .objects
        .controllers
        .get(&workload.meta.uid)
        .map(|own| &own.spec);
    let why = match (&obstacle, spec) {
        (Some(obstacle), _) => obstacle.message(),
        (None, Some(spec)) if spec.paused => "it is paused".into(),
        (None, Some(spec)) if spec.update_strategy.name == "OnDelete" => {
            "its updateStrategy is OnDelete".into()
        }
        (None, Some(spec)) if spec.update_strategy.rolling_update.partition > 0 => {
            "its partition holds pods back".into()
        }
        (None, _) => "its controller has not replaced them".into(),
    };
    let cause = format!(
        "it wants {} and has {have}, with {old} of an older template and {ready} Ready; {why}",
        counted(workload.wanted_pods, "pod")
    );
    Some(Finding {
        fix: obstacle.and_then(|obstacle| obstacle.fix),
        ..Finding::new(Reason::RolloutStalled, cause)
    })
}

/// How many of its pods are of an older template.
fn outdated(observation: &Observation, workload: &Workload) -> usize {
    let controllers = &observation.objects.controllers;
    let Some(status) = controllers.get(&workload.meta.uid).map(|own| &own.status) else {
        return 0;
    };
    let count =
        |is_old: &dyn Fn(&Pod) -> bool| workload.current_pods().filter(|pod| is_old(pod)).count();
    match workload.kind {
        Kind::DaemonSet => {
            // Its status leaves out the pods on nodes that it would no longer go to.
            let (rules, nodes) = (workload.rules(), &observation.objects.nodes);
            let is_uncounted = |pod: &Pod| {
                pod.node()
                    .and_then(|name| nodes.get(name))
                    .is_some_and(|own| !rules.allows(own))
            };
            let generation = workload.meta.annotations.template_generation.as_ref();
            status
                .current_number_scheduled
                .saturating_sub(status.updated_number_scheduled)
                + count(&|pod| {
                    is_uncounted(pod)
                        && pod.metadata.labels.get("pod-template-generation") != generation
                })
        }
        // It never replaces a pod, and its pods bear no mark of their template.
        Kind::ReplicaSet => count(&|pod| {
            let has = |wanted: &Container| {
                pod.spec
                    .containers
                    .iter()
                    .any(|own| (&own.image, &own.command) == (&wanted.image, &wanted.command))
            };
            !workload.template.containers.iter().all(has)
        }),
        Kind::StatefulSet => count(&|pod| {
            pod.metadata.labels.get("controller-revision-hash") != Some(&status.update_revision)
        }),
        Kind::Deployment => {
            let is_old = |pod: &Pod| {
                let set = pod
                    .metadata
                    .controller()
                    .and_then(|owner| controllers.get(&owner.uid));
                set.is_none_or(|set| {
                    set.metadata.annotations.rollout != workload.meta.annotations.rollout
                })
            };
            // A paused Deployment makes no ReplicaSet for its new template, and only its status tells.
            let is_paused = controllers[&workload.meta.uid].spec.paused;
            if is_paused {
                status.replicas.saturating_sub(status.updated_replicas)
            } else {
                count(&is_old)
            }
        }
        _ => 0,
    }
}

/// A workload may have gone with its pods, so those of the last `expect` can be named too.
pub fn undisturbed(
    observation: &Observation,
    workloads: &WorkloadSet,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let bare = observation
        .disruptions
        .iter()
        .filter(|own| own.pod.metadata.controller().is_none())
        .map(|own| Workload::of_pod(&own.pod));
    let all = observation
        .workloads
        .iter()
        .chain(&observation.earlier_workloads)
        .cloned()
        .chain(bare);
    let ever = Observation {
        workloads: all.collect(),
        ..Observation::default()
    };
    let named = ever.workloads_in(workloads)?;
    let findings = observation.disruptions.iter().filter_map(|departure| {
        let workload = named
            .iter()
            .find(|workload| workload.id == departure.workload)?;
        let finding =
            Finding::new(Reason::Disrupted, why_it_left(departure, workload)).of(&workload.id);
        Some(match departure.pod.target() {
            Some(node) => finding.at("lost a pod on", node),
            None => finding,
        })
    });
    Ok(findings.collect())
}

fn why_it_left(PodDisruption { pod, node, .. }: &PodDisruption, workload: &Workload) -> String {
    let rules = PlacementRules::of_template(workload.kind, &workload.template);
    let blockers = joined(node.iter().flat_map(|node| rules.blockers(node)), ", and ");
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
