//! A thin client for one API server: paths and JSON in, JSON and warnings out.

use std::time::Duration;

use futures::{AsyncBufRead, Stream};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::k8s::admission::{EXEMPT_USER, is_admission_denial};
use crate::k8s::paths::escape_segment;
use crate::util::error::{Context, Error, with_causes};

pub const USER_AGENT: &str = "landfall";
const PAGE: usize = 500;
/// Longer than any admission webhook may take.
const REQUEST_LIMIT: Duration = Duration::from_secs(45);
/// How long a webhook or policy can be in force without Landfall's exemption. Policies are loaded once a second.
const EXEMPTION_LIMIT: Duration = Duration::from_secs(10);
const EXEMPTION_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {request} with {code}: {message}")]
    Status {
        request: String,
        code: u16,
        message: String,
    },
    #[error("the API server gave no usable answer to {request}: {cause}")]
    Broken { request: String, cause: String },
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Status { code: 409, .. })
    }

    /// Whether the path belongs to an APIService that nothing answers.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Status { code: 503, .. })
    }

    /// The server's words, if it turned the object down rather than broke.
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Status {
                code: 400 | 403..=405 | 409 | 413 | 422,
                message,
                ..
            } => Some(message),
            // A webhook or a policy may refuse with any code.
            Self::Status { message, .. } if is_admission_denial(message) => Some(message),
            // A conversion webhook and a quota refuse with the code of a fault.
            Self::Status {
                code: 500, message, ..
            } if ["webhook", "insufficient quota"]
                .iter()
                .any(|sign| message.contains(sign)) =>
            {
                Some(message)
            }
            _ => None,
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::new(error.to_string())
    }
}

pub type ApiResult<T> = Result<T, ApiError>;

/// Takes "not found" as an answer rather than an error.
pub fn if_found<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub struct Reply {
    request: String,
    pub body: Vec<u8>,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> ApiResult<T> {
        serde_json::from_slice(&self.body).map_err(|error| broken(&self.request, &error))
    }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Whom its requests impersonate.
    user: Option<&'static str>,
}

impl From<kube::Client> for Api {
    fn from(client: kube::Client) -> Self {
        Self { client, user: None }
    }
}

impl Api {
    /// A client for a cluster on this machine, which no proxy setting may divert.
    pub async fn direct(kubeconfig: &str) -> Result<Self, Error> {
        install_tls();
        let kubeconfig =
            Kubeconfig::from_yaml(kubeconfig).context("reading the cluster's kubeconfig")?;
        let mut config =
            kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                .await
                .context("reading the cluster's kubeconfig")?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(kube::Client::try_from(config)
            .context("making a client for the cluster")?
            .into())
    }

    /// The same client as the user whom the scenario's webhooks and policies don't see, on a cluster that Landfall made.
    pub fn exempt(&self) -> Self {
        self.impersonating(EXEMPT_USER)
    }

    pub fn impersonating(&self, user: &'static str) -> Self {
        Self {
            client: self.client.clone(),
            user: Some(user),
        }
    }

    /// The underlying client, for kube's own watcher. Its requests impersonate nobody.
    pub fn kube_client(&self) -> kube::Client {
        self.client.clone()
    }

    fn is_exempt(&self) -> bool {
        self.user == Some(EXEMPT_USER)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> ApiResult<T> {
        self.read(path).await?.json()
    }

    pub async fn read(&self, path: &str) -> ApiResult<Reply> {
        self.send(Method::GET, path, "json", None).await
    }

    /// Hands over each item of a list, page by page, and returns the version from which to watch.
    pub async fn list(
        &self,
        path: &str,
        mut take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> ApiResult<String> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: Cursor,
            #[serde(borrow)]
            items: Option<Vec<&'a serde_json::value::RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Cursor {
            resource_version: String,
            r#continue: String,
        }
        let (joint, mut next) = (if path.contains('?') { '&' } else { '?' }, String::new());
        loop {
            let reply = self
                .read(&format!(
                    "{path}{joint}limit={PAGE}&continue={}",
                    escape_segment(&next)
                ))
                .await?;
            let page: Page = reply.json()?;
            page.items
                .iter()
                .flatten()
                .try_for_each(|item| take(item.get()))
                .map_err(|error| broken(path, &error))?;
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            next = page.metadata.r#continue;
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> ApiResult<Reply> {
        self.send(Method::POST, path, "json", Some(object)).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> ApiResult<Reply> {
        self.send(Method::PUT, path, "json", Some(object)).await
    }

    /// What the server warns of when it reads an object, whether or not it would then create it.
    pub async fn warnings_about(&self, collection: &str, object: &Value) -> ApiResult<Vec<String>> {
        let request = Request::post(format!("{collection}?dryRun=All&fieldValidation=Warn"))
            .header(header::CONTENT_TYPE, "application/json");
        let request = request
            .body(object.to_string().into_bytes().into())
            .map_err(|error| broken(collection, &error))?;
        Ok(self
            .forward(request)
            .await?
            .headers()
            .get_all(header::WARNING)
            .iter()
            .map(warning_text)
            .collect())
    }

    /// A strategic merge patch, so for built-in kinds only.
    pub async fn patch(&self, path: &str, patch: &Value) -> ApiResult<Reply> {
        self.send(
            Method::PATCH,
            path,
            "strategic-merge-patch+json",
            Some(patch),
        )
        .await
    }

    /// A JSON merge patch.
    pub async fn merge(&self, path: &str, patch: &Value) -> ApiResult<Reply> {
        self.send(Method::PATCH, path, "merge-patch+json", Some(patch))
            .await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> ApiResult<Reply> {
        self.send(Method::DELETE, path, "json", Some(options)).await
    }

    /// Sends somebody else's request, and returns whatever comes back.
    pub async fn forward(
        &self,
        request: Request<kube::client::Body>,
    ) -> ApiResult<http::Response<kube::client::Body>> {
        let path = request.uri().to_string();
        self.client
            .send(self.as_user(request))
            .await
            .map_err(|error| broken(&path, &error))
    }

    /// The lines of a watch, one event each.
    pub async fn watch(
        &self,
        path: &str,
    ) -> ApiResult<impl Stream<Item = std::io::Result<String>> + use<>> {
        let request = Request::get(path)
            .body(vec![])
            .map_err(|error| broken(path, &error))?;
        let stream = self
            .client
            .request_stream(request)
            .await
            .map_err(|error| broken(path, &error))?;
        Ok(lines(stream))
    }

    fn as_user<B>(&self, mut request: Request<B>) -> Request<B> {
        let headers = request.headers_mut();
        if let Some(user) = self.user {
            headers.insert("impersonate-user", header::HeaderValue::from_static(user));
        }
        if self.is_exempt() {
            headers.insert(
                "impersonate-group",
                header::HeaderValue::from_static("system:masters"),
            );
        }
        request
    }

    /// A new webhook or policy gets its exemption just after it is stored. An exempt write that it refuses in
    /// between waits for that.
    async fn send(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> ApiResult<Reply> {
        let started = tokio::time::Instant::now();
        loop {
            let outcome = self.send_once(method.clone(), path, format, body).await;
            let is_refused = outcome
                .as_ref()
                .is_err_and(|error| error.refusal().is_some_and(is_admission_denial));
            if !self.is_exempt() || !is_refused || started.elapsed() > EXEMPTION_LIMIT {
                return outcome;
            }
            tokio::time::sleep(EXEMPTION_POLL_INTERVAL).await;
        }
    }

    async fn send_once(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> ApiResult<Reply> {
        let request = format!("{method} {path}");
        let exchange = async {
            let outgoing = Request::builder()
                .method(method)
                .uri(path)
                .header(header::USER_AGENT, USER_AGENT)
                .header(header::CONTENT_TYPE, format!("application/{format}"))
                .body(
                    body.map(|body| body.to_string().into_bytes())
                        .unwrap_or_default()
                        .into(),
                )
                .map_err(kube::Error::HttpError)?;
            let (head, body) = self.client.send(self.as_user(outgoing)).await?.into_parts();
            Ok::<_, kube::Error>((head, Vec::from(body.collect().await?.to_bytes())))
        };
        let (head, body) = tokio::time::timeout(REQUEST_LIMIT, exchange)
            .await
            .map_err(|error| broken(&request, &error))?
            .map_err(|error| broken(&request, &error))?;
        if !head.status.is_success() {
            let status: Value = serde_json::from_slice(&body).unwrap_or_default();
            let message = status["message"]
                .as_str()
                .map_or_else(|| String::from_utf8_lossy(&body).into(), String::from);
            return Err(ApiError::Status {
                request,
                code: head.status.as_u16(),
                message,
            });
        }
        let warnings = head
            .headers
            .get_all(header::WARNING)
            .iter()
            .map(warning_text)
            .collect();
        Ok(Reply {
            request,
            body,
            warnings,
        })
    }
}

fn lines(stream: impl AsyncBufRead) -> impl Stream<Item = std::io::Result<String>> {
    futures::AsyncBufReadExt::lines(stream)
}

fn broken(request: &str, error: &dyn std::error::Error) -> ApiError {
    ApiError::Broken {
        request: request.into(),
        cause: with_causes(error),
    }
}

/// The header reads `299 - "text"`.
fn warning_text(header: &http::HeaderValue) -> String {
    let header = String::from_utf8_lossy(header.as_bytes());
    let quoted = header.trim_start_matches("299 - ");
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}

/// Chooses the TLS implementation, unless the program that embeds Landfall has chosen one.
pub fn install_tls() {
    let _already_chosen = tls_provider().install_default();
}

#[allow(
    deprecated,
    reason = "ring builds far quicker than the alternative, and kube and rcgen default to it"
)]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
