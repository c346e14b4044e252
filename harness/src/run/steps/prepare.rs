//! Puts objects in the order, and the form, in which they can be applied.

use serde_json::Value;

use crate::k8s::manifest::{LAST_APPLIED, Manifest};

/// Each tier is complete and in force before the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Namespaces,
    Definitions,
    /// Whatever a pod or a claim may depend on, and custom resources.
    Settings,
    Claims,
    /// Before the pods that they govern, but after the objects that they take parameters from.
    Policies,
    Workloads,
    /// Last, as Helm has it: their own servers are among the workloads.
    Webhooks,
}

impl Tier {
    pub fn of(object: &Manifest) -> Self {
        let group = object
            .api_version()
            .rsplit_once('/')
            .map_or("", |(group, _)| group);
        match (group, object.kind()) {
            ("", "Namespace") => Self::Namespaces,
            ("apiextensions.k8s.io", _) => Self::Definitions,
            ("", "PersistentVolumeClaim") => Self::Claims,
            ("admissionregistration.k8s.io", kind) if kind.contains("Policy") => Self::Policies,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Webhooks,
            _ if object.workload_kind().is_some() => Self::Workloads,
            _ => Self::Settings,
        }
    }
}

/// The object without what a server set, so that `kubectl get -o yaml` output applies.
pub fn without_server_fields(object: &Manifest) -> Value {
    const METADATA: [&str; 8] = [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "managedFields",
        "selfLink",
    ];
    let mut body = object.body.clone();
    let was_served = body["metadata"]["uid"].is_string();
    remove(&mut body, "", &["status"]);
    remove(&mut body, "/metadata", &METADATA);
    remove(
        &mut body,
        "/metadata/annotations",
        &[
            LAST_APPLIED,
            "deployment.kubernetes.io/revision",
            "deprecated.daemonset.template.generation",
        ],
    );
    match (object.api_version(), object.kind()) {
        ("batch/v1", "Job") if was_served && body["spec"]["manualSelector"] != true => {
            remove(&mut body, "/spec", &["selector"]);
            for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                remove(
                    &mut body,
                    labels,
                    &["controller-uid", "batch.kubernetes.io/controller-uid"],
                );
            }
        }
        ("v1", "Service") if was_served && body["spec"]["clusterIP"] != "None" => {
            remove(&mut body, "/spec", &["clusterIP", "clusterIPs"])
        }
        _ => {}
    }
    body
}

fn remove(body: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = body.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// The object as `kubectl apply` would create it, so that a later apply can remove fields.
/// `None` if it is too large for that.
pub fn with_last_applied(body: &Value) -> Option<Value> {
    const MAX_BYTES: usize = 200_000;
    let text = Some(body.to_string()).filter(|text| text.len() <= MAX_BYTES)?;
    let mut marked = body.clone();
    let annotations = &mut marked["metadata"]["annotations"];
    if annotations.is_object() || annotations.is_null() {
        annotations[LAST_APPLIED] = text.into();
    }
    Some(marked)
}
