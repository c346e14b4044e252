//! The controllers that a step can start: the model of the GPU Operator, or a user's own program.
//!
//! Once started, each keeps acting on the cluster for the rest of the case.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::WorkloadName;
use crate::model::hardware::Fault;
use crate::util::text::matches_glob;

/// How a `gpuOperator` step configures the model of the GPU Operator.
#[derive(Debug, Clone)]
pub struct OperatorPlan {
    /// The operator version. `None` means the version of the installed chart.
    pub version: Option<String>,
    /// The resources that the step itself gives. The cluster's count for whatever it leaves out.
    pub resources: OperatorResources,
    /// The DaemonSets from a checkout of the operator, by name, to use instead of the table's.
    pub assets: Option<BTreeMap<String, Value>>,
    /// The names of the ServiceAccounts in that checkout.
    pub asset_accounts: Vec<String>,
    /// The namespace for the operands.
    pub namespace: String,
    /// Whether the step names that namespace, instead of leaving it to the default.
    pub names_namespace: bool,
    pub selector_merge: SelectorMerge,
    /// Whether the model starts only if there is a ClusterPolicy or a GPUCluster, and uses the newest table if no
    /// version is known.
    pub is_optional: bool,
}

/// The specs of the operator's custom resources.
#[derive(Debug, Clone, Default)]
pub struct OperatorResources {
    pub policy: Option<Value>,
    pub gpu_cluster: Option<Value>,
    /// The NVIDIADrivers, by name.
    pub drivers: BTreeMap<String, Value>,
}

impl OperatorResources {
    /// Whether there is a ClusterPolicy or a GPUCluster, without which the operator does nothing.
    pub fn has_main_resource(&self) -> bool {
        self.policy.is_some() || self.gpu_cluster.is_some()
    }

    /// Iterates over the kind, the title in messages and the spec of each resource.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String, &Value)> {
        let single = [
            ("ClusterPolicy", &self.policy),
            ("GPUCluster", &self.gpu_cluster),
        ]
        .into_iter();
        let drivers = self
            .drivers
            .iter()
            .map(|(name, spec)| ("NVIDIADriver", format!("the NVIDIADriver {name}"), spec));
        single
            .filter_map(|(kind, spec)| Some((kind, format!("the {kind}"), spec.as_ref()?)))
            .chain(drivers)
    }
}

/// What the model of the GPU Operator is set to do, and what it has failed at.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OperatorStatus {
    /// Whether the operator is the one to give GPU nodes their driver.
    pub installs_drivers: bool,
    pub errors: Vec<OperatorError>,
    /// Why a node's driver is not upgraded, by the node's name.
    pub upgrade_stalls: BTreeMap<String, Fault>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct OperatorError {
    pub fault: Fault,
    /// Globs that match the names of the workloads which it neither makes nor updates because of it.
    pub frozen: Vec<String>,
}

impl OperatorError {
    pub fn freezes(&self, name: &str) -> bool {
        self.frozen.iter().any(|glob| matches_glob(glob, name))
    }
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
    /// The container in whose place it runs. Without one, it runs as the cluster's administrator.
    pub replaces: Option<ReplacedContainer>,
}

impl ControllerPlan {
    pub const DEFAULT_QUIET_PERIOD: Duration = Duration::from_secs(2);
}

/// The container that a `controller` step names with `as`.
#[derive(Debug, Clone)]
pub struct ReplacedContainer {
    pub workload: WorkloadName,
    /// `None` means the pod's only container, or its default one.
    pub container: Option<String>,
    /// The files and folders that the image would hold, by their path in the container.
    pub mounts: BTreeMap<PathBuf, PathBuf>,
    pub arguments: ArgumentUse,
}

/// How a command line gets the container's arguments.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ArgumentUse {
    Appended,
    /// The line refers to them itself, as with `"$@"`.
    Explicit,
    /// The line ends in something other than the program, such as a pipe or a loop.
    Unused,
}

/// How to start a controller.
#[derive(Debug, Clone)]
pub enum Program {
    /// A command line for `sh`. The controller's arguments are appended to it.
    Command(String),
    /// A container image.
    Image(String),
}
