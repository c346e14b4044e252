//! The `controller` step, with the small controller in `harness/tests/controller`.

use std::path::PathBuf;

use crate::project::*;

/// `cargo test` builds it as an example, but not when it is asked for one test target.
fn controller() -> PathBuf {
    let path = assert_cmd::cargo::cargo_bin!("landfall").with_file_name("examples/test-controller");
    assert!(
        path.exists(),
        "run `cargo build --example test-controller` first"
    );
    path
}

fn runs_settles_and_exits(program: &str) {
    let project = Project::new();
    let start = |delay: u32, more: &str| {
        format!("{{controller: {{{program}, env: {{DELAY: {delay}}}, {more}}}}}")
    };
    let label = |rule: &str| format!("{{expect: {{nodeLabel: {{nodes: all, rule: '{rule}'}}}}}}");
    project
        .scenario(
            "acts",
            "",
            &[
                &start(300, ""),
                "{node: {add: {name: late, labels: {pool: c}}}}",
                &label("served=yes"),
            ],
        )
        .scenario(
            "is-not-judged-early",
            "",
            &[&start(300, ""), &label("!served")],
        )
        .scenario(
            "is-slow",
            "",
            &[&start(1500, "quiet: 1s"), &label("served=yes")],
        )
        .scenario("exits", "", &[&start(0, "args: [b]"), APPLY, HOLDS]);
    project
        .run("run")
        .expect(3, &["exited (exit status: 1)", "can't serve b"]);
    assert_eq!(project.outcomes(), ["passed", "failed", "passed", "error"]);
    assert!(
        project
            .read("reports/latest/evidence/1-acts/controller-1.log")
            .contains("served late")
    );
    project.assert_nothing_is_left();
}

#[test]
fn a_controller_runs_as_a_process() {
    runs_settles_and_exits(&format!("command: ['{}']", controller().display()));
}

#[test]
#[ignore = "needs Docker"]
fn a_controller_runs_as_a_container() {
    let path = controller().display().to_string();
    shell(&format!(
        "tar -ch '{path}' $(ldd '{path}' | grep -o '/[^ ]*') | docker import -c 'ENTRYPOINT [\"{path}\"]' - landfall-test/controller"
    ));
    runs_settles_and_exits("image: landfall-test/controller");
    // This fails if a container of it is left.
    shell("docker image rm landfall-test/controller");
}

#[test]
fn a_controller_that_never_connects_gives_no_verdict() {
    let project = Project::new();
    project.scenario(
        "idle",
        "timeout: 2s",
        &[
            "{controller: {command: sleep 9999}}",
            "{expect: {nodeLabel: {nodes: all, rule: '!served'}}}",
        ],
    );
    project
        .run("run")
        .expect(3, &["to reach the API server; does it read KUBECONFIG?"]);
}
