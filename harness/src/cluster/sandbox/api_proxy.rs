//! The API server as a sandboxed program sees it: a proxy that passes each request on with the
//! program's own token, and takes note of it.

use std::path::Path;
use std::sync::Arc;

use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{API_HOST, API_NAMES, Traffic, files};
use crate::cluster::authority::CertificateAuthority;
use crate::cluster::client::api::Api;
use crate::k8s::rbac::MissingRight;
use crate::util::error::{Context, Result};

/// A running proxy. Dropping it closes its socket and all of its connections.
pub struct ApiProxy {
    pub certificate_pem: String,
    pub traffic: Arc<Traffic>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Handler {
    tls: TlsAcceptor,
    /// It has no credentials of its own, so a request has only the rights that it brings along.
    api: Api,
    traffic: Arc<Traffic>,
}

impl ApiProxy {
    /// Starts a proxy on `socket` for the server in `kubeconfig`.
    pub async fn start(kubeconfig: &str, socket: &Path) -> Result<Self> {
        let authority = CertificateAuthority::new()?;
        let hosts = [&API_NAMES[..], &[API_HOST]].concat();
        let handler = Handler {
            tls: authority.server_config(&hosts)?.into(),
            api: Api::anonymous(kubeconfig).await?,
            traffic: Arc::default(),
        };

        let listening = "listening for the controller";
        let listener = UnixListener::bind(socket).context(listening)?;
        files::set_mode(socket, 0o777).context(listening)?;
        Ok(Self {
            certificate_pem: authority.certificate_pem(),
            traffic: handler.traffic.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(serve(listener, handler))),
        })
    }
}

async fn serve(listener: UnixListener, handler: Handler) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        // The program notices a connection that fails, and logs that itself.
        while connections.try_join_next().is_some() {}
        connections.spawn(handler.clone().serve_connection(stream));
    }
}

impl Handler {
    async fn serve_connection(self, stream: UnixStream) -> Result<()> {
        let stream = self.tls.accept(stream).await.context("starting TLS")?;
        let service = service_fn(move |request| self.clone().forward(request));
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        connection.await.context("answering the controller")
    }

    async fn forward(self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        head.headers.remove(header::ACCEPT_ENCODING);
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let body = body
            .collect()
            .await
            .context("reading a request")?
            .to_bytes();

        let response = self
            .api
            .forward(Request::from_parts(head, body.into()))
            .await?;
        if response.status() != StatusCode::FORBIDDEN {
            self.traffic.record(&method, &uri, response.status(), None);
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body
            .collect()
            .await
            .context("reading a refusal")?
            .to_bytes();
        self.traffic.record(
            &method,
            &uri,
            head.status,
            MissingRight::from_response(&body),
        );
        Ok(Response::from_parts(head, body.into()))
    }
}
