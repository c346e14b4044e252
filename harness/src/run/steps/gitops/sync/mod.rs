//! Applies objects as Argo CD or Flux's kustomize-controller would, with no Helm release.

mod namespace;
mod refusals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use refusals::{
    refuse_large_objects, refuse_objects_without_namespace, refuse_what_is_not_followed,
};

use crate::k8s::argo::{self, Phase};
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Kind;
use crate::model::judge::{self, Finding};
use crate::model::observation::Workload;
use crate::model::plan::{Manifests, Reason, SyncPlan, SyncSource};
use crate::run::steps::apply;
use crate::run::steps::error::fail_if_any;
use crate::run::steps::helm;
use crate::run::steps::objects::{manifests, namespaces};
use crate::run::steps::{State, StepContext, StepError, StepResult, delete};

pub async fn run(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    plan: &SyncPlan,
) -> StepResult {
    let mut objects: Vec<Arc<Manifest>> = Vec::new();
    for source in &plan.sources {
        let more = match source {
            SyncSource::Objects(objects) => objects.clone(),
            SyncSource::Chart(chart) => {
                helm::render_without_release(context, &mut state.releases, chart).await?
            }
            SyncSource::Inflated(chart) => {
                helm::render_without_release(context, &mut state.releases, chart).await?;
                continue;
            }
        };
        let name = |object: &Manifest| {
            (
                object.title(),
                object
                    .namespace()
                    .or(plan.namespace.as_deref())
                    .map(String::from),
            )
        };
        let names: BTreeSet<_> = more.iter().map(|object| name(object)).collect();
        objects.retain(|object| !names.contains(&name(object)));
        objects.extend(more);
    }

    refuse_what_is_not_followed(&objects)?;
    if let Some(metadata) = &plan.created_namespace {
        namespace::create(context, state, metadata, &objects).await?;
    }

    let mut waves: BTreeMap<(Phase, i64), Vec<Arc<Manifest>>> = BTreeMap::new();
    for object in &objects {
        // Argo CD moves a Namespace or a CRD ahead of the first object that needs it.
        let is_needed_first = matches!(object.kind(), "Namespace" | "CustomResourceDefinition");
        let turns = match plan.has_waves {
            true if is_needed_first && !argo::is_hook(object) => vec![(Phase::PreSync, i64::MIN)],
            true => argo::phases(object)
                .into_iter()
                .map(|phase| (phase, argo::wave(object)))
                .collect(),
            false => vec![(Phase::Sync, 0)],
        };
        for turn in turns {
            waves.entry(turn).or_default().push(object.clone());
        }
    }

    let mut used_hooks = Vec::new();
    while let Some((_, wave)) = waves.pop_first() {
        let hooks: Vec<_> = wave
            .iter()
            .filter(|object| plan.has_waves && argo::is_hook(object))
            .cloned()
            .collect();
        remove(
            context,
            plan,
            hooks.iter().filter(|hook| hook.workload_kind().is_some()),
        )
        .await?;
        apply_wave(context, state, plan, &wave).await?;
        if plan.has_waves {
            await_health(context, plan, &wave, waves.is_empty()).await?;
        }
        used_hooks.extend(hooks);
    }
    // A hook may be gone before any check looks, and what it makes is still expected.
    let with_namespace = used_hooks
        .iter()
        .map(|hook| Manifest::clone(hook))
        .collect();
    context.release_objects.extend(helm::in_namespace(
        with_namespace,
        plan.namespace.as_deref().unwrap_or("default"),
    ));
    remove(
        context,
        plan,
        used_hooks
            .iter()
            .filter(|hook| argo::is_deleted_on_success(hook)),
    )
    .await
}

async fn apply_wave(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    plan: &SyncPlan,
    wave: &[Arc<Manifest>],
) -> StepResult {
    if plan.needs_namespace && plan.namespace.is_none() {
        refuse_objects_without_namespace(context, plan, wave).await?;
    }
    if plan.is_client_side {
        refuse_large_objects(context, wave)?;
    }
    let manifests = Manifests {
        objects: wave.to_vec(),
        namespace: plan.namespace.clone(),
        requires_namespace: true,
        ..Manifests::default()
    };
    let mut outcome = apply::run(context, &mut state.pruned_fields, &manifests).await;
    if let Err(StepError::Failed(findings)) = &outcome {
        let is_recreated =
            |object: &&Arc<Manifest>| is_forced(plan, object) && is_immutable(findings, object);
        let recreated: Vec<&Arc<Manifest>> = wave.iter().filter(is_recreated).collect();
        if !recreated.is_empty() {
            remove(context, plan, recreated.into_iter()).await?;
            outcome = apply::run(context, &mut state.pruned_fields, &manifests).await;
        }
    }
    let mut findings = match outcome {
        Err(StepError::Failed(findings)) => findings,
        outcome => return outcome,
    };

    // Every object in a missing namespace is refused, for one cause.
    let advice = match plan.has_waves {
        true => {
            "Add CreateNamespace=true to the Application's syncOptions, or add its Namespace to the repository."
        }
        false => "Add its Namespace to the repository.",
    };
    for finding in &mut findings {
        let missing = finding
            .cause
            .split_once("namespaces \"")
            .and_then(|(_, rest)| rest.split_once("\" not found"));
        if let Some((name, _)) = missing {
            *finding = namespaces::explain_missing(context, name, advice);
        }
    }
    findings.dedup();
    fail_if_any(findings)
}

fn is_forced(plan: &SyncPlan, object: &Manifest) -> bool {
    plan.is_forced
        || match plan.has_waves {
            true => object
                .annotation(argo::SYNC_OPTIONS)
                .is_some_and(argo::recreates),
            false => object.annotation("kustomize.toolkit.fluxcd.io/force") == Some("enabled"),
        }
}

/// Whether the API server has refused to change a field of `object` that can't change.
fn is_immutable(findings: &[Finding], object: &Manifest) -> bool {
    let name = format!("\"{}\"", object.name());
    let mut causes = findings.iter().map(|own| &own.cause);
    causes.any(|cause| {
        [object.kind(), &name, "immutable"]
            .iter()
            .all(|word| cause.contains(word))
    })
}

/// Argo CD waits for each hook to end, and for a wave to be healthy before the next. The wait for
/// what could be cured by a node's labels or GPUs is left to the checks.
async fn await_health(
    context: &mut StepContext<'_>,
    plan: &SyncPlan,
    wave: &[Arc<Manifest>],
    is_last: bool,
) -> StepResult {
    let mut awaited = BTreeMap::new();
    for object in wave
        .iter()
        .filter(|object| argo::is_hook(object) || !is_last)
    {
        if let Some(kind) = object.workload_kind() {
            let namespace = object
                .namespace()
                .or(plan.namespace.as_deref())
                .unwrap_or("default");
            let is_hook = argo::is_hook(object) && matches!(kind, Kind::Job | Kind::Pod);
            awaited.insert(Workload::format_id(namespace, kind, object.name()), is_hook);
        }
    }
    if awaited.is_empty() {
        return Ok(());
    }

    let observation = context.settle().await?;
    let mut findings: Vec<Finding> = Vec::new();
    for workload in &observation.workloads {
        match awaited.get(&workload.id) {
            Some(true) => findings.extend(helm::why_hook_is_stuck(&observation, workload)),
            Some(false) => {
                let causes = judge::why_unplaced(&observation, workload).into_iter();
                findings.extend(causes.filter(|own| own.reason == Reason::AdmissionRefused));
            }
            None => {}
        }
    }
    for finding in &mut findings {
        finding.cause += "; Argo CD waits for it, and syncs no later wave";
    }
    if !findings.is_empty() {
        context.record.observation = observation;
    }
    fail_if_any(findings)
}

async fn remove<'m>(
    context: &mut StepContext<'_>,
    plan: &SyncPlan,
    hooks: impl Iterator<Item = &'m Arc<Manifest>>,
) -> StepResult {
    let mut paths = Vec::new();
    for hook in hooks {
        paths.extend(
            manifests::locate(context, hook, plan.namespace.as_deref())
                .await?
                .map(|located| located.path()),
        );
    }
    delete::remove_paths(context, paths).await
}
