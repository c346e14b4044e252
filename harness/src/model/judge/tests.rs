//! Each check holds, and fails for each of its reasons.

use std::sync::Arc;

use super::*;
use crate::k8s::objects::Kind::{self, DaemonSet, ReplicaSet};
use crate::load::case_from;
use crate::model::observation::Allocation;
use crate::model::observation::builder::ObservationBuilder;
use crate::model::plan::{Action, Case};

const CLUSTER: &str = "cluster: {nodes: [
    {name: cp, role: control-plane},
    {name: pool, count: 2, gpus: 2, labels: {gpu: 'yes', empty: ''}, taints: ['gpu=present:NoSchedule']},
    {name: cpu}]}";
const TOLERANT: &str = "{nodeSelector: {gpu: 'yes'}, tolerations: [{key: gpu, operator: Exists}]}";
const POOL: &[&str] = &["pool-1", "pool-2"];
const HOLDS: [&str; 0] = [];

fn case(more: &str, check: &str) -> Case {
    case_from(&format!(
        "{CLUSTER}\n{more}\nsteps: [{{expect: [{{{check}}}]}}]"
    ))
}

fn with(workloads: &[(Kind, &str, &str, &[&str])]) -> Observation {
    sketch("", workloads).observe()
}

fn sketch(more: &str, workloads: &[(Kind, &str, &str, &[&str])]) -> ObservationBuilder {
    let mut sketch = ObservationBuilder::of(&case(more, "everythingScheduled: {}"));
    for (kind, name, template, nodes) in workloads {
        sketch.workload(*kind, name, template, nodes);
    }
    sketch
}

fn judged(observation: &Observation, check: &str) -> Vec<Failure> {
    let Action::Expect(checks) = &case("", check).steps[0].action else {
        unreachable!()
    };
    failures(observation, checks)
}

/// Each finding as `Reason` or `Reason@node`.
fn reasons(observation: &Observation, check: &str) -> Vec<String> {
    let brief = |finding: Finding| {
        finding.node.map_or(finding.reason.to_string(), |node| {
            format!("{}@{node}", finding.reason)
        })
    };
    judged(observation, check)
        .into_iter()
        .flat_map(|failure| failure.findings)
        .map(brief)
        .collect()
}

fn plugin(image: &str, host_path: &str) -> String {
    format!(
        "{{containers: [{{image: '{image}', volumeMounts: [{{name: v, mountPath: /x}}]}}], volumes: [{{name: v, hostPath: {{path: {host_path}}}}}]}}"
    )
}

#[test]
fn scheduled_names_every_rule_that_keeps_a_daemon_set_away() {
    let picky = "{nodeSelector: {a: b}, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: DoesNotExist}]}]}}}}";
    let seen = with(&[
        (DaemonSet, "good", TOLERANT, POOL),
        (DaemonSet, "picky", picky, &[]),
    ]);
    assert_eq!(
        reasons(
            &seen,
            "scheduled: {workloads: ds/good, nodes: gpu, only: true, ready: true}"
        ),
        HOLDS
    );
    let check = "scheduled: {workloads: ds/picky, nodes: pool-1}";
    assert_eq!(
        reasons(&seen, check),
        [
            "SelectorMismatch@pool-1",
            "AffinityMismatch@pool-1",
            "UntoleratedTaint@pool-1"
        ]
    );
    let taint = &judged(&seen, check)[0].findings[2];
    assert_eq!(
        taint.message(),
        "default/daemonset/picky: no pod on pool-1: it does not tolerate gpu=present:NoSchedule"
    );
    assert_eq!(
        taint.fix.as_deref(),
        Some(
            "1 other DaemonSet in default tolerates it. Add:\n    tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]"
        )
    );
}

#[test]
fn scheduled_fails_on_a_refused_waiting_unready_or_stray_pod() {
    let mut sketch = sketch(
        "",
        &[
            (DaemonSet, "w", TOLERANT, &["pool-1", "?pool-2"]),
            (DaemonSet, "refused", TOLERANT, &[]),
        ],
    );
    Arc::make_mut(sketch.objects.pods.get_mut("w-0").unwrap())
        .status
        .conditions
        .clear();
    let mut seen = sketch.observe();
    seen.workloads[0].refusal = Some("no such serviceaccount".into());
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: ds/refused, nodes: pool-1}"),
        ["AdmissionRefused@pool-1"]
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: ds/w, nodes: pool}"),
        ["Unschedulable@pool-2"]
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: ds/w, nodes: pool-1}"),
        HOLDS
    );
    assert_eq!(
        reasons(
            &seen,
            "scheduled: {workloads: ds/w, nodes: pool-1, ready: true}"
        ),
        ["NotReady@pool-1"]
    );
    let seen = with(&[(DaemonSet, "w", TOLERANT, POOL)]);
    assert_eq!(
        reasons(
            &seen,
            "scheduled: {workloads: ds/w, nodes: pool-1, only: true}"
        ),
        ["UnexpectedPod@pool-2"]
    );
}

#[test]
fn replicas_must_all_be_among_the_nodes() {
    let seen = with(&[
        (ReplicaSet, "split", TOLERANT, POOL),
        (ReplicaSet, "plain", "{}", &["cpu", "?"]),
        (ReplicaSet, "none", "{}", &[]),
    ]);
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: rs/split, nodes: all}"),
        HOLDS
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: rs/split, nodes: pool-1}"),
        ["UnexpectedPod@pool-2"]
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: rs/plain, nodes: all}"),
        ["Unschedulable@cpu"]
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: rs/plain, nodes: pool-1}"),
        ["UntoleratedTaint@pool-1"]
    );
    assert_eq!(
        reasons(&seen, "scheduled: {workloads: rs/none, nodes: all}"),
        ["NoPodsWanted"]
    );
}

#[test]
fn not_scheduled_needs_something_that_keeps_the_workload_away() {
    let seen = with(&[
        (DaemonSet, "w", TOLERANT, &["pool-1", "?pool-2"]),
        (ReplicaSet, "r", TOLERANT, &["pool-1"]),
    ]);
    let check = |rest: &str| reasons(&seen, &format!("notScheduled: {{workloads: {rest}}}"));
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
    let seen = with(&[
        (DaemonSet, "good", TOLERANT, POOL),
        (DaemonSet, "bad", "nodeSelector: {gpu: 'yes'}", &[]),
    ]);
    assert_eq!(
        reasons(&seen, "everythingScheduled: {}"),
        ["UntoleratedTaint@pool-1", "UntoleratedTaint@pool-2"]
    );
    assert_eq!(
        reasons(&seen, "everythingScheduled: {except: ds/bad}"),
        HOLDS
    );
    assert_eq!(
        reasons(&seen, "everythingScheduled: {except: ds/*}"),
        ["NoSuchWorkload"]
    );
    assert_eq!(
        reasons(&with(&[]), "everythingScheduled: {}"),
        ["NoSuchWorkload"]
    );
}

#[test]
fn every_name_must_match_and_something_must_be_left() {
    let operand = "nodeSelector: {nvidia.com/gpu.deploy.driver: 'true'}";
    let seen = with(&[
        (DaemonSet, "w", TOLERANT, POOL),
        (DaemonSet, "driver", operand, &[]),
    ]);
    let check = |workloads: &str, nodes: &str| {
        reasons(
            &seen,
            &format!("scheduled: {{workloads: {workloads}, nodes: {nodes}}}"),
        )
    };
    assert_eq!(
        check(
            "{selector: app=w}",
            "{of: workers, except: {selector: '!gpu'}}"
        ),
        HOLDS
    );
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
    const FOLDER: &str = "/var/lib/kubelet/device-plugins/";
    let (nvidia, gke) = (
        plugin("nvcr.io/nvidia/k8s-device-plugin:1", FOLDER),
        plugin("gcr.io/nvidia-gpu-device-plugin", FOLDER),
    );
    let (labeller, amd) = (
        plugin("nvcr.io/nvidia/k8s-device-plugin:1", "/sys"),
        plugin("rocm/k8s-device-plugin", FOLDER),
    );
    let bystanders = [
        (DaemonSet, "gfd", &*labeller, POOL),
        (DaemonSet, "amd", &amd, POOL),
        (DaemonSet, "root", &plugin("x", "/"), POOL),
    ];
    assert_eq!(
        reasons(&with(&bystanders), "singleAdvertiser: {nodes: pool-1}"),
        ["NoAdvertiser@pool-1"]
    );

    let seen = with(
        &[
            &bystanders[..],
            &[
                (DaemonSet, "nvidia", &nvidia, POOL),
                (DaemonSet, "gke", &gke, &["pool-2"]),
            ],
        ]
        .concat(),
    );
    assert_eq!(
        reasons(&seen, "singleAdvertiser: {nodes: pool-1, by: ds/nvidia}"),
        HOLDS
    );
    assert_eq!(
        reasons(&seen, "singleAdvertiser: {}"),
        ["MultipleAdvertisers@pool-2"]
    );
    assert_eq!(
        reasons(&seen, "singleAdvertiser: {nodes: pool-1, by: ds/gke}"),
        ["WrongAdvertiser@pool-1"]
    );
    assert_eq!(
        reasons(&seen, "singleAdvertiser: {nodes: pool-1, by: host}"),
        ["WrongAdvertiser@pool-1"]
    );

    let stranger = plugin("example.com/own", FOLDER);
    let workloads = [(DaemonSet, "own", &*stranger, &POOL[..1])];
    let check = "singleAdvertiser: {nodes: pool-1}";
    assert_eq!(
        reasons(&with(&workloads), check),
        ["UnknownAdvertiser@pool-1", "NoAdvertiser@pool-1"]
    );
    assert_eq!(
        reasons(
            &sketch(
                "standIns: {image: '*/own', advertises: nvidia.com/gpu}",
                &workloads
            )
            .observe(),
            check
        ),
        HOLDS
    );
}

#[test]
fn a_stand_in_must_cover_a_workload() {
    let seen = with(&[(DaemonSet, "w", "containers: [{image: a/b}]", &[])]);
    let is_unused = |target: &str| {
        unused_stand_in(
            &seen,
            &case(&format!("standIns: {{{target}}}"), "allocates: {}").stand_ins[0],
        )
        .is_some()
    };
    assert_eq!(
        [
            "workloads: ds/w",
            "image: a/*",
            "workloads: ds/x",
            "image: x"
        ]
        .map(is_unused),
        [false, false, true, true]
    );
}

#[test]
fn allocates_holds_only_where_a_probe_ran() {
    let mut seen = with(&[]);
    let outcomes = [
        ("pool-1", Allocation::Ran),
        ("pool-2", Allocation::Failed("bad ID".into())),
        ("cpu", Allocation::Unschedulable(String::new())),
    ];
    seen.allocations = outcomes
        .into_iter()
        .map(|(node, outcome)| {
            (
                (
                    crate::model::plan::Request::Resource("nvidia.com/gpu".into()),
                    node.into(),
                ),
                outcome,
            )
        })
        .collect();
    assert_eq!(reasons(&seen, "allocates: {nodes: pool-1}"), HOLDS);
    assert_eq!(
        reasons(&seen, "allocates: {nodes: all}"),
        [
            "AllocationFailed@cp",
            "Unschedulable@cpu",
            "AllocationFailed@pool-2"
        ]
    );
}

#[test]
fn node_label_tells_missing_from_empty() {
    let check = |rule: &str| {
        reasons(
            &with(&[]),
            &format!("nodeLabel: {{nodes: pool-1, rule: '{rule}'}}"),
        )
        .concat()
    };
    assert_eq!(["gpu=yes", "empty=", "!other"].map(check), ["", "", ""]);
    assert_eq!(
        ["other=", "gpu=", "!empty"].map(check),
        [
            "LabelMissing@pool-1",
            "LabelDiffers@pool-1",
            "LabelPresent@pool-1"
        ]
    );
}

#[test]
fn reproduces_must_match_both_ways() {
    let seen = with(&[(DaemonSet, "w", "nodeSelector: {gpu: 'yes'}", &[])]);
    let found = judged(&seen, "scheduled: {workloads: ds/w, nodes: workers}");
    let complaints = |items: &str, found: &[Failure]| {
        let case = case(
            &format!("variants: [{{name: v, reproduces: {items}}}]"),
            "allocates: {}",
        );
        unreproduced(&case.reproduces, found, &seen).len()
    };
    assert_eq!(
        complaints(
            "[SelectorMismatch, {reason: UntoleratedTaint, workload: ds/w, node: pool}]",
            &found
        ),
        0
    );
    assert_eq!(complaints("UntoleratedTaint", &found), 1);
    assert_eq!(
        complaints("[SelectorMismatch, UntoleratedTaint, Eligible]", &found),
        1
    );
    assert_eq!(
        complaints(
            "[SelectorMismatch, {reason: UntoleratedTaint, node: pool-1}]",
            &found
        ),
        1
    );
    assert_eq!(
        complaints(
            "[SelectorMismatch, {reason: UntoleratedTaint, workload: ds/x}]",
            &found
        ),
        2
    );
    assert_eq!(complaints("UntoleratedTaint", &[]), 1);
}

#[test]
fn the_picture_splits_a_group_only_where_its_nodes_differ() {
    let columns =
        |nodes| PlacementTable::of(&with(&[(DaemonSet, "w", TOLERANT, nodes)]), &[]).columns;
    assert_eq!(
        columns(POOL),
        [("cp".into(), 1), ("cpu".into(), 1), ("pool".into(), 2)]
    );
    assert_eq!(columns(&["pool-1", "?pool-2"]).len(), 4);
}

#[test]
fn a_kubelets_own_view_overrules_the_pods() {
    let nvidia = plugin(
        "nvidia/k8s-device-plugin",
        "/var/lib/kubelet/device-plugins",
    );
    let judge = |node: &str, plugins, is_served| {
        let mut seen = with(&[(DaemonSet, "nvidia", &nvidia, &POOL[..1])]);
        seen.kubelets.insert(
            node.into(),
            [(
                "nvidia.com/gpu".into(),
                crate::model::observation::KubeletView { plugins, is_served },
            )]
            .into(),
        );
        reasons(&seen, &format!("singleAdvertiser: {{nodes: {node}}}"))
    };
    assert_eq!(judge("pool-1", 1, true), HOLDS);
    assert_eq!(judge("pool-1", 2, true), ["MultipleAdvertisers@pool-1"]);
    assert_eq!(judge("pool-1", 1, false), ["NoAdvertiser@pool-1"]);
    assert_eq!(judge("pool-2", 1, true), ["UnknownAdvertiser@pool-2"]);
}

#[test]
fn a_pod_that_is_aimed_at_a_node_or_has_nowhere_to_go_is_never_overlooked() {
    let seen = with(&[
        (DaemonSet, "w", "{}", &["cpu", "?pool-1"]),
        (ReplicaSet, "typo", "nodeSelector: {a: b}", &["?"]),
    ]);
    assert_eq!(
        reasons(
            &seen,
            "notScheduled: {workloads: ds/w, nodes: pool-1, because: UntoleratedTaint}"
        ),
        ["UnexpectedPod@pool-1"]
    );
    assert_eq!(
        reasons(
            &seen,
            "scheduled: {workloads: '*/*', nodes: {of: selected, except: [cp, pool]}}"
        ),
        ["SelectorMismatch@cpu"]
    );
}

#[test]
fn a_stand_in_for_an_init_container_leaves_the_plugin_counted() {
    let nvidia = plugin(
        "nvidia/k8s-device-plugin",
        "/var/lib/kubelet/device-plugins",
    );
    let validated = nvidia.replacen('{', "{initContainers: [{image: a/validator}], ", 1);
    let seen = sketch(
        "standIns: {image: '*/validator*'}",
        &[
            (DaemonSet, "a", &validated, POOL),
            (DaemonSet, "b", &nvidia, &POOL[..1]),
        ],
    )
    .observe();
    assert_eq!(
        reasons(&seen, "singleAdvertiser: {}"),
        ["MultipleAdvertisers@pool-1"]
    );
}

#[test]
fn node_count_has_both_bounds_and_takes_no_misspelling_for_zero() {
    let check = |fields: &str| reasons(&with(&[]), &format!("nodeCount: {{{fields}}}")).concat();
    assert_eq!(
        [
            "nodes: gpu, min: 2, max: 2",
            "nodes: {selector: a=b}, max: 0"
        ]
        .map(check),
        ["", ""]
    );
    assert_eq!(
        [
            "nodes: gpu, min: 3",
            "nodes: gpu, max: 1",
            "nodes: {selector: a=b}, min: 1"
        ]
        .map(check),
        ["WrongNodeCount"; 3]
    );
    assert_eq!(
        ["nodes: typo, max: 0", "nodes: {selector: a=b}, max: 3"].map(check),
        ["EmptyNodeSet"; 2]
    );
}
