//! The socket on which the API server's egress selector makes every call, in the place of the network.
//!
//! A call to loopback is passed on. Any other ends here: nothing in this module dials or looks up another address.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::LazyConfigAcceptor;

use super::{Admission, OWN_HOST, audit, canary, reviews};
use crate::cluster::backend::tunnel::Tunnel;
use crate::k8s::admission::loopback_address;
use crate::util::error::{Context, Error, Result};

const HTTP_PORT: u16 = 80;

/// An EgressSelectorConfiguration. Calls to Services and kubelets go to the second socket, and the rest to the first.
pub fn configuration(control_plane_socket: &str, cluster_socket: &str) -> Value {
    let selection = |name: &str, socket: &str| {
        let connection =
            json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
        json!({"name": name, "connection": connection})
    };
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [selection("controlplane", control_plane_socket), selection("cluster", cluster_socket)],
    })
}

pub async fn serve(listener: UnixListener, admission: Arc<Admission>) {
    let mut connections = tokio::task::JoinSet::new();
    let error = loop {
        match listener.accept().await {
            // The API server sees a connection that fails, and reports it as it would any other.
            Ok((stream, _)) => connections.spawn(connect(stream, admission.clone())),
            Err(error) => break error,
        };
        while connections.try_join_next().is_some() {}
    };
    admission.cache.fail(Error::new(format!(
        "the API server's calls can't be answered: {error}"
    )));
}

async fn connect(stream: UnixStream, admission: Arc<Admission>) -> Result<()> {
    let tunnel = Tunnel::request(stream).await?;
    if let Some(address) = loopback_address(&tunnel.host) {
        let server = TcpStream::connect(SocketAddr::new(address, tunnel.port)).await;
        return tunnel.join(server).await;
    }
    if tunnel.host == OWN_HOST && tunnel.port == HTTP_PORT {
        return serve_http(tunnel.accept().await?, admission, Caller::Audit).await;
    }
    let dialled = tunnel.host.clone();
    let stream = tunnel.accept().await?;
    let handshake = LazyConfigAcceptor::new(Default::default(), stream)
        .await
        .context("reading a TLS greeting")?;
    // The API server dials a Service by its address, and asks for it by its name.
    let host = handshake
        .client_hello()
        .server_name()
        .map_or(dialled, String::from);
    let stream = handshake
        .into_stream(admission.authority.server_config(&host)?)
        .await
        .context("starting TLS")?;
    serve_http(
        stream,
        admission,
        if host == OWN_HOST {
            Caller::Canary
        } else {
            Caller::Scenario
        },
    )
    .await
}

/// Whose webhook the API server is calling.
#[derive(Clone, Copy)]
enum Caller {
    Audit,
    Canary,
    Scenario,
}

async fn answer(
    admission: Arc<Admission>,
    caller: Caller,
    request: Request<Incoming>,
) -> Result<Value> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(
        head,
        body.collect().await.context("reading a call")?.to_bytes(),
    );
    match caller {
        Caller::Audit => audit::answer(&admission, request.body()).await,
        Caller::Canary => canary::answer(&request),
        Caller::Scenario => reviews::answer(&admission, &request).await,
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    admission: Arc<Admission>,
    caller: Caller,
) -> Result<()> {
    let service = hyper::service::service_fn(move |request| {
        answer(admission.clone(), caller, request)
            .map(|outcome| Ok::<_, Infallible>(response(outcome)))
    });
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.await.context("answering the API server")
}

fn response(outcome: Result<Value>) -> Response<Full<Bytes>> {
    let (status, content_type, body) = match outcome {
        Ok(body) => (StatusCode::OK, "application/json", body.to_string()),
        // The call fails with any status but 2xx. With this one, the API server quotes the text as it is.
        Err(fault) => (StatusCode::FORBIDDEN, "text/plain", fault.message),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static(content_type),
    );
    response
}
