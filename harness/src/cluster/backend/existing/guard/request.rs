//! Reads what a request to the API server does: whether it stores anything, and the options of a deletion.
//!
//! Anything that can't be read gives `None` and never a default, so that the guard can refuse it.

use bytes::Bytes;
use http::{Method, Request, header};
use prost::Message;
use serde::Deserialize;

use crate::k8s::protobuf::Envelope;
use crate::k8s::target::Target;

const PROTOBUF_CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";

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
            let envelope = Envelope::parse(body)?;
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
