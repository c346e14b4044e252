//! Creates a release's namespace so that the chart may own it, as Helm 4's `--create-namespace` does.

use serde_json::{Value, json};

use super::releases::InstalledRelease;
use crate::cluster::client::api::if_found;
use crate::model::plan::HelmPlan;
use crate::run::steps::context::StepContext;
use crate::run::steps::error::StepResult;
use crate::run::steps::objects::namespaces;
use crate::util::error::Result;

/// Creates the namespace unless it exists, and returns whether it did. A new one has the marks
/// without which Helm would refuse to take it over.
pub async fn ensure(context: &StepContext<'_>, plan: &HelmPlan) -> StepResult<bool> {
    if let Some(advice) = plan.options.namespace_advice {
        if namespaces::exists(context, &plan.namespace).await? {
            return Ok(false);
        }
        return Err(namespaces::explain_missing(context, &plan.namespace, advice).into());
    }
    let marks = ownership_marks(Some("Helm"), Some(&plan.release), Some(&plan.namespace));
    namespaces::ensure_with(context, &plan.namespace, marks).await
}

/// Takes those marks off again, unless the chart does have the namespace among its objects.
pub async fn disown_if_not_in(context: &StepContext<'_>, release: &InstalledRelease) -> Result<()> {
    let name = &release.namespace;
    let mut objects = release.objects.iter();
    if !objects.any(|object| object.kind() == "Namespace" && object.name() == name) {
        let patch = json!({"metadata": ownership_marks(None, None, None)});
        let api = &context.cluster.cache.exempt_api;
        if_found(api.merge_patch(&namespaces::path_of(name), &patch).await)?;
    }
    Ok(())
}

fn ownership_marks(manager: Option<&str>, release: Option<&str>, namespace: Option<&str>) -> Value {
    json!({
        "labels": {"app.kubernetes.io/managed-by": manager},
        "annotations": {
            "meta.helm.sh/release-name": release,
            "meta.helm.sh/release-namespace": namespace,
        },
    })
}
