//! Follows a kustomization to the others and the files that it names, without running kustomize.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::gitops::objects::read_documents;
use crate::gitops::positions::embedded_documents;
use crate::gitops::{Result, describe_folder};
use crate::load::KUSTOMIZATIONS;
use crate::util::yaml::{Source, Span, Value, YamlNode};

/// The fields that name other kustomizations, files of objects, or URLs.
pub const RESOURCE_FIELDS: [&str; 3] = ["resources", "bases", "components"];

/// One kustomization, as it is to be built.
pub struct Kustomization {
    pub folder: PathBuf,
    pub document: YamlNode,
}

#[derive(Default)]
pub struct References {
    /// The first is the one that names the others.
    pub kustomizations: Vec<Kustomization>,
    /// The objects and patches in all their files.
    pub documents: Vec<YamlNode>,
    visited: BTreeSet<PathBuf>,
}

/// Returns the kustomization file in `folder`, if it has one.
pub fn find_file(folder: &Path) -> Option<PathBuf> {
    let mut files = KUSTOMIZATIONS.iter().map(|name| folder.join(name));
    files.find(|file| file.is_file())
}

/// Reads the kustomization in `folder`, if it has one.
pub fn read(folder: &Path) -> Result<Option<YamlNode>> {
    match find_file(folder) {
        Some(file) => Ok(read_documents(&file)?.into_iter().next()),
        None => Ok(None),
    }
}

impl References {
    /// Starts from `document`, which stands for the kustomization in `folder`. A file that can't be
    /// read is left for kustomize to report.
    pub fn find(folder: &Path, document: YamlNode) -> Self {
        let mut references = Self::default();
        references.visited.extend(folder.canonicalize());
        references.add(folder, document);
        references
    }

    /// Iterates over the items of every `helmCharts`.
    pub fn charts(&self) -> impl Iterator<Item = &YamlNode> {
        self.kustomizations
            .iter()
            .flat_map(|own| own.document.items_at("helmCharts"))
    }

    fn add(&mut self, folder: &Path, document: YamlNode) {
        self.kustomizations.push(Kustomization {
            folder: folder.into(),
            document: document.clone(),
        });

        for name in RESOURCE_FIELDS
            .iter()
            .flat_map(|field| document.items_at(field))
        {
            self.add_path(folder, name.text().unwrap_or_default());
        }
        for patch in document
            .items_at("patches")
            .iter()
            .chain(document.items_at("patchesStrategicMerge"))
        {
            match patch.get("patch") {
                Some(inline) => self
                    .documents
                    .extend(embedded_documents(inline).unwrap_or_default()),
                None => self.add_path(
                    folder,
                    patch.text_at("path").or(patch.text()).unwrap_or_default(),
                ),
            }
        }
        for (field, kind) in [
            ("configMapGenerator", "ConfigMap"),
            ("secretGenerator", "Secret"),
        ] {
            let generators = document.items_at(field).iter();
            self.documents
                .extend(generators.map(|generator| generated_object(folder, kind, generator)));
        }
    }

    fn add_path(&mut self, folder: &Path, name: &str) {
        let path = PathBuf::from(describe_folder(&folder.join(name)));
        let is_new = path
            .canonicalize()
            .is_ok_and(|real| self.visited.insert(real));
        if is_new && path.is_file() {
            self.documents
                .extend(read_documents(&path).unwrap_or_default());
        } else if is_new && let Ok(Some(document)) = read(&path) {
            self.add(&path, document);
        }
    }
}

/// Returns the object that a generator makes, with each of its `files` at that file's position.
fn generated_object(folder: &Path, kind: &str, generator: &YamlNode) -> YamlNode {
    let node = |json| YamlNode::from_json(json, &generator.span);
    let mut data = Vec::new();
    for item in generator
        .items_at("files")
        .iter()
        .filter_map(YamlNode::text)
    {
        let file_name = item.rsplit('/').next().unwrap_or_default();
        let (key, file) = item.split_once('=').unwrap_or((file_name, item));
        if let Ok(source) = Source::read(&folder.join(file)) {
            let content =
                YamlNode::from_json(source.text.as_str().into(), &Span::for_source(&source));
            data.push((node(key.into()), content));
        }
    }

    let mut object = node(json!({"kind": kind, "metadata": {"name": generator.text_at("name")}}));
    if let Value::Map(entries) = &mut object.value {
        entries.push((
            node("data".into()),
            YamlNode {
                value: Value::Map(data),
                span: generator.span.clone(),
            },
        ));
    }
    object
}
