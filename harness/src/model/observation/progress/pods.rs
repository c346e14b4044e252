//! Tells whether the scheduler, the kubelet and the controller manager have finished with a pod.
//!
//! A pod's `Unschedulable` condition may predate a change to the cluster, so it is believed only
//! if the placement model also finds no node for the pod.

use std::sync::Arc;

use super::{ProgressTracker, SettleState};
use crate::k8s::capacity::{
    effective_requests, find_shortage, is_extended_resource, unpreemptable,
};
use crate::k8s::objects::Node;
use crate::k8s::placement::{PlacementRules, unmodelled_constraints};
use crate::k8s::pod::Pod;

impl ProgressTracker<'_> {
    /// Returns how far Kubernetes has got with one pod.
    pub fn pod_state(&self, pod: &Pod) -> SettleState {
        if self.is_part_of_loop(pod) {
            return SettleState::Settled;
        }
        if pod.metadata.is_being_deleted() {
            // Kubernetes stops the pod, but it will never remove a third party's finalizer.
            if pod.metadata.foreign_finalizer().is_some() && !pod.is_running() {
                return SettleState::Settled;
            }
            return SettleState::Waiting("the deletion of");
        }
        if self.is_orphan(&pod.metadata) {
            return SettleState::Waiting("the garbage collector to delete");
        }
        if pod.has_ended() {
            return SettleState::Settled;
        }

        match pod.node() {
            Some(node_name) => self.bound_pod_state(pod, node_name),
            None => self.unbound_pod_state(pod),
        }
    }

    /// Whether the pod is doomed, or is a new replacement that the scheduler has yet to send there.
    fn is_part_of_loop(&self, pod: &Pod) -> bool {
        let Some(owner) = pod.metadata.controller() else {
            return false;
        };
        self.loops_of(&owner.uid).any(|pod_loop| {
            let target = pod.target_node();
            let is_on_its_way =
                pod.node().is_none() && target.is_none_or(|node| pod_loop.nodes.contains(node));
            is_on_its_way || pod_loop.dooms(pod)
        })
    }

    fn bound_pod_state(&self, pod: &Pod, node_name: &str) -> SettleState {
        let Some(node) = self.objects.nodes.get(node_name) else {
            if pod.is_running() {
                return SettleState::Waiting("the removal, with its node, of");
            }
            return SettleState::Settled;
        };
        if PlacementRules::for_pod(&pod.spec).is_evicted_from(node, self.timeout_seconds) {
            return SettleState::Waiting("the eviction of");
        }

        if pod.is_running()
            || pod.stuck_container().is_some()
            || (self.is_given_up)(&pod.metadata.uid)
        {
            SettleState::Settled
        } else {
            SettleState::Waiting("the kubelet to start")
        }
    }

    fn unbound_pod_state(&self, pod: &Pod) -> SettleState {
        // The default scheduler ignores a pod that is gated or that names another scheduler.
        if !pod.spec.scheduling_gates.is_empty() || pod.spec.custom_scheduler().is_some() {
            return SettleState::Settled;
        }
        if pod.binding_denial().is_some() {
            return SettleState::Unbound;
        }
        // The scheduler waits ten minutes for a provisioner, and says nothing meanwhile.
        if self.objects.claim_being_provisioned(pod).is_some() {
            return SettleState::Settled;
        }
        if pod.scheduler_error().is_some() {
            return SettleState::SchedulerError;
        }
        if !pod.is_unschedulable() {
            if !pod.spec.resource_claims.is_empty() && self.objects.slices.is_some() {
                return SettleState::MayLackClaim;
            }
            return SettleState::Waiting("the scheduler to look at");
        }
        if !self.could_fit_any_node(pod) {
            return SettleState::Settled;
        }

        if pod.status.nominated_node_name.is_none() && self.has_unmodelled_constraints(pod) {
            SettleState::UnconfirmedUnschedulable
        } else {
            SettleState::Waiting("the scheduler to place")
        }
    }

    /// Returns whether some node allows the pod and has capacity for it, if need be by preemption.
    fn could_fit_any_node(&self, pod: &Pod) -> bool {
        let rules = PlacementRules::for_pod(&pod.spec);
        let could_fit = |node: &Arc<Node>| rules.allows(node) && self.has_capacity(node, pod);
        match pod.target_node() {
            Some(name) => self.objects.nodes.get(name).is_some_and(could_fit),
            None => self.objects.nodes.values().any(could_fit),
        }
    }

    fn has_capacity(&self, node: &Node, pod: &Pod) -> bool {
        let pods_on_node = self.pods_by_node.get(&node.metadata.name);
        let remaining_pods = unpreemptable(&pod.spec, pods_on_node);
        match find_shortage(&pod.spec, node, &remaining_pods) {
            Some(shortage) => self.objects.may_serve_from_dra(&shortage, node),
            None => true,
        }
    }

    /// Returns whether the scheduler may have a reason to refuse the pod that the placement model
    /// does not cover.
    fn has_unmodelled_constraints(&self, pod: &Pod) -> bool {
        let spec = &pod.spec;
        let may_need_dra = self
            .objects
            .slices
            .as_ref()
            .is_some_and(|all| !all.is_empty())
            && effective_requests(spec)
                .keys()
                .any(|name| is_extended_resource(name));
        if may_need_dra || !unmodelled_constraints(spec).is_empty() {
            return true;
        }

        // Another pod can keep this one off a node with its anti-affinity, or with the room that
        // the scheduler holds for it while its volume is provisioned.
        self.objects.pods.values().any(|other| {
            other.spec.affinity.pod_anti_affinity.is_some()
                || self.objects.claim_being_provisioned(other).is_some()
        })
    }
}
