//! The `landfall` command.

mod arguments;
mod capture;
mod commands;
mod exit;
mod fix;
mod generated;
mod input;
mod origin;
mod repositories;
mod session;
mod watch;

use std::process::ExitCode;

use clap::Parser;

use crate::cluster::run_if_agent;
use crate::report::log;
use crate::report::terminal::{lost_output, print_error, print_problems, record_write_result};
use crate::util::error::CommandError;
use crate::util::runtime::runtime;
use arguments::{Arguments, Command};
use exit::{CommandResult, Exit};

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    if let Some(exit) = run_if_agent() {
        return exit;
    }
    let mut exit = match Arguments::try_parse() {
        Ok(arguments) => run(&arguments.command).unwrap_or_else(report_error),
        // clap returns the help and the version as errors too.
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

fn run(command: &Command) -> CommandResult {
    log::init_from_env()?;
    match command {
        Command::Run(arguments) => block_on(commands::run::run(arguments)),
        Command::Try(arguments) => block_on(commands::try_install::run(arguments)),
        Command::Diff(arguments) => block_on(commands::diff::run(arguments)),
        Command::Check(arguments) => block_on(commands::check::run(arguments)),
        Command::Explain(arguments) => block_on(commands::explain::run(arguments)),
        Command::Capture(arguments) => block_on(commands::capture::run(arguments)),
        Command::Merge(arguments) => commands::merge::run(arguments),
        Command::Lint(arguments) => block_on(commands::lint::run(arguments)),
        Command::List(arguments) => commands::list::run(arguments),
        Command::Init(arguments) => commands::init::run(arguments),
        Command::Schema(arguments) => commands::schema::run(arguments),
        Command::Completions(arguments) => commands::completions::run(arguments),
        Command::Doctor(arguments) => block_on(commands::doctor::run(arguments)),
        Command::Clean => block_on(commands::clean::run()),
    }
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    let runtime = runtime()?;
    let exit = runtime.block_on(command);
    // Dropping the runtime would wait for any child command that an interruption left running.
    runtime.shutdown_background();
    exit
}

fn report_error(error: CommandError) -> Exit {
    match error {
        CommandError::BadInput(problems) => {
            print_problems(&problems);
            Exit::BadInput
        }
        CommandError::Broken(error) => {
            print_error(error);
            Exit::NoVerdict
        }
    }
}
