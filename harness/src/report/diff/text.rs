//! A diff for a terminal.

use super::summary::{Row, Summary, summarize_clusters, verdict};
use crate::report::describe::indented;
use crate::report::terminal::styled_outcome;
use crate::run::CaseResult;
use crate::util::text::{joined, printable};

const MAX_ROWS: usize = 40;
const MAX_NAMES: usize = 20;

pub fn render(results: &[CaseResult]) -> String {
    let mut text = format!("{}.\n", verdict(results));
    for (names, summary) in summarize_clusters(results) {
        let paragraphs = [
            list_rows(&summary.rows),
            summary.explanation,
            summary.notes.join("\n"),
        ];
        let body = joined(paragraphs.iter().filter(|own| !own.is_empty()), "\n\n");

        let heading = printable(&format!("{}: {}", names.join(", "), summary.gist));
        text += &format!("\n{} {heading}\n", styled_outcome(summary.outcome));
        if !body.is_empty() {
            text += &format!("{}\n", indented(&printable(&body), "  "));
        }
    }
    text
}

/// Says in one line what changes on a result's cluster.
pub fn describe_gist(result: &CaseResult) -> String {
    Summary::new(result).gist
}

/// Says what changes on each pool of a result's cluster.
pub fn describe_rows(result: &CaseResult) -> String {
    let summary = Summary::new(result);
    format!("{}\n{}", summary.gist, list_rows(&summary.rows))
}

fn list_rows(rows: &[Row]) -> String {
    let mut lines: Vec<String> = rows.iter().take(MAX_ROWS).map(describe_row).collect();
    if rows.len() > MAX_ROWS {
        lines.push(format!("… and {} more in diff.json", rows.len() - MAX_ROWS));
    }
    lines.join("\n")
}

fn describe_row(Row { pools, change }: &Row) -> String {
    let mut text = pools.clone();
    for (name, amount) in &change.resources {
        text += &format!("\n  each has  {name}: {} → {}", amount.before, amount.after);
    }
    for (name, amount) in &change.later_resources {
        text += &format!(
            "\n  each has  {name}: {} → {}, once its plugin restarts",
            amount.before, amount.after
        );
    }
    for (label, names) in [
        ("loses", &change.lost),
        ("restarts", &change.restarted),
        ("gains", &change.gained),
    ] {
        if !names.is_empty() {
            text += &format!(
                "\n  {label:8}  {}",
                joined(names.iter().take(MAX_NAMES), ", ")
            );
        }
        if names.len() > MAX_NAMES {
            text += &format!(" and {} more", names.len() - MAX_NAMES);
        }
    }
    text
}
