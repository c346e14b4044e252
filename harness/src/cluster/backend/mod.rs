//! Backends: each gives a case a clean cluster with the nodes that it asks for.

mod admission;
mod api_server;
mod cluster;
mod etcd;
mod existing;
mod kind;
mod local;
mod nodes;
mod pending_writes;
mod reset;
mod stand_ins;
mod tunnel;

pub use cluster::Cluster;
pub use existing::KubeContext;
pub use kind::agent::run_if_agent;
pub use kind::{Docker, WORKSPACE_LABEL, diagnose_docker, remove_abandoned_containers};

use super::tools::ToolSource;
use crate::model::plan::{Case, Purpose};

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Backend {
    /// A real control plane as child processes, with simulated kubelets
    #[default]
    Local,
    /// A kind cluster in Docker, with real kubelets that hand out fake GPUs
    Kind,
    /// The cluster that --context names, with its own nodes and real pods
    Existing,
}

/// How to make clusters.
#[derive(Debug, Clone, Default)]
pub struct BackendConfig {
    pub backend: Backend,
    /// For kind, in the place of the default.
    pub node_image: Option<String>,
    /// How many nodes a cluster that can't grow should have room for.
    pub max_nodes: usize,
    /// For the existing backend.
    pub context: KubeContext,
}

impl BackendConfig {
    /// One whose clusters can serve all of `cases` in turn.
    pub fn new<'a>(
        backend: Backend,
        node_image: Option<String>,
        cases: impl IntoIterator<Item = &'a Case>,
    ) -> Self {
        let order = Self {
            backend,
            node_image,
            ..Self::default()
        };
        let runnable = cases
            .into_iter()
            .filter(|case| order.reason_to_skip(case).is_none());
        Self {
            max_nodes: runnable
                .map(|case| case.all_nodes().count())
                .max()
                .unwrap_or(0),
            ..order
        }
    }

    /// Why its clusters can't run a case, if they can't.
    pub fn reason_to_skip(&self, case: &Case) -> Option<String> {
        if case.skip.is_some() {
            return case.skip.clone();
        }
        let version = case.cluster.kubernetes.as_ref().filter(|minor| {
            *minor != crate::cluster::tools::KUBERNETES && self.node_image.is_none()
        });
        match self.backend {
            Backend::Local => case
                .requires_kubelet
                .then(|| "it requires a real kubelet, which --backend kind has".into()),
            Backend::Kind => version
                .map(|minor| format!("Kubernetes {minor} on kind needs --node-image"))
                .or_else(|| kind::reason_to_skip(case)),
            Backend::Existing => existing::reason_to_skip(case),
        }
    }
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Kind => "kind",
            Self::Existing => "existing",
        }
    }

    pub fn purpose(self) -> Purpose {
        if self == Self::Existing {
            Purpose::Existing
        } else {
            Purpose::Run
        }
    }

    /// What is not real on this backend.
    pub fn simulated(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["kubelets"],
            Self::Kind => &["hardware", "containers"],
            Self::Existing => &[],
        }
    }

    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Local => &[
                "etcd",
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
                "kubectl",
            ],
            Self::Kind => &["kind", "kubectl"],
            Self::Existing => &["kubectl"],
        }
    }

    /// Whether the user brings the control plane, so that it may be of any version.
    pub fn has_own_binaries(self, tools: &ToolSource, node_image: Option<&str>) -> bool {
        match self {
            Self::Local => tools.bin_dir.is_some(),
            Self::Kind => node_image.is_some(),
            Self::Existing => true,
        }
    }
}
