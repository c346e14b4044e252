//! What differs between two settled states of a cluster: where pods are, and what nodes offer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use crate::k8s::capacity::{format_amount, is_extended_resource};
use crate::k8s::objects::Kind;
use crate::k8s::quantity::Quantity;
use crate::model::observation::{
    Advertisement, NodePlugins, Observation, Workload, is_gpu_resource,
};
use crate::model::plan::Inventory;

/// How much of each resource a node has.
type Amounts = BTreeMap<String, u64>;
pub type NodeAmounts<'a> = BTreeMap<&'a str, Amounts>;
/// The resources that have changed, by node and then by name.
pub type AmountChanges = BTreeMap<String, BTreeMap<String, AmountChange>>;

#[derive(Debug, Clone, Default)]
pub struct Changes {
    /// The workloads that have changed, by their IDs.
    pub workloads: BTreeMap<String, WorkloadChange>,
    pub allocatable: AmountChanges,
    /// What will change further once the plugins restart, and read their new configuration.
    pub on_restart: AmountChanges,
    /// The sum of the GPU resources of all nodes.
    pub gpus: AmountChange,
    /// What was wrong before, and still is.
    pub earlier_findings: Vec<crate::model::judge::Finding>,
}

/// The sorted names of the nodes on which a workload has changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct WorkloadChange {
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    /// The workload has another pod there than it had.
    pub restarted: Vec<String>,
    /// Whether it has as many pods as before, and the scheduler has merely chosen other nodes.
    #[serde(skip)]
    pub has_moved: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AmountChange {
    pub before: u64,
    pub after: u64,
}

impl Changes {
    pub fn between(before: &Observation, after: &Observation) -> Self {
        let (earlier, now) = (pods_by_workload(before), pods_by_workload(after));
        let mut workloads = BTreeMap::new();
        for id in earlier.keys().chain(now.keys()) {
            let change = compare_pods(earlier.get(id), now.get(id));
            if !(change.gained.is_empty() && change.lost.is_empty() && change.restarted.is_empty())
            {
                workloads.insert(id.to_string(), change);
            }
        }

        let allocatable = compare_nodes(&devices(before), &devices(after));
        let on_restart = compare_nodes(&advertised(after), &advertised(&after_restart(after)));
        let total = |observation| {
            gpu_resources(observation)
                .values()
                .flat_map(Amounts::values)
                .sum()
        };
        let gpus = AmountChange {
            before: total(before),
            after: total(after),
        };
        Self {
            workloads,
            allocatable,
            on_restart,
            gpus,
            earlier_findings: Vec::new(),
        }
    }
}

struct Pods<'a> {
    is_daemon_set: bool,
    /// The UIDs of the pods on each node.
    by_node: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

/// A hook, or any pod that has ended, is not part of what runs on the fleet.
fn pods_by_workload(observation: &Observation) -> BTreeMap<&str, Pods<'_>> {
    let read = |workload: &'_ Workload| workload.meta.annotations.helm_hook.is_none();
    let mut all = BTreeMap::new();
    for workload in observation.workloads.iter().filter(|own| read(own)) {
        let mut by_node: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for pod in workload.current_pods().filter(|pod| !pod.has_ended()) {
            if let Some(node) = pod.node() {
                by_node.entry(node).or_default().insert(&pod.metadata.uid);
            }
        }
        all.insert(
            workload.id.as_str(),
            Pods {
                is_daemon_set: workload.kind == Kind::DaemonSet,
                by_node,
            },
        );
    }
    all
}

fn compare_pods(earlier: Option<&Pods>, now: Option<&Pods>) -> WorkloadChange {
    let none = BTreeMap::new();
    let [before, after] = [earlier, now].map(|pods| pods.map_or(&none, |own| &own.by_node));
    let mut change = WorkloadChange::default();
    for (node, pods) in before {
        match after.get(node) {
            None => change.lost.push(node.to_string()),
            Some(now) if !pods.is_subset(now) && !now.is_subset(pods) => {
                change.restarted.push(node.to_string())
            }
            Some(_) => {}
        }
    }
    change.gained = after
        .keys()
        .filter(|node| !before.contains_key(*node))
        .map(ToString::to_string)
        .collect();
    let [earlier_count, count] =
        [before, after].map(|pods| pods.values().map(BTreeSet::len).sum::<usize>());
    change.has_moved = count == earlier_count && now.is_some_and(|own| !own.is_daemon_set);
    change
}

fn compare_nodes(earlier: &NodeAmounts, now: &NodeAmounts) -> AmountChanges {
    let none = Amounts::new();
    let changes = now.iter().map(|(node, amounts)| {
        (
            node.to_string(),
            compare_amounts(earlier.get(node).unwrap_or(&none), amounts),
        )
    });
    changes.filter(|(_, changed)| !changed.is_empty()).collect()
}

fn compare_amounts(earlier: &Amounts, now: &Amounts) -> BTreeMap<String, AmountChange> {
    let compare = |name: &String| {
        let [before, after] = [earlier, now].map(|amounts| amounts.get(name).copied().unwrap_or(0));
        (before != after).then(|| (name.clone(), AmountChange { before, after }))
    };
    earlier
        .keys()
        .chain(now.keys())
        .filter_map(compare)
        .collect()
}

/// Returns each node's extended resources, and the devices of each DRA driver as `dra/DRIVER`.
fn devices(observation: &Observation) -> NodeAmounts<'_> {
    let mut devices = BTreeMap::new();
    for (name, plugins) in observation.plugins() {
        let allocatable = observation.objects.nodes[name].status.allocatable.iter();
        let extended = allocatable.filter(|(resource, _)| is_extended_resource(resource));
        let mut amounts: Amounts = extended
            .filter_map(|(resource, amount)| {
                Some((
                    resource.clone(),
                    format_amount(resource, *amount).parse().ok()?,
                ))
            })
            .collect();
        for (driver, advertisement) in &plugins.dra_drivers {
            amounts.insert(
                format!("{}{driver}", Advertisement::DRA_PREFIX),
                advertisement.devices.into(),
            );
        }
        amounts.retain(|_, amount| *amount > 0);
        devices.insert(name, amounts);
    }
    devices
}

/// Returns what each node's device plugins offer.
pub fn advertised(observation: &Observation) -> NodeAmounts<'_> {
    let amounts = |plugins: NodePlugins| {
        let offers = plugins
            .advertisements
            .into_iter()
            .filter(|own| own.devices > 0);
        offers
            .map(|own| (own.resource, own.devices.into()))
            .collect()
    };
    observation
        .plugins()
        .into_iter()
        .map(|(node, plugins)| (node, amounts(plugins)))
        .collect()
}

/// Returns the cluster as if each program had read its configuration again. A running one keeps
/// the file that it started with.
pub fn after_restart(observation: &Observation) -> Observation {
    let mut inventory = Inventory::clone(&observation.inventory);
    inventory.last_settled.configs.clear();
    let mut restarted = observation.clone();
    restarted.set_inventory(inventory.into());
    restarted
}

/// Like [`after_restart`], with what the plugins would then offer on the nodes. `None` if that is the same.
pub fn with_devices_after_restart(observation: &Observation) -> Option<Observation> {
    let mut later = after_restart(observation);
    let changes = compare_nodes(&advertised(observation), &advertised(&later));
    for (name, resources) in &changes {
        let node = Arc::make_mut(later.objects.nodes.get_mut(name)?);
        for (resource, change) in resources {
            let amount = Quantity::from_units(change.after.try_into().unwrap_or(u32::MAX));
            node.status.allocatable.insert(resource.clone(), amount);
        }
    }
    (!changes.is_empty()).then_some(later)
}

/// Returns the part of each node's devices that stands for GPUs.
pub fn gpu_resources(observation: &Observation) -> NodeAmounts<'_> {
    only_gpus(devices(observation))
}

pub fn only_gpus(mut devices: NodeAmounts<'_>) -> NodeAmounts<'_> {
    let is_gpu_driver =
        |name: &str| name.starts_with(Advertisement::DRA_PREFIX) && name.contains("gpu");
    for amounts in devices.values_mut() {
        amounts.retain(|name, _| is_gpu_resource(name) || is_gpu_driver(name));
    }
    devices
}
