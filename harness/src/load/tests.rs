//! Tests that load scenario files, and check the cases or the problems that come out.

use std::fs;

use serde_json::{Value as Json, json};

use super::{Request, case_from, cases};
use crate::cluster::tools::packaged_versions;
use crate::model::plan::{Action, Case, Check, NodePlan, Rule};
use crate::util::text::joined;
use crate::util::yaml::Problem;

const HEADER: &str = "apiVersion: landfall/v1\nkind: Scenario\nname: test\n";
const CLUSTER: &str = "cluster: {nodes: [{name: n}]}\n";
const STEPS: &str = "steps: [{expect: [{allocates: {}}]}]\n";
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: é}\n";

/// What was loaded, or the problems, each as `file:line: message`.
type LoadResult<T> = Result<T, Vec<String>>;

/// Writes `files` to a new folder and loads that. `vars` are passed as `--var`, and a file called
/// `vars.yaml` as `--vars`.
fn load_files(files: &[(&str, &[u8])], vars: &[&str]) -> LoadResult<Vec<Case>> {
    let folder = tempfile::tempdir().unwrap();
    let mut vars_files = Vec::new();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        if *name == "vars.yaml" {
            vars_files.push(path);
        }
    }

    let request = Request {
        paths: vec![folder.path().into()],
        vars: vars.iter().map(|var| (*var).into()).collect(),
        vars_files,
        kubernetes_versions: packaged_versions(),
        ..Request::default()
    };
    let folder_prefix = format!("{}/", folder.path().display());
    let describe = |problem: &Problem| problem.one_line().replace(&folder_prefix, "");
    cases(&request).map_err(|problems| problems.iter().map(describe).collect())
}

/// Loads the scenario `s.yaml`, which is [`HEADER`] and `body`, from a folder with `other_files`.
fn load_with_files(body: &str, other_files: &[(&str, &[u8])]) -> LoadResult<Vec<Case>> {
    let scenario = format!("{HEADER}{body}");
    let mut files = vec![("s.yaml", scenario.as_bytes())];
    files.extend_from_slice(other_files);
    load_files(&files, &[])
}

/// Loads a scenario that is [`HEADER`] and `body`.
pub fn load(body: &str) -> LoadResult<Vec<Case>> {
    load_with_files(body, &[])
}

/// Loads the nodes of a scenario whose `cluster` is the path of a file with `content`.
fn load_nodes_from_file(name: &str, content: &str) -> LoadResult<Vec<NodePlan>> {
    let body = format!("cluster: {name}\n{STEPS}");
    let mut cases = load_with_files(&body, &[(name, content.as_bytes())])?;
    Ok(cases.remove(0).cluster.nodes.expand())
}

/// Asserts that a scenario has exactly one problem, and that it contains `expected`.
#[track_caller]
fn assert_refused(body: &str, expected: &str) {
    let problems = load(body).unwrap_err();
    assert!(
        problems.len() == 1 && problems[0].contains(expected),
        "{body}\ngave {problems:?}"
    );
}

#[test]
fn all_problems_are_reported_at_once_with_their_lines() {
    let body = "\
cluster:
  nodes:
    - {name: n, tiants: []}
    - {name: m, taints: ['a:Noschedule']}
steps:
  - apply: {files: gone.yaml}
  - expect: [{nodeLabel: {nodes: n, rule: '${{ nope }}'}}]
tags: a
tags: b
";
    let problems = load(body).unwrap_err();

    let expected = [
        ("6", "did you mean `taints`?"),
        ("7", "`NoSchedule`"),
        ("9", "gone.yaml"),
        ("10", "variable `nope`"),
        ("12", "duplicate key"),
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:?}");
    for (problem, (line, text)) in problems.iter().zip(expected) {
        assert!(
            problem.starts_with(&format!("s.yaml:{line}: ")) && problem.contains(text),
            "{problem}"
        );
    }
}

#[test]
fn scenario_that_could_never_fail_is_refused() {
    assert_refused(&format!("{CLUSTER}steps: [{{run: 'true'}}]"), "no check");
    assert_refused(&format!("{CLUSTER}steps: [{{expect: []}}]"), "no check");
    for empty in [
        "variants: []",
        "matrix: {a: []}",
        "matrix: {a: {files: []}}",
    ] {
        assert_refused(&format!("{CLUSTER}{STEPS}{empty}"), "nothing would run");
    }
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
fn bad_cluster_is_refused() {
    for (nodes, expected) in [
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
        assert_refused(&format!("cluster: {{nodes: {nodes}}}\n{STEPS}"), expected);
    }
}

#[test]
fn nodes_get_only_the_labels_and_taints_of_their_kubelet_and_role() {
    let groups = "[{name: cp, role: control-plane}, \
                  {name: open, role: control-plane, taints: []}, \
                  {name: w, count: 2, gpus: 1, labels: {a: true, b: 1.30}}]";
    let case = case_from(&format!("cluster: {{nodes: {groups}}}\n{STEPS}"));
    let nodes = case.cluster.nodes.expand();

    let taint_counts: Vec<(&str, usize)> = nodes
        .iter()
        .map(|node| (node.name.as_str(), node.taints.len()))
        .collect();
    assert_eq!(
        taint_counts,
        [("cp", 1), ("open", 0), ("w-1", 0), ("w-2", 0)]
    );

    let labels: Vec<String> = nodes[3]
        .labels
        .iter()
        .filter(|(key, _)| !key.starts_with("beta."))
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    assert_eq!(
        labels,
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
    let fields = "\
description: '${{ a }}${{ b }}${{ c }}${{ d }} $${{ e }}'
tags: ${{ list }}
vars: {a: 1, b: 1, c: 1, d: 1, list: [x, y]}
variants: [{name: v, vars: {b: 2, c: 2, d: 2}}]";
    let scenario = format!("{HEADER}{CLUSTER}{STEPS}{fields}");
    let files = [
        ("s.yaml", scenario.as_bytes()),
        ("vars.yaml", "{c: 3, d: 3}".as_bytes()),
    ];

    let case = load_files(&files, &["d=4"]).unwrap().remove(0);
    assert_eq!(case.description.unwrap(), "1234 ${{ e }}");
    assert_eq!(case.tags, ["x", "y"]);

    let cycle = "vars: {a: '${{ a }}'}\nbug: ${{ a }}";
    assert_refused(&format!("{CLUSTER}{STEPS}{cycle}"), "refers to itself");
}

/// Loads the objects of an `apply` step whose one file has `content`.
fn load_applied_objects(content: &[u8]) -> LoadResult<Vec<Json>> {
    let steps = "steps: [{apply: {files: m.txt}}, {expect: {allocates: {}}}]";
    let cases = load_with_files(&format!("{CLUSTER}{steps}"), &[("m.txt", content)])?;
    let Action::Apply(manifests) = &cases[0].steps[0].action else {
        panic!("the first step is not `apply`");
    };
    Ok(manifests
        .objects
        .iter()
        .map(|object| object.body.clone())
        .collect())
}

#[test]
fn manifest_reads_the_same_however_it_was_saved() {
    let expected = load_applied_objects(CONFIG_MAP.as_bytes()).unwrap();

    let windows_text = format!("\u{feff}{}", CONFIG_MAP.replace('\n', "\r\n"));
    let with_empty_documents = format!("---\n# none\n---\n{CONFIG_MAP}---\n");
    let json_object = expected[0].to_string();
    let json_list = json!({"apiVersion": "v1", "kind": "List", "items": expected}).to_string();
    let utf16: Vec<u8> = format!("\u{feff}{CONFIG_MAP}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [
        windows_text.as_bytes(),
        with_empty_documents.as_bytes(),
        json_object.as_bytes(),
        json_list.as_bytes(),
        utf16.as_slice(),
    ] {
        assert_eq!(load_applied_objects(content).unwrap(), expected);
    }

    assert!(load_applied_objects(b"name: \xe9").unwrap_err()[0].contains("not UTF-8"));
    assert!(load_applied_objects(b"# nothing").unwrap_err()[0].contains("holds no objects"));
}

/// Counts the cases in a folder that has a valid scenario, a Helm chart and one more file.
fn count_cases_with_file(name: &str, content: &str) -> LoadResult<usize> {
    let files = [
        ("chart/Chart.yaml", "name: c".as_bytes()),
        ("chart/templates/t.yaml", "{{ if }}: [".as_bytes()),
        (name, content.as_bytes()),
    ];
    let cases = load_with_files(&format!("{CLUSTER}{STEPS}"), &files)?;
    Ok(cases.len())
}

#[test]
fn folder_search_ignores_other_yaml_but_not_near_misses() {
    let scenario = format!("{HEADER}{CLUSTER}{STEPS}");
    let second_scenario = scenario.replace("test", "second");
    assert_eq!(count_cases_with_file("deep/other.yaml", CONFIG_MAP), Ok(1));
    assert_eq!(
        count_cases_with_file("deep/second.yml", &second_scenario),
        Ok(2)
    );

    for near_miss in [
        scenario.replace("v1", "v2"),
        scenario.replace("Scenario", "scenario"),
        "a: [".into(),
        scenario.clone(),
    ] {
        assert!(
            count_cases_with_file("miss.yaml", &near_miss).is_err(),
            "{near_miss}"
        );
    }
}

/// Loads a kind config with `fields`. Describes each node by its name, GPUs, label `a` and taints.
fn describe_kind_nodes(fields: &str) -> LoadResult<Vec<String>> {
    let config = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{fields}");
    let nodes = load_nodes_from_file("kind.txt", &config)?;
    let describe = |node: &NodePlan| {
        let label = node.labels.get("a");
        let taints = joined(&node.taints, ",");
        format!("{} {} {label:?} {taints}", node.name, node.gpus)
    };
    Ok(nodes.iter().map(describe).collect())
}

#[test]
fn kind_config_gives_the_nodes_that_kind_would_make() {
    assert_eq!(
        describe_kind_nodes("").unwrap(),
        ["kind-control-plane 0 None "]
    );

    let config = "\
name: lab
nodes:
- role: control-plane
- {role: worker, labels: {a: b}, extraMounts: \
    [{hostPath: /dev/null, containerPath: /var/run/nvidia-container-devices/0}]}
- role: worker
  kubeadmConfigPatches: [\"{kind: JoinConfiguration, nodeRegistration: \
    {name: gpu, taints: [{key: k, effect: NoSchedule}]}}\"]
- role: worker
  kubeadmConfigPatches: [\"{kind: JoinConfiguration, nodeRegistration: \
    {kubeletExtraArgs: {node-labels: a=c, register-with-taints: 'k=v:NoExecute'}}}\"]";
    let expected = [
        "lab-control-plane 0 None node-role.kubernetes.io/control-plane:NoSchedule",
        "lab-worker 1 Some(\"b\") ",
        "gpu 0 None k:NoSchedule",
        "lab-worker3 0 Some(\"c\") k=v:NoExecute",
    ];
    assert_eq!(describe_kind_nodes(config).unwrap(), expected);

    let admission_patch = "kubeadmConfigPatches: ['{kind: ClusterConfiguration, \
                           apiServer: {extraArgs: {disable-admission-plugins: Priority}}}']";
    let problems = describe_kind_nodes(admission_patch).unwrap_err();
    assert!(problems[0].contains("`disable-admission-plugins`"));
}

/// Loads `steps` beside a GPU Operator chart and a ConfigMap. Returns the problems as one text.
fn problems_with_steps(steps: &str) -> String {
    let body = format!("{CLUSTER}steps: [{steps}, {{expect: {{allocates: {{}}}}}}]");
    let chart = "{name: gpu-operator, version: v26.3.3}";
    let files = [
        ("operator/Chart.yaml", chart.as_bytes()),
        ("map.yaml", CONFIG_MAP.as_bytes()),
    ];
    load_with_files(&body, &files)
        .err()
        .unwrap_or_default()
        .concat()
}

#[test]
fn helm_and_operator_steps_say_what_is_available() {
    for (steps, expected) in [
        ("{helm: {chart: opertor}}", "that folder has operator"),
        (
            "{helm: {chart: operator, values: gone.yaml}}",
            "that folder has map.yaml",
        ),
        ("{bundle: operator}", "is not a bundle"),
        (
            "{gpuOperator: {version: latest, clusterPolicy: {}}}",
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
            "{gpuOperator: {version: v26.3.3, clusterPolicy: {kind: List, items: []}}}",
            "it is empty",
        ),
        (
            "{gpuOperator: {version: v26.3.3, clusterPolicy: {devicePlugn: {}}}}",
            "did you mean `devicePlugin`?",
        ),
        (
            "{gpuOperator: {version: v26.3.3, \
             clusterPolicy: {kind: NVIDIADriver, spec: {}}}}",
            "metadata",
        ),
        (
            "{apply: {files: map.yaml, replace: {ConfigMap: Secret, ABSENT: x}}}",
            "none of the files holds `ABSENT`",
        ),
        ("{expect: {valuesConsumed: {}}}", "nothing to check"),
    ] {
        let problems = problems_with_steps(steps);
        assert!(problems.contains(expected), "{steps} gave {problems}");
    }

    let valid_steps = "{helm: {chart: operator}}, \
                       {gpuOperator: {clusterPolicy: {operator: {use_ocp_driver_toolkit: true}}}}";
    assert_eq!(problems_with_steps(valid_steps), "");
}

#[test]
fn dumped_node_keeps_its_taints_and_capacity_but_not_its_gpu_resource() {
    let dump = "\
kind: List
items:
- {kind: Pod, metadata: {name: p}}
- kind: Node
  metadata: {name: a}
  spec: {unschedulable: true, taints: \
    [{key: node.kubernetes.io/not-ready, effect: NoExecute, timeAdded: '2026-01-01T00:00:00Z'}]}
  status: {allocatable: {cpu: 3920m, amd.com/gpu: '8', example.com/nic: '2'}}
- {kind: Node, metadata: {name: b, labels: {cloud.google.com/gke-accelerator: l4}}}
- {kind: Node, metadata: {name: c}}";
    let nodes = load_nodes_from_file("dump.txt", dump).unwrap();
    let [amd_node, gke_node, cpu_node] = nodes.as_slice() else {
        panic!("expected three nodes");
    };

    assert_eq!(amd_node.cpu.to_string(), "3920m");
    assert_eq!(
        amd_node.taints[0].to_string(),
        "node.kubernetes.io/not-ready:NoExecute"
    );
    assert!(amd_node.is_cordoned);
    let other_resources: Vec<&String> = amd_node.other_capacity.keys().collect();
    assert_eq!(other_resources, ["example.com/nic"]);
    assert_eq!(amd_node.vendor.name(), "amd");
    assert_eq!([amd_node.gpus, gke_node.gpus, cpu_node.gpus], [8, 1, 0]);

    let first_page = format!("metadata: {{continue: more}}\n{dump}");
    let problems = load_nodes_from_file("dump.txt", &first_page).unwrap_err();
    assert!(problems[0].contains("cut short"));
}

/// Loads a scenario beside the Steps file `lib/steps.yaml` and two manifests in `recipes/`.
fn load_with_shared_steps(body: &str) -> LoadResult<Vec<Case>> {
    let shared_steps = "\
apiVersion: landfall/v1
kind: Steps
vars: {most: 1}
steps:
  - {apply: {files: '${{ recipe }}'}, when: '${{ cloud }} == gke'}
  - expect: [{nodeCount: {nodes: all, max: '${{ most }}'}}, {allocates: {when: false}}]";
    let files = [
        ("lib/steps.yaml", shared_steps.as_bytes()),
        ("recipes/a.yaml", CONFIG_MAP.as_bytes()),
        ("recipes/b.yaml", CONFIG_MAP.as_bytes()),
    ];
    load_with_files(&format!("{CLUSTER}{body}"), &files)
}

#[test]
fn matrix_includes_shared_steps_and_leaves_out_disabled_ones() {
    let matrix = "matrix: {cloud: [gke, eks], recipe: {files: recipes/*.yaml}}\n";
    let steps = "steps: [{include: {file: lib/steps.yaml}}]\n";
    let variants = "variants: [{name: v, vars: {most: 2}}]";
    let cases = load_with_shared_steps(&format!("{matrix}{steps}{variants}")).unwrap();

    let step_counts: Vec<String> = cases
        .iter()
        .map(|case| format!("{} {}", case.title(), case.steps.len()))
        .collect();
    assert_eq!(
        step_counts,
        [
            "test/v,cloud=gke,recipe=a 2",
            "test/v,cloud=gke,recipe=b 2",
            "test/v,cloud=eks,recipe=a 1",
            "test/v,cloud=eks,recipe=b 1"
        ]
    );

    let Action::Expect { checks, .. } = &cases[0].steps[1].action else {
        panic!("the second step is not `expect`");
    };
    assert!(matches!(
        checks[..],
        [Check {
            rule: Rule::NodeCount { max: Some(2), .. },
            ..
        }]
    ));

    for (body, expected) in [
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
            "steps: [{expect: {allocates: {when: false}}}]".into(),
            "no check",
        ),
        (
            "steps: [{expect: {allocates: {}}, when: a == b && c == d}]".into(),
            "`when` is true, false",
        ),
    ] {
        let problems = load_with_shared_steps(&body).unwrap_err().concat();
        assert!(problems.contains(expected), "{body}");
    }
}

#[test]
fn an_operator_resource_that_its_crd_would_refuse_is_refused() {
    for (object, expected) in [
        (
            "{kind: GPUCluster, spec: {dcgm: {resources: [{}]}}}",
            "dcgm.resources must be a map",
        ),
        (
            "{kind: NVIDIADriver, metadata: {name: d}, spec: {nodeSelector: {a: true}}}",
            "put it in quotes",
        ),
    ] {
        let step = format!("{{gpuOperator: {{version: v26.7.0, clusterPolicy: {object}}}}}");
        let problems = load(&format!(
            "{CLUSTER}steps: [{step}, {{expect: {{allocates: {{}}}}}}]"
        ))
        .unwrap_err();
        assert!(
            problems.iter().any(|own| own.contains(expected)),
            "{problems:?}"
        );
    }
}
