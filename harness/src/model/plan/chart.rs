//! Where a chart comes from, and how Helm pulls it.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

/// Where a chart comes from.
#[derive(Debug, Clone, PartialEq)]
pub enum Chart {
    /// A folder or an archive on this machine.
    Local(PathBuf),
    /// A chart that Helm has to pull.
    Remote {
        /// The chart's URL, or its name in `repo`.
        reference: String,
        repo: Option<String>,
        version: Option<String>,
    },
}

impl Chart {
    /// Returns the arguments with which Helm pulls a remote chart into `folder`.
    pub fn pull_arguments(&self, folder: &Path) -> Vec<String> {
        let mut arguments = vec!["pull".into(), format!("--destination={}", folder.display())];
        if let Self::Remote {
            reference,
            repo,
            version,
        } = self
        {
            arguments.extend(repo.iter().map(|repo| format!("--repo={repo}")));
            arguments.extend(version.iter().map(|version| format!("--version={version}")));
            // As with Docker, a registry on this machine is taken to have no TLS.
            if is_local_registry(reference) {
                arguments.push("--plain-http".into());
            }
            arguments.extend(["--".into(), reference.clone()]);
        }
        arguments
    }

    /// The passwords in the chart's URLs, which must not reach a report.
    pub fn credentials(&self) -> Vec<String> {
        match self {
            Self::Local(_) => Vec::new(),
            Self::Remote {
                reference, repo, ..
            } => repo
                .iter()
                .chain([reference])
                .flat_map(|url| credentials_in(url))
                .collect(),
        }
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
    let normalised = url::Url::parse(url)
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
