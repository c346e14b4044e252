//! What was given to Helm or sent to the API server, and went nowhere.

use super::Workload;
use crate::k8s::manifest::Manifest;

#[derive(Debug, Clone, Default)]
pub struct DroppedValue {
    pub release: String,
    /// Its path as `--set` spells it.
    pub path: String,
    /// The paths of the single values in it.
    pub leaves: Vec<String>,
    /// `file:line`.
    pub place: String,
    /// The switch that is off, and whose feature would read it.
    pub switch: Option<String>,
    /// A value of the chart's that it may be a misspelling of.
    pub similar: Option<String>,
}

#[derive(Debug, Clone)]
pub struct PrunedField {
    pub object: String,
    pub workload: Option<String>,
    pub origin: String,
    pub field: String,
}

impl PrunedField {
    /// The field that one of the API server's warnings is about, if it is about one.
    pub fn of(object: &Manifest, default_namespace: &str, warning: &str) -> Option<Self> {
        let field = warning
            .strip_prefix("unknown field ")?
            .trim_matches('"')
            .into();
        let workload = object.workload_kind().map(|kind| {
            Workload::id_of(
                object.namespace().unwrap_or(default_namespace),
                kind,
                object.name(),
            )
        });
        Some(Self {
            object: object.title(),
            workload,
            origin: object.origin.clone(),
            field,
        })
    }
}
