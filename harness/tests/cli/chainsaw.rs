//! Tests how Landfall runs Chainsaw Tests, both on their own and from a scenario's `chainsaw` step.

use crate::project::{APPLY_AGENT, Project, assert_contains, signal_step};

const TEST_HEADER: &str = "apiVersion: chainsaw.kyverno.io/v1alpha1\nkind: Test\n";
/// The fields that identify the ConfigMap `m`. The word `MAP` in a Test's spec stands for them.
const CONFIG_MAP_FIELDS: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: m}";
/// An operation that creates the ConfigMap `m`.
const CREATE: &str = "{create: {resource: {MAP, data: {a: one}}}}";
/// The field by which an operation expects the API server to deny it.
const EXPECT_DENIAL: &str = "expect: [{check: {($error != null): true}}]";

/// Writes a Test to `scenarios/{name}/chainsaw-test.yaml`. `spec` starts on line 6 of that file,
/// and each `MAP` in it is replaced with [`CONFIG_MAP_FIELDS`].
fn write_test(project: &Project, name: &str, spec: &str) {
    let spec = spec.replace("MAP", CONFIG_MAP_FIELDS);
    let test = format!(
        "{TEST_HEADER}metadata: {{name: {name}}}\n\
         spec:\n  timeouts: {{assert: 1s, error: 1s, exec: 60s}}\n  {spec}\n"
    );
    project.write(&format!("scenarios/{name}/chainsaw-test.yaml"), &test);
}

/// A Test with one step, and the result that it must have.
struct OperationCase {
    /// Tests are reported in the order of their names, so each name starts with the next letter.
    name: &'static str,
    /// The items of the step's `try` list, as YAML.
    operations: String,
    outcome: &'static str,
    /// The reason of the first finding. It is empty for a Test that passes.
    reason: &'static str,
}

impl OperationCase {
    fn passing(name: &'static str, operations: &str) -> Self {
        Self {
            name,
            operations: operations.to_owned(),
            outcome: "passed",
            reason: "",
        }
    }

    fn failing(name: &'static str, reason: &'static str, operations: &str) -> Self {
        Self {
            name,
            operations: operations.to_owned(),
            outcome: "failed",
            reason,
        }
    }
}

fn operation_cases() -> Vec<OperationCase> {
    vec![
        OperationCase::passing(
            "a-writes",
            &format!(
                "{CREATE}, {{patch: {{resource: {{MAP, data: {{b: ($values.b)}}}}}}}},
    {{assert: {{resource: {{MAP, data: {{a: one, b: given}}}}}}}}, \
    {{update: {{resource: {{MAP, data: {{c: x}}}}}}}},
    {{error: {{resource: {{MAP, data: {{a: one}}}}}}}}, \
    {{delete: {{ref: {{apiVersion: v1, kind: ConfigMap, name: m}}}}}},
    {{error: {{resource: {{MAP}}}}}}"
            ),
        ),
        OperationCase::passing(
            "b-outputs",
            "{script: {content: 'printf $NAMESPACE', outputs: [{name: said, value: ($stdout)}]}},
    {assert: {resource: {($said == $namespace): true}}}",
        ),
        OperationCase::passing(
            "c-waits",
            "{script: {content: \
                '(sleep 0.3; kubectl create cm m -n $NAMESPACE) >/dev/null 2>&1 &'}},
    {assert: {timeout: 2m, resource: {MAP}}}",
        ),
        OperationCase::failing(
            "d-differs",
            "Mismatch",
            &format!("{CREATE}, {{assert: {{resource: {{MAP, data: {{a: two}}}}}}}}"),
        ),
        OperationCase::failing(
            "e-is-there",
            "Mismatch",
            &format!("{CREATE}, {{error: {{resource: {{MAP}}}}}}"),
        ),
        OperationCase::failing("f-twice", "ApplyRejected", &format!("{CREATE}, {CREATE}")),
        OperationCase::failing(
            "g-unknown-field",
            "ApplyRejected",
            "{apply: {timeout: 1s, resource: {MAP, dta: {}}}}",
        ),
        OperationCase::failing(
            "h-script",
            "ScriptFailed",
            "{command: {entrypoint: 'false'}}",
        ),
        OperationCase::failing(
            "i-check",
            "Mismatch",
            "{script: {content: echo a, check: {($stdout): b}}}",
        ),
        OperationCase::failing(
            "j-no-such-kind",
            "Mismatch",
            "{assert: {timeout: 1h, resource: {apiVersion: a.io/v1, kind: Absent}}}",
        ),
        OperationCase::failing(
            "k-not-denied",
            "Mismatch",
            &format!("{{create: {{resource: {{MAP}}, {EXPECT_DENIAL}}}}}"),
        ),
        OperationCase::failing(
            "l-nothing-to-deny",
            "ApplyRejected",
            &format!("{{patch: {{timeout: 1s, resource: {{MAP}}, {EXPECT_DENIAL}}}}}"),
        ),
        OperationCase::passing(
            "m-denied",
            &format!("{{create: {{resource: {{MAP, data: {{'a b': c}}}}, {EXPECT_DENIAL}}}}}"),
        ),
        OperationCase::failing(
            "n-no-name",
            "ApplyRejected",
            "{delete: {ref: {apiVersion: v1, kind: ConfigMap, name: ($values.no)}}}",
        ),
        OperationCase::failing(
            "o-no-label",
            "ApplyRejected",
            "{delete: {ref: {apiVersion: v1, kind: ConfigMap, labels: {a: true}}}}",
        ),
        OperationCase::failing("p-no-pod", "ScriptFailed", "{podLogs: {name: absent}}"),
        OperationCase::passing(
            "q-stand-in",
            "{apply: {resource: {apiVersion: v1, kind: Pod, metadata: {name: p}, \
                spec: {containers: [{name: c, image: i}]}}}},
    {wait: {apiVersion: v1, kind: Pod, name: p, for: {condition: {name: Ready}}}}, \
    {podLogs: {name: p}}",
        ),
        OperationCase::failing(
            "r-never-ran",
            "ScriptFailed",
            "{command: {entrypoint: absent, check: {($stdout): ''}}}",
        ),
        OperationCase::failing(
            "s-secret",
            "Mismatch",
            "{script: {content: 'kubectl -n $NAMESPACE create secret generic s \
                --from-literal k=hunter2; echo hunter2'}},
    {delete: {ref: {apiVersion: v1, kind: Secret, name: s}}}, {assert: {resource: {('a'): b}}}",
        ),
    ]
}

#[test]
fn operations_pass_and_fail_for_their_own_reasons() {
    let project = Project::new();
    let cases = operation_cases();
    for case in &cases {
        let spec = format!("steps: [{{try: [{}]}}]", case.operations);
        write_test(&project, case.name, &spec);
    }

    project
        .run("run --set b=given")
        .assert_exit(1, &["d-differs/chainsaw-test.yaml:6", "data.a"]);

    let log = project.read("reports/latest/evidence/19-s-secret/chainsaw-1.log");
    assert_contains(&log, "[redacted]");
    for (case, result) in cases.iter().zip(project.results()) {
        let reason = result["findings"][0]["reason"].as_str().unwrap_or_default();
        assert_eq!(result["outcome"], case.outcome, "{}", case.name);
        assert_eq!(reason, case.reason, "{}", case.name);
    }
}

/// Returns a step whose `try`, `catch`, `finally` and `cleanup` each append their own name and
/// `number` to the project's file `order`. The block named by `failing_block` then fails.
fn recording_step(number: u8, failing_block: Option<&str>) -> String {
    let blocks = ["try", "catch", "finally", "cleanup"].map(|block| {
        let status = if failing_block == Some(block) { 1 } else { 0 };
        let script = format!("echo {block}{number} >> ../../order; exit {status}");
        format!("{block}: [{{script: {{content: '{script}'}}}}]")
    });
    format!("{{{}}}", blocks.join(", "))
}

fn steps_field(steps: &[String]) -> String {
    format!("steps: [{}]", steps.join(", "))
}

#[test]
fn steps_unwind_in_order_and_a_failed_finally_or_cleanup_fails_the_case() {
    let project = Project::new();

    // A failed `try` skips the later steps.
    let steps = [
        recording_step(1, None),
        recording_step(2, Some("try")),
        recording_step(3, None),
    ];
    write_test(&project, "a", &steps_field(&steps));

    // A failed `finally` does not skip them.
    let steps = [recording_step(4, Some("finally")), recording_step(5, None)];
    write_test(&project, "b", &steps_field(&steps));

    // `cleanup` runs even with `skipDelete`.
    let steps = [recording_step(6, Some("cleanup"))];
    let spec = format!("skipDelete: true\n  {}", steps_field(&steps));
    write_test(&project, "c", &spec);

    // With `continueOnError`, the later steps run after a failed `try`.
    let continuing_step =
        recording_step(7, Some("try")).replacen("{script", "{continueOnError: true, script", 1);
    let steps = [continuing_step, recording_step(8, None)];
    write_test(&project, "d", &steps_field(&steps));

    project
        .run("run --jobs 1")
        .assert_exit(1, &["step 1, finally", "step 1, cleanup"]);
    assert_eq!(project.outcomes(), ["failed"; 4]);
    let expected_order = "try1 finally1 try2 catch2 finally2 cleanup2 cleanup1 \
        try4 finally4 try5 finally5 cleanup5 cleanup4 \
        try6 finally6 cleanup6 \
        try7 catch7 finally7 try8 finally8 cleanup8 cleanup7 ";
    assert_eq!(project.read("order").replace('\n', " "), expected_order);
}

#[test]
fn a_step_runs_tests_on_its_scenarios_cluster_and_says_why_a_workload_is_short() {
    let project = Project::new();
    let ready_agent = "{apiVersion: apps/v1, kind: DaemonSet, \
        metadata: {name: agent, namespace: default}, status: {numberReady: 1}}";
    let spec = format!("steps: [{{try: [{{assert: {{timeout: 1h, resource: {ready_agent}}}}}]}}]");
    write_test(&project, "health", &spec);

    let run_test = "{chainsaw: health}";
    let taint_node = "{node: {nodes: a, taint: 'busy:NoSchedule'}}";
    project.add_scenario("healthy", "", &[APPLY_AGENT, run_test]);
    project.add_scenario("kept-off", "", &[taint_node, APPLY_AGENT, run_test]);

    let phrases = [
        "status.numberReady",
        "does not tolerate busy:NoSchedule",
        "The wait ended early",
    ];
    project.run("run").assert_exit(1, &phrases);
    assert_eq!(project.outcomes(), ["passed", "failed"]);
}

/// Lints a Test, and asserts that Landfall exits with `code` and says `phrase` about the first line
/// of `spec`.
#[track_caller]
fn assert_lint(spec: &str, code: i32, phrase: &str) {
    let project = Project::new();
    write_test(&project, "one", spec);
    project
        .run("lint")
        .assert_exit(code, &["one/chainsaw-test.yaml:6", phrase]);
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_traps_are_pointed_out() {
    let sleep = "steps: [{try: [{sleep: {duration: 0s}}]}]";
    for (field, phrase) in [
        ("compiler: cel", "CEL is not supported"),
        (
            "clusters: {other: {kubeconfig: x}}",
            "`clusters` is not supported",
        ),
        ("concurent: true", "did you mean `concurrent`?"),
    ] {
        assert_lint(&format!("{field}\n  {sleep}"), 2, phrase);
    }

    let proxy = "steps: [{try: [{proxy: {}}]}]";
    assert_lint(proxy, 2, "`proxy` operation is not supported");
    let apply_url = "steps: [{try: [{apply: {file: 'https://example.com/a'}}]}]";
    assert_lint(apply_url, 2, "a URL as `file`");
    let error_without_kind = "steps: [{try: [{error: {resource: {metadata: {name: m}}}}]}]";
    assert_lint(error_without_kind, 2, "compared with nothing");

    let asserting =
        |key: &str| format!("steps: [{{try: [{{assert: {{resource: {{MAP, '{key}': true}}}}}}]}}]");
    assert_lint(&asserting("(cel;true)"), 2, "CEL");
    assert_lint(&asserting("(lenght(data))"), 2, "did you mean `length`?");

    // These expressions are valid but probably mistakes, so they get only a warning.
    assert_lint(&asserting("(count == `0`)"), 0, "never equals a literal");
    assert_lint(&asserting("(immutable == true)"), 0, "bare true or false");
}

#[test]
fn an_error_operation_has_no_verdict_on_a_cluster_that_does_not_settle() {
    let project = Project::new();
    let absent_pod = "{error: {resource: {apiVersion: v1, kind: Pod}}}";
    project.write(
        "scenarios/absent.txt",
        &format!(
            "{{apiVersion: chainsaw.kyverno.io/v1alpha1, kind: Test, metadata: {{name: t}}, \
             spec: {{namespace: default, steps: [{{try: [{absent_pod}]}}]}}}}"
        ),
    );
    let freeze = signal_step("STOP", "kube-controller-manager");
    let steps = [&freeze, APPLY_AGENT, "{chainsaw: absent.txt}"];
    project.add_scenario("one", "timeout: 3s", &steps);
    project
        .run("run")
        .assert_exit(3, &["the controller manager"]);
}
