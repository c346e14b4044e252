//! Renders a chart that gets no release, and records it so that its values can still be traced.

use std::path::Path;
use std::sync::Arc;

use super::consumption::SOURCE_MARKER;
use super::releases::{InstalledRelease, Releases};
use super::render::capability_flags;
use super::{chart, command, read_values, value_flags};
use crate::k8s::argo;
use crate::k8s::manifest::Manifest;
use crate::model::plan::HelmPlan;
use crate::run::steps::{StepContext, StepError, StepResult};
use crate::util::error::{Context, Result};
use crate::util::yaml::{json_documents, parse_to_json};

/// Returns the objects that `helm template` gives for the cluster, with the chart's CRDs.
pub async fn render_without_release(
    context: &mut StepContext<'_>,
    releases: &mut Releases,
    plan: &HelmPlan,
) -> StepResult<Vec<Arc<Manifest>>> {
    let Some(chart) = &plan.chart else {
        return Ok(Vec::new());
    };
    let chart = chart::fetch(context, chart).await?;
    let layers = read_values(context, plan)?;
    let flags = [
        capability_flags(context.api()).await?,
        value_flags(context, plan, &layers)?,
    ]
    .concat();
    let arguments = plan.template_arguments(&chart, &flags);
    let output = context
        .within(
            "Helm to render the chart",
            command::run(context.cluster, &arguments),
        )
        .await?;
    if let Some(message) = output.error_message() {
        return Err(StepError::rejected(format!(
            "release {}: {message}",
            plan.release
        )));
    }

    let mut objects = Vec::new();
    for document in output.stdout.split(SOURCE_MARKER).skip(1) {
        let (template, yaml) = document.split_once('\n').unwrap_or_default();
        for body in parse_to_json(template, yaml).map_err(|problem| vec![problem])? {
            let bodies = if body["kind"] == "List" {
                body["items"].as_array().cloned().unwrap_or_default()
            } else {
                vec![body]
            };
            if let Some(malformed) = bodies
                .iter()
                .find(|own| own["kind"].is_string() && !own["metadata"].is_object())
            {
                let cause = format!(
                    "{template}: the metadata of a {} is not a map",
                    malformed["kind"].as_str().unwrap_or_default()
                );
                return Err(StepError::rejected(cause));
            }
            let named = bodies.into_iter().filter(|own| own["kind"].is_string());
            objects.extend(named.map(|body| Manifest {
                body,
                origin: template.into(),
            }));
        }
    }
    for object in &mut objects {
        argo::name_hook(&mut object.body);
        context.record.secrets.record_object(&object.body);
    }

    if let Some(mut release) = describe(context, plan, &chart).await? {
        release.objects.clone_from(&objects);
        releases.replace(release);
    }
    Ok(objects.into_iter().map(Arc::new).collect())
}

/// Returns what Helm would record of a release, unless the chart renders only for a real cluster.
pub async fn describe(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
    chart: &Path,
) -> StepResult<Option<InstalledRelease>> {
    let layers = read_values(context, plan)?;
    let flags = [
        vec!["--output=json".into()],
        value_flags(context, plan, &layers)?,
    ]
    .concat();
    let output = dry_run(context, &plan.release, &plan.namespace, chart, &flags).await?;
    if output.error_message().is_some() {
        let release = &plan.release;
        context.record.assume(format!(
            "the chart of {release} reads all its values; Helm can't describe it without a release"
        ));
        return Ok(None);
    }
    let record = serde_json::from_str(&output.stdout).context("reading what Helm printed")?;
    let mut release = InstalledRelease::new(plan, chart.into(), layers, record);
    release.is_in_cluster = false;
    context.record.add_release(release.describe());
    Ok(Some(release))
}

/// Returns the values of a release that the cluster does not have, merged over the chart's defaults.
pub async fn computed_values(
    context: &StepContext<'_>,
    release: &InstalledRelease,
) -> Result<serde_json::Value> {
    let flags = [
        "--debug".into(),
        command::values_flag(context.cluster, &release.record["config"])?,
    ];
    let output = dry_run(
        context,
        &release.name,
        &release.namespace,
        &release.chart,
        &flags,
    )
    .await?;
    let text = output
        .stdout
        .split_once("\nCOMPUTED VALUES:\n")
        .unwrap_or_default()
        .1;
    Ok(
        json_documents(text.split("\nHOOKS:\n").next().unwrap_or_default())
            .pop()
            .unwrap_or_default(),
    )
}

async fn dry_run(
    context: &StepContext<'_>,
    name: &str,
    namespace: &str,
    chart: &Path,
    flags: &[String],
) -> Result<command::HelmOutput> {
    let mut arguments = Vec::from(
        [
            "install",
            "--dry-run=client",
            "--skip-schema-validation",
            name,
        ]
        .map(String::from),
    );
    arguments.extend([
        chart.display().to_string(),
        format!("--namespace={namespace}"),
    ]);
    arguments.extend_from_slice(flags);
    context
        .within(
            "Helm to render the chart",
            command::run(context.cluster, &arguments),
        )
        .await
}
