//! A Helm release, as a step asks for it.

use std::path::PathBuf;

use serde_json::Value;

use crate::util::json::Key;

#[derive(Debug, Clone)]
pub struct HelmPlan {
    /// None to uninstall.
    pub chart: Option<Chart>,
    pub release: String,
    pub namespace: String,
    /// Later ones win.
    pub values: Vec<ValuesSource>,
    /// They win over `values`.
    pub set: Vec<Assignment>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Chart {
    /// A folder or an archive.
    Local(PathBuf),
    /// A URL, or a name in `repo`.
    Remote {
        reference: String,
        repo: Option<String>,
        version: Option<String>,
    },
}

#[derive(Debug, Clone)]
pub enum ValuesSource {
    Read(Values),
    /// A file in the scratch folder, which is read when its step comes.
    Generated(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Values {
    pub tree: Value,
    /// The `file:line` of every key and item in it.
    pub places: std::collections::BTreeMap<Vec<Key>, String>,
}

/// One `--set` or `--set-json`.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub flag: &'static str,
    pub text: String,
    /// `file:line`.
    pub location: String,
}
