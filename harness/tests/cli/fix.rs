//! Tests that a finding names the Helm value that decides it, and `--fix`.

use serde_json::{Value, json};

use crate::project::{Project, REPOSITORY_ROOT};

const TRY: &str = "try chart --cluster scenarios/cluster.yaml -f values.yaml";

fn read_fix(project: &Project) -> Value {
    serde_saphyr::from_str(&project.read("fix.yaml")).unwrap()
}

fn toleration(key: &str, value: &str) -> Value {
    json!({"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"})
}

#[test]
fn one_dropped_toleration_is_read_once_and_cured() {
    let project = Project::new();
    let kept = json!({"key": "kept", "operator": "Exists"});
    project.write(
        "values.yaml",
        &format!("daemonsets:\n  tolerations: [{kept}]\n"),
    );
    let arguments = format!(
        "try {REPOSITORY_ROOT}/manifests/charts/gpu-operator --profile aks -f values.yaml --fix fix.yaml"
    );
    let phrases = [
        "daemonsets.tolerations (release gpu-operator, values.yaml:2)",
        "The fix is proven",
    ];
    let run = project.run(&arguments).assert_exit(1, &phrases);

    assert_eq!(
        run.output.matches("UntoleratedTaint").count(),
        1,
        "{}",
        run.output
    );
    let findings = project.results()[0]["findings"].take();
    assert!(findings.as_array().unwrap().len() > 5, "{findings}");
    assert_eq!(
        read_fix(&project),
        json!({"daemonsets": {"tolerations": [kept, toleration("sku", "gpu")]}})
    );
}

#[test]
fn the_value_is_found_by_what_it_does_and_no_cure_reaches_the_control_plane() {
    let project = Project::new();
    project.add_plugin_chart();
    project.edit_plugin_template(".Values.tolerations", ".Values.pods.allowed");
    project.write(
        "chart/values.yaml",
        &(project.read("chart/values.yaml") + "pods: {allowed: []}"),
    );
    project.write("values.yaml", "");

    let cluster = project.read("scenarios/cluster.yaml");
    let control_plane =
        "  - {name: c, role: control-plane, taints: [\"dedicated=ml:NoSchedule\"]}\n";
    project.write(
        "scenarios/cluster.yaml",
        &format!("{cluster}{control_plane}"),
    );
    let phrases = [
        "pods.allowed (release plugin",
        "puts gpu-operator/daemonset/plugin on the control plane",
        "no fix was written",
    ];
    project
        .run(&format!("{TRY} --fix fix.yaml"))
        .assert_exit(1, &phrases);
    assert!(!project.path("fix.yaml").exists());
}

#[test]
#[ignore = "slow"]
fn a_fix_that_leaves_a_failure_is_not_called_proven() {
    let project = Project::new();
    project.add_plugin_chart();
    let checks =
        "{expect: [{scheduled: {workloads: ds/plugin, nodes: all}}, {valuesConsumed: {}}]}";
    project.add_scenario(
        "own",
        "",
        &["{helm: {chart: ../chart, values: {typo: 1}}}", checks],
    );
    let run = project
        .run("run --fix fix.yaml")
        .assert_exit(1, &["The fix is incomplete", "DroppedValue"]);
    assert!(!run.output.contains("proven"), "{}", run.output);
    assert_eq!(
        read_fix(&project),
        json!({"tolerations": [toleration("dedicated", "ml")]})
    );
}

#[test]
fn the_users_own_values_are_not_overwritten() {
    let project = Project::new();
    project.add_plugin_chart();
    project.write("values.yaml", "replicas: 2");
    project
        .run(&format!("{TRY} --fix values.yaml"))
        .assert_exit(2, &["would overwrite values.yaml"]);
    assert_eq!(project.read("values.yaml"), "replicas: 2");
}

#[test]
#[ignore = "slow"]
fn tolerations_that_are_no_list_get_no_fix() {
    let project = Project::new();
    project.add_plugin_chart();
    project.edit_plugin_template(".Values.tolerations", "(values .Values.byName)");
    project.write("values.yaml", "byName: {a: {key: kept, operator: Exists}}");
    project
        .run(&format!("{TRY} --fix fix.yaml"))
        .assert_exit(1, &["no fix was written"]);
}
