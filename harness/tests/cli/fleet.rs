//! `check`, `explain` and `capture`, against a live cluster that the test makes.

use serde_json::{Value, json};

use crate::project::*;

const CHECKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/checks");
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
          containers: [{name: c, image: hunter2.example.com/c:1, args: [hunter2], env: [{name: K, value: hunter2}]}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: refused}
    spec:
      selector: {matchLabels: {app: refused}}
      template:
        metadata: {labels: {app: refused}}
        spec: {serviceAccountName: absent, tolerations: [{operator: Exists}], containers: [{name: c, image: c}]}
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

fn write_check(project: &Project, name: &str, check: &str) {
    project.write(
        name,
        &format!(
            "apiVersion: landfall/v1\nkind: Scenario\nname: c\nsteps: {{expect: {{{check}}}}}"
        ),
    );
}

#[test]
fn a_broken_cluster_is_checked_explained_captured_and_replayed() {
    let project = Project::new();
    project.write("scenarios/workloads.txt", WORKLOADS);
    write_check(
        &project,
        "nodes.yaml",
        "nodeLabel: {nodes: {selector: pool=a}, rule: pool=a}",
    );
    write_check(
        &project,
        "pods.yaml",
        "scheduled: {workloads: ds/*, nodes: b}",
    );
    // The reader may only list nodes, and gets its token from a credential plugin.
    let script = r#"cd ..; set -x
        expect() { want=$1; shift; "$LANDFALL" "$@"; test $? = $want || exit 1; }
        expect 1 check pods.yaml --report-dir live
        expect 0 explain lost > explained; expect 0 explain -o json > live.json
        expect 0 capture -o captured; expect 0 capture -o anonymous --anonymize
        kubectl get nodes,ds,pods -A -o json | expect 0 explain --from - -o json > dump.json || exit 1
        printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}' "$(kubectl create token reader)" > token
        kubectl config set-credentials reader --exec-command cat --exec-arg "$PWD/token" --exec-api-version client.authentication.k8s.io/v1 --exec-interactive-mode Never
        kubectl config set-credentials stale --token stale
        for user in reader stale; do kubectl config set-context $user --cluster landfall --user $user; done
        export HTTPS_PROXY=http://127.0.0.1:1
        expect 0 check nodes.yaml --context reader --report-dir other
        expect 3 check pods.yaml --context reader --report-dir other > forbidden
        expect 3 explain --context stale 2> stale"#;
    let tainted_later = "{node: {nodes: a, taint: 'later:NoSchedule'}}";
    project.scenario(
        "broken",
        "",
        &[
            APPLY,
            "{apply: {files: workloads.txt}}",
            tainted_later,
            &json!({"run": script}).to_string(),
            HOLDS,
        ],
    );
    let mut run = project.command("run");
    run.env("LANDFALL", assert_cmd::cargo::cargo_bin!("landfall"));
    Run::of(run).expect(0, &[]);
    let placements = project.results()[0]["placements"].clone();
    assert!(
        project
            .read("forbidden")
            .contains("listing DaemonSets is forbidden")
            && project.read("stale").contains("may have expired")
    );
    assert!(
        project
            .read("explained")
            .contains("1 DaemonSet wants no pods")
            && project
                .read("explained")
                .contains("tolerations: [{key: dedicated")
    );
    assert_eq!(project.read("live.json"), project.read("dump.json"));
    let told: Value = serde_json::from_str(&project.read("live.json")).unwrap();
    assert_eq!(
        told["workloads"]["default/daemonset/lost"]["excluded"]["b"],
        json!(["UntoleratedTaint"])
    );

    project.run("run captured").expect(0, &[]);
    assert_eq!(project.results()[0]["placements"], placements);
    project.run("run anonymous").expect(0, &[]);
    assert_eq!(
        project.results()[0]["placements"]["default/daemonset/agent"],
        json!(["node-1"])
    );
    assert!(project.read("anonymous/workloads.yaml").contains("node-2"));
    let replay = project.read("captured/scenario.yaml")
        + "\n- expect: {scheduled: {workloads: ds/*, nodes: b}}\n";
    project.write("captured/scenario.yaml", &replay);
    project.run("run captured").expect(1, &[]);
    let findings = |result: &Value| {
        result["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| json!([own["workload"], own["reason"]]))
            .collect::<Vec<_>>()
    };
    let live: Value = serde_json::from_str(&project.read("live/report.json")).unwrap();
    assert_eq!(
        findings(&project.results()[0]),
        findings(&live["results"][0])
    );
    for file in ["captured", "live", "reports"]
        .iter()
        .flat_map(|folder| walkdir::WalkDir::new(project.path(folder)))
        .flatten()
    {
        assert!(
            !std::fs::read_to_string(file.path())
                .unwrap_or_default()
                .contains("hunter2"),
            "{}",
            file.path().display()
        );
    }
}

#[test]
fn the_ready_made_checks_hold_and_fail() {
    let project = Project::new();
    for (cloud, label) in [
        ("gke", "gke-no-default-nvidia-gpu-device-plugin"),
        ("oke", "oci.oraclecloud.com/disable-gpu-device-plugin"),
    ] {
        for (labels, codes) in [(json!({label: "true"}), [0, 1]), (json!({}), [1, 0])] {
            let node = json!({"kind": "Node", "metadata": {"name": "a", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": "0"}}});
            project.write("dump.json", &node.to_string());
            for (owner, code) in ["operator", "provider"].into_iter().zip(codes) {
                let mut check = project.command("check --from dump.json");
                check.arg(format!("{CHECKS}/{cloud}-{owner}-owns.yaml"));
                Run::of(check).expect(code, &[]);
            }
        }
    }
    project.write("notes.yaml", "just: text");
    write_check(&project, "c.yaml", "nodeCount: {nodes: all, min: 1}");
    project
        .run("check c.yaml --from notes.yaml")
        .expect(2, &["neither a dump"]);
    project
        .scenario("writes", "", &[APPLY, HOLDS])
        .run("check --from dump.json")
        .expect(2, &["only `expect` steps", "no `cluster`"]);
}

#[test]
fn shards_take_each_variant_exactly_once() {
    let project = Project::new();
    project.scenario("s", "matrix: {size: [1, 2, 3]}", &[HOLDS]);
    let listed = |shard: &str| {
        project
            .run(&format!("list --shard {shard}"))
            .expect(0, &[])
            .said
    };
    assert_eq!(
        [listed("1/2"), listed("2/2")],
        ["s/size=1\ns/size=3\n", "s/size=2\n"]
    );
    project
        .run("list --shard 3/2")
        .expect(2, &["I from 1 to N"]);
}
