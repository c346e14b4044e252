//! What kubectl would apply, and Argo CD or Flux would not.

use std::sync::Arc;

use crate::gitops;
use crate::k8s::argo;
use crate::k8s::manifest::Manifest;
use crate::model::judge::Finding;
use crate::model::plan::{Reason, SyncPlan};
use crate::run::steps::error::fail_if_any;
use crate::run::steps::objects::manifests;
use crate::run::steps::{StepContext, StepResult};
use crate::util::error::Error;

/// A chart may render Applications only once it sees a cluster, when it is too late to follow them.
pub fn refuse_what_is_not_followed(objects: &[Arc<Manifest>]) -> Result<(), Error> {
    match objects
        .iter()
        .find(|own| gitops::is_unit(own.api_version(), own.kind()))
    {
        Some(object) => Err(Error::new(format!(
            "{} renders {} only with a cluster, so Landfall can't install what that declares",
            object.origin,
            object.title()
        ))),
        None => Ok(()),
    }
}

/// kubectl would put such an object in `default`, and neither Argo CD nor Flux does.
pub async fn refuse_objects_without_namespace(
    context: &StepContext<'_>,
    plan: &SyncPlan,
    wave: &[Arc<Manifest>],
) -> StepResult {
    let field = if plan.has_waves {
        "destination.namespace"
    } else {
        "targetNamespace"
    };
    let part = context.part_name();
    let mut findings = Vec::new();
    for object in wave.iter().filter(|own| own.namespace().is_none()) {
        if manifests::locate(context, object, None)
            .await?
            .is_some_and(|own| own.resource.namespaced)
        {
            let cause = format!(
                "{part}: {} has no namespace ({})",
                object.title(),
                object.origin
            );
            findings.push(
                Finding::new(Reason::ApplyRejected, cause)
                    .with_fix(format!("Give it one, or set {field}.")),
            );
        }
    }
    fail_if_any(findings)
}

pub fn refuse_large_objects(context: &StepContext<'_>, wave: &[Arc<Manifest>]) -> StepResult {
    let part = context.part_name();
    let explain = |object: &Arc<Manifest>| {
        let cause = format!(
            "{part}: {} is too large for the annotation that Argo CD copies it into",
            object.title()
        );
        Finding::new(Reason::ApplyRejected, cause)
            .with_fix("Add ServerSideApply=true to the Application's syncOptions.")
    };
    fail_if_any(
        wave.iter()
            .filter(|own| argo::is_too_large_to_annotate(own))
            .map(explain)
            .collect(),
    )
}
