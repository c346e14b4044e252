//! Reports what the simulated programs make of their configuration: what they ignore, what they fail
//! at, and why a node has the resources and labels that it has.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Finding;
use super::gpu_operator::operator_warnings;
use crate::k8s::objects::Node;
use crate::k8s::pod::Pod;
use crate::model::gpu_operator::labels::has_nvidia_pci_device;
use crate::model::observation::{NFD_LABEL, Observation, PodEffects, find_workload_id};
use crate::model::plan::Reason;
use crate::util::text::joined;

/// Warns once of each setting that has no effect, and of what the GPU Operator fails at.
pub fn config_warnings(observation: &Observation) -> BTreeSet<String> {
    let mut warnings: BTreeSet<String> = operator_warnings(observation).collect();
    for active in observation.active_pods() {
        for warning in &active.effects.warnings {
            let id = find_workload_id(&observation.objects, active.pod);
            warnings.insert(format!("{id}: {warning}"));
        }
    }
    warnings
}

/// Finds the programs that run and fail at their job, and an NFD that hides GPUs from the operator.
pub fn find_faults(observation: &Observation) -> Vec<Finding> {
    let mut findings = Vec::new();
    for active in observation.active_pods() {
        let mut faults = active.effects.faults.clone();
        let labels = &observation.objects.nodes[active.node].metadata.labels;
        if observation.inventory.has_operator_model && !has_nvidia_pci_device(labels) {
            let fault = active.effects.explain_missed_label(NFD_LABEL);
            let plan = observation.inventory.nodes.get(active.node);
            let has_gpus = plan.is_some_and(|plan| plan.has_nvidia_gpus());
            faults.extend(fault.filter(|_| has_gpus).map(|mut fault| {
                fault.cause = format!(
                    "the GPU Operator does not find the node's GPUs: {}",
                    fault.cause
                );
                (Reason::LabelMissing, fault)
            }));
        }
        for (reason, fault) in faults {
            let id = find_workload_id(&observation.objects, active.pod);
            let finding = Finding::new(reason, fault.cause).with_fix(fault.fix);
            findings.push(finding.for_workload(&id).on_node("on", active.node));
        }
    }
    findings
}

/// Adds to `finding` the settings of those of `pods` that `is_relevant` accepts, and returns whether
/// there were any.
pub fn add_basis(
    observation: &Observation,
    finding: &mut Finding,
    pods: &[&Arc<Pod>],
    is_relevant: impl Fn(&PodEffects) -> bool,
) -> bool {
    let mut has_added = false;
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        let Some(effects) = observation.effects_of(pod).filter(|own| is_relevant(own)) else {
            continue;
        };
        let faults = effects.faults.iter().map(|(_, fault)| fault);
        let causes = faults.clone().map(|fault| &fault.cause);
        let mut reasons: Vec<&String> = causes
            .chain(&effects.basis)
            .chain(&effects.warnings)
            .collect();
        reasons.dedup();
        if reasons.is_empty() {
            continue;
        }
        let id = find_workload_id(&observation.objects, pod);
        finding.cause += &format!("; {id}: {}", joined(reasons, "; "));
        if let Some(fault) = faults.into_iter().next() {
            finding.fix = Some(fault.fix.clone());
        }
        if !finding.involved.contains(&id) {
            finding.involved.push(id);
        }
        has_added = true;
    }
    has_added
}

/// Adds to `finding` why the labellers among a node's `pods` leave out the label `key`, or give it
/// the value that it has. Returns whether any has a say in that label.
pub fn trace_label(
    observation: &Observation,
    finding: &mut Finding,
    key: &str,
    node: &Node,
    pods: &[&Arc<Pod>],
) -> bool {
    let value = node.metadata.labels.get(key);
    for pod in pods.iter().filter(|pod| pod.is_running()) {
        let Some(effects) = observation.effects_of(pod) else {
            continue;
        };
        if let Some(fault) = effects
            .explain_missed_label(key)
            .filter(|_| value.is_none())
        {
            finding.cause += &format!("; {}", fault.cause);
            finding.fix = Some(fault.fix);
            finding
                .involved
                .push(find_workload_id(&observation.objects, pod));
            return true;
        }
    }

    let decides = |effects: &PodEffects| effects.decides_label(key, value);
    let has_labeller = pods
        .iter()
        .filter_map(|pod| observation.effects_of(pod))
        .any(decides);
    if has_labeller {
        // The labeller would undo a label that is set by hand.
        finding.fix = None;
        add_basis(observation, finding, pods, decides);
    }
    has_labeller
}

/// Adds to `finding` that the one of `pods` which would set the label `key` has crashed, if it has.
pub fn add_crashed_labeller(
    observation: &Observation,
    finding: &mut Finding,
    key: &str,
    pods: &[&Arc<Pod>],
) {
    for pod in pods {
        let effects = observation
            .effects_of(pod)
            .filter(|effects| effects.may_label(key));
        if let Some((_, fault)) = effects.and_then(|effects| effects.crash.as_ref()) {
            let id = find_workload_id(&observation.objects, pod);
            finding.cause += &format!("; {id} would set it, but {}", fault.cause);
            finding.fix = Some(fault.fix.clone());
            finding.involved.push(id);
            return;
        }
    }
}
