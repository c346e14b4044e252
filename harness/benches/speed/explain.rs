//! Measures `explain` on a large dump, against the time that Python takes to parse the same file.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;

use crate::landfall::{LANDFALL_BINARY, daemon_set};
use crate::python::{MEASURE_COMMAND_SCRIPT, MEASURE_JSON_LOAD_SCRIPT, measure_median};
use crate::table::print_row;

/// Returns the name of the pool for the node or the DaemonSet at `index`. There are ten pools.
fn pool_name(index: usize) -> String {
    format!("pool{}", index % 10)
}

/// Returns an entry for a node's `status.images`.
fn cached_image(number: usize) -> Value {
    let names = [
        format!("example.com/image-{number}@sha256:{number:064}"),
        format!("example.com/image-{number}:1"),
    ];
    json!({"names": names, "sizeBytes": 123_456_789})
}

/// Returns an entry for the `status.conditions` of a healthy node.
fn healthy_condition(name: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    let status = if name == "Ready" { "True" } else { "False" };
    json!({
        "type": name,
        "status": status,
        "reason": "Kubelet",
        "lastHeartbeatTime": time,
        "lastTransitionTime": time,
    })
}

/// Returns a node that is as large as a cloud's GPU node with NFD's labels and a warm image cache.
fn node(index: usize) -> Value {
    let name = format!("node-{index}");

    let mut labels = Map::new();
    for flag in 0..60 {
        let key = format!("feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}");
        labels.insert(key, json!("true"));
    }
    labels.insert("kubernetes.io/hostname".to_owned(), json!(name));
    labels.insert("pool".to_owned(), json!(pool_name(index)));

    let taint_key = if index.is_multiple_of(3) {
        "dedicated"
    } else {
        "nvidia.com/gpu"
    };
    let capacity = json!({
        "cpu": "96",
        "memory": "1132162Mi",
        "pods": "110",
        "nvidia.com/gpu": "8",
    });
    let images: Vec<Value> = (0..25).map(cached_image).collect();
    let conditions =
        ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(healthy_condition);

    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": format!("uid-{index}"), "labels": labels},
        "spec": {"taints": [{"key": taint_key, "effect": "NoSchedule"}]},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "images": images,
            "conditions": conditions,
        },
    })
}

/// Writes a dump of `node_count` nodes and 30 DaemonSets, as indented JSON.
fn write_dump(path: &Path, node_count: usize) {
    let nodes = (0..node_count).map(node);
    let daemon_sets = (0..30).map(|index| daemon_set(&pool_name(index), index));
    let items: Vec<Value> = nodes.chain(daemon_sets).collect();
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": items});
    fs::write(path, format!("{dump:#}")).unwrap();
}

/// Measures the time and the memory of `explain` on 5,000 nodes, and its time on 500.
pub fn measure_explain() {
    let dump = NamedTempFile::new().unwrap();
    let explain = [LANDFALL_BINARY, "explain", "-o", "json", "--from"];

    write_dump(dump.path(), 500);
    let small = measure_median(MEASURE_COMMAND_SCRIPT, &explain, dump.path());

    write_dump(dump.path(), 5000);
    let large = measure_median(MEASURE_COMMAND_SCRIPT, &explain, dump.path());
    let file_megabytes = dump.as_file().metadata().unwrap().len() as f64 / 1e6;
    let python = measure_median(MEASURE_JSON_LOAD_SCRIPT, &[], dump.path());

    print_row(
        "`explain` of 5,000 nodes and 30 DaemonSets",
        large.seconds,
        "Python's `json.load`",
        python.seconds,
        "s",
    );
    print_row("The same", large.seconds, "500 nodes", small.seconds, "s");
    print_row(
        "Its memory",
        large.megabytes,
        "the file",
        file_megabytes,
        "MB",
    );
}
