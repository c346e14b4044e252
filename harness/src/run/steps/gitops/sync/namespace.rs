//! The namespace that Argo CD creates for an Application.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::k8s::manifest::Manifest;
use crate::run::steps::objects::namespaces;
use crate::run::steps::{State, StepContext, StepResult};

/// Does what `CreateNamespace=true` does. A namespace that exists keeps the labels that others gave it.
pub async fn create(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    metadata: &Value,
    objects: &[Arc<Manifest>],
) -> StepResult {
    let name = metadata["name"].as_str().unwrap_or_default();
    if objects
        .iter()
        .any(|own| own.kind() == "Namespace" && own.name() == name)
    {
        return Ok(());
    }
    namespaces::ensure(context, name).await?;
    if metadata
        .get("labels")
        .or(metadata.get("annotations"))
        .is_none()
    {
        return Ok(());
    }

    let owner = (context.part_name().to_owned(), name.to_owned());
    let earlier = state
        .managed_namespaces
        .insert(owner, metadata.clone())
        .unwrap_or_default();
    let mut patch = json!({"labels": {}, "annotations": {}});
    for field in ["labels", "annotations"] {
        for (key, _) in [&earlier, metadata]
            .iter()
            .filter_map(|own| own[field].as_object())
            .flatten()
        {
            patch[field][key] = metadata[field][key].clone();
        }
    }
    let patched = context
        .api()
        .merge_patch(&namespaces::path_of(name), &json!({"metadata": patch}))
        .await;
    patched
        .map(drop)
        .map_err(|error| namespaces::explain_error(name, error))
}
