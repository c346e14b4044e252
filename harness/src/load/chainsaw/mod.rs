//! Reads Chainsaw Tests: those that run by themselves, and those of a scenario's `chainsaw` step.
//!
//! Loading works out the settings of each operation and checks the syntax of each expression. A
//! Chainsaw feature that Landfall does not support is reported, and never silently ignored.

mod binding;
mod command;
mod config;
mod document;
mod objects;
mod operation;
mod scenario_step;
mod settings;
mod test;
mod values;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::cluster;
use super::discover::TestDocument;
use super::reader::Reader;
use super::scenario::default_case;
use super::vars::Vars;
use crate::model::plan::{Action, Case, ClusterPlan, NodeGroups, Purpose, Step};
use crate::util::yaml::YamlNode;
use test::TestVariant;

pub use document::{is_test, is_test_file, reject_non_test};
pub use objects::read_named_file;
pub use scenario_step::{STEP, read_step};

/// The command-line flags for Chainsaw Tests.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The Cluster file for the Tests that run by themselves.
    pub cluster: Option<PathBuf>,
    /// The Configuration to use instead of the nearest `.chainsaw.yaml`.
    pub config: Option<PathBuf>,
    /// The file name to look for instead of `chainsaw-test`.
    pub test_file: Option<String>,
    /// The files that are merged into `$values`.
    pub values: Vec<PathBuf>,
    /// Comma-separated `a.b=value` assignments, in which integers, booleans and null are parsed.
    pub set: Vec<String>,
    /// Like `set`, but every value is a string.
    pub set_string: Vec<String>,
}

/// The state that all the Tests of one load share.
#[derive(Default)]
pub struct SharedState {
    options: Options,
    /// The part of `$values` that comes from the command line.
    values: Json,
    /// The Tests that a scenario runs in a `chainsaw` step.
    tests_in_steps: HashSet<TestLocation>,
}

impl SharedState {
    /// Reads the values that the flags give, and reports any problems with them to `reader`.
    pub fn new(reader: &mut Reader, options: &Options, vars: &Vars) -> Self {
        Self {
            values: values::read_flags(reader, options, vars),
            options: options.clone(),
            tests_in_steps: HashSet::new(),
        }
    }

    /// Returns whether any `chainsaw` step has loaded a Test so far.
    pub fn has_steps(&self) -> bool {
        !self.tests_in_steps.is_empty()
    }
}

/// Identifies a Test, whichever path led to its file.
#[derive(PartialEq, Eq, Hash)]
struct TestLocation {
    file: PathBuf,
    line: usize,
}

impl TestLocation {
    fn new(document: &YamlNode, file: &Path) -> Self {
        Self {
            file: file.canonicalize().unwrap_or_else(|_| file.into()),
            line: document.span.line(),
        }
    }
}

/// Returns one case for each variant of each Test that runs by itself.
///
/// A Test that a scenario runs in a step is left out, unless the user named its file. The
/// scenarios must therefore be read first.
pub fn read_cases(reader: &mut Reader, tests: &[TestDocument]) -> Vec<Case> {
    let cluster = read_cluster(reader).unwrap_or_default();

    let mut cases = Vec::new();
    for (test, id) in tests.iter().zip(1..) {
        for variant in read_standalone_test(reader, test, id) {
            cases.push(build_case(variant, &cluster));
        }
    }
    cases
}

/// Returns the variants of a discovered Test, or none if it should not run by itself.
fn read_standalone_test(reader: &mut Reader, test: &TestDocument, id: usize) -> Vec<TestVariant> {
    let TestDocument {
        document,
        file,
        root,
    } = test;
    let is_named_by_user = file == root;

    let tests_in_steps = &reader.chainsaw.tests_in_steps;
    if !is_named_by_user && tests_in_steps.contains(&TestLocation::new(document, file)) {
        return Vec::new();
    }

    let config = config::resolve(reader, file, root, None);
    if !is_named_by_user && !is_test_file(file, config.test_file.as_deref()) {
        let name = file.file_name().unwrap_or_default().display();
        reader.notify(format!(
            "{} is passed over, as Chainsaw would; name it, or give --test-file {name}",
            file.display()
        ));
        return Vec::new();
    }

    if reader.purpose == Purpose::Check {
        reader.reject(
            document,
            "`check` only reads a cluster; run a Chainsaw Test with `run --backend existing`",
        );
        return Vec::new();
    }

    let values = reader.chainsaw.values.clone();
    test::read(reader, document, &config, &values, id).unwrap_or_default()
}

/// Wraps a Test in a case that has no other step.
fn build_case(variant: TestVariant, cluster: &ClusterPlan) -> Case {
    let test = variant.test;
    Case {
        scenario: test.name.clone(),
        location: test.location.clone(),
        fail_fast: test.settings.fail_fast,
        cluster: cluster.clone(),
        steps: vec![Step {
            location: test.location.clone(),
            action: Action::Chainsaw(vec![test]),
        }],
        variant: variant.name,
        description: variant.description,
        tags: variant.tags,
        skip_reason: variant.skip_reason,
        ..default_case()
    }
}

/// Returns the cluster for the Tests that run by themselves.
///
/// Without `--cluster` it has one worker, except that an existing cluster needs no plan.
fn read_cluster(reader: &mut Reader) -> Option<ClusterPlan> {
    let is_existing_cluster = reader.purpose == Purpose::Existing;

    if let Some(path) = &reader.chainsaw.options.cluster {
        let flag = YamlNode::from_flag("--cluster", &path.to_string_lossy());
        if is_existing_cluster {
            reader.reject(&flag, "--backend existing has its own nodes");
        }
        return cluster::read(reader, &flag, Path::new(""));
    }
    if is_existing_cluster {
        return None;
    }

    let worker = cluster::default_node("worker").named("worker".into());
    Some(ClusterPlan {
        nodes: NodeGroups::from_nodes(vec![worker]),
        ..ClusterPlan::default()
    })
}
