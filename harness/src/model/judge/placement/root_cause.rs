//! Traces a missing label, or a taint that should have been removed, back to the workload that was
//! supposed to set or remove it.
//!
//! For example, an operand waits for a label from the GPU Operator, which waits for a label from
//! Node Feature Discovery (NFD). If NFD does not tolerate the node's taint, the fix belongs in NFD.

use super::WorkloadPlacement;
use crate::k8s::objects::Node;
use crate::k8s::placement::Blocker;
use crate::model::gpu_operator::labels::has_nvidia_pci_device;
use crate::model::judge::programs::trace_label;
use crate::model::judge::{Culprit, Finding};
use crate::model::observation::{NFD_LABEL, PodEffects, Workload};
use crate::model::plan::Behaviour;

/// Prefixes of the labels that the GPU Operator puts on a node once NFD has found a GPU there.
const OPERATOR_LABEL_PREFIXES: [&str; 2] = ["nvidia.com/gpu.deploy.", "nvidia.com/gpu.present"];

/// How many dependencies to follow. The limit also ends a cycle of workloads that wait for each
/// other.
const MAX_DEPENDENCY_DEPTH: usize = 4;

impl WorkloadPlacement<'_> {
    /// Extends a finding about `blocker` with the first workload that would clear the blocker, but
    /// does not run on the node. That workload's fix replaces the finding's, as it is the one that
    /// helps. If there is no such workload, the finding is returned unchanged.
    pub fn with_root_cause(&self, finding: Finding, blocker: &Blocker, node: &Node) -> Finding {
        let observation = self.observation;
        let Some(plan) = observation.inventory.nodes.get(&node.metadata.name) else {
            return finding;
        };
        if self.dependency_depth >= MAX_DEPENDENCY_DEPTH {
            return finding;
        }

        for dependency in observation.known_workloads() {
            if dependency.id == self.workload.id {
                continue;
            }
            let effects = observation.template_effects(dependency, plan);
            let Some(action) = self.describe_unblocking_action(&effects, blocker, node) else {
                continue;
            };
            let Some(root_cause) = self.explain_inactive_dependency(dependency, &effects, node)
            else {
                continue;
            };

            let name = match effects.labeller {
                Some(labeller) => format!("{labeller} ({})", dependency.id),
                None => dependency.id.clone(),
            };
            let cause = format!(
                "{}; {name} would {action}, but {}",
                finding.cause, root_cause.cause
            );
            let fix = root_cause.attributed_fix(dependency);
            let mut involved = vec![dependency.id.clone()];
            involved.extend(root_cause.involved);
            return Finding {
                cause,
                fix,
                involved,
                culprit: root_cause.culprit,
                ..finding
            };
        }
        self.with_label_cause(finding, blocker, node)
    }

    /// Extends a finding with the rule or setting by which a running labeller leaves out a label.
    fn with_label_cause(&self, mut finding: Finding, blocker: &Blocker, node: &Node) -> Finding {
        let pods = self.pods_by_node.get(&node.metadata.name);
        let mut keys = self.unmet_keys(blocker, node);
        if keys.iter().any(|key| is_operator_label(key))
            && !has_nvidia_pci_device(&node.metadata.labels)
        {
            keys.push(NFD_LABEL);
        }
        for key in keys {
            if trace_label(self.observation, &mut finding, key, node, pods) {
                finding.culprit = None;
                break;
            }
        }
        finding
    }

    /// Returns the keys of the labels whose absence or value is the blocker.
    fn unmet_keys<'b>(&'b self, blocker: &'b Blocker, node: &Node) -> Vec<&'b str> {
        match blocker {
            Blocker::Selector { key, .. } => vec![key],
            Blocker::Affinity(_) => {
                let terms = self.workload.template.node_terms().unwrap_or_default();
                let requirements = terms.iter().flat_map(|term| &term.match_expressions);
                let unmet = requirements.filter(|own| !own.matches(&node.metadata.labels));
                unmet.map(|requirement| requirement.key.as_str()).collect()
            }
            Blocker::Taint(_) | Blocker::NodeName(_) => Vec::new(),
        }
    }

    /// Describes what a pod with these effects would do to clear the blocker, if anything.
    fn describe_unblocking_action(
        &self,
        effects: &PodEffects,
        blocker: &Blocker,
        node: &Node,
    ) -> Option<String> {
        match blocker {
            Blocker::Taint(taint) => {
                let mut edits = effects.removes_taints.iter();
                if edits.any(|edit| edit.removes(taint)) {
                    Some("remove that taint".into())
                } else {
                    None
                }
            }
            Blocker::Selector { .. } | Blocker::Affinity(_) => {
                self.describe_labelling(effects, &self.unmet_keys(blocker, node), node)
            }
            Blocker::NodeName(_) => None,
        }
    }

    /// Describes how a pod with these effects would get one of the needed labels onto the node,
    /// either directly or by way of the GPU Operator.
    fn describe_labelling(
        &self,
        effects: &PodEffects,
        needed_keys: &[&str],
        node: &Node,
    ) -> Option<String> {
        for &key in needed_keys {
            if effects.may_label(key) {
                return Some(format!("set {key}"));
            }
        }

        let unblocks_operator = needed_keys.iter().any(|key| is_operator_label(key))
            && effects.may_label(NFD_LABEL)
            && !has_nvidia_pci_device(&node.metadata.labels)
            && self.observation.workloads.iter().any(Workload::is_operand);
        if unblocks_operator {
            Some(format!("set {NFD_LABEL}, which the operator waits for"))
        } else {
            None
        }
    }

    /// Explains why a dependency does not do its work on the node. Returns `None` if it does, or if
    /// nothing keeps it away.
    fn explain_inactive_dependency(
        &self,
        dependency: &Workload,
        effects: &PodEffects,
        node: &Node,
    ) -> Option<RootCause> {
        let placement = self.for_dependency(dependency);
        if effects.behaviour == Behaviour::Fails && placement.rules.allows(node) {
            return Some(RootCause::new("its pod there fails"));
        }

        if !placement.has_pod_on(node) {
            let exclusion = placement.exclusion_causes(node).into_iter().next()?;
            return Some(RootCause {
                cause: exclusion.cause,
                fix: exclusion.fix,
                involved: exclusion.involved,
                culprit: exclusion.culprit,
            });
        }

        if effects.behaviour == Behaviour::HangsInInit {
            let cause = "its pod there never gets past its init containers";
            return Some(RootCause::new(cause));
        }
        let mut pods = placement.pods_on(node);
        if let Some(failure) = pods.find_map(|pod| self.observation.start_failure(pod)) {
            return Some(RootCause {
                cause: format!("its pod there can't start: {}", failure.describe()),
                fix: Some(failure.fix),
                involved: vec![],
                culprit: None,
            });
        }
        if effects.needs_nfd_master && !self.observation.is_nfd_labelling() {
            return Some(self.explain_idle_nfd_master());
        }
        None
    }

    fn explain_idle_nfd_master(&self) -> RootCause {
        let Some(master) = self.observation.nfd_master() else {
            return RootCause::new("the scenario lacks NFD's master, which writes the labels");
        };
        let causes = self.for_dependency(master).explain_not_running();
        let first = causes.first();
        RootCause {
            cause: format!(
                "NFD's master ({}), which writes the labels, does not run: {}",
                master.id,
                first.map_or("it has no Ready pod", |finding| &finding.cause)
            ),
            fix: first
                .and_then(|finding| finding.fix.as_ref())
                .map(|fix| format!("The fix belongs in {}. {fix}", master.id)),
            involved: vec![master.id.clone()],
            culprit: first.and_then(|finding| finding.culprit.clone()),
        }
    }
}

/// Why a dependency does not do its work on a node.
struct RootCause {
    cause: String,
    fix: Option<String>,
    /// The workloads that the dependency in turn waits for.
    involved: Vec<String>,
    culprit: Option<Box<Culprit>>,
}

impl RootCause {
    fn new(cause: &str) -> Self {
        Self {
            cause: cause.into(),
            fix: None,
            involved: vec![],
            culprit: None,
        }
    }

    /// The fix, with the name of the workload that it belongs in.
    fn attributed_fix(&self, dependency: &Workload) -> Option<String> {
        let fix = self.fix.as_ref()?;
        if self.involved.is_empty() {
            Some(format!("The fix belongs in {}. {fix}", dependency.id))
        } else {
            // The fix is for a workload further down the chain, and already names it.
            Some(fix.clone())
        }
    }
}

fn is_operator_label(key: &str) -> bool {
    OPERATOR_LABEL_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix))
}
