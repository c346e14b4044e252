//! Runs a case of `landfall diff`: installs one side, upgrades to the other, and compares.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::manifests::Located;
use super::{State, StepContext, StepResult, delete, record_outcome, run_action, run_steps};
use crate::k8s::argo;
use crate::k8s::manifest::Manifest;
use crate::model::changes::Changes;
use crate::model::judge::{self, Failure};
use crate::model::observation::Observation;
use crate::model::plan::{Action, DiffPlan, HelmPlan, Part, Step};
use crate::util::error::{Error, Result};

const STEP: &str = "diff";
/// What each side is judged by.
const CHECKS: [&str; 2] = ["noLikelyMistake", "valuesConsumed"];

/// The objects that Landfall itself has applied for one side, by kind, namespace and name.
#[derive(Default)]
pub struct Applied(BTreeMap<(String, String, String), AppliedObject>);

struct AppliedObject {
    manifest: Manifest,
    path: String,
    /// The name of the repository's part that it belongs to.
    part: Option<String>,
}

impl Applied {
    fn key(object: &Located) -> (String, String, String) {
        let manifest = object.manifest;
        let group = manifest
            .api_version()
            .rsplit_once('/')
            .unwrap_or_default()
            .0;
        let namespace = if object.resource.namespaced {
            object.namespace
        } else {
            ""
        };
        (
            format!("{}.{group}", manifest.kind()),
            namespace.into(),
            manifest.name().into(),
        )
    }

    pub fn add(&mut self, object: &Located, part: Option<String>) {
        let applied = AppliedObject {
            manifest: object.manifest.clone(),
            path: object.path(),
            part,
        };
        self.0.insert(Self::key(object), applied);
    }

    pub fn has_key(&self, object: &Located) -> bool {
        self.0.contains_key(&Self::key(object))
    }

    /// Whether applying an object again would change nothing.
    pub fn has_same(&self, object: &Located) -> bool {
        self.0
            .get(&Self::key(object))
            .is_some_and(|own| own.manifest.body == object.manifest.body)
    }
}

pub async fn run(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    plan: &DiffPlan,
) -> Result<()> {
    let steps = &context.case.steps;
    let (before_steps, after_steps) = (&steps[plan.before.clone()], &steps[plan.after.clone()]);
    run_steps(context, state, &steps[..plan.before.start]).await?;
    refuse_failed_install(context)?;
    context.applied = Applied::default();
    run_steps(context, state, before_steps).await?;
    refuse_failed_install(context)?;
    let earlier_objects = mem::take(&mut context.applied);
    run_steps(context, state, &steps[plan.before.end..plan.after.start]).await?;
    refuse_failed_install(context)?;

    let before = mem::take(&mut context.record.observation);
    let earlier_failures = mem::take(&mut context.record.failures);
    context.record.warnings.clear();
    for assumption in &plan.assumptions {
        context.record.assume(assumption.clone());
    }
    context.applied = Applied::default();
    context.applied_before = earlier_objects;
    state.releases.forget_rendered();

    let location = &context.case.location;
    let outcome = uninstall_removed(context, state, before_steps, after_steps).await;
    record_outcome(context, STEP, location, outcome)?;
    run_steps(context, state, after_steps).await?;
    if context.record.failures.is_empty() {
        let outcome = prune(context, before_steps, after_steps).await;
        record_outcome(context, STEP, location, outcome)?;
    }
    if context.record.failures.is_empty() {
        run_steps(context, state, &steps[plan.after.end..]).await?;
    }
    if context.record.failures.iter().any(is_of_step) {
        context.record.observation = context.settle().await?;
    }
    compare(context, &before, &earlier_failures);
    Ok(())
}

/// Whether a step failed, and not a check.
fn is_of_step(failure: &Failure) -> bool {
    !CHECKS.contains(&failure.check)
}

/// With half a fleet to compare with, a change that fails in the same way would look harmless.
fn refuse_failed_install(context: &StepContext<'_>) -> Result<()> {
    match context
        .record
        .failures
        .iter()
        .find(|failure| is_of_step(failure))
    {
        Some(failure) => Err(Error::new(format!(
            "the state before the change does not install, so there is nothing to compare with; `landfall try` judges the new state alone. {}",
            failure.findings[0].message()
        ))),
        None => Ok(()),
    }
}

fn compare(context: &mut StepContext<'_>, before: &Observation, earlier_failures: &[Failure]) {
    let record = &mut *context.record;
    let after = &record.observation;
    let mut changes = Changes::between(before, after);
    changes.earlier_findings =
        judge::remove_earlier_findings(&mut record.failures, earlier_failures);

    let mut findings = judge::find_stranded_workloads(before, after);
    let said: Vec<_> = record
        .failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .collect();
    let subjects: BTreeSet<_> = said
        .iter()
        .map(|own| (own.reason, &own.workload, own.node.as_ref()))
        .collect();
    findings.retain(|own| {
        [own.node.as_ref(), None]
            .iter()
            .all(|node| !subjects.contains(&(own.reason, &own.workload, *node)))
    });
    findings.extend(judge::find_lost_gpus(before, after));
    if !findings.is_empty() {
        record
            .failures
            .push(Failure::for_step(STEP, &context.case.location, findings));
    }
    record.changes = Some(changes);
}

/// Iterates over the parts of the repositories that `steps` install.
fn parts(steps: &[Step]) -> impl Iterator<Item = &Part> {
    let installations = steps.iter().filter_map(|step| match &step.action {
        Action::GitOps(plan) => plan.resolved.as_ref()?.as_ref().ok(),
        _ => None,
    });
    installations.flat_map(|installation| &installation.parts)
}

/// Returns the Helm releases of `steps`, each with its part if it has one.
fn releases(steps: &[Step]) -> Vec<(&HelmPlan, Option<&Part>)> {
    let direct = steps.iter().flat_map(|step| match &step.action {
        Action::Bundle(actions) => actions.as_slice(),
        action => std::slice::from_ref(action),
    });
    let in_parts =
        parts(steps).flat_map(|part| part.actions.iter().map(move |action| (action, Some(part))));
    let actions = direct.map(|action| (action, None)).chain(in_parts);
    let mut releases = Vec::new();
    for (action, part) in actions {
        if let Action::Helm(plan) = action {
            releases.push((plan, part));
        }
    }
    releases
}

/// Removed releases go first, so that a release under a new name can take over their objects.
async fn uninstall_removed(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    before: &[Step],
    after: &[Step],
) -> StepResult {
    let remaining = releases(after);
    for (plan, part) in releases(before).into_iter().rev() {
        if remaining.iter().any(|(own, _)| own.id() == plan.id())
            || part.is_some_and(|own| own.is_suspended)
        {
            continue;
        }
        let is_declared = |part: &Part| parts(after).any(|own| own.name == part.name);
        match part
            .filter(|own| !is_declared(own))
            .and_then(|own| own.kept_because.as_ref())
        {
            Some(cause) => context.record.warn(format!(
                "the release {} has left the repository, and stays: {cause}",
                plan.id()
            )),
            None => {
                if !part.is_some_and(|own| own.name.starts_with("HelmRelease")) {
                    context.record.assume(format!(
                        "the release {} is uninstalled, since the change removes it",
                        plan.id()
                    ));
                }
                let uninstall = Action::Helm(HelmPlan {
                    chart: None,
                    ..plan.clone()
                });
                run_action(context, state, &uninstall).await?;
            }
        }
    }
    Ok(())
}

/// Deletes the objects that only the earlier side has, unless their tool would leave them.
async fn prune(context: &mut StepContext<'_>, before: &[Step], after: &[Step]) -> StepResult {
    let mut paths = Vec::new();
    let mut removed = Vec::new();
    for (key, object) in mem::take(&mut context.applied_before).0 {
        let find = |steps| parts(steps).find(|part| Some(&part.name) == object.part.as_ref());
        let (earlier, now) = (find(before), find(after));
        if context.applied.0.contains_key(&key)
            || argo::is_hook(&object.manifest)
            || now.is_some_and(|own| own.is_suspended)
        {
            continue;
        }
        let title = object.manifest.title();
        match why_kept(&object.manifest, earlier, now) {
            Some(cause) => context.record.warn(format!(
                "{title} has left the repository, and stays: {cause}"
            )),
            None => {
                paths.push(object.path);
                removed.push(title);
            }
        }
    }
    if !paths.is_empty() {
        let removed = crate::util::text::abbreviated_list(removed);
        context
            .record
            .assume(format!("what the change removes is pruned: {removed}"));
        context.wait_for_earlier_changes().await;
        delete::remove_paths(context, paths).await?;
        context.mark_changed();
    }
    Ok(())
}

fn why_kept(object: &Manifest, earlier: Option<&Part>, now: Option<&Part>) -> Option<String> {
    let has = |key, text| object.annotation(key).is_some_and(|own| own.contains(text));
    if has(argo::SYNC_OPTIONS, "Prune=false")
        || has("kustomize.toolkit.fluxcd.io/prune", "disabled")
    {
        return Some("its annotation forbids pruning it".into());
    }
    let sync = now
        .or(earlier)?
        .actions
        .iter()
        .find_map(|action| match action {
            Action::Sync(plan) => Some(plan),
            _ => None,
        })?;
    match now {
        Some(_) => sync.kept_because.clone(),
        // Deleting an Application deletes what it has synced.
        None if sync.has_waves => None,
        None => earlier?.kept_because.clone().or(sync.kept_because.clone()),
    }
}
