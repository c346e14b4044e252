//! `landfall check`: judges a live cluster, a dump or a snapshot. It never writes to the cluster.

use std::time::Instant;

use crate::cli::arguments::Check;
use crate::cli::exit::CommandResult;
use crate::cli::session::write_reports_and_summary;
use crate::model::plan::{KubernetesVersions, Purpose};
use crate::report::ReportFolder;
use crate::report::terminal::{Detail, Terminal};
use crate::run::{self, Event};

pub async fn run(arguments: &Check) -> CommandResult {
    let started = Instant::now();
    ReportFolder::remove_stale_reports(&arguments.report_dir);
    let hints = arguments.origin.hints.load()?;
    let selection = arguments
        .input
        .load(Purpose::Check, KubernetesVersions::Any)?;
    let results = run::check(&selection.cases, &arguments.origin.source(), &hints).await?;

    let mut terminal = Terminal::default();
    let mut folder = ReportFolder::open(&arguments.report_dir, selection.shard)?;
    for result in results {
        terminal.show(&Event::Finished(result.clone().into()));
        folder.add(result)?;
    }
    Ok(write_reports_and_summary(
        &folder,
        &arguments.report_dir,
        started,
        Detail::Failures,
    )?)
}
