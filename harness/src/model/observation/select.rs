//! Turns a scenario's names into nodes and workloads. A name that matches nothing is an error.

use std::collections::BTreeSet;

use super::{Observation, Workload};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::Node;
use crate::model::plan::{NodeItem, NodeSet, Reason, WorkloadItem, WorkloadSet};
use crate::util::text::{abbreviated_list, nearest};

/// Why a set can't be used.
#[derive(Debug, Clone)]
pub struct Unmatched {
    pub reason: Reason,
    /// The item as the scenario spells it.
    pub name: String,
    pub message: String,
}

pub type Selection<T> = Result<Vec<T>, Vec<Unmatched>>;

impl Observation {
    pub fn nodes_in(&self, set: &NodeSet) -> Selection<&Node> {
        self.refuse_unmatched_nodes(set, &[])?;
        let nodes = self.members(set, None);
        if nodes.is_empty() {
            Err(vec![nothing_left(Reason::EmptyNodeSet, set, "node")])
        } else {
            Ok(nodes)
        }
    }

    /// How many nodes are in a set, which here may be none. A misspelt name is still refused.
    pub fn count_of(&self, set: &NodeSet) -> Result<usize, Vec<Unmatched>> {
        let is_declared = |name: &str| {
            ["all", "workers", "control-plane", "gpu"].contains(&name)
                || self
                    .inventory
                    .nodes
                    .values()
                    .any(|plan| plan.group == name || plan.name == name)
        };
        let names = set
            .of
            .iter()
            .chain(&set.except)
            .filter(|item| matches!(item, NodeItem::Name(name) if !is_declared(name)));
        self.refuse_unmatched_nodes(
            &NodeSet {
                of: names.cloned().collect(),
                except: vec![],
            },
            &[],
        )?;
        Ok(self.members(set, None).len())
    }

    /// The nodes of each workload, which differ only if the set says `selected`.
    pub fn nodes_for(&self, set: &NodeSet, workloads: &[&Workload]) -> Selection<Vec<&Node>> {
        self.refuse_unmatched_nodes(set, workloads)?;
        let each: Vec<Vec<&Node>> = workloads
            .iter()
            .map(|workload| self.members(set, Some(workload)))
            .collect();
        if each.iter().all(Vec::is_empty) {
            Err(vec![nothing_left(Reason::EmptyNodeSet, set, "node")])
        } else {
            Ok(each)
        }
    }

    pub fn workloads_in(&self, set: &WorkloadSet) -> Selection<&Workload> {
        self.refuse_unmatched_workloads(set.of.iter().chain(&set.except))?;
        let workloads: Vec<&Workload> = self
            .workloads
            .iter()
            .filter(|workload| workload.is_in(set))
            .collect();
        if workloads.is_empty() {
            Err(vec![nothing_left(Reason::NoSuchWorkload, set, "workload")])
        } else {
            Ok(workloads)
        }
    }

    pub fn refuse_unmatched_workloads<'a>(
        &self,
        items: impl IntoIterator<Item = &'a WorkloadItem>,
    ) -> Result<(), Vec<Unmatched>> {
        let unmatched = items
            .into_iter()
            .filter(|item| !self.workloads.iter().any(|workload| workload.is(item)));
        refuse(unmatched.map(|item| Unmatched {
            reason: Reason::NoSuchWorkload,
            name: item.to_string(),
            message: format!("no workload matches {item}; {}", self.workload_hint(item)),
        }))
    }

    /// Whether `name` is the node's own, its group's, or a keyword that covers it.
    pub fn is_called(&self, node: &Node, name: &str) -> bool {
        let own = &node.metadata.name;
        let is_control_plane = node.metadata.labels.contains_key(CONTROL_PLANE);
        let is_covered = match name {
            "all" => true,
            "workers" => !is_control_plane,
            "control-plane" => is_control_plane,
            "gpu" => self
                .inventory
                .nodes
                .get(own)
                .is_some_and(|plan| plan.gpus > 0),
            _ => false,
        };
        is_covered || own == name || self.group_of(own) == name
    }

    fn members(&self, set: &NodeSet, workload: Option<&Workload>) -> Vec<&Node> {
        let (of, except) = (
            self.matcher(&set.of, workload),
            self.matcher(&set.except, workload),
        );
        self.objects
            .nodes
            .values()
            .map(|node| &**node)
            .filter(|node| of(node) && !except(node))
            .collect()
    }

    fn matcher<'a>(
        &'a self,
        items: &'a [NodeItem],
        workload: Option<&'a Workload>,
    ) -> impl Fn(&Node) -> bool + 'a {
        let rules = workload.map(Workload::rules);
        move |node| {
            items.iter().any(|item| match item {
                NodeItem::Name(name) => self.is_called(node, name),
                NodeItem::Selector(selector) => selector.matches(&node.metadata.labels),
                NodeItem::Selected => rules.as_ref().is_some_and(|rules| rules.selects(node)),
            })
        }
    }

    fn refuse_unmatched_nodes(
        &self,
        set: &NodeSet,
        workloads: &[&Workload],
    ) -> Result<(), Vec<Unmatched>> {
        let matches = |item: &NodeItem, workload: Option<&Workload>| {
            let matcher = self.matcher(std::slice::from_ref(item), workload);
            self.objects.nodes.values().any(|node| matcher(node))
        };
        let unmatched = set.of.iter().chain(&set.except).filter(|item| match item {
            NodeItem::Selected => !workloads
                .iter()
                .any(|workload| matches(item, Some(workload))),
            _ => !matches(item, None),
        });
        refuse(unmatched.map(|item| Unmatched {
            reason: Reason::EmptyNodeSet,
            name: item.to_string(),
            message: format!("no node matches {item}; {}", self.node_hint(item)),
        }))
    }

    fn node_hint(&self, item: &NodeItem) -> String {
        let groups: BTreeSet<&str> = self
            .objects
            .nodes
            .keys()
            .map(|node| self.group_of(node))
            .collect();
        match item {
            _ if groups.is_empty() => "the cluster has no nodes".into(),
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

    fn workload_hint(&self, item: &WorkloadItem) -> String {
        let names = self
            .workloads
            .iter()
            .map(|workload| workload.meta.name.as_str());
        let close = match item {
            WorkloadItem::Name(wanted) => nearest(&wanted.name, names),
            _ => None,
        };
        match self
            .workloads
            .iter()
            .find(|workload| Some(workload.meta.name.as_str()) == close)
        {
            Some(workload) => format!("did you mean {}?", workload.id),
            None if self.workloads.is_empty() => "the cluster has none".into(),
            None => format!(
                "the cluster has {}",
                abbreviated_list(self.workloads.iter().map(|workload| &workload.id))
            ),
        }
    }
}

impl Workload {
    pub fn is_in(&self, set: &WorkloadSet) -> bool {
        set.of.iter().any(|item| self.is(item)) && !set.except.iter().any(|item| self.is(item))
    }

    pub fn is(&self, item: &WorkloadItem) -> bool {
        match item {
            WorkloadItem::Name(name) => name.matches(&self.id),
            WorkloadItem::Operands => self.is_operand(),
            WorkloadItem::Selector(selector) => selector.matches(&self.meta.labels),
        }
    }
}

fn nothing_left(reason: Reason, set: &impl std::fmt::Display, noun: &str) -> Unmatched {
    Unmatched {
        reason,
        name: set.to_string(),
        message: format!("no {noun} is left of {set}"),
    }
}

fn refuse(unmatched: impl Iterator<Item = Unmatched>) -> Result<(), Vec<Unmatched>> {
    let unmatched: Vec<Unmatched> = unmatched.collect();
    if unmatched.is_empty() {
        Ok(())
    } else {
        Err(unmatched)
    }
}
