//! Controls the container of one of kind's workers.
//!
//! In each case the container acts as one of the scenario's nodes, by starting a fresh kubelet
//! under that node's name.

use std::path::Path;

use futures::future::join_all;
use serde_json::json;

use super::agent::{self, AgentConfig, Launcher};
use super::docker::Docker;
use crate::model::plan::{Inventory, NodePlan};
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace::Workspace;
use crate::util::text::{joined, shell_quote};

const MAX_LOG_LINES: &str = "5000";
/// The systemd units whose logs are collected.
const LOGGED_UNITS: [&str; 3] = ["kubelet", "containerd", "landfall-agent"];

/// Writes a node's files and starts its services. The arguments are the node's folder and its
/// settings, and standard input is the agent's config.
const START_NODE_SCRIPT: &str = "\
    mkdir \"$1\"; \
    echo \"$2\" >\"$1/settings\"; \
    cat >\"$1/brief.json\"; \
    systemctl start landfall-agent kubelet";

/// Prints what a unit has logged since the node's settings were written. The arguments are the
/// unit, the number of lines and the node's folder.
const UNIT_LOG_SCRIPT: &str = "\
    journalctl --unit \"$1\" --lines \"$2\" --output short-precise \
    --since \"@$(stat -c %Y \"$3/settings\")\"";

/// The Docker container of a kind worker.
pub struct NodeContainer {
    docker: Docker,
    /// The container's name.
    pub name: String,
    /// The container's IP address on the cluster's network.
    pub address: String,
    /// The name of the pause image in its containerd. It is empty until [`Self::install`] has run.
    pause_image: String,
}

/// Writes the files that every node container gets into the workspace's `landfall` folder.
pub fn write_node_files(workspace: &Workspace, launcher: &Launcher) -> Result<()> {
    // The kubelet talks to the agent's proxy instead of the API server.
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "agent",
        "clusters": [{
            "name": "agent",
            "cluster": {"server": format!("http://{}", agent::PROXY_ADDRESS)},
        }],
        "contexts": [{"name": "agent", "context": {"cluster": "agent"}}],
    });
    workspace.write("landfall/kubelet.kubeconfig", kubeconfig.to_string())?;
    workspace.write("landfall/kubelet.sh", include_str!("scripts/kubelet.sh"))?;

    let command = launcher.command(&["serve"]);
    let command_line = joined(command.iter().map(|word| shell_quote(word)), " ");
    workspace.write("landfall/agent.sh", format!("exec {command_line}"))?;
    launcher.copy_to(&workspace.path().join("landfall"))
}

impl NodeContainer {
    /// Looks up a running container by its name.
    pub async fn find(docker: &Docker, container: String) -> Result<Self> {
        let template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}";
        let address = docker.inspect(&container, template).await?;
        Ok(Self {
            docker: docker.clone(),
            name: container,
            address,
            pause_image: String::new(),
        })
    }

    /// Copies the agent into the container, and prepares the container to act as any node.
    ///
    /// `arguments` and `kubeconfig` are passed to `scripts/install.sh`, which describes them.
    pub async fn install(
        &mut self,
        workspace: &Path,
        arguments: &[&str],
        kubeconfig: &str,
    ) -> Result<()> {
        self.docker.copy_agent(workspace, &self.name).await?;

        let script = include_str!("scripts/install.sh");
        let output = self.run_script(script, arguments, kubeconfig).await?;
        self.pause_image = output.trim().into();
        Ok(())
    }

    /// Lets the container reach the pods of the workers that have these addresses.
    pub async fn route_pods(&self, workers: &[String]) -> Result<()> {
        let arguments: Vec<&str> = [&self.address]
            .into_iter()
            .chain(workers)
            .map(String::as_str)
            .collect();
        self.run_script(include_str!("scripts/routes.sh"), &arguments, "")
            .await?;
        Ok(())
    }

    /// Starts the agent and a kubelet for `node`. It does not wait for the node to be Ready.
    pub async fn start_node(
        &self,
        node: &NodePlan,
        inventory: &Inventory,
        launcher: &Launcher,
    ) -> Result<()> {
        for image in &inventory.real_images {
            self.docker.load_image(image, &self.name).await?;
        }

        let settings = self.kubelet_settings(node);
        let config = AgentConfig::new(node, &self.address, inventory, &self.pause_image, launcher);
        let config_json = serde_json::to_string(&config).context("briefing a node")?;
        self.run_script(
            START_NODE_SCRIPT,
            &[agent::NODE_FOLDER, &settings],
            &config_json,
        )
        .await?;
        Ok(())
    }

    /// Stops the kubelet, the agent and all pods, so that the container can act as another node.
    pub async fn stop_node(&self) -> Result<()> {
        self.run_script(include_str!("scripts/park.sh"), &[], "")
            .await?;
        Ok(())
    }

    /// Returns an error about a service that has stopped since the node was started, even if
    /// systemd has restarted the service.
    pub async fn stopped_service(&self, node: &str) -> Option<Error> {
        let script = include_str!("scripts/stopped.sh");
        let output = self.run_script(script, &[], "").await.ok()?;
        let (service, log) = output.split_once('\n')?;
        Some(Error::new(format!("{service} stopped on the node {node}")).with_log(log.into()))
    }

    /// Returns a name for each service's log, and what it has logged since the node was started.
    pub async fn logs(&self, node: &str) -> Vec<(String, String)> {
        let named_log = async |unit: &str| (format!("{node}-{unit}"), self.unit_log(unit).await);
        join_all(LOGGED_UNITS.map(named_log)).await
    }

    /// Runs a shell script in this container. See [`Docker::shell`].
    pub async fn run_script(
        &self,
        script: &str,
        arguments: &[&str],
        input: &str,
    ) -> Result<String> {
        self.docker
            .run_script(&self.name, script, arguments, input)
            .await
    }

    /// Returns the shell variables that `scripts/kubelet.sh` reads.
    fn kubelet_settings(&self, node: &NodePlan) -> String {
        // A kubelet counts whole cores. The excess is reserved, which makes the allocatable CPU
        // exact.
        let millicores = node.cpu.thousandths().max(1);
        let cores = millicores.div_ceil(1000);
        let spare_millicores = cores * 1000 - millicores;
        let memory_kib = node.memory.thousandths().div_ceil(1000 * 1024);

        format!(
            "name={} address={} pods={} cores={cores} spare_millicores={spare_millicores} \
             memory_kib={memory_kib}",
            shell_quote(&node.name),
            self.address,
            node.pods,
        )
    }

    /// Returns the log of a systemd unit, or else the reason why it can't be read.
    async fn unit_log(&self, unit: &str) -> String {
        let arguments = [unit, MAX_LOG_LINES, agent::NODE_FOLDER];
        match self.run_script(UNIT_LOG_SCRIPT, &arguments, "").await {
            Ok(log) => log,
            Err(error) => format!("{error}\n{}", error.log.as_deref().unwrap_or_default()),
        }
    }
}
