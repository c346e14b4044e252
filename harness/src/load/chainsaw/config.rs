//! Finds and reads the Chainsaw Configuration that applies to a Test.
//!
//! Version v1alpha2 groups the fields of v1alpha1 into sections. It is converted to v1alpha1's flat
//! form first, so that the rest of the loader knows only one set of names.

use std::path::{Path, PathBuf};

use regex::Regex;

use super::document::{self, API_GROUP_PREFIX, field_items};
use super::operation::{self, Block};
use super::settings::{self, TestDefaults};
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::util::yaml::{Value, YamlNode};

const DEFAULT_CONFIG_FILE: &str = ".chainsaw.yaml";
const MAX_REPEAT_COUNT: u32 = 1000;

/// A section of a v1alpha2 Configuration.
struct Section {
    name: &'static str,
    fields: &'static [SectionField],
}

struct SectionField {
    /// The field's key within its section.
    key: &'static str,
    /// The key of the same field in v1alpha1.
    flat_key: &'static str,
}

impl SectionField {
    const fn same(key: &'static str) -> Self {
        Self { key, flat_key: key }
    }

    const fn renamed(key: &'static str, flat_key: &'static str) -> Self {
        Self { key, flat_key }
    }
}

const SECTIONS: &[Section] = &[
    Section {
        name: "cleanup",
        fields: &[
            SectionField::same("skipDelete"),
            SectionField::same("delayBeforeCleanup"),
        ],
    },
    Section {
        name: "deletion",
        fields: &[SectionField::renamed(
            "propagation",
            "deletionPropagationPolicy",
        )],
    },
    Section {
        name: "discovery",
        fields: &[
            SectionField::same("testFile"),
            SectionField::same("includeTestRegex"),
            SectionField::same("excludeTestRegex"),
            SectionField::same("fullName"),
        ],
    },
    Section {
        name: "error",
        fields: &[SectionField::same("catch")],
    },
    Section {
        name: "execution",
        fields: &[
            SectionField::same("failFast"),
            SectionField::same("parallel"),
            SectionField::same("repeatCount"),
            SectionField::same("forceTerminationGracePeriod"),
        ],
    },
    Section {
        name: "namespace",
        fields: &[
            SectionField::renamed("name", "namespace"),
            SectionField::renamed("template", "namespaceTemplate"),
            SectionField::renamed("compiler", "namespaceTemplateCompiler"),
            SectionField::renamed("fastDelete", "fastNamespaceDeletion"),
        ],
    },
    Section {
        name: "report",
        fields: &[
            SectionField::renamed("format", "reportFormat"),
            SectionField::renamed("path", "reportPath"),
            SectionField::renamed("name", "reportName"),
        ],
    },
    Section {
        name: "templating",
        fields: &[
            SectionField::renamed("enabled", "template"),
            SectionField::same("compiler"),
        ],
    },
];

/// The keys that are at the top of the spec in both versions.
const UNSECTIONED_KEYS: [&str; 2] = ["timeouts", "clusters"];

/// The parts of a Chainsaw Configuration that Landfall uses.
#[derive(Clone, Default)]
pub struct Config {
    pub defaults: TestDefaults,
    /// The operations that start every step's `catch`. They are kept as YAML, because each step
    /// reads them with its own settings and its Test's folder.
    pub catch: Vec<YamlNode>,
    /// The file name to look for instead of `chainsaw-test`.
    pub test_file: Option<String>,
    /// If set, only the Tests whose names match it run.
    include_regex: Option<Regex>,
    exclude_regex: Option<Regex>,
    /// Whether a Test's name includes its folder.
    pub has_full_names: bool,
    /// How often each Test runs. Zero, the default, means once.
    pub repeat_count: u32,
}

impl Config {
    /// Returns whether `includeTestRegex` and `excludeTestRegex` let a Test run.
    pub fn selects(&self, test_name: &str) -> bool {
        // Chainsaw runs each Test as a Go subtest, whose full name starts with `chainsaw/`.
        let subtest_name = format!("chainsaw/{test_name}");
        let is_match = |regex: &Regex| regex.is_match(test_name) || regex.is_match(&subtest_name);

        let is_included = self.include_regex.as_ref().is_none_or(is_match);
        let is_excluded = self.exclude_regex.as_ref().is_some_and(is_match);
        is_included && !is_excluded
    }
}

/// The `config` field of a `chainsaw` step.
#[derive(Clone, Copy)]
pub struct StepConfig<'a> {
    pub field: &'a YamlNode,
    /// The folder that the field's path is relative to.
    pub home: &'a Path,
}

/// Returns the Configuration for the Tests in `file`, which was found below the path `root`.
///
/// It is the first of these that there is: the step's, the one that `--config` names, the nearest
/// `.chainsaw.yaml`, and Chainsaw's defaults. `--test-file` overrides its `testFile`.
pub fn resolve(
    reader: &mut Reader,
    file: &Path,
    root: &Path,
    step_config: Option<StepConfig>,
) -> Config {
    let mention = step_config.map(|step| step.field);
    let path_from_step = step_config.and_then(|step| {
        let relative_path = reader.text(step.field)?;
        Some(step.home.join(relative_path))
    });
    let path = path_from_step
        .or_else(|| reader.chainsaw.options.config.clone())
        .or_else(|| find_nearest_file(file, root));

    let mut config = path
        .and_then(|path| read(reader, &path, mention))
        .unwrap_or_default();
    if let Some(test_file) = &reader.chainsaw.options.test_file {
        config.test_file = Some(test_file.clone());
    }
    config
}

/// Looks for `.chainsaw.yaml` beside `file`, then in each folder up to `root`, and then in the
/// current folder.
fn find_nearest_file(file: &Path, root: &Path) -> Option<PathBuf> {
    // The file's own folder always counts, although it is outside `root` if `root` is the file.
    let outer_folders = file
        .ancestors()
        .skip(2)
        .take_while(|folder| folder.starts_with(root));

    file.parent()
        .into_iter()
        .chain(outer_folders)
        .map(|folder| folder.join(DEFAULT_CONFIG_FILE))
        .chain([PathBuf::from(DEFAULT_CONFIG_FILE)])
        .find(|path| path.is_file())
}

fn read(reader: &mut Reader, path: &Path, mention: Option<&YamlNode>) -> Option<Config> {
    let document = document::read_single(reader, path, "Configuration", mention)?;
    let spec = read_flat_spec(reader, &document)?;

    let report_keys = ["reportFormat", "reportPath", "reportName"];
    if let Some(field) = report_keys.iter().find_map(|key| spec.get(key)) {
        reader.warn(field, "Landfall writes its own reports, to --report-dir");
    }
    // `parallel` is only validated, because `--jobs` decides how many Tests run at once.
    if let Some(parallel) = spec.get("parallel") {
        reader.number(parallel, 1..=u32::MAX);
    }

    let include_regex = read_regex(reader, &spec, "includeTestRegex");
    let exclude_regex = read_regex(reader, &spec, "excludeTestRegex");
    let defaults = settings::read_test_defaults(reader, &spec, &TestDefaults::default());

    // Each step reads these operations again. Reading them here reports their problems even if no
    // step does.
    let catch = field_items(&spec, "catch").to_vec();
    operation::read_all(
        reader,
        &catch,
        Path::new(""),
        &defaults.settings,
        Block::Handler,
    );

    let test_file = reader.optional_text(&spec, "testFile");
    let has_full_names = reader.flag(&spec, "fullName").unwrap_or(false);
    let repeat_count = spec
        .get("repeatCount")
        .and_then(|count| reader.number(count, 1..=MAX_REPEAT_COUNT))
        .unwrap_or(1);

    Some(Config {
        defaults,
        catch,
        test_file,
        include_regex,
        exclude_regex,
        has_full_names,
        repeat_count,
    })
}

/// Reads a regular expression. An empty one counts as not set.
fn read_regex(reader: &mut Reader, spec: &YamlNode, key: &str) -> Option<Regex> {
    let field = spec.get(key)?;
    let pattern = reader.text(field)?;
    if pattern.is_empty() {
        return None;
    }
    reader.accept(
        field,
        Regex::new(pattern).map_err(|error| error.to_string()),
    )
}

/// Checks the keys of a Configuration's spec, and returns the spec in the form of v1alpha1.
fn read_flat_spec(reader: &mut Reader, document: &YamlNode) -> Option<YamlNode> {
    let v1alpha1 = format!("{API_GROUP_PREFIX}v1alpha1");
    let is_flat = document.get_text("apiVersion") == Some(v1alpha1.as_str());

    let mut keys: Vec<&str> = Vec::new();
    for section in SECTIONS {
        if is_flat {
            keys.extend(section.fields.iter().map(|field| field.flat_key));
        } else {
            keys.push(section.name);
        }
    }
    keys.extend(UNSECTIONED_KEYS);
    let shape = KnownKeys {
        name: "a Configuration",
        keys: &keys,
    };

    let spec = reader.required(document, "spec")?;
    reader.map(spec, &shape)?;
    if is_flat {
        return Some(spec.clone());
    }

    let mut entries = Vec::new();
    for (key, value) in spec.entries() {
        match SECTIONS
            .iter()
            .find(|section| key.text() == Some(section.name))
        {
            Some(section) => entries.extend(flatten_section(reader, section, value)),
            None => entries.push((key.clone(), value.clone())),
        }
    }
    Some(YamlNode {
        value: Value::Map(entries),
        span: spec.span.clone(),
    })
}

/// Checks the keys of a section, and returns its known entries with their v1alpha1 keys.
///
/// The new keys keep the positions of the old ones, so that problems point into the user's file.
fn flatten_section(
    reader: &mut Reader,
    section: &Section,
    node: &YamlNode,
) -> Vec<(YamlNode, YamlNode)> {
    let keys: Vec<&str> = section.fields.iter().map(|field| field.key).collect();
    let shape = KnownKeys {
        name: section.name,
        keys: &keys,
    };
    reader.map(node, &shape);

    let mut entries = Vec::new();
    for (key, value) in node.entries() {
        let mut fields = section.fields.iter();
        if let Some(field) = fields.find(|field| key.text() == Some(field.key)) {
            let flat_key = YamlNode {
                value: Value::Plain(field.flat_key.into()),
                span: key.span.clone(),
            };
            entries.push((flat_key, value.clone()));
        }
    }
    entries
}
