//! Tests the `controller` step, using the small controller in `harness/tests/controller`.

use std::path::PathBuf;

use crate::project::{
    APPLY_AGENT, PASSING_CHECK, Project, assert_contains, landfall_binary, run_shell,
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

#[test]
#[ignore = "needs Docker"]
fn a_controller_runs_as_a_container() {
    // The image holds only the controller and its shared libraries.
    let path = controller_binary().display().to_string();
    run_shell(&format!(
        "tar -ch '{path}' $(ldd '{path}' | grep -o '/[^ ]*') | \
         docker import -c 'ENTRYPOINT [\"{path}\"]' - landfall-test/controller"
    ));

    assert_controller_lifecycle("image: landfall-test/controller");

    // Removing the image fails if one of its containers was left behind.
    run_shell("docker image rm landfall-test/controller");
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
