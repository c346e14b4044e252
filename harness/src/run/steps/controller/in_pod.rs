//! A controller with `as`, which runs in the place of one container of a workload.
//!
//! The program follows the workload's pod: it gets new files when the pod's would change, stops when
//! the pod is gone, and starts again as the next one.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::sync::Mutex;

use super::{differences, launch, target};
use crate::cluster::Cluster;
use crate::cluster::client::api::if_found;
use crate::cluster::sandbox::agent::Readiness;
use crate::cluster::sandbox::{Process, Sandbox, bubblewrap};
use crate::k8s::kubelet::container::PodContainer;
use crate::k8s::objects::{ConfigId, Objects};
use crate::k8s::pod::Pod;
use crate::model::judge::Finding;
use crate::model::observation::Observation;
use crate::model::plan::{ControllerPlan, Program, Reason, ReplacedContainer};
use crate::run::steps::{StepContext, StepResult};
use crate::util::error::{Error, Result};
use crate::util::runtime::poll_until;

const READINESS_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct PodController {
    /// The ID of the workload.
    pub workload: String,
    plan: ControllerPlan,
    replaced: ReplacedContainer,
    scratch: PathBuf,
    service_account: RefCell<String>,
    instance: RefCell<Option<Instance>>,
    has_timed_out: Cell<bool>,
    /// Declared before the sandbox, so that the program ends before its files are removed.
    running: Mutex<Option<(Process, PodContainer)>>,
    pub sandbox: Sandbox,
}

/// The pod that the program was last started as.
#[derive(Clone)]
struct Instance {
    pod_uid: String,
    pod_revision: u64,
    /// The revision of each ConfigMap and Secret that it was given. A missing one has none.
    configs: Vec<(ConfigId, Option<u64>)>,
    has_probe: bool,
    has_token: bool,
    /// What the container lacks, if the program could not be started.
    obstacle: Option<String>,
}

impl Instance {
    fn has_old_inputs(&self, objects: &Objects) -> bool {
        let mut configs = self.configs.iter();
        let pod = objects.pods.get(&self.pod_uid);
        pod.is_some_and(|pod| pod.metadata.revision() > self.pod_revision)
            || configs.any(|(id, revision)| revision_of(id, objects) > *revision)
    }
}

fn revision_of(id: &ConfigId, objects: &Objects) -> Option<u64> {
    Some(objects.configs.get(id)?.metadata.revision())
}

/// Starts the program, once its workload has a running pod.
pub async fn start(
    context: &mut StepContext<'_>,
    plan: &ControllerPlan,
    replaced: &ReplacedContainer,
    log: PathBuf,
) -> StepResult<PodController> {
    let cluster = context.cluster;
    if matches!(plan.program, Program::Command(_)) {
        bubblewrap::check_permission(Some(&cluster.tools)).await?;
    }
    let observation = context.settle().await?;
    context.record.observation = observation.clone();
    let (workload, pod) = target::find(&observation, &replaced.workload)?;
    let is_modelled = observation
        .gpu_operator()
        .is_some_and(|own| own.id == workload.id);
    if is_modelled && observation.inventory.has_operator_model {
        let message = format!(
            "a `gpuOperator` step already stands in for {}; keep only one",
            workload.id
        );
        return Err(Error::new(message).into());
    }
    context.wait_for_role_aggregation().await?;

    let mut controller = PodController {
        workload: workload.id.clone(),
        plan: plan.clone(),
        replaced: replaced.clone(),
        scratch: context.case.scratch.clone(),
        service_account: RefCell::default(),
        instance: RefCell::default(),
        has_timed_out: Cell::default(),
        running: Mutex::default(),
        sandbox: Sandbox::new(cluster, log).await?,
    };
    let Some(container) =
        launch::read_container(cluster, pod, &observation.objects, replaced).await?
    else {
        return Err(controller
            .not_ready("its pod or its ServiceAccount is gone".into())
            .into());
    };
    check_is_simulated(context, &controller.workload, &container)?;
    controller.replaced.container = Some(container.name().into());
    cluster.route_calls(&workload.id, container.name(), &controller.sandbox.ports);
    cluster.cache.edit_inventory(|inventory| {
        let containers = inventory.real_workloads.entry(workload.id.clone());
        containers.or_default().insert(container.name().into());
    });

    let starting = controller.start_as(cluster, pod, &observation.objects, container);
    context.within("the controller to start", starting).await?;
    if let Some(finding) = controller.explain_obstacle() {
        return Err(finding.into());
    }
    if let Some((_, container)) = controller.running.get_mut() {
        differences::record(context.record, &workload.id, plan, container);
    }
    Ok(controller)
}

/// Fails if something real runs as this container already.
fn check_is_simulated(context: &StepContext<'_>, id: &str, container: &PodContainer) -> Result<()> {
    let image = container.container["image"].as_str().unwrap_or_default();
    if context.cluster.cache.inventory().is_real_image(image) {
        return Err(Error::new(format!(
            "{id} already runs for real, because {image} is in `realImages`"
        )));
    }
    let controllers = context.controllers.list();
    let mut earlier = controllers.iter().filter_map(|own| own.in_pod());
    if earlier.any(|own| {
        own.workload == id && own.replaced.container.as_deref() == Some(container.name())
    }) {
        return Err(Error::new(format!(
            "an earlier `controller` step already runs as {id}"
        )));
    }
    Ok(())
}

impl PodController {
    /// Restarts, stops or updates the program, if its pod calls for that. Returns whether the program
    /// has something new to do.
    pub async fn follow_pod(&self, cluster: &Cluster) -> Result<bool> {
        let observation = cluster.cache.wait_for_observation(Some).await?;
        let objects = &observation.objects;
        let instance = self.instance();
        let pod = self.wanted_pod(&observation);
        let has_old_inputs = self.has_old_inputs(objects);
        let is_blocked = instance.as_ref().is_some_and(|own| own.obstacle.is_some());

        if !self.is_started_as(pod) || (is_blocked && has_old_inputs) {
            self.stop(cluster).await?;
            if let Some(pod) = pod
                && let Some(container) =
                    launch::read_container(cluster, pod, objects, &self.replaced).await?
            {
                self.start_as(cluster, pod, objects, container).await?;
            }
            return Ok(true);
        }
        if has_old_inputs {
            return self.update_volumes(cluster, objects).await;
        }

        let is_starting = instance.is_some() && !is_blocked && self.describe_start().is_some();
        if is_starting {
            self.sandbox.ports.mark_starting();
        }
        Ok(is_starting)
    }

    /// Describes what has to happen before the program matches `observation` and is under way.
    pub fn describe_pending_work(&self, observation: &Observation) -> Option<String> {
        let id = &self.workload;
        if !self.is_started_as(self.wanted_pod(observation)) {
            return Some(format!("the controller {id} to follow its pod"));
        }
        if self.instance()?.obstacle.is_some() {
            return None;
        }
        self.describe_start()
    }

    /// Whether `objects` has a newer pod, ConfigMap or Secret than the program's volumes.
    pub fn has_old_inputs(&self, objects: &Objects) -> bool {
        self.instance()
            .is_some_and(|own| own.has_old_inputs(objects))
    }

    /// Waits until the program has passed its container's probes. Like a pod, it is ready at once if
    /// there are none.
    pub async fn wait_until_ready(&self, context: &StepContext<'_>) -> Result<()> {
        let describe = || {
            self.describe_start()
                .filter(|_| self.instance().is_some_and(|own| own.has_probe))
        };
        let Some(awaited) = describe() else {
            return Ok(());
        };
        let ready = poll_until(READINESS_POLL_INTERVAL, async || Ok(describe().is_none()));
        let mut outcome = context.within(&awaited, ready).await;
        if let Err(error) = &mut outcome {
            error.message = error
                .message
                .replace(&awaited, &describe().unwrap_or_default());
            self.has_timed_out.set(true);
        }
        outcome
    }

    /// Whether the program failed its probes for as long as its step could wait.
    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out.get()
    }

    /// Describes how the program ended, if it has although its pod still runs.
    pub async fn exit_status(&self, cluster: &Cluster) -> Result<Option<String>> {
        let status = match &mut *self.running.lock().await {
            Some((process, _)) => process.exit_status().await,
            None => None,
        };
        if status.is_none() {
            return Ok(None);
        }
        // The token stops working when the pod is deleted, which the cache may not show yet.
        let observation = cluster.cache.list_fresh().await?;
        Ok(status.filter(|_| self.is_started_as(self.wanted_pod(&observation))))
    }

    /// Explains why the program can't start as its pod, if it can't.
    pub fn explain_obstacle(&self) -> Option<Finding> {
        let fix = "A real program can't run on an assumption. Apply what it lacks in an earlier step, \
                   or show a folder at its path with `mounts`.";
        Some(self.not_ready(self.instance()?.obstacle?).with_fix(fix))
    }

    pub fn service_account(&self) -> String {
        self.service_account.borrow().clone()
    }

    fn instance(&self) -> Option<Instance> {
        self.instance.borrow().clone()
    }

    /// Whether the program was last started as `pod`. With no pod, whether it is stopped.
    fn is_started_as(&self, pod: Option<&Pod>) -> bool {
        pod.map(|own| &own.metadata.uid) == self.instance().as_ref().map(|own| &own.pod_uid)
    }

    fn wanted_pod<'a>(&self, observation: &'a Observation) -> Option<&'a Pod> {
        let current = self.instance().map(|own| own.pod_uid);
        target::pick_pod(observation, &self.workload, current.as_deref()).map(|pod| &**pod)
    }

    /// Describes the wait for a program that has shown no sign of being under way.
    fn describe_start(&self) -> Option<String> {
        let id = &self.workload;
        let has_connected = self.sandbox.traffic().last_first_request().is_some();
        match self.sandbox.readiness() {
            Readiness::Ready => None,
            Readiness::Failing(cause) => {
                Some(format!("the controller {id} to pass its probe; {cause}"))
            }
            Readiness::Unknown if self.instance()?.has_probe => {
                Some(format!("the controller {id} to pass its probe"))
            }
            Readiness::Unknown if has_connected => None,
            Readiness::Unknown if !self.instance()?.has_token => Some(format!(
                "the controller {id} to open a port; its pod mounts no token for the API server"
            )),
            Readiness::Unknown => Some(format!(
                "the controller {id} to reach the API server or to open a port"
            )),
        }
    }

    async fn start_as(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        objects: &Objects,
        mut container: PodContainer,
    ) -> Result<()> {
        self.sandbox.ports.mark_starting();
        launch::read_configs(cluster, &self.sandbox, &mut container).await?;
        let mut instance = Instance {
            pod_uid: pod.metadata.uid.clone(),
            pod_revision: pod.metadata.revision(),
            configs: config_revisions(&container, objects),
            has_probe: false,
            has_token: !container.tokens.is_empty(),
            obstacle: None,
        };
        match launch::plan_launch(&container, &self.plan, &self.replaced) {
            Ok(launch) => {
                instance.has_probe = !launch.probes.is_empty();
                let starting = launch::start_program(
                    cluster,
                    &self.sandbox,
                    &container,
                    &self.plan,
                    &self.replaced,
                    launch,
                    &self.scratch,
                );
                let process = starting.await?;
                *self.running.lock().await = Some((process, container));
            }
            Err(lack) => {
                instance.obstacle = Some(format!("its container {} {lack}", container.name()))
            }
        }
        self.service_account
            .replace(pod.spec.service_account().into());
        self.instance.replace(Some(instance));
        Ok(())
    }

    /// Stops the program and frees its Leases, for whose expiry the next one would wait in silence.
    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        self.sandbox.ports.mark_starting();
        *self.running.lock().await = None;
        for lease in self.sandbox.traffic().end_run() {
            if_found(cluster.cache.exempt_api.delete(&lease, &json!({})).await)?;
        }
        self.instance.replace(None);
        Ok(())
    }

    /// Returns whether the program has been given new files.
    async fn update_volumes(&self, cluster: &Cluster, objects: &Objects) -> Result<bool> {
        let mut running = self.running.lock().await;
        let Some((_, container)) = &mut *running else {
            return Ok(false);
        };
        let volumes_of = |container: &PodContainer| {
            launch::plan_launch(container, &self.plan, &self.replaced).map(|launch| launch.volumes)
        };
        let earlier = volumes_of(container).unwrap_or_default();
        launch::read_metadata(cluster, container).await?;
        launch::read_configs(cluster, &self.sandbox, container).await?;
        // Like a kubelet, this leaves the old files in place if a key has gone missing.
        let mut changed = volumes_of(container).unwrap_or_default();
        changed.retain(|volume| volume.sub_path.is_empty() && !earlier.contains(volume));
        self.sandbox.write_volumes(&changed)?;

        if let Some(instance) = &mut *self.instance.borrow_mut() {
            instance.configs = config_revisions(container, objects);
            let pod = objects.pods.get(&instance.pod_uid);
            instance.pod_revision = pod.map_or(0, |pod| pod.metadata.revision());
        }
        Ok(!changed.is_empty())
    }

    fn not_ready(&self, cause: String) -> Finding {
        Finding::new(Reason::NotReady, cause).for_workload(&self.workload)
    }
}

fn config_revisions(container: &PodContainer, objects: &Objects) -> Vec<(ConfigId, Option<u64>)> {
    let ids = container.config_ids().into_iter();
    ids.map(|id| (id.clone(), revision_of(&id, objects)))
        .collect()
}
