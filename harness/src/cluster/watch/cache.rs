//! An in-memory copy of a cluster's nodes, workloads and pods, which watches keep current.
//!
//! The copy may lag behind the API server. It tells when to look again, and a verdict always rests
//! on [`ClusterCache::list_fresh`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::watcher::{self, Change, Object};
use crate::cluster::client::api::{Api, ApiError};
use crate::k8s::objects::{Kind, Objects};
use crate::model::observation::{Observation, PodDisruption};
use crate::model::plan::{Inventory, NodePlan};
use crate::util::error::{Context, Error, Result};

/// After a slow question, [`ClusterCache::wait_for`] rests this many times as long as it took.
const REST_FACTOR: u32 = 8;

/// A handle on the copy. The watches stop when the last clone is dropped.
#[derive(Clone)]
pub struct ClusterCache {
    pub api: Api,
    /// The client for what Landfall writes as a kubelet or a probe, which the scenario's webhooks
    /// and policies must not stop.
    pub exempt_api: Api,
    state: watch::Sender<State>,
    _watches: Arc<JoinSet<()>>,
}

impl ClusterCache {
    /// Starts one watch for each kind. The copy is empty until their first lists arrive.
    pub fn start(api: Api, exempt_api: Api) -> Self {
        let state = watch::Sender::new(State::default());
        let mut watches = JoinSet::new();
        for kind in Kind::all_with_slices() {
            watches.spawn(keep_current(api.clone(), kind, state.clone()));
        }
        Self {
            api,
            exempt_api,
            state,
            _watches: Arc::new(watches),
        }
    }

    pub fn inventory(&self) -> Arc<Inventory> {
        self.state.borrow().inventory.clone()
    }

    pub fn edit_inventory(&self, edit: impl FnOnce(&mut Inventory)) {
        self.state
            .send_modify(|state| edit(Arc::make_mut(&mut state.inventory)));
    }

    /// Records the hardware of nodes that are about to be created.
    pub fn add_to_inventory(&self, nodes: &[NodePlan]) {
        let by_name = nodes.iter().map(|node| (node.name.clone(), node.clone()));
        self.edit_inventory(|inventory| inventory.nodes.extend(by_name));
    }

    /// Returns the pods that were deleted, evicted or preempted since the last call.
    pub fn take_disruptions(&self) -> Vec<PodDisruption> {
        let mut disruptions = Vec::new();
        self.state.send_if_modified(|state| {
            disruptions = std::mem::take(&mut state.disruptions);
            // No object has changed, so no waiter needs to wake up.
            false
        });
        disruptions
    }

    /// Makes every wait on this cluster end with `error`, now and later.
    pub fn fail(&self, error: Error) {
        self.state.send_modify(|state| state.failure = Some(error));
    }

    /// Calls `question` now and after changes, until it has an answer. There is no timeout.
    pub async fn wait_for<T>(&self, mut question: impl FnMut(&Objects) -> Option<T>) -> Result<T> {
        let mut changes = self.state.subscribe();
        loop {
            let started = Instant::now();
            {
                let state = changes.borrow_and_update();
                if let Some(error) = &state.failure {
                    return Err(error.clone());
                }
                if let Some(answer) = question(&state.objects) {
                    return Ok(answer);
                }
            }
            // On a large cluster, asking after every change would starve the control plane of CPU.
            let cost = started.elapsed();
            if cost.as_millis() > 0 {
                tokio::time::sleep(cost * REST_FACTOR).await;
            }
            changes.changed().await.context("watching the cluster")?;
        }
    }

    /// Like [`Self::wait_for`], for a question about workloads.
    pub async fn wait_for_observation<T>(
        &self,
        mut question: impl FnMut(Observation) -> Option<T>,
    ) -> Result<T> {
        self.wait_for(|objects| question(Observation::new(objects.clone(), self.inventory())))
            .await
    }

    /// Returns once the copy has not changed for `duration`.
    pub async fn unchanged_for(&self, duration: Duration) {
        let mut changes = self.state.subscribe();
        while tokio::time::timeout(duration, changes.changed())
            .await
            .is_ok()
        {}
    }

    /// Lists the cluster as the API server has it now, bypassing the copy.
    pub async fn list_fresh(&self) -> Result<Observation> {
        let lists = try_join_all(Kind::all_with_slices().map(|kind| list(&self.api, kind))).await?;
        let mut objects = Objects::default();
        for (kind, listed) in Kind::all_with_slices().zip(lists) {
            if let Some(listed) = listed {
                objects.replace(kind, listed);
            }
        }
        Ok(Observation::new(objects, self.inventory()))
    }
}

#[derive(Default)]
struct State {
    objects: Objects,
    inventory: Arc<Inventory>,
    failure: Option<Error>,
    disruptions: Vec<PodDisruption>,
}

impl State {
    fn apply(&mut self, kind: Kind, change: Change) {
        match change {
            Change::Stored(object) => {
                self.record_disruption(&object, false);
                object.insert_into(&mut self.objects);
            }
            Change::Deleted(object) => {
                self.record_disruption(&object, true);
                self.objects.remove(kind, object.meta());
            }
            Change::Listed(listed) => {
                if kind == Kind::Pod {
                    self.record_missed_disruptions(&listed);
                }
                self.objects.replace(kind, listed);
            }
        }
    }

    fn record_disruption(&mut self, object: &Object, is_gone: bool) {
        if let Object::Pod(pod) = object {
            self.disruptions
                .extend(PodDisruption::from_event(&self.objects, pod, is_gone));
        }
    }

    /// Finds the pods that left while no watch was running, by comparing with a new list.
    fn record_missed_disruptions(&mut self, listed: &Objects) {
        for (uid, earlier) in &self.objects.pods {
            let current = listed.pods.get(uid);
            let pod = current.unwrap_or(earlier);
            self.disruptions.extend(PodDisruption::from_event(
                &self.objects,
                pod,
                current.is_none(),
            ));
        }
    }
}

async fn keep_current(api: Api, kind: Kind, state: watch::Sender<State>) {
    let apply = |change| state.send_modify(|state| state.apply(kind, change));
    if let Err(error) = watcher::watch(&api, kind, apply).await {
        state.send_modify(|state| state.failure = Some(error.into()));
    }
}

/// Lists all objects of a kind. Returns `None` for an optional kind that the cluster lacks.
async fn list(api: &Api, kind: Kind) -> Result<Option<Objects>, ApiError> {
    let mut objects = Objects::default();
    match api
        .list(&kind.collection_path(""), |item| objects.insert(kind, item))
        .await
    {
        Ok(_version) => Ok(Some(objects)),
        Err(error) if watcher::is_missing_optional_kind(kind, &error) => Ok(None),
        Err(error) => Err(error),
    }
}
