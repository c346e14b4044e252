//! Runs a real program as if it were a pod's container, with no kubelet and no root.
//!
//! The program has a network of its own, with nothing but loopback. Two Unix sockets in a shared
//! folder are its only ways in and out, and Landfall's [`agent`] serves their ends on the inside:
//!
//! ```text
//! program → agent → api.sock → [`api_proxy`] → API server
//! program ← agent ← ports.sock ← [`Ports`] ← the API server's calls to webhooks
//! ```
//!
//! A command runs in [`bubblewrap`], and an image in a Docker [`container`].

pub mod agent;
mod api_proxy;
pub mod bubblewrap;
pub mod container;
mod files;
mod mount_tree;
mod ports;
mod traffic;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

pub use ports::Ports;
pub use traffic::Traffic;

use super::Cluster;
use crate::k8s::kubelet::container::Variables;
use crate::k8s::kubelet::probe::Probe;
use crate::k8s::kubelet::volumes::MountedVolume;
use crate::util::error::{Context, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};
use agent::{AgentConfig, Readiness};
use api_proxy::ApiProxy;
use container::Container;

/// The address of the pod in its own network. Like a real one, it does not reach a server that
/// listens only on 127.0.0.1.
pub const POD_ADDRESS: &str = "127.0.0.2";
/// The API server's address in that network. Its port is above those that the kernel hands out.
const API_HOST: &str = "127.0.0.1";
const API_PORT: u16 = 61443;
/// The address that [`API_NAMES`] stand for, where the API server has the usual port of HTTPS.
const API_SERVICE_HOST: &str = "127.0.0.3";
const API_NAMES: [&str; 4] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// The folder that Landfall shares with the agent: its name in the workspace, and its path inside.
const SHARED_FOLDER: &str = "shared";
const SHARED_PATH: &str = "/.landfall";
const SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Everything about one start of a program that does not depend on the kind of sandbox.
pub struct Launch {
    pub hostname: String,
    pub namespace: String,
    pub variables: Variables,
    pub volumes: Vec<MountedVolume>,
    /// The user's own files and folders, each after its path in the container.
    pub user_mounts: Vec<(PathBuf, PathBuf)>,
    pub probes: Vec<Probe>,
    /// Whether the program wants the port of HTTPS for itself.
    pub listens_on_443: bool,
}

/// Something that is shown at a path in the sandbox.
struct Mount {
    target: PathBuf,
    source: MountSource,
}

enum MountSource {
    Empty,
    /// A file or folder that Landfall has written for the sandbox, which may only read it.
    Volume(PathBuf),
    /// A file or folder of the user's, in which nothing may be created.
    User(PathBuf),
    /// A file or folder that the sandbox may change.
    Writable(PathBuf),
}

/// What stays the same when a program is started again: its sockets, its log and its record.
pub struct Sandbox {
    pub ports: Arc<Ports>,
    proxy: ApiProxy,
    workspace: Workspace,
    log: PathBuf,
}

/// A running program. Dropping it stops the program and all that it has started.
pub enum Process {
    /// The only child of this workspace.
    Local(Workspace),
    Container(Box<Container>),
}

impl Process {
    /// Starts `command` on this machine, and appends its output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
        workspace.spawn(command, log)?;
        Ok(Self::Local(workspace))
    }

    /// Describes how the program ended, or returns `None` if it is still running.
    pub async fn exit_status(&mut self) -> Option<String> {
        match self {
            Self::Local(workspace) => workspace.exit_status(0).map(|status| status.to_string()),
            Self::Container(container) => container.exit_status().await,
        }
    }
}

impl Sandbox {
    pub async fn new(cluster: &Cluster, log: PathBuf) -> Result<Self> {
        let workspace = Workspace::create(unique_temp_path("scratch"))?;
        // An image may run as any user. The workspace around this folder keeps out all others.
        files::create_folder(&workspace.path().join(SHARED_FOLDER), 0o777)?;
        let socket = |name: &str| workspace.socket_path(&format!("{SHARED_FOLDER}/{name}"));
        Ok(Self {
            proxy: ApiProxy::start(cluster.kubeconfig_text(), &socket(agent::API_SOCKET)).await?,
            ports: Arc::new(Ports::new(socket(agent::PORTS_SOCKET))),
            workspace,
            log,
        })
    }

    /// Returns the certificate that the program has to trust, in order to reach the API server.
    pub fn root_certificate(&self) -> &str {
        &self.proxy.certificate_pem
    }

    pub fn traffic(&self) -> &Traffic {
        &self.proxy.traffic
    }

    /// Returns what the agent last said about the program's probes.
    pub fn readiness(&self) -> Readiness {
        let text = fs::read_to_string(self.shared_file(agent::READINESS_FILE));
        serde_json::from_str(&text.unwrap_or_default()).unwrap_or_default()
    }

    /// Gives volumes their files, also while the program runs.
    pub fn write_volumes(&self, volumes: &[MountedVolume]) -> Result<()> {
        for volume in volumes {
            if let Some(content) = &volume.files {
                files::write_volume(&self.volume_folder(volume), content)?;
            }
        }
        Ok(())
    }

    /// Writes the files for one start of the program, and returns what has to be mounted.
    fn prepare(&self, launch: &Launch, command: Vec<String>) -> Result<Vec<Mount>> {
        for name in [agent::READINESS_FILE, agent::PORTS_SOCKET] {
            let _ = fs::remove_file(self.shared_file(name));
        }
        let _ = fs::remove_dir_all(self.workspace.path().join("volumes"));
        self.write_volumes(&launch.volumes)?;
        self.write_agent_files(launch, command)?;

        let mut mounts = vec![
            Mount::new(SHARED_PATH, MountSource::Writable(self.shared_file(""))),
            Mount::new("/etc/hosts", MountSource::Volume(self.shared_file("hosts"))),
        ];
        for volume in &launch.volumes {
            let path = self.volume_folder(volume).join(&volume.sub_path);
            // Like a kubelet, this mounts an empty folder for a `subPath` that names no file.
            let source = path.components().as_path().canonicalize().ok();
            let source = source.filter(|_| volume.files.is_some());
            let source = source.map_or(MountSource::Empty, MountSource::Volume);
            mounts.push(Mount::new(&volume.mount_path, source));
        }
        for (target, source) in &launch.user_mounts {
            let reading = format!("mounting {}", source.display());
            let source = source.canonicalize().context(reading)?;
            mounts.retain(|mount| mount.target != *target);
            mounts.push(Mount::new(target, MountSource::User(source)));
        }
        Ok(mounts)
    }

    fn write_agent_files(&self, launch: &Launch, command: Vec<String>) -> Result<()> {
        let mut variables = Variables::from([
            ("HOSTNAME".into(), launch.hostname.clone()),
            ("KUBECACHEDIR".into(), "/var/run/secrets/kube-cache".into()),
        ]);
        variables.extend(launch.variables.clone());
        // A chart may set these for its real cluster, which the program must not look for.
        variables.extend([
            ("KUBERNETES_SERVICE_HOST".into(), API_HOST.into()),
            ("KUBERNETES_SERVICE_PORT".into(), API_PORT.to_string()),
            ("KUBERNETES_SERVICE_PORT_HTTPS".into(), API_PORT.to_string()),
            ("KUBECONFIG".into(), format!("{SHARED_PATH}/kubeconfig")),
        ]);
        let config = AgentConfig {
            command,
            variables,
            probes: launch.probes.clone(),
            serves_api_by_name: !launch.listens_on_443,
        };
        let hosts = format!(
            "127.0.0.1 localhost\n{POD_ADDRESS} {}\n{API_SERVICE_HOST} {}\n",
            launch.hostname,
            API_NAMES.join(" ")
        );

        for (name, content) in [
            (agent::CONFIG_FILE, json!(config).to_string()),
            ("kubeconfig", kubeconfig(&launch.namespace)),
            ("hosts", hosts),
        ] {
            files::write_file(&self.shared_file(name), content.as_bytes(), 0o644)?;
        }
        Ok(())
    }

    fn shared_file(&self, name: &str) -> PathBuf {
        self.workspace.path().join(SHARED_FOLDER).join(name)
    }

    fn volume_folder(&self, volume: &MountedVolume) -> PathBuf {
        // A mount of a `subPath` keeps its first files, so it has a copy of its own.
        let suffix = if volume.sub_path.is_empty() {
            ""
        } else {
            ".fixed"
        };
        self.workspace
            .path()
            .join(format!("volumes/{}{suffix}", volume.name))
    }
}

impl Mount {
    fn new(target: impl Into<PathBuf>, source: MountSource) -> Self {
        Self {
            target: target.into(),
            source,
        }
    }
}

/// The kubeconfig points to the pod's own token, so a pod that mounts none gets nothing from it.
fn kubeconfig(namespace: &str) -> String {
    let cluster = json!({
        "server": format!("https://{API_HOST}:{API_PORT}"),
        "certificate-authority": format!("{SERVICE_ACCOUNT_PATH}/ca.crt"),
    });
    let user = json!({"tokenFile": format!("{SERVICE_ACCOUNT_PATH}/token")});
    let context = json!({"cluster": "landfall", "user": "landfall", "namespace": namespace});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "landfall",
        "clusters": [{"name": "landfall", "cluster": cluster}],
        "users": [{"name": "landfall", "user": user}],
        "contexts": [{"name": "landfall", "context": context}],
    });
    config.to_string()
}
