//! Reads the `helm` step. Nothing here runs Helm or uses the network.

mod chart;
mod values;

pub use chart::{
    OperatorVersion, default_release_name, find_missing_subcharts, find_operator_version,
    remote_chart, resolve_chart,
};
pub use values::{
    read_assignments, read_generated_values, read_layers, read_values_file, to_values,
};

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::k8s::labels::{validate_namespace, validate_node_name};
use crate::load::format::{Field, MapFormat, NAMESPACE_FIELD, Type};
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::plan::{Chart, HelmPlan};
use crate::util::text::abbreviated_list;
use crate::util::yaml::YamlNode;

/// Helm's limit on the length of a release name.
const MAX_RELEASE_NAME_LENGTH: usize = 53;

/// The fields of the `helm` step.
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
        Field::optional(
            "serverSide",
            Type::Flag,
            "Applies on the server's side, as Helm 4 does by default.",
        ),
        Field::optional("uninstall", Type::Flag, "Uninstalls the release."),
    ],
};

/// Reads a step that installs, upgrades or uninstalls a release.
pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<HelmPlan> {
    reader.map(fields, &HELM)?;

    let namespace = fields
        .get("namespace")
        .and_then(|field| reader.valid(field, validate_namespace))
        .unwrap_or("default".into());
    let layers = reader.each(fields.get("values"), |reader, item| {
        values::read_layers(reader, item, folders)
    });
    let assignments = reader.each(fields.get("set"), values::read_assignments);
    let is_uninstall = reader.flag(fields, "uninstall").unwrap_or(false);

    // An uninstall needs no chart, but may name one to get the default release name from it.
    let chart = if is_uninstall && fields.get("chart").is_none() {
        None
    } else {
        Some(read_chart(reader, fields, folders)?)
    };
    let release = read_release_name(reader, fields, chart.as_ref())?;

    Some(HelmPlan {
        chart: if is_uninstall { None } else { chart },
        release,
        namespace,
        values: layers.concat(),
        set: assignments.concat(),
        is_server_side: reader.flag(fields, "serverSide").unwrap_or(false),
        ..HelmPlan::default()
    })
}

fn read_chart(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<Chart> {
    let repo = reader.optional_text(fields, "repo");
    let version = reader.optional_text(fields, "version");
    let field = reader.required(fields, "chart")?;
    let name = reader.text(field)?;
    reader.accept(field, resolve_chart(name, repo, version, folders))
}

/// Reads `release`, which may be left out if there is a chart to name the release after.
fn read_release_name(
    reader: &mut Reader,
    fields: &YamlNode,
    chart: Option<&Chart>,
) -> Option<String> {
    if fields.get("release").is_none()
        && let Some(chart) = chart
    {
        return Some(chart::default_release_name(chart));
    }

    let field = reader.required(fields, "release")?;
    reader.valid(field, validate_release_name)
}

pub fn validate_release_name(name: &str) -> Result<(), String> {
    if name.len() <= MAX_RELEASE_NAME_LENGTH && validate_node_name(name).is_ok() {
        return Ok(());
    }
    Err(format!(
        "`{name}` is not a release name: up to {MAX_RELEASE_NAME_LENGTH} lower-case letters, \
         digits, `-` or `.`"
    ))
}

/// Returns a hint such as `; that folder has a, b` for a path that is not what was expected.
///
/// The hint lists the candidates in `path` if it is a folder, or else those beside it. It is empty
/// if there are none.
fn describe_alternatives(path: &Path, is_candidate: fn(&Path) -> bool) -> String {
    let folder = if path.is_dir() {
        path.to_owned()
    } else {
        path.with_file_name(".")
    };
    let Ok(entries) = fs::read_dir(folder) else {
        return String::new();
    };

    let names: BTreeSet<String> = entries
        .flatten()
        .filter(|entry| is_candidate(&entry.path()))
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    if names.is_empty() {
        return String::new();
    }
    format!("; that folder has {}", abbreviated_list(names))
}
