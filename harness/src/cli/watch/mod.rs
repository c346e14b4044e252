//! `landfall run --watch`: after each save, runs the cases that are no longer what they were.

mod inputs;
mod stamps;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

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
use stamps::Stamps;

/// A new file may appear in a folder that nothing has been read from, so all is loaded again this often.
const RELOAD: Duration = Duration::from_secs(2);
const WATCHING: &str = "Watching for changes. Ctrl-C stops.\n";

/// A result that the reports show.
struct Standing {
    result: CaseResult,
    inputs: Inputs,
    /// Whether its files changed during the last round.
    was_disturbed: bool,
}

/// Returns only once it is stopped.
pub async fn watch(
    arguments: &Run,
    address: &KubeContext,
    stop: &CancellationToken,
) -> Result<Exit> {
    let machine = &arguments.machine;
    let request = arguments.input.request(
        machine.target.backend.purpose(),
        machine.kubernetes_versions(),
    );
    let (mut session, mut standing, mut watched) = (None, Vec::<Standing>::new(), BTreeSet::new());
    // The problems that were shown last; none before the first round.
    let mut shown: Option<Vec<String>> = None;
    loop {
        let (started, (suite, mut stamps)) =
            (Instant::now(), load_with_stamps(&request, &mut watched));
        let (choice, patience) = (
            arguments.input.select(suite, &request),
            started.elapsed() * 20,
        );
        let problems: Vec<String> = choice
            .as_ref()
            .err()
            .into_iter()
            .flatten()
            .map(Problem::one_line)
            .collect();
        let is_news = shown
            .replace(problems.clone())
            .is_none_or(|shown| shown != problems);
        match choice {
            Ok(choice) => {
                let inputs: Vec<Inputs> = choice
                    .cases
                    .iter()
                    .map(|case| Inputs::of(case, &arguments.report_dir))
                    .collect();
                inputs.iter().for_each(|own| stamps.extend(own.stamps()));
                if is_news || !inputs.iter().eq(standing.iter().map(|own| &own.inputs)) {
                    choice.print_notes();
                    let session = session
                        .get_or_insert_with(|| Session::new(arguments, address, &choice.cases));
                    standing = round(session, &choice, inputs, &standing, stop).await?;
                    stop.run_until_cancelled(async { print_stdout(WATCHING) })
                        .await;
                }
            }
            Err(problems) if is_news => {
                ReportFolder::remove_stale_reports(&arguments.report_dir);
                print_problems(&problems);
                print_stdout(WATCHING);
            }
            Err(_) => {}
        }
        if stop
            .run_until_cancelled(tokio::time::timeout(
                patience.max(RELOAD),
                stamps.until_saved(),
            ))
            .await
            .is_none()
        {
            return Ok(Exit::Interrupted);
        }
    }
}

/// Every stamp is older than the reading of its file, so that no save falls between the two.
fn load_with_stamps(request: &Request, watched: &mut BTreeSet<PathBuf>) -> (Suite, Stamps) {
    loop {
        watched.extend(
            request
                .paths
                .iter()
                .flat_map(|root| stamps::tree(root))
                .filter(|path| path.is_dir()),
        );
        let (stamps, suite, known) = (
            Stamps::of(watched.iter().cloned()),
            load::suite(request),
            watched.len(),
        );
        let folders = suite
            .files
            .iter()
            .filter_map(|file| file.parent())
            .map(|folder| Path::new(".").join(folder));
        watched.extend(folders.chain(suite.files.iter().cloned()));
        if watched.len() == known {
            return (suite, stamps);
        }
    }
}

async fn round(
    session: &mut Session<'_>,
    Selection { cases, shard, .. }: &Selection,
    inputs: Vec<Inputs>,
    earlier: &[Standing],
    stop: &CancellationToken,
) -> Result<Vec<Standing>> {
    let with_a_verdict = || {
        earlier
            .iter()
            .filter(|own| matches!(own.result.outcome, Outcome::Passed | Outcome::Failed))
    };
    let known = inputs
        .iter()
        .map(|now| {
            Some(
                with_a_verdict()
                    .find(|own| own.inputs == *now)?
                    .result
                    .clone(),
            )
        })
        .collect();
    let results = RefCell::new(vec![]);
    session
        .round(cases, shard, known, stop, &|result| {
            results.borrow_mut().push(result.clone())
        })
        .await?;

    let stand = |((case, before), result): ((&Case, Inputs), CaseResult)| {
        let after = Inputs::of(case, session.report_dir);
        // Files that change in two rounds in a row are ones that a script writes, and must not set it off for ever.
        match earlier
            .iter()
            .any(|own| own.was_disturbed && own.result.title() == result.title())
        {
            true => Standing {
                result,
                inputs: after,
                was_disturbed: false,
            },
            false => Standing {
                result,
                was_disturbed: after != before,
                inputs: before,
            },
        }
    };
    Ok(cases
        .iter()
        .zip(inputs)
        .zip(results.into_inner())
        .map(stand)
        .collect())
}
