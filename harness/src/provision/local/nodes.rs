//! Registers nodes as their kubelets would.

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::fault::{Fault, Result};
use crate::kubernetes::objects::{Kind, Node};
use crate::observe::live::{Mirror, controller_manager_has_seen_nodes, scheduler_node_count};
use crate::plan::NodePlan;

/// Returns once the controller manager and the scheduler both know the nodes.
pub async fn add_nodes(mirror: &Mirror, nodes: &[NodePlan]) -> Result<()> {
    let create = async |node: &NodePlan| {
        let reply = mirror.api.create(&Kind::Node.collection(""), &object(node)).await;
        let refused = |error| Fault::new(format!("the node {} could not be added: {error}", node.name));
        Ok::<Node, Fault>(reply.map_err(refused)?.json()?)
    };
    futures::stream::iter(nodes).map(create).buffer_unordered(16).try_for_each(async |_| Ok(())).await?;
    let (seen, mut counted) =
        tokio::try_join!(controller_manager_has_seen_nodes(mirror), scheduler_node_count(mirror))?;
    while counted.is_some_and(|count| count < seen.nodes.len()) {
        counted = scheduler_node_count(mirror).await?;
    }
    Ok(())
}

fn object(node: &NodePlan) -> Value {
    let mut room = json!({"cpu": node.cpu.to_string(), "memory": node.memory.to_string(), "pods": node.pods.to_string(), "ephemeral-storage": "1Ti"});
    for (resource, devices) in &node.host_services {
        room[resource] = devices.to_string().into();
    }
    let mut annotations = node.annotations.clone();
    // Saves the TTL controller from patching every node.
    annotations.insert("node.alpha.kubernetes.io/ttl".into(), "0".into());
    json!({
        "metadata": {"name": node.name, "labels": node.labels, "annotations": annotations},
        "spec": {"taints": node.taints},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "simulated by Landfall"}],
            "nodeInfo": {"operatingSystem": node.os, "architecture": node.arch, "containerRuntimeVersion": "containerd://simulated"},
        },
    })
}
