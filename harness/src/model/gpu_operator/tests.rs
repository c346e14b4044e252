//! Tests the model's rules without a cluster.

use serde_json::{Value, json};

use super::labels::{DEPLOY_LABEL_PREFIX, reconcile_labels};
use super::operands::daemon_sets;
use super::policy::Policy;
use super::table::{Release, TABLES, Table};
use crate::k8s::labels::Labels;
use crate::model::observation::builder::yaml;
use crate::model::plan::{OperatorPlan, SelectorMerge};

/// Parses labels that are written as `key=value`, with spaces between them. To keep the tests
/// short, `@` stands for `nvidia.com/` and `+` for the prefix of the deploy labels.
fn parse_labels(text: &str) -> Labels {
    let text = text
        .replace('+', DEPLOY_LABEL_PREFIX)
        .replace('@', "nvidia.com/");
    text.split_whitespace()
        .filter_map(|label| label.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

/// Adds the NFD label that makes a node a GPU node.
fn gpu_node(labels: &str) -> String {
    format!("feature.node.kubernetes.io/pci-0302_10de.present=true {labels}")
}

fn load_table(version: &str) -> Table {
    Release::choose(Some(version), None).unwrap().table()
}

/// Asserts that a node with the labels `before` has the `expected` ones once it is reconciled.
/// An expected value of `-` means that the label must be absent.
#[track_caller]
fn assert_labelled(version: &str, spec: &str, before: &str, expected: &str) {
    let table = load_table(version);
    let spec = yaml(spec);
    let policy = Policy {
        table: &table,
        spec: &spec,
    };

    let after = reconcile_labels(&policy, &parse_labels(before));
    assert_eq!(
        reconcile_labels(&policy, &after),
        after,
        "a second pass changes nothing"
    );
    for (key, value) in parse_labels(expected) {
        assert_eq!(after.get(&key).map_or("-", String::as_str), value, "{key}");
    }
}

/// Returns the pod spec of each DaemonSet, by name, for a cluster with one GPU node.
fn try_pod_specs(
    version: &str,
    spec: &str,
    selector_merge: SelectorMerge,
    node_labels: &str,
) -> Result<Value, String> {
    let table = load_table(version);
    let spec = yaml(spec);
    let policy = Policy {
        table: &table,
        spec: &spec,
    };
    let plan = OperatorPlan {
        is_optional: false,
        version: None,
        policy: None,
        assets: None,
        asset_accounts: vec![],
        namespace: "ns".into(),
        selector_merge,
    };

    let by_name = daemon_sets(&policy, &plan, &[("n", parse_labels(node_labels))])?;
    Ok(by_name
        .into_iter()
        .map(|(name, daemon_set)| (name, daemon_set["spec"]["template"]["spec"].clone()))
        .collect())
}

fn pod_specs(version: &str, spec: &str) -> Value {
    try_pod_specs(version, spec, SelectorMerge::Ignored, "").unwrap()
}

#[test]
fn every_table_loads_and_patch_release_uses_table_of_its_minor_version() {
    for (version, _) in TABLES {
        assert!(pod_specs(version, "{}")["nvidia-operator-validator"].is_object());
    }

    let patch_release = Release::choose(None, Some("26.3.1")).unwrap();
    assert_eq!(
        patch_release.to_string(),
        "GPU Operator v26.3.1 (by the table of v26.3.3)"
    );

    let no_table = Release::choose(Some("v24.9.0"), None).unwrap_err();
    assert!(no_table.contains("v25.10.1, v26.3.3, v26.7.0"));

    let conflict = Release::choose(Some("v26.7.0"), Some("v26.3.3")).unwrap_err();
    assert!(conflict.contains("installed chart"));
}

#[test]
fn gpu_node_gets_labels_of_its_workload_type_and_keeps_existing_values() {
    assert_labelled(
        "v26.3.3",
        "driver: {enabled: false}",
        &gpu_node("@gpu.present=false +dcgm=paused +gfd=x +vfio-manager=true"),
        "@gpu.present=true +driver=true +dcgm=paused +gfd=x +vfio-manager=- +client=-",
    );
    assert_labelled(
        "v26.3.3",
        "{}",
        &gpu_node("+operands=false +driver=x +other=x"),
        "@gpu.present=true +driver=- +dcgm=- +other=x",
    );
    assert_labelled(
        "v26.3.3",
        "{}",
        &gpu_node("+operands=False @gpu.workload.config=vm-vgpu"),
        "+driver=true +vgpu-manager=-",
    );
    assert_labelled(
        "v26.3.3",
        "sandboxWorkloads: {enabled: true, defaultWorkload: vm-vgpu}",
        &gpu_node("@gpu.workload.config=odd +mig-manager=true"),
        "+vgpu-manager=true +mig-manager=-",
    );

    let kata_spec = "sandboxWorkloads: {enabled: true, mode: kata}";
    let passthrough_node = gpu_node("@gpu.workload.config=vm-passthrough");
    assert_labelled(
        "v26.3.3",
        kata_spec,
        &passthrough_node,
        "+kata-sandbox-device-plugin=true +sandbox-device-plugin=-",
    );
    assert_labelled(
        "v25.10.1",
        kata_spec,
        &passthrough_node,
        "+kata-sandbox-device-plugin=- +sandbox-device-plugin=true",
    );
}

#[test]
fn versions_differ_on_empty_values_and_on_nodes_without_gpus() {
    let empty_value = gpu_node("+driver=");
    assert_labelled("v26.3.3", "{}", &empty_value, "+driver=");
    assert_labelled("v26.7.0", "{}", &empty_value, "+driver=true +client=true");

    let no_gpu = "+driver=true";
    assert_labelled("v26.3.3", "{}", no_gpu, "+driver=true @gpu.present=-");
    assert_labelled("v26.7.0", "{}", no_gpu, "+driver=-");

    let lost_gpu = "+driver=true @gpu.present=true";
    assert_labelled("v26.3.3", "{}", lost_gpu, "+driver=- @gpu.present=false");
}

#[test]
fn first_matching_rule_decides_on_mig() {
    let spec = "migManager: {config: {default: all-disabled}}";
    for (before, expected) in [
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
        assert_labelled("v26.3.3", spec, &gpu_node(before), expected);
    }
}

#[test]
fn switches_and_modes_choose_operands() {
    let is_deployed_by_version = |mode: &str, operand: &str| {
        let spec = format!(
            "{{sandboxWorkloads: {{enabled: true, mode: {mode}}}, \
             ccManager: &on {{enabled: true}}, kataManager: *on, sandboxDevicePlugin: *on}}"
        );
        let versions = ["v25.10.1", "v26.3.3", "v26.7.0"];
        versions.map(|version| pod_specs(version, &spec).get(operand).is_some())
    };

    assert_eq!(
        is_deployed_by_version("kubevirt", "nvidia-cc-manager"),
        [true, false, false]
    );
    assert_eq!(
        is_deployed_by_version("kata", "nvidia-sandbox-device-plugin-daemonset"),
        [true, false, false]
    );
    assert_eq!(
        is_deployed_by_version("kata", "nvidia-kata-manager"),
        [true, true, false]
    );
}

#[test]
fn settings_that_decide_placement_reach_pods() {
    let spec = "{daemonsets: {tolerations: [{key: own}], priorityClassName: low}, \
                dcgmExporter: {hostNetwork: true}, \
                devicePlugin: {config: {name: c}, resources: {requests: {cpu: 1}}}, \
                operator: {runtimeClass: other}}";
    let pods = pod_specs("v26.3.3", spec);

    let plugin = &pods["nvidia-device-plugin-daemonset"];
    assert_eq!(plugin["tolerations"], json!([{"key": "own"}]));
    assert_eq!(plugin["priorityClassName"], "low");
    assert_eq!(plugin["runtimeClassName"], "other");
    assert_eq!(plugin["containers"][1]["resources"]["requests"]["cpu"], 1);

    let exporter = &pods["nvidia-dcgm-exporter"];
    assert_eq!(exporter["hostNetwork"], json!(true));
    assert_eq!(exporter["containers"][0]["ports"][0]["containerPort"], 9400);

    let older_pods = pod_specs("v25.10.1", spec);
    assert!(older_pods["nvidia-dcgm-exporter"]["hostNetwork"].is_null());

    let nri_pods = pod_specs("v26.3.3", "cdi: {nriPluginEnabled: true}");
    assert!(nri_pods["nvidia-dcgm"]["runtimeClassName"].is_null());
}

#[test]
fn user_selector_is_ignored_or_overwrites_or_spares_deploy_labels() {
    let spec = "daemonsets: {nodeSelector: {nvidia.com/gpu.deploy.driver: 'false', pool: a}, \
                affinity: {nodeAffinity: {}}}";
    // Returns the driver's selector for its deploy label, its selector for the pool, and whether
    // it still has its own affinity.
    let driver_placement = |selector_merge| {
        let pods = try_pod_specs("v26.7.0", spec, selector_merge, "").unwrap();
        let driver = &pods["nvidia-driver-daemonset"];
        json!([
            driver["nodeSelector"]["nvidia.com/gpu.deploy.driver"],
            driver["nodeSelector"]["pool"],
            driver["affinity"]["podAntiAffinity"].is_object()
        ])
    };

    assert_eq!(
        driver_placement(SelectorMerge::Ignored),
        json!(["true", null, true])
    );
    assert_eq!(
        driver_placement(SelectorMerge::Overwrites),
        json!(["false", "a", false])
    );
    assert_eq!(
        driver_placement(SelectorMerge::Protected),
        json!(["true", "a", false])
    );
}

#[test]
fn precompiled_driver_is_named_after_its_kernel_and_needs_nfd_labels() {
    let spec = "driver: {usePrecompiled: true}";
    let nfd_labels = "feature.node.kubernetes.io/kernel-version.full=5.14.0-1.el9_4.x86_64 \
                      feature.node.kubernetes.io/system-os_release.ID=rhel \
                      feature.node.kubernetes.io/system-os_release.VERSION_ID=9.4";

    let pods = try_pod_specs("v26.3.3", spec, SelectorMerge::Ignored, nfd_labels).unwrap();
    assert!(pods["nvidia-driver-daemonset-5.14.0-1.el9.4-rhel9.4"].is_object());
    assert!(pods["nvidia-driver-daemonset"].is_null());

    let error = try_pod_specs("v26.3.3", spec, SelectorMerge::Ignored, "").unwrap_err();
    assert!(error.contains("kernel-version.full"));
}
