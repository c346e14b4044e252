//! The `helm` step: installs, upgrades or uninstalls a release with real Helm.
//!
//! The cluster is watched while Helm runs, so that a hook that can never run is a finding, and not
//! a wait for Helm's timeout.

mod chart;
mod command;
mod consumption;
mod crd_hooks;
mod deciding;
mod hooks;
mod namespace;
mod post_render;
mod releases;
mod render;
mod template;

use std::path::Path;

use serde_json::{Value, json};

pub use deciding::name_deciding_values;
pub use hooks::why_hook_is_stuck;
pub use releases::Releases;
pub use render::{dropped_values, pruned_fields};
pub use template::render_without_release;

use super::add_ons::assumed_crds;
use super::expect::History;
use super::objects::crds;
use super::{StepContext, StepError, StepResult};
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Object;
use crate::load;
use crate::model::plan::{HelmPlan, Values, ValuesSource};
use crate::util::error::{Context, Result};
use crate::util::json::merge;
use command::HelmOutput;
use releases::{InstalledRelease, objects_of_release};

/// Added to Helm's timeout, so that Landfall's own comes first. It can say what was awaited.
const TIMEOUT_MARGIN_SECONDS: u64 = 60;

pub async fn run(
    context: &mut StepContext<'_>,
    releases: &mut Releases,
    history: &mut History<'_>,
    plan: &HelmPlan,
) -> StepResult {
    if is_preexisting_release(context, plan).await? {
        return Err(StepError::rejected(format!(
            "release {} was there before; on an existing cluster, Landfall changes only what the \
             scenario made",
            plan.release
        )));
    }
    if context.part.is_none() {
        context
            .record
            .begin_part(&format!("release {}", plan.id()), None);
    }
    let layers = read_values(context, plan)?;
    let Some(chart) = &plan.chart else {
        let arguments = [vec!["uninstall".into()], release_arguments(context, plan)].concat();
        run_watching_hooks(context, plan, &arguments).await?;
        releases.remove(plan);
        return Ok(());
    };

    context.record.secrets.add(chart.credentials());
    let chart = chart::fetch(context, chart).await?;
    let is_new_namespace = namespace::ensure(context, plan).await?;
    let value_flags = value_flags(context, plan, &layers)?;
    let mut arguments =
        install_arguments(context, plan, &value_flags, &chart, releases.contains(plan)).await?;
    if may_have_crds(&chart) && releases.contains(plan) {
        crd_hooks::apply_upgraded_crds(context, plan, &chart, &value_flags).await?;
    } else if may_have_crds(&chart)
        && !plan.options.skips_crds
        && install_crds(context, plan, &arguments).await?
    {
        arguments.push("--skip-crds".into());
    }
    let output = match install(context, plan, &arguments, releases.contains(plan)).await {
        // A value may decide why a hook is stuck, although there is no release to trace.
        Err(StepError::Failed(findings)) if findings.iter().any(|own| own.culprit.is_some()) => {
            if let Some(release) = template::describe(context, plan, &chart).await? {
                releases.replace(release);
            }
            return Err(StepError::Failed(findings));
        }
        outcome => outcome?,
    };

    let record = serde_json::from_str(&output.stdout).context("reading what Helm printed")?;
    let release = InstalledRelease::new(plan, chart, layers, record);
    for object in &release.objects {
        context.record.secrets.record_object(&object.body);
    }
    if is_new_namespace {
        namespace::disown_if_not_in(context, &release).await?;
    }
    if release
        .objects
        .iter()
        .any(|object| object.hook_pod_spec().is_some())
    {
        context
            .release_objects
            .extend(in_namespace(release.objects.clone(), &plan.namespace));
    }
    // A hook may be gone before any check looks, and a stand-in for it was still used.
    history.mark_stand_ins_used_in(&release.rendered_workloads());
    context.record.add_release(release.describe());
    releases.replace(release);
    Ok(())
}

/// Installs or upgrades a release. If Helm misses CRDs that the case may assume, it tries again.
async fn install(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
    arguments: &[String],
    is_upgrade: bool,
) -> StepResult<HelmOutput> {
    loop {
        let findings = match run_watching_hooks(context, plan, arguments).await {
            Err(StepError::Failed(findings)) => findings,
            outcome => return outcome,
        };
        let mut has_assumed = false;
        for (api_version, kind) in command::missing_kinds(&findings[0].cause) {
            has_assumed |= assumed_crds::assume(context, api_version, kind).await?;
        }
        if !has_assumed {
            return Err(StepError::Failed(findings));
        }

        // Helm finds a hook's kind missing only after it has recorded the release.
        if !is_upgrade {
            let flags = ["uninstall", "--no-hooks", "--ignore-not-found"].map(String::from);
            let arguments = [flags.into(), release_arguments(context, plan)].concat();
            context
                .within("Helm to end", command::run(context.cluster, &arguments))
                .await?;
        }
    }
}

/// Returns the layers of values, reading the files that earlier steps generated.
fn read_values(context: &StepContext<'_>, plan: &HelmPlan) -> StepResult<Vec<Values>> {
    let mut layers = Vec::new();
    for source in &plan.values {
        match source {
            ValuesSource::Read(values) => layers.push(values.clone()),
            ValuesSource::Generated(path) => layers.extend(load::read_generated_values(path)?),
        }
    }
    let extra = context.case.extra_values.get(&plan.id());
    layers.extend(extra.map(|tree| Values {
        tree: tree.clone(),
        ..Values::empty()
    }));
    Ok(layers)
}

fn release_arguments(context: &StepContext<'_>, plan: &HelmPlan) -> Vec<String> {
    let timeout = context.case.timeout.as_secs() + TIMEOUT_MARGIN_SECONDS;
    vec![
        format!("--namespace={}", plan.namespace),
        format!("--timeout={timeout}s"),
        plan.release.clone(),
    ]
}

fn value_flags(
    context: &StepContext<'_>,
    plan: &HelmPlan,
    layers: &[Values],
) -> Result<Vec<String>> {
    let files = layers
        .iter()
        .map(|layer| command::values_flag(context.cluster, &layer.tree));
    files.chain(plan.set_flags().map(Ok)).collect()
}

fn may_have_crds(chart: &Path) -> bool {
    !chart.is_dir() || chart.join("crds").exists() || chart.join("charts").exists()
}

async fn install_arguments(
    context: &StepContext<'_>,
    plan: &HelmPlan,
    value_flags: &[String],
    chart: &Path,
    is_upgrade: bool,
) -> Result<Vec<String>> {
    let mut arguments = Vec::from(["upgrade", "--install", "--output=json"].map(String::from));
    let options = &plan.options;
    let choose =
        |install: bool, upgrade: Option<bool>| upgrade.filter(|_| is_upgrade).unwrap_or(install);
    let switches = [
        (!options.reuses_values, "--reset-values"),
        (options.reuses_values, "--reuse-values"),
        (options.skips_crds, "--skip-crds"),
        (
            choose(options.skips_hooks, options.upgrade_skips_hooks),
            "--no-hooks",
        ),
        (
            choose(
                options.skips_schema_validation,
                options.upgrade_skips_schema_validation,
            ),
            "--skip-schema-validation",
        ),
    ];
    arguments.extend(
        switches
            .iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, flag)| flag.to_string()),
    );
    arguments.extend(post_render::flag(context, plan).await?);
    if plan.is_server_side {
        arguments.push("--server-side=true".into());
    } else {
        // Without these two flags an unknown field is an error, where kubectl and Helm 3 only warn.
        arguments.push("--disable-openapi-validation".into());
        if command::upgrade_has_flag(context.cluster, "--server-side").await? {
            arguments.push("--server-side=false".into());
        }
    }
    arguments.extend_from_slice(value_flags);
    arguments.extend(release_arguments(context, plan));
    arguments.push(chart.display().to_string());
    Ok(arguments)
}

/// Runs Helm until it ends, or until one of its hooks turns out to be stuck.
async fn run_watching_hooks(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
    arguments: &[String],
) -> StepResult<HelmOutput> {
    let before = context.cluster.cache.list_fresh().await?;
    let cache = &context.cluster.cache;
    cache.edit_inventory(|inventory| {
        inventory.is_helm_running = true;
        // What an earlier release's hook was let start without, this release may make too late.
        inventory
            .expected_configs
            .retain(|_, maker| maker.is_some());
    });
    let outcome = tokio::select! {
        output = context.within("Helm to end", command::run(context.cluster, arguments)) => Ok(output),
        stuck = hooks::wait_until_stuck(context, plan, &before) => Err(stuck),
    };
    cache.edit_inventory(|inventory| inventory.is_helm_running = false);
    let output = match outcome {
        Ok(output) => output?,
        Err(stuck) => {
            let (observation, findings) = stuck?;
            context.record.observation = observation;
            return Err(StepError::Failed(findings));
        }
    };
    context.mark_possible_new_crds();
    record_warnings(context, plan, &output);

    if let Some(message) = output.error_message() {
        // Only a server that still answers can have refused.
        context.api().read("/livez").await?;
        learn_secrets_of_failed_release(context, plan).await?;
        return Err(StepError::rejected(format!(
            "release {}: {message}",
            plan.release
        )));
    }
    Ok(output)
}

fn record_warnings(context: &mut StepContext<'_>, plan: &HelmPlan, output: &HelmOutput) {
    for warning in output.warnings() {
        // The API server's warnings name no object, so several objects may earn the same one.
        let warning = format!("release {}: {warning}", plan.release);
        context.record.warn(warning);
    }
}

/// Installs a chart's `crds/` in a pass of their own, and waits until they are served.
///
/// Helm 4 does not wait for that, so templates that need the CRDs would race the API server. Only
/// Helm knows which subcharts' CRDs count, so Helm runs the pass. A reserved label makes it fail
/// after the CRDs and before anything else. The real pass reports whatever else is wrong.
///
/// Returns whether Helm got as far as that label, so that the real pass need not send the CRDs again.
async fn install_crds(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
    arguments: &[String],
) -> Result<bool> {
    let arguments = [arguments, &["--labels=owner=landfall".into()]].concat();
    let installing = command::run(context.cluster, &arguments);
    let output = context
        .within("Helm to install the chart's CRDs", installing)
        .await?;
    record_warnings(context, plan, &output);
    crds::wait_until_all_served(context).await?;
    let message = output.error_message().unwrap_or_default();
    Ok(message.contains("labels contains system reserved label name"))
}

/// A refusal may quote an object that was never stored. Helm's record of the release has that
/// object, if Helm got that far.
async fn learn_secrets_of_failed_release(
    context: &mut StepContext<'_>,
    plan: &HelmPlan,
) -> Result<()> {
    for object in read_release_objects(context, plan).await? {
        context.record.secrets.record_object(&object.body);
    }
    Ok(())
}

/// Returns the objects in Helm's record of a release, also while Helm is still installing it.
async fn read_release_objects(context: &StepContext<'_>, plan: &HelmPlan) -> Result<Vec<Manifest>> {
    let arguments = [
        "status",
        "--output=json",
        "--namespace",
        &plan.namespace,
        &plan.release,
    ]
    .map(String::from);
    let output = context
        .within("Helm to answer", command::run(context.cluster, &arguments))
        .await?;
    let record: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
    let objects = objects_of_release(&record, &plan.release);
    Ok(in_namespace(objects, &plan.namespace))
}

/// Gives `namespace` to the objects that name none.
pub fn in_namespace(mut objects: Vec<Manifest>, namespace: &str) -> Vec<Manifest> {
    for object in &mut objects {
        if object.namespace().is_none() {
            merge(
                &mut object.body,
                &json!({"metadata": {"namespace": namespace}}),
            );
        }
    }
    objects
}

/// Whether somebody else installed a release of this name. The write guard would refuse to change
/// it, but only after Helm had run its hooks.
async fn is_preexisting_release(context: &StepContext<'_>, plan: &HelmPlan) -> Result<bool> {
    let Some(created) = context.cluster.backend().created_paths() else {
        return Ok(false);
    };
    let secrets = format!("/api/v1/namespaces/{}/secrets", plan.namespace);
    let query = format!(
        "{secrets}?labelSelector=owner%3Dhelm,name%3D{}",
        plan.release
    );
    let mut is_preexisting = false;
    let inspect = |item: &str| {
        let Object { metadata } = serde_json::from_str(item)?;
        is_preexisting |= !created.contains(&format!("{secrets}/{}", metadata.name));
        Ok(())
    };
    context.api().list(&query, inspect).await?;
    Ok(is_preexisting)
}
