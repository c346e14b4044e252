//! Connects the runner's events to the terminal and the report folder, and signals to the runner.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::vec;

use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use super::fix;
use crate::cluster::backend::{BackendConfig, KubeContext};
use crate::model::plan::Case;
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, Terminal, print_error};
use crate::report::{ReportFolder, summarize};
use crate::run::{self, CaseResult, Event, Runner, Settings};
use crate::util::error::Result;
use crate::util::text::printable;

/// A runner, and the settings for reporting its results. The runner keeps its clusters from one
/// round to the next.
pub struct Session<'a> {
    pub runner: Runner,
    pub report_dir: &'a Path,
    pub detail: Detail,
}

impl<'a> Session<'a> {
    /// Configures a session from the flags of `landfall run`, with clusters that suit `cases`.
    pub fn new(arguments: &'a Run, context: &KubeContext, cases: &[Case]) -> Self {
        let target = &arguments.machine.target;
        // `--jobs` counts clusters, so it does not apply to an existing cluster.
        let jobs = match arguments.jobs {
            Some(jobs) if target.backend.creates_clusters() => jobs.get(),
            _ => run::suitable_jobs(target.backend, cases.len()),
        };
        let settings = Settings {
            backend_config: BackendConfig {
                context: context.clone(),
                ..BackendConfig::new(target.backend, target.node_image.clone(), cases)
            },
            tools: arguments.machine.tools(),
            fail_fast: arguments.fail_fast,
            deny_skips: arguments.deny_skips,
            keep: arguments.keep,
            jobs,
        };

        let detail = if arguments.verbose {
            Detail::Reproductions
        } else {
            Detail::Failures
        };
        Self {
            runner: Runner::new(settings),
            report_dir: &arguments.report_dir,
            detail,
        }
    }

    /// Runs all the cases, unless a signal stops it first, and writes the reports. If `fix_file` is
    /// given, it then looks for a fix.
    pub async fn run_once(
        mut self,
        cases: &[Case],
        shard: &ShardId,
        fix_file: Option<&Path>,
    ) -> Result<(Exit, Vec<CaseResult>)> {
        let mut results = Vec::new();
        let exit = until_signal(async |stop| {
            let reused = vec![None; cases.len()];
            let exit;
            (exit, results) = self.run_round(cases, shard, reused, stop, &|_| {}).await?;
            if let Some(file) = fix_file.filter(|_| !stop.is_cancelled()) {
                fix::run(&mut self.runner, cases, &results, file, stop).await?;
            }
            Ok(exit)
        })
        .await?;
        Ok((exit, results))
    }

    /// Runs the cases that have no result to reuse, and writes reports that cover all the cases.
    ///
    /// `reused` has an entry for each case, which is `None` if the case has to run. `on_result` is
    /// called with every result, reused or new, in the order of the cases.
    pub async fn run_round(
        &mut self,
        cases: &[Case],
        shard: &ShardId,
        reused: Vec<Option<CaseResult>>,
        stop: &CancellationToken,
        on_result: &dyn Fn(&CaseResult),
    ) -> Result<(Exit, Vec<CaseResult>)> {
        let started = Instant::now();
        let cases_to_run: Vec<&Case> = cases
            .iter()
            .zip(&reused)
            .filter(|(_, result)| result.is_none())
            .map(|(case, _)| case)
            .collect();
        let terminal = RefCell::new(Terminal::new(self.detail));
        let collector = RefCell::new(ResultCollector {
            folder: ReportFolder::open(self.report_dir, shard.clone())?,
            reused: reused.into_iter(),
            on_result,
            detail: self.detail,
            has_lost_evidence: false,
        });

        let on_event = |event: Event| {
            terminal.borrow_mut().show(&event);
            if let Event::Finished(result) = event {
                collector.borrow_mut().add_new_result(*result);
            }
        };
        self.runner.run(&cases_to_run, stop, &on_event).await;

        let mut collector = collector.into_inner();
        collector.add_reused_results();
        let exit =
            write_reports_and_summary(&collector.folder, self.report_dir, started, self.detail)?;
        let exit = if collector.has_lost_evidence {
            Exit::NoVerdict
        } else {
            exit
        };
        Ok((exit, collector.folder.into_results()))
    }
}

/// Adds the new and the reused results of a round to the report folder, in the order of the cases.
struct ResultCollector<'a> {
    folder: ReportFolder,
    /// An entry for each case that has not been added yet. It is `None` for a case that runs.
    reused: vec::IntoIter<Option<CaseResult>>,
    on_result: &'a dyn Fn(&CaseResult),
    detail: Detail,
    /// Whether the evidence of any result could not be written.
    has_lost_evidence: bool,
}

impl ResultCollector<'_> {
    /// Adds the result of a case that has just run, after the reused results that come before it.
    fn add_new_result(&mut self, result: CaseResult) {
        self.add_reused_results();
        if let Some(evidence) = self.add(result) {
            self.detail
                .print(printable(&format!("  Evidence: {}\n", evidence.display())));
        }
    }

    /// Adds the reused results up to the next case that runs, and consumes that case's entry too.
    fn add_reused_results(&mut self) {
        while let Some(Some(result)) = self.reused.next() {
            self.add(result);
        }
    }

    /// Adds one result, and returns the folder of its evidence if any was written.
    fn add(&mut self, result: CaseResult) -> Option<PathBuf> {
        (self.on_result)(&result);
        match self.folder.add(result) {
            Ok(evidence) => evidence,
            Err(error) => {
                print_error(error);
                self.has_lost_evidence = true;
                None
            }
        }
    }
}

/// Runs `work` with a token that a signal cancels. After a signal, the exit code is the signal's,
/// whatever `work` returns.
pub async fn until_signal(
    work: impl AsyncFnOnce(&CancellationToken) -> Result<Exit>,
) -> Result<Exit> {
    let (result, signal) = run::with_signal_handling(work).await?;
    match signal {
        None => result,
        Some(Signal::SIGINT) => Ok(Exit::Interrupted),
        Some(Signal::SIGHUP) => Ok(Exit::HungUp),
        Some(_) => Ok(Exit::Terminated),
    }
}

/// Writes the reports, prints a summary with their `path`, and returns the exit code of the run.
pub fn write_reports_and_summary(
    folder: &ReportFolder,
    path: &Path,
    started: Instant,
    detail: Detail,
) -> Result<Exit> {
    folder.write()?;
    let summary = summarize(folder.results(), started.elapsed());
    let line = format!("{summary}. Reports are in {}", path.display());
    detail.print(printable(&line));
    Ok(Exit::from_results(folder.results()))
}
