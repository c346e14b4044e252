//! Reads the objects that a step names: in files, folders and globs, or inline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::reader::Reader;
use super::scenario::Folders;
use crate::k8s::labels::validate_namespace;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{Manifests, Replacements};
use crate::util::files::yaml_files;
use crate::util::yaml::{Problem, YamlNode};

pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Manifests {
    let namespace = fields
        .get("namespace")
        .and_then(|node| reader.valid(node, validate_namespace));
    let placeholders = reader.entries(fields.get("replace"));
    let is_not_empty = |text: &str| {
        (!text.is_empty())
            .then_some(())
            .ok_or("the text to replace is empty".to_owned())
    };
    let pairs = placeholders.iter().filter_map(|(from, to)| {
        Some((
            reader.valid(from, is_not_empty)?,
            reader.text(to)?.to_owned(),
        ))
    });
    let mut manifests = Manifests {
        namespace,
        replacements: Replacements::new(pairs.collect()),
        ..Manifests::default()
    };
    for mention in fields.get("files").map_or(&[][..], YamlNode::items) {
        let Some(pattern) = reader.text(mention) else {
            continue;
        };
        if Path::new(pattern).starts_with(folders.scratch) {
            manifests.generated.push(pattern.into());
        } else {
            manifests.objects.extend(in_files(
                reader,
                folders.home,
                pattern,
                Some(mention),
                &mut manifests.replacements,
            ));
        }
    }
    manifests
        .objects
        .extend(inline(reader, fields.get("objects")));
    manifests.kustomizations = reader.each(fields.get("kustomize"), |reader, node| {
        kustomization(reader, node, folders)
    });
    if manifests.generated.is_empty() && manifests.kustomizations.is_empty() {
        for (from, _) in placeholders.iter().filter(|(from, _)| {
            manifests
                .replacements
                .unmatched()
                .iter()
                .any(|own| from.text() == Some(own))
        }) {
            reader.reject(
                from,
                format!(
                    "none of the files holds `{}`",
                    from.text().unwrap_or_default()
                ),
            );
        }
    }
    manifests
}

pub fn inline(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Arc<Manifest>> {
    let mut objects = vec![];
    field
        .into_iter()
        .flat_map(YamlNode::items)
        .for_each(|object| collect(reader, object, None, &mut objects));
    objects
}

fn kustomization(reader: &mut Reader, node: &YamlNode, folders: &Folders) -> Option<PathBuf> {
    let mut folder = std::path::absolute(folders.home.join(reader.text(node)?).join(".")).ok()?;
    if KUSTOMIZATIONS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    let is_one = folder.starts_with(folders.scratch)
        || KUSTOMIZATIONS
            .iter()
            .any(|name| folder.join(name).is_file());
    reader.accept(
        node,
        is_one.then_some(folder).ok_or(format!(
            "there is no kustomization.yaml in {}",
            node.text().unwrap_or_default()
        )),
    )
}

/// Reads the files that an earlier step has written to the scratch folder, and those in `built`.
pub fn read_generated(
    manifests: &Manifests,
    built: &[String],
) -> Result<Vec<Arc<Manifest>>, Vec<Problem>> {
    let (mut reader, mut replacements) = (Reader::default(), manifests.replacements.clone());
    let objects = manifests
        .generated
        .iter()
        .chain(built)
        .flat_map(|pattern| in_files(&mut reader, Path::new(""), pattern, None, &mut replacements))
        .collect();
    replacements
        .unmatched()
        .iter()
        .for_each(|from| reader.report(Problem::new(format!("none of the files holds `{from}`"))));
    reader.finish(objects)
}

pub fn in_files(
    reader: &mut Reader,
    home: &Path,
    pattern: &str,
    mention: Option<&YamlNode>,
    replacements: &mut Replacements,
) -> Vec<Arc<Manifest>> {
    let problem = |message| Problem {
        message,
        span: mention.map(|node| node.span.clone()),
    };
    let Ok(files) = files(home, pattern).map_err(|message| reader.report(problem(message))) else {
        return vec![];
    };
    let (mut objects, mut is_blank) = (vec![], true);
    for file in files {
        if let Some(known) = reader
            .manifests
            .get(&file)
            .filter(|_| replacements.is_empty())
        {
            objects.extend(known.iter().cloned());
            continue;
        }
        let (documents, mut own) = (reader.edited_file(&file, mention, replacements), vec![]);
        documents
            .iter()
            .flatten()
            .for_each(|document| collect(reader, document, None, &mut own));
        is_blank &= documents.is_some_and(|documents| documents.is_empty());
        if replacements.is_empty() && !own.is_empty() {
            reader.manifests.insert(file, own.clone());
        }
        objects.extend(own);
    }
    if objects.is_empty() && (is_blank || !reader.has_problems()) {
        reader.report(problem(format!("`{pattern}` holds no objects")));
    }
    objects
}

/// The files and folders that a path or a glob names.
pub fn matches(home: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if pattern.is_empty() {
        return Err("the path is empty".into());
    }
    let literal = home.join(pattern);
    let paths = if literal.exists() || !pattern.contains(['*', '?', '[']) {
        vec![literal]
    } else {
        let anchored = Path::new(&glob::Pattern::escape(&home.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let matches = glob::glob_with(&anchored.to_string_lossy(), options)
            .map_err(|error| format!("`{pattern}` is not a valid glob: {}", error.msg))?;
        matches
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string())?
    };
    if paths.is_empty() {
        return Err(format!("no file matches `{pattern}`"));
    }
    Ok(paths)
}

fn files(home: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let mut files = vec![];
    for path in matches(home, pattern)? {
        files.extend(if path.is_dir() {
            yaml_files(&path, |_| false)?
        } else {
            vec![path]
        });
    }
    Ok(files)
}

/// Adds the object that `node` is, or the items of the List that it is.
fn collect(
    reader: &mut Reader,
    node: &YamlNode,
    list: Option<&YamlNode>,
    objects: &mut Vec<Arc<Manifest>>,
) {
    if !node.is_map() {
        return reader.reject(
            node,
            "expected a Kubernetes object here, with apiVersion, kind and metadata",
        );
    }
    let is_list = node
        .get_text("kind")
        .is_some_and(|kind| kind.ends_with("List"));
    if is_list
        && node
            .entries()
            .iter()
            .any(|(key, _)| key.text() == Some("items"))
    {
        let items = node.get("items").map_or(&[][..], YamlNode::items);
        return items
            .iter()
            .for_each(|item| collect(reader, item, Some(node), objects));
    }
    let mut body = match node.to_json() {
        Ok(body) => body,
        Err(problem) => return reader.report(problem),
    };
    // The items of a typed list, such as a PodList, leave their type to the list.
    if let Some(list) = list.filter(|_| node.get("kind").is_none()) {
        body["kind"] = list
            .get_text("kind")
            .and_then(|kind| kind.strip_suffix("List"))
            .into();
        body["apiVersion"] = list.get_text("apiVersion").into();
    }
    let manifest = Manifest {
        body,
        origin: node.span.location(),
    };
    let has_name = !manifest.name().is_empty()
        || node
            .get("metadata")
            .and_then(|meta| meta.get("name"))
            .is_some_and(YamlNode::is_invalid);
    let required = [
        ("apiVersion", !manifest.api_version().is_empty()),
        ("kind", !manifest.kind().is_empty()),
        ("metadata.name", has_name),
    ];
    match required.iter().find(|(_, is_given)| !is_given) {
        Some((field, _)) => reader.reject(node, format!("this object needs `{field}`, as text")),
        None => objects.push(Arc::new(manifest)),
    }
}
