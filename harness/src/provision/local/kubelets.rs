//! Simulated kubelets. What they have to do is a pure function of the cluster, which settling asks too.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::fault::Result;
use crate::kubernetes::api::Api;
use crate::kubernetes::objects::{Kind, Meta, Node};
use crate::kubernetes::placement::{Blocker, Rules};
use crate::kubernetes::pod::{Container, Pod};
use crate::kubernetes::quantity::Quantity;
use crate::kubernetes::room::{Shortage, shortage};
use crate::kubernetes::taint::{Taint, UNSCHEDULABLE};
use crate::observe::live::Mirror;
use crate::observe::{Observation, Plugins, catalogue_resources};
use crate::text::joined;

const WRITES_AT_ONCE: usize = 16;

enum Chore {
    /// Reports the pod Running, and Ready unless a readiness gate holds it back.
    Run(Arc<Pod>),
    /// Ends the pod with this phase, reason and message.
    End(Arc<Pod>, &'static str, String, String),
    Remove(Arc<Pod>),
    Advertise(Arc<Node>, BTreeMap<String, u32>),
    /// Makes the taint follow the cordon, as the node lifecycle controller would.
    MarkCordon(Arc<Node>),
}

pub fn unfinished(observation: &Observation) -> Option<String> {
    chores(observation).first().map(|chore| format!("the simulated kubelet to update {}", chore.subject().name))
}

/// Runs until the cluster breaks, and then makes every wait on it fail.
pub async fn simulate(mirror: Mirror) {
    // Each chore changes its object, so one whose version is unchanged has only not been seen yet.
    let mut done: HashSet<(String, u64)> = HashSet::new();
    let fault = loop {
        let due = mirror.until_observed(|observation| {
            let mut chores = chores(&observation);
            let pending: HashSet<(String, u64)> = chores.iter().map(Chore::version).collect();
            done.retain(|version| pending.contains(version));
            chores.retain(|chore| done.insert(chore.version()));
            (!chores.is_empty()).then_some(chores)
        });
        let outcome = match due.await {
            Ok(chores) => {
                futures::stream::iter(chores)
                    .map(|chore| chore.perform(&mirror.api))
                    .buffer_unordered(WRITES_AT_ONCE)
                    .try_collect()
                    .await
            }
            Err(fault) => Err(fault),
        };
        match outcome {
            Ok(()) => {}
            Err(fault) => break fault,
        }
    };
    mirror.fail(fault);
}

fn chores(observation: &Observation) -> Vec<Chore> {
    let (objects, plugins) = (&observation.objects, observation.plugins());
    let neighbours = objects.pods_by_node();
    let of_nodes =
        objects.nodes.iter().filter_map(|(name, node)| node_chore(observation, node, &plugins[name.as_str()]));
    let of_pods = objects.pods.values().filter_map(|pod| {
        let name = pod.node()?;
        let has_done_its_work = pod.is_running() && pod.is_active() && objects.is_a_hook(pod);
        if has_done_its_work {
            return Some(Chore::End(pod.clone(), "Succeeded", String::new(), String::new()));
        }
        pod_chore(pod, objects.nodes.get(name), neighbours.of(name))
    });
    of_nodes.chain(of_pods).collect()
}

fn node_chore(observation: &Observation, node: &Arc<Node>, plugins: &Plugins) -> Option<Chore> {
    if node.spec.unschedulable != node.spec.taints.contains(&Taint::no_schedule(UNSCHEDULABLE))
        && owns_cordon_taint(observation, node)
    {
        return Some(Chore::MarkCordon(node.clone()));
    }
    // As on a real node, a resource whose plugin has gone stays listed, with none left.
    let described =
        observation.inventory.stand_ins.iter().flat_map(|stand_in| &stand_in.advertises).map(String::as_str);
    let listed = described
        .chain(catalogue_resources().map(|name| -> &str { name }))
        .filter(|name| node.status.allocatable.contains_key(*name));
    let mut devices: BTreeMap<String, u32> = listed.map(|name| (name.into(), 0)).collect();
    devices.extend(plugins.advertisements.iter().map(|offer| (offer.resource.clone(), offer.devices)));
    devices.retain(|name, count| node.status.allocatable.get(name) != Some(&Quantity::whole(*count)));
    (!devices.is_empty()).then(|| Chore::Advertise(node.clone(), devices))
}

/// A scenario that declares the taint on a node that is not cordoned means it to stay.
fn owns_cordon_taint(observation: &Observation, node: &Node) -> bool {
    let plan = observation.inventory.nodes.get(&node.metadata.name);
    plan.is_none_or(|plan| plan.is_cordoned || !plan.taints.contains(&Taint::no_schedule(UNSCHEDULABLE)))
}

fn pod_chore(pod: &Arc<Pod>, node: Option<&Arc<Node>>, neighbours: &[&Arc<Pod>]) -> Option<Chore> {
    let meta = &pod.metadata;
    if meta.is_being_deleted() {
        // A finalizer keeps the object, so its controller has to be told that it has stopped.
        return match (meta.finalizers.is_empty() || pod.has_ended(), meta.deletion_grace_period_seconds) {
            (false, _) => Some(Chore::End(pod.clone(), "Failed", String::new(), String::new())),
            (true, Some(0)) => None,
            (true, _) => Some(Chore::Remove(pod.clone())),
        };
    }
    let Some(node) = node else {
        // A pod that was made for a node that does not exist would only be made again.
        return (pod.is_running() || !meta.names_its_node).then(|| Chore::Remove(pod.clone()));
    };
    if pod.has_ended() || (pod.is_running() && pod.is_ready() == pod.closed_gates().is_empty()) {
        return None;
    }
    match (meta.names_its_node && !pod.is_running()).then(|| rejection(pod, node, neighbours)).flatten() {
        Some((reason, message)) => Some(Chore::End(pod.clone(), "Failed", reason, message)),
        None => Some(Chore::Run(pod.clone())),
    }
}

/// A kubelet's own admission, which is all that a pod meets if it names its node.
fn rejection(pod: &Pod, node: &Node, neighbours: &[&Arc<Pod>]) -> Option<(String, String)> {
    if let Some(blocker) = Rules::of_pod(&pod.spec).blockers(node).first() {
        let reason = if matches!(blocker, Blocker::Taint(_)) { "TaintToleration" } else { "NodeAffinity" };
        return Some((reason.into(), blocker.to_string()));
    }
    let is_ahead = |other: &&Arc<Pod>| {
        other.is_running() || !other.metadata.names_its_node || other.metadata.revision() < pod.metadata.revision()
    };
    let shortage = shortage(&pod.spec, node, &neighbours.iter().copied().filter(is_ahead).collect::<Vec<_>>())?;
    let reason = match &shortage {
        Shortage::Resource { name, .. } => format!("OutOf{name}"),
        Shortage::HostPort { .. } => "NodePorts".into(),
    };
    Some((reason, shortage.to_string()))
}

impl Chore {
    fn subject(&self) -> &Meta {
        match self {
            Self::Run(pod) | Self::End(pod, ..) | Self::Remove(pod) => &pod.metadata,
            Self::Advertise(node, _) | Self::MarkCordon(node) => &node.metadata,
        }
    }

    fn version(&self) -> (String, u64) {
        (self.subject().uid.clone(), self.subject().revision())
    }

    async fn perform(self, api: &Api) -> Result<()> {
        let meta = self.subject();
        let guard = json!({"resourceVersion": meta.resource_version});
        let (pod, node) = (Kind::Pod.path(meta), Kind::Node.path(meta));
        let status = async |path: &str, status: Value| {
            api.patch(&format!("{path}/status"), &json!({"metadata": guard, "status": status})).await
        };
        let outcome = match &self {
            Self::Run(own) => status(&pod, running(own)).await,
            Self::End(_, phase, reason, message) => {
                let conditions = [json!({"type": "Ready", "status": "False"})];
                status(&pod, json!({"phase": phase, "reason": reason, "message": message, "conditions": conditions}))
                    .await
            }
            Self::Remove(_) => {
                api.delete(&pod, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}})).await
            }
            Self::Advertise(_, devices) => {
                let room: Value = devices.iter().map(|(name, count)| (name, count.to_string())).collect();
                status(&node, json!({"capacity": room, "allocatable": room})).await
            }
            Self::MarkCordon(own) => {
                let cordon = Taint::no_schedule(UNSCHEDULABLE);
                let taints = own
                    .spec
                    .taints
                    .iter()
                    .filter(|taint| **taint != cordon)
                    .chain(own.spec.unschedulable.then_some(&cordon));
                api.patch(&node, &json!({"metadata": guard, "spec": {"taints": taints.collect::<Vec<_>>()}})).await
            }
        };
        match outcome {
            // The object has changed or gone, and will be looked at again.
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn running(pod: &Pod) -> Value {
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let condition = |name: &str| json!({"type": name, "status": "True", "lastTransitionTime": now});
    let mut ready = condition("Ready");
    let gates = pod.closed_gates();
    if !gates.is_empty() {
        ready["status"] = "False".into();
        ready["message"] = format!("its readiness gate {} is not met", joined(gates, ", ")).into();
    }
    let container = |container: &Container, lasts: bool| {
        let state = if lasts {
            json!({"running": {"startedAt": now}})
        } else {
            json!({"terminated": {"exitCode": 0, "reason": "Completed"}})
        };
        json!({"name": container.name, "image": container.image, "imageID": "", "ready": true, "started": lasts, "restartCount": 0, "state": state})
    };
    json!({
        "phase": "Running",
        "startTime": now,
        "conditions": [condition("Initialized"), condition("ContainersReady"), ready],
        "containerStatuses": pod.spec.containers.iter().map(|own| container(own, true)).collect::<Value>(),
        "initContainerStatuses": pod.spec.init_containers.iter().map(|own| container(own, own.is_sidecar())).collect::<Value>(),
    })
}
