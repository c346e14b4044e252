//! The proxy between a kubelet and the API server.
//!
//! It puts stand-ins into the pods that the kubelet lists and watches, leaves out those that are
//! held, and forwards everything else unchanged. Like the simulated kubelets, the kubelet is exempt from the scenario's webhooks and
//! policies.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::plugin::FakePlugin;
use super::stand_in::{self, StandInPlan};
use super::{AgentConfig, NODE_FOLDER, PROXY_ADDRESS};
use crate::cluster::backend::kind::held_pods;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::objects::{Kind, Meta, OFFERS_ANNOTATION, Objects};
use crate::k8s::pod::Pod;
use crate::model::hardware::Offer;
use crate::model::observation::{Observation, device_id_style};
use crate::model::plan::Behaviour;
use crate::util::error::{Context, Error, Result};

type Body = UnsyncBoxBody<Bytes, Error>;

struct Proxy {
    api: Api,
    config: AgentConfig,
    /// The plan of each pod, by its UID. It is decided once, because a pod must not change when its
    /// owner is deleted: the kubelet would restart it.
    plans: Mutex<HashMap<String, StandInPlan>>,
}

/// Serves the kubelet until the listener fails.
pub async fn serve(config: AgentConfig) -> Result<Infallible> {
    let proxy = Arc::new(Proxy {
        api: AgentConfig::connect().await?.exempt(),
        config,
        plans: Mutex::default(),
    });

    let context = "listening for the kubelet";
    let listener = TcpListener::bind(PROXY_ADDRESS).await.context(context)?;
    loop {
        let (stream, _) = listener.accept().await.context(context)?;
        // This only lowers latency, so a failure does not matter.
        let _ = stream.set_nodelay(true);

        let proxy = proxy.clone();
        let service = service_fn(move |request| proxy.clone().handle_request(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Proxy {
    /// Answers one request. An error closes the connection, and the kubelet then retries.
    async fn handle_request(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let reads_pods = request.method() == Method::GET
            && request.uri().path() == Kind::Pod.collection_path("");
        if !reads_pods {
            return self.forward(request).await;
        }

        let uri = request.uri().to_string();
        if uri.contains("watch=true") {
            self.watch_pods(&uri).await
        } else {
            self.list_pods(&uri).await
        }
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        head.headers.remove(header::ACCEPT_ENCODING);
        let body = body
            .collect()
            .await
            .context("reading the kubelet's request")?
            .to_bytes();

        let request = Request::from_parts(head, body.into());
        let response = self.api.forward(request).await?;
        Ok(response.map(|body| {
            body.map_err(|error| Error::new(error.to_string()))
                .boxed_unsync()
        }))
    }

    async fn list_pods(&self, uri: &str) -> Result<Response<Body>> {
        let mut list: Value = self.api.get(uri).await?;
        if let Some(pods) = list.get_mut("items").and_then(Value::as_array_mut) {
            pods.retain(|pod| !self.is_held(pod));
            for pod in pods {
                self.rewrite_pod(pod).await?;
            }
        }

        Ok(json_response(
            Full::from(list.to_string())
                .map_err(|never| match never {})
                .boxed_unsync(),
        ))
    }

    async fn watch_pods(self: Arc<Self>, uri: &str) -> Result<Response<Body>> {
        let lines = self.api.watch(uri).await?;
        let events = lines
            .map(|line| line.context("watching pods"))
            .and_then(move |line| self.clone().rewrite_event(line));
        let body = StreamBody::new(events.map_ok(Frame::data));
        Ok(json_response(body.boxed_unsync()))
    }

    /// Rewrites the pod in one line of a watch. Bookmarks and errors hold no pod to rewrite.
    async fn rewrite_event(self: Arc<Self>, line: String) -> Result<Bytes> {
        let mut event: Value = serde_json::from_str(&line).context("reading a change of a pod")?;
        let has_pod = matches!(
            event["type"].as_str(),
            Some("ADDED" | "MODIFIED" | "DELETED")
        );
        if has_pod && self.is_held(&event["object"]) {
            return Ok(Bytes::new());
        }
        if has_pod {
            self.rewrite_pod(&mut event["object"]).await?;
        }
        Ok(format!("{event}\n").into())
    }

    fn is_held(&self, pod: &Value) -> bool {
        Pod::deserialize(pod).is_ok_and(|pod| held_pods::is_held(&pod, &self.config.inventory()))
    }

    /// Replaces the pod's containers with stand-ins.
    async fn rewrite_pod(&self, pod: &mut Value) -> Result<()> {
        let uid = pod["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let cached_plan = self.lock_plans().get(&uid).cloned();
        let plan = match cached_plan {
            Some(plan) => plan,
            // The kubelet sees only a closed connection, so the cause has to be logged here.
            None => self
                .plan_stand_ins(pod, &uid)
                .await
                .inspect_err(|error| eprintln!("{error}"))?,
        };

        if let Some(file) = &plan.plugins_file {
            self.write_plugins(file, pod, &plan)?;
        }
        stand_in::substitute(pod, &self.config, &plan);
        self.lock_plans().insert(uid, plan);
        Ok(())
    }

    /// Tells a pod's stand-in what to advertise. Landfall's annotation, which follows the plugin's
    /// configuration, wins over the plan.
    fn write_plugins(&self, file: &str, pod: &Value, plan: &StandInPlan) -> Result<()> {
        let metadata = &pod["metadata"];
        let offers: Vec<Offer> = match metadata["annotations"][OFFERS_ANNOTATION].as_str() {
            Some(text) => serde_json::from_str(text).context("reading what a pod advertises")?,
            None => plan.offers.clone(),
        };
        let node = self.config.node_plan().name;
        let plugins: Vec<FakePlugin> = offers
            .into_iter()
            .map(|offer| FakePlugin::new(offer, plan.id_pattern, &node, metadata["uid"].as_str()))
            .collect();

        // The stand-in must never read half a file.
        let draft = format!("{file}.draft");
        fs::write(&draft, json!(plugins).to_string())
            .and_then(|()| fs::rename(&draft, file))
            .context("writing what a pod advertises")
    }

    fn lock_plans(&self) -> MutexGuard<'_, HashMap<String, StandInPlan>> {
        self.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Decides what a pod's stand-ins do.
    ///
    /// It applies the same rules as judging does to the whole cluster, but to an observation of
    /// only the pod and its owners.
    async fn plan_stand_ins(&self, pod_json: &Value, uid: &str) -> Result<StandInPlan> {
        let mut objects = Objects::default();
        objects
            .insert(Kind::Pod, &pod_json.to_string())
            .context("reading a pod")?;
        let Some(pod) = objects.pods.get(uid).cloned() else {
            return Ok(StandInPlan::default());
        };
        self.fetch_owners(&pod.metadata, &mut objects).await?;

        let node = self.config.node_plan();
        let observation = Observation::new(objects, Arc::new(self.config.inventory()));
        let workload = observation.workloads_by_pod().get(uid).copied();
        let effects = observation.pod_effects(&pod, workload, &node);

        let is_plugin = !effects.offers.is_empty() || pod.metadata.annotations.offers.is_some();
        let behaviour = match effects.behaviour {
            // Helm waits for its hooks to end.
            Behaviour::Runs if observation.objects.is_helm_hook(&pod) => Behaviour::Succeeds,
            // The kubelet would only restart the containers.
            Behaviour::Succeeds if !pod.spec.can_complete() => Behaviour::Runs,
            other => other,
        };
        Ok(StandInPlan {
            plugins_file: is_plugin.then(|| format!("{NODE_FOLDER}/plugins-{uid}.json")),
            offers: effects.offers,
            id_pattern: device_id_style(Some(&pod.spec), node.vendor),
            behaviour,
        })
    }

    /// Adds a pod's controller to `objects`, then that one's controller, and so on. The chain ends
    /// at an owner that is not a built-in workload, or that no longer exists.
    async fn fetch_owners(&self, pod: &Meta, objects: &mut Objects) -> Result<()> {
        let mut dependent = pod.clone();
        while let Some(owner) = dependent.controller().cloned() {
            // Owner references can form a cycle.
            if objects.controllers.contains_key(&owner.uid) {
                break;
            }
            let Some(kind) = Kind::parse_workload(&owner.api_version, &owner.kind) else {
                break;
            };

            let path = format!(
                "{}/{}",
                kind.collection_path(&dependent.namespace),
                owner.name
            );
            let Some(reply) = if_found(self.api.read(&path).await)? else {
                break;
            };
            objects
                .insert(kind, &String::from_utf8_lossy(&reply.body))
                .context("reading a pod's owner")?;

            // The object under that name may be a newer one, with another UID.
            let Some(controller) = objects.controllers.get(&owner.uid) else {
                break;
            };
            dependent = controller.metadata.clone();
        }
        Ok(())
    }
}

/// Makes a JSON response. The kubelet asks for protobuf, but it decodes whatever the content type
/// says.
fn json_response(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let content_type = HeaderValue::from_static("application/json");
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}
