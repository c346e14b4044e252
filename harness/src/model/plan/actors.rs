//! The controllers that a step can start: the model of the GPU Operator, or a user's own program.
//!
//! Once started, each keeps acting on the cluster for the rest of the case.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

/// How a `gpuOperator` step configures the model of the GPU Operator.
#[derive(Debug, Clone)]
pub struct OperatorPlan {
    /// The operator version. `None` means the version of the installed chart.
    pub version: Option<String>,
    /// The spec of a ClusterPolicy. `None` means that of the ClusterPolicy in the cluster.
    pub policy: Option<Value>,
    /// The DaemonSets from a checkout of the operator, by name, to use instead of the table's.
    pub assets: Option<BTreeMap<String, Value>>,
    /// The names of the ServiceAccounts in that checkout.
    pub asset_accounts: Vec<String>,
    /// The namespace for the operands.
    pub namespace: String,
    pub selector_merge: SelectorMerge,
    /// Whether the model starts only if there is a ClusterPolicy, and uses the newest table if no
    /// version is known.
    pub is_optional: bool,
}

/// What the operator does with `daemonsets.nodeSelector` and `daemonsets.affinity`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SelectorMerge {
    /// Neither has any effect.
    #[default]
    Ignored,
    /// Both apply, and the keys of the user's selector replace the operand's own.
    Overwrites,
    /// Both apply, but the user's selector can't change a deploy label.
    Protected,
}

/// A real controller that a `controller` step runs against the cluster.
#[derive(Debug, Clone)]
pub struct ControllerPlan {
    pub program: Program,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The folder that a command runs in.
    pub folder: PathBuf,
    /// How long the controller must leave the cluster unchanged to count as finished.
    pub quiet_period: Duration,
}

/// How to start a controller.
#[derive(Debug, Clone)]
pub enum Program {
    /// A command line for `sh`. The controller's arguments are appended to it.
    Command(String),
    /// A container image.
    Image(String),
}
