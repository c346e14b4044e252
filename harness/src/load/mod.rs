//! Files to a validated plan. Every problem is found here, before any cluster starts.

mod bundle;
mod chainsaw;
mod checks;
mod cluster;
mod controller;
mod discover;
mod format;
mod helm;
mod kind_config;
mod manifests;
mod node_dump;
mod operator;
mod profile;
mod reader;
mod scenario;
mod schema;
mod sets;
mod stand_in;
mod steps;
mod suite;
#[cfg(test)]
mod tests;
mod trees;
mod vars;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

pub use bundle::{is_bundle, read_generated_bundle};
pub use chainsaw::{Options as ChainsawOptions, read_named_file};
pub use helm::read_generated_values;
pub use manifests::{KUSTOMIZATIONS, read_generated};
pub use profile::{BUILT_IN as PROFILES, named as profile};

pub use schema::schema;

use crate::model::plan::{Case, KubernetesVersions, Purpose};
use crate::util::yaml::Problem;
use reader::Reader;
use vars::Overrides;

pub const API_VERSION: &str = "landfall/v1";

/// What to load.
#[derive(Debug, Default)]
pub struct Request {
    pub paths: Vec<PathBuf>,
    pub purpose: Purpose,
    /// `name=value`, from `--var`.
    pub vars: Vec<String>,
    pub vars_files: Vec<PathBuf>,
    pub kubernetes_versions: KubernetesVersions,
    pub chainsaw: ChainsawOptions,
}

pub struct Suite {
    pub cases: Result<Vec<Case>, Vec<Problem>>,
    pub warnings: Vec<Problem>,
    /// Every file that was read, or that was looked for in vain.
    pub files: BTreeSet<PathBuf>,
}

pub fn cases(request: &Request) -> Result<Vec<Case>, Vec<Problem>> {
    suite(request).cases
}

pub fn suite(request: &Request) -> Suite {
    let mut reader = Reader::new(request.kubernetes_versions.clone(), request.purpose);
    let overrides = Overrides::read(&mut reader, &request.vars, &request.vars_files);
    reader.chainsaw = chainsaw::Shared::new(&mut reader, &request.chainsaw, &overrides.vars);
    let discover::Found {
        scenarios: documents,
        tests,
    } = discover::documents(&mut reader, &request.paths);

    let mut cases = vec![];
    let mut locations: HashMap<String, String> = HashMap::new();
    for document in &documents {
        let variants = scenario::cases(&mut reader, document, &overrides);
        if let Some((first, name)) = variants.first().zip(document.get("name"))
            && let Some(other) = locations.insert(first.scenario.clone(), first.location.clone())
        {
            reader.reject(name, format!("the scenario at {other} has this name too"));
        }
        cases.extend(variants);
    }
    for mut case in chainsaw::cases(&mut reader, &tests) {
        // Chainsaw lets Tests share a name.
        if *locations
            .entry(case.scenario.clone())
            .or_insert(case.location.clone())
            != case.location
        {
            case.scenario = format!("{} ({})", case.scenario, case.location);
        }
        cases.push(case);
    }
    if tests.is_empty() && !reader.chainsaw.has_steps() {
        overrides.refuse_unused(&mut reader, &documents);
    }
    if tests.is_empty() && request.chainsaw.cluster.is_some() {
        reader.report(Problem::new(
            "--cluster is for Chainsaw Tests, and there are none; a scenario names its own",
        ));
    }
    let (warnings, files) = (
        std::mem::take(&mut reader.warnings),
        std::mem::take(&mut reader.files),
    );
    Suite {
        cases: reader.finish(cases),
        warnings,
        files,
    }
}

/// The only case of a scenario that is written out in a test, without its header.
#[cfg(test)]
pub fn case_from(body: &str) -> Case {
    tests::load(body).unwrap().remove(0)
}
