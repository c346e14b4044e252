//! Flux's Kustomizations: what they build, and what they wait for.

mod envsubst;
mod release;
mod sources;
mod values;
mod variables;

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::json;
use walkdir::WalkDir;

pub use release::{release_name, unchecked_namespace};
pub use variables::config_data;

use super::kustomize::{edited, references};
use super::objects::{
    Object, is_kind, name_of, namespace_of, read_documents, refuse_other_keys, required,
    required_text,
};
use super::positions::with_positions;
use super::unit::{Unit, unit_name};
use super::{Resolver, Result, describe_folder, real_folder, refuse};
use crate::util::files::is_yaml;
use crate::util::yaml::{Problem, Source, YamlNode};

/// Where Flux runs, and where a Kustomization that names no namespace is taken to be.
pub const NAMESPACE: &str = "flux-system";

const KUSTOMIZATION_KEYS: &str = "path sourceRef targetNamespace namePrefix nameSuffix patches images components \
    ignoreMissingComponents commonMetadata postBuild dependsOn suspend prune decryption interval retryInterval timeout \
    wait healthChecks healthCheckExprs force serviceAccountName deletionPolicy validation patchesStrategicMerge \
    patchesJson6902";
const EDITS: &str = "namespace namePrefix nameSuffix patches images components labels";
/// What Flux leaves out of every source, among the files that could be taken for manifests.
const IGNORED_FILES: [&str; 8] = [
    ".git",
    ".github",
    ".circleci",
    ".travis.yml",
    ".gitlab-ci.yml",
    ".goreleaser.yml",
    ".sops.yaml",
    ".flux.yaml",
];

pub fn is_config(object: &YamlNode) -> bool {
    is_kind(object, "ConfigMap") || is_kind(object, "Secret")
}

/// Says why a Kustomization would leave an object that is no longer in its path.
pub fn why_not_pruned(unit: &Unit) -> Option<String> {
    (!unit.object.is_true_at("spec.prune")).then(|| format!("{} has no `prune: true`", unit.name))
}

/// Returns the names of the units in a Kustomization's or a HelmRelease's `dependsOn`.
fn read_dependencies(object: &YamlNode) -> Result<Vec<(String, YamlNode)>> {
    let kind = object.text_at("kind").unwrap_or_default();
    let read = |item: &YamlNode| {
        let namespace = item.text_at("namespace").or(namespace_of(object));
        Ok((
            unit_name(kind, namespace, required_text(item, "name")?),
            item.clone(),
        ))
    };
    object.items_at("spec.dependsOn").iter().map(read).collect()
}

/// Returns the `patches` of a Kustomization or a post-renderer, with those of the older fields.
fn all_patches(owner: &YamlNode) -> Result<Vec<serde_json::Value>> {
    let mut patches = Vec::new();
    for patch in owner.items_at("patches") {
        patches.push(patch.to_json()?);
    }
    for patch in owner.items_at("patchesStrategicMerge") {
        patches.push(json!({"patch": patch.to_json()?.to_string()}));
    }
    for patch in owner.items_at("patchesJson6902") {
        let patch = patch.to_json()?;
        patches.push(json!({"target": patch["target"], "patch": patch["patch"].to_string()}));
    }
    Ok(patches)
}

impl Resolver<'_> {
    pub(super) async fn expand_kustomization(&mut self, index: usize) -> Result<()> {
        let object = self.units[index].object.clone();
        let spec = required(&object, "spec")?;
        refuse_other_keys(Some(spec), "a Kustomization", KUSTOMIZATION_KEYS)?;
        self.units[index].needs = read_dependencies(&object)?;
        self.units[index].namespace = spec.text_at("targetNamespace").map(String::from);

        let source = required(spec, "sourceRef")?;
        let kind = required_text(source, "kind")?;
        if kind != "GitRepository" {
            return refuse(
                source,
                format!(
                    "a Kustomization from the source {kind} is not supported, only from a GitRepository"
                ),
            );
        }
        self.record_git_url(index, source);
        let path = spec.text_at("path").unwrap_or(".");
        let folder = self.find_in_repository(&self.root, path, spec.get("path").unwrap_or(spec))?;

        self.units[index].folders.push(real_folder(&folder)?);

        let (folder, document) = match references::read(&folder)? {
            Some(document) => (folder, document),
            None => {
                generate_kustomization(&folder, spec, &self.read_ignore_rules(&object, source)?)?
            }
        };
        let mut edits = spec.without(&["patches"]).to_json()?;
        edits["namespace"] = edits["targetNamespace"].take();
        edits["patches"] = all_patches(spec)?.into();
        if let Some(labels) = spec.at("commonMetadata.labels") {
            edits["labels"] = json!([{"pairs": labels.to_json()?}]);
        }
        let document = edited(
            &document,
            &with_positions(edits, &[spec], &spec.span),
            EDITS,
        )?;

        let built = self.kustomize(index, &folder, document).await?;
        let objects = self.substitute_variables(&object, &built)?;
        self.add_objects(index, objects);
        Ok(())
    }

    /// Returns the rules in the `ignore` of the GitRepository that `reference` names.
    fn read_ignore_rules(&self, owner: &YamlNode, reference: &YamlNode) -> Result<Gitignore> {
        let source = self.find_referenced(owner, reference);
        let Some(field) = source.and_then(|own| own.node.at("spec.ignore")) else {
            return Ok(Gitignore::empty());
        };
        parse_rules(&real_folder(&self.root)?, field.text().unwrap_or_default())
            .or_else(|error| refuse(field, error.to_string()))
    }

    /// Finds an object that a Kustomization or a HelmRelease refers to, among all that are known.
    fn find_referenced(&self, owner: &YamlNode, reference: &YamlNode) -> Option<&Object> {
        let kind = reference.text_at("kind")?;
        let name = reference.text_at("name")?;
        let namespace = reference.text_at("namespace").or(namespace_of(owner));
        // The entry comes last, since it may have the raw form of what a Kustomization patches.
        let objects = self.units[1..]
            .iter()
            .chain(&self.units[..1])
            .flat_map(Unit::objects);
        let mut named =
            objects.filter(|own| is_kind(&own.node, kind) && name_of(&own.node) == name);
        // A file at the entry may leave its namespace to a kustomization above the entry.
        named.find(|own| {
            namespace_of(&own.node)
                .zip(namespace)
                .is_none_or(|(own, wanted)| own == wanted)
        })
    }
}

/// Returns the folder and the kustomization that Flux would make for a path that has none.
pub fn generate_kustomization(
    path: &Path,
    mention: &YamlNode,
    ignored: &Gitignore,
) -> Result<(PathBuf, YamlNode)> {
    let folder = PathBuf::from(describe_folder(if path.is_file() {
        path.parent().unwrap_or(path)
    } else {
        path
    }));
    let mut resources = Vec::new();
    let mut entries = WalkDir::new(path).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|error| Problem::new(error.to_string()))?;
        let is_folder = entry.file_type().is_dir();
        let is_ignored =
            entry.depth() > 0 && IGNORED_FILES.iter().any(|name| entry.file_name() == *name);
        let is_kustomization = is_folder && references::find_file(entry.path()).is_some();
        if is_folder && (is_ignored || is_kustomization) {
            entries.skip_current_dir();
        }
        let is_manifest = !is_folder
            && is_yaml(entry.path())
            && entry.path().extension().is_some_and(|own| own != "json");
        if is_ignored
            || !(is_kustomization || is_manifest)
            || is_source_ignored(entry.path(), ignored)
        {
            continue;
        }
        if is_manifest {
            refuse_other_documents(entry.path())?;
        }
        let name = entry.path().strip_prefix(&folder).unwrap_or(entry.path());
        resources.push(name.display().to_string());
    }
    Ok((
        folder,
        YamlNode::from_json(json!({"resources": resources}), &mention.span),
    ))
}

fn refuse_other_documents(file: &Path) -> Result<()> {
    let documents = read_documents(file)?;
    match documents.iter().find(|own| own.get("kind").is_none()) {
        Some(other) => refuse(
            other,
            "Flux takes every YAML file in a folder that has no kustomization, and this is no manifest",
        ),
        None => Ok(()),
    }
}

/// Whether the source's own rules leave `path` out, or else the nearest `.sourceignore` that names it.
fn is_source_ignored(path: &Path, source_rules: &Gitignore) -> bool {
    let path = real_folder(path).unwrap_or_default();
    let decide = |rules: &Gitignore| {
        let inside = path
            .strip_prefix(rules.path())
            .ok()
            .filter(|own| own.is_relative())?;
        let found = rules.matched_path_or_any_parents(inside, path.is_dir());
        (!found.is_none()).then(|| found.is_ignore())
    };
    let decide_in = |folder: &Path| {
        let file = Source::read(&folder.join(".sourceignore")).ok()?;
        decide(&parse_rules(folder, &file.text).ok()?)
    };
    decide(source_rules)
        .or_else(|| path.ancestors().skip(1).find_map(decide_in))
        .unwrap_or(false)
}

fn parse_rules(folder: &Path, text: &str) -> std::result::Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(folder);
    for line in text.lines() {
        builder.add_line(None, line)?;
    }
    builder.build()
}
