//! Tests runs in which a tool, the cluster or the machine breaks.
//!
//! The result must be an error, never a failure or a pass, and must not affect later scenarios.

use std::{fs, thread};

use serde_json::json;

use crate::project::{
    APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, Run, SAMPLE_CHART, script_step,
    signal_step, wait_until,
};

const CONTROL_PLANE_COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

#[test]
#[ignore = "slow"]
fn no_placement_check_passes_while_the_controller_manager_is_frozen() {
    let project = Project::new();
    let freeze = signal_step("STOP", "kube-controller-manager");
    // A frozen controller manager creates no pods, so a naive harness would pass this check.
    let expect_no_pod = "{expect: {notScheduled: {workloads: ds/agent, nodes: b}}}";
    let remove_taint = "{node: {nodes: b, taint: dedicated-}}";

    project.add_scenario(
        "never-seen",
        "timeout: 5s",
        &[&freeze, APPLY_AGENT, expect_no_pod],
    );
    project.add_scenario(
        "node-changed",
        "timeout: 5s",
        &[
            APPLY_AGENT,
            expect_no_pod,
            &freeze,
            remove_taint,
            expect_no_pod,
        ],
    );
    project.add_scenario(
        "frozen-at-the-end",
        "",
        &[APPLY_AGENT, PASSING_CHECK, &freeze],
    );
    project.add_scenario("next", "", &[APPLY_AGENT, PASSING_CHECK]);

    project
        .run("run")
        .assert_exit(3, &["still waiting for the controller manager"]);
    assert_eq!(project.outcomes(), ["error", "error", "passed", "passed"]);
    project.assert_nothing_is_left();
}

#[test]
#[ignore = "slow"]
fn a_component_that_dies_is_an_error_with_its_log() {
    let project = Project::new();
    for component in CONTROL_PLANE_COMPONENTS {
        let kill = signal_step("KILL", component);
        let steps = [APPLY_AGENT, &kill, "{run: sleep 9999}", PASSING_CHECK];
        project.add_scenario(component, "timeout: 1h", &steps);
    }
    project.add_scenario("next", "", &[APPLY_AGENT, FAILING_CHECK]);

    project.run("run").assert_exit(3, &[]);
    assert_eq!(
        project.outcomes(),
        ["error", "error", "error", "error", "failed"]
    );
    for (component, result) in CONTROL_PLANE_COMPONENTS.iter().zip(project.results()) {
        let message = result["message"].as_str().unwrap();
        assert!(
            message.starts_with(&format!("{component} stopped")),
            "{result}"
        );
        let log = result["log"].as_str().unwrap();
        assert!(log.lines().count() > 1, "{result}");
    }
}

#[test]
#[ignore = "slow"]
fn a_second_run_leaves_the_first_ones_report_folder_alone() {
    let project = Project::new();
    let wait_for_test = "{run: 'touch ../waiting; until test -e ../done; do sleep 0.1; done'}";
    project.add_scenario("first", "", &[APPLY_AGENT, FAILING_CHECK]);
    project.add_scenario(
        "second",
        "timeout: 1h",
        &[APPLY_AGENT, wait_for_test, PASSING_CHECK],
    );

    thread::scope(|scope| {
        scope.spawn(|| project.run("run").assert_exit(1, &[]));
        wait_until("the script to start", || project.path("waiting").exists());

        let same_folder = project.run("run");
        let bad_input = project.run("run absent");
        let other_folder = project.run("run --filter first --report-dir own");

        // The first run is released before any assertion, or a panic would leave the scope waiting.
        project.write("done", "");
        same_folder.assert_exit(3, &["another run is using it"]);
        bad_input.assert_exit(2, &[]);
        other_folder.assert_exit(1, &["UntoleratedTaint"]);
    });

    assert_eq!(project.outcomes(), ["failed", "passed"]);
    let evidence = project.path("reports/latest/evidence/1-first/objects.json");
    assert!(evidence.exists());
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_is_named_and_leaves_no_part_of_a_report() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    project.write("small/.keep", "");

    // The temporary folder is too small for a cluster.
    let setup = "mount -t tmpfs -o size=1m none tmp";
    project
        .run_in_shell("unshare --mount", setup, "run")
        .assert_exit(3, &["o space left on device"]);
    assert_eq!(project.outcomes(), ["error"]);

    // The report folder has space for `report.html`, but not for the report that is written next.
    let setup = "mount -t tmpfs -o size=8k none small; \
        \"$0\" \"$@\" || echo \"exit $? with [$(ls -A small)]\"; exit";
    project
        .run_in_shell("unshare --mount", setup, "run --report-dir small")
        .assert_exit(0, &["No space left", "exit 3 with []"]);
}

/// Checks that the cluster's folder is private, that etcd's socket is in it, and that the API
/// server rejects a wrong token. The script then writes these files to the project:
///
/// - `flags`: the components' command lines;
/// - `sockets`: the inodes of the components' sockets;
/// - `tcp`: the kernel's tables of TCP sockets;
/// - `token`: the token in the cluster's kubeconfig.
const INSPECT_ACCESS_SCRIPT: &str = concat!(
    r#"set -e; folder=$(dirname "$(dirname "$KUBECONFIG")")
        test "$(stat -c %a "$folder")" = 700; test -S "$folder/etcd:0"
        kubectl --token wrong get nodes 2>&1 | grep -i -e unauthorized -e 'logged in'
        for p in /proc/[0-9]*; do
            if [ "$p/cwd" -ef "$folder" ]; then readlink "$p"/fd/* || true; "#,
    r#"tr '\0' ' ' < "$p/cmdline" >> ../flags; fi
        done | sed -n 's/^socket:.\([0-9]*\).$/\1/p' > ../sockets
        cat /proc/net/tcp* > ../tcp; kubectl config view --raw -o 'jsonpath={..token}' > ../token"#
);

/// Returns the local IP address of each listening socket in `tcp_table` whose inode is a line of
/// `inodes`. The table and the addresses are in the format of `/proc/net/tcp`.
fn listening_addresses<'a>(tcp_table: &'a str, inodes: &str) -> Vec<&'a str> {
    const LOCAL_ADDRESS_COLUMN: usize = 1;
    const STATE_COLUMN: usize = 3;
    const INODE_COLUMN: usize = 9;
    const LISTEN_STATE: &str = "0A";

    let mut addresses = Vec::new();
    for row in tcp_table.lines() {
        let columns: Vec<&str> = row.split_whitespace().collect();
        let is_listening = columns[STATE_COLUMN] == LISTEN_STATE;
        if is_listening && inodes.lines().any(|inode| inode == columns[INODE_COLUMN]) {
            let (address, _port) = columns[LOCAL_ADDRESS_COLUMN].split_once(':').unwrap();
            addresses.push(address);
        }
    }
    addresses
}

#[test]
fn only_the_owner_can_reach_a_cluster() {
    let project = Project::new();
    let inspect = script_step(INSPECT_ACCESS_SCRIPT);
    project.add_scenario("one", "", &[APPLY_AGENT, &inspect, PASSING_CHECK]);
    project.run("run").assert_exit(0, &[]);

    // The cluster listens on one TCP port only, at 127.0.0.1.
    let inodes = project.read("sockets");
    let tcp_table = project.read("tcp");
    assert_eq!(listening_addresses(&tcp_table, &inodes), ["0100007F"]);

    // Other users can read a command line, so the token must not be in one.
    assert!(!project.read("flags").contains(&project.read("token")));
}

#[test]
#[ignore = "slow"]
fn a_script_that_hangs_or_floods_is_stopped() {
    let project = Project::new();
    let hang = "{run: echo last words; sleep 9999}";
    project.add_scenario("hangs", "timeout: 1s", &[hang, PASSING_CHECK]);
    project.add_scenario("floods", "", &["{run: 'yes'}", PASSING_CHECK]);

    let phrases = [
        "in vain for the script to end",
        "last words",
        "more than the limit of 64 MiB",
    ];
    project.run("run").assert_exit(3, &phrases);
    assert_eq!(project.outcomes(), ["error", "error"]);
    project.assert_nothing_is_left();
}

#[test]
fn tools_that_are_missing_or_broken_are_named() {
    let project = Project::new();
    project.add_scenario("one", "", &[APPLY_AGENT, PASSING_CHECK]);
    project
        .run("run --bin-dir bin")
        .assert_exit(3, &["bin has no etcd"]);

    for program in CONTROL_PLANE_COMPONENTS.into_iter().chain(["kubectl"]) {
        project.write_fake_tool(program, "echo the disk is full; exit 7");
    }
    project
        .run("run --bin-dir bin")
        .assert_exit(3, &["etcd stopped (exit status: 7)", "the disk is full"]);
    assert_eq!(project.outcomes(), ["error"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_cluster_that_wont_start_voids_only_the_variants_that_ask_for_it() {
    let project = Project::new();
    project.write(
        "scenarios/gate.yaml",
        "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, featureGates: {NoSuchGate: true}}",
    );
    let broken_scenario = "{apiVersion: landfall/v1, kind: Scenario, name: broken, \
                   cluster: gate.yaml, matrix: {try: [1, 2, 3]},
                   steps: [{expect: {nodeCount: {nodes: all, min: 1}}}]}";
    project.write("scenarios/a-first.yaml", broken_scenario);
    project.add_scenario("healthy", "", &[APPLY_AGENT, PASSING_CHECK]);

    let phrases = [
        "NoSuchGate",
        "not tried, because the same cluster has twice failed to start",
    ];
    project.run("run").assert_exit(3, &phrases);
    assert_eq!(project.outcomes(), ["error", "error", "error", "passed"]);
}

#[test]
#[ignore = "slow"]
fn a_long_temporary_folder_with_a_comma_works() {
    let project = Project::new();
    let helm = json!({"helm": {"chart": SAMPLE_CHART, "values": {"unread": 1}}}).to_string();
    let steps = [
        APPLY_AGENT,
        &helm,
        PASSING_CHECK,
        "{expect: {valuesConsumed: {}}}",
    ];
    project.add_scenario("one", "matrix: {run: [1, 2]}", &steps);

    let temp_folder = project.path(&format!("tmp/a,b \"c\"/{}", "long".repeat(40)));
    fs::create_dir_all(&temp_folder).unwrap();
    let mut command = project.command("run");
    command.env("TMPDIR", temp_folder);

    // Both variants reach their last check, and the cluster is reset between them, not replaced.
    let run = Run::from_command(command).assert_exit(1, &["DroppedValue"]);
    assert_eq!(project.outcomes(), ["failed"; 2]);
    assert_eq!(run.count_cluster_starts(), 1);
}
