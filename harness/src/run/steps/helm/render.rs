//! Renders an installed release again with other values, to learn which of its values it reads.

use base64::Engine;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::InstalledRelease;
use super::consumption::{self, Chart};
use crate::cluster::client::discovery::resources;
use crate::model::observation::{DroppedValue, PrunedField};
use crate::run::steps::StepContext;
use crate::util::error::{Error, Result};
use crate::util::json::helm_path;

struct Renderer<'a> {
    stage: &'a StepContext<'a>,
    release: &'a InstalledRelease,
    /// Tell Helm what the cluster serves, as an install would find out by itself.
    capabilities: &'a [String],
    cores: Semaphore,
}

impl Chart for Renderer<'_> {
    async fn render(&self, values: &Value) -> Result<Result<String, String>> {
        let _core = self.cores.acquire().await;
        let release = self.release;
        let mut arguments = ["template", "--skip-schema-validation", &release.name]
            .map(String::from)
            .to_vec();
        arguments.extend([
            release.chart.display().to_string(),
            format!("--namespace={}", release.namespace),
        ]);
        arguments.push(self.stage.values_flag(values)?);
        arguments.extend((release.record["version"] != 1).then(|| "--is-upgrade".into()));
        arguments.extend_from_slice(self.capabilities);
        let said = self
            .stage
            .within("Helm to render the chart", self.stage.run_helm(&arguments))
            .await?;
        Ok(said
            .complaint()
            .map(String::from)
            .map_or(Ok(said.output), Err))
    }

    async fn computed_values(&self) -> Result<Value> {
        let arguments = [
            "get",
            "values",
            "--all",
            "--output=json",
            "--namespace",
            &self.release.namespace,
            &self.release.name,
        ]
        .map(String::from);
        Ok(serde_json::from_str(
            &self
                .stage
                .within("Helm to answer", self.stage.run_helm(&arguments))
                .await?
                .output,
        )
        .unwrap_or_default())
    }

    fn defaults(&self) -> &Value {
        &self.release.record["chart"]["values"]
    }

    fn templates(&self) -> String {
        let files = self.release.record["chart"]["templates"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|file| file["data"].as_str());
        let texts =
            files.filter_map(|data| base64::engine::general_purpose::STANDARD.decode(data).ok());
        crate::util::text::joined(
            texts.map(|text| String::from_utf8_lossy(&text).into_owned()),
            "\n",
        )
    }
}

impl StepContext<'_> {
    pub(in crate::run::steps) async fn dropped_values(&self) -> Result<Vec<DroppedValue>> {
        let (capabilities, mut dropped) = (self.capabilities().await?, vec![]);
        for release in &self.releases {
            let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
            let renderer = Renderer {
                stage: self,
                release,
                capabilities: &capabilities,
                cores,
            };
            let found = consumption::unread_values(&renderer, &release.record["config"]).await;
            let of_release = |fault: Error| Error {
                message: format!("release {}: {fault}", release.name),
                ..fault
            };
            dropped.extend(
                found
                    .map_err(of_release)?
                    .into_iter()
                    .map(|value| DroppedValue {
                        release: release.name.clone(),
                        place: release.place_of(&value.path),
                        path: helm_path(&value.path),
                        leaves: value.leaves.iter().map(|leaf| helm_path(leaf)).collect(),
                        switch: value.switch.map(|switch| helm_path(&switch)),
                        similar: value.similar.map(|similar| helm_path(&similar)),
                    }),
            );
        }
        Ok(dropped)
    }

    /// Helm's warnings don't name their objects, so each object is shown to the API server again.
    pub(in crate::run::steps) async fn fields_pruned_from_releases(
        &mut self,
    ) -> Result<Vec<PrunedField>> {
        let (api, mut pruned) = (&self.cluster.cache.api, vec![]);
        for (release, object) in self
            .releases
            .iter()
            .flat_map(|release| release.objects.iter().map(move |object| (release, object)))
        {
            let Some(resource) = self
                .discovery
                .find(api, object.api_version(), object.kind())
                .await?
            else {
                continue;
            };
            let warnings = api
                .warnings_about(
                    &resource.collection(object.namespace().unwrap_or(&release.namespace)),
                    &object.body,
                )
                .await?;
            pruned.extend(
                warnings
                    .iter()
                    .filter_map(|warning| PrunedField::of(object, &release.namespace, warning)),
            );
        }
        Ok(pruned)
    }

    async fn capabilities(&self) -> Result<Vec<String>> {
        let api = &self.cluster.cache.api;
        let (groups, version): (Value, Value) =
            tokio::try_join!(api.get("/apis"), api.get("/version"))?;
        let served = groups["groups"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|group| group["versions"].as_array().into_iter().flatten());
        let served: Vec<&str> = served
            .filter_map(|version| version["groupVersion"].as_str())
            .chain(["v1"])
            .collect();
        // Helm, too, goes on without the kinds of an APIService that nothing answers.
        let available = async |version: &&str| match resources(api, version).await {
            Err(error) if error.is_unavailable() => Ok(vec![]),
            found => found,
        };
        let kinds = try_join_all(served.iter().map(available)).await?.concat();
        let all = kinds
            .iter()
            .map(|resource| format!("{}/{}", resource.api_version, resource.kind))
            .chain(served.into_iter().map(String::from));
        Ok(vec![
            format!("--api-versions={}", crate::util::text::joined(all, ",")),
            format!(
                "--kube-version={}",
                version["gitVersion"].as_str().unwrap_or_default()
            ),
        ])
    }
}
