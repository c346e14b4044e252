//! Resolves a scenario's node sets and workload sets to the nodes and workloads of a cluster.
//!
//! A name that matches nothing is an error. Otherwise a misspelt name would let a check pass
//! without checking anything.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use super::{Observation, Workload};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::Node;
use crate::k8s::placement::{PlacementRules, RulesCache};
use crate::model::plan::{NodeItem, NodeSet, Reason, WorkloadItem, WorkloadSet};
use crate::util::text::{abbreviated_list, nearest};

/// An item of a set that matches nothing, or a set that ends up empty.
#[derive(Debug, Clone)]
pub struct Unmatched {
    pub reason: Reason,
    /// The item or set, as it is written in the scenario.
    pub name: String,
    pub message: String,
}

impl Unmatched {
    fn for_empty_set(reason: Reason, set: &impl Display, noun: &str) -> Self {
        Self {
            reason,
            name: set.to_string(),
            message: format!("no {noun} is left of {set}"),
        }
    }
}

/// The members of a set, or the reasons why the set can't be used.
pub type Selection<T> = Result<Vec<T>, Vec<Unmatched>>;

impl Observation {
    /// Returns the nodes in a set. Fails if an item matches no node, or if the set is empty.
    pub fn nodes_in(&self, set: &NodeSet) -> Selection<&Node> {
        self.ensure_node_items_match(set.items(), &[])?;

        let nodes = self.select_nodes(set, None);
        if nodes.is_empty() {
            let error = Unmatched::for_empty_set(Reason::EmptyNodeSet, set, "node");
            return Err(vec![error]);
        }
        Ok(nodes)
    }

    /// Counts the nodes in a set. The set may be empty, but a misspelt name is still an error.
    pub fn count_nodes(&self, set: &NodeSet) -> Result<usize, Vec<Unmatched>> {
        let undeclared_names = set
            .items()
            .filter(|item| matches!(item, NodeItem::Name(name) if !self.is_declared(name)));
        self.ensure_node_items_match(undeclared_names, &[])?;

        Ok(self.select_nodes(set, None).len())
    }

    /// Returns the nodes in a set for each of `workloads`, in the same order.
    ///
    /// The lists differ only if the set uses `selected`. Some of them may be empty, but not all.
    pub fn nodes_for(&self, set: &NodeSet, workloads: &[&Workload]) -> Selection<Rc<Vec<&Node>>> {
        self.ensure_node_items_match(set.items(), workloads)?;

        let nodes_per_workload = if set.items().any(|item| *item == NodeItem::Selected) {
            let mut cache = RulesCache::new();
            let rules = workloads.iter().map(|workload| workload.rules());
            rules
                .map(|rules| cache.get(&rules, || self.select_nodes(set, Some(&rules))))
                .collect()
        } else {
            let nodes = Rc::new(self.select_nodes(set, None));
            vec![nodes; workloads.len()]
        };
        if nodes_per_workload.iter().all(|nodes| nodes.is_empty()) {
            let error = Unmatched::for_empty_set(Reason::EmptyNodeSet, set, "node");
            return Err(vec![error]);
        }
        Ok(nodes_per_workload)
    }

    /// Returns the workloads in a set. Fails if an item matches none, or if the set is empty.
    pub fn workloads_in(&self, set: &WorkloadSet) -> Selection<&Workload> {
        self.ensure_workload_items_match(set)?;

        let workloads: Vec<&Workload> = self
            .workloads
            .iter()
            .filter(|workload| workload.is_in(set))
            .collect();
        if workloads.is_empty() {
            let error = Unmatched::for_empty_set(Reason::NoSuchWorkload, set, "workload");
            return Err(vec![error]);
        }
        Ok(workloads)
    }

    /// Returns whether `name` is the node's name, its group's name, or a keyword that covers it.
    pub fn node_has_name(&self, node: &Node, name: &str) -> bool {
        let node_name = &node.metadata.name;
        let is_control_plane = node.metadata.labels.contains_key(CONTROL_PLANE);
        let matches_keyword = match name {
            "all" => true,
            "workers" => !is_control_plane,
            "control-plane" => is_control_plane,
            "gpu" => {
                let plan = self.inventory.nodes.get(node_name);
                plan.is_some_and(|plan| plan.gpus > 0)
            }
            _ => false,
        };
        matches_keyword || node_name == name || self.group_of(node_name) == name
    }

    /// Returns whether `name` is a keyword, or a node or group that the case has had at any time.
    fn is_declared(&self, name: &str) -> bool {
        let mut plans = self.inventory.nodes.values();
        NodeItem::KEYWORDS.contains(&name)
            || plans.any(|plan| plan.group == name || plan.name == name)
    }

    /// Returns the nodes in a set. `rules` are those of the workload that `selected` refers to.
    fn select_nodes(&self, set: &NodeSet, rules: Option<&PlacementRules<'_>>) -> Vec<&Node> {
        let matches_any = |node: &Node, items: &[NodeItem]| {
            items
                .iter()
                .any(|item| self.node_matches(node, item, rules))
        };
        self.objects
            .nodes
            .values()
            .map(Arc::as_ref)
            .filter(|node| matches_any(node, &set.of) && !matches_any(node, &set.except))
            .collect()
    }

    fn node_matches(
        &self,
        node: &Node,
        item: &NodeItem,
        rules: Option<&PlacementRules<'_>>,
    ) -> bool {
        match item {
            NodeItem::Name(name) => self.node_has_name(node, name),
            NodeItem::Selector(selector) => selector.matches(&node.metadata.labels),
            NodeItem::Selected => rules.is_some_and(|rules| rules.selects(node)),
        }
    }

    fn any_node_matches(&self, item: &NodeItem, rules: Option<&PlacementRules<'_>>) -> bool {
        self.objects
            .nodes
            .values()
            .any(|node| self.node_matches(node, item, rules))
    }

    /// Fails with every item that matches no node. For `selected`, it is enough that one of
    /// `workloads` selects a node.
    fn ensure_node_items_match<'a>(
        &self,
        items: impl Iterator<Item = &'a NodeItem>,
        workloads: &[&Workload],
    ) -> Result<(), Vec<Unmatched>> {
        let mut unmatched = Vec::new();
        for item in items {
            let has_match = match item {
                NodeItem::Selected => workloads
                    .iter()
                    .any(|workload| self.any_node_matches(item, Some(&workload.rules()))),
                NodeItem::Name(_) | NodeItem::Selector(_) => self.any_node_matches(item, None),
            };
            if !has_match {
                unmatched.push(Unmatched {
                    reason: Reason::EmptyNodeSet,
                    name: item.to_string(),
                    message: format!("no node matches {item}; {}", self.node_hint(item)),
                });
            }
        }
        ensure_empty(unmatched)
    }

    /// Fails with every item of the set that matches no workload.
    fn ensure_workload_items_match(&self, set: &WorkloadSet) -> Result<(), Vec<Unmatched>> {
        let mut unmatched = Vec::new();
        for item in set.items() {
            if !self.workloads.iter().any(|workload| workload.matches(item)) {
                unmatched.push(Unmatched {
                    reason: Reason::NoSuchWorkload,
                    name: item.to_string(),
                    message: format!("no workload matches {item}; {}", self.workload_hint(item)),
                });
            }
        }
        ensure_empty(unmatched)
    }

    /// Explains why an item matches no node, or else lists the groups that the cluster has.
    fn node_hint(&self, item: &NodeItem) -> String {
        let groups: BTreeSet<&str> = self
            .objects
            .nodes
            .keys()
            .map(|node| self.group_of(node))
            .collect();
        if groups.is_empty() {
            return "the cluster has no nodes".into();
        }

        match item {
            NodeItem::Selected => "the workloads' selectors and affinities accept none".into(),
            NodeItem::Name(name) if name == "gpu" && self.inventory.is_inferred => {
                "none has a label or resource that tells a GPU node; name them with --gpu-nodes"
                    .into()
            }
            NodeItem::Name(name) if name == "gpu" => "none declares `gpus`".into(),
            NodeItem::Name(name) if name == "control-plane" => {
                "none has `role: control-plane`".into()
            }
            _ => format!("the cluster has {}", abbreviated_list(groups)),
        }
    }

    /// Suggests the workload that an item may be a misspelling of, or else lists the workloads.
    fn workload_hint(&self, item: &WorkloadItem) -> String {
        if self.workloads.is_empty() {
            return "the cluster has none".into();
        }
        if let WorkloadItem::Name(wanted) = item
            && let Some(similar) = self.find_similar_workload(&wanted.name)
        {
            return format!("did you mean {}?", similar.id);
        }

        let ids = self.workloads.iter().map(|workload| &workload.id);
        format!("the cluster has {}", abbreviated_list(ids))
    }

    fn find_similar_workload(&self, name: &str) -> Option<&Workload> {
        let names = self
            .workloads
            .iter()
            .map(|workload| workload.meta.name.as_str());
        let similar_name = nearest(name, names)?;
        self.workloads
            .iter()
            .find(|workload| workload.meta.name == similar_name)
    }
}

impl Workload {
    /// Returns whether the set includes this workload and does not exclude it.
    pub fn is_in(&self, set: &WorkloadSet) -> bool {
        set.of.iter().any(|item| self.matches(item))
            && !set.except.iter().any(|item| self.matches(item))
    }

    /// Returns whether one item of a workload set matches this workload.
    pub fn matches(&self, item: &WorkloadItem) -> bool {
        match item {
            WorkloadItem::Name(name) => name.matches(&self.id),
            WorkloadItem::Operands => self.is_operand(),
            WorkloadItem::Selector(selector) => selector.matches(&self.meta.labels),
        }
    }
}

fn ensure_empty(unmatched: Vec<Unmatched>) -> Result<(), Vec<Unmatched>> {
    if unmatched.is_empty() {
        Ok(())
    } else {
        Err(unmatched)
    }
}
