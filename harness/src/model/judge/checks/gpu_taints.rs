//! Finds the taints that keep a workload off the GPU nodes that it is meant for.

use super::essentials::vendor_of;
use super::mistakes::is_control_plane;
use super::scheduled::NO_POD_ON;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules, RulesCache};
use crate::model::gpu_operator::upgrade::is_upgrading;
use crate::model::judge::placement::WorkloadPlacement;
use crate::model::judge::{Finding, all_nodes};
use crate::model::observation::{Observation, Workload, is_gpu_resource};
use crate::model::plan::{NodePlan, Reason, Vendor};

/// Prefixes of the labels that Node Feature Discovery (NFD), GPU Feature Discovery or the GPU
/// Operator would set if they were installed.
const DISCOVERY_LABEL_PREFIXES: [&str; 2] = ["nvidia.com/", "feature.node.kubernetes.io/"];

/// A DaemonSet for all nodes counts as meant for the GPU nodes if its name or one of its images
/// contains one of these.
const GPU_KEYWORDS: [&str; 5] = ["gpu", "nvidia", "dcgm", "cuda", "rocm"];

/// Searches one workload after another, and shares between them the work on the nodes.
pub struct TaintFinder<'a> {
    observation: &'a Observation,
    gpu_nodes: Vec<GpuNode<'a>>,
    selections: RulesCache<'a, Selection>,
}

struct GpuNode<'a> {
    node: &'a Node,
    plan: &'a NodePlan,
    /// The node as it would be once its GPUs were found.
    discovered: Node,
}

/// The workers that some placement rules select.
struct Selection {
    has_worker_without_gpus: bool,
    /// The positions of the GPU nodes that they select, or would once their GPUs were discovered.
    gpu_nodes: Vec<usize>,
    /// Those of `gpu_nodes` that have a taint which they do not tolerate.
    tainted_gpu_nodes: Vec<usize>,
}

impl<'a> TaintFinder<'a> {
    pub fn new(observation: &'a Observation) -> Self {
        // The cordon of a stalled upgrade has a finding of its own.
        let gpu_nodes = worker_nodes(observation)
            .filter(|(node, plan)| plan.gpus > 0 && !is_upgrading(node))
            .map(|(node, plan)| GpuNode {
                node,
                plan,
                discovered: with_gpu_presence_labels(observation, node, plan),
            });
        Self {
            observation,
            gpu_nodes: gpu_nodes.collect(),
            selections: RulesCache::new(),
        }
    }

    pub fn find(&mut self, workload: &'a Workload, placement: &WorkloadPlacement) -> Vec<Finding> {
        let rules = workload.rules();
        let select = || Selection::new(self.observation, &self.gpu_nodes, &rules);
        let selection = self.selections.get(&rules, select);

        let is_gpu_workload = !selection.has_worker_without_gpus || requests_gpus(workload);
        if !is_gpu_workload && workload.kind != Kind::DaemonSet {
            return Vec::new();
        }
        // A waiting pod may have other tolerations than its template.
        let positions = match placement.find_unplaced_pod() {
            Some(_) => &selection.gpu_nodes,
            None => &selection.tainted_gpu_nodes,
        };

        let vendor = vendor_of(workload);
        let mut findings = vec![];
        for &GpuNode { node, plan, .. } in positions.iter().map(|&index| &self.gpu_nodes[index]) {
            let is_missing = !placement.has_pod_on(node)
                && vendor.is_none_or(|vendor| vendor == plan.vendor)
                && (is_gpu_workload || seems_to_manage_gpus(self.observation, workload, plan));
            if !is_missing {
                continue;
            }
            for cause in placement.exclusion_causes(node) {
                if cause.reason == Reason::UntoleratedTaint {
                    findings.push(cause.on_node(NO_POD_ON, &node.metadata.name));
                }
            }
        }
        findings
    }
}

impl Selection {
    fn new(observation: &Observation, nodes: &[GpuNode], rules: &PlacementRules) -> Self {
        let gpu_nodes: Vec<usize> = (0..nodes.len())
            .filter(|&index| selects_after_discovery(rules, &nodes[index]))
            .collect();
        let is_tainted = |index: &usize| !rules.tolerates_taints_of(nodes[*index].node);
        Self {
            has_worker_without_gpus: worker_nodes(observation)
                .any(|(node, plan)| plan.gpus == 0 && rules.selects(node)),
            tainted_gpu_nodes: gpu_nodes.iter().copied().filter(is_tainted).collect(),
            gpu_nodes,
        }
    }
}

fn selects_after_discovery(rules: &PlacementRules, gpu_node: &GpuNode) -> bool {
    let GpuNode {
        discovered: node,
        plan,
        ..
    } = gpu_node;
    rules.blockers(node).iter().all(|blocker| match blocker {
        // A taint does not show where the workload is meant to go. It is the suspected mistake.
        Blocker::Taint(_) => true,
        Blocker::Selector { key, wanted, .. } => {
            is_undiscovered_label(key, node, plan) && wanted != "false"
        }
        Blocker::Affinity(_) => may_match_after_discovery(rules, node, plan),
        Blocker::NodeName(_) => false,
    })
}

/// Returns the node as it would be once its GPUs were found. Only the labels that say that a GPU is
/// present are added, because the more detailed ones could have any value.
fn with_gpu_presence_labels(observation: &Observation, node: &Node, plan: &NodePlan) -> Node {
    let mut node = node.clone();
    let labels = &mut node.metadata.labels;
    if let Some(key) = observation.missing_nfd_label(plan) {
        labels.entry(key).or_insert_with(|| "true".to_owned());
    }
    if plan.vendor == Vendor::Nvidia {
        let key = "nvidia.com/gpu.present".to_owned();
        labels.entry(key).or_insert_with(|| "true".to_owned());
    }
    node
}

/// Whether the node lacks this label, but could get it from the discovery of its GPUs.
fn is_undiscovered_label(key: &str, node: &Node, plan: &NodePlan) -> bool {
    let names_vendor = key.contains(plan.vendor.name()) || key.contains(plan.vendor.pci_id());
    let is_discovery_label = DISCOVERY_LABEL_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix));
    names_vendor && is_discovery_label && !node.metadata.labels.contains_key(key)
}

/// Whether some term of the workload's node affinity lacks only labels that discovery could add.
fn may_match_after_discovery(rules: &PlacementRules, node: &Node, plan: &NodePlan) -> bool {
    let terms = rules.node_terms().unwrap_or_default();
    terms.iter().any(|term| {
        term.match_fields.is_empty()
            && term.match_expressions.iter().all(|requirement| {
                requirement.matches(&node.metadata.labels)
                    || is_undiscovered_label(&requirement.key, node, plan)
            })
    })
}

fn requests_gpus(workload: &Workload) -> bool {
    workload.template.containers.iter().any(|container| {
        let resources = &container.resources;
        let mut names = resources.requests.keys().chain(resources.limits.keys());
        names.any(|name| is_gpu_resource(name))
    })
}

/// Whether the workload looks like a device plugin, labels nodes, or has a GPU keyword in its name
/// or images.
fn seems_to_manage_gpus(observation: &Observation, workload: &Workload, plan: &NodePlan) -> bool {
    let effects = observation.template_effects(workload, plan);
    if effects.is_unknown_plugin || effects.is_plugin() || !effects.labels.is_empty() {
        return true;
    }

    let mut containers = workload.template.containers.iter();
    has_gpu_keyword(&workload.meta.name)
        || containers.any(|container| has_gpu_keyword(&container.image))
}

fn has_gpu_keyword(text: &str) -> bool {
    GPU_KEYWORDS.iter().any(|keyword| text.contains(keyword))
}

/// The nodes outside the control plane that the inventory knows, each with its plan.
fn worker_nodes(observation: &Observation) -> impl Iterator<Item = (&Node, &NodePlan)> {
    all_nodes(observation)
        .filter(|node| !is_control_plane(node))
        .filter_map(|node| {
            let plan = observation.inventory.nodes.get(&node.metadata.name)?;
            Some((node, plan))
        })
}
