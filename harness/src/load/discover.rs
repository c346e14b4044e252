//! Finds the scenarios among the files and folders that the user named.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::API_VERSION;
use super::problem::Problem;
use super::reader::Reader;
use super::yaml::Node;
use crate::text::{nearest, one_of};

pub fn scenarios(reader: &mut Reader, paths: &[PathBuf]) -> Vec<Node> {
    let mut seen = HashSet::new();
    let mut scenarios = vec![];
    for path in paths {
        let is_folder = path.is_dir();
        let files = if is_folder {
            yaml_files(path, |folder| folder.join("Chart.yaml").exists())
        } else {
            Ok(vec![path.clone()])
        };
        for file in files.map_err(|message| reader.report(Problem::new(message))).unwrap_or_default() {
            if !seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                continue;
            }
            let Some(mut documents) = reader.file(&file, None) else { continue };
            documents.retain(|document| is_scenario(reader, document));
            if documents.is_empty() && !is_folder && !reader.has_problems() {
                let wanted = format!("`apiVersion: {API_VERSION}` and `kind: Scenario`");
                reader.report(Problem::new(format!("{} holds no scenario: no document has {wanted}", file.display())));
            }
            scenarios.extend(documents);
        }
    }
    scenarios
}

/// The YAML and JSON files below a folder, in order, without hidden ones or the folders that `skip` names.
pub fn yaml_files(folder: &Path, skip: fn(&Path) -> bool) -> Result<Vec<PathBuf>, String> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
        !(is_hidden || (entry.file_type().is_dir() && skip(entry.path())))
    };
    let mut files = vec![];
    for entry in
        walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_yaml(entry.path()) => files.push(entry.into_path()),
            Err(error)
                if error.path().is_none_or(|path| is_yaml(path) || path.is_dir())
                    && error.loop_ancestor().is_none() =>
            {
                return Err(format!("can't read {}: {error}", folder.display()));
            }
            _ => {}
        }
    }
    Ok(files)
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// A document that is nearly a scenario is a problem, because passing over it would skip a test unseen.
fn is_scenario(reader: &mut Reader, document: &Node) -> bool {
    let (version, kind) =
        (document.text_of("apiVersion").unwrap_or_default(), document.text_of("kind").unwrap_or_default());
    let at = |key| document.get(key).unwrap_or(document);
    let names_landfall = version.to_lowercase().starts_with("landfall") || nearest(version, [API_VERSION]).is_some();
    let has_steps = document.get("steps").is_some();
    let looks_like_one = match kind {
        "" => has_steps && (document.get("cluster").is_some() || document.get("variants").is_some()),
        _ => nearest(kind, ["Scenario"]).is_some() && (has_steps || !version.contains('.')),
    };
    match (version, kind) {
        (API_VERSION, "Scenario") => return true,
        (API_VERSION, "Cluster" | "Steps" | "Profile") => {}
        (API_VERSION, "") => reader.refuse(document, "`kind` is missing; write `kind: Scenario`"),
        (API_VERSION, _) => {
            reader.refuse(
                at("kind"),
                format!("unknown kind `{kind}`; {}", one_of(kind, &["Scenario", "Cluster", "Steps", "Profile"])),
            );
        }
        (_, "Test") if version.starts_with("chainsaw.kyverno.io/") => {
            reader.refuse_unbuilt(at("kind"), "a Chainsaw Test")
        }
        _ if names_landfall || looks_like_one => {
            reader
                .refuse(at("apiVersion"), format!("this looks like Landfall's, but lacks `apiVersion: {API_VERSION}`"));
        }
        _ => {
            for inner in document.items().iter().chain(document.get("items").map_or(&[][..], Node::items)) {
                if inner.text_of("apiVersion") == Some(API_VERSION) {
                    reader.refuse(inner, "scenarios can't be items of a list; separate them with `---`");
                }
            }
        }
    }
    false
}
