//! `landfall clean`: removes the clusters that were kept, or that outlived a killed run. It leaves
//! those of running Landfall processes, and of other users, alone.

use crate::cli::exit::{CommandResult, Exit};
use crate::cluster::backend::remove_abandoned_containers;
use crate::report::terminal::{print_error, print_stdout};
use crate::util::process::workspace;
use crate::util::text::printable;

pub async fn run() -> CommandResult {
    let mut exit = Exit::Passed;
    let mut removed = Vec::new();
    match remove_abandoned_containers().await {
        Ok(folders) => removed = folders,
        // An error without a log means that there is no `docker`, and so no container either.
        Err(error) if error.log.is_none() => {}
        Err(error) => {
            print_error(format_args!("containers were not cleaned: {error}"));
            exit = Exit::NoVerdict;
        }
    }
    removed.extend(workspace::remove_abandoned()?);
    removed.sort();
    removed.dedup();

    for folder in &removed {
        print_stdout(printable(&format!("Removed {}", folder.display())));
    }
    if removed.is_empty() && exit == Exit::Passed {
        print_stdout("There is nothing to remove.");
    }
    Ok(exit)
}
