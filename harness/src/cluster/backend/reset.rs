//! Returns a control plane to the state in which it started, by undoing every write in etcd itself.
//!
//! That needs no list of kinds, so it misses nothing that a script made or changed, and it waits for
//! no finalizer or namespace. The components see the deletions through their watches, as they do any other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::admission::{Admission, Plugin};
use super::etcd::{Entry, Etcd};
use crate::cluster::client::api::if_found;
use crate::cluster::watch::{
    ClusterCache, controller_manager_has_seen_nodes, scheduler_node_count,
};
use crate::k8s::objects::Objects;
use crate::util::error::{Error, Result};

/// A reset that takes longer than this is given up for a new cluster.
pub const LIMIT: Duration = Duration::from_secs(10);
/// Past this many, a new control plane is quicker.
const MAX_KEYS: usize = 3000;
const EVENTS: &str = "events/";
const API_SERVICES: &str = "apiregistration.k8s.io/apiservices/";

/// Deleted in this order before the rest, so that no controller replaces what is gone.
const OWNERS: [&[&str]; 3] = [
    &["deployments/", "daemonsets/", "statefulsets/", "jobs/"],
    &["replicasets/"],
    &["namespaces/"],
];

/// What is still there of the nodes that a backend removed before the baseline was taken.
const OF_NODES: [&str; 2] = ["leases/kube-node-lease/", "csinodes/"];

pub struct Baseline {
    store: Etcd,
    entries: BTreeMap<String, Entry>,
}

impl Baseline {
    pub async fn take(store: Etcd) -> Result<Self> {
        let mut entries = store.entries(true).await?;
        entries.retain(|key, _| {
            is_tracked(key) && !OF_NODES.iter().any(|prefix| key.starts_with(prefix))
        });
        Ok(Self { store, entries })
    }

    /// Succeeds only when etcd, the scheduler and the mirror all show the baseline again.
    pub async fn restore(&mut self, cache: &ClusterCache, admission: &Admission) -> Result<()> {
        let mut left = vec![];
        let restored = tokio::time::timeout(LIMIT, self.rounds(cache, admission, &mut left)).await;
        restored.unwrap_or_else(|_| {
            Err(Error::new(if left.is_empty() {
                "it does not answer".into()
            } else {
                format!(
                    "{} kept changing",
                    crate::util::text::abbreviated_list(left)
                )
            }))
        })
    }

    /// `left` holds the keys that the last round found out of place.
    async fn rounds(
        &mut self,
        cache: &ClusterCache,
        admission: &Admission,
        left: &mut Vec<String>,
    ) -> Result<()> {
        admission.end_case().await?;
        // A script may have frozen it.
        controller_manager_has_seen_nodes(cache).await?;
        let mut now = self.store.entries(false).await?;
        let added = self.added(&now);
        if added.len() > MAX_KEYS {
            return Err(Error::new("the cluster is too large to reset"));
        }
        refuse_terminating_namespaces(cache).await?;
        // Webhooks and policies go first, because they could stop the garbage collector.
        let is_of_admission = |key: &&String| {
            key.split('/')
                .next()
                .and_then(Plugin::of_resource)
                .is_some()
        };
        self.delete(
            &added
                .iter()
                .filter(is_of_admission)
                .cloned()
                .collect::<Vec<_>>(),
        )
        .await?;
        admission.until_forgotten().await?;
        let custom: BTreeSet<String> = added
            .iter()
            .filter_map(|key| key.strip_prefix(API_SERVICES))
            .map(String::from)
            .collect();
        loop {
            self.undo(&now, cache).await?;
            cache
                .wait_for(|objects| objects.is_empty().then_some(()))
                .await?;
            let is_forgotten = scheduler_node_count(cache).await? == Some(0)
                && !serves_any(cache, &custom).await?;
            now = self.store.entries(false).await?;
            *left = [self.added(&now), self.changed(&now)].concat();
            if is_forgotten && left.is_empty() {
                return self.store.delete_below(EVENTS).await;
            }
        }
    }

    async fn undo(&mut self, now: &BTreeMap<String, Entry>, cache: &ClusterCache) -> Result<()> {
        let (mut added, before) = (
            self.added(now),
            cache.wait_for(|objects| Some(objects.clone())).await?,
        );
        for prefixes in OWNERS {
            let owners: Vec<String> = added
                .extract_if(.., |key| {
                    prefixes.iter().any(|prefix| key.starts_with(prefix))
                })
                .collect();
            self.delete(&owners).await?;
            cache
                .wait_for(|objects| are_known_to_be_gone(&owners, &before, objects).then_some(()))
                .await?;
        }
        self.delete(&added).await?;
        for key in self.changed(now) {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.mod_revision = self.store.put(&key, entry).await?;
            }
        }
        Ok(())
    }

    /// One key at a time: a watch that resumes can lose events that share a revision.
    async fn delete(&self, keys: &[String]) -> Result<()> {
        futures::stream::iter(keys)
            .map(|key| self.store.delete(key))
            .buffer_unordered(8)
            .try_collect()
            .await
    }

    fn added(&self, now: &BTreeMap<String, Entry>) -> Vec<String> {
        now.keys()
            .filter(|key| is_tracked(key) && !self.entries.contains_key(*key))
            .cloned()
            .collect()
    }

    fn changed(&self, now: &BTreeMap<String, Entry>) -> Vec<String> {
        let differs = |(key, entry): &(&String, &Entry)| {
            now.get(*key)
                .is_none_or(|own| own.mod_revision != entry.mod_revision)
        };
        self.entries
            .iter()
            .filter(differs)
            .map(|(key, _)| key.clone())
            .collect()
    }
}

/// Whether the controller manager has seen these workloads go. Its garbage collector shows that, by taking a pod or
/// a ReplicaSet of each. A controller that saw its pod go first would make another, which could arrive in the next case.
fn are_known_to_be_gone(keys: &[String], before: &Objects, now: &Objects) -> bool {
    let (earlier, left) = (dependents(before), dependents(now));
    let mut deleted = before.controllers.values().filter(|own| {
        keys.contains(&format!(
            "{}s/{}/{}",
            own.kind.singular(),
            own.metadata.namespace,
            own.metadata.name
        ))
    });
    deleted.all(|own| {
        let had = earlier(&own.metadata.uid);
        had.is_empty() || !had.is_subset(&left(&own.metadata.uid))
    })
}

/// Looks up, by a controller's UID, the UIDs of what it owns and is not being deleted.
fn dependents<'a>(objects: &'a Objects) -> impl Fn(&str) -> BTreeSet<&'a str> {
    let (pods, controllers) = (objects.pods_by_owner(), objects.controllers_by_owner());
    move |owner| {
        let pods = pods.of(owner).iter().map(|&pod| &pod.metadata);
        let owned = pods.chain(controllers.of(owner).iter().map(|&own| &own.metadata));
        owned
            .filter(|meta| !meta.is_being_deleted())
            .map(|meta| meta.uid.as_str())
            .collect()
    }
}

/// Events trail behind their causes, and the API server keeps renewing its own leases.
fn is_tracked(key: &str) -> bool {
    ![
        EVENTS,
        "leases/kube-system/apiserver-",
        "masterleases/",
        "peerserverleases/",
    ]
    .iter()
    .any(|prefix| key.starts_with(prefix))
}

/// The namespace controller could go on to empty the next case's namespace of the same name.
async fn refuse_terminating_namespaces(cache: &ClusterCache) -> Result<()> {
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
async fn serves_any(cache: &ClusterCache, apis: &BTreeSet<String>) -> Result<bool> {
    for (version, group) in apis.iter().filter_map(|name| name.split_once('.')) {
        let is_served = match cache.api.read(&format!("/apis/{group}/{version}")).await {
            Err(error) if error.is_unavailable() => true,
            reply => if_found(reply)?.is_some(),
        };
        if is_served {
            tokio::time::sleep(Duration::from_millis(5)).await;
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Kind;
    use crate::model::observation::builder::ObservationBuilder;

    #[test]
    fn a_workload_is_known_to_be_gone_only_once_one_of_its_pods_has_been_collected() {
        let case = crate::load::case_from(
            "cluster: {nodes: [{name: a}]}\nsteps: {expect: {allocates: {}}}",
        );
        let mut sketch = ObservationBuilder::of(&case);
        sketch
            .workload(Kind::DaemonSet, "busy", "{}", &["a", "a"])
            .workload(Kind::DaemonSet, "idle", "{}", &[]);
        sketch.workload(Kind::ReplicaSet, "later", "{}", &["a"]);
        let (before, mut now) = (&sketch.objects, sketch.objects.clone());
        let keys = [
            "daemonsets/default/busy".into(),
            "daemonsets/default/idle".into(),
        ];
        now.controllers.retain(|uid, _| uid == "later");
        assert!(!are_known_to_be_gone(&keys, before, &now));
        now.pods.remove("busy-1");
        assert!(are_known_to_be_gone(&keys, before, &now));
        assert!(!are_known_to_be_gone(
            &["replicasets/default/later".into()],
            before,
            &now
        ));
    }
}
