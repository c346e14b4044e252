//! The ways of naming nodes and workloads.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::k8s::objects::Kind;
use crate::k8s::selector::Selector;
use crate::util::text::{abbreviated_list, matches_glob, suggestion};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Set<Item> {
    pub of: Vec<Item>,
    pub except: Vec<Item>,
}

impl<Item> Set<Item> {
    pub fn of(item: Item) -> Self {
        Self {
            of: vec![item],
            except: vec![],
        }
    }
}

impl<Item: fmt::Display> fmt::Display for Set<Item> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.of.is_empty() {
            "[]".into()
        } else {
            abbreviated_list(&self.of)
        })?;
        if self.except.is_empty() {
            Ok(())
        } else {
            write!(f, " except {}", abbreviated_list(&self.except))
        }
    }
}

pub type NodeSet = Set<NodeItem>;
pub type WorkloadSet = Set<WorkloadItem>;

#[derive(Debug, Clone, PartialEq)]
pub enum NodeItem {
    /// A group, a node, or one of `all`, `workers`, `control-plane` and `gpu`.
    Name(String),
    /// For each workload, the nodes that its own selector and affinity accept.
    Selected,
    Selector(Selector),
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum WorkloadItem {
    Name(WorkloadName),
    Operands,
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

/// `KIND/NAME` or `NAMESPACE/KIND/NAME`, in which any part may hold `*`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkloadName {
    pub namespace: Option<String>,
    /// In its long form, such as `daemonset`.
    pub kind: String,
    pub name: String,
}

impl WorkloadName {
    /// Whether it names the workload that reports call `id`.
    pub fn matches(&self, id: &str) -> bool {
        let mut parts = id.rsplitn(3, '/');
        let mut fits = |pattern: &str| matches_glob(pattern, parts.next().unwrap_or_default());
        fits(&self.name) && fits(&self.kind) && self.namespace.as_deref().is_none_or(fits)
    }
}

impl FromStr for WorkloadName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
            ref parts if parts.contains(&"") => return Err(format!("`{text}` has an empty part")),
            [kind, name] => (None, kind, name),
            [namespace, kind, name] => (Some(namespace.into()), kind, name),
            ["operands"] => {
                return Err(
                    "this names one workload, as KIND/NAME; `*` may stand for any part".into(),
                );
            }
            _ => {
                return Err(format!(
                    "`{text}` names no workload; write KIND/NAME, NAMESPACE/KIND/NAME, `operands` or {{selector: …}}"
                ));
            }
        };
        Ok(Self {
            namespace,
            kind: long_kind(kind)?,
            name: name.into(),
        })
    }
}

fn long_kind(spelling: &str) -> Result<String, String> {
    let lower = spelling.to_lowercase();
    let bare = lower.trim_end_matches(".apps").trim_end_matches(".batch");
    let long = match bare {
        "ds" => "daemonset",
        "deploy" => "deployment",
        "sts" => "statefulset",
        "rs" => "replicaset",
        "po" => "pod",
        other if other.contains('*') => other,
        other => other.strip_suffix('s').unwrap_or(other),
    };
    let known = Kind::WORKLOADS.map(Kind::singular);
    if known.iter().any(|kind| matches_glob(long, kind)) {
        return Ok(long.into());
    }
    Err(format!(
        "`{spelling}` is not a kind of workload; {}",
        suggestion(spelling, &known.each_ref().map(String::as_str))
    ))
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_named_as_kubectl_names_it() {
        let matches = |text: &str| {
            text.parse::<WorkloadName>()
                .unwrap()
                .matches("gpu/daemonset/nvidia-dcgm")
        };
        for text in [
            "ds/nvidia-dcgm",
            "DaemonSets/nvidia-*",
            "daemonset.apps/*",
            "gpu/*/*",
            "g*/ds/*dcgm",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["ds/nvidia", "deploy/nvidia-dcgm", "default/ds/nvidia-dcgm"] {
            assert!(!matches(text), "{text}");
        }
        for text in ["nvidia-dcgm", "svc/a", "ds/", "a/b/ds/c"] {
            assert!(text.parse::<WorkloadName>().is_err(), "{text}");
        }
    }
}
