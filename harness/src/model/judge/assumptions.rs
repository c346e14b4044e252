//! Names what a verdict takes on trust. Only what bears on the cluster's workloads is listed.

use super::essentials::is_operator;
use crate::k8s::objects::ConfigId;
use crate::k8s::placement::unmodelled_constraints;
use crate::model::observation::{
    NFD_LABEL, Observation, Workload, has_nfd_config, lacks_os_labels, missing_configs,
};
use crate::model::plan::Inventory;
use crate::util::text::abbreviated_list;

/// Returns a sentence for each assumption behind an observation. Those about the ConfigMaps and
/// Secrets of real pods are not among them, because such a pod may be gone by now.
pub fn assumptions(observation: &Observation) -> Vec<String> {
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

    assumptions.extend(nfd_assumptions(observation));
    assumptions.extend(os_assumption(observation));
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

fn nfd_assumptions(observation: &Observation) -> Vec<String> {
    let mut active_pods = observation.active_pods().into_iter();
    let worker =
        active_pods.find(|pod| pod.effects.needs_nfd_master && !pod.effects.labels.is_empty());
    let Some((worker, labels)) = worker.and_then(|pod| Some((pod.workload?, pod.effects.labels)))
    else {
        return Vec::new();
    };

    let mut assumptions = Vec::new();
    let id = &worker.id;
    if observation.nfd_master().is_none() {
        assumptions.push(format!(
            "NFD's master runs, and turns what {id} finds into labels; the scenario has none"
        ));
    }
    // The operator accepts NFD's default label too, so only a selector depends on the configuration.
    let mut workloads = observation.workloads.iter();
    let is_selected = workloads.any(|workload| workload.selects_label(NFD_LABEL));
    if is_selected && labels.contains_key(NFD_LABEL) {
        let basis = if has_nfd_config(&worker.template) {
            "its configuration was not read"
        } else {
            "the scenario gives it no configuration"
        };
        assumptions.push(format!(
            "NFD's worker {id} sets {NFD_LABEL}, as NVIDIA configures it to; {basis}"
        ));
    }
    assumptions
}

fn os_assumption(observation: &Observation) -> Option<String> {
    if !observation.inventory.has_operator_model || observation.operator_blocker().is_some() {
        return None;
    }
    let nodes: Vec<&String> = observation
        .operator_nodes()
        .filter(|node| lacks_os_labels(node))
        .map(|node| &node.metadata.name)
        .collect();
    (!nodes.is_empty()).then(|| {
        format!(
            "NFD finds Ubuntu 22.04 on {}; the GPU Operator needs its system-os_release labels",
            abbreviated_list(nodes)
        )
    })
}
