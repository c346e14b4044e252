//! Runs each variant of each scenario as one test of `cargo test` or nextest.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use clap::ValueEnum;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::cluster::backend::{BackendConfig, BackendType, KubeContext};
use crate::cluster::tools::ToolSource;
use crate::load;
use crate::model::plan::Case;
use crate::report::shards::ShardId;
use crate::report::terminal::{Terminal, print_error, print_problems, print_stderr};
use crate::report::{ReportFolder, assumptions, describe, github};
use crate::run::{Event, Outcome, Settings, Worker, with_signal_handling};
use crate::util::error::{Error, Result};
use crate::util::text::printable;

const REPORT_FOLDER: &str = "reports/e2e";

/// The `main` of a test target that has `harness = false`.
///
/// It runs the scenarios in `path`, a file or a folder, on the backend that `LANDFALL_BACKEND` names.
/// What the backend can't run is listed as ignored. Reports go to `reports/e2e`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     landfall::libtest::main("scenarios")
/// }
/// ```
#[allow(
    clippy::needless_doctest_main,
    reason = "the example is a whole test target"
)]
pub fn main(path: impl AsRef<Path>) -> ExitCode {
    if let Some(exit) = crate::cluster::backend::run_if_agent() {
        return exit;
    }
    if let Err(problem) = crate::report::log::init_from_env() {
        print_problems(&[problem]);
        return ExitCode::FAILURE;
    }
    trials(path.as_ref()).unwrap_or_else(|fault| {
        print_error(fault);
        ExitCode::FAILURE
    })
}

/// What the tests of one process share, so that they need one cluster between them.
struct Bench {
    worker: Worker,
    runtime: tokio::runtime::Runtime,
    /// Opened by the first test that runs, so that listing leaves the last reports alone.
    folder: Option<ReportFolder>,
    shard: ShardId,
}

fn trials(path: &Path) -> Result<ExitCode> {
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_args()
    };
    let (backend, tools) = (backend()?, ToolSource::from_env());
    let node_image = std::env::var("LANDFALL_NODE_IMAGE")
        .ok()
        .filter(|image| !image.is_empty());
    let request = load::Request {
        paths: vec![path.into()],
        purpose: backend.purpose(),
        kubernetes_versions: backend.kubernetes_versions(&tools, node_image.as_deref()),
        ..load::Request::default()
    };
    let loaded = load::cases(&request);
    if !arguments.list && !loaded.as_ref().is_ok_and(|cases| !cases.is_empty()) {
        ReportFolder::remove_stale_reports(REPORT_FOLDER.as_ref());
    }
    let cases = match loaded {
        Ok(cases) if cases.is_empty() => {
            return Err(Error::new(format!(
                "there is no scenario in {}",
                path.display()
            )));
        }
        Ok(cases) => cases,
        Err(problems) => {
            print_problems(&problems);
            return Ok(ExitCode::FAILURE);
        }
    };
    let is_chosen = |case: &&Case| {
        !arguments.is_filtered_out(&Trial::test(printable(&case.title()), || Ok(())))
    };
    let order = BackendConfig {
        context: address(backend)?,
        ..BackendConfig::new(backend, node_image, cases.iter().filter(is_chosen))
    };
    // nextest shows a skip at run time as a pass, so a test that is run in spite of being ignored fails.
    let worker = Worker::new(Settings {
        backend_config: order.clone(),
        tools,
        deny_skips: true,
        ..Settings::default()
    });
    let shard = ShardId::whole(cases.iter().filter(is_chosen));
    let bench = Arc::new(Mutex::new(Bench {
        worker,
        runtime: crate::util::runtime::runtime()?,
        folder: None,
        shard,
    }));
    let trial = |(case, number): (Case, usize)| {
        let (name, skip, bench) = (
            printable(&case.title()),
            order.reason_to_skip(&case),
            bench.clone(),
        );
        let trial = Trial::test(&name, move || {
            bench
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .run(&case, number)
        })
        .with_ignored_flag(skip.is_some());
        if let Some(reason) = skip.filter(|_| !arguments.list && !arguments.is_filtered_out(&trial))
        {
            print_stderr(format_args!("{name} is ignored: {reason}"));
        }
        trial
    };
    Ok(libtest_mimic::run(&arguments, cases.into_iter().zip(1..).map(trial).collect()).exit_code())
}

fn address(backend: BackendType) -> Result<KubeContext> {
    match std::env::var("LANDFALL_CONTEXT").unwrap_or_default() {
        context if context.is_empty() && !backend.creates_clusters() => {
            Err(Error::new("the existing backend needs LANDFALL_CONTEXT"))
        }
        context => Ok(KubeContext {
            context,
            ..KubeContext::default()
        }),
    }
}

fn backend() -> Result<BackendType> {
    let named = std::env::var("LANDFALL_BACKEND")
        .ok()
        .filter(|name| !name.is_empty());
    named.map_or(Ok(BackendType::default()), |name| {
        let known = crate::util::text::joined(
            BackendType::value_variants()
                .iter()
                .map(|backend| backend.name()),
            ", ",
        );
        BackendType::from_str(&name, false).map_err(|_| {
            Error::new(format!(
                "LANDFALL_BACKEND is {name}, which is not one of: {known}"
            ))
        })
    })
}

impl Bench {
    fn run(&mut self, case: &Case, number: usize) -> Result<(), Failed> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            unopened => unopened.insert(ReportFolder::open(
                &report_folder(case, number),
                self.shard.clone(),
            )?),
        };
        let terminal = std::cell::RefCell::new(Terminal::default());
        let show_downloads = |event| {
            if matches!(event, Event::Downloading { .. } | Event::DownloadFinished) {
                terminal.borrow_mut().show_download(&event);
            }
        };
        let running =
            with_signal_handling(async |stop| self.worker.run(case, stop, &show_downloads).await);
        let (result, signal) = self.runtime.block_on(running)?;
        assumptions(&result.assumptions).for_each(print_stderr);
        result
            .warnings
            .iter()
            .for_each(|warning| print_stderr(printable(&format!("warning: {warning}"))));
        let (outcome, account) = (result.outcome, github::defused(describe(&result)));
        github::annotate_result(&result);
        let evidence = folder
            .add(result)?
            .map(|path| format!("\n\nEvidence: {}", path.display()))
            .unwrap_or_default();
        folder.write()?;
        // libtest has no way to leave out the remaining tests.
        signal.inspect(|signal| std::process::exit(128 + *signal as i32));
        match outcome {
            Outcome::Passed => Ok(()),
            Outcome::Error => Err(format!("no verdict: {account}{evidence}").into()),
            _ => Err(format!("{account}{evidence}").into()),
        }
    }
}

/// nextest gives each test a process of its own, and they must not overwrite each other's reports.
fn report_folder(case: &Case, number: usize) -> PathBuf {
    let own = std::env::var_os("NEXTEST")
        .map(|_| format!("{number}-{}", crate::util::text::slug(&case.title())));
    Path::new(REPORT_FOLDER).join(own.unwrap_or_default())
}
