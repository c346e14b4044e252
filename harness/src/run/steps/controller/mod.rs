//! The `controller` step: the user's real controller, as a process or a container.
//!
//! With `as` it runs [in the place of a pod](in_pod), and otherwise as the [`administrator`]. Nothing
//! tells when somebody else's controller has finished, so settling waits until it is [`quiet`].

mod administrator;
mod changes;
mod conclusion;
mod differences;
mod in_pod;
mod launch;
mod quiet;
pub mod real_webhooks;
mod relay;
mod target;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

pub use conclusion::conclude;
pub use quiet::{changes_within, describe_repeated_writes, find_busy, quiet_period};

use super::script::{QUOTED_BYTES, Scratch};
use super::{StepContext, StepResult};
use crate::cluster::Cluster;
use crate::cluster::sandbox::Process;
use crate::model::judge::Finding;
use crate::model::plan::{ControllerPlan, Program};
use crate::run::record::KeptLog;
use crate::util::error::{Error, Result};
use crate::util::files::tail;
use changes::ChangeTracker;
use in_pod::PodController;
use relay::Relay;

const SUPERVISION_INTERVAL: Duration = Duration::from_millis(100);

/// The controllers that a case has started. Clones share them, so that they can be looked after while
/// a step is running.
#[derive(Clone, Default)]
pub struct Controllers(Rc<Shared>);

#[derive(Default)]
struct Shared {
    all: RefCell<Vec<Rc<Controller>>>,
    changes: Mutex<ChangeTracker>,
    /// When a controller was last given something to react to.
    last_activity: Cell<Option<Instant>>,
    settling_since: Cell<Option<Instant>>,
    has_given_up_on_images: Cell<bool>,
}

struct Controller {
    /// The ID of its workload. Without one, its image or the first line of its command in backticks.
    name: String,
    /// Its step's `file:line`.
    location: String,
    quiet: Duration,
    log: PathBuf,
    role: Role,
}

enum Role {
    Administrator {
        relay: Relay,
        process: Mutex<Process>,
    },
    InPod(Box<PodController>),
}

impl Controller {
    fn in_pod(&self) -> Option<&PodController> {
        match &self.role {
            Role::InPod(controller) => Some(controller),
            Role::Administrator { .. } => None,
        }
    }

    /// Fails if the controller has exited.
    async fn check_running(&self, cluster: &Cluster) -> Result<()> {
        let status = match &self.role {
            Role::Administrator { process, .. } => process.lock().await.exit_status().await,
            Role::InPod(controller) => controller.exit_status(cluster).await?,
        };
        let Some(status) = status else {
            return Ok(());
        };
        let error = Error::new(format!("the controller {} exited ({status})", self.name));
        Err(error.with_log(tail(&self.log, 0, QUOTED_BYTES)))
    }
}

impl Controllers {
    pub fn is_empty(&self) -> bool {
        self.0.all.borrow().is_empty()
    }

    /// Whether one of them runs without `as`.
    pub fn has_administrator(&self) -> bool {
        self.list().iter().any(|own| own.in_pod().is_none())
    }

    /// Makes the quiet period begin anew.
    pub fn mark_active(&self) {
        self.0.last_activity.set(Some(Instant::now()));
    }

    pub fn begin_settling(&self) {
        self.0.settling_since.set(Some(Instant::now()));
    }

    /// Returns a finding for each controller that can't start as its workload's new pod.
    pub fn find_obstacles(&self) -> Vec<Finding> {
        self.list()
            .iter()
            .filter_map(|own| own.in_pod()?.explain_obstacle())
            .collect()
    }

    /// Keeps each controller in step with its pod. It returns only when one has exited or broken.
    pub async fn supervise(&self, cluster: &Cluster) -> Error {
        loop {
            if let Err(error) = self.supervise_once(cluster).await {
                return error;
            }
            tokio::time::sleep(SUPERVISION_INTERVAL).await;
        }
    }

    async fn supervise_once(&self, cluster: &Cluster) -> Result<()> {
        for controller in self.list() {
            if let Some(own) = controller.in_pod()
                && own.follow_pod(cluster).await?
            {
                self.mark_active();
            }
            controller.check_running(cluster).await?;
        }
        if !self.is_empty() {
            self.0.changes.lock().await.poll_if_due(cluster).await;
        }
        Ok(())
    }

    fn longest_quiet_period(&self) -> Option<Duration> {
        self.0.all.borrow().iter().map(|own| own.quiet).max()
    }

    fn list(&self) -> Vec<Rc<Controller>> {
        self.0.all.borrow().clone()
    }
}

/// Starts a controller, which then runs for the rest of the case.
pub async fn run(
    context: &mut StepContext<'_>,
    scratch: &mut Scratch,
    plan: &ControllerPlan,
) -> StepResult {
    scratch.get_or_create()?;
    let log_name = format!("controller-{}", context.record.logs.len() + 1);
    let log = context
        .cluster
        .case_folder()
        .join(format!("{log_name}.log"));

    let (name, role) = match &plan.replaces {
        Some(replaced) => {
            let controller = in_pod::start(context, plan, replaced, log.clone()).await?;
            (controller.workload.clone(), Role::InPod(controller.into()))
        }
        None => {
            let (relay, process) = administrator::start(context, plan, &log).await?;
            let (Program::Command(program) | Program::Image(program)) = &plan.program;
            let name = format!("`{}`", program.lines().next().unwrap_or_default());
            let process = process.into();
            (name, Role::Administrator { relay, process })
        }
    };
    context.record.logs.push(KeptLog {
        name: log_name,
        path: log.clone(),
        is_quoted: true,
    });
    let step = context.record.timeline.last();
    let controller = Rc::new(Controller {
        name,
        location: step.map(|step| step.location.clone()).unwrap_or_default(),
        quiet: plan.quiet_period,
        log,
        role,
    });
    context
        .controllers
        .0
        .all
        .borrow_mut()
        .push(controller.clone());
    context
        .cluster
        .cache
        .edit_inventory(|inventory| inventory.has_real_controller = true);

    if let Some(controller) = controller.in_pod() {
        controller.wait_until_ready(context).await?;
    }
    Ok(())
}

/// Returns the words with which `sh` runs a command line that has `arguments` as its `"$@"`.
fn shell_words(command: &str, arguments: &[String], appends_them: bool) -> Vec<String> {
    let script = if appends_them && !arguments.is_empty() {
        format!("{command} \"$@\"")
    } else {
        command.into()
    };
    let shell = ["/bin/sh", "-c", "--", &script, "controller"].map(String::from);
    [&shell[..], arguments].concat()
}
