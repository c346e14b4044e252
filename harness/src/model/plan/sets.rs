//! The ways in which a scenario names nodes and workloads.
//!
//! This module only parses and prints the names. `model::observation` resolves them against a
//! cluster.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::k8s::objects::Kind;
use crate::k8s::selector::Selector;
use crate::util::text::{abbreviated_list, matches_glob, suggestion};

/// Everything that matches an item in `of`, and no item in `except`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Set<Item> {
    pub of: Vec<Item>,
    pub except: Vec<Item>,
}

/// The nodes that a step or check is about.
pub type NodeSet = Set<NodeItem>;

/// The workloads that a step, check or stand-in is about.
pub type WorkloadSet = Set<WorkloadItem>;

impl<Item> Set<Item> {
    /// Makes a set from one item, with no exceptions.
    pub fn from_item(item: Item) -> Self {
        Self {
            of: vec![item],
            except: vec![],
        }
    }

    /// Returns the items in `of`, and then those in `except`.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.of.iter().chain(&self.except)
    }
}

impl<Item: fmt::Display> fmt::Display for Set<Item> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.of.is_empty() {
            f.write_str("[]")?;
        } else {
            f.write_str(&abbreviated_list(&self.of))?;
        }
        if !self.except.is_empty() {
            write!(f, " except {}", abbreviated_list(&self.except))?;
        }
        Ok(())
    }
}

impl NodeSet {
    /// Returns the label keys in the set's selectors.
    pub fn selector_keys(&self) -> Vec<&str> {
        let selectors = self.items().filter_map(|item| match item {
            NodeItem::Selector(selector) => Some(selector),
            NodeItem::Name(_) | NodeItem::Selected => None,
        });
        selectors.flat_map(Selector::keys).collect()
    }
}

/// One way to name nodes.
#[derive(Debug, Clone, PartialEq)]
pub enum NodeItem {
    /// A group, a node, or one of `all`, `workers`, `control-plane` and `gpu`.
    Name(String),
    /// For each workload, the nodes that its own selector and affinity accept.
    Selected,
    /// The nodes whose labels match.
    Selector(Selector),
}

impl NodeItem {
    /// The names that stand for nodes in any cluster, without being declared.
    pub const KEYWORDS: [&str; 4] = ["all", "workers", "control-plane", "gpu"];

    /// Whether the item could match a node of which nothing but the name is known.
    pub fn may_match_unknown_node(&self, node: &str) -> bool {
        match self {
            Self::Name(name) => name == node || Self::KEYWORDS.contains(&name.as_str()),
            Self::Selected | Self::Selector(_) => true,
        }
    }
}

impl fmt::Display for NodeItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Selected => f.write_str("selected"),
            Self::Selector(selector) => write!(f, "{{{selector}}}"),
        }
    }
}

/// One way to name workloads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum WorkloadItem {
    Name(WorkloadName),
    /// The DaemonSets that select one of the GPU Operator's deploy labels.
    Operands,
    /// The workloads whose own labels match. Those of their pods don't count.
    Selector(Selector),
}

impl fmt::Display for WorkloadItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Operands => f.write_str("operands"),
            Self::Selector(selector) => write!(f, "{{{selector}}}"),
        }
    }
}

/// A workload's name, written as `KIND/NAME` or `NAMESPACE/KIND/NAME`. Any part may hold `*`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkloadName {
    /// `None` matches every namespace.
    pub namespace: Option<String>,
    /// The kind in its long, singular, lower-case form, such as `daemonset`.
    pub kind: String,
    pub name: String,
}

impl WorkloadName {
    /// Returns whether this names the workload with the ID `namespace/kind/name`.
    pub fn matches(&self, id: &str) -> bool {
        let mut parts = id.rsplitn(3, '/');
        let name = parts.next().unwrap_or_default();
        let kind = parts.next().unwrap_or_default();
        let namespace = parts.next().unwrap_or_default();

        let namespace_pattern = self.namespace.as_deref();
        matches_glob(&self.name, name)
            && matches_glob(&self.kind, kind)
            && namespace_pattern.is_none_or(|pattern| matches_glob(pattern, namespace))
    }

    fn from_parts(namespace: Option<&str>, kind: &str, name: &str) -> Result<Self, String> {
        Ok(Self {
            namespace: namespace.map(String::from),
            kind: normalize_kind(kind)?,
            name: name.into(),
        })
    }
}

impl FromStr for WorkloadName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split('/').collect();
        if parts.contains(&"") {
            return Err(format!("`{text}` has an empty part"));
        }

        match parts[..] {
            [kind, name] => Self::from_parts(None, kind, name),
            [namespace, kind, name] => Self::from_parts(Some(namespace), kind, name),
            ["operands"] => {
                Err("this names one workload, as KIND/NAME; `*` may stand for any part".into())
            }
            _ => Err(format!(
                "`{text}` names no workload; write KIND/NAME, NAMESPACE/KIND/NAME, `operands` or \
                 {{selector: …}}"
            )),
        }
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Converts a workload kind as kubectl accepts it, such as `ds` or `DaemonSets.apps`, to its long
/// form. A glob is accepted if it matches some workload kind.
fn normalize_kind(text: &str) -> Result<String, String> {
    let lower_case = text.to_lowercase();
    let without_group = lower_case
        .trim_end_matches(".apps")
        .trim_end_matches(".batch");
    let long_form = match without_group {
        "ds" => "daemonset",
        "deploy" => "deployment",
        "sts" => "statefulset",
        "rs" => "replicaset",
        "rc" => "replicationcontroller",
        "cj" => "cronjob",
        "po" => "pod",
        glob if glob.contains('*') => glob,
        other => other.strip_suffix('s').unwrap_or(other),
    };

    let known_kinds = Kind::WORKLOADS.map(Kind::singular);
    if known_kinds.iter().any(|kind| matches_glob(long_form, kind)) {
        return Ok(long_form.into());
    }

    let hint = suggestion(text, &known_kinds.each_ref().map(String::as_str));
    Err(format!("`{text}` is not a kind of workload; {hint}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches_dcgm(text: &str) -> bool {
        let name: WorkloadName = text.parse().unwrap();
        name.matches("gpu/daemonset/nvidia-dcgm")
    }

    #[test]
    fn workload_is_named_as_kubectl_names_it() {
        for text in [
            "ds/nvidia-dcgm",
            "DaemonSets/nvidia-*",
            "daemonset.apps/*",
            "gpu/*/*",
            "g*/ds/*dcgm",
        ] {
            assert!(matches_dcgm(text), "{text}");
        }
        for text in ["ds/nvidia", "deploy/nvidia-dcgm", "default/ds/nvidia-dcgm"] {
            assert!(!matches_dcgm(text), "{text}");
        }
        for text in ["nvidia-dcgm", "svc/a", "ds/", "a/b/ds/c"] {
            assert!(text.parse::<WorkloadName>().is_err(), "{text}");
        }
    }
}
