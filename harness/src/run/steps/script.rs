//! The `run` step: a shell script that can reach the case's cluster and no other.
//!
//! Whatever a script leaves running ends with its case.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::{StepContext, StepResult};
use crate::model::judge::Finding;
use crate::model::plan::{Case, Reason};
use crate::util::error::{Error, Result};
use crate::util::files::tail;
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;

/// A program that writes more than this is stopped, before it fills the disk.
pub const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// How much of the end of a program's output a message quotes.
pub const QUOTED_BYTES: u64 = 4000;
const OUTPUT_SIZE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The folder that `${{ scratch }}` names, and the processes that scripts have left running. The
/// folder is created when a step first needs it.
pub struct Scratch {
    folder: PathBuf,
    workspace: Option<Workspace>,
}

impl Scratch {
    pub fn new(case: &Case) -> Self {
        Self {
            folder: case.scratch.clone(),
            workspace: None,
        }
    }

    pub fn get_or_create(&mut self) -> Result<&mut Workspace> {
        let workspace = match self.workspace.take() {
            Some(workspace) => workspace,
            None => Workspace::create(self.folder.clone())?,
        };
        Ok(self.workspace.insert(workspace))
    }

    pub fn has_running_processes(&self) -> bool {
        self.workspace
            .as_ref()
            .is_some_and(Workspace::has_running_processes)
    }
}

pub async fn run(
    context: &mut StepContext<'_>,
    scratch: &mut Scratch,
    script: &str,
    folder: &Path,
) -> StepResult {
    let workspace = scratch.get_or_create()?;
    let log = context
        .cluster
        .case_folder()
        .join(format!("script-{}.log", random_hex::<4>()));
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "--", script])
        .current_dir(folder)
        .env_clear()
        .envs(context.cluster.environment()?);
    let child = workspace.spawn(&mut shell, &log)?;
    context.mark_possible_new_crds();

    let exiting = wait_for_exit(workspace, child, std::slice::from_ref(&log));
    let exit = context
        .within(
            "the script to end; a longer `timeout` would give it more time",
            exiting,
        )
        .await;
    let output = tail(&log, 0, QUOTED_BYTES);
    let status = exit.map_err(|error| error.with_log(output.clone()))?;

    // A later step may delete a Secret that this script created.
    for secret in context.cluster.secrets().await {
        context.record.secrets.record_object(&secret);
    }
    if status.success() {
        return Ok(());
    }
    let cause = match output.trim_end() {
        "" => format!("the script failed ({status}) and said nothing"),
        output => format!("the script failed ({status}):\n{output}"),
    };
    Err(Finding::new(Reason::ScriptFailed, cause).into())
}

/// Waits for a child to exit. It returns an error as soon as one of `logs` grows past the limit.
pub async fn wait_for_exit(
    workspace: &mut Workspace,
    child: usize,
    logs: &[PathBuf],
) -> Result<ExitStatus> {
    let is_too_large =
        |log: &PathBuf| std::fs::metadata(log).is_ok_and(|file| file.len() > MAX_OUTPUT_BYTES);
    loop {
        let exit = tokio::time::timeout(OUTPUT_SIZE_POLL_INTERVAL, workspace.wait_for(child)).await;
        if logs.iter().any(is_too_large) {
            let limit = MAX_OUTPUT_BYTES >> 20;
            return Err(Error::new(format!(
                "the script wrote more than the limit of {limit} MiB"
            )));
        }
        if let Ok(status) = exit {
            return Ok(status);
        }
    }
}
