//! Tests `check`, `explain` and `capture`, on dumps and on a live cluster that the test starts.

use serde_json::{Value, json};

use crate::project::{
    APPLY_AGENT, PASSING_CHECK, Project, Run, assert_contains, landfall_binary, script_step,
};

const READY_MADE_CHECKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checks");

/// The objects of the broken cluster.
///
/// The DaemonSet `lost` selects a node whose taint it does not tolerate, and the pods of `refused`
/// are not admitted. The ServiceAccount `reader` may only list nodes. `hunter2` marks the values
/// that must not reach a capture or a report.
const WORKLOADS: &str = "
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: hunter2}}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: lost, annotations: {note: hunter2}}
    spec:
      selector: {matchLabels: {app: lost}}
      template:
        metadata: {labels: {app: lost}}
        spec:
          nodeSelector: {kubernetes.io/hostname: b}
          containers: [{name: c, image: hunter2.example.com/c:1, args: [hunter2], \
                        env: [{name: K, value: hunter2}]}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: refused}
    spec:
      selector: {matchLabels: {app: refused}}
      template:
        metadata: {labels: {app: refused}}
        spec: {serviceAccountName: absent, tolerations: [{operator: Exists}], \
               containers: [{name: c, image: c}]}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: reader}
    rules: [{apiGroups: [''], resources: [nodes], verbs: [list]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: reader}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
    subjects: [{kind: ServiceAccount, name: reader, namespace: default}]
";

/// Runs `check`, `explain` and `capture` on the live cluster, and saves their output in files.
///
/// The script then tries two more users. `reader` may only list nodes, and gets its token from a
/// credential plugin. `stale` has a token that the API server rejects.
const INSPECT_SCRIPT: &str = "cd ..; set -x
        expect() { want=$1; shift; \"$LANDFALL\" \"$@\"; test $? = $want || exit 1; }
        expect 1 check pods.yaml --report-dir live
        expect 0 explain lost > explained; expect 0 explain -o json > live.json
        expect 0 capture -o captured; expect 0 capture -o anonymous --anonymize
        kubectl get nodes,ds,pods -A -o json | \
            expect 0 explain --from - -o json > dump.json || exit 1
        printf '{\"apiVersion\": \"client.authentication.k8s.io/v1\", \
            \"kind\": \"ExecCredential\", \"status\": {\"token\": \"%s\"}}' \
            \"$(kubectl create token reader)\" > token
        kubectl config set-credentials reader --exec-command cat --exec-arg \"$PWD/token\" \
            --exec-api-version client.authentication.k8s.io/v1 --exec-interactive-mode Never
        kubectl config set-credentials stale --token stale
        for user in reader stale; do \
            kubectl config set-context $user --cluster landfall --user $user; \
        done
        export HTTPS_PROXY=http://127.0.0.1:1
        expect 0 check nodes.yaml --context reader --report-dir other
        expect 3 check pods.yaml --context reader --report-dir other > forbidden
        expect 3 explain --context stale 2> stale";

/// Writes a scenario for `landfall check`, which has no cluster and only the given check.
fn write_check(project: &Project, file: &str, check: &str) {
    let scenario =
        format!("apiVersion: landfall/v1\nkind: Scenario\nname: c\nsteps: {{expect: {{{check}}}}}");
    project.write(file, &scenario);
}

/// Starts a cluster that has [`WORKLOADS`], and runs [`INSPECT_SCRIPT`] on it.
fn inspect_broken_cluster(project: &Project) {
    project.write("scenarios/workloads.txt", WORKLOADS);
    write_check(
        project,
        "nodes.yaml",
        "nodeLabel: {nodes: {selector: pool=a}, rule: pool=a}",
    );
    write_check(
        project,
        "pods.yaml",
        "scheduled: {workloads: ds/*, nodes: b}",
    );

    let steps = [
        APPLY_AGENT,
        "{apply: {files: workloads.txt}}",
        // The agent's pod stays on the node `a`, although a new pod could no longer land there.
        "{node: {nodes: a, taint: 'later:NoSchedule'}}",
        &script_step(INSPECT_SCRIPT),
        PASSING_CHECK,
    ];
    project.add_scenario("broken", "", &steps);

    let mut command = project.command("run");
    command.env("LANDFALL", landfall_binary());
    Run::from_command(command).assert_exit(0, &[]);
}

/// Returns the workload and the reason of each finding in a result.
fn workloads_and_reasons(result: &Value) -> Vec<Value> {
    let findings = result["findings"].as_array().unwrap();
    findings
        .iter()
        .map(|finding| json!([finding["workload"], finding["reason"]]))
        .collect()
}

#[test]
fn a_broken_cluster_is_checked_explained_captured_and_replayed() {
    let project = Project::new();
    inspect_broken_cluster(&project);
    let live_placements = project.results()[0]["placements"].clone();

    // A missing permission and a rejected token are both explained.
    assert_contains(
        &project.read("forbidden"),
        "listing DaemonSets is forbidden",
    );
    assert_contains(&project.read("stale"), "may have expired");

    // `explain` finds the lost DaemonSet, and says the same about the cluster as about its dump.
    let explanation = project.read("explained");
    assert_contains(&explanation, "1 DaemonSet wants no pods");
    assert_contains(&explanation, "tolerations: [{key: dedicated");
    assert_eq!(project.read("live.json"), project.read("dump.json"));
    let lost = &project.read_json("live.json")["workloads"]["default/daemonset/lost"];
    assert_eq!(lost["excluded"]["b"], json!(["UntoleratedTaint"]));

    // Both captures reproduce the placement. The anonymous one renames the nodes.
    project.run("run captured").assert_exit(0, &[]);
    assert_eq!(project.results()[0]["placements"], live_placements);
    project.run("run anonymous").assert_exit(0, &[]);
    let anonymous_placements = &project.results()[0]["placements"];
    assert_eq!(
        anonymous_placements["default/daemonset/agent"],
        json!(["node-1"])
    );
    assert_contains(&project.read("anonymous/workloads.yaml"), "node-2");

    // The check that failed on the live cluster fails for the same reasons on the capture.
    let scenario_with_check = project.read("captured/scenario.yaml")
        + "\n- expect: {scheduled: {workloads: ds/*, nodes: b}}\n";
    project.write("captured/scenario.yaml", &scenario_with_check);
    project.run("run captured").assert_exit(1, &[]);
    let live_report = project.read_json("live/report.json");
    assert_eq!(
        workloads_and_reasons(&project.results()[0]),
        workloads_and_reasons(&live_report["results"][0])
    );

    for folder in ["captured", "live", "reports"] {
        for (path, text) in project.read_files(folder) {
            assert!(!text.contains("hunter2"), "{}", path.display());
        }
    }
}

/// Writes a dump of one GPU node with the given labels to `dump.json`.
fn write_node_dump(project: &Project, labels: &Value) {
    let node = json!({
        "kind": "Node",
        "metadata": {"name": "a", "labels": labels},
        "status": {"allocatable": {"nvidia.com/gpu": "0"}},
    });
    project.write("dump.json", &node.to_string());
}

/// Checks whether `owner` owns the device plugin in `dump.json`, using the ready-made check.
fn check_plugin_owner(project: &Project, cloud: &str, owner: &str) -> Run {
    let mut command = project.command("check --from dump.json");
    command.arg(format!("{READY_MADE_CHECKS}/{cloud}-{owner}-owns.yaml"));
    Run::from_command(command)
}

#[test]
fn the_ready_made_checks_hold_and_fail() {
    let project = Project::new();
    for (cloud, opt_out_label) in [
        ("gke", "gke-no-default-nvidia-gpu-device-plugin"),
        ("oke", "oci.oraclecloud.com/disable-gpu-device-plugin"),
    ] {
        write_node_dump(&project, &json!({opt_out_label: "true"}));
        check_plugin_owner(&project, cloud, "operator").assert_exit(0, &[]);
        check_plugin_owner(&project, cloud, "provider").assert_exit(1, &[]);

        write_node_dump(&project, &json!({}));
        check_plugin_owner(&project, cloud, "operator").assert_exit(1, &[]);
        check_plugin_owner(&project, cloud, "provider").assert_exit(0, &[]);
    }

    // `check` refuses a file that is not a dump.
    project.write("notes.yaml", "just: text");
    write_check(&project, "c.yaml", "nodeCount: {nodes: all, min: 1}");
    project
        .run("check c.yaml --from notes.yaml")
        .assert_exit(2, &["neither a dump"]);

    // It also refuses a scenario that would write to the cluster.
    project.add_scenario("writes", "", &[APPLY_AGENT, PASSING_CHECK]);
    project
        .run("check --from dump.json")
        .assert_exit(2, &["only `expect` steps", "no `cluster`"]);
}

#[test]
fn shards_take_each_variant_exactly_once() {
    let project = Project::new();
    project.add_scenario("s", "matrix: {size: [1, 2, 3]}", &[PASSING_CHECK]);

    let first = project.run("list --shard 1/2").assert_exit(0, &[]);
    assert_eq!(first.output, "s/size=1\ns/size=3\n");

    let second = project.run("list --shard 2/2").assert_exit(0, &[]);
    assert_eq!(second.output, "s/size=2\n");

    project
        .run("list --shard 3/2")
        .assert_exit(2, &["I from 1 to N"]);
}
