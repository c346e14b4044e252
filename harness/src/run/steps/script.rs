//! The `run` step.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::StepContext;
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::util::error::{Error, Result};
use crate::util::files::tail;
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;

pub const MAX_OUTPUT_BYTES: u64 = 64 << 20;
pub const QUOTED_BYTES: u64 = 4000;

impl StepContext<'_> {
    pub(super) async fn run_script(&mut self, script: &str, folder: &Path) -> Result<Vec<Finding>> {
        let mut scratch = self
            .scratch
            .take()
            .map_or_else(|| Workspace::create(self.case.scratch.clone()), Ok)?;
        let log = self
            .cluster
            .case_folder()
            .join(format!("script-{}.log", random_hex::<4>()));
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "--", script])
            .current_dir(folder)
            .env_clear()
            .envs(self.cluster.environment()?);
        let member = scratch.spawn(&mut shell, &log)?;

        let ending = until_it_ends(&mut scratch, member, std::slice::from_ref(&log));
        let ended = self
            .within(
                "the script to end; a longer `timeout` would give it more time",
                ending,
            )
            .await;
        let output = tail(&log, 0, QUOTED_BYTES);
        let status = ended.map_err(|fault| fault.with_log(output.clone()))?;
        self.scratch = Some(scratch);
        // A later step may delete a Secret that this script made.
        self.cluster
            .secrets()
            .await
            .iter()
            .for_each(|secret| self.record.secrets.learn(secret));
        let failure = Some(status)
            .filter(|status| !status.success())
            .map(|status| match output.trim_end() {
                "" => format!("the script failed ({status}) and said nothing"),
                output => format!("the script failed ({status}):\n{output}"),
            });
        Ok(failure
            .map(|cause| Finding::new(Reason::ScriptFailed, cause))
            .into_iter()
            .collect())
    }
}

/// Stops waiting for one that floods its logs.
pub async fn until_it_ends(
    workspace: &mut Workspace,
    member: usize,
    logs: &[PathBuf],
) -> Result<ExitStatus> {
    loop {
        let ended =
            tokio::time::timeout(Duration::from_millis(20), workspace.wait_for(member)).await;
        if logs
            .iter()
            .any(|log| std::fs::metadata(log).is_ok_and(|file| file.len() > MAX_OUTPUT_BYTES))
        {
            return Err(Error::new(format!(
                "the script wrote more than the limit of {} MiB",
                MAX_OUTPUT_BYTES >> 20
            )));
        } else if let Ok(status) = ended {
            return Ok(status);
        }
    }
}
