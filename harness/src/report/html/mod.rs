//! `report.html`: one file with no script, which loads nothing. maud escapes every text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::describe::{assumptions, causes, failure, seconds, summary, verdict};
use super::folder::Evidence;
use super::table::Excerpt;
use crate::model::judge::{Cell, PlacementTable};
use crate::run::{CaseResult, Outcome};
use crate::util::text::{counted, joined, printable};

const MAX_ROWS: usize = 100;
const MAX_COLUMNS: usize = 24;
/// Past this many, those that went wrong start closed too.
const MOST_OPEN: usize = 20;

pub fn render<'a>(
    results: &[CaseResult],
    evidence: impl Fn(usize) -> Option<&'a Evidence>,
) -> String {
    let rank = |outcome| {
        [Outcome::Failed, Outcome::Error, Outcome::Skipped]
            .iter()
            .take_while(|own| **own != outcome)
            .count()
    };
    let mut ordered: Vec<(usize, &CaseResult)> = results.iter().enumerate().collect();
    ordered.sort_by_key(|(_, result)| rank(result.outcome));
    let headline = summary(results, results.iter().map(|result| result.took).sum());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Landfall: " (headline) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { p { "Landfall" } h1 { (headline) } }
                main {
                    @for (place, (index, result)) in ordered.iter().enumerate() {
                        (case(result, evidence(*index), place < MOST_OPEN))
                    }
                }
            }
        }
    };
    printable(&page.into_string())
}

fn case(result: &CaseResult, evidence: Option<&Evidence>, may_open: bool) -> Markup {
    let word = verdict(result.outcome);
    let is_open = may_open && matches!(result.outcome, Outcome::Failed | Outcome::Error);
    html! {
        details class=(word.to_lowercase()) open[is_open] {
            summary {
                b { (word) } span.name { (result.title()) } span.gist { (gist(result)) } time { (seconds(result.took)) }
            }
            @if let Some(description) = &result.description { p { (description) } }
            @if let Some(message) = &result.message { pre.cause { (message) } }
            @if let Some(log) = &result.log { pre { (log) } }
            @if result.reproduced { h2 { "Reproduced, as expected" } }
            @for own in &result.failures { pre.cause { (failure(own)) } }
            @for assumption in assumptions(&result.assumptions) { pre { (assumption) } }
            @for warning in &result.warnings { pre { "warning: " (warning) } }
            (picture(&result.placement_table))
            (timeline(result))
            (facts(result, evidence))
        }
    }
}

/// What a closed entry says of itself.
fn gist(result: &CaseResult) -> String {
    let first = result
        .failures
        .iter()
        .find_map(|own| causes(&own.findings).into_iter().next());
    let reproduces = if result.reproduced { "reproduces " } else { "" };
    let cause = first.map(|(line, finding)| format!("{reproduces}{}: {line}", finding.reason));
    let assumed =
        (!result.assumptions.is_empty()).then(|| counted(result.assumptions.len(), "assumption"));
    result
        .message
        .clone()
        .or(cause)
        .or(assumed)
        .unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default()
        .into()
}

fn picture(picture: &PlacementTable) -> Markup {
    let class = |cell: &Cell| {
        if cell.has_finding {
            "fault"
        } else if cell.has_pod {
            "pod"
        } else {
            "away"
        }
    };
    html! {
        @if let Some(Excerpt { headings, rows, footnotes }) = Excerpt::of(picture, MAX_ROWS, MAX_COLUMNS) {
            h2 { "Where things landed" }
            div.wide { table.picture {
                tr { td {} @for heading in &headings { th scope="col" { (heading) } } }
                @for (name, cells) in &rows {
                    tr { th scope="row" { (name) } @for (cell, words) in cells { td class=(class(cell)) { (words) } } }
                }
            } }
            @for footnote in &footnotes { p.note { (footnote) } }
            p.note { "● has a pod, - has none and why, ✗ a finding points here. Like nodes share a column." }
        }
    }
}

fn timeline(result: &CaseResult) -> Markup {
    let share =
        |part: std::time::Duration| format!("{:.1}%", 100.0 * part.div_duration_f64(result.took));
    let cluster = result.timeline.first().map(|first| {
        (
            "cluster",
            "its reset and nodes",
            Default::default(),
            first.began,
        )
    });
    let steps = result
        .timeline
        .iter()
        .map(|lap| (lap.step, lap.location.as_str(), lap.began, lap.took));
    html! {
        @if cluster.is_some() {
            h2 { "Timeline" }
            div.wide { table.timeline {
                @for (step, location, began, took) in cluster.into_iter().chain(steps) {
                    tr {
                        th scope="row" { (step) } td { (location) } td { (seconds(took)) }
                        td.track { div style={ "margin-left:" (share(began)) ";width:" (share(took)) } {} }
                    }
                }
            } }
        }
    }
}

fn facts(result: &CaseResult, evidence: Option<&Evidence>) -> Markup {
    let is_a_link = |text: &str| text.starts_with("https://") || text.starts_with("http://");
    html! {
        dl {
            dt { "Scenario" } dd { (result.location) }
            @if let Some(bug) = &result.bug {
                dt { "Bug" } dd { @if is_a_link(bug) { a href=(bug) rel="noreferrer" { (bug) } } @else { (bug) } }
            }
            dt { "Backend" } dd { (result.backend) @if let Some(minor) = &result.kubernetes { ", Kubernetes " (minor) } }
            @if result.outcome != Outcome::Skipped {
                dt { "Simulated" }
                dd { @if result.simulated.is_empty() { "nothing" } @else { (joined(&result.simulated, ", ")) } }
            }
            @if let Some(Evidence { folder, files }) = evidence {
                dt { "Evidence" } dd { @for file in files { a href={ (folder) "/" (file) } { (file) } " " } }
            }
        }
    }
}
