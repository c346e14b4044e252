//! Shows the runner's events: progress while a run goes on, and each result as it comes in.
//!
//! Progress bars are drawn on standard error, and only if that is a terminal.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};

use super::print::{print_stderr, print_stdout};
use crate::report::causes::find_causes;
use crate::report::describe::{
    assumption_lines, describe, describe_overview, format_seconds, indented, outcome_label,
};
use crate::report::github;
use crate::run::{CaseResult, Event, Outcome};
use crate::util::text::{joined, printable, shell_quote};

const DIM: Style = Style::new().dimmed();
/// How many warnings of one result are shown before the rest are only counted.
const MAX_WARNINGS: usize = 10;
const SPINNER_TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Shows the events of a run to the user.
#[derive(Default)]
pub struct Terminal {
    detail: Detail,
    /// The progress of the archive that is being downloaded.
    download_bar: Option<ProgressBar>,
    spinner: Option<Spinner>,
    /// For each overview that has been printed, the title of the first result that had it.
    first_title_by_overview: HashMap<String, String>,
}

/// Which results are explained in full.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Detail {
    /// Only the results that did not pass. A reproduced bug gets one line.
    #[default]
    Failures,
    /// Reproduced bugs as well as failures.
    Reproductions,
    /// Every result shows where the workloads landed, whatever its outcome. No check is named,
    /// because the scenarios are generated and the user has not seen them.
    Placements,
    /// No result is shown, and everything else goes to standard error.
    Progress,
}

impl Detail {
    /// Prints a line about the run, where it does not get into a command's own output.
    pub fn print(self, text: impl Display) {
        if self == Self::Progress {
            print_stderr(text)
        } else {
            print_stdout(text)
        }
    }
}

/// The line that says what a case is waiting for.
struct Spinner {
    /// The title of the case. It is empty if the wait belongs to no case.
    case: String,
    bar: ProgressBar,
}

impl Spinner {
    fn start(case: &str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner().with_style(style);
        bar.enable_steady_tick(SPINNER_TICK_INTERVAL);
        Self {
            case: case.into(),
            bar,
        }
    }
}

impl Terminal {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            ..Self::default()
        }
    }

    /// Shows one event. Any event but [`Event::Waiting`] first clears the spinner.
    pub fn show(&mut self, event: &Event) {
        if !matches!(event, Event::Waiting { .. })
            && let Some(spinner) = self.spinner.take()
        {
            spinner.bar.finish_and_clear();
        }

        match event {
            Event::Waiting { case, awaited } => self.show_waiting(case, awaited),
            Event::Downloading { .. } | Event::DownloadFinished => self.show_download(event),
            Event::ClusterStarting { slow_backend } => {
                if let Some(backend) = slow_backend {
                    self.print_dimmed(format_args!("Starting a {backend} cluster"));
                }
                self.show_waiting("", "a cluster to start");
            }
            Event::ClusterStarted { took } => {
                let took = format_seconds(*took);
                self.print_dimmed(format_args!("Started a cluster in {took}"));
            }
            Event::ClusterDiscarded { reason } => {
                self.print_dimmed(format_args!("Replacing the cluster: {}", printable(reason)));
            }
            Event::Finished(result) => self.show_result(result),
            Event::Kept {
                case,
                kubeconfig,
                kubectl,
                folder,
            } => print_kept_cluster(case, kubeconfig, kubectl, folder),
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
            if let Some(bar) = self.download_bar.take() {
                bar.finish_and_clear();
            }
            return;
        };

        let bar = self
            .download_bar
            .get_or_insert_with(|| start_download_bar(archive, *total));
        bar.set_position(*done);
    }

    /// Shows what a case is waiting for. If several cases run at once, the spinner follows one.
    fn show_waiting(&mut self, case: &str, awaited: &str) {
        if !io::stderr().is_terminal() || self.download_bar.is_some() {
            return;
        }
        let spinner = self.spinner.get_or_insert_with(|| Spinner::start(case));
        if spinner.case != case {
            return;
        }

        // The text after a semicolon is advice that applies only once the wait has timed out.
        let awaited = awaited.split("; ").next().unwrap_or_default();
        let mut message = format!("Waiting for {awaited}");
        if !case.is_empty() {
            message += &format!("  ({case})");
        }
        let one_line = printable(&message).replace('\n', " ");
        spinner.bar.set_message(one_line);
    }

    fn print_dimmed(&self, text: impl Display) {
        self.detail.print(format_args!("{DIM}{text}{DIM:#}"));
    }

    fn show_result(&mut self, result: &CaseResult) {
        if self.detail == Detail::Progress {
            return github::annotate_result(result, &mut io::stderr());
        }
        let title = printable(&result.title());
        print_stdout(headline(result, &title));

        let mut paragraphs: Vec<String> = assumption_lines(&result.assumptions).collect();
        paragraphs.extend(warning_lines(&result.warnings));
        if let Some(explanation) = self.explain(result, &title) {
            paragraphs.push(explanation);
        }
        for paragraph in paragraphs {
            print_stdout(indented(&printable(&paragraph), "  "));
        }

        github::annotate_result(result, &mut io::stdout());
    }

    /// Explains a result in as much detail as the user asked for. A plain pass needs no words.
    fn explain(&mut self, result: &CaseResult, title: &str) -> Option<String> {
        if self.detail == Detail::Placements {
            return Some(self.overview_unless_repeated(result, title));
        }
        match result.outcome {
            Outcome::Passed if !result.reproduced => None,
            Outcome::Passed if self.detail == Detail::Failures => Some(reproduction_line(result)),
            Outcome::Skipped => Some(describe(result)),
            Outcome::Passed | Outcome::Failed | Outcome::Error => {
                Some(format!("{}\n\n", describe(result)))
            }
        }
    }

    /// Returns the result's overview, or a reference to an earlier result that had the same one.
    fn overview_unless_repeated(&mut self, result: &CaseResult, title: &str) -> String {
        let overview = describe_overview(result);
        let first_title = self
            .first_title_by_overview
            .entry(overview.clone())
            .or_insert_with(|| title.to_owned());
        if first_title.as_str() == title {
            format!("{overview}\n\n")
        } else {
            format!("The same as on {first_title}.\n\n")
        }
    }
}

/// Prints the commands that inspect and stop a cluster that `--keep` left running.
fn print_kept_cluster(case: &str, kubeconfig: &Path, kubectl: &Path, folder: &Path) {
    let kubeconfig = shell_quote(&kubeconfig.to_string_lossy());
    let kubectl = shell_quote(&kubectl.to_string_lossy());
    let folder = shell_quote(&folder.to_string_lossy());
    print_stdout(printable(&format!(
        "The cluster of {case} is still running.\n  \
         Look:  {kubectl} --kubeconfig {kubeconfig} get pods -A -o wide\n  \
         Stop:  rm -r {folder}"
    )));
}

fn start_download_bar(archive: &str, total_bytes: Option<u64>) -> ProgressBar {
    // The bar is invisible in a CI log, so a plain line announces the download there.
    if !io::stderr().is_terminal() {
        print_stderr(format_args!("Downloading {archive}"));
    }
    let style = ProgressStyle::with_template("Downloading {msg} {wide_bar} {bytes}/{total_bytes}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total_bytes.unwrap_or(0))
        .with_style(style)
        .with_message(archive.to_owned())
}

/// Returns an outcome's label in its colour, padded to the width of the longest.
pub fn styled_outcome(outcome: Outcome) -> String {
    let colour = match outcome {
        Outcome::Passed => AnsiColor::Green,
        Outcome::Failed => AnsiColor::Red,
        Outcome::Error => AnsiColor::Magenta,
        Outcome::Skipped => AnsiColor::Yellow,
    };
    let style = colour.on_default().bold();
    let label = outcome_label(outcome);
    format!("{style}{label:5}{style:#}")
}

/// Formats the outcome and the title of a result and, if a cluster started, what it ran on.
fn headline(result: &CaseResult, title: &str) -> String {
    let mut line = format!("{} {title}", styled_outcome(result.outcome));

    if let Some(version) = &result.kubernetes {
        let took = format_seconds(result.took);
        let backend = result.backend;
        let simulated = if result.simulated.is_empty() {
            "nothing".into()
        } else {
            joined(&result.simulated, " and ")
        };
        line += &format!(
            "  {DIM}{took}  ({backend}, Kubernetes {version}, simulated {simulated}){DIM:#}"
        );
    }
    line
}

fn warning_lines(warnings: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = warnings
        .iter()
        .take(MAX_WARNINGS)
        .map(|warning| format!("warning: {warning}"))
        .collect();
    if warnings.len() > MAX_WARNINGS {
        let omitted = warnings.len() - MAX_WARNINGS;
        lines.push(format!("… and {omitted} more in report.json"));
    }
    lines
}

/// Sums up a reproduced bug by its first cause, and counts the other causes.
fn reproduction_line(result: &CaseResult) -> String {
    let causes = find_causes(result);
    let mut line = String::from("reproduces ");
    if let Some(cause) = causes.first() {
        let first_line = cause.message.lines().next().unwrap_or_default();
        line += &format!("{}: {first_line}", cause.reason);
    }
    if causes.len() > 1 {
        line += &format!(" (and {} more)", causes.len() - 1);
    }
    line
}
