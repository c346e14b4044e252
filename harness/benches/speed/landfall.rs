//! Builds the scenarios that the benchmarks time, and runs the `landfall` command on them.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

pub const LANDFALL_BINARY: &str = env!("CARGO_BIN_EXE_landfall");
/// The number of nodes in the default scenario.
pub const NODE_COUNT: usize = 3;
/// The number of DaemonSets in the default scenario.
pub const DAEMON_SET_COUNT: usize = 3;
/// A script that writes Landfall's own peak memory, in kilobytes, to the file `note`.
pub const SAVE_PEAK_MEMORY: &str = "awk '/VmHWM/ {print $2}' /proc/$PPID/status > note";

/// Returns the DaemonSet `{pool}-{index}`, which selects `pool` and tolerates the GPU taint.
pub fn daemon_set(pool: &str, index: usize) -> Value {
    let name = format!("{pool}-{index}");
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {
                    "nodeSelector": {"pool": pool},
                    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
                    "containers": [{"name": "operand", "image": "example.com/operand:1"}],
                },
            },
        },
    })
}

/// Returns a YAML document with a scenario that applies DaemonSets to tainted GPU nodes, and
/// expects their pods on every node. If there is a `script`, it runs last.
pub fn scenario(
    name: &str,
    node_count: usize,
    daemon_set_count: usize,
    script: Option<&str>,
) -> String {
    let daemon_sets: Vec<Value> = (0..daemon_set_count)
        .map(|index| daemon_set("gpu", index))
        .collect();
    let mut steps = vec![
        json!({"apply": {"objects": daemon_sets}}),
        json!({"expect": {"scheduled": {"workloads": "ds/*", "nodes": "gpu"}}}),
    ];
    if let Some(script) = script {
        steps.push(json!({"run": script}));
    }

    let scenario = json!({
        "apiVersion": "landfall/v1",
        "kind": "Scenario",
        "name": name,
        "timeout": "10m",
        "cluster": {
            "nodes": {
                "name": "pool",
                "count": node_count,
                "gpus": 1,
                "labels": {"pool": "gpu"},
                "taints": ["nvidia.com/gpu=present:NoSchedule"],
            },
        },
        "steps": steps,
    });
    format!("---\n{scenario}\n")
}

/// Returns the scenario that is timed unless a row says otherwise.
pub fn default_scenario(name: &str) -> String {
    scenario(name, NODE_COUNT, DAEMON_SET_COUNT, None)
}

/// A `landfall run` that has finished successfully.
pub struct Run {
    /// The time from starting the process until it exited.
    pub seconds: f64,
    /// What the last script wrote to the file `note`. It is empty if no script did.
    pub note: String,
    /// The results in `report.json`, one for each variant.
    pub results: Vec<Value>,
}

impl Run {
    /// Runs a YAML stream of scenarios on the default backend.
    pub fn from_scenarios(scenarios: &str) -> Self {
        Self::from_files(&[("s.yaml", scenarios)], &["s.yaml"])
    }

    /// Writes each `(name, text)` to a temporary folder, and runs `landfall run` there with the
    /// given arguments. Panics unless the run succeeds.
    pub fn from_files(files: &[(&str, &str)], arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }

        let started = Instant::now();
        let output = Command::new(LANDFALL_BINARY)
            .args(["run", "--report-dir", ".", "--jobs", "1"])
            .args(arguments)
            .current_dir(&folder)
            .env_remove("LANDFALL_BACKEND")
            .output()
            .unwrap();
        let seconds = started.elapsed().as_secs_f64();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );

        let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let report: Value = serde_json::from_str(&read("report.json")).unwrap();
        Self {
            seconds,
            note: read("note").trim().to_owned(),
            results: report["results"].as_array().unwrap().clone(),
        }
    }

    /// Returns the seconds that each scenario took, in order.
    pub fn scenario_seconds(&self) -> impl Iterator<Item = f64> {
        self.results
            .iter()
            .map(|result| result["seconds"].as_f64().unwrap())
    }

    /// Returns Landfall's peak memory. The run's last script must have been [`SAVE_PEAK_MEMORY`].
    pub fn peak_megabytes(&self) -> f64 {
        let kilobytes: f64 = self.note.parse().unwrap();
        kilobytes / 1000.0
    }
}
