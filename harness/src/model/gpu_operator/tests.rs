//! The model's rules, without a cluster.

use serde_json::{Value, json};

use super::policy::Policy;
use super::*;
use crate::k8s::labels::Labels;
use crate::model::observation::builder::yaml;
use crate::model::plan::{OperatorPlan, SelectorMerge};

const GPU: &str = "feature.node.kubernetes.io/pci-0302_10de.present=true";
const SANDBOX: &str = "sandboxWorkloads: {enabled: true";

/// Labels are written `key=value …`, with `@` for `nvidia.com/` and `+` for the deploy prefix.
fn labels(text: &str) -> Labels {
    let text = text
        .replace('+', labels::DEPLOY)
        .replace('@', "nvidia.com/");
    text.split_whitespace()
        .filter_map(|label| label.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

/// Asserts on a node's labels after the operator has seen it; `key=-` must be absent.
#[track_caller]
fn assert_labelled(version: &str, spec: &str, before: &str, wanted: &str) {
    let (table, spec) = (
        Release::choose(Some(version), None).unwrap().table(),
        yaml(spec),
    );
    let policy = Policy {
        table: &table,
        spec: &spec,
    };
    let after = labels::reconciled(&policy, &labels(before));
    assert_eq!(
        labels::reconciled(&policy, &after),
        after,
        "a second pass changes nothing"
    );
    for (key, value) in labels(wanted) {
        assert_eq!(after.get(&key).map_or("-", String::as_str), value, "{key}");
    }
}

fn sets(
    version: &str,
    spec: &str,
    selector_merge: SelectorMerge,
    node: &str,
) -> Result<Value, String> {
    let table = Release::choose(Some(version), None).unwrap().table();
    let plan = OperatorPlan {
        is_optional: false,
        version: None,
        policy: None,
        assets: None,
        asset_accounts: vec![],
        namespace: "ns".into(),
        selector_merge,
    };
    let sets = operands::daemon_sets(
        &Policy {
            table: &table,
            spec: &yaml(spec),
        },
        &plan,
        &[("n", labels(node))],
    )?;
    Ok(sets
        .into_iter()
        .map(|(name, set)| (name, set["spec"]["template"]["spec"].clone()))
        .collect())
}

fn pods(version: &str, spec: &str) -> Value {
    sets(version, spec, SelectorMerge::Ignored, "").unwrap()
}

#[test]
fn every_table_reads_and_a_patch_release_takes_that_of_its_minor() {
    for (version, _) in table::TABLES {
        assert!(pods(version, "{}")["nvidia-operator-validator"].is_object());
    }
    assert_eq!(
        Release::choose(None, Some("26.3.1")).unwrap().to_string(),
        "GPU Operator v26.3.1 (by the table of v26.3.3)"
    );
    assert!(
        Release::choose(Some("v24.9.0"), None)
            .unwrap_err()
            .contains("v25.10.1, v26.3.3, v26.7.0")
    );
    assert!(
        Release::choose(Some("v26.7.0"), Some("v26.3.3"))
            .unwrap_err()
            .contains("installed chart")
    );
}

#[test]
fn a_gpu_node_gets_the_labels_of_its_workload_and_keeps_given_values() {
    let gpu = |more: &str| format!("{GPU} {more}");
    assert_labelled(
        "v26.3.3",
        "driver: {enabled: false}",
        &gpu("@gpu.present=false +dcgm=paused +gfd=x +vfio-manager=true"),
        "@gpu.present=true +driver=true +dcgm=paused +gfd=x +vfio-manager=- +client=-",
    );
    assert_labelled(
        "v26.3.3",
        "{}",
        &gpu("+operands=false +driver=x +other=x"),
        "@gpu.present=true +driver=- +dcgm=- +other=x",
    );
    assert_labelled(
        "v26.3.3",
        "{}",
        &gpu("+operands=False @gpu.workload.config=vm-vgpu"),
        "+driver=true +vgpu-manager=-",
    );
    assert_labelled(
        "v26.3.3",
        &format!("{SANDBOX}, defaultWorkload: vm-vgpu}}"),
        &gpu("@gpu.workload.config=odd +mig-manager=true"),
        "+vgpu-manager=true +mig-manager=-",
    );
    let (kata, passthrough) = (
        format!("{SANDBOX}, mode: kata}}"),
        gpu("@gpu.workload.config=vm-passthrough"),
    );
    assert_labelled(
        "v26.3.3",
        &kata,
        &passthrough,
        "+kata-sandbox-device-plugin=true +sandbox-device-plugin=-",
    );
    assert_labelled(
        "v25.10.1",
        &kata,
        &passthrough,
        "+kata-sandbox-device-plugin=- +sandbox-device-plugin=true",
    );
}

#[test]
fn versions_differ_on_empty_values_and_on_other_nodes() {
    assert_labelled("v26.3.3", "{}", &format!("{GPU} +driver="), "+driver=");
    assert_labelled(
        "v26.7.0",
        "{}",
        &format!("{GPU} +driver="),
        "+driver=true +client=true",
    );
    assert_labelled(
        "v26.3.3",
        "{}",
        "+driver=true",
        "+driver=true @gpu.present=-",
    );
    assert_labelled("v26.7.0", "{}", "+driver=true", "+driver=-");
    assert_labelled(
        "v26.3.3",
        "{}",
        "+driver=true @gpu.present=true",
        "+driver=- @gpu.present=false",
    );
}

#[test]
fn the_first_rule_that_matches_decides_on_mig() {
    let spec = "migManager: {config: {default: all-disabled}}";
    for (node, wanted) in [
        (
            "@gpu.product=RTX-A3000",
            "+mig-manager=true @mig.config=all-disabled",
        ),
        ("@gpu.product=H200", "+mig-manager=- @mig.config=-"),
        ("@gpu.product=H100 @mig.capable=false", "+mig-manager=-"),
        (
            "@mig.capable=true @vgpu.host-driver-version=1",
            "+mig-manager=-",
        ),
        (
            "@mig.capable=true +operands=false",
            "+mig-manager=- @mig.config=all-disabled",
        ),
        (
            "@mig.capable=true @mig.config=all-1g +mig-manager=false",
            "+mig-manager=false @mig.config=all-1g",
        ),
    ] {
        assert_labelled("v26.3.3", spec, &format!("{GPU} {node}"), wanted);
    }
}

#[test]
fn switches_and_modes_choose_the_operands() {
    let has = |version, mode: &str, name: &str| {
        let spec = format!(
            "{{{SANDBOX}, mode: {mode}}}, ccManager: &on {{enabled: true}}, kataManager: *on, sandboxDevicePlugin: *on}}"
        );
        pods(version, &spec).get(name).is_some()
    };
    let versions = ["v25.10.1", "v26.3.3", "v26.7.0"];
    assert_eq!(
        versions.map(|version| has(version, "kubevirt", "nvidia-cc-manager")),
        [true, false, false]
    );
    assert_eq!(
        versions.map(|version| has(version, "kata", "nvidia-sandbox-device-plugin-daemonset")),
        [true, false, false]
    );
    assert_eq!(
        versions.map(|version| has(version, "kata", "nvidia-kata-manager")),
        [true, true, false]
    );
}

#[test]
fn the_policy_reaches_what_decides_placement() {
    let spec = "{daemonsets: {tolerations: [{key: own}], priorityClassName: low}, dcgmExporter: {hostNetwork: true},
        devicePlugin: {config: {name: c}, resources: {requests: {cpu: 1}}}, operator: {runtimeClass: other}}";
    let all = pods("v26.3.3", spec);
    let (plugin, exporter) = (
        &all["nvidia-device-plugin-daemonset"],
        &all["nvidia-dcgm-exporter"],
    );
    assert_eq!(
        (
            &plugin["tolerations"],
            &plugin["priorityClassName"],
            &plugin["runtimeClassName"]
        ),
        (&json!([{"key": "own"}]), &json!("low"), &json!("other"))
    );
    assert_eq!(plugin["containers"][1]["resources"]["requests"]["cpu"], 1);
    assert_eq!(
        (
            &exporter["hostNetwork"],
            &exporter["containers"][0]["ports"][0]["containerPort"]
        ),
        (&json!(true), &json!(9400))
    );
    assert!(pods("v25.10.1", spec)["nvidia-dcgm-exporter"]["hostNetwork"].is_null());
    assert!(
        pods("v26.3.3", "cdi: {nriPluginEnabled: true}")["nvidia-dcgm"]["runtimeClassName"]
            .is_null()
    );
}

#[test]
fn a_users_selector_is_ignored_overwrites_or_spares_the_deploy_labels() {
    let spec = "daemonsets: {nodeSelector: {nvidia.com/gpu.deploy.driver: 'false', pool: a}, affinity: {nodeAffinity: {}}}";
    let driver = |merge| {
        let pod = sets("v26.7.0", spec, merge, "").unwrap()["nvidia-driver-daemonset"].take();
        json!([
            pod["nodeSelector"]["nvidia.com/gpu.deploy.driver"],
            pod["nodeSelector"]["pool"],
            pod["affinity"]["podAntiAffinity"].is_object()
        ])
    };
    assert_eq!(driver(SelectorMerge::Ignored), json!(["true", null, true]));
    assert_eq!(
        driver(SelectorMerge::Overwrites),
        json!(["false", "a", false])
    );
    assert_eq!(
        driver(SelectorMerge::Protected),
        json!(["true", "a", false])
    );
}

#[test]
fn a_precompiled_driver_is_named_after_its_kernel_and_needs_nfds_labels() {
    let drivers = |node: &str| {
        sets(
            "v26.3.3",
            "driver: {usePrecompiled: true}",
            SelectorMerge::Ignored,
            &node.replace('%', "feature.node.kubernetes.io/"),
        )
    };
    let all = drivers(
        "%kernel-version.full=5.14.0-1.el9_4.x86_64 %system-os_release.ID=rhel %system-os_release.VERSION_ID=9.4",
    )
    .unwrap();
    assert!(
        all["nvidia-driver-daemonset-5.14.0-1.el9.4-rhel9.4"].is_object()
            && all["nvidia-driver-daemonset"].is_null()
    );
    assert!(drivers("").unwrap_err().contains("kernel-version.full"));
}
