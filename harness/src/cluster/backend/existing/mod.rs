//! The `existing` backend: a cluster that the user named, with its own nodes and real pods.
//!
//! Every request of a case, whether Landfall's, Helm's or a script's, goes through one guard. The
//! guard records what the case creates in a ledger, and refuses to change anything else.

mod guard;
mod ledger;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Backend, Capabilities, ClusterCredentials, StartedCluster};
use crate::cluster::client::api::Api;
use crate::cluster::client::kubeconfig;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Meta;
use crate::model::observation::{Observation, infer_inventory};
use crate::model::plan::{Action, Behaviour, Case, ClusterHints, Inventory, NodePlan};
use crate::util::error::{CommandError, Context, Error, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};
use guard::Guard;
use ledger::Ledger;

/// Pods may take their whole grace period to go, and a namespace waits for its pods.
const MIN_CLEANUP_TIMEOUT: Duration = Duration::from_secs(120);

/// Which cluster to connect to, and what the user has said about it.
#[derive(Debug, Clone, Default)]
pub struct KubeContext {
    /// `None` means the kubeconfig that kubectl would use.
    pub kubeconfig: Option<PathBuf>,
    pub context: String,
    pub hints: ClusterHints,
}

pub struct ExistingCluster {
    /// Talks to the API server directly, bypassing the write guard. Cleanup needs it, because the
    /// guard refuses writes once a case has ended.
    unguarded_api: Api,
    cache: ClusterCache,
    ledger: Arc<Ledger>,
    hints: ClusterHints,
    _guard: Guard,
    _workspace: Workspace,
}

impl ExistingCluster {
    pub async fn connect(target: &KubeContext) -> Result<StartedCluster> {
        let context = Some(target.context.clone());
        let unguarded_api = match kubeconfig::connect(target.kubeconfig.as_deref(), context).await {
            Ok((api, _context)) => api,
            Err(CommandError::Broken(error)) => return Err(error),
            Err(CommandError::BadInput(problems)) => {
                return Err(Error::new(problems[0].one_line()));
            }
        };

        let workspace = Workspace::create(unique_temp_path("cluster"))?;
        let ledger = Arc::new(Ledger::default());
        let guard = Guard::start(unguarded_api.clone(), ledger.clone())
            .await
            .context("listening on 127.0.0.1")?;
        let credentials = ClusterCredentials {
            folder: workspace.path().into(),
            kubeconfig: guard.kubeconfig(),
            secrets: vec![guard.password.clone()],
            etcd: None,
            egress: None,
        };

        // Nothing is exempt from an existing cluster's admission, so both clients are the same.
        let guarded_api = Api::from_local_kubeconfig(&credentials.kubeconfig).await?;
        let cache = ClusterCache::start(guarded_api.clone(), guarded_api);
        let backend = Box::new(Self {
            unguarded_api,
            cache: cache.clone(),
            ledger,
            hints: target.hints.clone(),
            _guard: guard,
            _workspace: workspace,
        });
        Ok(StartedCluster {
            backend,
            credentials,
            cache,
        })
    }
}

#[async_trait(?Send)]
impl Backend for ExistingCluster {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            runs_real_pods: true,
            allows_barriers: false,
            resets_between_cases: false,
        }
    }

    async fn add_nodes(&self, _plans: &[NodePlan]) -> Result<()> {
        Err(Error::new("an existing cluster has its own nodes"))
    }

    async fn begin_case(&self, _case: &Case) -> Result<()> {
        self.ledger.open();
        Ok(())
    }

    async fn end_case(&self, case: &Case) -> Result<()> {
        let limit = case.timeout.max(MIN_CLEANUP_TIMEOUT);
        self.ledger
            .remove_all(&self.unguarded_api, &self.cache, limit)
            .await
    }

    /// Infers the nodes' hardware, and marks the workloads that the case did not create.
    fn annotate(&self, observation: &mut Observation) {
        let preexisting_workloads = observation
            .workloads
            .iter()
            .filter(|workload| !self.ledger.owns(&workload.meta))
            .map(|workload| workload.id.clone())
            .collect();
        let inferred = infer_inventory(
            &observation.objects,
            &self.hints,
            &observation.inventory.stand_ins,
        );
        observation.set_inventory(Arc::new(Inventory {
            preexisting_workloads,
            ..inferred
        }));
    }

    fn owns(&self, meta: &Meta) -> bool {
        self.ledger.owns(meta)
    }

    fn created_paths(&self) -> Option<Vec<String>> {
        Some(self.ledger.created_paths())
    }

    fn write_count(&self) -> Option<usize> {
        Some(self.ledger.write_count())
    }

    fn keep(self: Box<Self>) -> Result<()> {
        Err(Error::new("an existing cluster is not Landfall's to keep"))
    }
}

/// Says why `case` can't run where pods are real, or returns `None` if it can.
pub fn reason_to_skip(case: &Case) -> Option<String> {
    if case
        .stand_ins
        .iter()
        .any(|stand_in| stand_in.changes_nodes() || stand_in.behaves != Behaviour::Runs)
    {
        return Some("it has stand-ins that act, and an existing cluster runs real pods".into());
    }
    if case
        .steps
        .iter()
        .any(|step| matches!(step.action, Action::RefreshDevices(_)))
    {
        return Some("`refreshDevices` needs the fake plugins of --backend kind".into());
    }
    None
}
