//! Objects of any kind, kept as untyped JSON so that nothing the user wrote is lost.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use super::objects::Kind;
use crate::util::text::joined;

/// The annotation in which `kubectl apply` keeps a copy of the object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object as the user wrote it.
#[derive(Debug, Clone)]
pub struct Manifest {
    /// The object, which always has an `apiVersion`, a `kind` and a `metadata.name`.
    pub body: Value,
    /// The file and line that the object came from.
    pub origin: String,
}

impl Manifest {
    pub fn api_version(&self) -> &str {
        self.body["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.body["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.body["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Returns the namespace, unless it is missing or empty.
    pub fn namespace(&self) -> Option<&str> {
        self.body["metadata"]["namespace"]
            .as_str()
            .filter(|name| !name.is_empty())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    /// Returns the object's kind if it is a workload.
    pub fn workload_kind(&self) -> Option<Kind> {
        Kind::parse_workload(self.api_version(), self.kind())
    }

    /// Returns the events at which Helm runs the object as a hook. Any other object has none.
    pub fn hook_events(&self) -> impl Iterator<Item = &str> {
        let events = self.body["metadata"]["annotations"]["helm.sh/hook"].as_str();
        events
            .into_iter()
            .flat_map(|events| events.split(','))
            .map(str::trim)
    }

    /// Whether the object is created only by `helm test`.
    pub fn is_helm_test(&self) -> bool {
        self.hook_events().next().is_some()
            && self.hook_events().all(|event| event.starts_with("test"))
    }

    /// Returns the pod spec of a Job or a Pod that Helm runs for an install or an upgrade.
    pub fn hook_pod_spec(&self) -> Option<&Value> {
        self.hook_events()
            .find(|event| event.ends_with("-install") || event.ends_with("-upgrade"))?;
        match self.workload_kind()? {
            Kind::Job => Some(&self.body["spec"]["template"]["spec"]),
            Kind::Pod => Some(&self.body["spec"]),
            _ => None,
        }
    }

    /// Returns the object's name for messages, such as `configmap/settings`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind().to_lowercase(), self.name())
    }
}

/// Returns `namespace/kind/name`, which is how reports identify a workload. An object without a
/// namespace is `kind/name`.
pub fn object_id(object: &Value) -> String {
    let namespace = object["metadata"]["namespace"].as_str();
    let kind = object["kind"].as_str().map(str::to_lowercase);
    let name = object["metadata"]["name"].as_str();

    let parts = [namespace, kind.as_deref(), name];
    joined(parts.into_iter().flatten(), "/")
}

/// Returns the values of a Secret, both in plain text and in base64, so that either form can be
/// redacted.
pub fn secret_values(secret: &Value) -> Vec<String> {
    let data = map_values(&secret["data"]);
    let string_data = map_values(&secret["stringData"]);

    let decoded_data: Vec<String> = data
        .iter()
        .filter_map(|encoded| String::from_utf8(BASE64.decode(encoded).ok()?).ok())
        .collect();
    let encoded_string_data: Vec<String> = string_data
        .iter()
        .map(|plain| BASE64.encode(plain))
        .collect();

    [data, string_data, decoded_data, encoded_string_data]
        .into_iter()
        .flatten()
        .collect()
}

/// Returns the values of a JSON map as text.
fn map_values(map: &Value) -> Vec<String> {
    let Some(fields) = map.as_object() else {
        return vec![];
    };
    fields
        .values()
        .map(|value| match value {
            Value::String(text) => text.clone(),
            // The API server rejects a number in a Secret, but repeats it in the error message.
            other => other.to_string(),
        })
        .collect()
}
