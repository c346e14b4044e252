//! Connects to a cluster that the user named, with the credentials and proxies that kubectl would
//! use. Its errors must never quote a credential.

use std::path::Path;
use std::time::Duration;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::api::{Api, ApiError, install_tls};
use crate::util::error::{CommandError, Error, with_causes};
use crate::util::text::abbreviated_list;
use crate::util::yaml::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Makes a client and checks that it can list nodes. Returns it with the name of its context.
///
/// `None` means the kubeconfig or context that kubectl would use.
pub async fn connect(
    kubeconfig: Option<&Path>,
    context: Option<String>,
) -> Result<(Api, String), CommandError> {
    let file = read_kubeconfig(kubeconfig).map_err(|cause| no_cluster_error(&cause))?;

    let context = context.or(file.current_context.clone()).unwrap_or_default();
    if context.is_empty() {
        return Err(no_cluster_error("the kubeconfig has no current context"));
    }
    if let Some(problem) = missing_context_problem(&file, &context) {
        return Err(CommandError::BadInput(vec![problem]));
    }

    let api = build_client(file, &context)
        .await
        .map_err(|cause| context_error(&context, &cause))?;
    api.read("/api/v1/nodes?limit=1")
        .await
        .map_err(|error| list_error(&context, "Node", &error))?;
    Ok((api, context))
}

/// Returns a problem if the kubeconfig has no context of this name. A kubeconfig that can't be read
/// gives none, because that is not bad input but an error, which [`connect`] reports.
pub fn find_unknown_context(kubeconfig: Option<&Path>, name: &str) -> Option<Problem> {
    let file = read_kubeconfig(kubeconfig).ok()?;
    missing_context_problem(&file, name)
}

/// Explains why the objects of a kind could not be listed in a context.
pub fn list_error(context: &str, kind: &str, error: &ApiError) -> CommandError {
    let cause = match error {
        ApiError::Status { code: 401, .. } => {
            "the API server does not accept the credential (Unauthorized); it may have expired"
                .to_owned()
        }
        ApiError::Status {
            code: 403, message, ..
        } => format!("listing {kind}s is forbidden: {message}"),
        ApiError::Broken { cause, .. } => {
            format!("the cluster is unreachable, or its answer is unusable: {cause}")
        }
        other => other.to_string(),
    };
    context_error(context, &cause)
}

fn context_error(context: &str, cause: &str) -> CommandError {
    CommandError::Broken(Error::new(format!("the context {context}: {cause}")))
}

fn no_cluster_error(cause: &str) -> CommandError {
    CommandError::Broken(Error::new(format!(
        "there is no cluster to read: {cause}. Name one with --kubeconfig and --context, or a file \
         with --from"
    )))
}

fn read_kubeconfig(path: Option<&Path>) -> Result<Kubeconfig, String> {
    let file = match path {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    file.map_err(|error| error.to_string())
}

fn missing_context_problem(file: &Kubeconfig, name: &str) -> Option<Problem> {
    if file.contexts.iter().any(|context| context.name == name) {
        return None;
    }
    let known = abbreviated_list(file.contexts.iter().map(|context| &context.name));
    Some(Problem::new(format!(
        "the kubeconfig has no context {name}; it has: {known}"
    )))
}

async fn build_client(file: Kubeconfig, context: &str) -> Result<Api, String> {
    install_tls();
    let has_explicit_proxy = sets_proxy_url(&file, context);
    let options = KubeConfigOptions {
        context: Some(context.into()),
        ..KubeConfigOptions::default()
    };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| error.to_string())?;

    if !has_explicit_proxy && bypasses_environment_proxy(&config.cluster_url) {
        config.proxy_url = None;
    }
    config.connect_timeout = Some(CONNECT_TIMEOUT);

    match kube::Client::try_from(config) {
        Ok(client) => Ok(Api::from(client)),
        // kube's message would quote the plugin's output and environment, which hold credentials.
        Err(kube::Error::Auth(AuthError::AuthExecRun { .. })) => {
            Err("its credential plugin failed; run kubectl to see why".into())
        }
        Err(error) => Err(with_causes(&error)),
    }
}

/// Whether the kubeconfig sets `proxy-url` for the cluster of this context.
fn sets_proxy_url(file: &Kubeconfig, context_name: &str) -> bool {
    let entry = file
        .contexts
        .iter()
        .find(|entry| entry.name == context_name);
    let Some(context) = entry.and_then(|entry| entry.context.as_ref()) else {
        return false;
    };
    file.clusters
        .iter()
        .filter(|entry| entry.name == context.cluster)
        .filter_map(|entry| entry.cluster.as_ref())
        .any(|cluster| cluster.proxy_url.is_some())
}

/// Whether kubectl would reach this server without the proxy that the environment sets. It does so
/// for loopback and for what `NO_PROXY` names, and kube does not.
fn bypasses_environment_proxy(server: &Uri) -> bool {
    let is_loopback = matches!(server.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    is_loopback || Matcher::from_env().intercept(server).is_none()
}
