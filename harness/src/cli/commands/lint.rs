//! `landfall lint`: loads scenarios as a run would, and starts no cluster.

use std::collections::BTreeSet;

use crate::cli::arguments::Lint;
use crate::cli::exit::{CommandResult, Exit};
use crate::cli::repositories;
use crate::model::plan::{Case, Purpose};
use crate::report::terminal::print_stdout;
use crate::util::text::counted;

pub async fn run(arguments: &Lint) -> CommandResult {
    let mut cases = arguments
        .input
        .load(Purpose::Either, arguments.machine.kubernetes_versions())?
        .cases;
    if cases.is_empty() {
        return Ok(Exit::NothingRan);
    }
    repositories::resolve(&mut cases, &arguments.machine).await?;
    for plan in cases.iter_mut().flat_map(Case::repositories_mut) {
        plan.resolved.take().transpose()?;
    }
    let scenarios: BTreeSet<&String> = cases.iter().map(|case| &case.scenario).collect();
    print_stdout(format_args!(
        "No problems in {} ({} to run).",
        counted(scenarios.len(), "scenario"),
        cases.len()
    ));
    Ok(Exit::Passed)
}
