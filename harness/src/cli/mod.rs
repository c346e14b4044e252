//! The `landfall` command.

mod arguments;
mod capture;
mod exit;
mod fleet;
mod input;
mod merge;
mod run;
mod session;
mod setup;
mod trial;
mod upkeep;
mod watch;

use std::process::ExitCode;

use clap::Parser;

use crate::report::terminal::{lost_output, print_error, record_write_result};
use crate::util::error::Result;
use arguments::{Arguments, Command};
use exit::Exit;

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    if let Some(exit) = crate::cluster::backend::run_if_agent() {
        return exit;
    }
    let mut exit = match Arguments::try_parse() {
        Ok(arguments) => dispatch(arguments.command),
        // Help and the version come this way too.
        Err(message) => {
            record_write_result(message.print());
            if message.use_stderr() {
                Exit::BadInput
            } else {
                Exit::Passed
            }
        }
    };
    if let Some(cause) = lost_output() {
        print_error(format_args!("the output could not be written: {cause}"));
        if matches!(exit, Exit::Passed | Exit::Failed) {
            exit = Exit::NoVerdict;
        }
    }
    ExitCode::from(exit as u8)
}

fn dispatch(command: Command) -> Exit {
    match command {
        Command::Run(arguments) => finish(run::run(&arguments)),
        Command::Try(arguments) => finish(trial::run(&arguments)),
        Command::Check(arguments) => finish(fleet::check(&arguments)),
        Command::Explain(arguments) => finish(fleet::explain(&arguments)),
        Command::Capture(arguments) => finish(fleet::capture(&arguments)),
        Command::Merge(arguments) => finish(async { merge::merge(&arguments) }),
        Command::Lint(arguments) => input::lint(&arguments),
        Command::List(arguments) => input::list(&arguments),
        Command::Init(arguments) => finish(async { setup::init(&arguments.folder) }),
        Command::Schema => setup::schema(),
        Command::Completions(arguments) => setup::completions(arguments.shell),
        Command::Doctor(arguments) => finish(upkeep::doctor(&arguments)),
        Command::Clean => finish(upkeep::clean()),
    }
}

fn finish(command: impl Future<Output = Result<Exit>>) -> Exit {
    let outcome = crate::util::runtime::runtime().and_then(|runtime| {
        let exit = runtime.block_on(command);
        runtime.shutdown_background();
        exit
    });
    outcome.unwrap_or_else(|fault| {
        print_error(fault);
        Exit::NoVerdict
    })
}
