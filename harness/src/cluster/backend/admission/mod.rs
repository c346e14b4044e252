//! Makes admission webhooks, admission policies and APIServices work on a cluster that Landfall
//! created, where the servers behind them do not run.
//!
//! The API server can reach nothing but a Unix socket that Landfall listens on ([`egress`]). There,
//! [`reviews`] answers on behalf of the missing webhook servers, and [`audit`] is told of every
//! change to a webhook or policy, so that it can exempt Landfall's own writes from it. A call
//! to one of the [`real_servers`] is passed on.

mod aggregation;
mod amendments;
mod audit;
mod canary;
mod egress;
mod real_servers;
mod reviews;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use canary::{Plugin, wait_until_loaded};

use super::api_server::{
    AUDIT_KUBECONFIG_FILE, AUDIT_POLICY_FILE, CONFIG_FOLDER, EGRESS_CONFIG_FILE, EGRESS_SOCKET,
    TRUSTED_CA_FOLDER,
};
use crate::cluster::authority::CertificateAuthority;
use crate::cluster::watch::{Actors, ClusterCache, Settler};
use crate::model::observation::Observation;
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace::Workspace;
use real_servers::RealServers;
use webhook::{Webhook, WebhookCall};

/// The host name under which the API server calls Landfall itself. It is never looked up in DNS.
const LANDFALL_HOST: &str = "landfall.invalid";

/// The socket and the certificate authority, which have to exist before the API server starts.
///
/// The API server's calls queue up on the socket until [`Self::serve`] is called.
pub struct Egress {
    listener: UnixListener,
    authority: CertificateAuthority,
}

impl Egress {
    /// Writes the files that the API server's flags refer to, and binds the socket.
    ///
    /// `control_plane_socket` and `cluster_socket` are paths as the API server sees them.
    pub fn prepare(
        workspace: &Workspace,
        control_plane_socket: &str,
        cluster_socket: &str,
    ) -> Result<Self> {
        let authority = CertificateAuthority::new()?;

        let egress_config = egress::selector_config(control_plane_socket, cluster_socket);
        let certificate_file = format!("{TRUSTED_CA_FOLDER}/landfall.pem");
        let files = [
            (EGRESS_CONFIG_FILE, egress_config.to_string()),
            (AUDIT_POLICY_FILE, audit::policy().to_string()),
            (AUDIT_KUBECONFIG_FILE, audit::kubeconfig().to_string()),
            (certificate_file.as_str(), authority.certificate_pem()),
        ];
        for (name, content) in files {
            workspace.write(&format!("{CONFIG_FOLDER}/{name}"), content)?;
        }

        let socket = workspace.socket_path(&format!("{CONFIG_FOLDER}/{EGRESS_SOCKET}"));
        let listener =
            UnixListener::bind(socket).context("listening for the API server's calls")?;
        Ok(Self {
            listener,
            authority,
        })
    }

    /// Answers the API server's calls until the returned [`Server`] is dropped.
    ///
    /// `describe_pending_work` says what the backend's kubelets still have to do, if anything.
    pub fn serve(
        self,
        cache: ClusterCache,
        describe_pending_work: fn(&Observation) -> Option<String>,
    ) -> Server {
        let admission = Arc::new(Admission {
            cache,
            authority: self.authority,
            kubelets: Kubelets {
                describe_pending_work,
            },
            amendment_lock: AsyncMutex::default(),
            case: Mutex::default(),
        });
        let task = tokio::spawn(egress::serve(self.listener, admission.clone()));
        Server {
            admission,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

/// The task that answers the API server's calls. It stops when this value is dropped.
pub struct Server {
    pub admission: Arc<Admission>,
    _task: AbortOnDropHandle<()>,
}

/// The state that the handlers of the API server's calls share with the code that runs a case.
pub struct Admission {
    cache: ClusterCache,
    authority: CertificateAuthority,
    kubelets: Kubelets,
    /// Held while webhooks or policies are being amended and loaded.
    amendment_lock: AsyncMutex<()>,
    case: Mutex<CaseState>,
}

/// What has happened since the current case began.
#[derive(Default)]
struct CaseState {
    /// What the case's verdict takes for granted about the servers that do not run.
    assumptions: BTreeSet<String>,
    /// The calls whose webhooks are already listed in `assumptions`.
    recorded_calls: BTreeSet<WebhookCall>,
    /// The UIDs of the objects that went through a conversion webhook in this case.
    converted_uids: BTreeSet<String>,
    /// The UIDs of the objects that went through a conversion webhook in earlier cases.
    earlier_converted_uids: BTreeSet<String>,
    /// Whether any policy has had a `paramKind`.
    has_policy_parameters: bool,
    /// The plugins that the case has configured, each with an API version that serves it.
    configured_plugins: BTreeMap<Plugin, String>,
    /// The configured plugins that may not have loaded their latest change.
    stale_plugins: BTreeSet<Plugin>,
    /// `None` if the case runs no real container.
    real_servers: Option<RealServers>,
    /// Cancelled in order to close the connections on which Landfall answers for a server.
    connections: CancellationToken,
    /// Cancelled when the case ends.
    ended: CancellationToken,
    /// The task that finalizes namespaces. It runs once the case has an unanswered APIService.
    namespace_finalizer: Option<AbortOnDropHandle<()>>,
}

impl Admission {
    /// Forgets the previous case, except for which objects it converted.
    pub fn begin_case(&self, has_real_containers: bool) {
        let mut case = self.case();
        // The API server would reuse an open connection, whoever serves its Service by then.
        if has_real_containers {
            std::mem::take(&mut case.connections).cancel();
        }
        let earlier_converted_uids = &case.earlier_converted_uids | &case.converted_uids;
        *case = CaseState {
            earlier_converted_uids,
            real_servers: has_real_containers.then(RealServers::default),
            connections: case.connections.clone(),
            ..CaseState::default()
        };
    }

    /// Returns what the current case has taken for granted about the servers that do not run.
    pub fn assumptions(&self) -> Vec<String> {
        self.case().assumptions.iter().cloned().collect()
    }

    /// Describes each webhook that refuses every request it covers because its server is
    /// unreachable.
    pub async fn describe_failing_webhooks(&self) -> Result<Vec<String>> {
        let mut descriptions = vec![];
        for webhook in Webhook::list(&self.cache.api).await? {
            if !webhook.fails_closed() {
                continue;
            }
            let Some(server) = webhook.server() else {
                continue;
            };
            if let Some(cause) = reviews::why_unreachable(self, &server).await? {
                let requests = webhook.describe_rules();
                descriptions.push(format!("{webhook} refuses to {requests}: {cause}"));
            }
        }
        Ok(descriptions)
    }

    /// Waits until the API server enforces every webhook and policy written so far.
    pub async fn wait_until_in_force(&self) -> Result<()> {
        let _amendment_guard = self.amendment_lock.lock().await;
        self.wait_for_stale_plugins(|_| true).await
    }

    /// Keeps the case's last calls from affecting the next case. It releases the calls that are
    /// waiting for pods, and waits for any amendment in progress.
    ///
    /// Fails if the API server holds state that a reset cannot clear.
    pub async fn end_case(&self) -> Result<()> {
        self.case().ended.cancel();
        drop(self.amendment_lock.lock().await);

        // When the last policy with some `paramKind` is deleted, the API server stops watching that
        // kind. It keeps its cached copy, though, and would give that to the next such policy.
        if self.case().has_policy_parameters {
            return Err(Error::new(
                "the API server would remember the parameters of an admission policy",
            ));
        }
        Ok(())
    }

    /// Waits until the API server has dropped the webhooks and policies that a reset deleted from
    /// etcd.
    pub async fn wait_until_forgotten(&self) -> Result<()> {
        self.mark_all_plugins_stale();
        self.wait_until_in_force().await
    }

    fn mark_all_plugins_stale(&self) {
        let mut case = self.case();
        case.stale_plugins = case.configured_plugins.keys().copied().collect();
    }

    /// Records that one of `plugin`'s objects was written through the API version `version`.
    fn record_change(&self, plugin: Plugin, version: &str) {
        let mut case = self.case();
        case.configured_plugins.insert(plugin, version.into());
        case.stale_plugins.insert(plugin);
        // The same call may match different webhooks after the change.
        case.recorded_calls.clear();
    }

    /// Waits until each stale plugin that `filter` accepts has loaded its changes.
    ///
    /// The caller must hold `amendment_lock`.
    async fn wait_for_stale_plugins(&self, filter: fn(Plugin) -> bool) -> Result<()> {
        let configured_plugins = self.case().configured_plugins.clone();
        for (plugin, version) in configured_plugins {
            if filter(plugin) && self.case().stale_plugins.contains(&plugin) {
                wait_until_loaded(&self.cache.exempt_api, plugin, &version).await?;
                self.case().stale_plugins.remove(&plugin);
            }
        }
        Ok(())
    }

    /// Waits for the pods that are starting, so that what follows does not depend on their speed.
    ///
    /// A cluster that does not settle is not an error here, because the next `expect` step reports
    /// the cause.
    async fn wait_for_starting_pods(&self, timeout: Duration) {
        let case_ended = self.case().ended.clone();
        case_ended
            .run_until_cancelled(Settler::new(&self.cache, timeout, &self.kubelets).settle())
            .await;
    }

    fn record_assumption(&self, assumption: String) {
        self.case().assumptions.insert(assumption);
    }

    fn case(&self) -> MutexGuard<'_, CaseState> {
        self.case.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The backend's kubelets, which are the only actors that a starting pod waits for.
struct Kubelets {
    describe_pending_work: fn(&Observation) -> Option<String>,
}

impl Actors for Kubelets {
    fn pending_work(&self, observation: &Observation) -> Option<String> {
        (self.describe_pending_work)(observation)
    }

    async fn confirm(&self, _: &mut Observation) -> Result<Option<String>> {
        Ok(None)
    }

    fn on_wait(&self, _: &str) {}
}
