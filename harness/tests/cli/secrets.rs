//! Tests that no secret reaches the terminal or a report, and that redaction leaves both readable.
//!
//! Most of the secret values in these tests contain `hunter2`.

use serde_json::{Value, json};

use crate::project::{
    APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, Run, apply_step, script_step,
};

/// A step that applies an admission policy which denies every pod, and which quotes the value of
/// the pod's first environment variable in its message.
const APPLY_QUOTING_POLICY: &str = "{apply: {objects: [
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, \
         metadata: {name: p},
         spec: {matchConstraints: {resourceRules: [{apiGroups: [\"\"], apiVersions: [v1], \
                                                    operations: [CREATE], resources: [pods]}]},
                validations: [{expression: \"false\", messageExpression: \
                               \"'bad key ' + object.spec.containers[0].env[0].value\"}]}},
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, \
         metadata: {name: p},
         spec: {policyName: p, validationActions: [Deny]}}]}}";

/// Asserts that none of `secrets` is in the run's output or in any file under `reports`.
fn assert_not_leaked(project: &Project, run: &Run, secrets: &[&str]) {
    let assert_absent = |place: &str, text: &str| {
        for secret in secrets {
            assert!(!text.contains(secret), "{secret} is in {place}:\n{text}");
        }
    };
    for (path, text) in project.read_files("reports") {
        assert_absent(&path.to_string_lossy(), &text);
    }
    assert_absent("the terminal", &run.output);
}

/// Returns the pod `p`, whose environment variable `KEY` has the given value.
fn pod_with_env(value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": {
            "containers": [{"name": "c", "image": "i", "env": [{"name": "KEY", "value": value}]}],
        },
    })
}

fn secret_with_data(string_data: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "s"},
        "stringData": string_data,
    })
}

/// Writes a dump of the node `a` and the given objects to `dump.json`.
fn write_dump(project: &Project, objects: &[Value]) {
    let mut items = vec![json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}})];
    items.extend_from_slice(objects);
    let dump = json!({"kind": "List", "items": items});
    project.write("dump.json", &dump.to_string());
}

#[test]
fn what_a_script_prints_is_redacted() {
    let project = Project::new();

    let secret = secret_with_data(&json!({"key": "applied-hunter2"}));
    let apply_secrets = apply_step(&json!([secret, pod_with_env("env-hunter2")]));
    let print_secrets = script_step(
        "kubectl create secret generic t --from-literal k=made-hunter2; \
         echo made-hunter2 applied-hunter2; \
         kubectl config view --raw -o 'jsonpath={..token}' | tee ../token; \
         kubectl describe pod p; exit 1",
    );
    project.add_scenario(
        "leaky",
        "",
        &[&apply_secrets, &print_secrets, PASSING_CHECK],
    );

    // This Secret's value is printed with a JSON escape, after the Secret has been deleted.
    let create =
        script_step("kubectl create secret generic brief --from-literal 'k=brief&hunter2'");
    let delete_and_print =
        script_step(r"kubectl delete secret brief; printf %s 'brief\u0026hunter2'; exit 1");
    project.add_scenario("deleted", "", &[&create, &delete_and_print, PASSING_CHECK]);

    let phrases = [
        "ScriptFailed",
        "[redacted] [redacted]\n  [redacted]",
        "KEY:  [redacted]",
    ];
    let run = project.run("run").assert_exit(1, &phrases);
    assert_not_leaked(&project, &run, &["hunter2", &project.read("token")]);
}

/// Adds five scenarios, each of which fails with a message that quotes an environment value.
fn add_scenarios_that_quote_env_values(project: &Project) {
    let apply_pod = |value: &str| apply_step(&pod_with_env(value));
    let install_chart =
        |key: &str| json!({"helm": {"chart": "chart", "values": {"key": key}}}).to_string();
    project.write(
        "scenarios/chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    let template = pod_with_env("{{ .Values.key }}");
    project.write("scenarios/chart/templates/pod.yaml", &template.to_string());

    // The API server refuses to change a pod's environment, and its message shows the difference.
    project.add_scenario(
        "apply",
        "",
        &[&apply_pod("old-hunter2"), &apply_pod("#7q"), PASSING_CHECK],
    );

    let long_value = format!("{} hunter2 tail", "some words ".repeat(30));
    let changed_pod = pod_with_env(&long_value.replace("tail", "hunter2"));
    project.write("scenarios/changed.json", &changed_pod.to_string());
    let apply_change = "{run: kubectl apply -f changed.json}";
    project.add_scenario(
        "script",
        "",
        &[&apply_pod(&long_value), apply_change, PASSING_CHECK],
    );

    let install = install_chart("old-hunter2");
    let upgrade = install_chart("new-hunter2");
    project.add_scenario("upgrade", "", &[&install, &upgrade, PASSING_CHECK]);

    // A failed assertion shows the value that it wanted and the value that it found.
    let comparison = json!({"(spec.containers[0].env[0].value == 'other')": true});
    let projection = json!({"(values(spec.containers[0].env[0]))": ["KEY"]});
    let mismatches = json!({
        "expect": [
            {"match": pod_with_env("wanted-hunter2")},
            {"each": {"workloads": "pod/p", "match": comparison}},
            {"each": {"workloads": "pod/p", "match": projection}},
        ],
    });
    project.add_scenario("trees", "", &[&apply_pod("#7q"), &mismatches.to_string()]);

    // The policy quotes a value that the cluster never stores.
    let denied_install = install_chart("never-stored-hunter2");
    project.add_scenario(
        "policy",
        "",
        &[APPLY_QUOTING_POLICY, &denied_install, PASSING_CHECK],
    );
}

/// Runs Landfall, and asserts that every scenario fails without showing an environment value.
fn run_without_leaking_env_values(project: &Project, arguments: &str) -> Run {
    let run = project
        .run(arguments)
        .assert_exit(1, &["pod updates may not change"]);
    for outcome in project.outcomes() {
        assert_eq!(outcome, "failed", "{}", run.output);
    }
    assert_not_leaked(project, &run, &["hunter2", "#7q", "some words"]);
    run
}

#[test]
fn no_environment_value_comes_back_in_a_refusal_or_a_mismatch() {
    let project = Project::new();
    add_scenarios_that_quote_env_values(&project);

    let phrases = [
        "bad key [redacted]",
        "env[0].value is [redacted], not [redacted]",
        "it found [redacted]",
    ];
    run_without_leaking_env_values(&project, "run --kubernetes 1.34").assert_exit(1, &phrases);

    // Kubernetes 1.29 quotes objects in a different notation.
    run_without_leaking_env_values(
        &project,
        "run --kubernetes 1.29 --filter apply --filter script --filter upgrade",
    );
}

#[test]
fn check_redacts_what_it_finds_in_a_dump() {
    let project = Project::new();
    let mut pod = pod_with_env("env-hunter2");
    pod["spec"]["containers"][0]["args"] = json!(["--key=env-hunter2"]);
    write_dump(&project, &[pod]);

    let expected_pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": {"containers": [{"args": ["--safe"]}]},
    });
    let scenario = json!({
        "apiVersion": "landfall/v1",
        "kind": "Scenario",
        "name": "c",
        "steps": [{"expect": {"match": expected_pod}}],
    });
    project.write("check.yaml", &scenario.to_string());

    let run = project
        .run("check check.yaml --from dump.json")
        .assert_exit(1, &["--key=[redacted]"]);
    assert_not_leaked(&project, &run, &["hunter2"]);
}

#[test]
fn a_refusal_in_a_dump_is_shown_without_the_value_that_it_quotes() {
    let project = Project::new();
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "e"},
        "involvedObject": {"uid": "u"},
        "reason": "FailedCreate",
        "message": "denied request: bad key env-hunter2",
    });
    let daemon_set = json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "agent", "namespace": "default", "uid": "u"},
        "spec": {"template": pod_with_env("env-hunter2")},
        "status": {"desiredNumberScheduled": 1},
    });
    write_dump(&project, &[event, daemon_set, pod_with_env("")]);
    project.write(
        "check.yaml",
        &format!("{{apiVersion: landfall/v1, kind: Scenario, name: c, steps: [{PASSING_CHECK}]}}"),
    );

    for (command, code) in [("explain ds/agent", 0), ("check check.yaml", 1)] {
        let run = project
            .run(&format!("{command} --from dump.json"))
            .assert_exit(code, &["bad key [redacted]"]);
        assert_not_leaked(&project, &run, &["hunter2"]);
    }
}

#[test]
fn a_secret_of_common_words_garbles_neither_findings_nor_evidence() {
    let project = Project::new();
    let common_words = json!({
        "a": "dedicated",
        "b": "false",
        "c": "tolerate",
        "d": "agent",
        "e": "default",
    });
    let apply_secret = apply_step(&secret_with_data(&common_words));
    project.add_scenario("fails", "", &[&apply_secret, APPLY_AGENT, FAILING_CHECK]);

    let cause =
        "default/daemonset/agent: no pod on b: it does not tolerate dedicated=ml:NoSchedule";
    project.run("run").assert_exit(1, &[cause]);

    let evidence_file = "reports/latest/evidence/1-fails/objects.json";
    let evidence = project.read(evidence_file);
    assert!(!evidence.contains("redacted"), "{evidence}");
    project
        .run(&format!("explain ds/agent --from {evidence_file}"))
        .assert_exit(0, &["dedicated=ml:NoSchedule"]);
}
