//! Tests the model's rules without a cluster.

use serde_json::{Map, Value, json};

use super::deployment::{Reconciler, Surroundings};
use super::fields::find_unknown_fields;
use super::labels::{DEPLOY_LABEL_PREFIX, reconcile_labels};
use super::policy::Policy;
use super::table::{Release, TABLES, Table};
use crate::k8s::labels::Labels;
use crate::model::observation::builder::yaml;
use crate::model::plan::{OperatorPlan, OperatorResources, SelectorMerge};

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

/// Returns the pod template of each DaemonSet, by name, for a cluster with one GPU node.
fn try_templates(
    version: &str,
    spec: &str,
    selector_merge: SelectorMerge,
    node_labels: &str,
) -> Result<Map<String, Value>, String> {
    let table = load_table(version);
    let spec = yaml(spec);
    let plan = OperatorPlan {
        is_optional: false,
        version: None,
        resources: OperatorResources {
            policy: Some(spec),
            ..OperatorResources::default()
        },
        assets: None,
        asset_accounts: vec![],
        namespace: "ns".into(),
        names_namespace: true,
        selector_merge,
    };
    let reconciler = Reconciler {
        table: &table,
        plan: &plan,
        resources: &plan.resources,
    };
    let labels = parse_labels(&format!("@gpu.present=true {node_labels}"));

    let deployment = reconciler.deployment(&Surroundings {
        nodes: &[("n", &labels)],
        missing: &Default::default(),
        may_assume_os: true,
        has_dra: true,
    })?;
    let daemon_sets = deployment.workloads.into_iter();
    Ok(daemon_sets
        .map(|(name, own)| (name, own["spec"]["template"].clone()))
        .collect())
}

fn try_pod_specs(
    version: &str,
    spec: &str,
    selector_merge: SelectorMerge,
    node_labels: &str,
) -> Result<Value, String> {
    let templates = try_templates(version, spec, selector_merge, node_labels)?;
    Ok(templates
        .into_iter()
        .map(|(name, own)| (name, own["spec"].clone()))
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

    assert_eq!(patch_release.assumption(), None);

    for (version, table) in [
        ("v24.9.0", "v25.10.1"),
        ("v26.5.0", "v26.3.3"),
        ("v27.1.0", "v26.7.0"),
    ] {
        let assumption = Release::choose(Some(version), None).unwrap().assumption();
        assert!(assumption.unwrap().contains(&format!("acts as {table}")));
    }
    let no_release = Release::choose(Some("latest"), None).unwrap_err();
    assert!(no_release.contains("v25.10.1, v26.3.3, v26.7.0"));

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

#[test]
fn image_has_the_defaults_of_the_table_and_a_driver_its_system() {
    let image = |spec: &str, labels: &str| {
        let pods = try_pod_specs("v26.7.0", spec, SelectorMerge::Ignored, labels).unwrap();
        pods["nvidia-driver-daemonset"]["containers"][0]["image"].clone()
    };
    let rhel = "feature.node.kubernetes.io/system-os_release.ID=rhel \
                feature.node.kubernetes.io/system-os_release.VERSION_ID=9.4";

    assert_eq!(
        image("{}", ""),
        "nvcr.io/nvidia/driver:595.91.07-ubuntu22.04"
    );
    assert_eq!(
        image("driver: {repository: corp, version: '1.2'}", rhel),
        "corp/driver:1.2-rhel9"
    );
    assert_eq!(
        image("driver: {version: 'sha256:ab'}", ""),
        "nvcr.io/nvidia/driver@sha256:ab"
    );
    assert_eq!(image("driver: {image: 'corp/d:1'}", ""), "corp/d:1");
}

#[test]
fn setting_changes_only_the_templates_that_it_reaches() {
    let changed = |spec: &str| {
        let [before, after] = ["{}", spec]
            .map(|spec| try_templates("v26.3.3", spec, SelectorMerge::Ignored, "").unwrap());
        let names = before.keys().filter(|name| before[*name] != after[*name]);
        names
            .map(|name| name.replace("nvidia-", "").replace("-daemonset", ""))
            .collect::<Vec<_>>()
            .join(" ")
    };

    assert_eq!(changed("gfd: {version: v9}"), "gpu-feature-discovery");
    assert_eq!(
        changed("devicePlugin: {env: [{name: A, value: b}]}"),
        "device-plugin"
    );
    assert_eq!(
        changed("mig: {strategy: mixed}"),
        "gpu-feature-discovery device-plugin device-plugin-mps-control-daemon operator-validator"
    );
    assert!(!changed("validator: {version: v9}").contains("driver"));
    for harmless in [
        "toolkit: {args: [a], imagePullPolicy: IfNotPresent, env: []}",
        "gds: {enabled: false, env: [{name: A, value: b}]}",
        "driver: {version: 580.126.20, upgradePolicy: {autoUpgrade: true}}",
    ] {
        assert_eq!(changed(harmless), "", "{harmless}");
    }
}

#[test]
fn unknown_fields_are_those_that_the_version_lacks() {
    let unknown = |version: &str, selector_merge| {
        let spec = yaml(
            "{gfd: {hostNetwork: true, env: [{name: a, valueFrom: {}}]}, \
             daemonsets: {nodeSelector: {}, labels: {any: thing}}}",
        );
        let release = Release::choose(Some(version), None).unwrap();
        find_unknown_fields(&release, "ClusterPolicy", &spec, selector_merge).join(" ")
    };

    assert_eq!(
        unknown("v26.7.0", SelectorMerge::Ignored),
        "spec.daemonsets.nodeSelector spec.gfd.env[0].valueFrom"
    );
    assert_eq!(
        unknown("v25.10.1", SelectorMerge::Protected),
        "spec.gfd.env[0].valueFrom spec.gfd.hostNetwork"
    );
}
