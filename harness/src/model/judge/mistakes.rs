//! `noLikelyMistake`: what is nearly always wrong, whatever the workloads are for.

use super::causes::Subject;
use super::{Failure, Finding, advertisers};
use crate::k8s::labels::CONTROL_PLANE;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::Blocker;
use crate::model::observation::{Observation, Workload, is_gpu_resource};
use crate::model::plan::{NodeItem, NodePlan, Reason, Set, Vendor};

/// Labels that NFD, GFD or the operator would set, had they been installed.
const DISCOVERED: [&str; 2] = ["nvidia.com/", "feature.node.kubernetes.io/"];
/// A DaemonSet for all nodes is taken to be meant for the GPU nodes if its name or an image has one of these.
const GPU_WORDS: [&str; 5] = ["gpu", "nvidia", "dcgm", "cuda", "rocm"];

pub fn likely(observation: &Observation) -> Vec<Finding> {
    let neighbours = observation.objects.pods_by_node();
    let own = observation.workloads.iter().filter(|own| {
        !observation
            .inventory
            .preexisting_workloads
            .contains(&own.id)
    });
    let of_workloads = own.flat_map(|workload| {
        let subject = Subject::new(observation, workload, &neighbours);
        let findings = [
            kept_from_gpus(&subject),
            subject.refused().into_iter().collect(),
            on_the_control_plane(&subject),
        ];
        findings
            .concat()
            .into_iter()
            .map(|finding| finding.of(&workload.id))
    });
    let plugins = observation.plugins();
    let resources: std::collections::BTreeSet<&str> = plugins
        .values()
        .flat_map(|own| own.all())
        .map(|offer| offer.resource.as_str())
        .collect();
    let all = Set::of(NodeItem::Name("all".into()));
    let doubled = resources.into_iter().flat_map(|resource| {
        advertisers::single(observation, resource, &all, None).unwrap_or_default()
    });
    of_workloads
        .chain(doubled.filter(|finding| finding.reason == Reason::MultipleAdvertisers))
        .collect()
}

/// Why workloads have no pod, where that is no mistake in itself. Some operands are idle on most clusters.
pub fn warnings(observation: &Observation, failures: &[Failure]) -> Vec<String> {
    let is_blamed = |id: &String| {
        failures
            .iter()
            .flat_map(|own| &own.findings)
            .any(|own| own.workload.as_ref() == Some(id))
    };
    let own = observation.workloads.iter().filter(|own| {
        !observation
            .inventory
            .preexisting_workloads
            .contains(&own.id)
            && !own.is_operand()
    });
    let idle =
        own.filter(|own| !is_blamed(&own.id) && own.pods.iter().all(|pod| pod.node().is_none()));
    let remark = |workload: &Workload| {
        let causes = super::why_unplaced(observation, workload);
        let is_on_gpus = |cause: &&Finding| {
            cause
                .node
                .as_ref()
                .and_then(|node| observation.inventory.nodes.get(node))
                .is_some_and(|plan| plan.gpus > 0)
        };
        Some(format!(
            "{} has no pod: {}",
            workload.id,
            causes.iter().find(is_on_gpus).or(causes.first())?.cause
        ))
    };
    let plugins = observation.plugins();
    let unknown: std::collections::BTreeSet<&String> =
        plugins.values().flat_map(|own| &own.unknown).collect();
    let unjudged = unknown.iter().map(|id| {
        format!(
            "{id} looks like a device plugin, but not a known one, so a clash with another goes unseen; add a stand-in"
        )
    });
    idle.filter_map(remark).chain(unjudged).collect()
}

fn kept_from_gpus(subject: &Subject) -> Vec<Finding> {
    let each = workers(subject.observation)
        .filter(|(node, plan)| plan.gpus > 0 && !subject.is_on(node) && wants(subject, node, plan));
    let causes = each.flat_map(|(node, _)| {
        subject
            .keeping_away(node)
            .into_iter()
            .map(|cause| cause.at("no pod on", &node.metadata.name))
    });
    causes
        .filter(|cause| cause.reason == Reason::UntoleratedTaint)
        .collect()
}

/// Whether the workload is meant for this GPU node.
fn wants(subject: &Subject, node: &Node, plan: &NodePlan) -> bool {
    let (observation, workload) = (subject.observation, subject.workload);
    // The node as it would be once its GPUs were found. Finer labels could have any value.
    let mut node = node.clone();
    let present = (plan.vendor == Vendor::Nvidia)
        .then(|| ("nvidia.com/gpu.present".to_owned(), "true".to_owned()));
    for (key, value) in observation
        .labels_of_absent_nfd(plan)
        .into_iter()
        .chain(present)
    {
        node.metadata.labels.entry(key).or_insert(value);
    }
    let is_discovered = |key: &str| {
        let is_of_its_vendor = key.contains(plan.vendor.name())
            || (plan.vendor == Vendor::Nvidia && key.contains("10de"));
        is_of_its_vendor
            && DISCOVERED.iter().any(|start| key.starts_with(start))
            && !node.metadata.labels.contains_key(key)
    };
    let awaits_a_label = |blocker: &Blocker| match blocker {
        Blocker::Taint(_) => true,
        Blocker::Selector { key, wanted, .. } => is_discovered(key) && wanted != "false",
        Blocker::Affinity(_) => workload
            .template
            .node_terms()
            .unwrap_or_default()
            .iter()
            .any(|term| {
                let mut required = term.match_expressions.iter();
                term.match_fields.is_empty()
                    && required
                        .all(|own| own.holds_in(&node.metadata.labels) || is_discovered(&own.key))
            }),
        Blocker::NodeName(_) => false,
    };
    let selects_others =
        workers(observation).any(|(other, plan)| plan.gpus == 0 && subject.rules.selects(other));
    let asks_for_gpus = workload
        .template
        .containers
        .iter()
        .flat_map(|own| {
            own.resources
                .requests
                .keys()
                .chain(own.resources.limits.keys())
        })
        .any(|name| is_gpu_resource(name));
    let is_for_gpus = !selects_others
        || asks_for_gpus
        || (workload.kind == Kind::DaemonSet && is_about_gpus(observation, workload, plan));
    is_for_gpus && subject.rules.blockers(&node).iter().all(awaits_a_label)
}

fn is_about_gpus(observation: &Observation, workload: &Workload, plan: &NodePlan) -> bool {
    let conduct = observation.pod_effects(&workload.template, Some(workload), plan);
    let mut names = workload
        .template
        .containers
        .iter()
        .map(|own| &own.image)
        .chain([&workload.meta.name]);
    conduct.is_unknown
        || !conduct.offers.is_empty()
        || !conduct.labels.is_empty()
        || names.any(|name| GPU_WORDS.iter().any(|word| name.contains(word)))
}

fn on_the_control_plane(subject: &Subject) -> Vec<Finding> {
    let (observation, workload) = (subject.observation, subject.workload);
    let is_a_plugin = || {
        !observation
            .pod_effects(
                &workload.template,
                Some(workload),
                &NodePlan {
                    gpus: 1,
                    ..NodePlan::default()
                },
            )
            .offers
            .is_empty()
    };
    let nodes = observation
        .objects
        .nodes
        .values()
        .filter(|node| node.metadata.labels.contains_key(CONTROL_PLANE));
    let landed =
        nodes.filter(|node| subject.is_on(node) && (workload.is_operand() || is_a_plugin()));
    landed
        .map(|node| {
            subject
                .letting_in(Reason::UnexpectedPod, node)
                .at("a pod is on the control plane,", &node.metadata.name)
        })
        .collect()
}

fn workers(observation: &Observation) -> impl Iterator<Item = (&Node, &NodePlan)> {
    let workers = observation
        .objects
        .nodes
        .values()
        .filter(|node| !node.metadata.labels.contains_key(CONTROL_PLANE));
    workers.filter_map(|node| {
        Some((
            &**node,
            observation.inventory.nodes.get(&node.metadata.name)?,
        ))
    })
}
