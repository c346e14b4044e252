//! Tells what is at a path, without running any tool.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use walkdir::WalkDir;

use super::kustomize::references::{self, References};
use super::objects::{Object, Role, objects_in, read_documents};
use super::{describe_folder, helmfile, real_folder};
use crate::load::{self, KUSTOMIZATIONS};
use crate::model::plan::GitOpsPlan;
use crate::util::files::yaml_files;
use crate::util::yaml;

/// A file that has one of these may declare an Application, a Kustomization or a HelmRelease.
const TOOL_GROUPS: [&str; 2] = ["argoproj.io/v1alpha1", ".toolkit.fluxcd.io/"];
const UNIT_KINDS: [&str; 3] = ["Application", "Kustomization", "HelmRelease"];

/// Whether only a GitOps tool could install `path`, and neither kubectl nor Helm alone.
pub fn is_gitops(path: &Path) -> bool {
    let folder = folder_of_kustomization(path);
    if is_helmfile(path) {
        return true;
    }
    if is_chart(path) {
        return may_declare_units(path);
    }
    if let Ok(Some(document)) = references::read(&folder) {
        let references = References::find(&folder, document);
        let mut documents = references.documents.iter();
        return references.charts().next().is_some()
            || documents.any(|own| Role::of(own).is_unit());
    }
    !find_declaring_files(path).is_empty()
}

pub fn is_helmfile(path: &Path) -> bool {
    helmfile::find_file(path).is_some()
}

/// Returns the folder that every Git source of a plan stands for.
pub fn find_root(plan: &GitOpsPlan) -> PathBuf {
    if let Some(root) = &plan.root {
        return describe_folder(root).into();
    }
    let folder = match plan.path.parent() {
        Some(parent) if plan.path.is_file() => parent,
        _ => &plan.path,
    };
    let folder = PathBuf::from(describe_folder(folder));
    let real = real_folder(&folder).unwrap_or_default();
    let is_root = |own: &Path| is_aicr_bundle(own) || own.join(".git").exists();
    let levels = real.ancestors().position(is_root).unwrap_or(0);
    describe_folder(&folder.join("../".repeat(levels))).into()
}

/// A bundle is made to be pushed as a repository of its own.
pub fn is_aicr_bundle(folder: &Path) -> bool {
    let has_mark = |file: PathBuf| {
        yaml::Source::read(&file).is_ok_and(|own| {
            ["by AICR", "name: nvidia-stack"]
                .iter()
                .any(|mark| own.text.contains(mark))
        })
    };
    load::find_deployer_file(folder)
        .is_some_and(|file| folder.join("recipe.yaml").is_file() || has_mark(file))
}

pub fn is_chart(path: &Path) -> bool {
    path.join("Chart.yaml").is_file()
}

pub fn folder_of_kustomization(path: &Path) -> PathBuf {
    let is_file = KUSTOMIZATIONS.iter().any(|name| path.ends_with(name));
    let folder = if is_file {
        path.with_file_name("")
    } else {
        path.into()
    };
    describe_folder(&folder).into()
}

/// Whether a text has a tool's API group, and a `kind` that starts with one of `kinds`.
fn mentions_kind(text: &str, kinds: &[&str]) -> bool {
    let names_kind = |rest: &str| {
        let value = rest.trim_start_matches([' ', ':', '"', '\'']);
        kinds.iter().any(|kind| value.starts_with(kind))
    };
    TOOL_GROUPS.iter().any(|group| text.contains(group)) && text.split("kind").any(names_kind)
}

/// Whether the templates of a chart or its subcharts could make an Application, a Kustomization or a HelmRelease.
pub fn may_declare_units(chart: &Path) -> bool {
    let declares = |content: &mut dyn Read| {
        let text = io::read_to_string(content).unwrap_or_default();
        mentions_kind(&text, &UNIT_KINDS) || mentions_kind(&text, &["{{"])
    };
    let has_declaration = |path: &Path| {
        let mut file = File::open(path).ok()?;
        if path.extension().is_none_or(|extension| extension != "tgz") {
            return Some(declares(&mut file));
        }
        let mut archive = tar::Archive::new(GzDecoder::new(file));
        let mut entries = archive.entries().ok()?.map_while(std::result::Result::ok);
        Some(entries.any(|mut entry| {
            entry.path().is_ok_and(|own| is_template(&own)) && declares(&mut entry)
        }))
    };
    let entries = WalkDir::new(chart).follow_links(true).into_iter().flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .any(|entry| {
            let inside = entry.path().strip_prefix(chart).unwrap_or(entry.path());
            let is_subchart =
                inside.starts_with("charts") && inside.extension().is_some_and(|own| own == "tgz");
            (is_template(inside) || is_subchart) && has_declaration(entry.path()) == Some(true)
        })
}

fn is_template(path: &Path) -> bool {
    path.iter().any(|folder| folder == "templates")
}

/// Lists the files at or below `path` that declare a unit, or that try to and are not YAML.
pub fn find_declaring_files(path: &Path) -> Vec<PathBuf> {
    let mut files = yaml_files(path, is_chart).unwrap_or_default();
    let declares = |objects: Vec<Object>| {
        objects
            .iter()
            .any(|object| Role::of(&object.node).is_unit())
    };
    files.retain(|file| {
        yaml::Source::read(file).is_ok_and(|own| mentions_kind(&own.text, &UNIT_KINDS))
            && read_documents(file).map_or(true, |own| declares(objects_in(own)))
    });
    files
}
