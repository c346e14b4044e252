//! The placement model against the real DaemonSet controller, on seeded random clusters.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::cluster::backend::{BackendConfig, BackendType};
use crate::cluster::tools::ToolSource;
use crate::k8s::objects::Kind;
use crate::k8s::placement::PlacementRules;

const NODES: usize = 10;
const DAEMON_SETS: usize = 14;
const KEYS: [&str; 3] = ["a", "b", "example.com/c"];
const VALUES: [&str; 4] = ["1", "20", "x", ""];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
/// With some that Kubernetes tolerates for every DaemonSet, under certain effects.
const TAINTS: [&str; 5] = [
    "a",
    "b",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
];

fn pick<'a>(rng: &mut Rng, items: &[&'a str]) -> &'a str {
    items[rng.usize(..items.len())]
}

fn up_to(rng: &mut Rng, most: usize, make: fn(&mut Rng) -> Value) -> Vec<Value> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn labels(rng: &mut Rng, chance: f32) -> Value {
    KEYS.iter()
        .filter_map(|key| Some((*key, pick(rng, &VALUES))).filter(|_| rng.f32() < chance))
        .collect()
}

fn node(rng: &mut Rng, index: usize) -> Value {
    let taint = |key| {
        (rng.f32() < 0.2).then(
            || json!({"key": key, "value": pick(rng, &VALUES), "effect": pick(rng, &EFFECTS)}),
        )
    };
    let taints: Value = TAINTS.iter().filter_map(taint).collect();
    json!({"name": format!("n{index}"), "taints": taints, "labels": labels(rng, 0.7)})
}

fn toleration(rng: &mut Rng) -> Value {
    let effect = pick(rng, &["", "", "NoSchedule", "NoExecute"]);
    match rng.u8(..6) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1..4 => json!({"key": pick(rng, &TAINTS), "operator": "Exists", "effect": effect}),
        _ => json!({"key": pick(rng, &TAINTS), "value": pick(rng, &VALUES), "effect": effect}),
    }
}

fn term(rng: &mut Rng) -> Value {
    let expression = |rng: &mut Rng| {
        let operator = pick(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let values = match operator {
            "In" | "NotIn" => vec![pick(rng, &VALUES), pick(rng, &VALUES)],
            "Gt" | "Lt" => vec![pick(rng, &["1", "3", "20"])],
            _ => vec![],
        };
        json!({"key": pick(rng, &KEYS), "operator": operator, "values": values})
    };
    let name = json!({"key": "metadata.name", "operator": pick(rng, &["In", "NotIn"]), "values": [format!("n{}", rng.usize(..NODES))]});
    json!({"matchExpressions": up_to(rng, 2, expression), "matchFields": (rng.f32() < 0.2).then_some([name])})
}

fn daemon_set(rng: &mut Rng, index: usize) -> Value {
    let own = json!({"app": format!("d{index}")});
    let terms = json!({"nodeSelectorTerms": ([vec![term(rng)], up_to(rng, 1, term)].concat())});
    let spec = json!({
        "containers": [{"name": "c", "image": "example.com/c:1"}],
        "hostNetwork": rng.bool(),
        "nodeSelector": labels(rng, 0.1),
        "tolerations": up_to(rng, 3, toleration),
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": rng.bool().then_some(terms)}},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": own["app"]},
        "spec": {"selector": {"matchLabels": own}, "template": {"metadata": {"labels": own}, "spec": spec}},
    })
}

/// `LANDFALL_SEEDS=200` runs more.
#[tokio::test]
#[ignore = "starts a control plane"]
async fn the_model_agrees_with_the_controller_in_every_cell() {
    let tools = ToolSource::from_env()
        .provide(
            BackendType::Local.programs(),
            crate::model::plan::DEFAULT_KUBERNETES,
            &drop,
        )
        .await
        .unwrap();
    let mut cluster = None;
    let (mut open, mut closed) = (0, 0);
    for seed in 0..std::env::var("LANDFALL_SEEDS").map_or(10, |seeds| seeds.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let nodes: Value = (0..NODES).map(|index| node(rng, index)).collect();
        let sets: Value = (0..DAEMON_SETS)
            .map(|index| daemon_set(rng, index))
            .collect();
        let steps = json!([{"apply": {"objects": sets}}, {"expect": {"nodeLabel": {"nodes": "all", "rule": "!none"}}}]);
        let case = crate::load::case_from(&format!("cluster: {{nodes: {nodes}}}\nsteps: {steps}"));
        let mut record = Record::default();
        if cluster.is_none() {
            cluster = Some(
                Cluster::start(&BackendConfig::default(), &tools, &case)
                    .await
                    .unwrap(),
            );
        }
        let cluster = cluster.as_mut().unwrap();
        cluster.reset().await.unwrap();
        cluster.prepare(&case).await.unwrap();
        // A model that disagrees about a count makes the wait end with this error.
        run(&case, cluster, &mut record, &|_| {})
            .await
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        assert_eq!(
            record.observation.workloads.len(),
            DAEMON_SETS,
            "seed {seed}: {:?}",
            record.failures
        );
        for workload in &record.observation.workloads {
            let rules = PlacementRules::for_template(Kind::DaemonSet, &workload.template);
            for (name, node) in &record.observation.objects.nodes {
                let has_pod = workload.pods.iter().any(|pod| pod.node() == Some(name));
                assert_eq!(
                    (rules.allows(node), rules.blockers(node).is_empty()),
                    (has_pod, has_pod),
                    "seed {seed}: {} on {name}",
                    workload.id
                );
                *if has_pod { &mut open } else { &mut closed } += 1;
            }
        }
    }
    assert!(
        open * 5 > closed && closed * 5 > open,
        "the cases are lopsided: {open} open and {closed} closed cells"
    );
}
