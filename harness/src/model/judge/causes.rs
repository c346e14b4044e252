//! Explains why a workload is, or is not, on a node, and suggests what would change that.
//!
//! The findings name neither the workload nor the node. The checks that use them add both.

use super::Finding;
use super::workload_placement::{WorkloadPlacement, blocker_reason};
use crate::k8s::admission::is_admission_denial;
use crate::k8s::capacity::{Shortage, find_shortage, unpreemptable};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::Node;
use crate::k8s::placement::Blocker;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::{Effect, Taint, Toleration, UNSCHEDULABLE};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined, nearest};

const OS_LABEL: &str = "kubernetes.io/os";

/// The phrases with which the scheduler starts to explain why preemption would not help.
const PREEMPTION_MARKERS: [&str; 3] = [
    " no new claims to deallocate",
    " still not schedulable",
    " preemption: ",
];

impl WorkloadPlacement<'_> {
    /// Explains everything that keeps the workload off the node. The list is empty if its pods
    /// merely went elsewhere.
    pub fn exclusion_causes(&self, node: &Node) -> Vec<Finding> {
        let obstacles = self.obstacles(node);
        if !obstacles.blockers.is_empty() {
            return obstacles
                .blockers
                .iter()
                .map(|blocker| self.explain_blocker(blocker, node))
                .collect();
        }

        match obstacles.waiting_pod {
            Some(pod) => vec![self.explain_waiting_pod(pod, node)],
            None => self.explain_refusal().into_iter().collect(),
        }
    }

    /// Explains why the API server refuses to create the workload's pods, if it does.
    pub fn explain_refusal(&self) -> Option<Finding> {
        let refusal = self.workload.refusal.as_ref()?;
        let cause = format!("the API server refuses its pods: {refusal}");
        Some(Finding {
            fix: suggest_refusal_fix(refusal, &self.workload.meta.namespace),
            ..Finding::new(Reason::AdmissionRefused, cause)
        })
    }

    /// Explains why nothing keeps the workload off a node where it is not wanted.
    pub fn explain_eligibility(&self, reason: Reason, node: &Node) -> Finding {
        if let Some(blocker) = self.rules.blockers(node).first() {
            let cause = format!("it was there first, and stays although {blocker}");
            return Finding::new(reason, cause)
                .with_fix("Delete the pod, or use a NoExecute taint.");
        }

        let template = &self.workload.template;
        if template.node_name.is_some() {
            return Finding::new(reason, "its nodeName names the node");
        }

        let selector_terms = template
            .node_selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let selector = joined(selector_terms, ", ");
        let why_selected = if !selector.is_empty() {
            format!("the node has {selector}")
        } else if template.node_terms().is_some() {
            "its node affinity accepts the node".into()
        } else {
            "it has no node selector".into()
        };

        let node_os = node.metadata.labels.get(OS_LABEL);
        if node_os.is_some_and(|os| os != "linux") && !selector.contains(OS_LABEL) {
            let cause = format!("{why_selected}, and nothing keeps it to Linux");
            return Finding::new(reason, cause)
                .with_fix(format!("Add:\n    nodeSelector: {{{OS_LABEL}: linux}}"));
        }

        let tolerated = self.describe_tolerated_taints(node);
        if tolerated.is_empty() {
            let cause = format!("{why_selected}, and no taint keeps it away");
            return Finding::new(reason, cause)
                .with_fix("Taint the node, or select a label that it lacks.");
        }

        let cause = format!("{why_selected}, and {}", tolerated.join(" and "));
        Finding::new(reason, cause)
            .with_fix("Narrow the tolerations to the taints of the nodes that it is meant for.")
    }

    /// Describes each taint that would keep the workload off the node if it were not tolerated.
    fn describe_tolerated_taints(&self, node: &Node) -> Vec<String> {
        let mut descriptions = vec![];
        for taint in &node.spec.taints {
            if taint.effect != Effect::PreferNoSchedule
                && let Some(toleration) = self.rules.find_toleration(taint)
            {
                descriptions.push(format!("{toleration} tolerates {taint}"));
            }
        }
        descriptions
    }

    fn explain_blocker(&self, blocker: &Blocker, node: &Node) -> Finding {
        let fix = match blocker {
            Blocker::Taint(taint) => self.suggest_taint_fix(taint),
            Blocker::Selector { key, wanted, found } => {
                let mut fix = format!("Label the node {key}={wanted}, or change the nodeSelector.");
                if found.is_none()
                    && let Some(similar) = self.find_similar_label(key, node)
                {
                    fix += &format!(" The node has the similar label {similar}.");
                }
                fix
            }
            Blocker::NodeName(_) => "Remove nodeName.".into(),
            Blocker::Affinity(_) => "Change the node's labels, or the affinity.".into(),
        };

        let finding = Finding::new(blocker_reason(blocker), blocker.to_string()).with_fix(fix);
        self.with_root_cause(finding, blocker, node)
    }

    /// Finds the node label that `key` may be a misspelling of. A label that some workload selects
    /// has a purpose of its own, so it is not a candidate.
    fn find_similar_label<'n>(&self, key: &str, node: &'n Node) -> Option<&'n str> {
        let labels = node.metadata.labels.keys().map(String::as_str);
        let candidates = labels.filter(|label| !self.is_selected_by_any_workload(label));
        nearest(key, candidates)
    }

    fn is_selected_by_any_workload(&self, label_key: &str) -> bool {
        self.observation
            .workloads
            .iter()
            .any(|workload| workload.template.node_selector.contains_key(label_key))
    }

    fn suggest_taint_fix(&self, taint: &Taint) -> String {
        if taint.key == UNSCHEDULABLE {
            return "Uncordon the node.".into();
        }

        let mut tolerations = self.workload.template.tolerations.iter();
        let with_same_key = tolerations.find(|toleration| toleration.key == taint.key);
        let tolerating_count = self.count_siblings_tolerating(taint);

        let advice = if let Some(toleration) = with_same_key {
            format!("Its toleration {toleration} does not fit. Use")
        } else if tolerating_count > 0 {
            let noun = format!("other {}", self.workload.kind.name());
            let siblings = counted(tolerating_count, &noun);
            let namespace = &self.workload.meta.namespace;
            let verb = if tolerating_count == 1 {
                "tolerates"
            } else {
                "tolerate"
            };
            format!("{siblings} in {namespace} {verb} it. Add")
        } else if taint.key == CONTROL_PLANE {
            "If it belongs on the control plane, add".into()
        } else {
            "Add".into()
        };

        let toleration = Toleration::for_any_value(&taint.key, taint.effect);
        format!("{advice}:\n    tolerations: [{toleration}]")
    }

    /// Counts the workloads of the same kind, in the same namespace, that tolerate the taint.
    fn count_siblings_tolerating(&self, taint: &Taint) -> usize {
        self.observation
            .workloads
            .iter()
            .filter(|other| other.kind == self.workload.kind)
            .filter(|other| other.meta.namespace == self.workload.meta.namespace)
            .filter(|other| {
                let mut tolerations = other.template.tolerations.iter();
                tolerations.any(|toleration| toleration.tolerates(taint))
            })
            .count()
    }

    /// Explains why a pod is not on the node although its selector, affinity and tolerations allow
    /// it to be.
    fn explain_waiting_pod(&self, pod: &Pod, node: &Node) -> Finding {
        if let Some(refusal) = pod.binding_denial() {
            let cause = format!("the API server refuses to bind its pod: {refusal}");
            return Finding {
                fix: suggest_webhook_fix(refusal),
                ..Finding::new(Reason::AdmissionRefused, cause)
            };
        }
        Finding::new(
            Reason::Unschedulable,
            self.describe_unschedulable(pod, node),
        )
    }

    fn describe_unschedulable(&self, pod: &Pod, node: &Node) -> String {
        if pod.has_ended() {
            return format!(
                "the kubelet turned it away: {}: {}",
                pod.status.reason, pod.status.message
            );
        }
        if !pod.spec.scheduling_gates.is_empty() {
            let gates = pod.spec.scheduling_gates.iter().map(|gate| &gate.name);
            return format!("it waits at the scheduling gate {}", joined(gates, ", "));
        }
        if let Some(scheduler) = pod.spec.custom_scheduler() {
            return format!("it names the scheduler {scheduler}, which has not placed it");
        }

        let staying_pods = unpreemptable(&pod.spec, self.pods_by_node.get(&node.metadata.name));
        if let Some(shortage) = find_shortage(&pod.spec, node, &staying_pods) {
            let hint = describe_alternative_resources(&shortage, node).unwrap_or_default();
            return format!("the scheduler refuses it: {shortage}{hint}");
        }

        let message = pod
            .condition("PodScheduled")
            .map_or("", |condition| &condition.message);
        describe_scheduler_refusal(message)
    }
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

/// Suggests a fix for the message with which the API server refused to create a pod.
fn suggest_refusal_fix(refusal: &str, namespace: &str) -> Option<String> {
    if is_admission_denial(refusal) {
        return suggest_webhook_fix(refusal);
    }

    let fix = if refusal.contains("quota to match these scopes") {
        let critical_classes = "{scopeName: PriorityClass, operator: In, \
                                values: [system-node-critical, system-cluster-critical]}";
        format!(
            "Give {namespace} a ResourceQuota with:\n    \
             spec: {{hard: {{pods: 100}}, \
             scopeSelector: {{matchExpressions: [{critical_classes}]}}}}"
        )
    } else if refusal.contains("quota") {
        format!("Give {namespace} a ResourceQuota that covers these pods.")
    } else if refusal.contains("serviceaccount") {
        format!("Create that ServiceAccount in {namespace}.")
    } else if refusal.contains("RuntimeClass") {
        "Create that RuntimeClass, or drop runtimeClassName.".into()
    } else if refusal.contains("PriorityClass") {
        "Create that PriorityClass, or drop priorityClassName.".into()
    } else if refusal.contains("violates PodSecurity") {
        format!("Label the namespace {namespace} pod-security.kubernetes.io/enforce=privileged.")
    } else {
        return None;
    };
    Some(fix)
}

/// Suggests a fix if the API server could not call an admission webhook.
fn suggest_webhook_fix(refusal: &str) -> Option<String> {
    if !refusal.contains("failed calling webhook") {
        return None;
    }
    let fix = "Give the webhook's Service a Ready pod, or leave these pods out of the webhook \
               with a namespaceSelector, or set its failurePolicy to Ignore.";
    Some(fix.into())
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
