//! The exit codes. Scripts and CI systems rely on them, so their values must never change.

use crate::run::{CaseResult, Outcome};
use crate::util::error::CommandError;

/// What every subcommand returns. `main` prints an error, and gives it its exit code.
pub type CommandResult = Result<Exit, CommandError>;

/// The exit code of the process. As in a shell, a signal gives 128 plus its number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    /// Everything that ran passed.
    Passed = 0,
    /// A check failed.
    Failed = 1,
    /// The user's files or flags are wrong, and nothing was started.
    BadInput = 2,
    /// A tool or a cluster broke, or the output could not be written.
    NoVerdict = 3,
    /// No case was selected, or every case was skipped.
    NothingRan = 4,
    /// SIGHUP stopped the run.
    HungUp = 129,
    /// SIGINT stopped the run.
    Interrupted = 130,
    /// SIGTERM stopped the run.
    Terminated = 143,
}

impl Exit {
    /// Returns the code for the worst outcome among `results`. An error is worse than a failure.
    pub fn from_results(results: &[CaseResult]) -> Self {
        let has_outcome = |outcome: Outcome| results.iter().any(|result| result.outcome == outcome);
        if has_outcome(Outcome::Error) {
            Self::NoVerdict
        } else if has_outcome(Outcome::Failed) {
            Self::Failed
        } else if has_outcome(Outcome::Passed) {
            Self::Passed
        } else {
            Self::NothingRan
        }
    }
}
