//! `run --watch`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::*;

#[test]
fn a_save_reruns_what_it_affects_on_the_same_cluster() {
    let project = Project::new();
    let agent = project.read("scenarios/agent.yaml");
    let kept_off = agent.replace(
        "      containers:",
        "      nodeSelector: {pool: none}\n      containers:",
    );
    project.write("base/agent.yaml", &agent);
    project.write("base/kustomization.yaml", "resources: [agent.yaml]");
    project.write("overlay/kustomization.yaml", "{resources: [../base]}");
    project.write("checks/one.sh", "true");
    project
        .scenario("plain", "", &[APPLY, HOLDS])
        .scenario("built", "", &["{apply: {kustomize: ../overlay}}", HOLDS])
        .scenario(
            "script",
            "",
            &[
                "{run: 'date +%N >> log.txt; cat $(find ../checks -type f) | sh'}",
                "{expect: {nodeCount: {nodes: a, min: 1}}}",
            ],
        );
    let mut landfall = project
        .command("run --watch")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(landfall.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut round = || {
        let said = lines
            .by_ref()
            .take_while(|line| !line.starts_with("Watching"));
        let told = said.filter(|line| {
            ["PASS", "FAIL", "Started"]
                .iter()
                .any(|word| line.starts_with(word))
        });
        told.map(|line| {
            line.split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect::<Vec<_>>()
    };
    // As editors save.
    let save = |name: &str, text: &str| {
        project.write("next", text);
        std::fs::rename(project.path("next"), project.path(name)).unwrap();
    };
    assert_eq!(
        round(),
        ["Started a", "PASS plain", "PASS built", "PASS script"]
    );
    // Its log has changed meanwhile, which only a second round shows to be its own doing.
    assert_eq!(round(), ["PASS script"]);

    save("base/agent.yaml", &kept_off);
    assert_eq!(round(), ["FAIL built"]);
    save("checks/one.sh", "false");
    assert_eq!([round(), round()], [["FAIL script"]; 2]);
    assert_eq!(project.outcomes(), ["passed", "failed", "failed"]);
    assert!(
        project
            .path("reports/latest/evidence/2-built/objects.json")
            .exists()
    );

    save("scenarios/agent.yaml", "kind: [");
    assert_eq!(round(), [""; 0]);
    assert!(!project.path("reports/latest/junit.xml").exists());
    save("scenarios/agent.yaml", &kept_off);
    assert_eq!(round(), ["FAIL plain"]);

    let header = "apiVersion: landfall/v1\nkind: Scenario\nname: new\ncluster: cluster.yaml";
    save(
        "scenarios/new.yaml",
        &format!("{header}\nsteps: [{{apply: {{files: ../base/agent.yaml}}}}, {FAILS}]"),
    );
    assert_eq!(round(), ["FAIL new"]);
    assert_eq!(project.outcomes(), ["failed"; 4]);

    kill(Pid::from_raw(landfall.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(landfall.wait().unwrap().code(), Some(130));
    project.assert_nothing_is_left();
}
