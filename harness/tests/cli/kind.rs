//! The kind backend. The tests that need Docker and a node image are ignored unless asked for.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::project::*;

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// The containers and networks of this project's runs.
fn in_docker(project: &Project) -> usize {
    let labels =
        shell("docker ps -a --format '{{.Labels}}'; docker network ls --format '{{.Labels}}'");
    labels
        .lines()
        .filter(|labels| labels.contains(&*project.path("tmp").to_string_lossy()))
        .count()
}

#[test]
fn a_docker_that_is_missing_or_down_is_named_with_its_cure() {
    let project = Project::new();
    project.scenario("one", "", &[APPLY, HOLDS]);
    let install = |program: &str, script: &str| {
        project.write(&format!("bin/{program}"), &format!("#!/bin/sh\n{script}"));
        std::fs::set_permissions(
            project.path(&format!("bin/{program}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    };
    let expect = |phrases: &[&str]| {
        for arguments in ["run", "doctor"] {
            let mut command = project.command(&format!("{arguments} --backend kind --bin-dir bin"));
            command
                .env("PATH", project.path("bin"))
                .env_remove("LANDFALL_NODE_IMAGE");
            Run::of(command).expect(3, phrases);
        }
        assert_eq!(project.outcomes(), ["error"]);
    };
    install("kind", "exit 1");
    install("kubectl", "exit 1");
    expect(&["there is no docker on PATH", "Install Docker"]);
    install("docker", "echo Cannot connect >&2; exit 1");
    expect(&["can't reach Docker's daemon", "Start the daemon"]);
    install("docker", "test $1 = version");
    expect(&[
        "does not have the image kindest/node:v1.34.3@sha256:",
        "ci/node-image/build",
    ]);
}

#[test]
fn a_cluster_that_is_too_large_to_start_is_not_held_against_a_smaller_one() {
    let project = Project::new();
    let scenario = |nodes| {
        format!("---\n{{apiVersion: landfall/v1, kind: Scenario, name: of-{nodes}, cluster: {{nodes: {{name: n, count: {nodes}}}}},
                  steps: [{{expect: {{nodeCount: {{nodes: all, min: 1}}}}}}]}}\n")
    };
    project.write("sizes.yaml", &[1, 5].map(scenario).concat());
    let counts_workers =
        r#"echo "asked for $(cat kind.json | grep -o '"role": *"worker"' | wc -l)" >&2; exit 1"#;
    for (program, script) in [
        ("kind", counts_workers),
        ("kubectl", "exit 1"),
        ("docker", r#"echo '["/entrypoint"]'"#),
    ] {
        project.write(&format!("bin/{program}"), &format!("#!/bin/sh\n{script}"));
        std::fs::set_permissions(
            project.path(&format!("bin/{program}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    project
        .run_after(
            "",
            "PATH=$PWD/bin:$PATH",
            "run sizes.yaml --backend kind --bin-dir bin",
        )
        .expect(3, &["room for 5 nodes"]);
    for (result, asked) in project.results().iter().zip(["asked for 1", "asked for 5"]) {
        assert!(result.to_string().contains(asked), "{result}");
    }
}

#[test]
fn clean_removes_a_kept_cluster_and_nothing_else() {
    let project = Project::new();
    project
        .scenario("one", "", &[APPLY, HOLDS])
        .write("tmp/landfall-cluster-mine/notes", "");
    project.run("run --keep").expect(0, &["is still running"]);
    let mut clean = project.command("clean");
    clean.env("PATH", "");
    Run::of(clean).expect(0, &["Removed"]);
    std::fs::remove_dir_all(project.path("tmp/landfall-cluster-mine")).unwrap();
    project.assert_nothing_is_left();
}

/// What must be the same on both backends, or `None` for a variant that was skipped.
fn verdict(result: &Value) -> Option<Value> {
    let findings = result["findings"].as_array().unwrap().iter();
    let reasons: BTreeSet<String> = findings
        .map(|finding| format!("{} {}", finding["reason"], finding["workload"]))
        .collect();
    // Which of the open nodes a replica takes is the scheduler's own choice.
    let mut placements = result["placements"].as_object().unwrap().clone();
    placements.retain(|workload, _| workload.contains("/daemonset/"));
    let verdict = json!([
        result["scenario"],
        result["variant"],
        result["outcome"],
        reasons,
        placements,
        result["nodes"],
        result["assumptions"]
    ]);
    (result["outcome"] != "skipped").then_some(verdict)
}

fn assert_both_backends_agree(patterns: &[&str]) {
    let verdicts = |backend: &str| {
        let project = Project::new();
        let mut command = project.command(&format!("run --backend {backend}"));
        command.args(patterns.iter().flat_map(|pattern| {
            glob::glob(&format!("{SOURCE}/{pattern}"))
                .unwrap()
                .flatten()
        }));
        Run::of(command).expect(0, &[]);
        assert_eq!(in_docker(&project), 0);
        project.results().iter().map(verdict).collect::<Vec<_>>()
    };
    let (local, kind) = std::thread::scope(|scope| {
        let local = scope.spawn(|| verdicts("local"));
        let kind = verdicts("kind");
        (local.join().unwrap(), kind)
    });
    let pairs: Vec<(Value, Value)> = local
        .into_iter()
        .zip(kind)
        .filter_map(|(local, kind)| local.zip(kind))
        .collect();
    assert!(pairs.len() > 25, "only {} ran on both", pairs.len());
    pairs
        .iter()
        .for_each(|(local, kind)| assert_eq!(local, kind));
}

#[test]
#[ignore = "needs Docker and a node image"]
fn both_backends_give_the_same_verdicts() {
    assert_both_backends_agree(&[
        "scenarios/*.yaml",
        "harness/tests/scenarios/behaviours.yaml",
        "harness/tests/scenarios/webhooks.yaml",
    ]);
}

#[test]
#[ignore = "needs Docker and a node image"]
fn nightly_both_backends_give_the_same_verdicts_on_values_policies_and_steps() {
    assert_both_backends_agree(&[
        "scenarios/from-values/[bg]*.yaml",
        "scenarios/library/startup-taint-never-lifts.yaml",
        "harness/tests/scenarios/policies.yaml",
        "harness/tests/scenarios/steps.yaml",
    ]);
}

#[test]
#[ignore = "needs Docker and a node image"]
fn real_kubelets_behave_as_the_scenarios_say_and_the_host_stays_as_it_was() {
    let settings = "cd /proc/sys; cat kernel/panic kernel/panic_on_oops kernel/pid_max vm/overcommit_memory fs/nr_open fs/file-max";
    let (project, before) = (Project::new(), shell(settings));
    shell(
        "tar -ch /usr/bin/bash $(ldd /usr/bin/bash | grep -o '/[^ ]*') | docker import - landfall-test/shell",
    );
    project.write("own-kubeconfig", "untouched");
    let mut command = project.command("run --backend kind");
    command
        .arg(format!("{SOURCE}/harness/tests/kubelet"))
        .env("KUBECONFIG", project.path("own-kubeconfig"));
    let long_with_a_comma = format!("tmp/a,b/{}", "x".repeat(120));
    project.write(&format!("{long_with_a_comma}/.keep"), "");
    command.env("TMPDIR", project.path(&long_with_a_comma));
    let run = Run::of(command);
    shell("docker image rm landfall-test/shell");
    run.expect(
        0,
        &[
            "the kubelet is connected to 2 plugins",
            "it exited with code 7",
        ],
    );
    assert_eq!(
        (project.read("own-kubeconfig"), shell(settings)),
        ("untouched".into(), before)
    );
}

#[test]
#[ignore = "needs Docker and a node image"]
fn a_kubelet_that_crashes_is_named_with_its_log() {
    let project = Project::new();
    let script = r#"
        node=$(basename "$(kubectl get node a -o 'jsonpath={.spec.providerID}')")
        docker exec "$node" sh -ec 'echo "echo last words; exit 2" >/var/lib/landfall/kubelet.sh; systemctl restart kubelet
            until journalctl --unit kubelet | grep -q status=2; do sleep 0.1; done'"#;
    project.scenario(
        "crashes",
        "timeout: 10s",
        &[&json!({"run": script}).to_string(), APPLY, HOLDS],
    );
    project.run("run --backend kind").expect(
        3,
        &[
            "did not settle",
            "kubelet stopped on the node a",
            "| last words",
        ],
    );
}

#[test]
#[ignore = "needs Docker and a node image"]
fn a_failure_keeps_the_nodes_logs_and_no_container_outlives_its_run() {
    let project = Project::new();
    project.scenario("fails", "", &[APPLY, FAILS]).scenario(
        "waits",
        "timeout: 1h",
        &["{run: 'touch ../waiting; sleep 9999'}", HOLDS],
    );
    let mut landfall = project
        .command("run --backend kind")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the script to start", || project.path("waiting").exists());
    for log in ["a-kubelet", "a-containerd", "kube-scheduler"] {
        assert!(
            project
                .read(&format!("reports/latest/evidence/1-fails/{log}.log"))
                .lines()
                .count()
                > 1,
            "{log}"
        );
    }
    project.run("clean").expect(0, &[]);
    assert_eq!(
        in_docker(&project),
        4,
        "a run's three containers and its network are not for `clean`"
    );
    landfall.kill().unwrap();
    landfall.wait().unwrap();
    project.assert_nothing_is_left();
    assert_eq!(in_docker(&project), 0);

    shell(
        "tar -c -T /dev/null | docker import -c 'ENTRYPOINT [\"/absent\"]' - landfall-test/empty",
    );
    let run = project.run("run --backend kind --filter fails --node-image landfall-test/empty");
    assert_eq!(in_docker(&project), 0);
    shell("docker image rm landfall-test/empty");
    run.expect(
        3,
        &["kind could not create a cluster from landfall-test/empty"],
    );
}
