//! Tests `landfall diff`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::project::{Project, REPOSITORY_ROOT, Run, assert_contains};

const TOLERANT: &str = "tolerations: [{key: dedicated, operator: Exists}]\n";
const PLUGIN: &str = "gpu-operator/daemonset/plugin";

fn project() -> Project {
    let project = Project::new();
    project.add_plugin_chart();
    project
}

fn diff(project: &Project, arguments: &str) -> Run {
    project.run(&format!(
        "diff {arguments} --cluster scenarios/cluster.yaml"
    ))
}

fn diff_values(project: &Project, before: &str, after: &str) -> Run {
    project.write("before.yaml", before);
    project.write("after.yaml", after);
    diff(
        project,
        "chart --before-values before.yaml --after-values after.yaml",
    )
}

fn cluster(project: &Project) -> Value {
    project.read_json("reports/latest/diff.json")["clusters"][0].take()
}

fn write_flux(project: &Project, prunes: bool, toleration: &str) {
    let source = "sourceRef: {kind: GitRepository, name: own}";
    project.write(
        "cluster/apps.yaml",
        &format!(
            "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n\
             metadata: {{name: apps, namespace: flux-system}}\nspec: {{path: apps, prune: {prunes}, {source}}}\n"
        ),
    );
    project.write(
        "apps/namespace.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: gpu}}",
    );
    project.write(
        "apps/plugin.yaml",
        &format!(
            "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: plugin, namespace: gpu}}\n\
             spec:\n  chart: {{spec: {{chart: chart, {source}}}}}\n  values:\n    \
             tolerations: [{{key: {toleration}, operator: Exists}}]\n"
        ),
    );
}

#[test]
fn a_change_since_a_commit_is_traced_to_its_line() {
    let project = project();
    write_flux(&project, true, "dedicated");
    project.commit();
    write_flux(&project, true, "other");

    let mut command =
        project.command("diff cluster --base HEAD --cluster scenarios/cluster.yaml -o markdown");
    command.env("GITHUB_ACTIONS", "true");
    let phrases = [
        "### ❌ This change breaks the cluster",
        "| `b` | `nvidia.com/gpu` **2 → 0** | `plugin` |  |  |",
        "UntoleratedTaint: tolerations (release plugin, apps/plugin.yaml:7)",
        "::error file=apps/plugin.yaml,line=7,",
    ];
    let run = Run::from_command(command).assert_exit(1, &phrases);
    assert_eq!(run.output.matches("::error").count(), 1);
    assert!(
        run.output
            .starts_with(&project.read("reports/latest/diff.md"))
    );

    let cluster = cluster(&project);
    assert_eq!(
        cluster["workloads"],
        json!({"gpu/daemonset/plugin": {"gained": [], "lost": ["b"], "restarted": ["a"]}})
    );
    assert_eq!(
        cluster["allocatable"],
        json!({"b": {"nvidia.com/gpu": {"before": 2, "after": 0}}})
    );
    assert_eq!(project.outcomes(), ["failed"]);
    let value =
        json!({"release": "gpu/plugin", "path": "tolerations", "location": "apps/plugin.yaml:7"});
    assert_eq!(project.results()[0]["findings"][0]["value"], value);

    let page = project.read("reports/latest/report.html");
    assert_contains(&page, "plugin 1.0.0 as gpu/plugin");
    assert_contains(&page, "HelmRelease gpu/plugin");
    assert!(!page.contains(project.path("tmp").to_str().unwrap()));
    project.assert_nothing_is_left();
}

#[test]
fn an_upgrade_passes_even_if_something_was_wrong_before() {
    let project = project();
    diff_values(&project, "typo: 1", "typo: 1\nreplicas: 7").assert_exit(
        0,
        &[
            "This change breaks nothing",
            "nvidia.com/gpu: 2 → 14",
            "already wrong: UntoleratedTaint",
            "already wrong: DroppedValue",
        ],
    );
    let cluster = cluster(&project);
    assert_eq!(cluster["workloads"][PLUGIN]["restarted"], json!(["a"]));
    assert_eq!(cluster["findings"], json!([]));
}

#[test]
fn what_only_the_next_restart_shows_is_judged_now() {
    let project = project();
    let before = format!("{TOLERANT}restartsOnConfig: false\n");
    diff_values(&project, &before, &format!("{before}replicas: 4"))
        .assert_exit(0, &["2 → 8, once its plugin restarts"]);
    assert_eq!(cluster(&project)["allocatable"], json!({}));
}

#[test]
fn a_template_that_on_delete_hides_is_judged_now() {
    let project = project();
    project.edit_plugin_template(
        "  selector:",
        "  updateStrategy: {type: OnDelete}\n  selector:",
    );
    let phrases = [
        "keeps its old pods until they are deleted",
        "2 → 0, once its plugin restarts",
        "no GPU is left on a",
    ];
    diff_values(&project, "", "tag: a/b:c").assert_exit(1, &phrases);
    assert_eq!(cluster(&project)["workloads"], json!({}));
}

#[test]
fn a_workload_that_loses_its_gpus_is_stranded() {
    let project = project();
    project.write(
        "train.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: train}, \
         spec: {containers: [{name: a, image: example.com/a:1, resources: {limits: {nvidia.com/gpu: 4}}}]}}",
    );
    project.write("before.yaml", &format!("{TOLERANT}replicas: 2"));
    project.write("after.yaml", TOLERANT);
    diff(
        &project,
        "chart --before train.yaml --before-values before.yaml --after-values after.yaml",
    )
    .assert_exit(
        1,
        &["gpu-operator/pod/train: nothing could replace its pod on a"],
    );
}

#[test]
#[ignore = "slow"]
fn a_deleted_release_goes_only_if_its_kustomization_prunes() {
    for (prunes, code, phrase) in [
        (true, 1, "no GPU is left on a, b"),
        (
            false,
            0,
            "and stays: Kustomization flux-system/apps has no `prune: true`",
        ),
    ] {
        let project = project();
        write_flux(&project, prunes, "dedicated");
        project.commit();
        fs::remove_file(project.path("apps/plugin.yaml")).unwrap();
        diff(&project, "cluster --base HEAD").assert_exit(code, &[phrase]);
    }
}

#[test]
#[ignore = "slow"]
fn the_base_has_its_own_links_and_its_own_paths() {
    let project = project();
    write_flux(&project, true, "dedicated");
    project.write("one.yaml", TOLERANT);
    project.write("two.yaml", &format!("{TOLERANT}replicas: 2"));
    symlink("one.yaml", project.path("values.yaml")).unwrap();
    project.commit();

    fs::remove_file(project.path("values.yaml")).unwrap();
    symlink("two.yaml", project.path("values.yaml")).unwrap();
    diff(&project, "chart -f values.yaml --base HEAD").assert_exit(0, &["GPUs go from 4 to 8"]);

    fs::rename(project.path("cluster"), project.path("new")).unwrap();
    diff(&project, "cluster --base HEAD")
        .assert_exit(1, &["the change deletes cluster", "GPUs go from 4 to 0"]);
    diff(&project, "new --base HEAD")
        .assert_exit(0, &["the change adds new", "GPUs go from 0 to 4"]);
}

#[test]
#[ignore = "slow"]
fn a_state_that_does_not_install_is_nothing_to_compare_with() {
    let project = project();
    diff_values(&project, "tolerations: 7", TOLERANT).assert_exit(
        3,
        &[
            "There is no verdict",
            "the state before the change does not install",
        ],
    );
    diff_values(&project, TOLERANT, "tolerations: 7").assert_exit(1, &["ApplyRejected"]);
}

fn object(kind: &str, name: &str, fields: Value) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    object
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    object
}

/// Returns a Deployment whose container has `container`, and whose pods have `pod`.
fn deployment(name: &str, replicas: u32, mut pod: Value, mut container: Value) -> Value {
    container["name"] = "a".into();
    container["image"] = "example.com/a:1".into();
    pod["containers"] = json!([container]);
    let labels = json!({"app": name});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    object(
        "Deployment",
        name,
        json!({"apiVersion": "apps/v1", "spec": spec}),
    )
}

fn write_objects(project: &Project, file: &str, items: &[Value]) {
    project.write(
        file,
        &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    );
}

#[test]
fn what_only_a_new_pod_would_miss_is_found() {
    let project = project();
    let in_namespace = |mut object: Value, namespace: &str| {
        object["metadata"]["namespace"] = namespace.into();
        object
    };
    let quota = |namespace, pods| {
        in_namespace(
            object(
                "ResourceQuota",
                "own",
                json!({"spec": {"hard": {"pods": pods}}}),
            ),
            namespace,
        )
    };
    let mut kept = vec![
        deployment(
            "account",
            1,
            json!({"serviceAccountName": "own"}),
            json!({}),
        ),
        deployment(
            "secret",
            1,
            json!({}),
            json!({"envFrom": [{"secretRef": {"name": "own"}}]}),
        ),
    ];
    for name in ["full", "over"] {
        kept.push(object("Namespace", name, json!({})));
        kept.push(in_namespace(
            deployment(name, 2, json!({}), json!({})),
            name,
        ));
    }
    let removed = [
        object("ServiceAccount", "own", json!({})),
        object("Secret", "own", json!({})),
    ];
    write_objects(&project, "before.yaml", &[&kept[..], &removed].concat());
    write_objects(
        &project,
        "after.yaml",
        &[&kept[..], &[quota("full", "2"), quota("over", "1")]].concat(),
    );

    diff(&project, "before.yaml after.yaml").assert_exit(1, &["nothing could replace its pods"]);
    let findings = cluster(&project)["findings"].take();
    let subjects: Vec<Value> = findings
        .as_array()
        .unwrap()
        .iter()
        .map(|own| json!([own["reason"], own["workload"]]))
        .collect();
    let expected = json!([
        ["AdmissionRefused", "default/deployment/account"],
        ["NotReady", "default/deployment/secret"],
        ["AdmissionRefused", "over/deployment/over"],
    ]);
    assert_eq!(json!(subjects), expected);
}

#[test]
fn fewer_gpus_than_running_pods_hold_fails_even_before_the_plugin_restarts() {
    let project = project();
    let one_gpu = json!({"resources": {"limits": {"nvidia.com/gpu": 1}}});
    write_objects(
        &project,
        "serve.yaml",
        &[deployment("serve", 3, json!({}), one_gpu)],
    );
    project.write("values.yaml", "restartsOnConfig: false");
    project.write("before.yaml", "replicas: 2");
    diff(
        &project,
        "chart --before serve.yaml -f values.yaml --before-values before.yaml",
    )
    .assert_exit(
        1,
        &["running pods hold 3 nvidia.com/gpu, and the nodes offer 2, once the plugin restarts"],
    );
}

#[test]
#[ignore = "slow"]
fn a_new_selector_is_refused_unless_the_tool_forces_it() {
    for (force, code, phrase) in [
        ("true", 0, "restarts  own"),
        ("false", 1, "field is immutable"),
    ] {
        let project = project();
        write_flux(&project, true, "dedicated");
        let kustomization = project.read("cluster/apps.yaml");
        project.write(
            "cluster/apps.yaml",
            &kustomization.replace(
                "prune:",
                &format!("targetNamespace: gpu, force: {force}, prune:"),
            ),
        );
        let own = deployment("own", 1, json!({}), json!({})).to_string();
        project.write("apps/own.yaml", &own);
        project.commit();
        project.write("apps/own.yaml", &own.replace("\"app\"", "\"name\""));
        diff(&project, "cluster --base HEAD").assert_exit(code, &[phrase]);
    }
}

#[test]
#[ignore = "slow"]
fn a_driver_that_leaves_is_an_assumption_and_a_dead_value_has_its_own_verdict() {
    let project = Project::new();
    let run = |values| {
        project.write("after.yaml", values);
        project.run(&format!("diff {REPOSITORY_ROOT}/manifests/charts/gpu-operator --after-values after.yaml --profile eks"))
    };
    run("driver: {enabled: false}")
        .assert_exit(0, &["assumed: the host has NVIDIA's driver on the 1 node"]);
    run("typo: 1").assert_exit(1, &["This change leaves a value with no effect"]);
}

const FLEET: &str =
    "{apiVersion: landfall/v1, kind: Cluster, nodes: [{name: gpu, count: 30, gpus: 1}]}";
const SHORTENED: &str = "Landfall does not wait for each in turn";

#[test]
fn a_long_rollout_is_shortened_unless_it_stalls() {
    let project = project();
    project.write("scenarios/cluster.yaml", FLEET);
    diff_values(&project, "", "replicas: 2").assert_exit(0, &["GPUs go from 30 to 60", SHORTENED]);

    // No kubelet accepts this image, so the first new pod holds up the others.
    let run = diff_values(&project, "", "tag: a/b:c").assert_exit(1, &["GPUs go from 30 to 29"]);
    assert!(!run.output.contains(SHORTENED), "{}", run.output);
}

#[test]
#[ignore = "slow"]
fn a_fleets_drivers_are_upgraded_without_breaking_a_disruption_budget() {
    let project = Project::new();
    project.write("scenarios/cluster.yaml", FLEET);
    project.write(
        "train.yaml",
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: train}, spec: {replicas: 3, selector: {matchLabels: {a: b}}, \
         template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: example.com/a:1, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}\n---\n\
         {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: train}, spec: {maxUnavailable: 1, selector: {matchLabels: {a: b}}}}",
    );
    for version in ["580.126.20", "595.91.07"] {
        let driver =
            json!({"version": version, "upgradePolicy": {"autoUpgrade": true, "podDeletion": {}}});
        let policy = json!({"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "own"}, "spec": {"driver": driver}});
        project.write(&format!("{version}.yaml"), &policy.to_string());
    }
    let crds = format!("{REPOSITORY_ROOT}/manifests/charts/gpu-operator/crds");
    diff(
        &project,
        &format!("580.126.20.yaml 595.91.07.yaml --before {crds} --before train.yaml"),
    )
    .assert_exit(0, &["GPUs stay at 30", SHORTENED]);
    let driver = &cluster(&project)["workloads"]["gpu-operator/daemonset/nvidia-driver-daemonset"];
    assert_eq!(driver["restarted"].as_array().unwrap().len(), 30);
}

#[test]
#[ignore = "slow"]
fn two_sides_with_no_workload_do_not_pass() {
    let project = Project::new();
    write_objects(
        &project,
        "own.yaml",
        &[object("ConfigMap", "own", json!({}))],
    );
    diff(&project, "own.yaml own.yaml").assert_exit(1, &["NoSuchWorkload"]);
}

#[test]
#[ignore = "slow"]
fn an_application_that_only_a_cluster_would_show_gives_no_verdict() {
    let project = project();
    let application = |name| {
        let spec = json!({"destination": {"namespace": "default"}, "source": {"path": "chart"}});
        object(
            "Application",
            name,
            json!({"apiVersion": "argoproj.io/v1alpha1", "spec": spec}),
        )
    };
    project.write("root.yaml", &application("root").to_string());
    let condition = r#"{{ if .Capabilities.APIVersions.Has "apps/v1/DaemonSet" }}"#;
    project.write(
        "chart/templates/child.yaml",
        &[condition, &application("child").to_string(), "{{ end }}"].join("\n"),
    );
    diff(&project, "root.yaml root.yaml")
        .assert_exit(3, &["renders application/child only with a cluster"]);
}

#[test]
fn bad_input_starts_no_cluster() {
    let project = project();
    project.write("values.yaml", "a: [");
    project.commit();
    project.write("values.yaml", "");
    for (arguments, phrase) in [
        ("chart", "takes BEFORE and AFTER"),
        ("chart --base absent", "--base absent"),
        (
            "absent --base HEAD",
            "there is no chart, bundle, kustomization or manifest at absent",
        ),
        (
            "chart chart --only plugin",
            "are for Argo CD, Flux, helmfile",
        ),
        ("chart -f values.yaml --base HEAD", "HEAD:values.yaml"),
    ] {
        assert_eq!(
            diff(&project, arguments)
                .assert_exit(2, &[phrase])
                .count_cluster_starts(),
            0
        );
    }
}

#[test]
fn an_upgrade_runs_its_hooks_although_the_install_did_not() {
    let project = project();
    write_flux(&project, true, "dedicated");
    let release = project.read("apps/plugin.yaml") + "  install: {disableHooks: true}\n";
    project.write("apps/plugin.yaml", &release);
    project.commit();

    let hook = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "migrate", "annotations": {"helm.sh/hook": "pre-upgrade"}},
        "spec": {
            "restartPolicy": "Never",
            "nodeSelector": {"no": "where"},
            "containers": [{"name": "c", "image": "example.com/a:1"}],
        },
    });
    project.write("chart/templates/hook.yaml", &format!("{hook:#}"));
    diff(&project, "cluster --base HEAD").assert_exit(1, &["migrate", "it selects no=where"]);
}

#[test]
fn a_change_that_stops_halfway_fails_although_its_cause_is_old() {
    let project = Project::new();
    let application = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "app", "namespace": "argocd"},
        "spec": {
            "source": {"repoURL": "https://example.com/own.git", "path": "app"},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": "default"},
        },
    });
    let labels = json!({"app": "refused"});
    let refused = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "refused"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {
                "serviceAccountName": "missing",
                "containers": [{"name": "c", "image": "example.com/a:1"}],
            }},
        },
    });
    project.write("cluster/app.yaml", &application.to_string());
    project.write("app/refused.yaml", &refused.to_string());
    project.commit();

    let later_wave = "{apiVersion: v1, kind: ConfigMap, \
                      metadata: {name: later, annotations: {argocd.argoproj.io/sync-wave: '1'}}}";
    project.write("app/later.yaml", later_wave);
    diff(&project, "cluster --base HEAD")
        .assert_exit(1, &["AdmissionRefused", "deployment/refused"]);
}
