//! However a run ends, no process or folder outlives it.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::*;

/// Signals a run in the middle of its second scenario, and returns its exit code.
fn stop_with(project: &Project, signal: Signal) -> Option<i32> {
    let waits = "{run: 'setsid env -i sleep 9999 & touch ../waiting; wait'}";
    project
        .scenario("done", "", &[APPLY, HOLDS])
        .scenario("cut", "timeout: 1h", &[waits, HOLDS])
        .scenario("never", "", &[APPLY, HOLDS]);
    // The tests themselves may run under nohup.
    let (own, mut command) = (project.command("run"), std::process::Command::new("env"));
    command
        .arg("--default-signal")
        .arg(own.get_program())
        .arg("run")
        .current_dir(project.path("."));
    let mut landfall = command
        .env("TMPDIR", project.path("tmp"))
        .env_remove("LANDFALL_BACKEND")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the script to start", || project.path("waiting").exists());
    assert!(
        project.processes().len() >= 7,
        "Landfall, four components and a script with its child"
    );
    kill(Pid::from_raw(landfall.id().cast_signed()), signal).unwrap();
    let code = landfall.wait().unwrap().code();
    project.assert_nothing_is_left();
    code
}

#[test]
fn an_interrupted_run_still_writes_its_reports() {
    for (signal, code) in [
        (Signal::SIGHUP, 129),
        (Signal::SIGINT, 130),
        (Signal::SIGTERM, 143),
    ] {
        let project = Project::new();
        assert_eq!(stop_with(&project, signal), Some(code));
        assert_eq!(project.outcomes(), ["passed", "error", "skipped"]);
    }
}

#[test]
fn no_control_plane_outlives_sigkill() {
    assert_eq!(stop_with(&Project::new(), Signal::SIGKILL), None);
}
