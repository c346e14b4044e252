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
use crate::run::{self, Event, Settings};
use crate::text::printable;

/// How to run some cases, and where to tell of them.
pub struct Session<'a> {
    pub settings: Settings,
    pub report_dir: &'a Path,
    pub detail: Detail,
}

pub fn run(arguments: &Run) -> Exit {
    match plan(arguments) {
        Ok((cases, session)) => super::finish(run_and_report(&cases, session)),
        Err(exit) => {
            let _unwritable = ReportFolder::clear(&arguments.report_dir);
            exit
        }
    }
}

fn plan(arguments: &Run) -> Result<(Vec<Case>, Session<'_>), Exit> {
    let (target, address) = (&arguments.machine.target, address(arguments)?);
    let cases = arguments.input.cases(target.backend.purpose(), arguments.machine.has_own_binaries())?;
    let settings = Settings {
        order: Order { address, ..Order::new(target.backend, target.node_image.clone(), &cases) },
        tools: arguments.machine.tools(),
        fail_fast: arguments.fail_fast,
        deny_skips: arguments.deny_skips,
        keep: arguments.keep,
        jobs: if target.backend == Backend::Existing { 1 } else { arguments.jobs.get() },
    };
    let detail = if arguments.verbose { Detail::Reproductions } else { Detail::Failures };
    Ok((cases, Session { settings, report_dir: &arguments.report_dir, detail }))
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

pub async fn run_and_report(cases: &[Case], Session { settings, report_dir, detail }: Session<'_>) -> Result<Exit> {
    let started = Instant::now();
    let [interrupt, terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).context("listening for signals"));
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    let reporters = RefCell::new((Terminal::new(detail), ReportFolder::open(report_dir)?));
    let overriding_exit = Cell::new(None);
    let emit = |event: Event| {
        let (terminal, folder) = &mut *reporters.borrow_mut();
        terminal.show(&event);
        let Event::Finished(result) = event else { return };
        match folder.add(*result) {
            Ok(Some(evidence)) => say(printable(&format!("  Evidence: {}\n", evidence.display()))),
            Ok(None) => {}
            Err(fault) => {
                complain_of(fault);
                overriding_exit.set(overriding_exit.get().or(Some(Exit::NoVerdict)));
            }
        }
    };
    let stop = CancellationToken::new();
    let stop_on_signal = async {
        overriding_exit.set(Some(tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }));
        stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = stop_on_signal => {}
        () = run::run(cases, &settings, &stop, &emit) => {}
    }

    let (_, folder) = reporters.into_inner();
    folder.write()?;
    say(printable(&format!(
        "{}. Reports are in {}",
        summary(folder.results(), started.elapsed()),
        report_dir.display()
    )));
    Ok(overriding_exit.get().unwrap_or(Exit::of(folder.results())))
}
