//! The `apply` step. It creates new objects directly, and has kubectl merge into existing ones.
//!
//! Objects go in [tiers](Tier), whatever their order in the files. A refused object does not stop
//! the others, so one run shows every refusal.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::add_ons::assumed_crds;
use super::error::fail_if_any;
use super::objects::manifests;
use super::objects::manifests::Located;
use super::objects::prepare::{Tier, with_last_applied, without_server_fields};
use super::objects::{crds, namespaces};
use super::{StepContext, StepError, StepResult};
use crate::cluster::client::api::if_found;
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Kind;
use crate::k8s::paths::escape_segment;
use crate::model::judge::Finding;
use crate::model::observation::{PrunedField, Workload};
use crate::model::plan::{Manifests, Reason};
use crate::util::error::{Context, Result};
use crate::util::process;

/// The unknown fields that the API server dropped, for the `valuesConsumed` check.
#[derive(Default)]
pub struct PrunedFields(BTreeMap<String, Vec<PrunedField>>);

impl PrunedFields {
    /// Records the fields dropped from an object, forgetting those of its earlier versions.
    pub fn set(&mut self, object: String, fields: Vec<PrunedField>) {
        self.0.insert(object, fields);
    }

    pub fn all(&self) -> Vec<PrunedField> {
        self.0.values().flatten().cloned().collect()
    }
}

/// What the API server made of one object.
enum Response {
    Stored { warnings: Vec<String> },
    Refused(String),
}

pub async fn run(
    context: &mut StepContext<'_>,
    pruned: &mut PrunedFields,
    manifests: &Manifests,
) -> StepResult {
    // The first tier is always there, because the step's own namespace is created with it.
    let mut tiers: BTreeMap<Tier, Vec<Arc<Manifest>>> =
        BTreeMap::from([(Tier::Namespaces, Vec::new())]);
    for object in manifests::gather(context, manifests).await? {
        tiers
            .entry(Tier::for_object(&object))
            .or_default()
            .push(object);
    }

    let namespace = manifests.namespace.as_deref();
    let mut findings = Vec::new();
    for (&tier, objects) in &tiers {
        let mut applied = Vec::new();
        for object in objects {
            // A bare pod is refused for good if what it needs is not ready, and a webhook may stop
            // pods that are still on their way.
            let is_first_bare_pod = object.workload_kind() == Some(Kind::Pod) && applied.is_empty();
            if tier == Tier::Webhooks || is_first_bare_pod {
                context.wait_for_earlier_changes().await;
            }
            match apply_object(context, pruned, object, namespace).await {
                Ok(located) => applied.push(located),
                Err(error) => error.collect_into(&mut findings)?,
            }
            if tier == Tier::Workloads {
                context.mark_changed();
            }
        }

        for object in &applied {
            wait_until_in_force(context, object).await?;
        }
        if tier == Tier::Namespaces
            && !manifests.requires_namespace
            && let Some(namespace) = namespace
            && let Err(error) = namespaces::ensure(context, namespace).await
        {
            error.collect_into(&mut findings)?;
        }
        let is_cluster_role = |object: &Located| object.manifest.kind() == "ClusterRole";
        if applied.iter().any(is_cluster_role) {
            context.wait_for_role_aggregation().await?;
        }
        if tier == Tier::Policies {
            let loading = context.cluster.wait_for_policies();
            context
                .within("the API server to load the admission policies", loading)
                .await?;
        }
    }
    fail_if_any(findings)
}

async fn apply_object<'m>(
    context: &mut StepContext<'_>,
    pruned: &mut PrunedFields,
    manifest: &'m Manifest,
    default_namespace: Option<&'m str>,
) -> StepResult<Located<'m>> {
    let mut located = manifests::locate(context, manifest, default_namespace).await?;
    if located.is_none()
        && assumed_crds::assume(context, manifest.api_version(), manifest.kind()).await?
    {
        located = manifests::locate(context, manifest, default_namespace).await?;
    }
    let Some(object) = located else {
        let cause = format!(
            "the cluster has no kind {} in {}; is its CustomResourceDefinition applied?",
            manifest.kind(),
            manifest.api_version()
        );
        return Err(rejection(manifest, default_namespace, &cause));
    };

    let warnings = match send(context, &object).await? {
        Response::Stored { warnings } => warnings,
        Response::Refused(cause) => {
            pruned.set(object.path(), Vec::new());
            return Err(rejection(manifest, default_namespace, &cause));
        }
    };
    if context.case.diff.is_some() {
        context
            .applied
            .add(&object, context.part.clone().map(|(name, _)| name));
    }
    let fields = warnings
        .iter()
        .filter_map(|warning| PrunedField::from_warning(manifest, object.namespace, warning));
    pruned.set(object.path(), fields.collect());
    for warning in warnings {
        context.record.warnings.push(format!(
            "{}: {}: {warning}",
            manifest.origin,
            manifest.title()
        ));
    }
    Ok(object)
}

/// Creates the object, or updates it if it exists.
async fn send(context: &StepContext<'_>, object: &Located<'_>) -> Result<Response> {
    let mut body = without_server_fields(object.manifest);
    if object.resource.namespaced {
        body["metadata"]["namespace"] = object.namespace.into();
    }
    drop_missing_owners(context, &mut body, object.namespace).await?;
    let annotated = with_last_applied(&body);

    let api = context.api();
    let collection = object.resource.collection_path(object.namespace);
    let path = format!("{collection}?fieldValidation=Warn&fieldManager=kubectl-client-side-apply");
    let error = match api.create(&path, annotated.as_ref().unwrap_or(&body)).await {
        Ok(reply) => {
            return Ok(Response::Stored {
                warnings: reply.warnings,
            });
        }
        Err(error) => error,
    };
    let Some(refusal) = error.refusal() else {
        return Err(error.into());
    };
    // Most objects are the same on both sides of a diff, and kubectl is slow to find that out.
    if error.is_conflict()
        && context.applied_before.has_same(object)
        && !context.applied.has_key(object)
    {
        return Ok(Response::Stored {
            warnings: Vec::new(),
        });
    }
    // A quota or a policy can refuse a creation before the server sees that the object exists.
    if error.is_conflict() || api.read(&object.path()).await.is_ok() {
        return kubectl_apply(context, &body, annotated.is_none()).await;
    }
    Ok(Response::Refused(refusal.into()))
}

/// Updates an object with kubectl's own three-way merge.
async fn kubectl_apply(
    context: &StepContext<'_>,
    body: &Value,
    is_too_large_to_annotate: bool,
) -> Result<Response> {
    let mut arguments = vec![
        "apply",
        "--validate=warn",
        "--request-timeout=45s",
        "--filename=-",
    ];
    if is_too_large_to_annotate {
        arguments.extend(["--server-side", "--force-conflicts"]);
    }
    let kubectl = duct::cmd(context.cluster.tools.path("kubectl"), arguments)
        .stdin_bytes(body.to_string())
        .full_env(context.cluster.environment()?);
    let output = process::output(kubectl).await.context("running kubectl")?;
    let stderr = String::from_utf8_lossy(&output.stderr);

    if output.status.success() {
        let warnings = stderr
            .lines()
            .filter_map(|line| line.strip_prefix("Warning: "))
            .filter(|warning| !warning.contains("last-applied-configuration"))
            .map(String::from)
            .collect();
        return Ok(Response::Stored { warnings });
    }
    // Only a server that still answers can have refused.
    context.api().read("/livez").await?;
    // kubectl quotes the whole patch before the cause.
    let cause = stderr
        .rsplit_once("\"STDIN\": ")
        .map_or(&*stderr, |(_, cause)| cause);
    Ok(Response::Refused(cause.trim().into()))
}

/// Removes references to owners in another cluster, over which the garbage collector would delete
/// the object.
async fn drop_missing_owners(
    context: &StepContext<'_>,
    body: &mut Value,
    namespace: &str,
) -> Result<()> {
    let Some(owners) = body
        .pointer_mut("/metadata/ownerReferences")
        .and_then(Value::as_array_mut)
    else {
        return Ok(());
    };
    let api = context.api();
    for owner in std::mem::take(owners) {
        let field = |name: &str| owner[name].as_str().unwrap_or_default();
        let Some(resource) = context
            .discovery
            .find(api, field("apiVersion"), field("kind"))
            .await?
        else {
            continue;
        };
        let path = format!(
            "{}/{}",
            resource.collection_path(namespace),
            escape_segment(field("name"))
        );
        let found: Option<Value> = if_found(api.get(&path).await)?;
        if found.is_some_and(|found| found["metadata"]["uid"] == field("uid")) {
            owners.push(owner);
        }
    }
    Ok(())
}

/// Waits for the kinds that do nothing until a controller has seen them.
async fn wait_until_in_force(context: &StepContext<'_>, object: &Located<'_>) -> Result<()> {
    let api = context.api();
    let manifest = object.manifest;
    let awaited = format!("{} to come into force", manifest.title());
    match (manifest.api_version(), manifest.kind()) {
        ("v1", "Namespace") => namespaces::wait_until_usable(context, manifest.name()).await,
        ("v1", "ResourceQuota") => {
            let is_counted = |quota: Value| quota["spec"]["hard"] == quota["status"]["hard"];
            context
                .poll(&awaited, async || {
                    Ok(is_counted(api.get(&object.path()).await?))
                })
                .await
        }
        // An eviction is refused for five seconds if the budget has no status yet.
        ("policy/v1", "PodDisruptionBudget") => {
            let is_observed = |budget: Value| {
                budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
            };
            context
                .poll(&awaited, async || {
                    Ok(is_observed(api.get(&object.path()).await?))
                })
                .await
        }
        (_, "CustomResourceDefinition") => {
            context
                .poll(&awaited, async || {
                    crds::is_served(context.cluster, &object.path()).await
                })
                .await
        }
        _ => Ok(()),
    }
}

fn rejection(object: &Manifest, default_namespace: Option<&str>, cause: &str) -> StepError {
    let origin = &object.origin;
    let Some(kind) = object.workload_kind() else {
        return StepError::rejected(format!("{}: {cause} ({origin})", object.title()));
    };
    let namespace = object
        .namespace()
        .or(default_namespace)
        .unwrap_or("default");
    Finding::new(Reason::ApplyRejected, format!("{cause} ({origin})"))
        .for_workload(&Workload::format_id(namespace, kind, object.name()))
        .into()
}
