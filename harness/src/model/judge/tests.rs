//! Tests of judging, on one small made-up cluster: that checks hold when they should and fail for
//! the right reason, and what `reproduces` and the placement table make of the result.

use std::sync::Arc;

use super::{
    Failure, PlacementTable, assumptions, compare_with_expected, failures, unused_stand_in,
};
use crate::k8s::objects::Kind::{self, DaemonSet, ReplicaSet};
use crate::load::case_from;
use crate::model::observation::builder::ObservationBuilder;
use crate::model::observation::{Allocation, KubeletView, Observation};
use crate::model::plan::{Action, Case, Request};

const CLUSTER: &str = "cluster: {nodes: [
    {name: cp, role: control-plane},
    {name: pool, count: 2, gpus: 2, labels: {gpu: 'yes', empty: ''}, \
     taints: ['gpu=present:NoSchedule']},
    {name: cpu}]}";

/// A pod template that selects the GPU pool and tolerates its taint.
const TOLERANT: &str = "{nodeSelector: {gpu: 'yes'}, tolerations: [{key: gpu, operator: Exists}]}";

/// The nodes of the GPU pool.
const POOL: &[&str] = &["pool-1", "pool-2"];

/// The reasons of a check that holds.
const HOLDS: [&str; 0] = [];

const PLUGIN_FOLDER: &str = "/var/lib/kubelet/device-plugins";

/// A workload to put into an observation.
struct TestWorkload<'a> {
    kind: Kind,
    name: &'a str,
    /// The pod spec, in YAML.
    template: &'a str,
    /// The node of each pod. `?NODE` is a pod that the scheduler refuses on its only node, and `?`
    /// is one that it refuses everywhere.
    nodes: &'a [&'a str],
}

fn daemon_set<'a>(name: &'a str, template: &'a str, nodes: &'a [&'a str]) -> TestWorkload<'a> {
    TestWorkload {
        kind: DaemonSet,
        name,
        template,
        nodes,
    }
}

fn replica_set<'a>(name: &'a str, template: &'a str, nodes: &'a [&'a str]) -> TestWorkload<'a> {
    TestWorkload {
        kind: ReplicaSet,
        name,
        template,
        nodes,
    }
}

/// Loads a scenario with the test cluster, some more top-level fields, and one check.
fn load_case(extra_fields: &str, check: &str) -> Case {
    case_from(&format!(
        "{CLUSTER}\n{extra_fields}\nsteps: [{{expect: [{{{check}}}]}}]"
    ))
}

fn observation_builder(extra_fields: &str, workloads: &[TestWorkload]) -> ObservationBuilder {
    let mut builder =
        ObservationBuilder::from_case(&load_case(extra_fields, "everythingScheduled: {}"));
    for workload in workloads {
        builder.add_workload(
            workload.kind,
            workload.name,
            workload.template,
            workload.nodes,
        );
    }
    builder
}

/// Observes the test cluster with these workloads on it.
fn observe(workloads: &[TestWorkload]) -> Observation {
    observation_builder("", workloads).build()
}

fn run_check(observation: &Observation, check: &str) -> Vec<Failure> {
    let case = load_case("", check);
    let Action::Expect { checks, .. } = &case.steps[0].action else {
        unreachable!()
    };
    failures(observation, checks)
}

/// Runs a check, and returns each finding as `Reason` or `Reason@node`.
fn reasons(observation: &Observation, check: &str) -> Vec<String> {
    run_check(observation, check)
        .iter()
        .flat_map(|failure| &failure.findings)
        .map(|finding| match &finding.node {
            Some(node) => format!("{}@{node}", finding.reason),
            None => finding.reason.to_string(),
        })
        .collect()
}

/// A pod template with one container, which mounts a path of the host.
fn template_with_mount(image: &str, host_path: &str) -> String {
    let mount_path = if image.contains("nvidia-gpu-device-plugin") {
        "/device-plugin"
    } else {
        PLUGIN_FOLDER
    };
    format!(
        "{{containers: [{{image: '{image}', volumeMounts: [{{name: v, mountPath: {mount_path}}}]}}], \
         volumes: [{{name: v, hostPath: {{path: {host_path}}}}}]}}"
    )
}

#[test]
fn scheduled_names_every_rule_that_keeps_a_daemon_set_away() {
    let picky = "{nodeSelector: {a: b}, \
        affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: DoesNotExist}]}]}}}}";
    let observation = observe(&[
        daemon_set("good", TOLERANT, POOL),
        daemon_set("picky", picky, &[]),
    ]);

    let check = "scheduled: {workloads: ds/good, nodes: gpu, only: true, ready: true}";
    assert_eq!(reasons(&observation, check), HOLDS);

    let check = "scheduled: {workloads: ds/picky, nodes: pool-1}";
    assert_eq!(
        reasons(&observation, check),
        [
            "SelectorMismatch@pool-1",
            "AffinityMismatch@pool-1",
            "UntoleratedTaint@pool-1"
        ]
    );

    let taint_finding = &run_check(&observation, check)[0].findings[2];
    assert_eq!(
        taint_finding.message(),
        "default/daemonset/picky: no pod on pool-1: it does not tolerate gpu=present:NoSchedule"
    );
    assert_eq!(
        taint_finding.fix.as_deref(),
        Some(
            "1 other DaemonSet in default tolerates it. Add:\n    \
             tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]"
        )
    );
}

#[test]
fn scheduled_fails_on_a_refused_waiting_unready_or_unexpected_pod() {
    let workloads = [
        daemon_set("w", TOLERANT, &["pool-1", "?pool-2"]),
        daemon_set("refused", TOLERANT, &[]),
    ];
    let mut builder = observation_builder("", &workloads);
    let unready_pod = Arc::make_mut(builder.objects.pods.get_mut("w-0").unwrap());
    unready_pod.status.conditions.clear();
    let mut observation = builder.build();
    // Workloads are sorted by ID, so the first is `refused`.
    observation.workloads[0].refusal = Some("no such serviceaccount".into());

    let check = "scheduled: {workloads: ds/refused, nodes: pool-1}";
    assert_eq!(reasons(&observation, check), ["AdmissionRefused@pool-1"]);

    let check = "scheduled: {workloads: ds/w, nodes: pool}";
    assert_eq!(reasons(&observation, check), ["Unschedulable@pool-2"]);

    let check = "scheduled: {workloads: ds/w, nodes: pool-1}";
    assert_eq!(reasons(&observation, check), HOLDS);

    let check = "scheduled: {workloads: ds/w, nodes: pool-1, ready: true}";
    assert_eq!(reasons(&observation, check), ["NotReady@pool-1"]);

    let observation = observe(&[daemon_set("w", TOLERANT, POOL)]);
    let check = "scheduled: {workloads: ds/w, nodes: pool-1, only: true}";
    assert_eq!(reasons(&observation, check), ["UnexpectedPod@pool-2"]);
}

#[test]
fn replicas_must_all_be_among_the_nodes() {
    let observation = observe(&[
        replica_set("split", TOLERANT, POOL),
        replica_set("plain", "{}", &["cpu", "?"]),
        replica_set("none", "{}", &[]),
    ]);

    let check = "scheduled: {workloads: rs/split, nodes: all}";
    assert_eq!(reasons(&observation, check), HOLDS);

    let check = "scheduled: {workloads: rs/split, nodes: pool-1}";
    assert_eq!(reasons(&observation, check), ["UnexpectedPod@pool-2"]);

    let check = "scheduled: {workloads: rs/plain, nodes: all}";
    assert_eq!(reasons(&observation, check), ["Unschedulable@cpu"]);

    let check = "scheduled: {workloads: rs/plain, nodes: pool-1}";
    assert_eq!(reasons(&observation, check), ["UntoleratedTaint@pool-1"]);

    let check = "scheduled: {workloads: rs/none, nodes: all}";
    assert_eq!(reasons(&observation, check), ["NoPodsWanted"]);
}

#[test]
fn not_scheduled_needs_something_that_keeps_the_workload_away() {
    let observation = observe(&[
        daemon_set("w", TOLERANT, &["pool-1", "?pool-2"]),
        replica_set("r", TOLERANT, &["pool-1"]),
    ]);
    let check = |rest: &str| {
        reasons(
            &observation,
            &format!("notScheduled: {{workloads: {rest}}}"),
        )
    };

    assert_eq!(check("'*/*', nodes: [cp, cpu]"), HOLDS);
    assert_eq!(
        check("ds/w, nodes: pool"),
        ["UnexpectedPod@pool-1", "UnexpectedPod@pool-2"]
    );
    assert_eq!(check("ds/w, nodes: pool-2, because: Unschedulable"), HOLDS);
    assert_eq!(
        check("ds/w, nodes: [cp, cpu], because: UntoleratedTaint"),
        ["OtherReason@cpu"]
    );
    assert_eq!(check("rs/r, nodes: pool-2"), ["Eligible@pool-2"]);
    assert_eq!(
        check("rs/r, nodes: pool-2, because: Unschedulable"),
        ["Eligible@pool-2"]
    );
}

#[test]
fn everything_scheduled_blames_the_nodes_that_a_daemon_set_comes_closest_to() {
    let observation = observe(&[
        daemon_set("good", TOLERANT, POOL),
        daemon_set("bad", "nodeSelector: {gpu: 'yes'}", &[]),
    ]);

    assert_eq!(
        reasons(&observation, "everythingScheduled: {}"),
        ["UntoleratedTaint@pool-1", "UntoleratedTaint@pool-2"]
    );
    assert_eq!(
        reasons(&observation, "everythingScheduled: {except: ds/bad}"),
        HOLDS
    );
    assert_eq!(
        reasons(&observation, "everythingScheduled: {except: ds/*}"),
        ["NoSuchWorkload"]
    );
    assert_eq!(
        reasons(&observe(&[]), "everythingScheduled: {}"),
        ["NoSuchWorkload"]
    );
}

#[test]
fn every_name_must_match_and_no_set_may_be_empty() {
    let operand = "nodeSelector: {nvidia.com/gpu.deploy.driver: 'true'}";
    let observation = observe(&[
        daemon_set("w", TOLERANT, POOL),
        daemon_set("driver", operand, &[]),
    ]);
    let check = |workloads: &str, nodes: &str| {
        let yaml = format!("scheduled: {{workloads: {workloads}, nodes: {nodes}}}");
        reasons(&observation, &yaml)
    };

    let gpu_workers = "{of: workers, except: {selector: '!gpu'}}";
    assert_eq!(check("{selector: app=w}", gpu_workers), HOLDS);
    assert_eq!(check("{of: ds/*, except: operands}", "gpu"), HOLDS);
    assert_eq!(check("ds/*", "selected"), HOLDS);

    for nodes in [
        "[pool, typo]",
        "{of: pool, except: typo}",
        "{of: pool, except: gpu}",
        "[]",
        "{selector: a=b}",
    ] {
        assert_eq!(check("ds/w", nodes), ["EmptyNodeSet"], "{nodes}");
    }
    assert_eq!(check("operands", "selected"), ["EmptyNodeSet"]);

    for workloads in [
        "[ds/w, ds/typo]",
        "{of: ds/w, except: ds/typo}",
        "{of: ds/w, except: ds/*}",
        "other/ds/w",
        "[]",
    ] {
        assert_eq!(check(workloads, "pool"), ["NoSuchWorkload"], "{workloads}");
    }
}

#[test]
fn an_advertiser_is_a_known_image_that_mounts_the_plugin_folder() {
    let folder_with_slash = format!("{PLUGIN_FOLDER}/");
    let nvidia = template_with_mount("nvcr.io/nvidia/k8s-device-plugin:1", &folder_with_slash);
    let gke = template_with_mount("gcr.io/nvidia-gpu-device-plugin", &folder_with_slash);
    let labeller = template_with_mount("nvcr.io/nvidia/k8s-device-plugin:1", "/sys");
    let amd = template_with_mount("rocm/k8s-device-plugin", &folder_with_slash);
    let root = template_with_mount("x", "/");

    // None of these advertises NVIDIA GPUs.
    let mut workloads = vec![
        daemon_set("gfd", &labeller, POOL),
        daemon_set("amd", &amd, POOL),
        daemon_set("root", &root, POOL),
    ];
    let check = "singleAdvertiser: {nodes: pool-1}";
    assert_eq!(
        reasons(&observe(&workloads), check),
        ["NoAdvertiser@pool-1"]
    );

    workloads.push(daemon_set("nvidia", &nvidia, POOL));
    workloads.push(daemon_set("gke", &gke, &["pool-2"]));
    let observation = observe(&workloads);

    let check = "singleAdvertiser: {nodes: pool-1, by: ds/nvidia}";
    assert_eq!(reasons(&observation, check), HOLDS);

    let check = "singleAdvertiser: {}";
    assert_eq!(reasons(&observation, check), ["MultipleAdvertisers@pool-2"]);

    let check = "singleAdvertiser: {nodes: pool-1, by: ds/gke}";
    assert_eq!(reasons(&observation, check), ["WrongAdvertiser@pool-1"]);

    let check = "singleAdvertiser: {nodes: pool-1, by: host}";
    assert_eq!(reasons(&observation, check), ["WrongAdvertiser@pool-1"]);

    // An unknown image counts only once a stand-in describes it.
    let unknown = template_with_mount("example.com/own", &folder_with_slash);
    let workloads = [daemon_set("own", &unknown, &POOL[..1])];
    let check = "singleAdvertiser: {nodes: pool-1}";
    assert_eq!(
        reasons(&observe(&workloads), check),
        ["UnknownAdvertiser@pool-1", "NoAdvertiser@pool-1"]
    );

    let stand_in = "standIns: {image: '*/own', advertises: nvidia.com/gpu}";
    let observation = observation_builder(stand_in, &workloads).build();
    assert_eq!(reasons(&observation, check), HOLDS);
}

#[test]
fn a_stand_in_must_cover_a_workload() {
    let observation = observe(&[daemon_set("w", "containers: [{image: a/b}]", &[])]);
    let is_unused = |target: &str| {
        let case = load_case(&format!("standIns: {{{target}}}"), "allocates: {}");
        unused_stand_in(&observation, &case.stand_ins[0]).is_some()
    };

    assert!(!is_unused("workloads: ds/w"));
    assert!(!is_unused("image: a/*"));
    assert!(is_unused("workloads: ds/x"));
    assert!(is_unused("image: x"));
}

#[test]
fn allocates_holds_only_where_a_probe_ran() {
    let mut observation = observe(&[]);
    let outcomes = [
        ("pool-1", Allocation::Ran),
        ("pool-2", Allocation::Failed("bad ID".into())),
        ("cpu", Allocation::Unschedulable(String::new())),
    ];
    for (node, outcome) in outcomes {
        let request = Request::Resource("nvidia.com/gpu".into());
        observation
            .allocations
            .insert((request, node.into()), outcome);
    }

    assert_eq!(reasons(&observation, "allocates: {nodes: pool-1}"), HOLDS);
    assert_eq!(
        reasons(&observation, "allocates: {nodes: all}"),
        [
            "AllocationFailed@cp",
            "Unschedulable@cpu",
            "AllocationFailed@pool-2"
        ]
    );
}

#[test]
fn node_label_distinguishes_missing_from_empty() {
    let observation = observe(&[]);
    let check = |rule: &str| {
        let yaml = format!("nodeLabel: {{nodes: pool-1, rule: '{rule}'}}");
        reasons(&observation, &yaml)
    };

    assert_eq!(check("gpu=yes"), HOLDS);
    assert_eq!(check("empty="), HOLDS);
    assert_eq!(check("!other"), HOLDS);

    assert_eq!(check("other="), ["LabelMissing@pool-1"]);
    assert_eq!(check("gpu="), ["LabelDiffers@pool-1"]);
    assert_eq!(check("!empty"), ["LabelPresent@pool-1"]);
}

#[test]
fn reproduces_must_match_both_ways() {
    let observation = observe(&[daemon_set("w", "nodeSelector: {gpu: 'yes'}", &[])]);
    let found = run_check(&observation, "scheduled: {workloads: ds/w, nodes: workers}");
    let count_mismatches = |expected: &str, found: &[Failure]| {
        let variants = format!("variants: [{{name: v, reproduces: {expected}}}]");
        let case = load_case(&variants, "allocates: {}");
        compare_with_expected(&case.reproduces, found, &observation).len()
    };

    let exact = "[SelectorMismatch, {reason: UntoleratedTaint, workload: ds/w, node: pool}]";
    assert_eq!(count_mismatches(exact, &found), 0);

    let too_few = "UntoleratedTaint";
    assert_eq!(count_mismatches(too_few, &found), 1);

    let too_many = "[SelectorMismatch, UntoleratedTaint, Eligible]";
    assert_eq!(count_mismatches(too_many, &found), 1);

    let only_one_node = "[SelectorMismatch, {reason: UntoleratedTaint, node: pool-1}]";
    assert_eq!(count_mismatches(only_one_node, &found), 1);

    let wrong_workload = "[SelectorMismatch, {reason: UntoleratedTaint, workload: ds/x}]";
    assert_eq!(count_mismatches(wrong_workload, &found), 2);

    assert_eq!(count_mismatches("UntoleratedTaint", &[]), 1);
}

#[test]
fn the_placement_table_splits_a_group_only_where_its_nodes_differ() {
    let columns = |nodes: &[&str]| {
        let observation = observe(&[daemon_set("w", TOLERANT, nodes)]);
        PlacementTable::new(&observation, &[]).columns
    };

    assert_eq!(
        columns(POOL),
        [("cp".into(), 1), ("cpu".into(), 1), ("pool".into(), 2)]
    );
    assert_eq!(columns(&["pool-1", "?pool-2"]).len(), 4);
}

#[test]
fn the_kubelet_view_overrules_the_pods() {
    let nvidia = template_with_mount("nvidia/k8s-device-plugin", PLUGIN_FOLDER);
    let check = |node: &str, plugins: usize, is_served: bool| {
        let mut observation = observe(&[daemon_set("nvidia", &nvidia, &POOL[..1])]);
        let views = observation.kubelets.entry(node.into()).or_default();
        views.insert("nvidia.com/gpu".into(), KubeletView { plugins, is_served });
        reasons(
            &observation,
            &format!("singleAdvertiser: {{nodes: {node}}}"),
        )
    };

    assert_eq!(check("pool-1", 1, true), HOLDS);
    assert_eq!(check("pool-1", 2, true), ["MultipleAdvertisers@pool-1"]);
    assert_eq!(check("pool-1", 1, false), ["NoAdvertiser@pool-1"]);
    assert_eq!(check("pool-2", 1, true), ["UnknownAdvertiser@pool-2"]);
}

#[test]
fn a_pod_that_is_pinned_to_a_node_or_has_nowhere_to_go_is_never_overlooked() {
    let observation = observe(&[
        daemon_set("w", "{}", &["cpu", "?pool-1"]),
        replica_set("typo", "nodeSelector: {a: b}", &["?"]),
    ]);

    let check = "notScheduled: {workloads: ds/w, nodes: pool-1, because: UntoleratedTaint}";
    assert_eq!(reasons(&observation, check), ["UnexpectedPod@pool-1"]);

    let check = "scheduled: {workloads: '*/*', nodes: {of: selected, except: [cp, pool]}}";
    assert_eq!(reasons(&observation, check), ["SelectorMismatch@cpu"]);
}

#[test]
fn a_stand_in_for_an_init_container_leaves_the_plugin_counted() {
    let nvidia = template_with_mount("nvidia/k8s-device-plugin", PLUGIN_FOLDER);
    let with_validator = nvidia.replacen('{', "{initContainers: [{image: a/validator}], ", 1);
    let workloads = [
        daemon_set("a", &with_validator, POOL),
        daemon_set("b", &nvidia, &POOL[..1]),
    ];
    let stand_in = "standIns: {image: '*/validator*'}";
    let observation = observation_builder(stand_in, &workloads).build();

    assert_eq!(
        reasons(&observation, "singleAdvertiser: {}"),
        ["MultipleAdvertisers@pool-1"]
    );
}

#[test]
fn node_count_has_both_bounds_and_takes_no_misspelling_for_zero() {
    let observation = observe(&[]);
    let check = |fields: &str| reasons(&observation, &format!("nodeCount: {{{fields}}}"));

    assert_eq!(check("nodes: gpu, min: 2, max: 2"), HOLDS);
    assert_eq!(check("nodes: {selector: a=b}, max: 0"), HOLDS);

    assert_eq!(check("nodes: gpu, min: 3"), ["WrongNodeCount"]);
    assert_eq!(check("nodes: gpu, max: 1"), ["WrongNodeCount"]);
    assert_eq!(check("nodes: {selector: a=b}, min: 1"), ["WrongNodeCount"]);

    assert_eq!(check("nodes: typo, max: 0"), ["EmptyNodeSet"]);
    assert_eq!(check("nodes: {selector: a=b}, max: 3"), ["EmptyNodeSet"]);
}

#[test]
fn an_assumed_operating_system_is_named_only_if_an_operator_reads_it() {
    let worker = "{containers: [{image: nfd/node-feature-discovery, command: [nfd-worker]}]}";
    let operator = "{containers: [{name: main, image: nvidia/gpu-operator}]}";
    let mut builder = observation_builder("", &[daemon_set("nfd-worker", worker, &POOL[..1])]);
    builder.add_workload(Kind::Deployment, "operator", operator, &["cpu"]);
    let labelled = serde_json::json!({"metadata": {"name": "pool-1", "labels": {
        "nvidia.com/gpu.present": "true",
        "feature.node.kubernetes.io/system-os_release.ID": "ubuntu",
        "feature.node.kubernetes.io/system-os_release.VERSION_ID": "22.04",
    }}});
    let objects = &mut builder.objects;
    objects.insert(Kind::Node, &labelled.to_string()).unwrap();
    let mut observation = builder.build();
    let names_system = |observation: &Observation| {
        let start = "NFD finds Ubuntu 22.04 on pool-1; the GPU Operator needs";
        let sentences = assumptions(observation, &[]);
        sentences.iter().any(|own| own.starts_with(start))
    };
    assert!(!names_system(&observation));

    let id = observation.gpu_operator().unwrap().id.clone();
    let inventory = Arc::make_mut(&mut observation.inventory);
    inventory.real_workloads.insert(id, ["main".into()].into());
    assert!(names_system(&observation));
}

#[test]
fn a_misscheduled_pod_does_not_complete_a_rollout() {
    let with_pod_on = |node: &str| {
        let mut builder = observation_builder("", &[daemon_set("w", "{}", &[node])]);
        let daemon_set = Arc::make_mut(builder.objects.controllers.get_mut("w").unwrap());
        daemon_set.status.updated_number_scheduled = 1;
        reasons(&builder.build(), "rolledOut: {workloads: ds/w}")
    };
    assert_eq!(with_pod_on("cpu"), HOLDS);
    assert_eq!(with_pod_on("pool-1"), ["RolloutStalled"]);
}

#[test]
fn a_daemon_set_is_irreplaceable_once_its_gpu_resource_is_gone() {
    let template =
        "{containers: [{resources: {limits: {nvidia.com/gpu: 1}, requests: {nvidia.com/gpu: 1}}}]}";
    let offering = |resource: &str| {
        let mut builder = observation_builder("", &[daemon_set("w", template, &["cpu"])]);
        let node = Arc::make_mut(builder.objects.nodes.get_mut("cpu").unwrap());
        node.status
            .allocatable
            .insert(resource.into(), "2".parse().unwrap());
        builder.build()
    };
    let regressions = |after: &str| {
        crate::model::diff::find_regressions(
            &offering("nvidia.com/gpu"),
            &offering(after),
            &Default::default(),
            &[],
        )
    };

    assert!(regressions("nvidia.com/gpu").is_empty());
    let findings = regressions("nvidia.com/gpu.shared");
    let cause = "running pods hold 1 nvidia.com/gpu, and the nodes offer 0";
    assert!(findings[0].cause.ends_with(cause), "{findings:?}");
}

#[test]
fn the_placement_table_of_a_fleet_keeps_the_workloads_that_failed() {
    let names: Vec<String> = (0..150).map(|index| format!("w{index:03}")).collect();
    let mut workloads: Vec<TestWorkload> = names
        .iter()
        .map(|name| replica_set(name, "{}", &["cpu"]))
        .collect();
    workloads.push(replica_set("z", "{nodeSelector: {a: b}}", &["?"]));
    let observation = observe(&workloads);

    let table = PlacementTable::new(
        &observation,
        &run_check(&observation, "everythingScheduled: {}"),
    );
    assert_eq!((table.rows.len(), table.omitted_rows.len()), (100, 51));
    let (id, cells) = table.rows.last().unwrap();
    assert!(id.ends_with("/z") && cells.iter().any(|cell| cell.has_finding));
}

#[test]
fn workloads_share_a_verdict_only_if_they_share_their_rules() {
    let selects_pool = "{nodeSelector: {gpu: 'yes'}}";
    let observation = observe(&[
        replica_set("a", selects_pool, &[]),
        replica_set("b", TOLERANT, &[]),
        replica_set("c", selects_pool, &["pool-2"]),
    ]);
    assert_eq!(
        reasons(
            &observation,
            "notScheduled: {workloads: 'rs/*', nodes: gpu}"
        ),
        ["Eligible@pool-1", "Eligible@pool-2", "UnexpectedPod@pool-2"]
    );
}

#[test]
fn a_plugin_reads_only_the_variables_that_are_meant_for_it() {
    let crashes = |variables: &str| {
        let plugin = template_with_mount("nvidia/k8s-device-plugin", PLUGIN_FOLDER);
        let plugin = plugin.replace("volumeMounts", &format!("{variables}, volumeMounts"));
        let mut builder = observation_builder("", &[daemon_set("w", &plugin, &["pool-1"])]);
        let config = r#"{"metadata": {"name": "c", "namespace": "default"}, "data": {"MIG_STRATEGY": "bad", "STRATEGY": "none"}}"#;
        builder.objects.insert(Kind::ConfigMap, config).unwrap();
        let observation = builder.build();
        observation
            .effects_of(&observation.workloads[0].pods[0])
            .unwrap()
            .crash
            .is_some()
    };

    assert!(crashes("env: [{name: MIG_STRATEGY, value: bad}]"));
    assert!(!crashes("env: [{name: GFD_MIG_STRATEGY, value: bad}]"));
    assert!(crashes("envFrom: [{configMapRef: {name: c}}]"));
    assert!(!crashes(
        "envFrom: [{prefix: MIG_, configMapRef: {name: c}}]"
    ));
}
