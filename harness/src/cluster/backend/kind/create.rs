//! Creates a cluster with kind, and strips it down to a bare control plane that is not a node, so
//! that no workload can see it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, iter};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::agent::{CLUSTER_SOCKET, CLUSTER_SOCKET_FOLDER, Launcher, Routes};
use super::docker::{Docker, workspace_label};
use crate::cluster::backend::ClusterCredentials;
use crate::cluster::backend::admission::Egress;
use crate::cluster::backend::api_server::{
    self, ADMISSION_CONFIG_FILE, CONFIG_FOLDER, EGRESS_SOCKET, TRUSTED_CA_FOLDER,
};
use crate::cluster::backend::etcd::Etcd;
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Objects};
use crate::model::plan::ApiServerPlan;
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::process;
use crate::util::process::workspace::Workspace;

const CREATE_TIMEOUT: Duration = Duration::from_secs(600);
const STRIP_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How much of kind's log an error quotes.
const MAX_QUOTED_LOG_BYTES: u64 = 2500;

/// The path at which the control plane's container and the API server's pod mount [`CONFIG_FOLDER`].
const MOUNTED_FOLDER: &str = "/etc/landfall";
/// One of the folders in which Go looks for certificate authorities. It is free to mount over,
/// because node images are based on Debian, which does not use it.
const GO_TRUST_FOLDER: &str = "/etc/pki/tls/certs";

/// Prints the end of the logs of the container named `$0` and of its kubelet.
const CONTAINER_LOG_SCRIPT: &str = "\
    docker logs --tail 15 \"$0\" 2>&1; \
    docker exec \"$0\" journalctl --unit kubelet --lines 10 --output cat 2>/dev/null";

/// Stops the kubelet. Then prints etcd's certificate authority, a separator, and a client
/// certificate with its key.
const DETACH_SCRIPT: &str = "\
    systemctl stop kubelet; \
    cd /etc/kubernetes/pki/etcd; \
    cat ca.crt; \
    echo ====; \
    cat healthcheck-client.crt healthcheck-client.key";

/// The name of a kind cluster, from which kind derives the names of the containers.
pub struct ContainerNames(pub String);

impl ContainerNames {
    /// Returns the name of the cluster, which is also the name of its Docker network.
    fn cluster(&self) -> &str {
        &self.0
    }

    /// Returns the name of the control plane's container.
    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.cluster())
    }

    /// Returns the name of a worker's container. kind names them `worker`, `worker2` and so on.
    pub fn worker(&self, index: usize) -> String {
        if index == 0 {
            format!("{}-worker", self.cluster())
        } else {
            format!("{}-worker{}", self.cluster(), index + 1)
        }
    }
}

/// The steps that create a kind cluster, with the context that they share.
pub struct ClusterCreator<'a> {
    pub docker: &'a Docker,
    pub workspace: &'a mut Workspace,
    pub names: &'a ContainerNames,
}

impl ClusterCreator<'_> {
    /// Sets up the API server's outgoing connections. Call it before the API server starts.
    pub fn prepare_egress(&self) -> Result<Egress> {
        Egress::prepare(self.workspace, &mounted_egress_socket(), CLUSTER_SOCKET)
    }

    /// Starts the agent that relays the API server's connections to the cluster, and waits until it
    /// listens.
    pub async fn start_relay(&self, launcher: &Launcher, node_addresses: &[String]) -> Result<()> {
        let container = self.names.control_plane();
        self.docker
            .copy_agent(self.workspace.path(), &container)
            .await?;

        let routes = Routes {
            node_addresses: node_addresses.into(),
            landfall_socket: mounted_egress_socket(),
        };
        let command = launcher.command(&["egress", &json!(routes).to_string()]);
        let mut arguments = vec![CLUSTER_SOCKET];
        arguments.extend(command.iter().map(String::as_str));

        self.docker
            .run_script(&container, include_str!("scripts/relay.sh"), &arguments, "")
            .await?;
        Ok(())
    }

    /// Runs `kind create cluster`, and waits for it to finish.
    pub async fn run_kind(
        &mut self,
        tools: &Tools,
        plan: &ApiServerPlan,
        image: &str,
        workers: usize,
    ) -> Result<()> {
        let folder = self.workspace.path().to_owned();
        let (shim_environment, ()) = tokio::try_join!(
            self.docker.shim_environment(image, &folder),
            self.create_network()
        )?;
        self.write_kind_files(plan, workers)?;

        let mut command = self.kind_command(tools, image)?;
        command.envs(shim_environment);
        let log = folder.join("kind.log");
        let process_index = self.workspace.spawn(&mut command, &log)?;
        let exit = timeout(CREATE_TIMEOUT, self.workspace.wait_for(process_index)).await;
        if exit.is_ok_and(|status| status.success()) {
            return Ok(());
        }

        let container_log = read_container_log(&self.names.control_plane()).await;
        let kind_log = tail(&log, 0, MAX_QUOTED_LOG_BYTES);
        let error = Error::new(format!(
            "kind could not create a cluster from {image}. \
             Check that it is a kind node image, and see `landfall doctor`"
        ));
        Err(error.with_log(format!(
            "{kind_log}\nThe control plane's container said:\n{container_log}"
        )))
    }

    /// Stops the control plane's kubelet, which leaves its containers running. Returns the
    /// cluster's credentials and an administrator's client.
    pub async fn detach_control_plane(&self, egress: Egress) -> Result<(ClusterCredentials, Api)> {
        let container = self.names.control_plane();
        let folder = self.workspace.path();
        let kubeconfig =
            fs::read_to_string(folder.join("kubeconfig")).context("reading kind's kubeconfig")?;

        let etcd_port_query = ["port", &container, "2379/tcp"];
        let (etcd_keys, etcd_address) = tokio::try_join!(
            self.docker.run_script(&container, DETACH_SCRIPT, &[], ""),
            self.docker.run(&etcd_port_query)
        )?;
        let (ca_pem, identity_pem) = etcd_keys.split_once("====").unwrap_or_default();
        let etcd = Etcd::from_tls_address(etcd_address.trim(), ca_pem, identity_pem)?;

        let secrets = kubeconfig
            .lines()
            .filter_map(|line| line.trim().strip_prefix("client-key-data: "))
            .map(String::from)
            .collect();
        let api = Api::from_local_kubeconfig(&kubeconfig).await?;
        let credentials = ClusterCredentials {
            folder: folder.into(),
            kubeconfig,
            secrets,
            etcd: Some(etcd),
            egress: Some(egress),
        };
        Ok((credentials, api))
    }

    /// Creates a network that keeps the cluster apart from the user's other kind clusters.
    async fn create_network(&self) -> Result<()> {
        let label = workspace_label(self.workspace.path());
        self.docker
            .run(&["network", "create", "--label", &label, self.names.cluster()])
            .await?;
        Ok(())
    }

    /// Writes the `docker` shim, the admission config and kind's config.
    fn write_kind_files(&self, plan: &ApiServerPlan, workers: usize) -> Result<()> {
        let shim = self
            .workspace
            .write("bin/docker", include_str!("scripts/docker.sh"))?;
        fs::set_permissions(&shim, Permissions::from_mode(0o700))
            .context("making the docker shim")?;

        let admission_config = api_server::admission_config(plan);
        self.workspace.write(
            &format!("{CONFIG_FOLDER}/{ADMISSION_CONFIG_FILE}"),
            admission_config,
        )?;

        let config = kind_config(plan, self.workspace.path(), workers);
        self.workspace.write("kind.json", config.to_string())?;
        Ok(())
    }

    /// Builds the `kind create cluster` command, with the `docker` shim first on its `PATH`.
    fn kind_command(&self, tools: &Tools, image: &str) -> Result<Command> {
        let folder = self.workspace.path();
        let inherited_path = tools.search_path()?;
        let path_entries = iter::once(folder.join("bin")).chain(env::split_paths(&inherited_path));
        let search_path = env::join_paths(path_entries).context("extending PATH")?;

        let mut command = Command::new(tools.path("kind"));
        command
            .args(["create", "cluster"])
            .args(["--config=kind.json", "--kubeconfig=kubeconfig", "--retain"])
            .args(["--name", self.names.cluster()])
            .args(["--image", image])
            .current_dir(folder)
            .env("PATH", search_path)
            .env("KIND_EXPERIMENTAL_PROVIDER", "docker")
            .env("KIND_EXPERIMENTAL_DOCKER_NETWORK", self.names.cluster());
        Ok(command)
    }
}

/// Returns the path of Landfall's egress socket inside the control plane's container.
fn mounted_egress_socket() -> String {
    format!("{MOUNTED_FOLDER}/{EGRESS_SOCKET}")
}

/// Returns the end of the logs of a container and its kubelet, or nothing if they can't be read.
async fn read_container_log(container: &str) -> String {
    let command = duct::cmd("/bin/sh", ["-c", CONTAINER_LOG_SCRIPT, container]);
    match process::output(command).await {
        Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
        Err(_) => String::new(),
    }
}

/// Deletes kind's nodes and everything that kind installed, because no scenario has asked for them.
///
/// It returns when they are gone and the controller manager has created the default ServiceAccount
/// of `kube-public`.
pub async fn remove_kind_defaults(cache: &ClusterCache) -> Result<()> {
    let api = &cache.api;
    for collection in [
        "/api/v1/nodes",
        "/apis/storage.k8s.io/v1/storageclasses",
        "/apis/certificates.k8s.io/v1/certificatesigningrequests",
    ] {
        api.delete(collection, &json!({})).await?;
    }

    loop {
        let objects = cache.list_fresh().await?.objects;
        let service_accounts: Value = api
            .get("/api/v1/namespaces/kube-public/serviceaccounts")
            .await?;
        if objects.is_empty() && !service_accounts["items"][0].is_null() {
            return Ok(());
        }

        delete_workloads_and_nodes(api, &objects).await?;
        sleep(STRIP_POLL_INTERVAL).await;
    }
}

/// Deletes the controllers, then the nodes and then the pods, all with no grace period.
async fn delete_workloads_and_nodes(api: &Api, objects: &Objects) -> Result<()> {
    let mut paths = vec![];
    for controller in objects.controllers.values() {
        paths.push(controller.kind.path(&controller.metadata));
    }
    for node in objects.nodes.values() {
        paths.push(Kind::Node.path(&node.metadata));
    }
    for pod in objects.pods.values() {
        paths.push(Kind::Pod.path(&pod.metadata));
    }

    let options = json!({"gracePeriodSeconds": 0});
    for path in paths {
        if_found(api.delete(&path, &options).await)?;
    }
    Ok(())
}

/// Builds kind's `Cluster` config for one control plane and this many workers.
fn kind_config(plan: &ApiServerPlan, workspace: &Path, workers: usize) -> Value {
    let control_plane = json!({
        "role": "control-plane",
        "extraMounts": [{
            "hostPath": workspace.join(CONFIG_FOLDER),
            "containerPath": MOUNTED_FOLDER,
            "readOnly": true,
            "selinuxRelabel": true,
        }],
        // A reset needs to reach etcd from the host.
        "extraPortMappings": [{"containerPort": 2379, "listenAddress": "127.0.0.1"}],
    });
    let mut nodes = vec![control_plane];
    nodes.extend(iter::repeat_n(json!({"role": "worker"}), workers));

    let feature_gates: Value = plan
        .feature_gates
        .iter()
        .map(|(gate, value)| (gate, value == "true"))
        .collect();
    json!({
        "kind": "Cluster",
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "featureGates": feature_gates,
        "networking": {
            "apiServerAddress": "127.0.0.1",
            "disableDefaultCNI": true,
            "kubeProxyMode": "none",
            "serviceSubnet": "10.96.0.0/16",
        },
        "kubeadmConfigPatches": kubeadm_patches(plan),
        "nodes": nodes,
    })
}

/// Builds the patches for kubeadm's config. kind takes each as a string.
fn kubeadm_patches(plan: &ApiServerPlan) -> [String; 2] {
    let api_server_flags: Value = api_server::flags(plan, MOUNTED_FOLDER)
        .into_iter()
        .collect();
    let trusted_folder = format!("{MOUNTED_FOLDER}/{TRUSTED_CA_FOLDER}");
    let api_server_volumes = [
        read_only_volume("landfall", MOUNTED_FOLDER, MOUNTED_FOLDER),
        read_only_volume("landfall-trusted", &trusted_folder, GO_TRUST_FOLDER),
        read_only_volume(
            "landfall-relay",
            CLUSTER_SOCKET_FOLDER,
            CLUSTER_SOCKET_FOLDER,
        ),
    ];
    // Leader election is off, so that nothing renews a lease during a reset.
    let client_flags = json!({
        "leader-elect": "false",
        "kube-api-qps": "5000",
        "kube-api-burst": "5000",
    });

    let init_patch = json!({
        "kind": "InitConfiguration",
        "skipPhases": ["preflight", "addon"],
    });
    let mut controller_manager_flags = client_flags.clone();
    // A new pod autoscaler does nothing for one sync period.
    controller_manager_flags["horizontal-pod-autoscaler-sync-period"] = "1s".into();
    let cluster_patch = json!({
        "kind": "ClusterConfiguration",
        "controllerManager": {"extraArgs": controller_manager_flags},
        "scheduler": {"extraArgs": client_flags},
        "apiServer": {"extraArgs": api_server_flags, "extraVolumes": api_server_volumes},
        "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
    });
    [init_patch.to_string(), cluster_patch.to_string()]
}

fn read_only_volume(name: &str, host_path: &str, mount_path: &str) -> Value {
    json!({
        "name": name,
        "hostPath": host_path,
        "mountPath": mount_path,
        "readOnly": true,
        "pathType": "DirectoryOrCreate",
    })
}
