//! Support for GitHub Actions: annotations on the line of a scenario that failed or is invalid.
//!
//! Outside GitHub Actions, nothing here prints or changes anything.

use std::env;
use std::io::{self, Write};
use std::path::Path;

use super::causes::{Cause, find_causes};
use super::describe::describe_causes;
use super::terminal::record_write_result;
use crate::run::{CaseResult, Outcome};
use crate::util::text::{joined, printable};
use crate::util::yaml::Problem;

fn is_github_actions() -> bool {
    env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Keeps the Actions runner from taking a user's text for a workflow command. A command is a line
/// that starts with `::`, or `##[` anywhere in a line.
pub fn escape_commands(text: String) -> String {
    if !is_github_actions() {
        return text;
    }
    let lines = text.split('\n').map(escape_leading_colons);
    joined(lines, "\n").replace("##[", r"##\[")
}

fn escape_leading_colons(line: &str) -> String {
    if line.trim_start().starts_with("::") {
        line.replacen("::", r"\::", 1)
    } else {
        line.into()
    }
}

/// Annotates each cause of a result that failed or has no verdict: on the Helm value that decides
/// it, or else on its check. An error is shown on the last step that began, or else on the scenario.
pub fn annotate_result(result: &CaseResult, output: &mut dyn Write) {
    if !is_github_actions() || !matches!(result.outcome, Outcome::Failed | Outcome::Error) {
        return;
    }

    if let Some(message) = &result.message {
        let location = match result.timeline.last() {
            Some(last_step) => last_step.location.as_str(),
            None => result.location.as_str(),
        };
        annotate(output, Some(location), &result.title(), message);
    }
    let causes = find_causes(result);
    let is_in_file = |location: &&String| location.contains(':');
    let place_of = |cause: &'_ Cause| {
        cause
            .location
            .as_ref()
            .filter(is_in_file)
            .unwrap_or(&result.failures[cause.failure].location)
            .clone()
    };
    for alike in
        causes.chunk_by(|one, next| one.failure == next.failure && place_of(one) == place_of(next))
    {
        let title = format!(
            "{}: {}",
            result.title(),
            result.failures[alike[0].failure].title
        );
        annotate(
            output,
            Some(&place_of(&alike[0])),
            &title,
            describe_causes(alike.iter()).trim_start(),
        );
    }
}

/// Annotates a problem in the user's input.
pub fn annotate_problem(problem: &Problem) {
    if !is_github_actions() {
        return;
    }
    let location = problem.span.as_ref().map(|span| span.location());
    annotate(
        &mut io::stdout(),
        location.as_deref(),
        "Bad input",
        &problem.message,
    );
}

/// Prints an `::error` workflow command. `location` has the form `file:line`.
fn annotate(output: &mut dyn Write, location: Option<&str>, title: &str, message: &str) {
    let mut properties = String::new();
    if let Some(location) = location
        && let Some((file, line)) = location.rsplit_once(':')
        && line.parse::<usize>().is_ok()
    {
        let file = path_in_checkout(file).unwrap_or_else(|| file.into());
        properties += &format!("file={},", escape_property(&file));
        properties += &format!("line={},", escape_property(line));
    }
    properties += &format!("title={}", escape_property(title));
    let message = escape_data(message);

    // `print_stdout` would escape the command. The line break comes first because a command must
    // start a line, and libtest may have begun one.
    record_write_result(writeln!(output, "\n::error {properties}::{message}"));
}

/// Escapes the message of a workflow command.
fn escape_data(text: &str) -> String {
    printable(text).replace('%', "%25").replace('\n', "%0A")
}

/// Escapes the value of a workflow command's property.
fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}

/// Returns the path of `file` from the root of the checkout, if it is inside it. GitHub knows a
/// file by that path, whatever the current folder is.
fn path_in_checkout(file: &str) -> Option<String> {
    let workspace = env::var_os("GITHUB_WORKSPACE")?;
    let root = Path::new(&workspace).canonicalize().ok()?;
    let path = Path::new(file).canonicalize().ok()?;
    let relative = path.strip_prefix(root).ok()?;
    Some(relative.display().to_string())
}
