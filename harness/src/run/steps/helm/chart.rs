//! Gets a chart onto this machine.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::command;
use crate::model::plan::Chart;
use crate::run::steps::StepContext;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::hex;

/// Returns the chart's folder or archive. A remote chart is pulled once for each cluster.
pub async fn fetch(context: &StepContext<'_>, chart: &Chart) -> Result<PathBuf> {
    let reference = match chart {
        Chart::Local(path) => return Ok(path.clone()),
        Chart::Remote { reference, .. } => reference,
    };
    let digest = Sha256::digest(format!("{chart:?}"));
    let folder = context
        .cluster
        .case_folder()
        .with_file_name(format!("chart-{}", hex(&digest[..8])));
    if let Some(archive) = first_file_in(&folder) {
        return Ok(archive);
    }

    fs::create_dir_all(&folder).context("making a folder for a chart")?;
    let arguments = chart.pull_arguments(&folder);
    let output = context
        .within(
            "the chart to be pulled",
            command::run(context.cluster, &arguments),
        )
        .await?;
    if let Some(message) = output.error_message() {
        return Err(Error::new(format!(
            "the chart {reference} could not be pulled: {message}"
        )));
    }
    first_file_in(&folder).ok_or_else(|| Error::new(format!("Helm pulled nothing for {reference}")))
}

fn first_file_in(folder: &Path) -> Option<PathBuf> {
    fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|entry| entry.path())
        .next()
}
