//! Runs a controller's image in a container.
//!
//! The container is on the host's network, so that it can reach the API server on loopback. It is
//! removed when it is dropped, and also if Landfall is killed.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use testcontainers::core::logs::LogFrame;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use crate::cluster::backend::{Docker, WORKSPACE_LABEL};
use crate::model::plan::ControllerPlan;
use crate::util::error::{Context, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};

/// Where the kubeconfig is inside the container.
const KUBECONFIG_PATH: &str = "/landfall-kubeconfig";

/// The container of a controller.
pub struct Container {
    container: ContainerAsync<GenericImage>,
    /// Removes the container after a SIGKILL, which testcontainers can't do.
    _workspace: Workspace,
}

impl Container {
    /// Starts `image` with the text of a `kubeconfig`, and streams its output to the file `log`.
    pub async fn start(
        image: &str,
        plan: &ControllerPlan,
        kubeconfig: String,
        log: &Path,
    ) -> Result<Self> {
        let docker = Docker::connect("a controller's `image`").await?;
        let folder = unique_temp_path("scratch");
        let workspace = Workspace::with_cleanup(folder.clone(), docker.cleanup_script(&folder))?;

        let log_file = File::create(log).context("creating the controller's log")?;
        let write_to_log = move |frame: &LogFrame| {
            // A log that can't be written is no reason to stop the controller.
            let _ = (&log_file).write_all(frame.bytes());
        };

        let (name, tag) = split_name_and_tag(image);
        let mut request = GenericImage::new(name, tag)
            .with_cmd(&plan.arguments)
            .with_label(WORKSPACE_LABEL, folder.to_string_lossy())
            .with_host_config_modifier(|host| host.network_mode = Some("host".into()))
            .with_copy_to(KUBECONFIG_PATH, kubeconfig.into_bytes())
            .with_log_consumer(write_to_log);
        for (variable, value) in &plan.environment {
            request = request.with_env_var(variable, value);
        }

        let container = request
            .with_env_var("KUBECONFIG", KUBECONFIG_PATH)
            .start()
            .await
            .context(format_args!("starting the controller {image}"))?;
        Ok(Self {
            container,
            _workspace: workspace,
        })
    }

    /// Describes how the container ended, or returns `None` if it is still running. If it has
    /// exited, the file `log` is complete afterwards.
    pub async fn exit_status(&self, log: &Path) -> Option<String> {
        match self.container.exit_code().await {
            Ok(None) => None,
            Ok(Some(code)) => {
                self.write_complete_log(log).await;
                Some(format!("exit status: {code}"))
            }
            Err(error) => Some(error.to_string()),
        }
    }

    /// Replaces the streamed log, which may still lack the last lines, with all of the output.
    async fn write_complete_log(&self, log: &Path) {
        let (stdout, stderr) = tokio::join!(
            self.container.stdout_to_vec(),
            self.container.stderr_to_vec()
        );
        let output = [stdout.unwrap_or_default(), stderr.unwrap_or_default()].concat();
        // If this fails, the streamed log has most of the output.
        let _ = fs::write(log, output);
    }
}

/// Splits an image reference. A colon before a slash belongs to the registry's port, not to a tag.
fn split_name_and_tag(image: &str) -> (&str, &str) {
    match image.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, tag),
        _ => (image, "latest"),
    }
}
