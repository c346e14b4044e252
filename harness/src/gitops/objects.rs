//! The objects in a repository, and what each is to the GitOps tools.

use std::path::Path;

use super::{Result, refuse};
use crate::util::text::nearest;
use crate::util::yaml::{self, Problem, Source, YamlNode};

/// An object whose nodes point into the user's files.
#[derive(Clone)]
pub struct Object {
    pub node: YamlNode,
    /// What is wrong with it, which matters only if it is used.
    pub problem: Option<Problem>,
}

impl From<YamlNode> for Object {
    fn from(node: YamlNode) -> Self {
        Self {
            node,
            problem: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Application,
    ApplicationSet,
    Kustomization,
    HelmRelease,
    /// Makes objects in a way that Landfall does not follow.
    Unsupported,
    /// A tool's own setting or controller, which is not applied.
    Tool,
    /// Anything else.
    Plain,
}

impl Role {
    pub fn of(object: &YamlNode) -> Self {
        let api_version = object.text_at("apiVersion").unwrap_or_default();
        let kind = object.text_at("kind").unwrap_or_default();
        let part_of = object
            .at("metadata.labels")
            .and_then(|labels| labels.get_text("app.kubernetes.io/part-of"));
        Self::of_kind(api_version, kind, part_of)
    }

    fn of_kind(api_version: &str, kind: &str, part_of: Option<&str>) -> Self {
        let group = api_version.split('/').next().unwrap_or_default();
        match (group, kind) {
            ("argoproj.io", "Application") => Self::Application,
            ("argoproj.io", "ApplicationSet") => Self::ApplicationSet,
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => Self::Kustomization,
            ("helm.toolkit.fluxcd.io", "HelmRelease") => Self::HelmRelease,
            ("fluxcd.controlplane.io", "ResourceSet") => Self::Unsupported,
            ("argoproj.io", "AppProject") | ("fluxcd.controlplane.io", _) => Self::Tool,
            _ if group.ends_with(".fluxcd.io") => Self::Tool,
            // Neither tool has a DaemonSet, so one with its label is the user's own.
            (_, "Namespace" | "ConfigMap" | "Secret" | "DaemonSet") => Self::Plain,
            _ if matches!(part_of, Some("flux" | "argocd")) => Self::Tool,
            _ => Self::Plain,
        }
    }

    /// Whether the object declares something to install.
    pub fn is_unit(self) -> bool {
        self.is_argo() || matches!(self, Self::Kustomization | Self::HelmRelease)
    }

    pub fn is_argo(self) -> bool {
        matches!(self, Self::Application | Self::ApplicationSet)
    }
}

/// Whether an object of a kind declares something to install, as an Application does.
pub fn is_unit(api_version: &str, kind: &str) -> bool {
    Role::of_kind(api_version, kind, None).is_unit()
}

pub fn name_of(object: &YamlNode) -> &str {
    object.text_at("metadata.name").unwrap_or_default()
}

pub fn namespace_of(object: &YamlNode) -> Option<&str> {
    object.text_at("metadata.namespace")
}

pub fn is_kind(object: &YamlNode, kind: &str) -> bool {
    object.get_text("kind") == Some(kind)
}

pub fn annotation<'a>(object: &'a YamlNode, key: &str) -> Option<&'a str> {
    object.at("metadata.annotations")?.get_text(key)
}

/// Whether a text is, or holds, something that SOPS has encrypted.
pub fn is_ciphertext(text: &str) -> bool {
    text.starts_with("ENC[") || text.contains("ENC[AES256_GCM,")
}

/// Finds a field of an object's `spec` that is encrypted.
pub fn find_ciphertext(object: &YamlNode) -> Option<Problem> {
    let mut nodes = object.get("spec")?.descendants();
    let node = nodes.find(|own| own.text().is_some_and(is_ciphertext))?;
    Some(Problem::at(
        &node.span,
        "this value is encrypted, and Landfall decrypts nothing",
    ))
}

pub fn read_documents(path: &Path) -> Result<Vec<YamlNode>> {
    let source = Source::read(path).map_err(Problem::new)?;
    Ok(yaml::documents(&source)?)
}

/// Returns the documents that are Kubernetes objects, with the items of each List in its place.
pub fn objects_in(documents: Vec<YamlNode>) -> Vec<Object> {
    let mut objects = Vec::new();
    for document in documents {
        if is_kind(&document, "List") {
            objects.extend(objects_in(document.items_at("items").to_vec()));
        } else if document.get("apiVersion").is_some() && document.get("kind").is_some() {
            objects.push(document.into());
        }
    }
    objects
}

/// Returns the text at a path, which has to be there.
pub fn required_text<'a>(map: &'a YamlNode, path: &str) -> Result<&'a str> {
    match map.text_at(path) {
        Some(text) => Ok(text),
        None => refuse(map, format!("`{path}` is missing")),
    }
}

/// Returns the node at a path, which has to be there.
pub fn required<'a>(map: &'a YamlNode, path: &str) -> Result<&'a YamlNode> {
    match map.at(path) {
        Some(node) => Ok(node),
        None => refuse(map, format!("`{path}` is missing")),
    }
}

/// Refuses each key of `map` that is not among `known`, which has spaces between its keys. Those
/// are the keys that are followed, and those that make no difference to what is installed.
pub fn refuse_other_keys(map: Option<&YamlNode>, owner: &str, known: &str) -> Result<()> {
    let mut problems = Vec::new();
    for (key, value) in map.map_or(&[][..], YamlNode::entries) {
        let name = key.text().unwrap_or_default();
        if value.is_null() || known.split_whitespace().any(|own| own == name) {
            continue;
        }
        let mut message = format!("`{name}` in {owner} is not supported");
        if let Some(similar) = nearest(name, known.split_whitespace()) {
            message += &format!("; did you mean `{similar}`?");
        }
        problems.push(Problem::at(&key.span, message));
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems.into())
    }
}
