//! The `local` backend: a real control plane as child processes, and simulated kubelets.

mod control_plane;
mod credentials;
mod kubelets;
mod pod_status;

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::ClusterCredentials;
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::model::observation::Observation;
use crate::model::plan::{ApiServerPlan, NodePlan};
use crate::util::error::Result;
use control_plane::ControlPlane;

pub struct LocalCluster {
    _kubelets: AbortOnDropHandle<()>,
    pub plane: ControlPlane,
}

impl LocalCluster {
    pub async fn start(
        tools: &Tools,
        plan: &ApiServerPlan,
    ) -> Result<(Self, ClusterCredentials, ClusterCache)> {
        let (plane, access, api) = ControlPlane::start(tools, plan).await?;
        let cache = ClusterCache::start(api.clone(), api.exempt());
        let kubelets = AbortOnDropHandle::new(tokio::spawn(super::pending_writes::reconcile_loop(
            cache.clone(),
            kubelets::pending_writes,
        )));
        Ok((
            Self {
                _kubelets: kubelets,
                plane,
            },
            access,
            cache,
        ))
    }
}

pub fn pending_work(observation: &Observation) -> Option<String> {
    kubelets::pending_writes(observation)
        .first()
        .map(|chore| format!("the simulated kubelet to update {}", chore.subject.0))
}

/// What a kubelet would report of a healthy node.
pub fn node_status(node: &NodePlan) -> Value {
    let (cpu, memory, pods) = (
        node.cpu.to_string(),
        node.memory.to_string(),
        node.pods.to_string(),
    );
    let mut room = json!({"cpu": cpu, "memory": memory, "pods": pods, "ephemeral-storage": "1Ti"});
    for (resource, amount) in &node.other_capacity {
        room[resource] = amount.to_string().into();
    }
    for (resource, devices) in &node.host_services {
        room[resource] = devices.to_string().into();
    }
    json!({
        "capacity": room,
        "allocatable": room,
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "simulated by Landfall"}],
        "nodeInfo": {"operatingSystem": node.os, "architecture": node.arch, "containerRuntimeVersion": "containerd://simulated"},
    })
}
