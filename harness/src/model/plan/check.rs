//! What an `expect` step asks.

use std::fmt;
use std::str::FromStr;

use super::{NodeSet, Reason, WorkloadItem, WorkloadSet};
use crate::k8s::labels::{validate_key, validate_value};
use crate::k8s::objects::Kind;
use crate::model::assertion::{Lookup, Tree};

#[derive(Debug, Clone)]
pub struct Check {
    pub rule: Rule,
    pub name: Option<String>,
    pub remediation: Option<String>,
    /// `file:line`.
    pub location: String,
}

#[derive(Debug, Clone)]
pub enum Rule {
    Scheduled {
        workloads: WorkloadSet,
        nodes: NodeSet,
        only: bool,
        ready: bool,
    },
    NotScheduled {
        workloads: WorkloadSet,
        nodes: NodeSet,
        because: Option<Reason>,
    },
    EverythingScheduled {
        except: Vec<WorkloadItem>,
    },
    SingleAdvertiser {
        resource: String,
        nodes: NodeSet,
        by: Option<Advertiser>,
    },
    Allocates {
        request: Request,
        nodes: NodeSet,
    },
    RolledOut {
        workloads: WorkloadSet,
    },
    Undisturbed {
        workloads: WorkloadSet,
    },
    NoLikelyMistake,
    Match {
        lookup: Lookup,
        tree: Tree,
    },
    Each {
        subjects: Subjects,
        tree: Tree,
    },
    NodeLabel {
        nodes: NodeSet,
        rule: LabelRule,
    },
    NodeCount {
        nodes: NodeSet,
        min: u32,
        max: Option<u32>,
    },
    ValuesConsumed {
        except: Vec<String>,
    },
}

impl Rule {
    pub fn nodes(&self) -> Option<&NodeSet> {
        match self {
            Self::Scheduled { nodes, .. }
            | Self::NotScheduled { nodes, .. }
            | Self::SingleAdvertiser { nodes, .. }
            | Self::Allocates { nodes, .. }
            | Self::NodeLabel { nodes, .. }
            | Self::Each {
                subjects: Subjects::Nodes(nodes),
                ..
            }
            | Self::NodeCount { nodes, .. } => Some(nodes),
            _ => None,
        }
    }

    pub fn needs_workloads(&self) -> bool {
        !matches!(
            self,
            Self::NodeLabel { .. }
                | Self::NodeCount { .. }
                | Self::Match { .. }
                | Self::Each {
                    subjects: Subjects::Nodes(_),
                    ..
                }
        )
    }

    /// The objects that it needs whole.
    pub fn lookups(&self) -> Vec<Lookup> {
        let of = |kind: Kind| Lookup::of_kind(kind.api_version(), kind.name());
        match self {
            Self::Match { lookup, .. } => vec![lookup.clone()],
            Self::Each {
                subjects: Subjects::Nodes(_),
                ..
            } => vec![of(Kind::Node)],
            Self::Each { .. } => Kind::WORKLOADS.map(of).into(),
            _ => vec![],
        }
    }

    /// The check's key in a scenario.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Scheduled { .. } => "scheduled",
            Self::NotScheduled { .. } => "notScheduled",
            Self::EverythingScheduled { .. } => "everythingScheduled",
            Self::SingleAdvertiser { .. } => "singleAdvertiser",
            Self::Allocates { .. } => "allocates",
            Self::RolledOut { .. } => "rolledOut",
            Self::Undisturbed { .. } => "undisturbed",
            Self::NoLikelyMistake => "noLikelyMistake",
            Self::Match { .. } => "match",
            Self::Each { .. } => "each",
            Self::NodeLabel { .. } => "nodeLabel",
            Self::NodeCount { .. } => "nodeCount",
            Self::ValuesConsumed { .. } => "valuesConsumed",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword())?;
        match self {
            Self::Scheduled {
                workloads, nodes, ..
            }
            | Self::NotScheduled {
                workloads, nodes, ..
            } => {
                write!(f, ": {workloads} on {nodes}")
            }
            Self::SingleAdvertiser {
                resource, nodes, ..
            } => write!(f, ": {resource} on {nodes}"),
            Self::Allocates { request, nodes } => write!(f, ": {request} on {nodes}"),
            Self::RolledOut { workloads }
            | Self::Undisturbed { workloads }
            | Self::Each {
                subjects: Subjects::Workloads(workloads),
                ..
            } => write!(f, ": {workloads}"),
            Self::Match { lookup, .. } => write!(f, ": {lookup}"),
            Self::NodeCount { nodes, .. }
            | Self::Each {
                subjects: Subjects::Nodes(nodes),
                ..
            } => {
                write!(f, ": {nodes}")
            }
            Self::NodeLabel { nodes, rule } => write!(f, ": {rule} on {nodes}"),
            Self::EverythingScheduled { .. }
            | Self::ValuesConsumed { .. }
            | Self::NoLikelyMistake => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Subjects {
    Workloads(WorkloadSet),
    Nodes(NodeSet),
}

/// How a probe asks for one device.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    Resource(String),
    /// With a ResourceClaim.
    DeviceClass(String),
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(name) => f.write_str(name),
            Self::DeviceClass(name) => write!(f, "a device of the class {name}"),
        }
    }
}

/// Who should advertise a resource.
#[derive(Debug, Clone)]
pub enum Advertiser {
    Host,
    Workloads(WorkloadSet),
}

#[derive(Debug, Clone, PartialEq)]
pub enum LabelRule {
    Equals { key: String, value: String },
    Absent { key: String },
}

impl FromStr for LabelRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.strip_prefix('!'), text.split_once('=')) {
            (Some(key), None) => validate_key(key).map(|()| Self::Absent { key: key.into() }),
            (None, Some((key, value))) if !key.ends_with('!') && !value.starts_with('=') => {
                validate_key(key).and(validate_value(value))?;
                Ok(Self::Equals {
                    key: key.into(),
                    value: value.into(),
                })
            }
            _ => Err(format!(
                "`{text}` is not a label rule; write `key=value` or \"!key\""
            )),
        }
    }
}

impl fmt::Display for LabelRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equals { key, value } => write!(f, "{key}={value}"),
            Self::Absent { key } => write!(f, "!{key}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_rule_has_two_forms_and_no_more() {
        for text in ["a=b", "a=", "!x.io/a"] {
            assert_eq!(text.parse::<LabelRule>().unwrap().to_string(), text);
        }
        for text in [
            "", "a", "!", "a!=b", "a==b", "!a=b", "a=b,c=d", "a = b", "!a//b", "=b",
        ] {
            assert!(text.parse::<LabelRule>().is_err(), "{text}");
        }
    }
}
