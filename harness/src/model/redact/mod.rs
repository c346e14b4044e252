//! Keeps the values of Secrets and of environment variables out of reports, and leaves the rest readable.
//!
//! Structure comes first. An environment value is removed where it stands, in an object or in a text that quotes one
//! ([`quoted`]). Only then is free text searched for the values that are known, and never inside a name that the
//! reports show anyway ([`fields`]). Everything here is pure.

mod fields;
mod quoted;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::manifest::{LAST_APPLIED, secret_values};
pub use fields::holds_variables;
use search::Search;

pub const REDACTED: &str = "[redacted]";

/// What a case has shown to be secret, and what to be public.
#[derive(Default)]
pub struct Secrets {
    /// Of Secrets and credentials.
    values: BTreeSet<String>,
    environment: BTreeSet<String>,
    /// Names, label keys, taints, images and the like.
    identifiers: BTreeSet<String>,
}

impl Secrets {
    pub fn add(&mut self, values: impl IntoIterator<Item = String>) {
        self.values.extend(values);
    }

    /// Takes in any object that has its `kind`.
    pub fn learn(&mut self, object: &Value) {
        match object["kind"].as_str() {
            Some("Secret") => self.add(secret_values(object)),
            // Its schema can be megabytes, and holds no values.
            Some("CustomResourceDefinition") => {}
            _ => fields::environment_values(object, &mut self.environment),
        }
        fields::identifiers(object, &mut self.identifiers);
    }

    pub fn merge(&mut self, other: Self) {
        self.values.extend(other.values);
        self.environment.extend(other.environment);
        self.identifiers.extend(other.identifiers);
    }

    pub fn redactor(&self) -> Redactor {
        // A plain word in a label is there for its own sake, as is a copy of an environment value.
        let in_labels = self.values.iter().filter(|value| !search::is_a_word(value));
        Redactor {
            in_text: Search::new(
                self.values.iter().chain(&self.environment),
                &self.identifiers,
            ),
            in_labels: Search::new(in_labels, &self.identifiers),
        }
    }
}

pub struct Redactor {
    in_text: Search,
    in_labels: Search,
}

impl Redactor {
    /// For what another program has said.
    pub fn text(&self, text: &str) -> String {
        self.in_text.redact(&quoted::without_secret_data(
            &quoted::without_environment_values(text),
        ))
    }

    /// For API objects. Only strings change, so they stay valid.
    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(object) => {
                // The last-applied annotation repeats the whole object.
                object.retain(|name, _| name != LAST_APPLIED && name != "managedFields");
                object
                    .iter_mut()
                    .for_each(|(name, field)| self.field(name, field));
            }
            _ => {}
        }
    }

    fn field(&self, name: &str, field: &mut Value) {
        if holds_variables(name) && field.is_array() {
            let variables = field.as_array_mut().into_iter().flatten();
            variables
                .filter_map(|variable| variable.get_mut("value"))
                .for_each(|value| *value = REDACTED.into());
        } else if fields::holds_labels(name) {
            for value in field
                .as_object_mut()
                .into_iter()
                .flat_map(|labels| labels.values_mut())
            {
                if let Value::String(text) = value {
                    *text = self.in_labels.redact(text);
                }
            }
        } else if !(fields::is_an_identifier(name) && field.is_string()) {
            self.json(field);
        }
    }
}
