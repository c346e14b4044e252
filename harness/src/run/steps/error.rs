//! The two ways in which a step can end badly. They never mix: one is a verdict, and one is not.

use crate::cluster::client::api::ApiError;
use crate::model::judge::Finding;
use crate::model::observation::Unmatched;
use crate::model::plan::Reason;
use crate::util::error::Error;
use crate::util::yaml::Problem;

pub type StepResult<T = ()> = Result<T, StepError>;

pub enum StepError {
    /// The scenario fails, with at least one finding.
    Failed(Vec<Finding>),
    /// A tool or the cluster broke, so there is no verdict.
    Broken(Error),
}

impl StepError {
    /// Fails the step with an `ApplyRejected` finding.
    pub fn rejected(cause: impl Into<String>) -> Self {
        Finding::new(Reason::ApplyRejected, cause).into()
    }

    /// Adds a failure's findings to `findings`, for a step that goes on to find the others too.
    pub fn collect_into(self, findings: &mut Vec<Finding>) -> Result<(), Error> {
        match self {
            Self::Failed(more) => findings.extend(more),
            Self::Broken(error) => return Err(error),
        }
        Ok(())
    }
}

/// Fails the step unless `findings` is empty.
pub fn fail_if_any(findings: Vec<Finding>) -> StepResult {
    if findings.is_empty() {
        Ok(())
    } else {
        Err(StepError::Failed(findings))
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl From<ApiError> for StepError {
    fn from(error: ApiError) -> Self {
        Self::Broken(error.into())
    }
}

impl From<Finding> for StepError {
    fn from(finding: Finding) -> Self {
        Self::Failed(vec![finding])
    }
}

/// A step named nodes or workloads that the cluster does not have.
impl From<Vec<Unmatched>> for StepError {
    fn from(unmatched: Vec<Unmatched>) -> Self {
        Self::Failed(Finding::from_unmatched(unmatched))
    }
}

/// A file that an earlier step generated is bad input, which could not be known before the run.
impl From<Vec<Problem>> for StepError {
    fn from(problems: Vec<Problem>) -> Self {
        let finding = |problem: &Problem| Finding::new(Reason::ApplyRejected, problem.one_line());
        Self::Failed(problems.iter().map(finding).collect())
    }
}
