//! Runs a case's steps on a cluster, in order, until one fails.
//!
//! Each step is a function in its own module. The [`StepContext`] has the cluster and the record, and
//! the [`State`] has what one step leaves for later ones. [`objects`] and [`add_ons`] serve several steps.

mod add_ons;
mod apply;
mod background;
mod chainsaw;
mod context;
mod controller;
mod delete;
mod diff;
mod error;
mod expect;
mod gitops;
mod gpu_operator;
mod helm;
mod nodes;
mod objects;
mod refresh_devices;
mod script;
#[cfg(test)]
mod tests;

use std::time::Instant;

use super::record::{Record, StepStart};
use crate::cluster::Cluster;
use crate::model::judge::Failure;
use crate::model::plan::{Action, Case, Manifests, Step};
use crate::util::error::{Error, Result};
use context::StepContext;
use error::{StepError, StepResult, fail_if_any};

/// What some steps leave behind for later ones.
struct State<'a> {
    scratch: script::Scratch,
    releases: helm::Releases,
    pruned_fields: apply::PrunedFields,
    history: expect::History<'a>,
    /// The charts of the repositories that were read during the case.
    repository_files: Vec<crate::gitops::Files>,
    /// The metadata that each Application has given a namespace, by their names.
    managed_namespaces: std::collections::BTreeMap<(String, String), serde_json::Value>,
}

/// Runs the steps of `case`, and puts what they find into `record`. An error means that there is no
/// verdict. `on_wait` is told whatever is being waited for.
pub async fn run(
    case: &Case,
    cluster: &Cluster,
    record: &mut Record,
    on_wait: &dyn Fn(&str),
) -> Result<()> {
    let mut context = StepContext::new(case, cluster, record, on_wait);
    let mut state = State {
        scratch: script::Scratch::new(case),
        releases: helm::Releases::default(),
        pruned_fields: apply::PrunedFields::default(),
        history: expect::History::new(case),
        repository_files: Vec::new(),
        managed_namespaces: Default::default(),
    };

    let controllers = context.controllers.clone();
    let outcome = tokio::select! {
        outcome = run_case(&mut context, &mut state) => outcome,
        error = controllers.supervise(cluster) => Err(error),
    };
    context.record_assumed_configs();
    context.record.assumptions.extend(cluster.assumptions());
    controller::real_webhooks::warn(&mut context).await;
    controller::conclude(&mut context, outcome).await
}

async fn run_case(context: &mut StepContext<'_>, state: &mut State<'_>) -> Result<()> {
    apply_profile_objects(context, state).await?;
    match &context.case.diff {
        Some(plan) => diff::run(context, state, plan).await?,
        None => run_steps(context, state, &context.case.steps).await?,
    }
    // The verdict stands without the names.
    if let Err(error) = helm::name_deciding_values(context, &state.releases).await {
        context.record.warn(format!(
            "the Helm values behind the findings were not found: {error}"
        ));
    }
    Ok(())
}

/// Runs steps until one fails.
async fn run_steps(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    steps: &[Step],
) -> Result<()> {
    for Step { action, location } in steps {
        if !context.record.failures.is_empty() {
            break;
        }
        let step = action.keyword();
        tracing::debug!(step, location, "step begins");
        context.record.timeline.push(StepStart {
            step,
            name: None,
            location: location.clone(),
            began: Instant::now(),
        });
        context.report_waiting(&format!("the {step} step at {location}"));

        match run_action(context, state, action).await {
            // A Chainsaw Test's errors already name their line in the Test.
            Err(StepError::Broken(error)) if matches!(action, Action::Chainsaw(_)) => {
                return Err(error);
            }
            outcome => record_outcome(context, step, location, outcome)?,
        }
    }
    Ok(())
}

/// Records a step's findings, or returns its error with its location.
fn record_outcome(
    context: &mut StepContext<'_>,
    step: &'static str,
    location: &str,
    outcome: StepResult,
) -> Result<()> {
    match outcome {
        Ok(()) => {}
        Err(StepError::Failed(findings)) => context
            .record
            .failures
            .push(Failure::for_step(step, location, findings)),
        Err(StepError::Broken(error)) => {
            return Err(Error {
                message: format!("{location}: {error}"),
                ..error
            });
        }
    }
    Ok(())
}

/// Applies what the provider would have installed, such as its own device plugin.
async fn apply_profile_objects(context: &mut StepContext<'_>, state: &mut State<'_>) -> Result<()> {
    let manifests = Manifests {
        objects: context.case.cluster.profile.objects.clone(),
        ..Manifests::default()
    };
    match apply::run(context, &mut state.pruned_fields, &manifests).await {
        Ok(()) => Ok(()),
        Err(StepError::Failed(findings)) => Err(Error::new(format!(
            "an object of the profile was refused: {}",
            findings[0].message()
        ))),
        Err(StepError::Broken(error)) => Err(error),
    }
}

/// Runs an action after the effects of earlier ones, so that their order is the same on every run.
async fn run_action(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    action: &Action,
) -> StepResult {
    if matches!(action, Action::Expect { .. }) {
        dispatch(context, state, action).await?;
        return fail_if_any(context.controllers.find_obstacles());
    }
    context.wait_for_earlier_changes().await;
    dispatch(context, state, action).await?;
    context.mark_changed();
    Ok(())
}

async fn dispatch(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    action: &Action,
) -> StepResult {
    let State {
        scratch,
        releases,
        pruned_fields,
        history,
        ..
    } = state;
    match action {
        Action::Apply(manifests) => apply::run(context, pruned_fields, manifests).await,
        Action::TryApply(manifests) => match apply::run(context, pruned_fields, manifests).await {
            // A later action applies the refused objects again.
            Err(StepError::Failed(_)) => Ok(()),
            outcome => outcome,
        },
        Action::Background(manifests) => background::run(context, manifests).await,
        Action::Helm(plan) => {
            helm::run(context, releases, history, plan).await?;
            Ok(gpu_operator::follow_chart_version(context, releases).await?)
        }
        Action::Bundle(actions) => run_bundle(context, state, actions).await,
        Action::GitOps(plan) => gitops::run(context, state, plan).await,
        Action::Sync(plan) => {
            gitops::sync::run(context, state, plan).await?;
            Ok(gpu_operator::follow_chart_version(context, &state.releases).await?)
        }
        Action::GpuOperator(plan) => {
            gpu_operator::run(context, releases, pruned_fields, plan).await
        }
        Action::Controller(plan) => controller::run(context, scratch, plan).await,
        Action::AddNodes(groups) => Ok(nodes::add(context, groups).await?),
        Action::EditNodes(edit) => nodes::edit(context, edit).await,
        Action::Delete(deletion) => delete::run(context, history, deletion).await,
        Action::RefreshDevices(workloads) => refresh_devices::run(context, workloads).await,
        Action::Run { script, folder } => script::run(context, scratch, script, folder).await,
        Action::Chainsaw(tests) => {
            let is_last_step = context
                .case
                .steps
                .last()
                .is_some_and(|last| std::ptr::eq(&last.action, action));
            Ok(chainsaw::run(context, scratch, tests, is_last_step).await?)
        }
        Action::Expect { checks, waits } => {
            expect::run(context, history, releases, pruned_fields, checks, *waits).await
        }
    }
}

async fn run_bundle(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    actions: &[Action],
) -> StepResult {
    for action in actions {
        Box::pin(run_action(context, state, action)).await?;
    }
    Ok(())
}
