//! What a run says.

use serde_json::json;

use crate::project::*;

#[test]
fn a_failure_names_its_cause_everywhere() {
    let project = Project::new();
    let check = r#"{expect: {scheduled: {workloads: ds/agent, nodes: b, remediation: "Ask ]]> \e[2J \uFFFF <first>"}}}"#;
    let unknown_field =
        "{apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, dta: {}}}}";
    project
        .scenario("good", "", &[APPLY, unknown_field, HOLDS])
        .scenario("'<bad> & \"so\"'", "", &[APPLY, check])
        .scenario("later", "", &[APPLY, HOLDS]);
    let run = project.run("run --fail-fast").expect(
        1,
        &[
            "unknown field \"dta\"",
            "no pod on b: it does not tolerate dedicated=ml:NoSchedule",
            "tolerations: [{key: dedicated, operator: Exists, effect: NoSchedule}]",
            "          a       b\n  agent   ● 1/1   ✗ taint",
            r"Ask ]]> \u{1b}[2J",
        ],
    );
    assert_eq!(run.said.matches("Started a cluster").count(), 1);
    assert_eq!(project.outcomes(), ["passed", "failed", "skipped"]);

    let failed = &project.results()[1];
    let finding =
        ["check", "reason", "workload", "node"].map(|field| failed["findings"][0][field].clone());
    assert_eq!(
        finding,
        [
            "scheduled",
            "UntoleratedTaint",
            "default/daemonset/agent",
            "b"
        ]
    );
    assert_eq!(
        failed["placements"],
        json!({"default/daemonset/agent": ["a"]})
    );
    assert_eq!(
        (&failed["nodes"]["b"]["taints"], &failed["simulated"]),
        (&json!(["dedicated=ml:NoSchedule"]), &json!(["kubelets"]))
    );
    let evidence = format!("reports/latest/{}", failed["evidence"].as_str().unwrap());
    assert!(
        project
            .read(&format!("{evidence}/objects.json"))
            .contains("\"kind\": \"DaemonSet\"")
    );
    assert!(
        project
            .read(&format!("{evidence}/events.json"))
            .contains("SuccessfulCreate")
    );
    assert!(
        project
            .path(&format!("{evidence}/kube-scheduler.log"))
            .exists()
    );

    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../reports/report.schema.json")).unwrap();
    for (object, name) in [
        (failed, "result"),
        (&failed["findings"][0], "finding"),
        (&failed["nodes"]["b"], "node"),
        (&failed["timeline"][1], "lap"),
    ] {
        let fields = |object: &serde_json::Value| {
            object
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(
            fields(object),
            fields(&schema["$defs"][name]["properties"]),
            "the schema's {name} is out of date"
        );
    }
    project.assert_nothing_is_left();
    project.run("run --filter nothing").expect(4, &[]);
    assert!(!project.path(&evidence).exists());
}

#[test]
fn github_gets_an_annotation_on_the_failing_line_and_no_command_from_a_user() {
    let project = Project::new();
    let script = r#"{run: 'echo "::warning::50%"; echo "a ##[warning]b"; exit 1'}"#;
    project
        .scenario("'a, b'", "", &[APPLY, FAILS])
        .scenario("loud", "", &[script, HOLDS]);
    let commands = |arguments: &str, code| {
        let mut command = project.command(arguments);
        command
            .current_dir(project.path("scenarios"))
            .env("GITHUB_ACTIONS", "true")
            .env("GITHUB_WORKSPACE", project.path("."));
        let said = Run::of(command).expect(code, &[]).said;
        said.lines()
            .filter(|line| line.trim().starts_with("::") || line.contains("##["))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let [first, second] = &commands("run all.yaml", 1)[..] else {
        panic!("not two annotations")
    };
    assert!(
        first.starts_with("::error file=scenarios/all.yaml,line=7,title=a%2C b%3A scheduled"),
        "{first}"
    );
    assert!(
        first.contains("::UntoleratedTaint: ") && second.contains("::warning::50%25%0A"),
        "{first}\n{second}"
    );
    project.scenario("typo", "", &["{aply: {}}", HOLDS]);
    assert!(
        commands("lint all.yaml", 2)[0]
            .starts_with("::error file=scenarios/all.yaml,line=21,title=Bad input::")
    );
}

#[test]
fn jobs_report_in_order_and_keep_leaves_the_cluster_that_failed() {
    let project = Project::new();
    project
        .scenario("first", "", &[APPLY, FAILS])
        .scenario("second", "", &[APPLY, HOLDS])
        .scenario("third", "", &[APPLY, HOLDS]);
    let run = project
        .run("run --keep --jobs 2")
        .expect(1, &["The cluster of first is still running"]);
    assert_eq!(project.outcomes(), ["failed", "passed", "passed"]);
    let command = |label: &str| {
        run.said
            .lines()
            .find_map(|line| line.trim().strip_prefix(label))
            .unwrap()
    };
    let paste = |command: &str| {
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", command])
            .env("KUBECACHEDIR", project.path("cache"));
        Run::of(shell)
    };
    paste(command("Look:")).expect(0, &["agent-"]);
    // The API server tells Landfall of this write, and must not wait for one that has ended.
    let (kubectl, _) = command("Look:").split_once(" get pods").unwrap();
    paste(&format!(
        "{kubectl} label apiservice v1.apps seen=yes --request-timeout 30s"
    ))
    .expect(0, &["labeled"]);
    paste(command("Stop:")).expect(0, &[]);
    project.assert_nothing_is_left();
}

#[test]
fn output_that_cant_be_written_is_no_success() {
    let project = Project::new();
    project.scenario("one", "", &[APPLY, HOLDS]);
    let node = json!({"kind": "Node", "metadata": {"name": "a"}});
    project.write(
        "dump.json",
        &json!({"kind": "List", "items": [node, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}]})
            .to_string(),
    );
    for arguments in [
        "schema",
        "list",
        "completions bash",
        "--help",
        "explain --from dump.json -o json",
        "run",
    ] {
        project
            .run_after("", "exec >/dev/full", arguments)
            .expect(3, &["the output could not be written: No space"]);
    }
    assert_eq!(project.outcomes(), ["passed"]);
    project
        .scenario("two", "", &[APPLY, FAILS])
        .run_after("", "exec >/dev/full", "run")
        .expect(3, &[]);
    // A reader that has gone wanted no more.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(
        project
            .command("schema")
            .stdout(writer)
            .status()
            .unwrap()
            .success()
    );
}
