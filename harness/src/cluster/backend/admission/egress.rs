//! Serves the Unix socket to which the API server's egress selector sends every outgoing call,
//! instead of to the network.
//!
//! A call to a loopback address or to a real server is forwarded. Every other call is answered
//! here: this module must never dial or look up any other address.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::LazyConfigAcceptor;

use super::{Admission, LANDFALL_HOST, audit, canary, real_servers, reviews};
use crate::cluster::backend::tunnel::Tunnel;
use crate::k8s::admission::loopback_address;
use crate::util::error::{Context, Error, Result};

const HTTP_PORT: u16 = 80;

/// Which webhook the API server is calling on a connection.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Landfall's audit webhook.
    Audit,
    /// Landfall's canary webhook.
    Canary,
    /// A server that the scenario refers to.
    Scenario,
}

/// Builds the API server's EgressSelectorConfiguration.
///
/// Calls to Services and kubelets go to `cluster_socket`, and the rest to `control_plane_socket`.
pub fn selector_config(control_plane_socket: &str, cluster_socket: &str) -> Value {
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            egress_selection("controlplane", control_plane_socket),
            egress_selection("cluster", cluster_socket),
        ],
    })
}

fn egress_selection(name: &str, socket: &str) -> Value {
    json!({
        "name": name,
        "connection": {
            "proxyProtocol": "HTTPConnect",
            "transport": {"uds": {"udsName": socket}},
        },
    })
}

/// Accepts the API server's connections. If the listener breaks, the running case fails.
pub async fn serve(listener: UnixListener, admission: Arc<Admission>) {
    let mut connections = JoinSet::new();
    let error = loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => break error,
        };
        connections.spawn(handle_connection(stream, admission.clone()));

        // The results of finished connections are discarded. The API server notices a connection
        // that fails, and reports it like any other network error.
        while connections.try_join_next().is_some() {}
    };
    admission.cache.fail(Error::new(format!(
        "the API server's calls can't be answered: {error}"
    )));
}

/// Reads a connection's CONNECT request, and then forwards or answers the call.
async fn handle_connection(stream: UnixStream, admission: Arc<Admission>) -> Result<()> {
    let tunnel = Tunnel::read_request(stream).await?;
    if let Some(address) = loopback_address(&tunnel.host) {
        let server = TcpStream::connect(SocketAddr::new(address, tunnel.port)).await;
        return tunnel.relay_to(server).await;
    }
    if tunnel.host == LANDFALL_HOST && tunnel.port == HTTP_PORT {
        return serve_http(tunnel.accept().await?, admission, Route::Audit).await;
    }

    if let Some(destination) = real_servers::find(&admission, &tunnel.host, tunnel.port).await? {
        return destination.connect(tunnel).await;
    }

    let dialled_host = tunnel.host.clone();
    let stream = tunnel.accept().await?;
    let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream)
        .await
        .context("reading a TLS greeting")?;

    // The API server dials a Service by its IP address, and gives its name only in the handshake.
    let host = handshake
        .client_hello()
        .server_name()
        .map_or(dialled_host, String::from);
    let tls_config = admission.authority.server_config(&[&host])?;
    let stream = handshake
        .into_stream(tls_config)
        .await
        .context("starting TLS")?;

    if host == LANDFALL_HOST {
        return serve_http(stream, admission, Route::Canary).await;
    }
    let connections = admission.case().connections.clone();
    let serving = serve_http(stream, admission, Route::Scenario);
    connections
        .run_until_cancelled(serving)
        .await
        .unwrap_or(Ok(()))
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    admission: Arc<Admission>,
    route: Route,
) -> Result<()> {
    // A real server may take over from Landfall before the next call.
    let is_reusable = route != Route::Scenario || admission.case().real_servers.is_none();
    let service = service_fn(move |request| {
        handle_request(admission.clone(), route, request)
            .map(|result| Ok::<_, Infallible>(http_response(result)))
    });
    let connection = http1::Builder::new()
        .keep_alive(is_reusable)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.context("answering the API server")
}

async fn handle_request(
    admission: Arc<Admission>,
    route: Route,
    request: Request<Incoming>,
) -> Result<Value> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.context("reading a call")?.to_bytes();
    let request = Request::from_parts(head, body);

    match route {
        Route::Audit => audit::handle_events(&admission, request.body()).await,
        Route::Canary => canary::handle_review(&request),
        Route::Scenario => reviews::handle_review(&admission, &request).await,
    }
}

fn http_response(result: Result<Value>) -> Response<Full<Bytes>> {
    match result {
        Ok(body) => build_response(StatusCode::OK, "application/json", body.to_string()),
        // Any status but 2xx fails the call. With 403, the API server quotes the text unchanged.
        Err(error) => build_response(StatusCode::FORBIDDEN, "text/plain", error.message),
    }
}

fn build_response(
    status: StatusCode,
    content_type: &'static str,
    body: String,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
