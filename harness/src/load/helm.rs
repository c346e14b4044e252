//! Reads the `helm` step, and Helm values with the place of each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::format::{Field, MapFormat, NAMESPACE_FIELD, Type};
use super::reader::Reader;
use super::scenario::Folders;
use crate::k8s::labels::validate_namespace;
use crate::model::plan::{Assignment, Chart, HelmPlan, Values, ValuesSource};
use crate::util::json::Key;
use crate::util::text::abbreviated_list;
use crate::util::yaml::{Problem, Value, YamlNode};

pub const HELM: MapFormat = MapFormat {
    name: "`helm`",
    fields: &[
        Field::optional(
            "chart",
            Type::Text,
            "A folder, an archive, a URL, or a name in `repo`.",
        ),
        Field::optional("repo", Type::Text, "The URL of the chart's repository."),
        Field::optional(
            "version",
            Type::Text,
            "The chart's version in its repository.",
        ),
        Field::optional("release", Type::Text, "The name of the release."),
        NAMESPACE_FIELD,
        Field::optional(
            "values",
            Type::Any,
            "Files and inline maps. Later ones win.",
        ),
        Field::optional("set", Type::Any, "key=value, as for --set."),
        Field::optional("uninstall", Type::Flag, "Uninstalls the release."),
    ],
};

pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<HelmPlan> {
    reader.map(fields, &HELM)?;
    let namespace = fields
        .get("namespace")
        .and_then(|node| reader.valid(node, validate_namespace))
        .unwrap_or("default".into());
    let values = reader.each(fields.get("values"), |reader, node| {
        match node.text().map(|path| folders.home.join(path)) {
            Some(path) if path.starts_with(folders.scratch) => {
                Some(vec![ValuesSource::Generated(path)])
            }
            Some(path) => Some(
                values_file(reader, &path, Some(node))?
                    .into_iter()
                    .map(ValuesSource::Read)
                    .collect(),
            ),
            None => Some(vec![ValuesSource::Read(values(reader, node)?)]),
        }
    });
    let set = reader.each(fields.get("set"), assignments).concat();
    let is_uninstall = reader.flag(fields, "uninstall").unwrap_or(false);
    let chart = match is_uninstall && fields.get("chart").is_none() {
        true => None,
        false => {
            let (repo, version) = (
                reader.optional_text(fields, "repo"),
                reader.optional_text(fields, "version"),
            );
            let node = reader.required(fields, "chart")?;
            let found = chart(reader.text(node)?, repo, version, folders);
            Some(reader.accept(node, found)?)
        }
    };
    let release = match (fields.get("release"), &chart) {
        (None, Some(chart)) => default_release(chart),
        _ => reader
            .required(fields, "release")
            .and_then(|node| reader.valid(node, validate_release))?,
    };
    Some(HelmPlan {
        chart: chart.filter(|_| !is_uninstall),
        release,
        namespace,
        values: values.concat(),
        set,
    })
}

pub fn chart(
    name: &str,
    repo: Option<String>,
    version: Option<String>,
    folders: &Folders,
) -> Result<Chart, String> {
    match repo {
        Some(repo) if repo.starts_with("oci://") => chart(
            &format!("{}/{name}", repo.trim_end_matches('/')),
            None,
            version,
            folders,
        ),
        Some(repo) if !repo.contains("://") => Err(format!("the repository `{repo}` is not a URL")),
        _ if repo.is_some() || name.contains("://") => Ok(Chart::Remote {
            reference: name.into(),
            repo,
            version,
        }),
        _ => {
            let path = folders.home.join(name);
            if path.starts_with(folders.scratch)
                || path.is_file()
                || path.join("Chart.yaml").is_file()
            {
                return std::path::absolute(path)
                    .map(Chart::Local)
                    .map_err(|error| error.to_string());
            }
            let is_chart = |path: &Path| {
                path.join("Chart.yaml").is_file()
                    || path.extension().is_some_and(|ending| ending == "tgz")
            };
            Err(format!(
                "there is no chart at {name}{}. For one in a repository, give `repo`",
                nearby(&path, is_chart)
            ))
        }
    }
}

/// `; beside it are a, b`, of the things that are of the right sort.
fn nearby(path: &Path, fits: impl Fn(&Path) -> bool) -> String {
    let folder = if path.is_dir() {
        path.to_owned()
    } else {
        path.with_file_name(".")
    };
    let entries = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| fits(&entry.path()));
    let names: std::collections::BTreeSet<String> = entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect();
    if names.is_empty() {
        String::new()
    } else {
        format!("; that folder has {}", abbreviated_list(names))
    }
}

/// The chart's name, as far as it can be told without Helm.
fn default_release(chart: &Chart) -> String {
    let path = match chart {
        Chart::Local(path) => path.canonicalize().unwrap_or(path.clone()),
        Chart::Remote { reference, .. } => PathBuf::from(reference),
    };
    let described = Reader::default()
        .file(&path.join("Chart.yaml"), None)
        .filter(|_| matches!(chart, Chart::Local(_)));
    let own = described.and_then(|documents| documents.first()?.get_text("name").map(String::from));
    let name = own
        .unwrap_or_else(|| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into()
        })
        .to_lowercase();
    let words = name
        .trim_end_matches(".tgz")
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
        .take_while(|word| !word.contains('.'));
    Some(crate::util::text::joined(words, "-"))
        .filter(|name| validate_release(name).is_ok())
        .unwrap_or("release".into())
}

pub fn validate_release(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= 53 && crate::k8s::labels::validate_node_name(name).is_ok();
    is_valid.then_some(()).ok_or(format!(
        "`{name}` is not a release name: up to 53 lower-case letters, digits, `-` or `.`"
    ))
}

/// Reads a values file that an earlier step has written.
pub fn read_generated_values(path: &Path) -> Result<Vec<Values>, Vec<Problem>> {
    let mut reader = Reader::default();
    let values = values_file(&mut reader, path, None).unwrap_or_default();
    reader.finish(values)
}

pub fn values_file(
    reader: &mut Reader,
    path: &Path,
    mention: Option<&YamlNode>,
) -> Option<Vec<Values>> {
    if let Some(mention) = mention.filter(|_| !path.exists()) {
        let others = nearby(path, crate::util::files::is_yaml);
        return reader.accept(
            mention,
            Err(format!(
                "there is no values file {}{others}",
                mention.text().unwrap_or_default()
            )),
        );
    }
    Some(
        reader
            .file(path, mention)?
            .iter()
            .filter_map(|document| values(reader, document))
            .collect(),
    )
}

fn values(reader: &mut Reader, node: &YamlNode) -> Option<Values> {
    fn note_places(node: &YamlNode, path: &mut Vec<Key>, places: &mut BTreeMap<Vec<Key>, String>) {
        let children: Vec<(Key, &YamlNode, &YamlNode)> = match &node.value {
            Value::List(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| (Key::Index(index), item, item))
                .collect(),
            _ => node
                .entries()
                .iter()
                .map(|(key, value)| {
                    (
                        Key::Field(key.text().unwrap_or_default().into()),
                        key,
                        value,
                    )
                })
                .collect(),
        };
        for (key, place, child) in children {
            path.push(key);
            places.insert(path.clone(), place.span.location());
            note_places(child, path, places);
            path.pop();
        }
    }
    if !node.is_map() {
        return reader.accept(node, Err("Helm values are a map".into()));
    }
    let mut places = BTreeMap::new();
    note_places(node, &mut vec![], &mut places);
    Some(Values {
        tree: node
            .to_json()
            .map_err(|problem| reader.report(problem))
            .ok()?,
        locations: places,
    })
}

/// Helm's own `key=value`, or a map of such keys to values.
fn assignments(reader: &mut Reader, node: &YamlNode) -> Option<Vec<Assignment>> {
    if !node.is_map() {
        let text = reader.valid(node, |text| {
            text.contains('=')
                .then_some(())
                .ok_or(format!("write `{text}` as key=value"))
        })?;
        return Some(vec![Assignment {
            flag: "--set",
            text,
            location: node.span.location(),
        }]);
    }
    let entries = node.entries().iter().filter_map(|(key, value)| {
        let (name, json) = (
            reader.text(key)?,
            value
                .to_json()
                .map_err(|problem| reader.report(problem))
                .ok()?,
        );
        let (flag, text) = match json.as_str() {
            Some(text) => (
                "--set",
                text.replace('\\', "\\\\")
                    .replace(',', "\\,")
                    .replace('{', "\\{"),
            ),
            None if json.is_boolean() || json.is_null() || json.is_i64() => {
                ("--set", json.to_string())
            }
            None => ("--set-json", json.to_string()),
        };
        Some(Assignment {
            flag,
            text: format!("{name}={text}"),
            location: key.span.location(),
        })
    });
    Some(entries.collect())
}

/// The version of the GPU Operator that a chart installs, if that can be told without Helm.
/// `None` for a chart that plainly names no version of it.
pub fn operator_version(chart: &Chart) -> Option<OperatorChart> {
    let (name, versions) = match chart {
        Chart::Remote {
            reference, version, ..
        } => (reference.clone(), vec![version.clone()]),
        Chart::Local(path) => {
            let documents = Reader::default().file(&path.join("Chart.yaml"), None);
            let Some(chart) = documents.as_ref().and_then(|documents| documents.first()) else {
                return Some(OperatorChart::Unknown);
            };
            let [name, app_version, version] =
                ["name", "appVersion", "version"].map(|key| chart.get_text(key).map(String::from));
            (name.unwrap_or_default(), vec![app_version, version])
        }
    };
    let release = versions
        .into_iter()
        .flatten()
        .find(|version| crate::model::gpu_operator::is_release(version));
    match (name.ends_with("gpu-operator"), release, chart) {
        (true, Some(version), _) => Some(OperatorChart::Of(version)),
        (_, None, Chart::Local(_)) => None,
        _ => Some(OperatorChart::Unknown),
    }
}

pub enum OperatorChart {
    Of(String),
    /// Only installing it will tell.
    Unknown,
}
