//! Explains why a workload is, or is not, on a node, and what would change that.

use super::Finding;
use crate::k8s::admission::is_admission_denial;
use crate::k8s::capacity::{Shortage, shortage, unpreemptable};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::{Groups, Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::Pod;
use crate::k8s::taint::{Effect, Taint, Toleration, UNSCHEDULABLE};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined, nearest};

const OS: &str = "kubernetes.io/os";

/// One workload, indexed for questions about nodes.
pub struct Subject<'a> {
    pub observation: &'a Observation,
    pub workload: &'a Workload,
    pub rules: PlacementRules<'a>,
    bound: Groups<'a, Pod>,
    aimed: Groups<'a, Pod>,
    neighbours: &'a Groups<'a, Pod>,
    /// How many workloads wait for this one, in the chain that is being explained.
    pub(super) depth: usize,
}

impl<'a> Subject<'a> {
    /// `neighbours` holds all pods by their node.
    pub fn new(
        observation: &'a Observation,
        workload: &'a Workload,
        neighbours: &'a Groups<'a, Pod>,
    ) -> Self {
        let bound = Groups::new(workload.current_pods(), Pod::node);
        let aimed = Groups::new(
            workload.current_pods().filter(|pod| pod.node().is_none()),
            Pod::target,
        );
        Self {
            observation,
            workload,
            rules: workload.rules(),
            bound,
            aimed,
            neighbours,
            depth: 0,
        }
    }

    pub(super) fn next_link<'b>(&'b self, workload: &'b Workload) -> Subject<'b> {
        Subject {
            depth: self.depth + 1,
            ..Subject::new(self.observation, workload, self.neighbours)
        }
    }

    pub fn pods_on(&self, node: &Node) -> impl Iterator<Item = &Pod> {
        self.bound.of(&node.metadata.name).iter().map(|pod| &***pod)
    }

    pub fn is_on(&self, node: &Node) -> bool {
        self.pods_on(node).next().is_some()
    }

    /// A pod that waits for this node and may go nowhere else.
    pub fn pod_aimed_at(&self, node: &Node) -> Option<&Pod> {
        self.aimed
            .of(&node.metadata.name)
            .first()
            .map(|pod| &***pod)
    }

    /// A pod that has no node, or whose node does not exist or turned it away.
    pub fn homeless_pod(&self) -> Option<&Pod> {
        let has_no_node = |pod: &&Pod| {
            pod.node()
                .is_none_or(|node| !self.observation.objects.nodes.contains_key(node))
        };
        let rejected = || {
            self.workload
                .pods
                .iter()
                .find(|pod| pod.status.phase == "Failed" && !pod.status.reason.is_empty())
        };
        let is_short = self.workload.current_pods().count() < self.workload.wanted_pods;
        self.workload
            .current_pods()
            .map(|pod| &**pod)
            .find(has_no_node)
            .or_else(|| Some(rejected().filter(|_| is_short)?))
    }

    /// The reasons of [`Self::keeping_away`], without the cost of their words.
    pub fn reasons_away(&self, node: &Node) -> std::collections::BTreeSet<Reason> {
        match self.obstacles(node) {
            (blockers, _) if !blockers.is_empty() => blockers.iter().map(reason_of).collect(),
            (_, Some(pod)) if pod.binding_refusal().is_some() => [Reason::AdmissionRefused].into(),
            (_, Some(_)) => [Reason::Unschedulable].into(),
            (_, None) => self
                .workload
                .refusal
                .iter()
                .map(|_| Reason::AdmissionRefused)
                .collect(),
        }
    }

    /// Everything that keeps it off a node. Nothing, if it merely went elsewhere.
    pub fn keeping_away(&self, node: &Node) -> Vec<Finding> {
        let (blockers, waiting) = self.obstacles(node);
        let mut causes: Vec<Finding> = blockers
            .iter()
            .map(|blocker| self.blocked(blocker, node))
            .collect();
        if causes.is_empty() {
            causes.extend(
                waiting
                    .map(|pod| self.unschedulable(pod, node))
                    .or_else(|| self.refused()),
            );
        }
        causes
    }

    /// Its own rules against the node, and a pod that waits to go there.
    fn obstacles(&self, node: &Node) -> (Vec<Blocker>, Option<&Pod>) {
        let waiting = match self.workload.kind {
            Kind::DaemonSet => self.pod_aimed_at(node),
            _ => self.homeless_pod(),
        };
        // Admission may have added to the pod what its template lacks.
        (
            waiting.map_or_else(
                || self.rules.blockers(node),
                |pod| PlacementRules::of_pod(&pod.spec).blockers(node),
            ),
            waiting,
        )
    }

    pub fn refused(&self) -> Option<Finding> {
        let refusal = self.workload.refusal.as_ref()?;
        let finding = Finding::new(
            Reason::AdmissionRefused,
            format!("the API server refuses its pods: {refusal}"),
        );
        let namespace = &self.workload.meta.namespace;
        let classes = "{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}";
        let cures = [
            (
                "quota to match these scopes",
                format!(
                    "Give {namespace} a ResourceQuota with:\n    spec: {{hard: {{pods: 100}}, scopeSelector: {{matchExpressions: [{classes}]}}}}"
                ),
            ),
            (
                "quota",
                format!("Give {namespace} a ResourceQuota that covers these pods."),
            ),
            (
                "serviceaccount",
                format!("Create that ServiceAccount in {namespace}."),
            ),
            (
                "RuntimeClass",
                "Create that RuntimeClass, or drop runtimeClassName.".into(),
            ),
            (
                "PriorityClass",
                "Create that PriorityClass, or drop priorityClassName.".into(),
            ),
            (
                "violates PodSecurity",
                format!(
                    "Label the namespace {namespace} pod-security.kubernetes.io/enforce=privileged."
                ),
            ),
        ];
        let cure = cures
            .into_iter()
            .find(|(sign, _)| refusal.contains(sign))
            .map(|(_, cure)| cure);
        let fix = if is_admission_denial(refusal) {
            webhook_fix(refusal)
        } else {
            cure
        };
        Some(Finding { fix, ..finding })
    }

    /// Why nothing stops it from going to a node.
    pub fn letting_in(&self, reason: Reason, node: &Node) -> Finding {
        let repelling = node
            .spec
            .taints
            .iter()
            .filter(|taint| taint.effect != Effect::PreferNoSchedule);
        let passes: Vec<(&Taint, &Toleration)> = repelling
            .filter_map(|taint| Some((taint, self.rules.toleration_of(taint)?)))
            .collect();
        let selector = joined(
            self.workload
                .template
                .node_selector
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
            ", ",
        );
        let selects = match (selector.is_empty(), self.workload.template.node_terms()) {
            (false, _) => format!("the node has {selector}"),
            (true, Some(_)) => "its node affinity accepts the node".into(),
            (true, None) => "it has no node selector".into(),
        };
        if let Some(blocker) = self.rules.blockers(node).first() {
            Finding::new(
                reason,
                format!("it was there first, and stays although {blocker}"),
            )
            .with_fix("Delete the pod, or use a NoExecute taint.")
        } else if self.workload.template.node_name.is_some() {
            Finding::new(reason, "its nodeName names the node")
        } else if node.metadata.labels.get(OS).is_some_and(|os| os != "linux")
            && !selector.contains(OS)
        {
            Finding::new(reason, format!("{selects}, and nothing keeps it to Linux"))
                .with_fix(format!("Add:\n    nodeSelector: {{{OS}: linux}}"))
        } else if passes.is_empty() {
            Finding::new(reason, format!("{selects}, and no taint keeps it away"))
                .with_fix("Taint the node, or select a label that it lacks.")
        } else {
            let through = joined(
                passes
                    .iter()
                    .map(|(taint, toleration)| format!("{toleration} tolerates {taint}")),
                " and ",
            );
            Finding::new(reason, format!("{selects}, and {through}"))
                .with_fix("Narrow the tolerations to the taints of the nodes that it is meant for.")
        }
    }

    fn blocked(&self, blocker: &Blocker, node: &Node) -> Finding {
        let fix = match blocker {
            Blocker::Taint(taint) => self.toleration_fix(taint),
            Blocker::Selector { key, wanted, found } => {
                let own = node
                    .metadata
                    .labels
                    .keys()
                    .map(String::as_str)
                    .filter(|own| !self.is_selected_by_any(own));
                let close = nearest(key, own).filter(|_| found.is_none());
                let hint = close
                    .map(|close| format!(" The node has the similar label {close}."))
                    .unwrap_or_default();
                format!("Label the node {key}={wanted}, or change the nodeSelector.{hint}")
            }
            Blocker::NodeName(_) => "Remove nodeName.".into(),
            Blocker::Affinity(_) => "Change the node's labels, or the affinity.".into(),
        };
        self.with_first_link(
            Finding::new(reason_of(blocker), blocker.to_string()).with_fix(fix),
            blocker,
            node,
        )
    }

    fn is_selected_by_any(&self, key: &str) -> bool {
        self.observation
            .workloads
            .iter()
            .any(|workload| workload.template.node_selector.contains_key(key))
    }

    fn toleration_fix(&self, taint: &Taint) -> String {
        if taint.key == UNSCHEDULABLE {
            return "Uncordon the node.".into();
        }
        let (kind, namespace) = (self.workload.kind, &self.workload.meta.namespace);
        let siblings = self
            .observation
            .workloads
            .iter()
            .filter(|other| other.kind == kind && other.meta.namespace == *namespace);
        let tolerating = siblings
            .filter(|other| {
                other
                    .template
                    .tolerations
                    .iter()
                    .any(|own| own.tolerates(taint))
            })
            .count();
        let near_miss = self
            .workload
            .template
            .tolerations
            .iter()
            .find(|own| own.key == taint.key);
        let context = match (near_miss, tolerating) {
            (Some(own), _) => format!("Its toleration {own} does not fit. Use"),
            (None, 0) if taint.key == CONTROL_PLANE => {
                "If it belongs on the control plane, add".into()
            }
            (None, 0) => "Add".into(),
            (None, count) => {
                let verb = if count == 1 { "tolerates" } else { "tolerate" };
                format!(
                    "{} in {namespace} {verb} it. Add",
                    counted(count, &format!("other {}", kind.name()))
                )
            }
        };
        format!(
            "{context}:\n    tolerations: [{}]",
            Toleration::of_any_value(&taint.key, taint.effect)
        )
    }

    fn unschedulable(&self, pod: &Pod, node: &Node) -> Finding {
        if let Some(refusal) = pod.binding_refusal() {
            let cause = format!("the API server refuses to bind its pod: {refusal}");
            return Finding {
                fix: webhook_fix(refusal),
                ..Finding::new(Reason::AdmissionRefused, cause)
            };
        }
        let neighbours = unpreemptable(&pod.spec, self.neighbours.of(&node.metadata.name));
        let cause = if pod.has_ended() {
            format!(
                "the kubelet turned it away: {}: {}",
                pod.status.reason, pod.status.message
            )
        } else if !pod.spec.scheduling_gates.is_empty() {
            format!(
                "it waits at the scheduling gate {}",
                joined(
                    pod.spec.scheduling_gates.iter().map(|gate| &gate.name),
                    ", "
                )
            )
        } else if let Some(scheduler) = pod.spec.foreign_scheduler() {
            format!("it names the scheduler {scheduler}, which has not placed it")
        } else if let Some(shortage) = shortage(&pod.spec, node, &neighbours) {
            format!(
                "the scheduler refuses it: {shortage}{}",
                renamed(&shortage, node).unwrap_or_default()
            )
        } else {
            let message = pod
                .condition("PodScheduled")
                .map_or("", |condition| &condition.message);
            format!("the scheduler refuses it: {}", without_preemption(message))
        };
        Finding::new(Reason::Unschedulable, cause)
    }
}

fn webhook_fix(refusal: &str) -> Option<String> {
    let fix = "Give the webhook's Service a Ready pod, or leave these pods out of the webhook with a \
               namespaceSelector, or set its failurePolicy to Ignore.";
    refusal
        .contains("failed calling webhook")
        .then(|| fix.into())
}

/// Time-slicing and MIG offer the GPUs under another name.
fn renamed(shortage: &Shortage, node: &Node) -> Option<String> {
    let Shortage::Resource { name, .. } = shortage else {
        return None;
    };
    let offered = || {
        node.status
            .allocatable
            .iter()
            .filter(|(_, amount)| **amount > Default::default())
            .map(|(own, _)| own)
    };
    let (vendor, _) = name
        .split_once('/')
        .filter(|_| offered().all(|own| own != name))?;
    let others = joined(
        offered().filter(|own| own.split_once('/').is_some_and(|(own, _)| own == vendor)),
        ", ",
    );
    (!others.is_empty()).then(|| format!("; it offers {others}"))
}

/// The scheduler's message, without its account of why preemption would not help either.
pub fn without_preemption(message: &str) -> &str {
    let cut = [
        " no new claims to deallocate",
        " still not schedulable",
        " preemption: ",
    ]
    .iter()
    .filter_map(|tail| message.find(tail))
    .min();
    &message[..cut.unwrap_or(message.len())]
}

pub fn reason_of(blocker: &Blocker) -> Reason {
    match blocker {
        Blocker::Taint(_) => Reason::UntoleratedTaint,
        Blocker::Selector { .. } | Blocker::NodeName(_) => Reason::SelectorMismatch,
        Blocker::Affinity(_) => Reason::AffinityMismatch,
    }
}
