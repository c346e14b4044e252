//! Follows which nodes a cluster has from step to step, so that loading can refuse a repeated name
//! and a cluster past the limits.

use std::collections::HashMap;
use std::rc::Rc;

use crate::k8s::labels::validate_node_name;
use crate::model::plan::{MAX_NODES, NodeGroup, NodeGroups, NodeItem, NodeSet};

/// The greatest number of nodes that a variant has over all its steps, with those that it removes.
const MAX_NODES_EVER: usize = 20_000;

pub fn too_many_nodes() -> String {
    format!("the cluster has more than the limit of {MAX_NODES} nodes")
}

/// The nodes that a cluster is sure to have.
#[derive(Default)]
pub struct NodeNames {
    nodes: HashMap<String, Member>,
    added_count: usize,
}

/// What a node set can select a node by, besides its name and its labels.
#[derive(Clone)]
struct Member {
    group: Rc<str>,
    has_gpus: bool,
}

impl NodeNames {
    /// Starts from groups that have been validated.
    pub fn from_groups(groups: &NodeGroups) -> Self {
        let mut names = Self::default();
        for group in groups.groups() {
            let _ = names.add(group);
        }
        names
    }

    /// Fails if there is no room for the group.
    pub fn check_limits(&self, group: &NodeGroup) -> Result<(), String> {
        if self.nodes.len() + group.node_count() > MAX_NODES as usize {
            return Err(too_many_nodes());
        }
        if self.added_count + group.node_count() > MAX_NODES_EVER {
            return Err(format!(
                "with those that it removes, the scenario has more than the limit of \
                 {MAX_NODES_EVER} nodes"
            ));
        }
        Ok(())
    }

    /// Adds the nodes of a group. It stops at the first name that is invalid or taken.
    pub fn add(&mut self, group: &NodeGroup) -> Result<(), String> {
        let template = group.template();
        let member = Member {
            group: template.group.as_str().into(),
            has_gpus: template.gpus > 0,
        };
        self.added_count += group.node_count();
        for name in group.node_names() {
            validate_node_name(&name)?;
            if self.nodes.contains_key(&name) {
                return Err(format!("there is already a node called {name}"));
            }
            self.nodes.insert(name, member.clone());
        }
        Ok(())
    }

    /// Forgets each node that may be in `set`. Labels are known only when the step runs, so a set
    /// that depends on them may hold any node.
    pub fn remove(&mut self, set: &NodeSet) {
        self.nodes.retain(|name, member| {
            let is_named = |item: &NodeItem| match item {
                NodeItem::Name(wanted) => {
                    wanted == name
                        || **wanted == *member.group
                        || wanted == "all"
                        || (wanted == "gpu" && member.has_gpus)
                }
                NodeItem::Selector(_) | NodeItem::Selected => false,
            };
            let may_match = |item: &NodeItem| is_named(item) || depends_on_labels(item);
            !set.of.iter().any(may_match) || set.except.iter().any(is_named)
        });
    }
}

fn depends_on_labels(item: &NodeItem) -> bool {
    match item {
        NodeItem::Name(name) => name == "workers" || name == "control-plane",
        NodeItem::Selector(_) | NodeItem::Selected => true,
    }
}
