//! Tests `--backend existing`, against a cluster that each test starts for itself.
//!
//! An outer Landfall starts a local cluster and fills it with somebody else's objects. One of its
//! `run` steps then starts the Landfall under test, which uses that cluster as an existing one.

use serde_json::json;

use crate::project::{
    APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, Run, SAMPLE_CHART, apply_step,
    assert_contains, landfall_binary, script_step,
};

/// A step that applies somebody else's objects, which the run under test must not change or adopt.
const APPLY_THEIR_OBJECTS: &str = "{apply: {files: agent.yaml, replace: {agent: theirs}, objects: [
    {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {key: old}},
    {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: theirs, labels: {app: web}},
     spec: {selector: {matchLabels: {app: web}},
            template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: c}]}}}},
    {apiVersion: v1, kind: Endpoints, metadata: {name: theirs}},
    {apiVersion: v1, kind: PersistentVolume, metadata: {name: free},
     spec: {storageClassName: disk, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, \
            hostPath: {path: /absent}}},
    {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-theirs-0},
     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}},
    {apiVersion: v1, kind: Pod, metadata: {name: orphan, labels: {app: adopter}}, \
     spec: {containers: [{name: c, image: c}]}}]}}";

/// Defines the shell function `state`, which prints the name and the resource version of every
/// object that a run could leave changed.
const STATE_FUNCTION: &str = "state() { \
    kubectl get nodes,ns,ds,rs,pods,cm,secrets,clusterroles,pvc,pv,endpoints -A \
    -o custom-columns=NAME:.metadata.name,VERSION:.metadata.resourceVersion; }";

/// Returns a YAML document with a scenario that has no `cluster`, as this backend requires.
fn scenario(name: &str, steps: &[&str]) -> String {
    format!(
        "---\napiVersion: landfall/v1\nkind: Scenario\nname: {name}\nsteps: [{}]\n",
        steps.join(", ")
    )
}

/// Returns a step that applies a StatefulSet, whose pod gets the claim `data-{name}-0`.
fn stateful_set_step(name: &str, storage_class: &str) -> String {
    let labels = json!({"db": name});
    apply_step(&json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "c", "image": "c"}]},
            },
            "volumeClaimTemplates": [{
                "metadata": {"name": "data"},
                "spec": {
                    "storageClassName": storage_class,
                    "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": "1Gi"}},
                },
            }],
        },
    }))
}

/// Starts a cluster that has somebody else's objects, runs `script` on it, and asserts that the
/// cluster is exactly as before afterwards. The script finds the binary under test in `$LANDFALL`.
fn assert_script_leaves_cluster_unchanged(project: &Project, script: &str) {
    let script =
        format!("set -e; cd ..; {STATE_FUNCTION}; state > before\n{script}\nstate > after");
    let check_their_pod = PASSING_CHECK.replace("agent", "theirs");
    let steps = [APPLY_THEIR_OBJECTS, &script_step(&script), &check_their_pod];
    project.add_scenario("host", "timeout: 5m", &steps);

    // The outer run reports to its own folder, so `reports/latest` is that of the run under test.
    let mut outer = project.command("run scenarios/all.yaml --report-dir host");
    outer.env("LANDFALL", landfall_binary());
    Run::from_command(outer).assert_exit(0, &[]);
    assert_eq!(project.read("before"), project.read("after"));
}

/// Runs `scenarios` on an existing cluster, asserts that they leave it unchanged, and returns the
/// run's standard output. The scenarios may pass or fail, but must not end with an error.
fn run_on_existing_cluster(project: &Project, scenarios: &str) -> String {
    project.write("scenarios/real.yaml", scenarios);
    assert_script_leaves_cluster_unchanged(
        project,
        "\"$LANDFALL\" run scenarios/real.yaml --backend existing --context landfall > said \
         || test $? = 1",
    );
    project.read("said")
}

/// A scenario that makes a write which the guard must refuse.
struct RefusedWrite {
    scenario: String,
    /// Text that the message of the scenario's first finding must contain.
    cause: &'static str,
}

impl RefusedWrite {
    /// Builds a scenario that runs `steps`, followed by [`PASSING_CHECK`].
    fn new(name: &str, steps: &[&str], cause: &'static str) -> Self {
        let mut steps = steps.to_vec();
        steps.push(PASSING_CHECK);
        Self {
            scenario: scenario(name, &steps),
            cause,
        }
    }
}

/// Asserts that each write fails for its own cause, and that the cluster is left unchanged.
fn assert_all_refused(writes: &[RefusedWrite]) {
    let project = Project::new();
    let scenarios: String = writes.iter().map(|write| write.scenario.as_str()).collect();
    let output = run_on_existing_cluster(&project, &scenarios);

    assert_eq!(project.outcomes(), vec!["failed"; writes.len()], "{output}");
    for (result, write) in project.results().iter().zip(writes) {
        let message = result["findings"][0]["message"].as_str().unwrap();
        assert!(
            message.contains(write.cause),
            "no `{}` in:\n{output}",
            write.cause
        );
    }
}

#[test]
fn it_removes_what_it_made_after_a_pass_and_after_a_failure() {
    let project = Project::new();
    let install_chart = json!({"helm": {"chart": SAMPLE_CHART, "namespace": "new"}}).to_string();
    let create_role_and_delete_pods = "{run: 'kubectl create clusterrole mine \
        --verb get --resource pods && kubectl delete pods -l app=agent'}";
    let change_created_objects = script_step(
        "set -e; kubectl create deployment mine --image c; kubectl expose deployment mine --port 80
        kubectl scale deployment mine --replicas 2; kubectl label service mine a=b; \
        kubectl set image deploy/mine c=d
        kubectl label pods -l app=agent app-",
    );
    let passing_steps = [
        APPLY_AGENT,
        &install_chart,
        create_role_and_delete_pods,
        PASSING_CHECK,
        &change_created_objects,
        "{expect: {everythingScheduled: {}}}",
        &stateful_set_step("own", "other"),
        "{run: kubectl wait --for create pvc/data-own-0}",
    ];
    let scenarios = [
        scenario("holds", &passing_steps),
        scenario("fails", &[APPLY_AGENT, FAILING_CHECK]),
    ];

    let output = run_on_existing_cluster(&project, &scenarios.concat());
    assert_eq!(project.outcomes(), ["passed", "failed"], "{output}");

    let results = project.results();
    assert_eq!(results[0]["simulated"], json!([]));
    let message = results[1]["findings"][0]["message"].as_str().unwrap();
    assert!(message.contains("dedicated=ml"), "{output}");

    // The evidence holds the scenario's objects, and nobody else's.
    let evidence = project.read("reports/latest/evidence/2-fails/objects.json");
    assert_contains(&evidence, "\"agent\"");
    assert!(!evidence.contains("theirs"));
}

#[test]
fn it_refuses_to_change_what_it_did_not_make_or_to_leave_orphans() {
    let overwrite_config_map = "{apply: {objects: \
        {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {key: new}}}}";
    let delete_their_pods = "{delete: {podsOf: ds/theirs}}";
    let label_node = "{run: kubectl label node a x=y}";
    let orphan_pods = "{run: kubectl delete ds agent --cascade=orphan}";

    assert_all_refused(&[
        RefusedWrite::new(
            "takes-over",
            &[overwrite_config_map],
            "configmaps/theirs was there before",
        ),
        RefusedWrite::new("deletes", &[delete_their_pods], "was there before"),
        RefusedWrite::new("labels", &[label_node], "never changes a node"),
        RefusedWrite::new("orphans", &[APPLY_AGENT, orphan_pods], "what it orphans"),
    ]);
}

#[test]
#[ignore = "slow"]
fn it_refuses_objects_that_would_adopt_somebody_elses() {
    let apply_daemon_set = "{apply: {files: agent.yaml, replace: {agent: adopter}}}";
    let apply_service = "{apply: {objects: \
        {apiVersion: v1, kind: Service, metadata: {name: theirs}, spec: {clusterIP: None}}}}";
    // kubectl sends this Deployment as protobuf instead of JSON.
    let create_deployment = "{run: kubectl create deployment web --image c}";
    let apply_claim_server_side = script_step(
        "kubectl create namespace new && \
        echo '{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c},
        spec: {storageClassName: disk, accessModes: [ReadWriteOnce], \
               resources: {requests: {storage: 1Gi}}}}' |
        sed '1i ---' | kubectl -n new apply --server-side -f -",
    );

    assert_all_refused(&[
        RefusedWrite::new("adopts", &[apply_daemon_set], "would adopt pod/orphan"),
        RefusedWrite::new(
            "claim",
            &[&stateful_set_step("theirs", "other")],
            "would adopt persistentvolumeclaim/data-theirs-0",
        ),
        RefusedWrite::new(
            "volume",
            &[&stateful_set_step("own", "disk")],
            "would adopt persistentvolume/free",
        ),
        RefusedWrite::new(
            "endpoints",
            &[apply_service],
            "would adopt endpoints/theirs",
        ),
        RefusedWrite::new(
            "protobuf",
            &[create_deployment],
            "would adopt replicaset/theirs",
        ),
        RefusedWrite::new(
            "server-side",
            &[&apply_claim_server_side],
            "would adopt persistentvolume/free",
        ),
    ]);
}

#[test]
fn it_removes_what_it_made_when_it_is_stopped() {
    let project = Project::new();
    let interrupt_landfall = "{run: 'kill -s INT $PPID; sleep 60'}";
    let steps = [APPLY_AGENT, interrupt_landfall, PASSING_CHECK];
    project.write("scenarios/real.yaml", &scenario("stopped", &steps));

    assert_script_leaves_cluster_unchanged(
        &project,
        "\"$LANDFALL\" run scenarios/real.yaml --backend existing --context landfall \
         || test $? = 130",
    );
    assert_eq!(project.outcomes(), ["error"]);
}

#[test]
fn it_needs_a_named_context_and_a_scenario_that_leaves_the_nodes_alone() {
    let project = Project::new();
    let kubeconfig = "{contexts: [{name: gone, context: {cluster: c}}], \
        clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]}";
    project.write("config", kubeconfig);
    project.write("scenarios/real.yaml", &scenario("real", &[PASSING_CHECK]));
    let run = |flags: &str| {
        project.run(&format!(
            "run --backend existing --kubeconfig config {flags}"
        ))
    };

    run("").assert_exit(2, &["needs --context"]);
    run("--context other").assert_exit(2, &["no context other; it has: gone"]);
    run("--context gone").assert_exit(3, &["unreachable"]);

    let cordon_node = "{node: {nodes: a, cordon: true}}";
    project.add_scenario("own", "", &[cordon_node, PASSING_CHECK]);
    run("--context gone").assert_exit(2, &["have no `cluster`", "changes nodes"]);
}
