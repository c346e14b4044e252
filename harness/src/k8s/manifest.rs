//! An object of any kind, as a user wrote it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use super::objects::Kind;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Clone)]
pub struct Manifest {
    /// It has an `apiVersion`, a `kind` and a `metadata.name`.
    pub body: Value,
    /// The file and line that it came from.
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

    pub fn namespace(&self) -> Option<&str> {
        self.body["metadata"]["namespace"]
            .as_str()
            .filter(|name| !name.is_empty())
    }

    pub fn workload_kind(&self) -> Option<Kind> {
        Kind::of_workload(self.api_version(), self.kind())
    }

    /// `configmap/settings`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind().to_lowercase(), self.name())
    }
}

/// `namespace/kind/name`, as reports call a workload, or `kind/name`.
pub fn id_of(object: &Value) -> String {
    let parts = [
        &object["metadata"]["namespace"],
        &object["kind"],
        &object["metadata"]["name"],
    ]
    .map(Value::as_str);
    let [namespace, kind, name] = parts.map(|part| part.map(String::from));
    crate::util::text::joined(
        [namespace, kind.map(|kind| kind.to_lowercase()), name]
            .into_iter()
            .flatten(),
        "/",
    )
}

/// Every spelling of the values that a Secret holds.
pub fn secret_values(secret: &Value) -> Vec<String> {
    // The API server refuses a number, and quotes it.
    let text = |(_, value): (_, &Value)| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    let values = |field: &str| secret[field].as_object().into_iter().flatten().map(text);
    let decoded =
        values("data").filter_map(|encoded| String::from_utf8(BASE64.decode(encoded).ok()?).ok());
    let encoded = values("stringData").map(|plain| BASE64.encode(plain));
    values("data")
        .chain(values("stringData"))
        .chain(decoded)
        .chain(encoded)
        .collect()
}
