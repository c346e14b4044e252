//! Annotations on the failing line, under GitHub Actions.

use std::io::Write;
use std::path::Path;

use super::describe::explained;
use crate::run::{CaseResult, Outcome};
use crate::util::text::{joined, printable};
use crate::util::yaml::Problem;

fn is_running() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Keeps the runner from taking a user's text for one of its commands.
pub fn defused(text: String) -> String {
    if !is_running() {
        return text;
    }
    let line = |line: &str| {
        if line.trim_start().starts_with("::") {
            line.replacen("::", r"\::", 1)
        } else {
            line.into()
        }
    };
    joined(text.split('\n').map(line), "\n").replace("##[", r"##\[")
}

pub fn annotate_result(result: &CaseResult) {
    if !is_running() || !matches!(result.outcome, Outcome::Failed | Outcome::Error) {
        return;
    }
    if let Some(message) = &result.message {
        let last_step = result.timeline.last().map(|lap| &lap.location);
        annotate(
            Some(last_step.unwrap_or(&result.location)),
            &result.title(),
            message,
        );
    }
    for failure in &result.failures {
        let title = format!("{}: {}", result.title(), failure.title);
        annotate(
            Some(&failure.location),
            &title,
            explained(&failure.findings).trim_start(),
        );
    }
}

pub fn annotate_problem(problem: &Problem) {
    if is_running() {
        annotate(
            problem.span.as_ref().map(|span| span.location()).as_deref(),
            "Bad input",
            &problem.message,
        );
    }
}

fn annotate(location: Option<&str>, title: &str, message: &str) {
    let data = |text: &str| printable(text).replace('%', "%25").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let place = location.and_then(|location| location.rsplit_once(':'));
    let place = place.map(|(file, line)| {
        format!(
            "file={},line={},",
            property(&in_checkout(file)),
            property(line)
        )
    });
    let written = writeln!(
        std::io::stdout(),
        // libtest may have begun a line, and a command must start one.
        "\n::error {}title={}::{}",
        place.unwrap_or_default(),
        property(title),
        data(message)
    );
    super::terminal::record_write_result(written);
}

/// GitHub knows a file by its path from the root of the checkout, whatever the current folder is.
fn in_checkout(file: &str) -> String {
    let root =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|root| Path::new(&root).canonicalize().ok());
    let inside = root.zip(Path::new(file).canonicalize().ok());
    inside
        .and_then(|(root, path)| Some(path.strip_prefix(root).ok()?.display().to_string()))
        .unwrap_or(file.into())
}
