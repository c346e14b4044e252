//! Decides when real controllers count as finished: they are under way, and then nothing has changed
//! for their quiet period. It only reads, so that it gives them nothing to react to.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use humantime::format_duration;
use tokio::time::{sleep, timeout};

use super::changes::{Subject, Writes};
use super::{Controller, Role};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::ControllerPlan;
use crate::run::steps::StepContext;
use crate::util::error::Result;
use crate::util::text::joined;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(3);
/// An object that has changed this often counts as one that keeps changing.
const MIN_REPEATS: usize = 2;
const MAX_NAMED_WRITES: usize = 3;

/// Returns how long the cluster has to stay unchanged, or `None` if no real controller runs.
pub fn quiet_period(context: &StepContext<'_>, observation: &Observation) -> Option<Duration> {
    context.controllers.longest_quiet_period().or_else(|| {
        // A real image that has an account of its own is there to use the API.
        let is_controller = |workload: &Workload| {
            workload.template.service_account() != "default"
                && observation.is_running_real(workload)
        };
        let has_image =
            !observation.inventory.is_inferred && observation.workloads.iter().any(is_controller);
        has_image.then_some(ControllerPlan::DEFAULT_QUIET_PERIOD)
    })
}

/// Describes what the controllers have yet to do. `None` means that they have finished, and that
/// `observation` is still current.
pub async fn find_busy(
    context: &StepContext<'_>,
    observation: &Observation,
) -> Result<Option<String>> {
    let Some(quiet) = quiet_period(context, observation) else {
        return Ok(None);
    };
    if !observation.inventory.has_real_controller {
        context
            .cluster
            .cache
            .edit_inventory(|inventory| inventory.has_real_controller = true);
    }
    let controllers = &context.controllers;

    loop {
        if controllers.is_empty() && has_waited_enough_for_images(context) {
            controllers.0.has_given_up_on_images.set(true);
            return Ok(None);
        }
        if let Some(awaited) = controllers
            .list()
            .iter()
            .find_map(|own| describe_pending_work(own, observation))
        {
            controllers.mark_active();
            return Ok(Some(awaited));
        }
        // The time is read first, so that the poll covers all of it.
        let is_over = last_activity(context).is_some_and(|last| last.elapsed() >= quiet)
            && !controllers
                .list()
                .iter()
                .filter_map(|own| own.in_pod())
                .any(|own| own.has_old_inputs(&observation.objects));
        if take_change(context).await? {
            let quiet = format_duration(quiet);
            return Ok(Some(format!(
                "the controller to leave the cluster unchanged for {quiet}"
            )));
        }
        if is_over {
            return Ok(None);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Whether anything changes between the end of the last settling and `duration` from now.
pub async fn changes_within(context: &StepContext<'_>, duration: Duration) -> Result<bool> {
    let started = Instant::now();
    while started.elapsed() < duration {
        sleep(POLL_INTERVAL).await;
        if take_change(context).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns a sentence for each of the objects that were still changing when settling gave up.
pub async fn describe_repeated_writes(context: &StepContext<'_>) -> Vec<String> {
    let controllers = context.controllers.list();
    let quiet = context
        .controllers
        .longest_quiet_period()
        .unwrap_or(ControllerPlan::DEFAULT_QUIET_PERIOD);
    // A poll that hangs would hold the tracker, and etcd may be what kept the cluster from settling.
    let Ok(tracker) = timeout(DIAGNOSIS_TIMEOUT, context.controllers.0.changes.lock()).await else {
        return Vec::new();
    };
    let mut repeated: Vec<(Option<String>, &Subject, &Writes)> = tracker
        .history()
        .iter()
        .filter(|(_, writes)| writes.count >= MIN_REPEATS && writes.last.elapsed() < quiet * 2)
        .map(|(subject, writes)| {
            let writers = controllers.iter().filter(|own| has_written(own, subject));
            let writers = joined(writers.map(|own| &own.name), " or ");
            let writer = match &writes.manager {
                _ if !writers.is_empty() => Some(format!("The controller {writers}")),
                Some(manager) => Some(format!("The field manager {manager}")),
                None => None,
            };
            (writer, subject, writes)
        })
        .collect();
    // What the control plane writes is only its reaction to the others.
    if repeated.iter().any(|(writer, ..)| writer.is_some()) {
        repeated.retain(|(writer, ..)| writer.is_some());
    }
    repeated.sort_by_key(|(_, _, writes)| Reverse(writes.count));

    let describe = |(writer, subject, writes): (Option<String>, &Subject, &Writes)| {
        let writer = writer.unwrap_or("Something".into());
        let key = display_key(&subject.key);
        match &writes.field {
            _ if subject.is_collection => {
                format!("{writer} keeps creating or deleting objects in {key}")
            }
            Some(field) => format!("{writer} keeps changing {field} of {key}"),
            None => format!("{writer} keeps changing {key}"),
        }
    };
    repeated
        .into_iter()
        .take(MAX_NAMED_WRITES)
        .map(describe)
        .collect()
}

async fn take_change(context: &StepContext<'_>) -> Result<bool> {
    let mut tracker = context.controllers.0.changes.lock().await;
    let has_changed = tracker.take_change(context.cluster).await?;
    if has_changed {
        context.controllers.mark_active();
    }
    Ok(has_changed)
}

fn last_activity(context: &StepContext<'_>) -> Option<Instant> {
    let controllers = context.controllers.list();
    let requests = controllers
        .iter()
        .filter_map(|own| own.in_pod()?.sandbox.traffic().last_first_request());
    requests
        .chain(context.controllers.0.last_activity.get())
        .max()
}

fn describe_pending_work(controller: &Controller, observation: &Observation) -> Option<String> {
    match &controller.role {
        Role::InPod(controller) => controller.describe_pending_work(observation),
        Role::Administrator { relay, .. } => (!relay.has_been_used()).then(|| {
            format!(
                "the controller {} to reach the API server; does it read KUBECONFIG?",
                controller.name
            )
        }),
    }
}

/// A real image has no step that could give it a `quiet` period, and may write all the time. So the
/// wait for it ends after half the timeout, and sooner once that has been in vain.
fn has_waited_enough_for_images(context: &StepContext<'_>) -> bool {
    let shared = &context.controllers.0;
    let mut limit = context.case.timeout / 2;
    if shared.has_given_up_on_images.get() {
        limit = limit.min(ControllerPlan::DEFAULT_QUIET_PERIOD * 2);
    }
    shared
        .settling_since
        .get()
        .is_some_and(|since| since.elapsed() > limit)
}

/// Whether a controller has sent a write for an object, or for any in a collection.
fn has_written(controller: &Controller, subject: &Subject) -> bool {
    let key = display_key(&subject.key);
    let name = key.rsplit('/').next().filter(|_| !subject.is_collection);
    // The key of a custom resource starts with its group.
    let plural = key
        .split('/')
        .find(|segment| !segment.contains('.'))
        .unwrap_or_default();
    controller
        .in_pod()
        .is_some_and(|own| own.sandbox.traffic().has_written(plural, name))
}

/// Replaces the names that only etcd uses for a resource.
fn display_key(key: &str) -> String {
    let names = [
        ("minions", "nodes"),
        ("services/specs", "services"),
        ("services/endpoints", "endpoints"),
    ];
    let renamed = names
        .into_iter()
        .find_map(|(stored, name)| Some(format!("{name}{}", key.strip_prefix(stored)?)));
    renamed.unwrap_or(key.into())
}
