//! A dump or snapshot passes a check only if it holds, whole, every reading that the check needs.

use serde_json::json;

use super::*;
use crate::model::observation::builder::yaml;
use crate::model::plan::Action;

const GPU: &str = "cloud.google.com/gke-accelerator";
const UNREADABLE: [&str; 2] = ["UnreadableSnapshot"; 2];

fn reasons(document: &Value, check: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, document.to_string()).unwrap();
    let runtime = crate::util::runtime::runtime().unwrap();
    let reading = runtime
        .block_on(
            Source::Files(vec![file.path().into()]).read(Extent::Workloads, &Default::default()),
        )
        .unwrap();
    let case = crate::load::case_from(&format!(
        "cluster: {{nodes: {{name: n}}}}\nsteps: {{expect: {{{check}}}}}"
    ));
    let Action::Expect(checks) = &case.steps[0].action else {
        unreachable!()
    };
    let failures =
        crate::model::judge::failures(&reading.observe(&Default::default(), &[]), checks);
    let mut reasons: Vec<&str> = failures
        .iter()
        .flat_map(|failure| &failure.findings)
        .map(|finding| finding.reason.name())
        .collect();
    reasons.dedup();
    reasons.concat()
}

fn snapshot(labels: Value) -> Value {
    let subtypes = [
        json!({"subtype": "summary", "data": {"node-count": 3}}),
        labels,
    ];
    json!({"apiVersion": "aicr.run/v1alpha2", "kind": "Snapshot", "measurements": [{"type": "NodeTopology", "subtypes": subtypes}]})
}

/// The verdicts on "every GPU node has k=v" and "no GPU node has k". `@` in `data` stands for the GPU label.
fn both_ways(data: &str, items: Option<Value>) -> [String; 2] {
    let document = snapshot(
        json!({"subtype": "label", "data": yaml(&data.replace('@', GPU)), "items": items}),
    );
    ["k=v", "!k"].map(|rule| {
        reasons(
            &document,
            &format!("nodeLabel: {{nodes: gpu, rule: '{rule}'}}"),
        )
    })
}

#[test]
fn the_legacy_form_is_read_by_its_rules() {
    for (data, wanted) in [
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
        // A dotted entry is another label if its end is not its value, or if the plain key is there.
        ("{@: l4|a, k.x: v|a}", ["LabelMissing", ""]),
        ("{@: l4|a, k: v|a, k.w: w|a}", ["", "LabelPresent"]),
        ("{k: v|a}", ["EmptyNodeSet"; 2]),
        // Damage to a reading that the check does not need.
        (
            "{@: l4|a, k: v|a, other: 'x|a (+2 more)', broken: 7}",
            ["", "LabelPresent"],
        ),
    ] {
        assert_eq!(both_ways(data, None), wanted, "{data}");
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
        assert_eq!(both_ways(data, None), UNREADABLE, "{data}");
    }
    assert_eq!(
        reasons(
            &snapshot(json!({"subtype": "taint"})),
            "nodeLabel: {nodes: gpu, rule: '!k'}"
        ),
        UNREADABLE[0]
    );
    let short = snapshot(json!({"subtype": "label", "data": {"other": "x|a"}}));
    assert_eq!(
        reasons(&short, "nodeLabel: {nodes: all, rule: '!k'}"),
        UNREADABLE[0]
    );
}

#[test]
fn items_are_preferred_and_must_agree_with_themselves() {
    let item = |key: &str, value: &str, data: &str| json!({"context": {"key": key, "value": value}, "data": yaml(data)});
    let with = |more: &[Value]| {
        both_ways(
            "{k.v: v|a}",
            Some(
                [
                    &[item(
                        GPU,
                        "l4",
                        "{node-list: a, node-count: 1, truncated: false}",
                    )],
                    more,
                ]
                .concat()
                .into(),
            ),
        )
    };
    let own = item(
        "k",
        "v",
        "{node-list-ref: k.v, node-count: 1, truncated: false}",
    );
    assert_eq!(with(std::slice::from_ref(&own)), ["", "LabelPresent"]);
    assert_eq!(
        with(&[item(
            "k.v",
            "v",
            "{node-list-ref: k.v, node-count: 1, truncated: false}"
        )]),
        ["LabelMissing", ""]
    );
    assert_eq!(
        with(&[
            own,
            item("k", "w", "{node-list: a, node-count: 1, truncated: false}")
        ]),
        UNREADABLE
    );
    for data in [
        "{node-list: a, node-count: 2, truncated: false}",
        "{node-list: 'a (+1 more)', node-count: 2, truncated: false}",
        "{node-list: a, node-list-ref: other, node-count: 1, truncated: false}",
        "{node-list-ref: k.v, node-count: 1, truncated: false}",
        "{node-count: 1, truncated: false}",
    ] {
        assert_eq!(with(&[item("other", "x", data)]), UNREADABLE, "{data}");
    }
}

#[test]
fn a_dump_needs_the_pods_that_its_check_rests_on() {
    let node = |gpus: &str| json!({"kind": "Node", "metadata": {"name": "a", "labels": {GPU: "l4"}}, "status": {"allocatable": {"nvidia.com/gpu": gpus}}});
    let spec = yaml(
        "{nodeName: a, containers: [{image: k8s-device-plugin, volumeMounts: [{name: v}]}], volumes: [{name: v, hostPath: {path: /var/lib/kubelet/device-plugins}}]}",
    );
    let set = json!({"kind": "DaemonSet", "metadata": {"name": "p", "uid": "p"}, "spec": {"template": {"spec": spec}}, "status": {"currentNumberScheduled": 1}});
    let plugin = json!({"kind": "Pod", "metadata": {"name": "p", "ownerReferences": [{"uid": "p", "controller": true}]}, "spec": spec, "status": {"phase": "Running"}});
    let other = json!({"kind": "Pod", "metadata": {"name": "other"}});
    let judge = |items: Value, by: &str| {
        reasons(
            &json!({"kind": "List", "items": items}),
            &format!("singleAdvertiser: {{by: {by}}}"),
        )
    };
    assert_eq!(judge(json!([node("4"), set, plugin]), "ds/p"), "");
    assert_eq!(
        judge(json!([node("0"), set, plugin]), "ds/p"),
        "NoAdvertiser"
    );
    assert_eq!(judge(json!([node("4"), other]), "host"), "");
    assert_eq!(judge(json!([node("4")]), "host"), UNREADABLE[0]);
    assert_eq!(judge(json!([node("4"), set, other]), "host"), UNREADABLE[0]);
    let paged = json!({"kind": "List", "metadata": {"continue": "more"}, "items": [node("4")]});
    assert_eq!(
        reasons(&paged, "nodeCount: {nodes: gpu, min: 1}"),
        UNREADABLE[0]
    );
}

#[test]
fn an_object_that_is_nearly_a_node_is_not_passed_over() {
    for (item, wanted) in [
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
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            format!("kind: List\nitems: [{{kind: Node, metadata: {{name: a}}}}, {item}]"),
        )
        .unwrap();
        let refusal =
            super::dump::read(&[file.path().into()], Extent::Nodes, &Default::default()).err();
        assert_eq!(
            refusal.map(|own| wanted.is_some_and(|text| own.message.contains(text))),
            wanted.map(|_| true),
            "{item}"
        );
    }
}
