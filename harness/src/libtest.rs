//! Runs each variant of each scenario as one test of `cargo test` or nextest.
//!
//! The tests of one process run one after another, so that they can share a cluster.

use std::cell::RefCell;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::{Arc, Mutex, PoisonError};

use clap::ValueEnum;
use libtest_mimic::{Arguments, Failed, Trial};
use tokio::runtime::Runtime;

use crate::cluster::backend::{BackendConfig, BackendType, KubeContext};
use crate::cluster::run_if_agent;
use crate::cluster::tools::ToolSource;
use crate::load;
use crate::model::plan::Case;
use crate::report::shards::ShardId;
use crate::report::terminal::{Terminal, print_error, print_problems, print_stderr};
use crate::report::{ReportFolder, assumption_lines, describe, github, log};
use crate::run::{CaseResult, Event, Outcome, Settings, Worker, with_signal_handling};
use crate::util::error::{CommandError, Error, Result};
use crate::util::runtime::runtime;
use crate::util::text::{joined, printable, slug};

const REPORT_FOLDER: &str = "reports/e2e";

/// The `main` of a test target that has `harness = false`.
///
/// It runs the scenarios in `path`, a file or a folder, on the backend that `LANDFALL_BACKEND`
/// names. What the backend can't run is listed as ignored. Reports go to `reports/e2e`.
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
    if let Some(exit) = run_if_agent() {
        return exit;
    }
    match run_tests(path.as_ref()) {
        Ok(exit) => exit,
        Err(CommandError::BadInput(problems)) => {
            print_problems(&problems);
            ExitCode::FAILURE
        }
        Err(CommandError::Broken(error)) => {
            print_error(error);
            ExitCode::FAILURE
        }
    }
}

fn run_tests(path: &Path) -> Result<ExitCode, CommandError> {
    log::init_from_env()?;
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::from_args()
    };
    let backend = backend_from_env()?;
    let tools = ToolSource::from_env();
    let node_image = non_empty_env("LANDFALL_NODE_IMAGE");

    let request = load::Request {
        paths: vec![path.into()],
        purpose: backend.purpose(),
        kubernetes_versions: backend.kubernetes_versions(&tools, node_image.as_deref()),
        ..load::Request::default()
    };
    let loaded = load_cases(&request, path);
    if loaded.is_err() && !arguments.list {
        ReportFolder::remove_stale_reports(REPORT_FOLDER.as_ref());
    }
    let cases = loaded?;
    let selected: Vec<&Case> = cases
        .iter()
        .filter(|case| is_selected(case, &arguments))
        .collect();

    let backend_config = BackendConfig {
        context: kube_context_from_env(backend)?,
        ..BackendConfig::new(backend, node_image, selected.iter().copied())
    };
    let shard = ShardId::unsharded(selected);
    let runner = TestRunner::new(backend_config.clone(), tools, shard)?;
    // Holding a reference here keeps the cluster from being stopped while the last test ends.
    let runner = Arc::new(Mutex::new(runner));
    let trials = build_trials(cases, &runner, &backend_config, &arguments);
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}

/// Makes a test for each case. A case that the backend can't run is marked as ignored, and the
/// reason is printed if the case is selected.
fn build_trials(
    cases: Vec<Case>,
    runner: &Arc<Mutex<TestRunner>>,
    backend_config: &BackendConfig,
    arguments: &Arguments,
) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (index, case) in cases.into_iter().enumerate() {
        let skip_reason = backend_config.reason_to_skip(&case);
        let trial =
            new_trial(case, index + 1, Arc::clone(runner)).with_ignored_flag(skip_reason.is_some());
        if let Some(reason) = skip_reason
            && !arguments.list
            && !arguments.is_filtered_out(&trial)
        {
            print_stderr(format_args!("{} is ignored: {reason}", trial.name()));
        }
        trials.push(trial);
    }
    trials
}

/// Loads the cases in `path`. Finding none is an error, so that a wrong path can't pass.
fn load_cases(request: &load::Request, path: &Path) -> Result<Vec<Case>, CommandError> {
    let cases = load::cases(request)?;
    if cases.is_empty() {
        let message = format!("there is no scenario in {}", path.display());
        return Err(Error::new(message).into());
    }
    Ok(cases)
}

fn test_name(case: &Case) -> String {
    printable(&case.title())
}

/// Whether the filters on the command line select the case.
fn is_selected(case: &Case, arguments: &Arguments) -> bool {
    // libtest-mimic applies its filters only to a trial, so this makes one that is never run.
    let placeholder = Trial::test(test_name(case), || Ok(()));
    !arguments.is_filtered_out(&placeholder)
}

/// Makes the test for a case. `number` is the case's position in the suite, counted from 1.
fn new_trial(case: Case, number: usize, runner: Arc<Mutex<TestRunner>>) -> Trial {
    let name = test_name(&case);
    Trial::test(name, move || {
        let mut runner = runner.lock().unwrap_or_else(PoisonError::into_inner);
        runner.run(&case, number)
    })
}

fn non_empty_env(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn backend_from_env() -> Result<BackendType> {
    let Some(name) = non_empty_env("LANDFALL_BACKEND") else {
        return Ok(BackendType::default());
    };
    BackendType::from_str(&name, false).map_err(|_| {
        let backends = BackendType::value_variants();
        let known = joined(backends.iter().map(|backend| backend.name()), ", ");
        Error::new(format!(
            "LANDFALL_BACKEND is {name}, which is not one of: {known}"
        ))
    })
}

fn kube_context_from_env(backend: BackendType) -> Result<KubeContext> {
    let context = env::var("LANDFALL_CONTEXT").unwrap_or_default();
    if context.is_empty() && !backend.creates_clusters() {
        return Err(Error::new("the existing backend needs LANDFALL_CONTEXT"));
    }
    Ok(KubeContext {
        context,
        ..KubeContext::default()
    })
}

/// The state that the tests of one process share, so that they need only one cluster.
struct TestRunner {
    worker: Worker,
    runtime: Runtime,
    /// The first test that runs opens the folder, so that `--list` leaves the last reports alone.
    folder: Option<ReportFolder>,
    shard: ShardId,
}

impl TestRunner {
    fn new(backend_config: BackendConfig, tools: ToolSource, shard: ShardId) -> Result<Self> {
        let settings = Settings {
            backend_config,
            tools,
            // nextest shows a skip at run time as a pass, so an ignored test that is run anyway has
            // to fail.
            deny_skips: true,
            ..Settings::default()
        };
        Ok(Self {
            worker: Worker::new(settings),
            runtime: runtime()?,
            folder: None,
            shard,
        })
    }

    /// Runs a case as a test, and rewrites the reports to include it. A signal ends the process.
    fn run(&mut self, case: &Case, number: usize) -> Result<(), Failed> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            unopened => {
                let path = report_folder(case, number);
                unopened.insert(ReportFolder::open(&path, self.shard.clone())?)
            }
        };

        let terminal = RefCell::new(Terminal::default());
        let show_downloads = |event: Event| {
            if matches!(event, Event::Downloading { .. } | Event::DownloadFinished) {
                terminal.borrow_mut().show_download(&event);
            }
        };
        let running =
            with_signal_handling(async |stop| self.worker.run(case, stop, &show_downloads).await);
        let (result, signal) = self.runtime.block_on(running)?;

        print_assumptions_and_warnings(&result);
        github::annotate_result(&result, &mut std::io::stdout());
        let outcome = result.outcome;
        let mut description = github::escape_commands(describe(&result));
        if let Some(evidence) = folder.add(result)? {
            description += &format!("\n\nEvidence: {}", evidence.display());
        }
        folder.write()?;

        // libtest has no way to leave out the remaining tests.
        if let Some(signal) = signal {
            process::exit(128 + signal as i32);
        }
        match outcome {
            Outcome::Passed => Ok(()),
            Outcome::Error => Err(format!("no verdict: {description}").into()),
            Outcome::Failed | Outcome::Skipped => Err(description.into()),
        }
    }
}

fn print_assumptions_and_warnings(result: &CaseResult) {
    for line in assumption_lines(&result.assumptions) {
        print_stderr(line);
    }
    for warning in &result.warnings {
        print_stderr(printable(&format!("warning: {warning}")));
    }
}

/// Returns the folder for this process's reports. nextest gives each test a process of its own, so
/// there each test gets a subfolder, and none overwrites another's reports.
fn report_folder(case: &Case, number: usize) -> PathBuf {
    let subfolder = if env::var_os("NEXTEST").is_some() {
        format!("{number}-{}", slug(&case.title()))
    } else {
        String::new()
    };
    Path::new(REPORT_FOLDER).join(subfolder)
}
