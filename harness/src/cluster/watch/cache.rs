//! An in-memory copy of a cluster's nodes, workloads and pods, which watches keep current.
//!
//! The copy may lag behind the API server. It tells when to look again, and a verdict always rests
//! on [`ClusterCache::list_fresh`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::assumed::AssumedConfigs;
use super::barrier::SeenNodes;
use super::watcher::{self, Change, Object};
use crate::cluster::client::api::{Api, ApiError};
use crate::k8s::objects::{ConfigId, Kind, LostPods, Objects};
use crate::k8s::paths::escape_segment;
use crate::model::observation::{Observation, PodDisruption};
use crate::model::plan::{Inventory, NodePlan};
use crate::util::error::{Context, Error, Result};

/// [`ClusterCache::rest_after`] rests at most this many times as long as the work took.
const REST_FACTOR: u32 = 32;

/// A handle on the copy. The watches stop when the last clone is dropped.
#[derive(Clone)]
pub struct ClusterCache {
    pub api: Api,
    /// The client for what Landfall writes as a kubelet or a probe, which the scenario's webhooks
    /// and policies must not stop.
    pub exempt_api: Api,
    state: watch::Sender<State>,
    reads_pod_inputs: bool,
    _watches: Arc<JoinSet<()>>,
}

impl ClusterCache {
    /// Starts one watch for each kind. The copy is empty until their first lists arrive.
    pub fn start(api: Api, exempt_api: Api) -> Self {
        Self::start_watches(api, exempt_api, false)
    }

    /// Like [`Self::start`], for a cluster on which Landfall decides whether a pod can start.
    pub fn start_with_pod_inputs(api: &Api) -> Self {
        Self::start_watches(api.clone(), api.exempt(), true)
    }

    fn start_watches(api: Api, exempt_api: Api, reads_pod_inputs: bool) -> Self {
        let pod_inputs = Kind::POD_INPUTS.into_iter().filter(|_| reads_pod_inputs);
        let state = watch::Sender::new(State::default());
        let mut watches = JoinSet::new();
        for kind in Kind::all_with_slices().chain(pod_inputs) {
            watches.spawn(keep_current(api.clone(), kind, state.clone()));
        }
        Self {
            api,
            exempt_api,
            state,
            reads_pod_inputs,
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

    /// Returns what pods have started without, each with the ID of a workload that needed it.
    pub fn assumed_configs(&self) -> Vec<(ConfigId, String)> {
        self.state.borrow().assumed.list()
    }

    pub(super) fn seen_nodes(&self) -> Option<Arc<SeenNodes>> {
        self.state.borrow().seen_nodes.clone()
    }

    pub(super) fn set_seen_nodes(&self, seen: Option<Arc<SeenNodes>>) {
        self.state.send_if_modified(|state| {
            state.seen_nodes = seen;
            false
        });
    }

    /// Forgets what happened to the pods of the last case.
    pub fn forget_history(&self) {
        self.state.send_modify(|state| {
            state.disruptions.clear();
            state.seen_nodes = None;
            state.assumed = AssumedConfigs::default();
            state.objects.lost_pods = LostPods::default();
            state.objects.written_configs.clear();
        });
    }

    /// Makes settling count anew how often each controller loses a pod.
    pub fn reset_loss_counts(&self) {
        self.state.send_if_modified(|state| {
            state.objects.lost_pods.reset_counts();
            state.objects.lost_pods.iter().next().is_some()
        });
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
            self.rest_after(started.elapsed()).await;
            changes.changed().await.context("watching the cluster")?;
        }
    }

    /// Pauses after work on the copy that took `cost`, for as long as the cluster keeps changing. On a
    /// large cluster, repeating the work after every change would starve the control plane of CPU.
    pub async fn rest_after(&self, cost: Duration) {
        if cost.as_millis() > 0 {
            let _ = tokio::time::timeout(cost * REST_FACTOR, self.unchanged_for(cost)).await;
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
        let mut objects = Objects::default();
        self.list_into(&mut objects, Kind::all_with_slices().collect())
            .await?;
        let has_real_workloads = !self.inventory().real_workloads.is_empty();
        if self.reads_pod_inputs && (has_real_workloads || objects.may_need_pod_inputs()) {
            self.list_into(&mut objects, Kind::POD_INPUTS.into())
                .await?;
        }
        objects.lost_pods = self.state.borrow().objects.lost_pods.clone();
        objects.written_configs = self.state.borrow().objects.written_configs.clone();
        Ok(Observation::new(objects, self.inventory()))
    }

    async fn list_into(&self, objects: &mut Objects, kinds: Vec<Kind>) -> Result<()> {
        let lists = try_join_all(kinds.iter().map(|kind| list(&self.api, *kind))).await?;
        for (kind, listed) in kinds.into_iter().zip(lists) {
            match listed {
                Some(listed) => objects.replace(kind, listed),
                None => objects.hide(kind),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct State {
    objects: Objects,
    inventory: Arc<Inventory>,
    failure: Option<Error>,
    disruptions: Vec<PodDisruption>,
    assumed: AssumedConfigs,
    /// The controller manager's last answer to a barrier, unless that has to be asked for again.
    seen_nodes: Option<Arc<SeenNodes>>,
}

impl State {
    fn apply(&mut self, kind: Kind, change: Change) {
        match change {
            Change::Stored(object) => {
                self.record_disruption(&object, false);
                self.record_start(kind, &object);
                object.insert_into(kind, &mut self.objects);
            }
            Change::Deleted(object) => {
                self.record_disruption(&object, true);
                self.objects.remove(kind, object.meta());
            }
            Change::Listed(listed) => {
                if kind == Kind::Pod {
                    self.record_missed_disruptions(&listed);
                }
                self.objects.replace(kind, *listed);
            }
        }
    }

    /// Takes note of how a pod fares on its node, and of the objects that pods start with.
    fn record_start(&mut self, kind: Kind, object: &Object) {
        let meta = object.meta();
        match object {
            Object::Pod(pod) => {
                self.assumed.record_pod(&self.objects, pod);
                let previous = self.objects.pods.get(&meta.uid);
                self.objects.lost_pods.record(previous, pod);
            }
            Object::Config(_) => {
                let config = ConfigId::new(kind, &meta.namespace, &meta.name);
                self.assumed.record_config(&config);
                self.objects.written_configs.insert(config);
            }
            _ => {}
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
    match watcher::watch(&api, kind, apply).await {
        Ok(()) => state.send_modify(|state| state.objects.hide(kind)),
        Err(error) => state.send_modify(|state| state.failure = Some(error.into())),
    }
}

/// Lists all objects of a kind. Returns `None` for an optional kind that the cluster lacks.
async fn list(api: &Api, kind: Kind) -> Result<Option<Objects>, ApiError> {
    let mut objects = Objects::default();
    let selector = escape_segment(watcher::field_selector(kind));
    let path = format!("{}?fieldSelector={selector}", kind.collection_path(""));
    match api.list(&path, |item| objects.insert(kind, item)).await {
        Ok(_version) => Ok(Some(objects)),
        Err(error) if watcher::is_missing_optional_kind(kind, &error) => Ok(None),
        Err(error) => Err(error),
    }
}
