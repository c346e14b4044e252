//! Has kind create a cluster, and strips it to a bare control plane that no workload can see.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::agent::{CLUSTER_SOCKET, CLUSTER_SOCKET_FOLDER, Launcher, Routes};
use super::docker::{self, Docker};
use crate::cluster::backend::ClusterCredentials;
use crate::cluster::backend::admission::Egress;
use crate::cluster::backend::api_server::{self, ADMISSION, FOLDER, SOCKET, TRUSTED};
use crate::cluster::backend::etcd::Etcd;
use crate::cluster::client::api::Api;
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Kind;
use crate::model::plan::ApiServerPlan;
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::process::workspace::Workspace;

const CREATE_LIMIT: Duration = Duration::from_secs(600);
/// Where the control plane's container and the API server's pod have [`FOLDER`].
const MOUNTED_FOLDER: &str = "/etc/landfall";
/// One of the folders in which Go looks for certificate authorities. A node image, which is Debian, does not use it.
const GO_TRUST_FOLDER: &str = "/etc/pki/tls/certs";

/// The containers of one cluster. kind derives their names from the cluster's.
pub struct Names(pub String);

impl Names {
    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.0)
    }

    pub fn worker(&self, index: usize) -> String {
        if index == 0 {
            format!("{}-worker", self.0)
        } else {
            format!("{}-worker{}", self.0, index + 1)
        }
    }
}

pub struct Creation<'a> {
    pub docker: &'a Docker,
    pub workspace: &'a mut Workspace,
    pub names: &'a Names,
}

impl Creation<'_> {
    /// Pulls the image, unless Docker has it.
    pub async fn fetch(docker: &Docker, image: &str, cure: &str) -> Result<()> {
        if !docker.has_image(image).await {
            let message =
                format!("Docker does not have the image {image}, and can't pull it. {cure}");
            docker
                .run(&["pull", "--quiet", "--", image])
                .await
                .map_err(|fault| Error { message, ..fault })?;
        }
        Ok(())
    }

    pub fn prepare_egress(&self) -> Result<Egress> {
        Egress::prepare(
            self.workspace,
            &format!("{MOUNTED_FOLDER}/{SOCKET}"),
            CLUSTER_SOCKET,
        )
    }

    /// Starts the agent that takes the API server's calls to the cluster, and returns when it listens.
    pub async fn start_relay(&self, launcher: &Launcher, node_addresses: &[String]) -> Result<()> {
        let container = self.names.control_plane();
        self.docker
            .copy_agent(self.workspace.path(), &container)
            .await?;
        let routes = Routes {
            node_addresses: node_addresses.into(),
            landfall_socket: format!("{MOUNTED_FOLDER}/{SOCKET}"),
        };
        let command = launcher.command(&["egress", &json!(routes).to_string()]);
        let arguments: Vec<&str> = [CLUSTER_SOCKET]
            .into_iter()
            .chain(command.iter().map(String::as_str))
            .collect();
        self.docker
            .shell(&container, include_str!("scripts/relay.sh"), &arguments, "")
            .await
            .map(drop)
    }

    pub async fn run_kind(
        &mut self,
        tools: &Tools,
        plan: &ApiServerPlan,
        image: &str,
        workers: usize,
    ) -> Result<()> {
        let folder = self.workspace.path().to_owned();
        // A network of its own keeps the cluster away from the user's other kind clusters.
        let network = [
            "network",
            "create",
            "--label",
            &docker::label(&folder),
            &self.names.0,
        ];
        let (environment, _) = tokio::try_join!(
            self.docker.shim_environment(image, &folder),
            self.docker.run(&network)
        )?;
        let shim = self
            .workspace
            .write("bin/docker", include_str!("scripts/docker.sh"))?;
        std::fs::set_permissions(&shim, PermissionsExt::from_mode(0o700))
            .context("making the docker shim")?;
        self.workspace.write(
            &format!("{FOLDER}/{ADMISSION}"),
            api_server::admission(plan),
        )?;
        self.workspace
            .write("kind.json", config(plan, &folder, workers).to_string())?;

        let inherited = tools.search_path()?;
        let search_path = std::env::join_paths(
            [folder.join("bin")]
                .into_iter()
                .chain(std::env::split_paths(&inherited)),
        );
        let mut kind = Command::new(tools.path("kind"));
        kind.args([
            "create",
            "cluster",
            "--config=kind.json",
            "--kubeconfig=kubeconfig",
            "--retain",
            "--name",
            &self.names.0,
            "--image",
            image,
        ]);
        kind.current_dir(&folder)
            .envs(environment)
            .env("PATH", search_path.context("extending PATH")?);
        kind.env("KIND_EXPERIMENTAL_PROVIDER", "docker")
            .env("KIND_EXPERIMENTAL_DOCKER_NETWORK", &self.names.0);
        let log = folder.join("kind.log");
        let member = self.workspace.spawn(&mut kind, &log)?;
        let ended = tokio::time::timeout(CREATE_LIMIT, self.workspace.wait_for(member));
        if ended.await.is_ok_and(|status| status.success()) {
            return Ok(());
        }
        let script = "docker logs --tail 15 \"$0\" 2>&1; docker exec \"$0\" journalctl --unit kubelet --lines 10 --output cat 2>/dev/null";
        let node = crate::util::process::output(duct::cmd(
            "/bin/sh",
            ["-c", script, &self.names.control_plane()],
        ))
        .await;
        let node = node
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .unwrap_or_default();
        let message = format!(
            "kind could not create a cluster from {image}. Check that it is a kind node image, and see `landfall doctor`"
        );
        Err(Error::new(message).with_log(format!(
            "{}\nThe control plane's container said:\n{node}",
            tail(&log, 0, 2500)
        )))
    }

    /// Stops the control plane's kubelet, whose containers run on, and returns the ways in.
    pub async fn detach_control_plane(&self, egress: Egress) -> Result<(ClusterCredentials, Api)> {
        let (container, folder) = (self.names.control_plane(), self.workspace.path());
        let kubeconfig = std::fs::read_to_string(folder.join("kubeconfig"))
            .context("reading kind's kubeconfig")?;
        let script = "systemctl stop kubelet; cd /etc/kubernetes/pki/etcd; cat ca.crt; echo ====; cat healthcheck-client.crt healthcheck-client.key";
        let port = ["port", &container, "2379/tcp"];
        let (keys, address) = tokio::try_join!(
            self.docker.shell(&container, script, &[], ""),
            self.docker.run(&port)
        )?;
        let (authority, identity) = keys.split_once("====").unwrap_or_default();
        let store = Etcd::over_tls(address.trim(), authority, identity)?;
        let secrets = kubeconfig
            .lines()
            .filter_map(|line| line.trim().strip_prefix("client-key-data: "))
            .map(String::from)
            .collect();
        let api = Api::direct(&kubeconfig).await?;
        Ok((
            ClusterCredentials {
                folder: folder.into(),
                kubeconfig,
                secrets,
                store: Some(store),
                egress: Some(egress),
            },
            api,
        ))
    }
}

/// Deletes kind's nodes and what kind put on them, none of which a scenario has asked for.
pub async fn strip(cache: &ClusterCache) -> Result<()> {
    let api = &cache.api;
    for path in [
        "/api/v1/nodes",
        "/apis/storage.k8s.io/v1/storageclasses",
        "/apis/certificates.k8s.io/v1/certificatesigningrequests",
    ] {
        api.delete(path, &json!({})).await?;
    }
    loop {
        let objects = cache.list_fresh().await?.objects;
        let accounts: Value = api
            .get("/api/v1/namespaces/kube-public/serviceaccounts")
            .await?;
        if objects.is_empty() && !accounts["items"][0].is_null() {
            return Ok(());
        }
        let controllers = objects
            .controllers
            .values()
            .map(|controller| controller.kind.path(&controller.metadata));
        let nodes = objects
            .nodes
            .values()
            .map(|node| Kind::Node.path(&node.metadata));
        for path in controllers.chain(nodes).chain(
            objects
                .pods
                .values()
                .map(|pod| Kind::Pod.path(&pod.metadata)),
        ) {
            crate::cluster::client::api::if_found(
                api.delete(&path, &json!({"gracePeriodSeconds": 0})).await,
            )?;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn config(plan: &ApiServerPlan, folder: &Path, workers: usize) -> Value {
    let flags: Value = api_server::flags(plan, MOUNTED_FOLDER)
        .into_iter()
        .collect();
    // With no leader election, nothing renews a lease behind a reset's back.
    let client = json!({"extraArgs": {"leader-elect": "false", "kube-api-qps": "5000", "kube-api-burst": "5000"}});
    let volumes = [
        ("landfall", MOUNTED_FOLDER, MOUNTED_FOLDER),
        ("landfall-trusted", &format!("{MOUNTED_FOLDER}/{TRUSTED}"), GO_TRUST_FOLDER),
        ("landfall-relay", CLUSTER_SOCKET_FOLDER, CLUSTER_SOCKET_FOLDER),
    ]
    .map(|(name, from, to)| {
        json!({"name": name, "hostPath": from, "mountPath": to, "readOnly": true, "pathType": "DirectoryOrCreate"})
    });
    let patches = [
        json!({"kind": "InitConfiguration", "skipPhases": ["preflight", "addon"]}),
        json!({
            "kind": "ClusterConfiguration", "controllerManager": client, "scheduler": client,
            "apiServer": {"extraArgs": flags, "extraVolumes": volumes},
            "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
        }),
    ];
    let control_plane = json!({
        "role": "control-plane",
        "extraMounts": [{"hostPath": folder.join(FOLDER), "containerPath": MOUNTED_FOLDER, "readOnly": true, "selinuxRelabel": true}],
        "extraPortMappings": [{"containerPort": 2379, "listenAddress": "127.0.0.1"}],
    });
    let gates: Value = plan
        .feature_gates
        .iter()
        .map(|(gate, value)| (gate, value == "true"))
        .collect();
    json!({
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "featureGates": gates,
        "networking": {"apiServerAddress": "127.0.0.1", "disableDefaultCNI": true, "kubeProxyMode": "none", "serviceSubnet": "10.96.0.0/16"},
        "kubeadmConfigPatches": patches.map(|patch| patch.to_string()),
        "nodes": std::iter::once(control_plane).chain(std::iter::repeat_n(json!({"role": "worker"}), workers)).collect::<Value>(),
    })
}
