//! Input that had no effect: Helm values that no chart read, and fields that the API server
//! dropped. The `valuesConsumed` check reports both.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Workload;
use crate::k8s::manifest::Manifest;
use crate::util::json::{self, Key};

/// A Helm value that was given for a release, and that the release's chart never read.
#[derive(Debug, Clone, Default)]
pub struct DroppedValue {
    pub release: String,
    /// The release as `namespace/name`.
    pub release_id: String,
    /// The value's path, in the syntax of `--set`.
    pub path: String,
    /// The paths of the single values under `path`.
    pub leaves: Vec<String>,
    /// Where the value was given, as `file:line`.
    pub location: String,
    /// The switches that keep the chart from reading the value, each with the change that it needs.
    pub switches: Vec<(String, Flip)>,
    /// Whether a template names the value, although no installed object changes with it.
    pub is_mentioned: bool,
    /// One of the chart's values, if `path` may be a misspelling of it.
    pub similar: Option<String>,
}

/// A change to one Helm value that makes a chart read another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flip {
    TurnOn,
    TurnOff,
    /// A string has to be empty.
    Clear,
    /// An empty string has to hold something.
    Fill,
    /// A string has to equal this one, with which a template compares it.
    SetTo(String),
}

/// A field that the API server dropped from an object, because the object's schema lacks it or its
/// feature gate is off.
#[derive(Debug, Clone)]
pub struct PrunedField {
    /// The object, as reports name it.
    pub object: String,
    /// The object's workload ID, if it is a workload.
    pub workload: Option<String>,
    /// Where the object came from.
    pub origin: String,
    /// The field's path in the object.
    pub field: String,
}

impl PrunedField {
    /// Parses a warning that the API server gave about `object`. Returns `None` unless the warning
    /// is about an unknown field.
    pub fn from_warning(object: &Manifest, default_namespace: &str, warning: &str) -> Option<Self> {
        let field = warning.strip_prefix("unknown field ")?.trim_matches('"');
        Some(Self::new(object, default_namespace, field.into()))
    }

    /// Finds the fields in the `spec` of `object` that the cluster's copy of it lacks. The API server
    /// gives no warning for a field whose feature gate is off.
    ///
    /// A chart may set such a field for newer clusters, so one counts only if the `given` values
    /// have the same key with the same value.
    pub fn from_stored(
        object: &Manifest,
        default_namespace: &str,
        stored: &Value,
        given: &Value,
    ) -> Vec<Self> {
        // A later version may lack a field because somebody removed it.
        if stored["metadata"]["generation"] != 1 {
            return Vec::new();
        }
        let given = json::leaves(given);
        let is_given = |path: &[Key], value: &Value| {
            let mut leaves = given.iter();
            leaves
                .any(|(own_path, own_value)| own_path.last() == path.last() && *own_value == value)
        };
        let fields: BTreeSet<String> = json::leaves(&object.body)
            .into_iter()
            .filter(|(path, _)| matches!(path.first(), Some(Key::Field(name)) if name == "spec"))
            // The API server leaves out what is empty, zero or false.
            .filter(|(path, value)| json::is_truthy(value) && is_given(path, value))
            .filter_map(|(path, _)| {
                let mut prefixes = (1..=path.len()).map(|length| &path[..length]);
                let missing = prefixes.find(|prefix| json::get(stored, prefix).is_none());
                missing.map(json::helm_path)
            })
            .collect();
        let fields = fields.into_iter();
        fields
            .map(|field| Self::new(object, default_namespace, field))
            .collect()
    }

    fn new(object: &Manifest, default_namespace: &str, field: String) -> Self {
        let namespace = object.namespace().unwrap_or(default_namespace);
        let workload = object
            .workload_kind()
            .map(|kind| Workload::format_id(namespace, kind, object.name()));

        Self {
            object: object.title(),
            workload,
            origin: object.origin.clone(),
            field,
        }
    }
}
