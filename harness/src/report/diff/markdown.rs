//! A diff as a comment on a pull request.
//!
//! Every text from the user's files is inside code, where it can't become markup or mention anybody.

use super::summary::{Row, Summary, summarize_clusters, verdict};
use crate::run::{CaseResult, Outcome};
use crate::util::text::{joined, printable};

/// GitHub allows a comment 65,536 characters. The rest is for whoever posts it.
const MAX_BYTES: usize = 60_000;
const MAX_ROWS: usize = 20;
const MAX_NAMES: usize = 12;
const MAX_NAME_BYTES: usize = 400;
const MAX_BLOCK_BYTES: usize = 6000;
const OMISSION: &str = "… and more in `diff.json`.";

pub fn render(results: &[CaseResult]) -> String {
    let clusters = summarize_clusters(results);
    let worst = clusters
        .first()
        .map_or(Outcome::Error, |(_, summary)| summary.outcome);
    let mut text = format!("### {} {}\n", symbol(worst), verdict(results));

    for (names, summary) in &clusters {
        let mut sections = (0..=MAX_ROWS)
            .rev()
            .map(|rows| describe_cluster(names, summary, rows, clusters.len() > 1));
        match sections.find(|section| text.len() + section.len() < MAX_BYTES) {
            Some(section) => text += &section,
            None => return format!("{text}\n{OMISSION}\n"),
        }
    }
    text + "\n<sub>Landfall, on a real control plane with simulated GPU nodes</sub>\n"
}

fn symbol(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "✅",
        Outcome::Failed => "❌",
        Outcome::Error | Outcome::Skipped => "⚠️",
    }
}

fn describe_cluster(
    names: &[&str],
    summary: &Summary,
    max_rows: usize,
    has_symbol: bool,
) -> String {
    let mark = if has_symbol {
        format!("{} ", symbol(summary.outcome))
    } else {
        String::new()
    };
    let mut text = format!("\n{mark}{}: {}.\n", code_list(names), summary.gist);
    if !summary.rows.is_empty() {
        text += "\n| Pool | Each node has | Loses | Restarts | Gains |\n|---|---|---|---|---|\n";
        text.extend(summary.rows.iter().take(max_rows).map(describe_row));
    }
    if summary.rows.len() > max_rows {
        text += &format!("\n{OMISSION}\n");
    }
    if !summary.explanation.is_empty() {
        text += &format!("\n{}", code_block(&summary.explanation));
    }
    if !summary.notes.is_empty() {
        let notes = code_block(&summary.notes.join("\n"));
        text += &format!(
            "\n<details><summary>Assumptions and warnings ({})</summary>\n\n{notes}\n</details>\n",
            summary.notes.len()
        );
    }
    text
}

fn describe_row(Row { pools, change }: &Row) -> String {
    let now = change.resources.iter().map(|own| (own, ""));
    let later = change
        .later_resources
        .iter()
        .map(|own| (own, " once its plugin restarts"));
    let resources = now
        .chain(later)
        .take(MAX_NAMES)
        .map(|((name, amount), when)| {
            format!(
                "{} **{} → {}**{when}",
                code(name),
                amount.before,
                amount.after
            )
        });
    let [lost, restarted, gained] =
        [&change.lost, &change.restarted, &change.gained].map(|names| code_list(names));
    format!(
        "| {} | {} | {lost} | {restarted} | {gained} |\n",
        code(pools),
        joined(resources, "<br>")
    )
}

fn code_list(names: &[impl AsRef<str>]) -> String {
    let shown = joined(
        names.iter().take(MAX_NAMES).map(|name| code(name.as_ref())),
        ", ",
    );
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Returns inline code that also stays inside a table's cell.
fn code(text: &str) -> String {
    format!(
        "`{}`",
        shortened(text, MAX_NAME_BYTES).replace(['`', '|', '\n'], " ")
    )
}

fn code_block(text: &str) -> String {
    let text = shortened(text, MAX_BLOCK_BYTES);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}\n")
}

fn shortened(text: &str, max_bytes: usize) -> String {
    let text = printable(text);
    if text.len() <= max_bytes {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
    }
}
