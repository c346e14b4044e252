//! Explains why a pod is not on a node although its selector, affinity and tolerations allow it.

use std::collections::BTreeMap;

use super::WorkloadPlacement;
use super::fixes::{suggest_rejection_fix, suggest_webhook_fix};
use crate::k8s::capacity::{Shortage, find_shortage, unpreemptable};
use crate::k8s::objects::Node;
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::{Pod, SpreadConstraint};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Effect;
use crate::model::hardware::dra;
use crate::model::judge::programs::add_basis;
use crate::model::judge::{Finding, all_nodes};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined};

/// The phrases with which the scheduler starts to explain why preemption would not help.
const PREEMPTION_MARKERS: [&str; 3] = [
    " no new claims to deallocate",
    " still not schedulable",
    " preemption: ",
];

impl WorkloadPlacement<'_> {
    pub fn explain_waiting_pod(&self, pod: &Pod, node: &Node) -> Finding {
        if let Some(refusal) = pod.binding_denial() {
            let cause = format!("the API server refuses to bind its pod: {refusal}");
            return Finding {
                fix: suggest_webhook_fix(refusal),
                ..Finding::new(Reason::AdmissionRefused, cause)
            };
        }
        if pod.is_evicted_by_taint() {
            return explain_eviction_loop(pod, node);
        }
        if let Some(cause) = pod.termination_by_kubelet() {
            let cause = format!("the kubelet stopped it: {cause}");
            return Finding::new(Reason::Unschedulable, cause);
        }
        if pod.has_ended() {
            let message = pod.rejection().unwrap_or(&pod.status.message);
            let kubelet = match pod.node().filter(|name| *name != node.metadata.name) {
                Some(other) => format!("it was sent to {other}, whose kubelet"),
                None => "the kubelet".into(),
            };
            let cause = format!("{kubelet} turned it away: {}: {message}", pod.status.reason);
            return Finding {
                fix: suggest_rejection_fix(pod),
                ..Finding::new(Reason::Unschedulable, cause)
            };
        }
        let cause = self.describe_unschedulable(pod, node);
        let mut finding = Finding::new(Reason::Unschedulable, cause);
        self.add_plugin_basis(&mut finding, pod, node);
        if self
            .observation
            .waiting_claims
            .contains_key(&pod.metadata.uid)
            && finding.cause.contains("allocate all claims")
        {
            finding.cause = format!(
                "{}; {}",
                finding.cause.trim_end_matches('.'),
                self.describe_dra_devices(node)
            );
        }
        finding
    }

    /// Adds to `cause` what a real scheduler or queue has said about the workload.
    pub fn with_hold(&self, cause: String) -> String {
        match self.observation.holds.get(&self.workload.id) {
            Some(hold) => format!("{cause}; {hold}"),
            None => cause,
        }
    }

    /// Explains why a queue keeps a workload from having any pod, if one has said so.
    pub fn explain_hold(&self) -> Option<Finding> {
        self.observation.holds.get(&self.workload.id)?;
        let wait = self.observation.wait_of(self.workload)?;
        let cause = self.with_hold(wait.description);
        self.workload
            .pods
            .is_empty()
            .then(|| Finding::new(Reason::Unschedulable, cause))
    }

    fn describe_dra_devices(&self, node: &Node) -> String {
        let observation = self.observation;
        let pods = self
            .pods_by_node
            .get(&node.metadata.name)
            .iter()
            .filter(|pod| pod.is_running());
        let driver = pods
            .filter_map(|pod| observation.effects_of(pod))
            .find_map(|own| own.dra_driver.as_ref());
        match driver.zip(observation.inventory.nodes.get(&node.metadata.name)) {
            Some((driver, plan)) => format!(
                "{driver} offers {}",
                dra::describe_devices(plan, observation.mig_layout(plan))
            ),
            None => "no known DRA driver runs on the node".into(),
        }
    }

    /// Adds the settings of the node's plugin, if the pod asks for more than that plugin advertises.
    fn add_plugin_basis(&self, finding: &mut Finding, pod: &Pod, node: &Node) {
        let pods = self.pods_by_node.get(&node.metadata.name);
        let staying_pods = unpreemptable(&pod.spec, pods);
        if let Some(Shortage::Resource { name, .. }) = find_shortage(&pod.spec, node, &staying_pods)
            && finding.cause.contains(&name)
        {
            add_basis(self.observation, finding, pods, |own| own.may_offer(&name));
        }
    }

    fn describe_unschedulable(&self, pod: &Pod, node: &Node) -> String {
        let objects = &self.observation.objects;
        if !pod.spec.scheduling_gates.is_empty() {
            let gates = pod.spec.scheduling_gates.iter().map(|gate| &gate.name);
            return self.with_hold(format!(
                "it waits at the scheduling gate {}",
                joined(gates, ", ")
            ));
        }
        if let Some(scheduler) = pod.spec.custom_scheduler() {
            return self.with_hold(format!(
                "it names the scheduler {scheduler}, which has not placed it"
            ));
        }
        if let Some(missing) = &self.workload.missing_claim {
            return missing.clone();
        }
        if let Some(claim) = objects.claim_being_provisioned(pod) {
            return format!(
                "its claim {} waits for a volume, and nothing provisions the StorageClass {}",
                claim.metadata.name,
                claim.storage_class()
            );
        }
        if let Some(error) = pod.scheduler_error() {
            return format!("the scheduler fails on it: {error}");
        }

        let staying_pods = unpreemptable(&pod.spec, self.pods_by_node.get(&node.metadata.name));
        if let Some(shortage) = find_shortage(&pod.spec, node, &staying_pods)
            && !self.observation.may_serve_from_dra(&shortage, node)
        {
            return format!(
                "the scheduler refuses it: {}",
                describe_shortage(&shortage, node)
            );
        }

        let message = pod.scheduler_message();
        if message.contains("topology spread constraints") {
            let mut constraints = pod.spec.topology_spread_constraints.iter();
            if let Some(cause) = constraints.find_map(|spread| self.describe_skew(spread, node)) {
                return format!("the scheduler refuses it: {cause}");
            }
        }
        describe_scheduler_refusal(message)
    }

    /// Names the domains that make a spread constraint rule out `node`. It counts the workload's
    /// own pods, so it finds nothing if the constraint is about other pods.
    fn describe_skew(&self, spread: &SpreadConstraint, node: &Node) -> Option<String> {
        if spread.when_unsatisfiable != "DoNotSchedule" {
            return None;
        }
        let key = &spread.topology_key;
        let Some(own_domain) = node.metadata.labels.get(key) else {
            return Some(format!(
                "it spreads over {key}, and the node has no such label"
            ));
        };

        // By default a domain counts even if taints keep the pods out of it.
        let mut pods_by_domain: BTreeMap<&String, usize> = BTreeMap::new();
        for other in all_nodes(self.observation).filter(|other| self.rules.selects(other)) {
            if let Some(domain) = other.metadata.labels.get(key) {
                *pods_by_domain.entry(domain).or_default() += self.pods_on(other).count();
            }
        }
        let own_count = *pods_by_domain.get(own_domain)?;
        let (emptiest, fewest) = pods_by_domain.into_iter().min_by_key(|(_, count)| *count)?;
        (own_count - fewest >= spread.max_skew).then(|| {
            format!(
                "it spreads over {key} with a maxSkew of {}; {own_domain} has {}, and {emptiest} has \
                 {fewest} and takes no more",
                spread.max_skew,
                counted(own_count, "pod")
            )
        })
    }
}

fn explain_eviction_loop(pod: &Pod, node: &Node) -> Finding {
    let rules = PlacementRules::for_pod(&pod.spec);
    let expiring = node
        .spec
        .taints
        .iter()
        .filter(|taint| taint.effect == Effect::NoExecute)
        .find_map(|taint| Some((taint, rules.find_toleration(taint)?.toleration_seconds?)));
    let Some((taint, seconds)) = expiring else {
        return Finding::new(Reason::Disrupted, "a taint evicts each of its pods");
    };
    let cause = format!("each of its pods is evicted, as it tolerates {taint} for only {seconds}s");
    Finding::new(Reason::Disrupted, cause)
        .with_fix("Remove tolerationSeconds from that toleration.")
}

/// Quotes the scheduler's message, without the part on why preemption would not help either.
pub fn describe_scheduler_refusal(message: &str) -> String {
    let end = PREEMPTION_MARKERS
        .iter()
        .filter_map(|marker| message.find(marker))
        .min()
        .unwrap_or(message.len());
    format!("the scheduler refuses it: {}", &message[..end])
}

pub fn describe_shortage(shortage: &Shortage, node: &Node) -> String {
    let hint = describe_alternative_resources(shortage, node).unwrap_or_default();
    format!("{shortage}{hint}")
}

/// If the node has none of the missing resource, lists what it has from the same vendor. This helps
/// because time-slicing and MIG advertise the GPUs under another name.
fn describe_alternative_resources(shortage: &Shortage, node: &Node) -> Option<String> {
    let Shortage::Resource { name: missing, .. } = shortage else {
        return None;
    };
    let vendor = vendor_domain(missing)?;

    let mut alternatives: Vec<&str> = vec![];
    for (resource, amount) in &node.status.allocatable {
        if *amount > Quantity::default() && vendor_domain(resource) == Some(vendor) {
            alternatives.push(resource);
        }
    }
    if alternatives.is_empty() || alternatives.contains(&missing.as_str()) {
        return None;
    }
    Some(format!("; it offers {}", alternatives.join(", ")))
}

/// The `nvidia.com` of `nvidia.com/gpu`. Built-in resources such as `cpu` have no domain.
fn vendor_domain(resource: &str) -> Option<&str> {
    let (domain, _) = resource.split_once('/')?;
    Some(domain)
}
