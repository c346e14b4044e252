//! The warnings that go with `noLikelyMistake`: what is suspicious, and may well be meant.

use std::collections::BTreeSet;

use super::checks::essentials::is_idle_by_design;
use super::placement::WorkloadPlacement;
use super::{Failure, Finding, is_applied_by_case};
use crate::model::observation::Observation;

/// Warns of workloads that have no pod, which is no mistake in itself, and of device plugins that
/// Landfall does not know. A workload that one of the failures is about gets no warning for
/// lacking pods.
pub fn warnings(observation: &Observation, failures: &[Failure]) -> Vec<String> {
    let pods_by_node = observation.objects.pods_by_node();
    let findings = failures.iter().flat_map(|failure| &failure.findings);
    let blamed: BTreeSet<&String> = findings.filter_map(|own| own.workload.as_ref()).collect();

    let mut warnings = vec![];
    for workload in &observation.workloads {
        // Operands are left out, because some of them have no pod on most clusters.
        let is_unexpectedly_idle = workload.pods.iter().all(|pod| pod.node().is_none())
            && is_applied_by_case(observation, workload)
            && !workload.is_operand()
            && !is_idle_by_design(observation, workload)
            && !blamed.contains(&workload.id);
        if is_unexpectedly_idle {
            let placement = WorkloadPlacement::new(observation, workload, &pods_by_node);
            warnings.extend(describe_idle_workload(&placement));
        }
    }

    let plugins_by_node = observation.plugins();
    let unknown_plugins: BTreeSet<&String> = plugins_by_node
        .values()
        .flat_map(|plugins| &plugins.unknown)
        .collect();
    for id in unknown_plugins {
        warnings.push(format!(
            "{id} looks like a device plugin, but not a known one, \
             so a clash with another goes unseen; add a stand-in"
        ));
    }
    warnings
}

/// Gives one cause for a workload having no pod, from a GPU node if possible.
fn describe_idle_workload(placement: &WorkloadPlacement) -> Option<String> {
    let WorkloadPlacement {
        observation,
        workload,
        ..
    } = placement;
    let findings = placement.explain_unplaced();
    let finding = findings
        .iter()
        .find(|finding| is_on_gpu_node(observation, finding))
        .or(findings.first())?;
    Some(format!("{} has no pod: {}", workload.id, finding.cause))
}

fn is_on_gpu_node(observation: &Observation, finding: &Finding) -> bool {
    let Some(node) = &finding.node else {
        return false;
    };
    let plan = observation.inventory.nodes.get(node);
    plan.is_some_and(|plan| plan.gpus > 0)
}
