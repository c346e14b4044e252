//! Applies the model of the GPU Operator to a cluster, as the real operator's reconciler would.
//!
//! `model::gpu_operator` decides which labels and DaemonSets there should be, and this module
//! makes the API calls. A pass reports whether it tried to write anything, so that settling can
//! tell when the operator has finished.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::cluster::client::api::{Api, ApiResult, Reply, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Kind, Meta, Objects};
use crate::model::gpu_operator::labels::{REQUIRED_OS_LABELS, is_gpu_present, reconcile_labels};
use crate::model::gpu_operator::operands;
use crate::model::gpu_operator::policy::{OPENSHIFT_LABEL, Policy, find_unmodelled_setting};
use crate::model::gpu_operator::table::{Release, Table};
use crate::model::observation::{Observation, OperatorBlocker};
use crate::model::plan::OperatorPlan;
use crate::util::error::{Error, Result};
use crate::util::hex::hex;
use crate::util::json::merge;

/// The pause between passes in the background. Settling runs a pass at once, without this pause.
const RECONCILE_INTERVAL: Duration = Duration::from_millis(200);

const MAX_CONCURRENT_NODE_PATCHES: usize = 16;

/// The annotation that holds a hash of a DaemonSet as it was applied. It also marks the DaemonSet
/// as the operator's.
const APPLIED_HASH_ANNOTATION: &str = "nvidia.com/last-applied-hash";

const CLUSTER_POLICIES_PATH: &str = "/apis/nvidia.com/v1/clusterpolicies";
const RUNTIME_CLASSES_PATH: &str = "/apis/node.k8s.io/v1/runtimeclasses";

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
    /// The API server's reason for each DaemonSet that it refused in the last pass, by name.
    refusals: BTreeMap<String, String>,
}

/// The DaemonSets in the operator's namespace by name, each with the hash in its
/// [`APPLIED_HASH_ANNOTATION`]. One without a hash was not applied by the operator.
type AppliedHashes<'a> = BTreeMap<&'a str, Option<&'a str>>;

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

    /// Returns whether any pass so far has found a ClusterPolicy.
    pub async fn has_seen_policy(&self) -> bool {
        self.state.lock().await.has_seen_policy
    }

    /// Returns the name of each DaemonSet that the API server refused in the last pass, and why.
    pub async fn refusals(&self) -> Vec<(String, String)> {
        let state = self.state.lock().await;
        state.refusals.clone().into_iter().collect()
    }

    /// Fails if the cluster has something that would make the real operator act differently from
    /// the model.
    pub async fn ensure_cluster_is_modelled(&self, api: &Api, objects: &Objects) -> Result<()> {
        let (nvidia_drivers, gpu_clusters, openshift_versions) = tokio::try_join!(
            list_items(api, "/apis/nvidia.com/v1alpha1/nvidiadrivers"),
            list_items(api, "/apis/nvidia.com/v1alpha1/gpuclusters"),
            list_items(api, "/apis/config.openshift.io/v1/clusterversions"),
        )?;
        let has_openshift_node = objects
            .nodes
            .values()
            .any(|node| node.metadata.labels.contains_key(OPENSHIFT_LABEL));

        let unmodelled = if !nvidia_drivers.is_empty() {
            "the NVIDIADriver resource"
        } else if !gpu_clusters.is_empty() {
            "the GPUCluster resource"
        } else if !openshift_versions.is_empty() || has_openshift_node {
            "OpenShift"
        } else {
            return Ok(());
        };
        Err(Error::new(format!(
            "the operator model does not cover {unmodelled}"
        )))
    }

    /// Runs one pass, which labels the nodes and deploys the operands. Returns whether there was
    /// anything to change.
    ///
    /// A DaemonSet that the API server refuses is neither an error nor a change. It is recorded
    /// for [`Self::refusals`].
    pub async fn reconcile(&self, api: &Api, observation: &Observation) -> Result<bool> {
        let objects = &observation.objects;
        let mut state = self.state.lock().await;
        let existing = self.find_applied_hashes(objects);

        let Some(spec) = self.find_policy_spec(api).await? else {
            // Without a ClusterPolicy, no operand is wanted.
            let has_deleted = self
                .delete_unwanted(api, &existing, &BTreeMap::new())
                .await?;
            state.refusals.clear();
            return Ok(has_deleted);
        };
        state.has_seen_policy = true;
        if let Some(reason) = find_unmodelled_setting(&spec) {
            return Err(Error::new(reason));
        }
        let blocker = observation.operator_blocker();
        let has_deployment = observation.gpu_operator().is_some();
        state.has_seen_deployment |= has_deployment;
        let is_deleted = state.has_seen_deployment && !has_deployment;
        if is_deleted || matches!(blocker, Some(OperatorBlocker::NotRunning(_))) {
            return Ok(false);
        }
        let policy = Policy {
            table: &self.table,
            spec: &spec,
        };

        let mut nodes = desired_node_labels(&policy, objects);
        let has_relabelled = relabel_nodes(api, objects, &nodes).await?;
        // The nodes that have just been labelled may show a blocker in the next pass.
        if has_relabelled || blocker.is_some() {
            return Ok(has_relabelled);
        }
        nodes.retain(|(_, labels)| is_gpu_present(labels));
        for (_, labels) in &mut nodes {
            for (key, assumed) in REQUIRED_OS_LABELS {
                labels.entry(key.into()).or_insert_with(|| assumed.into());
            }
        }

        let wanted = operands::daemon_sets(&policy, &self.plan, &nodes).map_err(Error::new)?;
        let has_labelled_namespace = self.ensure_privileged_namespace(api, &policy).await?;
        let has_created = self.create_prerequisites(api, &policy, &wanted).await?;
        let has_deleted = self.delete_unwanted(api, &existing, &wanted).await?;

        // With no GPU node, the operator only deletes the operands that are off.
        let outcome = if nodes.is_empty() {
            ApplyOutcome::default()
        } else {
            self.apply_daemon_sets(api, &existing, &wanted).await?
        };
        state.refusals = outcome.refusals;

        Ok(has_labelled_namespace || has_created || has_deleted || outcome.has_applied)
    }

    /// Returns the scenario's ClusterPolicy spec, or else that of the oldest one in the cluster.
    async fn find_policy_spec(&self, api: &Api) -> Result<Option<Value>> {
        if let Some(spec) = &self.plan.policy {
            return Ok(Some(spec.clone()));
        }

        let policies = list_items(api, CLUSTER_POLICIES_PATH).await?;
        let oldest = policies
            .iter()
            .min_by_key(|&policy| policy["metadata"]["creationTimestamp"].as_str());
        Ok(oldest.map(|policy| policy["spec"].clone()))
    }

    fn find_applied_hashes<'a>(&self, objects: &'a Objects) -> AppliedHashes<'a> {
        let mut hashes = BTreeMap::new();
        for controller in objects.controllers.values() {
            let meta = &controller.metadata;
            if controller.kind == Kind::DaemonSet && meta.namespace == self.plan.namespace {
                let hash = meta.annotations.last_applied_hash.as_deref();
                hashes.insert(meta.name.as_str(), hash);
            }
        }
        hashes
    }

    /// If `psa.enabled` is on, labels the namespace so that Pod Security admits privileged pods.
    /// Returns whether the namespace needed the labels.
    async fn ensure_privileged_namespace(&self, api: &Api, policy: &Policy<'_>) -> Result<bool> {
        if !policy.is_enabled("psa.enabled") {
            return Ok(false);
        }

        let path = format!("/api/v1/namespaces/{}", self.plan.namespace);
        let namespace: Value = api.get(&path).await?;
        if namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged" {
            return Ok(false);
        }

        let patch = json!({
            "metadata": {
                "labels": {
                    "pod-security.kubernetes.io/enforce": "privileged",
                    "pod-security.kubernetes.io/audit": "privileged",
                    "pod-security.kubernetes.io/warn": "privileged",
                },
            },
        });
        api.patch(&path, &patch).await?;
        Ok(true)
    }

    /// Creates the RuntimeClasses and ServiceAccounts that the operands' pods need in order to be
    /// admitted. Returns whether any was missing.
    async fn create_prerequisites(
        &self,
        api: &Api,
        policy: &Policy<'_>,
        daemon_sets: &BTreeMap<String, Value>,
    ) -> Result<bool> {
        let classes: Vec<Value> = operands::runtime_classes(policy)
            .into_iter()
            .map(|name| json!({"metadata": {"name": name}, "handler": name}))
            .collect();
        let accounts = self.service_accounts(daemon_sets);
        let accounts_path = format!("/api/v1/namespaces/{}/serviceaccounts", self.plan.namespace);

        let (has_created_class, has_created_account) = tokio::try_join!(
            create_missing(api, RUNTIME_CLASSES_PATH, classes),
            create_missing(api, &accounts_path, accounts)
        )?;
        Ok(has_created_class || has_created_account)
    }

    /// Returns the ServiceAccounts of the operands in `daemon_sets`, and those in the assets.
    ///
    /// The names are not read from the DaemonSets, because an asset that names some other account
    /// must fail for lack of it, as it would in a real cluster.
    fn service_accounts(&self, daemon_sets: &BTreeMap<String, Value>) -> Vec<Value> {
        let mut names = Vec::new();
        for (operand_name, operand) in &self.table.operands {
            // The name of a precompiled driver's DaemonSet only starts with the operand's name.
            let is_deployed = daemon_sets
                .keys()
                .any(|name| name.starts_with(operand_name.as_str()));
            if is_deployed {
                names.push(&operand.account);
            }
        }

        names
            .into_iter()
            .chain(&self.plan.asset_accounts)
            .map(|name| json!({"metadata": {"name": name}}))
            .collect()
    }

    /// Deletes the operator's DaemonSets that are not in `wanted`. Returns whether there were any.
    async fn delete_unwanted(
        &self,
        api: &Api,
        existing: &AppliedHashes<'_>,
        wanted: &BTreeMap<String, Value>,
    ) -> Result<bool> {
        let collection = Kind::DaemonSet.collection_path(&self.plan.namespace);
        let mut has_deleted = false;
        for (name, hash) in existing {
            if hash.is_some() && !wanted.contains_key(*name) {
                let path = format!("{collection}/{name}");
                ignore_stale_write(api.delete(&path, &json!({})).await)?;
                has_deleted = true;
            }
        }
        Ok(has_deleted)
    }

    /// Creates the wanted DaemonSets that are missing, and replaces those whose hash has changed.
    async fn apply_daemon_sets(
        &self,
        api: &Api,
        existing: &AppliedHashes<'_>,
        wanted: &BTreeMap<String, Value>,
    ) -> Result<ApplyOutcome> {
        let collection = Kind::DaemonSet.collection_path(&self.plan.namespace);
        let mut outcome = ApplyOutcome::default();
        for (name, daemon_set) in wanted {
            let hash = hex(&Sha256::digest(daemon_set.to_string())[..8]);
            let annotated = with_applied_hash(daemon_set, &hash);
            let path = format!("{collection}/{name}");
            let reply = match existing.get(name.as_str()) {
                Some(applied_hash) if *applied_hash == Some(hash.as_str()) => continue,
                Some(_) => api.replace(&path, &annotated).await,
                None => api.create(&collection, &annotated).await,
            };

            match ignore_stale_write(reply) {
                Ok(()) => outcome.has_applied = true,
                Err(error) => {
                    let Some(refusal) = error.refusal().map(String::from) else {
                        return Err(error.into());
                    };
                    outcome.refusals.insert(name.clone(), refusal);
                }
            }
        }
        Ok(outcome)
    }
}

/// The result of applying the operands' DaemonSets.
#[derive(Default)]
struct ApplyOutcome {
    /// Whether any DaemonSet was out of date, apart from those that were refused.
    has_applied: bool,
    /// The API server's reason for each DaemonSet that it refused, by name.
    refusals: BTreeMap<String, String>,
}

fn with_applied_hash(daemon_set: &Value, hash: &str) -> Value {
    let mut annotated = daemon_set.clone();
    let patch = json!({"metadata": {"annotations": {APPLIED_HASH_ANNOTATION: hash}}});
    merge(&mut annotated, &patch);
    annotated
}

/// Returns the name of each node and the labels that it should have, in the order of the nodes.
fn desired_node_labels<'a>(policy: &Policy<'_>, objects: &'a Objects) -> Vec<(&'a str, Labels)> {
    let mut nodes = Vec::new();
    for (name, node) in &objects.nodes {
        let labels = reconcile_labels(policy, &node.metadata.labels);
        nodes.push((name.as_str(), labels));
    }
    nodes
}

/// Patches the nodes whose labels differ from `desired`, which has an item for each node in
/// `objects`, in the same order. Returns whether there were any.
async fn relabel_nodes(api: &Api, objects: &Objects, desired: &[(&str, Labels)]) -> Result<bool> {
    let mut patches: Vec<(String, Value)> = Vec::new();
    for (node, (_, labels)) in objects.nodes.values().zip(desired) {
        let meta = &node.metadata;
        if meta.labels != *labels {
            patches.push((Kind::Node.path(meta), label_patch(meta, labels)));
        }
    }
    let has_patches = !patches.is_empty();

    let send_patch = |(path, patch): (String, Value)| async move {
        ignore_stale_write(api.patch(&path, &patch).await)
    };
    stream::iter(patches)
        .map(send_patch)
        .buffer_unordered(MAX_CONCURRENT_NODE_PATCHES)
        .try_collect::<()>()
        .await?;
    Ok(has_patches)
}

/// Returns a patch that gives a node exactly these labels, unless the node has changed since it
/// was read.
fn label_patch(node: &Meta, labels: &Labels) -> Value {
    // A label that the node should no longer have gets a null, which removes it.
    let keys = node.labels.keys().chain(labels.keys());
    let changes: Value = keys.map(|key| (key, json!(labels.get(key)))).collect();
    json!({
        "metadata": {
            "resourceVersion": node.resource_version,
            "labels": changes,
        },
    })
}

/// Creates those of `objects` whose names are not in the collection yet. Returns whether there
/// were any.
async fn create_missing(api: &Api, collection: &str, mut objects: Vec<Value>) -> Result<bool> {
    let existing = list_items(api, collection).await?;
    objects.retain(|object| {
        let name = &object["metadata"]["name"];
        existing
            .iter()
            .all(|other| other["metadata"]["name"] != *name)
    });

    let mut requests = Vec::new();
    for object in &objects {
        requests.push(async move { ignore_stale_write(api.create(collection, object).await) });
    }
    try_join_all(requests).await?;
    Ok(!objects.is_empty())
}

/// Ignores the failure of a write to an object that has been changed, created or deleted since it
/// was read. The next pass sees the object's new state and tries again.
fn ignore_stale_write(reply: ApiResult<Reply>) -> ApiResult<()> {
    match reply {
        Ok(_) => Ok(()),
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Lists a collection. The result is empty if the cluster does not have that kind of object.
async fn list_items(api: &Api, collection: &str) -> Result<Vec<Value>> {
    let list: Option<Value> = if_found(api.get(collection).await)?;
    let items = list.and_then(|list| list["items"].as_array().cloned());
    Ok(items.unwrap_or_default())
}
