//! Tests that input which multiplies is either read in bounded memory, or refused by name.

use crate::project::Project;

const CHECK: &str = "{expect: {nodeCount: {nodes: all, min: 1}}}";
const FLEET: &str = "{nodes: [{name: a}, {name: b, count: 4999, gpus: 1, labels: {x: y}}]}";

fn write_scenario(project: &Project, fields: &str, steps: &str) {
    let head = "apiVersion: landfall/v1, kind: Scenario, name: s";
    project.write(
        "s.yaml",
        &format!("{{{head}, {fields}, steps: [{steps}, {CHECK}]}}"),
    );
}

fn matrix(size: usize) -> String {
    format!("matrix: {{n: {:?}}}", Vec::from_iter(0..size))
}

#[test]
fn a_large_matrix_on_a_large_cluster_is_read_under_a_memory_cap() {
    let project = Project::new();
    let node =
        |index| format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{index}}}}}\n");
    project.write("dump.yaml", &String::from_iter((0..5000).map(node)));

    for cluster in [FLEET, "dump.yaml", "{from: dump.yaml}"] {
        write_scenario(
            &project,
            &format!("cluster: {cluster}, {}", matrix(400)),
            "{run: 'echo ${{ n }}'}",
        );
        let run = project.run_in_shell("", "ulimit -v 1000000", "list s.yaml");
        run.assert_exit(0, &["s/n=399"]);
    }
}

#[test]
fn variants_that_repeat_too_much_yaml_are_refused() {
    let project = Project::new();
    let script = format!("{{run: '{}'}}", "x".repeat(1 << 20));
    write_scenario(
        &project,
        &format!("cluster: {{nodes: {{name: a}}}}, {}", matrix(300)),
        &script,
    );
    let phrase = "more than the limit of 256 MiB of YAML over all its variants";
    project.run("lint s.yaml").assert_exit(2, &[phrase]);
}

#[test]
fn includes_count_against_the_limit_even_if_every_step_is_switched_off() {
    let project = Project::new();
    for level in 0..7 {
        let step = match level {
            6 => "{run: x, when: false},".into(),
            _ => format!("{{include: {}.yaml}},", level + 1),
        };
        let steps = format!(
            "{{apiVersion: landfall/v1, kind: Steps, steps: [{}]}}",
            step.repeat(50)
        );
        project.write(&format!("{level}.yaml"), &steps);
    }
    write_scenario(&project, "cluster: {nodes: {name: a}}", "{include: 0.yaml}");
    let phrase = "limit of 50000 steps, counting includes";
    project.run("lint s.yaml").assert_exit(2, &[phrase]);
}

#[test]
fn a_removal_makes_room_only_for_the_nodes_that_it_removes() {
    let project = Project::new();
    let replace = |nodes: &str, group: &str| {
        format!("{{node: {{nodes: {nodes}, remove: true}}}}, {{node: {{add: {group}}}}}")
    };
    let replace_all = replace(
        "{selector: 'x=y'}",
        "{name: b, count: 4999, labels: {x: y}}",
    );

    for (steps, code, phrase) in [
        (replace("a", "{name: a}"), 0, ""),
        (replace("gpu", "{name: c, count: 4999}"), 0, ""),
        (
            replace("a", "{name: c, count: 2}"),
            2,
            "limit of 5000 nodes",
        ),
        (replace("a", "{name: b-7}"), 2, "already a node called b-7"),
        ([&*replace_all; 4].join(", "), 2, "limit of 20000 nodes"),
    ] {
        write_scenario(&project, &format!("cluster: {FLEET}"), &steps);
        project.run("lint s.yaml").assert_exit(code, &[phrase]);
    }
}

#[test]
fn a_removal_by_label_does_not_lift_the_limit_on_nodes() {
    let project = Project::new();
    let steps =
        "{node: {nodes: {selector: 'x=y'}, remove: true}}, {node: {add: {name: c, count: 5000}}}";
    write_scenario(
        &project,
        "cluster: {nodes: [{name: a}, {name: b, labels: {x: y}}]}",
        steps,
    );
    project
        .run("run s.yaml")
        .assert_exit(3, &["the cluster would have 5001 nodes"]);
}
