//! Measures `check`, `explain` and `capture` on the dump of a fleet with thousands of workloads.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::landfall::LANDFALL_BINARY;
use crate::python::{MEASURE_COMMAND_SCRIPT, MEASURE_JSON_LOAD_SCRIPT, measure_median};
use crate::table::print_row;

const REPLICAS: usize = 3;
const DAEMON_SETS: usize = 12;
const GPU_LABEL: &str = "nvidia.com/gpu.present";

/// The checks fail, because a third of the DaemonSets lack their toleration.
const CHECKS: &str = "
apiVersion: landfall/v1
kind: Scenario
name: fleet
steps:
  - expect:
      - everythingScheduled: {}
      - noLikelyMistake: {}
      - singleAdvertiser: {}
      - notScheduled: {workloads: deploy/*, nodes: gpu}
";

/// Collects the objects of a fleet in which the even nodes have GPUs.
#[derive(Default)]
struct Fleet {
    items: Vec<Value>,
}

impl Fleet {
    fn write(path: &Path, nodes: usize, deployments: usize) {
        let mut fleet = Self::default();
        (0..nodes).for_each(|index| fleet.add_node(index));
        (0..deployments).for_each(|index| fleet.add_deployment(index, nodes));
        (0..DAEMON_SETS).for_each(|index| fleet.add_daemon_set(index, nodes));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": fleet.items});
        fs::write(path, list.to_string()).unwrap();
    }

    fn add_node(&mut self, index: usize) {
        let name = format!("node-{index}");
        let labels = (0..20).map(|number| (format!("example.com/label-{number}"), "value"));
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "uid": name, "labels": Value::from_iter(labels)},
            "status": {"allocatable": {"cpu": "64", "memory": "64Gi", "pods": "110"}},
        });
        node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
        if index.is_multiple_of(2) {
            node["metadata"]["labels"][GPU_LABEL] = "true".into();
            node["spec"]["taints"] = json!([{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]);
            node["status"]["allocatable"]["nvidia.com/gpu"] = "8".into();
        }
        self.items.push(node);
    }

    fn add_deployment(&mut self, index: usize, nodes: usize) {
        let namespace = format!("team-{}", index % 50);
        let mut deployment = controller("Deployment", &namespace, index, json!({}));
        deployment["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": "1"});
        deployment["spec"]["replicas"] = REPLICAS.into();
        deployment["status"]["replicas"] = REPLICAS.into();

        let mut replica_set = deployment.clone();
        replica_set["kind"] = "ReplicaSet".into();
        replica_set["metadata"]["uid"] = format!("replicaset-{index}").into();
        replica_set["metadata"]["ownerReferences"] = owner_references(&deployment);

        let first = index * REPLICAS;
        let odd_nodes = (first..first + REPLICAS).map(|replica| (2 * replica + 1) % nodes);
        self.items
            .extend(odd_nodes.map(|node| pod(&replica_set, node)));
        self.items.extend([deployment, replica_set]);
    }

    fn add_daemon_set(&mut self, index: usize, nodes: usize) {
        let mut placement = json!({"nodeSelector": {GPU_LABEL: "true"}});
        let mut pods = 0;
        if !index.is_multiple_of(3) {
            placement["tolerations"] = json!([{"operator": "Exists"}]);
            pods = nodes / 2;
        }
        let mut daemon_set = controller("DaemonSet", "gpu", index, placement);
        for count in ["desired", "current", "updated"] {
            daemon_set["status"][format!("{count}NumberScheduled")] = pods.into();
        }
        self.items
            .extend((0..pods).map(|number| pod(&daemon_set, 2 * number)));
        self.items.push(daemon_set);
    }
}

fn controller(kind: &str, namespace: &str, index: usize, mut pod_spec: Value) -> Value {
    let name = format!("{}-{index}", kind.to_lowercase());
    pod_spec["containers"] = json!([{"name": "main", "image": "example.com/program:1"}]);
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "uid": name, "generation": 1},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec},
        },
        "status": {"observedGeneration": 1},
    })
}

fn owner_references(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{
        "apiVersion": "apps/v1",
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    }])
}

fn pod(owner: &Value, node: usize) -> Value {
    let name = format!("{}-{node}", owner["metadata"]["name"].as_str().unwrap());
    let mut spec = owner["spec"]["template"]["spec"].clone();
    spec["nodeName"] = format!("node-{node}").into();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": owner["metadata"]["namespace"],
            "uid": name,
            "ownerReferences": owner_references(owner),
        },
        "spec": spec,
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Times each command against Python's parsing of the dump, and against a tenth of the fleet.
pub fn measure_fleet() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, tenth, checks] =
        ["whole.json", "tenth.json", "checks.yaml"].map(|name| folder.path().join(name));
    Fleet::write(&whole, 2000, 5000);
    Fleet::write(&tenth, 200, 500);
    fs::write(&checks, CHECKS).unwrap();
    let python = measure_median(MEASURE_JSON_LOAD_SCRIPT, &[], &whole);

    for command in [
        &["check", checks.to_str().unwrap()][..],
        &["explain"],
        &["capture", "--output", "captured"],
    ] {
        let arguments = [&[LANDFALL_BINARY], command, &["--from"]].concat();
        let [whole, tenth] = [&whole, &tenth]
            .map(|dump| measure_median(MEASURE_COMMAND_SCRIPT, &arguments, dump).seconds);
        let work = format!("`{}` of 2,000 nodes and 5,000 Deployments", command[0]);
        print_row(&work, whole, "Python's `json.load`", python.seconds, "s");
        print_row("The same", whole, "a tenth of the dump", tenth, "s");
    }
}
