//! The error of everything that runs: something broke, so there is no verdict.

use std::fmt::Display;

use super::yaml::Problem;

/// A broken tool, cluster or controller. It is never a failed check.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// The end of the culprit's own log, where it has one.
    pub log: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            log: None,
        }
    }

    pub fn with_log(self, log: String) -> Self {
        Self {
            log: Some(log).filter(|log| !log.trim().is_empty()),
            ..self
        }
    }
}

/// Turns any error into a [`Error`] that says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{doing}: {}", with_causes(&error))))
    }
}

/// An error and its causes on one line, leaving out causes that it already quotes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

/// Why a command stops early. The two causes have different exit codes.
#[derive(Debug)]
pub enum CommandError {
    /// The user's files or flags are wrong, and nothing was started.
    BadInput(Vec<Problem>),
    /// A tool or a cluster broke.
    Broken(Error),
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl From<Vec<Problem>> for CommandError {
    fn from(problems: Vec<Problem>) -> Self {
        Self::BadInput(problems)
    }
}

impl From<Problem> for CommandError {
    fn from(problem: Problem) -> Self {
        Self::BadInput(vec![problem])
    }
}
