//! Starts child processes, and makes sure that none outlives Landfall or reaches another cluster.
//!
//! Use [`output`] for a short command, and a [`Workspace`](workspace::Workspace) for anything that
//! runs for long or may start processes of its own.

pub mod environment;
mod log;
mod tag;
pub mod workspace;

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Output;

/// Runs a short command without blocking other tasks, and captures its output. A non-zero exit
/// status is not an error.
pub async fn output(command: duct::Expression) -> io::Result<Output> {
    let command = command
        .stdin_null()
        .stdout_capture()
        .stderr_capture()
        .unchecked()
        .before_spawn(|command| {
            log::log_start(command);
            // In a group of its own, the command does not get a Ctrl-C that is meant for Landfall.
            command.process_group(0);
            Ok(())
        });
    tokio::task::spawn_blocking(move || command.run()).await?
}
