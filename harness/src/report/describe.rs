//! Explains results in plain text.
//!
//! The terminal, the reports and `cargo test` all take their wording from here, so that a failure
//! reads the same everywhere.

use std::time::Duration;

use super::causes::{Cause, find_causes};
use super::table;
use crate::model::judge::Failure;
use crate::run::{CaseResult, Outcome};
use crate::util::text::{joined, printable};

/// How many causes of one failure are shown before the rest are only counted.
const MAX_CAUSES: usize = 20;

/// Describes everything that went wrong in a result, or why the case did not run.
pub fn describe(result: &CaseResult) -> String {
    let mut paragraphs = Vec::from_iter(result.message.clone());
    paragraphs.extend(describe_failures(result));
    paragraphs.extend(quote_log(result));
    if result.failures.iter().any(Failure::is_about_placement)
        && let Some(table) = table::render(&result.placement_table)
    {
        paragraphs.push(table);
    }
    printable(&paragraphs.join("\n\n"))
}

/// Like [`describe`], but leaves out the checks that found the causes, and always shows the
/// placement table.
pub fn describe_overview(result: &CaseResult) -> String {
    let mut paragraphs = Vec::from_iter(result.message.clone());
    for causes in find_causes(result).chunk_by(|one, next| one.failure == next.failure) {
        paragraphs.push(describe_causes(causes.iter()).trim_start().to_owned());
    }
    paragraphs.extend(quote_log(result));
    if let Some(table) = table::render(&result.placement_table) {
        paragraphs.push(table);
    }
    printable(&paragraphs.join("\n\n"))
}

fn quote_log(result: &CaseResult) -> Option<String> {
    Some(indented(result.log.as_ref()?.trim_end(), "| "))
}

/// Describes each failed check or step: where it is written, its causes, and its remediation.
pub(super) fn describe_failures(result: &CaseResult) -> Vec<String> {
    let causes = find_causes(result);
    let describe = |(index, failure): (usize, &Failure)| {
        let mut text = format!("{}  {}", failure.location, failure.title);
        if let Some(name) = &failure.name {
            text += &format!("  ({name})");
        }
        match describe_causes(causes.iter().filter(|cause| cause.failure == index)) {
            own if own.is_empty() => text += "\nIts cause is named above.",
            own => text += &own,
        }
        if let Some(remediation) = &failure.remediation {
            text += &format!("\nRemediation: {}", remediation.trim_end());
        }
        text
    };
    result.failures.iter().enumerate().map(describe).collect()
}

/// Returns the first line of why a result has no verdict, or else of its first cause.
pub fn describe_first_cause(result: &CaseResult) -> String {
    let text = result
        .message
        .clone()
        .or_else(|| Some(find_causes(result).first()?.to_string()));
    text.unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default()
        .into()
}

/// Lists each cause with its fix. Every line, even the first, has a line break before it.
pub(super) fn describe_causes<'a>(causes: impl Iterator<Item = &'a Cause>) -> String {
    let causes: Vec<&Cause> = causes.collect();
    let shown = &causes[..causes.len().min(MAX_CAUSES)];

    let mut text = String::new();
    for (index, cause) in shown.iter().enumerate() {
        text += &format!("\n{cause}");
        // A fix that consecutive causes share is shown once, after the last of them.
        let next_fix = shown.get(index + 1).and_then(|next| next.fix.as_ref());
        if let Some(fix) = &cause.fix
            && next_fix != Some(fix)
        {
            text += &format!("\n{}", indented(fix, "  "));
        }
    }
    if causes.len() > MAX_CAUSES {
        let omitted = causes.len() - MAX_CAUSES;
        text += &format!("\n… and {omitted} more in report.json");
    }
    text
}

/// Formats each assumption as a line that starts with `assumed:`.
pub fn assumption_lines(assumptions: &[String]) -> impl Iterator<Item = String> {
    assumptions
        .iter()
        .map(|assumption| printable(&format!("assumed: {assumption}")))
}

/// Sums up a run, as in `3 passed, 1 failed in 4.20s`.
pub fn summarize(results: &[CaseResult], took: Duration) -> String {
    let labels = [
        (Outcome::Passed, "passed"),
        (Outcome::Failed, "failed"),
        (Outcome::Error, "with no verdict"),
        (Outcome::Skipped, "skipped"),
    ];
    let mut counts = Vec::new();
    for (outcome, label) in labels {
        let count = results
            .iter()
            .filter(|result| result.outcome == outcome)
            .count();
        if count > 0 {
            counts.push(format!("{count} {label}"));
        }
    }

    let took = format_seconds(took);
    if counts.is_empty() {
        format!("Nothing ran in {took}")
    } else {
        format!("{} in {took}", counts.join(", "))
    }
}

/// Puts `margin` before each line of `text`, and removes trailing whitespace from the lines.
pub fn indented(text: &str, margin: &str) -> String {
    let lines = text
        .lines()
        .map(|line| format!("{margin}{line}").trim_end().to_owned());
    joined(lines, "\n")
}

pub(super) fn format_seconds(duration: Duration) -> String {
    format!("{:.2}s", duration.as_secs_f64())
}

pub(super) fn outcome_label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "PASS",
        Outcome::Failed => "FAIL",
        Outcome::Error => "ERROR",
        Outcome::Skipped => "SKIP",
    }
}
