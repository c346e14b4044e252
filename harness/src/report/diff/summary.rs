//! Reduces a diff to what a reviewer reads: a verdict, and one row for the nodes that change alike.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::diff::changes::{AmountChange, Changes};
use crate::model::judge::Finding;
use crate::model::plan::Reason;
use crate::report::causes::{self, Pools, find_causes, short_name};
use crate::report::describe::describe_causes;
use crate::run::{CaseResult, Outcome};
use crate::util::text::{abbreviated_list, counted};

/// What the change does to one cluster.
#[derive(PartialEq)]
pub struct Summary {
    pub outcome: Outcome,
    /// One line on the whole cluster.
    pub gist: String,
    pub rows: Vec<Row>,
    /// The causes of what breaks, or why there is no verdict.
    pub explanation: String,
    /// Assumptions, warnings, and what was wrong before.
    pub notes: Vec<String>,
}

#[derive(PartialEq)]
pub struct Row {
    pub pools: String,
    pub change: NodeChange,
}

/// What happens on a node. The workloads have their short names.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeChange {
    pub resources: Vec<(String, AmountChange)>,
    /// The resources that change only once the node's plugin restarts.
    pub later_resources: Vec<(String, AmountChange)>,
    pub lost: Vec<String>,
    pub restarted: Vec<String>,
    pub gained: Vec<String>,
}

/// Returns each summary with the names of the clusters that have it. The worst come first.
pub fn summarize_clusters(results: &[CaseResult]) -> Vec<(Vec<&str>, Summary)> {
    let mut clusters: Vec<(Vec<&str>, Summary)> = Vec::new();
    for result in results {
        let summary = Summary::new(result);
        match clusters.iter_mut().find(|(_, own)| *own == summary) {
            Some((names, _)) => names.push(&result.scenario),
            None => clusters.push((vec![&result.scenario], summary)),
        }
    }
    clusters.sort_by_key(|(_, summary)| {
        (
            summary.outcome != Outcome::Failed,
            summary.outcome == Outcome::Passed,
        )
    });
    clusters
}

/// Returns the verdict on all the clusters, as a sentence with no full stop.
pub fn verdict(results: &[CaseResult]) -> String {
    let count = |outcome| {
        results
            .iter()
            .filter(|result| result.outcome == outcome)
            .count()
    };
    let share = |count| {
        if results.len() == 1 {
            "the cluster".into()
        } else {
            format!("{count} of {} clusters", results.len())
        }
    };
    let is_changed = |result: &CaseResult| {
        result
            .changes
            .as_ref()
            .is_some_and(|own| !changes_by_node(own).is_empty())
    };
    let failures = results.iter().flat_map(|result| &result.failures);
    let mut findings = failures.flat_map(|failure| &failure.findings).peekable();
    let has_findings = findings.peek().is_some();
    let is_about_values =
        |own: &Finding| matches!(own.reason, Reason::DroppedValue | Reason::PrunedField);
    match (
        count(Outcome::Failed),
        count(Outcome::Error) + count(Outcome::Skipped),
    ) {
        (0, 0) if results.iter().any(is_changed) => "This change breaks nothing".into(),
        (0, 0) => "This change touches no pod and no GPU".into(),
        (0, unknown) => format!("There is no verdict on {}", share(unknown)),
        (_, 0) if has_findings && findings.all(is_about_values) => {
            "This change leaves a value with no effect".into()
        }
        (failed, _) => format!("This change breaks {}", share(failed)),
    }
}

impl Summary {
    pub fn new(result: &CaseResult) -> Self {
        let none = Changes::default();
        let changes = result.changes.as_ref().unwrap_or(&none);
        let nodes = changes_by_node(changes);
        let gist = if result.changes.is_some() {
            describe_totals(changes, &nodes)
        } else {
            "no verdict".into()
        };

        let rows = to_rows(result, changes, nodes);

        let causes = find_causes(result);
        let causes = describe_causes(causes.iter());
        let explanation = format!("{}{causes}", result.message.as_deref().unwrap_or_default());

        let earlier: Vec<_> = changes
            .earlier_findings
            .iter()
            .map(|finding| (0, finding))
            .collect();
        let earlier = causes::group(&result.nodes, &earlier).into_iter();
        let mut notes: Vec<String> = earlier
            .map(|cause| format!("already wrong: {}", cause.to_string().replace("\n  ", "; ")))
            .collect();
        notes.extend(
            result
                .warnings
                .iter()
                .map(|text| format!("warning: {text}")),
        );
        notes.extend(
            result
                .assumptions
                .iter()
                .map(|text| format!("assumed: {text}")),
        );
        Self {
            outcome: result.outcome,
            gist,
            rows,
            explanation: explanation.trim().into(),
            notes,
        }
    }
}

/// Where a Deployment's pod happens to be would split a pool into rows that say the same. Such
/// restarts get one row for their pool instead.
fn to_rows(result: &CaseResult, changes: &Changes, nodes: BTreeMap<&str, NodeChange>) -> Vec<Row> {
    let pools = Pools::new(&result.nodes);
    let ids = changes
        .workloads
        .keys()
        .filter(|id| !id.contains("/daemonset/"));
    let scheduled: BTreeSet<&str> = ids.flat_map(|id| [id, short_name(id)]).collect();

    let mut alike: BTreeMap<NodeChange, BTreeSet<&str>> = BTreeMap::new();
    let mut scattered: BTreeMap<&str, (BTreeSet<String>, BTreeSet<&str>)> = BTreeMap::new();
    for (node, mut change) in nodes {
        if let Some(pool) = pools.shared_by(node) {
            for name in change
                .restarted
                .extract_if(.., |name| scheduled.contains(name.as_str()))
            {
                let (names, nodes) = scattered.entry(pool).or_default();
                names.insert(name);
                nodes.insert(node);
            }
        }
        if change != NodeChange::default() {
            alike.entry(change).or_default().insert(node);
        }
    }

    let mut alike = Vec::from_iter(alike);
    alike.sort_by_key(|(change, nodes)| {
        (
            change.lost.is_empty(),
            change.resources.is_empty(),
            Reverse(nodes.len()),
        )
    });
    alike.extend(scattered.into_values().map(|(names, nodes)| {
        let restarted = Vec::from_iter(names);
        (
            NodeChange {
                restarted,
                ..NodeChange::default()
            },
            nodes,
        )
    }));
    let to_row = |(change, nodes)| Row {
        pools: pools.describe(&nodes),
        change,
    };
    alike.into_iter().map(to_row).collect()
}

fn changes_by_node(changes: &Changes) -> BTreeMap<&str, NodeChange> {
    let mut uses: BTreeMap<&str, usize> = BTreeMap::new();
    for id in changes.workloads.keys() {
        *uses.entry(short_name(id)).or_default() += 1;
    }

    let mut nodes: BTreeMap<&str, NodeChange> = BTreeMap::new();
    for (id, change) in &changes.workloads {
        let name = if uses[short_name(id)] == 1 {
            short_name(id)
        } else {
            id
        };
        for node in &change.restarted {
            nodes.entry(node).or_default().restarted.push(name.into());
        }
        // A pod that the scheduler has put elsewhere has restarted, and nothing is lost.
        for node in &change.lost {
            let own = nodes.entry(node).or_default();
            let names = if change.has_moved {
                &mut own.restarted
            } else {
                &mut own.lost
            };
            names.push(name.into());
        }
        for node in change.gained.iter().filter(|_| !change.has_moved) {
            nodes.entry(node).or_default().gained.push(name.into());
        }
    }
    for (node, resources) in &changes.allocatable {
        nodes.entry(node).or_default().resources = resources.clone().into_iter().collect();
    }
    for (node, resources) in &changes.on_restart {
        nodes.entry(node).or_default().later_resources = resources.clone().into_iter().collect();
    }
    nodes
}

fn describe_totals(changes: &Changes, nodes: &BTreeMap<&str, NodeChange>) -> String {
    let AmountChange { before, after } = changes.gpus;
    let mut parts = vec![match (before, after) {
        (0, 0) => "no GPU is advertised, before or after".into(),
        _ if before == after => format!("GPUs stay at {after}"),
        _ => format!("GPUs go from {before} to {after}"),
    }];
    let count = |has: fn(&NodeChange) -> &Vec<String>| {
        nodes.values().filter(|own| !has(own).is_empty()).count()
    };
    let effects = [
        (count(|own| &own.lost), "are lost"),
        (count(|own| &own.restarted), "restart"),
        (count(|own| &own.gained), "are added"),
    ];
    parts.extend(
        effects
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, verb)| format!("pods {verb} on {}", counted(*count, "node"))),
    );
    if !changes.on_restart.is_empty() {
        parts.push(format!(
            "the GPUs of {} change at the next restart",
            counted(changes.on_restart.len(), "node")
        ));
    }
    abbreviated_list(parts)
}
