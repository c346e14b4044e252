//! The words in which a result is explained, alike in the terminal, in JUnit and under `cargo test`.

use std::fmt::Write;
use std::time::Duration;

use super::table;
use crate::model::judge::{Failure, Finding};
use crate::run::{CaseResult, Outcome};
use crate::util::text::{abbreviated_list, joined, printable};

/// Past this many lines for one check, the rest are only counted.
const MAX_CAUSES: usize = 20;

/// Everything that went wrong, or why nothing ran, as plain text.
pub fn describe(result: &CaseResult) -> String {
    let mut parts: Vec<String> = result.message.iter().cloned().collect();
    parts.extend(result.log.iter().map(|log| indented(log.trim_end(), "| ")));
    parts.extend(result.failures.iter().map(failure));
    parts.extend(
        result
            .failures
            .iter()
            .any(Failure::is_about_placement)
            .then(|| table::render(&result.placement_table))
            .flatten(),
    );
    printable(&parts.join("\n\n"))
}

/// The causes with no word of the checks that found them, and where everything landed.
pub fn overview(result: &CaseResult) -> String {
    let causes = result
        .failures
        .iter()
        .map(|own| explained(&own.findings).trim_start().to_owned());
    let logs = result.log.iter().map(|log| indented(log.trim_end(), "| "));
    let parts: Vec<String> = result
        .message
        .iter()
        .cloned()
        .chain(logs)
        .chain(causes)
        .chain(table::render(&result.placement_table))
        .collect();
    printable(&parts.join("\n\n"))
}

/// One line for each assumption.
pub fn assumptions(assumptions: &[String]) -> impl Iterator<Item = String> {
    assumptions
        .iter()
        .map(|assumption| printable(&format!("assumed: {assumption}")))
}

/// One line for each cause, naming all the nodes that it holds on.
pub fn causes(findings: &[Finding]) -> Vec<(String, &Finding)> {
    let mut groups: Vec<(&Finding, Vec<&str>)> = vec![];
    let mut places = std::collections::HashMap::new();
    for finding in findings {
        let place = *places
            .entry((&finding.workload, finding.prefix, &finding.cause))
            .or_insert_with(|| {
                groups.push((finding, vec![]));
                groups.len() - 1
            });
        groups[place].1.extend(finding.node.as_deref());
    }
    let line = |(first, mut nodes): (&Finding, Vec<&str>)| {
        let mut seen = std::collections::HashSet::new();
        nodes.retain(|node| seen.insert(*node));
        first.message_for(
            (!nodes.is_empty())
                .then(|| abbreviated_list(nodes))
                .as_deref(),
        )
    };
    groups
        .into_iter()
        .map(|group| (group.0, line(group)))
        .map(|(first, line)| (line, first))
        .collect()
}

pub(super) fn failure(failure: &Failure) -> String {
    let mut text = format!("{}  {}", failure.location, failure.title);
    if let Some(name) = &failure.name {
        let _ = write!(text, "  ({name})");
    }
    text += &explained(&failure.findings);
    if let Some(remediation) = &failure.remediation {
        let _ = write!(text, "\nRemediation: {}", remediation.trim_end());
    }
    text
}

/// Each cause and its fix, on lines that each begin with a line break.
pub(super) fn explained(findings: &[Finding]) -> String {
    let (mut text, causes) = (String::new(), causes(findings));
    for (index, (line, finding)) in causes.iter().enumerate().take(MAX_CAUSES) {
        let _ = write!(text, "\n{}: {line}", finding.reason);
        // A fix that the next cause shares is said once, after both.
        let next = causes
            .get(index + 1)
            .filter(|_| index + 1 < MAX_CAUSES)
            .and_then(|(_, next)| next.fix.as_ref());
        if let Some(fix) = finding.fix.as_ref().filter(|fix| next != Some(fix)) {
            let _ = write!(text, "\n{}", indented(fix, "  "));
        }
    }
    if causes.len() > MAX_CAUSES {
        let _ = write!(
            text,
            "\n… and {} more in report.json",
            causes.len() - MAX_CAUSES
        );
    }
    text
}

pub fn indented(text: &str, margin: &str) -> String {
    joined(
        text.lines()
            .map(|line| format!("{margin}{line}").trim_end().to_owned()),
        "\n",
    )
}

/// `3 passed, 1 failed in 4.20s`.
pub fn summary(results: &[CaseResult], took: Duration) -> String {
    let words = [
        (Outcome::Passed, "passed"),
        (Outcome::Failed, "failed"),
        (Outcome::Error, "with no verdict"),
        (Outcome::Skipped, "skipped"),
    ];
    let counts = words.iter().map(|(outcome, word)| {
        (
            results
                .iter()
                .filter(|result| result.outcome == *outcome)
                .count(),
            word,
        )
    });
    let counts = joined(
        counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}")),
        ", ",
    );
    format!(
        "{} in {}",
        if counts.is_empty() {
            "Nothing ran"
        } else {
            &counts
        },
        seconds(took)
    )
}

pub(super) fn seconds(duration: Duration) -> String {
    format!("{:.2}s", duration.as_secs_f64())
}

pub(super) fn verdict(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "PASS",
        Outcome::Failed => "FAIL",
        Outcome::Error => "ERROR",
        Outcome::Skipped => "SKIP",
    }
}
