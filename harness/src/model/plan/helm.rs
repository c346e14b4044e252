//! A Helm release, as a step asks for it.
//!
//! Each value keeps the place where it was written, so that a finding can point to a value that
//! the chart never reads.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::util::json::Key;

/// A release to install, upgrade or uninstall.
#[derive(Debug, Clone)]
pub struct HelmPlan {
    /// The chart to install or upgrade to. `None` uninstalls the release.
    pub chart: Option<Chart>,
    pub release: String,
    pub namespace: String,
    /// The layers of values. A later layer overrides an earlier one.
    pub values: Vec<ValuesSource>,
    /// Single assignments, which override all of `values`.
    pub set: Vec<Assignment>,
    /// Whether Helm applies on the server's side, as Helm 4 does by default.
    pub is_server_side: bool,
}

/// Where a chart comes from.
#[derive(Debug, Clone, PartialEq)]
pub enum Chart {
    /// A folder or an archive on this machine.
    Local(PathBuf),
    /// A chart that Helm has to pull.
    Remote {
        /// The chart's URL, or its name in `repo`.
        reference: String,
        repo: Option<String>,
        version: Option<String>,
    },
}

/// Where one layer of values comes from.
#[derive(Debug, Clone)]
pub enum ValuesSource {
    /// Values that were read when the scenario was loaded.
    Read(Values),
    /// A file in the scratch folder, which is not read until its step runs.
    Generated(PathBuf),
}

/// One layer of values, and where each of them was written.
#[derive(Debug, Clone)]
pub struct Values {
    pub tree: Value,
    /// The `file:line` of every key and list item in `tree`, by its path.
    pub locations: BTreeMap<Vec<Key>, String>,
}

/// One `--set` or `--set-json` argument.
#[derive(Debug, Clone)]
pub struct Assignment {
    /// Which of the two flags it is.
    pub flag: &'static str,
    /// The flag's value, such as `driver.enabled=false`.
    pub text: String,
    /// Where the assignment was written, as `file:line`.
    pub location: String,
}
