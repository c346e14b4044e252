//! The checks on where pods land: `scheduled`, `notScheduled` and `everythingScheduled`.
//!
//! The `why_…` functions give the same explanations to steps and reports that run no check.

use super::essentials::is_idle_by_design;
use crate::k8s::objects::Node;
use crate::k8s::placement::{PlacementRules, RulesCache};
use crate::model::judge::gpu_operator::explain_missing_os_label;
use crate::model::judge::placement::misplacement::mark_as_missing_pod;
use crate::model::judge::placement::{WorkloadPlacement, blocker_reason};
use crate::model::judge::{CheckResult, Finding, all_nodes, is_applied_by_case};
use crate::model::observation::{Observation, Unmatched, Workload};
use crate::model::plan::{NodeItem, NodeSet, Reason, Set, WorkloadItem, WorkloadSet};

/// The words before a node's name in a finding about a missing pod.
pub const NO_POD_ON: &str = "no pod on";

/// The workload name that matches every kind and name.
const ANY_WORKLOAD: &str = "*/*";

/// Checks that each DaemonSet has a pod on every one of the nodes, and that each other workload has
/// all its replicas among them. `only` also forbids pods on other nodes, and `ready` requires the
/// pods to be Ready.
pub fn check_scheduled(
    observation: &Observation,
    workloads: &WorkloadSet,
    nodes: &NodeSet,
    only: bool,
    ready: bool,
) -> CheckResult {
    check_each_workload(observation, workloads, nodes, |_, placement, nodes| {
        let mut findings = placement.find_misplacements(nodes, only);
        if ready {
            findings.extend(placement.find_unready_pods(nodes));
        }
        findings
    })
}

/// Checks that something keeps each workload off each of the nodes. If `because` is given, it must
/// be one of the reasons.
pub fn check_not_scheduled(
    observation: &Observation,
    workloads: &WorkloadSet,
    nodes: &NodeSet,
    because: Option<Reason>,
) -> CheckResult {
    let mut open_nodes = RulesCache::new();
    check_each_workload(
        observation,
        workloads,
        nodes,
        |workload, placement, nodes| {
            let check = |node: &&Node| placement.check_excluded_from(node, because);
            // A waiting pod has rules of its own, and may be aimed at any node.
            if placement.find_unplaced_pod().is_some() {
                return nodes.iter().filter_map(check).collect();
            }

            let rules = workload.rules();
            let open = open_nodes.get(&rules, || {
                let nodes = nodes.iter().copied();
                Vec::from_iter(nodes.filter(|node| !rules_out(&rules, node, because)))
            });
            let mut suspects: Vec<&Node> = placement.occupied_nodes_among(nodes).collect();
            suspects.extend(open.iter().filter(|node| !placement.has_pod_on(node)));
            suspects.sort_by_key(|node| &node.metadata.name);
            suspects.iter().filter_map(check).collect()
        },
    )
}

/// Whether the rules alone keep a pod off the node, and for the given reason if there is one.
fn rules_out(rules: &PlacementRules, node: &Node, because: Option<Reason>) -> bool {
    let blockers = rules.blockers(node);
    let mut reasons = blockers.iter().map(blocker_reason);
    reasons.any(|reason| because.is_none_or(|expected| expected == reason))
}

/// Checks that every workload that the case applied has the pods that it wants.
pub fn check_everything_scheduled(
    observation: &Observation,
    except: &[WorkloadItem],
) -> CheckResult {
    let mut findings = vec![];
    let pods_by_node = observation.objects.pods_by_node();
    for workload in require_applied_workloads(observation, except)? {
        if !is_idle_by_design(observation, workload) {
            let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
            findings.extend(unplaced_findings(&placement));
        }
    }
    findings.extend(explain_missing_os_label(observation));
    Ok(findings)
}

/// Resolves both sets, and calls `check` for each workload with the nodes that apply to it.
fn check_each_workload<'a>(
    observation: &'a Observation,
    workload_set: &WorkloadSet,
    node_set: &NodeSet,
    mut check: impl FnMut(&'a Workload, &WorkloadPlacement, &[&'a Node]) -> Vec<Finding>,
) -> CheckResult {
    let workloads = match observation.workloads_in(workload_set) {
        Ok(workloads) => workloads,
        Err(mut unmatched) => {
            // Report wrong node names too, unless the set can't be resolved without the workloads.
            let mut items = node_set.of.iter().chain(&node_set.except);
            let needs_workloads = items.any(|item| *item == NodeItem::Selected);
            if !needs_workloads && let Err(unmatched_nodes) = observation.nodes_in(node_set) {
                unmatched.extend(unmatched_nodes);
            }
            return Err(unmatched);
        }
    };
    let nodes_per_workload = observation.nodes_for(node_set, &workloads)?;

    let pods_by_node = observation.objects.pods_by_node();
    let mut findings = vec![];
    for (workload, nodes) in workloads.iter().zip(nodes_per_workload) {
        let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
        for finding in check(workload, &placement, &nodes) {
            findings.push(finding.for_workload(&workload.id));
        }
    }
    Ok(findings)
}

/// Returns the workloads that the case applied. Fails if there are none, or if the cluster has no
/// nodes, because a check on them would then hold without testing anything.
pub fn require_applied_workloads<'a>(
    observation: &'a Observation,
    except: &[WorkloadItem],
) -> Result<Vec<&'a Workload>, Vec<Unmatched>> {
    observation.nodes_in(&Set::from_item(NodeItem::Name("all".into())))?;

    let any_name = ANY_WORKLOAD.parse().expect("the name is constant");
    let set = Set {
        of: vec![WorkloadItem::Name(any_name)],
        except: except.to_vec(),
    };
    let mut workloads = observation.workloads_in(&set)?;
    workloads.retain(|workload| is_applied_by_case(observation, workload));

    if workloads.is_empty() {
        return Err(vec![Unmatched {
            reason: Reason::NoSuchWorkload,
            name: ANY_WORKLOAD.into(),
            message: "the scenario has applied no workload".into(),
        }]);
    }
    Ok(workloads)
}

/// Explains why a workload lacks pods that it wants. The list is empty if it has them all.
pub fn why_unplaced(observation: &Observation, workload: &Workload) -> Vec<Finding> {
    let pods_by_node = observation.objects.pods_by_node();
    unplaced_findings(&WorkloadPlacement::new(
        observation,
        workload,
        &pods_by_node,
    ))
}

/// Like [`why_unplaced`], for callers that ask about many workloads.
pub fn unplaced_findings(placement: &WorkloadPlacement) -> Vec<Finding> {
    placement
        .explain_unplaced()
        .into_iter()
        .map(|finding| finding.for_workload(&placement.workload.id))
        .collect()
}

/// Explains what keeps a workload off each node that has none of its pods. The nodes with the
/// fewest causes come first.
pub fn why_absent(observation: &Observation, workload: &Workload) -> Vec<Finding> {
    let pods_by_node = observation.objects.pods_by_node();
    let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);

    let mut causes_per_node: Vec<Vec<Finding>> = all_nodes(observation)
        .filter(|node| !placement.has_pod_on(node))
        .map(|node| mark_as_missing_pod(placement.exclusion_causes(node), node))
        .collect();
    causes_per_node.sort_by_key(Vec::len);
    causes_per_node.concat()
}
