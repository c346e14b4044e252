//! Prints lines to standard output and standard error.
//!
//! Unlike `println!`, these functions never panic, because a failed write must not stop a run
//! before it has written its reports. The failure is recorded for [`lost_output`] instead. Under
//! GitHub Actions they also escape anything that looks like a workflow command.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anstyle::AnsiColor;

use crate::report::github;
use crate::util::text::{counted, printable};
use crate::util::yaml::Problem;

/// How many problems are shown before the rest are only counted.
const MAX_PROBLEMS: usize = 100;

/// The error of the first write that failed.
static FIRST_WRITE_ERROR: OnceLock<String> = OnceLock::new();

/// Prints a line to standard output. Pass a user's text through [`printable`] first.
pub fn print_stdout(text: impl Display) {
    let line = github::escape_commands(text.to_string());
    record_write_result(writeln!(anstream::stdout(), "{line}"));
}

/// Prints a line to standard error. Pass a user's text through [`printable`] first.
pub fn print_stderr(text: impl Display) {
    let line = github::escape_commands(text.to_string());
    record_write_result(writeln!(anstream::stderr(), "{line}"));
}

/// Prints `error: …` to standard error, with any control characters escaped.
pub fn print_error(error: impl Display) {
    let style = AnsiColor::BrightRed.on_default().bold();
    let message = printable(&error.to_string());
    print_stderr(format_args!("{style}error{style:#}: {message}"));
}

/// Prints the problems in the user's input, each with its file, line and snippet.
pub fn print_problems(problems: &[Problem]) {
    let shown = &problems[..problems.len().min(MAX_PROBLEMS)];
    for problem in shown {
        print_stderr(format_args!("{}\n", problem.render(false)));
    }
    for problem in shown {
        github::annotate_problem(problem);
    }

    let mut count = counted(problems.len(), "problem");
    if problems.len() > MAX_PROBLEMS {
        count += &format!(", of which the first {MAX_PROBLEMS} are shown");
    }
    print_stderr(format_args!("Found {count}. Nothing was started."));
}

/// Records a failed write to the terminal, for [`lost_output`].
///
/// A broken pipe is no failure: it means that a reader such as `head` wanted no more.
pub fn record_write_result(result: io::Result<()>) {
    if let Err(error) = result
        && error.kind() != ErrorKind::BrokenPipe
    {
        FIRST_WRITE_ERROR.get_or_init(|| error.to_string());
    }
}

/// Flushes standard output, and returns the cause if any output so far could not be written.
pub fn lost_output() -> Option<&'static String> {
    record_write_result(io::stdout().flush());
    FIRST_WRITE_ERROR.get()
}
