//! Merging a lane's shards, and running on another minor version of Kubernetes.

use serde_json::{Value, json};

use crate::project::*;

fn report(outcomes: &[(&str, &str)]) -> String {
    let result = |(scenario, outcome): &(&str, &str)| json!({"leg": "a", "scenario": scenario, "outcome": outcome, "seconds": 0.1, "findings": []});
    json!({"version": 1, "results": outcomes.iter().map(result).collect::<Value>()}).to_string()
}

#[test]
fn a_merge_fails_on_a_missing_shard_or_an_unexpected_skip_and_tells_what_changed() {
    let project = Project::new();
    let merge =
        |more: &str| project.run(&format!("merge reports/latest --leg a --shards 2 {more}"));
    project.write(
        "reports/latest/a/1/report.json",
        &report(&[("mended", "passed"), ("idle", "skipped")]),
    );
    project.write("skips", "# known\na/id*\n");
    merge("--expected-skips skips").expect(3, &["## Missing shards\n\n- `a/2: "]);
    project.write("reports/latest/a/2/report.json", &report(&[]));
    merge("").expect(1, &["## Skipped, and not expected to be\n\n- `a/idle"]);
    merge("--expected-skips skips").expect(0, &["1 passed"]);

    project.write(
        "reports/latest/a/2/report.json",
        &report(&[("<b>`new`", "failed"), ("old", "failed")]),
    );
    project.write(
        "earlier.json",
        &report(&[
            ("mended", "failed"),
            ("old", "failed"),
            ("removed", "passed"),
        ]),
    );
    let sections = [
        "## Newly failing\n\n- `a/<b>'new'",
        "## Still failing\n\n- `a/old",
        "## Newly fixed\n\n- `a/mended`",
        "## Gone\n\n- `a/removed`",
    ];
    merge("--expected-skips skips --earlier earlier.json").expect(1, &sections);
    assert_eq!(
        project.outcomes(),
        ["passed", "skipped", "failed", "failed"]
    );
}

#[test]
fn the_flag_and_a_scenario_choose_the_version_of_kubernetes() {
    let project = Project::new();
    project
        .scenario("by-flag", "", &[APPLY, HOLDS])
        .run("lint --kubernetes 1.20")
        .expect(2, &["1.29"]);
    let own = "cluster: {kubernetes: '1.34', nodes: {name: a}}";
    project.write(
        "scenarios/own.yaml",
        &format!(
            "apiVersion: landfall/v1\nkind: Scenario\nname: own\n{own}\nsteps: [{APPLY}, {HOLDS}]"
        ),
    );
    project.run("run --kubernetes 1.29").expect(0, &[]);
    assert_eq!(
        project
            .results()
            .iter()
            .map(|result| result["kubernetes"].clone())
            .collect::<Vec<_>>(),
        ["1.29", "1.34"]
    );
}

#[test]
fn a_merge_knows_which_shard_each_report_is() {
    let project = Project::new();
    project.write(
        "dump.json",
        r#"{"kind": "Node", "metadata": {"name": "a"}}"#,
    );
    let check = "{apiVersion: landfall/v1, kind: Scenario, name: c, matrix: {size: [1, 2, 3]},
                  steps: [{expect: {nodeCount: {nodes: all, min: 1}}}]}";
    project.write("check.yaml", check);
    let shard = |folder: &str, flags: &str, code| {
        project
            .run(&format!(
                "check check.yaml --from dump.json --report-dir lane/{folder} {flags}"
            ))
            .expect(code, &[]);
    };
    let merge = |flags: &str| project.run(&format!("merge lane --leg a {flags}"));
    shard("a/1", "--shard 1/2", 0);
    shard("a/2", "--shard 2/2", 0);
    merge("--shards 2").expect(0, &["3 passed"]);
    merge("").expect(3, &["a/1: its report is shard 1 of 2, and --shards is 1"]);

    for number in [1, 2] {
        project.write(
            &format!("lane/b/{number}/report.json"),
            &project.read(&format!("lane/a/{number}/report.json")),
        );
    }
    merge("--leg b --shards 2").expect(3, &["b/1: its report is a copy of the one in a/1"]);
    shard("b/1", "--shard 1/2 --tag none", 4);
    shard("b/2", "--shard 2/2 --tag none", 4);
    merge("--leg b --shards 2").expect(4, &["## Legs that ran nothing\n\n- `b`"]);
    assert!(
        project
            .read("lane/junit.xml")
            .contains("the whole leg ran nothing")
    );

    shard("a/2", "--shard 1/2", 0);
    merge("--shards 2").expect(3, &["a/2: its report is that of shard 1"]);
    for (flags, code) in [("--filter size=1", 4), ("--kubernetes 1.29", 0)] {
        shard("a/2", &format!("--shard 2/2 {flags}"), code);
        merge("--shards 2").expect(
            3,
            &["a/2: its run had other variants, or another --kubernetes, than that of a/1"],
        );
    }
}

#[test]
fn reports_that_dont_say_their_shard_merge_unless_they_show_a_mistake() {
    let project = Project::new();
    let merge = |shards: usize| project.run(&format!("merge lane --leg a --shards {shards}"));
    project.write("lane/a/1/report.json", &report(&[("first", "passed")]));
    project.write("lane/a/2/report.json", &report(&[("second", "passed")]));
    merge(2).expect(0, &["2 passed"]);
    merge(1).expect(3, &["a/2: it has a report, and --shards is 1"]);
    project.write("lane/a/2/report.json", &report(&[("first", "passed")]));
    merge(2).expect(3, &["a/2: its report repeats 1 variant of a/1"]);
}
