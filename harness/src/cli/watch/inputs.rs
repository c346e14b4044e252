//! What a case's verdict depends on: its plan, and the files that other programs read for it.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use super::stamps::{Stamps, tree};
use crate::load::KUSTOMIZATIONS;
use crate::plan::{Action, Case, Chart, HelmPlan, Program};

pub struct Inputs {
    plan: u64,
    files: Stamps,
    /// A change to one only says to look for new files.
    folders: Stamps,
    /// These need not exist, or be files at all.
    pub named_in_scripts: Vec<PathBuf>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        (self.plan, &self.files) == (other.plan, &other.files)
    }
}

impl Inputs {
    pub fn of(case: &Case) -> Self {
        let mut found = Found::default();
        case.steps.iter().for_each(|step| found.add(&step.action));
        let named_files = found.named_in_scripts.iter().filter(|path| path.is_file()).cloned();
        let (folders, files): (Vec<_>, Vec<_>) =
            found.read.into_iter().chain(named_files).partition(|path| path.is_dir());
        // A plan holds all that was read for it. Only the name of its scratch folder differs each time.
        let plan = format!("{case:?}").replace(&*case.scratch.file_name().unwrap_or_default().to_string_lossy(), "");
        Self {
            plan: BuildHasherDefault::<DefaultHasher>::new().hash_one(plan),
            files: Stamps::of(files),
            folders: Stamps::of(folders),
            named_in_scripts: found.named_in_scripts,
        }
    }

    pub fn stamps(&self) -> Stamps {
        let mut all = self.files.clone();
        all.extend(self.folders.clone());
        all
    }

    /// Takes these files as they are now for what the verdict came from.
    pub fn accept_changes(&mut self, case: &Case, paths: &[PathBuf]) {
        if self.named_in_scripts.iter().any(|own| paths.contains(own)) {
            self.files.0.retain(|path, _| !paths.contains(path));
            self.files.0.extend(Self::of(case).files.0.into_iter().filter(|(path, _)| paths.contains(path)));
        }
    }
}

#[derive(Default)]
struct Found {
    read: BTreeSet<PathBuf>,
    named_in_scripts: Vec<PathBuf>,
}

impl Found {
    fn add(&mut self, action: &Action) {
        match action {
            Action::Bundle(actions) => actions.iter().for_each(|action| self.add(action)),
            Action::Helm(HelmPlan { chart: Some(Chart::Local(chart)), .. }) => self.read.extend(tree(chart)),
            Action::Apply(manifests) => manifests.kustomizations.iter().for_each(|own| self.add_kustomized(own)),
            Action::Run { script, folder } => self.named_in_scripts.extend(named_in(script, folder)),
            Action::Controller(plan) => {
                let (Program::Command(program) | Program::Image(program)) = &plan.program;
                let texts = plan.arguments.iter().chain([program]);
                self.named_in_scripts.extend(texts.flat_map(|text| named_in(text, &plan.folder)));
            }
            Action::Chainsaw(tests) => {
                let named =
                    tests.iter().flat_map(|own| own.command_lines().flat_map(|text| named_in(text, &own.folder)));
                self.named_in_scripts.extend(named);
            }
            _ => {}
        }
    }

    /// A kustomization names the files and the other kustomizations that it is made of.
    fn add_kustomized(&mut self, path: &Path) {
        let Some(path) = path.canonicalize().ok().filter(|path| self.read.insert(path.clone())) else { return };
        for file in KUSTOMIZATIONS.iter().map(|name| path.join(name)) {
            let Ok(text) = std::fs::read_to_string(&file) else { continue };
            named_in(&text, &path).chain([file]).for_each(|part| self.add_kustomized(&part));
        }
    }
}

/// Each word of a text, taken for a path.
fn named_in<'a>(text: &'a str, folder: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    let words = text.split(|c: char| c.is_whitespace() || "\"'=;|&<>()[],".contains(c));
    words.filter(|word| !word.is_empty()).map(|word| folder.join(word))
}
