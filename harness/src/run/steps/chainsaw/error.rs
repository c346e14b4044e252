//! The two ways in which an operation can end badly. One is a verdict on the Test, and one is not.

use serde_json::Value;

use crate::cluster::client::api::ApiError;
use crate::k8s::manifest::object_id;
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::util::error::Error;

pub type OperationResult<T = ()> = Result<T, OperationError>;

/// Why an operation did not succeed.
pub enum OperationError {
    /// The Test fails, with this finding.
    Failed(Box<Finding>),
    /// A tool or the cluster broke, so there is no verdict.
    Broken(Error),
}

impl OperationError {
    pub fn failed(reason: Reason, cause: impl Into<String>) -> Self {
        Self::Failed(Box::new(Finding::new(reason, cause)))
    }

    /// Fails the Test with a `Mismatch` finding.
    pub fn mismatch(cause: impl Into<String>) -> Self {
        Self::failed(Reason::Mismatch, cause)
    }

    /// Fails the Test with an `ApplyRejected` finding.
    pub fn rejected(cause: impl Into<String>) -> Self {
        Self::failed(Reason::ApplyRejected, cause)
    }

    /// Fails the Test for `reason` if the API server refused the request. Any other API error
    /// leaves no verdict.
    pub fn from_request(reason: Reason, error: ApiError) -> Self {
        match error.refusal() {
            Some(refusal) => Self::failed(reason, refusal),
            None => error.into(),
        }
    }

    /// Like [`Self::from_request`], for a request to change `object`. The finding names the object.
    pub fn from_change(object: &Value, error: ApiError) -> Self {
        match error.refusal() {
            Some(refusal) => Self::rejected(format!("{}: {refusal}", object_id(object))),
            None => error.into(),
        }
    }
}

impl<E: Into<Error>> From<E> for OperationError {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}
