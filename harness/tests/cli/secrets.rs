//! No secret reaches the terminal or a report, and what is left of them can still be read.

use serde_json::{Value, json};

use crate::project::*;

fn assert_nowhere(project: &Project, run: &Run, secrets: &[&str]) {
    for (path, text) in project
        .files("reports")
        .into_iter()
        .chain([("the terminal".into(), run.said.clone())])
    {
        for secret in secrets {
            assert!(
                !text.contains(secret),
                "{secret} is in {}:\n{text}",
                path.display()
            );
        }
    }
}

fn pod(value: &str) -> Value {
    let container = json!({"name": "c", "image": "i", "env": [{"name": "KEY", "value": value}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}})
}

fn apply(objects: Value) -> String {
    json!({"apply": {"objects": objects}}).to_string()
}

#[test]
fn what_a_script_prints_is_redacted() {
    let project = Project::new();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "applied-hunter2"}});
    let script = "kubectl create secret generic t --from-literal k=made-hunter2; echo made-hunter2 applied-hunter2; \
                  kubectl config view --raw -o 'jsonpath={..token}' | tee ../token; kubectl describe pod p; exit 1";
    project.scenario(
        "leaky",
        "",
        &[
            &apply(json!([secret, pod("env-hunter2")])),
            &run_step(script),
            HOLDS,
        ],
    );
    let makes = run_step("kubectl create secret generic brief --from-literal 'k=brief&hunter2'");
    let deletes = run_step(r"kubectl delete secret brief; printf %s 'brief\u0026hunter2'; exit 1");
    project.scenario("deleted", "", &[&makes, &deletes, HOLDS]);
    let run = project.run("run").expect(
        1,
        &[
            "ScriptFailed",
            "[redacted] [redacted]\n  [redacted]",
            "KEY:  [redacted]",
        ],
    );
    assert_nowhere(&project, &run, &["hunter2", &project.read("token")]);
}

#[test]
fn no_environment_value_comes_back_in_a_refusal_or_a_mismatch() {
    let project = Project::new();
    let long = format!("{} hunter2 tail", "some words ".repeat(30));
    project.write(
        "scenarios/changed.json",
        &pod(&long.replace("tail", "hunter2")).to_string(),
    );
    project.write(
        "scenarios/chart/Chart.yaml",
        "{apiVersion: v2, name: chart, version: 1.0.0}",
    );
    project.write(
        "scenarios/chart/templates/pod.yaml",
        &pod("{{ .Values.key }}").to_string(),
    );
    let helm = |key: &str| json!({"helm": {"chart": "chart", "values": {"key": key}}}).to_string();
    let policy = r#"{apply: {objects: [
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p},
         spec: {matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]},
                validations: [{expression: "false", messageExpression: "'bad key ' + object.spec.containers[0].env[0].value"}]}},
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p},
         spec: {policyName: p, validationActions: [Deny]}}]}}"#;
    let matches = json!({"expect": [
        {"match": pod("wanted-hunter2")},
        {"each": {"workloads": "pod/p", "match": {"(spec.containers[0].env[0].value == 'other')": true}}},
        {"each": {"workloads": "pod/p", "match": {"(values(spec.containers[0].env[0]))": ["KEY"]}}},
    ]});
    project
        .scenario(
            "apply",
            "",
            &[&apply(pod("old-hunter2")), &apply(pod("#7q")), HOLDS],
        )
        .scenario(
            "script",
            "",
            &[
                &apply(pod(&long)),
                "{run: kubectl apply -f changed.json}",
                HOLDS,
            ],
        )
        .scenario(
            "upgrade",
            "",
            &[&helm("old-hunter2"), &helm("new-hunter2"), HOLDS],
        )
        .scenario("trees", "", &[&apply(pod("#7q")), &matches.to_string()])
        .scenario(
            "policy",
            "",
            &[policy, &helm("never-stored-hunter2"), HOLDS],
        );
    // The two versions quote objects in different notations.
    for version in ["1.34", "1.29"] {
        let filters = if version == "1.29" {
            "--filter apply --filter script --filter upgrade"
        } else {
            ""
        };
        let run = project
            .run(&format!("run --kubernetes {version} {filters}"))
            .expect(1, &["pod updates may not change"]);
        assert!(
            project.outcomes().iter().all(|outcome| outcome == "failed"),
            "{}",
            run.said
        );
        assert_nowhere(&project, &run, &["hunter2", "#7q", "some words"]);
        if filters.is_empty() {
            run.expect(
                1,
                &[
                    "bad key [redacted]",
                    "env[0].value is [redacted], not [redacted]",
                    "it found [redacted]",
                ],
            );
        }
    }
}

#[test]
fn check_redacts_what_it_finds_in_a_dump() {
    let project = Project::new();
    let mut leaky = pod("env-hunter2");
    leaky["spec"]["containers"][0]["args"] = json!(["--key=env-hunter2"]);
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}});
    project.write(
        "dump.json",
        &json!({"kind": "List", "items": [node, leaky]}).to_string(),
    );
    let check = json!({"match": {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"args": ["--safe"]}]}}});
    let scenario = json!({"apiVersion": "landfall/v1", "kind": "Scenario", "name": "c", "steps": [{"expect": check}]});
    project.write("check.yaml", &scenario.to_string());
    let run = project
        .run("check check.yaml --from dump.json")
        .expect(1, &["--key=[redacted]"]);
    assert_nowhere(&project, &run, &["hunter2"]);
}

#[test]
fn a_refusal_in_a_dump_is_shown_without_the_value_that_it_quotes() {
    let project = Project::new();
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}});
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": {"uid": "u"},
        "reason": "FailedCreate", "message": "denied request: bad key env-hunter2",
    });
    let set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "namespace": "default", "uid": "u"},
        "spec": {"template": pod("env-hunter2")}, "status": {"desiredNumberScheduled": 1},
    });
    project.write(
        "dump.json",
        &json!({"kind": "List", "items": [node, event, set, pod("")]}).to_string(),
    );
    project.write(
        "check.yaml",
        &format!("{{apiVersion: landfall/v1, kind: Scenario, name: c, steps: [{HOLDS}]}}"),
    );
    for (command, code) in [("explain ds/agent", 0), ("check check.yaml", 1)] {
        let run = project
            .run(&format!("{command} --from dump.json"))
            .expect(code, &["bad key [redacted]"]);
        assert_nowhere(&project, &run, &["hunter2"]);
    }
}

#[test]
fn a_secret_of_common_words_garbles_neither_findings_nor_evidence() {
    let project = Project::new();
    let words =
        json!({"a": "dedicated", "b": "false", "c": "tolerate", "d": "agent", "e": "default"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": words});
    project.scenario("fails", "", &[&apply(secret), APPLY, FAILS]);
    let cause =
        "default/daemonset/agent: no pod on b: it does not tolerate dedicated=ml:NoSchedule";
    project.run("run").expect(1, &[cause]);
    let evidence = "reports/latest/evidence/1-fails/objects.json";
    assert!(
        !project.read(evidence).contains("redacted"),
        "{}",
        project.read(evidence)
    );
    project
        .run(&format!("explain ds/agent --from {evidence}"))
        .expect(0, &["dedicated=ml:NoSchedule"]);
}
