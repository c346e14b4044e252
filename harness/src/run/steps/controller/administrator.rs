//! A controller without `as`, which runs on the host's network as the cluster's administrator.

use std::path::Path;
use std::process::Command;

use testcontainers::ImageExt;

use super::relay::Relay;
use super::shell_words;
use crate::cluster::sandbox::Process;
use crate::cluster::sandbox::container::{Container, image_named};
use crate::model::plan::{ControllerPlan, Program};
use crate::run::steps::StepContext;
use crate::util::error::{Context, Result};

/// Where the kubeconfig is inside a container.
const KUBECONFIG_PATH: &str = "/landfall-kubeconfig";

pub async fn start(
    context: &StepContext<'_>,
    plan: &ControllerPlan,
    log: &Path,
) -> Result<(Relay, Process)> {
    let (relay, kubeconfig) = Relay::start(context.cluster.kubeconfig_text()).await?;
    let process = match &plan.program {
        Program::Command(command) => {
            let path = log.with_extension("kubeconfig");
            std::fs::write(&path, &kubeconfig).context("writing the controller's kubeconfig")?;
            let words = shell_words(command, &plan.arguments, true);
            let mut shell = Command::new(&words[0]);
            shell
                .args(&words[1..])
                .current_dir(&plan.folder)
                .env_clear()
                .envs(context.cluster.environment()?)
                .envs(&plan.environment)
                .env("KUBECONFIG", path)
                // With these, a client library would look for a pod's credentials instead of the
                // kubeconfig.
                .env_remove("KUBERNETES_SERVICE_HOST")
                .env_remove("KUBERNETES_SERVICE_PORT");
            Process::spawn(&mut shell, log)?
        }
        Program::Image(image) => {
            let mut request = image_named(image)
                .with_cmd(&plan.arguments)
                .with_host_config_modifier(|host| host.network_mode = Some("host".into()))
                .with_copy_to(KUBECONFIG_PATH, kubeconfig.into_bytes());
            for (variable, value) in &plan.environment {
                request = request.with_env_var(variable, value);
            }
            let starting =
                Container::start(request.with_env_var("KUBECONFIG", KUBECONFIG_PATH), log);
            context
                .within("the controller's container to start", starting)
                .await?
        }
    };
    Ok((relay, process))
}
