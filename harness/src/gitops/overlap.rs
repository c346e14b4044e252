//! A folder that is the entry often holds both a parent and the files that the parent installs.
//!
//! Those files count only as the parent renders them: patched, in its namespace, or not at all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::argo::sources_of;
use super::kustomize::references;
use super::objects::Role;
use super::recognition::is_chart;
use super::unit::{Source, Unit};
use super::{Resolver, real_folder};
use crate::util::yaml::YamlNode;

impl Resolver<'_> {
    /// Whether the entry is just files, with nothing that says which of them are applied.
    fn has_loose_files(&self) -> bool {
        references::find_file(&self.plan.path).is_none() && !is_chart(&self.plan.path)
    }

    /// Has the units at the entry expanded before those whose files they could hold.
    pub(super) fn put_parents_first(&mut self) {
        let folders_of = |index: &usize| -> Vec<PathBuf> {
            let object = &self.units[*index].object;
            let sources = sources_of(object).iter().chain(object.get("spec"));
            let paths = sources.filter_map(|source| source.text_at("path"));
            paths
                .filter_map(|path| real_folder(&self.join_in_repository(&self.root, path)).ok())
                .collect()
        };
        let folders: Vec<(usize, Vec<PathBuf>)> = self
            .pending
            .iter()
            .map(|own| (*own, folders_of(own)))
            .collect();
        let count_holders = |index: &usize| {
            let own = folder_of(&self.units[*index].object);
            let holders = folders
                .iter()
                .filter(|(other, folders)| other != index && is_in_any(&own, folders));
            holders.count()
        };
        let mut pending = Vec::from(self.pending.clone());
        pending.sort_by_cached_key(count_holders);
        self.pending = pending.into();
    }

    /// Finds the parent of other units that has read the folder of one at the entry, and has not declared it.
    pub(super) fn find_excluding_parent(&self, index: usize) -> Option<usize> {
        let unit = &self.units[index];
        let is_asked_for =
            !self.plan.only.is_empty() && unit.names.iter().any(|name| self.is_named(name));
        if unit.parent != Some(0) || is_asked_for || !self.has_loose_files() {
            return None;
        }
        let folder = folder_of(&unit.object);
        let mut parents = self
            .units
            .iter()
            .filter_map(|own| own.parent)
            .filter(|own| *own != 0);
        parents.find(|parent| is_in_any(&folder, &self.folders_in_entry(&self.units[*parent])))
    }

    /// A manifest at the entry is applied first, unless a unit reads its file or its folder.
    pub(super) fn drop_entry_objects_of_units(&mut self) {
        if !self.has_loose_files() {
            return;
        }
        let units = &self.units[1..];
        let folders: Vec<PathBuf> = units
            .iter()
            .flat_map(|unit| self.folders_in_entry(unit))
            .collect();
        let objects = units.iter().flat_map(Unit::objects);
        let files: BTreeSet<String> = objects
            .map(|own| own.node.span.source.name.clone())
            .collect();
        for source in &mut self.units[0].sources {
            if let Source::Objects(objects) = source {
                objects.retain(|object| {
                    let node = &object.node;
                    let is_read = files.contains(&node.span.source.name)
                        || is_in_any(&folder_of(node), &folders);
                    Role::of(node) != Role::Plain || !is_read
                });
            }
        }
    }

    /// A folder above the entry says nothing about the entry's files, so it is not among these.
    fn folders_in_entry(&self, unit: &Unit) -> Vec<PathBuf> {
        let entry = real_folder(&self.plan.path).unwrap_or_default();
        unit.folders
            .iter()
            .filter(|own| own.starts_with(&entry))
            .cloned()
            .collect()
    }
}

fn folder_of(object: &YamlNode) -> PathBuf {
    real_folder(&object.span.source.folder).unwrap_or_default()
}

fn is_in_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
