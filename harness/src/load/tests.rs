//! Scenario files to cases, and to problems that say where and what.

use std::fs;

use super::*;
use crate::model::plan::Action;

const HEADER: &str = "apiVersion: landfall/v1\nkind: Scenario\nname: test\n";
const CLUSTER: &str = "cluster: {nodes: [{name: n}]}\n";
const STEPS: &str = "steps: [{expect: [{allocates: {}}]}]\n";
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: é}\n";

/// The problems come as `file:line: message`.
fn load_files(files: &[(&str, &[u8])], vars: &[&str]) -> Result<Vec<Case>, Vec<String>> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), content).unwrap();
    }
    let request = Request {
        paths: vec![folder.path().into()],
        vars: vars.iter().map(|var| (*var).into()).collect(),
        vars_files: files
            .iter()
            .filter(|(name, _)| *name == "vars.yaml")
            .map(|(name, _)| folder.path().join(name))
            .collect(),
        kubernetes_versions: crate::cluster::tools::packaged_versions(),
        ..Request::default()
    };
    let relative = |problem: &Problem| {
        problem
            .one_line()
            .replace(&format!("{}/", folder.path().display()), "")
    };
    cases(&request).map_err(|problems| problems.iter().map(relative).collect())
}

pub fn load(body: &str) -> Result<Vec<Case>, Vec<String>> {
    load_files(&[("s.yaml", format!("{HEADER}{body}").as_bytes())], &[])
}

#[track_caller]
fn assert_refused(body: &str, wanted: &str) {
    let problems = load(body).unwrap_err();
    assert!(
        problems.len() == 1 && problems[0].contains(wanted),
        "{body}\ngave {problems:?}"
    );
}

#[test]
fn all_problems_are_reported_at_once_with_their_lines() {
    let body = "cluster:\n  nodes:\n    - {name: n, tiants: []}\n    - {name: m, taints: ['a:Noschedule']}\n\
                steps:\n  - apply: {files: gone.yaml}\n  - expect: [{nodeLabel: {nodes: n, rule: '${{ nope }}'}}]\ntags: a\ntags: b\n";
    let problems = load(body).unwrap_err();
    let wanted = [
        ("6", "did you mean `taints`?"),
        ("7", "`NoSchedule`"),
        ("9", "gone.yaml"),
        ("10", "variable `nope`"),
        ("12", "duplicate key"),
    ];
    assert_eq!(problems.len(), wanted.len(), "{problems:?}");
    for (problem, (line, text)) in problems.iter().zip(wanted) {
        assert!(
            problem.starts_with(&format!("s.yaml:{line}: ")) && problem.contains(text),
            "{problem}"
        );
    }
}

#[test]
fn what_could_never_fail_is_refused() {
    assert_refused(&format!("{CLUSTER}steps: [{{run: 'true'}}]"), "no check");
    assert_refused(&format!("{CLUSTER}steps: [{{expect: []}}]"), "no check");
    assert_refused(
        &format!("{CLUSTER}{STEPS}variants: []"),
        "nothing would run",
    );
    assert_refused(
        &format!("{CLUSTER}{STEPS}variants: [{{name: a, vars: {{typo: 1}}}}]"),
        "no variable `typo`",
    );
    assert_refused(
        &format!("{CLUSTER}{STEPS}variants: [{{name: a, reproduces: Untolerated}}]"),
        "not a reason",
    );
}

#[test]
fn a_bad_cluster_is_refused() {
    for (nodes, wanted) in [
        ("[]", "at least one node"),
        (
            "[{name: a, count: 2}, {name: a-2}]",
            "already a node called a-2",
        ),
        ("[{name: A}]", "`A`"),
        ("[{name: a, count: 5001}]", "0 to 5000"),
        ("[{name: a, labels: {'a b': c}}]", "a b"),
        ("[{name: a, cpu: lots}]", "lots"),
        ("[{name: a, advertises: a.io/b}]", "no `gpus`"),
    ] {
        assert_refused(&format!("cluster: {{nodes: {nodes}}}\n{STEPS}"), wanted);
    }
}

#[test]
fn nodes_get_what_a_kubelet_and_their_role_give_and_no_more() {
    let nodes = "[{name: cp, role: control-plane}, {name: open, role: control-plane, taints: []}, {name: w, count: 2, gpus: 1, labels: {a: true, b: 1.30}}]";
    let nodes = case_from(&format!("cluster: {{nodes: {nodes}}}\n{STEPS}"))
        .cluster
        .nodes;
    assert_eq!(
        nodes
            .iter()
            .map(|node| (&*node.name, node.taints.len()))
            .collect::<Vec<_>>(),
        [("cp", 1), ("open", 0), ("w-1", 0), ("w-2", 0)]
    );
    let own: Vec<String> = nodes[3]
        .labels
        .iter()
        .filter(|(key, _)| !key.starts_with("beta."))
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    assert_eq!(
        own,
        [
            "a=true",
            "b=1.30",
            "kubernetes.io/arch=amd64",
            "kubernetes.io/hostname=w-2",
            "kubernetes.io/os=linux"
        ]
    );
}

#[test]
fn variables_follow_their_precedence_and_keep_their_type() {
    let body = format!(
        "{HEADER}{CLUSTER}{STEPS}description: '${{{{ a }}}}${{{{ b }}}}${{{{ c }}}}${{{{ d }}}} $${{{{ e }}}}'\ntags: ${{{{ list }}}}\n\
         vars: {{a: 1, b: 1, c: 1, d: 1, list: [x, y]}}\nvariants: [{{name: v, vars: {{b: 2, c: 2, d: 2}}}}]"
    );
    let case = load_files(
        &[("s.yaml", body.as_bytes()), ("vars.yaml", b"{c: 3, d: 3}")],
        &["d=4"],
    )
    .unwrap()
    .remove(0);
    assert_eq!(
        (case.description.unwrap(), case.tags),
        ("1234 ${{ e }}".into(), vec!["x".into(), "y".into()])
    );
    assert_refused(
        &format!("{CLUSTER}{STEPS}vars: {{a: '${{{{ a }}}}'}}\nbug: ${{{{ a }}}}"),
        "refers to itself",
    );
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let scenario = format!(
        "{HEADER}{CLUSTER}steps: [{{apply: {{files: m.txt}}}}, {{expect: {{allocates: {{}}}}}}]"
    );
    let objects = |content: &[u8]| {
        let case =
            load_files(&[("s.yaml", scenario.as_bytes()), ("m.txt", content)], &[])?.remove(0);
        let Action::Apply(manifests) = &case.steps[0].action else {
            unreachable!()
        };
        Ok::<Vec<_>, Vec<String>>(
            manifests
                .objects
                .iter()
                .map(|object| object.body.clone())
                .collect(),
        )
    };
    let clean = objects(CONFIG_MAP.as_bytes()).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{CONFIG_MAP}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        format!("\u{feff}{}", CONFIG_MAP.replace('\n', "\r\n")),
        format!("---\n# none\n---\n{CONFIG_MAP}---\n"),
        clean[0].to_string(),
        serde_json::json!({"apiVersion": "v1", "kind": "List", "items": clean}).to_string(),
    ];
    for saved in texts.iter().map(String::as_bytes).chain([&utf16[..]]) {
        assert_eq!(objects(saved).unwrap(), clean);
    }
    assert!(objects(b"name: \xe9").unwrap_err()[0].contains("not UTF-8"));
    assert!(objects(b"# nothing").unwrap_err()[0].contains("holds no objects"));
}

#[test]
fn a_folder_passes_over_other_yaml_but_not_a_near_miss() {
    let scenario = format!("{HEADER}{CLUSTER}{STEPS}");
    let with = |name, content: &str| {
        let chart = [
            ("chart/Chart.yaml", &b"name: c"[..]),
            ("chart/templates/t.yaml", b"{{ if }}: ["),
        ];
        load_files(
            &[
                &chart[..],
                &[("s.yaml", scenario.as_bytes()), (name, content.as_bytes())],
            ]
            .concat(),
            &[],
        )
        .map(|cases| cases.len())
    };
    assert_eq!(with("deep/other.yaml", CONFIG_MAP), Ok(1));
    assert_eq!(
        with("deep/second.yml", &scenario.replace("test", "second")),
        Ok(2)
    );
    for miss in [
        scenario.replace("v1", "v2"),
        scenario.replace("Scenario", "scenario"),
        "a: [".into(),
        scenario.clone(),
    ] {
        assert!(with("miss.yaml", &miss).is_err(), "{miss}");
    }
}

#[test]
fn a_kind_config_gives_the_nodes_that_kind_would_make() {
    let nodes = |config: &str| {
        let (scenario, config) = (
            format!("{HEADER}cluster: kind.txt\n{STEPS}"),
            format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{config}"),
        );
        let nodes = load_files(
            &[
                ("s.yaml", scenario.as_bytes()),
                ("kind.txt", config.as_bytes()),
            ],
            &[],
        )?
        .remove(0)
        .cluster
        .nodes;
        let brief = |node: &crate::model::plan::NodePlan| {
            format!(
                "{} {} {:?} {}",
                node.name,
                node.gpus,
                node.labels.get("a"),
                crate::util::text::joined(&node.taints, ",")
            )
        };
        Ok::<Vec<String>, Vec<String>>(nodes.iter().map(brief).collect())
    };
    assert_eq!(nodes("").unwrap(), ["kind-control-plane 0 None "]);
    let config = r#"name: lab
nodes:
- role: control-plane
- {role: worker, labels: {a: b}, extraMounts: [{hostPath: /dev/null, containerPath: /var/run/nvidia-container-devices/0}]}
- role: worker
  kubeadmConfigPatches: ["{kind: JoinConfiguration, nodeRegistration: {name: gpu, taints: [{key: k, effect: NoSchedule}]}}"]
- role: worker
  kubeadmConfigPatches: ["{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: a=c, register-with-taints: 'k=v:NoExecute'}}}"]"#;
    let wanted = [
        "lab-control-plane 0 None node-role.kubernetes.io/control-plane:NoSchedule",
        "lab-worker 1 Some(\"b\") ",
        "gpu 0 None k:NoSchedule",
        "lab-worker3 0 Some(\"c\") k=v:NoExecute",
    ];
    assert_eq!(nodes(config).unwrap(), wanted);
    let admission = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, apiServer: {extraArgs: {disable-admission-plugins: Priority}}}']";
    assert!(nodes(admission).unwrap_err()[0].contains("`disable-admission-plugins`"));
}

#[test]
fn helm_and_operator_steps_say_what_is_available() {
    let problem = |step: &str| {
        let scenario = format!("{HEADER}{CLUSTER}steps: [{step}, {{expect: {{allocates: {{}}}}}}]");
        let files = [
            ("s.yaml", scenario.as_bytes()),
            (
                "operator/Chart.yaml",
                b"{name: gpu-operator, version: v26.3.3}",
            ),
            ("map.yaml", CONFIG_MAP.as_bytes()),
        ];
        load_files(&files, &[]).err().unwrap_or_default().concat()
    };
    for (step, wanted) in [
        ("{helm: {chart: opertor}}", "that folder has operator"),
        (
            "{helm: {chart: operator, values: gone.yaml}}",
            "that folder has map.yaml",
        ),
        ("{bundle: operator}", "is not a bundle"),
        (
            "{gpuOperator: {version: v24.9.0, clusterPolicy: {}}}",
            "tables for v25.10.1, v26.3.3, v26.7.0",
        ),
        ("{gpuOperator: {clusterPolicy: {}}}", "`version` is needed"),
        ("{gpuOperator: {version: v26.3.3}}", "no step installs one"),
        (
            "{helm: {chart: operator}}, {gpuOperator: {version: v26.7.0}}",
            "the installed chart is v26.3.3",
        ),
        (
            "{gpuOperator: {version: v26.3.3, clusterPolicy: map.yaml}}",
            "it holds: ConfigMap",
        ),
        (
            "{gpuOperator: {version: v26.3.3, clusterPolicy: {devicePlugn: {}}}}",
            "did you mean `devicePlugin`?",
        ),
        (
            "{gpuOperator: {version: v26.3.3, clusterPolicy: {driver: {useNvidiaDriverCRD: true}}}}",
            "NVIDIADriver",
        ),
        (
            "{apply: {files: map.yaml, replace: {ConfigMap: Secret, ABSENT: x}}}",
            "none of the files holds `ABSENT`",
        ),
        ("{expect: {valuesConsumed: {}}}", "nothing to check"),
    ] {
        assert!(
            problem(step).contains(wanted),
            "{step} gave {}",
            problem(step)
        );
    }
    assert_eq!(
        problem(
            "{helm: {chart: operator}}, {gpuOperator: {clusterPolicy: {operator: {use_ocp_driver_toolkit: true}}}}"
        ),
        ""
    );
}

#[test]
fn a_dumped_node_keeps_its_taints_and_room_but_not_its_gpu_resource() {
    let nodes = |dump: &str| {
        let scenario = format!("{HEADER}cluster: dump.txt\n{STEPS}");
        load_files(
            &[
                ("s.yaml", scenario.as_bytes()),
                ("dump.txt", dump.as_bytes()),
            ],
            &[],
        )
        .map(|mut cases| cases.remove(0).cluster.nodes)
    };
    let dump = "kind: List\nitems:
- {kind: Pod, metadata: {name: p}}
- kind: Node
  metadata: {name: a}
  spec: {unschedulable: true, taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute, timeAdded: '2026-01-01T00:00:00Z'}]}
  status: {allocatable: {cpu: 3920m, amd.com/gpu: '8', example.com/nic: '2'}}
- {kind: Node, metadata: {name: b, labels: {cloud.google.com/gke-accelerator: l4}}}
- {kind: Node, metadata: {name: c}}";
    let [a, b, c] = &nodes(dump).unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (a.cpu.to_string(), a.taints[0].to_string(), a.is_cordoned),
        (
            "3920m".into(),
            "node.kubernetes.io/not-ready:NoExecute".into(),
            true
        )
    );
    assert_eq!(
        (a.other_capacity.keys().collect::<Vec<_>>(), a.vendor.name()),
        (vec![&"example.com/nic".to_owned()], "amd")
    );
    assert_eq!([a.gpus, b.gpus, c.gpus], [8, 1, 0]);
    assert!(
        nodes(&format!("metadata: {{continue: more}}\n{dump}")).unwrap_err()[0]
            .contains("cut short")
    );
}

#[test]
fn a_matrix_includes_shared_steps_and_leaves_out_what_is_not_wanted() {
    let shared = "apiVersion: landfall/v1\nkind: Steps\nvars: {most: 1}\nsteps:\n  - {apply: {files: '${{ recipe }}'}, when: '${{ cloud }} == gke'}\n  \
                  - expect: [{nodeCount: {nodes: all, max: '${{ most }}'}}, {allocates: {when: false}}]";
    let load = |body: &str| {
        let scenario = format!("{HEADER}{CLUSTER}{body}");
        load_files(
            &[
                ("s.yaml", scenario.as_bytes()),
                ("lib/steps.yaml", shared.as_bytes()),
                ("recipes/a.yaml", CONFIG_MAP.as_bytes()),
                ("recipes/b.yaml", CONFIG_MAP.as_bytes()),
            ],
            &[],
        )
    };
    let matrix = "matrix: {cloud: [gke, eks], recipe: {files: recipes/*.yaml}}\n";
    let cases = load(&format!(
        "{matrix}steps: [{{include: {{file: lib/steps.yaml}}}}]\nvariants: [{{name: v, vars: {{most: 2}}}}]"
    ))
    .unwrap();
    let brief: Vec<String> = cases
        .iter()
        .map(|case| format!("{} {}", case.title(), case.steps.len()))
        .collect();
    assert_eq!(
        brief,
        [
            "test/v,cloud=gke,recipe=a 2",
            "test/v,cloud=gke,recipe=b 2",
            "test/v,cloud=eks,recipe=a 1",
            "test/v,cloud=eks,recipe=b 1"
        ]
    );
    let Action::Expect(checks) = &cases[0].steps[1].action else {
        panic!()
    };
    assert!(matches!(
        checks[..],
        [crate::model::plan::Check {
            rule: crate::model::plan::Rule::NodeCount { max: Some(2), .. },
            ..
        }]
    ));
    for (body, wanted) in [
        (
            format!("matrix: {{recipe: {{files: none/*}}}}\n{STEPS}"),
            "no file matches",
        ),
        (format!("matrix: {{cloud: []}}\n{STEPS}"), "axis is empty"),
        (
            format!("{matrix}steps: [{{include: {{file: lib/steps.yaml, vars: {{mots: 2}}}}}}]"),
            "no variable `mots`",
        ),
        (
            "steps: [{expect: {allocates: {when: a == b}}}]".into(),
            "no check",
        ),
        (
            "steps: [{expect: {allocates: {}}, when: a == b && c == d}]".into(),
            "`when` is true, false",
        ),
    ] {
        assert!(load(&body).unwrap_err().concat().contains(wanted), "{body}");
    }
}
