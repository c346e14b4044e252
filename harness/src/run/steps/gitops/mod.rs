//! The `gitops` step: installs the parts of a repository as its controllers would.

pub mod sync;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::add_ons::assumed_crds::Assumed;
use super::objects::namespaces;
use super::{State, StepContext, StepError, StepResult, run_action};
use crate::gitops;
use crate::model::judge::Finding;
use crate::model::plan::{GitOpsPlan, Installation, Part, Reason};
use crate::util::error::{CommandError, Error};
use crate::util::text::joined;
use crate::util::yaml::Problem;

pub async fn run(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    plan: &GitOpsPlan,
) -> StepResult {
    let installation = match &plan.resolved {
        Some(resolved) => resolved.clone()?,
        None => Arc::new(resolve(context, state, plan).await?),
    };
    context
        .record
        .secrets
        .add(installation.secrets.iter().cloned());
    for assumption in &installation.assumptions {
        context.record.assume(assumption.clone());
    }
    for namespace in &installation.namespaces {
        namespaces::ensure(context, namespace).await?;
    }

    context.has_repository |= !plan.is_bundle || installation.is_reconciled;
    let usual = context.assumed_crds;
    let outcome = install_parts(context, state, &installation).await;
    context.assumed_crds = usual;
    outcome
}

/// Reads a repository that could not be read before the run.
async fn resolve(
    context: &StepContext<'_>,
    state: &mut State<'_>,
    plan: &GitOpsPlan,
) -> StepResult<Installation> {
    let case = context.case;
    let mut files = gitops::Files::new()?;
    let resolved = gitops::resolve(
        plan,
        case.is_strict,
        &context.cluster.tools.source,
        &mut files,
        &|_| {},
    )
    .await;
    state.repository_files.push(files);
    resolved.map_err(|error| match error {
        CommandError::BadInput(problems) if plan.is_generated(&case.scratch) => problems.into(),
        CommandError::BadInput(problems) => {
            Error::new(joined(problems.iter().map(Problem::one_line), "\n")).into()
        }
        CommandError::Broken(error) => error.into(),
    })
}

/// Argo CD and Flux keep trying what was refused, so a part that needs a later one's CRD or
/// namespace still gets there. A CRD is assumed only when no part is left that could bring it.
async fn install_parts(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    installation: &Installation,
) -> StepResult {
    let last_resort = if installation.is_partial {
        Assumed::Any
    } else {
        Assumed::OfAddOns
    };
    let mut waiting: Vec<&Part> = installation
        .parts
        .iter()
        .filter(|part| !part.is_suspended)
        .collect();
    context.assumed_crds = if installation.is_reconciled && waiting.len() > 1 {
        Assumed::None
    } else {
        last_resort
    };

    loop {
        let mut unfinished: BTreeSet<&String> = waiting.iter().map(|part| &part.name).collect();
        let mut refusals: Vec<Finding> = Vec::new();
        for part in &waiting {
            if part.needs.iter().any(|name| unfinished.contains(name)) {
                continue;
            }
            match install_part(context, state, part).await {
                Ok(()) => drop(unfinished.remove(&part.name)),
                Err(StepError::Failed(findings))
                    if installation.is_reconciled
                        && findings.iter().all(may_be_cured_by_another_part) =>
                {
                    refusals.extend(findings);
                }
                Err(error) => return Err(error),
            }
        }

        let has_progressed = unfinished.len() < waiting.len();
        waiting.retain(|part| unfinished.contains(&part.name));
        if waiting.is_empty() {
            return Ok(());
        } else if !has_progressed && context.assumed_crds == last_resort {
            if refusals.is_empty() {
                let names = joined(waiting.iter().map(|part| &part.name), ", ");
                return Err(StepError::rejected(format!(
                    "these wait for each other: {names}"
                )));
            }
            return Err(StepError::Failed(refusals));
        } else if !has_progressed {
            context.assumed_crds = last_resort;
        }
    }
}

fn may_be_cured_by_another_part(finding: &Finding) -> bool {
    matches!(
        finding.reason,
        Reason::ApplyRejected | Reason::AdmissionRefused | Reason::NotReady
    )
}

async fn install_part(
    context: &mut StepContext<'_>,
    state: &mut State<'_>,
    part: &Part,
) -> StepResult {
    context.record.begin_part(&part.name, Some(&part.location));
    context.part = Some((part.name.clone(), part.location.clone()));
    let install = async {
        if let Some(namespace) = &part.own_namespace {
            require_own_namespace(context, part, namespace).await?;
        }
        for action in &part.actions {
            Box::pin(run_action(context, state, action)).await?;
        }
        Ok(())
    };
    let outcome = install.await;
    context.part = None;
    outcome
}

/// `install.createNamespace` comes too late for the namespace that the HelmRelease itself is in.
async fn require_own_namespace(
    context: &mut StepContext<'_>,
    part: &Part,
    name: &str,
) -> StepResult {
    if namespaces::exists(context, name).await? {
        return Ok(());
    }
    let may_come_later = context.assumed_crds == Assumed::None;
    if may_come_later || context.case.is_strict {
        let advice =
            "Add its Namespace to the repository: Flux has to apply the HelmRelease there.";
        return Err(namespaces::explain_missing(context, name, advice).into());
    }
    context.record.assume(format!(
        "the namespace {name} exists; the path does not create it, and Flux can't apply {} without it",
        part.name
    ));
    Ok(())
}
