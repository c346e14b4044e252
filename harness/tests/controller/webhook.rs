//! A mutating webhook that gives each object the label `stamp`.
//!
//! Its arguments after `webhook` are the address to listen on, and the label's value. It finds its
//! certificate in `/certs`. A GET checks that it can list nodes, and reach the host in `PEER`.

use std::convert::Infallible;
use std::env;
use std::error::Error;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub async fn serve() -> Result<()> {
    let certificate = CertificateDer::from_pem_file("/certs/tls.crt")?;
    let key = PrivateKeyDer::from_pem_file("/certs/tls.key")?;
    let config = ServerConfig::builder_with_provider(
        CryptoProvider::get_default().ok_or("no provider")?.clone(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(vec![certificate], key)?;
    let tls = TlsAcceptor::from(Arc::new(config));

    let listener = TcpListener::bind(env::args().nth(2).ok_or("no address")?).await?;
    loop {
        let handshake = tls.accept(listener.accept().await?.0);
        tokio::spawn(async move {
            if let Ok(stream) = handshake.await {
                let _ = http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service_fn(respond))
                    .await;
            }
        });
    }
}

async fn respond(request: Request<Incoming>) -> std::result::Result<Response<String>, Infallible> {
    let outcome = match *request.method() {
        Method::GET => check_health().await,
        _ => review(request).await,
    };
    let response = Response::builder().header("content-type", "application/json");
    let response = match outcome {
        Ok(body) => response.body(body),
        Err(error) => {
            eprintln!("error: {error}");
            response.status(500).body(String::new())
        }
    };
    Ok(response.unwrap())
}

async fn check_health() -> Result<String> {
    if let Ok(peer) = env::var("PEER") {
        TcpStream::connect(peer).await?;
    }
    let nodes: Api<Node> = Api::all(Client::try_from(Config::incluster()?)?);
    Ok(nodes
        .list(&Default::default())
        .await?
        .items
        .len()
        .to_string())
}

async fn review(request: Request<Incoming>) -> Result<String> {
    let review: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let labels = json!({"stamp": env::args().nth(3)});
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]);
    let response = json!({
        "uid": review["request"]["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": BASE64.encode(patch.to_string()),
    });
    Ok(
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
            .to_string(),
    )
}
