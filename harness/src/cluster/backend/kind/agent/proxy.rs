//! Stands between a kubelet and the API server, and passes everything on unchanged but the kubelet's list of pods.
//! The kubelet is exempt from the scenario's webhooks and policies, as the simulated ones are.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::plugin::Offer;
use super::stand_in::{self, Part};
use super::{AgentConfig, HOME, PROXY_ADDRESS};
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::objects::{Kind, Meta, Objects};
use crate::model::observation::{Observation, device_id_style};
use crate::model::plan::Behaviour;
use crate::util::error::{Context, Error, Result};

type Body = UnsyncBoxBody<Bytes, Error>;

struct Proxy {
    api: Api,
    brief: AgentConfig,
    /// By the pod's UID. A pod must not change when its owner goes, or the kubelet would restart it.
    parts: Mutex<HashMap<String, Part>>,
}

pub async fn serve(brief: AgentConfig) -> Result<Infallible> {
    let kubeconfig = std::fs::read_to_string(format!("{HOME}/upstream.kubeconfig"))
        .context("reading the kubeconfig")?;
    let proxy = Arc::new(Proxy {
        api: Api::direct(&kubeconfig).await?.exempt(),
        brief,
        parts: Mutex::default(),
    });
    let listener = tokio::net::TcpListener::bind(PROXY_ADDRESS)
        .await
        .context("listening for the kubelet")?;
    loop {
        let (stream, _) = listener
            .accept()
            .await
            .context("listening for the kubelet")?;
        let (proxy, _) = (proxy.clone(), stream.set_nodelay(true));
        let service = hyper::service::service_fn(move |request| proxy.clone().pass_on(request));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

impl Proxy {
    /// An error closes the connection, and the kubelet asks again.
    async fn pass_on(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let is_for_pods = head.method == Method::GET && head.uri.path() == Kind::Pod.collection("");
        let target = head.uri.to_string();
        if is_for_pods && target.contains("watch=true") {
            let events = self
                .api
                .watch(&target)
                .await?
                .map(|line| line.context("watching pods"))
                .and_then(move |line| self.clone().event(line));
            return Ok(json_response(
                StreamBody::new(events.map_ok(Frame::data)).boxed_unsync(),
            ));
        } else if is_for_pods {
            let mut list: Value = self.api.get(&target).await?;
            for pod in list
                .get_mut("items")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                self.substitute(pod).await?;
            }
            return Ok(json_response(
                Full::from(list.to_string())
                    .map_err(|never| match never {})
                    .boxed_unsync(),
            ));
        }
        head.headers.remove(header::HOST);
        head.headers.remove(header::ACCEPT_ENCODING);
        let body = body
            .collect()
            .await
            .context("reading the kubelet's request")?
            .to_bytes();
        let response = self
            .api
            .forward(Request::from_parts(head, body.into()))
            .await?;
        Ok(response.map(|body| {
            body.map_err(|error| Error::new(error.to_string()))
                .boxed_unsync()
        }))
    }

    async fn event(self: Arc<Self>, line: String) -> Result<Bytes> {
        let mut event: Value = serde_json::from_str(&line).context("reading a change of a pod")?;
        if matches!(
            event["type"].as_str(),
            Some("ADDED" | "MODIFIED" | "DELETED")
        ) {
            self.substitute(&mut event["object"]).await?;
        }
        Ok(format!("{event}\n").into())
    }

    async fn substitute(&self, pod: &mut Value) -> Result<()> {
        let uid = pod["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let known = self
            .parts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&uid)
            .cloned();
        let part = match known {
            Some(part) => part,
            None => self
                .part_of(pod, &uid)
                .await
                .inspect_err(|fault| eprintln!("{fault}"))?,
        };
        stand_in::substitute(pod, &self.brief, &part);
        self.parts
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(uid, part);
        Ok(())
    }

    /// Asks the same question of the pod and its owners that judging asks of the whole cluster.
    async fn part_of(&self, pod: &Value, uid: &str) -> Result<Part> {
        let (node, mut objects) = (self.brief.node(), Objects::default());
        objects
            .insert(Kind::Pod, &pod.to_string())
            .context("reading a pod")?;
        let Some(own) = objects.pods.get(uid).cloned() else {
            return Ok(Part::default());
        };
        let mut meta = own.metadata.clone();
        while let Some(owner) = meta
            .controller()
            .filter(|owner| !objects.controllers.contains_key(&owner.uid))
            .cloned()
            && let Some(kind) = Kind::of_workload(&owner.api_version, &owner.kind)
            && let Some(reply) = if_found(
                self.api
                    .read(&kind.path(&Meta {
                        name: owner.name,
                        ..meta.clone()
                    }))
                    .await,
            )?
        {
            objects
                .insert(kind, &String::from_utf8_lossy(&reply.body))
                .context("reading a pod's owner")?;
            meta = objects
                .controllers
                .get(&owner.uid)
                .map(|found| found.metadata.clone())
                .unwrap_or_default();
        }
        let observation = Observation::new(objects, Arc::new(self.brief.inventory()));
        let conduct =
            observation.pod_effects(&own.spec, observation.owners().get(uid).copied(), &node);
        let style = device_id_style(Some(&own.spec), node.vendor);
        let offers = conduct
            .offers
            .iter()
            .map(|(resource, count)| Offer::new(resource, style, &node.name, *count, Some(uid)));
        let behaviour = match conduct.behaviour {
            Behaviour::Runs if observation.objects.is_helm_hook(&own) => Behaviour::Succeeds,
            Behaviour::Succeeds if !own.spec.may_end() => Behaviour::Runs,
            other => other,
        };
        Ok(Part {
            offers: offers.collect(),
            behaviour,
        })
    }
}

/// The kubelet asks for protobuf, but reads whichever the answer says it is.
fn json_response(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("application/json"),
    );
    response
}
