//! Tests that a verdict never rests on a silent guess: assumptions, `Unmodelled`, and the passes
//! that would be empty.

use serde_json::{Value, json};

use crate::project::{
    APPLY_AGENT, FAILING_CHECK, PASSING_CHECK, Project, apply_step, assert_contains,
};

fn workload(kind: &str, name: &str, mut pod: Value) -> Value {
    if pod["containers"].is_null() {
        pod["containers"] = json!([{"name": "c", "image": format!("example.com/{name}")}]);
    }
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

/// Returns a Deployment whose ServiceAccount may use `verb` on `resource`, with its roles.
fn privileged_deployment(name: &str, verb: &str, group: &str, resource: &str) -> Vec<Value> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": name});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata,
               "rules": [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]}),
        json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata,
               "roleRef": {"kind": "ClusterRole", "name": name},
               "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]}),
        workload("Deployment", name, json!({"serviceAccountName": name})),
    ]
}

fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true,
                          "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    })
}

fn reasons(result: &Value) -> Vec<&str> {
    let findings = result["findings"].as_array().unwrap().iter();
    findings
        .map(|own| own["reason"].as_str().unwrap())
        .collect()
}

#[test]
fn what_only_a_simulated_pod_could_decide_has_no_verdict() {
    let project = Project::new();
    let scheduler = apply_step(&json!(privileged_deployment(
        "gang",
        "create",
        "",
        "pods/binding"
    )));
    let waiting = apply_step(&workload(
        "Deployment",
        "train",
        json!({"schedulerName": "gang"}),
    ));
    let dependent = "{expect: [{everythingScheduled: {}}, {rolledOut: {workloads: deploy/train}}]}";
    let both = [scheduler.as_str(), waiting.as_str()];
    let add = |name: &str, fields: &str, more: &[&str]| {
        project.add_scenario(name, fields, &[&both[..], more].concat());
    };

    add("depends", "", &[dependent]);
    add("independent", "", &[APPLY_AGENT, PASSING_CHECK]);
    add(
        "reproduces",
        "variants: {name: v, reproduces: Unschedulable}",
        &[dependent],
    );
    add(
        "stand-in",
        "standIns: {workloads: deploy/gang}",
        &[dependent],
    );
    add(
        "excepted",
        "",
        &["{expect: {everythingScheduled: {except: deploy/train}}}"],
    );
    let kept_off =
        "{expect: {notScheduled: {workloads: deploy/train, nodes: a, because: Unschedulable}}}";
    add("kept-off", "", &[kept_off]);
    let also_fails = FAILING_CHECK.replace(
        "{scheduled",
        "[{rolledOut: {workloads: deploy/train}}, {scheduled",
    );
    add(
        "also-fails",
        "",
        &[APPLY_AGENT, &also_fails.replace("}}}", "}}]}")],
    );

    let queue = apply_step(&json!(privileged_deployment(
        "queue", "patch", "batch", "jobs"
    )));
    let suspended = "{apply: {objects: {apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: \
                     {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: c, image: j}]}}}}}}";
    let all_scheduled = "{expect: {everythingScheduled: {}}}";
    project.add_scenario("suspended", "", &[&queue, suspended, all_scheduled]);

    let pool =
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "gpu"}});
    let elsewhere = workload(
        "Deployment",
        "train",
        json!({"nodeSelector": {"pool": "gpu"}}),
    );
    let autoscaled = apply_step(&json!([crd("karpenter.sh", "NodePool"), pool, elsewhere]));
    project.add_scenario("autoscaled", "", &[&autoscaled, all_scheduled]);

    let claims = privileged_deployment(
        "domains",
        "create",
        "resource.k8s.io",
        "resourceclaimtemplates",
    );
    let claimant =
        json!({"resourceClaims": [{"name": "c", "resourceClaimTemplateName": "channel"}]});
    let steps = [
        &apply_step(&json!(claims)),
        &apply_step(&workload("Deployment", "train", claimant)),
        all_scheduled,
    ];
    project.add_scenario("claimed", "", &steps);

    let phrases = [
        "default/deployment/gang may bind pods",
        "`controller`",
        "nodepool/gpu",
    ];
    project.run("run").assert_exit(3, &phrases);
    let expected = [
        ("error", vec!["Unmodelled"]),
        ("passed", vec![]),
        ("error", vec!["Unmodelled"]),
        ("failed", vec!["Unschedulable", "RolloutStalled"]),
        ("passed", vec![]),
        ("error", vec!["Unmodelled"]),
        ("failed", vec!["Unmodelled", "UntoleratedTaint"]),
        ("error", vec!["Unmodelled"]),
        ("error", vec!["Unmodelled"]),
        ("error", vec!["Unmodelled"]),
    ];
    let results = project.results();
    let outcomes = project.outcomes();
    let found: Vec<_> = outcomes
        .iter()
        .map(String::as_str)
        .zip(results.iter().map(reasons))
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn try_fails_where_nothing_would_work_and_names_what_it_assumes() {
    let project = Project::new();
    let plugin = |image: &str, selector: Value| {
        let mount = json!({"name": "s", "mountPath": "/var/lib/kubelet/device-plugins"});
        let pod = json!({
            "nodeSelector": selector,
            "containers": [{"name": "c", "image": image, "volumeMounts": [mount]}],
            "volumes": [{"name": "s", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}],
        });
        workload("DaemonSet", "plugin", pod)
    };
    let needs_secret = json!({"containers": [{"name": "c", "image": "w", "envFrom": [{"secretRef": {"name": "token"}}]}]});
    let monitor = json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": {"name": "m"}});
    let mut healthy = privileged_deployment("manager", "create", "apps", "daemonsets");
    healthy.extend([monitor, workload("Deployment", "w", needs_secret)]);
    let nfd_image = "registry.k8s.io/nfd/node-feature-discovery:v0.18.0";
    let shares_role = json!({"serviceAccountName": "manager", "containers": [{"name": "gc", "image": nfd_image}]});
    healthy.push(workload("Deployment", "nfd-gc", shares_role));
    let write_list = |name: &str, items: &[Value]| {
        project.write(
            name,
            &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        );
    };
    write_list("healthy.yaml", &healthy);

    project
        .run("try healthy.yaml --profile kind --save saved")
        .assert_exit(0, &[]);
    let assumptions = project.results()[0]["assumptions"].to_string();
    for phrase in [
        "ServiceMonitor",
        "Secret default/token",
        "operator default/deployment/manager",
    ] {
        assert_contains(&assumptions, phrase);
        assert_contains(&project.read("reports/latest/junit.xml"), phrase);
    }
    assert!(!assumptions.contains("nfd-gc"), "{assumptions}");
    project
        .run("run saved --strict")
        .assert_exit(1, &["ApplyRejected", "ServiceMonitor"]);

    let nowhere = json!({"pool": "misspelt"});
    let broken = [
        plugin("example.com/unknown-plugin", nowhere.clone()),
        workload(
            "Deployment",
            "widget-operator",
            json!({"nodeSelector": nowhere}),
        ),
        workload(
            "DaemonSet",
            "mps",
            json!({"nodeSelector": {"nvidia.com/mps.capable": "true"}, "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}),
        ),
    ];
    write_list("broken.yaml", &broken);
    let run = project.run("try broken.yaml --profile eks").assert_exit(
        1,
        &[
            "SelectorMismatch: default/daemonset/plugin",
            "UntoleratedTaint: default/daemonset/plugin",
            "SelectorMismatch: default/deployment/widget-operator",
        ],
    );
    assert!(!run.output.contains("daemonset/mps"), "{}", run.output);

    let registry = "/var/lib/kubelet/plugins_registry";
    let dra_driver = json!({
        "nodeSelector": {"pool": "misspelt"},
        "containers": [{"name": "c", "image": "d", "volumeMounts": [{"name": "r", "mountPath": registry}]}],
        "volumes": [{"name": "r", "hostPath": {"path": registry}}],
    });
    let mps_only = json!({"nvidia.com/mps.capable": "true"});
    let idle = [
        workload("Deployment", "runs", json!({})),
        workload("DaemonSet", "dra", dra_driver),
        plugin("nvidia/k8s-device-plugin", mps_only),
        workload(
            "Deployment",
            "x-controller-manager",
            json!({"nodeSelector": nowhere}),
        ),
    ];
    write_list("idle.yaml", &idle);
    let phrases = [
        "SelectorMismatch: default/daemonset/dra",
        "SelectorMismatch: default/daemonset/plugin",
        "SelectorMismatch: default/deployment/x-controller-manager",
    ];
    project
        .run("try idle.yaml --profile kind")
        .assert_exit(1, &phrases);

    write_list(
        "nothing.yaml",
        &[workload(
            "Deployment",
            "w",
            json!({"nodeSelector": nowhere}),
        )],
    );
    project
        .run("try nothing.yaml --profile kind")
        .assert_exit(1, &["SelectorMismatch: default/deployment/w"]);

    write_list("amd.yaml", &[plugin("rocm/k8s-device-plugin", json!({}))]);
    project
        .run("try amd.yaml --profile kind --vendor nvidia")
        .assert_exit(1, &["--vendor amd"]);
    project
        .run("try amd.yaml --profile gke")
        .assert_exit(0, &["is for amd GPUs", "amd.com/gpu"]);
}

#[test]
fn try_assumes_a_charts_foreign_crds_but_not_its_subcharts() {
    let project = Project::new();
    let chart = "{apiVersion: v2, name: c, version: 1.0.0";
    project.write(
        "chart/Chart.yaml",
        &format!("{chart}, dependencies: [{{name: nfd, version: 1.0.0}}]}}"),
    );
    project
        .run("try chart")
        .assert_exit(2, &["depends on nfd", "helm dependency build chart"]);

    project.write("chart/Chart.yaml", &format!("{chart}}}"));
    let certificate = "{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: c}, spec: {secretName: tls}}";
    let hook = "{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: i, annotations: {helm.sh/hook: post-install}}}";
    let needs_secret = json!({"containers": [{"name": "c", "image": "w", "envFrom": [{"secretRef": {"name": "tls"}}]}]});
    let deployment = workload("Deployment", "w", needs_secret);
    project.write(
        "chart/templates/all.yaml",
        &format!("{certificate}\n---\n{hook}\n---\n{deployment:#}"),
    );
    let phrases = [
        "CRD of Certificate",
        "CRD of ClusterIssuer",
        "is made by the add-on of gpu-operator/certificate/c",
    ];
    project
        .run("try chart --profile kind")
        .assert_exit(0, &phrases);
}

#[test]
fn a_value_is_not_consumed_if_a_string_guards_it_or_the_cluster_drops_its_field() {
    let project = Project::new();
    project.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: c, version: 1.0.0}",
    );
    project.write("chart/values.yaml", "mode: whole");
    let class = r#"
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu
  {{- if eq .Values.mode "mig" }}
  labels: {profile: {{ .Values.profile }}}
  {{- end }}
spec: {extendedResourceName: {{ .Values.extendedResourceName }}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: charts-own}
spec: {extendedResourceName: example.com/other}"#;
    project.write("chart/templates/class.yaml", class);
    let helm = "{helm: {chart: ../chart, values: {profile: small, extendedResourceName: example.com/gpu}}}";
    project.add_scenario("one", "", &[helm, "{expect: {valuesConsumed: {}}}"]);

    let phrases = [
        "while mode is not mig",
        "set mode to mig",
        "no field spec.extendedResourceName",
    ];
    let run = project.run("run").assert_exit(1, &phrases);
    assert!(!run.output.contains("charts-own"), "{}", run.output);
}

#[test]
fn a_timeout_quotes_the_warning_about_what_it_waited_for() {
    let project = Project::new();
    let group = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]});
    let policy = apply_step(&json!([
        {"apiVersion": group, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "keep"},
         "spec": {"matchConstraints": {"resourceRules": [rule]},
                  "validations": [{"expression": "false", "message": "pods are for ever"}]}},
        {"apiVersion": group, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "keep"},
         "spec": {"policyName": "keep", "validationActions": ["Deny"]}},
    ]));
    let version = |tag: &str| {
        let pod = json!({"containers": [{"name": "c", "image": format!("w:{tag}")}]});
        let mut set = workload("DaemonSet", "w", pod);
        set["spec"]["minReadySeconds"] = 1.into();
        apply_step(&set)
    };
    let steps = [
        &version("1"),
        &policy,
        &version("2"),
        "{expect: {everythingScheduled: {}}}",
    ];
    project.add_scenario("one", "timeout: 6s", &steps);
    project.run("run").assert_exit(
        3,
        &[
            "did not settle",
            "minReadySeconds is 1",
            "pods are for ever",
        ],
    );
}

#[test]
fn a_when_that_is_never_true_is_refused_or_warned_of() {
    let project = Project::new();
    let check =
        |when: &str| format!("{{expect: {{nodeCount: {{nodes: a, min: 1, when: \"{when}\"}}}}}}");
    let matrix = "matrix: {cloud: [gke, eks]}";
    project.add_scenario(
        "reached",
        matrix,
        &[PASSING_CHECK, &check("${{ cloud }} == gke")],
    );
    let run = project.run("lint").assert_exit(0, &[]);
    assert!(!run.output.contains("no variant"), "{}", run.output);

    project.add_scenario(
        "unreached",
        matrix,
        &[PASSING_CHECK, &check("${{ cloud }} == aks")],
    );
    project
        .run("lint")
        .assert_exit(0, &["no variant reaches this"]);

    project.add_scenario("constant", matrix, &[PASSING_CHECK, &check("cloud == gke")]);
    project
        .run("lint")
        .assert_exit(2, &["compares two constants"]);
}

#[test]
fn a_dump_fails_the_checks_that_need_a_node_or_an_owner_that_it_lacks() {
    let project = Project::new();
    let pod = |name: &str, node: &str, owners: Value| {
        json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Running"}, "spec": {"nodeName": node},
               "metadata": {"name": name, "namespace": "default", "ownerReferences": owners}})
    };
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {"x": "1"}}});
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "gone", "uid": "1", "controller": true}]);
    let check = |dump: &[&Value], rule: &str| {
        project.write(
            "dump.json",
            &json!({"apiVersion": "v1", "kind": "List", "items": dump}).to_string(),
        );
        project.write(
            "check.yaml",
            &format!(
                "{{apiVersion: landfall/v1, kind: Scenario, name: c, steps: [{{expect: {rule}}}]}}"
            ),
        );
        project.run("check check.yaml --from dump.json")
    };
    let bare = pod("bare", "a", json!([]));

    let lacks_node = [&node, &bare, &pod("far", "b", json!([]))];
    check(&lacks_node, "{nodeLabel: {nodes: all, rule: x=1}}")
        .assert_exit(1, &["UnreadableSnapshot", "node b"]);
    check(&lacks_node, "{nodeLabel: {nodes: a, rule: x=1}}").assert_exit(0, &[]);
    check(&lacks_node, "{scheduled: {workloads: pod/bare, nodes: a}}").assert_exit(0, &[]);
    check(&lacks_node, "{scheduled: {workloads: pod/far, nodes: a}}")
        .assert_exit(1, &["UnreadableSnapshot"]);

    let slice = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "s"},
                       "spec": {"driver": "gpu.nvidia.com", "nodeName": "b"}});
    check(
        &[&node, &bare, &slice],
        "{nodeLabel: {nodes: all, rule: x=1}}",
    )
    .assert_exit(1, &["UnreadableSnapshot", "node b"]);

    let set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "gone", "namespace": "default", "uid": "1"}});
    let mut aimed = pod("aimed", "", owner.clone());
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]});
    aimed["spec"] = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}});
    check(
        &[&node, &set, &aimed],
        "{nodeLabel: {nodes: all, rule: x=1}}",
    )
    .assert_exit(1, &["UnreadableSnapshot", "node b"]);

    let lacks_owner = [&node, &bare, &pod("owned", "a", owner)];
    check(&lacks_owner, "{everythingScheduled: {}}")
        .assert_exit(1, &["UnreadableSnapshot", "DaemonSet gone"]);
    check(&lacks_owner, "{scheduled: {workloads: '*/*', nodes: a}}")
        .assert_exit(1, &["UnreadableSnapshot"]);
    check(&lacks_owner, "{scheduled: {workloads: pod/bare, nodes: a}}").assert_exit(0, &[]);
}
