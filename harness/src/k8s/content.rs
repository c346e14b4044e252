//! Tells a write that changes an object from one that only stores it again.

use serde_json::Value;

use super::admission::strip_amendments;
use crate::util::json::{get, helm_path, items, leaves};

/// The fields of `metadata` that record writes.
const BOOKKEEPING_FIELDS: [&str; 3] = ["resourceVersion", "generation", "managedFields"];
/// Older clients renew their leadership in this annotation, and not in a Lease.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
/// The field managers of the control plane and of Landfall's kubelets.
const BUILT_IN_MANAGERS: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "landfall",
];

/// Returns `object` without the record of its writes, and without the times in its status.
pub fn content_of(mut object: Value) -> Value {
    strip_amendments(&mut object);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|field, _| !BOOKKEEPING_FIELDS.contains(&field.as_str()));
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(LEADER_ANNOTATION);
        }
    }
    if let Some(status) = object.get_mut("status") {
        blank_times(status);
    }
    object
}

/// A time that is set stays different from one that is not.
fn blank_times(value: &mut Value) {
    match value {
        Value::String(text) if humantime::parse_rfc3339(text).is_ok() => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(blank_times),
        Value::Object(fields) => fields.values_mut().for_each(blank_times),
        _ => {}
    }
}

/// Names a field in which two objects differ.
pub fn find_changed_field(before: &Value, after: &Value) -> Option<String> {
    [(after, before), (before, after)]
        .into_iter()
        .find_map(|(one, other)| {
            let mut leaves = leaves(one).into_iter();
            leaves.find(|(path, value)| get(other, path) != Some(*value))
        })
        .map(|(path, _)| helm_path(&path))
}

/// Returns the field manager that last wrote `object`, unless that is a part of the cluster itself.
pub fn last_foreign_manager(object: &Value) -> Option<&str> {
    let entries = items(&object["metadata"]["managedFields"]).filter_map(|entry| {
        let manager = entry["manager"].as_str()?;
        Some((
            entry["time"].as_str(),
            !BUILT_IN_MANAGERS.contains(&manager),
            manager,
        ))
    });
    // The times have whole seconds, so a reaction of the control plane often has the same.
    let (_, is_foreign, manager) = entries.max()?;
    is_foreign.then_some(manager)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::observation::builder::yaml;

    const OBJECT: &str = "
        metadata: {resourceVersion: '1', annotations: {at: '2026-01-01T00:00:00Z'}}
        status: {conditions: [{status: 'True', lastHeartbeatTime: '2026-02-01T00:00:00Z'}]}";

    fn changed_field(from: &str, to: &str) -> Option<String> {
        let after = content_of(yaml(&OBJECT.replace(from, to)));
        find_changed_field(&content_of(yaml(OBJECT)), &after)
    }

    #[test]
    fn only_a_write_with_new_content_is_a_change() {
        assert_eq!(changed_field("'1'", "'2', managedFields: [{}]"), None);
        assert_eq!(changed_field("2026-02", "2026-03"), None);

        assert_eq!(
            changed_field("2026-01", "2026-03").unwrap(),
            "metadata.annotations.at"
        );
        assert!(
            changed_field("True", "False")
                .unwrap()
                .starts_with("status.conditions")
        );
        assert!(changed_field(", lastHeartbeatTime: '2026-02-01T00:00:00Z'", "").is_some());
    }
}
