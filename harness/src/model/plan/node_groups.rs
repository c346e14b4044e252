//! The nodes that a case declares, kept as groups until the case runs.
//!
//! A matrix may have thousands of variants of a cluster with thousands of nodes, which would not fit
//! in memory one by one.

use std::sync::Arc;

use super::NodePlan;

/// The greatest number of nodes that a cluster has at once, which is Kubernetes' own limit.
pub const MAX_NODES: u32 = 5000;

#[derive(Debug, Clone)]
pub enum NodeGroup {
    /// One node, which has its name already.
    Single(NodePlan),
    /// Nodes that differ only in their names, which are `GROUP-1` to `GROUP-count`.
    Numbered { template: NodePlan, count: u32 },
}

impl NodeGroup {
    /// Returns a group of `count` nodes. A lone node takes the name of the group.
    pub fn from_template(template: NodePlan, count: u32) -> Self {
        match count {
            1 => Self::Single(template.named(template.group.clone())),
            _ => Self::Numbered { template, count },
        }
    }

    /// What the nodes have in common.
    pub fn template(&self) -> &NodePlan {
        match self {
            Self::Single(template) | Self::Numbered { template, .. } => template,
        }
    }

    pub fn node_count(&self) -> usize {
        match self {
            Self::Single(_) => 1,
            Self::Numbered { count, .. } => *count as usize,
        }
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> {
        (1..=self.node_count()).map(move |number| match self {
            Self::Single(node) => node.name.clone(),
            Self::Numbered { template, .. } => format!("{}-{number}", template.group),
        })
    }

    fn expand(&self) -> impl Iterator<Item = NodePlan> {
        self.node_names().map(move |name| match self {
            Self::Single(node) => node.clone(),
            Self::Numbered { template, .. } => template.named(name),
        })
    }
}

/// Groups that each have at least one node. Copies share their memory.
#[derive(Debug, Clone, Default)]
pub struct NodeGroups(Arc<[NodeGroup]>);

impl NodeGroups {
    pub fn from_nodes(nodes: Vec<NodePlan>) -> Self {
        nodes.into_iter().map(NodeGroup::Single).collect()
    }

    pub fn groups(&self) -> &[NodeGroup] {
        &self.0
    }

    pub fn node_count(&self) -> usize {
        self.0.iter().map(NodeGroup::node_count).sum()
    }

    /// Returns every node, in the order of the groups.
    pub fn expand(&self) -> Vec<NodePlan> {
        self.0.iter().flat_map(NodeGroup::expand).collect()
    }
}

impl FromIterator<NodeGroup> for NodeGroups {
    fn from_iter<I: IntoIterator<Item = NodeGroup>>(groups: I) -> Self {
        let groups = groups.into_iter();
        Self(groups.filter(|group| group.node_count() > 0).collect())
    }
}
