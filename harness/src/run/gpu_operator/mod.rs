//! Applies the model of the GPU Operator to a cluster, as the real operator's reconciler would.
//!
//! `model::gpu_operator` decides which labels and workloads there should be, and this module makes
//! the API calls. A pass reports whether it tried to write anything, so that settling can tell when
//! the operator has finished.

pub mod resources;
mod upgrade;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::cluster::client::api::{Api, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::{ConfigId, Objects};
use crate::k8s::paths::escape_segment;
use crate::model::gpu_operator::deployment::{Deployment, Reconciler, Surroundings};
use crate::model::gpu_operator::operands::LabelledNode;
use crate::model::gpu_operator::policy::{OPENSHIFT_LABEL, find_unmodelled_setting};
use crate::model::gpu_operator::table::{Release, Table};
use crate::model::observation::{Observation, OperatorBlocker, Workload};
use crate::model::plan::{OperatorPlan, OperatorStatus};
use crate::util::error::{Error, Result};
use resources::list_items;

/// The pause between passes in the background. Settling runs a pass at once, without this pause.
const RECONCILE_INTERVAL: Duration = Duration::from_millis(200);

/// The model of one version of the GPU Operator, running against one cluster.
pub struct Operator {
    pub plan: OperatorPlan,
    pub release: Release,
    table: Table,
    /// Each pass holds this lock from start to end, so that two passes never overlap.
    state: Mutex<OperatorState>,
}

/// What the operator remembers from one pass to the next.
#[derive(Default)]
struct OperatorState {
    has_seen_policy: bool,
    /// Whether the cluster has had the operator's own Deployment. The model stops if that goes.
    has_seen_deployment: bool,
    /// The API server's reason for each workload that it refused in the last pass, by ID.
    refusals: BTreeMap<String, String>,
    /// What the operator last deployed. `None` means that it does nothing at present.
    deployment: Option<Deployment>,
}

impl Operator {
    pub fn new(plan: OperatorPlan, release: Release) -> Self {
        Self {
            plan,
            table: release.table(),
            release,
            state: Mutex::default(),
        }
    }

    /// Reconciles at intervals until the cache fails.
    ///
    /// This lets the operator react when nothing is settling, such as while a script waits for it.
    pub async fn reconcile_loop(&self, cache: &ClusterCache) {
        loop {
            sleep(RECONCILE_INTERVAL).await;
            let Ok(observation) = cache.wait_for_observation(Some).await else {
                return;
            };
            // An error here happens again in the pass that settling runs, and is reported there.
            let _ = self.reconcile(&cache.api, &observation).await;
        }
    }

    /// Returns whether any pass so far has found a ClusterPolicy or a GPUCluster.
    pub async fn has_seen_policy(&self) -> bool {
        self.state.lock().await.has_seen_policy
    }

    /// Returns the ID of each workload that the API server refused in the last pass, and why.
    pub async fn refusals(&self) -> Vec<(String, String)> {
        let state = self.state.lock().await;
        state.refusals.clone().into_iter().collect()
    }

    /// Fails on OpenShift, where the real operator acts differently from the model.
    pub async fn ensure_cluster_is_modelled(&self, api: &Api, objects: &Objects) -> Result<()> {
        let versions = list_items(api, "/apis/config.openshift.io/v1/clusterversions").await?;
        let mut nodes = objects.nodes.values();
        if !versions.is_empty()
            || nodes.any(|node| node.metadata.labels.contains_key(OPENSHIFT_LABEL))
        {
            return Err(Error::new("the operator model does not cover OpenShift"));
        }
        Ok(())
    }

    /// Runs one pass, which labels the nodes and deploys the operands. Returns whether there was
    /// anything to change.
    ///
    /// A workload that the API server refuses is neither an error nor a change. It is recorded for
    /// [`Self::refusals`].
    pub async fn reconcile(&self, api: &Api, observation: &Observation) -> Result<bool> {
        let objects = &observation.objects;
        let namespace = &self.plan.namespace;
        let mut state = self.state.lock().await;

        let resources = resources::complete(api, &self.plan.resources).await?;
        if !resources.has_main_resource() {
            state.refusals.clear();
            state.deployment = None;
            return writes::delete_unwanted(api, objects, namespace, &Deployment::default()).await;
        }
        state.has_seen_policy = true;
        if let Some(reason) = resources.policy.as_ref().and_then(find_unmodelled_setting) {
            return Err(Error::new(reason));
        }
        let blocker = observation.operator_blocker();
        let has_deployment = observation.gpu_operator().is_some();
        state.has_seen_deployment |= has_deployment;
        let is_deleted = state.has_seen_deployment && !has_deployment;
        if is_deleted || matches!(blocker, Some(OperatorBlocker::NotRunning(_))) {
            state.deployment = None;
            return Ok(false);
        }
        let reconciler = Reconciler {
            table: &self.table,
            plan: &self.plan,
            resources: &resources,
        };

        let nodes: Vec<LabelledNode> = objects
            .nodes
            .iter()
            .map(|(name, node)| (name.as_str(), &node.metadata.labels))
            .collect();
        let mut desired = reconciler.node_labels(&nodes);
        for (labels, node) in desired.iter_mut().zip(objects.nodes.values()) {
            labels.extend(observation.missing_system_labels(node));
        }
        let has_relabelled = writes::relabel_nodes(api, objects, &desired).await?;
        // The nodes that have just been labelled may show a blocker in the next pass.
        if has_relabelled || (blocker.is_some() && resources.policy.is_some()) {
            return Ok(has_relabelled);
        }

        let surroundings = Surroundings {
            nodes: &nodes,
            missing: &find_missing(api, observation, reconciler.read_objects()).await?,
            may_assume_os: blocker.is_none(),
            has_dra: objects.slices.is_some(),
        };
        let deployment = reconciler.deployment(&surroundings).map_err(Error::new)?;
        let mut has_changed =
            writes::label_namespace(api, namespace, &deployment.namespace_labels).await?;
        has_changed |= writes::create_missing(api, &deployment.prerequisites).await?;
        has_changed |= writes::delete_unwanted(api, objects, namespace, &deployment).await?;

        state.refusals.clear();
        for workload in deployment
            .workloads
            .values()
            .filter(|_| !deployment.only_deletes)
        {
            match writes::apply_workload(api, objects, workload).await? {
                Ok(has_applied) => has_changed |= has_applied,
                Err(refusal) => drop(state.refusals.insert(workload_id(workload), refusal)),
            }
        }
        state.deployment = Some(deployment);
        Ok(has_changed)
    }

    /// Takes the drivers' upgrades one step further, on a cluster in which nothing else is happening.
    /// Returns whether anything was written, and what the operator is left failing at.
    pub async fn upgrade_drivers(
        &self,
        api: &Api,
        observation: &Observation,
    ) -> Result<(bool, OperatorStatus)> {
        let state = self.state.lock().await;
        let mut status = OperatorStatus::default();
        let Some(deployment) = &state.deployment else {
            return Ok((false, status));
        };
        status.installs_drivers = deployment.installs_drivers;
        status.errors.clone_from(&deployment.errors);

        let groups = deployment.upgrade_groups.iter();
        let steps = groups
            .flat_map(|group| group.next_steps(&self.table, &self.plan.namespace, observation));
        let has_changed = upgrade::take_steps(
            api,
            observation,
            steps.collect(),
            &mut status.upgrade_stalls,
        )
        .await?;
        Ok((has_changed, status))
    }
}

fn workload_id(workload: &Value) -> String {
    let text = |field: &str| workload["metadata"][field].as_str().unwrap_or_default();
    Workload::format_id(text("namespace"), writes::kind_of(workload), text("name"))
}

/// Returns those of `objects` that don't exist, and can't be assumed to exist outside the scenario.
async fn find_missing(
    api: &Api,
    observation: &Observation,
    objects: BTreeSet<ConfigId>,
) -> Result<BTreeSet<ConfigId>> {
    let inventory = &observation.inventory;
    let mut missing = BTreeSet::new();
    for object in objects {
        let is_final = inventory.is_strict
            || inventory.is_inferred
            || observation.objects.written_configs.contains(&object);
        let path = format!(
            "{}/{}",
            object.kind.collection_path(&object.namespace),
            escape_segment(&object.name)
        );
        if is_final
            && !inventory.expected_configs.contains_key(&object)
            && if_found(api.read(&path).await)?.is_none()
        {
            missing.insert(object);
        }
    }
    Ok(missing)
}
