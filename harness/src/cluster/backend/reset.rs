//! Returns a control plane to the state in which it started, by undoing every write in etcd itself.
//!
//! Working in etcd needs no list of kinds, so the reset misses nothing that a script created or
//! changed. It also waits for no finalizer or namespace. The control plane's components see the
//! deletions through their watches, like any other deletion.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::admission::{Admission, Plugin};
use super::etcd::{Entry, Etcd};
use crate::cluster::client::api::if_found;
use crate::cluster::watch::{
    ClusterCache, scheduler_node_count, wait_for_controller_manager_to_see_nodes,
};
use crate::k8s::objects::{ConfigId, Kind, Objects};
use crate::k8s::pod::ROOT_CERTIFICATE;
use crate::util::error::{Error, Result};
use crate::util::text::abbreviated_list;

/// A reset that takes longer than this is abandoned in favour of a new cluster.
pub const RESET_TIMEOUT: Duration = Duration::from_secs(10);
/// With more keys than this to delete, starting a new control plane is quicker.
const MAX_ADDED_KEYS: usize = 3000;
const MAX_CONCURRENT_DELETES: usize = 8;
const SERVED_API_POLL_INTERVAL: Duration = Duration::from_millis(5);

const EVENTS_PREFIX: &str = "events/";
const API_SERVICES_PREFIX: &str = "apiregistration.k8s.io/apiservices/";

/// Keys that are not compared with the baseline. Events lag behind their causes, and the API server
/// keeps renewing its leases. From 1.37, a controller publishes the API server's trust bundle, at a
/// time of its own and again after each deletion.
const UNTRACKED_PREFIXES: [&str; 5] = [
    EVENTS_PREFIX,
    "clustertrustbundles/kubernetes.io:kube-apiserver-serving:",
    "leases/kube-system/apiserver-",
    "masterleases/",
    "peerserverleases/",
];

/// Owners are deleted group by group in this order, and before all other keys, so that no
/// controller recreates what has been deleted.
const OWNER_PREFIX_GROUPS: [&[&str]; 4] = [
    &["cronjobs/"],
    &[
        "deployments/",
        "daemonsets/",
        "statefulsets/",
        "jobs/",
        "controllers/",
    ],
    &["replicasets/"],
    &["namespaces/"],
];

/// Keys that may be left over from nodes that a backend removed before the baseline was taken.
const NODE_LEFTOVER_PREFIXES: [&str; 2] = ["leases/kube-node-lease/", "csinodes/"];

/// A snapshot of etcd, taken before the first case, that the control plane can be reset to.
pub struct Baseline {
    etcd: Etcd,
    entries: BTreeMap<String, Entry>,
}

impl Baseline {
    /// Takes a snapshot of what etcd holds.
    pub async fn take(etcd: Etcd) -> Result<Self> {
        let mut entries = etcd.entries(true).await?;
        entries.retain(|key, _| is_tracked(key) && !has_any_prefix(key, &NODE_LEFTOVER_PREFIXES));
        Ok(Self { etcd, entries })
    }

    /// Resets the control plane. It succeeds only when etcd, the scheduler and the cache all show
    /// the baseline again.
    pub async fn restore(&mut self, cache: &ClusterCache, admission: &Admission) -> Result<()> {
        let mut dirty_keys = vec![];
        let restoring = self.undo_until_clean(cache, admission, &mut dirty_keys);
        if let Ok(result) = timeout(RESET_TIMEOUT, restoring).await {
            return result;
        }

        if dirty_keys.is_empty() {
            return Err(Error::new("it does not answer"));
        }
        let keys = abbreviated_list(dirty_keys);
        Err(Error::new(format!("{keys} kept changing")))
    }

    /// Undoes all writes, in as many rounds as it takes, because controllers write meanwhile.
    ///
    /// After each round, `dirty_keys` holds the keys that still differ from the baseline. The
    /// caller reports them if the reset times out.
    async fn undo_until_clean(
        &mut self,
        cache: &ClusterCache,
        admission: &Admission,
        dirty_keys: &mut Vec<String>,
    ) -> Result<()> {
        admission.end_case().await?;
        // A script may have frozen the controller manager, so check that it still responds.
        wait_for_controller_manager_to_see_nodes(cache).await?;

        let mut current = self.etcd.entries(false).await?;
        let added_keys = self.added_keys(&current);
        if added_keys.len() > MAX_ADDED_KEYS {
            return Err(Error::new("the cluster is too large to reset"));
        }
        ensure_no_terminating_namespace(cache).await?;

        // Webhooks and policies are deleted first, because they could block the garbage collector.
        let admission_keys: Vec<String> = added_keys
            .iter()
            .filter(|key| is_admission_key(key))
            .cloned()
            .collect();
        self.delete_keys(&admission_keys).await?;
        admission.wait_until_forgotten().await?;

        let added_apis: BTreeSet<String> = added_keys
            .iter()
            .filter_map(|key| key.strip_prefix(API_SERVICES_PREFIX))
            .map(String::from)
            .collect();
        loop {
            self.undo_writes(&current, cache).await?;
            cache
                .wait_for(|objects| self.is_shown_by(objects).then_some(()))
                .await?;
            let components_caught_up = scheduler_node_count(cache).await? == Some(0)
                && !is_any_api_served(cache, &added_apis).await?;

            current = self.etcd.entries(false).await?;
            *dirty_keys = [self.added_keys(&current), self.changed_keys(&current)].concat();
            if components_caught_up && dirty_keys.is_empty() {
                return self.etcd.delete_prefix(EVENTS_PREFIX).await;
            }
        }
    }

    /// Whether the cache has none of the objects of the last case. A root certificate may be
    /// published again while its namespace is deleted, and the next round removes that.
    fn is_shown_by(&self, objects: &Objects) -> bool {
        let is_original = |id: &ConfigId| {
            self.entries
                .contains_key(&etcd_key(id.kind, &id.namespace, &id.name))
        };
        let mut configs = objects.configs.keys();
        objects.is_empty() && configs.all(|id| is_original(id) || id.name == ROOT_CERTIFICATE)
    }

    /// Deletes the keys that `current` has gained, and writes back those that changed or are gone.
    async fn undo_writes(
        &mut self,
        current: &BTreeMap<String, Entry>,
        cache: &ClusterCache,
    ) -> Result<()> {
        let mut added_keys = self.added_keys(current);
        let before = cache.wait_for(|objects| Some(objects.clone())).await?;

        for prefixes in OWNER_PREFIX_GROUPS {
            let owner_keys: Vec<String> = added_keys
                .extract_if(.., |key| has_any_prefix(key, prefixes))
                .collect();
            self.delete_keys(&owner_keys).await?;
            cache
                .wait_for(|after| are_deletions_observed(&owner_keys, &before, after).then_some(()))
                .await?;
        }
        self.delete_keys(&added_keys).await?;

        for key in self.changed_keys(current) {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.mod_revision = self.etcd.put(&key, entry).await?;
            }
        }
        Ok(())
    }

    /// Deletes each key with a separate request. A range deletion would give all events the same
    /// revision, and a watch that resumes can lose events that share one.
    async fn delete_keys(&self, keys: &[String]) -> Result<()> {
        stream::iter(keys)
            .map(|key| self.etcd.delete(key))
            .buffer_unordered(MAX_CONCURRENT_DELETES)
            .try_collect()
            .await
    }

    /// Returns the tracked keys of `current` that are not in the baseline.
    fn added_keys(&self, current: &BTreeMap<String, Entry>) -> Vec<String> {
        current
            .keys()
            .filter(|key| is_tracked(key) && !self.entries.contains_key(*key))
            .cloned()
            .collect()
    }

    /// Returns the keys of the baseline that have been written to or deleted.
    fn changed_keys(&self, current: &BTreeMap<String, Entry>) -> Vec<String> {
        let mut changed = vec![];
        for (key, original) in &self.entries {
            let current_revision = current.get(key).map(|entry| &entry.mod_revision);
            if current_revision != Some(&original.mod_revision) {
                changed.push(key.clone());
            }
        }
        changed
    }
}

fn has_any_prefix(key: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

fn is_tracked(key: &str) -> bool {
    !has_any_prefix(key, &UNTRACKED_PREFIXES)
}

/// Whether the key holds a webhook configuration, an admission policy or a policy's binding.
fn is_admission_key(key: &str) -> bool {
    let resource = key.split('/').next();
    resource.and_then(Plugin::for_resource).is_some()
}

/// Whether the controller manager has seen the deletion of the workloads with these keys.
///
/// The evidence is that its garbage collector has deleted a pod or a ReplicaSet of each. A
/// controller that saw its pod deleted first would create another, which could arrive in the next
/// case.
fn are_deletions_observed(deleted_keys: &[String], before: &Objects, after: &Objects) -> bool {
    let dependents_before = dependents_lookup(before);
    let dependents_after = dependents_lookup(after);

    before
        .controllers
        .values()
        .filter(|controller| {
            let meta = &controller.metadata;
            deleted_keys.contains(&etcd_key(controller.kind, &meta.namespace, &meta.name))
        })
        .all(|controller| {
            let uid = &controller.metadata.uid;
            let original = dependents_before(uid);
            original.is_empty() || !original.is_subset(&dependents_after(uid))
        })
}

fn etcd_key(kind: Kind, namespace: &str, name: &str) -> String {
    match kind {
        Kind::ReplicationController => format!("controllers/{namespace}/{name}"),
        _ => format!("{}s/{namespace}/{name}", kind.singular()),
    }
}

/// Returns a function from a controller's UID to the UIDs of the pods and controllers that it owns.
/// Objects that are being deleted are left out.
fn dependents_lookup<'a>(objects: &'a Objects) -> impl Fn(&str) -> BTreeSet<&'a str> {
    let pods_by_owner = objects.pods_by_owner();
    let controllers_by_owner = objects.controllers_by_owner();

    move |owner_uid| {
        let pods = pods_by_owner
            .get(owner_uid)
            .iter()
            .map(|&pod| &pod.metadata);
        let controllers = controllers_by_owner
            .get(owner_uid)
            .iter()
            .map(|&controller| &controller.metadata);
        pods.chain(controllers)
            .filter(|meta| !meta.is_being_deleted())
            .map(|meta| meta.uid.as_str())
            .collect()
    }
}

/// Fails if a namespace is being deleted. The namespace controller could otherwise go on to empty
/// the next case's namespace of the same name.
async fn ensure_no_terminating_namespace(cache: &ClusterCache) -> Result<()> {
    let terminating: Value = cache
        .api
        .get("/api/v1/namespaces?fieldSelector=status.phase%3DTerminating")
        .await?;
    if terminating["items"][0].is_null() {
        Ok(())
    } else {
        Err(Error::new("a namespace is still being deleted"))
    }
}

/// Whether any of these custom or aggregated APIs, each named `VERSION.GROUP`, is still served.
///
/// It sleeps briefly before it returns `true`, because the caller will ask again.
async fn is_any_api_served(cache: &ClusterCache, apis: &BTreeSet<String>) -> Result<bool> {
    for (version, group) in apis.iter().filter_map(|name| name.split_once('.')) {
        let is_served = match cache.api.read(&format!("/apis/{group}/{version}")).await {
            // The APIService is still registered, although nothing answers for it.
            Err(error) if error.is_unavailable() => true,
            reply => if_found(reply)?.is_some(),
        };
        if is_served {
            sleep(SERVED_API_POLL_INTERVAL).await;
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Kind;
    use crate::load::case_from;
    use crate::model::observation::builder::ObservationBuilder;

    #[test]
    fn deletion_is_observed_only_once_a_pod_of_the_workload_is_collected() {
        let case = case_from("cluster: {nodes: [{name: a}]}\nsteps: {expect: {allocates: {}}}");
        let mut builder = ObservationBuilder::from_case(&case);
        builder
            .add_workload(Kind::DaemonSet, "busy", "{}", &["a", "a"])
            .add_workload(Kind::DaemonSet, "idle", "{}", &[])
            .add_workload(Kind::ReplicaSet, "later", "{}", &["a"]);
        let before = &builder.objects;
        let daemon_set_keys = [
            "daemonsets/default/busy".into(),
            "daemonsets/default/idle".into(),
        ];
        let replica_set_keys = ["replicasets/default/later".into()];

        let mut after = before.clone();
        after.controllers.retain(|uid, _| uid == "later");
        assert!(!are_deletions_observed(&daemon_set_keys, before, &after));

        after.pods.remove("busy-1");
        assert!(are_deletions_observed(&daemon_set_keys, before, &after));
        assert!(!are_deletions_observed(&replica_set_keys, before, &after));
    }
}
