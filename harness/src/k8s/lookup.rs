//! A way of finding objects of any kind.

use std::fmt;

use serde_json::Value;

use super::labels::Labels;
use super::paths::escape_segment;
use crate::util::text::joined;

/// What is empty is not asked for.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
}

impl Lookup {
    pub fn of_kind(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            ..Self::default()
        }
    }

    /// A name finds its object whatever the labels, so that a wrong label is shown as the difference.
    pub fn query(&self) -> String {
        if self.name.is_empty() {
            format!("labelSelector={}", escape_segment(&self.selector()))
        } else {
            format!(
                "fieldSelector=metadata.name%3D{}",
                escape_segment(&self.name)
            )
        }
    }

    pub fn finds(&self, object: &Value) -> bool {
        let meta = &object["metadata"];
        (object["apiVersion"] == self.api_version && object["kind"] == self.kind)
            && (self.namespace.is_empty() || meta["namespace"] == self.namespace)
            && (meta["name"] == self.name
                || (self.name.is_empty()
                    && self
                        .labels
                        .iter()
                        .all(|(key, value)| meta["labels"][key] == *value)))
    }

    fn selector(&self) -> String {
        joined(
            self.labels
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
            ",",
        )
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let selector = if self.name.is_empty() {
            self.selector()
        } else {
            String::new()
        };
        let parts = [
            ("", &self.kind),
            (" ", &self.name),
            (" with ", &selector),
            (" in ", &self.namespace),
        ];
        parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(lead, text)| write!(f, "{lead}{text}"))
    }
}
