//! The one setting that a finding goes back to. Findings with the same culprit have one cause.

use serde_json::{Value, json};

use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::placement::Blocker;
use crate::k8s::taint::Taint;
use crate::util::json::Key;

/// Kubernetes' own taints say that a node is unfit, or is the control plane. No fix tolerates them.
const KUBERNETES_TAINT_PREFIXES: [&str; 3] = [
    CONTROL_PLANE,
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/",
];

/// A field of a workload's pods. The workload may be another than the finding's, which waits for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Culprit {
    pub workload: String,
    pub field: PodField,
    /// What is wrong with the field, such as "it does not tolerate …".
    pub fault: String,
    /// The toleration that would cure it.
    pub toleration: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodField {
    Tolerations,
    /// One key of the `nodeSelector`.
    Selector(String),
    Affinity,
    /// A field that names another object, such as `priorityClassName`.
    Reference(&'static str),
}

/// The Helm value that decides a finding.
#[derive(Debug, Clone, PartialEq)]
pub struct DecidingValue {
    /// The release, as `namespace/name`.
    pub release: String,
    /// In the syntax of `--set`.
    pub path: String,
    /// Where the user set it. `None` means that it is the chart's default.
    pub location: Option<String>,
    /// Where the release's values are written, if not in the scenario.
    pub values_location: Option<String>,
    /// The path of a list, and the entries with which it would cure the finding.
    pub cure: Option<(Vec<Key>, Vec<Value>)>,
}

impl Culprit {
    pub fn new(workload: &str, field: PodField, fault: String) -> Box<Self> {
        Box::new(Self {
            workload: workload.into(),
            field,
            fault,
            toleration: None,
        })
    }

    pub fn for_blocker(workload: &str, blocker: &Blocker) -> Option<Box<Self>> {
        let (field, toleration) = match blocker {
            Blocker::Taint(taint) => (PodField::Tolerations, narrowest_toleration(taint)),
            Blocker::Selector { key, .. } => (PodField::Selector(key.clone()), None),
            Blocker::Affinity(_) => (PodField::Affinity, None),
            Blocker::NodeName(_) => return None,
        };
        let mut culprit = Self::new(workload, field, blocker.to_string());
        culprit.toleration = toleration;
        Some(culprit)
    }

    /// Finds the field that names what the API server refuses pods over.
    pub fn for_refusal(workload: &str, refusal: &str) -> Option<Box<Self>> {
        let fields = [
            ("PriorityClass", "priorityClassName"),
            ("RuntimeClass", "runtimeClassName"),
            ("serviceaccount", "serviceAccountName"),
        ];
        let (_, field) = fields
            .into_iter()
            .find(|(word, _)| refusal.contains(word))?;
        // The start of the message has the pod's name, which would keep equal causes apart.
        let cause = refusal
            .split_once("is forbidden: ")
            .map_or(refusal, |(_, cause)| cause);
        Some(Self::new(
            workload,
            PodField::Reference(field),
            format!("the API server refuses its pods: {cause}"),
        ))
    }
}

impl DecidingValue {
    /// Names the value, its release and its place.
    pub fn describe(&self) -> String {
        let release = self.release.rsplit('/').next().unwrap_or_default();
        let place = self
            .location
            .as_deref()
            .unwrap_or("left at the chart's default");
        format!("{} (release {release}, {place})", self.path)
    }
}

/// Returns a toleration for this taint and no other, so that it opens no other pool.
fn narrowest_toleration(taint: &Taint) -> Option<Value> {
    if KUBERNETES_TAINT_PREFIXES
        .iter()
        .any(|prefix| taint.key.starts_with(prefix))
    {
        return None;
    }
    let effect = taint.effect.name();
    Some(match taint.value.as_str() {
        "" => json!({"key": taint.key, "operator": "Exists", "effect": effect}),
        value => json!({"key": taint.key, "operator": "Equal", "value": value, "effect": effect}),
    })
}
