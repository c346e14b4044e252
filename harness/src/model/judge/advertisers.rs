//! `singleAdvertiser` and `allocates`.

use super::Finding;
use super::causes::{Subject, without_preemption};
use crate::k8s::objects::{Groups, Node};
use crate::k8s::pod::Pod;
use crate::model::observation::{
    Advertisement, Allocation, KubeletView, NodePlugins, Observation, Unmatched, Workload,
};
use crate::model::plan::{Advertiser, NodeSet, Reason, Request};
use crate::util::text::joined;

pub fn single(
    observation: &Observation,
    resource: &str,
    nodes: &NodeSet,
    by: Option<&Advertiser>,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let nodes = observation.nodes_in(nodes)?;
    let owners: Option<Vec<&str>> = match by {
        Some(Advertiser::Workloads(set)) => Some(
            observation
                .workloads_in(set)?
                .iter()
                .map(|workload| workload.id.as_str())
                .collect(),
        ),
        Some(Advertiser::Host) => Some(vec![Advertisement::HOST]),
        None => None,
    };
    let (plugins, explainer) = (observation.plugins(), Explainer::new(observation, resource));
    let mut findings = vec![];
    for node in nodes {
        let (name, plugins) = (&node.metadata.name, &plugins[node.metadata.name.as_str()]);
        findings.extend(plugins.unknown.iter().map(|workload| {
            Finding::new(
                Reason::UnknownAdvertiser,
                "it mounts the kubelet's device-plugins folder, and is not a plugin that Landfall knows",
            )
            .with_fix(format!(
                "Say what it advertises:\n    standIns: [{{workloads: {workload}, advertises: [RESOURCE, …]}}]"
            ))
            .of(workload)
            .at("on", name)
        }));
        let known: Vec<&str> = plugins.plugins_of(resource).collect();
        let advertisers: Vec<&str> = known
            .iter()
            .copied()
            .chain(plugins.drivers_of(resource))
            .collect();
        let view = observation
            .kubelets
            .get(name)
            .map(|views| views.get(resource).copied().unwrap_or_default());
        let finding = match (&advertisers[..], &owners) {
            ([] | [_], _) if let Some(finding) = view.and_then(|view| contradiction(resource, &known, view)) => finding,
            ([], _) => explainer.no_advertiser(node, plugins),
            ([only], Some(owners)) if !owners.contains(only) => {
                let cause = format!(
                    "{resource} is advertised by {}, not by {}",
                    spoken(only),
                    joined(owners.iter().map(|owner| spoken(owner)), " or ")
                );
                Finding {
                    workload: (*only != Advertisement::HOST).then(|| (*only).into()),
                    ..Finding::new(Reason::WrongAdvertiser, cause)
                }
            }
            ([_], _) => continue,
            (several, _) => Finding {
                involved: several.iter().map(|id| (*id).into()).collect(),
                ..Finding::new(
                    Reason::MultipleAdvertisers,
                    format!("{resource} is advertised by {}", joined(several.iter().map(|id| spoken(id)), " and by ")),
                )
                .with_fix(if known.len() > 1 {
                    "Keep all but one off the node: the kubelet can hand one plugin's device IDs to another."
                } else {
                    "Turn off the plugin, or the DRA driver's GPUs: each can hand out the same GPU."
                })
            },
        };
        findings.push(finding.at("on", name));
    }
    Ok(findings)
}

pub fn allocates(
    observation: &Observation,
    request: &Request,
    nodes: &NodeSet,
) -> Result<Vec<Finding>, Vec<Unmatched>> {
    let (Request::Resource(resource) | Request::DeviceClass(resource)) = request;
    let (plugins, explainer) = (observation.plugins(), Explainer::new(observation, resource));
    let is_unadvertised = |node: &str| {
        matches!(request, Request::Resource(_))
            && plugins[node].plugins_of(resource).next().is_none()
    };
    let judge = |node: &Node| {
        let name = &node.metadata.name;
        let finding = match observation
            .allocations
            .get(&(request.clone(), name.clone()))
        {
            Some(Allocation::Ran) => return None,
            Some(Allocation::Unschedulable(_)) if is_unadvertised(name) => {
                let unadvertised = explainer.no_advertiser(node, &plugins[name.as_str()]);
                Finding {
                    reason: Reason::Unschedulable,
                    cause: format!("Insufficient {resource}: {}", unadvertised.cause),
                    ..unadvertised
                }
            }
            Some(Allocation::Unschedulable(message)) => Finding::new(
                Reason::Unschedulable,
                format!("the scheduler refuses it: {}", without_preemption(message)),
            ),
            Some(Allocation::Failed(message)) => Finding::new(Reason::AllocationFailed, message),
            None => Finding::new(Reason::AllocationFailed, "none was tried"),
        };
        Some(finding.at("no probe pod ran on", name))
    };
    Ok(observation
        .nodes_in(nodes)?
        .into_iter()
        .filter_map(judge)
        .collect())
}

/// What is wrong, if a kubelet's own view is not that of a node with these advertisers, of which there is at most one.
fn contradiction(resource: &str, advertisers: &[&str], view: KubeletView) -> Option<Finding> {
    let known = advertisers
        .first()
        .map_or("none of them".into(), |only| spoken(only));
    let finding = match (view.plugins, advertisers) {
        (2.., _) => Finding::new(
            Reason::MultipleAdvertisers,
            format!(
                "the kubelet is connected to {} plugins of {resource}; Landfall knows only of {known}",
                view.plugins
            ),
        ),
        (1, []) if view.is_served => Finding::new(
            Reason::UnknownAdvertiser,
            format!(
                "the kubelet is connected to a plugin of {resource} that the scenario does not describe"
            ),
        ),
        (_, [_]) if !view.is_served => Finding::new(
            Reason::NoAdvertiser,
            format!(
                "{known} runs, but the kubelet dropped {resource} when another plugin of it left"
            ),
        )
        .with_fix("Restart the plugin that stays, as `delete: {podsOf: …}` does."),
        _ => return None,
    };
    Some(Finding {
        involved: advertisers.iter().map(|id| (*id).into()).collect(),
        ..finding
    })
}

fn spoken(advertiser: &str) -> String {
    match advertiser
        .strip_prefix(Advertisement::DRA)
        .filter(|driver| !driver.contains('/'))
    {
        Some(driver) => format!("the DRA driver {driver}"),
        None if advertiser == Advertisement::HOST => "a service on the host".into(),
        None => advertiser.into(),
    }
}

/// Says why nothing advertises a resource on a node.
struct Explainer<'a> {
    observation: &'a Observation,
    resource: &'a str,
    neighbours: Groups<'a, Pod>,
}

impl<'a> Explainer<'a> {
    fn new(observation: &'a Observation, resource: &'a str) -> Self {
        Self {
            observation,
            resource,
            neighbours: observation.objects.pods_by_node(),
        }
    }

    fn no_advertiser(&self, node: &Node, own: &NodePlugins) -> Finding {
        let (observation, resource) = (self.observation, self.resource);
        let others = own
            .advertisements
            .iter()
            .map(|offer| offer.resource.clone());
        let others = joined(
            others.chain(
                own.through_dra
                    .keys()
                    .map(|driver| format!("{driver} through DRA")),
            ),
            ", ",
        );
        let nothing = format!(
            "nothing advertises {resource}{}",
            if others.is_empty() {
                others
            } else {
                format!(" (the node has {others})")
            }
        );
        let Some(plan) = observation
            .inventory
            .nodes
            .get(&node.metadata.name)
            .filter(|plan| plan.gpus > 0)
        else {
            return Finding::new(
                Reason::NoAdvertiser,
                format!("{nothing}: the node declares no `gpus`"),
            );
        };
        let would_advertise = |workload: &&Workload| {
            observation
                .pod_effects(&workload.template, Some(workload), plan)
                .offers
                .contains_key(resource)
        };
        let plugins: Vec<&Workload> = observation
            .workloads
            .iter()
            .filter(would_advertise)
            .collect();
        let causes = plugins.iter().flat_map(|plugin| {
            Subject::new(observation, plugin, &self.neighbours)
                .keeping_away(node)
                .into_iter()
                .map(|cause| cause.of(&plugin.id))
        });
        let causes: Vec<Finding> = causes.collect();
        let account = match (&plugins[..], &causes[..]) {
            _ if observation.inventory.is_inferred && causes.is_empty() => {
                "the node has none allocatable".into()
            }
            ([], _) => format!(
                "no workload is a known plugin for {} GPUs that mounts the kubelet's device-plugins folder",
                plan.vendor.name()
            ),
            (_, []) => format!(
                "{} has no running pod there",
                joined(plugins.iter().map(|plugin| &plugin.id), ", ")
            ),
            _ => joined(causes.iter().map(Finding::message), "; "),
        };
        Finding {
            fix: causes
                .first()
                .and_then(|cause| cause.fix.clone())
                .filter(|_| plugins.len() == 1),
            involved: plugins
                .iter()
                .map(|plugin| plugin.id.clone())
                .chain(causes.iter().flat_map(|cause| cause.involved.clone()))
                .collect(),
            ..Finding::new(Reason::NoAdvertiser, format!("{nothing}; {account}"))
        }
    }
}
