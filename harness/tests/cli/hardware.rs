//! Tests what nodes offer for their hardware and configuration, and what the operator model makes of
//! its resources. The scenarios are in `harness/tests/hardware`.

use serde_json::json;

use crate::project::{Project, REPOSITORY_ROOT, Run, assert_contains};

/// Runs a file, in which every case passes except those in `failing`. Each of those has a reason, and
/// a phrase that its findings must have.
fn assert_findings(file: &str, failing: &[(&str, &str, &str)]) -> (Project, Run) {
    let project = Project::new();
    let mut command = project.command("run");
    command.arg(format!("{REPOSITORY_ROOT}/harness/tests/hardware/{file}"));
    let run = Run::from_command(command);

    let mut seen = 0;
    for result in project.results() {
        let names = ["scenario", "variant"].map(|field| result[field].as_str().unwrap_or_default());
        let name = names.join("/");
        let name = name.trim_end_matches('/');
        let Some((_, reason, phrase)) = failing.iter().find(|(own, ..)| *own == name) else {
            assert_eq!(result["outcome"], "passed", "{name}\n{}", run.output);
            continue;
        };
        assert_eq!(
            result["findings"][0]["reason"], *reason,
            "{name}\n{}",
            run.output
        );
        assert_contains(&result["findings"].to_string(), phrase);
        seen += 1;
    }
    assert_eq!(seen, failing.len(), "{}", run.output);
    (project, run)
}

#[test]
fn plugin_offers_what_its_configuration_says() {
    let (project, run) = assert_findings(
        "plugin.yaml",
        &[
            ("picks/renamed", "WrongCapacity", "with renameByDefault"),
            ("picks/misplaced", "WrongCapacity", "is 4, not 6"),
            ("picks/fatal", "WrongCapacity", "at least 2"),
            (
                "picks/absent",
                "WrongCapacity",
                "names the configuration absent",
            ),
            (
                "picks/mps",
                "WrongCapacity",
                "waits for an MPS control daemon",
            ),
            ("bad-label-later", "NotReady", "keeps its old configuration"),
            ("follows/stale", "WrongCapacity", "restart its pods"),
            (
                "gives-only-one/two",
                "Unschedulable",
                "failRequestsGreaterThanOne",
            ),
            (
                "config-outside-the-scenario",
                "Unmodelled",
                "default/configs is not in the scenario",
            ),
        ],
    );

    assert_contains(
        &run.output,
        "warning: default/daemonset/plugin: in the key misplaced",
    );
    assert_contains(
        &run.output,
        "each node offers\n    nvidia.com/gpu.shared   10",
    );
    assert_contains(
        &project.read("reports/latest/report.html"),
        "nvidia.com/gpu.shared</th><td>10<",
    );
    assert_eq!(
        project.results()[0]["nodes"]["a"]["allocatable"]["nvidia.com/gpu"],
        "6"
    );
}

#[test]
fn mig_manager_cuts_gpus_or_says_why_not() {
    assert_findings(
        "mig.yaml",
        &[
            (
                "mig-changes/in-use",
                "WrongCapacity",
                "default/deployment/train uses a GPU",
            ),
            (
                "mig-changes/other-profiles",
                "WrongCapacity",
                "no such layout for NVIDIA-A30",
            ),
            ("mig-changes/no-mig", "WrongCapacity", "Tesla-T4 has no MIG"),
            (
                "mig-changes/unknown-gpu",
                "Unmodelled",
                "NVIDIA-X900 is not in the catalogue",
            ),
            (
                "mig-custom/none-is-left",
                "Unschedulable",
                "cut 2 GPUs into 2 of 7g.40gb",
            ),
            (
                "mig-custom/built-in-name",
                "WrongCapacity",
                "only both, first",
            ),
        ],
    );
}

#[test]
fn missing_label_is_traced_to_its_rule_or_setting() {
    assert_findings(
        "labels.yaml",
        &[
            ("label-goes-stale", "Unmodelled", "gpu.count is not known"),
            ("master/taints", "UntoleratedTaint", "a.io/gpu"),
            ("master/may-taint", "Unmodelled", "the taint a.io/gpu"),
            (
                "master/drops-the-label",
                "AffinityMismatch",
                "labelWhiteList",
            ),
            ("master/exits", "AffinityMismatch", "the file must be a map"),
            ("nfd/other-fields", "SelectorMismatch", "deviceLabelFields"),
            ("nfd/other-class", "SelectorMismatch", "of class 0200"),
            (
                "nfd/rule-misses",
                "SelectorMismatch",
                "the rule hopper of NodeFeatureRule site",
            ),
            ("nfd/unknown-feature", "Unmodelled", "kernel.loadedmodule"),
            (
                "nfd/unknown-feature-proves-no-absence",
                "Unmodelled",
                "kernel.loadedmodule",
            ),
            ("nfd/unknown-label", "Unmodelled", "cpu-cpuid.AVX2"),
            ("nfd/bad-config", "SelectorMismatch", "CrashLoopBackOff"),
        ],
    );
}

#[test]
fn other_plugins_and_dra_offer_the_devices_of_the_node() {
    assert_findings(
        "other-plugins.yaml",
        &[
            (
                "other-plugins/efa-on-an-unknown-type",
                "Unmodelled",
                "instance-type",
            ),
            (
                "other-plugins/rdma-without-the-adapter",
                "WrongCapacity",
                "none of them selects an adapter",
            ),
            (
                "other-plugins/sriov-with-no-nics",
                "Unmodelled",
                "lists no adapters",
            ),
            (
                "dra/small",
                "Unschedulable",
                "offers 1 of NVIDIA L4 with 23034Mi",
            ),
            ("dra/topology", "Unmodelled", "pcieRoot is not known"),
            ("dra/unknown", "Unmodelled", "memory is not known"),
        ],
    );
}

#[test]
fn operator_rolls_what_a_setting_reaches_and_stops_at_an_error() {
    let (_, run) = assert_findings(
        "operator.yaml",
        &[
            (
                "settings/roll-their-operand",
                "Disrupted",
                "nvidia-dcgm-exporter",
            ),
            (
                "settings/error-freezes-later-operands",
                "RolloutStalled",
                "gdrcopy.enabled",
            ),
            (
                "driver-error",
                "NoAdvertiser",
                "gds.enabled does not work with a precompiled driver",
            ),
            (
                "missing-config-map",
                "NoAdvertiser",
                "ConfigMap gpu-operator/modules",
            ),
            ("no-driver-pod/strict", "NoAdvertiser", "waits for a driver"),
            (
                "drivers/overlap",
                "LabelMissing",
                "first and rest each select the node a",
            ),
            (
                "drivers/unknown-field",
                "PrunedField",
                "spec.tolerations[0].operater",
            ),
        ],
    );
    assert_contains(&run.output, "finds a driver on the host");
    assert_contains(
        &run.output,
        "assumed: GPU Operator v24.9.2 acts as v25.10.1 does",
    );
}

#[test]
fn driver_upgrade_completes_or_names_what_stalls_it() {
    assert_findings(
        "upgrades.yaml",
        &[
            (
                "upgrade/evicts",
                "Disrupted",
                "for an upgrade of the node's GPU driver",
            ),
            (
                "upgrade/too-many-cordoned",
                "RolloutStalled",
                "maxUnavailable allows 1",
            ),
            (
                "pod-keeps-coming-back",
                "RolloutStalled",
                "through the device plugin",
            ),
            ("upgrade/off", "RolloutStalled", "autoUpgrade is off"),
            (
                "upgrade/no-pod-deletion",
                "RolloutStalled",
                "has no podDeletion",
            ),
            (
                "upgrade/budget",
                "RolloutStalled",
                "PodDisruptionBudget keep",
            ),
            ("upgrade/bare-pod", "RolloutStalled", "has no controller"),
            (
                "upgrade/holder",
                "RolloutStalled",
                "default/pod/viewer reaches the GPUs",
            ),
            (
                "upgrade/waits-for-a-job",
                "RolloutStalled",
                "waits for default/deployment/train",
            ),
        ],
    );
}

#[test]
fn upgrade_keeps_a_new_field_only_if_a_hook_applies_the_new_crd() {
    let project = Project::new();
    for (chart, fields) in [
        ("old", json!({})),
        ("new", json!({"size": {"type": "integer"}})),
    ] {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "widgets.example.com"},
            "spec": {
                "group": "example.com",
                "scope": "Cluster",
                "names": {"kind": "Widget", "plural": "widgets"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        let spec = if chart == "new" { "{size: 3}" } else { "{}" };
        project.write(
            &format!("{chart}/Chart.yaml"),
            "{apiVersion: v2, name: widgets, version: 1.0.0}",
        );
        project.write(
            &format!("{chart}/crds/widgets.yaml"),
            &definition.to_string(),
        );
        project.write(
            &format!("{chart}/templates/widget.yaml"),
            &format!(
                "apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: w}}\nspec: {spec}"
            ),
        );
    }
    project.write(
        "new/templates/hook.yaml",
        "apiVersion: batch/v1
kind: Job
metadata: {name: crds, annotations: {helm.sh/hook: pre-upgrade}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: c, args: [apply, '-f', '{{ .Values.file }}']}]}}}",
    );
    for name in ["widgets", "gadgets"] {
        project.add_scenario(
            name,
            "",
            &[
                "{helm: {chart: ../old}}",
                &format!("{{helm: {{chart: ../new, set: file=/opt/{name}.yaml}}}}"),
                "{expect: {match: {apiVersion: example.com/v1, kind: Widget, spec: {size: 3}}}}",
            ],
        );
    }

    project
        .run("run")
        .assert_exit(1, &["PASS  widgets", "FAIL  gadgets"]);
}
