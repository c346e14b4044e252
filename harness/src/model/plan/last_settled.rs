//! What the simulated programs had done when the cluster last settled.
//!
//! A real program reads its configuration when it starts, and a GPU stays cut as it was. So the
//! cluster's objects alone do not say what a node offers.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::pod::MountedFile;
use crate::model::hardware::Fault;
use crate::model::hardware::mig::MigLayout;

#[derive(Debug, Clone, Default)]
pub struct LastSettled {
    /// What each running program has loaded, by its pod's UID and its container's name.
    pub configs: BTreeMap<(String, String), LoadedConfig>,
    /// The state of MIG on each node that has had a MIG manager.
    pub mig: BTreeMap<String, MigState>,
    /// The UIDs of the pods that were running on GPU nodes.
    pub gpu_node_pods: BTreeSet<String>,
}

impl LastSettled {
    pub fn is_empty(&self) -> bool {
        self.configs.is_empty() && self.mig.is_empty() && self.gpu_node_pods.is_empty()
    }
}

/// The configuration that a program runs with.
#[derive(Debug, Clone, Default)]
pub struct LoadedConfig {
    /// `None` means that it runs with its defaults.
    pub file: Option<MountedFile>,
    /// The MIG devices that there were when it loaded the file.
    pub layout: MigLayout,
}

/// How a node's GPUs are cut, and what the MIG manager last did.
#[derive(Debug, Clone, Default)]
pub struct MigState {
    pub layout: MigLayout,
    /// The UID of the manager's pod, and the name of the layout that it was asked for.
    pub request: Option<(String, String)>,
    /// Why it could not apply that layout.
    pub fault: Option<Fault>,
}
