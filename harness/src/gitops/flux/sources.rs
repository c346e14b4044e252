//! Finds the chart of a HelmRelease through Flux's sources.

use std::collections::BTreeMap;

use serde_json::json;

use crate::gitops::charts::{ChartFolder, ChartRequest, last_segment, remote, to_layers};
use crate::gitops::link_tree::replace_file;
use crate::gitops::objects::{
    is_kind, name_of, read_documents, refuse_other_keys, required, required_text,
};
use crate::gitops::{Resolver, Result, refuse};
use crate::model::plan::{Chart, Values, ValuesSource};
use crate::util::yaml::YamlNode;

const CHART_KEYS: &str = "chart version sourceRef interval reconcileStrategy valuesFile valuesFiles ignoreMissingValuesFiles verify suspend";

impl Resolver<'_> {
    pub(super) async fn provide_release_chart(
        &mut self,
        index: usize,
        release: &YamlNode,
    ) -> Result<ChartFolder> {
        let Some(reference) = release.at("spec.chartRef") else {
            return self
                .provide_from_spec(index, release, required(release, "spec.chart.spec")?)
                .await;
        };
        let kind = required_text(reference, "kind")?;
        let own_name = required_text(reference, "name")?;
        if kind == "ExternalArtifact" {
            let origin = self.find_generated_chart(reference);
            return self
                .provide_chart(ChartRequest {
                    name: own_name,
                    version: None,
                    origin,
                    mention: reference,
                })
                .await;
        }

        let source = match self.find_source(release, reference) {
            Ok(source) => source,
            Err(error) => {
                let request = ChartRequest {
                    name: own_name,
                    version: None,
                    origin: Err(error),
                    mention: reference,
                };
                return self.provide_chart(request).await;
            }
        };
        if kind == "HelmChart" {
            return self
                .provide_from_spec(index, &source, required(&source, "spec")?)
                .await;
        }
        let url = required_text(&source, "spec.url")?;
        let field = |name: &str| source.text_at(&format!("spec.ref.{name}"));
        let version = field("semver").or(field("tag"));
        let origin = match (field("digest"), version) {
            (Some(digest), _) => remote(&format!("{url}@{digest}"), None, None, &source),
            (None, None | Some("latest")) => remote(&format!("{url}:latest"), None, None, &source),
            (None, version) => remote(url, None, version, &source),
        };
        self.provide_chart(ChartRequest {
            name: last_segment(url),
            version,
            origin,
            mention: &source,
        })
        .await
    }

    /// `spec` is that of a HelmChart, which `owner` is or would make.
    async fn provide_from_spec(
        &mut self,
        index: usize,
        owner: &YamlNode,
        spec: &YamlNode,
    ) -> Result<ChartFolder> {
        refuse_other_keys(Some(spec), "a chart's `spec`", CHART_KEYS)?;
        let chart = required_text(spec, "chart")?;
        let name = last_segment(chart);
        let reference = required(spec, "sourceRef")?;
        let mut version = spec.text_at("version").filter(|version| *version != "*");

        let mut values_folder = None;
        let origin = match required_text(reference, "kind")? {
            "GitRepository" => {
                self.record_git_url(index, reference);
                values_folder = Some(self.root.clone());
                version = None;
                self.find_in_repository(&self.root, chart, required(spec, "chart")?)
                    .map(Chart::Local)
            }
            "HelmRepository" if self.find_local_chart(name, version).is_some() => {
                refuse(reference, "a local chart takes its place")
            }
            "HelmRepository" => {
                let source = self.find_source(owner, reference)?;
                remote(
                    chart,
                    Some(required_text(&source, "spec.url")?),
                    version,
                    &source,
                )
            }
            other => refuse(
                reference,
                format!("a chart from the source {other} is not supported"),
            ),
        };
        let mut folder = self
            .provide_chart(ChartRequest {
                name,
                version,
                origin,
                mention: spec,
            })
            .await?;

        // These files take the place of the chart's own defaults.
        let mut defaults = None;
        for item in spec
            .items_at("valuesFile")
            .iter()
            .chain(spec.items_at("valuesFiles"))
        {
            let name = item.text().unwrap_or_default();
            let file = values_folder.as_ref().unwrap_or(&folder.path).join(name);
            if !file.is_file() && !spec.is_true_at("ignoreMissingValuesFiles") {
                return refuse(item, format!("there is no values file {name}"));
            }
            for layer in to_layers(&read_documents(&file).or_else(|error| {
                if file.is_file() {
                    Err(error)
                } else {
                    Ok(Vec::new())
                }
            })?)? {
                if let ValuesSource::Read(values) = layer {
                    defaults.get_or_insert_with(Values::empty).merge(&values);
                }
            }
        }
        if let Some(defaults) = defaults {
            folder.path = self.copy_chart(&folder.path)?;
            replace_file(&folder.path.join("values.yaml"), &defaults.tree.to_string())?;
        }
        Ok(folder)
    }

    /// Finds a source at the path or, since sources are often kept apart, anywhere in the repository.
    fn find_source(&mut self, owner: &YamlNode, reference: &YamlNode) -> Result<YamlNode> {
        if let Some(source) = self.find_referenced(owner, reference) {
            return source
                .problem
                .clone()
                .map_or(Ok(source.node.clone()), |problem| Err(problem.into()));
        }
        let (kind, name) = (
            required_text(reference, "kind")?,
            required_text(reference, "name")?,
        );

        let address = |own: &YamlNode| {
            let field = |path| own.at(path).and_then(|node| node.to_json().ok());
            json!(["spec.url", "spec.ref", "spec.chart"].map(field)).to_string()
        };
        let named = self
            .search_repository(kind, name)
            .into_iter()
            .filter(|own| name_of(own) == name);
        let mut by_spec: BTreeMap<String, YamlNode> =
            named.map(|own| (address(&own), own)).collect();
        match by_spec.pop_first() {
            Some((_, source)) if by_spec.is_empty() => {
                self.assumptions.push(format!(
                    "the cluster has the {kind} {name} of {}, which is outside the path",
                    source.span.location()
                ));
                Ok(source)
            }
            _ => refuse(
                reference,
                format!(
                    "the path has no {kind} {name}; name a path that has it, or a local chart with --chart or `charts`"
                ),
            ),
        }
    }

    /// Follows an ExternalArtifact to the one folder that an ArtifactGenerator copies into it.
    fn find_generated_chart(&self, reference: &YamlNode) -> Result<Chart> {
        let objects = self.units.iter().flat_map(|unit| unit.objects());
        let generators = objects.filter(|own| is_kind(&own.node, "ArtifactGenerator"));
        let mut artifacts = generators.flat_map(|own| own.node.items_at("spec.artifacts"));
        let artifact = artifacts.find(|own| own.text_at("name") == reference.text_at("name"));
        if let Some([copy]) = artifact.map(|own| own.items_at("copy"))
            && let Some((_alias, path)) = copy.text_at("from").and_then(|from| from.split_once('/'))
        {
            return self
                .find_in_repository(&self.root, path.trim_end_matches(['*', '/']), copy)
                .map(Chart::Local);
        }
        refuse(
            reference,
            "an ExternalArtifact is supported only if an ArtifactGenerator copies one folder into it",
        )
    }

    pub(super) fn record_git_url(&mut self, index: usize, reference: &YamlNode) {
        let source = self.find_referenced(&self.units[index].object, reference);
        let Some(source) = source.map(|own| own.node.clone()) else {
            return;
        };
        let revision = ["commit", "name", "semver", "tag", "branch"]
            .iter()
            .find_map(|key| source.at("spec.ref")?.text_at(key));
        self.record_git_source(
            index,
            source.text_at("spec.url").unwrap_or_default(),
            revision,
        );
    }
}
