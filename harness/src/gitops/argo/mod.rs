//! Argo CD's Applications: where they go, and the sources that they render.

mod application_set;
mod clusters;
mod directory;
mod generators;
mod helm;
mod template;

use std::path::Path;

use serde_json::{Value, json};

use super::kustomize::{edited, references};
use super::objects::{annotation, name_of, read_documents, refuse_other_keys, required};
use super::positions::with_positions;
use super::recognition::is_chart;
use super::unit::Unit;
use super::{Resolver, Result, real_folder, refuse};
use crate::k8s::argo::{SYNC_WAVE, avoids_annotation, recreates};
use crate::model::plan::Chart;
use crate::util::json::{is_truthy, leaves, merge};
use crate::util::text::joined;
use crate::util::yaml::YamlNode;

const SPEC_KEYS: &str =
    "project source sources destination syncPolicy ignoreDifferences info revisionHistoryLimit";
const SOURCE_KEYS: &str = "repoURL path chart targetRevision ref name helm kustomize directory";
/// The options that are fields of a kustomization as they are.
const KUSTOMIZE_EDITS: &str = "namePrefix nameSuffix namespace images replicas commonLabels labels commonAnnotations patches components";
const OTHER_KUSTOMIZE_KEYS: &str =
    "version forceCommonLabels forceCommonAnnotations labelWithoutSelector labelIncludeTemplates";
const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
const LOCAL_CLUSTER: &str = "in-cluster";

pub fn sync_wave(object: &YamlNode) -> i64 {
    annotation(object, SYNC_WAVE)
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(0)
}

/// Says why an Application would leave an object that is no longer in its sources. One that is
/// synced by hand is taken to be pruned.
pub fn why_not_pruned(unit: &Unit) -> Option<String> {
    let automated = unit.object.at("spec.syncPolicy.automated")?;
    let is_disabled = automated.get_text("enabled") == Some("false");
    (!automated.is_true_at("prune") && !is_disabled)
        .then(|| format!("{} syncs without `prune`", unit.name))
}

fn sync_options(application: &YamlNode) -> String {
    let options = application.items_at("spec.syncPolicy.syncOptions").iter();
    joined(options.filter_map(YamlNode::text), ",")
}

pub fn is_client_side(unit: &Unit) -> bool {
    unit.role().is_argo() && !avoids_annotation(&sync_options(&unit.object))
}

pub fn is_forced(unit: &Unit) -> bool {
    recreates(&sync_options(&unit.object))
}

/// `sources` displaces `source`.
pub fn sources_of(application: &YamlNode) -> &[YamlNode] {
    match application.items_at("spec.sources") {
        [] => application.items_at("spec.source"),
        sources => sources,
    }
}

impl Resolver<'_> {
    pub(super) async fn expand_application(&mut self, index: usize) -> Result<()> {
        let application = self.units[index].object.clone();
        let sources = sources_of(&application);
        let unit = &mut self.units[index];
        let release_names = sources
            .iter()
            .filter_map(|source| source.text_at("helm.releaseName"));
        unit.names.extend(release_names.map(String::from));
        read_destination(unit, &application)?;
        refuse_other_keys(application.get("spec"), "an Application", SPEC_KEYS)?;
        if sources.is_empty() {
            return refuse(&application, "the Application has no `source`");
        }

        for source in sources {
            if let Some(plugin) = source
                .entries()
                .iter()
                .find(|(key, _)| key.text() == Some("plugin"))
            {
                return refuse(
                    &plugin.0,
                    "a config management `plugin` is not supported, because it lives in Argo CD's server",
                );
            }
            refuse_other_keys(Some(source), "an Application's source", SOURCE_KEYS)?;
            let url = source.text_at("repoURL").unwrap_or_default();
            if source.text_at("chart").is_some() || url.starts_with("oci://") {
                self.add_remote_chart(index, source).await?;
                continue;
            }
            self.record_git_source(index, url, source.text_at("targetRevision"));
            // A source that only has a `ref` lends its files to the others.
            if source.get("path").is_some() || source.get("ref").is_none() {
                self.add_git_source(index, source).await?;
            }
        }
        Ok(())
    }

    async fn add_git_source(&mut self, index: usize, source: &YamlNode) -> Result<()> {
        let path = source.text_at("path").unwrap_or(".");
        let mention = source.get("path").unwrap_or(source);
        let folder = match self.find_in_repository(&self.root, path, mention) {
            Ok(folder) => folder,
            // The chart may be in another Git repository, and the user may have a copy.
            Err(error) => {
                return self
                    .add_chart(index, source, super::charts::last_segment(path), Err(error))
                    .await;
            }
        };
        self.units[index].folders.push(real_folder(&folder)?);
        let source = &with_overrides(source, &folder, name_of(&self.units[index].object))?;

        let kustomization = references::read(&folder)?;
        // Argo CD drops a block that says nothing, such as `directory: {recurse: false}`.
        let mut blocks = vec!["helm", "kustomize", "directory"];
        blocks.retain(|key| source.get(key).is_some_and(says_something));
        if let [one, other, ..] = blocks[..] {
            return refuse(
                source,
                format!("Argo CD refuses a source that has both `{one}` and `{other}`"),
            );
        }
        let is_chosen =
            |key: &str, is_found: bool| blocks.first().map_or(is_found, |own| *own == key);
        if is_chosen("kustomize", kustomization.is_some()) {
            let Some(document) = kustomization else {
                return refuse(mention, format!("{path} has no kustomization.yaml"));
            };
            let document = match source.get("kustomize") {
                Some(options) => edited(&document, &to_edits(options)?, KUSTOMIZE_EDITS)?,
                None => document,
            };
            let objects = self.kustomize(index, &folder, document).await?.objects()?;
            self.add_objects(index, objects);
        } else if is_chosen("helm", is_chart(&folder)) {
            self.add_chart(index, source, "", Ok(Chart::Local(folder)))
                .await?;
        } else {
            let objects = directory::read(&folder, source.get("directory"))?;
            self.add_objects(index, objects);
        }
        Ok(())
    }
}

fn says_something(block: &YamlNode) -> bool {
    block.to_json().map_or(true, |json| {
        leaves(&json).into_iter().any(|(_, value)| is_truthy(value))
    })
}

fn read_destination(unit: &mut Unit, application: &YamlNode) -> Result<()> {
    let destination = required(application, "spec.destination")?;
    let cluster = destination
        .text_at("server")
        .or(destination.text_at("name"));
    let is_local = |name: &&str| name.starts_with(LOCAL_SERVER) || *name == LOCAL_CLUSTER;
    unit.destination = cluster.filter(|name| !is_local(name)).map(String::from);
    unit.namespace = destination.text_at("namespace").map(String::from);

    let mut options = application.items_at("spec.syncPolicy.syncOptions").iter();
    if let Some(name) = &unit.namespace
        && options.any(|option| option.text() == Some("CreateNamespace=true"))
    {
        let mut metadata = json!({"name": name});
        if let Some(managed) = application.at("spec.syncPolicy.managedNamespaceMetadata") {
            refuse_other_keys(
                Some(managed),
                "`managedNamespaceMetadata`",
                "labels annotations",
            )?;
            if managed.is_map() {
                merge(&mut metadata, &managed.to_json()?);
            }
        }
        unit.created_namespace = Some(metadata);
    }
    Ok(())
}

/// Applies the `.argocd-source` files in a source's folder to its options.
fn with_overrides(source: &YamlNode, folder: &Path, application: &str) -> Result<YamlNode> {
    let mut source = source.clone();
    for name in [
        ".argocd-source.yaml".into(),
        format!(".argocd-source-{application}.yaml"),
    ] {
        let file = folder.join(name);
        if !file.is_file() {
            continue;
        }
        for overrides in read_documents(&file)? {
            refuse_other_keys(Some(&overrides), "an Application's source", SOURCE_KEYS)?;
            let mut json = source.to_json()?;
            merge(&mut json, &overrides.to_json()?);
            source = with_positions(json, &[&source, &overrides], &source.span);
        }
    }
    Ok(source)
}

/// Converts a source's `kustomize` to the fields of a kustomization.
fn to_edits(options: &YamlNode) -> Result<YamlNode> {
    refuse_other_keys(
        Some(options),
        "a source's `kustomize`",
        &format!("{KUSTOMIZE_EDITS} {OTHER_KUSTOMIZE_KEYS}"),
    )?;
    let mut json = options.to_json()?;
    if !json.is_object() {
        return refuse(options, "`kustomize` is a map");
    }
    let images = options.items_at("images").iter().filter_map(YamlNode::text);
    json["images"] = images.map(to_image).collect();
    for replicas in json["replicas"].as_array_mut().into_iter().flatten() {
        if let Some(count) = replicas["count"]
            .as_str()
            .and_then(|text| text.parse::<u32>().ok())
        {
            replicas["count"] = count.into();
        }
    }
    if options.is_true_at("labelWithoutSelector") {
        let pairs = json["commonLabels"].take();
        json["labels"] = json!([{"pairs": pairs, "includeTemplates": options.is_true_at("labelIncludeTemplates")}]);
    }
    Ok(with_positions(json, &[options], &options.span))
}

/// Parses `[OLD=]NAME[:TAG][@DIGEST]`, as `kustomize edit set image` does.
fn to_image(text: &str) -> Value {
    let (old, new) = text
        .split_once('=')
        .map_or((None, text), |(old, new)| (Some(old), new));
    let (rest, digest) = new
        .split_once('@')
        .map_or((new, None), |(rest, digest)| (rest, Some(digest)));
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    let mut image = json!({});
    merge(
        &mut image,
        &json!({"name": old.unwrap_or(name), "newName": old.map(|_| name), "newTag": tag, "digest": digest}),
    );
    image
}
