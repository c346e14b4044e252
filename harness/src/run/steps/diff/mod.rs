//! Runs a case of `landfall diff`: installs one side, upgrades to the other, and compares.

mod removal;
mod rollouts;

use std::collections::BTreeMap;
use std::mem;

pub use removal::Applied;
use removal::{prune, uninstall_removed};

use super::{State, StepContext, record_outcome, run_steps};
use crate::cluster::watch::find_replacement_refusals;
use crate::model::diff;
use crate::model::diff::changes::Changes;
use crate::model::diff::rollouts::MAX_PACED_NODES;
use crate::model::judge::Failure;
use crate::model::observation::Observation;
use crate::model::plan::DiffPlan;
use crate::util::error::{Error, Result};

const STEP: &str = "diff";
/// What each side is judged by.
const CHECKS: [&str; 2] = ["noLikelyMistake", "valuesConsumed"];

pub async fn run(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    plan: &DiffPlan,
) -> Result<()> {
    let cache = &context.cluster.cache;
    cache.edit_inventory(|inventory| inventory.shortens_rollouts = true);
    tokio::select! {
        outcome = run_sides(context, state, plan) => outcome,
        Err(error) = rollouts::shorten(cache) => Err(error),
    }
}

async fn run_sides(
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
    let earlier_refusals = find_replacement_refusals(context.api(), &before).await?;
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
    let mut refusals =
        find_replacement_refusals(context.api(), &context.record.observation).await?;
    refusals.retain(|id, _| !earlier_refusals.contains_key(id));
    compare(context, &before, &earlier_failures, &refusals);
    if context.record.failures.is_empty() {
        let outcome = rollouts::judge_deferred(context).await;
        record_outcome(context, STEP, location, outcome)?;
    }
    Ok(())
}

/// Whether a step failed, and not a check.
fn is_of_step(failure: &Failure) -> bool {
    !CHECKS.contains(&failure.check)
}

/// Fails if a step before the change has failed. Compared with a partial install, a change that
/// fails in the same way would look harmless.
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

fn compare(
    context: &mut StepContext<'_>,
    before: &Observation,
    earlier_failures: &[Failure],
    refusals: &BTreeMap<String, String>,
) {
    let record = &mut *context.record;
    let after = &record.observation;
    let mut changes = Changes::between(before, after);
    // A step that fails has stopped the change halfway, however old its cause is.
    let failed_steps: Vec<Failure> = record
        .failures
        .extract_if(.., |own| is_of_step(own))
        .collect();
    changes.earlier_findings =
        diff::remove_earlier_findings(&mut record.failures, before, earlier_failures);
    record.failures.splice(..0, failed_steps);

    let findings = diff::find_regressions(before, after, refusals, &record.failures);
    let lost_software = diff::describe_lost_software(before, after);
    if !findings.is_empty() {
        record
            .failures
            .push(Failure::for_step(STEP, &context.case.location, findings));
    }
    if record.failures.is_empty() {
        record.assumptions.extend(lost_software);
    }
    let mut workloads = changes.workloads.values();
    if workloads.any(|own| own.restarted.len() + own.lost.len() > MAX_PACED_NODES) {
        record.assume("a rollout that has begun well reaches every node; Landfall does not wait for each in turn".to_owned());
    }
    record.changes = Some(changes);
}
