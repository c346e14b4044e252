//! Tests `landfall try`, and the profiles that describe each provider's clusters.

use serde_json::json;

use crate::project::{AGENT_MANIFEST, PASSING_CHECK, Project, Run, apply_step, assert_contains};

/// Returns a YAML document with a DaemonSet. Each line of `pod_fields` is added to its pod spec.
fn daemon_set(name: &str, image: &str, pod_fields: &str) -> String {
    let manifest = AGENT_MANIFEST
        .replace("example.com/agent:1", image)
        .replace("agent", name);
    let mut document = format!("---\n{manifest}");
    for line in pod_fields.lines() {
        document.push_str(&format!("      {line}\n"));
    }
    document
}

/// Returns a DaemonSet that looks like NVIDIA's device plugin and tolerates every taint.
fn device_plugin() -> String {
    // The container is a YAML flow mapping, so more of its fields can follow the image.
    let image_and_mounts = "nvidia/k8s-device-plugin, \
        volumeMounts: [{name: s, mountPath: /var/lib/kubelet/device-plugins}]";
    let pod_fields = "tolerations: [{operator: Exists}]\n\
        volumes: [{name: s, hostPath: {path: /var/lib/kubelet/device-plugins}}]";
    daemon_set("plugin", image_and_mounts, pod_fields)
}

/// Returns DaemonSets that have no pod on the GPU nodes, and that `try` must not take for mistakes.
fn harmless_daemon_sets() -> String {
    let without_gpu = "nodeSelector: {nvidia.com/gpu.present: 'false'}";
    let with_amd_gpu = "nodeSelector: {feature.node.kubernetes.io/amd-gpu: 'true'}";
    [
        daemon_set("logs", "logs", ""),
        daemon_set("idle", "idle", "nodeSelector: {other: x}"),
        daemon_set("elsewhere", "nvidia", without_gpu),
        daemon_set("amd", "gpu", with_amd_gpu),
    ]
    .concat()
}

/// Returns DaemonSets that each have a mistake which keeps their pods off GKE's GPU nodes.
fn mistaken_daemon_sets() -> String {
    let with_gpu = "nodeSelector: {nvidia.com/gpu.present: 'true'}";
    [
        daemon_set("exporter", "dcgm-exporter", ""),
        daemon_set("unlabelled", "x", with_gpu),
        daemon_set("critical", "x", "priorityClassName: system-node-critical"),
    ]
    .concat()
}

/// Describes each finding of the latest run as `SCENARIO REASON WORKLOAD`.
fn describe_findings(project: &Project) -> Vec<String> {
    let mut descriptions = Vec::new();
    for result in project.results() {
        for finding in result["findings"].as_array().unwrap() {
            let quoted = format!(
                "{} {} {}",
                result["scenario"], finding["reason"], finding["workload"]
            );
            descriptions.push(quoted.replace('"', ""));
        }
    }
    descriptions
}

#[test]
#[ignore = "slow"]
fn try_fails_only_on_likely_mistakes_and_saves_its_scenarios() {
    let project = Project::new();

    let unknown_plugin = device_plugin().replace("nvidia/k8s-device-plugin", "own");
    project.write(
        "good.yaml",
        &[unknown_plugin, harmless_daemon_sets()].concat(),
    );
    let phrases = [
        "- taint",
        "plugin looks like a device plugin",
        "default/daemonset/idle has no pod: it selects other=x",
    ];
    project
        .run("try good.yaml --profile eks")
        .assert_exit(0, &phrases);

    let manifests = [
        harmless_daemon_sets(),
        device_plugin(),
        mistaken_daemon_sets(),
    ];
    project.write("bad/all.yaml", &manifests.concat());
    project
        .run("try bad --profile gke,kind --save saved")
        .assert_exit(1, &["landfall run saved"]);
    let expected = [
        "gke AdmissionRefused default/daemonset/critical",
        "gke UntoleratedTaint default/daemonset/exporter",
        "gke UntoleratedTaint default/daemonset/unlabelled",
        "gke MultipleAdvertisers null",
        "kind UnexpectedPod default/daemonset/plugin",
    ];
    assert_eq!(describe_findings(&project), expected);

    assert_contains(&project.read("saved/gke.yaml"), "files: ../bad");
    project
        .run("run saved/kind.yaml")
        .assert_exit(1, &["UnexpectedPod"]);
}

#[test]
fn try_starts_the_operator_model_and_names_a_dropped_value() {
    let project = Project::new();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/charts/gpu-operator");
    let mut command = project.command("try --profile aks --set daemonsets.tolerationz=x");
    command.arg(chart);

    let phrases = [
        "daemonsets.tolerationz, given at --set",
        "NFD's labels",
        "nvidia-device-plugin-daemonset",
        "sku=gpu:NoSchedule",
    ];
    Run::from_command(command).assert_exit(1, &phrases);
}

#[test]
fn what_try_can_not_install_is_bad_input() {
    let project = Project::new();
    project.run("try nothing").assert_exit(
        2,
        &["there is no chart, bundle, kustomization or manifest at nothing"],
    );
    project
        .run("try scenarios/agent.yaml --set a=b")
        .assert_exit(2, &["are for a chart"]);
    project
        .run("try scenarios/agent.yaml --profile gce")
        .assert_exit(2, &["aks, eks, eks-auto, gke", "Did you mean `gke`"]);
}

/// Writes a user's own profile to `own.yaml`. `fact_fields` is the YAML of its only fact.
fn write_profile(project: &Project, fact_fields: &str) {
    let profile = format!("apiVersion: landfall/v1\nkind: Profile\nfacts: [{{{fact_fields}}}]");
    project.write("own.yaml", &profile);
}

#[test]
fn every_profile_is_read_and_a_users_own_needs_its_sources() {
    let project = Project::new();
    let scenario = "apiVersion: landfall/v1\n\
        kind: Scenario\n\
        name: s\n\
        steps: {expect: {nodeCount: {nodes: all, min: 1}}}\n\
        cluster: {profile: '${{ profile }}', nodes: {name: a, gpus: 1}}\n\
        matrix: {profile: [kind, nvkind, gke, eks, eks-auto, aks, oke, own.yaml]}";
    project.write("s.yaml", scenario);

    write_profile(&project, "labels: {'a b': c}");
    let phrases = [
        "needs its `source`",
        "`a b` is not a valid key",
        "Found 2 problems",
    ];
    project.run("lint s.yaml").assert_exit(2, &phrases);

    write_profile(
        &project,
        "source: s, nodes: gpu, labels: {size: '{gpus}'}, taints: 'own:NoSchedule'",
    );
    project.run("run s.yaml --filter own").assert_exit(0, &[]);
    let node = &project.results()[0]["nodes"]["a"];
    assert_eq!(node["labels"]["size"], "1");
    assert_eq!(node["taints"], json!(["own:NoSchedule"]));
}

#[test]
fn a_profile_tells_check_of_a_host_service_behind_a_plugin_pod() {
    let project = Project::new();
    let node = json!({
        "kind": "Node",
        "metadata": {"name": "a", "labels": {"eks.amazonaws.com/compute-type": "auto"}},
        "status": {"allocatable": {"nvidia.com/gpu": "1"}},
    });
    let plugin_pod = json!({
        "kind": "Pod",
        "metadata": {"name": "p"},
        "spec": {
            "nodeName": "a",
            "containers": [{"image": "nvidia/k8s-device-plugin", "volumeMounts": [{"name": "s"}]}],
            "volumes": [{"name": "s", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
        },
        "status": {"phase": "Running"},
    });
    project.write("dump.json", &format!("{node}{plugin_pod}"));
    project.write(
        "c.yaml",
        include_str!("../../../checks/one-advertiser.yaml"),
    );

    project
        .run("check c.yaml --from dump.json")
        .assert_exit(0, &[]);
    project
        .run("check c.yaml --from dump.json --profile eks-auto")
        .assert_exit(1, &["MultipleAdvertisers", "a service on the host"]);
}

#[test]
fn no_crd_is_assumed_for_another_version_of_a_group_that_is_served() {
    let project = Project::new();
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    });
    let monitor = "{apply: {objects: {apiVersion: monitoring.coreos.com/v9, kind: ServiceMonitor, metadata: {name: m}}}}";
    let steps = [&apply_step(&definition), monitor, PASSING_CHECK];
    project.add_scenario("one", "assumeCrds: true", &steps);
    project
        .run("run")
        .assert_exit(1, &["ApplyRejected", "monitoring.coreos.com/v9"]);
}
