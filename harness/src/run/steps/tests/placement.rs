//! Compares the placement model with the real DaemonSet controller, on seeded random clusters.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::cluster::Cluster;
use crate::cluster::backend::{BackendConfig, BackendType};
use crate::cluster::tools::ToolSource;
use crate::k8s::objects::Kind;
use crate::k8s::placement::PlacementRules;
use crate::load;
use crate::model::observation::Observation;
use crate::model::plan::{Case, DEFAULT_KUBERNETES};
use crate::run::record::Record;

const DEFAULT_SEED_COUNT: u64 = 10;
const NODE_COUNT: usize = 10;
const DAEMON_SET_COUNT: usize = 14;
const LABEL_KEYS: [&str; 3] = ["a", "b", "example.com/c"];
/// The values of both labels and taints.
const VALUES: [&str; 4] = ["1", "20", "x", ""];
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
/// These include some that Kubernetes tolerates for every DaemonSet, with certain effects.
const TAINT_KEYS: [&str; 5] = [
    "a",
    "b",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
];

fn pick<'a>(rng: &mut Rng, items: &[&'a str]) -> &'a str {
    items[rng.usize(..items.len())]
}

fn random_list(rng: &mut Rng, max_length: usize, generate: fn(&mut Rng) -> Value) -> Vec<Value> {
    let length = rng.usize(..=max_length);
    (0..length).map(|_| generate(rng)).collect()
}

/// Generates labels in which each key is present with the given probability.
fn random_labels(rng: &mut Rng, probability: f32) -> Value {
    let mut labels = Map::new();
    for key in LABEL_KEYS {
        let value = pick(rng, &VALUES);
        if rng.f32() < probability {
            labels.insert(key.into(), value.into());
        }
    }
    Value::Object(labels)
}

fn random_node(rng: &mut Rng, index: usize) -> Value {
    let mut taints = Vec::new();
    for key in TAINT_KEYS {
        if rng.f32() < 0.2 {
            taints.push(json!({
                "key": key,
                "value": pick(rng, &VALUES),
                "effect": pick(rng, &TAINT_EFFECTS),
            }));
        }
    }
    json!({
        "name": format!("n{index}"),
        "taints": taints,
        "labels": random_labels(rng, 0.7),
    })
}

fn random_toleration(rng: &mut Rng) -> Value {
    let effect = pick(rng, &["", "", "NoSchedule", "NoExecute"]);
    match rng.u8(..6) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1..4 => json!({"key": pick(rng, &TAINT_KEYS), "operator": "Exists", "effect": effect}),
        _ => json!({"key": pick(rng, &TAINT_KEYS), "value": pick(rng, &VALUES), "effect": effect}),
    }
}

fn random_match_expression(rng: &mut Rng) -> Value {
    let operator = pick(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
    let values = match operator {
        "In" | "NotIn" => vec![pick(rng, &VALUES), pick(rng, &VALUES)],
        "Gt" | "Lt" => vec![pick(rng, &["1", "3", "20"])],
        _ => vec![],
    };
    json!({"key": pick(rng, &LABEL_KEYS), "operator": operator, "values": values})
}

fn random_selector_term(rng: &mut Rng) -> Value {
    let name_requirement = json!({
        "key": "metadata.name",
        "operator": pick(rng, &["In", "NotIn"]),
        "values": [format!("n{}", rng.usize(..NODE_COUNT))],
    });
    json!({
        "matchExpressions": random_list(rng, 2, random_match_expression),
        "matchFields": (rng.f32() < 0.2).then_some([name_requirement]),
    })
}

fn random_daemon_set(rng: &mut Rng, index: usize) -> Value {
    let mut terms = vec![random_selector_term(rng)];
    terms.extend(random_list(rng, 1, random_selector_term));
    let required = json!({"nodeSelectorTerms": terms});
    let pod_spec = json!({
        "containers": [{"name": "c", "image": "example.com/c:1"}],
        "hostNetwork": rng.bool(),
        "nodeSelector": random_labels(rng, 0.1),
        "tolerations": random_list(rng, 3, random_toleration),
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": rng.bool().then_some(required),
            },
        },
    });

    let name = format!("d{index}");
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec},
        },
    })
}

/// Generates a case that applies random DaemonSets to random nodes. Its check always holds, and is
/// there only so that the cluster settles and is observed.
fn random_case(seed: u64) -> Case {
    let rng = &mut Rng::with_seed(seed);
    let nodes: Value = (0..NODE_COUNT)
        .map(|index| random_node(rng, index))
        .collect();
    let daemon_sets: Value = (0..DAEMON_SET_COUNT)
        .map(|index| random_daemon_set(rng, index))
        .collect();
    let steps = json!([
        {"apply": {"objects": daemon_sets}},
        {"expect": {"nodeLabel": {"nodes": "all", "rule": "!none"}}},
    ]);
    load::case_from(&format!("cluster: {{nodes: {nodes}}}\nsteps: {steps}"))
}

/// Counts cells, which are the pairs of one DaemonSet and one node.
#[derive(Default)]
struct CellCounts {
    with_pod: usize,
    without_pod: usize,
}

/// Asserts that the model allows exactly the nodes that have a pod, and adds to `counts`.
fn assert_model_agrees(observation: &Observation, seed: u64, counts: &mut CellCounts) {
    for workload in &observation.workloads {
        let rules = PlacementRules::for_template(Kind::DaemonSet, &workload.template);
        for (name, node) in &observation.objects.nodes {
            let has_pod = workload.pods.iter().any(|pod| pod.node() == Some(name));
            assert_eq!(
                (rules.allows(node), rules.blockers(node).is_empty()),
                (has_pod, has_pod),
                "seed {seed}: {} on {name}",
                workload.id
            );
            if has_pod {
                counts.with_pod += 1;
            } else {
                counts.without_pod += 1;
            }
        }
    }
}

#[tokio::test]
#[ignore = "starts a control plane"]
async fn the_model_agrees_with_the_controller_in_every_cell() {
    let tools = ToolSource::from_env()
        .provide(BackendType::Local.programs(), DEFAULT_KUBERNETES, &drop)
        .await
        .unwrap();
    // The cases differ in nothing that a control plane is started with, so they can share one.
    let mut cluster = Cluster::start(&BackendConfig::default(), &tools, &random_case(0))
        .await
        .unwrap();

    let mut counts = CellCounts::default();
    for seed in super::seeds(DEFAULT_SEED_COUNT) {
        let case = random_case(seed);
        cluster.reset().await.unwrap();
        cluster.prepare(&case).await.unwrap();

        // If the model disagrees about a number of pods, the cluster never counts as settled.
        let mut record = Record::default();
        crate::run::steps::run(&case, &cluster, &mut record, &|_| {})
            .await
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));

        assert_eq!(
            record.observation.workloads.len(),
            DAEMON_SET_COUNT,
            "seed {seed}: {:?}",
            record.failures
        );
        assert_model_agrees(&record.observation, seed, &mut counts);
    }

    let CellCounts {
        with_pod,
        without_pod,
    } = counts;
    assert!(
        with_pod * 5 > without_pod && without_pod * 5 > with_pod,
        "the cases are lopsided: {with_pod} open and {without_pod} closed cells"
    );
}
