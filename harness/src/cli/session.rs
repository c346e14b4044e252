//! Connects the runner's events to the reporters, and signals to the runner.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Instant;

use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use crate::cluster::backend::{BackendConfig, KubeContext};
use crate::model::plan::Case;
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, Terminal, print_error, print_stdout};
use crate::report::{ReportFolder, summary};
use crate::run::{self, CaseResult, Event, Runner, Settings};
use crate::util::error::Result;
use crate::util::text::printable;

/// What runs cases, and where to tell of them.
pub struct Session<'a> {
    pub runner: Runner,
    pub report_dir: &'a Path,
    pub detail: Detail,
}

/// A signal decides the exit code.
pub async fn until_signal(
    work: impl AsyncFnOnce(&CancellationToken) -> Result<Exit>,
) -> Result<Exit> {
    let (exit, signal) = run::with_signal_handling(work).await?;
    Ok(match signal {
        None => exit?,
        Some(Signal::SIGINT) => Exit::Interrupted,
        Some(Signal::SIGHUP) => Exit::HungUp,
        Some(_) => Exit::Terminated,
    })
}

impl<'a> Session<'a> {
    pub fn new(arguments: &'a Run, address: &KubeContext, cases: &[Case]) -> Self {
        let target = &arguments.machine.target;
        let jobs = arguments.jobs.filter(|_| target.backend.creates_clusters());
        let settings = Settings {
            backend_config: BackendConfig {
                context: address.clone(),
                ..BackendConfig::new(target.backend, target.node_image.clone(), cases)
            },
            tools: arguments.machine.tools(),
            fail_fast: arguments.fail_fast,
            deny_skips: arguments.deny_skips,
            keep: arguments.keep,
            jobs: jobs.map_or_else(
                || run::suitable_jobs(target.backend, cases.len()),
                usize::from,
            ),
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

    pub async fn run_once(mut self, cases: &[Case], shard: &ShardId) -> Result<Exit> {
        until_signal(async |stop| {
            self.round(cases, shard, vec![None; cases.len()], stop, &|_| {})
                .await
        })
        .await
    }

    /// Runs the cases whose result is not `known`, and writes reports of all. `remember` sees every result, in order.
    pub async fn round(
        &mut self,
        cases: &[Case],
        shard: &ShardId,
        known: Vec<Option<CaseResult>>,
        stop: &CancellationToken,
        remember: &dyn Fn(&CaseResult),
    ) -> Result<Exit> {
        let (started, has_lost_evidence) = (Instant::now(), Cell::new(false));
        let due: Vec<&Case> = cases
            .iter()
            .zip(&known)
            .filter(|(_, known)| known.is_none())
            .map(|(case, _)| case)
            .collect();
        let (terminal, folder) = (
            RefCell::new(Terminal::new(self.detail)),
            RefCell::new(ReportFolder::open(self.report_dir, shard.clone())?),
        );
        let file = |result: CaseResult| {
            remember(&result);
            folder.borrow_mut().add(result).unwrap_or_else(|fault| {
                print_error(fault);
                has_lost_evidence.set(true);
                None
            })
        };
        let known = RefCell::new(known.into_iter());
        let file_known_up_to_the_next_due = || {
            known
                .borrow_mut()
                .by_ref()
                .map_while(|own| own)
                .map(file)
                .for_each(drop)
        };
        let emit = |event: Event| {
            terminal.borrow_mut().show(&event);
            let Event::Finished(result) = event else {
                return;
            };
            file_known_up_to_the_next_due();
            file(*result).inspect(|evidence| {
                print_stdout(printable(&format!("  Evidence: {}\n", evidence.display())))
            });
        };
        self.runner.run(&due, stop, &emit).await;
        file_known_up_to_the_next_due();

        let exit = conclude(&folder.into_inner(), self.report_dir, started)?;
        Ok(if has_lost_evidence.get() {
            Exit::NoVerdict
        } else {
            exit
        })
    }
}

/// Writes the reports, and says what they hold and where they are.
pub fn conclude(folder: &ReportFolder, path: &Path, started: Instant) -> Result<Exit> {
    folder.write()?;
    print_stdout(printable(&format!(
        "{}. Reports are in {}",
        summary(folder.results(), started.elapsed()),
        path.display()
    )));
    Ok(Exit::of(folder.results()))
}
