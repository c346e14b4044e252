//! Works out which of a pod's selector, affinity and tolerations keep it off a node.
//!
//! This model explains what Kubernetes did, and tells Landfall when to stop waiting. It never
//! places a pod itself.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use super::labels::Labels;
use super::objects::{Kind, Node};
use super::pod::{NodeSelectorTerm, PodSpec};
use super::taint::{Effect, Taint, Toleration, UNSCHEDULABLE};

/// The `NoExecute` taints that Kubernetes makes every pod tolerate.
const DEFAULT_TOLERATED_TAINTS: [&str; 2] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
];
/// The `NoSchedule` taints that the DaemonSet controller makes its pods tolerate.
const DAEMON_SET_TOLERATED_TAINTS: [&str; 4] = [
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    UNSCHEDULABLE,
];
/// A DaemonSet's pods also tolerate this taint if they use the host's network.
const NETWORK_UNAVAILABLE: &str = "node.kubernetes.io/network-unavailable";

/// One thing that keeps a pod off a node.
#[derive(Debug, Clone, PartialEq)]
pub enum Blocker {
    /// The pod does not tolerate this taint.
    Taint(Taint),
    /// The node does not match this entry of the pod's `nodeSelector`.
    Selector {
        key: String,
        wanted: String,
        /// The node's value for the label, if it has the label.
        found: Option<String>,
    },
    /// The pod's `nodeName` is that of another node.
    NodeName(String),
    /// The node matches no term of the node affinity. Each string says what one term requires.
    Affinity(Vec<String>),
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint(taint) => write!(f, "it does not tolerate {taint}"),
            Self::Selector { key, wanted, found } => {
                write!(f, "it selects {key}={wanted}, and the node has ")?;
                match found {
                    Some(found) => write!(f, "{key}={found}"),
                    None => f.write_str("no such label"),
                }
            }
            Self::NodeName(name) => write!(f, "its nodeName is {name}"),
            Self::Affinity(terms) => write!(f, "its node affinity needs {}", terms.join("; or ")),
        }
    }
}

/// What a pod requires of a node, including the tolerations that Kubernetes adds to the pod.
pub struct PlacementRules<'a> {
    spec: &'a PodSpec,
    /// The node that the pod asks for by name. In `spec`, it may be the scheduler's choice instead.
    node_name: Option<&'a String>,
    /// The tolerations that the pod will have, although `spec` does not list them.
    added_tolerations: Vec<Toleration>,
    /// A pod that names its node bypasses the scheduler, so `NoSchedule` taints do not stop it.
    skips_scheduler: bool,
}

impl<'a> PlacementRules<'a> {
    /// Returns the rules for a pod that exists, whose `spec` already has all its tolerations.
    pub fn for_pod(spec: &'a PodSpec) -> Self {
        Self {
            spec,
            node_name: spec.node_name.as_ref(),
            added_tolerations: vec![],
            skips_scheduler: spec.node_name.is_some(),
        }
    }

    /// Returns the rules for the pods that a workload of this kind creates from `spec`.
    pub fn for_template(kind: Kind, spec: &'a PodSpec) -> Self {
        let mut rules = Self::for_pod(spec);
        for key in DEFAULT_TOLERATED_TAINTS {
            rules.add_toleration(key, Effect::NoExecute);
        }

        if kind == Kind::DaemonSet {
            // The DaemonSet controller honours `NoSchedule` even if the template names a node.
            rules.skips_scheduler = false;
            for key in DAEMON_SET_TOLERATED_TAINTS {
                rules.add_toleration(key, Effect::NoSchedule);
            }
            if spec.host_network {
                rules.add_toleration(NETWORK_UNAVAILABLE, Effect::NoSchedule);
            }
        }
        rules
    }

    fn add_toleration(&mut self, key: &str, effect: Effect) {
        let toleration = Toleration::for_any_value(key, effect);
        self.added_tolerations.push(toleration);
    }

    /// Takes the selector, affinity and tolerations from `pod`, which is what admission has made of
    /// the same template.
    pub fn with_admitted_spec(self, pod: &'a PodSpec) -> Self {
        Self { spec: pod, ..self }
    }

    /// The spec that the rules come from.
    pub fn spec(&self) -> &'a PodSpec {
        self.spec
    }

    /// The terms of the required node affinity, if there is one.
    pub fn node_terms(&self) -> Option<&'a [NodeSelectorTerm]> {
        self.spec.node_terms()
    }

    /// Lists everything that keeps the pod off `node`, with the taints last.
    pub fn blockers(&self, node: &Node) -> Vec<Blocker> {
        let mut blockers = self.selection_blockers(node);
        for taint in self.untolerated_taints(node) {
            blockers.push(Blocker::Taint(taint));
        }
        blockers
    }

    /// Whether the pod selects `node` and tolerates its taints.
    pub fn allows(&self, node: &Node) -> bool {
        self.selects(node) && self.tolerates_taints_of(node)
    }

    pub fn tolerates_taints_of(&self, node: &Node) -> bool {
        self.untolerated_taints(node).is_empty()
    }

    /// Whether `node` matches the pod's `nodeName`, selector and affinity, whatever its taints.
    pub fn selects(&self, node: &Node) -> bool {
        self.matches_node_name(node)
            && self.matches_node_selector(node)
            && self.matches_node_affinity(node)
    }

    /// Whether a DaemonSet's controller leaves a pod that is already on `node`.
    pub fn lets_stay(&self, node: &Node) -> bool {
        self.selects(node) && !self.is_evicted_from(node, 0)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.find_toleration(taint).is_some()
    }

    /// Returns the first toleration that matches `taint`. The pod's own come before added ones.
    pub fn find_toleration(&self, taint: &Taint) -> Option<&Toleration> {
        self.spec
            .tolerations
            .iter()
            .chain(&self.added_tolerations)
            .find(|toleration| toleration.tolerates(taint))
    }

    /// Whether a taint evicts a pod that is already on `node`, either at once or in less than
    /// `seconds`.
    pub fn is_evicted_from(&self, node: &Node, seconds: i64) -> bool {
        node.spec
            .taints
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute)
            .filter_map(|taint| self.seconds_until_eviction(taint))
            .any(|delay| delay < seconds.max(1))
    }

    /// Returns how long the pod may stay despite a `NoExecute` taint. `None` means forever.
    fn seconds_until_eviction(&self, taint: &Taint) -> Option<i64> {
        match self.find_toleration(taint) {
            Some(toleration) => toleration.toleration_seconds,
            None => Some(0),
        }
    }

    fn untolerated_taints(&self, node: &Node) -> Vec<Taint> {
        let pending_cordon = pending_cordon_taint(node);
        node.spec
            .taints
            .iter()
            .chain(&pending_cordon)
            .filter(|taint| self.needs_toleration(taint) && !self.tolerates(taint))
            .cloned()
            .collect()
    }

    fn needs_toleration(&self, taint: &Taint) -> bool {
        match taint.effect {
            Effect::NoExecute => true,
            Effect::NoSchedule => !self.skips_scheduler,
            Effect::PreferNoSchedule => false,
        }
    }

    fn matches_node_name(&self, node: &Node) -> bool {
        self.node_name
            .is_none_or(|name| *name == node.metadata.name)
    }

    fn matches_node_selector(&self, node: &Node) -> bool {
        self.spec
            .node_selector
            .iter()
            .all(|(key, value)| node.metadata.labels.get(key) == Some(value))
    }

    fn matches_node_affinity(&self, node: &Node) -> bool {
        self.spec
            .node_terms()
            .is_none_or(|terms| terms.iter().any(|term| matches_term(term, node)))
    }

    /// Lists the reasons why [`Self::selects`] is false.
    fn selection_blockers(&self, node: &Node) -> Vec<Blocker> {
        let mut blockers = vec![];

        if let Some(name) = self.node_name
            && *name != node.metadata.name
        {
            blockers.push(Blocker::NodeName(name.clone()));
        }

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
            && !self.matches_node_affinity(node)
        {
            let descriptions = terms.iter().map(|term| describe_unmet_term(term, node));
            blockers.push(Blocker::Affinity(descriptions.collect()));
        }

        blockers
    }
}

/// Remembers a result for each distinct [`PlacementRules`]. A fleet has thousands of workloads but
/// few distinct rules, so work on every node is done once for all workloads that share them.
pub struct RulesCache<'a, T>(HashMap<RulesKey<'a>, Rc<T>>);

/// Everything that [`PlacementRules`] compares with a node.
#[derive(PartialEq, Eq, Hash)]
struct RulesKey<'a> {
    node_name: Option<&'a String>,
    node_selector: &'a Labels,
    node_terms: Option<&'a [NodeSelectorTerm]>,
    tolerations: &'a [Toleration],
    added_tolerations: Vec<Toleration>,
    skips_scheduler: bool,
}

impl<'a, T> RulesCache<'a, T> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    /// `compute` must depend on nothing of a workload but `rules`, and not on [`PlacementRules::spec`].
    pub fn get(&mut self, rules: &PlacementRules<'a>, compute: impl FnOnce() -> T) -> Rc<T> {
        let key = RulesKey {
            node_name: rules.node_name,
            node_selector: &rules.spec.node_selector,
            node_terms: rules.spec.node_terms(),
            tolerations: &rules.spec.tolerations,
            added_tolerations: rules.added_tolerations.clone(),
            skips_scheduler: rules.skips_scheduler,
        };
        let result = self.0.entry(key).or_insert_with(|| Rc::new(compute()));
        result.clone()
    }
}

/// Returns the taint that a cordoned node is about to get, if it does not have it yet. The
/// scheduler honours a cordon even before the taint is set.
fn pending_cordon_taint(node: &Node) -> Option<Taint> {
    if !node.spec.unschedulable {
        return None;
    }
    let taint = Taint::no_schedule(UNSCHEDULABLE);
    if node.spec.taints.contains(&taint) {
        None
    } else {
        Some(taint)
    }
}

fn matches_term(term: &NodeSelectorTerm, node: &Node) -> bool {
    // In Kubernetes, an empty term matches no node.
    if term.match_expressions.is_empty() && term.match_fields.is_empty() {
        return false;
    }

    let matches_labels = term
        .match_expressions
        .iter()
        .all(|requirement| requirement.matches(&node.metadata.labels));
    let matches_name = term
        .match_fields
        .iter()
        .all(|requirement| requirement.matches_value(Some(&node.metadata.name)));
    matches_labels && matches_name
}

/// Describes the requirements that `node` fails, for a term that it does not match.
fn describe_unmet_term(term: &NodeSelectorTerm, node: &Node) -> String {
    let labels = &node.metadata.labels;
    let mut unmet = vec![];

    for requirement in &term.match_expressions {
        if requirement.matches(labels) {
            continue;
        }
        let wanted = requirement.abbreviated();
        unmet.push(match labels.get(&requirement.key) {
            Some(found) => format!("{wanted} (the node has \"{found}\")"),
            None => format!("{wanted} (the node has no such label)"),
        });
    }
    for requirement in &term.match_fields {
        if !requirement.matches_value(Some(&node.metadata.name)) {
            unmet.push(requirement.to_string());
        }
    }

    let description = unmet.join(" and ");
    if description.is_empty() {
        "an empty term, which no node matches".into()
    } else {
        description
    }
}

/// Names what a pod asks of the scheduler besides its [`PlacementRules`] and its resources.
pub fn unmodelled_constraints(spec: &PodSpec) -> Vec<&'static str> {
    let affinity = &spec.affinity;
    let is_spread = !spec.topology_spread_constraints.is_empty();
    let mut volumes = spec.volumes.iter();
    let has_volume_claim = volumes.any(|volume| volume.claim_name("").is_some());
    [
        (affinity.pod_affinity.is_some(), "pod affinity"),
        (affinity.pod_anti_affinity.is_some(), "pod anti-affinity"),
        (is_spread, "topology spread"),
        (!spec.resource_claims.is_empty(), "ResourceClaims"),
        (has_volume_claim, "volumes"),
    ]
    .into_iter()
    .filter_map(|(is_used, name)| is_used.then_some(name))
    .collect()
}
