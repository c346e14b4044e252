//! The operator model and Chainsaw's `assert`, each beside the plain way to the same end.

use serde_json::{Value, json};

use crate::landfall::Run;
use crate::{NODES, median, row};

/// The operator model, beside applying the DaemonSets that it makes, with what they need, to nodes that have its labels.
pub fn operator() {
    let kept = tempfile::tempdir().unwrap();
    let dump = kept.path().join("operands.yaml");
    let scenario = |name: &str, deploy: &[&str], step: Value, script: &str| {
        let deploy = deploy
            .iter()
            .map(|operand| format!("nvidia.com/gpu.deploy.{operand}"));
        let labels: Value = deploy
            .chain(["feature.node.kubernetes.io/pci-10de.present".into()])
            .map(|key| (key, "true"))
            .collect();
        let expect =
            json!({"expect": {"scheduled": {"workloads": "operands", "nodes": "selected"}}});
        let steps: Value = [step, expect]
            .into_iter()
            .chain((!script.is_empty()).then(|| json!({"run": script})))
            .collect();
        let cluster =
            json!({"nodes": {"name": "pool", "count": NODES, "gpus": 1, "labels": labels}});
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
    Run::of(&scenario("dump", &[], model.clone(), &script));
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
    let run = Run::of(&(0..20).map(pair).collect::<String>());
    let [model, direct] = [0, 1].map(|first| median(run.each().skip(first).step_by(2)));
    row(
        "A `gpuOperator` scenario",
        model,
        "applying its DaemonSets",
        direct,
        "s",
    );
}

pub fn assertion() {
    const TIMES: usize = 50;
    let tree = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": {"capacity": {"pods": "110"}}});
    let test = json!({
        "apiVersion": "chainsaw.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": "t"},
        "spec": {"steps": [{"try": vec![json!({"assert": {"resource": tree}}); TIMES]}]},
    });
    let get = |times: usize| json!({"run": "kubectl get node n -o json >/dev/null;".repeat(times)});
    let steps = json!([get(1), {"chainsaw": "t.yaml"}, get(TIMES)]);
    let scenario = json!({"apiVersion": "landfall/v1", "kind": "Scenario", "name": "s", "cluster": {"nodes": {"name": "n"}}, "steps": steps});
    let run = Run::with(
        &[
            ("s.yaml", &scenario.to_string()),
            ("t.yaml", &test.to_string()),
        ],
        &["s.yaml"],
    );
    let [own, kubectl] = [1, 2].map(|step| {
        run.results[0]["timeline"][step]["seconds"]
            .as_f64()
            .unwrap()
            * 1000.0
            / TIMES as f64
    });
    row(
        "A passing Chainsaw `assert`",
        own,
        "`kubectl get`",
        kubectl,
        "ms",
    );
}
