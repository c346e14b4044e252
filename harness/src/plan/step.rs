//! What a case does, in order.

use std::path::PathBuf;
use std::str::FromStr;

use super::{Check, NodePlan, NodeSet, WorkloadSet};
use crate::kubernetes::labels::{validate_key, validate_value};
use crate::kubernetes::manifest::Manifest;
use crate::kubernetes::taint::{Effect, Taint};

#[derive(Debug, Clone)]
pub struct Step {
    pub action: Action,
    /// `file:line`.
    pub location: String,
}

#[derive(Debug, Clone)]
pub enum Action {
    Apply(Manifests),
    AddNodes(Vec<NodePlan>),
    EditNodes(NodeEdit),
    Delete(Deletion),
    RefreshDevices(WorkloadSet),
    Run { script: String, folder: PathBuf },
    Expect(Vec<Check>),
}

impl Action {
    /// The step's key in a scenario.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Apply(_) => "apply",
            Self::AddNodes(_) | Self::EditNodes(_) => "node",
            Self::Delete(_) => "delete",
            Self::RefreshDevices(_) => "refreshDevices",
            Self::Run { .. } => "run",
            Self::Expect(_) => "expect",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Manifests {
    /// Shared, because the variants of a scenario mostly name the same files.
    pub objects: Vec<std::sync::Arc<Manifest>>,
    /// Paths and globs below the scratch folder, which are read when their step comes.
    pub generated: Vec<String>,
    /// For objects that name none.
    pub namespace: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Deletion {
    pub workloads: Option<WorkloadSet>,
    pub pods_of: Option<WorkloadSet>,
    pub manifests: Manifests,
}

#[derive(Debug, Clone)]
pub struct NodeEdit {
    pub nodes: NodeSet,
    pub labels: Vec<LabelEdit>,
    pub taints: Vec<TaintEdit>,
    pub cordon: Option<bool>,
    pub remove: bool,
}

/// `key=value`, or `key-` to remove it.
#[derive(Debug, Clone, PartialEq)]
pub struct LabelEdit {
    pub key: String,
    pub value: Option<String>,
}

impl FromStr for LabelEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => (key, Some(value)),
            (None, Some(key)) => (key, None),
            (None, None) => return Err(format!("`{text}` is neither `key=value` nor `key-`")),
        };
        validate_key(key).and(value.map_or(Ok(()), validate_value))?;
        Ok(Self { key: key.into(), value: value.map(String::from) })
    }
}

/// `key=value:Effect`, or `key-` or `key:Effect-` to remove it.
#[derive(Debug, Clone, PartialEq)]
pub enum TaintEdit {
    Add(Taint),
    Remove { key: String, effect: Option<Effect> },
}

impl FromStr for TaintEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('-') {
            None => text.parse().map(Self::Add),
            Some(key) if !key.contains(':') => {
                validate_key(key).map(|()| Self::Remove { key: key.into(), effect: None })
            }
            Some(taint) => {
                taint.parse().map(|taint: Taint| Self::Remove { key: taint.key, effect: Some(taint.effect) })
            }
        }
    }
}
