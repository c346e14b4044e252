//! Expands a scenario's `matrix` into every combination of its variables.
//!
//! Each entry of the matrix is an axis: the name of a variable, and either a list of values or
//! `{files: GLOBS}`.

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use super::format::{Field, MapFormat, TEXTS, Type};
use super::manifests;
use super::reader::Reader;
use super::vars::{self, Expander, Vars};
use crate::util::yaml::{Value, YamlNode};

const MAX_COMBINATIONS: usize = 10_000;

/// The type of each variable of a `matrix`.
pub const AXIS_TYPE: Type = Type::Either(&[Type::Map(&FILES), Type::Text, Type::AnyList]);

const FILES: MapFormat = MapFormat {
    name: "an axis of files",
    fields: &[Field::required(
        "files",
        TEXTS,
        "Globs. Each file that matches is one value.",
    )],
};

/// One value from each axis of a matrix.
#[derive(Clone, Default)]
pub struct Combination {
    /// The text `axis=value` for each axis, which becomes part of the variant's name.
    pub labels: Vec<String>,
    pub vars: Vars,
}

/// One of the values along an axis.
struct AxisValue {
    /// What the variant's name calls the value.
    label: String,
    value: YamlNode,
}

/// Returns every combination of a scenario's matrix, with the last axis changing fastest. A
/// scenario with no matrix has a single, empty combination.
///
/// `vars` are the variables that the axes may refer to.
pub fn read_combinations(
    reader: &mut Reader,
    scenario: &YamlNode,
    vars: &Vars,
) -> Vec<Combination> {
    let mut combinations = vec![Combination::default()];
    let Some(matrix) = scenario.get("matrix") else {
        return combinations;
    };

    let matrix = expand_axes(reader, matrix, vars);
    // This is called only to check that the matrix is a map whose keys are variable names.
    vars::read_definitions(reader, Some(&matrix));

    for (key, axis) in matrix.entries() {
        let values = read_axis(reader, axis, &scenario.span.source.folder);
        if combinations.len() * values.len() > MAX_COMBINATIONS {
            let message =
                format!("the matrix has more than the limit of {MAX_COMBINATIONS} combinations");
            reader.reject(key, message);
            return Vec::new();
        }
        combinations = add_axis(&combinations, key.text().unwrap_or_default(), &values);
    }
    combinations
}

/// Expands the variables in file globs, and those that stand for an entire axis. The items of a
/// list are left alone, because a value is expanded where it is used.
fn expand_axes(reader: &mut Reader, matrix: &YamlNode, vars: &Vars) -> YamlNode {
    if !matrix.is_map() {
        return matrix.clone();
    }

    let mut expander = Expander::new(reader, vars, Path::new(""));
    let mut axes = Vec::new();
    for (name, axis) in matrix.entries() {
        let expanded = match axis.value {
            Value::List(_) => axis.clone(),
            _ => expander.expand(axis),
        };
        axes.push((name.clone(), expanded));
    }
    YamlNode {
        value: Value::Map(axes),
        span: matrix.span.clone(),
    }
}

/// Pairs each of the combinations with each value of the axis `name`.
fn add_axis(combinations: &[Combination], name: &str, values: &[AxisValue]) -> Vec<Combination> {
    let mut product = Vec::new();
    for combination in combinations {
        for AxisValue { label, value } in values {
            let mut extended = combination.clone();
            extended.labels.push(format!("{name}={label}"));
            extended.vars.insert(name.into(), value.clone());
            product.push(extended);
        }
    }
    product
}

/// Reads the values of one axis. Globs start from `folder`.
fn read_axis(reader: &mut Reader, axis: &YamlNode, folder: &Path) -> Vec<AxisValue> {
    let list = axis.get("files").unwrap_or(axis);
    if list.items().is_empty() || list.is_null() {
        reader.reject(list, "this axis is empty, so nothing would run");
    }
    let values = if axis.is_map() {
        read_file_axis(reader, axis, folder)
    } else {
        read_list_axis(axis)
    };

    let mut seen_labels = HashSet::new();
    let mut distinct = Vec::new();
    for item in values {
        if seen_labels.insert(item.label.clone()) {
            distinct.push(item);
        } else {
            let label = &item.label;
            reader.reject(&item.value, format!("this axis has `{label}` twice"));
        }
    }
    distinct
}

/// Reads a list of values. Each is labelled by its text, its `name` field or its position.
fn read_list_axis(axis: &YamlNode) -> Vec<AxisValue> {
    let mut values = Vec::new();
    for (index, value) in axis.items().iter().enumerate() {
        let label = match value.text().or(value.get_text("name")) {
            Some(name) => name.to_owned(),
            None => (index + 1).to_string(),
        };
        values.push(AxisValue {
            label,
            value: value.clone(),
        });
    }
    values
}

/// Reads `{files: GLOBS}`, whose values are the paths of the matching files.
fn read_file_axis(reader: &mut Reader, axis: &YamlNode, folder: &Path) -> Vec<AxisValue> {
    let patterns = reader
        .map(axis, &FILES)
        .and_then(|axis| reader.required(axis, "files"));
    let matches = reader.each(patterns, |reader, pattern| {
        find_files(reader, pattern, folder)
    });
    let files: Vec<PathBuf> = matches.concat();

    let mut values = Vec::new();
    for file in &files {
        // The path is absolute so that it leads to the same file from an included one.
        let absolute_path = path::absolute(file).unwrap_or_else(|_| file.clone());
        values.push(AxisValue {
            label: file_label(file, &files, folder),
            value: YamlNode {
                value: Value::Quoted(absolute_path.display().to_string()),
                span: axis.span.clone(),
            },
        });
    }
    values
}

fn find_files(reader: &mut Reader, pattern: &YamlNode, folder: &Path) -> Option<Vec<PathBuf>> {
    let text = reader.text(pattern)?;
    let paths = reader.accept(pattern, manifests::expand_path_pattern(folder, text))?;
    if paths.iter().any(|path| !path.exists()) {
        reader.reject(pattern, "there is no such file");
        return None;
    }
    Some(paths)
}

/// Labels a file by its stem, or by its path from `folder` if another file has the same stem.
fn file_label(file: &Path, all_files: &[PathBuf], folder: &Path) -> String {
    let files_with_stem = all_files
        .iter()
        .filter(|other| other.file_stem() == file.file_stem())
        .count();
    let label = if files_with_stem == 1 {
        Path::new(file.file_stem().unwrap_or_default())
    } else {
        file.strip_prefix(folder).unwrap_or(file)
    };
    label.display().to_string()
}
