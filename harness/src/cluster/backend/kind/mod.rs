//! The `kind` backend: real kubelets in Docker, with fake GPUs behind the real device-plugin
//! protocol.
//!
//! kind's own control plane container is never a node. Each node of a scenario, whatever its role,
//! is a fresh kubelet in one of kind's worker containers.

pub mod agent;
mod create;
mod docker;
mod doctor;
mod held_pods;
mod limits;
mod node_container;
mod pending;
mod plugins;
mod requirements;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

pub use docker::{Docker, WORKSPACE_LABEL};
pub use doctor::{diagnose_docker, remove_abandoned_containers};
pub use limits::reason_to_skip;

use super::pending_writes::reconcile_loop;
use super::{Backend, Capabilities, PendingWork, StartedCluster, api_server, nodes, reset};
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{Kind, Node, is_condition_true};
use crate::model::observation::{Advertisement, Observation};
use crate::model::plan::{ApiServerPlan, Case, Inventory, NodePlan};
use crate::util::error::{Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use agent::Launcher;
use create::{ClusterCreator, ContainerNames};
use node_container::NodeContainer;
use plugins::PluginEvidence;

const CONTROL_PLANE_COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub struct KindCluster {
    _stand_ins: AbortOnDropHandle<()>,
    cache: ClusterCache,
    docker: Docker,
    names: ContainerNames,
    launcher: Launcher,
    containers: Vec<NodeContainer>,
    /// The index in `containers` of each node of the current case, by the node's name.
    node_to_container: RefCell<BTreeMap<String, usize>>,
    workspace: Workspace,
    /// When the current case's part of the control plane's logs begins.
    log_start: SystemTime,
}

impl KindCluster {
    /// Creates a cluster with `workers` idle containers, and no nodes yet.
    pub async fn start(
        tools: &Tools,
        plan: &ApiServerPlan,
        image: Option<&str>,
        workers: usize,
    ) -> Result<StartedCluster> {
        let docker = Docker::connect("the kind backend").await?;
        requirements::check_daemon_is_local(&docker).await?;
        let image = docker.choose_image(image).await;
        docker
            .ensure_image(&image, doctor::missing_image_hint(&image))
            .await?;

        let folder = unique_temp_path("cluster");
        let mut workspace =
            Workspace::with_cleanup(folder.clone(), docker.cleanup_script(&folder))?;
        requirements::check_image_and_folder(&docker, &image, &workspace, tools.find("kind"))
            .await?;
        let names = ContainerNames(format!("landfall-{}", random_hex::<6>()));
        let launcher = Launcher::for_current_exe()?;
        node_container::write_node_files(&workspace, &launcher)?;

        let mut creation = ClusterCreator {
            docker: &docker,
            workspace: &mut workspace,
            names: &names,
        };
        let egress = creation.prepare_egress()?;
        creation.run_kind(tools, plan, &image, workers).await?;
        let (credentials, api) = creation.detach_control_plane(egress).await?;
        let containers =
            set_up_workers(&creation, &launcher, &credentials.kubeconfig, workers).await?;

        let cache = ClusterCache::start_with_pod_inputs(&api);
        create::remove_kind_defaults(&cache).await?;
        let stand_ins = tokio::spawn(reconcile_loop(cache.clone(), pending::pending_writes));
        let backend = Box::new(Self {
            _stand_ins: AbortOnDropHandle::new(stand_ins),
            cache: cache.clone(),
            docker,
            names,
            launcher,
            containers,
            node_to_container: RefCell::default(),
            workspace,
            log_start: SystemTime::UNIX_EPOCH,
        });
        Ok(StartedCluster {
            backend,
            credentials,
            cache,
        })
    }

    /// Starts a kubelet for one node, and waits until the node is Ready and has no taints other
    /// than those of its plan.
    async fn add_node(&self, plan: &NodePlan, inventory: &Inventory) -> Result<()> {
        // A node that a step removed and adds again keeps its container.
        if let Some(container) = self.container_of(&plan.name) {
            container.stop_node().await?;
        }
        let container = self.assign_container(&plan.name)?;
        let provider_id = format!("kind://docker/{}/{}", self.names.0, container.name);
        let fields = |_: &NodePlan| json!({"spec": {"providerID": provider_id}});
        nodes::create(&self.cache, std::slice::from_ref(plan), fields).await?;
        container
            .start_node(plan, inventory, &self.launcher)
            .await?;

        let node = self
            .cache
            .wait_for(|objects| {
                objects
                    .nodes
                    .get(&plan.name)
                    .filter(|node| is_up(node, plan))
                    .cloned()
            })
            .await?;
        // A kubelet overwrites the hostname label when it registers.
        let labels = json!({"metadata": {"labels": plan.labels}});
        self.cache
            .exempt_api
            .patch(&Kind::Node.path(&node.metadata), &labels)
            .await?;
        Ok(())
    }

    fn assign_container(&self, node: &str) -> Result<&NodeContainer> {
        let mut assigned = self.node_to_container.borrow_mut();
        let first_free = assigned.len();
        let index = *assigned.entry(node.into()).or_insert(first_free);
        self.containers
            .get(index)
            .ok_or_else(|| Error::new("the kind cluster has no worker left"))
    }

    fn container_of(&self, node: &str) -> Option<&NodeContainer> {
        self.containers
            .get(*self.node_to_container.borrow().get(node)?)
    }

    /// Each node of the current case, with its container.
    fn running_nodes(&self) -> Vec<(String, &NodeContainer)> {
        let assigned = self.node_to_container.borrow();
        assigned
            .iter()
            .map(|(node, index)| (node.clone(), &self.containers[*index]))
            .collect()
    }

    /// The name of a control plane component, and what it has logged during the current case.
    async fn control_plane_log(&self, component: &str) -> (String, String) {
        let script = r#"tail -qn 2000 /var/log/pods/*/"$1"/*.log"#;
        let is_current = |line: &&str| {
            let timestamp = line.split(' ').next().unwrap_or_default();
            humantime::parse_rfc3339(timestamp).is_ok_and(|time| time >= self.log_start)
        };
        let log = match self
            .docker
            .run_script(&self.names.control_plane(), script, &[component], "")
            .await
        {
            Ok(log) => log.split_inclusive('\n').filter(is_current).collect(),
            Err(error) => error.message,
        };
        (component.into(), log)
    }
}

#[async_trait(?Send)]
impl Backend for KindCluster {
    fn capabilities(&self) -> Capabilities {
        Capabilities::DISPOSABLE
    }

    fn can_run(&self, case: &Case, _tools: &Tools) -> bool {
        // Nothing shows what a real image has done to its node, so that cluster is not reused.
        self.containers.len() >= case.node_count() && self.cache.inventory().real_images.is_empty()
    }

    async fn add_nodes(&self, plans: &[NodePlan]) -> Result<()> {
        self.cache.add_to_inventory(plans);
        let inventory = self.cache.inventory();
        for image in &inventory.real_images {
            self.docker
                .ensure_image(image, "Build it, or load it with `docker load`")
                .await?;
        }
        try_join_all(plans.iter().map(|plan| self.add_node(plan, &inventory))).await?;
        nodes::wait_until_known(&self.cache).await
    }

    async fn begin_case(&self, case: &Case) -> Result<()> {
        api_server::create_default_objects(&self.cache.api, &case.cluster.api_server).await?;
        self.add_nodes(&case.cluster.nodes.expand()).await
    }

    async fn stop_nodes(&mut self) -> Result<()> {
        let indexes = self.node_to_container.take().into_values();
        let stopping = try_join_all(indexes.map(|index| self.containers[index].stop_node()));
        match tokio::time::timeout(reset::RESET_TIMEOUT * 2, stopping).await {
            Ok(stopped) => stopped.map(drop),
            Err(_) => Err(Error::new("its nodes' containers did not stop")),
        }
    }

    fn pending_work(&self) -> PendingWork {
        pending::pending_work
    }

    /// Adds each kubelet's own view of its device plugins.
    async fn confirm(&self, observation: &mut Observation) -> Result<Option<String>> {
        let nodes: Vec<(&Node, &NodeContainer)> = observation
            .objects
            .nodes
            .iter()
            .filter_map(|(name, node)| Some((&**node, self.container_of(name)?)))
            .collect();
        let reads = nodes.iter().map(|(node, container)| {
            PluginEvidence::read(container, &self.cache.api, &node.metadata.name)
        });
        let evidence = try_join_all(reads).await?;

        let plugins = observation.plugins();
        let mut kubelets = BTreeMap::new();
        for ((node, _), evidence) in nodes.into_iter().zip(evidence) {
            let name = &node.metadata.name;
            let advertisements = &plugins[name.as_str()].advertisements;
            match evidence.kubelet_views(node, advertisements, |advertisement| {
                is_real_plugin(observation, advertisement)
            }) {
                Ok(views) => kubelets.insert(name.clone(), views),
                Err(awaited) => return Ok(Some(awaited)),
            };
        }
        observation.kubelets = kubelets;
        Ok(None)
    }

    async fn refresh_devices(&self, node: &str, pod_uid: &str) -> Result<()> {
        if let Some(container) = self.container_of(node) {
            // The fake plugin removes the file once it has sent its devices.
            let script = r#"touch "$1"; while [ -e "$1" ]; do sleep 0.05; done"#;
            container
                .run_script(script, &[&agent::refresh_request_path(pod_uid)], "")
                .await?;
        }
        Ok(())
    }

    async fn logs(&self) -> Vec<(String, String)> {
        let nodes = self.running_nodes();
        let (node_logs, control_plane_logs) = tokio::join!(
            join_all(nodes.iter().map(|(node, container)| container.logs(node))),
            join_all(CONTROL_PLANE_COMPONENTS.map(|component| self.control_plane_log(component))),
        );
        [node_logs.concat(), control_plane_logs].concat()
    }

    fn mark_logs(&mut self) {
        self.log_start = SystemTime::now();
    }

    async fn stopped_service(&self) -> Option<Error> {
        let nodes = self.running_nodes();
        let errors = join_all(
            nodes
                .iter()
                .map(|(node, container)| container.stopped_service(node)),
        )
        .await;
        errors.into_iter().flatten().next()
    }

    fn keep(self: Box<Self>) -> Result<()> {
        self.workspace.keep()
    }
}

/// Installs the agent in each worker container, and starts the API server's relay to them.
async fn set_up_workers(
    creation: &ClusterCreator<'_>,
    launcher: &Launcher,
    kubeconfig: &str,
    count: usize,
) -> Result<Vec<NodeContainer>> {
    let ClusterCreator {
        docker,
        workspace,
        names,
    } = creation;
    let control_plane = NodeContainer::find(docker, names.control_plane()).await?;
    let server = format!("{}:6443", control_plane.address);
    let kubeconfig = with_server(kubeconfig, &server);
    let mut containers =
        try_join_all((0..count).map(|index| NodeContainer::find(docker, names.worker(index))))
            .await?;
    let addresses: Vec<String> = containers
        .iter()
        .map(|container| container.address.clone())
        .collect();

    let install = async |(index, container): (usize, &mut NodeContainer)| {
        container.route_pods(&addresses).await?;
        container
            .install(
                workspace.path(),
                &[&index.to_string(), &server],
                &kubeconfig,
            )
            .await
    };
    let installing = try_join_all(containers.iter_mut().enumerate().map(install));
    tokio::try_join!(
        installing,
        control_plane.route_pods(&addresses),
        creation.start_relay(launcher, &addresses)
    )?;
    Ok(containers)
}

/// Points kind's kubeconfig, which names a port on the host, at an address in Docker's network.
fn with_server(kubeconfig: &str, server: &str) -> String {
    let rewrite = |line: &str| {
        if line.trim().starts_with("server:") {
            format!("    server: https://{server}\n")
        } else {
            format!("{line}\n")
        }
    };
    kubeconfig.lines().map(rewrite).collect()
}

fn is_up(node: &Node, plan: &NodePlan) -> bool {
    is_condition_true(&node.status.conditions, "Ready")
        && node
            .spec
            .taints
            .iter()
            .all(|taint| plan.taints.contains(taint))
}

/// Whether an advertisement comes from one of the scenario's `realImages`, not from a fake plugin.
fn is_real_plugin(observation: &Observation, advertisement: &Advertisement) -> bool {
    let pod = advertisement
        .pod
        .as_ref()
        .and_then(|uid| observation.objects.pods.get(uid));
    pod.is_some_and(|pod| {
        pod.spec
            .containers
            .iter()
            .all(|container| observation.inventory.is_real_image(&container.image))
    })
}
