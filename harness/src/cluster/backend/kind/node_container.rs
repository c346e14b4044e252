//! One of kind's workers. For each case it plays one of the scenario's nodes, with a fresh kubelet under that name.

use std::path::Path;

use serde_json::json;

use super::agent::{self, AgentConfig, Launcher};
use super::docker::Docker;
use crate::model::plan::{Inventory, NodePlan};
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace::Workspace;
use crate::util::text::{joined, shell_quote};

const LOG_LINES: &str = "5000";

pub struct NodeContainer {
    docker: Docker,
    pub container: String,
    pub address: String,
    pause_image: String,
}

/// Writes the files that each worker gets, and returns how to start the agent from them.
pub fn pack(workspace: &Workspace, launcher: &Launcher) -> Result<()> {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "agent",
        "clusters": [{"name": "agent", "cluster": {"server": format!("http://{}", agent::PROXY_ADDRESS)}}],
        "contexts": [{"name": "agent", "context": {"cluster": "agent"}}],
    });
    workspace.write("landfall/kubelet.kubeconfig", kubeconfig.to_string())?;
    workspace.write("landfall/kubelet.sh", include_str!("scripts/kubelet.sh"))?;
    workspace.write(
        "landfall/agent.sh",
        format!(
            "exec {}",
            joined(
                launcher
                    .command(&["serve"])
                    .iter()
                    .map(|word| shell_quote(word)),
                " "
            )
        ),
    )?;
    launcher.copy_to(&workspace.path().join("landfall"))
}

impl NodeContainer {
    pub async fn find(docker: &Docker, container: String) -> Result<Self> {
        let address = docker
            .inspect(
                &container,
                "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}",
            )
            .await?;
        Ok(Self {
            docker: docker.clone(),
            container,
            address,
            pause_image: String::new(),
        })
    }

    /// `arguments` are those of `scripts/install.sh`.
    pub async fn install(
        &mut self,
        workspace: &Path,
        arguments: &[&str],
        kubeconfig: &str,
    ) -> Result<()> {
        self.docker.copy_agent(workspace, &self.container).await?;
        self.pause_image = self
            .shell(include_str!("scripts/install.sh"), arguments, kubeconfig)
            .await?
            .trim()
            .into();
        Ok(())
    }

    pub async fn start_node(
        &self,
        node: &NodePlan,
        inventory: &Inventory,
        launcher: &Launcher,
    ) -> Result<()> {
        for image in &inventory.real_images {
            self.docker.load_image(image, &self.container).await?;
        }
        let millicores = node.cpu.thousandths().max(1);
        let cores = millicores.div_ceil(1000);
        let settings = format!(
            "name={} address={} pods={} cores={cores} spare_millicores={} memory_kib={}",
            shell_quote(&node.name),
            self.address,
            node.pods,
            cores * 1000 - millicores,
            node.memory.thousandths().div_ceil(1000 * 1024),
        );
        let brief = serde_json::to_string(&AgentConfig::new(
            node,
            inventory,
            &self.pause_image,
            launcher,
        ))
        .context("briefing a node")?;
        let script = r#"mkdir "$1"; echo "$2" >"$1/settings"; cat >"$1/brief.json"; systemctl start landfall-agent kubelet"#;
        self.shell(script, &[agent::NODE_FOLDER, &settings], &brief)
            .await
            .map(drop)
    }

    pub async fn stop_node(&self) -> Result<()> {
        self.shell(include_str!("scripts/park.sh"), &[], "")
            .await
            .map(drop)
    }

    /// The fault of a service that has stopped since it began to play its node, even if systemd started it again.
    pub async fn stopped_service(&self, node: &str) -> Option<Error> {
        let said = self
            .shell(include_str!("scripts/stopped.sh"), &[], "")
            .await
            .ok()?;
        let (service, log) = said.split_once('\n')?;
        Some(Error::new(format!("{service} stopped on the node {node}")).with_log(log.into()))
    }

    /// What each of its services has logged since it began to play its node.
    pub async fn logs(&self, node: &str) -> Vec<(String, String)> {
        let script = r#"journalctl --unit "$1" --lines "$2" --output short-precise --since "@$(stat -c %Y "$3/settings")""#;
        let log = async |unit: &str| {
            let log = self
                .shell(script, &[unit, LOG_LINES, agent::NODE_FOLDER], "")
                .await;
            (
                format!("{node}-{unit}"),
                log.unwrap_or_else(|fault| {
                    format!("{fault}\n{}", fault.log.clone().unwrap_or_default())
                }),
            )
        };
        futures::future::join_all(["kubelet", "containerd", "landfall-agent"].map(log)).await
    }

    pub async fn shell(&self, script: &str, arguments: &[&str], input: &str) -> Result<String> {
        self.docker
            .shell(&self.container, script, arguments, input)
            .await
    }
}
