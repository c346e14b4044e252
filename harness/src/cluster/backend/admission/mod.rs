//! Webhooks, admission policies and APIServices on a cluster that Landfall made.
//!
//! The API server reaches nothing but a socket of Landfall's ([`egress`]), where [`reviews`] answers for the servers
//! that don't run. [`audit`] hears of each change to a webhook or policy, and exempts Landfall's own writes from it.

mod aggregation;
mod amendments;
mod audit;
mod authority;
mod canary;
mod egress;
mod reviews;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use canary::{Plugin, until_loaded};

use super::api_server::{AUDIT_KUBECONFIG, AUDIT_POLICY, EGRESS, FOLDER, SOCKET, TRUSTED};
use crate::cluster::watch::{Actors, ClusterCache, Settler};
use crate::model::observation::Observation;
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace::Workspace;
use authority::Authority;
use webhook::Webhook;

/// The name under which the API server calls Landfall itself. It is never looked up.
const OWN_HOST: &str = "landfall.invalid";

/// What the API server needs before it starts. Its calls wait on the socket until [`Self::serve`].
pub struct Egress {
    listener: UnixListener,
    authority: Authority,
}

impl Egress {
    /// Writes the files that the API server's flags name. The two sockets are paths as the API server sees them.
    pub fn prepare(
        workspace: &Workspace,
        control_plane_socket: &str,
        cluster_socket: &str,
    ) -> Result<Self> {
        let authority = Authority::new()?;
        let files = [
            (
                EGRESS,
                egress::configuration(control_plane_socket, cluster_socket).to_string(),
            ),
            (AUDIT_POLICY, audit::policy().to_string()),
            (AUDIT_KUBECONFIG, audit::kubeconfig().to_string()),
            (&format!("{TRUSTED}/landfall.pem"), authority.pem()),
        ];
        for (name, content) in files {
            workspace.write(&format!("{FOLDER}/{name}"), content)?;
        }
        let socket = workspace.socket_path(&format!("{FOLDER}/{SOCKET}"));
        Ok(Self {
            listener: UnixListener::bind(socket).context("listening for the API server's calls")?,
            authority,
        })
    }

    /// Answers until the server is dropped. `unfinished` says what the backend's kubelets have still to do.
    pub fn serve(
        self,
        cache: ClusterCache,
        unfinished: fn(&Observation) -> Option<String>,
    ) -> Server {
        let admission = Arc::new(Admission {
            cache,
            authority: self.authority,
            kubelets: Kubelets { unfinished },
            amending: Default::default(),
            case: Default::default(),
        });
        let task = tokio::spawn(egress::serve(self.listener, admission.clone()));
        Server {
            admission,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

pub struct Server {
    pub admission: Arc<Admission>,
    _task: AbortOnDropHandle<()>,
}

pub struct Admission {
    cache: ClusterCache,
    authority: Authority,
    kubelets: Kubelets,
    /// Held while webhooks or policies are being amended and loaded.
    amending: tokio::sync::Mutex<()>,
    case: Mutex<CaseState>,
}

/// What has happened since the case began.
#[derive(Default)]
struct CaseState {
    assumptions: BTreeSet<String>,
    /// The calls whose webhooks are already among the assumptions.
    calls: BTreeSet<webhook::Call>,
    /// The UIDs of the objects that have been converted, in this case and in earlier ones.
    converted: BTreeSet<String>,
    converted_earlier: BTreeSet<String>,
    /// Whether a policy has had a `paramKind`.
    has_policy_parameters: bool,
    /// The plugins that the case has configured, each with an API version that serves it.
    configured: BTreeMap<Plugin, String>,
    /// Those of them that may not have loaded the last change.
    unloaded: BTreeSet<Plugin>,
    ended: CancellationToken,
    namespace_finalizer: Option<AbortOnDropHandle<()>>,
}

impl Admission {
    pub fn begin_case(&self) {
        let mut case = self.case();
        let converted_earlier = &case.converted_earlier | &case.converted;
        *case = CaseState {
            converted_earlier,
            ..CaseState::default()
        };
    }

    pub fn assumptions(&self) -> Vec<String> {
        self.case().assumptions.iter().cloned().collect()
    }

    /// A sentence for each webhook that refuses what it covers, for want of a server.
    pub async fn failing_webhooks(&self) -> Result<Vec<String>> {
        let mut sentences = vec![];
        for webhook in Webhook::all(&self.cache.api)
            .await?
            .iter()
            .filter(|webhook| webhook.fails_closed())
        {
            let Some(server) = webhook.server() else {
                continue;
            };
            let cause = reviews::why_unreachable(self, &server).await?;
            sentences.extend(
                cause.map(|cause| format!("{webhook} refuses to {}: {cause}", webhook.requests())),
            );
        }
        Ok(sentences)
    }

    /// Returns once every webhook and policy so far is in force.
    pub async fn until_in_force(&self) -> Result<()> {
        let _one_at_a_time = self.amending.lock().await;
        self.load_changes(|_| true).await
    }

    /// Keeps the case's last calls from reaching into the next: those that wait for pods, and any amendment under way.
    pub async fn end_case(&self) -> Result<()> {
        self.case().ended.cancel();
        drop(self.amending.lock().await);
        // The API server stops watching a kind with the last policy that reads it, and keeps its copy for the next.
        if self.case().has_policy_parameters {
            return Err(Error::new(
                "the API server would remember the parameters of an admission policy",
            ));
        }
        Ok(())
    }

    /// Returns once the API server has forgotten the webhooks and policies that a reset has taken out of etcd.
    pub async fn until_forgotten(&self) -> Result<()> {
        {
            let mut case = self.case();
            case.unloaded = case.configured.keys().copied().collect();
        }
        self.until_in_force().await
    }

    fn note_change(&self, plugin: Plugin, version: &str) {
        let mut case = self.case();
        case.configured.insert(plugin, version.into());
        case.unloaded.insert(plugin);
        case.calls.clear();
    }

    /// The caller holds `amending`.
    async fn load_changes(&self, is_awaited: fn(Plugin) -> bool) -> Result<()> {
        let configured = self.case().configured.clone();
        for (plugin, version) in configured {
            if is_awaited(plugin) && self.case().unloaded.contains(&plugin) {
                until_loaded(&self.cache.exempt_api, plugin, &version).await?;
                self.case().unloaded.remove(&plugin);
            }
        }
        Ok(())
    }

    /// Waits for the pods that are on their way, so that what follows does not depend on how quick they are.
    /// A cluster that does not settle is no error here: the next `expect` names the cause.
    async fn let_pods_start(&self, limit: Duration) {
        let ended = self.case().ended.clone();
        ended
            .run_until_cancelled(Settler::new(&self.cache, limit, &self.kubelets).settle())
            .await;
    }

    fn assume(&self, assumption: String) {
        self.case().assumptions.insert(assumption);
    }

    fn case(&self) -> MutexGuard<'_, CaseState> {
        self.case.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The only actors that a pod's start waits for.
struct Kubelets {
    unfinished: fn(&Observation) -> Option<String>,
}

impl Actors for Kubelets {
    fn unfinished(&self, observation: &Observation) -> Option<String> {
        (self.unfinished)(observation)
    }

    async fn confirm(&self, _: &mut Observation) -> Result<Option<String>> {
        Ok(None)
    }

    fn hear(&self, _: &str) {}
}
