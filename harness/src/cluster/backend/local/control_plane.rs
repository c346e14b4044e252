//! Runs etcd, the API server, the controller manager and the scheduler as child processes, and
//! reports when one of them has stopped.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

use super::credentials::Credentials;
use crate::cluster::backend::ClusterCredentials;
use crate::cluster::backend::admission::Egress;
use crate::cluster::backend::api_server::{
    self, ADMISSION_CONFIG_FILE, CONFIG_FOLDER, EGRESS_SOCKET, TRUSTED_CA_FOLDER,
};
use crate::cluster::backend::etcd::Etcd;
use crate::cluster::client::api::Api;
use crate::cluster::client::roles::are_aggregated;
use crate::cluster::tools::Tools;
use crate::k8s::pod::ROOT_CERTIFICATE;
use crate::model::plan::ApiServerPlan;
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::json::items;
use crate::util::process::workspace::{Workspace, unique_temp_path};

/// How long each component may take to become ready.
const START_TIMEOUT: Duration = Duration::from_secs(90);
const READY_POLL_INTERVAL: Duration = Duration::from_millis(15);
/// How much of each component's log [`ControlPlane::logs`] returns.
const MAX_LOG_BYTES: u64 = 1 << 20;
/// How much of a component's log an error quotes.
const MAX_QUOTED_LOG_BYTES: u64 = 3000;
/// `default`, `kube-system`, `kube-public` and `kube-node-lease`.
const BUILT_IN_NAMESPACE_COUNT: usize = 4;

/// etcd runs without authentication, so it listens only on sockets in the private folder.
const ETCD_FLAGS: &str = "
    --data-dir=data
    --listen-client-urls=unix://etcd:0
    --advertise-client-urls=unix://etcd:0
    --listen-peer-urls=unix://peer:0
    --initial-advertise-peer-urls=unix://peer:0
    --initial-cluster=default=unix://peer:0
    --unsafe-no-fsync
    --heartbeat-interval=10
    --election-timeout=50";

/// `TaintNodesByCondition` is off, so that a node is created with exactly the taints that the
/// scenario gives it. `WatchList` is off, because with it the packaged etcd is too old to serve a
/// watch that starts from no resource version.
const API_SERVER_FLAGS: &str = "
    --etcd-servers=unix://etcd:0
    --bind-address=127.0.0.1
    --advertise-address=127.0.0.1
    --tls-cert-file=serving.crt
    --tls-private-key-file=serving.key
    --token-auth-file=tokens.csv
    --anonymous-auth=false
    --service-account-key-file=accounts.pub
    --service-account-signing-key-file=accounts.key
    --service-account-issuer=https://kubernetes.default.svc
    --authorization-mode=RBAC
    --allow-privileged
    --service-cluster-ip-range=10.96.0.0/16
    --endpoint-reconciler-type=none
    --enable-priority-and-fairness=false
    --max-requests-inflight=0
    --max-mutating-requests-inflight=0
    --disable-admission-plugins=TaintNodesByCondition
    --feature-gates=WatchList=false";

/// The flags that the controller manager and the scheduler share.
const CLIENT_FLAGS: &str = "
    --leader-elect=false
    --secure-port=0";

/// The node lifecycle controller would expect heartbeats from the simulated kubelets. The controllers
/// for a cloud turn themselves off. A new pod autoscaler does nothing for one sync period.
const CONTROLLER_MANAGER_FLAGS: &str = "
    --kubeconfig=kube-controller-manager.kubeconfig
    --kube-api-qps=5000
    --kube-api-burst=5000
    --use-service-account-credentials
    --service-account-private-key-file=accounts.key
    --root-ca-file=serving.crt
    --horizontal-pod-autoscaler-sync-period=1s
    --controllers=*,-node-lifecycle-controller";

/// The scheduler's flags for these settings are deprecated.
const SCHEDULER_CONFIG: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: kube-scheduler.kubeconfig, qps: 5000, burst: 5000}
";

/// One process of the control plane.
struct Component {
    program: &'static str,
    /// The index of the process in the workspace.
    process_index: usize,
    /// The byte offset at which the current case's part of the log begins.
    log_start: u64,
}

/// A running control plane. Dropping it stops the processes and removes their folder.
pub struct ControlPlane {
    /// Checking whether a process has exited needs mutable access, hence the `RefCell`.
    workspace: RefCell<Workspace>,
    folder: PathBuf,
    components: Vec<Component>,
}

impl ControlPlane {
    /// Starts a control plane and waits until it is ready. Returns it with its credentials and an
    /// administrator's client.
    pub async fn start(
        tools: &Tools,
        plan: &ApiServerPlan,
    ) -> Result<(Self, ClusterCredentials, Api)> {
        let workspace = Workspace::create(unique_temp_path("cluster"))?;
        let (_reservation, port) = reserve_port().context("finding a free port on 127.0.0.1")?;
        let Credentials { tokens, kubeconfig } = Credentials::generate(&workspace, port)?;
        let admission_config = api_server::admission_config(plan);
        workspace.write(
            &format!("{CONFIG_FOLDER}/{ADMISSION_CONFIG_FILE}"),
            admission_config,
        )?;
        workspace.write("scheduler.yaml", SCHEDULER_CONFIG)?;
        let egress_socket = format!("{CONFIG_FOLDER}/{EGRESS_SOCKET}");
        let egress = Egress::prepare(&workspace, &egress_socket, &egress_socket)?;
        let api = Api::from_local_kubeconfig(&kubeconfig).await?;

        let folder = workspace.path().to_owned();
        let etcd_socket = workspace.socket_path("etcd:0");
        let mut control_plane = Self {
            workspace: RefCell::new(workspace),
            folder: folder.clone(),
            components: vec![],
        };
        control_plane.start_etcd(tools, &etcd_socket).await?;
        control_plane
            .start_kubernetes(tools, plan, port, &api)
            .await?;

        let credentials = ClusterCredentials {
            folder,
            kubeconfig,
            secrets: tokens,
            etcd: Some(Etcd::from_socket(&etcd_socket)?),
            egress: Some(egress),
        };
        Ok((control_plane, credentials, api))
    }

    /// Returns an error about the first component that has exited, if any has.
    pub fn crashed_component(&self) -> Option<Error> {
        self.components.iter().find_map(|component| {
            let program = component.program;
            let status = self
                .workspace
                .borrow_mut()
                .exit_status(component.process_index)?;
            Some(self.error_with_log(program, format!("{program} stopped ({status})")))
        })
    }

    /// Excludes everything that has been logged so far from [`Self::logs`].
    pub fn mark_logs(&mut self) {
        for component in &mut self.components {
            let path = log_path(&self.folder, component.program);
            component.log_start = fs::metadata(path).map_or(0, |metadata| metadata.len());
        }
    }

    /// Returns each component's name and the end of its log.
    pub fn logs(&self) -> Vec<(String, String)> {
        self.components
            .iter()
            .map(|component| {
                let path = log_path(&self.folder, component.program);
                let log = tail(&path, component.log_start, MAX_LOG_BYTES);
                (component.program.to_owned(), log)
            })
            .collect()
    }

    /// Lets the control plane outlive Landfall, until its folder is removed.
    pub fn keep(self) -> Result<()> {
        self.workspace.into_inner().keep()
    }

    async fn start_etcd(&mut self, tools: &Tools, socket: &Path) -> Result<()> {
        self.spawn(tools, "etcd", ETCD_FLAGS)?;
        self.wait_until_ready("etcd", async || socket.exists())
            .await
    }

    /// Starts the API server, and then the controller manager and the scheduler.
    async fn start_kubernetes(
        &mut self,
        tools: &Tools,
        plan: &ApiServerPlan,
        port: u16,
        api: &Api,
    ) -> Result<()> {
        let plan_flags: Vec<String> = api_server::flags(plan, CONFIG_FOLDER)
            .iter()
            .map(|(name, value)| format!("--{name}={value}"))
            .collect();
        let flags = format!(
            "{API_SERVER_FLAGS} --secure-port={port} {}",
            plan_flags.join(" ")
        );
        self.spawn(tools, "kube-apiserver", &flags)?;
        self.wait_until_ready("kube-apiserver", async || api.read("/readyz").await.is_ok())
            .await?;

        // The other components get the same feature gates as the API server.
        let feature_gates = plan_flags
            .iter()
            .find(|flag| flag.starts_with("--feature-gates="))
            .map_or("", String::as_str);
        for (program, extra_flags) in [
            ("kube-controller-manager", CONTROLLER_MANAGER_FLAGS),
            ("kube-scheduler", "--config=scheduler.yaml"),
        ] {
            let flags = format!("{CLIENT_FLAGS} {feature_gates} {extra_flags}");
            self.spawn(tools, program, &flags)?;
        }
        self.wait_until_ready("kube-controller-manager", async || {
            has_bootstrapped(api).await
        })
        .await
    }

    /// Starts a component in the workspace's folder. `flags` is split at whitespace.
    fn spawn(&mut self, tools: &Tools, program: &'static str, flags: &str) -> Result<()> {
        let mut command = Command::new(tools.path(program));
        command
            .args(flags.split_whitespace())
            .current_dir(&self.folder)
            // Variables such as ETCD_NAME or KUBERNETES_SERVICE_HOST would redirect a component.
            .env_clear()
            .env("PATH", tools.search_path()?)
            .env(
                "SSL_CERT_DIR",
                format!("{CONFIG_FOLDER}/{TRUSTED_CA_FOLDER}"),
            )
            // Fewer garbage collections trade some memory for a quicker start.
            .env("GOGC", "300");

        let log = log_path(&self.folder, program);
        let process_index = self.workspace.get_mut().spawn(&mut command, &log)?;
        self.components.push(Component {
            program,
            process_index,
            log_start: 0,
        });
        Ok(())
    }

    /// Polls `is_ready` until it holds. Fails if any component exits, or if the time runs out.
    async fn wait_until_ready(
        &self,
        program: &str,
        is_ready: impl AsyncFn() -> bool,
    ) -> Result<()> {
        // The interval is fixed, because a backoff would delay the start of every run.
        let polling = async {
            while !is_ready().await {
                if let Some(error) = self.crashed_component() {
                    return Err(error);
                }
                sleep(READY_POLL_INTERVAL).await;
            }
            Ok(())
        };
        if let Ok(result) = timeout(START_TIMEOUT, polling).await {
            return result;
        }

        let waited = humantime::format_duration(START_TIMEOUT);
        Err(self.error_with_log(program, format!("{program} was not ready within {waited}")))
    }

    /// Makes an error that quotes the end of a component's log.
    fn error_with_log(&self, program: &str, message: String) -> Error {
        let log = tail(&log_path(&self.folder, program), 0, MAX_QUOTED_LOG_BYTES);
        Error::new(message).with_log(log)
    }
}

fn log_path(folder: &Path, program: &str) -> PathBuf {
    folder.join(format!("{program}.log"))
}

/// Reserves a free port on the loopback address.
///
/// As long as the returned socket is bound, the system assigns the port to nobody else. The API
/// server can still listen on it.
fn reserve_port() -> io::Result<(TcpSocket, u16)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

/// Whether the controller manager has made all that it makes in an empty cluster, which a reset
/// must not undo. It creates these objects after the ServiceAccounts of its controllers.
async fn has_bootstrapped(api: &Api) -> bool {
    for (resource, name) in [
        ("serviceaccounts", "default"),
        ("configmaps", ROOT_CERTIFICATE),
    ] {
        let path = format!("/api/v1/{resource}?fieldSelector=metadata.name%3D{name}");
        let list: Value = api.get(&path).await.unwrap_or_default();
        if items(&list["items"]).count() < BUILT_IN_NAMESPACE_COUNT {
            return false;
        }
    }

    // Only newer versions have this kind. Its controller adds a finalizer to each object.
    let ranges: Value = api
        .get("/apis/networking.k8s.io/v1/servicecidrs")
        .await
        .unwrap_or_default();
    items(&ranges["items"]).all(|range| range["metadata"]["finalizers"].is_array())
        && are_aggregated(api).await.unwrap_or(false)
}
