//! Finds the pods that a workload lacks, and those that it has where it should not.

use super::readiness::explain_first_unready_pod;
use super::{WorkloadPlacement, is_among};
use crate::k8s::objects::{Kind, Node};
use crate::model::judge::checks::scheduled::NO_POD_ON;
use crate::model::judge::{Finding, all_nodes};
use crate::model::plan::Reason;
use crate::util::text::joined;

/// Turns each cause into a finding that reads "no pod on NODE: CAUSE".
pub fn mark_as_missing_pod(causes: Vec<Finding>, node: &Node) -> Vec<Finding> {
    causes
        .into_iter()
        .map(|cause| cause.on_node(NO_POD_ON, &node.metadata.name))
        .collect()
}

impl WorkloadPlacement<'_> {
    /// Explains the pods that the workload lacks on the nodes that it may use. If it may use no
    /// node, this explains what keeps it off the nodes that it comes closest to reaching.
    pub fn explain_unplaced(&self) -> Vec<Finding> {
        // If no replica waits for a node, then no node is to blame.
        let has_replicas = !matches!(self.workload.kind, Kind::DaemonSet | Kind::CronJob);
        if has_replicas && self.find_unplaced_pod().is_none() {
            return self.explain_missing_replicas(&[], false);
        }

        let mut nodes: Vec<&Node> = all_nodes(self.observation)
            .filter(|node| self.rules.allows(node) || self.has_pod_on(node))
            .collect();
        if nodes.is_empty() {
            nodes = self.closest_nodes();
        }
        self.find_misplacements(&nodes, false)
    }

    /// Explains the pods that are missing from `nodes`, and those that should not be elsewhere.
    pub fn find_misplacements(&self, nodes: &[&Node], only: bool) -> Vec<Finding> {
        if self.workload.kind == Kind::CronJob {
            return self.find_template_misplacements(nodes, only);
        }
        let is_daemon_set = self.workload.kind == Kind::DaemonSet;
        let other_occupied_nodes = self.occupied_nodes_except(nodes);

        let mut findings: Vec<Finding> = if is_daemon_set {
            self.explain_missing_daemon_pods(nodes)
        } else if nodes.is_empty() {
            // The node set is `selected`, and this workload selects nothing. A DaemonSet may
            // select no node, but replicas have to go somewhere.
            self.explain_missing_replicas(&self.closest_nodes(), false)
        } else {
            self.explain_missing_replicas(nodes, !other_occupied_nodes.is_empty())
        };

        // If nothing kept a replica off the nodes, the only explanation is that it went elsewhere.
        let could_use_nodes = || !is_daemon_set && nodes.iter().any(|node| self.rules.allows(node));
        if !other_occupied_nodes.is_empty() && (only || could_use_nodes()) {
            for node in other_occupied_nodes {
                findings.push(self.explain_unexpected_pod("a pod is on", node));
            }
        }
        findings
    }

    fn find_template_misplacements(&self, nodes: &[&Node], only: bool) -> Vec<Finding> {
        let mut findings = if nodes.is_empty() {
            self.explain_unplaceable_template(&self.closest_nodes())
        } else {
            self.explain_unplaceable_template(nodes)
        };
        if only {
            let others = all_nodes(self.observation).filter(|node| !is_among(nodes, node));
            findings.extend(others.filter_map(|node| self.check_excluded_from(node, None)));
        }
        findings
    }

    /// Explains the nodes that have no pod of a DaemonSet, and those that keep an old pod because a
    /// new one can't be placed.
    fn explain_missing_daemon_pods(&self, nodes: &[&Node]) -> Vec<Finding> {
        let findings: Vec<Finding> = nodes
            .iter()
            .filter(|node| !self.has_pod_on(node))
            .flat_map(|node| self.explain_missing_pod(node))
            .collect();
        let mut pods = self
            .occupied_nodes_among(nodes)
            .flat_map(|node| self.pods_on(node));
        if !findings.is_empty() || !pods.any(|pod| self.is_outdated(pod)) {
            return findings;
        }
        if let Some(refusal) = self.explain_refusal() {
            return vec![refusal];
        }
        if !self.is_rolling_on(nodes) {
            return findings;
        }

        // The update may have stopped at any node, whether or not the check is about that one.
        let mut findings = vec![];
        for node in all_nodes(self.observation) {
            if self.obstacles(node).waiting_pod.is_some() {
                let causes = self.exclusion_causes(node).into_iter();
                findings.extend(
                    causes.map(|cause| cause.on_node("no new pod on", &node.metadata.name)),
                );
            }
        }
        findings
    }

    /// Whether one of the nodes has a pod that a rolling update has yet to replace.
    fn is_rolling_on(&self, nodes: &[&Node]) -> bool {
        let strategy = self.controller().map(|own| &own.spec.update_strategy);
        let mut pods = self
            .occupied_nodes_among(nodes)
            .flat_map(|node| self.pods_on(node));
        strategy.is_some_and(|strategy| strategy.name == "RollingUpdate")
            && pods.any(|pod| self.is_outdated(pod))
    }

    /// The nodes that have a pod of the workload and are not among `excluded`.
    fn occupied_nodes_except(&self, excluded: &[&Node]) -> Vec<&Node> {
        self.occupied_nodes()
            .filter(|node| !is_among(excluded, node))
            .collect()
    }

    pub fn find_unready_pods(&self, nodes: &[&Node]) -> Vec<Finding> {
        if self.workload.kind == Kind::CronJob {
            return self.explain_unstartable_template().into_iter().collect();
        }

        let explain = |node: &Node| {
            let finding = explain_first_unready_pod(self.observation, self.pods_on(node))?;
            Some(finding.on_node("not Ready on", &node.metadata.name))
        };
        let mut findings: Vec<Finding> = self
            .occupied_nodes_among(nodes)
            .filter_map(explain)
            .collect();
        // A new pod that is stuck on another node is why these nodes still have old ones.
        if findings.is_empty() && self.is_rolling_on(nodes) {
            findings.extend(
                self.occupied_nodes_except(nodes)
                    .into_iter()
                    .filter_map(explain),
            );
        }
        findings
    }

    /// Returns a finding unless something keeps the workload off the node, for the expected reason
    /// if one is given.
    pub fn check_excluded_from(&self, node: &Node, because: Option<Reason>) -> Option<Finding> {
        if self.has_pod_on(node) {
            return Some(self.explain_unexpected_pod("a pod is on", node));
        }

        let causes = match because {
            Some(_) => self.exclusion_causes(node),
            None => Vec::new(),
        };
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
            None => !self.rules.allows(node) || self.lacks_devices(node),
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

    /// Explains why the node lacks a pod of the workload. The list is never empty.
    fn explain_missing_pod(&self, node: &Node) -> Vec<Finding> {
        let mut causes = self.exclusion_causes(node);
        if causes.is_empty() {
            causes.push(Finding::new(
                Reason::Unschedulable,
                "its controller has made none, though the node is open to it",
            ));
        }
        if !self.has_pod_on(node) {
            return mark_as_missing_pod(causes, node);
        }
        let name = &node.metadata.name;
        let causes = causes.into_iter();
        causes
            .map(|cause| cause.on_node("no further pod on", name))
            .collect()
    }

    /// Explains why a workload that is not a DaemonSet lacks some of its pods among the nodes.
    fn explain_missing_replicas(&self, nodes: &[&Node], has_pods_elsewhere: bool) -> Vec<Finding> {
        if let Some(finding) = self.explain_ended_or_idle() {
            return vec![finding];
        }

        let has_unplaced_pod = self.find_unplaced_pod().is_some();
        let eligible_nodes = || {
            nodes
                .iter()
                .copied()
                .filter(|node| !self.is_ruled_out(node))
        };
        // If some nodes are eligible, what keeps a pod off the others is beside the point.
        let nodes_to_explain: Vec<&Node> =
            if (has_unplaced_pod || has_pods_elsewhere) && eligible_nodes().next().is_none() {
                nodes.to_vec()
            } else if has_unplaced_pod {
                eligible_nodes().collect()
            } else {
                Vec::new()
            };
        let mut findings: Vec<Finding> = nodes_to_explain
            .iter()
            .flat_map(|node| self.explain_missing_pod(node))
            .collect();
        // Old pods may make up the number while the API server refuses the new ones.
        let refusal = self.explain_refusal();
        let lacks_pod = has_unplaced_pod || refusal.is_some();
        findings.extend(refusal);
        if lacks_pod && let Some(count) = self.describe_partial_placement() {
            for finding in &mut findings {
                finding.cause = format!("{count}, and {}", finding.cause);
            }
        }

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
