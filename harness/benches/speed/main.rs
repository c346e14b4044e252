//! Times Landfall beside a bare control plane that does the same placing, and prints the ratios.

mod floor;
mod plain_kind;

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use floor::Floor;

const REPEATS: usize = 5;
const FURTHER: usize = 50;
const NODES: usize = 3;
const SETS: usize = 3;

fn daemon_set(pool: &str, index: usize) -> Value {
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

fn scenario(name: &str, nodes: usize, sets: usize, script: Option<&str>) -> String {
    let pool = json!({"name": "pool", "count": nodes, "gpus": 1, "labels": {"pool": "gpu"}, "taints": ["nvidia.com/gpu=present:NoSchedule"]});
    let apply = json!({"apply": {"objects": (0..sets).map(|index| daemon_set("gpu", index)).collect::<Value>()}});
    let expect = json!({"expect": {"scheduled": {"workloads": "ds/*", "nodes": "gpu"}}});
    let steps: Value = [apply, expect].into_iter().chain(script.map(|script| json!({"run": script}))).collect();
    let scenario = json!({"apiVersion": "landfall/v1", "kind": "Scenario", "name": name, "timeout": "10m", "cluster": {"nodes": pool}, "steps": steps});
    format!("---\n{scenario}\n")
}

struct Run {
    seconds: f64,
    /// What the last script wrote to the file `note`.
    note: String,
    /// The seconds of each scenario.
    each: Vec<f64>,
}

fn landfall(scenarios: &str) -> Run {
    landfall_on("local", scenarios)
}

fn landfall_on(backend: &str, scenarios: &str) -> Run {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s.yaml"), scenarios).unwrap();
    let started = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_landfall"))
        .args(["run", "s.yaml", "--report-dir", ".", "--backend", backend])
        .current_dir(&folder)
        .output()
        .unwrap();
    let seconds = started.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let report: Value = serde_json::from_str(&read("report.json")).unwrap();
    let each = report["results"].as_array().unwrap().iter().map(|result| result["seconds"].as_f64().unwrap());
    Run { seconds, note: read("note").trim().into(), each: each.collect() }
}

/// The seconds to a first bound pod, and the mean seconds to clear the cluster and place it all again.
async fn floor(search_path: &str) -> (f64, f64) {
    let started = Instant::now();
    let floor = Floor::start(search_path).await;
    floor.place("first", 1, 1).await;
    let cold = started.elapsed().as_secs_f64();
    let started = Instant::now();
    for round in 0..FURTHER {
        floor.clear().await;
        floor.place(&format!("round{round}"), NODES, SETS).await;
    }
    (cold, started.elapsed().as_secs_f64() / FURTHER as f64)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each figure is a whole run, with the cluster's creation and removal.
fn compare_with_kind() {
    let script = r#"node=$(kubectl get nodes -o 'jsonpath={.items[0].spec.providerID}')
        { echo "$PATH"; docker inspect --format '{{.Config.Image}}' "${node##*/}"; } > note"#;
    let note = landfall_on("kind", &scenario("install", 1, 1, Some(script))).note;
    let (search_path, image) = note.split_once('\n').unwrap();
    let one = scenario("one", NODES, SETS, None);
    let round =
        |_| [plain_kind::seconds(search_path, image), landfall_on("kind", &one).seconds, landfall(&one).seconds];
    let rounds: Vec<[f64; 3]> = (0..3).map(round).collect();
    let column = |index: usize| median(rounds.iter().map(|round| round[index]));
    println!("| The same scenario by | Time | Ratio |\n|---|---|---|");
    for (index, way) in ["kind and kubectl", "`--backend kind`", "`--backend local`"].iter().enumerate() {
        println!("| {way} | {:.1} s | {:.2} |", column(index), column(index) / column(0));
    }
}

/// The operator model, beside applying the DaemonSets that it makes, with what they need, to nodes that have its labels.
fn compare_operator() -> (f64, f64) {
    let kept = tempfile::tempdir().unwrap();
    let dump = kept.path().join("operands.yaml");
    let scenario = |name: &str, deploy: &[&str], step: Value, script: &str| {
        let deploy = deploy.iter().map(|operand| format!("nvidia.com/gpu.deploy.{operand}"));
        let labels: Value =
            deploy.chain(["feature.node.kubernetes.io/pci-10de.present".into()]).map(|key| (key, "true")).collect();
        let expect = json!({"expect": {"scheduled": {"workloads": "operands", "nodes": "selected"}}});
        let steps: Value =
            [step, expect].into_iter().chain((!script.is_empty()).then(|| json!({"run": script}))).collect();
        let cluster = json!({"nodes": {"name": "pool", "count": NODES, "gpus": 1, "labels": labels}});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "landfall/v1", "kind": "Scenario", "name": name, "cluster": cluster, "steps": steps})
        )
    };
    let model = json!({"gpuOperator": {"version": "v26.3.3", "clusterPolicy": {}}});
    let script = format!(
        "kubectl get -n gpu-operator ds,runtimeclass,sa --field-selector metadata.name!=default -o yaml > '{}'",
        dump.display()
    );
    landfall(&scenario("dump", &[], model.clone(), &script));
    let operands = [
        "driver",
        "container-toolkit",
        "device-plugin",
        "gpu-feature-discovery",
        "dcgm",
        "dcgm-exporter",
        "operator-validator",
    ];
    let apply = json!({"apply": {"files": dump, "namespace": "gpu-operator"}});
    let pair = |index| {
        scenario(&format!("model{index}"), &[], model.clone(), "")
            + &scenario(&format!("apply{index}"), &operands, apply.clone(), "")
    };
    let each = landfall(&(0..20).map(pair).collect::<String>()).each;
    (median(each.iter().copied().step_by(2)), median(each.iter().copied().skip(1).step_by(2)))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    #[allow(deprecated, reason = "it is the only provider that is built")]
    rustls::crypto::ring::default_provider().install_default().unwrap();
    if std::env::args().any(|argument| argument == "kind") {
        return compare_with_kind();
    }
    let search_path = landfall(&scenario("install", 1, 1, Some("echo \"$PATH\" > note"))).note;
    let mut many: String = (0..=FURTHER).map(|index| scenario(&format!("s{index}"), NODES, SETS, None)).collect();
    many += &scenario("memory", 1, 1, Some("awk '/VmHWM/ {print $2}' /proc/$PPID/status > note"));

    let (mut cold, mut warm, mut peak_kilobytes) = (vec![], vec![], 0);
    for _ in 0..REPEATS {
        let (floor_cold, floor_warm) = floor(&search_path).await;
        cold.push((landfall(&scenario("one", NODES, SETS, None)).seconds, floor_cold));
        let run = landfall(&many);
        warm.push((run.each[1..=FURTHER].iter().sum::<f64>() / FURTHER as f64, floor_warm));
        peak_kilobytes = peak_kilobytes.max(run.note.parse().unwrap());
    }
    println!("| Work | Landfall | Bare control plane | Ratio |\n|---|---|---|---|");
    for (work, pairs) in
        [("One scenario from cold, as a whole process", cold), ("Each further scenario, with its reset", warm)]
    {
        let (own, bare) = (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)));
        println!("| {work} | {own:.3} s | {bare:.3} s | {:.2} |", own / bare);
    }
    let (model, direct) = compare_operator();
    println!(
        "\nA `gpuOperator` scenario: {model:.3} s; applying its DaemonSets: {direct:.3} s; ratio {:.2}",
        model / direct
    );
    println!("\nLandfall's own peak memory: {} MB", peak_kilobytes / 1000);
}
