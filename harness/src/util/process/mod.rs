//! Starts child processes, and makes sure that none outlives Landfall or reaches another cluster.

pub mod environment;
mod tag;
pub mod workspace;

use std::os::unix::process::CommandExt;

/// Runs a short command without holding up other tasks, and captures what it says.
pub async fn output(command: duct::Expression) -> std::io::Result<std::process::Output> {
    // A Ctrl-C at the terminal is for Landfall to act on.
    let command = command.before_spawn(|command| {
        command.process_group(0);
        Ok(())
    });
    tokio::task::spawn_blocking(move || {
        command
            .stdin_null()
            .stdout_capture()
            .stderr_capture()
            .unchecked()
            .run()
    })
    .await?
}
