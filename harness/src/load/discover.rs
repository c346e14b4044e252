//! Finds the scenarios and Chainsaw Tests in the files and folders that the user named.
//!
//! Unrelated YAML is ignored. A document that is nearly a scenario is a problem, because ignoring
//! it would silently skip a test.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::reader::Reader;
use super::{API_VERSION, chainsaw};
use crate::util::files::yaml_files;
use crate::util::text::{nearest, suggestion};
use crate::util::yaml::{Problem, YamlNode};

/// The kinds of document that have Landfall's `apiVersion`.
const KINDS: [&str; 4] = ["Scenario", "Cluster", "Steps", "Profile"];

/// The documents that can be run, in the order in which they were found.
#[derive(Default)]
pub struct Documents {
    pub scenarios: Vec<YamlNode>,
    pub tests: Vec<TestDocument>,
}

/// A Chainsaw Test, and where it was found.
pub struct TestDocument {
    pub document: YamlNode,
    pub file: PathBuf,
    /// The path that the user named: `file` itself, or a folder above it.
    pub root: PathBuf,
}

/// Searches `paths`. A file is read only once, even if several paths or links lead to it.
pub fn find_documents(reader: &mut Reader, paths: &[PathBuf]) -> Documents {
    let mut found = Documents::default();
    let mut seen_files = HashSet::new();
    for root in paths {
        for file in list_files(reader, root) {
            let canonical_path = file.canonicalize().unwrap_or_else(|_| file.clone());
            if seen_files.insert(canonical_path) {
                search_file(reader, &file, root, &mut found);
            }
        }
    }
    found
}

/// Whether a folder is a Helm chart. Searches skip charts, whose templates are not valid YAML.
pub fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").exists()
}

fn list_files(reader: &mut Reader, root: &Path) -> Vec<PathBuf> {
    if !root.is_dir() {
        return vec![root.to_path_buf()];
    }
    let files = yaml_files(root, is_chart).map_err(Problem::new);
    reader.ok_or_report(files).unwrap_or_default()
}

/// Adds the scenarios and Chainsaw Tests of one file to `found`.
fn search_file(reader: &mut Reader, file: &Path, root: &Path, found: &mut Documents) {
    let Some(documents) = reader.file(file, None) else {
        return;
    };

    let is_test_file = chainsaw::is_test_file(file, None);
    let mut has_runnable_document = false;
    for document in documents {
        if chainsaw::is_test(&document) {
            has_runnable_document = true;
            found.tests.push(TestDocument {
                document,
                file: file.to_path_buf(),
                root: root.to_path_buf(),
            });
        } else if is_test_file {
            chainsaw::reject_non_test(reader, &document);
        } else if is_scenario(&document) {
            has_runnable_document = true;
            found.scenarios.push(document);
        } else {
            reject_near_miss(reader, &document);
        }
    }

    // A folder may hold any YAML, but a file that the user named must have something to run.
    let expects_runnable_document = !root.is_dir() || is_test_file;
    if expects_runnable_document && !has_runnable_document && !reader.has_problems() {
        reader.report(Problem::new(format!(
            "{} holds no scenario: no document has `apiVersion: {API_VERSION}` and \
             `kind: Scenario`, or is a Chainsaw Test",
            file.display()
        )));
    }
    warn_about_numbered_steps(reader, file);
}

fn is_scenario(document: &YamlNode) -> bool {
    document.get_text("apiVersion") == Some(API_VERSION)
        && document.get_text("kind") == Some("Scenario")
}

/// Rejects a document that is not a scenario, if its author seems to have meant it to be one.
fn reject_near_miss(reader: &mut Reader, document: &YamlNode) {
    let api_version = document.get_text("apiVersion").unwrap_or_default();
    let kind = document.get_text("kind").unwrap_or_default();

    if api_version == API_VERSION {
        if kind.is_empty() {
            reader.reject(document, "`kind` is missing; write `kind: Scenario`");
        } else if !KINDS.contains(&kind) {
            let message = format!("unknown kind `{kind}`; {}", suggestion(kind, &KINDS));
            reader.reject(document.get("kind").unwrap_or(document), message);
        }
    } else if resembles_api_version(api_version) || resembles_scenario(document, api_version, kind)
    {
        let message = format!("this looks like Landfall's, but lacks `apiVersion: {API_VERSION}`");
        reader.reject(document.get("apiVersion").unwrap_or(document), message);
    } else {
        reject_scenarios_in_list(reader, document);
    }
}

fn resembles_api_version(api_version: &str) -> bool {
    api_version.to_lowercase().starts_with("landfall")
        || nearest(api_version, [API_VERSION]).is_some()
}

fn resembles_scenario(document: &YamlNode, api_version: &str, kind: &str) -> bool {
    let has_key = |key: &str| document.get(key).is_some();
    if kind.is_empty() {
        return has_key("steps") && (has_key("cluster") || has_key("variants"));
    }

    // Another project's custom resource may be called Scenario too. Its API group has a dot.
    let may_be_custom_resource = api_version.contains('.') && !has_key("steps");
    nearest(kind, ["Scenario"]).is_some() && !may_be_custom_resource
}

/// Rejects Landfall's documents inside a YAML list, or among the `items` of a Kubernetes `List`.
fn reject_scenarios_in_list(reader: &mut Reader, document: &YamlNode) {
    let list_items = document.get("items").into_iter().flat_map(YamlNode::items);
    for item in document.items().iter().chain(list_items) {
        if item.get_text("apiVersion") == Some(API_VERSION) {
            reader.reject(
                item,
                "scenarios can't be items of a list; separate them with `---`",
            );
        }
    }
}

/// Warns about a file such as `01-assert.yaml` in a folder with no Test. Chainsaw would make a Test
/// out of such files, and Landfall does not.
fn warn_about_numbered_steps(reader: &mut Reader, file: &Path) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_numbered_step = name
        .split_once('-')
        .is_some_and(|(number, rest)| number.parse::<u8>().is_ok() && rest.starts_with("assert"));
    if !is_numbered_step {
        return;
    }

    let folder_has_test = ["chainsaw-test.yaml", "chainsaw-test.yml"]
        .iter()
        .any(|name| file.with_file_name(name).exists());
    if !folder_has_test {
        let folder = file.parent().unwrap_or(file).display();
        reader.notify(format!(
            "{folder} has numbered steps as KUTTL writes them, which are not supported; list them \
             in a chainsaw-test.yaml"
        ));
    }
}
