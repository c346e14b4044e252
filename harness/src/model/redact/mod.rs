//! Keeps the values of Secrets and environment variables out of reports, and leaves the rest
//! readable.
//!
//! Redaction has two passes:
//!
//! 1. An environment value is removed because of where it stands: in an API object, or in a text
//!    that quotes one ([`quoted`]).
//! 2. Free text is searched for the values that are known to be secret ([`search`]). A match inside
//!    an identifier that the reports show anyway ([`fields`]) is left alone.
//!
//! Everything here is pure.

mod fields;
mod quoted;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::manifest::{LAST_APPLIED, secret_values};
pub use fields::holds_variables;
use search::SecretMatcher;

/// The text that replaces a secret.
pub const REDACTED: &str = "[redacted]";

/// The strings that a case has shown to be secret, and those that it has shown to be public.
#[derive(Default)]
pub struct Secrets {
    /// The values of Secrets and credentials.
    values: BTreeSet<String>,
    /// The values of environment variables.
    environment_values: BTreeSet<String>,
    /// Public strings: names, label keys, taints, images and the like.
    identifiers: BTreeSet<String>,
}

impl Secrets {
    /// Records values that must not appear in a report.
    pub fn add(&mut self, values: impl IntoIterator<Item = String>) {
        self.values.extend(values);
    }

    /// Records the secret values and the public identifiers in an API object. The object may be of
    /// any kind, but must have its `kind` field.
    pub fn record_object(&mut self, object: &Value) {
        match object["kind"].as_str() {
            Some("Secret") => self.add(secret_values(object)),
            // A CRD's schema can be megabytes long, and holds no values.
            Some("CustomResourceDefinition") => {}
            _ => fields::collect_environment_values(object, &mut self.environment_values),
        }
        fields::collect_identifiers(object, &mut self.identifiers);
    }

    /// Adds everything that `other` has recorded.
    pub fn merge(&mut self, other: Self) {
        self.values.extend(other.values);
        self.environment_values.extend(other.environment_values);
        self.identifiers.extend(other.identifiers);
    }

    /// Builds a redactor for the strings that have been recorded so far.
    pub fn redactor(&self) -> Redactor {
        let text_secrets = self.values.iter().chain(&self.environment_values);
        // A label that holds a plain word, or the same text as an environment variable, holds it
        // for its own sake and leaks nothing.
        let label_secrets = self
            .values
            .iter()
            .filter(|value| !search::is_plain_word(value));

        Redactor {
            text_matcher: SecretMatcher::new(text_secrets, &self.identifiers),
            label_matcher: SecretMatcher::new(label_secrets, &self.identifiers),
        }
    }
}

/// Replaces secrets with [`REDACTED`]. Build one with [`Secrets::redactor`].
pub struct Redactor {
    text_matcher: SecretMatcher,
    /// The matcher for label values, which looks for fewer secrets.
    label_matcher: SecretMatcher,
}

impl Redactor {
    /// Redacts the output of another program, such as a log or an error message.
    pub fn redact_text(&self, text: &str) -> String {
        let text = quoted::redact_environment_values(text);
        let text = quoted::redact_secret_data(&text);
        self.text_matcher.redact(&text)
    }

    /// Redacts API objects in place. Only strings change, so the objects stay valid.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact_text(text),
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(object) => {
                // The last-applied annotation repeats the whole object.
                object.retain(|name, _| name != LAST_APPLIED && name != "managedFields");
                for (name, field) in object {
                    self.redact_field(name, field);
                }
            }
            _ => {}
        }
    }

    fn redact_field(&self, name: &str, field: &mut Value) {
        match field {
            Value::Array(variables) if holds_variables(name) => redact_variables(variables),
            _ if fields::holds_labels(name) => self.redact_labels(field),
            Value::String(_) if fields::holds_identifier(name) => {}
            _ => self.redact_json(field),
        }
    }

    fn redact_labels(&self, labels: &mut Value) {
        let Value::Object(labels) = labels else {
            return;
        };
        for value in labels.values_mut() {
            if let Value::String(text) = value {
                *text = self.label_matcher.redact(text);
            }
        }
    }
}

/// Redacts every value in a list of `{name, value}`, whether or not it is a known secret.
fn redact_variables(variables: &mut [Value]) {
    for variable in variables {
        if let Some(value) = variable.get_mut("value") {
            *value = REDACTED.into();
        }
    }
}
