//! Builds a kustomization with real kustomize, after the edits that Argo CD or Flux would make.

mod helm_charts;
pub mod references;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::link_tree::replace_file;
use super::objects::{Object, objects_in};
use super::positions::{Origins, with_positions};
use super::{Resolver, Result, describe_folder, real_folder, refuse};
use crate::load::KUSTOMIZATIONS;
use crate::util::error::Error;
use crate::util::json::items;
use crate::util::yaml::{Problem, YamlNode, parse_to_json};
use references::{Kustomization, RESOURCE_FIELDS, References};

/// What kustomize printed.
pub struct Built {
    /// The YAML of each object. Flux substitutes its variables in this text.
    pub texts: Vec<String>,
    pub origins: Origins,
}

impl Built {
    pub fn parse(&self, text: &str) -> std::result::Result<Vec<Object>, Problem> {
        let documents = parse_to_json("kustomize's output", text)?;
        Ok(objects_in(
            documents
                .into_iter()
                .map(|object| self.origins.locate(object))
                .collect(),
        ))
    }

    pub fn objects(&self) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for text in &self.texts {
            objects.extend(self.parse(text)?);
        }
        Ok(objects)
    }
}

/// Returns a kustomization with the fields of `options` that are among `keys`, which has spaces
/// between them. A list is added to, except that an image replaces the one of the same name.
pub fn edited(document: &YamlNode, options: &YamlNode, keys: &str) -> Result<YamlNode> {
    let mut json = document.to_json()?;
    if !json.is_object() {
        return refuse(document, "a kustomization is a map");
    }
    for key in keys.split_whitespace() {
        let Some(option) = options.get(key) else {
            continue;
        };
        match option.to_json()? {
            Value::Array(added) => {
                let is_replaced = |own: &&Value| {
                    key == "images" && added.iter().any(|new| new["name"] == own["name"])
                };
                let kept = items(&json[key]).filter(|own| !is_replaced(own));
                json[key] = kept.chain(&added).cloned().collect();
            }
            value => crate::util::json::merge(&mut json[key], &value),
        }
    }
    Ok(with_positions(json, &[document, options], &document.span))
}

impl Resolver<'_> {
    /// Builds `document` as the kustomization of `folder`, for the unit at `index`.
    pub(super) async fn kustomize(
        &mut self,
        index: usize,
        folder: &Path,
        document: YamlNode,
    ) -> Result<Built> {
        let mention = document.clone();
        let references = References::find(folder, document);
        for kustomization in &references.kustomizations {
            let mut json = kustomization.document.to_json()?;
            if !json.is_object() {
                return refuse(&kustomization.document, "a kustomization is a map");
            }
            self.prepare_resources(index, kustomization, &mut json)?;
            self.prepare_helm_charts(index, kustomization, &mut json)
                .await?;

            let file =
                references::find_file(&kustomization.folder).unwrap_or(KUSTOMIZATIONS[0].into());
            let view = self.links.open(&kustomization.folder)?;
            replace_file(
                &view.join(file.file_name().unwrap_or_default()),
                &format!("{json:#}"),
            )?;
        }

        let mut command = self.programs.command("kustomize").await?;
        command
            .args(["build", "--load-restrictor=LoadRestrictionsNone"])
            .arg(self.links.open(folder)?);
        if references.charts().next().is_some() {
            command
                .args(["--enable-helm", "--helm-command"])
                .arg(self.programs.path("helm").await?);
        }
        let output = match self.programs.run(&mut command, None).await? {
            Ok(output) => output,
            Err(message) => {
                let message = format!(
                    "kustomize can't build {}: {}",
                    describe_folder(folder),
                    self.links.hide_in(&message)
                );
                // A download that fails is no fault of the input.
                let mut resources = references.kustomizations.iter().flat_map(remote_resources);
                if resources.any(|url| message.contains(url)) {
                    return Err(Error::new(message).into());
                }
                return refuse(&mention, message);
            }
        };
        Ok(Built {
            texts: output
                .split("\n---\n")
                .map(|text| format!("{text}\n"))
                .collect(),
            origins: Origins {
                documents: references.documents,
                fallback: mention.span,
            },
        })
    }

    /// Keeps kustomize inside the view, and from downloading for a unit that is left out.
    fn prepare_resources(
        &mut self,
        index: usize,
        kustomization: &Kustomization,
        json: &mut Value,
    ) -> Result<()> {
        let folder = real_folder(&kustomization.folder)?;
        for field in RESOURCE_FIELDS {
            let mut names = Vec::new();
            for item in kustomization.document.items_at(field) {
                let name = item.text().unwrap_or_default();
                let path = folder.join(name);
                if is_remote(name, &folder) && !self.may_be_selected(index) {
                    self.units[index].left_out.push(name.into());
                } else if path.is_dir() && path.ancestors().any(Path::is_symlink) {
                    names.push(json!(path_from(&folder, &real_folder(&path)?)));
                } else if path.exists() || is_remote(name, &folder) {
                    names.push(json!(name));
                } else if !(field == "components"
                    && self.units[index]
                        .object
                        .is_true_at("spec.ignoreMissingComponents"))
                {
                    return refuse(
                        item,
                        format!("{} has no {name}", describe_folder(&kustomization.folder)),
                    );
                }
            }
            if json.get(field).is_some() {
                json[field] = names.into();
            }
        }
        // kustomize refuses a kustomization that has nothing left.
        if items(&json["resources"]).next().is_none() {
            json["buildMetadata"] = json.get("buildMetadata").cloned().unwrap_or(json!([]));
            json["resources"] = json!([]);
        }
        Ok(())
    }
}

fn remote_resources(kustomization: &Kustomization) -> impl Iterator<Item = &str> {
    let names = RESOURCE_FIELDS
        .iter()
        .flat_map(|field| kustomization.document.items_at(field));
    names
        .filter_map(YamlNode::text)
        .filter(|name| is_remote(name, &kustomization.folder))
}

fn is_remote(name: &str, folder: &Path) -> bool {
    let is_url = name.contains("://")
        || ["git@", "github.com"]
            .iter()
            .any(|start| name.starts_with(start));
    is_url && !folder.join(name).exists()
}

/// Returns a relative path between two absolute ones, because kustomize refuses an absolute folder.
fn path_from(folder: &Path, target: &Path) -> PathBuf {
    let up = folder.iter().skip(1).map(|_| "..".as_ref());
    up.chain(target.iter().skip(1)).collect()
}
