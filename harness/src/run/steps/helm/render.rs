//! Finds what the installed releases were given and did not use, for the `valuesConsumed` check.
//!
//! It renders each chart again with other values, and never changes the cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::command::{self, HelmOutput};
use super::consumption::{self, Chart, Render, SOURCE_MARKER};
use super::releases::{InstalledRelease, Releases};
use crate::cluster::client::api::{Api, if_found};
use crate::cluster::client::discovery::resources;
use crate::k8s::manifest::Manifest;
use crate::model::observation::{DroppedValue, PrunedField};
use crate::run::steps::StepContext;
use crate::util::error::{Error, Result};
use crate::util::json::{helm_path, items};
use crate::util::text::joined;
use crate::util::yaml::json_documents;

/// The values that the user gave and no template reads.
pub async fn dropped_values(
    context: &StepContext<'_>,
    releases: &Releases,
) -> Result<Vec<DroppedValue>> {
    let capability_flags = capability_flags(context.api()).await?;
    let mut dropped = Vec::new();
    for release in releases.iter() {
        let renderer = Renderer::new(context, release, &capability_flags);
        let unread = consumption::unread_values(&renderer, &release.record["config"])
            .await
            .map_err(|error| Error {
                message: format!("release {}: {error}", release.name),
                ..error
            })?;
        dropped.extend(unread.into_iter().map(|value| {
            DroppedValue {
                release: release.name.clone(),
                release_id: release.id(),
                location: release
                    .find_location(&value.path)
                    .unwrap_or("the values".into()),
                path: helm_path(&value.path),
                leaves: value.leaves.iter().map(|leaf| helm_path(leaf)).collect(),
                switches: value
                    .switches
                    .iter()
                    .map(|own| (helm_path(&own.path), own.flip.clone()))
                    .collect(),
                is_mentioned: value.is_mentioned,
                similar: value.similar.as_deref().map(helm_path),
            }
        }));
    }
    Ok(dropped)
}

/// The rendered fields that the API server does not know. Helm's own warnings don't name their
/// objects, so each object is sent to the API server again as a dry run.
pub async fn pruned_fields(
    context: &StepContext<'_>,
    releases: &Releases,
) -> Result<Vec<PrunedField>> {
    let api = context.api();
    let mut pruned = Vec::new();
    // The step that applied a release's render has the API server's warnings already.
    for release in releases.iter().filter(|release| release.is_in_cluster) {
        for object in &release.objects {
            let Some(resource) = context
                .discovery
                .find(api, object.api_version(), object.kind())
                .await?
            else {
                continue;
            };
            let collection =
                resource.collection_path(object.namespace().unwrap_or(&release.namespace));
            let warnings = api.dry_run_warnings(&collection, &object.body).await?;
            let mut fields: Vec<PrunedField> = warnings
                .iter()
                .filter_map(|text| PrunedField::from_warning(object, &release.namespace, text))
                .collect();
            // A CRD is large, and the API server rewrites its schema.
            if fields.is_empty()
                && object.body["spec"].is_object()
                && object.kind() != "CustomResourceDefinition"
                && let Some(stored) =
                    if_found(api.get(&format!("{collection}/{}", object.name())).await)?
            {
                fields = PrunedField::from_stored(
                    object,
                    &release.namespace,
                    &stored,
                    &release.record["config"],
                );
            }
            pruned.extend(fields);
        }
    }
    Ok(pruned)
}

/// The flags that tell `helm template` what the cluster serves. An install finds that out itself.
pub(super) async fn capability_flags(api: &Api) -> Result<Vec<String>> {
    let (groups, version): (Value, Value) =
        tokio::try_join!(api.get("/apis"), api.get("/version"))?;
    let api_versions: Vec<&str> = items(&groups["groups"])
        .flat_map(|group| items(&group["versions"]))
        .filter_map(|version| version["groupVersion"].as_str())
        .chain(["v1"])
        .collect();

    // Like Helm, go on without the kinds of an APIService that nothing answers.
    let available_resources = async |api_version: &&str| match resources(api, api_version).await {
        Err(error) if error.is_unavailable() => Ok(Vec::new()),
        outcome => outcome,
    };
    let resources = try_join_all(api_versions.iter().map(available_resources))
        .await?
        .concat();
    let capabilities = resources
        .iter()
        .map(|resource| format!("{}/{}", resource.api_version, resource.kind))
        .chain(api_versions.into_iter().map(String::from));
    Ok(vec![
        format!("--api-versions={}", joined(capabilities, ",")),
        format!(
            "--kube-version={}",
            version["gitVersion"].as_str().unwrap_or_default()
        ),
    ])
}

/// Reduces the output of `helm template` to what an install would keep. Comments, keys that a later
/// one replaces, a workload's `status` and the chart's tests all go.
fn installed_objects(render: &str) -> String {
    let mut kept = String::new();
    for document in render.split(SOURCE_MARKER).skip(1) {
        let (template, yaml) = document.split_once('\n').unwrap_or_default();
        for body in json_documents(yaml) {
            let mut object = Manifest {
                body,
                origin: template.into(),
            };
            if object.workload_kind().is_some() {
                object.body["status"] = Value::Null;
            }
            if object.body.is_object() && !object.is_helm_test() {
                kept += &format!("{SOURCE_MARKER}{template}\n{}\n", object.body);
            }
        }
    }
    kept
}

/// Renders one installed release with `helm template`.
pub(super) struct Renderer<'a> {
    context: &'a StepContext<'a>,
    release: &'a InstalledRelease,
    capability_flags: &'a [String],
    /// Limits the renders that run at once to the number of cores.
    cores: Semaphore,
}

impl<'a> Renderer<'a> {
    pub fn new(
        context: &'a StepContext<'a>,
        release: &'a InstalledRelease,
        capability_flags: &'a [String],
    ) -> Self {
        let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from));
        Self {
            context,
            release,
            capability_flags,
            cores,
        }
    }

    async fn helm(&self, awaited: &str, arguments: &[String]) -> Result<HelmOutput> {
        self.context
            .within(awaited, command::run(self.context.cluster, arguments))
            .await
    }
}

impl Chart for Renderer<'_> {
    async fn render(&self, values: &Value) -> Result<Render> {
        let _core = self.cores.acquire().await;
        let release = self.release;
        let mut arguments = vec![
            "template".into(),
            "--skip-schema-validation".into(),
            release.name.clone(),
            release.chart.display().to_string(),
            format!("--namespace={}", release.namespace),
            command::values_flag(self.context.cluster, values)?,
        ];
        if release.record["version"] != 1 {
            arguments.push("--is-upgrade".into());
        }
        arguments.extend_from_slice(self.capability_flags);

        let output = self.helm("Helm to render the chart", &arguments).await?;
        Ok(match output.error_message() {
            Some(message) => Render::Refused(message.into()),
            None => Render::Manifests(installed_objects(&output.stdout)),
        })
    }

    async fn computed_values(&self) -> Result<Value> {
        if !self.release.is_in_cluster {
            return super::template::computed_values(self.context, self.release).await;
        }
        let InstalledRelease {
            name, namespace, ..
        } = self.release;
        let arguments = [
            "get",
            "values",
            "--all",
            "--output=json",
            "--namespace",
            namespace,
            name,
        ]
        .map(String::from);
        let output = self.helm("Helm to answer", &arguments).await?;
        Ok(serde_json::from_str(&output.stdout).unwrap_or_default())
    }

    fn defaults(&self) -> &Value {
        &self.release.record["chart"]["values"]
    }

    fn templates(&self) -> String {
        let texts = items(&self.release.record["chart"]["templates"])
            .filter_map(|file| BASE64.decode(file["data"].as_str()?).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        joined(texts, "\n")
    }
}
