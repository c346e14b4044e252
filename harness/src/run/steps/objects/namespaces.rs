//! Creates the namespaces that steps install into, and waits until pods can be made in them.

use serde_json::{Value, json};

use crate::cluster::client::api::{ApiError, if_found};
use crate::k8s::paths::escape_segment;
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::run::steps::{StepContext, StepError, StepResult};
use crate::util::error::Result;

pub async fn exists(context: &StepContext<'_>, name: &str) -> Result<bool> {
    Ok(if_found(context.api().read(&path_of(name)).await)?.is_some())
}

pub fn path_of(name: &str) -> String {
    format!("/api/v1/namespaces/{}", escape_segment(name))
}

/// Creates a namespace unless it exists.
pub async fn ensure(context: &StepContext<'_>, name: &str) -> StepResult {
    ensure_with(context, name, json!({})).await.map(drop)
}

/// Like [`ensure`], but gives a new namespace `metadata`. Returns whether the namespace is new.
pub async fn ensure_with(
    context: &StepContext<'_>,
    name: &str,
    mut metadata: Value,
) -> StepResult<bool> {
    let api = context.api();
    metadata["name"] = name.into();
    let created = api
        .create("/api/v1/namespaces", &json!({"metadata": metadata}))
        .await;
    let is_new = created.is_ok();
    // An account that may not create namespaces may still use one that exists.
    if let Err(error) = created
        && !error.is_conflict()
        && api.read(&path_of(name)).await.is_err()
    {
        return Err(explain_error(name, error));
    }
    wait_until_usable(context, name).await?;
    Ok(is_new)
}

/// A refusal fails the step, and any other error leaves no verdict.
pub fn explain_error(name: &str, error: ApiError) -> StepError {
    match error.refusal() {
        Some(refusal) => StepError::rejected(format!("namespace/{name}: {refusal}")),
        None => error.into(),
    }
}

/// Waits for the namespace's default ServiceAccount, without which its pods are refused.
pub async fn wait_until_usable(context: &StepContext<'_>, namespace: &str) -> Result<()> {
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/default",
        escape_segment(namespace)
    );
    let awaited =
        format!("the controller manager to give the namespace {namespace} its ServiceAccount");
    context
        .poll(&awaited, async || {
            Ok(if_found(context.api().read(&path).await)?.is_some())
        })
        .await
}

/// Explains that nothing creates a namespace that is installed into.
pub fn explain_missing(context: &StepContext<'_>, name: &str, advice: &str) -> Finding {
    let mut cause = format!("the namespace {name} does not exist, and nothing creates it");
    if let Some((part, location)) = &context.part {
        let place = if location == part {
            String::new()
        } else {
            format!(" ({location})")
        };
        cause = format!("{part}: {cause}{place}");
    }
    Finding::new(Reason::ApplyRejected, cause).with_fix(advice)
}
