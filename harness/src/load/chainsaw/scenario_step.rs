//! Reads a scenario's `chainsaw` step, with all the Tests that its path leads to.
//!
//! Each of those Tests is recorded in the reader, so that it does not also run by itself.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::config::{self, Config, StepConfig};
use super::document::{is_test, is_test_file, reject_non_test};
use super::test::{self, TestVariant};
use super::{TestLocation, values};
use crate::load::discover::is_chart;
use crate::load::format::{Field, MapFormat, Type};
use crate::load::manifests;
use crate::load::reader::Reader;
use crate::model::plan::chainsaw::Test;
use crate::model::plan::{Action, title};
use crate::util::files::yaml_files;
use crate::util::json::merge;
use crate::util::yaml::YamlNode;

/// The fields of a `chainsaw` step that is written as a map.
pub const STEP: MapFormat = MapFormat {
    name: "`chainsaw`",
    fields: &[
        Field::optional(
            "path",
            Type::Text,
            "A file, folder or glob of Chainsaw Tests.",
        ),
        Field::optional(
            "config",
            Type::Text,
            "The path of a Chainsaw Configuration.",
        ),
        Field::optional("values", Type::Any, "What $values holds."),
    ],
};

/// The parts of a `chainsaw` step that apply to each of its Tests.
struct StepInputs<'a> {
    /// The step's path, at which a file that can't be read is reported.
    path_field: &'a YamlNode,
    config: Option<StepConfig<'a>>,
    values: Json,
}

/// A file that may hold Tests, with the Configuration that applies to it.
struct CandidateFile {
    path: PathBuf,
    config: Config,
}

impl CandidateFile {
    fn has_test_file_name(&self) -> bool {
        is_test_file(&self.path, self.config.test_file.as_deref())
    }
}

/// Reads a `chainsaw` step, which is either a path or a map. Its paths are relative to `home`.
pub fn read_step(reader: &mut Reader, fields: &YamlNode, home: &Path) -> Option<Action> {
    let path_field = if fields.is_map() {
        reader.map(fields, &STEP)?;
        reader.required(fields, "path")?
    } else {
        fields
    };
    let pattern = reader.text(path_field)?;
    let roots = reader.accept(path_field, manifests::expand_path_pattern(home, pattern))?;

    // Values from the command line override the step's.
    let mut values = fields
        .get("values")
        .and_then(|field| values::read_field(reader, field, home))
        .unwrap_or_default();
    merge(&mut values, &reader.chainsaw.values);

    let inputs = StepInputs {
        path_field,
        config: fields.get("config").map(|field| StepConfig { field, home }),
        values,
    };
    let mut variants = Vec::new();
    for root in &roots {
        let files = find_candidate_files(reader, root, &inputs)?;
        read_tests(reader, &files, &inputs, &mut variants);
    }

    let tests = select_runnable_tests(reader, variants);
    if tests.is_empty() && !reader.has_problems() {
        reader.reject(
            path_field,
            format!("there is no Chainsaw Test to run in {pattern}"),
        );
    }
    Some(Action::Chainsaw(tests))
}

/// Returns the YAML files below `root`, or `root` itself if it is not a folder.
fn find_candidate_files(
    reader: &mut Reader,
    root: &Path,
    inputs: &StepInputs,
) -> Option<Vec<CandidateFile>> {
    let paths = if root.is_dir() {
        reader.accept(inputs.path_field, yaml_files(root, is_chart))?
    } else {
        vec![root.to_path_buf()]
    };

    let mut files = Vec::new();
    for path in paths {
        let config = config::resolve(reader, &path, root, inputs.config);
        files.push(CandidateFile { path, config });
    }
    Some(files)
}

/// Appends the variants of the Tests in `files` to `variants`.
///
/// If any file has the name that Chainsaw looks for, only such files are read, and they may hold
/// nothing but Tests. Otherwise every file is read, and its other documents are ignored.
fn read_tests(
    reader: &mut Reader,
    files: &[CandidateFile],
    inputs: &StepInputs,
    variants: &mut Vec<TestVariant>,
) {
    let has_test_files = files.iter().any(CandidateFile::has_test_file_name);

    for file in files {
        if has_test_files && !file.has_test_file_name() {
            continue;
        }

        let documents = reader.file(&file.path, Some(inputs.path_field));
        for document in documents.unwrap_or_default() {
            if is_test(&document) {
                let location = TestLocation::new(&document, &file.path);
                reader.chainsaw.tests_in_steps.insert(location);

                let id = variants.len() + 1;
                let new_variants = test::read(reader, &document, &file.config, &inputs.values, id);
                variants.extend(new_variants.unwrap_or_default());
            } else if has_test_files {
                reject_non_test(reader, &document);
            }
        }
    }
}

/// Returns the Tests that are not skipped, each named with its variant, and warns of the others.
fn select_runnable_tests(reader: &mut Reader, variants: Vec<TestVariant>) -> Vec<Test> {
    let mut tests = Vec::new();
    for variant in variants {
        let mut test = variant.test;
        if let Some(reason) = variant.skip_reason {
            reader.notify(format!("{}: the Test is skipped: {reason}", test.location));
            continue;
        }

        test.name = title(&test.name, variant.name.as_deref());
        tests.push(test);
    }
    tests
}
