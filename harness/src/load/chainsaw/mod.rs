//! Reads Chainsaw Tests: those that run by themselves, and those of a `chainsaw` step.

mod config;
mod operation;
mod test;
mod values;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::format::{Field, KnownKeys, MapFormat, Type};
use super::reader::Reader;
use super::trees::Usage;
use super::{cluster, discover};
use crate::model::plan::chainsaw::{Operation, Verb};
use crate::model::plan::{Action, Case, ClusterPlan, Purpose, Step};
use crate::util::yaml::{Problem, YamlNode};
use config::Config;
use test::Found;

pub const GROUP: &str = "chainsaw.kyverno.io/";
const CONFIG_FILE: &str = ".chainsaw.yaml";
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

/// The flags for Chainsaw Tests.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub cluster: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub test_file: Option<String>,
    pub values: Vec<PathBuf>,
    pub set: Vec<String>,
    pub set_string: Vec<String>,
}

/// What all Tests of one load share.
#[derive(Default)]
pub struct Shared {
    options: Options,
    values: Json,
    /// The locations of the Tests that a scenario's step runs.
    claimed: HashSet<(PathBuf, usize)>,
}

impl Shared {
    pub fn new(reader: &mut Reader, options: &Options, vars: &super::vars::Vars) -> Self {
        Self {
            values: values::read(reader, options, vars),
            options: options.clone(),
            claimed: HashSet::new(),
        }
    }

    pub fn has_steps(&self) -> bool {
        !self.claimed.is_empty()
    }
}

pub fn is_a_test(document: &YamlNode) -> bool {
    document.get_text("kind") == Some("Test")
        && document
            .get_text("apiVersion")
            .is_some_and(|own| own.starts_with(GROUP))
}

/// Whether Chainsaw would look for Tests in this file.
pub fn is_a_test_file(file: &Path, name: Option<&str>) -> bool {
    let name = name.unwrap_or("chainsaw-test");
    file.file_stem().is_some_and(|own| own == name)
        || file.file_name().is_some_and(|own| own == name)
}

/// One case for each run of each Test, but for those in a folder that a scenario runs in a step.
pub fn cases(reader: &mut Reader, tests: &[discover::TestDocument]) -> Vec<Case> {
    let cluster = cluster(reader).unwrap_or_default();
    let mut cases = vec![];
    for (
        discover::TestDocument {
            document,
            file,
            root,
        },
        id,
    ) in tests.iter().zip(1..)
    {
        let is_named = file == root;
        if !is_named && reader.chainsaw.claimed.contains(&place(document, file)) {
            continue;
        }
        let config = config_for(reader, file, root, None);
        if !is_named && !is_a_test_file(file, config.test_file.as_deref()) {
            let name = file.file_name().unwrap_or_default().display();
            reader.notify(format!(
                "{} is passed over, as Chainsaw would; name it, or give --test-file {name}",
                file.display()
            ));
        } else if reader.purpose == Purpose::Check {
            reader.reject(
                document,
                "`check` only reads a cluster; run a Chainsaw Test with `run --backend existing`",
            );
        } else {
            let values = reader.chainsaw.values.clone();
            cases.extend(
                test::read(reader, document, &config, &values, id)
                    .into_iter()
                    .flatten()
                    .map(|found| case(found, &cluster)),
            );
        }
    }
    cases
}

fn case(
    Found {
        test,
        variant,
        description,
        tags,
        skip,
    }: Found,
    cluster: &ClusterPlan,
) -> Case {
    Case {
        scenario: test.name.clone(),
        location: test.location.clone(),
        fail_fast: test.settings.fail_fast,
        cluster: cluster.clone(),
        steps: vec![Step {
            location: test.location.clone(),
            action: Action::Chainsaw(vec![test]),
        }],
        variant,
        description,
        tags,
        skip,
        ..super::scenario::blank_case()
    }
}

fn cluster(reader: &mut Reader) -> Option<ClusterPlan> {
    match (reader.chainsaw.options.cluster.clone(), reader.purpose) {
        (None, Purpose::Existing) => None,
        (None, _) => Some(ClusterPlan {
            nodes: vec![cluster::member(&cluster::plain("worker"), "worker".into())],
            ..ClusterPlan::default()
        }),
        (Some(path), _) => {
            let mention = YamlNode::from_flag("--cluster", &path.to_string_lossy());
            if reader.purpose == Purpose::Existing {
                reader.reject(&mention, "--backend existing has its own nodes");
            }
            cluster::read(reader, &mention, Path::new(""))
        }
    }
}

/// The `chainsaw` step.
pub fn step(reader: &mut Reader, fields: &YamlNode, home: &Path) -> Option<Action> {
    let mention = if fields.is_map() {
        reader
            .map(fields, &STEP)
            .and_then(|own| reader.required(own, "path"))?
    } else {
        fields
    };
    let pattern = reader.text(mention)?;
    let roots = reader.accept(mention, super::manifests::matches(home, pattern))?;
    let mut values = fields
        .get("values")
        .and_then(|own| values::of_step(reader, own, home))
        .unwrap_or_default();
    crate::util::json::merge(&mut values, &reader.chainsaw.values);
    let mut found = vec![];
    for root in &roots {
        let files = if root.is_dir() {
            reader.accept(
                mention,
                crate::util::files::yaml_files(root, discover::is_chart),
            )?
        } else {
            vec![root.clone()]
        };
        let configs: Vec<Config> = files
            .iter()
            .map(|file| {
                config_for(
                    reader,
                    file,
                    root,
                    fields.get("config").map(|own| (own, home)),
                )
            })
            .collect();
        let is_usual = |(file, config): &(&PathBuf, &Config)| {
            is_a_test_file(file, config.test_file.as_deref())
        };
        let has_usual = files.iter().zip(&configs).any(|pair| is_usual(&pair));
        for (file, config) in files
            .iter()
            .zip(&configs)
            .filter(|pair| !has_usual || is_usual(pair))
        {
            for document in reader.file(file, Some(mention)).unwrap_or_default() {
                if is_a_test(&document) {
                    reader.chainsaw.claimed.insert(place(&document, file));
                    found.extend(
                        test::read(reader, &document, config, &values, found.len() + 1)
                            .into_iter()
                            .flatten(),
                    );
                } else if has_usual {
                    refuse_stranger(reader, &document);
                }
            }
        }
    }
    let (skipped, wanted): (Vec<Found>, _) = found.into_iter().partition(|own| own.skip.is_some());
    skipped.iter().for_each(|own| {
        reader.notify(format!(
            "{}: the Test is skipped: {}",
            own.test.location,
            own.skip.as_deref().unwrap_or_default()
        ))
    });
    if wanted.is_empty() && !reader.has_problems() {
        reader.reject(
            mention,
            format!("there is no Chainsaw Test to run in {pattern}"),
        );
    }
    let named = |Found {
                     mut test, variant, ..
                 }| {
        test.name = crate::model::plan::title(&test.name, variant.as_deref());
        test
    };
    Some(Action::Chainsaw(wanted.into_iter().map(named).collect()))
}

/// Anything else in a file of Tests is one that was misspelt.
pub fn refuse_stranger(reader: &mut Reader, document: &YamlNode) {
    reader.reject(
        document,
        format!(
            "a file of Chainsaw Tests holds only `apiVersion: {GROUP}v1alpha1` and `kind: Test`"
        ),
    );
}

/// Reads a file whose name was known only when its operation came.
pub fn read_named_file(
    folder: &Path,
    name: &str,
    operation: &Operation,
) -> Result<Vec<Json>, Vec<Problem>> {
    let usage = if matches!(operation.verb, Verb::Assert { .. }) {
        Usage::Assertion
    } else {
        operation::usage_of_objects(&operation.settings)
    };
    let mut reader = Reader::default();
    let documents = operation::in_files(&mut reader, folder, name, None, usage);
    reader.finish(documents)
}

/// The step's, or the flag's, or else the nearest between the Test and the path that was named, or the current folder's.
fn config_for(
    reader: &mut Reader,
    file: &Path,
    root: &Path,
    own: Option<(&YamlNode, &Path)>,
) -> Config {
    let above = file
        .ancestors()
        .skip(1)
        .enumerate()
        .take_while(|(steps, folder)| *steps == 0 || folder.starts_with(root));
    let nearest = above
        .map(|(_, folder)| folder.join(CONFIG_FILE))
        .chain([CONFIG_FILE.into()])
        .find(|path| path.is_file());
    let named = own
        .and_then(|(node, home)| Some(home.join(reader.text(node)?)))
        .or(reader.chainsaw.options.config.clone());
    let config = named
        .or(nearest)
        .and_then(|path| config::read(reader, &path, own.map(|(node, _)| node)))
        .unwrap_or_default();
    Config {
        test_file: reader
            .chainsaw
            .options
            .test_file
            .clone()
            .or(config.test_file.clone()),
        ..config
    }
}

fn place(document: &YamlNode, file: &Path) -> (PathBuf, usize) {
    (
        file.canonicalize().unwrap_or(file.into()),
        document.span.line(),
    )
}

fn check_header(reader: &mut Reader, document: &YamlNode) {
    reader.refuse_duplicate_keys(document);
    reader.map(
        document,
        &KnownKeys {
            name: "this document",
            keys: &["apiVersion", "kind", "metadata", "spec"],
        },
    );
    let known: &[&str] = if document.get_text("kind") == Some("Configuration") {
        &["v1alpha1", "v1alpha2"]
    } else {
        &["v1alpha1"]
    };
    let version = document
        .get("apiVersion")
        .filter(|own| !known.contains(&own.text().unwrap_or_default().trim_start_matches(GROUP)));
    version.inspect(|own| {
        reader.reject(
            own,
            format!(
                "this version is not supported, only {}",
                known.join(" and ")
            ),
        )
    });
}

/// The one document of a file that must be of this kind.
fn only<'a>(
    reader: &mut Reader,
    documents: &'a [YamlNode],
    kind: &str,
    path: &Path,
    mention: Option<&YamlNode>,
) -> Option<&'a YamlNode> {
    match documents {
        [own]
            if own.get_text("kind") == Some(kind)
                && own
                    .get_text("apiVersion")
                    .is_some_and(|own| own.starts_with(GROUP)) =>
        {
            check_header(reader, own);
            Some(own)
        }
        _ => {
            let message = format!("{} must hold one Chainsaw {kind}", path.display());
            reader.report(Problem {
                message,
                span: mention.map(|node| node.span.clone()),
            });
            None
        }
    }
}
