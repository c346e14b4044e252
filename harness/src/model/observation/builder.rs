//! Builds observations for unit tests, so that they need no cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Observation;
use crate::k8s::objects::{Kind, Objects};
use crate::model::plan::{Case, Inventory, NodePlan};
use crate::util::json::merge;

/// Builds an [`Observation`] from a case's nodes and short descriptions of workloads.
pub struct ObservationBuilder {
    pub objects: Objects,
    inventory: Inventory,
}

/// Parses YAML into a JSON value, and panics if it is invalid.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

impl ObservationBuilder {
    /// Starts with the nodes and stand-ins of a case, and no workloads.
    pub fn from_case(case: &Case) -> Self {
        let mut builder = Self {
            objects: Objects::default(),
            inventory: Inventory {
                stand_ins: case.stand_ins.clone(),
                ..Inventory::default()
            },
        };
        for node in &case.cluster.nodes.expand() {
            builder.add_node(node);
        }
        builder
    }

    /// Adds a workload in the `default` namespace. Its UID is its name, and `template` is its pod
    /// spec in YAML.
    ///
    /// The workload gets one pod for each item of `nodes`:
    ///
    /// - `NODE` is a Ready pod on that node.
    /// - `?NODE` is a pod that may only go to that node, and that the scheduler refuses.
    /// - `?` is a pod that the scheduler refuses on every node.
    pub fn add_workload(
        &mut self,
        kind: Kind,
        name: &str,
        template: &str,
        nodes: &[&str],
    ) -> &mut Self {
        let controller = json!({
            "metadata": {
                "name": name,
                "namespace": "default",
                "uid": name,
                "generation": 1,
                "labels": {"app": name},
            },
            "spec": {
                "replicas": nodes.len(),
                "template": {"spec": yaml(template)},
            },
            "status": {
                "observedGeneration": 1,
                "desiredNumberScheduled": nodes.len(),
                "currentNumberScheduled": nodes.len(),
            },
        });
        self.add(kind, &controller);

        for (index, node) in nodes.iter().enumerate() {
            let pod_name = format!("{name}-{index}");
            let mut pod = json!({
                "metadata": {
                    "name": pod_name,
                    "uid": pod_name,
                    "namespace": "default",
                    "ownerReferences": [{
                        "apiVersion": kind.api_version(),
                        "kind": kind.name(),
                        "uid": name,
                        "controller": true,
                    }],
                },
                "spec": yaml(template),
            });
            merge(&mut pod, &placement_patch(node));
            self.add(Kind::Pod, &pod);
        }
        self
    }

    /// Returns an observation of everything that has been added so far.
    pub fn build(&self) -> Observation {
        Observation::new(self.objects.clone(), Arc::new(self.inventory.clone()))
    }

    fn add_node(&mut self, plan: &NodePlan) {
        let node = json!({
            "metadata": {
                "name": plan.name,
                "labels": plan.labels,
            },
            "spec": {"taints": plan.taints},
            "status": {
                "allocatable": {
                    "cpu": plan.cpu.to_string(),
                    "pods": plan.pods.to_string(),
                },
            },
        });
        self.add(Kind::Node, &node);
        self.inventory.nodes.insert(plan.name.clone(), plan.clone());
    }

    fn add(&mut self, kind: Kind, object: &Value) {
        self.objects.insert(kind, &object.to_string()).unwrap();
    }
}

/// Returns the merge patch that gives a pod the spec and status for `NODE`, `?NODE` or `?`.
fn placement_patch(placement: &str) -> Value {
    let Some(node) = placement.strip_prefix('?') else {
        return json!({
            "spec": {"nodeName": placement},
            "status": {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
    };

    let spec = if node.is_empty() {
        json!({})
    } else {
        spec_pinned_to(node)
    };
    json!({
        "spec": spec,
        "status": {
            "phase": "Pending",
            "conditions": [{
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "no room",
            }],
        },
    })
}

/// Returns a pod spec that allows only one node, in the way that the DaemonSet controller does.
fn spec_pinned_to(node: &str) -> Value {
    let requirement = json!({
        "key": "metadata.name",
        "operator": "In",
        "values": [node],
    });
    json!({
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchFields": [requirement]}],
                },
            },
        },
    })
}
