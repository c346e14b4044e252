//! Chainsaw's assertion trees and templates, with their JMESPath expressions. Everything here is pure.

mod arithmetic;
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
use serde_json::Value;

pub use crate::k8s::lookup::Lookup;
pub use expression::Expression;
pub use key::{Key, Text};
pub use matcher::{Difference, Tree, nearest_miss};
pub use template::{fill, fill_text};

/// The values of `$names`, and what the cluster has answered to expressions.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    bindings: HashMap<String, Arc<Value>>,
    answers: serde_json::Map<String, Value>,
}

impl Scope {
    pub fn bind(&mut self, name: &str, value: impl Into<Value>) {
        self.bindings.insert(name.into(), Arc::new(value.into()));
    }

    pub fn with(&self, name: &str, value: impl Into<Value>) -> Self {
        let mut inner = self.clone();
        inner.bind(name, value);
        inner
    }

    pub fn answer(&mut self, question: &Question, answer: Value) {
        self.answers.insert(question.key(), answer);
    }
}

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    /// It can be evaluated again once the scope has the answer.
    Asks(Question),
    Invalid(String),
}

/// A call of one of the `x_k8s_` functions, without the client that is its first argument.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub function: String,
    pub arguments: Vec<String>,
}

impl Question {
    fn key(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
