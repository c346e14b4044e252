//! Backends: each gives a case a clean cluster with the nodes that it asks for.

mod local;

use std::path::PathBuf;

use crate::fault::{Context, Result};
use crate::observe::Observation;
use crate::observe::live::Mirror;
use crate::plan::{Case, Inventory, NodePlan};
use crate::tools::Tools;

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// A real control plane as child processes, with simulated kubelets
    #[default]
    Local,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
        }
    }

    /// What is not real on this backend.
    pub fn simulated(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["kubelets"],
        }
    }

    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"],
        }
    }

    /// Why this backend can't run a case, if it can't.
    pub fn reason_to_skip(self, case: &Case) -> Option<String> {
        match self {
            Self::Local => {
                case.requires_kubelet.then(|| "it requires a real kubelet, and the local backend simulates them".into())
            }
        }
    }
}

/// A running cluster. It stops when it is dropped.
pub struct Cluster {
    pub mirror: Mirror,
    pub tools: Tools,
    /// The API server's minor version, such as `1.34`.
    pub kubernetes: String,
    local: local::Local,
}

impl Cluster {
    pub async fn start(tools: &Tools) -> Result<Self> {
        let (local, mirror) = local::Local::start(tools).await?;
        let version: serde_json::Value = mirror.api.get("/version").await?;
        let minor = version["gitVersion"].as_str().unwrap_or_default().trim_start_matches('v').split('.').take(2);
        Ok(Self { mirror, tools: tools.clone(), kubernetes: crate::text::joined(minor, "."), local })
    }

    /// Leaves nothing of the last case, and adds the nodes of this one. After an error, discard the cluster.
    pub async fn prepare(&mut self, case: &Case) -> Result<()> {
        // A script may have changed its kubeconfig, or cached kinds that are now gone.
        let folder = self.case_folder();
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).context(format_args!("creating {}", folder.display()))?;
        std::fs::write(self.kubeconfig(), self.local.kubeconfig()).context("writing the kubeconfig")?;
        self.mirror.edit_inventory(|inventory| {
            *inventory = Inventory { stand_ins: case.stand_ins.clone(), ..Inventory::default() }
        });
        self.local.reset(&self.mirror).await?;
        self.add_nodes(&case.cluster.nodes).await
    }

    pub async fn add_nodes(&self, nodes: &[NodePlan]) -> Result<()> {
        self.mirror.edit_inventory(|inventory| {
            inventory.nodes.extend(nodes.iter().map(|node| (node.name.clone(), node.clone())))
        });
        local::add_nodes(&self.mirror, nodes).await
    }

    /// What the nodes have still to do about an observation.
    pub fn unfinished(&self, observation: &Observation) -> Option<String> {
        local::unfinished(observation)
    }

    /// A private folder that is emptied for each case.
    pub fn case_folder(&self) -> PathBuf {
        self.local.folder().join("case")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.case_folder().join("kubeconfig")
    }

    /// The environment in which a program reaches this cluster and no other.
    pub fn environment(&self) -> Result<Vec<(&'static str, std::ffi::OsString)>> {
        Ok(vec![
            ("KUBECONFIG", self.kubeconfig().into()),
            ("KUBECACHEDIR", self.case_folder().join("cache").into()),
            ("PATH", self.tools.search_path()?),
        ])
    }

    /// Text that must not reach a report.
    pub fn credentials(&self) -> Vec<String> {
        vec![self.local.token().into()]
    }

    /// Each component's name and the end of its log.
    pub fn logs(&self) -> Vec<(String, String)> {
        self.local.logs()
    }

    /// The fault of a component that has stopped.
    pub fn breakage(&self) -> Option<crate::fault::Fault> {
        self.local.breakage()
    }

    /// Lets the cluster outlive Landfall, until its folder is removed. Returns the folder.
    pub fn keep(self) -> Result<PathBuf> {
        self.local.keep()
    }
}
