//! The checks on where pods land: `scheduled`, `notScheduled` and `everythingScheduled`.
//!
//! The `why_…` functions give the same explanations to steps and reports that run no check.

use std::collections::HashSet;
use std::iter;

use super::workload_placement::WorkloadPlacement;
use super::{CheckResult, Finding, all_nodes, is_applied_by_case};
use crate::k8s::objects::{Kind, Node, is_condition_true};
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, Unmatched, Workload};
use crate::model::plan::{NodeItem, NodeSet, Reason, Set, WorkloadItem, WorkloadSet};
use crate::util::text::{counted, joined};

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
    check_each_workload(observation, workloads, nodes, |placement, nodes| {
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
    check_each_workload(observation, workloads, nodes, |placement, nodes| {
        nodes
            .iter()
            .filter_map(|node| placement.check_excluded_from(node, because))
            .collect()
    })
}

/// Checks that every workload that the case applied has the pods that it wants.
pub fn check_everything_scheduled(
    observation: &Observation,
    except: &[WorkloadItem],
) -> CheckResult {
    let mut findings = vec![];
    for workload in require_applied_workloads(observation, except)? {
        findings.extend(why_unplaced(observation, workload));
    }
    Ok(findings)
}

/// Resolves both sets, and calls `check` for each workload with the nodes that apply to it.
fn check_each_workload(
    observation: &Observation,
    workload_set: &WorkloadSet,
    node_set: &NodeSet,
    check: impl Fn(&WorkloadPlacement, &[&Node]) -> Vec<Finding>,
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
        for finding in check(&placement, &nodes) {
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
    let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
    placement
        .explain_unplaced()
        .into_iter()
        .map(|finding| finding.for_workload(&workload.id))
        .collect()
}

/// Explains why a pod of the workload will never finish, although it has a node.
pub fn why_unfinished(observation: &Observation, workload: &Workload) -> Option<Finding> {
    let behaviour = observation.behaviour(&workload.template, Some(workload));
    let is_broken = behaviour.is_broken();
    let pod = workload
        .pods
        .iter()
        .find(|pod| pod.node().is_some() && (is_broken || pod.has_image_error()))?;
    let node = pod.node()?;

    let finding = explain_first_unready_pod(iter::once(&**pod))
        .unwrap_or_else(|| Finding::new(Reason::NotReady, "its pod has failed"));
    Some(
        finding
            .for_workload(&workload.id)
            .on_node("not finished on", node),
    )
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

/// Explains the first of the pods that is neither Ready nor ended.
pub fn explain_first_unready_pod<'a>(mut pods: impl Iterator<Item = &'a Pod>) -> Option<Finding> {
    let pod = pods.find(|pod| !pod.is_ready() && !pod.has_ended())?;
    let cause = if let Some((_, cause)) = pod.stuck_container() {
        cause
    } else if let Some(condition) = pod.condition("Ready")
        && !condition.message.is_empty()
    {
        condition.message.clone()
    } else {
        format!("its pod is {}", pod.status.phase)
    };
    Some(Finding::new(Reason::NotReady, cause))
}

/// Turns each cause into a finding that reads "no pod on NODE: CAUSE".
fn mark_as_missing_pod(causes: Vec<Finding>, node: &Node) -> Vec<Finding> {
    causes
        .into_iter()
        .map(|cause| cause.on_node(NO_POD_ON, &node.metadata.name))
        .collect()
}

impl WorkloadPlacement<'_> {
    /// Explains the pods that the workload lacks on the nodes that it may use. If it may use no
    /// node, this explains what keeps it off the nodes that it comes closest to reaching.
    pub fn explain_unplaced(&self) -> Vec<Finding> {
        let mut nodes: Vec<&Node> = all_nodes(self.observation)
            .filter(|node| self.rules.allows(node) || self.has_pod_on(node))
            .collect();
        if nodes.is_empty() {
            nodes = self.closest_nodes();
        }
        self.find_misplacements(&nodes, false)
    }

    /// Explains the pods that are missing from `nodes`, and those that should not be elsewhere.
    fn find_misplacements(&self, nodes: &[&Node], only: bool) -> Vec<Finding> {
        let is_daemon_set = self.workload.kind == Kind::DaemonSet;
        let other_occupied_nodes = self.occupied_nodes_except(nodes);

        let mut findings: Vec<Finding> = if is_daemon_set {
            nodes
                .iter()
                .filter(|node| !self.has_pod_on(node))
                .flat_map(|node| self.explain_missing_pod(node))
                .collect()
        } else if nodes.is_empty() {
            // The node set is `selected`, and this workload selects nothing. A DaemonSet may
            // select no node, but replicas have to go somewhere.
            self.explain_missing_replicas(&self.closest_nodes(), false)
        } else {
            self.explain_missing_replicas(nodes, !other_occupied_nodes.is_empty())
        };

        // If nothing kept a replica off the nodes, the only explanation is that it went elsewhere.
        let could_use_nodes = !is_daemon_set && nodes.iter().any(|node| self.rules.allows(node));
        if only || could_use_nodes {
            for node in other_occupied_nodes {
                findings.push(self.explain_unexpected_pod("a pod is on", node));
            }
        }
        findings
    }

    /// The nodes that have a pod of the workload and are not among `excluded`.
    fn occupied_nodes_except(&self, excluded: &[&Node]) -> Vec<&Node> {
        let excluded_names: HashSet<&str> = excluded
            .iter()
            .map(|node| node.metadata.name.as_str())
            .collect();
        all_nodes(self.observation)
            .filter(|node| !excluded_names.contains(node.metadata.name.as_str()))
            .filter(|node| self.has_pod_on(node))
            .collect()
    }

    fn find_unready_pods(&self, nodes: &[&Node]) -> Vec<Finding> {
        let mut findings = vec![];
        for node in nodes {
            if let Some(finding) = explain_first_unready_pod(self.pods_on(node)) {
                findings.push(finding.on_node("not Ready on", &node.metadata.name));
            }
        }
        findings
    }

    /// Returns a finding unless something keeps the workload off the node, for the expected reason
    /// if one is given.
    fn check_excluded_from(&self, node: &Node, because: Option<Reason>) -> Option<Finding> {
        if self.has_pod_on(node) {
            return Some(self.explain_unexpected_pod("a pod is on", node));
        }

        let causes = self.exclusion_causes(node);
        let has_expected_cause = causes.iter().any(|cause| Some(cause.reason) == because);

        // Only these two reasons keep away even a pod that is pinned to the node.
        let stops_pinned_pod = has_expected_cause
            && matches!(
                because,
                Some(Reason::Unschedulable | Reason::AdmissionRefused)
            );
        if !stops_pinned_pod && self.find_pod_pinned_to(node).is_some() {
            return Some(self.explain_unexpected_pod("a pod is aimed at", node));
        }

        let is_excluded = match because {
            Some(_) => has_expected_cause,
            None => !self.rules.allows(node),
        };
        if is_excluded {
            return None;
        }

        let name = &node.metadata.name;
        if let Some(expected) = because
            && !causes.is_empty()
        {
            let actual = causes
                .iter()
                .map(|cause| format!("{} ({})", cause.reason, cause.cause));
            let cause = format!("not by {expected}, but by {}", joined(actual, ", "));
            return Some(Finding::new(Reason::OtherReason, cause).on_node("kept off", name));
        }
        let finding = self.explain_eligibility(Reason::Eligible, node);
        Some(finding.on_node("a pod could land on", name))
    }

    fn explain_unexpected_pod(&self, prefix: &'static str, node: &Node) -> Finding {
        self.explain_eligibility(Reason::UnexpectedPod, node)
            .on_node(prefix, &node.metadata.name)
    }

    /// Explains why the node has no pod of the workload. The list is never empty.
    fn explain_missing_pod(&self, node: &Node) -> Vec<Finding> {
        let mut causes = self.exclusion_causes(node);
        if causes.is_empty() {
            causes.push(Finding::new(
                Reason::Unschedulable,
                "its controller has made none, though the node is open to it",
            ));
        }
        mark_as_missing_pod(causes, node)
    }

    /// Explains why a workload that is not a DaemonSet lacks some of its pods among the nodes.
    fn explain_missing_replicas(&self, nodes: &[&Node], has_pods_elsewhere: bool) -> Vec<Finding> {
        let eligible_nodes: Vec<&Node> = nodes
            .iter()
            .copied()
            .filter(|node| !self.is_ruled_out(node))
            .collect();
        let has_unplaced_pod = self.find_unplaced_pod().is_some();

        // If some nodes are eligible, what keeps a pod off the others is beside the point.
        let nodes_to_explain: &[&Node] =
            if eligible_nodes.is_empty() && (has_unplaced_pod || has_pods_elsewhere) {
                nodes
            } else if has_unplaced_pod {
                &eligible_nodes
            } else {
                &[]
            };
        let mut findings: Vec<Finding> = nodes_to_explain
            .iter()
            .flat_map(|node| self.explain_missing_pod(node))
            .collect();

        // Old pods may make up the number while the API server refuses the new ones.
        findings.extend(self.explain_refusal());

        if findings.is_empty() {
            findings.extend(self.explain_low_pod_count());
        }
        findings
    }

    /// Whether a selector, affinity or taint is among the causes that keep the workload off the
    /// node.
    fn is_ruled_out(&self, node: &Node) -> bool {
        let causes = self.exclusion_causes(node);
        causes.iter().any(|cause| cause.reason.is_placement_rule())
    }

    /// Explains why the workload has too few pods when no node is to blame. Having no pod at all
    /// is too few even for a workload that wants none.
    fn explain_low_pod_count(&self) -> Option<Finding> {
        let workload = self.workload;
        let current = workload.current_pods().count();
        let required = workload.wanted_pods.max(1);
        if current >= required {
            return None;
        }

        let controller = self.observation.objects.controllers.get(&workload.meta.uid);
        let has_failed_condition = controller
            .is_some_and(|controller| is_condition_true(&controller.status.conditions, "Failed"));
        let has_failed_pod = workload.pods.iter().any(|pod| pod.status.phase == "Failed");

        let finding = if has_failed_condition || has_failed_pod {
            Finding::new(Reason::NotReady, "its pod has failed")
        } else if workload.wanted_pods == 0 && workload.pods.is_empty() {
            let cause = "it is scaled to zero, paused or suspended";
            Finding::new(Reason::NoPodsWanted, cause)
        } else {
            let cause = format!("it has {current} of {}", counted(required, "pod"));
            Finding::new(Reason::NotReady, cause)
        };
        Some(finding)
    }

    /// The nodes that the workload comes closest to reaching: those that it selects, or else those
    /// with the fewest blockers.
    fn closest_nodes(&self) -> Vec<&Node> {
        let min_distance = all_nodes(self.observation)
            .map(|node| self.distance_to(node))
            .min();
        all_nodes(self.observation)
            .filter(|node| Some(self.distance_to(node)) == min_distance)
            .collect()
    }

    fn distance_to(&self, node: &Node) -> usize {
        if self.rules.selects(node) {
            0
        } else {
            self.rules.blockers(node).len()
        }
    }
}
