//! The checks of an `expect` step, and what each needs from the cluster.
//!
//! No match on a check has a wildcard arm, so the compiler names every place that a new check has
//! to be added to.

use std::fmt;
use std::str::FromStr;

use strum::{EnumDiscriminants, IntoStaticStr, VariantArray};

use super::{NodeSet, Reason, WorkloadItem, WorkloadSet};
use crate::k8s::capacity::format_amount;
use crate::k8s::labels::{validate_key, validate_value};
use crate::k8s::objects::{Kind, Resources};
use crate::model::assertion::{Lookup, Tree};
use crate::util::text::abbreviated_list;

/// One item of an `expect` step.
#[derive(Debug, Clone)]
pub struct Check {
    pub rule: Rule,
    /// The user's own name for the check.
    pub name: Option<String>,
    /// The user's advice, which is printed when the check fails.
    pub remediation: Option<String>,
    /// The check's `file:line`.
    pub location: String,
}

impl Check {
    pub fn kind(&self) -> CheckKind {
        CheckKind::from(&self.rule)
    }
}

/// What a check asks. `docs/checks.md` describes each.
///
/// A variant's name in camelCase is its key in a scenario, so renaming one changes the format.
/// [`CheckKind`] is derived from it, and has the same variants without their fields.
#[derive(Debug, Clone, EnumDiscriminants)]
#[strum_discriminants(name(CheckKind), derive(IntoStaticStr, VariantArray))]
#[strum_discriminants(strum(serialize_all = "camelCase"))]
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
    Allocatable {
        nodes: NodeSet,
        resources: Resources,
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
}

impl CheckKind {
    /// The check's key in a scenario, such as `notScheduled`.
    pub fn keyword(self) -> &'static str {
        self.into()
    }
}

impl Rule {
    pub fn keyword(&self) -> &'static str {
        CheckKind::from(self).keyword()
    }

    /// The nodes that the check names, if it names any.
    pub fn nodes(&self) -> Option<&NodeSet> {
        match self {
            Self::Scheduled { nodes, .. }
            | Self::NotScheduled { nodes, .. }
            | Self::SingleAdvertiser { nodes, .. }
            | Self::Allocates { nodes, .. }
            | Self::Allocatable { nodes, .. }
            | Self::NodeLabel { nodes, .. }
            | Self::NodeCount { nodes, .. } => Some(nodes),
            Self::Each { subjects, .. } => match subjects {
                Subjects::Nodes(nodes) => Some(nodes),
                Subjects::Workloads(_) => None,
            },
            Self::EverythingScheduled { .. }
            | Self::ValuesConsumed { .. }
            | Self::RolledOut { .. }
            | Self::Undisturbed { .. }
            | Self::NoLikelyMistake
            | Self::Match { .. } => None,
        }
    }

    /// The keys of the node labels that it checks, or that select its nodes.
    pub fn label_keys(&self) -> Vec<&str> {
        let mut keys = self.nodes().map(NodeSet::selector_keys).unwrap_or_default();
        if let Self::NodeLabel { rule, .. } = self {
            keys.push(rule.key());
        }
        keys
    }

    /// The workloads that the check names, if it names any.
    pub fn workloads(&self) -> Option<&WorkloadSet> {
        match self {
            Self::Scheduled { workloads, .. }
            | Self::NotScheduled { workloads, .. }
            | Self::RolledOut { workloads }
            | Self::Undisturbed { workloads } => Some(workloads),
            Self::SingleAdvertiser { by, .. } => match by {
                Some(Advertiser::Workloads(workloads)) => Some(workloads),
                Some(Advertiser::Host) | None => None,
            },
            Self::Each { subjects, .. } => match subjects {
                Subjects::Workloads(workloads) => Some(workloads),
                Subjects::Nodes(_) => None,
            },
            Self::EverythingScheduled { .. }
            | Self::Allocates { .. }
            | Self::Allocatable { .. }
            | Self::NodeLabel { .. }
            | Self::NodeCount { .. }
            | Self::ValuesConsumed { .. }
            | Self::NoLikelyMistake
            | Self::Match { .. } => None,
        }
    }

    /// Whether judging it needs the cluster's workloads and pods, besides its nodes.
    pub fn needs_workloads(&self) -> bool {
        match self {
            Self::Allocatable { .. }
            | Self::NodeLabel { .. }
            | Self::NodeCount { .. }
            | Self::Match { .. } => false,
            Self::Each { subjects, .. } => matches!(subjects, Subjects::Workloads(_)),
            Self::Scheduled { .. }
            | Self::NotScheduled { .. }
            | Self::EverythingScheduled { .. }
            | Self::SingleAdvertiser { .. }
            | Self::Allocates { .. }
            | Self::ValuesConsumed { .. }
            | Self::RolledOut { .. }
            | Self::Undisturbed { .. }
            | Self::NoLikelyMistake => true,
        }
    }

    /// The objects that it needs with all their fields, which an observation otherwise lacks.
    pub fn lookups(&self) -> Vec<Lookup> {
        let all_of = |kind: Kind| Lookup::for_kind(kind.api_version(), kind.name());
        match self {
            Self::Match { lookup, .. } => vec![lookup.clone()],
            Self::Each { subjects, .. } => match subjects {
                Subjects::Nodes(_) => vec![all_of(Kind::Node)],
                Subjects::Workloads(_) => Kind::WORKLOADS.map(all_of).into(),
            },
            Self::Scheduled { .. }
            | Self::NotScheduled { .. }
            | Self::EverythingScheduled { .. }
            | Self::SingleAdvertiser { .. }
            | Self::Allocates { .. }
            | Self::Allocatable { .. }
            | Self::NodeLabel { .. }
            | Self::NodeCount { .. }
            | Self::ValuesConsumed { .. }
            | Self::RolledOut { .. }
            | Self::Undisturbed { .. }
            | Self::NoLikelyMistake => Vec::new(),
        }
    }
}

/// The check's title in reports, such as `scheduled: operands on gpu`.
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
            Self::Allocatable { nodes, resources } => {
                let amounts = resources
                    .iter()
                    .map(|(name, amount)| format!("{name}={}", format_amount(name, *amount)));
                write!(f, ": {} on {nodes}", abbreviated_list(amounts))
            }
            Self::NodeLabel { nodes, rule } => write!(f, ": {rule} on {nodes}"),
            Self::NodeCount { nodes, .. } => write!(f, ": {nodes}"),
            Self::RolledOut { workloads } | Self::Undisturbed { workloads } => {
                write!(f, ": {workloads}")
            }
            Self::Match { lookup, .. } => write!(f, ": {lookup}"),
            Self::Each { subjects, .. } => match subjects {
                Subjects::Workloads(workloads) => write!(f, ": {workloads}"),
                Subjects::Nodes(nodes) => write!(f, ": {nodes}"),
            },
            Self::EverythingScheduled { .. }
            | Self::ValuesConsumed { .. }
            | Self::NoLikelyMistake => Ok(()),
        }
    }
}

/// The objects that an `each` check is about.
#[derive(Debug, Clone)]
pub enum Subjects {
    Workloads(WorkloadSet),
    Nodes(NodeSet),
}

/// How the probe pod of an `allocates` check asks for one device.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    /// By the name of an extended resource, such as `nvidia.com/gpu`.
    Resource(String),
    /// With a ResourceClaim for a device of this class.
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

/// What a `singleAdvertiser` check expects to advertise the resource.
#[derive(Debug, Clone)]
pub enum Advertiser {
    /// A service on the node itself, outside Kubernetes.
    Host,
    /// A pod of one of these workloads.
    Workloads(WorkloadSet),
}

/// What a `nodeLabel` check requires of one label.
#[derive(Debug, Clone, PartialEq)]
pub enum LabelRule {
    /// Written as `key=value`.
    Equals { key: String, value: String },
    /// Written as `!key`.
    Absent { key: String },
}

impl LabelRule {
    pub fn key(&self) -> &str {
        let (Self::Equals { key, .. } | Self::Absent { key }) = self;
        key
    }
}

impl FromStr for LabelRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.strip_prefix('!'), text.split_once('=')) {
            (Some(key), None) => {
                validate_key(key)?;
                Ok(Self::Absent { key: key.into() })
            }
            // The guard rules out `!=` and `==`, which a label selector would accept.
            (None, Some((key, value))) if !key.ends_with('!') && !value.starts_with('=') => {
                validate_key(key)?;
                validate_value(value)?;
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
    fn label_rule_accepts_only_equals_and_absent_forms() {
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
