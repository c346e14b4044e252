//! A proxy to an existing cluster on loopback, which lets through only the writes that are the case's own business.

mod adoption;
mod decision;
mod request;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use crate::cluster::client::api::Api;
use crate::k8s::objects::Object;
use crate::util::error::{Context, Error, Result};
use adoption::Relation;
use decision::{Decision, WritePolicy};
use request::Target;

pub struct Guard {
    address: SocketAddr,
    /// The first segment of every path. kubectl sends no token without TLS, and other users must stay out.
    pub password: String,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct ProxyHandler {
    api: Api,
    ledger: Arc<Ledger>,
    prefix: String,
}

impl Guard {
    pub async fn start(api: Api, ledger: Arc<Ledger>) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (address, password) = (listener.local_addr()?, crate::util::hex::random_hex::<24>());
        let door = ProxyHandler {
            api,
            ledger,
            prefix: format!("/{password}"),
        };
        let task = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (door, _) = (door.clone(), stream.set_nodelay(true));
                let service =
                    hyper::service::service_fn(move |request| door.clone().answer(request));
                let server = hyper::server::conn::http1::Builder::new();
                while connections.try_join_next().is_some() {}
                connections.spawn(
                    server
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades(),
                );
            }
        });
        Ok(Self {
            address,
            password,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn kubeconfig(&self) -> String {
        let server = format!("http://{}/{}", self.address, self.password);
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "landfall",
            "clusters": [{"name": "landfall", "cluster": {"server": server}}],
            "users": [{"name": "landfall", "user": {}}],
            "contexts": [{"name": "landfall", "context": {"cluster": "landfall", "user": "landfall"}}],
        });
        config.to_string()
    }
}

impl ProxyHandler {
    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let answer = self.pass_on(request).await;
        Ok(answer.unwrap_or_else(|fault| status(StatusCode::BAD_GATEWAY, &fault.message)))
    }

    async fn pass_on(self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let near = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let Some(rest) = head
            .uri
            .path_and_query()
            .and_then(|whole| whole.as_str().strip_prefix(&self.prefix))
        else {
            return Ok(status(StatusCode::UNAUTHORIZED, "Unauthorized"));
        };
        head.uri = rest.parse().context("reading a request")?;
        for name in [header::HOST, header::ACCEPT_ENCODING, header::AUTHORIZATION] {
            head.headers.remove(name);
        }
        let body = body
            .collect()
            .await
            .context("reading a request")?
            .to_bytes();
        let request = Request::from_parts(head, body);
        if request::is_harmless(&request) {
            return Ok(tunnelled(
                self.api.forward(request.map(Body::from)).await?,
                near,
            ));
        }
        // A write is seen through even if its client is killed, so that the ledger misses nothing.
        let writing = self.ledger.clone().see_through(self.write(request));
        writing.await.context("writing to the cluster")?
    }

    async fn write(self, request: Request<Bytes>) -> Result<Response<Body>> {
        let Some(target) = Target::of(request.uri().path()) else {
            return Ok(status(
                StatusCode::FORBIDDEN,
                "Landfall can't tell which resource this path names",
            ));
        };
        let judge = WritePolicy {
            api: &self.api,
            ledger: &self.ledger,
        };
        let answer = match judge.decide(&request, &target).await {
            Ok(Decision::Allow) => {
                let is_a_deletion = request.method() == Method::DELETE;
                let answer = decision::send(&self.api, request).await?;
                self.record(
                    &target,
                    Some(&answer).filter(|answer| answer.status().is_success() && !is_a_deletion),
                );
                answer
            }
            Ok(Decision::PassOnRefusal(answer)) => answer,
            Ok(Decision::Refuse(objection)) => {
                return Ok(status(StatusCode::FORBIDDEN, &objection));
            }
            Err(fault) => {
                return Err(Error::new(format!(
                    "Landfall can't judge this write, and did not send it: {fault}"
                )));
            }
        };
        Ok(answer.map(Body::from))
    }

    /// An object that was only changed is noted too. It is the case's, and the change may part it from its owner.
    fn record(&self, target: &Target, stored: Option<&Response<Bytes>>) {
        let stored = stored.filter(|_| target.subresource.is_none());
        let object: Value = stored
            .and_then(|answer| serde_json::from_slice(answer.body()).ok())
            .unwrap_or_default();
        let metadata = Object::deserialize(&object)
            .map(|object| object.metadata)
            .ok();
        self.ledger.record(
            &target.collection,
            metadata.filter(|meta| !meta.uid.is_empty()),
        );
        if let Some(namespace) = target
            .namespace
            .as_ref()
            .filter(|_| target.is("apps", "statefulsets"))
        {
            for tie in adoption::ties(target, &object).unwrap_or_default() {
                if let Relation::UsesClaims(prefix) = tie {
                    self.ledger.expect_claims(namespace, prefix);
                }
            }
        }
    }
}

/// Joins the two connections if the answer turns them into a stream, as for `kubectl exec`.
fn tunnelled(mut response: Response<Body>, near: hyper::upgrade::OnUpgrade) -> Response<Body> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let far = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((near, far)) = tokio::try_join!(near, far) {
                let _either_end_may_close =
                    tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far))
                        .await;
            }
        });
    }
    response
}

fn status(code: StatusCode, message: &str) -> Response<Body> {
    let reason = code.canonical_reason();
    let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
    let mut response = Response::new(body.to_string().into_bytes().into());
    *response.status_mut() = code;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("application/json"),
    );
    response
}
