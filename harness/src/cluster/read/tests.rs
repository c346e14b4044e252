//! A dump or snapshot passes a check only if it holds all the data that the check needs, intact.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Extent, Source, dump};
use crate::load::case_from;
use crate::model::judge;
use crate::model::observation::builder::yaml;
use crate::model::plan::{Action, ClusterHints};
use crate::util::runtime::runtime;

const GPU_LABEL: &str = "cloud.google.com/gke-accelerator";
const UNREADABLE: &str = "UnreadableSnapshot";

fn temp_file(contents: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

/// Judges one check on a dump or snapshot. Returns the reasons of its findings run together, which
/// is an empty string if the check passes.
fn failure_reasons(document: &Value, check: &str) -> String {
    let file = temp_file(&document.to_string());
    let source = Source::Files(vec![file.path().into()]);
    let reading = runtime()
        .unwrap()
        .block_on(source.read(Extent::Workloads, &BTreeSet::new()))
        .unwrap();
    let observation = reading.observe(&ClusterHints::default(), &[]);

    let case = case_from(&format!(
        "cluster: {{nodes: {{name: n}}}}\nsteps: {{expect: {{{check}}}}}"
    ));
    let Action::Expect { checks, .. } = &case.steps[0].action else {
        unreachable!()
    };

    let failures = judge::failures(&observation, checks);
    let mut reasons: Vec<&str> = failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .map(|finding| finding.reason.name())
        .collect();
    reasons.dedup();
    reasons.concat()
}

/// Makes a snapshot with this section, and a summary that counts three nodes.
fn snapshot_with(section: Value) -> Value {
    let summary = json!({"subtype": "summary", "data": {"node-count": 3}});
    json!({
        "apiVersion": "aicr.run/v1alpha2",
        "kind": "Snapshot",
        "measurements": [{"type": "NodeTopology", "subtypes": [summary, section]}],
    })
}

/// Returns the failure reasons of "every GPU node has k=v" and of "no GPU node has k". In `data`,
/// `@` stands for the GPU label.
fn judge_label(data: &str, items: Option<Value>) -> [String; 2] {
    let data = yaml(&data.replace('@', GPU_LABEL));
    let snapshot = snapshot_with(json!({"subtype": "label", "data": data, "items": items}));
    ["k=v", "!k"].map(|rule| {
        let check = format!("nodeLabel: {{nodes: gpu, rule: '{rule}'}}");
        failure_reasons(&snapshot, &check)
    })
}

fn label_item(key: &str, value: &str, data: &str) -> Value {
    json!({"context": {"key": key, "value": value}, "data": yaml(data)})
}

/// Calls [`judge_label`] on a snapshot that has these items, and one that makes `a` a GPU node.
fn judge_items(items: &[&Value]) -> [String; 2] {
    let gpu_item = label_item(
        GPU_LABEL,
        "l4",
        "{node-list: a, node-count: 1, truncated: false}",
    );
    let mut all_items = vec![&gpu_item];
    all_items.extend_from_slice(items);
    judge_label("{k.v: v|a}", Some(json!(all_items)))
}

fn gpu_node(allocatable_gpus: &str) -> Value {
    json!({
        "kind": "Node",
        "metadata": {"name": "a", "labels": {GPU_LABEL: "l4"}},
        "status": {"allocatable": {"nvidia.com/gpu": allocatable_gpus}},
    })
}

/// Returns the failure reasons of `singleAdvertiser` on a dump of these objects.
fn judge_advertiser(items: Value, advertiser: &str) -> String {
    let list = json!({"kind": "List", "items": items});
    failure_reasons(&list, &format!("singleAdvertiser: {{by: {advertiser}}}"))
}

#[test]
fn the_legacy_form_is_read_by_its_rules() {
    for (data, expected) in [
        ("{@: 'l4|a,b', k: 'v|a,b'}", ["", "LabelPresent"]),
        ("{@: 'l4|a,b'}", ["LabelMissing", ""]),
        (
            "{@.l4: l4|a, @.h100: h100|b, k: v|a}",
            ["LabelMissing", "LabelPresent"],
        ),
        (
            "{@: 'l4|a,b', k.v: v|a, k.w: w|b}",
            ["LabelDiffers", "LabelPresent"],
        ),
        ("{@: 'l4|a,b', k: '|a,b'}", ["LabelDiffers", "LabelPresent"]),
        (
            "{@: l4|a, k.: '|a', k.v: v|s}",
            ["LabelDiffers", "LabelPresent"],
        ),
        // A dotted entry is another label if it does not end in its value, or if the shorter key
        // has an entry too.
        ("{@: l4|a, k.x: v|a}", ["LabelMissing", ""]),
        ("{@: l4|a, k: v|a, k.w: w|a}", ["", "LabelPresent"]),
        ("{k: v|a}", ["EmptyNodeSet"; 2]),
        // Damage does not matter in a reading that the check does not need.
        (
            "{@: l4|a, k: v|a, other: 'x|a (+2 more)', broken: 7}",
            ["", "LabelPresent"],
        ),
    ] {
        assert_eq!(judge_label(data, None), expected, "{data}");
    }
}

#[test]
fn a_damaged_reading_fails_in_both_directions() {
    for data in [
        "{@: 'l4|a (+1 more)', k: v|a}",
        "{@: l4|a, k: 'v|s (+1 more)'}",
        "{@: l4|a, k: v}",
        "{@: l4|a, k: v|a|b}",
        "{@: l4|a, k: v|}",
        "{@: l4|A_, k: v|a}",
        "{@: l4|a, k.v: v|s}",
        "{@.l4: l4|a, k: v|a}",
        "{@: l4|a, k.v: v|s, k.w: w|s}",
        "{@: l4|a, k.v: v, k.w: w|s}",
    ] {
        assert_eq!(judge_label(data, None), [UNREADABLE; 2], "{data}");
    }

    let without_labels = snapshot_with(json!({"subtype": "taint"}));
    assert_eq!(
        failure_reasons(&without_labels, "nodeLabel: {nodes: gpu, rule: '!k'}"),
        UNREADABLE
    );

    let with_too_few_nodes = snapshot_with(json!({"subtype": "label", "data": {"other": "x|a"}}));
    assert_eq!(
        failure_reasons(&with_too_few_nodes, "nodeLabel: {nodes: all, rule: '!k'}"),
        UNREADABLE
    );
}

#[test]
fn items_are_preferred_and_must_agree_with_themselves() {
    let by_reference = "{node-list-ref: k.v, node-count: 1, truncated: false}";
    let label = label_item("k", "v", by_reference);
    assert_eq!(judge_items(&[&label]), ["", "LabelPresent"]);

    let dotted_label = label_item("k.v", "v", by_reference);
    assert_eq!(judge_items(&[&dotted_label]), ["LabelMissing", ""]);

    let second_value = label_item("k", "w", "{node-list: a, node-count: 1, truncated: false}");
    assert_eq!(judge_items(&[&label, &second_value]), [UNREADABLE; 2]);

    for data in [
        "{node-list: a, node-count: 2, truncated: false}",
        "{node-list: 'a (+1 more)', node-count: 2, truncated: false}",
        "{node-list: a, node-list-ref: other, node-count: 1, truncated: false}",
        "{node-list-ref: k.v, node-count: 1, truncated: false}",
        "{node-count: 1, truncated: false}",
    ] {
        let damaged = label_item("other", "x", data);
        assert_eq!(judge_items(&[&damaged]), [UNREADABLE; 2], "{data}");
    }
}

#[test]
fn a_dump_needs_the_pods_that_its_check_depends_on() {
    let spec = yaml(
        "{nodeName: a, \
         containers: [{image: k8s-device-plugin, volumeMounts: [{name: v}]}], \
         volumes: [{name: v, hostPath: {path: /var/lib/kubelet/device-plugins}}]}",
    );
    let daemon_set = json!({
        "kind": "DaemonSet",
        "metadata": {"name": "p", "uid": "p"},
        "spec": {"template": {"spec": spec}},
        "status": {"currentNumberScheduled": 1},
    });
    let plugin_pod = json!({
        "kind": "Pod",
        "metadata": {"name": "p", "ownerReferences": [{"uid": "p", "controller": true}]},
        "spec": spec,
        "status": {"phase": "Running"},
    });
    let other_pod = json!({"kind": "Pod", "metadata": {"name": "other"}});

    let complete = json!([gpu_node("4"), daemon_set, plugin_pod]);
    assert_eq!(judge_advertiser(complete, "ds/p"), "");

    let without_gpus = json!([gpu_node("0"), daemon_set, plugin_pod]);
    assert_eq!(judge_advertiser(without_gpus, "ds/p"), "NoAdvertiser");

    let without_plugin = json!([gpu_node("4"), other_pod]);
    assert_eq!(judge_advertiser(without_plugin, "host"), "");

    let without_pods = json!([gpu_node("4")]);
    assert_eq!(judge_advertiser(without_pods, "host"), UNREADABLE);

    let without_plugin_pod = json!([gpu_node("4"), daemon_set, other_pod]);
    assert_eq!(judge_advertiser(without_plugin_pod, "host"), UNREADABLE);

    let first_page = json!({
        "kind": "List",
        "metadata": {"continue": "more"},
        "items": [gpu_node("4")],
    });
    assert_eq!(
        failure_reasons(&first_page, "nodeCount: {nodes: gpu, min: 1}"),
        UNREADABLE
    );
}

#[test]
fn an_object_that_is_nearly_a_node_is_not_skipped() {
    for (item, expected) in [
        (
            "{apiVersion: v1, kind: node, metadata: {name: b}}",
            Some("did you mean `Node`?"),
        ),
        (
            "{apiVersion: V1, kind: Node, metadata: {name: b}}",
            Some("`apiVersion: V1`"),
        ),
        (
            "{apiVersion: v1, kind: Ｎｏｄｅ, metadata: {name: b}}",
            Some("there is no kind"),
        ),
        (
            "{apiVersion: v1, metadata: {name: b}}",
            Some("has no `kind`"),
        ),
        (
            "{apiVersion: v1, kind: Node, metadata: {}}",
            Some("has no name"),
        ),
        (
            "{apiVersion: longhorn.io/v1, kind: Node, metadata: {name: b}}",
            None,
        ),
        ("{apiVersion: v1, kind: Service, metadata: {name: b}}", None),
    ] {
        let file = temp_file(&format!(
            "kind: List\nitems: [{{kind: Node, metadata: {{name: a}}}}, {item}]"
        ));
        let problem = dump::read(&[file.path().into()], Extent::Nodes, &BTreeSet::new()).err();
        match expected {
            Some(text) => assert!(
                problem.is_some_and(|problem| problem.message.contains(text)),
                "{item}"
            ),
            None => assert!(problem.is_none(), "{item}"),
        }
    }
}
