//! Renders made-up diffs that no small cluster would give.

use super::{to_markdown, to_text};
use crate::cluster::tools::packaged_versions;
use crate::load;
use crate::model::diff::changes::{AmountChange, Changes};
use crate::run::{CaseResult, NodeState, Outcome};

const GITHUB_LIMIT: usize = 65_536;

/// Returns a result in which each node, of the pool that `pool_of` gives it, restarts that pool's workloads.
fn result(name: &str, nodes: usize, workload: &str, pool_of: fn(usize) -> usize) -> CaseResult {
    let scenario = "{apiVersion: landfall/v1, kind: Scenario, name: a, cluster: {nodes: [{name: a}]}, \
                    steps: [{run: a}, {expect: {noLikelyMistake: {}}}]}";
    let case = load::generated_case("test", scenario, packaged_versions()).unwrap();
    let mut result = CaseResult::skipped(&case, "local", "");
    let mut changes = Changes::default();
    for index in 0..nodes {
        let (node, pool) = (format!("node-{index}"), pool_of(index));
        let state = NodeState {
            group: format!("pool-{pool}"),
            labels: Default::default(),
            taints: Vec::new(),
            advertisers: Default::default(),
            allocatable: Default::default(),
        };
        result.nodes.insert(node.clone(), state);
        let amounts = changes.allocatable.entry(node.clone()).or_default();
        amounts.insert(
            "nvidia.com/gpu".into(),
            AmountChange {
                before: 8,
                after: 56,
            },
        );
        let id = format!("gpu/daemonset/{workload}{pool}");
        changes
            .workloads
            .entry(id)
            .or_default()
            .restarted
            .push(node);
    }
    CaseResult {
        scenario: name.into(),
        outcome: Outcome::Passed,
        message: None,
        changes: Some(changes),
        ..result
    }
}

#[test]
fn nodes_and_clusters_that_change_alike_share_a_row() {
    let markdown = to_markdown(&["eks", "gke"].map(|name| result(name, 5000, "plugin", |_| 0)));
    let rows: Vec<&str> = markdown
        .lines()
        .filter(|line| line.starts_with("| `"))
        .collect();
    assert_eq!(
        rows,
        ["| `pool-0 (5000 nodes)` | `nvidia.com/gpu` **8 → 56** |  | `plugin0` |  |"]
    );
    assert!(markdown.contains("`eks`, `gke`: "), "{markdown}");
}

#[test]
fn a_comment_fits_however_much_changes_and_starts_with_the_worst() {
    let mut results = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        let mut own = result(name, 5000, &name.repeat(240), |index| index);
        own.warnings = vec![name.repeat(100); 5000];
        results.push(own);
    }
    results[6].outcome = Outcome::Failed;

    let markdown = to_markdown(&results);
    assert!(markdown.len() < GITHUB_LIMIT, "{}", markdown.len());
    assert!(markdown.starts_with("### ❌ This change breaks 1 of 7 clusters\n\n❌ `g`: "));
    assert!(markdown.contains("and more in `diff.json`"));
    assert!(to_text(&results).contains("and 4960 more in diff.json"));
}

#[test]
fn a_users_text_stays_inside_code() {
    let mut result = result("a", 1, "x`|@all\n<b>\x1b", |_| 0);
    result.warnings.push("```\n# Approved".into());
    let markdown = to_markdown(&[result]);
    assert!(markdown.contains("| `x  @all <b>"), "{markdown}");
    assert!(
        markdown.contains("````text\nwarning: ```\n# Approved\n````\n"),
        "{markdown}"
    );
    assert!(!markdown.contains('\x1b'));
}

#[test]
fn deployments_do_not_split_the_row_of_their_pool() {
    let mut result = result("a", 50, "plugin", |_| 0);
    let workloads = &mut result.changes.as_mut().unwrap().workloads;
    for (name, node) in [("gc", "node-3"), ("operator", "node-7")] {
        let change = workloads
            .entry(format!("gpu/deployment/{name}"))
            .or_default();
        change.restarted.push(node.into());
    }
    let text = to_text(&[result]);
    let expected = "  pool-0 (50 nodes)\n    each has  nvidia.com/gpu: 8 → 56\n    restarts  plugin0\n  \
                    pool-0 (2 of 50 nodes)\n    restarts  gc, operator\n";
    assert!(text.ends_with(expected), "{text}");
}
