//! Upgrades drivers node by node, as in `pkg/upgrade` of NVIDIA/k8s-operator-libs.
//!
//! A driver's DaemonSet never replaces a pod by itself. The operator cordons a node, evicts the pods
//! that use its GPUs, and deletes the old driver pod. The node's label holds how far it has got.
//!
//! Each step is taken on a settled cluster, so a wait that nothing will end has timed out by then.

mod pods;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::containers::INSTALL_DIGEST_VARIABLE;
use super::labels::DEPLOY_LABEL_PREFIX;
use super::table::Table;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::pod::{Pod, PodSpec};
use crate::model::diff::rollouts::MAX_PACED_NODES;
use crate::model::hardware::Fault;
use crate::model::observation::{Observation, Workload, is_from_current_template, is_gpu_resource};
use crate::util::json::merge;
use pods::NodePods;

pub const STATE_LABEL: &str = "nvidia.com/gpu-driver-upgrade-state";
const SKIP_LABEL: &str = "nvidia.com/gpu-driver-upgrade.skip";
/// The annotation of a node that was cordoned before its upgrade, and stays so after it.
const WAS_CORDONED_ANNOTATION: &str =
    "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable";

const REQUIRED: &str = "upgrade-required";
const WAITING_FOR_JOBS: &str = "wait-for-jobs-required";
const DELETING_PODS: &str = "pod-deletion-required";
const DRAINING: &str = "drain-required";
const RESTARTING: &str = "pod-restart-required";
const FAILED: &str = "upgrade-failed";
const DONE: &str = "upgrade-done";

/// The value of a deploy label while the driver manager keeps that operand off the node.
const PAUSED: &str = "paused-for-driver-upgrade";
/// The deploy names that it never pauses.
const UNPAUSED: [&str; 4] = ["driver", "vgpu-manager", "node-status-exporter", "operands"];

/// Driver DaemonSets that are upgraded under one `upgradePolicy`.
pub struct UpgradeGroup {
    pub daemon_sets: Vec<String>,
    pub policy: Value,
    /// Why the operator leaves their old pods alone, if it does.
    pub why_off: Option<&'static str>,
}

/// What the operator does next on one node.
#[derive(Debug)]
pub enum Step<'a> {
    /// Holds a merge patch of the node.
    Patch(Value),
    /// Evicts the pods. If a PodDisruptionBudget lets none go, the node gets the patch `on_refusal`.
    Evict {
        pods: Vec<&'a Arc<Pod>>,
        on_refusal: Value,
    },
    DeleteDriver(&'a Arc<Pod>),
    /// Gives up on the node, with this patch.
    Fail(Value, Fault),
    /// Nothing happens until the fault is mended.
    Stall(Fault),
}

/// A node with a driver pod.
struct DriverNode<'a> {
    node: &'a Node,
    pod: &'a Arc<Pod>,
    is_outdated: bool,
    /// Whether the new pod installs the same driver in the same way, so that no GPU pod has to leave.
    only_restarts: bool,
}

impl DriverNode<'_> {
    fn state(&self) -> &str {
        self.node
            .metadata
            .labels
            .get(STATE_LABEL)
            .map_or("", String::as_str)
    }
}

impl UpgradeGroup {
    /// An NVIDIADriver's own policy is on by default, and has every section.
    pub fn of_driver(own_policy: &Value, daemon_sets: Vec<String>) -> Self {
        let mut policy = json!({"autoUpgrade": true, "podDeletion": {}});
        if own_policy.is_object() {
            merge(&mut policy, own_policy);
        }
        Self {
            daemon_sets,
            why_off: (policy["autoUpgrade"] != true)
                .then_some("the NVIDIADriver's upgradePolicy.autoUpgrade is off"),
            policy,
        }
    }

    /// Returns the next step on each node that has one, by the node's name.
    pub fn next_steps<'a>(
        &self,
        table: &Table,
        namespace: &str,
        observation: &'a Observation,
    ) -> BTreeMap<&'a str, Step<'a>> {
        let nodes = self.driver_nodes(namespace, observation);
        let name_of = |own: &DriverNode<'a>| own.node.metadata.name.as_str();
        if let Some(why) = self.why_off {
            let fix = "Turn autoUpgrade on, or delete the old driver pods yourself.";
            let outdated = nodes.iter().filter(|own| own.is_outdated);
            return outdated
                .map(|own| (name_of(own), Step::Stall(Fault::new(why, fix))))
                .collect();
        }

        let pods_by_node = observation.objects.pods_by_node();
        let mut slots = self.free_slots(&nodes);
        let pods_on = |own: &DriverNode<'a>| NodePods {
            observation,
            pods: pods_by_node.get(name_of(own)),
            evicts_claims: table.evicts_claims,
        };

        let mut in_turn: Vec<&DriverNode> = nodes.iter().collect();
        let has_slot = slots.as_ref().is_ok_and(|free| *free > 0);
        if observation.inventory.shortens_rollouts && has_slot && has_begun_well(&nodes) {
            // The nodes with nothing to evict fare as the first did, so they can go together.
            let is_idle = |own: &&DriverNode<'a>| {
                let gpu_pods = pods_on(own).using_gpus(&self.policy["podDeletion"]);
                own.state() == REQUIRED
                    && !is_skipped(own.node)
                    && gpu_pods.is_ok_and(|pods| pods.is_empty())
            };
            let idle: Vec<&DriverNode> = nodes.iter().filter(is_idle).collect();
            if idle.len() > MAX_PACED_NODES {
                slots = Ok(idle.len());
                in_turn = idle;
            }
        }

        let mut steps = BTreeMap::new();
        for own in in_turn {
            let step = self.next_step(own, &pods_on(own), &mut slots);
            steps.extend(step.map(|step| (name_of(own), step)));
        }
        steps
    }

    fn driver_nodes<'a>(
        &self,
        namespace: &str,
        observation: &'a Observation,
    ) -> Vec<DriverNode<'a>> {
        let objects = &observation.objects;
        let is_own = |workload: &&Workload| {
            workload.kind == Kind::DaemonSet
                && workload.meta.namespace == namespace
                && self.daemon_sets.contains(&workload.meta.name)
        };
        let mut nodes = Vec::new();
        for workload in observation.workloads.iter().filter(is_own) {
            let controller = objects.controllers.get(&workload.meta.uid);
            nodes.extend(workload.current_pods().filter_map(|pod| {
                Some(DriverNode {
                    node: objects.nodes.get(pod.node()?)?,
                    pod,
                    only_restarts: install_digest(&pod.spec)
                        .is_some_and(|own| Some(own) == install_digest(&workload.template)),
                    is_outdated: !is_from_current_template(objects, controller?, pod),
                })
            }));
        }
        nodes.sort_by_key(|own| &own.node.metadata.name);
        nodes
    }

    /// Counts the nodes that may begin now. If there are none, the error says which limit is reached.
    fn free_slots(&self, nodes: &[DriverNode]) -> Result<usize, Fault> {
        let busy = nodes.iter().filter(|own| is_upgrading(own.node)).count();
        let cordoned = nodes
            .iter()
            .filter(|own| own.node.spec.unschedulable)
            .count();
        let parallel = match self.policy["maxParallelUpgrades"].as_u64().unwrap_or(1) {
            0 => nodes.len(),
            limit => limit as usize,
        };
        let limit = &self.policy["maxUnavailable"];
        let percent = limit
            .as_str()
            .unwrap_or("25%")
            .strip_suffix('%')
            .and_then(|own| own.parse::<usize>().ok());
        let unavailable = match limit.as_u64() {
            Some(count) => count as usize,
            None => nodes
                .len()
                .saturating_mul(percent.unwrap_or(100))
                .div_ceil(100),
        };

        if busy == 0 && cordoned >= unavailable {
            return Err(Fault::new(
                format!(
                    "{cordoned} of the {} nodes are cordoned, and maxUnavailable allows {unavailable}",
                    nodes.len()
                ),
                "Uncordon a node, or raise upgradePolicy.maxUnavailable.",
            ));
        }
        Ok(parallel
            .saturating_sub(busy)
            .min(unavailable.saturating_sub(cordoned)))
    }

    fn next_step<'a>(
        &self,
        own: &DriverNode<'a>,
        pods: &NodePods<'a, '_>,
        slots: &mut Result<usize, Fault>,
    ) -> Option<Step<'a>> {
        let is_ready = !own.is_outdated && own.pod.is_ready();
        let step = match own.state() {
            "" | DONE if own.is_outdated => Step::Patch(enter(REQUIRED)),
            "" => Step::Patch(enter(DONE)),
            DONE => return None,
            REQUIRED
                if self.policy["waitForCompletion"]["podSelector"]
                    .as_str()
                    .is_none_or(str::is_empty) =>
            {
                return begin(own.node, DELETING_PODS, slots);
            }
            REQUIRED => return begin(own.node, WAITING_FOR_JOBS, slots),
            FAILED | RESTARTING if is_ready => Step::Patch(finish(own.node)),
            FAILED => return None,
            WAITING_FOR_JOBS | DELETING_PODS if own.only_restarts => Step::Patch(enter(RESTARTING)),
            WAITING_FOR_JOBS | DELETING_PODS => {
                match pods.find_awaited(&self.policy["waitForCompletion"]) {
                    Some(fault) => Step::Stall(fault),
                    None => self.delete_gpu_pods(own.node, pods),
                }
            }
            DRAINING => evict(own.node, pods.to_drain(&self.policy["drain"]), FAILED),
            _ if !own.is_outdated => Step::Stall(Fault::new(
                "the new driver pod is not Ready",
                "Mend that pod, and the upgrade goes on.",
            )),
            _ if own.only_restarts => Step::DeleteDriver(own.pod),
            _ => restart_driver(own, pods),
        };
        Some(step)
    }

    /// Draining is only what the operator falls back on.
    fn delete_gpu_pods<'a>(&self, node: &Node, pods: &NodePods<'a, '_>) -> Step<'a> {
        let settings = &self.policy["podDeletion"];
        if !settings.is_object() {
            return Step::Stall(Fault::new(
                "driver.upgradePolicy has no podDeletion, which the operator fails without",
                "Add `podDeletion: {}` to driver.upgradePolicy.",
            ));
        }
        let may_drain = self.policy["drain"]["enable"] == true;
        match pods.using_gpus(settings) {
            Err(_) if may_drain => Step::Patch(enter(DRAINING)),
            victims => evict(node, victims, if may_drain { DRAINING } else { FAILED }),
        }
    }
}

/// Whether one node has its new driver, and none is in the middle of its upgrade.
fn has_begun_well(nodes: &[DriverNode]) -> bool {
    let is_upgraded =
        |own: &DriverNode| own.state() == DONE && !own.is_outdated && own.pod.is_ready();
    nodes.iter().any(is_upgraded) && !nodes.iter().any(|own| is_upgrading(own.node))
}

fn install_digest(pod: &PodSpec) -> Option<&String> {
    let mut variables = pod.containers.iter().flat_map(|container| &container.env);
    variables
        .find(|own| own.name == INSTALL_DIGEST_VARIABLE)
        .map(|own| &own.value)
}

fn enter(state: &str) -> Value {
    json!({"metadata": {"labels": {STATE_LABEL: state}}})
}

fn is_skipped(node: &Node) -> bool {
    node.metadata
        .labels
        .get(SKIP_LABEL)
        .is_some_and(|value| value == "true")
}

/// A node that is cordoned already takes no slot.
fn begin<'a>(node: &Node, first_state: &str, slots: &mut Result<usize, Fault>) -> Option<Step<'a>> {
    if is_skipped(node) {
        let cause = format!("the node has {SKIP_LABEL}=true");
        return Some(Step::Stall(Fault::new(cause, "Remove that label.")));
    }
    let mut patch = enter(first_state);
    match slots {
        _ if node.spec.unschedulable => {
            // A node that is sent back from a failure was cordoned by its first try.
            if node.metadata.annotations.upgrade_was_cordoned.is_none() {
                patch["metadata"]["annotations"] = json!({WAS_CORDONED_ANNOTATION: "true"});
            }
        }
        Err(fault) => return Some(Step::Stall(fault.clone())),
        Ok(0) => return None,
        Ok(free) => {
            *free -= 1;
            patch["metadata"]["annotations"] = json!({WAS_CORDONED_ANNOTATION: "false"});
            patch["spec"] = json!({"unschedulable": true});
        }
    }
    Some(Step::Patch(patch))
}

fn evict<'a>(
    node: &Node,
    victims: Result<Vec<&'a Arc<Pod>>, Fault>,
    state_on_refusal: &str,
) -> Step<'a> {
    match victims {
        // The new driver pod begins by stopping the other operands.
        Ok(pods) if pods.is_empty() => {
            let mut labels = relabel_operands(node, "true", PAUSED);
            labels[STATE_LABEL] = RESTARTING.into();
            Step::Patch(json!({"metadata": {"labels": labels}}))
        }
        Ok(pods) => Step::Evict {
            pods,
            on_refusal: enter(state_on_refusal),
        },
        Err(fault) => Step::Fail(enter(FAILED), fault),
    }
}

/// The driver manager evicts the pods that came back while the plugin still ran. It can't unload a
/// driver that any other pod uses.
fn restart_driver<'a>(own: &DriverNode<'a>, pods: &NodePods<'a, '_>) -> Step<'a> {
    let returned = pods.returned_gpu_pods();
    // While a plugin that is not paused still advertises, they would only come back again.
    let mut resources = own.node.status.allocatable.iter();
    let offers_gpus = resources.any(|(name, amount)| is_gpu_resource(name) && amount.count() > 0);
    if !returned.is_empty() && !offers_gpus {
        return evict(own.node, Ok(returned), FAILED);
    }
    pods.find_driver_holder()
        .map_or(Step::DeleteDriver(own.pod), Step::Stall)
}

fn finish(node: &Node) -> Value {
    let mut labels = relabel_operands(node, PAUSED, "true");
    labels[STATE_LABEL] = DONE.into();
    let was_cordoned = node.metadata.annotations.upgrade_was_cordoned.as_deref() == Some("true");
    json!({
        "metadata": {"labels": labels, "annotations": {WAS_CORDONED_ANNOTATION: null}},
        "spec": {"unschedulable": was_cordoned},
    })
}

/// Returns the deploy labels that have the value `old`, with the value `new`.
fn relabel_operands(node: &Node, old: &str, new: &str) -> Value {
    let is_pausable = |key: &str| {
        key.strip_prefix(DEPLOY_LABEL_PREFIX)
            .is_some_and(|name| !UNPAUSED.contains(&name))
    };
    let labels = node.metadata.labels.iter();
    labels
        .filter(|(key, value)| is_pausable(key) && *value == old)
        .map(|(key, _)| (key, new))
        .collect()
}

/// Whether the operator has given up on a node's upgrade.
pub fn has_failed(node: &Node) -> bool {
    node.metadata
        .labels
        .get(STATE_LABEL)
        .is_some_and(|state| state == FAILED)
}

/// Whether the upgrade of a node's driver has begun, and has not ended well.
pub fn is_upgrading(node: &Node) -> bool {
    let state = node.metadata.labels.get(STATE_LABEL);
    state.is_some_and(|state| !matches!(state.as_str(), "" | DONE | REQUIRED))
}
