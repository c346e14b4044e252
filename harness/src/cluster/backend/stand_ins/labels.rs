//! Decides which of a node's labels its labellers change.
//!
//! A labeller from the catalogue rewrites and removes only its own labels, and never one that the
//! scenario sets. An annotation of the node records which those are.

use std::collections::BTreeMap;

use serde_json::json;

use crate::k8s::labels::Labels;
use crate::k8s::objects::Node;
use crate::model::observation::{ActivePod, PodEffects};
use crate::model::plan::NodePlan;

pub struct LabelChanges {
    /// The new value of each label that has to change. `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// The new value of the annotation, if that has to change.
    pub annotation: Option<String>,
}

impl LabelChanges {
    pub fn find(node: &Node, plan: Option<&NodePlan>, pods: &[&ActivePod]) -> Self {
        let current = &node.metadata.labels;
        let earlier = node.metadata.annotations.own_labels();

        let mut by_labeller: BTreeMap<&str, Vec<&PodEffects>> = BTreeMap::new();
        for pod in pods.iter().filter(|pod| pod.is_labelling) {
            if let Some(labeller) = pod.effects.labeller {
                by_labeller.entry(labeller).or_default().push(pod.effects);
            }
        }

        let mut owned = earlier.clone();
        let mut labels = BTreeMap::new();
        for (labeller, effects) in by_labeller {
            let own = owned.entry(labeller.into()).or_default();
            if let Some(plan) = plan.filter(|plan| plan.is_dumped) {
                let dumped = plan.labels.iter();
                let taken_over = dumped.filter(|(key, _)| {
                    effects
                        .iter()
                        .any(|own| own.rewrites_dumped_label(key, plan))
                });
                for (key, value) in
                    taken_over.filter(|(key, value)| current.get(*key) == Some(value))
                {
                    own.insert(key.clone(), value.clone());
                }
            }
            labels.extend(update_own_labels(own, current, &effects));
        }

        // Labels that the scenario gives a stand-in replace any other, and a removal wins over both.
        for pod in pods.iter().filter(|pod| pod.effects.labeller.is_none()) {
            labels.extend(
                pod.effects
                    .labels
                    .iter()
                    .map(|(key, value)| (key.clone(), Some(value.clone()))),
            );
        }
        let removed = pods.iter().flat_map(|pod| &pod.effects.removes_labels);
        labels.extend(removed.map(|key| (key.clone(), None)));
        for own in owned.values_mut() {
            own.retain(|key, value| {
                labels
                    .get(key)
                    .is_none_or(|new| new.as_ref() == Some(value))
            });
        }
        owned.retain(|_, own| !own.is_empty());

        labels.retain(|key, value| current.get(key) != value.as_ref());
        Self {
            labels,
            annotation: (owned != earlier).then(|| json!(owned).to_string()),
        }
    }
}

/// Makes `own` the labels that a labeller has on the node from now on, and returns their values. A
/// label that it no longer sets has none.
fn update_own_labels(
    own: &mut Labels,
    current: &Labels,
    effects: &[&PodEffects],
) -> BTreeMap<String, Option<String>> {
    // A label whose value somebody else has changed is theirs now.
    own.retain(|key, value| current.get(key) == Some(value));
    let is_unknown = |key: &str| {
        effects
            .iter()
            .flat_map(|own| &own.unknown_labels)
            .any(|own| own.covers(key))
    };
    let is_set = |key: &str| effects.iter().any(|own| own.labels.contains_key(key));

    let mut changes = BTreeMap::new();
    for (key, _) in own.extract_if(.., |key, _| !is_set(key) && !is_unknown(key)) {
        changes.insert(key, None);
    }
    for (key, value) in effects.iter().flat_map(|own| &own.labels) {
        if own.contains_key(key) || !current.contains_key(key) {
            own.insert(key.clone(), value.clone());
            changes.insert(key.clone(), Some(value.clone()));
        }
    }
    changes
}
