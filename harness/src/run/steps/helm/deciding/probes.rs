//! The values that could decide a field of a pod, each with a marker to look for in the render.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::judge::PodField;
use crate::util::json::{self, Key, items};

/// The likeliest values come first: those named like the field, then names that the chart's
/// defaults leave out, and then any value of the right type.
pub const ROUNDS: usize = 3;

/// A value to render in the place of the one at `path`.
pub struct Probe {
    pub path: Vec<Key>,
    pub value: Value,
    /// A text in `value` that is in no other.
    pub marker: String,
}

/// Returns a round's probes for some fields, each with what it is now. The user's values come first.
pub fn for_round<'a>(
    round: usize,
    computed: &Value,
    given: &Value,
    faults: impl Iterator<Item = (&'a PodField, &'a Value)>,
) -> Vec<Probe> {
    let mut all = Vec::new();
    collect(computed, &mut Vec::new(), &mut all);

    let mut probes = BTreeMap::new();
    for (field, current) in faults {
        for (path, value) in &all {
            let marker = format!("landfall{}x", probes.len());
            if let Some((path, value)) = mark(round, field, current, path, value, &marker) {
                probes.entry(path.clone()).or_insert(Probe {
                    path,
                    value,
                    marker,
                });
            }
        }
    }
    let mut probes: Vec<Probe> = probes.into_values().collect();
    let is_set_in = |tree, probe: &Probe| json::get(tree, &probe.path).is_some_and(json::is_truthy);
    probes.sort_by_key(|probe| {
        (
            !is_set_in(given, probe),
            !is_set_in(computed, probe),
            std::cmp::Reverse(probe.path.len()),
        )
    });
    probes
}

/// Lists every value that is not inside a list, maps included.
fn collect<'a>(tree: &'a Value, path: &mut Vec<Key>, all: &mut Vec<(Vec<Key>, &'a Value)>) {
    all.push((path.clone(), tree));
    for (name, value) in tree.as_object().into_iter().flatten() {
        // Helm copies the parent's `global` into each subchart's values.
        if name != "global" || path.is_empty() {
            path.push(Key::Field(name.clone()));
            collect(value, path, all);
            path.pop();
        }
    }
}

fn mark(
    round: usize,
    field: &PodField,
    current: &Value,
    path: &[Key],
    value: &Value,
    marker: &str,
) -> Option<(Vec<Key>, Value)> {
    let name = match path.last() {
        Some(Key::Field(name)) => name.to_lowercase(),
        _ => String::new(),
    };
    let toleration = json!({"key": marker, "operator": "Exists"});
    let with_toleration = || items(value).cloned().chain([toleration.clone()]).collect();
    let is_toleration = |entry: &Value| entry.get("key").or(entry.get("operator")).is_some();
    let is_like = |own_name: &str| name == own_name.to_lowercase();

    let marked = match (field, round) {
        (PodField::Tolerations, 0)
            if name.contains("toleration") && (value.is_array() || value.is_null()) =>
        {
            with_toleration()
        }
        // An empty map is more often printed whole than it is a component's settings.
        (PodField::Tolerations, 1)
            if value.is_object()
                && value.get("tolerations").is_none()
                && (json::is_truthy(value) || path.len() < 2) =>
        {
            return Some((
                [path, &[Key::Field("tolerations".into())]].concat(),
                json!([toleration]),
            ));
        }
        (PodField::Tolerations, 2)
            if !name.contains("toleration")
                && value.is_array()
                && items(value).all(is_toleration) =>
        {
            with_toleration()
        }
        (PodField::Affinity, 0)
            if name.contains("affinity")
                && !name.starts_with("node")
                && json::is_truthy(value)
                && value.is_object() =>
        {
            let mut affinity = value.clone();
            affinity[marker] = json!({});
            affinity
        }
        (PodField::Selector(key), 0) if is_like(key) && value == current => marker.into(),
        (PodField::Reference(own_name), 0) if is_like(own_name) && value == current => {
            marker.into()
        }
        (PodField::Selector(_) | PodField::Reference(_), 2) if value == current => marker.into(),
        _ => return None,
    };
    Some((path.into(), marked))
}
