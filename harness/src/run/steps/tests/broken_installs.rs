//! Breaks a healthy stack in each way that `harness/tests/breaks` lists, and requires a failure that
//! names the break. The seed chooses the cluster, the workload, and whether it breaks in an upgrade.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::cluster::tools::ToolSource;
use crate::load::case_from;
use crate::model::judge::Finding;
use crate::report::describe;
use crate::run::{CaseResult, Outcome, Settings, Worker};
use crate::util::json::merge;
use crate::util::yaml::json_documents;

const STACK: &str = include_str!("../../../../tests/breaks/stack.yaml");
const BREAKS: &str = include_str!("../../../../tests/breaks/breaks.yaml");
const DEFAULT_SEED_COUNT: u64 = 2;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stack {
    workloads: BTreeMap<String, StackWorkload>,
    objects: Vec<Value>,
    checks: Value,
    #[serde(skip)]
    cluster: Value,
    #[serde(skip)]
    steps: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StackWorkload {
    kind: String,
    container: Value,
    pod: Value,
    labels: Value,
    spec: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Break {
    name: String,
    targets: Vec<String>,
    #[serde(default)]
    only_at_install: bool,
    change: Change,
    reason: String,
    words: Vec<String>,
    fix: Option<String>,
    cure: Option<Change>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Change {
    container: Value,
    pod: Value,
    labels: Value,
    spec: Value,
    objects: Vec<Value>,
    gpu_nodes: Value,
    other_nodes: Vec<Value>,
    cluster: Value,
    steps: Vec<Value>,
}

/// Like `merge`, but a patch that is left out changes nothing.
fn patch(base: &mut Value, patch: &Value) {
    if !patch.is_null() {
        merge(base, patch);
    }
}

impl Stack {
    fn changed(&self, target: &str, change: &Change) -> Self {
        let mut stack = self.clone();
        let workload = stack.workloads.get_mut(target).unwrap();
        patch(&mut workload.container, &change.container);
        patch(&mut workload.pod, &change.pod);
        patch(&mut workload.labels, &change.labels);
        patch(&mut workload.spec, &change.spec);

        for object in &change.objects {
            let is_same = |old: &Value| {
                old["kind"] == object["kind"]
                    && old["metadata"]["name"] == object["metadata"]["name"]
            };
            stack.objects.retain(|old| !is_same(old));
            stack.objects.push(object.clone());
        }
        patch(&mut stack.cluster, &change.cluster);
        let nodes = stack.cluster["nodes"].as_array_mut().unwrap();
        patch(&mut nodes[0], &change.gpu_nodes);
        nodes.extend(change.other_nodes.clone());
        stack.steps.extend(change.steps.clone());
        stack
    }

    fn apply_step(&self, namespace: &str) -> Value {
        let mut objects = self.objects.clone();
        for (name, workload) in &self.workloads {
            objects.push(
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}),
            );
            objects.push(workload.manifest(name));
        }
        json!({"apply": {"namespace": namespace, "objects": objects}})
    }

    /// Returns the body of a scenario that installs the stack, as an upgrade if there is an `earlier`.
    fn scenario(&self, namespace: &str, earlier: Option<&Self>) -> String {
        let stacks = earlier.into_iter().chain([self]);
        let mut steps: Vec<Value> = stacks.map(|stack| stack.apply_step(namespace)).collect();
        steps.extend(self.steps.clone());
        steps.push(json!({"expect": self.checks}));
        let (cluster, steps) = (&self.cluster, json!(steps));
        format!("strict: true\ntimeout: 30s\ncluster: {cluster}\nsteps: {steps}")
    }
}

impl StackWorkload {
    fn manifest(&self, name: &str) -> Value {
        let mut container = json!({"name": "main", "image": format!("example.com/{name}:1")});
        patch(&mut container, &self.container);
        let mut pod = json!({"serviceAccountName": name, "containers": [container]});
        patch(&mut pod, &self.pod);
        let mut labels = json!({"app": name});
        patch(&mut labels, &self.labels);
        let mut template = json!({"metadata": {"labels": labels}, "spec": pod});
        if self.kind.ends_with("Job") {
            template["spec"]["restartPolicy"] = "Never".into();
        }

        let (api_version, mut spec) = match self.kind.as_str() {
            "Job" => ("batch/v1", json!({"template": template})),
            // The schedule is the 30th of February, so that no Job appears.
            "CronJob" => (
                "batch/v1",
                json!({"schedule": "0 0 30 2 *", "jobTemplate": {"spec": {"template": template}}}),
            ),
            "ReplicationController" => ("v1", json!({"template": template})),
            _ => (
                "apps/v1",
                json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
            ),
        };
        patch(&mut spec, &self.spec);
        json!({"apiVersion": api_version, "kind": self.kind, "metadata": {"name": name}, "spec": spec})
    }

    /// Whether a new template replaces the workload's pods, or is all that there is to judge.
    fn can_be_upgraded(&self) -> bool {
        !matches!(self.kind.as_str(), "Job" | "ReplicationController")
    }
}

impl Break {
    fn is_named_by(&self, finding: &Finding, target: &str) -> bool {
        let mut workloads = finding.workload.iter().chain(&finding.involved);
        let message = finding.message();
        let fix = finding.fix.as_deref().unwrap_or_default();
        finding.reason.name() == self.reason
            && workloads.any(|id| id.ends_with(&format!("/{target}")))
            && self.words.iter().all(|word| message.contains(word))
            && self.fix.as_ref().is_none_or(|advice| fix.contains(advice))
    }
}

/// Reads the stack and its breaks, with a random namespace, taint and number of nodes.
fn generate(rng: &mut Rng) -> (String, Stack, Vec<Break>) {
    let namespace = format!("gpu-{}", rng.u8(..));
    let taint = ["nvidia.com/gpu", "dedicated", "sku"][rng.usize(..3)];
    let read = |text: &str| {
        let text = text
            .replace("NAMESPACE", &namespace)
            .replace("TAINT", taint);
        json_documents(&text).remove(0)
    };

    let mut stack: Stack = serde_json::from_value(read(STACK)).unwrap();
    stack.cluster = json!({"nodes": [
        {
            "name": "gpu",
            "count": rng.u8(1..=3),
            "gpus": rng.u8(2..=8),
            "labels": {"pool": "gpu", "role": "worker"},
            "taints": [format!("{taint}=present:NoSchedule")],
        },
        {"name": "system", "count": rng.u8(1..=2), "labels": {"pool": "system", "role": "worker"}},
        {"name": "control-plane", "role": "control-plane"},
    ]});
    let breaks = serde_json::from_value(read(BREAKS)).unwrap();
    (namespace, stack, breaks)
}

async fn run(worker: &mut Worker, scenario: &str) -> CaseResult {
    let case = case_from(scenario);
    worker.run(&case, &CancellationToken::new(), &drop).await
}

#[test]
fn there_are_many_breaks_and_each_fix_has_a_cure() {
    let (_, _, breaks) = generate(&mut Rng::with_seed(0));
    assert!(breaks.len() >= 30);
    for own in breaks {
        assert_eq!(own.fix.is_some(), own.cure.is_some(), "{}", own.name);
    }
}

#[test]
#[ignore = "starts a control plane"]
fn every_break_fails_by_name_and_its_fix_cures_it() {
    // A worker is meant for the main thread, whose stack is four times that of a test's.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    let test = thread.spawn(try_every_break).unwrap();
    assert!(test.join().is_ok());
}

#[tokio::main(flavor = "current_thread")]
async fn try_every_break() {
    let mut worker = Worker::new(Settings {
        tools: ToolSource::from_env(),
        ..Settings::default()
    });
    let mut faults = Vec::new();
    let mut expect = |is_right: bool, what: String, result: &CaseResult| {
        if !is_right {
            faults.push(format!(
                "{what}: {:?}\n{}",
                result.outcome,
                describe(result)
            ));
        }
    };

    for seed in super::seeds(DEFAULT_SEED_COUNT) {
        let mut rng = Rng::with_seed(seed);
        let (namespace, healthy, breaks) = generate(&mut rng);
        let result = run(&mut worker, &healthy.scenario(&namespace, None)).await;
        expect(
            result.outcome == Outcome::Passed,
            format!("seed {seed}: healthy"),
            &result,
        );

        for (index, own) in breaks.iter().enumerate() {
            let target = rng.choice(&own.targets).unwrap();
            let is_upgrade =
                rng.bool() && !own.only_at_install && healthy.workloads[target].can_be_upgraded();
            let title = format!("seed {seed}: {target} {} (upgrade: {is_upgrade})", own.name);

            let broken = healthy.changed(target, &own.change);
            let scenario = broken.scenario(&namespace, is_upgrade.then_some(&healthy));
            let result = run(&mut worker, &scenario).await;
            let mut findings = result.failures.iter().flat_map(|failure| &failure.findings);
            let is_named = findings.any(|finding| own.is_named_by(finding, target));
            expect(
                result.outcome == Outcome::Failed && is_named,
                title.clone(),
                &result,
            );

            // The cures take turns, so that the default seeds try each of them once.
            let is_turn = (index as u64 + seed).is_multiple_of(DEFAULT_SEED_COUNT);
            if let Some(cure) = own.cure.as_ref().filter(|_| is_turn) {
                let cured = broken.changed(target, cure);
                let result = run(&mut worker, &cured.scenario(&namespace, None)).await;
                expect(
                    result.outcome == Outcome::Passed,
                    format!("{title}, cured"),
                    &result,
                );
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
