//! `landfall lint`: loads scenarios as a run would, and starts nothing.

use std::collections::BTreeSet;

use crate::cli::arguments::Lint;
use crate::cli::exit::{CommandResult, Exit};
use crate::model::plan::Purpose;
use crate::report::terminal::print_stdout;
use crate::util::text::counted;

pub fn run(arguments: &Lint) -> CommandResult {
    let cases = arguments
        .input
        .load(Purpose::Either, arguments.machine.kubernetes_versions())?
        .cases;
    if cases.is_empty() {
        return Ok(Exit::NothingRan);
    }
    let scenarios: BTreeSet<&String> = cases.iter().map(|case| &case.scenario).collect();
    print_stdout(format_args!(
        "No problems in {} ({} to run).",
        counted(scenarios.len(), "scenario"),
        cases.len()
    ));
    Ok(Exit::Passed)
}
