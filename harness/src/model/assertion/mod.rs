//! Chainsaw's assertion trees and templates, with the JMESPath expressions in them.
//!
//! Nothing here talks to a cluster. An expression that needs one stops with a [`ClusterQuery`],
//! which the caller answers before it evaluates the expression again. The only outside input is the
//! process environment, which the JMESPath function `env()` reads.

mod analysis;
mod arguments;
mod arithmetic;
mod builtins;
mod expression;
mod functions;
mod key;
mod lookup;
mod matcher;
mod template;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use crate::k8s::lookup::Lookup;
pub use expression::Expression;
pub use key::{Key, Text};
pub use matcher::{Difference, Tree, nearest_miss};
pub use template::{fill, fill_text};

/// What an expression can refer to besides its input: variables, and the cluster's answers.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The value of each `$name`, by the name without its `$`.
    bindings: HashMap<String, Arc<Value>>,
    /// The cluster's answers so far, by [`ClusterQuery::key`].
    answers: Map<String, Value>,
}

impl Scope {
    /// Sets `$name` in this scope.
    pub fn bind(&mut self, name: &str, value: impl Into<Value>) {
        self.bindings.insert(name.into(), Arc::new(value.into()));
    }

    /// Returns a copy of this scope in which `$name` is set.
    pub fn with(&self, name: &str, value: impl Into<Value>) -> Self {
        let mut inner = self.clone();
        inner.bind(name, value);
        inner
    }

    /// Records the cluster's answer, so that the next evaluation gets past the question.
    pub fn record_answer(&mut self, question: &ClusterQuery, answer: Value) {
        self.answers.insert(question.key(), answer);
    }
}

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq)]
pub enum EvaluationError {
    /// The expression needs data from the cluster. It can be evaluated again once the scope has
    /// the answer.
    NeedsCluster(ClusterQuery),
    /// The evaluation failed, for this reason.
    Invalid(String),
}

/// A call of one of the `x_k8s_` functions, which only the cluster can answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterQuery {
    pub function: String,
    /// The arguments after the first, which is Chainsaw's client.
    pub arguments: Vec<String>,
}

impl ClusterQuery {
    /// Returns the question as JSON, which identifies its answer and can be parsed back.
    fn key(&self) -> String {
        json!(self).to_string()
    }
}
