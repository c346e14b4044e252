//! What a person sees while a run goes on.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};

use super::describe::{assumptions, causes, describe, indented, overview, seconds, verdict};
use super::github;
use crate::run::{CaseResult, Event, Outcome};
use crate::util::text::{counted, joined, printable, shell_quote};
use crate::util::yaml::Problem;

const DIM: Style = Style::new().dimmed();
const MAX_WARNINGS: usize = 10;

/// Why some output could not be written.
static LOST_OUTPUT: OnceLock<String> = OnceLock::new();

/// Prints a line. A failure must not stop a run before it has written its reports, so it is only noted.
pub fn print_stdout(text: impl std::fmt::Display) {
    record_write_result(writeln!(
        anstream::stdout(),
        "{}",
        github::defused(text.to_string())
    ));
}

pub fn print_stderr(text: impl std::fmt::Display) {
    record_write_result(writeln!(
        anstream::stderr(),
        "{}",
        github::defused(text.to_string())
    ));
}

/// Takes the outcome of a write to the terminal. A reader that has gone, as `head` does, wanted no more.
pub fn record_write_result(written: std::io::Result<()>) {
    if let Err(error) = written
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        LOST_OUTPUT.get_or_init(|| error.to_string());
    }
}

/// Why some of the output so far has not been written, if it has not.
pub fn lost_output() -> Option<&'static String> {
    record_write_result(std::io::stdout().flush());
    LOST_OUTPUT.get()
}

pub fn print_error(error: impl std::fmt::Display) {
    let style = AnsiColor::BrightRed.on_default().bold();
    print_stderr(format_args!(
        "{style}error{style:#}: {}",
        printable(&error.to_string())
    ));
}

#[derive(Default)]
pub struct Terminal {
    /// The archive that is being downloaded.
    download: Option<(String, ProgressBar)>,
    /// The case that the line of progress is about.
    progress: Option<(String, ProgressBar)>,
    detail: Detail,
    /// The first result that was explained in these words.
    told: std::collections::HashMap<String, String>,
}

/// What is explained in full.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    #[default]
    Failures,
    /// Bugs that were reproduced, too.
    Reproductions,
    /// Where everything landed, whatever the outcome, and no line of a scenario that the user has not seen.
    Placements,
}

impl Terminal {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            ..Self::default()
        }
    }

    pub fn show(&mut self, event: &Event) {
        if let Some((_, line)) = self
            .progress
            .take_if(|_| !matches!(event, Event::Waiting { .. }))
        {
            line.finish_and_clear();
        }
        match event {
            Event::Waiting { case, awaited } => self.waiting(case, awaited),
            Event::Downloading { .. } | Event::DownloadFinished => self.show_download(event),
            Event::ClusterStarting { slow_backend } => {
                if let Some(backend) = slow_backend {
                    print_stdout(format_args!("{DIM}Starting a {backend} cluster{DIM:#}"));
                }
                self.waiting("", "a cluster to start");
            }
            Event::ClusterStarted { took } => print_stdout(format_args!(
                "{DIM}Started a cluster in {}{DIM:#}",
                seconds(*took)
            )),
            Event::ClusterDiscarded { reason } => print_stdout(format_args!(
                "{DIM}Replacing the cluster: {}{DIM:#}",
                printable(reason)
            )),
            Event::Finished(result) => self.finished(result),
            Event::Kept {
                case,
                kubeconfig,
                kubectl,
                folder,
            } => {
                let [kubeconfig, kubectl, folder] =
                    [kubeconfig, kubectl, folder].map(|path| shell_quote(&path.to_string_lossy()));
                print_stdout(printable(&format!(
                    "The cluster of {case} is still running.\n  \
                     Look:  {kubectl} --kubeconfig {kubeconfig} get pods -A -o wide\n  Stop:  rm -r {folder}"
                )));
            }
        }
    }

    /// Draws only on a terminal. Of several cases at once, it follows one.
    fn waiting(&mut self, case: &str, awaited: &str) {
        if !std::io::stderr().is_terminal() || self.download.is_some() {
            return;
        }
        let (followed, line) = self.progress.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
            let line = ProgressBar::new_spinner()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            line.enable_steady_tick(Duration::from_millis(100));
            (case.into(), line)
        });
        if followed == case {
            let whose = if case.is_empty() {
                String::new()
            } else {
                format!("  ({case})")
            };
            // What follows is advice for a wait that has run out.
            let awaited = awaited.split("; ").next().unwrap_or_default();
            line.set_message(
                printable(&format!("Waiting for {awaited}{whose}")).replace('\n', " "),
            );
        }
    }

    /// Draws the progress of a download. Any other event ends the progress bar.
    pub fn show_download(&mut self, event: &Event) {
        let Event::Downloading {
            archive,
            done,
            total,
        } = event
        else {
            return self
                .download
                .take()
                .map_or((), |(_, bar)| bar.finish_and_clear());
        };
        let (_, bar) = self.download.get_or_insert_with(|| {
            if !std::io::stderr().is_terminal() {
                print_stderr(format_args!("Downloading {archive}"));
            }
            let style =
                ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}");
            let bar = ProgressBar::new(total.unwrap_or(0))
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            (archive.clone(), bar.with_message(archive.clone()))
        });
        bar.set_position(*done);
    }

    fn finished(&mut self, result: &CaseResult) {
        let (word, colour) = (
            verdict(result.outcome),
            match result.outcome {
                Outcome::Passed => AnsiColor::Green,
                Outcome::Failed => AnsiColor::Red,
                Outcome::Error => AnsiColor::Magenta,
                Outcome::Skipped => AnsiColor::Yellow,
            },
        );
        let (style, title) = (colour.on_default().bold(), printable(&result.title()));
        let place = result.kubernetes.as_ref().map(|version| {
            let simulated = if result.simulated.is_empty() {
                "nothing".into()
            } else {
                joined(&result.simulated, " and ")
            };
            format!(
                "  {DIM}{}  ({}, Kubernetes {version}, simulated {simulated}){DIM:#}",
                seconds(result.took),
                result.backend
            )
        });
        print_stdout(format_args!(
            "{style}{word:5}{style:#} {title}{}",
            place.unwrap_or_default()
        ));
        let mut warnings: Vec<String> = result
            .warnings
            .iter()
            .take(MAX_WARNINGS)
            .map(|warning| format!("warning: {warning}"))
            .collect();
        warnings.extend(
            result
                .warnings
                .len()
                .checked_sub(MAX_WARNINGS + 1)
                .map(|more| format!("… and {} more in report.json", more + 1)),
        );
        let details = match result.outcome {
            _ if self.detail == Detail::Placements => {
                let text = overview(result);
                let first = self.told.entry(text.clone()).or_insert(title.clone());
                Some(if *first == title {
                    format!("{text}\n\n")
                } else {
                    format!("The same as on {first}.\n\n")
                })
            }
            Outcome::Passed if !result.reproduced => None,
            Outcome::Passed if self.detail == Detail::Failures => Some(reproduced(result)),
            Outcome::Skipped => Some(describe(result)),
            _ => Some(format!("{}\n\n", describe(result))),
        };
        for text in assumptions(&result.assumptions)
            .chain(warnings)
            .chain(details)
        {
            print_stdout(indented(&printable(&text), "  "));
        }
        github::annotate_result(result);
    }
}

fn reproduced(result: &CaseResult) -> String {
    let causes: Vec<_> = result
        .failures
        .iter()
        .flat_map(|failure| causes(&failure.findings))
        .collect();
    let first = causes.first().map(|(line, finding)| {
        format!(
            "{}: {}",
            finding.reason,
            line.lines().next().unwrap_or_default()
        )
    });
    let more = if causes.len() > 1 {
        format!(" (and {} more)", causes.len() - 1)
    } else {
        String::new()
    };
    format!("reproduces {}{more}", first.unwrap_or_default())
}

/// Shows bad input, each problem with its file, line and snippet.
pub fn print_problems(problems: &[Problem]) {
    const SHOWN: usize = 100;
    problems
        .iter()
        .take(SHOWN)
        .for_each(|problem| print_stderr(format_args!("{}\n", problem.render(false))));
    problems
        .iter()
        .take(SHOWN)
        .for_each(github::annotate_problem);
    let cut = if problems.len() > SHOWN {
        format!(", of which the first {SHOWN} are shown")
    } else {
        String::new()
    };
    print_stderr(format_args!(
        "Found {}{cut}. Nothing was started.",
        counted(problems.len(), "problem")
    ));
}
