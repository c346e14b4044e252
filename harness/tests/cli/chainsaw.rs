//! Chainsaw Tests, by themselves and in a scenario's step.

use crate::project::*;

const HEADER: &str = "apiVersion: chainsaw.kyverno.io/v1alpha1\nkind: Test\n";
const MAP: &str = "apiVersion: v1, kind: ConfigMap, metadata: {name: m}";

fn test(project: &Project, name: &str, spec: &str) {
    let spec = spec.replace("MAP", MAP);
    let text = format!(
        "{HEADER}metadata: {{name: {name}}}\nspec:\n  timeouts: {{assert: 1s, error: 1s, exec: 60s}}\n  {spec}\n"
    );
    project.write(&format!("scenarios/{name}/chainsaw-test.yaml"), &text);
}

#[test]
fn operations_pass_and_fail_for_their_own_reasons() {
    let project = Project::new();
    let create = "{create: {resource: {MAP, data: {a: one}}}}";
    let denied = "expect: [{check: {($error != null): true}}]";
    let tests = [
        (
            "a-writes",
            "",
            format!(
                "{create}, {{patch: {{resource: {{MAP, data: {{b: ($values.b)}}}}}}}},
    {{assert: {{resource: {{MAP, data: {{a: one, b: given}}}}}}}}, {{update: {{resource: {{MAP, data: {{c: x}}}}}}}},
    {{error: {{resource: {{MAP, data: {{a: one}}}}}}}}, {{delete: {{ref: {{apiVersion: v1, kind: ConfigMap, name: m}}}}}},
    {{error: {{resource: {{MAP}}}}}}"
            ),
        ),
        (
            "b-outputs",
            "",
            "{script: {content: 'printf $NAMESPACE', outputs: [{name: said, value: ($stdout)}]}},
    {assert: {resource: {($said == $namespace): true}}}"
                .into(),
        ),
        (
            "c-waits",
            "",
            "{script: {content: '(sleep 0.3; kubectl create cm m -n $NAMESPACE) >/dev/null 2>&1 &'}},
    {assert: {timeout: 2m, resource: {MAP}}}"
                .into(),
        ),
        ("d-differs", "Mismatch", format!("{create}, {{assert: {{resource: {{MAP, data: {{a: two}}}}}}}}")),
        ("e-is-there", "Mismatch", format!("{create}, {{error: {{resource: {{MAP}}}}}}")),
        ("f-twice", "ApplyRejected", format!("{create}, {create}")),
        ("g-unknown-field", "ApplyRejected", "{apply: {timeout: 1s, resource: {MAP, dta: {}}}}".into()),
        ("h-script", "ScriptFailed", "{command: {entrypoint: 'false'}}".into()),
        ("i-check", "Mismatch", "{script: {content: echo a, check: {($stdout): b}}}".into()),
        ("j-no-such-kind", "Mismatch", "{assert: {timeout: 1h, resource: {apiVersion: a.io/v1, kind: Absent}}}".into()),
        ("k-not-denied", "Mismatch", format!("{{create: {{resource: {{MAP}}, {denied}}}}}")),
        ("l-nothing-to-deny", "ApplyRejected", format!("{{patch: {{timeout: 1s, resource: {{MAP}}, {denied}}}}}")),
        ("m-denied", "", format!("{{create: {{resource: {{MAP, data: {{'a b': c}}}}, {denied}}}}}")),
        ("n-no-name", "ApplyRejected", "{delete: {ref: {apiVersion: v1, kind: ConfigMap, name: ($values.no)}}}".into()),
        ("o-no-label", "ApplyRejected", "{delete: {ref: {apiVersion: v1, kind: ConfigMap, labels: {a: true}}}}".into()),
        ("p-no-pod", "ScriptFailed", "{podLogs: {name: absent}}".into()),
        (
            "q-stand-in",
            "",
            "{apply: {resource: {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}}},
    {wait: {apiVersion: v1, kind: Pod, name: p, for: {condition: {name: Ready}}}}, {podLogs: {name: p}}".into(),
        ),
        ("r-never-ran", "ScriptFailed", "{command: {entrypoint: absent, check: {($stdout): ''}}}".into()),
        (
            "s-secret",
            "Mismatch",
            r#"{script: {content: 'kubectl -n $NAMESPACE create secret generic s --from-literal k=hunter2; echo hunter2'}},
    {delete: {ref: {apiVersion: v1, kind: Secret, name: s}}}, {assert: {resource: {('a'): b}}}"#.into(),
        ),
    ];
    tests
        .iter()
        .for_each(|(name, _, tries)| test(&project, name, &format!("steps: [{{try: [{tries}]}}]")));
    project
        .run("run --set b=given")
        .expect(1, &["d-differs/chainsaw-test.yaml:6", "data.a"]);
    assert!(
        project
            .read("reports/latest/evidence/19-s-secret/chainsaw-1.log")
            .contains("[redacted]")
    );
    for ((name, reason, _), result) in tests.iter().zip(project.results()) {
        let outcome = if reason.is_empty() {
            "passed"
        } else {
            "failed"
        };
        let found = result["findings"][0]["reason"].as_str().unwrap_or_default();
        assert_eq!(
            (*name, outcome, *reason),
            (*name, result["outcome"].as_str().unwrap(), found)
        );
    }
}

#[test]
fn steps_unwind_in_order_and_a_failed_finally_or_cleanup_fails_the_case() {
    let project = Project::new();
    let note = |word: &str, status: u8| {
        format!("[{{script: {{content: 'echo {word} >> ../../order; exit {status}'}}}}]")
    };
    let step = |name: &str, [tried, finally, cleanup]: [u8; 3]| {
        let [tried, catch, finally, cleanup] = [
            ("try", tried),
            ("catch", 0),
            ("finally", finally),
            ("cleanup", cleanup),
        ]
        .map(|(part, status)| note(&format!("{part}{name}"), status));
        format!("{{try: {tried}, catch: {catch}, finally: {finally}, cleanup: {cleanup}}}")
    };
    test(
        &project,
        "a",
        &format!(
            "steps: [{}, {}, {}]",
            step("1", [0; 3]),
            step("2", [1, 0, 0]),
            step("3", [0; 3])
        ),
    );
    test(
        &project,
        "b",
        &format!("steps: [{}, {}]", step("4", [0, 1, 0]), step("5", [0; 3])),
    );
    test(
        &project,
        "c",
        &format!("skipDelete: true\n  steps: [{}]", step("6", [0, 0, 1])),
    );
    let goes_on = step("7", [1, 0, 0]).replacen("{script", "{continueOnError: true, script", 1);
    test(
        &project,
        "d",
        &format!("steps: [{goes_on}, {}]", step("8", [0; 3])),
    );
    project
        .run("run --jobs 1")
        .expect(1, &["step 1, finally", "step 1, cleanup"]);
    assert_eq!(project.outcomes(), ["failed"; 4]);
    let order = "try1 finally1 try2 catch2 finally2 cleanup2 cleanup1 try4 finally4 try5 finally5 cleanup5 cleanup4 \
                 try6 finally6 cleanup6 try7 catch7 finally7 try8 finally8 cleanup8 cleanup7 ";
    assert_eq!(project.read("order").replace('\n', " "), order);
}

#[test]
fn a_step_runs_tests_on_its_scenarios_cluster_and_says_why_a_workload_is_short() {
    let project = Project::new();
    let tree = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: default}, status: {numberReady: 1}}";
    test(
        &project,
        "health",
        &format!("steps: [{{try: [{{assert: {{timeout: 1h, resource: {tree}}}}}]}}]"),
    );
    let closed = "{node: {nodes: a, taint: 'busy:NoSchedule'}}";
    project.scenario("healthy", "", &[APPLY, "{chainsaw: health}"]);
    project.scenario("kept-off", "", &[closed, APPLY, "{chainsaw: health}"]);
    project.run("run").expect(
        1,
        &[
            "status.numberReady",
            "does not tolerate busy:NoSchedule",
            "The wait ended early",
        ],
    );
    assert_eq!(project.outcomes(), ["passed", "failed"]);
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_traps_are_pointed_out() {
    let tree =
        |key: &str| format!("steps: [{{try: [{{assert: {{resource: {{MAP, '{key}': true}}}}}}]}}]");
    let sleep = "steps: [{try: [{sleep: {duration: 0s}}]}]";
    for (spec, code, phrase) in [
        (
            format!("compiler: cel\n  {sleep}"),
            2,
            "CEL is not supported",
        ),
        (
            format!("clusters: {{other: {{kubeconfig: x}}}}\n  {sleep}"),
            2,
            "`clusters` is not supported",
        ),
        (
            format!("concurent: true\n  {sleep}"),
            2,
            "did you mean `concurrent`?",
        ),
        (
            "steps: [{try: [{proxy: {}}]}]".into(),
            2,
            "`proxy` operation is not supported",
        ),
        (
            "steps: [{try: [{apply: {file: 'https://example.com/a'}}]}]".into(),
            2,
            "a URL as `file`",
        ),
        (
            "steps: [{try: [{error: {resource: {metadata: {name: m}}}}]}]".into(),
            2,
            "compared with nothing",
        ),
        (tree("(cel;true)"), 2, "CEL"),
        (tree("(lenght(data))"), 2, "did you mean `length`?"),
        (tree("(count == `0`)"), 0, "never equals a literal"),
        (tree("(immutable == true)"), 0, "bare true or false"),
    ] {
        let project = Project::new();
        test(&project, "one", &spec);
        project
            .run("lint")
            .expect(code, &["one/chainsaw-test.yaml:6", phrase]);
    }
}
