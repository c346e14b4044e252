//! Waits until a cluster has caught up with the last change, and returns it as it then stands.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::fence::{Seen, controller_manager_has_seen_nodes, scheduler_node_count};
use super::{Mirror, probe};
use crate::fault::{Fault, Result};
use crate::kubernetes::api::if_found;
use crate::kubernetes::controller::Controller;
use crate::kubernetes::objects::{Kind, Node, Objects};
use crate::observe::Observation;
use crate::observe::progress::{Assessor, Progress};

/// The pause between rounds that find the same pod missing, while its controller backs off.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

pub struct Settler<'a> {
    mirror: &'a Mirror,
    timeout: Duration,
    /// What the backend itself has still to do about an observation.
    unfinished: &'a dyn Fn(&Observation) -> Option<String>,
    waiting_for: RefCell<String>,
}

/// What looked final in one round. It is believed when the next round finds the same.
#[derive(Default, PartialEq)]
struct Obstacles {
    refused: Vec<String>,
    unschedulable: Vec<String>,
}

impl<'a> Settler<'a> {
    pub fn new(mirror: &'a Mirror, timeout: Duration, unfinished: &'a dyn Fn(&Observation) -> Option<String>) -> Self {
        Self { mirror, timeout, unfinished, waiting_for: RefCell::default() }
    }

    /// A cluster that does not settle in time has no verdict.
    pub async fn settle(&self) -> Result<Observation> {
        let Ok(observation) = tokio::time::timeout(self.timeout, self.rounds()).await else {
            let (limit, what) = (humantime::format_duration(self.timeout), self.waiting_for.take());
            return Err(Fault::new(format!("the cluster did not settle within {limit}: still waiting for {what}")));
        };
        observation
    }

    async fn rounds(&self) -> Result<Observation> {
        let mut earlier = Obstacles::default();
        let mut is_first = true;
        loop {
            self.wait_for("the controller manager to notice the nodes; is it running?".into());
            let seen = controller_manager_has_seen_nodes(self.mirror).await?;
            let (mut observation, progress) = self.caught_up(&seen).await?;
            if progress.waiting.is_some() || !same_for_placement(&seen.nodes, &observation.objects.nodes) {
                continue;
            }
            let refusals =
                try_join_all(progress.lacking.iter().map(|lacking| probe::refusal(&self.mirror.api, lacking))).await?;
            if let Some((lacking, _)) = progress.lacking.iter().zip(&refusals).find(|(_, refusal)| refusal.is_none()) {
                self.wait_for(self.missing_pod(lacking).await);
                earlier = Obstacles::default();
                if !std::mem::take(&mut is_first) {
                    tokio::time::sleep(ROUND_PAUSE).await;
                }
                continue;
            }
            let refused = progress.lacking.iter().map(|lacking| lacking.metadata.uid.clone()).collect();
            let obstacles = Obstacles { refused, unschedulable: progress.doubtful };
            if obstacles == Obstacles::default() || obstacles == earlier {
                record(&mut observation, progress.lacking.iter().map(|lacking| &**lacking).zip(refusals));
                return Ok(observation);
            }
            if !obstacles.unschedulable.is_empty() {
                // The first probe drains the queue; the second follows the pods that were backing off.
                self.wait_for("the scheduler to answer; is it running?".into());
                scheduler_node_count(self.mirror).await?;
                scheduler_node_count(self.mirror).await?;
            }
            earlier = obstacles;
        }
    }

    /// The cluster once every DaemonSet has been reconciled since `seen` and nothing is under way.
    async fn caught_up(&self, seen: &Seen) -> Result<(Observation, Progress)> {
        loop {
            let quiet = self
                .mirror
                .until_observed(|observation| self.assess(&observation).waiting.is_none().then_some(observation));
            if self.reconcile_stale(&quiet.await?.objects, seen).await? {
                continue;
            }
            let observation = self.mirror.read_afresh().await?;
            let progress = self.assess(&observation);
            if !self.reconcile_stale(&observation.objects, seen).await? {
                return Ok((observation, progress));
            }
        }
    }

    fn assess(&self, observation: &Observation) -> Progress {
        let mut progress = Assessor::new(&observation.objects, self.timeout).progress();
        progress.waiting = progress.waiting.or_else(|| (self.unfinished)(observation));
        if let Some(what) = &progress.waiting {
            self.wait_for(what.clone());
        }
        progress
    }

    /// Takes back `observedGeneration` from the DaemonSets that were last written before `seen`, so
    /// that only a new pass of their controller restores it. Returns whether there were any.
    async fn reconcile_stale(&self, objects: &Objects, seen: &Seen) -> Result<bool> {
        let is_stale = |set: &&Arc<Controller>| {
            set.kind == Kind::DaemonSet
                && set.metadata.revision() < seen.revision
                && set.status.observed_generation > 0
                && !set.metadata.is_being_deleted()
        };
        let resets = objects.controllers.values().filter(is_stale).map(|set| async move {
            let (path, patch) =
                (format!("{}/status", set.kind.path(&set.metadata)), json!({"status": {"observedGeneration": 0}}));
            if_found(self.mirror.api.patch(&path, &patch).await)?;
            let is_newer = |now: &Arc<Controller>| now.metadata.revision() > seen.revision;
            self.mirror
                .until(|objects| objects.controllers.get(&set.metadata.uid).is_none_or(is_newer).then_some(()))
                .await
        });
        Ok(!try_join_all(resets).await?.is_empty())
    }

    /// Describes a missing pod that Landfall's own attempt does not explain, with the controller's last complaint.
    async fn missing_pod(&self, lacking: &Controller) -> String {
        let meta = &lacking.metadata;
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{}",
            meta.namespace, meta.uid
        );
        let events: Value = self.mirror.api.get(&path).await.unwrap_or_default();
        let complaint = events["items"].as_array().and_then(|events| events.last()?["message"].as_str());
        let complaint = complaint.map(|message| format!("; it last said: {message}")).unwrap_or_default();
        format!(
            "the controller manager to make a pod of {}/{}/{}{complaint}",
            meta.namespace,
            lacking.kind.singular(),
            meta.name
        )
    }

    fn wait_for(&self, what: String) {
        self.waiting_for.replace(what);
    }
}

fn same_for_placement(a: &BTreeMap<String, Arc<Node>>, b: &BTreeMap<String, Arc<Node>>) -> bool {
    let is_same = |(a, b): (&Arc<Node>, &Arc<Node>)| {
        a.metadata.uid == b.metadata.uid && a.metadata.labels == b.metadata.labels && a.spec.taints == b.spec.taints
    };
    a.len() == b.len() && a.values().zip(b.values()).all(is_same)
}

/// Gives each refusal to its workload, which for a ReplicaSet may be its Deployment.
fn record<'a>(observation: &mut Observation, refusals: impl Iterator<Item = (&'a Controller, Option<String>)>) {
    for (refused, refusal) in refusals {
        let owner = refused.metadata.controller().filter(|_| refused.kind == Kind::ReplicaSet);
        let uid = owner.map_or(&refused.metadata.uid, |owner| &owner.uid);
        if let Some(workload) = observation.workloads.iter_mut().find(|workload| workload.meta.uid == *uid) {
            workload.refusal = refusal;
        }
    }
}
