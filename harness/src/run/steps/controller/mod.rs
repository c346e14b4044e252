//! The `controller` step: the user's real controller, as a process or a container.
//!
//! Nothing tells when somebody else's controller has finished. It counts as finished once it has
//! reached the API server and then left the cluster unchanged for its quiet period.

mod container;
mod relay;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use super::StepContext;
use super::script::{QUOTED_BYTES, Scratch};
use crate::cluster::Cluster;
use crate::model::plan::{ControllerPlan, Program};
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use container::Container;
use relay::Relay;

const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The controllers that a case has started. Clones share the list, so that it can be watched while
/// a step is running.
#[derive(Clone, Default)]
pub struct Controllers(Rc<RefCell<Vec<Rc<Controller>>>>);

impl Controllers {
    /// Returns only when one of them has exited.
    pub async fn wait_for_exit(&self) -> Error {
        loop {
            if let Some(error) = self.find_exit().await {
                return error;
            }
            tokio::time::sleep(EXIT_POLL_INTERVAL).await;
        }
    }

    /// Describes a controller that has exited, if one has.
    pub async fn find_exit(&self) -> Option<Error> {
        let controllers = self.0.borrow().clone();
        for controller in controllers {
            if let Some(status) = controller.exit_status().await {
                let error = Error::new(format!(
                    "the controller {} exited ({status})",
                    controller.name
                ));
                return Some(error.with_log(tail(&controller.log, 0, QUOTED_BYTES)));
            }
        }
        None
    }

    /// Returns `None` if the case has no controller.
    pub fn longest_quiet_period(&self) -> Option<Duration> {
        self.0
            .borrow()
            .iter()
            .map(|controller| controller.quiet)
            .max()
    }

    /// Names a controller that has not yet connected to the API server.
    pub fn find_unconnected(&self) -> Option<String> {
        let controllers = self.0.borrow();
        let unconnected = controllers
            .iter()
            .find(|controller| !controller.relay.has_been_used())?;
        Some(unconnected.name.clone())
    }
}

struct Controller {
    /// Its image, or the first line of its command, in backticks.
    name: String,
    quiet: Duration,
    log: PathBuf,
    relay: Relay,
    instance: Instance,
}

/// A running controller. Dropping it stops the controller.
enum Instance {
    Process {
        workspace: RefCell<Workspace>,
        child: usize,
    },
    Container(Box<Container>),
}

impl Controller {
    async fn exit_status(&self) -> Option<String> {
        match &self.instance {
            Instance::Process { workspace, child } => workspace
                .borrow_mut()
                .exit_status(*child)
                .map(|status| status.to_string()),
            Instance::Container(container) => container.exit_status(&self.log).await,
        }
    }
}

/// Starts a controller, which then runs for the rest of the case.
pub async fn run(
    context: &mut StepContext<'_>,
    scratch: &mut Scratch,
    plan: &ControllerPlan,
) -> Result<()> {
    let cluster = context.cluster;
    let log_name = format!("controller-{}", context.record.logs.len() + 1);
    let log = cluster.case_folder().join(format!("{log_name}.log"));
    let kubeconfig_path = cluster.case_folder().join(format!("{log_name}.kubeconfig"));
    let (relay, kubeconfig) = Relay::start(cluster.kubeconfig_text()).await?;
    std::fs::write(&kubeconfig_path, &kubeconfig).context("writing the controller's kubeconfig")?;
    context.record.logs.push((log_name, log.clone()));

    let (name, instance) = match &plan.program {
        Program::Command(command) => {
            scratch.get_or_create()?;
            let process = start_process(cluster, command, plan, &kubeconfig_path, &log)?;
            (command.lines().next().unwrap_or_default(), process)
        }
        Program::Image(image) => {
            let starting = Container::start(image, plan, kubeconfig, &log);
            let container = context
                .within("the controller's container to start", starting)
                .await?;
            (image.as_str(), Instance::Container(container.into()))
        }
    };
    let controller = Controller {
        name: format!("`{name}`"),
        quiet: plan.quiet_period,
        log,
        relay,
        instance,
    };
    context.controllers.0.borrow_mut().push(Rc::new(controller));
    Ok(())
}

fn start_process(
    cluster: &Cluster,
    command: &str,
    plan: &ControllerPlan,
    kubeconfig: &Path,
    log: &Path,
) -> Result<Instance> {
    let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
    let script = if plan.arguments.is_empty() {
        command.into()
    } else {
        format!("{command} \"$@\"")
    };
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "--", &script, "controller"])
        .args(&plan.arguments)
        .current_dir(&plan.folder)
        .env_clear()
        .envs(cluster.environment()?)
        .envs(&plan.environment)
        .env("KUBECONFIG", kubeconfig)
        // With these, a client library would look for a pod's credentials instead of the
        // kubeconfig.
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("KUBERNETES_SERVICE_PORT");
    let child = workspace.spawn(&mut shell, log)?;
    Ok(Instance::Process {
        workspace: workspace.into(),
        child,
    })
}
