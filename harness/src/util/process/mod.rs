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

/// Lets this process open `wanted` files if the system allows it, and returns how many it may open.
pub fn raise_open_file_limit(wanted: u64) -> u64 {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};

    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let raised = soft.max(wanted.min(hard));
    setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised)
}
