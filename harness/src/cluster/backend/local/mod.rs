//! The `local` backend: a real control plane as child processes, and simulated kubelets.
//!
//! It needs neither Docker nor root, and no container ever runs.

mod control_plane;
mod credentials;
mod kubelets;
mod pods;

use std::collections::HashSet;
use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::pending_writes::reconcile_loop;
use super::{Backend, Capabilities, PendingWork, StartedCluster, api_server, nodes};
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::model::observation::Observation;
use crate::model::plan::{ApiServerPlan, Case, NodePlan};
use crate::util::error::{Error, Result};
use control_plane::ControlPlane;

const API_SERVER: &str = "kube-apiserver";

pub struct LocalCluster {
    _kubelets: AbortOnDropHandle<()>,
    cache: ClusterCache,
    /// The API server's binary, which decides the version of Kubernetes.
    api_server_path: PathBuf,
    control_plane: ControlPlane,
}

impl LocalCluster {
    pub async fn start(tools: &Tools, plan: &ApiServerPlan) -> Result<StartedCluster> {
        let (control_plane, credentials, api) = ControlPlane::start(tools, plan).await?;
        let cache = ClusterCache::start_with_pod_inputs(&api);
        let kubelets = tokio::spawn(reconcile_loop(cache.clone(), kubelets::pending_writes));
        let backend = Box::new(Self {
            _kubelets: AbortOnDropHandle::new(kubelets),
            cache: cache.clone(),
            api_server_path: tools.path(API_SERVER).into(),
            control_plane,
        });
        Ok(StartedCluster {
            backend,
            credentials,
            cache,
        })
    }
}

#[async_trait(?Send)]
impl Backend for LocalCluster {
    fn capabilities(&self) -> Capabilities {
        Capabilities::DISPOSABLE
    }

    fn can_run(&self, _case: &Case, tools: &Tools) -> bool {
        tools.path(API_SERVER) == self.api_server_path
    }

    async fn add_nodes(&self, plans: &[NodePlan]) -> Result<()> {
        self.cache.add_to_inventory(plans);
        nodes::create(
            &self.cache,
            plans,
            |node| json!({"status": node_status(node)}),
        )
        .await?;
        nodes::wait_until_known(&self.cache).await
    }

    async fn begin_case(&self, case: &Case) -> Result<()> {
        api_server::create_default_objects(&self.cache.api, &case.cluster.api_server).await?;
        self.add_nodes(&case.cluster.nodes.expand()).await
    }

    fn pending_work(&self) -> PendingWork {
        pending_work
    }

    async fn logs(&self) -> Vec<(String, String)> {
        self.control_plane.logs()
    }

    fn mark_logs(&mut self) {
        self.control_plane.mark_logs();
    }

    fn crashed_component(&self) -> Option<Error> {
        self.control_plane.crashed_component()
    }

    fn keep(self: Box<Self>) -> Result<()> {
        self.control_plane.keep()
    }
}

fn pending_work(observation: &Observation) -> Option<String> {
    // A loop brings new pods for ever, so the writes to those never end.
    let mut doomed = HashSet::new();
    for workload in &observation.workloads {
        let pods = workload.pods.iter().filter(|pod| workload.is_doomed(pod));
        doomed.extend(pods.map(|pod| (pod.metadata.name.clone(), pod.metadata.revision())));
    }
    let writes = kubelets::pending_writes(observation);
    let mut subjects = writes.iter().map(|write| &write.subject);
    let (name, _revision) = subjects.find(|subject| !doomed.contains(*subject))?;
    Some(format!("the simulated kubelet to update {name}"))
}

/// The status that a kubelet would report for a healthy node.
fn node_status(node: &NodePlan) -> Value {
    let mut capacity = json!({
        "cpu": node.cpu.to_string(),
        "memory": node.memory.to_string(),
        "pods": node.pods.to_string(),
        "ephemeral-storage": "1Ti",
    });
    for (resource, amount) in &node.other_capacity {
        capacity[resource] = amount.to_string().into();
    }
    for (resource, devices) in &node.host_services {
        capacity[resource] = devices.to_string().into();
    }
    json!({
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{
            "type": "Ready",
            "status": "True",
            "reason": "KubeletReady",
            "message": "simulated by Landfall",
        }],
        "nodeInfo": {
            "operatingSystem": node.os,
            "architecture": node.arch,
            "containerRuntimeVersion": "containerd://simulated",
        },
    })
}
