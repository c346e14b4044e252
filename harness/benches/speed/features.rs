//! Times the GPU Operator model and Chainsaw's `assert`, each against the plain way to get the same
//! result.

use serde_json::{Map, Value, json};

use crate::landfall::{NODE_COUNT, Run};
use crate::table::{median, print_row};

/// The operands for which the operator model puts a `nvidia.com/gpu.deploy.*` label on a GPU node.
const OPERANDS: [&str; 7] = [
    "driver",
    "container-toolkit",
    "device-plugin",
    "gpu-feature-discovery",
    "dcgm",
    "dcgm-exporter",
    "operator-validator",
];
/// How many scenarios are timed with the operator model, and how many without it.
const OPERATOR_SCENARIOS: usize = 20;
/// How many times the `assert` and the `kubectl get` each run.
const ASSERT_REPEATS: usize = 50;

/// Returns a YAML document with a scenario that runs `install_step` and expects the operands on the
/// nodes that they select. If there is a `script`, it runs last.
///
/// The nodes start with a `nvidia.com/gpu.deploy.*` label for each of `labelled_operands`.
fn operand_scenario(
    name: &str,
    labelled_operands: &[&str],
    install_step: &Value,
    script: Option<&str>,
) -> String {
    let mut labels = Map::new();
    for operand in labelled_operands {
        labels.insert(format!("nvidia.com/gpu.deploy.{operand}"), json!("true"));
    }
    let nvidia_pci_label = "feature.node.kubernetes.io/pci-10de.present";
    labels.insert(nvidia_pci_label.to_owned(), json!("true"));

    let mut steps = vec![
        install_step.clone(),
        json!({"expect": {"scheduled": {"workloads": "operands", "nodes": "selected"}}}),
    ];
    if let Some(script) = script {
        steps.push(json!({"run": script}));
    }

    let scenario = json!({
        "apiVersion": "landfall/v1",
        "kind": "Scenario",
        "name": name,
        "cluster": {"nodes": {"name": "pool", "count": NODE_COUNT, "gpus": 1, "labels": labels}},
        "steps": steps,
    });
    format!("---\n{scenario}\n")
}

/// Times a scenario that uses the operator model. The baseline applies the model's DaemonSets, and
/// the objects that they need, to nodes that already have the model's labels.
pub fn measure_operator() {
    let model_step = json!({"gpuOperator": {"version": "v26.3.3", "clusterPolicy": {}}});

    // A first run saves the objects that the model creates, for the baseline to apply.
    let folder = tempfile::tempdir().unwrap();
    let dump = folder.path().join("operands.yaml");
    let save_operands = format!(
        "kubectl get -n gpu-operator ds,runtimeclass,sa --field-selector metadata.name!=default \
         -o yaml > '{}'",
        dump.display()
    );
    Run::from_scenarios(&operand_scenario(
        "dump",
        &[],
        &model_step,
        Some(&save_operands),
    ));
    let apply_step = json!({"apply": {"files": dump, "namespace": "gpu-operator"}});

    // The two kinds of scenario alternate within one run.
    let mut scenarios = String::new();
    for index in 0..OPERATOR_SCENARIOS {
        scenarios += &operand_scenario(&format!("model{index}"), &[], &model_step, None);
        scenarios += &operand_scenario(&format!("apply{index}"), &OPERANDS, &apply_step, None);
    }
    let run = Run::from_scenarios(&scenarios);

    let model_seconds = median(run.scenario_seconds().step_by(2));
    let apply_seconds = median(run.scenario_seconds().skip(1).step_by(2));
    print_row(
        "A `gpuOperator` scenario",
        model_seconds,
        "applying its DaemonSets",
        apply_seconds,
        "s",
    );
}

/// Returns a step that reads the node with `kubectl get`, `times` times over.
fn kubectl_get_step(times: usize) -> Value {
    json!({"run": "kubectl get node n -o json >/dev/null;".repeat(times)})
}

/// Times a Chainsaw `assert` on a node, against reading the same node with `kubectl get`.
pub fn measure_assert() {
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n"},
        "status": {"capacity": {"pods": "110"}},
    });
    let assertions = vec![json!({"assert": {"resource": node}}); ASSERT_REPEATS];
    let test = json!({
        "apiVersion": "chainsaw.kyverno.io/v1alpha1",
        "kind": "Test",
        "metadata": {"name": "t"},
        "spec": {"steps": [{"try": assertions}]},
    });
    let scenario = json!({
        "apiVersion": "landfall/v1",
        "kind": "Scenario",
        "name": "s",
        "cluster": {"nodes": {"name": "n"}},
        "steps": [
            // The first step is a warm-up, and is left out of the figures.
            kubectl_get_step(1),
            {"chainsaw": "t.yaml"},
            kubectl_get_step(ASSERT_REPEATS),
        ],
    });

    let run = Run::from_files(
        &[
            ("s.yaml", &scenario.to_string()),
            ("t.yaml", &test.to_string()),
        ],
        &["s.yaml"],
    );
    let timeline = &run.results[0]["timeline"];
    let mean_millis = |step: usize| {
        let seconds = timeline[step]["seconds"].as_f64().unwrap();
        seconds * 1000.0 / ASSERT_REPEATS as f64
    };
    print_row(
        "A passing Chainsaw `assert`",
        mean_millis(1),
        "`kubectl get`",
        mean_millis(2),
        "ms",
    );
}
