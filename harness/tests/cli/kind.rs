//! Tests the kind backend. The tests that need Docker and a node image are ignored by default.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::{fs, thread};

use serde_json::{Map, Value};

use crate::project::{
    APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, REPOSITORY_ROOT, Run, assert_contains,
    run_shell, script_step, wait_until,
};

/// Counts the Docker containers and networks that belong to this project's runs.
fn count_docker_resources(project: &Project) -> usize {
    let temp_folder = project.path("tmp").to_string_lossy().into_owned();
    let listing =
        run_shell("docker ps -a --format '{{.Labels}}'; docker network ls --format '{{.Labels}}'");
    listing
        .lines()
        .filter(|labels| labels.contains(&temp_folder))
        .count()
}

/// Asserts that both `run` and `doctor` end with an error that contains every phrase, when the
/// project's fake tools are the only programs on `PATH`.
#[track_caller]
fn assert_run_and_doctor_report(project: &Project, phrases: &[&str]) {
    for subcommand in ["run", "doctor"] {
        let mut command = project.command(&format!("{subcommand} --backend kind --bin-dir bin"));
        command
            .env("PATH", project.path("bin"))
            .env_remove("LANDFALL_NODE_IMAGE");
        Run::from_command(command).assert_exit(3, phrases);
    }
    assert_eq!(project.outcomes(), ["error"]);
}

#[test]
fn a_docker_that_is_missing_or_down_is_named_with_its_cure() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.write_fake_tool("kind", "exit 1");
    project.write_fake_tool("kubectl", "exit 1");
    assert_run_and_doctor_report(&project, &["there is no docker on PATH", "Install Docker"]);

    project.write_fake_tool("docker", "echo Cannot connect >&2; exit 1");
    assert_run_and_doctor_report(
        &project,
        &["can't reach Docker's daemon", "Start the daemon"],
    );

    // This Docker answers `docker version`, and fails every other command.
    project.write_fake_tool("docker", "test $1 = version");
    let phrases = [
        "does not have the image kindest/node:v1.34.3@sha256:",
        "ci/node-image/build",
    ];
    assert_run_and_doctor_report(&project, &phrases);
}

#[test]
fn a_docker_or_an_image_that_kind_cannot_use_is_named() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.write_fake_tool("kind", "echo kind v0.31.0 go1.25.5 linux/amd64");
    project.write_fake_tool("kubectl", "exit 1");

    for (answer, phrase) in [
        (
            "context) echo ssh://me@builder.example",
            "Docker's daemon is on builder.example",
        ),
        (
            "run) echo v1.34.3; echo unseen",
            "can't see the temporary folder",
        ),
        (
            "run) echo v1.37.1",
            "has Kubernetes 1.37, whose kubeadm does not read",
        ),
    ] {
        project.write_fake_tool("docker", &format!("case $1 in {answer};; esac"));
        assert_run_and_doctor_report(&project, &[phrase]);
    }
}

fn scenario_with_nodes(count: usize) -> String {
    format!(
        "---\n{{apiVersion: landfall/v1, kind: Scenario, name: of-{count}, \
                  cluster: {{nodes: {{name: n, count: {count}}}}},
                  steps: [{{expect: {{nodeCount: {{nodes: all, min: 1}}}}}}]}}\n"
    )
}

#[test]
fn a_cluster_that_is_too_large_to_start_is_not_held_against_a_smaller_one() {
    let project = Project::new();
    let scenarios = [scenario_with_nodes(1), scenario_with_nodes(5)];
    project.write("sizes.yaml", &scenarios.concat());

    // The fake kind always fails, and prints how many workers it was asked for.
    let count_workers =
        r#"echo "asked for $(cat kind.json | grep -o '"role": *"worker"' | wc -l)" >&2; exit 1"#;
    project.write_fake_tool("kind", count_workers);
    project.write_fake_tool("kubectl", "exit 1");
    project.write_fake_tool("docker", r#"echo '["/entrypoint"]'"#);

    let arguments = "run sizes.yaml --backend kind --bin-dir bin";
    project
        .run_in_shell("", "PATH=$PWD/bin:$PATH", arguments)
        .assert_exit(3, &["room for 5 nodes"]);
    for (result, phrase) in project.results().iter().zip(["asked for 1", "asked for 5"]) {
        assert_contains(&result.to_string(), phrase);
    }
}

#[test]
fn clean_removes_a_kept_cluster_and_nothing_else() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    // The user's own folder only has a name like that of a cluster's folder.
    project.write("tmp/landfall-cluster-mine/notes", "");
    project
        .run("run --keep")
        .assert_exit(0, &["is still running"]);

    let mut clean = project.command("clean");
    clean.env("PATH", "");
    Run::from_command(clean).assert_exit(0, &["Removed"]);

    // This fails if `clean` has removed the user's folder.
    fs::remove_dir_all(project.path("tmp/landfall-cluster-mine")).unwrap();
    project.assert_nothing_is_left();
}

/// The parts of a variant's result that must be the same on both backends.
#[derive(Debug, PartialEq)]
struct Verdict {
    scenario: Value,
    variant: Value,
    outcome: Value,
    /// The reason and the workload of each finding.
    findings: BTreeSet<String>,
    /// Other workloads are left out, because the scheduler may put a replica on any suitable node.
    daemon_set_placements: Map<String, Value>,
    nodes: Value,
    assumptions: Value,
}

impl Verdict {
    fn from_result(result: &Value) -> Self {
        let findings = result["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| format!("{} {}", finding["reason"], finding["workload"]))
            .collect();

        let mut daemon_set_placements = result["placements"].as_object().unwrap().clone();
        daemon_set_placements.retain(|workload, _| workload.contains("/daemonset/"));

        // A kind node has its host's disk and sizes of hugepages.
        let mut nodes = result["nodes"].clone();
        for node in nodes.as_object_mut().unwrap().values_mut() {
            let allocatable = node["allocatable"].as_object_mut().unwrap();
            allocatable
                .retain(|name, _| name != "ephemeral-storage" && !name.starts_with("hugepages-"));
        }

        Self {
            scenario: result["scenario"].clone(),
            variant: result["variant"].clone(),
            outcome: result["outcome"].clone(),
            findings,
            daemon_set_placements,
            nodes,
            assumptions: result["assumptions"].clone(),
        }
    }

    fn is_skipped(&self) -> bool {
        self.outcome == "skipped"
    }
}

/// Runs the repository's scenario files that match the glob `patterns`, and returns their verdicts.
fn run_on_backend(backend: &str, patterns: &[&str], exit_code: i32) -> Vec<Verdict> {
    let project = Project::new();
    let mut command = project.command(&format!("run --backend {backend}"));
    for pattern in patterns {
        let files = glob::glob(&format!("{REPOSITORY_ROOT}/{pattern}")).unwrap();
        command.args(files.flatten());
    }

    Run::from_command(command).assert_exit(exit_code, &[]);
    assert_eq!(count_docker_resources(&project), 0);
    project.results().iter().map(Verdict::from_result).collect()
}

/// Asserts that each variant that runs on both `local` and `kind` gets the same verdict on both.
fn assert_both_backends_agree(exit_code: i32, patterns: &[&str]) {
    let (local_verdicts, kind_verdicts) = thread::scope(|scope| {
        let local_run = scope.spawn(|| run_on_backend("local", patterns, exit_code));
        let kind_verdicts = run_on_backend("kind", patterns, exit_code);
        (local_run.join().unwrap(), kind_verdicts)
    });

    let pairs: Vec<(Verdict, Verdict)> = local_verdicts
        .into_iter()
        .zip(kind_verdicts)
        .filter(|(local, kind)| !local.is_skipped() && !kind.is_skipped())
        .collect();
    assert!(pairs.len() > 25, "only {} ran on both", pairs.len());
    let differences: Vec<String> = pairs
        .iter()
        .filter(|(local, kind)| local != kind)
        .map(|(local, kind)| format!("local: {local:?}\nkind: {kind:?}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
#[ignore = "needs Docker and a node image"]
fn both_backends_give_the_same_verdicts() {
    assert_both_backends_agree(
        0,
        &[
            "scenarios/*.yaml",
            "harness/tests/scenarios/behaviours.yaml",
            "harness/tests/scenarios/webhooks.yaml",
        ],
    );
}

#[test]
#[ignore = "needs Docker and a node image"]
fn both_backends_give_the_same_verdicts_on_values_policies_and_steps() {
    assert_both_backends_agree(
        0,
        &[
            "scenarios/from-values/[bg]*.yaml",
            "scenarios/library/startup-taint-never-lifts.yaml",
            "harness/tests/scenarios/policies.yaml",
            "harness/tests/scenarios/steps.yaml",
            "harness/tests/scenarios/strict.yaml",
        ],
    );
}

#[test]
#[ignore = "needs Docker and a node image"]
fn fake_plugins_follow_their_configuration_as_the_simulated_ones_do() {
    assert_both_backends_agree(
        3,
        &[
            "harness/tests/hardware/plugin.yaml",
            "harness/tests/hardware/mig.yaml",
            "harness/tests/hardware/other-plugins.yaml",
        ],
    );
}

/// Makes an image that holds one of the host's programs.
fn import_image(program: &str, name: &str) {
    run_shell(&format!(
        "tar -ch {program} $(ldd {program} | grep -o '/[^ ]*') | docker import - {name}"
    ));
}

/// Each pod in the file must meet the same fate from a simulated kubelet, from a real one with
/// stand-ins, and from a real one with its real container.
#[test]
#[ignore = "needs Docker and a node image"]
fn real_kubelets_admit_and_start_what_the_simulated_ones_do() {
    let image = "landfall-test/sleep";
    import_image("/usr/bin/sleep", image);
    let run = |flags: &str| -> Vec<BTreeSet<String>> {
        let project = Project::new();
        let mut command = project.command(&format!("run --var image={image} {flags}"));
        command.arg(format!(
            "{REPOSITORY_ROOT}/harness/tests/scenarios/kubelet.yaml"
        ));
        Run::from_command(command).assert_exit(0, &[]);
        let results = project.results();
        results
            .iter()
            .map(|result| Verdict::from_result(result).findings)
            .collect()
    };

    let simulated = run("--backend local");
    assert_eq!(run("--backend kind"), simulated);
    assert_eq!(
        run(&format!("--backend kind --var real={image}")),
        simulated
    );
    run_shell(&format!("docker image rm {image}"));
}

/// Returns the host's values of the kernel settings that a privileged node container could change.
fn read_kernel_settings() -> String {
    run_shell(
        "cd /proc/sys; cat kernel/panic kernel/panic_on_oops kernel/pid_max \
         vm/overcommit_memory fs/nr_open fs/file-max",
    )
}

#[test]
#[ignore = "needs Docker and a node image"]
fn real_kubelets_behave_as_the_scenarios_say_and_the_host_stays_as_it_was() {
    let project = Project::new();
    let settings_before = read_kernel_settings();
    import_image("/usr/bin/bash", "landfall-test/shell");
    project.write("own-kubeconfig", "untouched");

    // The run also has to cope with a temporary folder whose path is long and contains a comma.
    let temp_folder = format!("tmp/a,b/{}", "x".repeat(120));
    project.write(&format!("{temp_folder}/.keep"), "");

    let mut command = project.command("run --backend kind");
    command
        .arg(format!("{REPOSITORY_ROOT}/harness/tests/kubelet"))
        .env("KUBECONFIG", project.path("own-kubeconfig"))
        .env("TMPDIR", project.path(&temp_folder));
    let run = Run::from_command(command);
    run_shell("docker image rm landfall-test/shell");

    let phrases = [
        "the kubelet is connected to 2 plugins",
        "it exited with code 7",
    ];
    run.assert_exit(0, &phrases);
    assert_eq!(project.read("own-kubeconfig"), "untouched");
    assert_eq!(read_kernel_settings(), settings_before);
}

#[test]
#[ignore = "needs Docker and a node image"]
fn a_kubelet_that_crashes_is_named_with_its_log() {
    let project = Project::new();
    let crash_kubelet = script_step(
        "
        node=$(basename \"$(kubectl get node a -o 'jsonpath={.spec.providerID}')\")
        docker exec \"$node\" sh -ec '\
            echo \"echo last words; exit 2\" >/var/lib/landfall/kubelet.sh; \
            systemctl restart kubelet
            until journalctl --unit kubelet | grep -q status=2; do sleep 0.1; done'",
    );
    let steps = [crash_kubelet.as_str(), APPLY_AGENT, PASSING_CHECK];
    project.add_scenario("crashes", "timeout: 10s", &steps);

    let phrases = [
        "did not settle",
        "kubelet stopped on the node a",
        "| last words",
    ];
    project.run("run --backend kind").assert_exit(3, &phrases);
}

#[test]
#[ignore = "needs Docker and a node image"]
fn a_failure_keeps_the_nodes_logs_and_no_container_outlives_its_run() {
    let project = Project::new();
    let wait_forever = "{run: 'touch ../waiting; sleep 9999'}";
    project.add_scenario("fails", "", &[APPLY_AGENT, FAILING_CHECK]);
    project.add_scenario("waits", "timeout: 1h", &[wait_forever, PASSING_CHECK]);

    let mut landfall = project
        .command("run --backend kind")
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the script to start", || project.path("waiting").exists());
    for component in ["a-kubelet", "a-containerd", "kube-scheduler"] {
        let log = project.read(&format!("reports/latest/evidence/1-fails/{component}.log"));
        assert!(log.lines().count() > 1, "{component}");
    }

    project.run("clean").assert_exit(0, &[]);
    assert_eq!(
        count_docker_resources(&project),
        4,
        "a run's three containers and its network are not for `clean`"
    );

    // No container is left after SIGKILL.
    landfall.kill().unwrap();
    landfall.wait().unwrap();
    project.assert_nothing_is_left();
    assert_eq!(count_docker_resources(&project), 0);

    // No container is left after a cluster has failed to start.
    run_shell(
        "tar -c -T /dev/null | docker import -c 'ENTRYPOINT [\"/absent\"]' - landfall-test/empty",
    );
    let run = project.run("run --backend kind --filter fails --node-image landfall-test/empty");
    assert_eq!(count_docker_resources(&project), 0);
    run_shell("docker image rm landfall-test/empty");
    run.assert_exit(
        3,
        &["kind could not create a cluster from landfall-test/empty"],
    );
}
