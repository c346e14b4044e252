//! Answers admission and conversion reviews on behalf of a webhook's server, which does not run.
//!
//! If the call would reach a server on a real cluster, the request is allowed unchanged, and that
//! is recorded as an assumption. Otherwise the call fails, and the API server applies the webhook's
//! `failurePolicy`.

use std::time::Duration;

use bytes::Bytes;
use http::uri::Authority;
use http::{Request, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::webhook::{Webhook, WebhookCall, WebhookServer};
use super::{Admission, real_servers};
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery;
use crate::k8s::admission::is_control_plane;
use crate::k8s::paths::collection_path;
use crate::k8s::service::{SERVICE_NAME_LABEL, Service};
use crate::util::error::{Context, Error, Result};

/// The timeout of a call that does not state one, such as a conversion.
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The share of a call's timeout that may be spent waiting for the webhook's pods to start.
const POD_START_TIMEOUT_SHARE: f32 = 0.8;

/// An AdmissionReview or a ConversionReview.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    kind: String,
    request: ReviewRequest,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReviewRequest {
    uid: String,
    resource: GroupResource,
    sub_resource: String,
    operation: String,
    user_info: UserInfo,
    dry_run: bool,
    /// The version to convert to. Only a ConversionReview has it.
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: Option<String>,
    /// The objects to convert. Only a ConversionReview has any.
    objects: Vec<Value>,
}

impl ReviewRequest {
    /// Returns the UIDs of the objects to convert. An object that is not stored yet may have none.
    fn object_uids(&self) -> impl Iterator<Item = &str> {
        self.objects
            .iter()
            .filter_map(|object| object["metadata"]["uid"].as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupResource {
    group: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
}

/// Answers a call to one of the scenario's webhooks. An error makes the call fail.
///
/// Any call that is not a review fails too, such as one to an APIService or through a proxy.
pub async fn handle_review(admission: &Admission, request: &Request<Bytes>) -> Result<Value> {
    let Ok(review) = serde_json::from_slice::<Review>(request.body()) else {
        return Err(Error::new(
            "no server runs here; Landfall answers only the calls of webhooks",
        ));
    };

    let response = build_review_response(admission, request, review.request).await?;
    Ok(json!({
        "apiVersion": review.api_version,
        "kind": review.kind,
        "response": response,
    }))
}

/// Returns the `response` field of the answer to `review`, which arrived in `request`.
async fn build_review_response(
    admission: &Admission,
    request: &Request<Bytes>,
    review: ReviewRequest,
) -> Result<Value> {
    let server = parse_server(request)?;

    // The API server's watch caches convert the objects that a reset has deleted, and may do so
    // during a later case. Such a call must not affect that case.
    if is_from_earlier_case(admission, &review) {
        return Ok(conversion_response(review));
    }

    let mut unreachable_cause = why_unreachable(admission, &server).await?;
    // The webhook's pods may still be starting. The control plane is never made to wait for them,
    // because it retries by itself, and it may be trying to start those very pods.
    let may_wait = !review.dry_run && !is_control_plane(&review.user_info.username);
    if unreachable_cause.is_some() && may_wait {
        let timeout = call_timeout(request).mul_f32(POD_START_TIMEOUT_SHARE);
        admission.wait_for_starting_pods(timeout).await;
        unreachable_cause = why_unreachable(admission, &server).await?;
    }
    if let Some(cause) = unreachable_cause {
        return Err(Error::new(cause));
    }
    if real_servers::serves(admission, &server).await? {
        return Err(Error::new(
            "its real server had not started when the call came",
        ));
    }

    match review.desired_api_version.clone() {
        Some(api_version) => convert(admission, review, &api_version).await,
        None => admit(admission, review, server, request.uri().path()).await,
    }
}

/// Reads which server the API server is calling from the `Host` header.
fn parse_server(request: &Request<Bytes>) -> Result<WebhookServer> {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let authority: Authority = host.parse().context("reading a webhook's address")?;
    Ok(WebhookServer::from_authority(&authority))
}

/// Returns how long the API server waits for the answer to `request`.
fn call_timeout(request: &Request<Bytes>) -> Duration {
    request
        .uri()
        .query()
        .and_then(|query| query.strip_prefix("timeout="))
        .and_then(|timeout| humantime::parse_duration(timeout).ok())
        .unwrap_or(DEFAULT_CALL_TIMEOUT)
}

fn is_from_earlier_case(admission: &Admission, review: &ReviewRequest) -> bool {
    review
        .object_uids()
        .any(|uid| admission.case().earlier_converted_uids.contains(uid))
}

/// Allows the request unchanged, and records the assumption that its webhook would do the same.
async fn admit(
    admission: &Admission,
    review: ReviewRequest,
    server: WebhookServer,
    path: &str,
) -> Result<Value> {
    let call = WebhookCall {
        server,
        path: path.into(),
        group: review.resource.group,
        resource: review.resource.resource,
        subresource: review.sub_resource,
        operation: review.operation,
    };

    let is_recorded = admission.case().recorded_calls.contains(&call);
    if !is_recorded {
        let webhooks = Webhook::list(&admission.cache.api).await?;
        for assumption in call.assumptions(&webhooks) {
            admission.record_assumption(assumption);
        }
        admission.case().recorded_calls.insert(call);
    }
    Ok(json!({"uid": review.uid, "allowed": true}))
}

/// Converts the objects to `api_version`, and records the assumption that no other field changes.
async fn convert(admission: &Admission, review: ReviewRequest, api_version: &str) -> Result<Value> {
    admission
        .case()
        .converted_uids
        .extend(review.object_uids().map(String::from));

    let kind = review
        .objects
        .first()
        .and_then(|object| object["kind"].as_str())
        .unwrap_or_default();
    let crd = describe_crd(&admission.cache.api, api_version, kind).await?;
    admission.record_assumption(format!(
        "the conversion webhook of the CRD {crd} changes only apiVersion"
    ));

    Ok(conversion_response(review))
}

/// Builds a successful conversion response, in which only each object's `apiVersion` has changed.
fn conversion_response(review: ReviewRequest) -> Value {
    let mut objects = review.objects;
    for object in objects.iter_mut().filter(|object| object.is_object()) {
        object["apiVersion"] = review.desired_api_version.clone().into();
    }
    json!({
        "uid": review.uid,
        "convertedObjects": objects,
        "result": {"status": "Success"},
    })
}

/// Returns the words that follow "the CRD" in a message about the CRD that defines `kind`.
async fn describe_crd(api: &Api, api_version: &str, kind: &str) -> Result<String> {
    let (group, _version) = api_version.split_once('/').unwrap_or_default();
    let served = discovery::resources(api, api_version).await?;
    Ok(match served.iter().find(|resource| resource.kind == kind) {
        Some(resource) => format!("{}.{group}", resource.plural),
        // A storage version need not be served, and then discovery does not give the plural name.
        None => format!("of {kind}.{group}"),
    })
}

/// Explains why a call to `server` would reach nothing on a real cluster. `None` means that it
/// would get through.
///
/// A server outside the cluster is assumed to be up.
pub async fn why_unreachable(
    admission: &Admission,
    server: &WebhookServer,
) -> Result<Option<String>> {
    let WebhookServer::Service {
        namespace,
        name,
        port,
    } = server
    else {
        return Ok(None);
    };
    let Some(cause) = why_no_endpoints(admission, namespace, name, *port).await? else {
        return Ok(None);
    };
    Ok(Some(format!(
        "no endpoints available for service {namespace}/{name}: {cause}"
    )))
}

/// Explains why the Service `namespace/name` has no endpoints for `port`, if it has none.
async fn why_no_endpoints(
    admission: &Admission,
    namespace: &str,
    name: &str,
    port: u16,
) -> Result<Option<String>> {
    let api = &admission.cache.api;
    let path = format!("{}/{name}", collection_path("v1", "services", namespace));
    let Some(service) = if_found(api.get::<Service>(&path).await)? else {
        return Ok(Some("it does not exist".into()));
    };

    if service.spec.external_name.is_some() {
        return Ok(None);
    }
    if service.spec.selector.is_empty() {
        if has_manual_endpoints(api, namespace, name).await? {
            return Ok(None);
        }
        return Ok(Some("it has no selector".into()));
    }

    admission
        .cache
        .wait_for(|objects| Some(service.why_no_endpoints(port, objects)))
        .await
}

/// Whether an EndpointSlice or an Endpoints object gives addresses to a Service without a selector.
async fn has_manual_endpoints(api: &Api, namespace: &str, name: &str) -> Result<bool> {
    let slices_path = format!(
        "{}?labelSelector={SERVICE_NAME_LABEL}%3D{name}",
        collection_path("discovery.k8s.io/v1", "endpointslices", namespace)
    );
    let slices: Value = api.get(&slices_path).await?;

    let endpoints_path = format!("{}/{name}", collection_path("v1", "endpoints", namespace));
    let endpoints = if_found(api.get::<Value>(&endpoints_path).await)?.unwrap_or_default();

    let slice_has_endpoint = !slices["items"][0]["endpoints"][0].is_null();
    let endpoints_have_address = !endpoints["subsets"][0]["addresses"].is_null();
    Ok(slice_has_endpoint || endpoints_have_address)
}
