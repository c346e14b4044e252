//! The `kind` backend: real kubelets in Docker, with fake GPUs behind the real device-plugin protocol.
//!
//! kind's control plane is never a node. Each of a scenario's nodes, whatever its role, is played by a worker.

pub mod agent;
mod create;
mod docker;
mod doctor;
mod limits;
mod node_container;
mod plugins;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::SystemTime;

use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

pub use doctor::{diagnose_docker, remove_abandoned_containers};
pub use limits::reason_to_skip;

use super::cluster::ClusterCredentials;
use super::pending_writes::{PendingWrite, reconcile_loop};
use super::{nodes, stand_ins};
use crate::cluster::client::api::Api;
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{self, Node, is_condition_true};
use crate::k8s::pod::Pod;
use crate::k8s::taint::{Taint, UNSCHEDULABLE};
use crate::model::observation::{Advertisement, Observation};
use crate::model::plan::{ApiServerPlan, Behaviour, NodePlan};
use crate::util::error::{Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use agent::Launcher;
use create::{Creation, Names};
pub use docker::{Docker, WORKSPACE_LABEL};
use node_container::NodeContainer;
use plugins::Evidence;

pub struct KindCluster {
    _chores: AbortOnDropHandle<()>,
    docker: Docker,
    names: Names,
    launcher: Launcher,
    containers: Vec<NodeContainer>,
    /// The machine that plays each node, by the node's name.
    node_to_container: RefCell<BTreeMap<String, usize>>,
    workspace: Workspace,
    /// When the current case's part of the control plane's logs begins.
    log_start: SystemTime,
}

impl KindCluster {
    pub async fn start(
        tools: &Tools,
        plan: &ApiServerPlan,
        image: Option<&str>,
        workers: usize,
    ) -> Result<(Self, ClusterCredentials, ClusterCache)> {
        let docker = Docker::connect("the kind backend").await?;
        let image = docker.choose_image(image).await;
        Creation::fetch(&docker, &image, doctor::image_cure(&image)).await?;
        let folder = unique_temp_path("cluster");
        let mut workspace = Workspace::with_cleanup(folder.clone(), docker.removal(&folder))?;
        let (names, launcher) = (
            Names(format!("landfall-{}", random_hex::<6>())),
            Launcher::of_this_program()?,
        );
        node_container::pack(&workspace, &launcher)?;

        let mut creation = Creation {
            docker: &docker,
            workspace: &mut workspace,
            names: &names,
        };
        let egress = creation.prepare_egress()?;
        creation.run_kind(tools, plan, &image, workers).await?;
        let (access, api) = creation.detach_control_plane(egress).await?;
        let server = format!(
            "{}:6443",
            NodeContainer::find(&docker, names.control_plane())
                .await?
                .address
        );
        let mut machines = try_join_all(
            (0..workers).map(|index| NodeContainer::find(&docker, names.worker(index))),
        )
        .await?;
        let addresses: Vec<String> = machines
            .iter()
            .map(|machine| machine.address.clone())
            .collect();
        let inside = |line: &str| {
            if line.trim().starts_with("server:") {
                format!("    server: https://{server}\n")
            } else {
                format!("{line}\n")
            }
        };
        let kubeconfig: String = access.kubeconfig.lines().map(inside).collect();
        let install = async |(index, machine): (usize, &mut NodeContainer)| {
            let number = index.to_string();
            let arguments: Vec<&str> = [&number, &server]
                .into_iter()
                .chain(&addresses)
                .map(String::as_str)
                .collect();
            machine.install(&folder, &arguments, &kubeconfig).await
        };
        let installing = try_join_all(machines.iter_mut().enumerate().map(install));
        tokio::try_join!(installing, creation.start_relay(&launcher, &addresses))?;

        let cache = ClusterCache::start(api.clone(), api.exempt());
        create::strip(&cache).await?;
        let chores =
            AbortOnDropHandle::new(tokio::spawn(reconcile_loop(cache.clone(), pending_writes)));
        let (cast, log_start) = (RefCell::default(), SystemTime::UNIX_EPOCH);
        Ok((
            Self {
                _chores: chores,
                docker,
                names,
                launcher,
                containers: machines,
                node_to_container: cast,
                workspace,
                log_start,
            },
            access,
            cache,
        ))
    }

    pub fn container_count(&self) -> usize {
        self.containers.len()
    }

    pub async fn park_all(&mut self) -> Result<()> {
        try_join_all(
            self.node_to_container
                .take()
                .into_values()
                .map(|index| self.containers[index].stop_node()),
        )
        .await
        .map(drop)
    }

    /// Returns when each node is Ready, with no taint but those of its plan.
    pub async fn add_nodes(&self, cache: &ClusterCache, plans: &[NodePlan]) -> Result<()> {
        let inventory = cache.inventory();
        for image in &inventory.real_images {
            Creation::fetch(
                &self.docker,
                image,
                "Build it, or load it with `docker load`",
            )
            .await?;
        }
        let add = async |plan: &NodePlan| {
            if let Some(earlier) = self.container_of(&plan.name) {
                earlier.stop_node().await?;
            }
            let free = self.node_to_container.borrow().len();
            let index = *self
                .node_to_container
                .borrow_mut()
                .entry(plan.name.clone())
                .or_insert(free);
            let machine = self
                .containers
                .get(index)
                .ok_or_else(|| Error::new("the kind cluster has no worker left"))?;
            let provider = format!("kind://docker/{}/{}", self.names.0, machine.container);
            nodes::create(
                cache,
                std::slice::from_ref(plan),
                |_| json!({"spec": {"providerID": provider}}),
            )
            .await?;
            machine.start_node(plan, &inventory, &self.launcher).await?;
            let is_up = |node: &&std::sync::Arc<Node>| {
                is_condition_true(&node.status.conditions, "Ready")
                    && node
                        .spec
                        .taints
                        .iter()
                        .all(|taint| plan.taints.contains(taint))
            };
            let node = cache
                .wait_for(|objects| objects.nodes.get(&plan.name).filter(is_up).cloned())
                .await?;
            // A kubelet that registers sets the hostname label anew.
            let labels = json!({"metadata": {"labels": plan.labels}});
            Ok::<_, Error>(
                cache
                    .exempt_api
                    .patch(&objects::Kind::Node.path(&node.metadata), &labels)
                    .await?,
            )
        };
        try_join_all(plans.iter().map(add)).await.map(drop)
    }

    /// Adds the kubelets' own view of their plugins, or says what they have still to do.
    pub async fn confirm(
        &self,
        api: &Api,
        observation: &mut Observation,
    ) -> Result<Option<String>> {
        let (plugins, objects) = (observation.plugins(), &observation.objects);
        let is_real = |offer: &Advertisement| {
            let pod = offer.pod.as_ref().and_then(|uid| objects.pods.get(uid));
            pod.is_some_and(|pod| {
                pod.spec
                    .containers
                    .iter()
                    .all(|container| observation.inventory.is_real(&container.image))
            })
        };
        let played = objects
            .nodes
            .iter()
            .filter_map(|(name, node)| Some((name, node, self.container_of(name)?)));
        let views = played.map(async |(name, node, machine)| {
            let views = Evidence::read(machine, api, name).await?.views(
                node,
                &plugins[name.as_str()].advertisements,
                is_real,
            );
            Ok::<_, Error>(views.map(|views| (name.clone(), views)))
        });
        let views: Result<_, String> = try_join_all(views).await?.into_iter().collect();
        Ok(views.map(|views| observation.kubelets = views).err())
    }

    pub async fn refresh_devices(&self, node: &str, pod_uid: &str) -> Result<()> {
        let Some(machine) = self.container_of(node) else {
            return Ok(());
        };
        let script = r#"touch "$1"; while [ -e "$1" ]; do sleep 0.05; done"#;
        machine
            .shell(script, &[&agent::refresh_request(pod_uid)], "")
            .await
            .map(drop)
    }

    pub async fn stopped_service(&self) -> Option<Error> {
        let cast = self.node_to_container.borrow().clone();
        let faults = join_all(
            cast.iter()
                .map(|(node, index)| self.containers[*index].stopped_service(node)),
        );
        faults.await.into_iter().flatten().next()
    }

    /// Leaves what the control plane has logged so far out of [`Self::logs`].
    pub fn mark_logs(&mut self) {
        self.log_start = SystemTime::now();
    }

    pub async fn logs(&self) -> Vec<(String, String)> {
        let cast = self.node_to_container.borrow().clone();
        let control_plane = self.names.control_plane();
        let is_current = |line: &&str| {
            let stamp = line.split(' ').next().unwrap_or_default();
            humantime::parse_rfc3339(stamp).is_ok_and(|time| time >= self.log_start)
        };
        let server = async |name: &str| {
            let log = self
                .docker
                .shell(
                    &control_plane,
                    r#"tail -qn 2000 /var/log/pods/*/"$1"/*.log"#,
                    &[name],
                    "",
                )
                .await;
            let current = |log: String| log.split_inclusive('\n').filter(is_current).collect();
            (
                name.to_owned(),
                log.map_or_else(|fault| fault.message, current),
            )
        };
        let servers = join_all(
            [
                "etcd",
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
            ]
            .map(server),
        );
        let (nodes, servers) = tokio::join!(
            join_all(
                cast.iter()
                    .map(|(node, index)| self.containers[*index].logs(node))
            ),
            servers
        );
        [nodes.concat(), servers].concat()
    }

    pub fn keep(self) -> Result<()> {
        self.workspace.keep()
    }

    fn container_of(&self, node: &str) -> Option<&NodeContainer> {
        self.containers
            .get(*self.node_to_container.borrow().get(node)?)
    }
}

/// What real kubelets and the node lifecycle controller have still to do.
pub fn pending_work(observation: &Observation) -> Option<String> {
    let is_in_order = |node: &Node| {
        let is_marked = node
            .spec
            .taints
            .contains(&Taint::no_schedule(UNSCHEDULABLE));
        let is_ailing = node
            .spec
            .taints
            .iter()
            .any(|taint| taint.key != UNSCHEDULABLE && limits::is_managed(taint));
        node.spec.unschedulable == is_marked && !is_ailing
    };
    let unsteady = observation
        .objects
        .nodes
        .values()
        .find(|node| !is_in_order(node));
    let owners = observation.owners();
    // A stand-in that does not start is the harness's fault, and must not become a finding.
    let is_starting = |pod: &Pod| {
        let has_real_fault = pod
            .stuck_container()
            .is_some_and(|(container, _)| observation.inventory.is_real(&container.image));
        let is_up = match observation
            .behaviour(&pod.spec, owners.get(pod.metadata.uid.as_str()).copied())
        {
            Behaviour::HangsInInit => pod.condition("Initialized").is_some(),
            Behaviour::Fails => {
                pod.stuck_container().is_some()
                    && pod.spec.restart_policy.as_deref() != Some("Never")
            }
            Behaviour::Succeeds if pod.spec.may_end() => false,
            _ => {
                !observation.objects.is_helm_hook(pod)
                    && is_condition_true(&pod.status.conditions, "ContainersReady")
                    && (pod.is_ready() || !pod.unmet_readiness_gates().is_empty())
            }
        };
        pod.is_active()
            && pod
                .node()
                .is_some_and(|node| observation.objects.nodes.contains_key(node))
            && !is_up
            && !has_real_fault
    };
    let starting = observation
        .objects
        .pods
        .values()
        .find(|pod| is_starting(pod))
        .map(|pod| {
            let cause = pod
                .stuck_container()
                .map(|(_, cause)| format!(" ({cause})"))
                .unwrap_or_default();
            format!(
                "the containers of {}/pod/{} to become ready{cause}",
                pod.metadata.namespace, pod.metadata.name
            )
        });
    let effect = || {
        stand_ins::pending_writes(observation)
            .first()
            .map(|chore| format!("a stand-in to update {}", chore.subject.0))
    };
    starting.or_else(effect).or(unsteady.map(|node| {
        format!(
            "the node {} to be healthy, with taints that follow its state",
            node.metadata.name
        )
    }))
}

/// The stand-ins' chores, and the pods of removed nodes, which Kubernetes itself would delete only after a minute.
fn pending_writes(observation: &Observation) -> Vec<PendingWrite> {
    let is_stranded = |pod: &Pod| {
        pod.node()
            .is_some_and(|node| !observation.objects.nodes.contains_key(node))
            && pod.metadata.deletion_grace_period_seconds != Some(0)
            && (pod.is_running() || !pod.metadata.has_preset_node_name)
    };
    let stranded = observation
        .objects
        .pods
        .values()
        .filter(|pod| is_stranded(pod));
    stranded
        .map(|pod| PendingWrite::delete(objects::Kind::Pod, &pod.metadata))
        .chain(stand_ins::pending_writes(observation))
        .collect()
}
