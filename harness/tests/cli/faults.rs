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
        .scenario(
            "node-changed",
            "timeout: 5s",
            &[APPLY, absent, &freeze, opened, absent],
        )
        .scenario("frozen-at-the-end", "", &[APPLY, HOLDS, &freeze])
        .scenario("next", "", &[APPLY, HOLDS]);
    project
        .run("run")
        .expect(3, &["still waiting for the controller manager"]);
    assert_eq!(project.outcomes(), ["error", "error", "passed", "passed"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_component_that_dies_is_an_error_with_its_log() {
    let (project, components) = (
        Project::new(),
        [
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ],
    );
    for program in components {
        project.scenario(
            program,
            "timeout: 1h",
            &[
                APPLY,
                &signal_step("KILL", program),
                "{run: sleep 9999}",
                HOLDS,
            ],
        );
    }
    project
        .scenario("next", "", &[APPLY, FAILS])
        .run("run")
        .expect(3, &[]);
    assert_eq!(
        project.outcomes(),
        ["error", "error", "error", "error", "failed"]
    );
    for (program, result) in components.iter().zip(project.results()) {
        assert!(
            result["message"]
                .as_str()
                .unwrap()
                .starts_with(&format!("{program} stopped")),
            "{result}"
        );
        assert!(
            result["log"].as_str().unwrap().lines().count() > 1,
            "{result}"
        );
    }
}

#[test]
fn a_second_run_leaves_the_first_ones_report_folder_alone() {
    let project = Project::new();
    let waits = "{run: 'touch ../waiting; until test -e ../done; do sleep 0.1; done'}";
    project.scenario("first", "", &[APPLY, FAILS]).scenario(
        "second",
        "timeout: 1h",
        &[APPLY, waits, HOLDS],
    );
    std::thread::scope(|scope| {
        scope.spawn(|| project.run("run").expect(1, &[]));
        eventually("the script to start", || project.path("waiting").exists());
        let runs = [
            project.run("run"),
            project.run("run absent"),
            project.run("run --filter first --report-dir own"),
        ];
        project.write("done", "");
        let [same_folder, bad_input, own_folder] = runs;
        same_folder.expect(3, &["another run is using it"]);
        bad_input.expect(2, &[]);
        own_folder.expect(1, &["UntoleratedTaint"]);
    });
    assert_eq!(project.outcomes(), ["failed", "passed"]);
    assert!(
        project
            .path("reports/latest/evidence/1-first/objects.json")
            .exists()
    );
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_is_named_and_leaves_no_part_of_a_report() {
    let project = Project::new();
    project
        .scenario("one", "", &[APPLY, HOLDS])
        .write("small/.keep", "");
    project
        .run_after(
            "unshare --mount",
            "mount -t tmpfs -o size=1m none tmp",
            "run",
        )
        .expect(3, &["o space left on device"]);
    assert_eq!(project.outcomes(), ["error"]);
    // The page fits, and the next report does not.
    let setup = r#"mount -t tmpfs -o size=8k none small; "$0" "$@" || echo "exit $? with [$(ls -A small)]"; exit"#;
    project
        .run_after("unshare --mount", setup, "run --report-dir small")
        .expect(0, &["No space left", "exit 3 with []"]);
}

#[test]
fn only_the_owner_can_reach_a_cluster() {
    let project = Project::new();
    let script = r#"set -e; folder=$(dirname "$(dirname "$KUBECONFIG")")
        test "$(stat -c %a "$folder")" = 700; test -S "$folder/etcd:0"
        kubectl --token wrong get nodes 2>&1 | grep -i -e unauthorized -e 'logged in'
        for p in /proc/[0-9]*; do
            if [ "$p/cwd" -ef "$folder" ]; then readlink "$p"/fd/* || true; tr '\0' ' ' < "$p/cmdline" >> ../flags; fi
        done | sed -n 's/^socket:.\([0-9]*\).$/\1/p' > ../sockets
        cat /proc/net/tcp* > ../tcp; kubectl config view --raw -o 'jsonpath={..token}' > ../token"#;
    project.scenario(
        "one",
        "",
        &[
            APPLY,
            &serde_json::json!({"run": script}).to_string(),
            HOLDS,
        ],
    );
    project.run("run").expect(0, &[]);
    let (sockets, table) = (project.read("sockets"), project.read("tcp"));
    let rows = table
        .lines()
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listening =
        rows.filter(|row| row[3] == "0A" && sockets.lines().any(|inode| inode == row[9]));
    assert_eq!(
        listening
            .map(|row| row[1].split(':').next().unwrap())
            .collect::<Vec<_>>(),
        ["0100007F"]
    );
    assert!(!project.read("flags").contains(&project.read("token")));
}

#[test]
fn a_script_that_hangs_or_floods_is_stopped() {
    let project = Project::new();
    project
        .scenario(
            "hangs",
            "timeout: 1s",
            &["{run: echo last words; sleep 9999}", HOLDS],
        )
        .scenario("floods", "", &["{run: 'yes'}", HOLDS]);
    project.run("run").expect(
        3,
        &[
            "in vain for the script to end",
            "last words",
            "more than the limit of 64 MiB",
        ],
    );
    assert_eq!(project.outcomes(), ["error", "error"]);
    project.assert_nothing_is_left();
}

#[test]
fn tools_that_are_missing_or_broken_are_named() {
    let project = Project::new();
    project.scenario("one", "", &[APPLY, HOLDS]);
    project
        .run("run --bin-dir bin")
        .expect(3, &["bin has no etcd"]);
    for program in [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubectl",
    ] {
        project.write(
            &format!("bin/{program}"),
            "#!/bin/sh\necho the disk is full; exit 7",
        );
        std::fs::set_permissions(
            project.path(&format!("bin/{program}")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    project
        .run("run --bin-dir bin")
        .expect(3, &["etcd stopped (exit status: 7)", "the disk is full"]);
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
    let broken = "{apiVersion: landfall/v1, kind: Scenario, name: broken, cluster: gate.yaml, matrix: {try: [1, 2, 3]},
                   steps: [{expect: {nodeCount: {nodes: all, min: 1}}}]}";
    project
        .scenario("healthy", "", &[APPLY, HOLDS])
        .write("scenarios/a-first.yaml", broken);
    project.run("run").expect(
        3,
        &[
            "NoSuchGate",
            "not tried, because the same cluster has twice failed to start",
        ],
    );
    assert_eq!(project.outcomes(), ["error", "error", "error", "passed"]);
}

#[test]
fn a_long_temporary_folder_with_a_comma_works() {
    let project = Project::new();
    let chart = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/harness/tests/scenarios/files/chart"
    );
    let helm = serde_json::json!({"helm": {"chart": chart, "values": {"unread": 1}}}).to_string();
    project.scenario(
        "one",
        "matrix: {run: [1, 2]}",
        &[APPLY, &helm, HOLDS, "{expect: {valuesConsumed: {}}}"],
    );
    let folder = project.path(&format!("tmp/a,b \"c\"/{}", "long".repeat(40)));
    std::fs::create_dir_all(&folder).unwrap();
    let mut command = project.command("run");
    command.env("TMPDIR", folder);
    let run = Run::of(command).expect(1, &["DroppedValue"]);
    assert_eq!(
        (
            project.outcomes(),
            run.said.matches("Started a cluster").count()
        ),
        (vec!["failed".into(); 2], 1)
    );
}
