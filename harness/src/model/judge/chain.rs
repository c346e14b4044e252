//! Follows a missing label, or a taint that should have lifted, back to the workload that was to see to it.

use super::Finding;
use super::causes::Subject;
use crate::k8s::objects::Node;
use crate::k8s::placement::Blocker;
use crate::model::observation::{NFD_LABEL, PodEffects, Workload};
use crate::model::plan::Behaviour;

/// The labels that the GPU Operator puts on a node once NFD has found a GPU there.
const OPERATOR_LABELS: [&str; 2] = ["nvidia.com/gpu.deploy.", "nvidia.com/gpu.present"];
const MAX_LINKS: usize = 4;

impl Subject<'_> {
    /// Adds to a finding the link that broke before it, whose fix is the one that helps.
    pub(super) fn with_first_link(
        &self,
        finding: Finding,
        blocker: &Blocker,
        node: &Node,
    ) -> Finding {
        let Some(plan) = self.observation.inventory.nodes.get(&node.metadata.name) else {
            return finding;
        };
        let others = self
            .observation
            .workloads
            .iter()
            .filter(|other| other.id != self.workload.id && self.depth < MAX_LINKS);
        let links = others.filter_map(|other| {
            let conduct = self
                .observation
                .pod_effects(&other.template, Some(other), plan);
            let (role, (why, first)) = (
                self.role(&conduct, blocker, node)?,
                self.why_idle(other, &conduct, node)?,
            );
            let who = conduct
                .labeller
                .map_or(other.id.clone(), |name| format!("{name} ({})", other.id));
            Some(Finding {
                cause: format!("{}; {who} would {role}, but {why}", finding.cause),
                fix: first.as_ref().and_then(|first| match &first.involved[..] {
                    [] => first
                        .fix
                        .as_ref()
                        .map(|fix| format!("The fix belongs in {}. {fix}", other.id)),
                    _ => first.fix.clone(),
                }),
                involved: [other.id.clone()]
                    .into_iter()
                    .chain(first.into_iter().flat_map(|first| first.involved))
                    .collect(),
                ..finding.clone()
            })
        });
        links.take(1).last().unwrap_or(finding)
    }

    /// What another workload would do about the blocker, if it would do anything.
    fn role(&self, conduct: &PodEffects, blocker: &Blocker, node: &Node) -> Option<String> {
        let wanted: Vec<&String> = match blocker {
            Blocker::Taint(taint) => {
                return conduct
                    .removes_taints
                    .iter()
                    .any(|edit| edit.removes(taint))
                    .then(|| "remove that taint".into());
            }
            Blocker::Selector { key, .. } => vec![key],
            Blocker::Affinity(_) => {
                let required = self
                    .workload
                    .template
                    .node_terms()?
                    .iter()
                    .flat_map(|term| &term.match_expressions);
                required
                    .filter(|own| !own.holds_in(&node.metadata.labels))
                    .map(|own| &own.key)
                    .collect()
            }
            Blocker::NodeName(_) => vec![],
        };
        let is_the_operators =
            |key: &&String| OPERATOR_LABELS.iter().any(|start| key.starts_with(start));
        let follows_nfd = self.observation.workloads.iter().any(Workload::is_operand)
            && wanted.iter().any(is_the_operators)
            && conduct.labels.contains_key(NFD_LABEL)
            && !node.metadata.labels.contains_key(NFD_LABEL);
        match wanted.iter().find(|key| conduct.labels.contains_key(**key)) {
            Some(key) => Some(format!("set {key}")),
            None => follows_nfd.then(|| format!("set {NFD_LABEL}, which the operator waits for")),
        }
    }

    /// Why a workload does not work on the node, with what keeps it away if something does.
    fn why_idle(
        &self,
        other: &Workload,
        conduct: &PodEffects,
        node: &Node,
    ) -> Option<(String, Option<Finding>)> {
        let subject = self.next_link(other);
        match (subject.is_on(node), conduct.behaviour) {
            (_, Behaviour::Fails) if subject.rules.allows(node) => {
                Some(("its pod there fails".into(), None))
            }
            (true, Behaviour::HangsInInit) => Some((
                "its pod there never gets past its init containers".into(),
                None,
            )),
            (true, _) => None,
            (false, _) => subject
                .keeping_away(node)
                .into_iter()
                .next()
                .map(|first| (first.cause.clone(), Some(first))),
        }
    }
}
