//! A door to an existing cluster on loopback, which lets through only the writes that are the case's own business.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use super::neighbours::{Neighbours, claim_prefixes};
use super::target::Target;
use crate::fault::{Context, Result};
use crate::kubernetes::api::{Api, ApiResult, if_found};
use crate::kubernetes::objects::{Kind, Meta, Object};

pub struct Guard {
    address: SocketAddr,
    /// The first segment of every path. kubectl sends no token without TLS, and other users must stay out.
    pub password: String,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Door {
    api: Api,
    ledger: Arc<Ledger>,
    prefix: String,
}

impl Guard {
    pub async fn start(api: Api, ledger: Arc<Ledger>) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let (address, password) = (listener.local_addr()?, crate::workspace::random_hex::<24>());
        let door = Door { api, ledger, prefix: format!("/{password}") };
        let task = tokio::spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (door, _) = (door.clone(), stream.set_nodelay(true));
                let service = hyper::service::service_fn(move |request| door.clone().answer(request));
                let server = hyper::server::conn::http1::Builder::new();
                while connections.try_join_next().is_some() {}
                connections.spawn(server.serve_connection(TokioIo::new(stream), service).with_upgrades());
            }
        });
        Ok(Self { address, password, _task: AbortOnDropHandle::new(task) })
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

impl Door {
    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let answer = self.pass_on(request).await;
        Ok(answer.unwrap_or_else(|fault| status(StatusCode::BAD_GATEWAY, &fault.message)))
    }

    async fn pass_on(self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let near = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let Some(rest) = head.uri.path_and_query().and_then(|whole| whole.as_str().strip_prefix(&self.prefix)) else {
            return Ok(status(StatusCode::UNAUTHORIZED, "Unauthorized"));
        };
        head.uri = rest.parse().context("reading a request")?;
        for name in [header::HOST, header::ACCEPT_ENCODING, header::AUTHORIZATION] {
            head.headers.remove(name);
        }
        let body = body.collect().await.context("reading a request")?.to_bytes();
        // A deletion takes its options from its body, whatever its query says.
        let is_rehearsal = head.method != Method::DELETE
            && head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "dryRun=All"));
        if head.method.is_safe() || is_rehearsal || Target::of(head.uri.path()).is_some_and(|own| own.only_connects()) {
            return Ok(tunnelled(self.api.forward(Request::from_parts(head, body.into())).await?, near));
        }
        // A write is seen through even if its client is killed, so that the ledger misses nothing.
        let writing = self.ledger.clone().see_through(self.write(Request::from_parts(head, body)));
        writing.await.context("writing to the cluster")?
    }

    async fn write(self, mut request: Request<Bytes>) -> Result<Response<Body>> {
        let path = request.uri().path().to_owned();
        let Some(target) = Target::of(&path) else { return Ok(status(StatusCode::NOT_FOUND, "no such resource")) };
        if let Some(objection) = self.objection(&request, &target).await? {
            return Ok(status(StatusCode::FORBIDDEN, &objection));
        }
        request.headers_mut().insert(header::ACCEPT, header::HeaderValue::from_static("application/json"));
        let (head, body) = self.api.forward(request.map(Body::from)).await?.into_parts();
        let body = body.collect().await.context("reading the API server's answer")?.to_bytes();
        let is_new = head.status == StatusCode::CREATED && target.subresource.is_none();
        let made = serde_json::from_slice::<Object>(&body).ok().filter(|made| is_new && !made.metadata.uid.is_empty());
        if let Some(namespace) = target.namespace.filter(|_| is_new && target.plural == "statefulsets") {
            self.ledger.expect_claims(namespace, claim_prefixes(&serde_json::from_slice(&body).unwrap_or_default()));
        }
        self.ledger.record(&target.collection, made.map(|made| made.metadata));
        Ok(Response::from_parts(head, body.into()))
    }

    async fn objection(&self, request: &Request<Bytes>, target: &Target<'_>) -> ApiResult<Option<String>> {
        const RULE: &str = "on an existing cluster, Landfall changes only what the scenario made";
        if target.collection == Kind::Node.collection("") {
            return Ok(Some("on an existing cluster, Landfall never changes a node".into()));
        } else if !self.ledger.is_open() {
            return Ok(Some("the scenario has ended".into()));
        }
        let neighbours = Neighbours { api: &self.api, ledger: &self.ledger };
        let adoption = async || {
            let taken = neighbours.taken_over_by(target, &object_of(request)).await?;
            Ok(taken.map(|name| format!("it would adopt {name}; {RULE}")))
        };
        if target.namespace.is_some_and(|name| self.ledger.has_namespace(name)) {
            return if request.method() == Method::POST { adoption().await } else { Ok(None) };
        } else if request.method() == Method::DELETE && orphans(request) {
            return Ok(Some(
                "what it orphans would outlast the scenario; do that in a namespace that the scenario makes".into(),
            ));
        }
        let found = match target.path() {
            Some(path) => if_found(self.api.get::<Object>(&path).await)?,
            None if request.method() == Method::POST => None,
            None => return Ok(Some(format!("some of these {} may have been there before; {RULE}", target.plural))),
        };
        match found {
            Some(Object { metadata }) if !self.is_own(&metadata).await? => {
                Ok(Some(format!("{}/{} was there before; {RULE}", target.plural, metadata.name)))
            }
            Some(_) => Ok(None),
            None => adoption().await,
        }
    }

    /// Whether the case made it, or the controller of something that the case made did.
    async fn is_own(&self, meta: &Meta) -> ApiResult<bool> {
        let owner =
            meta.controller().and_then(|owner| Some((Kind::of_workload(&owner.api_version, &owner.kind)?, owner)));
        match owner {
            Some((kind, owner)) if !self.ledger.owns(meta) => {
                let path = kind.path(&Meta { name: owner.name.clone(), ..meta.clone() });
                let found = if_found(self.api.get::<Object>(&path).await)?;
                Ok(found.is_some_and(|owner| self.ledger.owns(&owner.metadata)))
            }
            _ => Ok(self.ledger.owns(meta)),
        }
    }
}

fn object_of(request: &Request<Bytes>) -> Value {
    crate::yaml::json_documents(&String::from_utf8_lossy(request.body())).pop().unwrap_or_default()
}

/// The options of a deletion may be in its query, or in a body of JSON or protobuf.
fn orphans(request: &Request<Bytes>) -> bool {
    let options = format!("{} {}", request.uri().query().unwrap_or_default(), String::from_utf8_lossy(request.body()));
    ["Orphan", "orphanDependents=true", "orphanDependents\":true"].iter().any(|sign| options.contains(sign))
}

/// Joins the two connections if the answer turns them into a stream, as for `kubectl exec`.
fn tunnelled(mut response: Response<Body>, near: hyper::upgrade::OnUpgrade) -> Response<Body> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let far = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            if let Ok((near, far)) = tokio::try_join!(near, far) {
                let _either_end_may_close =
                    tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await;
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
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}
