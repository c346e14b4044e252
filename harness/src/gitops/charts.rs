//! Gets a chart as a folder that Helm can install: pulled, unpacked, and with its dependencies.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::link_tree::{link_entries, replace_file};
use super::objects::{Object, objects_in, read_documents};
use super::positions::{Origins, template_documents};
use super::{Resolver, Result, describe_folder, real_folder, refuse};
use crate::load::{self, find_missing_subcharts};
use crate::model::plan::{Chart, HelmPlan, ValuesSource};
use crate::util::error::{Context, Error};
use crate::util::files::yaml_files;
use crate::util::hex::hex;
use crate::util::yaml::{Problem, YamlNode, parse_to_json};

/// Charts that depend on each other through `file://` would otherwise never end.
const MAX_DEPENDENCY_DEPTH: usize = 8;

/// A chart that a file asks for.
pub struct ChartRequest<'a> {
    pub name: &'a str,
    pub version: Option<&'a str>,
    /// Where the chart is. An error does not matter if a local chart takes its place.
    pub origin: Result<Chart>,
    pub mention: &'a YamlNode,
}

/// A chart that is ready to install.
pub struct ChartFolder {
    pub path: PathBuf,
    /// The version of the GPU Operator that was asked for, if the chart is or has that.
    pub operator_version: Option<String>,
}

impl ChartFolder {
    /// Returns a plan that installs the chart with its defaults.
    pub fn into_plan(self, release: &str, namespace: &str, mention: &YamlNode) -> Result<HelmPlan> {
        load::validate_release_name(release)
            .map_err(|message| Problem::at(&mention.span, message))?;
        let mut plan = HelmPlan {
            chart: Some(Chart::Local(self.path)),
            release: release.into(),
            namespace: namespace.into(),
            ..HelmPlan::default()
        };
        plan.options.operator_version = self.operator_version;
        Ok(plan)
    }
}

/// Returns the chart `name` in the repository at `url`.
pub fn remote(
    name: &str,
    url: Option<&str>,
    version: Option<&str>,
    mention: &YamlNode,
) -> Result<Chart> {
    let chart = load::remote_chart(name, url.map(String::from), version.map(String::from));
    chart.or_else(|message| refuse(mention, message))
}

/// Returns the last part of a path or URL, by which a chart is named.
pub fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default()
}

/// Returns a layer of values for each document.
pub fn to_layers(documents: &[YamlNode]) -> Result<Vec<ValuesSource>> {
    let maps = documents.iter().filter(|document| !document.is_null());
    maps.map(|document| {
        if let Some(sops) = document
            .get("sops")
            .filter(|sops| sops.get("mac").is_some())
        {
            return refuse(
                sops,
                "these values are encrypted, and Landfall decrypts nothing",
            );
        }
        Ok(ValuesSource::Read(load::to_values(document)?))
    })
    .collect()
}

impl Resolver<'_> {
    pub(super) async fn provide_chart(&mut self, request: ChartRequest<'_>) -> Result<ChartFolder> {
        self.provide_at_depth(request, 0).await
    }

    /// Like [`Self::provide_chart`], for a chart in the repository.
    pub(super) async fn provide_local_chart(
        &mut self,
        path: &Path,
        mention: &YamlNode,
    ) -> Result<ChartFolder> {
        let origin = Ok(Chart::Local(path.into()));
        self.provide_chart(ChartRequest {
            name: "",
            version: None,
            origin,
            mention,
        })
        .await
    }

    async fn provide_at_depth(
        &mut self,
        request: ChartRequest<'_>,
        depth: usize,
    ) -> Result<ChartFolder> {
        let ChartRequest {
            name,
            version,
            origin,
            mention,
        } = request;
        if depth > MAX_DEPENDENCY_DEPTH {
            return refuse(mention, "the charts depend on each other in a circle");
        }
        let is_in_repository = matches!(origin, Ok(Chart::Local(_)));
        let path = match (
            self.find_local_chart(name, version)
                .filter(|_| !is_in_repository),
            origin,
        ) {
            (Some(path), _) => {
                let asked = version
                    .map(|version| format!(" {version}"))
                    .unwrap_or_default();
                self.assumptions.push(format!(
                    "{} is the chart {name}{asked}",
                    describe_folder(&path)
                ));
                path
            }
            (None, origin) => match origin? {
                Chart::Local(path) => path,
                chart => self.pull(&chart, name, mention).await?,
            },
        };

        let folder = if path.is_file() {
            self.unpack(&path, mention)?
        } else {
            path
        };
        if !folder.join("Chart.yaml").is_file() {
            return refuse(
                mention,
                format!(
                    "{} is not a chart: it has no Chart.yaml",
                    describe_folder(&folder)
                ),
            );
        }
        let mut chart = self.with_dependencies(&folder, depth).await?;
        if name.ends_with("gpu-operator") && !is_in_repository {
            chart.operator_version = version.map(String::from);
        }
        Ok(chart)
    }

    pub(super) fn find_local_chart(&self, name: &str, version: Option<&str>) -> Option<PathBuf> {
        let version = version.unwrap_or_default().trim_start_matches('v');
        let keys = [
            format!("{name}@{version}"),
            format!("{name}@v{version}"),
            name.into(),
        ];
        let path = keys.iter().find_map(|key| self.plan.charts.get(key))?;
        self.local_charts.borrow_mut().insert(name.into());
        Some(path.clone())
    }

    /// Names each local chart that has stood in for nothing, if a published chart was used. The
    /// user may think that their own was tested.
    pub(super) fn describe_unused_charts(&self) -> Vec<String> {
        let used = self.local_charts.borrow();
        let is_unused = |key: &&String| !used.contains(key.split('@').next().unwrap_or_default());
        let unused = self
            .plan
            .charts
            .keys()
            .filter(is_unused)
            .filter(|_| self.has_pulled);
        unused
            .map(|key| format!("the local chart {key} is not needed; no release has that name and version, so published charts were used"))
            .collect()
    }

    /// Returns the archive of a remote chart. One of an exact version is kept for later runs.
    async fn pull(&mut self, chart: &Chart, name: &str, mention: &YamlNode) -> Result<PathBuf> {
        let cache = match &self.programs.source.cache_dir {
            Some(cache) if is_exact(chart) => cache.as_path(),
            _ => self.programs.workspace.path(),
        };
        let cache = cache.join("charts");
        let archive = cache.join(format!(
            "{}.tgz",
            hex(&Sha256::digest(format!("{chart:?}"))[..16])
        ));
        self.secrets.extend(chart.credentials());
        self.has_pulled = true;
        if archive.is_file() {
            return Ok(archive);
        }

        let action = format!("keeping a chart in {}", cache.display());
        fs::create_dir_all(&cache).context(&action)?;
        let download = tempfile::tempdir_in(&cache).context(&action)?;
        if let Err(mut message) = self
            .programs
            .helm(&chart.pull_arguments(download.path()))
            .await?
        {
            for password in chart.credentials() {
                message = message.replace(&password, "***");
            }
            return Err(Error::new(format!(
                "{}: the chart {name} could not be pulled: {message}. --chart {name}=PATH, or `charts`, names a local copy",
                mention.span.location()
            ))
            .into());
        }
        let pulled = first_entry(download.path())
            .ok_or_else(|| Error::new(format!("Helm pulled nothing for {name}")))?;
        fs::rename(pulled, &archive).context(&action)?;
        Ok(archive)
    }

    fn unpack(&mut self, archive: &Path, mention: &YamlNode) -> Result<PathBuf> {
        let folder = self.programs.new_folder()?;
        let unpacked = File::open(archive)
            .and_then(|file| tar::Archive::new(GzDecoder::new(file)).unpack(&folder));
        match first_entry(&folder).filter(|_| unpacked.is_ok()) {
            Some(chart) => Ok(chart),
            None => refuse(
                mention,
                format!("{} is not a chart's archive", archive.display()),
            ),
        }
    }

    /// Does what `helm dependency build` would, to a copy of the chart.
    async fn with_dependencies(&mut self, folder: &Path, depth: usize) -> Result<ChartFolder> {
        let missing = find_missing_subcharts(folder);
        let mut chart = ChartFolder {
            path: real_folder(folder)?,
            operator_version: None,
        };
        if missing.is_empty() {
            return Ok(chart);
        }

        let metadata = read_documents(&folder.join("Chart.yaml"))?.remove(0);
        let lock = read_documents(&folder.join("Chart.lock")).unwrap_or_default();
        let mut rewritten = metadata.to_json()?;
        if !rewritten["dependencies"].is_array() {
            return refuse(
                &metadata,
                "`dependencies` must be a list; start each with `- `",
            );
        }
        chart.path = self.copy_chart(&chart.path)?;
        for (index, dependency) in metadata.items_at("dependencies").iter().enumerate() {
            let name = dependency.text_at("name").unwrap_or_default();
            if !missing.iter().any(|own| own == name) {
                continue;
            }
            // A local chart may have another version, and Helm would then ignore an alias.
            rewritten["dependencies"][index]["version"] = json!(">=0.0.0-0");
            let link = chart
                .path
                .join("charts")
                .join(crate::util::text::slug(name));
            if link.exists() {
                continue;
            }
            let request = dependency_request(dependency, lock.first(), folder);
            let subchart = Box::pin(self.provide_at_depth(request, depth + 1)).await?;
            symlink(&subchart.path, link).context("adding a dependency to a copy of a chart")?;
            chart.operator_version = chart.operator_version.or(subchart.operator_version);
        }
        replace_file(&chart.path.join("Chart.yaml"), &rewritten.to_string())?;
        Ok(chart)
    }

    /// Returns a folder of links to a chart's files, with a `charts` folder of its own.
    pub(super) fn copy_chart(&mut self, chart: &Path) -> Result<PathBuf> {
        let copy = self.programs.new_folder()?;
        let subcharts = copy.join("charts");
        let link = || {
            link_entries(chart, &copy)?;
            if subcharts.is_symlink() {
                fs::remove_file(&subcharts)?;
            }
            fs::create_dir(&subcharts)?;
            link_entries(&chart.join("charts"), &subcharts)
        };
        link().context("copying a chart")?;
        Ok(copy)
    }

    /// Renders a chart with no cluster, to find the Applications in it. The error is Helm's message.
    pub(super) async fn render(
        &mut self,
        plan: &HelmPlan,
        templates: &Path,
        mention: &YamlNode,
    ) -> Result<std::result::Result<Vec<Object>, String>> {
        let mut value_flags = Vec::new();
        for layer in &plan.values {
            if let ValuesSource::Read(values) = layer {
                let file = self
                    .programs
                    .new_file("values.json", &values.tree.to_string())?;
                value_flags.push(HelmPlan::values_flag(&file));
            }
        }
        value_flags.extend(plan.set_flags());
        let Some(Chart::Local(chart)) = &plan.chart else {
            return Ok(Ok(Vec::new()));
        };
        let text = match self
            .programs
            .helm(&plan.template_arguments(chart, &value_flags))
            .await?
        {
            Ok(text) => text,
            Err(message) => return Ok(Err(message)),
        };

        let files = yaml_files(&templates.join("templates"), |_| false).unwrap_or_default();
        let origins = Origins {
            documents: files
                .iter()
                .flat_map(|file| template_documents(file))
                .collect(),
            fallback: mention.span.clone(),
        };
        let documents = parse_to_json("Helm's output", &text)?;
        let located = documents
            .into_iter()
            .filter(Value::is_object)
            .map(|object| origins.locate(object));
        Ok(Ok(objects_in(located.collect())))
    }
}

/// Describes an item of a chart's `dependencies`. The version in `Chart.lock` wins over a range.
fn dependency_request<'a>(
    dependency: &'a YamlNode,
    lock: Option<&'a YamlNode>,
    folder: &Path,
) -> ChartRequest<'a> {
    let name = dependency.text_at("name").unwrap_or_default();
    let mut locked = lock
        .into_iter()
        .flat_map(|lock| lock.items_at("dependencies"));
    let locked = locked
        .find(|own| own.text_at("name") == Some(name))
        .and_then(|own| own.text_at("version"));
    let wanted = dependency.text_at("version");
    let version = wanted
        .filter(|own| is_exact_version(own))
        .or(locked)
        .or(wanted);

    let url = dependency.text_at("repository").unwrap_or_default();
    let origin = match url.strip_prefix("file://") {
        Some(path) => Ok(Chart::Local(folder.join(path))),
        None => remote(name, Some(url), version, dependency),
    };
    ChartRequest {
        name,
        version,
        origin,
        mention: dependency,
    }
}

fn is_exact(chart: &Chart) -> bool {
    matches!(chart, Chart::Remote { reference, version, .. }
        if reference.contains("@sha256:") || version.as_deref().is_some_and(is_exact_version))
}

fn is_exact_version(version: &str) -> bool {
    semver::Version::parse(version.trim_start_matches('v')).is_ok()
}

fn first_entry(folder: &Path) -> Option<PathBuf> {
    Some(fs::read_dir(folder).ok()?.flatten().next()?.path())
}
