//! Picks the lines of a controller's log that a failure should quote.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::util::text::joined;

const MAX_ERRORS: usize = 5;
/// How many lines are quoted from a log that has no error.
const MAX_OTHER_LINES: usize = 3;
const MAX_LINE_CHARS: usize = 500;

/// klog marks an error with its first letter. Other lines are told by their words.
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let words = "error|fatal|panic|exception|failed|forbidden|denied|refused|cannot|can't|could not|unable to";
    Regex::new(&format!(r"^[EF]\d{{4}} |(?i-u:{words})")).expect("the pattern is constant")
});
/// A line whose level says that it is no error, or one of a stack trace.
static NO_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^I\d{4} |^\s|\b(INFO|DEBUG|TRACE)\b|level=(info|debug)|^[\w./-]+\.\(\*")
        .expect("the pattern is constant")
});

/// Returns a heading and the last different errors in `log`, or else its last lines. An empty log
/// gives `None`. Lines are cut short, so `log` must already be redacted.
pub fn quote(file: &str, log: &str) -> Option<String> {
    let lines = || log.lines().rev().filter(|line| !line.trim().is_empty());
    let (subject, quoted) = match last_different(lines().filter_map(as_error), MAX_ERRORS) {
        errors if errors.is_empty() => {
            let others =
                lines().map(|line| read_json_line(line).map_or(line.into(), |(_, text)| text));
            ("lines", last_different(others, MAX_OTHER_LINES))
        }
        errors => ("errors", errors),
    };
    let quoted = joined(quoted.iter().rev().map(|line| shorten(line)), "\n");
    (!quoted.is_empty()).then(|| format!("The last {subject} in {file}:\n{quoted}"))
}

/// Lines that differ only in their digits, such as those of a time, count as the same.
fn last_different(newest_first: impl Iterator<Item = String>, count: usize) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    newest_first
        .filter(|line| seen.insert(line.replace(|c: char| c.is_ascii_digit(), "")))
        .take(count)
        .collect()
}

fn as_error(line: &str) -> Option<String> {
    match read_json_line(line) {
        Some((is_error, text)) => is_error.then_some(text),
        None => (ERROR.is_match(line) && !NO_ERROR.is_match(line)).then(|| line.into()),
    }
}

/// Returns whether a structured line reports an error, and its message without the other fields.
fn read_json_line(line: &str) -> Option<(bool, String)> {
    let entry: Value = serde_json::from_str(line).ok()?;
    let field = |names: &[&str]| names.iter().find_map(|name| entry[name].as_str());
    let message = field(&["msg", "message"])?;
    let error = field(&["error", "err"]);
    let is_error = match field(&["level", "severity"]) {
        Some(level) => ERROR.is_match(level),
        None => error.is_some(),
    };
    Some((is_error, joined([message].into_iter().chain(error), ": ")))
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_is_quoted_once_and_without_its_stack() {
        let log = r#"E0101 10:00:01 no luck
{"level":"error","msg":"Reconciler error","error":"no OS labels","stacktrace":"main.go:1"}
{"level":"info","msg":"0 failed"}
E0101 10:00:02 no luck
2026-01-01 INFO retrying after an error
ValueError: bad
    at error.py:3
done
"#;
        assert_eq!(
            quote("a.log", log).unwrap(),
            "The last errors in a.log:\nReconciler error: no OS labels\nE0101 10:00:02 no luck\nValueError: bad"
        );
    }

    #[test]
    fn a_log_without_errors_gives_its_end() {
        assert_eq!(
            quote("a.log", "a\nb\nc\nd\n").unwrap(),
            "The last lines in a.log:\nb\nc\nd"
        );
        assert_eq!(quote("a.log", "\n"), None);
    }
}
