//! The tree of what a repository declares.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Resolver;
use super::argo::sync_wave;
use super::flux::release_name;
use super::objects::{Object, Role, find_ciphertext, name_of, namespace_of};
use crate::model::plan::{Action, SyncSource};
use crate::util::error::CommandError;
use crate::util::yaml::YamlNode;

/// An Application, an ApplicationSet, a Kustomization, a release, or the entry that they start from.
pub struct Unit {
    /// Its kind and name, which no other unit has.
    pub name: String,
    /// What declares it.
    pub object: YamlNode,
    pub parent: Option<usize>,
    /// The names by which `only` selects it.
    pub names: Vec<String>,
    /// What it applies itself, in order.
    pub sources: Vec<Source>,
    /// The actions of a release that was read whole, as helmfile's are.
    pub actions: Vec<Action>,
    /// The names of the units that it depends on, each with where that is said.
    pub needs: Vec<(String, YamlNode)>,
    /// The namespace for its objects that name none.
    pub namespace: Option<String>,
    /// The `metadata` of the Namespace that its tool creates for it.
    pub created_namespace: Option<serde_json::Value>,
    /// The cluster that it is for, unless that is the tool's own.
    pub destination: Option<String>,
    /// The charts and remote resources in its kustomization that `only` has left out.
    pub left_out: Vec<String>,
    /// The real paths of the folders that it installs from.
    pub folders: Vec<PathBuf>,
    /// The Git repositories that it reads from.
    pub git_urls: BTreeSet<String>,
    pub assumptions: Vec<String>,
    pub errors: Vec<CommandError>,
}

pub enum Source {
    Objects(Vec<Object>),
    /// Objects that others may refer to, and that another unit applies.
    Known(Vec<Object>),
    /// A chart, which the runner renders.
    Chart(Box<SyncSource>),
}

impl Unit {
    pub fn new(name: String, object: YamlNode, parent: Option<usize>) -> Self {
        Self {
            name,
            object,
            parent,
            names: Vec::new(),
            sources: Vec::new(),
            actions: Vec::new(),
            needs: Vec::new(),
            namespace: None,
            created_namespace: None,
            destination: None,
            left_out: Vec::new(),
            folders: Vec::new(),
            git_urls: BTreeSet::new(),
            assumptions: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub fn role(&self) -> Role {
        Role::of(&self.object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.sources.iter().flat_map(|source| match source {
            Source::Objects(objects) | Source::Known(objects) => objects.as_slice(),
            Source::Chart(_) => &[],
        })
    }
}

/// Returns the name of the unit of a kind, such as `HelmRelease gpu/devices`.
pub fn unit_name(kind: &str, namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{kind} {namespace}/{name}"),
        None => format!("{kind} {name}"),
    }
}

impl Resolver<'_> {
    /// Gives a unit the objects that it would apply. Those that declare more become its children.
    pub(super) fn add_objects(&mut self, parent: usize, mut objects: Vec<Object>) {
        objects.sort_by_key(|object| sync_wave(&object.node));
        let (children, others): (Vec<Object>, Vec<Object>) = objects
            .into_iter()
            .partition(|object| Role::of(&object.node).is_unit());
        self.units[parent].sources.push(Source::Objects(others));
        for child in children {
            self.add_child(parent, child);
        }
    }

    /// Adds a unit, unless it is known. A root Application or Kustomization often lists itself.
    pub(super) fn add_child(&mut self, parent: usize, object: Object) {
        let Object { node, problem } = object;
        let role = Role::of(&node);
        let kind = node.text_at("kind").unwrap_or_default();
        // Argo CD keeps all its Applications in one namespace, which a file need not name.
        let namespace = namespace_of(&node).filter(|_| !role.is_argo());
        let name = unit_name(kind, namespace, name_of(&node));

        let mut unit = Unit::new(name, node.clone(), Some(parent));
        unit.names.push(name_of(&node).into());
        if role == Role::HelmRelease {
            unit.names.push(release_name(&node));
        }
        unit.errors.extend(
            problem
                .or_else(|| find_ciphertext(&node))
                .map(CommandError::from),
        );

        if let Some(known) = self.units.iter().position(|own| own.name == unit.name) {
            self.redeclare(known, unit);
            return;
        }
        if role != Role::HelmRelease && unit.errors.is_empty() {
            self.pending.push_back(self.units.len());
        }
        self.units.push(unit);
    }

    /// Decides between two declarations of one unit.
    fn redeclare(&mut self, known: usize, unit: Unit) {
        let earlier = &self.units[known];
        let spec = |unit: &Unit| unit.object.get("spec").and_then(|spec| spec.to_json().ok());
        // A file at the entry may be the raw form of what a parent renders, and that one counts.
        if earlier.parent == Some(0) && unit.parent != Some(0) {
            if self.pending.contains(&known) || unit.role() == Role::HelmRelease {
                self.units[known] = unit;
            }
        } else if spec(earlier) != spec(&unit) {
            let message = format!(
                "{} is also declared, differently, at {}; name a path that has only one cluster's",
                unit.name,
                earlier.object.span.location()
            );
            let error = super::refuse::<()>(&unit.object, message).err();
            self.units[known].errors.extend(error);
        }
    }
}
