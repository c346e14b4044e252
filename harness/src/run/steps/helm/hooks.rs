//! Notices when Helm is waiting for a hook that can never run or finish.

use crate::k8s::objects::Kind;
use crate::model::judge::{self, Finding};
use crate::model::observation::{Observation, Workload};
use crate::run::steps::StepContext;
use crate::util::error::Result;

/// Returns only if a hook that is not in `before` is stuck, with the cluster and the causes.
pub async fn wait_until_stuck(
    context: &StepContext<'_>,
    before: &Observation,
) -> Result<(Observation, Vec<Finding>)> {
    loop {
        let looks_stuck =
            |observation| (!find_causes(&observation, before).is_empty()).then_some(());
        context
            .cluster
            .cache
            .wait_for_observation(looks_stuck)
            .await?;
        // A hook that was only just created has no pod either, so only a settled cluster counts.
        let observation = context.settle_workloads().await?;
        let findings = find_causes(&observation, before);
        if !findings.is_empty() {
            return Ok((observation, findings));
        }
    }
}

fn find_causes(observation: &Observation, before: &Observation) -> Vec<Finding> {
    let mut findings = Vec::new();
    for hook in observation
        .workloads
        .iter()
        .filter(|workload| is_awaited_hook(workload, before))
    {
        if let Some(finding) = judge::why_unfinished(observation, hook) {
            findings.push(finding);
        } else if has_no_admitted_pod(hook) {
            findings.extend(judge::why_unplaced(observation, hook));
        }
    }
    findings
}

/// Helm waits only for hooks that are Jobs or Pods.
fn is_awaited_hook(workload: &Workload, before: &Observation) -> bool {
    workload.meta.annotations.helm_hook.is_some()
        && matches!(workload.kind, Kind::Job | Kind::Pod)
        && before
            .workloads
            .iter()
            .all(|earlier| earlier.meta.uid != workload.meta.uid)
        && !workload.meta.is_being_deleted()
}

/// Whether each of the hook's pods is unbound, or was rejected by its kubelet.
fn has_no_admitted_pod(hook: &Workload) -> bool {
    hook.wanted_pods > 0
        && hook
            .pods
            .iter()
            .all(|pod| pod.node().is_none() || !pod.status.reason.is_empty())
}
