//! Runs Helm against the case's cluster, and no other.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::post_render;
use crate::cluster::Cluster;
use crate::model::plan::HelmPlan;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::{Workspace, unique_temp_path};

/// What Helm printed, whether it succeeded or refused.
pub struct HelmOutput {
    pub stdout: String,
    stderr: String,
    has_succeeded: bool,
}

impl HelmOutput {
    /// Returns Helm's own message if it failed.
    pub fn error_message(&self) -> Option<&str> {
        if self.has_succeeded {
            return None;
        }
        let message = self
            .stderr
            .split_once("Error: ")
            .map_or(&*self.stderr, |(_, message)| message);
        Some(
            message
                .split("\n\nUse --debug")
                .next()
                .unwrap_or_default()
                .trim(),
        )
    }

    /// The API server's warnings, which Helm logs as `I0102 15:04:05 1 warnings.go:107] "Warning:
    /// …"`.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.stderr.lines().filter_map(|line| {
            let (_, rest) = line.split_once("warnings.go:")?;
            let (_, quoted) = rest.split_once("] ")?;
            let text: String = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into());
            Some(text.trim_start_matches("Warning: ").to_owned())
        })
    }
}

/// Runs Helm to its end. Dropping the future kills it. An error means that Helm crashed.
pub async fn run(cluster: &Cluster, arguments: &[String]) -> Result<HelmOutput> {
    let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
    let stdout_path = workspace.path().join("output");
    let stderr_path = workspace.path().join("errors");
    let mut helm = Command::new(cluster.tools.path("helm"));
    helm.args(arguments)
        .env_clear()
        .envs(cluster.environment()?)
        .env("HELM_CACHE_HOME", cluster.case_folder().join("helm"))
        // Helm lives for a fraction of a second, and has little use for garbage collections.
        .env("GOGC", "400")
        .env("HELM_QPS", "1000")
        .env("HELM_BURST_LIMIT", "1000");
    let post_renderer = arguments
        .iter()
        .find_map(|own| own.strip_prefix("--post-renderer="));
    if post_renderer.is_some() {
        helm.env("HELM_PLUGINS", plugins_folder(cluster));
    }
    let child = workspace.spawn_with_stderr(&mut helm, &stdout_path, &stderr_path)?;
    let status = workspace.wait_for(child).await;

    let mut stderr = read_text(&stderr_path);
    // Helm says only that a post-renderer has failed, and not why.
    if let Some(name) = post_renderer.filter(|_| stderr.contains("post-renderer plugin")) {
        let cause = read_text(
            &plugins_folder(cluster)
                .join(name)
                .join(post_render::ERRORS_FILE),
        );
        stderr = format!(
            "Error: kustomize can't post-render it: {}",
            cause.trim_start_matches("Error: ")
        );
    }
    match status.code() {
        Some(0 | 1) => Ok(HelmOutput {
            stdout: read_text(&stdout_path),
            stderr,
            has_succeeded: status.success(),
        }),
        _ => Err(Error::new(format!("Helm broke ({status})")).with_log(stderr)),
    }
}

/// Whether `helm upgrade` has a flag. The pinned Helm has them all, but a user's may be older.
pub async fn upgrade_has_flag(cluster: &Cluster, flag: &str) -> Result<bool> {
    if cluster.tools.are_pinned {
        return Ok(true);
    }
    let help = run(cluster, &["upgrade".into(), "--help".into()]).await?;
    Ok(help.stdout.contains(flag))
}

/// Writes values to a file, and returns the flag that names it.
pub fn values_flag(cluster: &Cluster, values: &Value) -> Result<String> {
    let path = cluster
        .case_folder()
        .join(format!("values-{}.json", random_hex::<6>()));
    fs::write(&path, values.to_string()).context("writing Helm values")?;
    Ok(HelmPlan::values_flag(&path))
}

/// The folder of the only plugins that Helm sees when it has a post-renderer.
pub fn plugins_folder(cluster: &Cluster) -> PathBuf {
    cluster.case_folder().join("helm-plugins")
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Returns each `apiVersion` and kind of which an error of Helm's says that the cluster lacks it.
pub fn missing_kinds(message: &str) -> BTreeSet<(&str, &str)> {
    let mentions = message.split("no matches for kind \"").skip(1);
    mentions
        .filter_map(|mention| {
            let (kind, rest) = mention.split_once("\" in version \"")?;
            Some((rest.split('"').next()?, kind))
        })
        .collect()
}
