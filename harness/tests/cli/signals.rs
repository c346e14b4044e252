//! Tests that no process or temporary folder outlives a run that is ended by a signal.

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, landfall_binary, wait_until};

/// Sends `signal` to a run in the middle of its second scenario, asserts that the run leaves
/// nothing behind, and returns its exit code.
fn interrupt_run(project: &Project, signal: Signal) -> Option<i32> {
    let wait_forever = "{run: 'setsid env -i sleep 9999 & touch ../waiting; wait'}";
    project.add_scenario("done", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.add_scenario("cut", "timeout: 1h", &[wait_forever, PASSING_CHECK]);
    project.add_scenario("never", "", &[APPLY_AGENT, PASSING_CHECK]);

    // The tests themselves may run under nohup. Without `--default-signal`, Landfall would then
    // inherit an ignored SIGHUP.
    let mut landfall = Command::new("env")
        .arg("--default-signal")
        .arg(landfall_binary())
        .arg("run")
        .current_dir(project.path("."))
        .env("TMPDIR", project.path("tmp"))
        .env_remove("LANDFALL_BACKEND")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the script to start", || project.path("waiting").exists());
    assert!(
        project.count_processes() >= 7,
        "Landfall, four components and a script with its child"
    );

    kill(Pid::from_raw(landfall.id().cast_signed()), signal).unwrap();
    let code = landfall.wait().unwrap().code();
    project.assert_nothing_is_left();
    code
}

#[test]
#[ignore = "slow"]
fn an_interrupted_run_still_writes_its_reports() {
    for (signal, code) in [
        (Signal::SIGHUP, 129),
        (Signal::SIGINT, 130),
        (Signal::SIGTERM, 143),
    ] {
        let project = Project::new();
        assert_eq!(interrupt_run(&project, signal), Some(code));
        assert_eq!(project.outcomes(), ["passed", "error", "skipped"]);
    }
}

#[test]
fn no_control_plane_outlives_sigkill() {
    assert_eq!(interrupt_run(&Project::new(), Signal::SIGKILL), None);
}
