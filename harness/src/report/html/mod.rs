//! `report.html`: a single file that has no script and loads nothing.
//!
//! maud escapes every text, so nothing in a scenario or a log can become markup.

mod summary;

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::describe::{
    assumption_lines, describe_failures, describe_first_cause, format_seconds, outcome_label,
    summarize,
};
use super::diff;
use super::folder::Evidence;
use super::table::{Excerpt, RESOURCES_HEADING};
use crate::model::judge::Cell;
use crate::model::judge::MAX_TABLE_ROWS;
use crate::run::{CaseResult, Outcome, StepTiming};
use crate::util::text::{counted, joined, printable};

const MAX_TABLE_COLUMNS: usize = 24;
/// How many results may start expanded. Any further ones start collapsed, even if they went wrong.
const MAX_EXPANDED_RESULTS: usize = 20;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const TABLE_LEGEND: &str =
    "● has a pod, - has none and why, ✗ a finding points here. Like nodes share a column.";

/// Renders the page, with failures first. `evidence` is keyed by the index of its result.
pub fn render(results: &[CaseResult], evidence: &BTreeMap<usize, Evidence>) -> String {
    let mut sorted: Vec<(usize, &CaseResult)> = results.iter().enumerate().collect();
    sorted.sort_by_key(|(_, result)| sort_rank(result.outcome));
    let total_time = results.iter().map(|result| result.took).sum();
    let headline = summarize(results, total_time);

    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                title { "Landfall: " (headline) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    p { "Landfall" }
                    h1 { (headline) }
                }
                main {
                    (summary::render(&sorted))
                    @for (rank, (index, result)) in sorted.iter().enumerate() {
                        div id={ "result-" (index) } {
                            (render_result(result, evidence.get(index), rank < MAX_EXPANDED_RESULTS))
                        }
                    }
                }
            }
        }
    };
    printable(&page.into_string())
}

fn sort_rank(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Failed => 0,
        Outcome::Error => 1,
        Outcome::Skipped => 2,
        Outcome::Passed => 3,
    }
}

/// Renders one result as a collapsible entry.
fn render_result(result: &CaseResult, evidence: Option<&Evidence>, may_expand: bool) -> Markup {
    let label = outcome_label(result.outcome);
    let is_expanded = may_expand && matches!(result.outcome, Outcome::Failed | Outcome::Error);
    let excerpt = Excerpt::from_table(&result.placement_table, MAX_TABLE_ROWS, MAX_TABLE_COLUMNS);

    html! {
        details class=(label.to_lowercase()) open[is_expanded] {
            summary {
                b { (label) }
                span.name { (result.title()) }
                span.gist { (one_line_summary(result)) }
                time { (format_seconds(result.took)) }
            }
            @if let Some(description) = &result.description {
                p { (description) }
            }
            @if let Some(message) = &result.message {
                pre.cause { (message) }
            }
            @if let Some(log) = &result.log {
                pre { (log) }
            }
            @if result.reproduced {
                h2 { "Reproduced, as expected" }
            }
            @for failure in describe_failures(result) {
                pre.cause { (failure) }
            }
            @if result.changes.is_some() {
                pre { (diff::describe_rows(result)) }
            }
            @for assumption in assumption_lines(&result.assumptions) {
                pre { (assumption) }
            }
            @for warning in &result.warnings {
                pre { "warning: " (warning) }
            }
            @if let Some(excerpt) = &excerpt {
                (render_placement_table(excerpt))
            }
            @if let Some(first_step) = result.timeline.first() {
                (render_timeline(result, first_step.began))
            }
            (render_metadata(result, evidence))
        }
    }
}

/// Returns the line that a collapsed entry shows: the result's message, or else its first cause, or
/// else how many assumptions it rests on.
fn one_line_summary(result: &CaseResult) -> String {
    match describe_first_cause(result) {
        cause if result.reproduced => format!("reproduces {cause}"),
        cause if !cause.is_empty() => cause,
        _ if result.changes.is_some() => diff::describe_gist(result),
        _ if result.assumptions.is_empty() => String::new(),
        _ => counted(result.assumptions.len(), "assumption"),
    }
}

fn render_placement_table(excerpt: &Excerpt) -> Markup {
    html! {
        h2 { "Where things landed" }
        div.wide {
            table.picture {
                tr {
                    td {}
                    @for heading in &excerpt.headings {
                        th scope="col" { (heading) }
                    }
                }
                @for row in &excerpt.rows {
                    tr {
                        th scope="row" { (row.name) }
                        @for (cell, text) in &row.cells {
                            td class=(cell_class(cell)) { (text) }
                        }
                    }
                }
                @if !excerpt.resources.is_empty() {
                    tr { th scope="rowgroup" { (RESOURCES_HEADING) } }
                }
                @for (name, amounts) in &excerpt.resources {
                    tr {
                        th scope="row" { (name) }
                        @for amount in amounts {
                            td { (amount) }
                        }
                    }
                }
            }
        }
        @for footnote in &excerpt.footnotes {
            p.note { (footnote) }
        }
        p.note { (TABLE_LEGEND) }
    }
}

/// Returns the class in `style.css` that colours the cell.
fn cell_class(cell: &Cell) -> &'static str {
    if cell.has_finding {
        "fault"
    } else if cell.has_pod {
        "pod"
    } else {
        "away"
    }
}

/// Renders a bar for each step, after one for the `setup_time` that came before the first step.
fn render_timeline(result: &CaseResult, setup_time: Duration) -> Markup {
    let setup = StepTiming {
        step: "cluster",
        name: None,
        location: "its reset and nodes".into(),
        began: Duration::ZERO,
        took: setup_time,
    };
    let timings = iter::once(&setup).chain(&result.timeline);

    html! {
        h2 { "Timeline" }
        div.wide {
            table.timeline {
                @for timing in timings {
                    tr {
                        th scope="row" { (timing.step) }
                        td { (timing.name.as_deref().unwrap_or_default()) }
                        td { (timing.location) }
                        td { (format_seconds(timing.took)) }
                        td.track {
                            div style=(bar_style(timing, result.took)) {}
                        }
                    }
                }
            }
        }
    }
}

/// Returns the CSS that places a step's bar on a track whose full width stands for `total`.
fn bar_style(timing: &StepTiming, total: Duration) -> String {
    let left = 100.0 * timing.began.div_duration_f64(total);
    let width = 100.0 * timing.took.div_duration_f64(total);
    format!("margin-left:{left:.1}%;width:{width:.1}%")
}

/// Renders where the scenario is written, what it ran on, and links to its evidence.
fn render_metadata(result: &CaseResult, evidence: Option<&Evidence>) -> Markup {
    html! {
        dl {
            dt { "Scenario" }
            dd { (result.location) }
            @if let Some(bug) = &result.bug {
                dt { "Bug" }
                dd {
                    @if is_web_link(bug) {
                        a href=(bug) rel="noreferrer" { (bug) }
                    } @else {
                        (bug)
                    }
                }
            }
            dt { "Backend" }
            dd {
                (result.backend)
                @if let Some(version) = &result.kubernetes {
                    ", Kubernetes " (version)
                }
            }
            @if result.outcome != Outcome::Skipped {
                dt { "Simulated" }
                dd {
                    @if result.simulated.is_empty() {
                        "nothing"
                    } @else {
                        (joined(&result.simulated, ", "))
                    }
                }
            }
            @if let Some(Evidence { folder, files }) = evidence {
                dt { "Evidence" }
                dd {
                    @for file in files {
                        a href={ (folder) "/" (file) } { (file) }
                        " "
                    }
                }
            }
        }
    }
}

/// Whether `text` is safe to link to. Another scheme, such as `javascript:`, could run code.
fn is_web_link(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}
