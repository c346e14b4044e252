//! The placement model: which of a pod's selector, affinity and tolerations keep it off a node.
//!
//! It explains what Kubernetes did and tells when to stop waiting. It never places anything.

use std::fmt;

use super::objects::{Kind, Node};
use super::pod::{NodeTerm, PodSpec};
use super::taint::{Effect, Taint, Toleration, UNSCHEDULABLE};
use crate::util::text::joined;

/// One thing that keeps a pod off a node.
#[derive(Debug, Clone, PartialEq)]
pub enum Blocker {
    Taint(Taint),
    Selector {
        key: String,
        wanted: String,
        found: Option<String>,
    },
    /// The pod names another node.
    NodeName(String),
    /// What each term of the node affinity lacks.
    Affinity(Vec<String>),
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "it does not tolerate {taint}"),
            Self::Selector {
                key,
                wanted,
                found: None,
            } => {
                write!(
                    f,
                    "it selects {key}={wanted}, and the node has no such label"
                )
            }
            Self::Selector {
                key,
                wanted,
                found: Some(found),
            } => {
                write!(
                    f,
                    "it selects {key}={wanted}, and the node has {key}={found}"
                )
            }
            Self::NodeName(name) => write!(f, "its nodeName is {name}"),
            Self::Affinity(terms) => write!(f, "its node affinity needs {}", terms.join("; or ")),
        }
    }
}

/// A pod's demands on a node, with the tolerations that Kubernetes adds to them.
pub struct PlacementRules<'a> {
    spec: &'a PodSpec,
    added: Vec<Toleration>,
    /// A pod that names its node never meets the scheduler, so `NoSchedule` does not stop it.
    skips_scheduler: bool,
}

impl<'a> PlacementRules<'a> {
    /// The rules of a pod that exists, to which nothing more will be added.
    pub fn of_pod(spec: &'a PodSpec) -> Self {
        Self {
            spec,
            added: vec![],
            skips_scheduler: spec.node_name.is_some(),
        }
    }

    /// The rules of the pods that a workload of this kind makes from `spec`.
    pub fn of_template(kind: Kind, spec: &'a PodSpec) -> Self {
        let condition = |name: &str, effect| {
            Toleration::of_any_value(&format!("node.kubernetes.io/{name}"), effect)
        };
        let mut added = vec![
            condition("not-ready", Effect::NoExecute),
            condition("unreachable", Effect::NoExecute),
        ];
        if kind != Kind::DaemonSet {
            return Self {
                added,
                ..Self::of_pod(spec)
            };
        }
        let names = [
            "disk-pressure",
            "memory-pressure",
            "pid-pressure",
            "unschedulable",
        ];
        let names = names
            .into_iter()
            .chain(spec.host_network.then_some("network-unavailable"));
        added.extend(names.map(|name| condition(name, Effect::NoSchedule)));
        Self {
            spec,
            added,
            skips_scheduler: false,
        }
    }

    /// Adds the tolerations that admission gave to a pod made from the same template.
    pub fn admitted_as(mut self, pod: &PodSpec) -> Self {
        self.added.extend(pod.tolerations.iter().cloned());
        self
    }

    pub fn blockers(&self, node: &Node) -> Vec<Blocker> {
        let taints = self.untolerated(node).into_iter().map(Blocker::Taint);
        self.mismatches(node).into_iter().chain(taints).collect()
    }

    /// Whether selector, affinity and taints all allow the node.
    pub fn allows(&self, node: &Node) -> bool {
        self.selects(node) && self.untolerated(node).is_empty()
    }

    /// Whether the selector and affinity accept the node, whatever its taints.
    pub fn selects(&self, node: &Node) -> bool {
        let labels = &node.metadata.labels;
        self.spec
            .node_name
            .as_ref()
            .is_none_or(|name| *name == node.metadata.name)
            && self
                .spec
                .node_selector
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .spec
                .node_terms()
                .is_none_or(|terms| terms.iter().any(|term| accepts(term, node)))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.toleration_of(taint).is_some()
    }

    pub fn toleration_of(&self, taint: &Taint) -> Option<&Toleration> {
        self.spec
            .tolerations
            .iter()
            .chain(&self.added)
            .find(|toleration| toleration.tolerates(taint))
    }

    /// Whether a taint evicts a pod that is already on the node, in less than `seconds`.
    pub fn is_evicted_from(&self, node: &Node, seconds: i64) -> bool {
        let mut evicting = node
            .spec
            .taints
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute);
        evicting.any(|taint| {
            let toleration = self.toleration_of(taint);
            toleration.is_none_or(|toleration| {
                toleration
                    .toleration_seconds
                    .is_some_and(|grace| grace < seconds.max(1))
            })
        })
    }

    fn untolerated(&self, node: &Node) -> Vec<Taint> {
        // The scheduler honours a cordon even before its taint is set.
        let cordon = node
            .spec
            .unschedulable
            .then(|| Taint::no_schedule(UNSCHEDULABLE));
        let cordon = cordon.filter(|taint| !node.spec.taints.contains(taint));
        let repels = |taint: &&Taint| match taint.effect {
            Effect::NoExecute => true,
            Effect::NoSchedule => !self.skips_scheduler,
            Effect::PreferNoSchedule => false,
        };
        node.spec
            .taints
            .iter()
            .chain(&cordon)
            .filter(repels)
            .filter(|taint| !self.tolerates(taint))
            .cloned()
            .collect()
    }

    fn mismatches(&self, node: &Node) -> Vec<Blocker> {
        let elsewhere = self
            .spec
            .node_name
            .clone()
            .filter(|name| *name != node.metadata.name);
        let mut blockers: Vec<Blocker> = elsewhere.map(Blocker::NodeName).into_iter().collect();
        for (key, wanted) in &self.spec.node_selector {
            let found = node.metadata.labels.get(key);
            if found != Some(wanted) {
                blockers.push(Blocker::Selector {
                    key: key.clone(),
                    wanted: wanted.clone(),
                    found: found.cloned(),
                });
            }
        }
        if let Some(terms) = self.spec.node_terms()
            && !terms.iter().any(|term| accepts(term, node))
        {
            blockers.push(Blocker::Affinity(
                terms.iter().map(|term| lacks(term, node)).collect(),
            ));
        }
        blockers
    }
}

fn accepts(term: &NodeTerm, node: &Node) -> bool {
    let is_empty = term.match_expressions.is_empty() && term.match_fields.is_empty();
    !is_empty
        && term
            .match_expressions
            .iter()
            .all(|requirement| requirement.holds_in(&node.metadata.labels))
        && term
            .match_fields
            .iter()
            .all(|requirement| requirement.holds_for(Some(&node.metadata.name)))
}

fn lacks(term: &NodeTerm, node: &Node) -> String {
    let labels = &node.metadata.labels;
    let on_labels = term
        .match_expressions
        .iter()
        .filter(|requirement| !requirement.holds_in(labels));
    let on_labels = on_labels.map(|requirement| match labels.get(&requirement.key) {
        Some(found) => format!("{requirement} (the node has \"{found}\")"),
        None => format!("{requirement} (the node has no such label)"),
    });
    let on_name = term
        .match_fields
        .iter()
        .filter(|requirement| !requirement.holds_for(Some(&node.metadata.name)));
    let unmet = joined(on_labels.chain(on_name.map(ToString::to_string)), " and ");
    if unmet.is_empty() {
        "an empty term, which no node matches".into()
    } else {
        unmet
    }
}
