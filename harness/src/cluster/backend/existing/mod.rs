//! The `existing` backend: a cluster that the user named, with its own nodes and real pods.
//!
//! Every request of a case, be it Landfall's, Helm's or a script's, goes through one guard. That keeps the
//! ledger of what the case made, and refuses to change anything else.

mod guard;
mod ledger;

use std::sync::Arc;
use std::time::Duration;

use super::cluster::ClusterCredentials;
use crate::cluster::client::api::Api;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Meta;
use crate::model::observation::{Observation, infer_inventory};
use crate::model::plan::{Action, Behaviour, Case, ClusterHints, Inventory};
use crate::util::error::{CommandError, Context, Error, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};
use guard::Guard;
use ledger::Ledger;

/// Where the cluster is, and what the user has said of it.
#[derive(Debug, Clone, Default)]
pub struct KubeContext {
    pub kubeconfig: Option<std::path::PathBuf>,
    pub context: String,
    pub hints: ClusterHints,
}

pub struct ExistingCluster {
    /// It leads past the guard.
    api: Api,
    ledger: Arc<Ledger>,
    hints: ClusterHints,
    _guard: Guard,
    _workspace: Workspace,
}

impl ExistingCluster {
    pub async fn connect(
        address: &KubeContext,
    ) -> Result<(Self, ClusterCredentials, ClusterCache)> {
        let connected = crate::cluster::client::kubeconfig::connect(
            address.kubeconfig.as_deref(),
            Some(address.context.clone()),
        )
        .await;
        let (api, _) = connected.map_err(|unreadable| match unreadable {
            CommandError::Broken(fault) => fault,
            CommandError::BadInput(problems) => Error::new(problems[0].one_line()),
        })?;
        let (workspace, ledger) = (
            Workspace::create(unique_temp_path("cluster"))?,
            Arc::new(Ledger::default()),
        );
        let guard = Guard::start(api.clone(), ledger.clone())
            .await
            .context("listening on 127.0.0.1")?;
        let access = ClusterCredentials {
            folder: workspace.path().into(),
            kubeconfig: guard.kubeconfig(),
            secrets: vec![guard.password.clone()],
            store: None,
            egress: None,
        };
        let guarded_api = Api::direct(&access.kubeconfig).await?;
        // Nothing is exempt from an existing cluster's admission.
        let cache = ClusterCache::start(guarded_api.clone(), guarded_api);
        Ok((
            Self {
                api,
                ledger,
                hints: address.hints.clone(),
                _guard: guard,
                _workspace: workspace,
            },
            access,
            cache,
        ))
    }

    pub fn begin_case(&self) {
        self.ledger.open();
    }

    /// Deletes all that the case made, and returns when it is gone.
    pub async fn end_case(&self, cache: &ClusterCache, limit: Duration) -> Result<()> {
        self.ledger.remove_all(&self.api, cache, limit).await
    }

    /// Adds what can be told of the nodes, and which workloads are not the case's.
    pub fn annotate(&self, observation: &mut Observation) {
        let others = observation
            .workloads
            .iter()
            .filter(|workload| !self.ledger.owns(&workload.meta));
        let provided = others.map(|workload| workload.id.clone()).collect();
        let inventory = infer_inventory(
            &observation.objects,
            &self.hints,
            &observation.inventory.stand_ins,
        );
        observation.inventory = Arc::new(Inventory {
            preexisting_workloads: provided,
            ..inventory
        });
    }

    pub fn owns(&self, meta: &Meta) -> bool {
        self.ledger.owns(meta)
    }

    /// How many writes the guard has let through.
    pub fn write_count(&self) -> usize {
        self.ledger.writes()
    }

    /// The paths of what the case has made.
    pub fn created_paths(&self) -> Vec<String> {
        self.ledger.paths()
    }
}

pub fn reason_to_skip(case: &Case) -> Option<String> {
    let acts = case
        .stand_ins
        .iter()
        .any(|own| own.changes_nodes() || own.behaves != Behaviour::Runs);
    let refreshes = case
        .steps
        .iter()
        .any(|step| matches!(step.action, Action::RefreshDevices(_)));
    let reasons = [
        (
            acts,
            "it has stand-ins that act, and an existing cluster runs real pods",
        ),
        (
            refreshes,
            "`refreshDevices` needs the fake plugins of --backend kind",
        ),
    ];
    reasons
        .into_iter()
        .find(|(applies, _)| *applies)
        .map(|(_, reason)| reason.into())
}
