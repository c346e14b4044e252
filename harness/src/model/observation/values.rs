//! Input that had no effect: Helm values that no chart read, and fields that the API server
//! dropped. The `valuesConsumed` check reports both.

use super::Workload;
use crate::k8s::manifest::Manifest;

/// A Helm value that was given for a release, and that the release's chart never read.
#[derive(Debug, Clone, Default)]
pub struct DroppedValue {
    pub release: String,
    /// The value's path, in the syntax of `--set`.
    pub path: String,
    /// The paths of the single values under `path`.
    pub leaves: Vec<String>,
    /// Where the value was given, as `file:line`.
    pub location: String,
    /// The switches that keep the chart from reading the value, each with its present setting.
    pub switches: Vec<(String, bool)>,
    /// Whether a template names the value, although no installed object changes with it.
    pub is_mentioned: bool,
    /// One of the chart's values, if `path` may be a misspelling of it.
    pub similar: Option<String>,
}

/// A field that the API server dropped from an object, because the object's schema lacks it.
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
        let namespace = object.namespace().unwrap_or(default_namespace);
        let workload = object
            .workload_kind()
            .map(|kind| Workload::format_id(namespace, kind, object.name()));

        Some(Self {
            object: object.title(),
            workload,
            origin: object.origin.clone(),
            field: field.into(),
        })
    }
}
