//! Connects to a cluster that the user named, with the credentials and proxies that kubectl would use.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::api::{Api, ApiError};
use crate::util::error::{CommandError, Error, with_causes};
use crate::util::yaml::Problem;

/// A client, and the name of its context.
pub async fn connect(
    kubeconfig: Option<&Path>,
    context: Option<String>,
) -> Result<(Api, String), CommandError> {
    let unusable = |cause: String| {
        CommandError::Broken(Error::new(format!(
            "there is no cluster to read: {cause}. Name one with --kubeconfig and --context, or a file with --from"
        )))
    };
    let file = kubeconfig
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        .map_err(|error| unusable(error.to_string()))?;
    let name = context
        .or(file.current_context.clone())
        .filter(|name| !name.is_empty())
        .ok_or_else(|| unusable("the kubeconfig has no current context".into()))?;
    absence(&file, &name).map_or(Ok(()), |problem| Err(CommandError::BadInput(vec![problem])))?;
    let api = client(file, &name)
        .await
        .map_err(|cause| broken(&name, &cause))?;
    api.read("/api/v1/nodes?limit=1")
        .await
        .map_err(|error| broken(&name, &cause("Node", &error)))?;
    Ok((api, name))
}

/// A kubeconfig that can't be read is a fault, which connecting reports.
pub fn unknown_context(kubeconfig: Option<&Path>, name: &str) -> Option<Problem> {
    absence(
        &kubeconfig
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
            .ok()?,
        name,
    )
}

fn absence(file: &Kubeconfig, name: &str) -> Option<Problem> {
    let known = || file.contexts.iter().map(|known| &known.name);
    let problem = || {
        Problem::new(format!(
            "the kubeconfig has no context {name}; it has: {}",
            crate::util::text::abbreviated_list(known())
        ))
    };
    known().all(|known| known != name).then(problem)
}

pub fn broken(context: &str, cause: &str) -> CommandError {
    CommandError::Broken(Error::new(format!("the context {context}: {cause}")))
}

async fn client(file: Kubeconfig, context: &str) -> Result<Api, String> {
    crate::cluster::client::api::install_tls();
    let cluster = file
        .contexts
        .iter()
        .find(|known| known.name == context)
        .and_then(|known| known.context.as_ref())
        .map(|context| &context.cluster);
    let names_a_proxy = file
        .clusters
        .iter()
        .filter(|known| Some(&known.name) == cluster)
        .any(|known| {
            known
                .cluster
                .as_ref()
                .is_some_and(|own| own.proxy_url.is_some())
        });
    let options = KubeConfigOptions {
        context: Some(context.into()),
        ..KubeConfigOptions::default()
    };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| error.to_string())?;
    // kubectl spares loopback and what NO_PROXY names, and kube does not.
    let is_loopback = matches!(
        config.cluster_url.host(),
        Some("localhost" | "127.0.0.1" | "[::1]")
    );
    if !names_a_proxy
        && (is_loopback
            || hyper_util::client::proxy::matcher::Matcher::from_env()
                .intercept(&config.cluster_url)
                .is_none())
    {
        config.proxy_url = None;
    }
    config.connect_timeout = Some(std::time::Duration::from_secs(15));
    kube::Client::try_from(config)
        .map(Api::from)
        .map_err(|error| match error {
            // Its own message would quote the plugin's output and environment, which hold credentials.
            kube::Error::Auth(kube::client::AuthError::AuthExecRun { .. }) => {
                "its credential plugin failed; run kubectl to see why".into()
            }
            error => with_causes(&error),
        })
}

pub fn cause(kind: &str, error: &ApiError) -> String {
    match error {
        ApiError::Status { code: 401, .. } => {
            "the API server does not accept the credential (Unauthorized); it may have expired"
                .into()
        }
        ApiError::Status {
            code: 403, message, ..
        } => format!("listing {kind}s is forbidden: {message}"),
        ApiError::Broken { cause, .. } => {
            format!("the cluster is unreachable, or its answer is unusable: {cause}")
        }
        other => other.to_string(),
    }
}
