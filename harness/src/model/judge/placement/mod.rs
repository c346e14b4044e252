//! [`WorkloadPlacement`] answers where a workload's pods are, and what keeps them off a node.
//!
//! This module only establishes the facts. `causes` puts them into words.

pub mod causes;
pub mod cron_jobs;
pub mod fixes;
pub mod misplacement;
pub mod readiness;
pub mod replicas;
pub mod root_cause;
pub mod table;
pub mod waiting;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::k8s::capacity::{Shortage, is_extended_resource, resource_shortages};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Groups, Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::Pod;
use crate::k8s::taint::Taint;
use crate::model::observation::{Observation, Workload, is_from_current_template};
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
    unplaced_pod: OnceCell<Option<Arc<Pod>>>,
    /// The answers of [`Self::count_siblings_tolerating`], which every node with the taint asks for.
    sibling_counts: RefCell<Vec<(Taint, usize)>>,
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
            unplaced_pod: OnceCell::new(),
            sibling_counts: RefCell::default(),
        }
    }

    /// Indexes a workload that this one waits for, one step further down the dependency chain.
    pub fn for_dependency<'b>(&'b self, dependency: &'b Workload) -> WorkloadPlacement<'b> {
        WorkloadPlacement {
            dependency_depth: self.dependency_depth + 1,
            ..WorkloadPlacement::new(self.observation, dependency, self.pods_by_node)
        }
    }

    /// The workload's own object, unless that is a pod.
    pub fn controller(&self) -> Option<&'a Controller> {
        let controllers = &self.observation.objects.controllers;
        Some(controllers.get(&self.workload.meta.uid)?)
    }

    /// Whether one of the workload's pods was made from an earlier template.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        let objects = &self.observation.objects;
        self.controller()
            .is_some_and(|controller| !is_from_current_template(objects, controller, pod))
    }

    /// Finds a resource of which each pod requests more than the node has, even when it is empty.
    pub fn find_excess_request(&self, node: &Node) -> Option<Shortage> {
        self.excess_requests(node).next()
    }

    /// Whether each pod requests devices, such as GPUs, that the node does not have.
    pub fn lacks_devices(&self, node: &Node) -> bool {
        self.excess_requests(node).any(|shortage| {
            matches!(&shortage, Shortage::Resource { name, .. } if is_extended_resource(name))
        })
    }

    fn excess_requests(&self, node: &Node) -> impl Iterator<Item = Shortage> {
        // The scheduler, which would refuse such a pod, does not see one that names its node.
        let is_scheduled =
            self.workload.template.node_name.is_none() && self.workload.kind != Kind::DaemonSet;
        // A dump may leave out what its nodes have.
        let is_known = !node.status.allocatable.is_empty();
        let observation = self.observation;
        resource_shortages(self.rules.spec(), node, &[]).filter(move |shortage| {
            is_scheduled && is_known && !observation.may_serve_from_dra(shortage, node)
        })
    }

    /// Finds the last pod that the workload has lost on the node, if it keeps losing them there.
    pub fn find_looping_pod(&self, node: &Node) -> Option<&Pod> {
        let mut loops = self.workload.loops.iter();
        let pod_loop = loops.find(|pod_loop| pod_loop.nodes.contains(&node.metadata.name))?;
        Some(&pod_loop.pod)
    }

    /// The workload's pods that are bound to the node.
    pub fn pods_on(&self, node: &Node) -> impl Iterator<Item = &Pod> {
        let pods = self.bound_pods.get(&node.metadata.name);
        pods.iter().map(|pod| &***pod)
    }

    pub fn has_pod_on(&self, node: &Node) -> bool {
        self.pods_on(node).next().is_some()
    }

    /// Iterates over the nodes that have a pod of the workload, in name order.
    pub fn occupied_nodes(&self) -> impl Iterator<Item = &'a Node> {
        let nodes = &self.observation.objects.nodes;
        self.bound_pods
            .keys()
            .filter_map(|name| Some(&**nodes.get(name)?))
    }

    /// Iterates over those of `nodes` that have a pod of the workload.
    pub fn occupied_nodes_among(&self, nodes: &[&Node]) -> impl Iterator<Item = &'a Node> {
        self.occupied_nodes().filter(|node| is_among(nodes, node))
    }

    /// Finds an unbound pod that waits for this node and may go nowhere else.
    pub fn find_pod_pinned_to(&self, node: &Node) -> Option<&Pod> {
        let pod = self.pinned_pods.get(&node.metadata.name).first()?;
        Some(&***pod)
    }

    /// Finds a pod that has no node, whose node does not exist, or whose kubelet rejected it.
    pub fn find_unplaced_pod(&self) -> Option<&Pod> {
        let search = || self.search_for_unplaced_pod().cloned();
        self.unplaced_pod.get_or_init(search).as_deref()
    }

    fn search_for_unplaced_pod(&self) -> Option<&Arc<Pod>> {
        let workload = self.workload;
        if let Some(pod_loop) = workload.loops.first() {
            return Some(&pod_loop.pod);
        }
        let nodes = &self.observation.objects.nodes;
        let without_node = workload
            .current_pods()
            .find(|pod| pod.node().is_none_or(|name| !nodes.contains_key(name)));
        if without_node.is_some() {
            return without_node;
        }

        // A rejected pod no longer matters once its controller has replaced it.
        let has_failed = self
            .controller()
            .is_some_and(|job| job.job_failure().is_some());
        if self.count_wanted_pods() >= workload.wanted_pods && !has_failed {
            return None;
        }
        workload
            .pods
            .iter()
            .filter(|pod| !self.is_outdated(pod))
            .find(|pod| pod.is_ended_by_kubelet())
    }

    /// Counts the workloads of the same kind, in the same namespace, that tolerate the taint.
    pub fn count_siblings_tolerating(&self, taint: &Taint) -> usize {
        let mut counts = self.sibling_counts.borrow_mut();
        if let Some((_, count)) = counts.iter().find(|(own, _)| own == taint) {
            return *count;
        }
        let tolerates = |other: &&Workload| {
            let mut tolerations = other.template.tolerations.iter();
            other.kind == self.workload.kind
                && other.meta.namespace == self.workload.meta.namespace
                && tolerations.any(|toleration| toleration.tolerates(taint))
        };
        let count = self.observation.workloads.iter().filter(tolerates).count();
        counts.push((taint.clone(), count));
        count
    }

    /// Collects what stands between the workload and the node.
    pub fn obstacles(&self, node: &Node) -> Obstacles<'_> {
        let waiting_pod = if self.workload.kind == Kind::DaemonSet {
            self.find_looping_pod(node)
                .or_else(|| self.find_pod_pinned_to(node))
        } else {
            self.find_unplaced_pod()
        };
        // A real pod is better evidence than the template, because admission may have added to it.
        let blockers = match waiting_pod {
            // The node of a pod that was lost is only where the scheduler happened to send it.
            Some(pod) if pod.node().is_some() && !pod.metadata.has_preset_node_name => {
                self.rules.blockers(node)
            }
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
            Some(pod) if pod.is_evicted_by_taint() => Reason::Disrupted,
            Some(_) => Reason::Unschedulable,
            None if self.workload.refusal.is_some() => Reason::AdmissionRefused,
            None if self.find_excess_request(node).is_some() => Reason::Unschedulable,
            None => return BTreeSet::new(),
        };
        BTreeSet::from([reason])
    }
}

/// Whether `node` is one of `nodes`. Every list of nodes in this module is in name order.
pub fn is_among(nodes: &[&Node], node: &Node) -> bool {
    let search = nodes.binary_search_by_key(&&node.metadata.name, |own| &own.metadata.name);
    search.is_ok()
}

/// The reason under which a blocker is reported.
pub fn blocker_reason(blocker: &Blocker) -> Reason {
    match blocker {
        Blocker::Taint(_) => Reason::UntoleratedTaint,
        Blocker::Selector { .. } | Blocker::NodeName(_) => Reason::SelectorMismatch,
        Blocker::Affinity(_) => Reason::AffinityMismatch,
    }
}
