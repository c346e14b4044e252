//! Loads scenario files and Chainsaw Tests into validated [`Case`]s.
//!
//! Problems in the input are found here, before any cluster starts. Loading goes on after a
//! problem, so that one run reports all of them.

mod chainsaw;
mod checks;
mod cluster;
mod discover;
mod format;
mod manifests;
mod matrix;
mod reader;
mod scenario;
mod schema;
mod sets;
mod stand_in;
mod steps;
#[cfg(test)]
mod tests;
mod trees;
mod vars;
mod when;

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::path::PathBuf;

pub use chainsaw::{Options as ChainsawOptions, read_named_file};
pub use cluster::profile::{BUILT_IN as PROFILES, load_by_name as profile};
pub use manifests::{KUSTOMIZATIONS, expand_path_pattern, read_generated, to_manifests};
pub use steps::bundle::{find_deployer_file, is_bundle, read_helm_bundle};
pub use steps::helm::{
    default_release_name, find_missing_subcharts, read_generated_values, remote_chart, to_values,
    validate_release_name,
};

pub use schema::schema;

use crate::model::plan::{Case, KubernetesVersions, Purpose};
use crate::util::yaml::{self, Problem, Source};
use discover::Documents;
use reader::Reader;
use vars::Overrides;

/// The `apiVersion` of every kind of Landfall document.
pub const API_VERSION: &str = "landfall/v1";

/// What to load, and the flags that affect loading.
#[derive(Debug, Default)]
pub struct Request {
    /// The files and folders to search for scenarios and Chainsaw Tests.
    pub paths: Vec<PathBuf>,
    pub purpose: Purpose,
    /// The `name=value` assignments from `--var`.
    pub vars: Vec<String>,
    /// The files from `--vars`.
    pub vars_files: Vec<PathBuf>,
    /// The Kubernetes versions that a scenario's cluster may ask for.
    pub kubernetes_versions: KubernetesVersions,
    pub chainsaw: ChainsawOptions,
}

/// The result of loading a [`Request`].
pub struct Suite {
    /// The cases, or every problem if there is any.
    pub cases: Result<Vec<Case>, Vec<Problem>>,
    pub warnings: Vec<Problem>,
    /// Every file that was read, or that was looked for and not found.
    pub files: BTreeSet<PathBuf>,
}

/// Like [`suite`], for callers that need neither the warnings nor the files.
pub fn cases(request: &Request) -> Result<Vec<Case>, Vec<Problem>> {
    suite(request).cases
}

/// Loads the only case of a scenario that Landfall has made up. Its paths start at the current folder.
pub fn generated_case(
    name: &str,
    text: &str,
    versions: KubernetesVersions,
) -> Result<Case, Vec<Problem>> {
    let mut reader = Reader::new(versions, Purpose::Run);
    let overrides = Overrides::read(&mut reader, &[], &[]);
    let documents =
        yaml::documents(&Source::new(name, "", text)).map_err(|problem| vec![problem])?;
    let mut cases = scenario::read_cases(&mut reader, &documents[0], &overrides);
    reader.finish(()).map(|()| cases.remove(0))
}

/// Loads every scenario and Chainsaw Test under the request's paths.
pub fn suite(request: &Request) -> Suite {
    let mut reader = Reader::new(request.kubernetes_versions.clone(), request.purpose);
    let overrides = Overrides::read(&mut reader, &request.vars, &request.vars_files);
    reader.chainsaw = chainsaw::SharedState::new(&mut reader, &request.chainsaw, &overrides.vars);

    let documents = discover::find_documents(&mut reader, &request.paths);
    let cases = read_cases(&mut reader, &documents, &overrides);

    // Variables are also passed to Chainsaw Tests as values, so any of them could be used there.
    if documents.tests.is_empty() && !reader.chainsaw.has_steps() {
        overrides.reject_unused(&mut reader, &documents.scenarios);
    }
    if documents.tests.is_empty() && request.chainsaw.cluster.is_some() {
        reader.report(Problem::new(
            "--cluster is for Chainsaw Tests, and there are none; a scenario names its own",
        ));
    }

    let warnings = mem::take(&mut reader.warnings);
    let files = mem::take(&mut reader.files);
    Suite {
        cases: reader.finish(cases),
        warnings,
        files,
    }
}

/// Reads the scenarios and then the Chainsaw Tests, making sure that no two share a name.
fn read_cases(reader: &mut Reader, documents: &Documents, overrides: &Overrides) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut locations_by_name: HashMap<String, String> = HashMap::new();

    for document in &documents.scenarios {
        let variants = scenario::read_cases(reader, document, overrides);
        if let Some(first) = variants.first()
            && let Some(name) = document.get("name")
        {
            let earlier = locations_by_name.insert(first.scenario.clone(), first.location.clone());
            if let Some(other) = earlier {
                reader.reject(name, format!("the scenario at {other} has this name too"));
            }
        }
        cases.extend(variants);
    }

    for mut case in chainsaw::read_cases(reader, &documents.tests) {
        // Chainsaw lets Tests share a name, so a later one gets its location as a suffix.
        let first_location = locations_by_name
            .entry(case.scenario.clone())
            .or_insert_with(|| case.location.clone());
        if *first_location != case.location {
            case.scenario = format!("{} ({})", case.scenario, case.location);
        }
        cases.push(case);
    }
    cases
}

/// Loads the only case of a scenario that a unit test writes out. `body` leaves out `apiVersion`,
/// `kind` and `name`.
#[cfg(test)]
pub fn case_from(body: &str) -> Case {
    tests::load(body).unwrap().remove(0)
}
