//! The `landfall` command.

mod arguments;
mod exit;
mod inspect;
mod run;

use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    let exit = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Lint(input) => inspect::lint(&input),
        Command::List(input) => inspect::list(&input),
    };
    ExitCode::from(exit as u8)
}
