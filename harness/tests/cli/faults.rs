//! Whatever breaks gives an error, never a failure or a pass, and does not spoil the next scenario.

use std::os::unix::fs::PermissionsExt;

use crate::project::*;

#[test]
fn no_placement_check_passes_while_the_controller_manager_is_frozen() {
    let project = Project::new();
    let freeze = signal_step("STOP", "kube-controller-manager");
    let absent = "{expect: {notScheduled: {workloads: ds/agent, nodes: b}}}";
    let opened = "{node: {nodes: b, taint: dedicated-}}";
    project
        .scenario("never-seen", "timeout: 5s", &[&freeze, APPLY, absent])
        .scenario("node-changed", "timeout: 5s", &[APPLY, absent, &freeze, opened, absent])
        .scenario("frozen-at-the-end", "", &[APPLY, HOLDS, &freeze])
        .scenario("next", "", &[APPLY, HOLDS]);
    project.run("run").expect(3, &["still waiting for the controller manager"]);
    assert_eq!(project.outcomes(), ["error", "error", "passed", "passed"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_component_that_dies_is_an_error_with_its_log() {
    let project = Project::new();
    project.scenario("killed", "", &[&signal_step("KILL", "kube-scheduler"), APPLY, HOLDS]).scenario(
        "next",
        "",
        &[APPLY, FAILS],
    );
    project.run("run").expect(3, &["kube-scheduler stopped", "Starting Kubernetes Scheduler"]);
    assert_eq!(project.outcomes(), ["error", "failed"]);
}

#[test]
fn a_script_that_hangs_or_floods_is_stopped() {
    let project = Project::new();
    project.scenario("hangs", "timeout: 1s", &["{run: echo last words; sleep 9999}", HOLDS]).scenario(
        "floods",
        "",
        &["{run: 'yes'}", HOLDS],
    );
    project.run("run").expect(3, &["in vain for the script to end", "last words", "more than the limit of 64 MiB"]);
    assert_eq!(project.outcomes(), ["error", "error"]);
    project.assert_nothing_is_left();
}

#[test]
fn tools_that_are_missing_or_broken_are_named() {
    let project = Project::new();
    project.scenario("one", "", &[APPLY, HOLDS]);
    project.run("run --bin-dir bin").expect(3, &["bin has no etcd"]);
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        project.write(&format!("bin/{program}"), "#!/bin/sh\necho the disk is full; exit 7");
        std::fs::set_permissions(project.path(&format!("bin/{program}")), PermissionsExt::from_mode(0o755)).unwrap();
    }
    project.run("run --bin-dir bin").expect(3, &["etcd stopped (exit status: 7)", "the disk is full"]);
    assert_eq!(project.outcomes(), ["error"]);
    project.assert_nothing_is_left();
}
