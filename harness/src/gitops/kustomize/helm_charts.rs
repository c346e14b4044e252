//! Gives kustomize the charts of a `helmCharts`, so that it pulls none itself.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::references::Kustomization;
use crate::gitops::charts::{ChartRequest, remote, to_layers};
use crate::gitops::objects::{Role, read_documents, required_text};
use crate::gitops::unit::Source;
use crate::gitops::{Resolver, Result, refuse};
use crate::model::plan::{Chart, SyncSource, ValuesSource};
use crate::util::error::Context;
use crate::util::text::slug;
use crate::util::yaml::YamlNode;

/// What Helm calls a release that `helm template` was given no name for.
const UNNAMED_RELEASE: &str = "release-name";

impl Resolver<'_> {
    /// Rewrites the `helmCharts` in `json` to name local charts, and drops those that are left out.
    pub(super) async fn prepare_helm_charts(
        &mut self,
        index: usize,
        kustomization: &Kustomization,
        json: &mut Value,
    ) -> Result<()> {
        let document = &kustomization.document;
        if let Some(old_form) = document.get("helmChartInflationGenerator") {
            return refuse(
                old_form,
                "`helmChartInflationGenerator` is not supported; use `helmCharts`",
            );
        }
        let Some(entries) = document.get("helmCharts") else {
            return Ok(());
        };
        if self.units[index].role() == Role::Kustomization {
            return refuse(
                entries,
                "Flux builds a kustomization without Helm, so it refuses `helmCharts`",
            );
        }

        let home = self.programs.new_folder()?;
        let may_be_selected = self.may_be_selected(index);
        let mut kept = Vec::new();
        for entry in entries.items() {
            let name = required_text(entry, "name")?;
            let release = entry.text_at("releaseName");
            let known_as = release.unwrap_or(name);
            if !may_be_selected && !self.is_named(known_as) {
                self.units[index].left_out.push(known_as.into());
                continue;
            }
            self.units[index].names.push(known_as.into());

            let chart = self
                .provide_chart(chart_request(kustomization, entry, name))
                .await?;
            let link_name = format!("{}-{}", slug(name), kept.len());
            symlink(&chart.path, home.join(&link_name)).context("linking a chart")?;
            let mut rewritten = entry.without(&["repo", "version"]).to_json()?;
            rewritten["name"] = link_name.into();
            kept.push(rewritten);

            let namespace = entry.text_at("namespace").or(document.text_at("namespace"));
            let mut plan = chart.into_plan(
                release.unwrap_or(UNNAMED_RELEASE),
                namespace.unwrap_or("default"),
                entry,
            )?;
            plan.values = read_values(kustomization, entry)?;
            self.units[index]
                .sources
                .push(Source::Chart(SyncSource::Inflated(plan).into()));
        }
        json["helmCharts"] = kept.into();
        json["helmGlobals"] = json!({"chartHome": home});
        Ok(())
    }
}

/// A chart that is already in the chart home is used as it is.
fn chart_request<'a>(
    kustomization: &Kustomization,
    entry: &'a YamlNode,
    name: &'a str,
) -> ChartRequest<'a> {
    let home = kustomization
        .document
        .text_at("helmGlobals.chartHome")
        .unwrap_or("charts");
    let mut vendored = kustomization.folder.join(home);
    let (repo, version) = (entry.text_at("repo"), entry.text_at("version"));
    if let Some((_, version)) = repo.zip(version) {
        vendored.push(format!("{name}-{version}"));
    }
    vendored.push(name);

    let origin = match repo {
        _ if vendored.is_dir() => Ok(Chart::Local(vendored)),
        Some(_) => remote(name, repo, version, entry),
        None => refuse(
            entry,
            format!("the chart {name} has no `repo`, and is not in {home}"),
        ),
    };
    ChartRequest {
        name,
        version,
        origin,
        mention: entry,
    }
}

/// Returns the layers of values in the order in which kustomize merges them.
fn read_values(kustomization: &Kustomization, entry: &YamlNode) -> Result<Vec<ValuesSource>> {
    let read_file = |item: &YamlNode| {
        let name = item.text().unwrap_or_default();
        let path = kustomization.folder.join(name);
        if name.contains("://") {
            return refuse(item, "a values file at a URL is not supported");
        } else if !path.is_file() {
            return refuse(item, format!("there is no values file {name}"));
        }
        to_layers(&read_documents(&path)?)
    };
    let file = entry
        .get("valuesFile")
        .map(read_file)
        .transpose()?
        .unwrap_or_default();
    let inline = to_layers(entry.items_at("valuesInline"))?;

    let mut layers = match entry.text_at("valuesMerge") {
        Some("merge") => [inline, file].concat(),
        Some("replace") if !inline.is_empty() => inline,
        _ => [file, inline].concat(),
    };
    for item in entry.items_at("additionalValuesFiles") {
        layers.extend(read_file(item)?);
    }
    Ok(layers)
}
