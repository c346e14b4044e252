//! Gets a chart onto this machine, and finds the credentials in its address.

use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use super::command;
use crate::model::plan::Chart;
use crate::run::steps::StepContext;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::hex;

/// Returns the chart's folder or archive. A remote chart is pulled once for each cluster.
pub async fn fetch(context: &StepContext<'_>, chart: &Chart) -> Result<PathBuf> {
    let (reference, repo, version) = match chart {
        Chart::Local(path) => return Ok(path.clone()),
        Chart::Remote {
            reference,
            repo,
            version,
        } => (reference, repo, version),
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
    let mut arguments = vec!["pull".into(), format!("--destination={}", folder.display())];
    if let Some(repo) = repo {
        arguments.push(format!("--repo={repo}"));
    }
    if let Some(version) = version {
        arguments.push(format!("--version={version}"));
    }
    // As with Docker, a registry on this machine is taken to have no TLS.
    if is_local_registry(reference) {
        arguments.push("--plain-http".into());
    }
    arguments.extend(["--".into(), reference.clone()]);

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

/// The passwords in a chart's URLs, which must not reach a report.
pub fn credentials(chart: &Chart) -> Vec<String> {
    match chart {
        Chart::Local(_) => Vec::new(),
        Chart::Remote {
            reference, repo, ..
        } => repo
            .iter()
            .chain([reference])
            .flat_map(|url| credentials_in(url))
            .collect(),
    }
}

/// Returns a URL's password, or its user if it has only that. Tools print it in several spellings:
/// as it was written, normalised, and decoded.
fn credentials_in(url: &str) -> Vec<String> {
    let authority = url
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next())
        .unwrap_or_default();
    let written = authority.rsplit_once('@').map(|(user_info, _)| {
        user_info
            .split_once(':')
            .map_or(user_info, |(_, password)| password)
    });
    let normalised = reqwest::Url::parse(url)
        .ok()
        .and_then(|url| url.password().map(String::from));
    let decoded = written.map(|secret| percent_decode_str(secret).decode_utf8_lossy().into_owned());
    [written.map(String::from), normalised, decoded]
        .into_iter()
        .flatten()
        .collect()
}

fn is_local_registry(reference: &str) -> bool {
    ["oci://localhost", "oci://127.0.0.1"]
        .iter()
        .filter_map(|host| reference.strip_prefix(host))
        .any(|rest| rest.starts_with([':', '/']))
}

fn first_file_in(folder: &Path) -> Option<PathBuf> {
    fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|entry| entry.path())
        .next()
}
