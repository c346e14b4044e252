//! The write guard: a proxy on loopback through which a case talks to an existing cluster.
//!
//! The guard forwards any request that stores nothing. It forwards a write only if [`decision`]
//! finds that the write affects nothing but the case's own objects, and it records the result in
//! the [`Ledger`] for cleanup.

mod adoption;
mod decision;
mod relation;
mod request;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use crate::cluster::client::api::Api;
use crate::k8s::objects::Object;
use crate::k8s::target::Target;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use adoption::find_relations;
use decision::{Decision, WritePolicy, send_write};
use relation::Relation;
use request::stores_nothing;

/// The running proxy. It stops when this value is dropped.
pub struct Guard {
    address: SocketAddr,
    /// The secret that keeps other users of this machine out. It is the first segment of every
    /// request's path, because kubectl does not send a token without TLS.
    pub password: String,
    _task: AbortOnDropHandle<()>,
}

impl Guard {
    /// Starts the proxy on a free loopback port. `api` is the client for the real API server.
    pub async fn start(api: Api, ledger: Arc<Ledger>) -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let password = random_hex::<24>();

        let handler = ProxyHandler {
            api,
            ledger,
            path_prefix: format!("/{password}"),
        };
        let task = tokio::spawn(serve(listener, handler));
        Ok(Self {
            address,
            password,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Returns the text of a kubeconfig that sends a client through the guard.
    pub fn kubeconfig(&self) -> String {
        let server = format!("http://{}/{}", self.address, self.password);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "landfall",
            "clusters": [{"name": "landfall", "cluster": {"server": server}}],
            "users": [{"name": "landfall", "user": {}}],
            "contexts": [{
                "name": "landfall",
                "context": {"cluster": "landfall", "user": "landfall"},
            }],
        });
        config.to_string()
    }
}

async fn serve(listener: TcpListener, handler: ProxyHandler) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        // The connection works without this option too, only more slowly.
        let _ = stream.set_nodelay(true);

        let handler = handler.clone();
        let service = service_fn(move |request| handler.clone().handle(request));
        let connection = http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();

        // Free the tasks of the connections that have closed.
        while connections.try_join_next().is_some() {}
        connections.spawn(connection);
    }
}

#[derive(Clone)]
struct ProxyHandler {
    /// Talks to the API server directly.
    api: Api,
    ledger: Arc<Ledger>,
    /// A slash and the password, with which the path of every request has to start.
    path_prefix: String,
}

impl ProxyHandler {
    /// Answers one request. An error in the proxy reaches the client as a 502 response.
    async fn handle(self, request: Request<Incoming>) -> Result<Response<Body>> {
        match self.proxy(request).await {
            Ok(response) => Ok(response),
            Err(error) => Ok(failure_response(StatusCode::BAD_GATEWAY, &error.message)),
        }
    }

    async fn proxy(self, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let client_upgrade = upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();

        let Some(api_path) = head
            .uri
            .path_and_query()
            .and_then(|path| path.as_str().strip_prefix(&self.path_prefix))
        else {
            return Ok(failure_response(StatusCode::UNAUTHORIZED, "Unauthorized"));
        };
        head.uri = api_path.parse().context("reading a request")?;
        for name in [header::HOST, header::ACCEPT_ENCODING, header::AUTHORIZATION] {
            head.headers.remove(name);
        }
        let body = body
            .collect()
            .await
            .context("reading a request")?
            .to_bytes();
        let request = Request::from_parts(head, body);

        if stores_nothing(&request) {
            let mut response = self.api.forward(request.map(Body::from)).await?;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let server_upgrade = upgrade::on(&mut response);
                tokio::spawn(relay_streams(client_upgrade, server_upgrade));
            }
            return Ok(response);
        }

        // A write runs to completion even if its client is killed, so the ledger misses nothing.
        let ledger = self.ledger.clone();
        let write_task = ledger.spawn_write(self.handle_write(request));
        write_task.await.context("writing to the cluster")?
    }

    async fn handle_write(self, request: Request<Bytes>) -> Result<Response<Body>> {
        let Some(target) = Target::parse(request.uri().path()) else {
            return Ok(failure_response(
                StatusCode::FORBIDDEN,
                "Landfall can't tell which resource this path names",
            ));
        };

        let policy = WritePolicy {
            api: &self.api,
            ledger: &self.ledger,
        };
        match policy.decide(&request, &target).await {
            Ok(Decision::Allow) => {
                let response = self.send_and_record(request, &target).await?;
                Ok(response.map(Body::from))
            }
            Ok(Decision::DryRunFailed(response)) => Ok(response.map(Body::from)),
            Ok(Decision::Refuse(reason)) => Ok(failure_response(StatusCode::FORBIDDEN, &reason)),
            Err(error) => Err(Error::new(format!(
                "Landfall can't judge this write, and did not send it: {error}"
            ))),
        }
    }

    async fn send_and_record(
        &self,
        request: Request<Bytes>,
        target: &Target,
    ) -> Result<Response<Bytes>> {
        let is_deletion = request.method() == Method::DELETE;
        let response = send_write(&self.api, request).await?;

        let has_stored_object =
            response.status().is_success() && !is_deletion && target.subresource.is_none();
        let stored: Value = if has_stored_object {
            serde_json::from_slice(response.body()).unwrap_or_default()
        } else {
            Value::Null
        };
        self.record_write(target, &stored);

        Ok(response)
    }

    /// Records a write in the ledger. `stored` is the object that it stored, or null.
    ///
    /// An object that was only updated is recorded too. It already belongs to the case, but the
    /// update may have detached it from the owner through which cleanup would have deleted it.
    fn record_write(&self, target: &Target, stored: &Value) {
        let metadata = match Object::deserialize(stored) {
            Ok(Object { metadata }) if !metadata.uid.is_empty() => Some(metadata),
            _ => None,
        };
        self.ledger.record_write(&target.collection, metadata);

        if target.is_resource("apps", "statefulsets")
            && let Some(namespace) = &target.namespace
        {
            for relation in find_relations(target, stored).unwrap_or_default() {
                if let Relation::UsesClaims { prefix } = relation {
                    self.ledger.expect_claims(namespace, prefix);
                }
            }
        }
    }
}

/// Copies bytes both ways once both connections have become streams, as for `kubectl exec`.
async fn relay_streams(client: OnUpgrade, server: OnUpgrade) {
    let Ok((client, server)) = tokio::try_join!(client, server) else {
        return;
    };
    // Either end may close the stream at any time, so an error needs no handling.
    let _ = copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
}

/// Builds a response with a Kubernetes Status, which clients show like an API server's error.
fn failure_response(code: StatusCode, message: &str) -> Response<Body> {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": code.canonical_reason(),
        "message": message,
    });

    let mut response = Response::new(status.to_string().into_bytes().into());
    *response.status_mut() = code;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    response
}
