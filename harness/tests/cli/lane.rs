//! Tests what the nightly lane relies on: merging the reports of its shards, and running on another
//! minor version of Kubernetes. `docs/nightly.md` explains lanes, legs and shards.

use serde_json::{Value, json};

use crate::project::{APPLY_AGENT, PASSING_CHECK, Project, assert_contains};

/// Writes a `report.json` with one result for each `(scenario, outcome)`, and no `shard` field.
fn write_report(project: &Project, file: &str, outcomes: &[(&str, &str)]) {
    let mut results = Vec::new();
    for (scenario, outcome) in outcomes {
        results.push(json!({
            "leg": "a",
            "scenario": scenario,
            "outcome": outcome,
            "seconds": 0.1,
            "findings": [],
        }));
    }
    let report = json!({"version": 1, "results": results});
    project.write(file, &report.to_string());
}

#[test]
fn a_merge_fails_on_a_missing_shard_or_an_unexpected_skip_and_tells_what_changed() {
    let project = Project::new();
    let merge =
        |flags: &str| project.run(&format!("merge reports/latest --leg a --shards 2 {flags}"));
    let first_shard = "reports/latest/a/1/report.json";
    let second_shard = "reports/latest/a/2/report.json";
    project.write("skips", "# known\na/id*\n");

    write_report(
        &project,
        first_shard,
        &[("mended", "passed"), ("idle", "skipped")],
    );
    merge("--expected-skips skips").assert_exit(3, &["## Missing shards\n\n- `a/2: "]);

    write_report(&project, second_shard, &[]);
    merge("").assert_exit(1, &["## Skipped, and not expected to be\n\n- `a/idle"]);
    merge("--expected-skips skips").assert_exit(0, &["1 passed"]);

    write_report(
        &project,
        second_shard,
        &[("<b>`new`", "failed"), ("old", "failed")],
    );
    let earlier_outcomes = [
        ("mended", "failed"),
        ("old", "failed"),
        ("removed", "passed"),
    ];
    write_report(&project, "earlier.json", &earlier_outcomes);
    let sections = [
        "## Newly failing\n\n- `a/<b>'new'",
        "## Still failing\n\n- `a/old",
        "## Newly fixed\n\n- `a/mended`",
        "## Gone\n\n- `a/removed`",
    ];
    merge("--expected-skips skips --earlier earlier.json").assert_exit(1, &sections);
    assert_eq!(
        project.outcomes(),
        ["passed", "skipped", "failed", "failed"]
    );
}

#[test]
#[ignore = "slow"]
fn the_flag_and_a_scenario_choose_the_version_of_kubernetes() {
    let project = Project::new();
    project.add_scenario("by-flag", "", &[APPLY_AGENT, PASSING_CHECK]);
    project
        .run("lint --kubernetes 1.20")
        .assert_exit(2, &["1.29"]);

    let pinned_scenario = format!(
        "apiVersion: landfall/v1\n\
         kind: Scenario\n\
         name: own\n\
         cluster: {{kubernetes: '1.34', nodes: {{name: a}}}}\n\
         steps: [{APPLY_AGENT}, {PASSING_CHECK}]"
    );
    project.write("scenarios/own.yaml", &pinned_scenario);
    project.run("run --kubernetes 1.29").assert_exit(0, &[]);

    let versions: Vec<Value> = project
        .results()
        .iter()
        .map(|result| result["kubernetes"].clone())
        .collect();
    assert_eq!(versions, ["1.29", "1.34"]);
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
    let run_shard = |folder: &str, flags: &str| {
        project.run(&format!(
            "check check.yaml --from dump.json --report-dir lane/{folder} {flags}"
        ))
    };
    let merge = |flags: &str| project.run(&format!("merge lane --leg a {flags}"));

    // Two shards merge only if the merge expects two.
    run_shard("a/1", "--shard 1/2").assert_exit(0, &[]);
    run_shard("a/2", "--shard 2/2").assert_exit(0, &[]);
    merge("--shards 2").assert_exit(0, &["3 passed"]);
    merge("").assert_exit(3, &["a/1: its report is shard 1 of 2, and --shards is 1"]);

    // A leg must not be a copy of another leg.
    for shard in [1, 2] {
        let report = project.read(&format!("lane/a/{shard}/report.json"));
        project.write(&format!("lane/b/{shard}/report.json"), &report);
    }
    merge("--leg b --shards 2").assert_exit(3, &["b/1: its report is a copy of the one in a/1"]);

    // Each leg must have run something.
    run_shard("b/1", "--shard 1/2 --tag none").assert_exit(4, &[]);
    run_shard("b/2", "--shard 2/2 --tag none").assert_exit(4, &[]);
    merge("--leg b --shards 2").assert_exit(4, &["## Legs that ran nothing\n\n- `b`"]);
    assert_contains(&project.read("lane/junit.xml"), "the whole leg ran nothing");

    // A report must be in the folder of its own shard.
    run_shard("a/2", "--shard 1/2").assert_exit(0, &[]);
    merge("--shards 2").assert_exit(3, &["a/2: its report is that of shard 1"]);

    // The shards of a leg must be split from the same variants, on the same version of Kubernetes.
    let mismatch = "a/2: its run had other variants, or another --kubernetes, than that of a/1";
    for (flags, code) in [("--filter size=1", 4), ("--kubernetes 1.29", 0)] {
        run_shard("a/2", &format!("--shard 2/2 {flags}")).assert_exit(code, &[]);
        merge("--shards 2").assert_exit(3, &[mismatch]);
    }
}

#[test]
fn reports_that_dont_say_their_shard_merge_unless_they_show_a_mistake() {
    let project = Project::new();
    let merge = |shards: usize| project.run(&format!("merge lane --leg a --shards {shards}"));

    write_report(&project, "lane/a/1/report.json", &[("first", "passed")]);
    write_report(&project, "lane/a/2/report.json", &[("second", "passed")]);
    merge(2).assert_exit(0, &["2 passed"]);
    merge(1).assert_exit(3, &["a/2: it has a report, and --shards is 1"]);

    write_report(&project, "lane/a/2/report.json", &[("first", "passed")]);
    merge(2).assert_exit(3, &["a/2: its report repeats 1 variant of a/1"]);
}
