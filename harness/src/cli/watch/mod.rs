//! `landfall run --watch`: after each save, runs the cases that are no longer what they were.

mod inputs;
mod stamps;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::arguments::Run;
use super::exit::Exit;
use super::run::Session;
use crate::fault::Result;
use crate::load::{self, Problem, Request, Suite};
use crate::plan::Case;
use crate::provision::Address;
use crate::report::ReportFolder;
use crate::report::terminal::say;
use crate::run::{CaseResult, Outcome};
use inputs::Inputs;
use stamps::Stamps;

/// Bad input may lack a file in a folder that nobody knows to watch.
const RETRY_OF_BAD_INPUT: Duration = Duration::from_secs(2);
const WATCHING: &str = "Watching for changes. Ctrl-C stops.\n";

/// The results that the reports show, with what each came from.
type Standing = Vec<(Inputs, CaseResult)>;

/// Returns only once it is stopped.
pub async fn watch(arguments: &Run, address: &Address, stop: &CancellationToken) -> Result<Exit> {
    let (purpose, has_own_binaries) =
        (arguments.machine.target.backend.purpose(), arguments.machine.has_own_binaries());
    let request = arguments.input.request(purpose, has_own_binaries);
    let (mut session, mut standing, mut watched) = (None, Standing::new(), BTreeSet::new());
    // The problems that were shown last; none before the first round.
    let mut shown: Option<Vec<String>> = None;
    loop {
        let (suite, mut stamps) = load_with_stamps(&request, &mut watched);
        let problems: Vec<String> = suite.cases.as_ref().err().into_iter().flatten().map(Problem::brief).collect();
        let is_news = shown.replace(problems.clone()).is_none_or(|shown| shown != problems);
        if problems.is_empty() {
            let Ok(cases) = arguments.input.choose(suite, purpose, has_own_binaries) else { return Ok(Exit::BadInput) };
            let inputs: Vec<Inputs> = cases.iter().map(Inputs::of).collect();
            if is_news || !inputs.iter().eq(standing.iter().map(|(inputs, _)| inputs)) {
                let session = session.get_or_insert_with(|| Session::new(arguments, address, &cases));
                standing = round(session, &cases, inputs, &standing, stop).await?;
                stop.run_until_cancelled(async { say(WATCHING) }).await;
            }
            standing.iter().for_each(|(inputs, _)| stamps.extend(inputs.stamps()));
        } else if is_news {
            let _unwritable = ReportFolder::clear(&arguments.report_dir).map(drop);
            let _shown = arguments.input.choose(suite, purpose, has_own_binaries);
            say(WATCHING);
        }
        let patience = if problems.is_empty() { Duration::MAX } else { RETRY_OF_BAD_INPUT };
        if stop.run_until_cancelled(tokio::time::timeout(patience, stamps.until_saved())).await.is_none() {
            return Ok(Exit::Interrupted);
        }
    }
}

/// Every stamp is older than the reading of its file, so that no save falls between the two.
fn load_with_stamps(request: &Request, watched: &mut BTreeSet<PathBuf>) -> (Suite, Stamps) {
    loop {
        watched.extend(request.paths.iter().flat_map(|root| stamps::tree(root)).filter(|path| path.is_dir()));
        let (stamps, suite, known) = (Stamps::of(watched.iter().cloned()), load::suite(request), watched.len());
        let folders = suite.files.iter().filter_map(|file| file.parent()).map(|folder| Path::new(".").join(folder));
        watched.extend(folders.chain(suite.files.iter().cloned()));
        if watched.len() == known {
            return (suite, stamps);
        }
    }
}

async fn round(
    session: &mut Session<'_>,
    cases: &[Case],
    mut inputs: Vec<Inputs>,
    standing: &Standing,
    stop: &CancellationToken,
) -> Result<Standing> {
    let has_a_verdict = |result: &CaseResult| matches!(result.outcome, Outcome::Passed | Outcome::Failed);
    let still_true = |own: &Inputs| standing.iter().find(|(earlier, result)| earlier == own && has_a_verdict(result));
    let known: Vec<Option<CaseResult>> = inputs.iter().map(|own| Some(still_true(own)?.1.clone())).collect();
    let due = inputs.iter().zip(&known).filter(|(_, known)| known.is_none());
    let writable: Vec<PathBuf> = due.flat_map(|(own, _)| own.named_in_scripts.clone()).collect();

    let results = RefCell::new(vec![]);
    session.round(cases, known, stop, &|result| results.borrow_mut().push(result.clone())).await?;
    // A script may write the files that it names, and must not set itself off by that.
    inputs.iter_mut().zip(cases).for_each(|(own, case)| own.accept_changes(case, &writable));
    Ok(inputs.into_iter().zip(results.into_inner()).collect())
}
