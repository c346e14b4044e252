//! The `controller` step: the user's real controller, as a process or a container.
//!
//! Nothing tells when a foreign controller has finished, so it counts as finished once it has reached
//! the API server and then left the cluster unchanged for a while.

mod container;
mod relay;

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use super::StepContext;
use crate::model::observation::Observation;
use crate::model::plan::{ControllerPlan, Program};
use crate::util::error::{Context, Error, Result};
use crate::util::files::tail;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use relay::Relay;

const PULSE: Duration = Duration::from_millis(100);
const QUOTED_BYTES: u64 = 4000;

pub struct Controller {
    name: String,
    quiet: Duration,
    log: PathBuf,
    relay: Relay,
    life: Life,
}

enum Life {
    Process(RefCell<Workspace>),
    Container(Box<container::Container>),
}

/// Shared, so that they can be watched while a step is under way.
pub type Controllers = Rc<RefCell<Vec<Rc<Controller>>>>;

/// Returns when one of them has exited.
pub async fn first_exit(controllers: &Controllers) -> Error {
    loop {
        if let Some(fault) = any_exit(controllers).await {
            return fault;
        }
        tokio::time::sleep(PULSE).await;
    }
}

pub async fn any_exit(controllers: &Controllers) -> Option<Error> {
    let all = controllers.borrow().clone();
    for controller in all {
        let exit = match &controller.life {
            Life::Process(workspace) => workspace
                .borrow_mut()
                .exit_of(0)
                .map(|status| status.to_string()),
            Life::Container(container) => container.exit(&controller.log).await,
        };
        if let Some(exit) = exit {
            return Some(
                Error::new(format!(
                    "the controller {} exited ({exit})",
                    controller.name
                ))
                .with_log(tail(&controller.log, 0, QUOTED_BYTES)),
            );
        }
    }
    None
}

impl StepContext<'_> {
    pub(super) async fn start_controller(&mut self, plan: &ControllerPlan) -> Result<()> {
        let name = format!("controller-{}", self.record.logs.len() + 1);
        let [log, kubeconfig] = ["log", "kubeconfig"]
            .map(|ending| self.cluster.case_folder().join(format!("{name}.{ending}")));
        let (relay, redirected) = Relay::to(self.cluster.kubeconfig_text()).await?;
        std::fs::write(&kubeconfig, &redirected).context("writing the controller's kubeconfig")?;
        self.record.logs.push((name, log.clone()));
        let (name, life) = match &plan.program {
            Program::Command(line) => {
                self.make_scratch()?;
                let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
                let mut shell = Command::new("/bin/sh");
                let script = if plan.arguments.is_empty() {
                    line.clone()
                } else {
                    format!("{line} \"$@\"")
                };
                shell
                    .args(["-c", "--", &script, "controller"])
                    .args(&plan.arguments)
                    .current_dir(&plan.folder);
                shell
                    .env_clear()
                    .envs(self.cluster.environment()?)
                    .envs(&plan.environment)
                    .env("KUBECONFIG", &kubeconfig);
                // With these, a client library would look for a pod's credentials and not read the kubeconfig.
                shell
                    .env_remove("KUBERNETES_SERVICE_HOST")
                    .env_remove("KUBERNETES_SERVICE_PORT");
                workspace.spawn(&mut shell, &log)?;
                (
                    line.lines().next().unwrap_or_default(),
                    Life::Process(workspace.into()),
                )
            }
            Program::Image(image) => {
                let starting = container::Container::start(image, plan, redirected, &log);
                (
                    image.as_str(),
                    Life::Container(
                        self.within("the controller's container to start", starting)
                            .await?
                            .into(),
                    ),
                )
            }
        };
        self.controllers.borrow_mut().push(Rc::new(Controller {
            name: format!("`{name}`"),
            quiet: plan.quiet,
            log,
            relay,
            life,
        }));
        Ok(())
    }

    /// The longest time that a controller has to be quiet for, if there is one.
    pub(super) fn controllers_quiet(&self) -> Option<Duration> {
        self.controllers
            .borrow()
            .iter()
            .map(|controller| controller.quiet)
            .max()
    }

    pub(super) async fn busy_controller(
        &self,
        observation: &Observation,
    ) -> Result<Option<String>> {
        let Some(quiet) = self.controllers_quiet() else {
            return Ok(None);
        };
        if let Some(silent) = self
            .controllers
            .borrow()
            .iter()
            .find(|controller| !controller.relay.has_been_used())
        {
            return Ok(Some(format!(
                "the controller {} to reach the API server; does it read KUBECONFIG?",
                silent.name
            )));
        }
        let changed = self.change_within(quiet, observation).await?;
        Ok(changed.map(|key| {
            format!(
                "the controller to leave the cluster unchanged for {}; {key} keeps changing",
                humantime::format_duration(quiet)
            )
        }))
    }

    /// Names an object that is written after `observation` was taken and before `duration` has passed.
    pub(super) async fn change_within(
        &self,
        duration: Duration,
        observation: &Observation,
    ) -> Result<Option<String>> {
        let (before, started) = (self.cluster.revisions().await?, tokio::time::Instant::now());
        if self
            .cluster
            .cache
            .list_fresh()
            .await?
            .objects
            .revisions()
            .ne(observation.objects.revisions())
        {
            return Ok(Some("a node or workload".into()));
        }
        loop {
            tokio::time::sleep(PULSE).await;
            let (is_over, now) = (
                started.elapsed() >= duration,
                self.cluster.revisions().await?,
            );
            let changed = now
                .keys()
                .chain(before.keys())
                .find(|key| now.get(*key) != before.get(*key))
                .cloned();
            if changed.is_some() || is_over {
                return Ok(changed);
            }
        }
    }
}
