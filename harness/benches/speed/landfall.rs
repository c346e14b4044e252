//! The scenarios that are timed, and one run of the `landfall` command.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_landfall");
/// A script that notes Landfall's own peak memory, in kilobytes.
pub const MEMORY: &str = "awk '/VmHWM/ {print $2}' /proc/$PPID/status > note";

pub fn daemon_set(pool: &str, index: usize) -> Value {
    let labels = json!({"app": format!("{pool}-{index}")});
    let pod = json!({
        "nodeSelector": {"pool": pool},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "containers": [{"name": "operand", "image": "example.com/operand:1"}],
    });
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": labels["app"]},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

pub fn scenario(name: &str, nodes: usize, sets: usize, script: Option<&str>) -> String {
    let pool = json!({"name": "pool", "count": nodes, "gpus": 1, "labels": {"pool": "gpu"}, "taints": ["nvidia.com/gpu=present:NoSchedule"]});
    let apply = json!({"apply": {"objects": (0..sets).map(|index| daemon_set("gpu", index)).collect::<Value>()}});
    let expect = json!({"expect": {"scheduled": {"workloads": "ds/*", "nodes": "gpu"}}});
    let steps: Value = [apply, expect]
        .into_iter()
        .chain(script.map(|script| json!({"run": script})))
        .collect();
    let scenario = json!({"apiVersion": "landfall/v1", "kind": "Scenario", "name": name, "timeout": "10m", "cluster": {"nodes": pool}, "steps": steps});
    format!("---\n{scenario}\n")
}

pub struct Run {
    pub seconds: f64,
    /// What the last script wrote to the file `note`.
    pub note: String,
    pub results: Vec<Value>,
}

impl Run {
    pub fn of(scenarios: &str) -> Self {
        Self::with(&[("s.yaml", scenarios)], &["s.yaml"])
    }

    pub fn with(files: &[(&str, &str)], arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let (started, mut command) = (Instant::now(), Command::new(PROGRAM));
        command
            .args(["run", "--report-dir", ".", "--jobs", "1"])
            .args(arguments)
            .current_dir(&folder);
        let output = command.env_remove("LANDFALL_BACKEND").output().unwrap();
        let seconds = started.elapsed().as_secs_f64();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let report: Value = serde_json::from_str(&read("report.json")).unwrap();
        Self {
            seconds,
            note: read("note").trim().into(),
            results: report["results"].as_array().unwrap().clone(),
        }
    }

    /// The seconds of each scenario.
    pub fn each(&self) -> impl Iterator<Item = f64> {
        self.results
            .iter()
            .map(|result| result["seconds"].as_f64().unwrap())
    }

    pub fn megabytes(&self) -> f64 {
        self.note.parse::<f64>().unwrap() / 1000.0
    }
}
