//! [`WorkloadPlacement`] answers where a workload's pods are, and what keeps them off a node.
//!
//! This module only establishes the facts. `causes` puts them into words.

use std::collections::BTreeSet;

use crate::k8s::objects::{Groups, Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;

/// One workload with its pods indexed by node, so that it is cheap to ask about every node.
pub struct WorkloadPlacement<'a> {
    pub observation: &'a Observation,
    pub workload: &'a Workload,
    /// The workload's node selector, affinity and tolerations.
    pub rules: PlacementRules<'a>,
    /// The pods of all workloads, by the node that they are bound to.
    pub pods_by_node: &'a Groups<'a, Pod>,
    /// How many workloads wait for this one, in the dependency chain that is being explained.
    pub dependency_depth: usize,
    /// This workload's pods, by the node that they are bound to.
    bound_pods: Groups<'a, Pod>,
    /// This workload's unbound pods that can go to only one node, by that node.
    pinned_pods: Groups<'a, Pod>,
}

/// What stands between a workload and one node.
pub struct Obstacles<'a> {
    /// The selector, affinity and taint mismatches that rule the node out.
    pub blockers: Vec<Blocker>,
    /// A pod that is waiting to be placed, and that is a candidate for the node.
    pub waiting_pod: Option<&'a Pod>,
}

impl<'a> WorkloadPlacement<'a> {
    /// `pods_by_node` holds all pods of the cluster. The caller builds it once for all workloads.
    pub fn new(
        observation: &'a Observation,
        workload: &'a Workload,
        pods_by_node: &'a Groups<'a, Pod>,
    ) -> Self {
        let unbound_pods = workload.current_pods().filter(|pod| pod.node().is_none());
        Self {
            observation,
            workload,
            rules: workload.rules(),
            pods_by_node,
            dependency_depth: 0,
            bound_pods: Groups::new(workload.current_pods(), Pod::node),
            pinned_pods: Groups::new(unbound_pods, Pod::target_node),
        }
    }

    /// Indexes a workload that this one waits for, one step further down the dependency chain.
    pub fn for_dependency<'b>(&'b self, dependency: &'b Workload) -> WorkloadPlacement<'b> {
        WorkloadPlacement {
            dependency_depth: self.dependency_depth + 1,
            ..WorkloadPlacement::new(self.observation, dependency, self.pods_by_node)
        }
    }

    /// The workload's pods that are bound to the node.
    pub fn pods_on(&self, node: &Node) -> impl Iterator<Item = &Pod> {
        let pods = self.bound_pods.get(&node.metadata.name);
        pods.iter().map(|pod| &***pod)
    }

    pub fn has_pod_on(&self, node: &Node) -> bool {
        self.pods_on(node).next().is_some()
    }

    /// Finds an unbound pod that waits for this node and may go nowhere else.
    pub fn find_pod_pinned_to(&self, node: &Node) -> Option<&Pod> {
        let pod = self.pinned_pods.get(&node.metadata.name).first()?;
        Some(&***pod)
    }

    /// Finds a pod that has no node, whose node does not exist, or whose kubelet rejected it.
    pub fn find_unplaced_pod(&self) -> Option<&Pod> {
        let workload = self.workload;
        let nodes = &self.observation.objects.nodes;
        let without_node = workload
            .current_pods()
            .find(|pod| pod.node().is_none_or(|name| !nodes.contains_key(name)));
        if let Some(pod) = without_node {
            return Some(&**pod);
        }

        // A rejected pod no longer matters once its controller has replaced it.
        if workload.current_pods().count() >= workload.wanted_pods {
            return None;
        }
        let rejected = workload
            .pods
            .iter()
            .find(|pod| pod.status.phase == "Failed" && !pod.status.reason.is_empty())?;
        Some(&**rejected)
    }

    /// Collects what stands between the workload and the node.
    pub fn obstacles(&self, node: &Node) -> Obstacles<'_> {
        let waiting_pod = if self.workload.kind == Kind::DaemonSet {
            self.find_pod_pinned_to(node)
        } else {
            self.find_unplaced_pod()
        };
        // A real pod is better evidence than the template, because admission may have added to it.
        let blockers = match waiting_pod {
            Some(pod) => PlacementRules::for_pod(&pod.spec).blockers(node),
            None => self.rules.blockers(node),
        };
        Obstacles {
            blockers,
            waiting_pod,
        }
    }

    /// The reasons that [`Self::exclusion_causes`] would give, without the cost of formatting its
    /// messages.
    pub fn exclusion_reasons(&self, node: &Node) -> BTreeSet<Reason> {
        let obstacles = self.obstacles(node);
        if !obstacles.blockers.is_empty() {
            return obstacles.blockers.iter().map(blocker_reason).collect();
        }

        let reason = match obstacles.waiting_pod {
            Some(pod) if pod.binding_denial().is_some() => Reason::AdmissionRefused,
            Some(_) => Reason::Unschedulable,
            None if self.workload.refusal.is_some() => Reason::AdmissionRefused,
            None => return BTreeSet::new(),
        };
        BTreeSet::from([reason])
    }
}

/// The reason under which a blocker is reported.
pub fn blocker_reason(blocker: &Blocker) -> Reason {
    match blocker {
        Blocker::Taint(_) => Reason::UntoleratedTaint,
        Blocker::Selector { .. } | Blocker::NodeName(_) => Reason::SelectorMismatch,
        Blocker::Affinity(_) => Reason::AffinityMismatch,
    }
}
