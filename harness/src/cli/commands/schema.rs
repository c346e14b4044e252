//! `landfall schema`: prints the JSON Schema of scenario files, or of `report.json`.

use crate::cli::arguments::Schema;
use crate::cli::exit::{CommandResult, Exit};
use crate::load;
use crate::report::Report;
use crate::report::terminal::print_stdout;

pub fn run(arguments: &Schema) -> CommandResult {
    let schema = if arguments.report {
        Report::schema()
    } else {
        load::schema()
    };
    print_stdout(format_args!("{schema:#}"));
    Ok(Exit::Passed)
}
