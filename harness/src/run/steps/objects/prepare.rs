//! Puts objects in the order, and the form, in which they can be applied. It sends no requests.

use serde_json::Value;

use crate::k8s::manifest::{LAST_APPLIED, Manifest};

/// The fields of `metadata` that only an API server sets.
const SERVER_METADATA_FIELDS: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// The annotations in which kubectl and the built-in controllers record an object's history.
const HISTORY_ANNOTATIONS: [&str; 3] = [
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
];

/// The labels in which the API server repeats a Job's UID.
const JOB_UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// The API server limits all annotations of an object to 256 KiB together.
const MAX_LAST_APPLIED_BYTES: usize = 200_000;

/// A group of objects that are applied together. Tiers are applied in the order of the variants,
/// and each is complete and in force before the next begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Namespaces,
    /// CustomResourceDefinitions.
    Definitions,
    /// Whatever a pod or a claim may depend on, and custom resources.
    Settings,
    /// PersistentVolumeClaims.
    Claims,
    /// Admission policies come before the pods that they govern, but after the objects that they
    /// take parameters from.
    Policies,
    Workloads,
    /// Webhooks and APIServices come last, as in Helm, because their servers are among the
    /// workloads.
    Webhooks,
}

impl Tier {
    /// Returns the tier that `object` is applied in.
    pub fn for_object(object: &Manifest) -> Self {
        let group = match object.api_version().rsplit_once('/') {
            Some((group, _version)) => group,
            None => "",
        };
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

/// Returns the object without the fields that a server set, so that the output of
/// `kubectl get -o yaml` can be applied.
pub fn without_server_fields(object: &Manifest) -> Value {
    let mut body = object.body.clone();
    let is_from_server = body["metadata"]["uid"].is_string();

    remove_fields(&mut body, "", &["status"]);
    remove_fields(&mut body, "/metadata", &SERVER_METADATA_FIELDS);
    remove_fields(&mut body, "/metadata/annotations", &HISTORY_ANNOTATIONS);
    if !is_from_server {
        return body;
    }

    match (object.api_version(), object.kind()) {
        // A generated selector holds the UID that the Job had in the other cluster.
        ("batch/v1", "Job") if body["spec"]["manualSelector"] != true => {
            remove_fields(&mut body, "/spec", &["selector"]);
            remove_fields(&mut body, "/metadata/labels", &JOB_UID_LABELS);
            remove_fields(&mut body, "/spec/template/metadata/labels", &JOB_UID_LABELS);
        }
        // The other cluster allocated the address, unless the Service is headless.
        ("v1", "Service") if body["spec"]["clusterIP"] != "None" => {
            remove_fields(&mut body, "/spec", &["clusterIP", "clusterIPs"]);
        }
        _ => {}
    }
    body
}

/// Removes `fields` from the map at a JSON pointer, if there is a map there.
fn remove_fields(body: &mut Value, pointer: &str, fields: &[&str]) {
    if let Some(map) = body.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// Returns the object with the annotation that `kubectl apply` would give it, so that a later apply
/// can remove fields. Returns `None` if the object is too large for that.
pub fn with_last_applied(body: &Value) -> Option<Value> {
    let text = body.to_string();
    if text.len() > MAX_LAST_APPLIED_BYTES {
        return None;
    }

    let mut annotated = body.clone();
    let annotations = &mut annotated["metadata"]["annotations"];
    if annotations.is_object() || annotations.is_null() {
        annotations[LAST_APPLIED] = text.into();
    }
    Some(annotated)
}
