//! Explains results in plain text.
//!
//! The terminal, the reports and `cargo test` all take their wording from here, so that a failure
//! reads the same everywhere.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::time::Duration;

use super::table;
use crate::model::judge::{Failure, Finding};
use crate::run::{CaseResult, Outcome};
use crate::util::text::{abbreviated_list, joined, printable};

/// How many causes of one failure are shown before the rest are only counted.
const MAX_CAUSES: usize = 20;

/// Describes everything that went wrong in a result, or why the case did not run.
pub fn describe(result: &CaseResult) -> String {
    let mut paragraphs = Vec::from_iter(result.message.clone());
    paragraphs.extend(result.failures.iter().map(describe_failure));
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
    for failure in &result.failures {
        let causes = describe_findings(&failure.findings);
        paragraphs.push(causes.trim_start().to_owned());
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

/// Describes a failed check or step: where it is written, its causes, and its remediation.
pub(super) fn describe_failure(failure: &Failure) -> String {
    let mut text = format!("{}  {}", failure.location, failure.title);
    if let Some(name) = &failure.name {
        text += &format!("  ({name})");
    }
    text += &describe_findings(&failure.findings);
    if let Some(remediation) = &failure.remediation {
        text += &format!("\nRemediation: {}", remediation.trim_end());
    }
    text
}

/// Lists each cause with its fix. Every line, even the first, has a line break before it.
pub(super) fn describe_findings(findings: &[Finding]) -> String {
    let causes = group_by_cause(findings);
    let shown = &causes[..causes.len().min(MAX_CAUSES)];

    let mut text = String::new();
    for (index, cause) in shown.iter().enumerate() {
        text += &format!("\n{cause}");
        // A fix that consecutive causes share is shown once, after the last of them.
        let next_fix = shown.get(index + 1).and_then(Cause::fix);
        if let Some(fix) = cause.fix()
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

/// A group of findings that say the same thing about different nodes. It is displayed as
/// `Reason: message`.
pub struct Cause<'a> {
    /// The first finding of the group, which supplies the reason and the fix.
    pub finding: &'a Finding,
    /// The findings' message, with the nodes of the entire group in it.
    pub message: String,
}

impl<'a> Cause<'a> {
    fn new(finding: &'a Finding, mut nodes: Vec<&str>) -> Self {
        let mut seen = HashSet::new();
        nodes.retain(|node| seen.insert(*node));

        let message = if nodes.is_empty() {
            finding.message_for(None)
        } else {
            finding.message_for(Some(abbreviated_list(nodes).as_str()))
        };
        Self { finding, message }
    }

    /// The suggested fix, if there is one.
    pub fn fix(&self) -> Option<&str> {
        self.finding.fix.as_deref()
    }
}

impl Display for Cause<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.finding.reason, self.message)
    }
}

/// Groups the findings whose messages differ only in the node, in the order of first appearance.
pub fn group_by_cause(findings: &[Finding]) -> Vec<Cause<'_>> {
    let mut groups: Vec<(&Finding, Vec<&str>)> = Vec::new();
    let mut group_indices = HashMap::new();
    for finding in findings {
        let key = (&finding.workload, finding.prefix, &finding.cause);
        let index = *group_indices.entry(key).or_insert(groups.len());
        if index == groups.len() {
            groups.push((finding, Vec::new()));
        }
        if let Some(node) = &finding.node {
            let (_, nodes) = &mut groups[index];
            nodes.push(node.as_str());
        }
    }

    groups
        .into_iter()
        .map(|(finding, nodes)| Cause::new(finding, nodes))
        .collect()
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
