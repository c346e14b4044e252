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
    let merge = |more: &str| project.run(&format!("merge reports/latest --leg a --shards 2 {more}"));
    project.write("reports/latest/a/1/report.json", &report(&[("mended", "passed"), ("idle", "skipped")]));
    project.write("skips", "# known\na/id*\n");
    merge("--expected-skips skips").expect(3, &["## Missing shards\n\n- `a/2: "]);
    project.write("reports/latest/a/2/report.json", &report(&[]));
    merge("").expect(1, &["## Skipped, and not expected to be\n\n- `a/idle"]);
    merge("--expected-skips skips").expect(0, &["1 passed"]);

    project.write("reports/latest/a/2/report.json", &report(&[("<b>`new`", "failed"), ("old", "failed")]));
    project.write("earlier.json", &report(&[("mended", "failed"), ("old", "failed"), ("removed", "passed")]));
    let sections = [
        "## Newly failing\n\n- `a/<b>'new'",
        "## Still failing\n\n- `a/old",
        "## Newly fixed\n\n- `a/mended`",
        "## Gone\n\n- `a/removed`",
    ];
    merge("--expected-skips skips --earlier earlier.json").expect(1, &sections);
    assert_eq!(project.outcomes(), ["passed", "skipped", "failed", "failed"]);
}

#[test]
fn the_flag_and_a_scenario_choose_the_version_of_kubernetes() {
    let project = Project::new();
    project.scenario("by-flag", "", &[APPLY, HOLDS]).run("lint --kubernetes 1.20").expect(2, &["1.29"]);
    let own = "cluster: {kubernetes: '1.34', nodes: {name: a}}";
    project.write(
        "scenarios/own.yaml",
        &format!("apiVersion: landfall/v1\nkind: Scenario\nname: own\n{own}\nsteps: [{APPLY}, {HOLDS}]"),
    );
    project.run("run --kubernetes 1.29").expect(0, &[]);
    assert_eq!(
        project.results().iter().map(|result| result["kubernetes"].clone()).collect::<Vec<_>>(),
        ["1.29", "1.34"]
    );
}
