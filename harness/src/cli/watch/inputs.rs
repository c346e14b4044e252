//! Finds what a case's verdict depends on: its plan, and the files that other programs read for it.
//!
//! Scripts and kustomizations are not parsed. Instead, any word in them that names a file counts as
//! an input.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use super::stamps::{Stamps, walk};
use crate::gitops;
use crate::load::KUSTOMIZATIONS;
use crate::model::plan::{Action, Case, ExternalInput};

/// The characters other than whitespace that end a word in a script or in YAML.
const WORD_SEPARATORS: &str = "\"'`=;|&<>()[]{},";

/// The state of a case's inputs. If two are equal, the case does not have to run again.
pub struct Inputs {
    plan_hash: u64,
    files: Stamps,
    /// The folders are watched but not compared, because a change to one is only a reason to look
    /// for new files.
    folders: Stamps,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.plan_hash == other.plan_hash && self.files == other.files
    }
}

impl Inputs {
    /// Reads the current state of the case's inputs. Anything in `report_dir` is left out, because
    /// every round writes there.
    pub fn read(case: &Case, report_dir: &Path) -> Self {
        let report_dir = report_dir.canonicalize().ok();
        let mut collector = PathCollector::default();
        for step in &case.steps {
            collector.add_action(&step.action);
        }

        let is_report = |path: &Path| {
            report_dir
                .as_ref()
                .is_some_and(|folder| path.starts_with(folder))
        };
        let (folders, files): (Vec<PathBuf>, Vec<PathBuf>) = collector
            .paths
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .filter(|path| !is_report(path))
            .partition(|path| path.is_dir());
        Self {
            plan_hash: hash_plan(case),
            files: Stamps::read(files),
            folders: Stamps::read(folders),
        }
    }

    /// Returns the stamps of all the files and folders to watch.
    pub fn stamps(&self) -> Stamps {
        let mut stamps = self.files.clone();
        stamps.merge(self.folders.clone());
        stamps
    }
}

/// Hashes a case's plan, which holds everything that the loader read for it. The name of the
/// scratch folder is left out, because it differs on each load.
fn hash_plan(case: &Case) -> u64 {
    let scratch_name = case.scratch.file_name().unwrap_or_default();
    let plan = format!("{case:?}").replace(&*scratch_name.to_string_lossy(), "");
    BuildHasherDefault::<DefaultHasher>::new().hash_one(plan)
}

/// Collects the files and folders that other programs may read while a case's steps run.
#[derive(Default)]
struct PathCollector {
    paths: BTreeSet<PathBuf>,
}

impl PathCollector {
    fn add_action(&mut self, action: &Action) {
        for input in action.external_inputs() {
            match input {
                ExternalInput::Chart(chart) => self.paths.extend(walk(chart)),
                ExternalInput::Kustomization(folder) => self.add_kustomization(folder),
                ExternalInput::Repository(plan) => {
                    self.paths.extend(walk(&gitops::find_root(plan)));
                    self.paths.extend(walk(&plan.path));
                }
                ExternalInput::CommandLine { text, folder } => self.add_command_line(text, folder),
            }
        }
    }

    /// Treats each word of a command line as a possible file, glob or folder, relative to `folder`.
    /// `folder` itself and the folders above it are left out, because they hold too much to watch.
    fn add_command_line(&mut self, text: &str, folder: &Path) {
        let canonical_folder = folder.canonicalize().unwrap_or_default();
        for word in words(text) {
            let path = folder.join(word);
            if word.starts_with('/') {
                if path.is_file() && !path.starts_with("/proc") && !path.starts_with("/dev") {
                    self.paths.insert(path);
                }
            } else if word.contains('*') && word.contains('.') {
                self.add_glob(word, folder);
            } else if let Ok(canonical_path) = path.canonicalize()
                && !canonical_folder.starts_with(&canonical_path)
            {
                self.paths.extend(walk(&path));
            }
        }
    }

    fn add_glob(&mut self, pattern: &str, folder: &Path) {
        let escaped_folder = glob::Pattern::escape(&folder.to_string_lossy());
        let full_pattern = Path::new(&escaped_folder).join(pattern);
        if let Ok(matches) = glob::glob(&full_pattern.to_string_lossy()) {
            self.paths.extend(matches.flatten());
        }
    }

    /// Adds `path`. If it is a folder with a kustomization, also adds the files and the other
    /// kustomizations that it names.
    fn add_kustomization(&mut self, path: &Path) {
        let Ok(path) = path.canonicalize() else {
            return;
        };
        // Stopping at a known path ends the recursion if kustomizations name each other.
        if !self.paths.insert(path.clone()) {
            return;
        }

        for name in KUSTOMIZATIONS {
            let file = path.join(name);
            let Ok(text) = fs::read_to_string(&file) else {
                continue;
            };
            for word in words(&text) {
                self.add_kustomization(&path.join(word));
            }
            self.add_kustomization(&file);
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || WORD_SEPARATORS.contains(c))
        .filter(|word| !word.is_empty())
}
