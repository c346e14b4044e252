//! The errors that stop a run from reaching a verdict.
//!
//! A failed check is a result, and must never be reported through these types.

use std::fmt::Display;

use super::yaml::Problem;

/// A tool, cluster or controller broke, so there is no verdict.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    /// The end of the log of whatever broke, if it has one.
    pub log: Option<String>,
}

/// A result whose error type defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            log: None,
        }
    }

    /// Replaces the error's log. A blank log counts as no log.
    pub fn with_log(self, log: String) -> Self {
        let log = if log.trim().is_empty() {
            None
        } else {
            Some(log)
        };
        Self { log, ..self }
    }
}

/// Converts any error into an [`Error`] that says what was being done.
pub trait Context<T> {
    /// Prefixes the error and its causes with `action`, such as "starting etcd".
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{action}: {}", with_causes(&error))))
    }
}

/// Formats an error and its causes on one line, leaving out causes that it already quotes.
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

/// The reason why a command stopped early. Each variant has its own exit code.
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
