//! Decides when to judge a cluster whose pods really run.
//!
//! Real pods may label nodes or create workloads long after they are bound, and nothing tells when
//! they have finished. So a verdict also waits until the cluster has stopped changing.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Expect;
use crate::model::judge::{self, Failure};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::Reason;
use crate::run::steps::StepContext;
use crate::util::error::Result;

/// How long nothing must change before a pass is believed.
const QUIET_BEFORE_PASS: Duration = Duration::from_secs(2);
/// How long nothing must change before a failure is believed, if something slow could cure it.
const QUIET_BEFORE_FAILURE: Duration = Duration::from_secs(10);
/// The reasons that no waiting would cure.
const FINAL_REASONS: [Reason; 6] = [
    Reason::UntoleratedTaint,
    Reason::AdmissionRefused,
    Reason::UnexpectedPod,
    Reason::Disrupted,
    Reason::DroppedValue,
    Reason::PrunedField,
];

pub async fn judge_when_stable(
    context: &mut StepContext<'_>,
    expect: &mut Expect<'_, '_>,
) -> Result<()> {
    let deadline = Instant::now() + context.case.timeout;
    loop {
        let mut observation = context.settle().await?;
        if !is_final(&judge::failures(&observation, expect.checks)) {
            // A cluster that never goes quiet is judged as it is at the deadline.
            let quiet_deadline = deadline.max(Instant::now() + QUIET_BEFORE_PASS * 2);
            timeout_at(quiet_deadline, wait_until_quiet(context))
                .await
                .unwrap_or(Ok(()))?;
            observation = context.settle().await?;
        }
        let state = fingerprint(context, &observation);
        let starting_pod = find_starting_pod(context, &observation);
        expect.judge(context, observation).await?;

        if context.record.failures.is_empty() {
            if let Some(pod) = starting_pod {
                context
                    .record
                    .warnings
                    .push(format!("judged while the pod {pod} was still starting"));
            }
            return Ok(());
        }
        if is_final(&context.record.failures) || Instant::now() >= deadline {
            return Ok(());
        }
        let change_deadline = deadline.min(Instant::now() + QUIET_BEFORE_FAILURE);
        if timeout_at(change_deadline, wait_for_change(context, &state))
            .await
            .is_err()
        {
            return Ok(());
        }
    }
}

fn is_final(failures: &[Failure]) -> bool {
    failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .any(|finding| FINAL_REASONS.contains(&finding.reason))
}

/// Waits until no pod is starting, and nothing has changed for [`QUIET_BEFORE_PASS`].
async fn wait_until_quiet(context: &StepContext<'_>) -> Result<()> {
    loop {
        let started = context
            .cluster
            .cache
            .wait_for_observation(|mut observation| {
                context.cluster.backend().annotate(&mut observation);
                match find_starting_pod(context, &observation) {
                    Some(_) => None,
                    None => Some(fingerprint(context, &observation)),
                }
            });
        let state = started.await?;
        match timeout(QUIET_BEFORE_PASS, wait_for_change(context, &state)).await {
            Ok(changed) => changed?,
            Err(_) => return Ok(()),
        }
    }
}

async fn wait_for_change(context: &StepContext<'_>, state: &str) -> Result<()> {
    let changed = context
        .cluster
        .cache
        .wait_for_observation(|mut observation| {
            context.cluster.backend().annotate(&mut observation);
            (fingerprint(context, &observation) != state).then_some(())
        });
    changed.await
}

fn relevant_workloads<'o>(
    context: &StepContext<'_>,
    observation: &'o Observation,
) -> impl Iterator<Item = &'o Workload> {
    observation
        .workloads
        .iter()
        .filter(move |workload| context.matters(observation, workload))
}

/// Names a pod that its kubelet has begun to start, and that is neither Ready nor stuck.
fn find_starting_pod(context: &StepContext<'_>, observation: &Observation) -> Option<String> {
    relevant_workloads(context, observation)
        .flat_map(|workload| &workload.pods)
        .filter(|pod| !pod.status.container_statuses.is_empty())
        .find(|pod| pod.is_active() && !pod.is_ready() && pod.stuck_container().is_none())
        .map(|pod| pod.metadata.name.clone())
}

/// A text that differs whenever something that a verdict could depend on does.
fn fingerprint(context: &StepContext<'_>, observation: &Observation) -> String {
    let nodes: Vec<_> = observation
        .objects
        .nodes
        .values()
        .map(|node| (&node.metadata.labels, &node.spec, &node.status.allocatable))
        .collect();
    let workloads: Vec<_> = relevant_workloads(context, observation)
        .map(|workload| {
            let pods: Vec<_> = workload
                .pods
                .iter()
                .map(|pod| (&pod.metadata.uid, pod.node(), pod.is_ready()))
                .collect();
            (&workload.meta.uid, workload.meta.generation, pods)
        })
        .collect();
    let writes = context.cluster.backend().write_count();
    format!("{nodes:?} {workloads:?} {writes:?}")
}
