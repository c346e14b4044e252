//! Locates a chart, and finds out as much about it as is possible without running Helm.

use std::fs;
use std::path::{self, Path};

use super::{describe_alternatives, validate_release_name};
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::gpu_operator::is_release;
use crate::model::plan::Chart;
use crate::util::text::joined;
use crate::util::yaml::YamlNode;

/// The version of the GPU Operator that a chart installs.
pub enum OperatorVersion {
    Known(String),
    /// Only installing the chart will show the version, if it has the operator at all.
    Unknown,
}

/// Works out which chart `name` means: one in `repo`, one at a URL, or a local folder or archive.
pub fn resolve_chart(
    name: &str,
    repo: Option<String>,
    version: Option<String>,
    folders: &Folders,
) -> Result<Chart, String> {
    if repo.is_none() && !name.contains("://") {
        return resolve_local_chart(name, folders);
    }
    remote_chart(name, repo, version)
}

/// Returns the chart called `name` in `repo`, or else the one whose URL is `name`.
pub fn remote_chart(
    name: &str,
    repo: Option<String>,
    version: Option<String>,
) -> Result<Chart, String> {
    match repo {
        // Helm takes a chart in an OCI registry as one URL, not as a name in a repository.
        Some(repo) if repo.starts_with("oci://") => {
            let url = format!("{}/{name}", repo.trim_end_matches('/'));
            remote_chart(&url, None, version)
        }
        Some(repo) if !repo.contains("://") => Err(format!("the repository `{repo}` is not a URL")),
        repo => Ok(Chart::Remote {
            reference: name.into(),
            repo,
            version,
        }),
    }
}

fn resolve_local_chart(name: &str, folders: &Folders) -> Result<Chart, String> {
    let path = folders.home.join(name);

    // A chart in the scratch folder does not exist until an earlier step has written it.
    let is_generated = path.starts_with(folders.scratch);
    if is_generated || path.is_file() || is_chart_folder(&path) {
        let absolute_path = path::absolute(path).map_err(|error| error.to_string())?;
        return Ok(Chart::Local(absolute_path));
    }

    let hint = describe_alternatives(&path, looks_like_chart);
    Err(format!(
        "there is no chart at {name}{hint}. For one in a repository, give `repo`"
    ))
}

fn is_chart_folder(path: &Path) -> bool {
    path.join("Chart.yaml").is_file()
}

fn looks_like_chart(path: &Path) -> bool {
    is_chart_folder(path) || path.extension().is_some_and(|extension| extension == "tgz")
}

/// Derives a release name from the chart's name, or returns `release` if that gives no valid one.
pub fn default_release_name(chart: &Chart) -> String {
    let chart_name = guess_chart_name(chart).to_lowercase();

    // The first word with a dot starts the version, as in `gpu-operator-v26.3.3.tgz`.
    let words = chart_name
        .trim_end_matches(".tgz")
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
        .take_while(|word| !word.contains('.'));
    let name = joined(words, "-");

    if validate_release_name(&name).is_ok() {
        name
    } else {
        "release".into()
    }
}

/// Returns the name in a local chart's `Chart.yaml`, or else the last part of its path or URL.
fn guess_chart_name(chart: &Chart) -> String {
    match chart {
        Chart::Remote { reference, .. } => file_name(Path::new(reference)),
        Chart::Local(path) => {
            let path = path.canonicalize().unwrap_or_else(|_| path.clone());
            let metadata = read_chart_metadata(&path);
            match metadata
                .as_ref()
                .and_then(|metadata| metadata.get_text("name"))
            {
                Some(name) => name.to_owned(),
                None => file_name(&path),
            }
        }
    }
}

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Reads the `Chart.yaml` in `folder`. Its problems are left for Helm to report.
fn read_chart_metadata(folder: &Path) -> Option<YamlNode> {
    let documents = Reader::default().file(&folder.join("Chart.yaml"), None)?;
    documents.into_iter().next()
}

/// Returns the version of the GPU Operator that a chart installs.
///
/// `None` means that the chart clearly names no version of the operator: it is local, and no
/// version in its `Chart.yaml` looks like one of the operator's releases.
pub fn find_operator_version(chart: &Chart) -> Option<OperatorVersion> {
    match chart {
        Chart::Remote {
            reference,
            version: Some(version),
            ..
        } if is_release(version) => Some(version_if_operator(reference, version)),
        Chart::Remote { .. } => Some(OperatorVersion::Unknown),
        Chart::Local(path) => {
            let Some(metadata) = read_chart_metadata(path) else {
                return Some(OperatorVersion::Unknown);
            };
            let name = metadata.get_text("name").unwrap_or_default();
            let version = ["appVersion", "version"]
                .into_iter()
                .filter_map(|key| metadata.get_text(key))
                .find(|version| is_release(version))?;
            Some(version_if_operator(name, version))
        }
    }
}

/// A chart's version is known to be the operator's only if the chart has the operator's name.
fn version_if_operator(chart_name: &str, version: &str) -> OperatorVersion {
    if chart_name.ends_with("gpu-operator") {
        OperatorVersion::Known(version.to_owned())
    } else {
        OperatorVersion::Unknown
    }
}

/// Returns the dependencies in a chart folder's `Chart.yaml` that its `charts` folder lacks. Helm
/// refuses such a chart even if they are turned off.
pub fn find_missing_subcharts(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder.join("charts"))
        .into_iter()
        .flatten()
        .flatten();
    let present: Vec<String> = entries
        .map(|entry| guess_chart_name(&Chart::Local(entry.path())))
        .collect();
    let is_present = |name: &str| {
        let is_archive = |file: &str| file.ends_with(".tgz") && file.starts_with(name);
        present.iter().any(|own| own == name || is_archive(own))
    };

    let metadata = read_chart_metadata(folder);
    let dependencies = metadata.as_ref().and_then(|own| own.get("dependencies"));
    dependencies
        .into_iter()
        .flat_map(YamlNode::items)
        .filter_map(|dependency| dependency.get_text("name"))
        .filter(|name| !is_present(name))
        .map(String::from)
        .collect()
}
