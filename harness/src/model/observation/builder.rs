//! Observations for unit tests, written in a line or two rather than read from a cluster.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Observation;
use crate::k8s::objects::{Kind, Objects};
use crate::model::plan::{Case, Inventory};

pub struct ObservationBuilder {
    pub objects: Objects,
    inventory: Inventory,
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

impl ObservationBuilder {
    /// The nodes and stand-ins of a case, and no workloads.
    pub fn of(case: &Case) -> Self {
        let nodes = case
            .cluster
            .nodes
            .iter()
            .map(|node| (node.name.clone(), node.clone()))
            .collect();
        let mut sketch = Self {
            objects: Objects::default(),
            inventory: Inventory {
                nodes,
                stand_ins: case.stand_ins.clone(),
                ..Inventory::default()
            },
        };
        for node in &case.cluster.nodes {
            let room = json!({"cpu": node.cpu.to_string(), "pods": node.pods.to_string()});
            let metadata = json!({"name": node.name, "labels": node.labels});
            sketch.add(
                Kind::Node,
                json!({"metadata": metadata, "spec": {"taints": node.taints}, "status": {"allocatable": room}}),
            );
        }
        sketch
    }

    /// A workload in `default` with a Ready pod on each of the nodes. `?NODE` is a pod that the
    /// scheduler refuses on its one node, and `?` one that it refuses everywhere.
    pub fn workload(
        &mut self,
        kind: Kind,
        name: &str,
        template: &str,
        nodes: &[&str],
    ) -> &mut Self {
        let spec = json!({"replicas": nodes.len(), "template": {"spec": yaml(template)}});
        let status = json!({"observedGeneration": 1, "desiredNumberScheduled": nodes.len(), "currentNumberScheduled": nodes.len()});
        let metadata = json!({"name": name, "namespace": "default", "uid": name, "generation": 1, "labels": {"app": name}});
        self.add(
            kind,
            json!({"metadata": metadata, "spec": spec, "status": status}),
        );
        for (index, node) in nodes.iter().enumerate() {
            let refused = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}]});
            let (spec, status) = match node.strip_prefix('?') {
                None => (
                    json!({"nodeName": node}),
                    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
                ),
                Some("") => (json!({}), refused),
                Some(node) => {
                    let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
                    (
                        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}),
                        refused,
                    )
                }
            };
            let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "uid": name, "controller": true});
            let mut pod = yaml(template);
            crate::util::json::merge(&mut pod, &spec);
            let own = format!("{name}-{index}");
            let metadata = json!({"name": own, "uid": own, "namespace": "default", "ownerReferences": [owner]});
            self.add(
                Kind::Pod,
                json!({"metadata": metadata, "spec": pod, "status": status}),
            );
        }
        self
    }

    pub fn observe(&self) -> Observation {
        Observation::new(self.objects.clone(), Arc::new(self.inventory.clone()))
    }

    fn add(&mut self, kind: Kind, object: Value) {
        self.objects.insert(kind, &object.to_string()).unwrap();
    }
}
