//! The `run` step.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::process::Command;

use super::Stage;
use crate::fault::{Fault, Result};
use crate::judge::Finding;
use crate::plan::Reason;
use crate::workspace::{Workspace, random_hex, tail};

const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const QUOTED_BYTES: u64 = 4000;

impl Stage<'_> {
    pub(super) async fn run_script(&mut self, script: &str, folder: &Path) -> Result<Vec<Finding>> {
        let mut scratch = self.scratch.take().map_or_else(|| Workspace::create(self.case.scratch.clone()), Ok)?;
        let log = self.cluster.case_folder().join(format!("script-{}.log", random_hex::<4>()));
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "--", script]).current_dir(folder).envs(self.cluster.environment()?);
        let member = scratch.spawn(&mut shell, &log)?;

        let (scratch, exit) = (RefCell::new(scratch), Cell::new(None));
        let has_ended = async || {
            exit.set(scratch.borrow_mut().exit_of(member));
            if std::fs::metadata(&log).is_ok_and(|file| file.len() > MAX_OUTPUT_BYTES) {
                return Err(Fault::new(format!(
                    "the script wrote more than the limit of {} MiB",
                    MAX_OUTPUT_BYTES >> 20
                )));
            }
            Ok(exit.get().is_some())
        };
        let ended = self.poll("the script to end; a longer `timeout` would give it more time", has_ended).await;
        let output = tail(&log, 0, QUOTED_BYTES);
        ended.map_err(|fault| fault.with_log(output.clone()))?;
        self.scratch = Some(scratch.into_inner());
        let failure = exit.get().filter(|status| !status.success()).map(|status| match output.trim_end() {
            "" => format!("the script failed ({status}) and said nothing"),
            output => format!("the script failed ({status}):\n{output}"),
        });
        Ok(failure.map(|cause| Finding::new(Reason::ScriptFailed, cause)).into_iter().collect())
    }
}
