//! `landfall list`: prints the name of each case that a run would have.

use crate::cli::arguments::Lint;
use crate::cli::exit::{CommandResult, Exit};
use crate::model::plan::Purpose;
use crate::report::terminal::print_stdout;
use crate::util::text::printable;

pub fn run(arguments: &Lint) -> CommandResult {
    let cases = arguments
        .input
        .load(Purpose::Either, arguments.machine.kubernetes_versions())?
        .cases;
    if cases.is_empty() {
        return Ok(Exit::NothingRan);
    }
    for case in &cases {
        print_stdout(printable(&case.title()));
    }
    Ok(Exit::Passed)
}
