//! `landfall completions`: prints a shell's completion script.

use std::io::Write;

use clap::CommandFactory;

use crate::cli::arguments::{Arguments, Completions};
use crate::cli::exit::{CommandResult, Exit};
use crate::report::terminal::record_write_result;

pub fn run(arguments: &Completions) -> CommandResult {
    // clap_complete panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut Arguments::command(),
        "landfall",
        &mut script,
    );
    record_write_result(std::io::stdout().write_all(&script));
    Ok(Exit::Passed)
}
