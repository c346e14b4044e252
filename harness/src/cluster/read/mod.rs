//! Reads a cluster that Landfall did not make: a live one, a dump or a snapshot. Nothing here writes to it.

mod dump;
mod live;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::k8s::lookup::Lookup;
use crate::k8s::objects::{Kind, Objects};
use crate::model::observation::{Gaps, Observation, infer_inventory};
use crate::model::plan::{ClusterHints, StandIn};
use crate::model::redact::Secrets;
use crate::util::error::CommandError;

/// The kinds besides workloads that decide whether a pod is admitted, each with the path of its list.
pub const ADMISSION_KINDS: [(&str, &str); 5] = [
    ("Namespace", "/api/v1/namespaces"),
    ("ServiceAccount", "/api/v1/serviceaccounts"),
    ("ResourceQuota", "/api/v1/resourcequotas"),
    (
        "PriorityClass",
        "/apis/scheduling.k8s.io/v1/priorityclasses",
    ),
    ("RuntimeClass", "/apis/node.k8s.io/v1/runtimeclasses"),
];

#[derive(Debug, Clone)]
pub enum Source {
    /// Files, folders, or `-` for standard input.
    Files(Vec<PathBuf>),
    /// By default, those that kubectl would use.
    Live {
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    Nodes,
    Workloads,
    /// Also the whole text of workloads, and the objects that admit their pods.
    Replay,
}

#[derive(Default)]
pub struct Reading {
    /// `live`, `dump` or `snapshot`.
    pub form: &'static str,
    pub objects: Objects,
    pub gaps: Gaps,
    /// For [`Extent::Replay`]: workloads and the admission kinds, each with its `kind`.
    pub raw_objects: Vec<Value>,
    /// What `match` and `each` look for, and what that has found.
    lookups: BTreeSet<Lookup>,
    found: Vec<Value>,
    /// The kinds that were listed, or of which an object was seen.
    pub kinds: BTreeSet<String>,
    /// Each workload's last complaint that its pods are refused, by UID.
    refusals: std::collections::HashMap<String, String>,
    /// The JSON of each workload that has an environment, which a refusal may quote. It is read only if there is one.
    with_environment: Vec<String>,
}

impl Source {
    pub async fn read(
        &self,
        extent: Extent,
        lookups: &BTreeSet<Lookup>,
    ) -> Result<Reading, CommandError> {
        let mut reading = match self {
            Self::Files(paths) => dump::read(paths, extent, lookups)
                .map_err(|problem| CommandError::BadInput(vec![problem]))?,
            Self::Live {
                kubeconfig,
                context,
            } => live::read(kubeconfig.as_deref(), context.clone(), extent, lookups).await?,
        };
        reading.gaps.kinds = Kind::all()
            .filter(|kind| !reading.kinds.contains(kind.name()))
            .collect();
        reading.redact_refusals();
        Ok(reading)
    }
}

impl Reading {
    pub fn observe(&self, foreign: &ClusterHints, stand_ins: &[StandIn]) -> Observation {
        let mut observation = Observation::new(
            self.objects.clone(),
            Arc::new(infer_inventory(&self.objects, foreign, stand_ins)),
        );
        observation.gaps = Gaps {
            gpu_nodes: foreign.gpu_nodes.clone(),
            has_only_labels: self.form == "snapshot",
            ..self.gaps.clone()
        };
        observation.raw_objects.clone_from(&self.found);
        let owned = self.objects.controllers_by_owner();
        // An event outlives its cause, so it explains only a workload that still lacks a pod.
        for workload in observation
            .workloads
            .iter_mut()
            .filter(|workload| workload.current_pods().count() < workload.wanted_pods)
        {
            let mut uids = owned
                .of(&workload.meta.uid)
                .iter()
                .map(|set| &set.metadata.uid)
                .chain([&workload.meta.uid]);
            workload.refusal = uids.find_map(|uid| self.refusals.get(uid)).cloned();
        }
        observation
    }

    fn redact_refusals(&mut self) {
        let workloads = std::mem::take(&mut self.with_environment);
        if self.refusals.is_empty() {
            return;
        }
        let mut secrets = Secrets::default();
        for workload in workloads
            .iter()
            .filter_map(|json| serde_json::from_str::<Value>(json).ok())
        {
            secrets.learn(&workload);
        }
        let redactor = secrets.redactor();
        self.refusals
            .values_mut()
            .for_each(|refusal| *refusal = redactor.text(refusal));
    }

    /// Takes in one object, if its kind is of use.
    fn add(&mut self, kind: &str, json: &str, extent: Extent) -> serde_json::Result<()> {
        self.kinds.insert(kind.into());
        let placed = Kind::all_with_slices().find(|own| own.name() == kind);
        if let Some(kind) = placed {
            self.objects.insert(kind, json)?;
            if kind != Kind::Pod && Kind::WORKLOADS.contains(&kind) && json.contains("\"env\"") {
                self.with_environment.push(json.into());
            }
        }
        let is_for_replay = placed.is_some_and(|kind| Kind::WORKLOADS.contains(&kind))
            || ADMISSION_KINDS.iter().any(|(name, _)| *name == kind);
        if kind == "Event" || (extent == Extent::Replay && is_for_replay) {
            let mut object: serde_json::Map<String, Value> = serde_json::from_str(json)?;
            object.insert("kind".into(), kind.into());
            self.keep(object.into());
        }
        Ok(())
    }

    /// Keeps a dump's object whole, if a lookup finds it.
    fn offer(&mut self, kind: &str, json: &str) -> serde_json::Result<()> {
        if let Some(lookup) = self.lookups.iter().find(|lookup| lookup.kind == kind) {
            let mut object = serde_json::json!({"apiVersion": lookup.api_version, "kind": kind});
            crate::util::json::merge(&mut object, &serde_json::from_str(json)?);
            self.found.extend(
                self.lookups
                    .iter()
                    .any(|lookup| lookup.finds(&object))
                    .then_some(object),
            );
        }
        Ok(())
    }

    fn keep(&mut self, object: Value) {
        if object["kind"] == "Event" {
            let refusal = object["message"]
                .as_str()
                .filter(|_| object["reason"] == "FailedCreate");
            let cause = refusal.map(|message| {
                message
                    .split_once(" is forbidden: ")
                    .map_or(message, |(_, cause)| cause)
                    .to_owned()
            });
            self.refusals.extend(
                object["involvedObject"]["uid"]
                    .as_str()
                    .map(String::from)
                    .zip(cause),
            );
        } else if object["kind"] != "Pod" || object["metadata"]["ownerReferences"][0].is_null() {
            self.raw_objects.push(object);
        }
    }
}
