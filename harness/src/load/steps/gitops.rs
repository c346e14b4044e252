//! Reads the `gitops` step. The repository itself is read by [`crate::gitops`], which runs tools.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::helm;
use crate::k8s::labels::validate_namespace;
use crate::load::format::{Field, MapFormat, TEXTS, Type};
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::plan::{GitOpsPlan, ValuesSource};
use crate::util::yaml::YamlNode;

/// The fields of the `gitops` step.
pub const GITOPS: MapFormat = MapFormat {
    name: "`gitops`",
    fields: &[
        Field::required(
            "path",
            Type::Text,
            "The file or folder that the tool starts from.",
        ),
        Field::optional(
            "root",
            Type::Text,
            "The repository, which every Git source stands for. The default is the checkout that holds `path`.",
        ),
        Field::optional(
            "charts",
            Type::MapOf(&Type::Text),
            "Local charts to use instead of pulling, by NAME or NAME@VERSION.",
        ),
        Field::optional(
            "only",
            TEXTS,
            "Globs on the names of the releases and Applications to install.",
        ),
        Field::optional(
            "vars",
            Type::AnyMap,
            "Variables that the repository keeps encrypted or elsewhere.",
        ),
        Field::optional("environment", Type::Text, "helmfile's environment."),
        Field::optional(
            "namespace",
            Type::Text,
            "The namespace for what names none at `path` itself.",
        ),
        Field::optional(
            "values",
            Type::Any,
            "Files and inline maps, if `path` is a chart.",
        ),
        Field::optional("set", Type::Any, "key=value, if `path` is a chart."),
    ],
};

/// Reads the step's fields, or the path that stands for them.
pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Option<GitOpsPlan> {
    if fields.text().is_some() && !fields.is_null() {
        return Some(GitOpsPlan {
            path: read_path(reader, fields, folders)?,
            ..GitOpsPlan::default()
        });
    }
    reader.map(fields, &GITOPS)?;

    let mut charts = BTreeMap::new();
    for (name, path) in reader.entries(fields.get("charts")) {
        let name = reader.text(name).map(String::from);
        charts.extend(name.zip(read_path(reader, path, folders)));
    }
    let mut vars = BTreeMap::new();
    for (name, value) in reader.entries(fields.get("vars")) {
        let name = reader.text(name).map(String::from);
        vars.extend(name.zip(reader.text(value).map(String::from)));
    }
    let mut values = Vec::new();
    for item in fields.items_at("values") {
        for layer in helm::read_layers(reader, item, folders).unwrap_or_default() {
            match layer {
                ValuesSource::Read(layer) => values.push(layer),
                ValuesSource::Generated(_) => {
                    reader.reject(item, "`gitops` takes no values from the scratch folder")
                }
            }
        }
    }

    Some(GitOpsPlan {
        root: fields
            .get("root")
            .and_then(|root| read_path(reader, root, folders)),
        charts,
        only: reader.texts(fields.get("only")),
        vars,
        environment: reader.optional_text(fields, "environment"),
        namespace: fields
            .get("namespace")
            .and_then(|field| reader.valid(field, validate_namespace)),
        values,
        set: reader
            .each(fields.get("set"), helm::read_assignments)
            .concat(),
        path: read_path(reader, fields.get("path")?, folders)?,
        ..GitOpsPlan::default()
    })
}

/// Reads a path that exists, or that an earlier step may write.
fn read_path(reader: &mut Reader, field: &YamlNode, folders: &Folders) -> Option<PathBuf> {
    let name = reader.text(field)?;
    let path = folders.home.join(name);
    if !path.exists() && !path.starts_with(folders.scratch) {
        reader.reject(field, format!("there is no file or folder {name}"));
        return None;
    }
    Some(path)
}
