//! Reads the objects and assertion trees that an operation has inline or names in a file.
//!
//! An assertion tree that could never be compared with an object is rejected, because an `error`
//! operation would always pass with it.

use std::path::Path;

use serde_json::{Value as Json, json};

use crate::load::format::KnownKeys;
use crate::load::manifests;
use crate::load::reader::Reader;
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::{Documents, Operation, Settings, Verb};
use crate::util::yaml::{Problem, YamlNode};

const REFERENCE: KnownKeys = KnownKeys {
    name: "`ref`",
    keys: &["apiVersion", "kind", "name", "namespace", "labels"],
};

/// Returns how to read the objects that an operation writes or deletes.
pub fn usage_for(settings: &Settings) -> Usage {
    if settings.template {
        Usage::Template
    } else {
        Usage::Verbatim
    }
}

/// Reads an operation's `resource` or its `file`, whose path is relative to `folder`.
pub fn read(
    reader: &mut Reader,
    fields: &YamlNode,
    folder: &Path,
    usage: Usage,
) -> Option<Documents> {
    match (fields.get("resource"), fields.get("file")) {
        (Some(resource), None) => Some(Documents::Read(read_document(reader, resource, usage))),
        (None, Some(file)) => {
            let name = trees::read_text(reader, file)?;
            let is_expression = name.starts_with('(') && name.ends_with(')');
            if is_expression {
                return Some(Documents::FileExpression(name));
            }
            let objects = read_files(reader, folder, &name, Some(file), usage);
            Some(Documents::Read(objects))
        }
        _ => {
            reader.reject(fields, "this operation needs either `file` or its object");
            None
        }
    }
}

/// Reads what a `delete` operation deletes. A `ref` is converted to the shape of an object.
pub fn read_for_delete(
    reader: &mut Reader,
    fields: &YamlNode,
    folder: &Path,
    settings: &Settings,
) -> Option<Documents> {
    let usage = usage_for(settings);
    let Some(ref_field) = fields.get("ref") else {
        return read(reader, fields, folder, usage);
    };
    if let Some(file) = fields.get("file") {
        reader.reject(file, "`delete` has either `file` or `ref`");
    }

    reader.map(ref_field, &REFERENCE)?;
    reader.require_all(ref_field, ["apiVersion", "kind"]);
    let reference = trees::read(reader, ref_field, usage)?;

    let object = json!({
        "apiVersion": reference["apiVersion"],
        "kind": reference["kind"],
        "metadata": {
            "name": reference["name"],
            "namespace": reference["namespace"],
            "labels": reference["labels"],
        },
    });
    Some(Documents::Read(vec![object]))
}

/// Reads an operation's `file` while the Test runs. This is for a name that is an expression, and
/// so was not known when the Test was loaded.
pub fn read_named_file(
    folder: &Path,
    name: &str,
    operation: &Operation,
) -> Result<Vec<Json>, Vec<Problem>> {
    let usage = if matches!(operation.verb, Verb::Assert { .. }) {
        Usage::Assertion
    } else {
        usage_for(&operation.settings)
    };

    let mut reader = Reader::default();
    let objects = read_files(&mut reader, folder, name, None, usage);
    reader.finish(objects)
}

/// Reads the objects in the files that match `pattern`. `mention` is where the user wrote it.
fn read_files(
    reader: &mut Reader,
    folder: &Path,
    pattern: &str,
    mention: Option<&YamlNode>,
    usage: Usage,
) -> Vec<Json> {
    let problem_at_mention = |message: String| Problem {
        message,
        span: mention.map(|node| node.span.clone()),
    };

    if pattern.contains("://") {
        reader.report(problem_at_mention(
            "a URL as `file` is not supported".into(),
        ));
        return Vec::new();
    }
    let files = match manifests::expand_path_pattern(folder, pattern) {
        Ok(files) => files,
        Err(message) => {
            reader.report(problem_at_mention(message));
            return Vec::new();
        }
    };

    let mut documents = Vec::new();
    for file in &files {
        let Some(file_documents) = reader.file(file, mention) else {
            return Vec::new();
        };
        documents.extend(file_documents);
    }

    let objects = read_documents(reader, &documents, usage);
    if objects.is_empty() && !reader.has_problems() {
        reader.report(problem_at_mention(format!("`{pattern}` holds no objects")));
    }
    objects
}

fn read_documents(reader: &mut Reader, documents: &[YamlNode], usage: Usage) -> Vec<Json> {
    documents
        .iter()
        .flat_map(|document| read_document(reader, document, usage))
        .collect()
}

/// Returns the object in a document, or its items if its kind is a list, such as `PodList`.
fn read_document(reader: &mut Reader, document: &YamlNode, usage: Usage) -> Vec<Json> {
    let is_list = document
        .get_text("kind")
        .is_some_and(|kind| kind.ends_with("List"));
    if is_list && let Some(items_field) = document.get("items") {
        let items = items_field.items();
        if items.is_empty() {
            reader.reject(items_field, "this list is empty");
        }
        return read_documents(reader, items, usage);
    }

    let object = if usage == Usage::Assertion {
        check_tree_can_match(reader, document);
        trees::read_assertion(reader, document, usage)
    } else {
        reader.require_all(document, ["apiVersion", "kind"]);
        trees::read(reader, document, usage)
    };
    object.into_iter().collect()
}

/// Rejects an assertion tree for which no object would ever be found.
fn check_tree_can_match(reader: &mut Reader, tree: &YamlNode) {
    let has_api_version = tree.get("apiVersion").is_some();
    let has_kind = tree.get("kind").is_some();

    if has_api_version != has_kind {
        reader.reject(
            tree,
            "a tree needs both `apiVersion` and `kind`; with one it would be compared with nothing",
        );
    } else if !has_kind && let Some(key) = find_plain_key(tree) {
        reader.reject(
            key,
            "without `apiVersion` and `kind`, this field would be compared with nothing",
        );
    }

    if let Some(metadata) = tree.get("metadata")
        && let Some(namespace) = metadata.get("namespace")
        && namespace.text() == Some("*")
    {
        reader.reject(
            namespace,
            "a tree's namespace is a name, and `*` would find nothing",
        );
    }
}

/// Returns the first key of a tree that names a field, instead of holding an expression.
fn find_plain_key(tree: &YamlNode) -> Option<&YamlNode> {
    tree.entries()
        .iter()
        .map(|(key, _)| key)
        .find(|key| key.text().is_some_and(|text| !text.contains('(')))
}
