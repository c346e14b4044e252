//! What the simulated kubelets have to do.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::pod_status;
use crate::cluster::backend::pending_writes::PendingWrite;
use crate::cluster::backend::stand_ins;
use crate::k8s::capacity::{Shortage, shortage};
use crate::k8s::objects::{Kind, Node};
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::observation::{NodePlugins, Observation, catalogue_resources};
use crate::model::plan::Behaviour;

/// With the stand-ins' own chores, which a pod that ends must not outrun.
pub fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let (objects, plugins, owners) = (
        &observation.objects,
        observation.plugins(),
        observation.owners(),
    );
    let (neighbours, effects) = (
        objects.pods_by_node(),
        stand_ins::pending_writes(observation),
    );
    let unfinished: HashSet<&str> = effects
        .iter()
        .map(|chore| chore.subject.0.as_str())
        .collect();
    let of_nodes = objects
        .nodes
        .iter()
        .filter_map(|(name, node)| node_chore(observation, node, &plugins[name.as_str()]));
    let of_pods = objects.pods.values().filter_map(|pod| {
        let name = pod.node()?;
        let behaviour =
            observation.behaviour(&pod.spec, owners.get(pod.metadata.uid.as_str()).copied());
        let succeeds = (behaviour == Behaviour::Succeeds && pod.spec.may_end())
            || (!behaviour.is_broken() && objects.is_helm_hook(pod));
        if succeeds && pod.is_running() && pod.is_active() {
            return (!unfinished.contains(name))
                .then(|| report(pod, |_| pod_status::ended("Succeeded", "", "")));
        }
        pod_chore(pod, behaviour, objects.nodes.get(name), neighbours.of(name))
    });
    let own: Vec<PendingWrite> = of_nodes.chain(of_pods).collect();
    effects.into_iter().chain(own).collect()
}

fn report(
    pod: &Arc<Pod>,
    status: impl FnOnce(&Pod) -> Value + Send + Sync + 'static,
) -> PendingWrite {
    let own = pod.clone();
    PendingWrite::patch(
        Kind::Pod,
        &pod.metadata,
        "/status",
        move || json!({"status": status(&own)}),
    )
}

fn node_chore(
    observation: &Observation,
    node: &Arc<Node>,
    plugins: &NodePlugins,
) -> Option<PendingWrite> {
    if node.spec.unschedulable
        != node
            .spec
            .taints
            .contains(&Taint::no_schedule(UNSCHEDULABLE))
        && owns_cordon_taint(observation, node)
    {
        // The taint follows the cordon, as the node lifecycle controller would have it.
        let cordon = Taint::no_schedule(UNSCHEDULABLE);
        let taints = node
            .spec
            .taints
            .iter()
            .filter(|taint| **taint != cordon)
            .chain(node.spec.unschedulable.then_some(&cordon));
        let patch = json!({"spec": {"taints": taints.collect::<Vec<_>>()}});
        return Some(PendingWrite::patch(Kind::Node, &node.metadata, "", || {
            patch
        }));
    }
    // As on a real node, a resource whose plugin has gone stays listed, with none left.
    let described = observation
        .inventory
        .stand_ins
        .iter()
        .flat_map(|own| own.advertises.iter().flatten())
        .map(|(name, _)| name.as_str());
    let listed = described
        .chain(catalogue_resources().map(|name| -> &str { name }))
        .filter(|name| node.status.allocatable.contains_key(*name));
    let mut devices: BTreeMap<String, u32> = listed.map(|name| (name.into(), 0)).collect();
    devices.extend(
        plugins
            .advertisements
            .iter()
            .map(|offer| (offer.resource.clone(), offer.devices)),
    );
    devices
        .retain(|name, count| node.status.allocatable.get(name) != Some(&Quantity::whole(*count)));
    (!devices.is_empty()).then(|| {
        let room: Value = devices
            .iter()
            .map(|(name, count)| (name, count.to_string()))
            .collect();
        PendingWrite::patch(
            Kind::Node,
            &node.metadata,
            "/status",
            move || json!({"status": {"capacity": room, "allocatable": room}}),
        )
    })
}

/// A scenario that declares the taint on a node that is not cordoned means it to stay.
fn owns_cordon_taint(observation: &Observation, node: &Node) -> bool {
    let plan = observation.inventory.nodes.get(&node.metadata.name);
    plan.is_none_or(|plan| {
        plan.is_cordoned || !plan.taints.contains(&Taint::no_schedule(UNSCHEDULABLE))
    })
}

fn pod_chore(
    pod: &Arc<Pod>,
    behaviour: Behaviour,
    node: Option<&Arc<Node>>,
    neighbours: &[&Arc<Pod>],
) -> Option<PendingWrite> {
    let meta = &pod.metadata;
    if meta.is_being_deleted() {
        // A finalizer keeps the object, so its controller has to be told that it has stopped.
        return match (
            meta.finalizers.is_empty() || pod.has_ended(),
            meta.deletion_grace_period_seconds,
        ) {
            (false, _) => Some(report(pod, |_| pod_status::ended("Failed", "", ""))),
            (true, Some(0)) => None,
            (true, _) => Some(PendingWrite::delete(Kind::Pod, meta)),
        };
    }
    let Some(node) = node else {
        // A pod that was made for a node that does not exist would only be made again.
        return (pod.is_running() || !meta.has_preset_node_name)
            .then(|| PendingWrite::delete(Kind::Pod, meta));
    };
    let is_reported = match behaviour.is_broken() {
        true => pod.condition("Initialized").is_some(),
        false => pod.is_running() && pod.is_ready() == pod.unmet_readiness_gates().is_empty(),
    };
    if pod.has_ended() || is_reported {
        return None;
    }
    match (meta.has_preset_node_name && !pod.is_running())
        .then(|| rejection(pod, node, neighbours))
        .flatten()
    {
        Some((reason, message)) => Some(report(pod, move |_| {
            pod_status::ended("Failed", &reason, &message)
        })),
        None => Some(report(pod, move |pod| pod_status::started(pod, behaviour))),
    }
}

/// A kubelet's own admission, which is all that a pod meets if it names its node.
fn rejection(pod: &Pod, node: &Node, neighbours: &[&Arc<Pod>]) -> Option<(String, String)> {
    if let Some(blocker) = PlacementRules::of_pod(&pod.spec).blockers(node).first() {
        let reason = if matches!(blocker, Blocker::Taint(_)) {
            "TaintToleration"
        } else {
            "NodeAffinity"
        };
        return Some((reason.into(), blocker.to_string()));
    }
    let is_ahead = |other: &&Arc<Pod>| {
        other.is_running()
            || !other.metadata.has_preset_node_name
            || other.metadata.revision() < pod.metadata.revision()
    };
    let shortage = shortage(
        &pod.spec,
        node,
        &neighbours
            .iter()
            .copied()
            .filter(is_ahead)
            .collect::<Vec<_>>(),
    )?;
    let reason = match &shortage {
        Shortage::Resource { name, .. } => format!("OutOf{name}"),
        Shortage::HostPort { .. } => "NodePorts".into(),
    };
    Some((reason, shortage.to_string()))
}
