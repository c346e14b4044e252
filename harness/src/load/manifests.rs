//! Reads the Kubernetes objects that a step names: in files, folders and globs, or inline.
//!
//! Every object that comes out has an `apiVersion`, a `kind` and a name. Files in the scratch
//! folder and kustomizations are only recorded at first, and are read when their step runs.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::reader::Reader;
use super::scenario::Folders;
use crate::k8s::labels::validate_namespace;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{Manifests, Replacements};
use crate::util::files::yaml_files;
use crate::util::yaml::{Problem, YamlNode};

/// The file names that make a folder a kustomization.
pub const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Reads the fields through which an `apply` or `delete` step names its objects.
pub fn read(reader: &mut Reader, fields: &YamlNode, folders: &Folders) -> Manifests {
    let namespace = fields
        .get("namespace")
        .and_then(|field| reader.valid(field, validate_namespace));
    let replace_entries = reader.entries(fields.get("replace"));
    let mut manifests = Manifests {
        namespace,
        replacements: read_replacements(reader, replace_entries),
        ..Manifests::default()
    };

    for mention in fields.get("files").into_iter().flat_map(YamlNode::items) {
        let Some(pattern) = reader.text(mention) else {
            continue;
        };
        if Path::new(pattern).starts_with(folders.scratch) {
            manifests.generated.push(pattern.into());
        } else {
            let replacements = &mut manifests.replacements;
            let objects = read_files(reader, folders.home, pattern, Some(mention), replacements);
            manifests.objects.extend(objects);
        }
    }

    let inline_objects = read_inline(reader, fields.get("objects"));
    manifests.objects.extend(inline_objects);
    manifests.kustomizations = reader.each(fields.get("kustomize"), |reader, item| {
        read_kustomization_folder(reader, item, folders)
    });

    // If some files are still to come, they may hold the placeholders. `read_generated` checks.
    if manifests.generated.is_empty() && manifests.kustomizations.is_empty() {
        reject_unmatched_placeholders(reader, replace_entries, &manifests.replacements);
    }
    manifests
}

fn read_replacements(reader: &mut Reader, entries: &[(YamlNode, YamlNode)]) -> Replacements {
    let mut pairs = Vec::new();
    for (key, value) in entries {
        if let Some(placeholder) = reader.valid(key, validate_placeholder)
            && let Some(replacement) = reader.text(value)
        {
            pairs.push((placeholder, replacement.to_owned()));
        }
    }
    Replacements::new(pairs)
}

fn validate_placeholder(text: &str) -> Result<(), String> {
    if text.is_empty() {
        return Err("the text to replace is empty".into());
    }
    Ok(())
}

/// Rejects each key of `replace` that was found in none of the files.
fn reject_unmatched_placeholders(
    reader: &mut Reader,
    entries: &[(YamlNode, YamlNode)],
    replacements: &Replacements,
) {
    for (key, _) in entries {
        if let Some(placeholder) = key.text()
            && replacements
                .unmatched()
                .iter()
                .any(|text| text == placeholder)
        {
            reader.reject(key, describe_unmatched_placeholder(placeholder));
        }
    }
}

fn describe_unmatched_placeholder(placeholder: &str) -> String {
    format!("none of the files holds `{placeholder}`")
}

/// Reads the objects that are written out in a scenario or a profile.
pub fn read_inline(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Arc<Manifest>> {
    let mut objects = Vec::new();
    for item in field.into_iter().flat_map(YamlNode::items) {
        collect_objects(reader, item, None, &mut objects);
    }
    objects
}

/// Returns the absolute path of a kustomization's folder. `item` names the folder or its file.
fn read_kustomization_folder(
    reader: &mut Reader,
    item: &YamlNode,
    folders: &Folders,
) -> Option<PathBuf> {
    let name = reader.text(item)?;

    // The `.` keeps the path from being empty, which `absolute` refuses.
    let mut folder = path::absolute(folders.home.join(name).join(".")).ok()?;
    if KUSTOMIZATIONS.iter().any(|file| folder.ends_with(file)) {
        folder.pop();
    }

    let is_generated = folder.starts_with(folders.scratch);
    if is_generated
        || KUSTOMIZATIONS
            .iter()
            .any(|file| folder.join(file).is_file())
    {
        return Some(folder);
    }
    reader.reject(item, format!("there is no kustomization.yaml in {name}"));
    None
}

/// Reads the files that an earlier step has written to the scratch folder, followed by
/// `built_files`, which hold the output of the kustomizations.
pub fn read_generated(
    manifests: &Manifests,
    built_files: &[String],
) -> Result<Vec<Arc<Manifest>>, Vec<Problem>> {
    let mut reader = Reader::default();
    let mut replacements = manifests.replacements.clone();

    let mut objects = Vec::new();
    for pattern in manifests.generated.iter().chain(built_files) {
        let found = read_files(&mut reader, Path::new(""), pattern, None, &mut replacements);
        objects.extend(found);
    }

    for placeholder in replacements.unmatched() {
        reader.report(Problem::new(describe_unmatched_placeholder(placeholder)));
    }
    reader.finish(objects)
}

/// Reads the objects in the files and folders that a path or a glob names, relative to `home`.
/// `mention` is where the user wrote the pattern.
pub fn read_files(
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
    let files = match list_files(home, pattern) {
        Ok(files) => files,
        Err(message) => {
            reader.report(problem(message));
            return Vec::new();
        }
    };

    // The cache is by path, so it only holds files that were read without replacements.
    let is_cacheable = replacements.is_empty();
    let mut objects = Vec::new();
    let mut are_all_files_empty = true;
    for file in files {
        if is_cacheable && let Some(cached) = reader.manifests.get(&file) {
            objects.extend(cached.iter().cloned());
            continue;
        }
        let Some(documents) = reader.file_with_replacements(&file, mention, replacements) else {
            are_all_files_empty = false;
            continue;
        };
        are_all_files_empty &= documents.is_empty();

        let mut file_objects = Vec::new();
        for document in &documents {
            collect_objects(reader, document, None, &mut file_objects);
        }
        if is_cacheable && !file_objects.is_empty() {
            reader.manifests.insert(file, file_objects.clone());
        }
        objects.extend(file_objects);
    }

    // If the files have content, another problem may already explain why there are no objects.
    if objects.is_empty() && (are_all_files_empty || !reader.has_problems()) {
        reader.report(problem(format!("`{pattern}` holds no objects")));
    }
    objects
}

/// Returns the files and folders that a path or a glob names, relative to `home`.
///
/// A glob must match something, but a plain path is returned whether or not it exists. A path that
/// exists is never treated as a glob.
pub fn expand_path_pattern(home: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if pattern.is_empty() {
        return Err("the path is empty".into());
    }
    let literal_path = home.join(pattern);
    if literal_path.exists() || !pattern.contains(['*', '?', '[']) {
        return Ok(vec![literal_path]);
    }

    let escaped_home = glob::Pattern::escape(&home.to_string_lossy());
    let full_pattern = Path::new(&escaped_home).join(pattern);
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let paths = glob::glob_with(&full_pattern.to_string_lossy(), options)
        .map_err(|error| format!("`{pattern}` is not a valid glob: {}", error.msg))?
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?;

    if paths.is_empty() {
        return Err(format!("no file matches `{pattern}`"));
    }
    Ok(paths)
}

/// Lists the files that a pattern names. A folder stands for the YAML and JSON files below it.
fn list_files(home: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let mut files = Vec::new();
    for path in expand_path_pattern(home, pattern)? {
        if path.is_dir() {
            files.extend(yaml_files(&path, |_| false)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

/// Converts a document to the object that it is, or to the items of the List that it is.
pub fn to_manifests(document: &YamlNode) -> Result<Vec<Arc<Manifest>>, Vec<Problem>> {
    let mut reader = Reader::default();
    let mut objects = Vec::new();
    collect_objects(&mut reader, document, None, &mut objects);
    reader.finish(objects)
}

/// Adds `node` to `objects`, or its items if it is a List. `parent_list` is the List that it is in.
fn collect_objects(
    reader: &mut Reader,
    node: &YamlNode,
    parent_list: Option<&YamlNode>,
    objects: &mut Vec<Arc<Manifest>>,
) {
    if is_list(node) {
        for item in node.get("items").into_iter().flat_map(YamlNode::items) {
            collect_objects(reader, item, Some(node), objects);
        }
    } else if let Some(manifest) = read_object(reader, node, parent_list) {
        objects.push(Arc::new(manifest));
    }
}

fn is_list(node: &YamlNode) -> bool {
    let has_list_kind = node
        .get_text("kind")
        .is_some_and(|kind| kind.ends_with("List"));
    // `get` would miss `items: null`, which is an empty List.
    has_list_kind
        && node
            .entries()
            .iter()
            .any(|(key, _)| key.text() == Some("items"))
}

fn read_object(
    reader: &mut Reader,
    node: &YamlNode,
    parent_list: Option<&YamlNode>,
) -> Option<Manifest> {
    if !node.is_map() {
        reader.reject(
            node,
            "expected a Kubernetes object here, with apiVersion, kind and metadata",
        );
        return None;
    }
    let mut body = node
        .to_json()
        .map_err(|problem| reader.report(problem))
        .ok()?;

    // The items of a typed list, such as a PodList, leave their type to the list.
    if let Some(list) = parent_list
        && node.get("kind").is_none()
    {
        let item_kind = list
            .get_text("kind")
            .and_then(|kind| kind.strip_suffix("List"));
        body["kind"] = item_kind.into();
        body["apiVersion"] = list.get_text("apiVersion").into();
    }

    let manifest = Manifest {
        body,
        origin: node.span.location(),
    };
    if let Some(field) = find_missing_field(&manifest, node) {
        reader.reject(node, format!("this object needs `{field}`, as text"));
        return None;
    }
    Some(manifest)
}

/// Returns the first required field that `manifest` lacks. `node` is the YAML that it came from.
fn find_missing_field(manifest: &Manifest, node: &YamlNode) -> Option<&'static str> {
    // An invalid name has been reported already, and must not also be reported as missing.
    let has_invalid_name = node
        .get("metadata")
        .and_then(|metadata| metadata.get("name"))
        .is_some_and(YamlNode::is_invalid);

    if manifest.api_version().is_empty() {
        Some("apiVersion")
    } else if manifest.kind().is_empty() {
        Some("kind")
    } else if manifest.name().is_empty() && !has_invalid_name {
        Some("metadata.name")
    } else {
        None
    }
}
