//! Answers in the place of a webhook's server, which does not run.
//!
//! If a real cluster's call would reach a server, the request is allowed as it is, and that is an assumption.
//! If it would not, the call fails, and the API server applies the webhook's `failurePolicy`.

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Admission;
use super::webhook::{Call, Server, Webhook};
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::is_control_plane;
use crate::k8s::paths::collection_path;
use crate::k8s::service::Service;
use crate::util::error::{Context, Error, Result};

/// For a call that gives no timeout, as a conversion does.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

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
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: Option<String>,
    objects: Vec<Value>,
}

impl ReviewRequest {
    /// Of the objects that are to be converted. One that is not stored yet may have none.
    fn uids(&self) -> impl Iterator<Item = &str> {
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

/// An error fails the call. So does any call that is not a review, such as one to an APIService or through a proxy.
pub async fn answer(admission: &Admission, request: &Request<Bytes>) -> Result<Value> {
    let not_a_review =
        |_| Error::new("no server runs here; Landfall answers only the calls of webhooks");
    let Review {
        api_version,
        kind,
        request: review,
    } = serde_json::from_slice(request.body()).map_err(not_a_review)?;
    let host = request
        .headers()
        .get(http::header::HOST)
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let server = Server::at(&host.parse().context("reading a webhook's address")?);
    let reply =
        |response: Value| json!({"apiVersion": api_version, "kind": kind, "response": response});

    // The API server's watch caches convert what a reset has deleted, in their own time. That is no part of this case.
    if review
        .uids()
        .any(|uid| admission.case().converted_earlier.contains(uid))
    {
        return Ok(reply(converted(review)));
    }
    let mut obstacle = why_unreachable(admission, &server).await?;
    // The control plane asks again by itself, and must not be kept from starting the very pod that is awaited.
    if obstacle.is_some() && !review.dry_run && !is_control_plane(&review.user_info.username) {
        admission
            .let_pods_start(timeout_of(request).mul_f32(0.8))
            .await;
        obstacle = why_unreachable(admission, &server).await?;
    }
    if let Some(cause) = obstacle {
        return Err(Error::new(cause));
    }
    let response = match review.desired_api_version.clone() {
        Some(desired) => convert(admission, review, &desired).await?,
        None => admit(admission, review, server, request.uri().path()).await?,
    };
    Ok(reply(response))
}

async fn admit(
    admission: &Admission,
    review: ReviewRequest,
    server: Server,
    path: &str,
) -> Result<Value> {
    let ReviewRequest {
        uid,
        resource: GroupResource { group, resource },
        sub_resource,
        operation,
        ..
    } = review;
    let call = Call {
        server,
        path: path.into(),
        group,
        resource,
        subresource: sub_resource,
        operation,
    };
    if !admission.case().calls.contains(&call) {
        for assumption in call.assumptions(&Webhook::all(&admission.cache.api).await?) {
            admission.assume(assumption);
        }
        admission.case().calls.insert(call);
    }
    Ok(json!({"uid": uid, "allowed": true}))
}

async fn convert(admission: &Admission, review: ReviewRequest, desired: &str) -> Result<Value> {
    admission
        .case()
        .converted
        .extend(review.uids().map(String::from));
    let kind = review
        .objects
        .first()
        .and_then(|object| object["kind"].as_str())
        .unwrap_or_default();
    let name = definition_name(&admission.cache.api, desired, kind).await?;
    admission.assume(format!(
        "the conversion webhook of the CRD {name} changes only apiVersion"
    ));
    Ok(converted(review))
}

fn converted(review: ReviewRequest) -> Value {
    let mut objects = review.objects;
    for object in objects.iter_mut().filter(|object| object.is_object()) {
        object["apiVersion"] = review.desired_api_version.clone().into();
    }
    json!({"uid": review.uid, "convertedObjects": objects, "result": {"status": "Success"}})
}

async fn definition_name(api: &Api, api_version: &str, kind: &str) -> Result<String> {
    let (group, _) = api_version.split_once('/').unwrap_or_default();
    let served = crate::cluster::client::discovery::resources(api, api_version).await?;
    Ok(match served.iter().find(|resource| resource.kind == kind) {
        Some(resource) => format!("{}.{group}", resource.plural),
        // A storage version need not be served.
        None => format!("of {kind}.{group}"),
    })
}

/// Why a real cluster's call would reach no server. One that is outside the cluster is taken to be up.
pub async fn why_unreachable(admission: &Admission, server: &Server) -> Result<Option<String>> {
    let Server::Service {
        namespace,
        name,
        port,
    } = server
    else {
        return Ok(None);
    };
    let api = &admission.cache.api;
    let path = |plural: &str| format!("{}/{name}", collection_path("v1", plural, namespace));
    let cause = match if_found(api.get::<Service>(&path("services")).await)? {
        None => Some("it does not exist".into()),
        Some(service) if service.spec.external_name.is_some() => None,
        Some(service) if service.spec.selector.is_empty() => {
            let slices = collection_path("discovery.k8s.io/v1", "endpointslices", namespace);
            let slices: Value = api
                .get(&format!(
                    "{slices}?labelSelector=kubernetes.io/service-name%3D{name}"
                ))
                .await?;
            let endpoints: Value = if_found(api.get(&path("endpoints")).await)?.unwrap_or_default();
            let is_empty = slices["items"][0]["endpoints"][0].is_null()
                && endpoints["subsets"][0]["addresses"].is_null();
            is_empty.then(|| "it has no selector".into())
        }
        Some(service) => {
            admission
                .cache
                .wait_for(|objects| Some(service.why_no_endpoints(*port, objects)))
                .await?
        }
    };
    Ok(cause.map(|cause: String| {
        format!("no endpoints available for service {namespace}/{name}: {cause}")
    }))
}

fn timeout_of(request: &Request<Bytes>) -> Duration {
    let given = request
        .uri()
        .query()
        .and_then(|query| query.strip_prefix("timeout="));
    given
        .and_then(|timeout| humantime::parse_duration(timeout).ok())
        .unwrap_or(DEFAULT_TIMEOUT)
}
