//! An Application's source that is a chart. Argo CD only renders it, and makes no release.

use std::path::{Path, PathBuf};

use super::sources_of;
use crate::gitops::charts::{ChartRequest, last_segment, remote, to_layers};
use crate::gitops::objects::{Role, name_of, read_documents, refuse_other_keys, required_text};
use crate::gitops::positions::embedded_documents;
use crate::gitops::recognition::may_declare_units;
use crate::gitops::unit::Source;
use crate::gitops::{Resolver, Result, refuse};
use crate::load::expand_path_pattern;
use crate::model::plan::{Assignment, Chart, HelmPlan, SyncSource, ValuesSource};
use crate::util::yaml::YamlNode;

const HELM_KEYS: &str = "releaseName namespace valueFiles ignoreMissingValueFiles values valuesObject parameters \
    fileParameters skipCrds skipTests skipSchemaValidation kubeVersion apiVersions version passCredentials";

impl Resolver<'_> {
    pub(super) async fn add_remote_chart(&mut self, index: usize, source: &YamlNode) -> Result<()> {
        let url = required_text(source, "repoURL")?;
        let version = source
            .text_at("targetRevision")
            .filter(|version| *version != "HEAD");
        // With a scheme, an OCI URL is the chart's own. With none, it is the registry's.
        let (name, origin) = match source.text_at("chart") {
            Some(name) if !url.contains("://") => (
                name,
                remote(name, Some(&format!("oci://{url}")), version, source),
            ),
            Some(name) if !url.starts_with("oci://") || last_segment(url) != name => {
                (name, remote(name, Some(url), version, source))
            }
            _ => (last_segment(url), remote(url, None, version, source)),
        };
        self.add_chart(index, source, name, origin).await
    }

    pub(super) async fn add_chart(
        &mut self,
        index: usize,
        source: &YamlNode,
        name: &str,
        origin: Result<Chart>,
    ) -> Result<()> {
        let in_repository = match &origin {
            Ok(Chart::Local(folder)) => Some(folder.clone()),
            _ => None,
        };
        if !self.may_be_selected(index) && !in_repository.as_deref().is_some_and(may_declare_units)
        {
            return Ok(());
        }
        let version = source.text_at("targetRevision");
        let chart = self
            .provide_chart(ChartRequest {
                name,
                version,
                origin,
                mention: source,
            })
            .await?;
        let folder = in_repository.unwrap_or(chart.path.clone());
        let is_parent = may_declare_units(&chart.path);

        let unit = &self.units[index];
        let release = source
            .text_at("helm.releaseName")
            .unwrap_or(name_of(&unit.object));
        let namespace = source
            .text_at("helm.namespace")
            .or(unit.namespace.as_deref());
        let mut plan = chart.into_plan(release, namespace.unwrap_or("default"), source)?;
        if let Some(helm) = source.get("helm") {
            refuse_other_keys(Some(helm), "a source's `helm`", HELM_KEYS)?;
            plan.values = self.read_values(index, helm, &folder)?;
            plan.set = self.read_parameters(index, helm, &folder)?;
            read_options(&mut plan, helm);
        }

        // Values can hold whole objects, which some charts print.
        if is_parent || format!("{:?}", plan.values).contains("argoproj.io/v1alpha1") {
            let rendered = self.render(&plan, &folder, source).await?;
            let objects = rendered.or_else(|message| {
                refuse(source, format!("Helm can't render the chart: {message}"))
            })?;
            if objects
                .iter()
                .any(|object| Role::of(&object.node).is_unit())
            {
                self.add_objects(index, objects);
                return Ok(());
            }
        }
        self.units[index]
            .sources
            .push(Source::Chart(SyncSource::Chart(plan).into()));
        Ok(())
    }

    /// Returns the layers of values, weakest first. `valuesObject` discards `values`.
    fn read_values(
        &self,
        index: usize,
        helm: &YamlNode,
        chart: &Path,
    ) -> Result<Vec<ValuesSource>> {
        let mut layers = Vec::new();
        for item in helm.items_at("valueFiles") {
            let files = self.find_files(index, item, chart)?;
            if files.is_empty() && !helm.is_true_at("ignoreMissingValueFiles") {
                return refuse(
                    item,
                    format!(
                        "there is no values file {}",
                        item.text().unwrap_or_default()
                    ),
                );
            }
            for file in files {
                layers.extend(to_layers(&read_documents(&file)?)?);
            }
        }
        match (helm.get("valuesObject"), helm.get("values")) {
            (Some(object), _) => layers.extend(to_layers(std::slice::from_ref(object))?),
            (None, Some(text)) if text.text().is_some() => {
                layers.extend(to_layers(&embedded_documents(text)?)?)
            }
            (None, Some(other)) => {
                return refuse(other, "`values` is text; a map goes in `valuesObject`");
            }
            (None, None) => {}
        }
        Ok(layers)
    }

    /// Finds the files that a path or a glob names: from the chart, from `/`, or from a `$ref`.
    fn find_files(&self, index: usize, item: &YamlNode, chart: &Path) -> Result<Vec<PathBuf>> {
        let name = self.expand_variables(index, item)?;
        if name.contains("://") {
            return refuse(
                item,
                "a values file at a URL is not supported; that includes the encrypted ones of helm-secrets",
            );
        }
        let (base, name) = match name.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
            Some((reference, name)) => {
                let mut sources = sources_of(&self.units[index].object).iter();
                if !sources.any(|source| source.text_at("ref") == Some(reference)) {
                    return refuse(
                        item,
                        format!("the Application has no source with `ref: {reference}`"),
                    );
                }
                (self.root.as_path(), name)
            }
            None => match name.strip_prefix('/') {
                Some(name) => (self.root.as_path(), name),
                None => (chart, name.as_str()),
            },
        };

        let mut files = expand_path_pattern(base, name).unwrap_or_default();
        files.retain(|file| file.is_file());
        let is_in_pulled_chart = base == chart && !name.contains("..");
        for file in files.iter().filter(|_| !is_in_pulled_chart) {
            self.refuse_if_outside(file, item)?;
        }
        Ok(files)
    }

    fn read_parameters(
        &self,
        index: usize,
        helm: &YamlNode,
        chart: &Path,
    ) -> Result<Vec<Assignment>> {
        let mut assignments = Vec::new();
        let mut assign = |flag, parameter: &YamlNode, value: &str| -> Result<()> {
            assignments.push(Assignment {
                flag,
                text: format!("{}={value}", required_text(parameter, "name")?),
                location: parameter.span.location(),
            });
            Ok(())
        };
        for parameter in helm.items_at("parameters") {
            let value = parameter
                .get("value")
                .map(|value| self.expand_variables(index, value))
                .transpose()?;
            let flag = if parameter.is_true_at("forceString") {
                "--set-string"
            } else {
                "--set"
            };
            assign(flag, parameter, &escape_commas(&value.unwrap_or_default()))?;
        }
        for parameter in helm.items_at("fileParameters") {
            let path = crate::gitops::objects::required(parameter, "path")?;
            let Some(file) = self.find_files(index, path, chart)?.pop() else {
                return refuse(path, "there is no such file");
            };
            assign(
                "--set-file",
                parameter,
                &escape_commas(&file.to_string_lossy()),
            )?;
        }
        Ok(assignments)
    }

    /// Fills in the variables of Argo CD's build environment. Those that no file tells come from `vars`.
    fn expand_variables(&self, index: usize, node: &YamlNode) -> Result<String> {
        let unit = &self.units[index];
        let known = [
            (
                "ARGOCD_APP_NAMESPACE",
                unit.namespace.as_deref().unwrap_or_default(),
            ),
            ("ARGOCD_APP_NAME", name_of(&unit.object)),
        ];
        let given = self
            .plan
            .vars
            .iter()
            .rev()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let is_build_variable =
            |name: &str| name.starts_with("ARGOCD_") || name.starts_with("KUBE_");

        let mut text = node.text().unwrap_or_default().to_owned();
        for (name, value) in given
            .filter(|(name, _)| is_build_variable(name))
            .chain(known)
        {
            text = text
                .replace(&format!("${{{name}}}"), value)
                .replace(&format!("${name}"), value);
        }
        if text
            .split('$')
            .skip(1)
            .any(|rest| is_build_variable(rest.trim_start_matches('{')))
        {
            return refuse(
                node,
                "only Argo CD's server knows this variable; give it with --var or `vars`",
            );
        }
        Ok(text)
    }
}

fn read_options(plan: &mut HelmPlan, helm: &YamlNode) {
    let options = &mut plan.options;
    options.skips_crds = helm.is_true_at("skipCrds");
    options.skips_schema_validation = helm.is_true_at("skipSchemaValidation");
    let version = helm
        .text_at("kubeVersion")
        .map(|version| format!("--kube-version={version}"));
    let apis = helm
        .items_at("apiVersions")
        .iter()
        .filter_map(YamlNode::text);
    options.template_flags = version
        .into_iter()
        .chain(apis.map(|api| format!("--api-versions={api}")))
        .collect();
}

/// A comma is text, unless the whole value is a list such as `{a,b}`.
fn escape_commas(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.into();
    }
    value.replace("\\,", ",").replace(',', "\\,")
}
