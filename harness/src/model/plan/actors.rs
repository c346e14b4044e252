//! What a step starts, to act on the cluster for the rest of the case.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct OperatorPlan {
    /// None for that of the installed chart.
    pub version: Option<String>,
    /// A ClusterPolicy's spec; none for the one in the cluster.
    pub policy: Option<Value>,
    /// A checkout's DaemonSets by name, in the place of the table's.
    pub assets: Option<BTreeMap<String, Value>>,
    /// The ServiceAccounts in that checkout.
    pub asset_accounts: Vec<String>,
    pub namespace: String,
    pub selector_merge: SelectorMerge,
    /// Whether it starts only if there is a ClusterPolicy, and takes the newest table if no version is known.
    pub is_optional: bool,
}

/// What the operator does with `daemonsets.nodeSelector` and `daemonsets.affinity`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SelectorMerge {
    #[default]
    Ignored,
    /// The user's keys replace the operand's own.
    Overwrites,
    /// The deploy labels stay the operator's.
    Protected,
}

#[derive(Debug, Clone)]
pub struct ControllerPlan {
    pub program: Program,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// How long it must leave the cluster unchanged to count as finished.
    pub quiet: Duration,
}

#[derive(Debug, Clone)]
pub enum Program {
    /// A line for `sh`, which the arguments are added to.
    Command(String),
    Image(String),
}
