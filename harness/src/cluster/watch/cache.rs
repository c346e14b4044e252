//! A copy of a cluster's nodes, workloads and pods that watches keep current.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::client::api::{Api, ApiError};
use crate::k8s::objects::{Kind, Object, Objects};
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, PodDisruption};
use crate::model::plan::Inventory;
use crate::util::error::{Context, Error, Result};

#[derive(Default)]
struct State {
    objects: Objects,
    inventory: Arc<Inventory>,
    failure: Option<Error>,
    departures: Vec<PodDisruption>,
}

impl State {
    fn take_in(&mut self, kind: Kind, json: &str, is_gone: bool) -> serde_json::Result<()> {
        if kind == Kind::Pod {
            let pod: Arc<Pod> = serde_json::from_str(json)?;
            self.departures
                .extend(PodDisruption::of(&self.objects, &pod, is_gone));
            if is_gone {
                self.objects.remove(kind, &pod.metadata);
            } else {
                self.objects.pods.insert(pod.metadata.uid.clone(), pod);
            }
        } else if is_gone {
            self.objects
                .remove(kind, &serde_json::from_str::<Object>(json)?.metadata);
        } else {
            self.objects.insert(kind, json)?;
        }
        Ok(())
    }

    fn replace(&mut self, kind: Kind, listed: Objects) {
        for (uid, pod) in self.objects.pods.iter().filter(|_| kind == Kind::Pod) {
            let now = listed.pods.get(uid);
            self.departures.extend(PodDisruption::of(
                &self.objects,
                now.unwrap_or(pod),
                now.is_none(),
            ));
        }
        self.objects.replace(kind, listed);
    }
}

#[derive(Clone)]
pub struct ClusterCache {
    pub api: Api,
    /// For what Landfall writes as a kubelet or a probe, which the scenario's webhooks and policies must not stop.
    pub exempt_api: Api,
    state: watch::Sender<State>,
    _watches: Arc<JoinSet<()>>,
}

impl ClusterCache {
    pub fn start(api: Api, exempt_api: Api) -> Self {
        let state = watch::Sender::new(State::default());
        let mut watches = JoinSet::new();
        for kind in Kind::all_with_slices() {
            let (api, state) = (api.clone(), state.clone());
            watches.spawn(async move {
                if let Err(fault) = follow(&api, kind, &state).await {
                    state.send_modify(|state| state.failure = Some(fault));
                }
            });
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

    /// The pods that have left since the last call.
    pub fn take_disruptions(&self) -> Vec<PodDisruption> {
        let mut departures = vec![];
        self.state.send_if_modified(|state| {
            departures = std::mem::take(&mut state.departures);
            false
        });
        departures
    }

    /// Ends every wait on this cluster, now and later.
    pub fn fail(&self, fault: Error) {
        self.state.send_modify(|state| state.failure = Some(fault));
    }

    /// Asks `question` now and after changes, until it has an answer.
    pub async fn wait_for<T>(&self, mut question: impl FnMut(&Objects) -> Option<T>) -> Result<T> {
        let mut changes = self.state.subscribe();
        loop {
            let started = Instant::now();
            {
                let state = changes.borrow_and_update();
                if let Some(fault) = &state.failure {
                    return Err(fault.clone());
                }
                if let Some(answer) = question(&state.objects) {
                    return Ok(answer);
                }
            }
            // On a large cluster, asking after every change would starve the control plane.
            let cost = started.elapsed();
            if cost.as_millis() > 0 {
                tokio::time::sleep(cost * 8).await;
            }
            changes.changed().await.context("watching the cluster")?;
        }
    }

    /// Like [`Self::until`], for a question about workloads.
    pub async fn wait_for_observation<T>(
        &self,
        mut question: impl FnMut(Observation) -> Option<T>,
    ) -> Result<T> {
        self.wait_for(|objects| question(Observation::new(objects.clone(), self.inventory())))
            .await
    }

    pub async fn unchanged_for(&self, duration: std::time::Duration) {
        let mut changes = self.state.subscribe();
        while tokio::time::timeout(duration, changes.changed())
            .await
            .is_ok()
        {}
    }

    /// The cluster as the API server has it now, which the copy may lag behind.
    pub async fn list_fresh(&self) -> Result<Observation> {
        let mut objects = Objects::default();
        let lists = futures::future::try_join_all(
            Kind::all_with_slices().map(|kind| list(&self.api, kind)),
        )
        .await?;
        for (kind, listed) in Kind::all_with_slices().zip(lists) {
            listed
                .into_iter()
                .for_each(|(listed, _)| objects.replace(kind, listed));
        }
        Ok(Observation::new(objects, self.inventory()))
    }
}

/// All objects of a kind, and the version from which to watch them. A cluster may lack slices, or hide them.
async fn list(api: &Api, kind: Kind) -> Result<Option<(Objects, String)>> {
    let mut objects = Objects::default();
    match api
        .list(&kind.collection(""), |item| objects.insert(kind, item))
        .await
    {
        Err(ApiError::Status {
            code: 403 | 404, ..
        }) if kind == Kind::ResourceSlice => Ok(None),
        version => Ok(Some((objects, version?))),
    }
}

async fn follow(api: &Api, kind: Kind, state: &watch::Sender<State>) -> Result<()> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let reading = format!("reading a change of a {}", kind.name());
    // The server ends a watch when it likes, and listing again misses nothing.
    while let Some((listed, version)) = list(api, kind).await? {
        state.send_modify(|state| state.replace(kind, listed));
        let path = format!(
            "{}?watch=true&resourceVersion={version}",
            kind.collection("")
        );
        let mut lines = std::pin::pin!(api.watch(&path).await?);
        while let Some(Ok(line)) = lines.next().await {
            let Ok(event) = serde_json::from_str::<Event>(&line) else {
                break;
            };
            if !["ADDED", "MODIFIED", "DELETED"].contains(&event.r#type) {
                break;
            }
            let mut outcome = Ok(());
            state.send_modify(|state| {
                outcome = state.take_in(kind, event.object.get(), event.r#type == "DELETED")
            });
            outcome.context(&reading)?;
        }
    }
    Ok(())
}
