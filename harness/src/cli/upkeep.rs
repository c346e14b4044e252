//! `landfall doctor` and `landfall clean`.

use clap::ValueEnum;

use super::arguments::Machine;
use super::exit::Exit;
use crate::cluster::backend::{self, Backend};
use crate::report::terminal::{print_error, print_stdout};
use crate::util::error::Result;
use crate::util::process::workspace::{self, Workspace};
use crate::util::text::printable;

/// Describes every backend. The exit code is that of the one that was asked about.
pub async fn doctor(arguments: &Machine) -> Result<Exit> {
    let (tools, mut exit) = (arguments.tools(), Exit::Passed);
    for backend in Backend::value_variants()
        .iter()
        .filter(|own| **own != Backend::Existing || **own == arguments.target.backend)
    {
        let folder = Workspace::create(workspace::unique_temp_path("scratch"))
            .map(|_| "the temporary folder can be written".into());
        let mut findings = vec![tools.diagnose(backend.programs()), folder];
        if *backend == Backend::Kind {
            findings.extend(backend::diagnose_docker(arguments.target.node_image.as_deref()).await);
        }
        let is_ready = findings.iter().all(Result::is_ok);
        print_stdout(format_args!(
            "{}: {}",
            backend.name(),
            if is_ready { "ready" } else { "not ready" }
        ));
        for finding in findings {
            print_stdout(printable(&finding.map_or_else(
                |fault| format!("  ✗ {fault}"),
                |remark| format!("  ● {remark}"),
            )));
        }
        if !is_ready && *backend == arguments.target.backend {
            exit = Exit::NoVerdict;
        }
    }
    Ok(exit)
}

/// Removes the clusters that were kept, or that outlived a killed run. Those in use stay.
pub async fn clean() -> Result<Exit> {
    let mut exit = Exit::Passed;
    let mut removed = backend::remove_abandoned_containers()
        .await
        .unwrap_or_else(|fault| {
            // Without Docker's command there can be no containers of this user's making.
            if fault.log.is_some() {
                print_error(format_args!("containers were not cleaned: {fault}"));
                exit = Exit::NoVerdict;
            }
            vec![]
        });
    removed.extend(workspace::remove_abandoned()?);
    removed.sort();
    removed.dedup();
    removed
        .iter()
        .for_each(|folder| print_stdout(printable(&format!("Removed {}", folder.display()))));
    if removed.is_empty() && exit == Exit::Passed {
        print_stdout("There is nothing to remove.");
    }
    Ok(exit)
}
