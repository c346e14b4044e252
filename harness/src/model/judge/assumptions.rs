//! Names what a verdict takes on trust. Only what bears on the cluster's workloads is listed.

use std::collections::BTreeSet;

use super::checks::essentials::is_operator;
use crate::k8s::objects::ConfigId;
use crate::k8s::placement::unmodelled_constraints;
use crate::model::gpu_operator::labels::{OS_LABEL_PREFIX, is_gpu_present};
use crate::model::hardware::nfd::features::ASSUMED_KERNEL;
use crate::model::observation::{Observation, Workload, lacks_os_labels, missing_configs};
use crate::model::plan::{Check, Inventory};
use crate::util::text::abbreviated_list;

const KERNEL_LABEL_PREFIX: &str = "feature.node.kubernetes.io/kernel-version.";

/// Returns a sentence for each assumption behind an observation. Those about the ConfigMaps and
/// Secrets of real pods are not among them, because such a pod may be gone by now.
pub fn assumptions(observation: &Observation, checks: &[Check]) -> Vec<String> {
    let mut assumptions = Vec::new();
    for kind in &observation.objects.hidden_kinds {
        assumptions.push(format!(
            "the cluster has no {}s; the account may not list them",
            kind.name()
        ));
    }
    if observation.inventory.is_inferred {
        return assumptions;
    }

    assumptions.extend(program_assumptions(observation));
    assumptions.extend(os_assumption(observation, checks));
    assumptions.extend(kernel_assumption(observation, checks));
    for workload in &observation.workloads {
        assumptions.extend(cron_job_assumptions(observation, workload));
        assumptions.extend(operator_assumption(observation, workload));
    }
    assumptions
}

/// Only a check of the whole install claims anything about what an operator would add to it.
fn operator_assumption(observation: &Observation, workload: &Workload) -> Option<String> {
    observation.simulated.workload_makers.as_ref()?;
    let is_modelled = observation.inventory.has_operator_model
        && observation
            .gpu_operator()
            .is_some_and(|own| own.id == workload.id);
    let is_unseen = !is_modelled
        && !observation
            .inventory
            .real_workloads
            .contains_key(&workload.id)
        && is_operator(observation, workload)
        && observation.is_running_simulated(workload);
    is_unseen.then(|| {
        format!(
            "whatever the operator {} would make is right; it is only simulated, so none of that \
             was seen",
            workload.id
        )
    })
}

/// Says that a pod of the workload `id` started without `config`.
pub fn config_assumption(inventory: &Inventory, config: &ConfigId, id: &str) -> String {
    match inventory.expected_configs.get(config) {
        Some(Some(maker)) => format!("{config}, which {id} needs, is made by {maker}"),
        _ => format!("{config}, which {id} needs, exists outside the scenario"),
    }
}

fn cron_job_assumptions(observation: &Observation, workload: &Workload) -> Vec<String> {
    let Some(pod) = workload.template_pod() else {
        return Vec::new();
    };
    let lacks_claim =
        workload.missing_claim.is_some() || observation.find_missing_volume_claim(pod).is_some();
    if lacks_claim || observation.start_failure(pod).is_some() {
        return Vec::new();
    }
    let untested = unmodelled_constraints(&pod.spec);
    let scheduling = (!untested.is_empty()).then(|| {
        format!(
            "the scheduler can satisfy the {} of {}; it has no pod until its time comes",
            untested.join(" and "),
            workload.id
        )
    });

    missing_configs(pod, &observation.objects)
        .iter()
        .map(|config| config_assumption(&observation.inventory, config, &workload.id))
        .chain(scheduling)
        .collect()
}

/// Lists what the simulated programs take on trust.
fn program_assumptions(observation: &Observation) -> BTreeSet<String> {
    let is_selected = |key: &str| {
        observation
            .workloads
            .iter()
            .any(|own| own.selects_label(key))
    };
    let lacks_master = observation.nfd_master().is_none();

    let mut assumptions = BTreeSet::new();
    for active in observation.active_pods() {
        let (Some(workload), effects) = (active.workload, active.effects) else {
            continue;
        };
        let id = &workload.id;
        assumptions.extend(
            effects
                .assumptions
                .iter()
                .map(|claim| format!("{id} {claim}")),
        );
        if !active.is_labelling {
            continue;
        }
        // The operator accepts NFD's default label too, so only a selector depends on the configuration.
        if let Some((key, why)) = effects
            .assumed_label
            .as_ref()
            .filter(|(key, _)| is_selected(key))
        {
            assumptions.insert(format!(
                "NFD's worker {id} sets {key}, as NVIDIA configures it to; {why}"
            ));
        }
        if lacks_master && effects.nfd_worker.is_some() && !effects.labels.is_empty() {
            assumptions.insert(format!(
                "NFD's master runs, and turns what {id} finds into labels; the scenario has none"
            ));
        }
    }
    assumptions
}

/// The operator needs to know each GPU node's operating system, and a workload may select one.
fn os_assumption(observation: &Observation, checks: &[Check]) -> Option<String> {
    let mut nodes = BTreeSet::new();
    let has_model =
        observation.inventory.has_operator_model && observation.operator_blocker().is_none();
    let has_operator = has_model
        || observation
            .gpu_operator()
            .is_some_and(|own| observation.is_running_real(own));
    if has_model {
        let unlabelled = observation
            .operator_nodes()
            .filter(|node| lacks_os_labels(node));
        nodes.extend(unlabelled.map(|node| node.metadata.name.as_str()));
    }

    let is_selected = is_label_read(observation, checks, OS_LABEL_PREFIX);
    for active in observation
        .active_pods()
        .iter()
        .filter(|active| active.is_labelling)
    {
        let labels = &observation.objects.nodes[active.node].metadata.labels;
        let matters = is_selected || (has_operator && is_gpu_present(labels));
        if matters && active.effects.assumes_os(labels) {
            nodes.insert(active.node);
        }
    }

    let need = if has_operator {
        "the GPU Operator needs"
    } else {
        "a workload or a check reads"
    };
    (!nodes.is_empty()).then(|| {
        let nodes = abbreviated_list(nodes);
        format!("NFD finds Ubuntu 22.04 on {nodes}; {need} its system-os_release labels")
    })
}

fn kernel_assumption(observation: &Observation, checks: &[Check]) -> Option<String> {
    if !is_label_read(observation, checks, KERNEL_LABEL_PREFIX) {
        return None;
    }
    let mut active_pods = observation.active_pods();
    active_pods.retain(|active| {
        active
            .effects
            .assumes_kernel(&observation.objects.nodes[active.node].metadata.labels)
    });
    let nodes: BTreeSet<&str> = active_pods.iter().map(|active| active.node).collect();
    (!nodes.is_empty()).then(|| {
        let nodes = abbreviated_list(nodes);
        format!("NFD finds the kernel {ASSUMED_KERNEL} on {nodes}; no `kernelVersion` is given")
    })
}

/// Whether a workload or a check depends on a label whose key has this prefix.
fn is_label_read(observation: &Observation, checks: &[Check], prefix: &str) -> bool {
    let mut of_workloads = observation
        .workloads
        .iter()
        .flat_map(Workload::mentioned_label_keys);
    let mut of_checks = checks.iter().flat_map(|check| check.rule.label_keys());
    of_workloads.any(|key| key.starts_with(prefix)) || of_checks.any(|key| key.starts_with(prefix))
}
