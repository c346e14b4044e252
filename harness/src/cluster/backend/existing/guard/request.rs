//! Reads what a request to the API server is about. What it can't read is an error, never a default.

use http::{Method, Request, header};
use prost::Message;
use serde::Deserialize;

use crate::k8s::paths::escape_segment;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// An object, or a collection if it has no name.
#[derive(Debug, PartialEq)]
pub struct Target {
    /// Such as `/apis/apps/v1/namespaces/a/daemonsets`.
    pub collection: String,
    /// Empty for the core group.
    pub group: String,
    pub namespace: Option<String>,
    pub plural: String,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Target {
    /// None for a path that names no resource, or that the API server could take for another.
    pub fn of(path: &str) -> Option<Self> {
        let decoded = percent_encoding::percent_decode_str(path)
            .decode_utf8()
            .ok()?;
        let segments: Vec<&str> = decoded
            .strip_prefix('/')?
            .trim_end_matches('/')
            .split('/')
            .collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, rest),
            ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (Some(*namespace), inner),
            _ => (None, rest),
        };
        if segments
            .iter()
            .any(|segment| ["", ".", ".."].contains(segment))
        {
            return None;
        }
        let (plural, below) = rest.split_first()?;
        let collection = segments[..segments.len() - below.len()]
            .iter()
            .map(|segment| escape_segment(segment));
        Some(Self {
            collection: format!("/{}", crate::util::text::joined(collection, "/")),
            group: group.into(),
            namespace: namespace.map(String::from),
            plural: (*plural).into(),
            name: below.first().map(|name| (*name).into()),
            subresource: below.get(1).map(|subresource| (*subresource).into()),
        })
    }

    pub fn path(&self) -> Option<String> {
        self.name
            .as_ref()
            .map(|name| format!("{}/{}", self.collection, escape_segment(name)))
    }

    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    /// Whether a write to it stores nothing, as with `kubectl exec`.
    pub fn only_connects(&self) -> bool {
        let subresources: &[&str] = match (self.group.as_str(), self.plural.as_str()) {
            ("", "pods") => &["exec", "attach", "portforward", "proxy"],
            ("", "services") => &["proxy"],
            ("", "serviceaccounts") => &["token"],
            _ => &[],
        };
        self.subresource
            .as_ref()
            .is_some_and(|subresource| subresources.contains(&subresource.as_str()))
    }
}

/// Whether a request can't change what the cluster stores.
pub fn is_harmless<B>(request: &Request<B>) -> bool {
    // A deletion takes its options from its body, whatever its query says.
    let is_dry_run = request.method() != Method::DELETE
        && parameter(request, "dryRun").is_some_and(|value| value == "All");
    let target = Target::of(request.uri().path());
    // A proxy passes `dryRun` on to a server that knows nothing of it.
    let is_proxied = target
        .as_ref()
        .is_none_or(|target| target.subresource.as_deref() == Some("proxy"));
    request.method().is_safe()
        || (is_dry_run && !is_proxied)
        || target.is_some_and(|target| target.only_connects())
}

#[derive(Message, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    #[prost(bool, optional, tag = "3")]
    orphan_dependents: Option<bool>,
    #[prost(string, optional, tag = "4")]
    propagation_policy: Option<String>,
}

/// The `runtime.Unknown` in which Kubernetes wraps a protobuf message.
#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

/// Whether a deletion leaves the object's dependents behind. None if its options can't be read.
pub fn orphans(request: &Request<bytes::Bytes>, target: &Target) -> Option<bool> {
    let options = delete_options(request)?;
    Some(
        match (options.orphan_dependents, options.propagation_policy) {
            (Some(orphans), _) => orphans,
            (None, Some(policy)) => policy == "Orphan",
            // For these two alone, Kubernetes orphans unless it is told otherwise.
            (None, None) => target.is("batch", "jobs") || target.is("", "replicationcontrollers"),
        },
    )
}

fn delete_options(request: &Request<bytes::Bytes>) -> Option<DeleteOptions> {
    let body = request.body();
    if body.is_empty() {
        let is_true = |value: String| value != "0" && !value.eq_ignore_ascii_case("false");
        return Some(DeleteOptions {
            orphan_dependents: parameter(request, "orphanDependents").map(is_true),
            propagation_policy: parameter(request, "propagationPolicy"),
        });
    }
    let content_type = request
        .headers()
        .get(header::CONTENT_TYPE)
        .map_or(Ok(""), |value| value.to_str())
        .ok()?;
    match content_type.split(';').next()?.trim() {
        "" | "application/json" => serde_json::from_slice(body).ok(),
        "application/yaml" => serde_saphyr::from_slice(body).ok(),
        PROTOBUF => DeleteOptions::decode(
            &*Envelope::decode(body.strip_prefix(PROTOBUF_MAGIC)?)
                .ok()?
                .raw,
        )
        .ok(),
        _ => None,
    }
}

fn parameter<B>(request: &Request<B>, name: &str) -> Option<String> {
    let mut parameters = form_urlencoded::parse(request.uri().query()?.as_bytes());
    parameters
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}
