//! Finds what a change breaks only when a running pod is next replaced.
//!
//! A running pod keeps its admission, its configuration and its GPUs, so the cluster looks healthy.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::with_devices_after_restart;
use super::regressions::find_stranded_workloads;
use crate::k8s::capacity::effective_requests;
use crate::k8s::kubelet::startup::find_start_failure;
use crate::k8s::objects::Kind;
use crate::k8s::pod::Pod;
use crate::model::judge::Finding;
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::observation::{Observation, Workload, is_gpu_resource};
use crate::model::plan::Reason;
use crate::util::text::counted;

const PREFIX: &str = "nothing could replace its pods";

/// What a plugin can't work without, by the label that the GPU Operator's operand for it selects.
const NODE_SOFTWARE: [(&str, &str); 2] = [
    ("nvidia.com/gpu.deploy.driver", "driver"),
    (
        "nvidia.com/gpu.deploy.container-toolkit",
        "container toolkit",
    ),
];

/// `refusals` has what the API server would newly refuse, by the workload's ID.
pub fn find_irreplaceable_pods(
    before: &Observation,
    after: &Observation,
    refusals: &BTreeMap<String, String>,
) -> Vec<Finding> {
    let pods = after.objects.pods_by_node();
    let mut findings = Vec::new();
    for workload in after.workloads.iter().filter(|own| own.has_ready_pod()) {
        let refused = refusals.get(&workload.id).and_then(|refusal| {
            let refused = Workload {
                refusal: Some(refusal.clone()),
                ..workload.clone()
            };
            WorkloadPlacement::new(after, &refused, &pods).explain_refusal()
        });
        if let Some(mut finding) = refused.or_else(|| explain_lost_input(before, after, workload)) {
            finding.cause = format!("{PREFIX}: {}", finding.cause);
            findings.push(finding.for_workload(&workload.id));
        }
    }
    findings.extend(find_overcommitted(before, after));

    if let Some(later) = with_devices_after_restart(after) {
        for mut finding in [
            find_stranded_workloads(after, &later),
            find_overcommitted(after, &later),
        ]
        .concat()
        {
            finding.cause += ", once the plugin restarts";
            findings.push(finding);
        }
    }
    findings
}

/// Finds a ConfigMap, a Secret, a key or a claim that a new pod would miss, and that was there before.
fn explain_lost_input(
    before: &Observation,
    after: &Observation,
    workload: &Workload,
) -> Option<Finding> {
    let pod = workload.admitted_pod.as_ref()?;
    let [earlier, now] = [before, after].map(|own| {
        find_start_failure(pod, &own.objects, |config| {
            !before.objects.configs.contains_key(config)
        })
    });
    let failure = now.filter(|own| Some(own) != earlier.as_ref())?;
    Some(Finding::new(Reason::NotReady, failure.describe()).with_fix(failure.fix))
}

/// Finds the workloads of each GPU resource of which running pods now hold more than the nodes offer.
fn find_overcommitted(before: &Observation, after: &Observation) -> Vec<Finding> {
    let earlier = count_gpus(before);
    let mut findings = Vec::new();
    for (resource, (held, offered)) in count_gpus(after) {
        if held <= offered
            || earlier
                .get(&resource)
                .is_some_and(|(held, offered)| held > offered)
        {
            continue;
        }
        let holds_it = |workload: &&Workload| {
            // If a resource has gone altogether, those that the scheduler places count as stranded.
            let is_pinned =
                workload.kind == Kind::DaemonSet || workload.template.node_name.is_some();
            (offered > 0 || is_pinned)
                && workload
                    .current_pods()
                    .any(|pod| held_gpus(pod).contains_key(&resource))
        };
        for workload in after.workloads.iter().filter(holds_it) {
            let cause = format!(
                "not all its pods could be replaced: running pods hold {held} {resource}, and the nodes offer {offered}"
            );
            findings.push(Finding::new(Reason::Unschedulable, cause).for_workload(&workload.id));
        }
    }
    findings
}

fn held_gpus(pod: &Pod) -> BTreeMap<String, u64> {
    let requests = effective_requests(&pod.spec).into_iter();
    let gpus = requests.filter(|(name, _)| pod.is_running() && is_gpu_resource(name));
    gpus.map(|(name, amount)| (name, amount.count().into()))
        .collect()
}

/// Returns how much of each GPU resource pods hold, and how much the nodes offer.
fn count_gpus(observation: &Observation) -> BTreeMap<String, (u64, u64)> {
    let mut totals: BTreeMap<String, (u64, u64)> = BTreeMap::new();
    for (resource, count) in observation
        .objects
        .pods
        .values()
        .flat_map(|pod| held_gpus(pod))
    {
        totals.entry(resource).or_default().0 += count;
    }
    for (resource, (_, offered)) in &mut totals {
        let nodes = observation.objects.nodes.values();
        let amounts = nodes.filter_map(|node| node.status.allocatable.get(resource));
        *offered = amounts.map(|amount| u64::from(amount.count())).sum();
    }
    totals
}

/// Returns an assumption for each driver or toolkit that a change takes off some nodes.
pub fn describe_lost_software(before: &Observation, after: &Observation) -> Vec<String> {
    let describe = |(label, software): (&str, &str)| {
        let [earlier, now] = [before, after].map(|observation| {
            let operands = observation
                .workloads
                .iter()
                .filter(|own| own.selects_label(label));
            let pods = operands.flat_map(Workload::current_pods);
            pods.filter_map(|pod| pod.node()).collect::<BTreeSet<_>>()
        });
        let count = earlier.difference(&now).count();
        let nodes = counted(count, "node");
        (count > 0).then(|| {
            format!("the host has NVIDIA's {software} on the {nodes} where the change removes the operator's; otherwise no GPU is left there")
        })
    };
    NODE_SOFTWARE.into_iter().filter_map(describe).collect()
}
