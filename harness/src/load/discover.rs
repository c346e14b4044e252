//! Finds the scenarios among the files and folders that the user named.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::reader::Reader;
use super::{API_VERSION, chainsaw};
use crate::util::files::yaml_files;
use crate::util::text::{nearest, suggestion};
use crate::util::yaml::{Problem, YamlNode};

#[derive(Default)]
pub struct Found {
    pub scenarios: Vec<YamlNode>,
    pub tests: Vec<TestDocument>,
}

pub struct TestDocument {
    pub document: YamlNode,
    pub file: PathBuf,
    /// The path that the user named.
    pub root: PathBuf,
}

pub fn documents(reader: &mut Reader, paths: &[PathBuf]) -> Found {
    let (mut seen, mut found) = (HashSet::new(), Found::default());
    for path in paths {
        let files = if path.is_dir() {
            yaml_files(path, is_chart)
        } else {
            Ok(vec![path.clone()])
        };
        for file in files
            .map_err(|message| reader.report(Problem::new(message)))
            .unwrap_or_default()
        {
            if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                continue;
            }
            let Some(documents) = reader.file(&file, None) else {
                continue;
            };
            let (tests, mut others): (Vec<YamlNode>, _) =
                documents.into_iter().partition(chainsaw::is_a_test);
            if chainsaw::is_a_test_file(&file, None) {
                others
                    .drain(..)
                    .for_each(|document| chainsaw::refuse_stranger(reader, &document));
            }
            others.retain(|document| is_scenario(reader, document));
            if others.is_empty()
                && tests.is_empty()
                && (!path.is_dir() || chainsaw::is_a_test_file(&file, None))
                && !reader.has_problems()
            {
                let wanted = format!(
                    "`apiVersion: {API_VERSION}` and `kind: Scenario`, or is a Chainsaw Test"
                );
                reader.report(Problem::new(format!(
                    "{} holds no scenario: no document has {wanted}",
                    file.display()
                )));
            }
            tell_of_numbered_steps(reader, &file);
            found.scenarios.extend(others);
            found
                .tests
                .extend(tests.into_iter().map(|document| TestDocument {
                    document,
                    file: file.clone(),
                    root: path.clone(),
                }));
        }
    }
    found
}

/// Chainsaw makes a Test of files such as `01-assert.yaml`, in a folder that has none.
fn tell_of_numbered_steps(reader: &mut Reader, file: &Path) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_a_step = name
        .split_once('-')
        .is_some_and(|(number, rest)| number.parse::<u8>().is_ok() && rest.starts_with("assert"));
    if is_a_step
        && ["chainsaw-test.yaml", "chainsaw-test.yml"]
            .iter()
            .all(|name| !file.with_file_name(name).exists())
    {
        let folder = file.parent().unwrap_or(file).display();
        reader.notify(format!("{folder} has numbered steps as KUTTL writes them, which are not supported; list them in a chainsaw-test.yaml"));
    }
}

pub fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").exists()
}

/// A document that is nearly a scenario is a problem, because passing over it would skip a test unseen.
fn is_scenario(reader: &mut Reader, document: &YamlNode) -> bool {
    let (version, kind) = (
        document.get_text("apiVersion").unwrap_or_default(),
        document.get_text("kind").unwrap_or_default(),
    );
    let at = |key| document.get(key).unwrap_or(document);
    let names_landfall =
        version.to_lowercase().starts_with("landfall") || nearest(version, [API_VERSION]).is_some();
    let has_steps = document.get("steps").is_some();
    let looks_like_one = match kind {
        "" => {
            has_steps && (document.get("cluster").is_some() || document.get("variants").is_some())
        }
        _ => nearest(kind, ["Scenario"]).is_some() && (has_steps || !version.contains('.')),
    };
    match (version, kind) {
        (API_VERSION, "Scenario") => return true,
        (API_VERSION, "Cluster" | "Steps" | "Profile") => {}
        (API_VERSION, "") => reader.reject(document, "`kind` is missing; write `kind: Scenario`"),
        (API_VERSION, _) => {
            reader.reject(
                at("kind"),
                format!(
                    "unknown kind `{kind}`; {}",
                    suggestion(kind, &["Scenario", "Cluster", "Steps", "Profile"])
                ),
            );
        }
        _ if names_landfall || looks_like_one => {
            reader.reject(
                at("apiVersion"),
                format!("this looks like Landfall's, but lacks `apiVersion: {API_VERSION}`"),
            );
        }
        _ => {
            for inner in document
                .items()
                .iter()
                .chain(document.get("items").map_or(&[][..], YamlNode::items))
            {
                if inner.get_text("apiVersion") == Some(API_VERSION) {
                    reader.reject(
                        inner,
                        "scenarios can't be items of a list; separate them with `---`",
                    );
                }
            }
        }
    }
    false
}
