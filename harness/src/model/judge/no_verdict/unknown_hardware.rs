//! Takes the verdict away from a check that depends on a label or a resource which Landfall can't
//! work out, such as the memory of a GPU that is not in the catalogue.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::capacity::effective_requests;
use crate::k8s::objects::Node;
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::selector::{Operator, Requirement};
use crate::k8s::taint::Effect;
use crate::model::hardware::dra::{NVIDIA_DRIVER, NVIDIA_FIELDS, TOPOLOGY_FIELDS};
use crate::model::hardware::gfd::DEVICE_LABELS;
use crate::model::hardware::mig::CONFIG_LABEL;
use crate::model::hardware::{Fault, Unknown};
use crate::model::judge::checks::advertisers::may_advertise;
use crate::model::judge::{Finding, all_nodes, concerns_workload};
use crate::model::observation::{Observation, PodEffects, Workload};
use crate::model::plan::{NodeItem, Reason, Request, Rule};
use crate::util::text::matches_glob;

/// What a check would have to know.
struct Gap<'a> {
    /// The label, resource or device attribute.
    name: String,
    fault: Fault,
    node: Option<&'a str>,
    /// The workload that needs it. `None` means that the check itself does.
    workload: Option<&'a Workload>,
}

/// Replaces the findings that depend on something unknown with one `Unmodelled` finding. A check that
/// holds gets one too, if it could have failed.
pub fn void_dependent_findings(
    observation: &Observation,
    rule: &Rule,
    findings: &mut Vec<Finding>,
) {
    if observation.inventory.is_inferred {
        return;
    }
    let unknowns = Unknowns::new(observation);
    let mut gaps = unknowns.gaps_of_rule(rule);
    for workload in &observation.workloads {
        if depends_on(observation, rule, workload) {
            gaps.extend(unknowns.gaps_of_workload(rule, workload));
        }
    }

    let mut unmodelled = None;
    for gap in gaps {
        let count = findings.len();
        findings.retain(|finding| !gap.is_behind(finding));
        if unmodelled.is_none() && (findings.len() < count || gap.could_fail(rule)) {
            unmodelled = Some(gap.into_finding());
        }
    }
    findings.extend(unmodelled);
}

fn depends_on(observation: &Observation, rule: &Rule, workload: &Workload) -> bool {
    match rule {
        Rule::Allocatable { .. } | Rule::Allocates { .. } => may_advertise(observation, workload),
        Rule::Each { .. } | Rule::Undisturbed { .. } => false,
        _ => concerns_workload(observation, rule, workload),
    }
}

impl Gap<'_> {
    fn is_behind(&self, finding: &Finding) -> bool {
        let is_elsewhere = self
            .node
            .zip(finding.node.as_deref())
            .is_some_and(|(own, other)| own != other);
        let is_about_it = match self.workload {
            Some(Workload { id, .. }) => {
                finding.workload.as_ref() == Some(id) || finding.involved.contains(id)
            }
            None => self.node.is_none() || finding.cause.contains(&self.name),
        };
        let is_certain = matches!(
            finding.reason,
            Reason::AdmissionRefused | Reason::NoSuchWorkload
        );
        is_about_it && !is_elsewhere && !is_certain
    }

    /// Whether a check that holds might not hold on the real node.
    fn could_fail(&self, rule: &Rule) -> bool {
        self.workload.is_none() || !matches!(rule, Rule::NoLikelyMistake | Rule::RolledOut { .. })
    }

    fn into_finding(self) -> Finding {
        let cause = format!("{} is not known: {}", self.name, self.fault.cause);
        Finding {
            node: self.node.map(String::from),
            workload: self.workload.map(|workload| workload.id.clone()),
            ..Finding::new(Reason::Unmodelled, cause).with_fix(self.fault.fix)
        }
    }
}

/// The effects of the pods on each node that leave something unknown.
struct Unknowns<'a> {
    observation: &'a Observation,
    by_node: BTreeMap<&'a str, Vec<&'a PodEffects>>,
}

impl<'a> Unknowns<'a> {
    fn new(observation: &'a Observation) -> Self {
        let mut by_node: BTreeMap<&str, Vec<&PodEffects>> = BTreeMap::new();
        for active in observation
            .active_pods()
            .iter()
            .filter(|active| active.is_labelling)
        {
            let effects = active.effects;
            let lists = [
                &effects.unknown_labels,
                &effects.unknown_resources,
                &effects.assumed_resources,
            ];
            if lists.iter().any(|list| !list.is_empty()) || !effects.unknown_taints.is_empty() {
                by_node.entry(active.node).or_default().push(effects);
            }
        }
        Self {
            observation,
            by_node,
        }
    }

    fn find(
        &self,
        node: &'a Node,
        name: &str,
        list: fn(&PodEffects) -> &Vec<Unknown>,
    ) -> Option<Gap<'a>> {
        let effects = self.by_node.get(node.metadata.name.as_str())?;
        let unknown = effects
            .iter()
            .flat_map(|own| list(own))
            .find(|own| own.covers(name))?;
        Some(Gap {
            name: name.into(),
            fault: unknown.fault.clone(),
            node: Some(&node.metadata.name),
            workload: None,
        })
    }

    /// A label that the node has is known, unless a labeller would have rewritten it by now.
    fn label(&self, node: &'a Node, key: &str) -> Option<Gap<'a>> {
        let gap = self.find(node, key, |effects| &effects.unknown_labels)?;
        let Some(value) = node.metadata.labels.get(key) else {
            return Some(gap);
        };
        let mut labellers = self.by_node[node.metadata.name.as_str()].iter();
        if labellers.any(|effects| effects.labels.contains_key(key)) {
            return None;
        }

        let planned = &self
            .observation
            .inventory
            .nodes
            .get(&node.metadata.name)?
            .labels;
        let has_new_layout = planned.get(CONFIG_LABEL) != node.metadata.labels.get(CONFIG_LABEL);
        let is_as_dumped = planned.get(key) == Some(value)
            && !(has_new_layout && DEVICE_LABELS.iter().any(|glob| matches_glob(glob, key)));
        let is_labellers = node
            .metadata
            .annotations
            .own_labels()
            .values()
            .any(|own| own.get(key) == Some(value));
        (is_labellers && !is_as_dumped).then_some(gap)
    }

    /// Finds a taint that the node may have, and that would keep the workload off it.
    fn taint(&self, node: &'a Node, rules: &PlacementRules) -> Option<Gap<'a>> {
        let effects = self.by_node.get(node.metadata.name.as_str())?.iter();
        let mut taints = effects.flat_map(|own| &own.unknown_taints);
        let (taint, fault) = taints.find(|(taint, _)| {
            taint.effect != Effect::PreferNoSchedule && !rules.tolerates(taint)
        })?;
        Some(Gap {
            name: format!("the taint {taint}"),
            fault: fault.clone(),
            node: Some(&node.metadata.name),
            workload: None,
        })
    }

    /// A resource that the scenario gives the node is known.
    fn resource(&self, node: &'a Node, name: &str) -> Option<Gap<'a>> {
        let plan = self.observation.inventory.nodes.get(&node.metadata.name);
        let is_given = plan.is_some_and(|plan| {
            plan.host_services.contains_key(name) || plan.other_capacity.contains_key(name)
        });
        self.find(node, name, |effects| &effects.unknown_resources)
            .filter(|_| !is_given)
    }

    fn gaps_of_rule(&self, rule: &Rule) -> Vec<Gap<'a>> {
        let Some(set) = rule.nodes().filter(|_| !self.by_node.is_empty()) else {
            return Vec::new();
        };
        for key in set.selector_keys() {
            if let Some(gap) = all_nodes(self.observation).find_map(|node| self.label(node, key)) {
                // The whole set is in doubt, and so is every finding.
                return vec![Gap { node: None, ..gap }];
            }
        }

        let mut gaps = Vec::new();
        for node in self.observation.nodes_in(set).unwrap_or_default() {
            match rule {
                Rule::NodeLabel { rule, .. } => gaps.extend(self.label(node, rule.key())),
                Rule::SingleAdvertiser { resource, .. }
                | Rule::Allocates {
                    request: Request::Resource(resource),
                    ..
                } => gaps.extend(self.resource(node, resource)),
                Rule::Allocatable { resources, .. } => {
                    gaps.extend(resources.keys().filter_map(|name| {
                        let assumed =
                            || self.find(node, name, |effects| &effects.assumed_resources);
                        self.resource(node, name).or_else(assumed)
                    }))
                }
                _ => {}
            }
        }
        gaps
    }

    /// Finds the nodes, among those that the check is about, which the workload may or may not fit.
    fn gaps_of_workload(&self, rule: &Rule, workload: &'a Workload) -> Vec<Gap<'a>> {
        let mut gaps = Vec::from_iter(find_unknown_attribute(self.observation, workload));
        let named: Option<BTreeSet<&str>> = match rule {
            Rule::Scheduled { only: true, .. } => None,
            _ if self.by_node.is_empty() => None,
            _ => rule
                .nodes()
                .filter(|set| !set.of.contains(&NodeItem::Selected))
                .map(|set| {
                    let nodes = self.observation.nodes_in(set).unwrap_or_default();
                    nodes
                        .into_iter()
                        .map(|node| node.metadata.name.as_str())
                        .collect()
                }),
        };

        let rules = workload.rules();
        let requests = effective_requests(&workload.template);
        for name in self
            .by_node
            .keys()
            .filter(|name| named.as_ref().is_none_or(|named| named.contains(*name)))
        {
            let node = &*self.observation.objects.nodes[*name];
            let label = workload
                .mentioned_label_keys()
                .find_map(|key| self.label(node, key));
            let gap = match label {
                Some(gap) => self.is_undecided(workload, node).then_some(gap),
                None => requests
                    .keys()
                    .find_map(|name| self.resource(node, name))
                    .filter(|_| rules.allows(node)),
            };
            gaps.extend(gap.or_else(|| self.taint(node, &rules).filter(|_| rules.allows(node))));
        }
        for gap in &mut gaps {
            gap.workload = Some(workload);
        }
        gaps
    }

    /// Whether the unknown labels alone decide if the workload's rules allow the node.
    fn is_undecided(&self, workload: &Workload, node: &'a Node) -> bool {
        let is_unknown = |key: &str| self.label(node, key).is_some();
        let is_ruled_out = workload
            .rules()
            .blockers(node)
            .iter()
            .any(|blocker| match blocker {
                Blocker::Selector { key, .. } => !is_unknown(key),
                Blocker::Affinity(_) => false,
                Blocker::Taint(_) | Blocker::NodeName(_) => true,
            });

        // `None` is a term that the unknown labels decide.
        let terms = workload.template.node_terms().unwrap_or_default();
        let outcomes: Vec<Option<bool>> = terms
            .iter()
            .map(|term| {
                let (unknown, known): (Vec<_>, Vec<_>) =
                    term.match_expressions.iter().partition(|own| {
                        is_unknown(&own.key) && !asks_for_nvidia_cpu_in_vain(own, node)
                    });
                let may_match = known.iter().all(|own| own.matches(&node.metadata.labels));
                (unknown.is_empty() || !may_match).then_some(may_match)
            })
            .collect();
        let surely_matches = terms.is_empty() || outcomes.contains(&Some(true));
        let may_match = surely_matches || outcomes.contains(&None);
        let has_unknown_selector = workload
            .template
            .node_selector
            .keys()
            .any(|key| is_unknown(key));
        !is_ruled_out && may_match && (has_unknown_selector || !surely_matches)
    }
}

/// NVIDIA's charts select its own Arm boards by their CPU's vendor, which no amd64 node can have.
fn asks_for_nvidia_cpu_in_vain(requirement: &Requirement, node: &Node) -> bool {
    let arch = node.metadata.labels.get("kubernetes.io/arch");
    requirement.key.ends_with("/cpu-model.vendor_id")
        && requirement.operator == Operator::In
        && requirement.values == ["NVIDIA"]
        && arch.is_some_and(|arch| arch == "amd64")
}

/// Finds what a waiting pod's claims ask of NVIDIA's devices, if the simulated ones can't answer it.
fn find_unknown_attribute<'a>(observation: &Observation, workload: &Workload) -> Option<Gap<'a>> {
    let gap = |name: &str, cause: &str, fix: &str| Gap {
        name: name.into(),
        fault: Fault::new(cause, fix),
        node: None,
        workload: None,
    };
    let unpublished = |name: &str| {
        gap(
            &format!("the devices' {name}"),
            "NVIDIA's DRA driver may publish it, and the simulated one has no value for it",
            "Give the node a `product` of the catalogue and a driver, or leave that out of the claim.",
        )
    };

    // The scheduler fails on a selector that reads a field which a device lacks.
    for error in workload.pods.iter().filter_map(|pod| pod.scheduler_error()) {
        let key = error
            .split_once("no such key: ")
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_alphanumeric()).next());
        if let Some(name) = key.filter(|name| NVIDIA_FIELDS.contains(name)) {
            return Some(unpublished(name));
        }
    }

    let claims = workload
        .pods
        .iter()
        .find_map(|pod| observation.waiting_claims.get(&pod.metadata.uid))?;
    let mut drivers = observation.active_pods();
    drivers.retain(|active| active.effects.dra_driver.as_deref() == Some(NVIDIA_DRIVER));
    let has_unknown_gpu = drivers.iter().any(|active| {
        let plan = observation.inventory.nodes.get(active.node);
        plan.is_some_and(|plan| plan.gpu().is_none() && !plan.has_fake_gpu())
    });
    let mut unknown = TOPOLOGY_FIELDS
        .into_iter()
        .chain(has_unknown_gpu.then_some("productName"));
    if let Some(name) = unknown
        .find(|name| claims.contains(name))
        .filter(|_| !drivers.is_empty())
    {
        return Some(unpublished(name));
    }

    let containers = drivers
        .iter()
        .flat_map(|active| &active.pod.spec.containers);
    let mut variables = containers.flat_map(|container| &container.env);
    variables
        .any(|own| own.value.contains("DynamicMIG=true"))
        .then(|| {
            gap(
                "the set of MIG devices",
                "the DRA driver's DynamicMIG feature is on, which is not modelled",
                "Cut the GPUs with the MIG manager, or leave the workload out with `except`.",
            )
        })
}
