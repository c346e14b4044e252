//! Adds what has become of a case's controllers to its verdict.

use std::rc::Rc;

use super::{Controller, PodController};
use crate::cluster::Cluster;
use crate::model::judge::{Failure, Finding};
use crate::model::plan::{Reason, StepKind};
use crate::run::record::Record;
use crate::run::steps::StepContext;
use crate::util::error::{Error, Result};

/// Returns the case's outcome, given that of its steps.
///
/// A controller that has exited or never became ready takes the verdict away, unless RBAC has refused
/// it something. That refusal is then the failure.
pub async fn conclude(context: &mut StepContext<'_>, outcome: Result<()>) -> Result<()> {
    let controllers = context.controllers.list();
    let broken = find_broken(&controllers, context.cluster, &outcome).await;
    let record = &mut *context.record;
    if context.controllers.0.has_given_up_on_images.get() {
        record.assume(
            "the real images have done their work, although the cluster kept changing".into(),
        );
    }
    warn_of_refusals(record, &controllers);

    let has_failed = match broken {
        Some((controller, error)) if find_forbidden(controller).is_empty() => return Err(error),
        Some((_, error)) => {
            record.failures.clear();
            record.warn(error.message);
            true
        }
        None => {
            outcome?;
            let mut findings = record.failures.iter().flat_map(|own| &own.findings);
            findings.any(|own| own.reason != Reason::Unmodelled)
        }
    };
    if !has_failed {
        return Ok(());
    }
    for controller in controllers.iter().rev() {
        let findings = find_forbidden(controller);
        if !findings.is_empty() {
            let step = StepKind::Controller.keyword();
            record
                .failures
                .insert(0, Failure::for_step(step, &controller.location, findings));
        }
    }
    Ok(())
}

async fn find_broken<'a>(
    controllers: &'a [Rc<Controller>],
    cluster: &Cluster,
    outcome: &Result<()>,
) -> Option<(&'a Controller, Error)> {
    for controller in controllers {
        if let Err(error) = controller.check_running(cluster).await {
            return Some((controller, error));
        }
    }
    let unready = controllers
        .iter()
        .find(|own| own.in_pod().is_some_and(PodController::has_timed_out))?;
    Some((unready, outcome.clone().err()?))
}

fn warn_of_refusals(record: &mut Record, controllers: &[Rc<Controller>]) {
    for controller in controllers.iter().filter_map(|own| own.in_pod()) {
        for right in controller.sandbox.traffic().refused_rights() {
            record.warn(format!(
                "RBAC did not let the controller {} {right}",
                controller.workload
            ));
        }
    }
}

fn find_forbidden(controller: &Controller) -> Vec<Finding> {
    let Some(own) = controller.in_pod() else {
        return Vec::new();
    };
    let rights = own.sandbox.traffic().missing_rights().into_iter();
    rights
        .map(|right| {
            let cause = format!(
                "its ServiceAccount {} may not {right}",
                own.service_account()
            );
            Finding::new(Reason::Forbidden, cause)
                .for_workload(&own.workload)
                .with_fix(right.suggest_fix())
        })
        .collect()
}
