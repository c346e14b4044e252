//! Chooses a backend, and says what it needs and what it can run before any cluster starts.

use super::StartedCluster;
use super::existing::{self, ExistingCluster, KubeContext};
use super::kind::{self, KindCluster};
use super::local::LocalCluster;
use crate::cluster::tools::{ToolSource, Tools, packaged_versions};
use crate::model::plan::{Case, DEFAULT_KUBERNETES, KubernetesVersions, Purpose};
use crate::util::error::Result;

// The comments on the variants are the help of `--backend`.
#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum BackendType {
    /// A real control plane as child processes, with simulated kubelets
    #[default]
    Local,
    /// A kind cluster in Docker, with real kubelets that hand out fake GPUs
    Kind,
    /// The cluster that --context names, with its own nodes and real pods
    Existing,
}

impl BackendType {
    /// The name that flags and reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Kind => "kind",
            Self::Existing => "existing",
        }
    }

    /// Whether Landfall starts the clusters itself, instead of using one that the user named.
    pub fn creates_clusters(self) -> bool {
        match self {
            Self::Local | Self::Kind => true,
            Self::Existing => false,
        }
    }

    /// Whether clusters start in seconds and cost little when idle, so that it pays to run
    /// several at once and to keep idle ones for later cases.
    pub fn has_cheap_clusters(self) -> bool {
        match self {
            Self::Local => true,
            Self::Kind | Self::Existing => false,
        }
    }

    /// Whether the greatest number of nodes has to be chosen when a cluster starts.
    pub fn has_fixed_size(self) -> bool {
        match self {
            Self::Kind => true,
            Self::Local | Self::Existing => false,
        }
    }

    /// Whether a start takes so long that users should be told, and cases ordered to avoid one.
    pub fn starts_slowly(self) -> bool {
        match self {
            Self::Kind => true,
            Self::Local | Self::Existing => false,
        }
    }

    /// What scenarios are loaded for, which decides the steps that they may have.
    pub fn purpose(self) -> Purpose {
        match self {
            Self::Local | Self::Kind => Purpose::Run,
            Self::Existing => Purpose::Existing,
        }
    }

    /// The parts that are not real on this backend, as reports name them.
    pub fn simulated(self) -> &'static [&'static str] {
        match self {
            Self::Local => &["kubelets"],
            Self::Kind => &["hardware", "containers"],
            Self::Existing => &[],
        }
    }

    /// The programs that have to be installed for it.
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

    /// The versions of Kubernetes that scenarios may name.
    pub fn kubernetes_versions(
        self,
        tools: &ToolSource,
        node_image: Option<&str>,
    ) -> KubernetesVersions {
        let user_brings_control_plane = match self {
            Self::Local => tools.bin_dir.is_some(),
            Self::Kind => node_image.is_some(),
            Self::Existing => true,
        };
        if user_brings_control_plane {
            KubernetesVersions::Any
        } else {
            packaged_versions()
        }
    }

    /// Checks what it needs besides [`Self::programs`]. Each item is a remark, or what is missing.
    pub async fn diagnose(
        self,
        source: &ToolSource,
        node_image: Option<&str>,
    ) -> Vec<Result<String>> {
        match self {
            Self::Kind => {
                let tools = source.find_installed(&["kind"]).await;
                kind::diagnose_docker(node_image, tools.as_ref()).await
            }
            Self::Local | Self::Existing => Vec::new(),
        }
    }
}

/// The settings from which clusters are made.
#[derive(Debug, Clone, Default)]
pub struct BackendConfig {
    pub backend: BackendType,
    /// The image of kind's nodes. `None` means the default one.
    pub node_image: Option<String>,
    /// How many nodes a cluster of a fixed size should have room for.
    pub max_nodes: usize,
    /// The cluster that the `existing` backend connects to.
    pub context: KubeContext,
}

impl BackendConfig {
    /// Makes settings whose clusters are large enough for each of `cases`.
    pub fn new<'a>(
        backend: BackendType,
        node_image: Option<String>,
        cases: impl IntoIterator<Item = &'a Case>,
    ) -> Self {
        let config = Self {
            backend,
            node_image,
            ..Self::default()
        };
        let max_nodes = cases
            .into_iter()
            .filter(|case| config.reason_to_skip(case).is_none())
            .map(|case| case.node_count())
            .max()
            .unwrap_or(0);
        Self {
            max_nodes,
            ..config
        }
    }

    /// Says why this backend can't run `case`, or returns `None` if it can.
    pub fn reason_to_skip(&self, case: &Case) -> Option<String> {
        if case.skip_reason.is_some() {
            return case.skip_reason.clone();
        }
        match self.backend {
            BackendType::Local if case.requires_kubelet => {
                Some("it requires a real kubelet, which --backend kind has".into())
            }
            BackendType::Local => None,
            BackendType::Kind => match &case.cluster.kubernetes {
                Some(minor) if minor != DEFAULT_KUBERNETES && self.node_image.is_none() => {
                    Some(format!("Kubernetes {minor} on kind needs --node-image"))
                }
                _ => kind::reason_to_skip(case),
            },
            BackendType::Existing => existing::reason_to_skip(case),
        }
    }

    /// Starts, or connects to, a control plane that can run `case`.
    pub(in crate::cluster) async fn start(
        &self,
        tools: &Tools,
        case: &Case,
    ) -> Result<StartedCluster> {
        let api_server = &case.cluster.api_server;
        match self.backend {
            BackendType::Local => LocalCluster::start(tools, api_server).await,
            BackendType::Kind => {
                let workers = self.max_nodes.max(case.node_count());
                KindCluster::start(tools, api_server, self.node_image.as_deref(), workers).await
            }
            BackendType::Existing => ExistingCluster::connect(&self.context).await,
        }
    }
}
