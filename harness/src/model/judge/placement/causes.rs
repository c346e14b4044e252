//! Explains why a workload is, or is not, on a node, and suggests what would change that.
//!
//! The findings name neither the workload nor the node. The checks that use them add both.

use super::fixes::{describes_machine, suggest_refusal_fix};
use super::waiting::describe_shortage;
use super::{WorkloadPlacement, blocker_reason};
use crate::k8s::labels::{CONTROL_PLANE, OS_LABEL};
use crate::k8s::objects::Node;
use crate::k8s::placement::Blocker;
use crate::k8s::pod::NodeSelectorTerm;
use crate::k8s::taint::{Effect, Taint, Toleration, UNSCHEDULABLE};
use crate::model::gpu_operator::DRIVER_RESOURCE_LABEL;
use crate::model::judge::{Culprit, Finding, PodField};
use crate::model::plan::Reason;
use crate::util::text::{counted, joined, nearest};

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

        if let Some(pod) = obstacles.waiting_pod {
            return vec![self.explain_waiting_pod(pod, node)];
        }
        let explain_request = || {
            let shortage = self.find_excess_request(node)?;
            let cause = describe_shortage(&shortage, node);
            Some(Finding::new(Reason::Unschedulable, cause))
        };
        let cause = self
            .explain_refusal()
            .or_else(|| self.explain_hold())
            .or_else(explain_request);
        cause.into_iter().collect()
    }

    /// Explains why the API server refuses to create the workload's pods, if it does.
    pub fn explain_refusal(&self) -> Option<Finding> {
        let refusal = self.workload.refusal.as_ref()?;
        let cause = format!("the API server refuses its pods: {refusal}");
        Some(Finding {
            fix: suggest_refusal_fix(refusal, &self.workload.meta.namespace),
            culprit: Culprit::for_refusal(&self.workload.id, refusal),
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

        let template = self.rules.spec();
        if self.workload.template.node_name.is_some() {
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
        let fix = "Narrow the tolerations to the taints of the nodes that it is meant for.";
        Finding {
            culprit: Some(Culprit::new(
                &self.workload.id,
                PodField::Tolerations,
                tolerated.join(" and "),
            )),
            ..Finding::new(reason, cause).with_fix(fix)
        }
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
                let mut fix = self.suggest_selector_fix(key, wanted);
                if found.is_none()
                    && let Some(similar) = self.find_similar_label(key, node)
                {
                    fix += &format!(" The node has the similar label {similar}.");
                }
                fix
            }
            Blocker::NodeName(_) => "Remove nodeName.".into(),
            Blocker::Affinity(_) => self.suggest_affinity_fix(node).into(),
        };

        let finding = Finding {
            culprit: Culprit::for_blocker(&self.workload.id, blocker),
            ..Finding::new(blocker_reason(blocker), blocker.to_string()).with_fix(fix)
        };
        self.with_root_cause(finding, blocker, node)
    }

    /// Finds the node label that `key` may be a misspelling of. A label that some workload selects
    /// has a purpose of its own, so it is not a candidate.
    fn find_similar_label<'n>(&self, key: &str, node: &'n Node) -> Option<&'n str> {
        let labels = node.metadata.labels.keys().map(String::as_str);
        let candidates = labels.filter(|label| !self.observation.is_in_a_node_selector(label));
        nearest(key, candidates)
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
        } else if self
            .workload
            .meta
            .labels
            .contains_key(DRIVER_RESOURCE_LABEL)
        {
            "It has only the tolerations of its NVIDIADriver, and not daemonsets.tolerations. Add there".into()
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

    fn suggest_affinity_fix(&self, node: &Node) -> &'static str {
        let can_be_met = |term: &NodeSelectorTerm| {
            let mut requirements = term.match_expressions.iter();
            term.match_fields.is_empty()
                && requirements.all(|requirement| {
                    requirement.matches(&node.metadata.labels)
                        || !describes_machine(&requirement.key)
                })
        };
        let terms = self.rules.spec().node_terms().unwrap_or_default();
        if terms.iter().any(can_be_met) {
            "Change the node's labels, or the affinity."
        } else {
            "Change the affinity, or add a node that it accepts."
        }
    }

    fn suggest_selector_fix(&self, key: &str, wanted: &str) -> String {
        // Only admission can have added what the template lacks.
        let source = if self.workload.template.node_selector.contains_key(key) {
            "the nodeSelector"
        } else {
            "the nodeSelector that admission adds, as from its RuntimeClass"
        };
        if describes_machine(key) {
            format!("Change {source}, or add a node that has {key}={wanted}.")
        } else {
            format!("Label the node {key}={wanted}, or change {source}.")
        }
    }
}
