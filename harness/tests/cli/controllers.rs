//! Tests the `controller` step, using the small controller in `harness/tests/controller`.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use crate::project::{
    AGENT_MANIFEST, APPLY_AGENT, PASSING_CHECK, Project, REPOSITORY_ROOT, Run, SAMPLE_CHART,
    assert_contains, landfall_binary, run_shell, script_step,
};

/// Returns the path of the test controller.
///
/// `cargo test` builds the controller as an example, but not when it is asked for one test target.
fn controller_binary() -> PathBuf {
    let path = landfall_binary().with_file_name("examples/test-controller");
    assert!(
        path.exists(),
        "run `cargo build --example test-controller` first"
    );
    path
}

/// Returns a `controller` step. `source` is its `command` or `image` field, as YAML.
fn controller_step(source: &str, delay_millis: u32, extra_fields: &str) -> String {
    format!("{{controller: {{{source}, env: {{DELAY: {delay_millis}}}, {extra_fields}}}}}")
}

/// Returns a step that expects the labels of every node to satisfy `rule`.
fn node_label_check(rule: &str) -> String {
    format!("{{expect: {{nodeLabel: {{nodes: all, rule: '{rule}'}}}}}}")
}

/// Asserts that the controller from `source` runs, that checks wait until it has finished its work,
/// and that it is an error if the controller exits.
fn assert_controller_lifecycle(source: &str) {
    let project = Project::new();
    let all_served = node_label_check("served=yes");
    let none_served = node_label_check("!served");

    let start = controller_step(source, 300, "");
    let add_node = "{node: {add: {name: late, labels: {pool: c}}}}";
    project.add_scenario("acts", "", &[&start, add_node, &all_served]);
    project.add_scenario("is-not-judged-early", "", &[&start, &none_served]);

    let start_slow = controller_step(source, 1500, "quiet: 1s");
    project.add_scenario("is-slow", "", &[&start_slow, &all_served]);

    let start_crashing = controller_step(source, 0, "args: [b]");
    project.add_scenario("exits", "", &[&start_crashing, APPLY_AGENT, PASSING_CHECK]);

    project
        .run("run")
        .assert_exit(3, &["exited (exit status: 1)", "can't serve b"]);
    assert_eq!(project.outcomes(), ["passed", "failed", "passed", "error"]);
    let log = project.read("reports/latest/evidence/1-acts/controller-1.log");
    assert_contains(&log, "served late");
    project.assert_nothing_is_left();
}

#[test]
fn a_controller_runs_as_a_process() {
    assert_controller_lifecycle(&format!("command: ['{}']", controller_binary().display()));
}

/// Runs `test` while Docker has the test controller as the image `landfall-test/controller`.
fn with_image(test: impl FnOnce()) {
    // The image holds only the controller and its shared libraries.
    let path = controller_binary().display().to_string();
    run_shell(&format!(
        "tar -ch '{path}' $(ldd '{path}' | grep -o '/[^ ]*') --mode a+rX | \
         docker import -c 'ENTRYPOINT [\"{path}\"]' - landfall-test/controller"
    ));
    test();
    // Removing the image fails if one of its containers was left behind.
    run_shell("docker image rm landfall-test/controller");
}

#[test]
#[ignore = "needs Docker"]
fn a_controller_runs_as_a_container() {
    with_image(|| assert_controller_lifecycle("image: landfall-test/controller"));
}

#[test]
#[ignore = "slow"]
fn a_controller_that_never_connects_gives_no_verdict() {
    let project = Project::new();
    let steps = [
        "{controller: {command: sleep 9999}}",
        "{expect: {nodeLabel: {nodes: all, rule: '!served'}}}",
    ];
    project.add_scenario("idle", "timeout: 2s", &steps);

    project
        .run("run")
        .assert_exit(3, &["to reach the API server; does it read KUBECONFIG?"]);
}

/// Returns a project that has `harness/tests/controller`, with the built controller in it.
fn project_with_fixtures() -> Project {
    let project = Project::new();
    let folder = project.path("controller");
    run_shell(&format!(
        "cp -r '{REPOSITORY_ROOT}/harness/tests/controller' '{}'",
        folder.display()
    ));
    symlink(controller_binary(), folder.join("test-controller")).unwrap();
    project
}

/// Runs scenarios that have `as` with a command. On a machine that forbids the sandbox, it asserts
/// that they say so instead, and returns `None`.
fn run_sandboxed(project: &Project, arguments: &str) -> Option<Run> {
    let mut command = project.command(arguments);
    command.env("ONLY_ON_THE_HOST", "yes");
    let run = Run::from_command(command);
    if project
        .run("doctor")
        .output
        .contains("controller.as with a command: ready")
    {
        return Some(run);
    }
    run.assert_exit(3, &["needs user namespaces"]);
    None
}

#[test]
fn a_real_webhook_is_called_through_its_service_and_follows_its_pod() {
    let project = project_with_fixtures();
    let arguments = "run controller/webhook.yaml --verbose --jobs 2 --filter /command --filter webhook/wrong --filter /on-loopback";
    let Some(run) = run_sandboxed(&project, arguments) else {
        return;
    };
    let phrases = [
        "4 passed",
        "the caBundle of the Certificate default/typo, which does not exist",
        "a call to the webhook stamper.example.com failed, and its failurePolicy let the request through",
        "cert-manager issues the Certificate default/stamper",
        "certificate is valid for other.default.svc, not stamper.default.svc",
        "does not listen on port 9443 of its pod's address",
    ];
    let run = run.assert_exit(0, &phrases);
    assert!(!run.output.contains("was not called"), "{}", run.output);
    project.assert_nothing_is_left();
}

#[test]
fn a_script_has_what_its_pod_has_and_is_left_alone() {
    let project = project_with_fixtures();
    let Some(run) = run_sandboxed(&project, "run controller/scripts.yaml --verbose") else {
        return;
    };
    let phrases = [
        "7 passed, 1 with no verdict",
        "Unmodelled: default/job/held: it is suspended; default/deployment/operator may",
        "does not get its container's arguments, `--node=a`",
        "its container operator needs ConfigMap default/settings, which does not exist",
        "its pod's condition says: its gang is incomplete",
        "the kubelet turned it away: OutOfcpu",
        "it is suspended; queue says: over quota",
        "nothing has refused default/pod/ignored: it names the scheduler own, and no real program has said why",
    ];
    let run = run.assert_exit(3, &phrases);
    assert!(
        !run.output.contains("went on to the next step"),
        "{}",
        run.output
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_controller_that_goes_wrong_is_quoted_without_its_token() {
    let project = project_with_fixtures();
    let operator = "{apply: {files: ../controller/operator.yaml}}";
    let controller = |script: &str| {
        let command = format!("touch /state/ready; {script}");
        json!({"controller": {"as": "deploy/operator", "command": command, "quiet": "3s"}})
            .to_string()
    };
    let unbind = script_step("kubectl delete clusterrolebinding operator");
    let check = node_label_check("served=yes");

    let leaks = controller(
        "echo error with $(cat /var/run/secrets/kubernetes.io/serviceaccount/token); exit 7",
    );
    project.add_scenario("exits", "", &[operator, &leaks, &check]);
    let lists = controller("kubectl get jobs || exit");
    project.add_scenario("refused", "", &[operator, &unbind, &lists, &check]);
    let counts = controller(
        "while kubectl annotate --overwrite configmap settings at=$(date +%N); do :; done",
    );
    project.add_scenario("restless", "timeout: 8s", &[operator, &counts, &check]);

    let Some(run) = run_sandboxed(&project, "run scenarios") else {
        return;
    };
    let phrases = [
        "the controller default/deployment/operator exited (exit status: 7)",
        "error with [redacted]",
        "Forbidden: default/deployment/operator: its ServiceAccount operator may not list jobs (batch)",
        "The controller default/deployment/operator keeps changing metadata.annotations.at of configmaps/default/settings",
    ];
    run.assert_exit(3, &phrases);
    assert_eq!(project.outcomes(), ["error", "failed", "error"]);
    for (path, text) in project.read_files("reports") {
        assert!(!text.contains("eyJhbGci"), "{} has a token", path.display());
    }
}

#[test]
fn as_needs_one_workload_that_runs_and_is_still_simulated() {
    let project = project_with_fixtures();
    let operator = "{apply: {files: ../controller/operator.yaml}}";
    let controller = "{controller: {as: deploy/operator, command: touch /state/ready; sleep 999 | cat, quiet: 200ms}}";
    let namesake = script_step("kubectl -n kube-public create deployment operator --image a");
    let scale_down = script_step("kubectl scale deployment operator --replicas 0");
    for (name, step) in [
        ("ambiguous", namesake.as_str()),
        ("no-pod", &scale_down),
        ("twice", controller),
    ] {
        project.add_scenario(name, "", &[operator, step, controller, PASSING_CHECK]);
    }

    let Some(run) = run_sandboxed(&project, "run scenarios") else {
        return;
    };
    let phrases = [
        "`as` has to name one workload",
        "NoPodsWanted: default/deployment/operator",
        "an earlier `controller` step already runs as default/deployment/operator",
    ];
    run.assert_exit(3, &phrases);
    assert_eq!(project.outcomes(), ["error", "failed", "error"]);
}

#[test]
fn eventually_waits_until_its_checks_hold_or_the_timeout_is_over() {
    let project = Project::new();
    let later = script_step("(sleep 3; kubectl label nodes --all served=yes) >/dev/null 2>&1 &");
    let eventually = |rule: &str| {
        format!("{{expect: {{eventually: {{nodeLabel: {{nodes: all, rule: {rule}}}}}}}}}")
    };
    project.add_scenario("waits", "", &[&later, &eventually("served=yes")]);
    project.add_scenario("gives-up", "timeout: 3s", &[&eventually("served=yes")]);

    project.run("run").assert_exit(1, &["LabelMissing"]);
    assert_eq!(project.outcomes(), ["passed", "failed"]);
}

#[test]
fn the_fields_of_as_are_checked_before_anything_starts() {
    let project = Project::new();
    for (name, fields) in [
        ("alone", "container: c"),
        ("empty", "as: null"),
        ("relative", "as: deploy/a, mounts: {opt: .}"),
        ("missing", "as: deploy/a, mounts: {/opt: nowhere}"),
    ] {
        let step = format!("{{controller: {{command: a, {fields}}}}}");
        project.add_scenario(name, "", &[&step, PASSING_CHECK]);
    }
    project.add_scenario(
        "typo",
        "",
        &["{expect: {eventualy: {everythingScheduled: {}}}}"],
    );
    let phrases = [
        "did you mean `eventually`",
        "`container` needs `as`",
        "as: null",
        "write an absolute path",
        "nowhere does not exist",
    ];
    project.run("lint").assert_exit(2, &phrases);
}

#[test]
fn the_manuals_scenario_is_short_and_valid() {
    let page = include_str!("../../../docs/controllers.md");
    let scenario = page
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("yaml\n");
    assert!(scenario.lines().count() < 25);

    let project = Project::new();
    symlink(SAMPLE_CHART, project.path("chart")).unwrap();
    project.write("config/samples/agent.yaml", AGENT_MANIFEST);
    project.write("scenarios/all.yaml", scenario);
    project.run("lint").assert_exit(0, &[]);
}

#[test]
#[ignore = "slow"]
fn a_program_that_rbac_keeps_from_becoming_ready_fails() {
    let project = project_with_fixtures();
    if let Some(run) = run_sandboxed(
        &project,
        "run controller/webhook.yaml --verbose --filter webhook/never-ready",
    ) {
        run.assert_exit(
            0,
            &["may not list nodes", "to pass its probe; GET https://"],
        );
    }
}

#[test]
#[ignore = "needs Docker"]
fn an_image_runs_in_the_place_of_its_pod() {
    with_image(|| {
        let project = project_with_fixtures();
        let run = project.run("run controller/webhook.yaml --filter webhook/image");
        run.assert_exit(0, &["1 passed"]);
        project.assert_nothing_is_left();
    });
}

#[test]
#[ignore = "needs Docker"]
fn on_kind_a_real_image_has_services_and_dns() {
    with_image(|| {
        let arguments = "run controller/webhook.yaml --backend kind --verbose --filter real-image --filter webhook/command";
        let phrases = ["3 passed", "certificate is valid for other.default.svc"];
        project_with_fixtures()
            .run(arguments)
            .assert_exit(0, &phrases);
    });
}

#[test]
#[ignore = "needs root"]
fn a_machine_that_forbids_user_namespaces_is_told_the_cure() {
    let project = project_with_fixtures();
    // The limit belongs to the new user namespace, and not to the machine. Without its
    // capabilities, that namespace's root is like any other user.
    let setup = "echo 0 >/proc/sys/user/max_user_namespaces; \
        exec setpriv --bounding-set -all --inh-caps -all \"$0\" \"$@\"";
    let cure = [
        "this machine forbids them",
        "sudo sysctl -w user.max_user_namespaces=",
    ];
    let run = |arguments| project.run_in_shell("unshare --map-root-user", setup, arguments);
    run("run controller/scripts.yaml --filter pod-inputs").assert_exit(3, &cure);
    run("doctor").assert_exit(0, &cure);
}
