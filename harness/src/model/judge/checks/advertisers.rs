//! The checks on who offers a node's devices: `singleAdvertiser` and `allocates`.
//!
//! An advertiser is a device plugin, a DRA driver or a service on the host. It is identified by the
//! ID of its workload, by `dra/DRIVER` if only its ResourceSlices are known, or by `host`.

use std::collections::BTreeSet;

use super::essentials::is_idle_by_design;
use crate::k8s::objects::{Groups, Node};
use crate::k8s::pod::Pod;
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::placement::readiness::explain_first_unready_pod;
use crate::model::judge::placement::waiting::describe_scheduler_refusal;
use crate::model::judge::programs::add_basis;
use crate::model::judge::{CheckResult, Finding};
use crate::model::observation::{
    Advertisement, Allocation, CATALOGUE, KubeletView, NodePlugins, Observation, PodEffects,
    Workload, is_gpu_resource,
};
use crate::model::plan::{Advertiser, NodePlan, NodeSet, Reason, Request};
use crate::util::text::joined;

/// Checks that each of the nodes has exactly one advertiser of the resource, which must be `by` if
/// that is given.
pub fn check_single_advertiser(
    observation: &Observation,
    resource: &str,
    nodes: &NodeSet,
    by: Option<&Advertiser>,
) -> CheckResult {
    let nodes = observation.nodes_in(nodes)?;
    let expected_ids: Option<Vec<&str>> = match by {
        Some(Advertiser::Workloads(set)) => {
            let workloads = observation.workloads_in(set)?;
            let ids = workloads.into_iter().map(|workload| workload.id.as_str());
            Some(ids.collect())
        }
        Some(Advertiser::Host) => Some(vec![Advertisement::HOST]),
        None => None,
    };

    let plugins_by_node = observation.plugins();
    let checker = ResourceChecker::new(observation, resource);
    let mut findings = vec![];
    for node in nodes {
        let name = node.metadata.name.as_str();
        let plugins = &plugins_by_node[name];
        for workload_id in &plugins.unknown {
            findings.push(explain_unknown_plugin(workload_id).on_node("on", name));
        }
        if let Some(finding) = checker.check_advertisers(node, plugins, expected_ids.as_deref()) {
            findings.push(finding.on_node("on", name));
        }
    }
    Ok(findings)
}

/// Checks that a probe pod that asked for one device ran on each of the nodes. The probes have
/// already been tried, and the observation holds their outcomes.
pub fn check_allocates(
    observation: &Observation,
    request: &Request,
    nodes: &NodeSet,
) -> CheckResult {
    let (Request::Resource(resource) | Request::DeviceClass(resource)) = request;
    let needs_device_plugin = matches!(request, Request::Resource(_));
    let plugins_by_node = observation.plugins();
    let checker = ResourceChecker::new(observation, resource);

    let mut findings = vec![];
    for node in observation.nodes_in(nodes)? {
        let name = &node.metadata.name;
        let probe = (request.clone(), name.clone());
        let finding = match observation.allocations.get(&probe) {
            Some(Allocation::Ran) => continue,
            Some(Allocation::Unschedulable(message)) => {
                let plugins = &plugins_by_node[name.as_str()];
                if needs_device_plugin && plugins.plugins_for(resource).next().is_none() {
                    let no_advertiser = checker.explain_no_advertiser(node, plugins);
                    Finding {
                        reason: Reason::Unschedulable,
                        cause: format!("Insufficient {resource}: {}", no_advertiser.cause),
                        ..no_advertiser
                    }
                } else {
                    Finding::new(Reason::Unschedulable, describe_scheduler_refusal(message))
                }
            }
            Some(Allocation::Failed(message)) => Finding::new(Reason::AllocationFailed, message),
            None => Finding::new(Reason::AllocationFailed, "none was tried"),
        };
        findings.push(finding.on_node("no probe pod ran on", name));
    }
    Ok(findings)
}

/// Whether the workload is, or looks like, a device plugin or DRA driver. The first GPU node, or
/// else the first node, stands for all of them.
pub fn may_advertise(observation: &Observation, workload: &Workload) -> bool {
    let plans = || observation.inventory.nodes.values();
    plans()
        .find(|plan| plan.gpus > 0)
        .or(plans().next())
        .is_some_and(|plan| {
            let effects = observation.template_effects(workload, plan);
            effects.is_unknown_plugin || effects.dra_driver.is_some() || effects.is_plugin()
        })
}

/// Judges and explains the advertisers of one resource, node by node.
pub struct ResourceChecker<'a> {
    observation: &'a Observation,
    resource: &'a str,
    pods_by_node: Groups<'a, Pod>,
}

impl<'a> ResourceChecker<'a> {
    pub fn new(observation: &'a Observation, resource: &'a str) -> Self {
        Self {
            observation,
            resource,
            pods_by_node: observation.objects.pods_by_node(),
        }
    }

    /// Returns a finding unless the node has exactly one advertiser. If `expected_ids` is given,
    /// that advertiser must be among them.
    fn check_advertisers(
        &self,
        node: &Node,
        plugins: &NodePlugins,
        expected_ids: Option<&[&str]>,
    ) -> Option<Finding> {
        let resource = self.resource;
        let device_plugins: Vec<&str> = plugins.plugins_for(resource).collect();
        let mut advertisers = device_plugins.clone();
        advertisers.extend(plugins.drivers_for(resource));
        if advertisers.len() > 1 {
            let plugin_count = device_plugins.len();
            return Some(explain_multiple_advertisers(
                resource,
                &advertisers,
                plugin_count,
            ));
        }

        // What a real kubelet reports overrules what the pods suggest.
        if let Some(views) = self.observation.kubelets.get(&node.metadata.name) {
            let view = views.get(resource).copied().unwrap_or_default();
            let known_plugin = device_plugins.first().copied();
            if let Some(finding) = find_kubelet_mismatch(resource, known_plugin, view) {
                return Some(finding);
            }
        }

        let Some(&advertiser) = advertisers.first() else {
            return Some(self.explain_no_advertiser(node, plugins));
        };
        if let Some(expected_ids) = expected_ids
            && !expected_ids.contains(&advertiser)
        {
            return Some(explain_wrong_advertiser(resource, advertiser, expected_ids));
        }
        None
    }

    /// Explains why nothing advertises the resource on the node.
    pub fn explain_no_advertiser(&self, node: &Node, plugins: &NodePlugins) -> Finding {
        let inventory = &self.observation.inventory;
        let summary = describe_missing_resource(self.resource, plugins);
        let plan = match inventory.nodes.get(&node.metadata.name) {
            Some(plan) if plan.gpus > 0 || !is_gpu_resource(self.resource) => plan,
            _ => {
                let cause = format!("{summary}: the node declares no `gpus`");
                return Finding::new(Reason::NoAdvertiser, cause);
            }
        };

        let candidates = self.find_candidate_plugins(plan);
        let mut causes = vec![];
        for workload in &candidates {
            let placement = WorkloadPlacement::new(self.observation, workload, &self.pods_by_node);
            let own_causes = match placement.explain_useless_mount() {
                Some(mount) => vec![mount],
                None if placement.has_pod_on(node) => {
                    let unready =
                        explain_first_unready_pod(self.observation, placement.pods_on(node));
                    unready.into_iter().collect()
                }
                None => placement.exclusion_causes(node),
            };
            for cause in own_causes {
                causes.push(cause.for_workload(&workload.id));
            }
        }

        if causes.is_empty() {
            let mut finding = Finding::new(Reason::NoAdvertiser, &summary);
            let pods = self.pods_by_node.get(&node.metadata.name);
            if add_basis(self.observation, &mut finding, pods, |own| {
                own.may_offer(self.resource)
            }) {
                return finding;
            }
        }

        let mut involved: Vec<String> = candidates
            .iter()
            .map(|workload| workload.id.clone())
            .collect();
        let explanation = if !causes.is_empty() {
            joined(causes.iter().map(Finding::message), "; ")
        } else if inventory.is_inferred {
            "the node has none allocatable".into()
        } else if candidates.is_empty() && !is_gpu_resource(self.resource) {
            "no workload is a known plugin of it".into()
        } else if candidates.is_empty() {
            format!(
                "no workload is a known plugin for {} GPUs \
                 that mounts the kubelet's device-plugins folder",
                plan.vendor.name()
            )
        } else if candidates.iter().any(|own| self.runs_on(own, node)) {
            format!(
                "{} has no configuration that would give it",
                involved.join(", ")
            )
        } else {
            format!("{} has no running pod there", involved.join(", "))
        };
        for cause in &causes {
            involved.extend_from_slice(&cause.involved);
        }

        // With several candidates, there is no telling which one the user wants on the node.
        let finding = Finding {
            involved,
            ..Finding::new(Reason::NoAdvertiser, format!("{summary}; {explanation}"))
        };
        let mut working = candidates
            .iter()
            .filter(|own| !is_idle_by_design(self.observation, own));
        let only = working
            .next()
            .filter(|_| working.next().is_none())
            .or(candidates.first().filter(|_| candidates.len() == 1));
        match causes
            .iter()
            .find(|cause| cause.workload.as_ref() == only.map(|own| &own.id))
        {
            Some(cause) => finding.caused_by(cause),
            None => finding,
        }
    }

    /// Adds to `finding` who advertises the resource on the node, and from which settings.
    pub fn add_advertiser_basis(&self, finding: &mut Finding, node: &Node, plugins: &NodePlugins) {
        let pods = self.pods_by_node.get(&node.metadata.name);
        let is_advertiser = |effects: &PodEffects| {
            effects
                .offers
                .iter()
                .any(|own| own.resource == self.resource)
        };
        if !add_basis(self.observation, finding, pods, is_advertiser) {
            let ids: Vec<&str> = plugins.plugins_for(self.resource).collect();
            finding.cause += &format!(
                "; it is advertised by {}",
                describe_advertisers(&ids, " and by ")
            );
        }
    }

    fn runs_on(&self, workload: &Workload, node: &Node) -> bool {
        let placement = WorkloadPlacement::new(self.observation, workload, &self.pods_by_node);
        placement.pods_on(node).any(Pod::is_running)
    }

    /// Finds the workloads that would advertise the resource if they ran on such a node.
    fn find_candidate_plugins(&self, plan: &NodePlan) -> Vec<&'a Workload> {
        let observation = self.observation;
        let mut candidates = vec![];
        for workload in observation.known_workloads() {
            let effects = observation.template_effects(workload, plan);
            let is_disconnected =
                effects.offers.is_empty() && self.has_disconnected_plugin(workload, plan);
            if effects.may_offer(self.resource) || is_disconnected {
                candidates.push(workload);
            }
        }
        candidates
    }

    /// Whether the catalogue knows one of the workload's containers as a plugin of the resource,
    /// and that container can't reach the kubelet.
    fn has_disconnected_plugin(&self, workload: &Workload, plan: &NodePlan) -> bool {
        let pod = &workload.template;
        let mut plugins = CATALOGUE.plugin_containers(pod, &workload.meta.name);
        plugins.any(|(container, plugin)| {
            plugin.applies_to(plan)
                && plugin.resource.as_deref() == Some(self.resource)
                && !plugin.can_register(pod, container)
        })
    }
}

/// Says that nothing advertises the resource, and lists what the node advertises instead.
fn describe_missing_resource(resource: &str, plugins: &NodePlugins) -> String {
    let through_kubelet = plugins
        .advertisements
        .iter()
        .map(|advertisement| advertisement.resource.clone());
    let through_dra = plugins
        .dra_drivers
        .keys()
        .map(|driver| format!("{driver} through DRA"));
    let advertised = joined(
        through_kubelet.chain(through_dra).collect::<BTreeSet<_>>(),
        ", ",
    );

    let mut description = format!("nothing advertises {resource}");
    if !advertised.is_empty() {
        description += &format!(" (the node has {advertised})");
    }
    description
}

fn explain_unknown_plugin(workload_id: &str) -> Finding {
    let cause = "it mounts the kubelet's device-plugins folder, \
                 and is not a plugin that Landfall knows";
    let fix = format!(
        "Say what it advertises:\n    \
         standIns: [{{workloads: {workload_id}, advertises: [RESOURCE, …]}}]"
    );
    Finding::new(Reason::UnknownAdvertiser, cause)
        .with_fix(fix)
        .for_workload(workload_id)
}

fn explain_wrong_advertiser(resource: &str, actual_id: &str, expected_ids: &[&str]) -> Finding {
    let actual = describe_advertiser(actual_id);
    let expected = describe_advertisers(expected_ids, " or ");
    let cause = format!("{resource} is advertised by {actual}, not by {expected}");

    let finding = Finding::new(Reason::WrongAdvertiser, cause);
    if actual_id == Advertisement::HOST {
        finding
    } else {
        finding.for_workload(actual_id)
    }
}

/// `plugin_count` is the number of advertisers that register this very resource with the kubelet.
fn explain_multiple_advertisers(resource: &str, ids: &[&str], plugin_count: usize) -> Finding {
    let describe = |same: &[&str]| match same.len() {
        1 => describe_advertiser(same[0]),
        count => format!("{count} containers of {}", same[0]),
    };
    let advertisers = joined(ids.chunk_by(|a, b| a == b).map(describe), " and by ");
    let cause = format!("{resource} is advertised by {advertisers}");
    let fix = if plugin_count > 1 {
        "Keep all but one off the node: the kubelet can hand one plugin's device IDs to another."
    } else {
        "Turn off the plugin, or the DRA driver's GPUs: each can hand out the same GPU."
    };
    Finding {
        involved: ids.iter().copied().map(String::from).collect(),
        ..Finding::new(Reason::MultipleAdvertisers, cause).with_fix(fix)
    }
}

/// Returns a finding if the kubelet's view contradicts `known_plugin`, which is the one device
/// plugin of the resource that the node seems to have, if it has any.
fn find_kubelet_mismatch(
    resource: &str,
    known_plugin: Option<&str>,
    view: KubeletView,
) -> Option<Finding> {
    let known = match known_plugin {
        Some(id) => describe_advertiser(id),
        None => "none of them".into(),
    };

    let mut finding = if view.plugins > 1 {
        let cause = format!(
            "the kubelet is connected to {} plugins of {resource}; Landfall knows only of {known}",
            view.plugins
        );
        Finding::new(Reason::MultipleAdvertisers, cause)
    } else if known_plugin.is_none() && view.plugins == 1 && view.is_served {
        let cause = format!(
            "the kubelet is connected to a plugin of {resource} that the scenario does not describe"
        );
        Finding::new(Reason::UnknownAdvertiser, cause)
    } else if known_plugin.is_some() && !view.is_served {
        let cause = format!(
            "{known} runs, but the kubelet dropped {resource} when another plugin of it left"
        );
        Finding::new(Reason::NoAdvertiser, cause)
            .with_fix("Restart the plugin that stays, as `delete: {podsOf: …}` does.")
    } else {
        return None;
    };

    if let Some(id) = known_plugin {
        finding.involved.push(id.into());
    }
    Some(finding)
}

fn describe_advertisers(ids: &[&str], separator: &str) -> String {
    joined(ids.iter().copied().map(describe_advertiser), separator)
}

/// Turns an advertiser's ID into words for a message.
fn describe_advertiser(id: &str) -> String {
    // The ID of a workload in a namespace called `dra` has the same prefix, but a second slash.
    if let Some(driver) = id.strip_prefix(Advertisement::DRA_PREFIX)
        && !driver.contains('/')
    {
        format!("the DRA driver {driver}")
    } else if id == Advertisement::HOST {
        "a service on the host".into()
    } else {
        id.into()
    }
}
