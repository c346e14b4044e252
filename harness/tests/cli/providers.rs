//! `landfall try`, and profiles.

use serde_json::json;

use crate::project::*;

const AGENT: &str = include_str!("../scenarios/files/agent.yaml");

fn daemon_set(name: &str, image: &str, fields: &str) -> String {
    let own = AGENT
        .replace("example.com/agent:1", image)
        .replace("agent", name);
    format!(
        "---\n{own}{}",
        fields
            .lines()
            .map(|line| format!("      {line}\n"))
            .collect::<String>()
    )
}

fn findings(project: &Project) -> Vec<String> {
    let of = |result: &serde_json::Value| {
        let own = result["findings"].as_array().unwrap().iter();
        own.map(|own| {
            format!(
                "{} {} {}",
                result["scenario"], own["reason"], own["workload"]
            )
            .replace('"', "")
        })
        .collect::<Vec<_>>()
    };
    project.results().iter().flat_map(of).collect()
}

#[test]
fn try_fails_only_on_likely_mistakes_and_saves_its_scenarios() {
    let project = Project::new();
    let anywhere = "tolerations: [{operator: Exists}]";
    let plugin = daemon_set(
        "plugin",
        "nvidia/k8s-device-plugin, volumeMounts: [{name: s, mountPath: /s}]",
        anywhere,
    ) + "      volumes: [{name: s, hostPath: {path: /var/lib/kubelet/device-plugins}}]\n";
    let harmless = daemon_set("logs", "logs", "")
        + &daemon_set("idle", "idle", "nodeSelector: {other: x}")
        + &daemon_set(
            "elsewhere",
            "nvidia",
            "nodeSelector: {nvidia.com/gpu.present: 'false'}",
        )
        + &daemon_set(
            "amd",
            "gpu",
            "nodeSelector: {feature.node.kubernetes.io/amd-gpu: 'true'}",
        );
    project.write(
        "good.yaml",
        &(plugin.replace("nvidia/k8s-device-plugin", "own") + &harmless),
    );
    project.run("try good.yaml --profile eks").expect(
        0,
        &[
            "- taint",
            "plugin looks like a device plugin",
            "default/daemonset/idle has no pod: it selects other=x",
        ],
    );

    let mistaken = [
        daemon_set("exporter", "dcgm-exporter", ""),
        daemon_set(
            "unlabelled",
            "x",
            "nodeSelector: {nvidia.com/gpu.present: 'true'}",
        ),
        daemon_set("critical", "x", "priorityClassName: system-node-critical"),
    ];
    project.write("bad/all.yaml", &(harmless + &plugin + &mistaken.concat()));
    project
        .run("try bad --profile gke,kind --save saved")
        .expect(1, &["landfall run saved"]);
    let expected = [
        "gke AdmissionRefused default/daemonset/critical",
        "gke UntoleratedTaint default/daemonset/exporter",
        "gke UntoleratedTaint default/daemonset/unlabelled",
        "gke MultipleAdvertisers null",
        "kind UnexpectedPod default/daemonset/plugin",
    ];
    assert_eq!(findings(&project), expected);
    assert!(project.read("saved/gke.yaml").contains("files: ../bad"));
    project
        .run("run saved/kind.yaml")
        .expect(1, &["UnexpectedPod"]);
}

#[test]
fn try_starts_the_operator_model_and_names_a_dropped_value() {
    let project = Project::new();
    let mut command = project.command("try --profile aks --set daemonsets.tolerationz=x");
    command.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/manifests/charts/gpu-operator"
    ));
    Run::of(command).expect(
        1,
        &[
            "daemonsets.tolerationz, given at --set",
            "NFD's labels",
            "nvidia-device-plugin-daemonset",
            "sku=gpu:NoSchedule",
        ],
    );
}

#[test]
fn what_try_can_not_install_is_bad_input() {
    let project = Project::new();
    project.run("try nothing").expect(
        2,
        &["there is no chart, bundle, kustomization or manifest at nothing"],
    );
    project
        .run("try scenarios/agent.yaml --set a=b")
        .expect(2, &["are for a chart"]);
    project
        .run("try scenarios/agent.yaml --profile gce")
        .expect(2, &["aks, eks, eks-auto, gke", "Did you mean `gke`"]);
}

#[test]
fn every_profile_is_read_and_a_users_own_needs_its_sources() {
    let project = Project::new();
    let scenario = "apiVersion: landfall/v1\nkind: Scenario\nname: s\nsteps: {expect: {nodeCount: {nodes: all, min: 1}}}";
    let cluster = "cluster: {profile: '${{ profile }}', nodes: {name: a, gpus: 1}}";
    project.write(
        "s.yaml",
        &format!("{scenario}\n{cluster}\nmatrix: {{profile: [kind, nvkind, gke, eks, eks-auto, aks, oke, own.yaml]}}"),
    );
    let profile =
        |fact: &str| format!("apiVersion: landfall/v1\nkind: Profile\nfacts: [{{{fact}}}]");
    project.write("own.yaml", &profile("labels: {'a b': c}"));
    project.run("lint s.yaml").expect(
        2,
        &[
            "needs its `source`",
            "`a b` is not a valid key",
            "Found 2 problems",
        ],
    );
    project.write(
        "own.yaml",
        &profile("source: s, nodes: gpu, labels: {size: '{gpus}'}, taints: 'own:NoSchedule'"),
    );
    project.run("run s.yaml --filter own").expect(0, &[]);
    let node = &project.results()[0]["nodes"]["a"];
    assert_eq!(
        json!([node["labels"]["size"], node["taints"]]),
        json!(["1", ["own:NoSchedule"]])
    );
}

#[test]
fn a_profile_tells_check_of_a_host_service_behind_a_plugin_pod() {
    let project = Project::new();
    let container = json!({"image": "nvidia/k8s-device-plugin", "volumeMounts": [{"name": "s"}]});
    let volume = json!({"name": "s", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}});
    let labels = json!({"eks.amazonaws.com/compute-type": "auto"});
    let node = json!({"kind": "Node", "metadata": {"name": "a", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": "1"}}});
    let spec = json!({"nodeName": "a", "containers": [container], "volumes": [volume]});
    let pod = json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec, "status": {"phase": "Running"}});
    project.write("dump.json", &format!("{node}{pod}"));
    project.write(
        "c.yaml",
        include_str!("../../../checks/one-advertiser.yaml"),
    );
    project.run("check c.yaml --from dump.json").expect(0, &[]);
    project
        .run("check c.yaml --from dump.json --profile eks-auto")
        .expect(1, &["MultipleAdvertisers", "a service on the host"]);
}
