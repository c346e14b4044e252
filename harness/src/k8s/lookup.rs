//! Selects objects of any kind by namespace, and by name or labels.

use std::fmt;

use serde_json::Value;

use super::labels::Labels;
use super::paths::escape_segment;
use crate::util::text::joined;

/// The criteria for finding objects of one kind. An empty namespace, name or set of labels matches
/// every object.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The labels are ignored if there is a name. An object with a wrong label is then still found,
    /// so that the label can be reported as the difference.
    pub labels: Labels,
}

impl Lookup {
    /// Creates a lookup for all objects of a kind.
    pub fn for_kind(api_version: &str, kind: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            ..Self::default()
        }
    }

    /// Returns the URL query that makes a list request select by the name, or else by the labels.
    pub fn query(&self) -> String {
        if self.name.is_empty() {
            let selector = escape_segment(&self.label_selector());
            format!("labelSelector={selector}")
        } else {
            let name = escape_segment(&self.name);
            format!("fieldSelector=metadata.name%3D{name}")
        }
    }

    /// Whether `object` meets the criteria.
    pub fn matches(&self, object: &Value) -> bool {
        if object["apiVersion"] != self.api_version || object["kind"] != self.kind {
            return false;
        }

        let metadata = &object["metadata"];
        if !self.namespace.is_empty() && metadata["namespace"] != self.namespace {
            return false;
        }
        if metadata["name"] == self.name {
            return true;
        }
        self.name.is_empty() && self.matches_labels(&metadata["labels"])
    }

    fn matches_labels(&self, labels: &Value) -> bool {
        self.labels.iter().all(|(key, value)| labels[key] == *value)
    }

    fn label_selector(&self) -> String {
        let pairs = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        joined(pairs, ",")
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        if !self.name.is_empty() {
            write!(f, " {}", self.name)?;
        } else if !self.labels.is_empty() {
            write!(f, " with {}", self.label_selector())?;
        }
        if !self.namespace.is_empty() {
            write!(f, " in {}", self.namespace)?;
        }
        Ok(())
    }
}
