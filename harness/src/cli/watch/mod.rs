//! `landfall run --watch`: after each save, runs the cases whose inputs have changed.
//!
//! The other cases keep their verdicts, so the reports of every round cover the entire selection.

mod inputs;
mod stamps;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use super::input::Selection;
use super::session::Session;
use crate::cluster::backend::KubeContext;
use crate::load::{self, Request, Suite};
use crate::model::plan::Case;
use crate::report::ReportFolder;
use crate::report::terminal::{print_problems, print_stdout};
use crate::run::{CaseResult, Outcome};
use crate::util::error::Result;
use crate::util::yaml::Problem;
use inputs::Inputs;
use stamps::{Stamps, walk};

/// Everything is loaded again this often even without a save, because a new file may appear in a
/// folder that nothing has been read from.
const MIN_RELOAD_INTERVAL: Duration = Duration::from_secs(2);
/// Without a save, the pause after a load lasts at least this many times as long as the load did.
const IDLE_FACTOR: u32 = 20;
const WATCHING_MESSAGE: &str = "Watching for changes. Ctrl-C stops.\n";

/// Runs the selected cases, and runs them again as their files change, until `stop` is cancelled.
pub async fn watch(
    arguments: &Run,
    context: &KubeContext,
    stop: &CancellationToken,
) -> Result<Exit> {
    let machine = &arguments.machine;
    let request = arguments.input.request(
        machine.target.backend.purpose(),
        machine.kubernetes_versions(),
    );
    let mut watcher = Watcher {
        arguments,
        context,
        stop,
        session: None,
        last_round: Vec::new(),
        last_problems: None,
    };
    let mut watched_paths = BTreeSet::new();

    loop {
        let started = Instant::now();
        let (suite, mut stamps) = load_with_stamps(&request, &mut watched_paths);
        let selection = arguments.input.select(suite, &request);
        let reload_interval = MIN_RELOAD_INTERVAL.max(started.elapsed() * IDLE_FACTOR);

        match selection {
            Ok(selection) => watcher.run_if_changed(&selection, &mut stamps).await?,
            Err(problems) => watcher.show_problems_if_changed(&problems),
        }

        let save_or_reload = timeout(reload_interval, stamps.wait_for_save());
        if stop.run_until_cancelled(save_or_reload).await.is_none() {
            return Ok(Exit::Interrupted);
        }
    }
}

/// Loads the suite, and returns it with the stamps of its files and folders.
///
/// Each stamp has to be taken before its file is read, or a save between the two would be missed.
/// A load that finds new files therefore adds them to `watched_paths` and is repeated.
fn load_with_stamps(request: &Request, watched_paths: &mut BTreeSet<PathBuf>) -> (Suite, Stamps) {
    loop {
        for root in &request.paths {
            watched_paths.extend(walk(root).filter(|path| path.is_dir()));
        }
        let stamped_count = watched_paths.len();
        let stamps = Stamps::read(watched_paths.iter().cloned());
        let suite = load::suite(request);

        for file in &suite.files {
            if let Some(folder) = file.parent() {
                // The parent of a bare file name is the empty path, which has no metadata.
                watched_paths.insert(Path::new(".").join(folder));
            }
            watched_paths.insert(file.clone());
        }
        if watched_paths.len() == stamped_count {
            return (suite, stamps);
        }
    }
}

/// The state that is kept from one load of the suite to the next.
struct Watcher<'a> {
    arguments: &'a Run,
    context: &'a KubeContext,
    stop: &'a CancellationToken,
    /// The first round creates the session, because its settings depend on the cases.
    session: Option<Session<'a>>,
    /// The results that the last round reported, in the order of their cases.
    last_round: Vec<CachedResult>,
    /// The problems of the last load, as one line each. `None` before the first load.
    last_problems: Option<Vec<String>>,
}

/// A case's latest result, with the state of the inputs that it holds for.
struct CachedResult {
    result: CaseResult,
    inputs: Inputs,
    /// Whether the case's files changed while the last round ran.
    changed_during_round: bool,
}

impl Watcher<'_> {
    /// Runs a round if any case has changed, or if the last load was not a valid one. Adds the
    /// files that the cases depend on to `stamps`.
    async fn run_if_changed(&mut self, selection: &Selection, stamps: &mut Stamps) -> Result<()> {
        let is_newly_valid = self.record_problems(&[]);
        let mut inputs = Vec::new();
        for case in &selection.cases {
            let case_inputs = Inputs::read(case, &self.arguments.report_dir);
            stamps.merge(case_inputs.stamps());
            inputs.push(case_inputs);
        }

        let last_inputs = self.last_round.iter().map(|cached| &cached.inputs);
        if !is_newly_valid && inputs.iter().eq(last_inputs) {
            return Ok(());
        }

        selection.print_notes();
        self.run_round(selection, inputs).await?;
        if !self.stop.is_cancelled() {
            print_stdout(WATCHING_MESSAGE);
        }
        Ok(())
    }

    fn show_problems_if_changed(&mut self, problems: &[Problem]) {
        if self.record_problems(problems) {
            ReportFolder::remove_stale_reports(&self.arguments.report_dir);
            print_problems(problems);
            print_stdout(WATCHING_MESSAGE);
        }
    }

    /// Records the problems of a load. Returns whether it is the first load, or has other problems
    /// than the last one had.
    fn record_problems(&mut self, problems: &[Problem]) -> bool {
        let lines: Vec<String> = problems.iter().map(Problem::one_line).collect();
        let has_changed = self.last_problems.as_ref() != Some(&lines);
        self.last_problems = Some(lines);
        has_changed
    }

    /// Runs the cases that have no verdict for their current `inputs`, and writes the reports.
    async fn run_round(&mut self, selection: &Selection, inputs: Vec<Inputs>) -> Result<()> {
        let Selection { cases, shard, .. } = selection;
        let reused: Vec<Option<CaseResult>> = inputs
            .iter()
            .map(|case_inputs| self.find_verdict(case_inputs).cloned())
            .collect();

        let results = RefCell::new(Vec::new());
        let on_result = |result: &CaseResult| results.borrow_mut().push(result.clone());
        let session = self
            .session
            .get_or_insert_with(|| Session::new(self.arguments, self.context, cases));
        session
            .run_round(cases, shard, reused, self.stop, &on_result)
            .await?;

        let mut round = Vec::new();
        for ((case, inputs_before), result) in cases.iter().zip(inputs).zip(results.into_inner()) {
            round.push(self.pair_with_inputs(case, result, inputs_before));
        }
        self.last_round = round;
        Ok(())
    }

    /// Finds the last round's verdict for the same inputs. An error or a skip is never reused.
    fn find_verdict(&self, inputs: &Inputs) -> Option<&CaseResult> {
        self.last_round
            .iter()
            .filter(|cached| cached.inputs == *inputs)
            .map(|cached| &cached.result)
            .find(|result| matches!(result.outcome, Outcome::Passed | Outcome::Failed))
    }

    /// Pairs a result with the inputs from before its round, so that a save during the round makes
    /// the case run again.
    fn pair_with_inputs(&self, case: &Case, result: CaseResult, before: Inputs) -> CachedResult {
        let after = Inputs::read(case, &self.arguments.report_dir);
        let changed_during_last_round = self
            .last_round
            .iter()
            .any(|cached| cached.changed_during_round && cached.result.title() == result.title());

        // Files that change in two rounds in a row are ones that the case's script writes. Their
        // new state is accepted, or the case would trigger itself for ever.
        if changed_during_last_round {
            return CachedResult {
                result,
                inputs: after,
                changed_during_round: false,
            };
        }
        CachedResult {
            result,
            changed_during_round: after != before,
            inputs: before,
        }
    }
}
