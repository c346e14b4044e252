//! `landfall run`: connects the runner's events to the reporters, and signals to the runner.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Instant;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use super::input::bad_input;
use crate::fault::{Context, Result};
use crate::load::Problem;
use crate::plan::Case;
use crate::provision::{Address, Backend, Order};
use crate::report::ReportFolder;
use crate::report::terminal::{Detail, Terminal, complain_of, say, summary};
use crate::run::{self, CaseResult, Event, Runner, Settings};
use crate::text::printable;

/// What runs cases, and where to tell of them.
pub struct Session<'a> {
    pub runner: Runner,
    pub report_dir: &'a Path,
    pub detail: Detail,
}

pub async fn run(arguments: &Run) -> Result<Exit> {
    let _unwritable = ReportFolder::clear(&arguments.report_dir).map(drop);
    let address = match address(arguments) {
        Ok(address) => address,
        Err(exit) => return Ok(exit),
    };
    if arguments.watch {
        return until_signal(async |stop| super::watch::watch(arguments, &address, stop).await).await;
    }
    match arguments.input.cases(arguments.machine.target.backend.purpose(), arguments.machine.has_own_binaries()) {
        Ok(cases) => Session::new(arguments, &address, &cases).run_once(&cases).await,
        Err(exit) => Ok(exit),
    }
}

fn address(arguments: &Run) -> Result<Address, Exit> {
    let Run { context, kubeconfig, hints, .. } = arguments;
    let is_of_a_real_cluster =
        context.is_some() || kubeconfig.is_some() || hints.gpu_nodes.is_some() || hints.profile.is_some();
    let problem = match (arguments.machine.target.backend, context) {
        (Backend::Existing, None) => "--backend existing needs --context; it never takes kubectl's current one",
        (Backend::Existing, _) if arguments.keep => {
            "--keep is not for --backend existing, which removes all that it made"
        }
        (Backend::Existing, Some(context)) => {
            let unknown = crate::inspect::unknown_context(kubeconfig.as_deref(), context);
            unknown.map_or(Ok(()), |problem| Err(bad_input(&[problem])))?;
            return Ok(Address { kubeconfig: kubeconfig.clone(), context: context.clone(), foreign: hints.foreign()? });
        }
        _ if is_of_a_real_cluster => "--context, --kubeconfig, --gpu-nodes and --profile are for --backend existing",
        _ => return Ok(Address::default()),
    };
    Err(bad_input(&[Problem::new(problem)]))
}

/// A signal asks the work to stop, and then decides the exit code.
async fn until_signal(work: impl AsyncFnOnce(&CancellationToken) -> Result<Exit>) -> Result<Exit> {
    let [interrupt, terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).context("listening for signals"));
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    let (stop, caught) = (CancellationToken::new(), Cell::new(None));
    let stop_on_signal = async {
        caught.set(Some(tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }));
        stop.cancel();
        std::future::pending().await
    };
    let exit = tokio::select! {
        biased;
        never = stop_on_signal => never,
        exit = work(&stop) => exit?,
    };
    Ok(caught.get().unwrap_or(exit))
}

impl<'a> Session<'a> {
    pub fn new(arguments: &'a Run, address: &Address, cases: &[Case]) -> Self {
        let target = &arguments.machine.target;
        let jobs = arguments.jobs.filter(|_| target.backend != Backend::Existing);
        let settings = Settings {
            order: Order { address: address.clone(), ..Order::new(target.backend, target.node_image.clone(), cases) },
            tools: arguments.machine.tools(),
            fail_fast: arguments.fail_fast,
            deny_skips: arguments.deny_skips,
            keep: arguments.keep,
            jobs: jobs.map_or_else(|| run::suitable_jobs(target.backend, cases.len()), usize::from),
        };
        let detail = if arguments.verbose { Detail::Reproductions } else { Detail::Failures };
        Self { runner: Runner::new(settings), report_dir: &arguments.report_dir, detail }
    }

    pub async fn run_once(mut self, cases: &[Case]) -> Result<Exit> {
        until_signal(async |stop| self.round(cases, vec![None; cases.len()], stop, &|_| {}).await).await
    }

    /// Runs the cases whose result is not `known`, and writes reports of all. `remember` sees every result, in order.
    pub async fn round(
        &mut self,
        cases: &[Case],
        known: Vec<Option<CaseResult>>,
        stop: &CancellationToken,
        remember: &dyn Fn(&CaseResult),
    ) -> Result<Exit> {
        let (started, has_lost_evidence) = (Instant::now(), Cell::new(false));
        let due: Vec<&Case> =
            cases.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(case, _)| case).collect();
        let (terminal, folder) =
            (RefCell::new(Terminal::new(self.detail)), RefCell::new(ReportFolder::open(self.report_dir)?));
        let file = |result: CaseResult| {
            remember(&result);
            folder.borrow_mut().add(result).unwrap_or_else(|fault| {
                complain_of(fault);
                has_lost_evidence.set(true);
                None
            })
        };
        let known = RefCell::new(known.into_iter());
        let file_known_up_to_the_next_due =
            || known.borrow_mut().by_ref().map_while(|own| own).map(file).for_each(drop);
        let emit = |event: Event| {
            terminal.borrow_mut().show(&event);
            let Event::Finished(result) = event else { return };
            file_known_up_to_the_next_due();
            file(*result).inspect(|evidence| say(printable(&format!("  Evidence: {}\n", evidence.display()))));
        };
        self.runner.run(&due, stop, &emit).await;
        file_known_up_to_the_next_due();

        let folder = folder.into_inner();
        folder.write()?;
        let summary = summary(folder.results(), started.elapsed());
        say(printable(&format!("{summary}. Reports are in {}", self.report_dir.display())));
        Ok(if has_lost_evidence.get() { Exit::NoVerdict } else { Exit::of(folder.results()) })
    }
}
