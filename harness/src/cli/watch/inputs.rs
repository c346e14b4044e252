//! What a case's verdict depends on: its plan, and the files that other programs read for it.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use super::stamps::{Stamps, tree};
use crate::load::KUSTOMIZATIONS;
use crate::model::plan::{Action, Case, ExternalInput};

pub struct Inputs {
    plan: u64,
    files: Stamps,
    /// A change to one only says to look for new files.
    folders: Stamps,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        (self.plan, &self.files) == (other.plan, &other.files)
    }
}

impl Inputs {
    pub fn of(case: &Case, report_dir: &Path) -> Self {
        let (mut found, reports) = (Found::default(), report_dir.canonicalize().ok());
        case.steps.iter().for_each(|step| found.add(&step.action));
        let paths = found.0.iter().filter_map(|path| path.canonicalize().ok());
        let paths = paths.filter(|path| {
            reports
                .as_ref()
                .is_none_or(|reports| !path.starts_with(reports))
        });
        let (folders, files): (Vec<_>, Vec<_>) = paths.partition(|path| path.is_dir());
        // A plan holds all that was read for it. Only the name of its scratch folder differs each time.
        let plan = format!("{case:?}").replace(
            &*case
                .scratch
                .file_name()
                .unwrap_or_default()
                .to_string_lossy(),
            "",
        );
        Self {
            plan: BuildHasherDefault::<DefaultHasher>::new().hash_one(plan),
            files: Stamps::of(files),
            folders: Stamps::of(folders),
        }
    }

    pub fn stamps(&self) -> Stamps {
        let mut all = self.files.clone();
        all.extend(self.folders.clone());
        all
    }
}

#[derive(Default)]
struct Found(BTreeSet<PathBuf>);

impl Found {
    fn add(&mut self, action: &Action) {
        for input in action.external_inputs() {
            match input {
                ExternalInput::Chart(chart) => self.0.extend(tree(chart)),
                ExternalInput::Kustomization(folder) => self.add_kustomized(folder),
                ExternalInput::CommandLine { text, folder } => self.add_named(text, folder),
            }
        }
    }

    /// Takes each word of a script for a file, a glob or a folder. Its own folder, and those above, are too much.
    fn add_named(&mut self, script: &str, folder: &Path) {
        let home = folder.canonicalize().unwrap_or_default();
        for word in words(script) {
            let path = folder.join(word);
            if word.starts_with('/') {
                self.0.extend(Some(path).filter(|path| {
                    path.is_file() && !path.starts_with("/proc") && !path.starts_with("/dev")
                }));
            } else if word.contains('*') && word.contains('.') {
                let pattern =
                    Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(word);
                self.0.extend(
                    glob::glob(&pattern.to_string_lossy())
                        .into_iter()
                        .flatten()
                        .flatten(),
                );
            } else if path
                .canonicalize()
                .is_ok_and(|path| !home.starts_with(path))
            {
                self.0.extend(tree(&path));
            }
        }
    }

    /// A kustomization names the files and the other kustomizations that it is made of.
    fn add_kustomized(&mut self, path: &Path) {
        let Some(path) = path
            .canonicalize()
            .ok()
            .filter(|path| self.0.insert(path.clone()))
        else {
            return;
        };
        for file in KUSTOMIZATIONS.iter().map(|name| path.join(name)) {
            let Ok(text) = std::fs::read_to_string(&file) else {
                continue;
            };
            words(&text)
                .map(|word| path.join(word))
                .chain([file])
                .for_each(|part| self.add_kustomized(&part));
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"'`=;|&<>()[]{},".contains(c))
        .filter(|word| !word.is_empty())
}
