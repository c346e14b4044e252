//! A controller in a container, on the host's network so that it reaches the API server on loopback.

use std::io::Write;
use std::path::Path;

use testcontainers::core::logs::LogFrame;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use crate::cluster::backend::{Docker, WORKSPACE_LABEL};
use crate::model::plan::ControllerPlan;
use crate::util::error::{Context, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};

const KUBECONFIG: &str = "/landfall-kubeconfig";

pub struct Container {
    container: ContainerAsync<GenericImage>,
    /// testcontainers can't remove a container after SIGKILL; the workspace does.
    _workspace: Workspace,
}

impl Container {
    pub async fn start(
        image: &str,
        plan: &ControllerPlan,
        kubeconfig: String,
        log: &Path,
    ) -> Result<Self> {
        let (docker, folder) = (
            Docker::connect("a controller's `image`").await?,
            unique_temp_path("scratch"),
        );
        let workspace = Workspace::with_cleanup(folder.clone(), docker.cleanup_script(&folder))?;
        let (name, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((image, "latest"));
        let log = std::fs::File::create(log).context("creating the controller's log")?;
        let request = GenericImage::new(name, tag)
            .with_cmd(&plan.arguments)
            .with_label(WORKSPACE_LABEL, folder.to_string_lossy())
            .with_host_config_modifier(|host| host.network_mode = Some("host".into()))
            .with_copy_to(KUBECONFIG, kubeconfig.into_bytes())
            .with_log_consumer(move |frame: &LogFrame| drop((&log).write_all(frame.bytes())));
        let request = plan
            .environment
            .iter()
            .fold(request, |request, (name, value)| {
                request.with_env_var(name, value)
            });
        let container = request
            .with_env_var("KUBECONFIG", KUBECONFIG)
            .start()
            .await
            .context(format_args!("starting the controller {image}"))?;
        Ok(Self {
            container,
            _workspace: workspace,
        })
    }

    /// How it ended, if it has. `log` is then complete.
    pub async fn exit(&self, log: &Path) -> Option<String> {
        match self.container.exit_code().await {
            Ok(None) => None,
            Ok(Some(code)) => {
                let (output, errors) = tokio::join!(
                    self.container.stdout_to_vec(),
                    self.container.stderr_to_vec()
                );
                let _the_stream_has_most_of_it = std::fs::write(
                    log,
                    [output.unwrap_or_default(), errors.unwrap_or_default()].concat(),
                );
                Some(format!("exit status: {code}"))
            }
            Err(error) => Some(error.to_string()),
        }
    }
}
