//! The exit codes, which are a public interface.

use crate::run::{CaseResult, Outcome};
use crate::util::error::CommandError;

/// What every subcommand returns. `main` prints an error, and gives it its exit code.
pub type CommandResult = Result<Exit, CommandError>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    NoVerdict = 3,
    NothingRan = 4,
    HungUp = 129,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    pub fn of(results: &[CaseResult]) -> Self {
        let by_rank = [
            (Outcome::Error, Self::NoVerdict),
            (Outcome::Failed, Self::Failed),
            (Outcome::Passed, Self::Passed),
        ];
        let worst = by_rank
            .into_iter()
            .find(|(outcome, _)| results.iter().any(|result| result.outcome == *outcome));
        worst.map_or(Self::NothingRan, |(_, exit)| exit)
    }
}
