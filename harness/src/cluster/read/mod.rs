//! Reads a cluster that Landfall did not make: a live one, a `kubectl get` dump or an AICR
//! snapshot. Nothing here writes to a cluster.

mod dump;
mod live;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::k8s::lookup::Lookup;
use crate::k8s::objects::{Kind, Object, Objects};
use crate::model::observation::{Gaps, Observation, infer_inventory};
use crate::model::plan::{ClusterHints, StandIn};
use crate::model::redact::Secrets;
use crate::util::error::CommandError;
use crate::util::json::merge;

/// The kinds besides workloads that decide whether a pod is admitted, each with its API path.
const ADMISSION_KINDS: [(&str, &str); 5] = [
    ("Namespace", "/api/v1/namespaces"),
    ("ServiceAccount", "/api/v1/serviceaccounts"),
    ("ResourceQuota", "/api/v1/resourcequotas"),
    (
        "PriorityClass",
        "/apis/scheduling.k8s.io/v1/priorityclasses",
    ),
    ("RuntimeClass", "/apis/node.k8s.io/v1/runtimeclasses"),
];

/// Where to read a cluster from.
#[derive(Debug, Clone)]
pub enum Source {
    /// Dumps or a snapshot: files, folders, or `-` for standard input.
    Files(Vec<PathBuf>),
    /// A running cluster. `None` means the kubeconfig or context that kubectl would use.
    Live {
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    },
}

/// How much of a cluster the caller needs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Extent {
    Nodes,
    /// Nodes, workloads and their pods.
    Workloads,
    /// Also the complete JSON of workloads, and the objects that decide whether their pods are
    /// admitted. `landfall capture` needs these.
    Replay,
}

/// What was read from a [`Source`].
#[derive(Default)]
pub struct Reading {
    /// The type of source, as messages call it: `live`, `dump` or `snapshot`.
    pub source_type: &'static str,
    pub objects: Objects,
    /// What the source lacks, so that no check passes only because data is missing.
    pub gaps: Gaps,
    /// For [`Extent::Replay`]: the workloads and the objects of the admission kinds, each with its
    /// `kind`. Pods that have an owner, and the ReplicaSets of Deployments, are left out.
    pub raw_objects: Vec<Value>,
    /// The kinds that were listed, or of which an object was seen.
    pub kinds: BTreeSet<String>,
    /// What the `match` and `each` checks look for in a dump.
    lookups: BTreeSet<Lookup>,
    /// The objects that those checks' lookups found.
    lookup_results: Vec<Value>,
    /// The cause in each workload's last `FailedCreate` event, by the workload's UID.
    refusals: HashMap<String, String>,
    /// The JSON of each workload that has environment variables, whose values a refusal may quote.
    /// It is parsed only if there is a refusal to redact.
    workloads_with_env: Vec<String>,
}

impl Source {
    /// Reads the cluster. Besides what `extent` covers, it keeps the objects that `lookups` find.
    pub async fn read(
        &self,
        extent: Extent,
        lookups: &BTreeSet<Lookup>,
    ) -> Result<Reading, CommandError> {
        let mut reading = match self {
            Self::Files(paths) => dump::read(paths, extent, lookups)?,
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
    /// Builds the observation that checks are judged on, inferring the GPUs from the objects.
    pub fn observe(&self, hints: &ClusterHints, stand_ins: &[StandIn]) -> Observation {
        let inventory = infer_inventory(&self.objects, hints, stand_ins);
        let mut observation = Observation::new(self.objects.clone(), Arc::new(inventory));
        observation.gaps = Gaps {
            gpu_nodes: hints.gpu_nodes.clone(),
            has_only_labels: self.is_snapshot(),
            ..self.gaps.clone()
        };
        observation.raw_objects.clone_from(&self.lookup_results);

        let controllers_by_owner = self.objects.controllers_by_owner();
        for workload in &mut observation.workloads {
            // An event outlives its cause, so it explains only a workload that still lacks a pod.
            if workload.current_pods().count() >= workload.wanted_pods {
                continue;
            }
            // A Deployment's refusals are reported on its ReplicaSets.
            let refusal = controllers_by_owner
                .get(&workload.meta.uid)
                .iter()
                .map(|replica_set| &replica_set.metadata.uid)
                .chain([&workload.meta.uid])
                .find_map(|uid| self.refusals.get(uid));
            workload.refusal = refusal.cloned();
        }
        observation
    }

    fn is_snapshot(&self) -> bool {
        self.source_type == "snapshot"
    }

    /// Removes the values of the workloads' environment variables from the refusals.
    fn redact_refusals(&mut self) {
        let workloads = std::mem::take(&mut self.workloads_with_env);
        if self.refusals.is_empty() {
            return;
        }

        let mut secrets = Secrets::default();
        for json in &workloads {
            if let Ok(workload) = serde_json::from_str::<Value>(json) {
                secrets.record_object(&workload);
            }
        }

        let redactor = secrets.redactor();
        for refusal in self.refusals.values_mut() {
            *refusal = redactor.redact_text(refusal);
        }
    }

    /// Notes that a kind was seen, and keeps what is of use from this object of it.
    fn add_object(&mut self, kind: &str, json: &str, extent: Extent) -> serde_json::Result<()> {
        if !self.kinds.contains(kind) {
            self.kinds.insert(kind.into());
        }
        if kind == "Event" {
            self.add_event(&parse_with_kind(json, kind)?);
            return Ok(());
        }

        let mut is_workload = false;
        if let Some(known) = Kind::all_with_slices().find(|known| known.name() == kind) {
            self.objects.insert(known, json)?;
            is_workload = Kind::WORKLOADS.contains(&known);
            if is_workload && known != Kind::Pod && json.contains("\"env\"") {
                self.workloads_with_env.push(json.into());
            }
        }

        let is_admission_kind = ADMISSION_KINDS.iter().any(|(name, _)| *name == kind);
        if extent == Extent::Replay
            && (is_workload || is_admission_kind)
            && !is_derived(kind, json)?
        {
            self.raw_objects.push(parse_with_kind(json, kind)?);
        }
        Ok(())
    }

    /// Records why a workload's pods are refused, if that is what the event is about.
    fn add_event(&mut self, event: &Value) {
        if event["reason"] == "FailedCreate"
            && let Some(message) = event["message"].as_str()
            && let Some(uid) = event["involvedObject"]["uid"].as_str()
        {
            let cause = message
                .split_once(" is forbidden: ")
                .map_or(message, |(_, cause)| cause);
            self.refusals.insert(uid.to_owned(), cause.to_owned());
        }
    }

    /// Keeps the complete JSON of a dump's object, if a lookup finds it.
    fn add_if_looked_up(&mut self, kind: &str, json: &str) -> serde_json::Result<()> {
        let Some(lookup) = self.lookups.iter().find(|lookup| lookup.kind == kind) else {
            return Ok(());
        };

        // An item of a typed list may have no `apiVersion` and `kind` of its own.
        let mut object = json!({"apiVersion": lookup.api_version, "kind": kind});
        merge(&mut object, &serde_json::from_str::<Value>(json)?);

        if self.lookups.iter().any(|lookup| lookup.matches(&object)) {
            self.lookup_results.push(object);
        }
        Ok(())
    }
}

/// Whether a replay would get the object from its owner.
fn is_derived(kind: &str, json: &str) -> serde_json::Result<bool> {
    let metadata = || serde_json::from_str(json).map(|object: Object| object.metadata);
    Ok(match kind {
        "Pod" => !metadata()?.owner_references.is_empty(),
        "ReplicaSet" => metadata()?
            .controller()
            .is_some_and(|owner| owner.controller_kind().is_some()),
        _ => false,
    })
}

/// Parses an object and sets its `kind`, which the items of a typed list lack.
fn parse_with_kind(json: &str, kind: &str) -> serde_json::Result<Value> {
    let mut object: Map<String, Value> = serde_json::from_str(json)?;
    object.insert("kind".into(), kind.into());
    Ok(Value::Object(object))
}
