//! `--backend existing`, against a cluster that the test makes.

use serde_json::json;

use crate::project::*;

const THEIRS: &str = "{apply: {files: agent.yaml, replace: {agent: theirs}, objects: [
    {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {key: old}},
    {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: theirs, labels: {app: web}},
     spec: {selector: {matchLabels: {app: web}},
            template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: c}]}}}},
    {apiVersion: v1, kind: Endpoints, metadata: {name: theirs}},
    {apiVersion: v1, kind: PersistentVolume, metadata: {name: free},
     spec: {storageClassName: disk, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /absent}}},
    {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-theirs-0},
     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}},
    {apiVersion: v1, kind: Pod, metadata: {name: orphan, labels: {app: adopter}}, spec: {containers: [{name: c, image: c}]}}]}}";
/// Prints all that a run could leave changed.
const STATE: &str = "state() { kubectl get nodes,ns,ds,rs,pods,cm,secrets,clusterroles,pvc,pv,endpoints -A \
    -o custom-columns=NAME:.metadata.name,VERSION:.metadata.resourceVersion; }";

fn scenario(name: &str, steps: &[&str]) -> String {
    format!(
        "---\napiVersion: landfall/v1\nkind: Scenario\nname: {name}\nsteps: [{}]\n",
        steps.join(", ")
    )
}

/// Runs a script beside a cluster that has somebody else's objects, and which must be as before afterwards.
fn beside_a_cluster(project: &Project, script: &str) {
    let script = format!("set -e; cd ..; {STATE}; state > before\n{script}\nstate > after");
    project.scenario(
        "host",
        "timeout: 5m",
        &[
            THEIRS,
            &json!({"run": script}).to_string(),
            &HOLDS.replace("agent", "theirs"),
        ],
    );
    let mut run = project.command("run scenarios/all.yaml --report-dir host");
    run.env("LANDFALL", assert_cmd::cargo::cargo_bin!("landfall"));
    Run::of(run).expect(0, &[]);
    assert_eq!(project.read("before"), project.read("after"));
}

#[test]
fn it_removes_what_it_made_and_touches_nothing_else() {
    let project = Project::new();
    let chart = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/harness/tests/scenarios/files/chart"
    );
    let helm = json!({"helm": {"chart": chart, "namespace": "new"}}).to_string();
    let own = "{run: 'kubectl create clusterrole mine --verb get --resource pods && kubectl delete pods -l app=agent'}";
    let changes_its_own = "set -e; kubectl create deployment mine --image c; kubectl expose deployment mine --port 80
        kubectl scale deployment mine --replicas 2; kubectl label service mine a=b; kubectl set image deploy/mine c=d
        kubectl label pods -l app=agent app-";
    let applies_a_claim =
        "kubectl create namespace new && echo '{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c},
        spec: {storageClassName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}' |
        sed '1i ---' | kubectl -n new apply --server-side -f -";
    let takes_over = "{apply: {objects: {apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: {key: new}}}}";
    let database = |name: &str, class: &str| {
        let (labels, claim) = (
            json!({"db": name}),
            json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
        );
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "c"}]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]});
        json!({"apply": {"objects": {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec}}}).to_string()
    };
    let scenarios = [
        scenario(
            "holds",
            &[
                APPLY,
                &helm,
                own,
                HOLDS,
                &run_step(changes_its_own),
                "{expect: {everythingScheduled: {}}}",
                &database("own", "other"),
                "{run: kubectl wait --for create pvc/data-own-0}",
            ],
        ),
        scenario("fails", &[APPLY, FAILS]),
        scenario("takes-over", &[takes_over, HOLDS]),
        scenario(
            "adopts",
            &[
                "{apply: {files: agent.yaml, replace: {agent: adopter}}}",
                HOLDS,
            ],
        ),
        scenario("deletes", &["{delete: {podsOf: ds/theirs}}", HOLDS]),
        scenario("labels", &["{run: kubectl label node a x=y}", HOLDS]),
        scenario("claim", &[&database("theirs", "other"), HOLDS]),
        scenario("volume", &[&database("own", "disk"), HOLDS]),
        scenario(
            "endpoints",
            &[
                "{apply: {objects: {apiVersion: v1, kind: Service, metadata: {name: theirs}, spec: {clusterIP: None}}}}",
                HOLDS,
            ],
        ),
        scenario(
            "orphans",
            &[
                APPLY,
                "{run: kubectl delete ds agent --cascade=orphan}",
                HOLDS,
            ],
        ),
        scenario(
            "protobuf",
            &["{run: kubectl create deployment web --image c}", HOLDS],
        ),
        scenario("server-side", &[&run_step(applies_a_claim), HOLDS]),
    ];
    project.write("scenarios/real.yaml", &scenarios.concat());
    beside_a_cluster(
        &project,
        r#""$LANDFALL" run scenarios/real.yaml --backend existing --context landfall > said || test $? = 1"#,
    );
    let said = project.read("said");
    assert_eq!(
        project.outcomes(),
        [&["passed"][..], &["failed"; 11]].concat(),
        "{said}"
    );
    let causes = [
        "dedicated=ml",
        "configmaps/theirs was there before",
        "would adopt pod/orphan",
        "was there before",
        "never changes a node",
        "would adopt persistentvolumeclaim/data-theirs-0",
        "would adopt persistentvolume/free",
        "would adopt endpoints/theirs",
        "what it orphans",
        "would adopt replicaset/theirs",
        "would adopt persistentvolume/free",
    ];
    for (result, cause) in project.results()[1..].iter().zip(causes) {
        assert!(
            result["findings"][0]["message"]
                .as_str()
                .unwrap()
                .contains(cause),
            "{said}"
        );
    }
    assert_eq!(project.results()[0]["simulated"], json!([]));
    let evidence = project.read("reports/latest/evidence/2-fails/objects.json");
    assert!(evidence.contains("\"agent\"") && !evidence.contains("theirs"));
}

#[test]
fn it_removes_what_it_made_when_it_is_stopped() {
    let project = Project::new();
    project.write(
        "scenarios/real.yaml",
        &scenario(
            "stopped",
            &[APPLY, "{run: 'kill -s INT $PPID; sleep 60'}", HOLDS],
        ),
    );
    beside_a_cluster(
        &project,
        r#""$LANDFALL" run scenarios/real.yaml --backend existing --context landfall || test $? = 130"#,
    );
    assert_eq!(project.outcomes(), ["error"]);
}

#[test]
fn it_needs_a_named_context_and_a_scenario_that_leaves_the_nodes_alone() {
    let project = Project::new();
    project.write("config", "{contexts: [{name: gone, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]}");
    project.write("scenarios/real.yaml", &scenario("real", &[HOLDS]));
    let run = |more: &str| {
        project.run(&format!(
            "run --backend existing --kubeconfig config {more}"
        ))
    };
    run("").expect(2, &["needs --context"]);
    run("--context other").expect(2, &["no context other; it has: gone"]);
    run("--context gone").expect(3, &["unreachable"]);
    project.scenario("own", "", &["{node: {nodes: a, cordon: true}}", HOLDS]);
    run("--context gone").expect(2, &["have no `cluster`", "changes nodes"]);
}
