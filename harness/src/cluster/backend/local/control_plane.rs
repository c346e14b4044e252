//! Starts etcd, the API server, the controller manager and the scheduler, and tells if one has stopped.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tokio::net::TcpSocket;

use super::credentials::Credentials;
use crate::cluster::backend::ClusterCredentials;
use crate::cluster::backend::admission::Egress;
use crate::cluster::backend::api_server::{self, ADMISSION, FOLDER, SOCKET, TRUSTED};
use crate::cluster::backend::etcd::Etcd;
use crate::cluster::client::api::Api;
use crate::cluster::tools::Tools;
use crate::model::plan::ApiServerPlan;
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::process::workspace::{Workspace, unique_temp_path};

const START_LIMIT: Duration = Duration::from_secs(90);
const LOG_BYTES: u64 = 1 << 20;
const QUOTED_LOG_BYTES: u64 = 3000;

/// etcd has no authentication, so it listens only on sockets in the private folder.
const ETCD: &str = "--data-dir=data --listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0
    --listen-peer-urls=unix://peer:0 --initial-advertise-peer-urls=unix://peer:0 --initial-cluster=default=unix://peer:0
    --unsafe-no-fsync --heartbeat-interval=10 --election-timeout=50";

/// Without TaintNodesByCondition, a node is created at once with the taints that the scenario gave it.
/// With WatchList, the packaged etcd is too old for a watch that starts from no version.
const API_SERVER: &str = "--etcd-servers=unix://etcd:0 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
    --tls-cert-file=serving.crt --tls-private-key-file=serving.key --token-auth-file=tokens.csv --anonymous-auth=false
    --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
    --service-account-issuer=https://kubernetes.default.svc --authorization-mode=RBAC --allow-privileged
    --service-cluster-ip-range=10.96.0.0/16 --endpoint-reconciler-type=none --enable-priority-and-fairness=false
    --max-requests-inflight=0 --max-mutating-requests-inflight=0 --disable-admission-plugins=TaintNodesByCondition
    --feature-gates=WatchList=false";

const CLIENT: &str =
    "--leader-elect=false --secure-port=0 --kube-api-qps=5000 --kube-api-burst=5000";

/// The node lifecycle controller is left out: it would want heartbeats from the simulated kubelets.
const CONTROLLERS: &str = "--use-service-account-credentials
    --controllers=daemonset,deployment,replicaset,statefulset,job,serviceaccount,garbagecollector,\
    namespace,taint-eviction-controller,resourcequota,ttl,persistentvolume-binder,pv-protection,pvc-protection,resourceclaim-controller";

struct Component {
    program: &'static str,
    member: usize,
    /// Where the current case's part of its log begins.
    log_start: u64,
}

pub struct ControlPlane {
    workspace: RefCell<Workspace>,
    folder: PathBuf,
    components: Vec<Component>,
}

impl ControlPlane {
    pub async fn start(
        tools: &Tools,
        plan: &ApiServerPlan,
    ) -> Result<(Self, ClusterCredentials, Api)> {
        let workspace = Workspace::create(unique_temp_path("cluster"))?;
        let (_reservation, port) = reserve_port().context("finding a free port on 127.0.0.1")?;
        let Credentials { tokens, kubeconfig } = Credentials::write(&workspace, port)?;
        workspace.write(
            &format!("{FOLDER}/{ADMISSION}"),
            api_server::admission(plan),
        )?;
        let egress_socket = format!("{FOLDER}/{SOCKET}");
        let egress = Egress::prepare(&workspace, &egress_socket, &egress_socket)?;
        let api = Api::direct(&kubeconfig).await?;
        let (folder, socket) = (workspace.path().to_owned(), workspace.socket_path("etcd:0"));
        let mut plane = Self {
            folder: folder.clone(),
            workspace: workspace.into(),
            components: vec![],
        };
        let own: Vec<String> = api_server::flags(plan, FOLDER)
            .iter()
            .map(|(name, value)| format!("--{name}={value}"))
            .collect();
        let gates = own
            .iter()
            .find(|flag| flag.starts_with("--feature-gates="))
            .map_or("", String::as_str);
        let client = |program: &str| format!("--kubeconfig={program}.kubeconfig {CLIENT} {gates}");

        plane.spawn(tools, "etcd", ETCD)?;
        plane.until_ready("etcd", async || socket.exists()).await?;
        plane.spawn(
            tools,
            "kube-apiserver",
            &format!("{API_SERVER} --secure-port={port} {}", own.join(" ")),
        )?;
        plane
            .until_ready("kube-apiserver", async || api.read("/readyz").await.is_ok())
            .await?;
        plane.spawn(
            tools,
            "kube-controller-manager",
            &format!("{} {CONTROLLERS}", client("kube-controller-manager")),
        )?;
        plane.spawn(tools, "kube-scheduler", &client("kube-scheduler"))?;
        plane
            .until_ready("kube-controller-manager", async || {
                has_bootstrapped(&api).await
            })
            .await?;
        let store = Some(Etcd::over_socket(&socket)?);
        Ok((
            plane,
            ClusterCredentials {
                folder,
                kubeconfig,
                secrets: tokens,
                store,
                egress: Some(egress),
            },
            api,
        ))
    }

    pub fn crashed_component(&self) -> Option<Error> {
        self.components.iter().find_map(|component| {
            let status = self.workspace.borrow_mut().exit_of(component.member)?;
            Some(self.blame(
                component.program,
                format!("{} stopped ({status})", component.program),
            ))
        })
    }

    /// Leaves what has been logged so far out of [`Self::logs`].
    pub fn mark_logs(&mut self) {
        for component in &mut self.components {
            component.log_start = std::fs::metadata(log_path(&self.folder, component.program))
                .map_or(0, |file| file.len());
        }
    }

    pub fn logs(&self) -> Vec<(String, String)> {
        let log = |own: &Component| {
            (
                own.program.into(),
                tail(
                    &log_path(&self.folder, own.program),
                    own.log_start,
                    LOG_BYTES,
                ),
            )
        };
        self.components.iter().map(log).collect()
    }

    pub fn keep(self) -> Result<()> {
        self.workspace.into_inner().keep()
    }

    fn spawn(&mut self, tools: &Tools, program: &'static str, flags: &str) -> Result<()> {
        let mut command = Command::new(tools.path(program));
        // Variables such as ETCD_NAME or KUBERNETES_SERVICE_HOST would redirect a component.
        command
            .env_clear()
            .env("PATH", tools.search_path()?)
            .env("SSL_CERT_DIR", format!("{FOLDER}/{TRUSTED}"));
        // Fewer collections trade some memory for a quicker start.
        command
            .env("GOGC", "300")
            .args(flags.split_whitespace())
            .current_dir(&self.folder);
        let member = self
            .workspace
            .get_mut()
            .spawn(&mut command, &log_path(&self.folder, program))?;
        self.components.push(Component {
            program,
            member,
            log_start: 0,
        });
        Ok(())
    }

    async fn until_ready(&self, program: &str, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let polling = async {
            while !is_ready().await {
                self.crashed_component().map_or(Ok(()), Err)?;
                tokio::time::sleep(Duration::from_millis(15)).await;
            }
            Ok(())
        };
        let late = || {
            self.blame(
                program,
                format!(
                    "{program} was not ready within {}",
                    humantime::format_duration(START_LIMIT)
                ),
            )
        };
        tokio::time::timeout(START_LIMIT, polling)
            .await
            .unwrap_or_else(|_| Err(late()))
    }

    fn blame(&self, program: &str, message: String) -> Error {
        Error::new(message).with_log(tail(&log_path(&self.folder, program), 0, QUOTED_LOG_BYTES))
    }
}

fn log_path(folder: &Path, program: &str) -> PathBuf {
    folder.join(format!("{program}.log"))
}

/// While the socket is bound, the system gives the port to nobody else; the API server may still listen on it.
fn reserve_port() -> std::io::Result<(TcpSocket, u16)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((std::net::Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

/// Whether the four built-in namespaces have their default ServiceAccounts, which come after the controllers' own.
async fn has_bootstrapped(api: &Api) -> bool {
    let accounts: Value = api
        .get("/api/v1/serviceaccounts?fieldSelector=metadata.name%3Ddefault")
        .await
        .unwrap_or_default();
    accounts["items"]
        .as_array()
        .is_some_and(|accounts| accounts.len() >= 4)
}
