//! A thin client for one API server. It takes paths and JSON, and returns JSON and warnings.
//!
//! Its errors keep the server's status code and message, so that callers can tell a refused object
//! from a broken server.

use std::io;
use std::time::Duration;

use futures::{AsyncBufReadExt, Stream};
use http::header::{self, HeaderMap, HeaderValue};
use http::response::Parts;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use rustls::crypto::CryptoProvider;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::k8s::admission::{EXEMPT_USER, is_admission_denial};
use crate::k8s::paths::escape_segment;
use crate::util::error::{Context, Error, with_causes};

/// The `User-Agent` by which Landfall recognises its own requests in the audit log.
pub const USER_AGENT: &str = "landfall";

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_MERGE_PATCH: &str = "application/strategic-merge-patch+json";

const LIST_PAGE_SIZE: usize = 500;
/// The limit on one request, which is longer than any admission webhook may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
/// How long a webhook or a policy can be in force without Landfall's exemption. The API server
/// loads policies once a second.
const EXEMPTION_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// With this, the API server turns reads away while it fills its cache of a kind, as for a new CRD.
const CACHE_NOT_READY: &str = "storage is (re)initializing";

/// The reason why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The server answered with a status other than success.
    #[error("the API server answered {request} with {code}: {message}")]
    Status {
        request: String,
        code: u16,
        message: String,
    },
    /// The request could not be sent or timed out, or its response could not be read.
    #[error("the API server gave no usable answer to {request}: {cause}")]
    Broken { request: String, cause: String },
}

impl ApiError {
    fn broken(request: &str, cause: &dyn std::error::Error) -> Self {
        Self::Broken {
            request: request.into(),
            cause: with_causes(cause),
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: 404, .. })
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Status { code: 409, .. })
    }

    /// Whether an eviction is refused by a PodDisruptionBudget, or because a pod has several.
    pub fn is_budget_refusal(&self) -> bool {
        matches!(self, Self::Status { code: 429 | 500, message, .. }
            if message.contains("disruption budget") || message.contains("PodDisruptionBudget"))
    }

    /// Whether the path belongs to an APIService that nothing serves.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Status { code: 503, .. })
    }

    /// Returns the server's message if it refused the object, and `None` if something broke.
    pub fn refusal(&self) -> Option<&str> {
        let Self::Status { code, message, .. } = self else {
            return None;
        };
        let is_refusal = match *code {
            400 | 403..=405 | 409 | 413 | 422 => true,
            // A conversion webhook and a quota refuse with the code of an internal error.
            500 if message.contains("webhook") || message.contains("insufficient quota") => true,
            // An admission webhook or a policy may refuse with any code.
            _ => is_admission_denial(message),
        };
        is_refusal.then_some(message.as_str())
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::new(error.to_string())
    }
}

/// The result of a request to the API server.
pub type ApiResult<T> = Result<T, ApiError>;

/// Turns a "not found" error into `None`.
pub fn if_found<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Ignores the failure of a write to an object that has been changed, created or deleted since it
/// was read. The caller's next look at the cluster shows its new state.
pub fn ignore_stale_write(reply: ApiResult<Reply>) -> ApiResult<()> {
    match reply {
        Ok(_) => Ok(()),
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
        Err(error) => Err(error),
    }
}

/// A successful response.
pub struct Reply {
    /// The method and path of the request, for error messages.
    request: String,
    pub body: Vec<u8>,
    /// The text of each `Warning` header.
    pub warnings: Vec<String>,
}

impl Reply {
    /// Parses the body as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> ApiResult<T> {
        serde_json::from_slice(&self.body).map_err(|error| ApiError::broken(&self.request, &error))
    }
}

/// One page of a list, with its items left unparsed.
#[derive(Deserialize)]
struct Page<'a> {
    metadata: Cursor,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// The metadata of a [`Page`], which says where to go on from.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cursor {
    resource_version: String,
    /// The token for the next page. It is empty on the last one.
    r#continue: String,
}

/// A client for one API server. Its clones share their connections.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// The user that requests impersonate, if any.
    user: Option<&'static str>,
}

impl From<kube::Client> for Api {
    fn from(client: kube::Client) -> Self {
        Self { client, user: None }
    }
}

impl Api {
    /// Makes a client for a cluster on this machine, from the text of its kubeconfig. The client
    /// ignores proxy settings, which would divert its requests.
    pub async fn from_local_kubeconfig(kubeconfig: &str) -> Result<Self, Error> {
        Self::from_config(Self::read_local_config(kubeconfig).await?)
    }

    /// Like [`Self::from_local_kubeconfig`], without the kubeconfig's credentials.
    pub async fn anonymous(kubeconfig: &str) -> Result<Self, Error> {
        let mut config = Self::read_local_config(kubeconfig).await?;
        config.auth_info = AuthInfo::default();
        Self::from_config(config)
    }

    async fn read_local_config(kubeconfig: &str) -> Result<kube::Config, Error> {
        install_tls();

        let reading = "reading the cluster's kubeconfig";
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig).context(reading)?;
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .context(reading)?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(config)
    }

    fn from_config(config: kube::Config) -> Result<Self, Error> {
        let client = kube::Client::try_from(config).context("making a client for the cluster")?;
        Ok(client.into())
    }

    /// Returns a client that acts as the user whom the scenario's webhooks and policies don't see.
    /// That exemption exists only on a cluster that Landfall created.
    pub fn exempt(&self) -> Self {
        self.impersonating(EXEMPT_USER)
    }

    /// Returns a client that acts as `user`.
    pub fn impersonating(&self, user: &'static str) -> Self {
        Self {
            client: self.client.clone(),
            user: Some(user),
        }
    }

    /// Returns the underlying client, for kube's own watcher. Its requests impersonate nobody.
    pub fn kube_client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Gets `path`, and parses the response as JSON.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> ApiResult<T> {
        self.read(path).await?.json()
    }

    /// Gets `path`, and leaves the response unparsed.
    pub async fn read(&self, path: &str) -> ApiResult<Reply> {
        self.send(Method::GET, path, JSON, None).await
    }

    /// Lists a collection page by page, and calls `on_item` with the JSON of each item. Returns the
    /// resource version from which to watch.
    pub async fn list(
        &self,
        path: &str,
        mut on_item: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> ApiResult<String> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let mut continue_token = String::new();
        loop {
            let page_path = format!(
                "{path}{separator}limit={LIST_PAGE_SIZE}&continue={}",
                escape_segment(&continue_token)
            );
            let reply = self.read(&page_path).await?;
            let page: Page = reply.json()?;

            for item in page.items.iter().flatten() {
                on_item(item.get()).map_err(|error| ApiError::broken(path, &error))?;
            }

            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            continue_token = page.metadata.r#continue;
        }
    }

    pub async fn create(&self, path: &str, object: &Value) -> ApiResult<Reply> {
        self.send(Method::POST, path, JSON, Some(object)).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> ApiResult<Reply> {
        self.send(Method::PUT, path, JSON, Some(object)).await
    }

    /// Returns the warnings that the server gives for a dry run of creating `object`, whether or
    /// not it would then create it.
    pub async fn dry_run_warnings(
        &self,
        collection: &str,
        object: &Value,
    ) -> ApiResult<Vec<String>> {
        let request = Request::post(format!("{collection}?dryRun=All&fieldValidation=Warn"))
            .header(header::CONTENT_TYPE, JSON)
            .body(Body::from(object.to_string().into_bytes()))
            .map_err(|error| ApiError::broken(collection, &error))?;
        let response = self.forward(request).await?;
        Ok(parse_warnings(response.headers()))
    }

    /// Applies a strategic merge patch, which only built-in kinds accept.
    pub async fn patch(&self, path: &str, patch: &Value) -> ApiResult<Reply> {
        self.send(Method::PATCH, path, STRATEGIC_MERGE_PATCH, Some(patch))
            .await
    }

    /// Applies a JSON merge patch.
    pub async fn merge_patch(&self, path: &str, patch: &Value) -> ApiResult<Reply> {
        self.send(Method::PATCH, path, MERGE_PATCH, Some(patch))
            .await
    }

    /// Deletes what is at `path`. `options` is a `DeleteOptions` object.
    pub async fn delete(&self, path: &str, options: &Value) -> ApiResult<Reply> {
        self.send(Method::DELETE, path, JSON, Some(options)).await
    }

    /// Sends a request that was built elsewhere, and returns the response whatever its status.
    pub async fn forward(&self, request: Request<Body>) -> ApiResult<Response<Body>> {
        let path = request.uri().to_string();
        self.client
            .send(self.with_impersonation(request))
            .await
            .map_err(|error| ApiError::broken(&path, &error))
    }

    /// Starts a watch, and returns its lines, each of which is one event. It impersonates nobody.
    pub async fn watch(
        &self,
        path: &str,
    ) -> ApiResult<impl Stream<Item = io::Result<String>> + use<>> {
        let started = Instant::now();
        loop {
            let request = Request::get(path)
                .body(vec![])
                .map_err(|error| ApiError::broken(path, &error))?;
            match self.client.request_stream(request).await {
                Ok(stream) => return Ok(stream.lines()),
                Err(error) if is_cache_filling(&error.to_string(), started) => {
                    sleep(RETRY_INTERVAL).await
                }
                Err(error) => return Err(ApiError::broken(path, &error)),
            }
        }
    }

    fn is_exempt(&self) -> bool {
        self.user == Some(EXEMPT_USER)
    }

    fn with_impersonation(&self, mut request: Request<Body>) -> Request<Body> {
        let headers = request.headers_mut();
        if let Some(user) = self.user {
            headers.insert("impersonate-user", HeaderValue::from_static(user));
        }
        if self.is_exempt() {
            let group = HeaderValue::from_static("system:masters");
            headers.insert("impersonate-group", group);
        }
        request
    }

    /// Sends a request, and repeats it for a while if admission denies it to the exempt user, or if
    /// the server's cache is not ready for it.
    ///
    /// A new webhook or policy gets its exemption only just after it is stored, so it can deny an
    /// exempt write in between.
    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> ApiResult<Reply> {
        let started = Instant::now();
        loop {
            let result = self
                .send_once(method.clone(), path, content_type, body)
                .await;
            let is_denied = result
                .as_ref()
                .is_err_and(|error| error.refusal().is_some_and(is_admission_denial));
            let awaits_exemption =
                self.is_exempt() && is_denied && started.elapsed() < EXEMPTION_TIMEOUT;
            let awaits_cache = matches!(&result, Err(ApiError::Status { code: 429, message, .. }) if is_cache_filling(message, started));
            if !awaits_exemption && !awaits_cache {
                return result;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Sends a request with a timeout, and turns any status other than success into an error.
    async fn send_once(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> ApiResult<Reply> {
        let request = format!("{method} {path}");
        let round_trip = self.round_trip(method, path, content_type, body);
        let (head, body) = match timeout(REQUEST_TIMEOUT, round_trip).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Err(ApiError::broken(&request, &error)),
            Err(elapsed) => return Err(ApiError::broken(&request, &elapsed)),
        };

        if !head.status.is_success() {
            return Err(ApiError::Status {
                request,
                code: head.status.as_u16(),
                message: parse_error_message(&body),
            });
        }
        Ok(Reply {
            request,
            body,
            warnings: parse_warnings(&head.headers),
        })
    }

    /// Builds and sends a request, and reads the whole response.
    async fn round_trip(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<(Parts, Vec<u8>), kube::Error> {
        let request_body = body.map(Value::to_string).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::CONTENT_TYPE, content_type)
            .body(Body::from(request_body.into_bytes()))
            .map_err(kube::Error::HttpError)?;

        let response = self.client.send(self.with_impersonation(request)).await?;
        let (head, response_body) = response.into_parts();
        let bytes = response_body.collect().await?.to_bytes();
        Ok((head, Vec::from(bytes)))
    }
}

/// Whether a request that was first sent at `started` should wait for the server's cache.
fn is_cache_filling(message: &str, started: Instant) -> bool {
    message.contains(CACHE_NOT_READY) && started.elapsed() < REQUEST_TIMEOUT
}

/// Returns the message of a `Status` object, or the whole body if it has no message.
fn parse_error_message(body: &[u8]) -> String {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    match status["message"].as_str() {
        Some(message) => message.into(),
        None => String::from_utf8_lossy(body).into(),
    }
}

fn parse_warnings(headers: &HeaderMap) -> Vec<String> {
    let warnings = headers.get_all(header::WARNING);
    warnings.iter().map(parse_warning).collect()
}

/// Returns the text of a `Warning` header, which has the form `299 - "text"`.
fn parse_warning(header: &HeaderValue) -> String {
    let header = String::from_utf8_lossy(header.as_bytes());
    let quoted = header.trim_start_matches("299 - ");
    serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into())
}

/// Chooses the TLS implementation, unless the program that embeds Landfall has chosen one.
pub fn install_tls() {
    let _already_chosen = tls_provider().install_default();
}

/// Returns the TLS implementation that Landfall uses.
#[allow(
    deprecated,
    reason = "ring builds far quicker than the alternative, and kube and rcgen default to it"
)]
pub fn tls_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde_json::json;

    use super::*;

    /// A server that answers two requests with 429 and `message`, and the others with an empty map.
    fn busy_server(message: &'static str) -> Api {
        let requests = AtomicUsize::new(0);
        let service = tower::service_fn(move |_: Request<Body>| {
            let status =
                json!({"kind": "Status", "status": "Failure", "code": 429, "message": message});
            let is_busy = requests.fetch_add(1, Ordering::Relaxed) < 2;
            let (code, body) = if is_busy {
                (429, status)
            } else {
                (200, json!({}))
            };
            let response = Response::builder()
                .status(code)
                .body(Body::from(body.to_string().into_bytes()));
            async { Ok::<_, Infallible>(response.unwrap()) }
        });
        kube::Client::new(service, "default").into()
    }

    #[tokio::test]
    async fn a_read_waits_for_the_servers_cache_and_for_nothing_else() {
        assert!(busy_server(CACHE_NOT_READY).read("/a").await.is_ok());
        assert!(busy_server(CACHE_NOT_READY).watch("/a").await.is_ok());
        assert!(busy_server("a disruption budget").read("/a").await.is_err());
    }
}
