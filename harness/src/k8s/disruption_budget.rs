//! PodDisruptionBudgets, as far as it takes to tell whether their status can be believed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::labels::Labels;
use super::objects::{Condition, Meta, Objects};
use super::pod::Pod;
use super::selector::Requirement;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    /// `None` selects no pod, and an empty selector all of them.
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    current_healthy: usize,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
    conditions: Vec<Condition>,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        let labels = &pod.metadata.labels;
        pod.metadata.namespace == self.metadata.namespace
            && self.spec.selector.as_ref().is_some_and(|selector| {
                selector
                    .match_labels
                    .iter()
                    .all(|(key, value)| labels.get(key) == Some(value))
                    && selector
                        .match_expressions
                        .iter()
                        .all(|own| own.matches(labels))
            })
    }

    /// Whether the disruption controller has counted the pods as they are in `objects`, or has found
    /// that it can't.
    pub fn is_current(&self, objects: &Objects) -> bool {
        let status = &self.status;
        let pods = objects.pods.values();
        let healthy = pods
            .filter(|pod| self.covers(pod) && pod.is_ready() && !pod.metadata.is_being_deleted());
        let has_counted = status.observed_generation == self.metadata.generation
            && status.disrupted_pods.is_empty()
            && status.current_healthy == healthy.count();
        has_counted
            || status
                .conditions
                .iter()
                .any(|condition| condition.reason == "SyncFailed")
    }
}
