//! Finds the nodes and owners that a dump's objects refer to, that the dump lacks, and that a check
//! would have had to look at.

use std::cell::LazyCell;

use crate::k8s::objects::{Kind, Meta};
use crate::k8s::pod::Pod;
use crate::model::judge::concerns_workload;
use crate::model::observation::{Observation, Workload, find_workload_id};
use crate::model::plan::{NodeItem, Rule, WorkloadItem, WorkloadSet};

/// Describes the first such node or owner.
pub fn find_dangling_reference(observation: &Observation, rule: &Rule) -> Option<String> {
    if !observation.gaps.may_lack_pods {
        return None;
    }
    find_missing_node(observation, rule)
        .or_else(|| find_missing_slice_node(observation, rule))
        .or_else(|| find_missing_owner(observation, rule))
}

fn find_missing_slice_node(observation: &Observation, rule: &Rule) -> Option<String> {
    let objects = &observation.objects;
    let mut slices = objects.slices.as_ref()?.values();
    let slice = slices.find(|slice| {
        let node = &slice.spec.node_name;
        !node.is_empty() && !objects.nodes.contains_key(node) && may_cover_node(rule, node)
    })?;
    Some(format!(
        "the ResourceSlice {} is for the node {}, which the dump lacks",
        slice.metadata.name, slice.spec.node_name
    ))
}

fn find_missing_node(observation: &Observation, rule: &Rule) -> Option<String> {
    let objects = &observation.objects;
    let workloads = LazyCell::new(|| observation.workloads_by_pod());
    // A pod that is on its way out may have outlived its node.
    let mut pods = objects.pods.values().filter(|pod| pod.is_active());
    pods.find_map(|pod| {
        let node = pod
            .target_node()
            .filter(|_| pod.node().is_some() || is_daemon_pod(pod))
            .filter(|node| !objects.nodes.contains_key(*node))?;
        let workload = workloads.get(pod.metadata.uid.as_str());
        let is_needed = may_cover_node(rule, node)
            || workload.is_some_and(|workload| follows_all_pods(observation, rule, workload));
        let meta = &pod.metadata;
        is_needed.then(|| {
            format!(
                "the pod {}/{} is for the node {node}, which the dump lacks",
                meta.namespace, meta.name
            )
        })
    })
}

fn is_daemon_pod(pod: &Pod) -> bool {
    let owner = pod.metadata.controller();
    owner.is_some_and(|owner| owner.controller_kind() == Some(Kind::DaemonSet))
}

/// Whether the check could be about a node of which only the name is known.
fn may_cover_node(rule: &Rule, node: &str) -> bool {
    let Some(set) = rule.nodes() else {
        return matches!(
            rule,
            Rule::EverythingScheduled { .. } | Rule::NoLikelyMistake
        );
    };
    let is_excepted = set.except.contains(&NodeItem::Name(node.into()));
    !is_excepted && set.of.iter().any(|item| item.may_match_unknown_node(node))
}

/// Whether the check looks at the workload's pods wherever they are.
fn follows_all_pods(observation: &Observation, rule: &Rule, workload: &Workload) -> bool {
    let looks_everywhere = match rule {
        Rule::Scheduled { only, .. } => *only || workload.kind != Kind::DaemonSet,
        Rule::RolledOut { .. } => true,
        _ => false,
    };
    looks_everywhere && concerns_workload(observation, rule, workload)
}

fn find_missing_owner(observation: &Observation, rule: &Rule) -> Option<String> {
    let objects = &observation.objects;
    objects
        .pods
        .values()
        .filter(|pod| pod.is_active())
        .find_map(|pod| {
            let owner = pod.metadata.controller()?;
            // A Deployment is one step further away. A Job is a workload even without its CronJob.
            let dependent: &Meta = match objects.controllers.get(&owner.uid) {
                Some(set) if set.kind == Kind::ReplicaSet => &set.metadata,
                _ => &pod.metadata,
            };
            let missing = dependent
                .controller()
                .filter(|owner| objects.lacks_owner(owner))?;

            let id = find_workload_id(objects, pod);
            may_cover_workload(rule, &id, missing.controller_kind()?).then(|| {
                format!(
                    "the pod {}/{} belongs to the {} {}, which the dump lacks",
                    pod.metadata.namespace, pod.metadata.name, missing.kind, missing.name
                )
            })
        })
}

/// Whether the check could be about a workload of which only the ID and the kind are known.
fn may_cover_workload(rule: &Rule, id: &str, kind: Kind) -> bool {
    let names = |items: &[WorkloadItem]| {
        let mut items = items.iter();
        items.any(|item| matches!(item, WorkloadItem::Name(name) if name.matches(id)))
    };
    let may_include = |set: &WorkloadSet| {
        let could_match = |item: &WorkloadItem| match item {
            WorkloadItem::Name(name) => name.matches(id),
            WorkloadItem::Operands => kind == Kind::DaemonSet,
            WorkloadItem::Selector(_) => true,
        };
        set.of.iter().any(could_match) && !names(&set.except)
    };
    match rule {
        Rule::EverythingScheduled { except } => !names(except),
        Rule::NoLikelyMistake => true,
        _ => rule.workloads().is_some_and(may_include),
    }
}
