//! `explain` on a large dump, beside Python's reading of the same file.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::landfall::{PROGRAM, daemon_set};
use crate::{median, row};

const REPEATS: usize = 9;
/// Runs its arguments, and prints the seconds and kilobytes that they took.
const MEASURE: &str = "import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
const LOAD: &str = "import json, sys, time
started = time.perf_counter()
dump = json.load(open(sys.argv[1]))
print(time.perf_counter() - started, 0)";

/// As large as a cloud's GPU node with NFD's labels and a warm image cache.
fn node(index: usize) -> Value {
    let (name, pool) = (format!("node-{index}"), format!("pool{}", index % 10));
    let features = (0..60).map(|flag| {
        (
            format!("feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}"),
            "true",
        )
    });
    let labels: Value = features
        .chain([
            ("kubernetes.io/hostname".into(), &*name),
            ("pool".into(), &*pool),
        ])
        .collect();
    let image = |number: usize| {
        let names = [
            format!("example.com/image-{number}@sha256:{number:064}"),
            format!("example.com/image-{number}:1"),
        ];
        json!({"names": names, "sizeBytes": 123_456_789})
    };
    let condition = |name: &str| {
        let (time, status) = (
            "2026-01-01T00:00:00Z",
            if name == "Ready" { "True" } else { "False" },
        );
        json!({"type": name, "status": status, "reason": "Kubelet", "lastHeartbeatTime": time, "lastTransitionTime": time})
    };
    let room = json!({"cpu": "96", "memory": "1132162Mi", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "uid": format!("uid-{index}"), "labels": labels},
        "spec": {"taints": [{"key": if index.is_multiple_of(3) { "dedicated" } else { "nvidia.com/gpu" }, "effect": "NoSchedule"}]},
        "status": {
            "capacity": room, "allocatable": room, "images": (0..25).map(image).collect::<Value>(),
            "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition)),
        },
    })
}

/// The median seconds and megabytes that a Python script prints.
fn python(script: &str, arguments: &[&str], dump: &Path) -> [f64; 2] {
    let once = |_| {
        let output = Command::new("python3")
            .args(["-c", script])
            .args(arguments)
            .arg(dump)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout)
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect()
    };
    let runs: Vec<Vec<f64>> = (0..REPEATS).map(once).collect();
    [
        median(runs.iter().map(|run| run[0])),
        median(runs.iter().map(|run| run[1])) / 1000.0,
    ]
}

pub fn explain() {
    let dump = tempfile::NamedTempFile::new().unwrap();
    let [small, large] = [500, 5000].map(|nodes| {
        let sets = (0..30).map(|index| daemon_set(&format!("pool{}", index % 10), index));
        let items: Value = (0..nodes).map(node).chain(sets).collect();
        std::fs::write(
            &dump,
            format!(
                "{:#}",
                json!({"apiVersion": "v1", "kind": "List", "items": items})
            ),
        )
        .unwrap();
        python(
            MEASURE,
            &[PROGRAM, "explain", "-o", "json", "--from"],
            dump.path(),
        )
    });
    let size = dump.as_file().metadata().unwrap().len() as f64 / 1e6;
    row(
        "`explain` of 5,000 nodes and 30 DaemonSets",
        large[0],
        "Python's `json.load`",
        python(LOAD, &[], dump.path())[0],
        "s",
    );
    row("The same", large[0], "500 nodes", small[0], "s");
    row("Its memory", large[1], "the file", size, "MB");
}
