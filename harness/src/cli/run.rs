//! `landfall run`: connects the runner's events to the reporters, and signals to the runner.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use crate::fault::{Context, Result};
use crate::plan::Case;
use crate::provision::Order;
use crate::report::ReportFolder;
use crate::report::terminal::{Terminal, complain_of, say, summary};
use crate::run::{self, Event, Settings};
use crate::text::printable;

pub fn run(arguments: &Run) -> Exit {
    let cases = match arguments.input.cases(crate::load::Purpose::Run, arguments.machine.has_own_binaries()) {
        Ok(cases) => cases,
        Err(exit) => {
            let _unwritable = ReportFolder::clear(&arguments.report_dir);
            return exit;
        }
    };
    super::finish(run_and_report(&cases, arguments))
}

async fn run_and_report(cases: &[Case], arguments: &Run) -> Result<Exit> {
    let started = Instant::now();
    let [interrupt, terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).context("listening for signals"));
    let (mut interrupt, mut terminate) = (interrupt?, terminate?);
    let settings = Settings {
        order: Order::new(arguments.machine.target.backend, arguments.machine.target.node_image.clone(), cases),
        tools: arguments.machine.tools(),
        fail_fast: arguments.fail_fast,
        deny_skips: arguments.deny_skips,
        keep: arguments.keep,
        jobs: arguments.jobs.get(),
    };
    let reporters = RefCell::new((Terminal::new(arguments.verbose), ReportFolder::open(&arguments.report_dir)?));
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
        arguments.report_dir.display()
    )));
    Ok(overriding_exit.get().unwrap_or(Exit::of(folder.results())))
}
