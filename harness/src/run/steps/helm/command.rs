//! Runs Helm against the case's cluster, and no other.

use std::process::Command;

use crate::run::steps::StepContext;
use crate::util::error::{Error, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};

pub struct HelmOutput {
    pub output: String,
    errors: String,
    has_succeeded: bool,
}

impl HelmOutput {
    /// Helm's own message, if it failed.
    pub fn complaint(&self) -> Option<&str> {
        let message = self.errors.find("Error: ").map_or(&*self.errors, |start| {
            &self.errors[start + "Error: ".len()..]
        });
        (!self.has_succeeded).then(|| {
            message
                .split("\n\nUse --debug")
                .next()
                .unwrap_or_default()
                .trim()
        })
    }

    /// The API server's warnings, which Helm logs as `I0102 15:04:05 1 warnings.go:107] "Warning: …"`.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let logged = self
            .errors
            .lines()
            .filter_map(|line| line.split_once("warnings.go:")?.1.split_once("] "))
            .map(|(_, text)| text);
        logged.map(|text| {
            serde_json::from_str::<String>(text)
                .unwrap_or_else(|_| text.into())
                .trim_start_matches("Warning: ")
                .to_owned()
        })
    }
}

impl StepContext<'_> {
    /// Helm is killed if the future is dropped.
    pub(super) async fn run_helm(&self, arguments: &[String]) -> Result<HelmOutput> {
        let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
        let (output, errors) = (
            workspace.path().join("output"),
            workspace.path().join("errors"),
        );
        let mut helm = Command::new(self.cluster.tools.path("helm"));
        helm.args(arguments).env_clear();
        helm.envs(self.cluster.environment()?)
            .env("HELM_CACHE_HOME", self.cluster.case_folder().join("helm"));
        helm.env("HELM_QPS", "1000").env("HELM_BURST_LIMIT", "1000");
        let member = workspace.spawn_with_stderr(&mut helm, &output, &errors)?;
        let status = workspace.wait_for(member).await;
        let [output, errors] = [output, errors].map(|file| {
            String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
        });
        match status.code() {
            Some(0 | 1) => Ok(HelmOutput {
                output,
                errors,
                has_succeeded: status.success(),
            }),
            _ => Err(Error::new(format!("Helm broke ({status})")).with_log(errors)),
        }
    }

    /// Whether `helm upgrade` has a flag. The pinned Helm has them all; a user's own may be older.
    pub(super) async fn helm_has(&self, flag: &str) -> Result<bool> {
        Ok(self.cluster.tools.are_pinned
            || self
                .run_helm(&["upgrade".into(), "--help".into()])
                .await?
                .output
                .contains(flag))
    }
}
