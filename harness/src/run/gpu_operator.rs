//! Keeps a cluster as the operator would: its nodes labelled, and its operands applied.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::cluster::client::api::{Api, ApiResult, Reply, if_found};
use crate::cluster::watch::ClusterCache;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Kind, Objects};
use crate::model::gpu_operator::policy::{OPENSHIFT_LABEL, Policy, unmodelled_setting};
use crate::model::gpu_operator::table::{Release, Table};
use crate::model::gpu_operator::{labels, operands};
use crate::model::plan::OperatorPlan;
use crate::util::error::{Error, Result};
use crate::util::json::merge;

/// How often it looks for changes of its own accord. Settling makes it look at once.
const PULSE: Duration = Duration::from_millis(200);

pub struct Operator {
    pub plan: OperatorPlan,
    pub release: Release,
    table: Table,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    has_seen_a_policy: bool,

    /// Why the API server refused a DaemonSet in the last pass, by its name.
    refused: BTreeMap<String, String>,
}

impl Operator {
    pub fn new(plan: OperatorPlan, release: Release) -> Self {
        Self {
            plan,
            table: release.table(),
            release,
            memory: Mutex::default(),
        }
    }

    /// Reacts to changes between the times that it is asked to, such as while a script waits for it.
    pub async fn watch(&self, cache: &ClusterCache) {
        loop {
            tokio::time::sleep(PULSE).await;
            let Ok(objects) = cache.wait_for(|objects| Some(objects.clone())).await else {
                return;
            };
            // Whatever goes wrong here goes wrong again when settling asks, and is reported there.
            let _ = self.reconcile(&cache.api, &objects).await;
        }
    }

    pub async fn has_seen_a_policy(&self) -> bool {
        self.memory.lock().await.has_seen_a_policy
    }

    /// Each DaemonSet that the API server refuses, and why.
    pub async fn refusals(&self) -> Vec<(String, String)> {
        self.memory
            .lock()
            .await
            .refused
            .clone()
            .into_iter()
            .collect()
    }

    /// The ClusterPolicy's spec: the scenario's own, or else that of the oldest in the cluster.
    pub async fn spec(&self, api: &Api) -> Result<Option<Value>> {
        if self.plan.policy.is_some() {
            return Ok(self.plan.policy.clone());
        }
        let oldest = |policy: &Value| {
            policy["metadata"]["creationTimestamp"]
                .as_str()
                .map(String::from)
        };
        Ok(items(api, "/apis/nvidia.com/v1/clusterpolicies")
            .await?
            .into_iter()
            .min_by_key(oldest)
            .map(|policy| policy["spec"].clone()))
    }

    /// Fails if the cluster holds something that would make the real operator act otherwise.
    pub async fn refuse_unmodelled(&self, api: &Api, objects: &Objects) -> Result<()> {
        let (drivers, clusters, openshift) = tokio::try_join!(
            items(api, "/apis/nvidia.com/v1alpha1/nvidiadrivers"),
            items(api, "/apis/nvidia.com/v1alpha1/gpuclusters"),
            items(api, "/apis/config.openshift.io/v1/clusterversions"),
        )?;
        let is_openshift = !openshift.is_empty()
            || objects
                .nodes
                .values()
                .any(|node| node.metadata.labels.contains_key(OPENSHIFT_LABEL));
        let found = [
            (!drivers.is_empty(), "the NVIDIADriver resource"),
            (!clusters.is_empty(), "the GPUCluster resource"),
            (is_openshift, "OpenShift"),
        ];
        found
            .iter()
            .find(|(is_there, _)| *is_there)
            .map_or(Ok(()), |(_, what)| {
                Err(Error::new(format!(
                    "the operator model does not cover {what}"
                )))
            })
    }

    /// Returns whether there was anything to do.
    pub async fn reconcile(&self, api: &Api, objects: &Objects) -> Result<bool> {
        let mut memory = self.memory.lock().await;
        let Some(spec) = self.spec(api).await? else {
            return self
                .deploy(api, objects, &BTreeMap::new(), false, &mut memory)
                .await;
        };
        memory.has_seen_a_policy = true;
        unmodelled_setting(&spec).map_or(Ok(()), |setting| Err(Error::new(setting)))?;
        let policy = Policy {
            table: &self.table,
            spec: &spec,
        };
        let mut nodes: Vec<(&str, Labels)> = objects
            .nodes
            .iter()
            .map(|(name, node)| {
                (
                    name.as_str(),
                    labels::reconciled(&policy, &node.metadata.labels),
                )
            })
            .collect();
        let has_relabelled = relabel(api, objects, &nodes).await?;
        nodes.retain(|(_, labels)| {
            labels
                .get(labels::PRESENT)
                .is_some_and(|present| present == "true")
        });
        let sets = operands::daemon_sets(&policy, &self.plan, &nodes).map_err(Error::new)?;
        let has_provided = self.provide(api, &policy, &sets).await?;
        Ok(self
            .deploy(api, objects, &sets, !nodes.is_empty(), &mut memory)
            .await?
            || has_provided
            || has_relabelled)
    }

    /// Sees to what the operands' pods need in order to be admitted.
    async fn provide(
        &self,
        api: &Api,
        policy: &Policy<'_>,
        sets: &BTreeMap<String, Value>,
    ) -> Result<bool> {
        const CLASSES: &str = "/apis/node.k8s.io/v1/runtimeclasses";
        const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
        let namespace = format!("/api/v1/namespaces/{}", self.plan.namespace);
        let is_unlabelled = policy.is_on("psa.enabled")
            && api.get::<Value>(&namespace).await?["metadata"]["labels"][ENFORCE] != "privileged";
        if is_unlabelled {
            let levels: Value = ["enforce", "audit", "warn"]
                .into_iter()
                .map(|mode| (format!("pod-security.kubernetes.io/{mode}"), "privileged"))
                .collect();
            api.patch(&namespace, &json!({"metadata": {"labels": levels}}))
                .await?;
        }
        // An asset that names another account must fail for want of it, as it would in a cluster.
        let operands = self
            .table
            .operands
            .iter()
            .filter(|(name, _)| sets.keys().any(|set| set.starts_with(*name)));
        let accounts = operands
            .map(|(_, operand)| &operand.account)
            .chain(&self.plan.asset_accounts)
            .map(|name| json!({"metadata": {"name": name}}));
        let classes = operands::runtime_classes(policy)
            .into_iter()
            .map(|name| json!({"metadata": {"name": name}, "handler": name}));
        let of_namespace = format!("{namespace}/serviceaccounts");
        let made = tokio::try_join!(
            create_missing(api, CLASSES, classes.collect()),
            create_missing(api, &of_namespace, accounts.collect())
        )?;
        Ok(is_unlabelled || made.0 || made.1)
    }

    /// With no GPU node, it only deletes the operands that are off.
    async fn deploy(
        &self,
        api: &Api,
        objects: &Objects,
        sets: &BTreeMap<String, Value>,
        has_gpus: bool,
        memory: &mut Memory,
    ) -> Result<bool> {
        let collection = Kind::DaemonSet.collection(&self.plan.namespace);
        let existing = objects.controllers.values().filter(|set| {
            set.kind == Kind::DaemonSet && set.metadata.namespace == self.plan.namespace
        });
        let existing: BTreeMap<&String, Option<&String>> = existing
            .map(|set| {
                (
                    &set.metadata.name,
                    set.metadata.annotations.operand_digest.as_ref(),
                )
            })
            .collect();
        let mut has_acted = false;
        for name in existing
            .iter()
            .filter(|(name, digest)| digest.is_some() && !sets.contains_key(**name))
            .map(|(name, _)| name)
        {
            unless_overtaken(
                api.delete(&format!("{collection}/{name}"), &json!({}))
                    .await,
            )?;
            has_acted = true;
        }
        let mut refused = BTreeMap::new();
        for (name, set) in sets.iter().filter(|_| has_gpus) {
            let digest = crate::util::hex::hex(&Sha256::digest(set.to_string())[..8]);
            let mut set = set.clone();
            merge(
                &mut set,
                &json!({"metadata": {"annotations": {"nvidia.com/last-applied-hash": digest}}}),
            );
            let outcome = match existing.get(name) {
                Some(current) if *current == Some(&digest) => continue,
                Some(_) => api.replace(&format!("{collection}/{name}"), &set).await,
                None => api.create(&collection, &set).await,
            };
            match unless_overtaken(outcome) {
                Ok(()) => has_acted = true,
                Err(error) => drop(refused.insert(
                    name.clone(),
                    error.refusal().map(String::from).ok_or(error)?,
                )),
            }
        }
        memory.refused = refused;
        Ok(has_acted)
    }
}

/// Returns whether any was missing.
async fn create_missing(api: &Api, collection: &str, mut objects: Vec<Value>) -> Result<bool> {
    let present = items(api, collection).await?;
    objects.retain(|object| {
        present
            .iter()
            .all(|other| other["metadata"]["name"] != object["metadata"]["name"])
    });
    futures::future::try_join_all(
        objects
            .iter()
            .map(async |object| unless_overtaken(api.create(collection, object).await)),
    )
    .await?;
    Ok(!objects.is_empty())
}

async fn relabel(api: &Api, objects: &Objects, wanted: &[(&str, Labels)]) -> Result<bool> {
    let changed = objects
        .nodes
        .values()
        .zip(wanted)
        .filter(|(node, (_, labels))| node.metadata.labels != *labels);
    let patches = changed.map(|(node, (_, labels))| {
        let changes: Value =
            node.metadata.labels.keys().chain(labels.keys()).map(|key| (key, json!(labels.get(key)))).collect();
        (
            Kind::Node.path(&node.metadata),
            json!({"metadata": {"resourceVersion": node.metadata.resource_version, "labels": changes}}),
        )
    });
    let patches: Vec<(String, Value)> = patches.collect();
    let has_any = !patches.is_empty();
    let patch = |(path, patch): (String, Value)| async move {
        unless_overtaken(api.patch(&path, &patch).await)
    };
    futures::stream::iter(patches)
        .map(patch)
        .buffer_unordered(16)
        .try_collect::<()>()
        .await?;
    Ok(has_any)
}

/// A write to an object that has changed, come or gone since it was read is left to the next pass.
fn unless_overtaken(outcome: ApiResult<Reply>) -> ApiResult<()> {
    match outcome {
        Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// None, if the cluster does not have the kind.
async fn items(api: &Api, collection: &str) -> Result<Vec<Value>> {
    let list: Option<Value> = if_found(api.get(collection).await)?;
    Ok(list
        .and_then(|list| list["items"].as_array().cloned())
        .unwrap_or_default())
}
