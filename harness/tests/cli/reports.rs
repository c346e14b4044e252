//! Tests what a run reports: in the terminal, in its report files and in GitHub annotations.

use std::io;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, Run, assert_contains};

/// Asserts that a result in `report.json` describes how a taint kept `agent` off the node `b`.
fn assert_describes_untolerated_taint(result: &Value) {
    let finding = &result["findings"][0];
    assert_eq!(finding["check"], "scheduled");
    assert_eq!(finding["reason"], "UntoleratedTaint");
    assert_eq!(finding["workload"], "default/daemonset/agent");
    assert_eq!(finding["node"], "b");

    assert_eq!(
        result["placements"],
        json!({"default/daemonset/agent": ["a"]})
    );
    assert_eq!(
        result["nodes"]["b"]["taints"],
        json!(["dedicated=ml:NoSchedule"])
    );
    assert_eq!(result["simulated"], json!(["kubelets"]));
}

/// Asserts that the folder `evidence` holds the cluster's objects, its events and a log.
fn assert_evidence_is_saved(project: &Project, evidence: &str) {
    let objects = project.read(&format!("{evidence}/objects.json"));
    assert_contains(&objects, "\"kind\": \"DaemonSet\"");

    let events = project.read(&format!("{evidence}/events.json"));
    assert_contains(&events, "SuccessfulCreate");

    let scheduler_log = project.path(&format!("{evidence}/kube-scheduler.log"));
    assert!(scheduler_log.exists());
}

#[test]
fn a_failure_names_its_cause_everywhere() {
    let project = Project::new();
    // The remediation and the scenario's name hold characters that XML or a terminal would act on.
    let check = concat!(
        "{expect: {scheduled: {workloads: ds/agent, nodes: b, ",
        r#"remediation: "Ask ]]> \e[2J \uFFFF <first>"}}}"#
    );
    let unknown_field =
        "{apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, dta: {}}}}";
    project.add_scenario("good", "", &[APPLY_AGENT, unknown_field, PASSING_CHECK]);
    project.add_scenario("'<bad> & \"so\"'", "", &[APPLY_AGENT, check]);
    project.add_scenario("later", "", &[APPLY_AGENT, PASSING_CHECK]);

    let phrases = [
        "unknown field \"dta\"",
        "no pod on b: it does not tolerate dedicated=ml:NoSchedule",
        "tolerations: [{key: dedicated, operator: Exists, effect: NoSchedule}]",
        "          a       b\n  agent   ● 1/1   ✗ taint",
        r"Ask ]]> \u{1b}[2J",
    ];
    let run = project.run("run --fail-fast").assert_exit(1, &phrases);
    assert_eq!(run.count_cluster_starts(), 1);
    assert_eq!(project.outcomes(), ["passed", "failed", "skipped"]);

    let failed = &project.results()[1];
    assert_describes_untolerated_taint(failed);
    let evidence = format!("reports/latest/{}", failed["evidence"].as_str().unwrap());
    assert_evidence_is_saved(&project, &evidence);

    let schema: serde_json::Value =
        serde_json::from_str(include_str!("../../../reports/report.schema.json")).unwrap();
    // Only what Helm has installed has these two fields.
    let mut finding = failed["findings"][0].clone();
    let mut lap = failed["timeline"][1].clone();
    finding["value"] = json!(null);
    lap["name"] = json!(null);
    for (object, name) in [
        (failed, "result"),
        (&finding, "finding"),
        (&failed["nodes"]["b"], "node"),
        (&lap, "lap"),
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

    // The next run removes the old evidence, even if it runs nothing.
    project.run("run --filter nothing").assert_exit(4, &[]);
    assert!(!project.path(&evidence).exists());
}

/// Runs Landfall as GitHub Actions would, from a subfolder of the workspace. Returns the lines of
/// output that GitHub would take as workflow commands.
#[track_caller]
fn run_on_github(project: &Project, arguments: &str, exit_code: i32) -> Vec<String> {
    let mut command = project.command(arguments);
    command
        .current_dir(project.path("scenarios"))
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", project.path("."));
    let run = Run::from_command(command).assert_exit(exit_code, &[]);

    run.output
        .lines()
        .filter(|line| line.trim().starts_with("::") || line.contains("##["))
        .map(String::from)
        .collect()
}

#[test]
fn github_gets_an_annotation_on_the_failing_line_and_no_command_from_a_user() {
    let project = Project::new();
    let print_commands = r#"{run: 'echo "::warning::50%"; echo "a ##[warning]b"; exit 1'}"#;
    project.add_scenario("'a, b'", "", &[APPLY_AGENT, FAILING_CHECK]);
    project.add_scenario("loud", "", &[print_commands, PASSING_CHECK]);

    let annotations = run_on_github(&project, "run all.yaml", 1);
    let [failed_check, failed_script] = annotations.as_slice() else {
        panic!("not two annotations")
    };
    let prefix = "::error file=scenarios/all.yaml,line=7,title=a%2C b%3A scheduled";
    assert!(failed_check.starts_with(prefix), "{failed_check}");
    assert_contains(failed_check, "::UntoleratedTaint: ");
    assert_contains(failed_script, "::warning::50%25%0A");

    project.add_scenario("typo", "", &["{aply: {}}", PASSING_CHECK]);
    let annotations = run_on_github(&project, "lint all.yaml", 2);
    let prefix = "::error file=scenarios/all.yaml,line=21,title=Bad input::";
    assert!(annotations[0].starts_with(prefix), "{annotations:?}");
}

/// Returns the command that the output suggests after `label`.
fn find_suggested_command<'a>(output: &'a str, label: &str) -> &'a str {
    output
        .lines()
        .find_map(|line| line.trim().strip_prefix(label))
        .unwrap()
}

/// Runs a command as if the user had pasted it into a shell.
fn run_pasted(project: &Project, command: &str) -> Run {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .env("KUBECACHEDIR", project.path("cache"));
    Run::from_command(shell)
}

#[test]
fn jobs_report_in_order_and_keep_leaves_the_cluster_that_failed() {
    let project = Project::new();
    project.add_scenario("first", "", &[APPLY_AGENT, FAILING_CHECK]);
    project.add_scenario("second", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.add_scenario("third", "", &[APPLY_AGENT, PASSING_CHECK]);

    let run = project
        .run("run --keep --jobs 2")
        .assert_exit(1, &["The cluster of first is still running"]);
    assert_eq!(project.outcomes(), ["failed", "passed", "passed"]);

    let get_pods = find_suggested_command(&run.output, "Look:");
    run_pasted(&project, get_pods).assert_exit(0, &["agent-"]);

    // The API server notifies Landfall of a write to an APIService. It must not wait for an answer
    // from a Landfall that has exited.
    let (kubectl, _) = get_pods.split_once(" get pods").unwrap();
    let label = format!("{kubectl} label apiservice v1.apps seen=yes --request-timeout 30s");
    run_pasted(&project, &label).assert_exit(0, &["labeled"]);

    let stop = find_suggested_command(&run.output, "Stop:");
    run_pasted(&project, stop).assert_exit(0, &[]);
    project.assert_nothing_is_left();
}

#[test]
#[ignore = "slow"]
fn output_that_cant_be_written_is_no_success() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    let node = json!({"kind": "Node", "metadata": {"name": "a"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}});
    let dump = json!({"kind": "List", "items": [node, pod]});
    project.write("dump.json", &dump.to_string());

    let run_with_full_stdout =
        |arguments: &str| project.run_in_shell("", "exec >/dev/full", arguments);
    for arguments in [
        "schema",
        "list",
        "completions bash",
        "--help",
        "explain --from dump.json -o json",
        "run",
    ] {
        run_with_full_stdout(arguments)
            .assert_exit(3, &["the output could not be written: No space"]);
    }
    assert_eq!(project.outcomes(), ["passed"]);

    // The write error also takes precedence over a failed check.
    project.add_scenario("two", "", &[APPLY_AGENT, FAILING_CHECK]);
    run_with_full_stdout("run").assert_exit(3, &[]);

    // A closed pipe is not an error, because it means that the reader wanted no more output.
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let status = project.command("schema").stdout(writer).status().unwrap();
    assert!(status.success());
}

#[test]
fn a_level_that_the_debug_log_does_not_have_is_bad_input() {
    let project = Project::new();
    let mut command = project.command("list");
    command.env("LANDFALL_LOG", "verbose");
    Run::from_command(command).assert_exit(2, &["LANDFALL_LOG is verbose, which is not one of"]);
}

#[test]
fn the_debug_log_shows_settle_rounds_and_child_commands_but_no_script() {
    let project = Project::new();
    project.add_scenario(
        "one",
        "",
        &[APPLY_AGENT, "{run: true hunter2}", PASSING_CHECK],
    );
    let mut command = project.command("run");
    command.env("LANDFALL_LOG", "debug");
    let phrases = [
        "kube-apiserver --etcd-servers",
        "/bin/sh -c [redacted]",
        "settle round begins round=1",
        "settled",
    ];
    let run = Run::from_command(command).assert_exit(0, &phrases);
    assert!(!run.output.contains("hunter2"), "{}", run.output);
}
