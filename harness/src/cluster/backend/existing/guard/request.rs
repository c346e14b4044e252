//! Reads what a request to the API server is about: its target, and the options of a deletion.
//!
//! Anything that can't be read gives `None` and never a default, so that the guard can refuse it.

use bytes::Bytes;
use http::{Method, Request, header};
use percent_encoding::percent_decode_str;
use prost::Message;
use serde::Deserialize;

use crate::k8s::paths::escape_segment;
use crate::util::text::joined;

const PROTOBUF_CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// The bytes with which every protobuf body of the Kubernetes API starts.
const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// The object or the collection that a request's path refers to.
#[derive(Debug, PartialEq)]
pub struct Target {
    /// The path of the collection, such as `/apis/apps/v1/namespaces/a/daemonsets`.
    pub collection: String,
    /// The API group, which is empty for the core group.
    pub group: String,
    pub namespace: Option<String>,
    /// The plural name of the resource, such as `daemonsets`.
    pub plural: String,
    /// The name of the object. `None` means that the target is the whole collection.
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Target {
    /// Parses the path of a request.
    ///
    /// Returns `None` if the path names no resource, or if the API server could take it for another
    /// path because it has an empty, `.` or `..` segment.
    pub fn parse(path: &str) -> Option<Self> {
        let decoded = percent_decode_str(path).decode_utf8().ok()?;
        let trimmed = decoded.strip_prefix('/')?.trim_end_matches('/');
        let segments: Vec<&str> = trimmed.split('/').collect();
        if segments
            .iter()
            .any(|segment| matches!(*segment, "" | "." | ".."))
        {
            return None;
        }

        let (group, after_version) = split_group(&segments)?;
        let (namespace, after_namespace) = split_namespace(group, after_version);
        let (plural, after_plural) = after_namespace.split_first()?;

        let collection_len = segments.len() - after_plural.len();
        let collection_segments = segments[..collection_len]
            .iter()
            .map(|segment| escape_segment(segment));
        Some(Self {
            collection: format!("/{}", joined(collection_segments, "/")),
            group: group.into(),
            namespace: namespace.map(String::from),
            plural: (*plural).into(),
            name: after_plural.first().copied().map(String::from),
            subresource: after_plural.get(1).copied().map(String::from),
        })
    }

    /// Returns the path of the object without any subresource, or `None` for a collection.
    pub fn object_path(&self) -> Option<String> {
        let name = self.name.as_ref()?;
        Some(format!("{}/{}", self.collection, escape_segment(name)))
    }

    pub fn is_resource(&self, group: &str, plural: &str) -> bool {
        self.group == group && self.plural == plural
    }

    /// Whether this is a subresource that stores nothing when written to, as for `kubectl exec`.
    fn is_unstored_subresource(&self) -> bool {
        let Some(subresource) = self.subresource.as_deref() else {
            return false;
        };
        match (self.group.as_str(), self.plural.as_str()) {
            ("", "pods") => matches!(subresource, "exec" | "attach" | "portforward" | "proxy"),
            ("", "services") => subresource == "proxy",
            ("", "serviceaccounts") => subresource == "token",
            _ => false,
        }
    }
}

/// Returns the API group of a path, and the segments that follow the version.
fn split_group<'a>(segments: &'a [&'a str]) -> Option<(&'a str, &'a [&'a str])> {
    match segments {
        ["api", _version, rest @ ..] => Some(("", rest)),
        ["apis", group, _version, rest @ ..] => Some((*group, rest)),
        _ => None,
    }
}

/// Splits off a leading `namespaces/NAME`, unless the target is that Namespace object itself.
fn split_namespace<'a>(group: &str, segments: &'a [&'a str]) -> (Option<&'a str>, &'a [&'a str]) {
    match segments {
        // These are subresources of the Namespace, not resources in it.
        ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, segments),
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
        _ => (None, segments),
    }
}

/// Whether a request cannot change what the cluster stores, and so needs no decision.
pub fn stores_nothing<B>(request: &Request<B>) -> bool {
    if request.method().is_safe() {
        return true;
    }
    let Some(target) = Target::parse(request.uri().path()) else {
        return false;
    };
    target.is_unstored_subresource() || is_dry_run(request, &target)
}

/// Whether a request asks for a dry run and is certain to get one.
fn is_dry_run<B>(request: &Request<B>, target: &Target) -> bool {
    // A deletion takes its options from its body, whatever its query says.
    if request.method() == Method::DELETE {
        return false;
    }
    // A proxy passes `dryRun` on to a server that knows nothing about it.
    if target.subresource.as_deref() == Some("proxy") {
        return false;
    }
    query_parameter(request, "dryRun").is_some_and(|value| value == "All")
}

/// The fields of `meta/v1` DeleteOptions that decide what happens to an object's dependents.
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
struct ProtobufEnvelope {
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

/// Whether a deletion leaves the object's dependents behind. Returns `None` if its options can't be
/// read.
pub fn orphans_dependents(request: &Request<Bytes>, target: &Target) -> Option<bool> {
    let options = parse_delete_options(request)?;
    if let Some(orphans) = options.orphan_dependents {
        return Some(orphans);
    }
    if let Some(policy) = options.propagation_policy {
        return Some(policy == "Orphan");
    }

    // These are the only two resources for which Kubernetes orphans dependents by default.
    Some(target.is_resource("batch", "jobs") || target.is_resource("", "replicationcontrollers"))
}

/// Reads the options of a deletion from its body, or from its query if it has no body.
fn parse_delete_options(request: &Request<Bytes>) -> Option<DeleteOptions> {
    let body = request.body();
    if body.is_empty() {
        let orphan_dependents = query_parameter(request, "orphanDependents");
        return Some(DeleteOptions {
            orphan_dependents: orphan_dependents.as_deref().map(parse_query_bool),
            propagation_policy: query_parameter(request, "propagationPolicy"),
        });
    }

    let content_type = match request.headers().get(header::CONTENT_TYPE) {
        Some(value) => value.to_str().ok()?,
        None => "",
    };
    let media_type = content_type.split(';').next()?.trim();
    match media_type {
        "" | "application/json" => serde_json::from_slice(body).ok(),
        "application/yaml" => serde_saphyr::from_slice(body).ok(),
        PROTOBUF_CONTENT_TYPE => {
            let envelope = ProtobufEnvelope::decode(body.strip_prefix(PROTOBUF_MAGIC)?).ok()?;
            DeleteOptions::decode(envelope.raw.as_slice()).ok()
        }
        _ => None,
    }
}

/// Reads a boolean as the API server does, for which everything but `0` and `false` is true.
fn parse_query_bool(value: &str) -> bool {
    value != "0" && !value.eq_ignore_ascii_case("false")
}

/// Returns the first value of the query parameter `name`.
fn query_parameter<B>(request: &Request<B>, name: &str) -> Option<String> {
    let query = request.uri().query()?;
    form_urlencoded::parse(query.as_bytes())
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}
