//! Recognises Chainsaw's files and documents, and checks the fields that every document has.

use std::path::Path;

use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::util::yaml::{Problem, YamlNode};

/// What the `apiVersion` of every Chainsaw document starts with.
pub const API_GROUP_PREFIX: &str = "chainsaw.kyverno.io/";

const DEFAULT_TEST_FILE: &str = "chainsaw-test";

const DOCUMENT: KnownKeys = KnownKeys {
    name: "this document",
    keys: &["apiVersion", "kind", "metadata", "spec"],
};

/// Returns whether a document is a Chainsaw Test, of any version.
pub fn is_test(document: &YamlNode) -> bool {
    has_kind(document, "Test")
}

/// Returns whether Chainsaw would look for Tests in this file.
///
/// `name` replaces the default, `chainsaw-test`. It may include the file's extension.
pub fn is_test_file(file: &Path, name: Option<&str>) -> bool {
    let name = name.unwrap_or(DEFAULT_TEST_FILE);
    file.file_stem().is_some_and(|stem| stem == name)
        || file.file_name().is_some_and(|file_name| file_name == name)
}

/// Rejects a document that is in a file of Tests but is not a Test, and so is likely misspelt.
pub fn reject_non_test(reader: &mut Reader, document: &YamlNode) {
    reader.reject(
        document,
        format!(
            "a file of Chainsaw Tests holds only `apiVersion: {API_GROUP_PREFIX}v1alpha1` and \
             `kind: Test`"
        ),
    );
}

/// Checks a document's top-level keys and its version, and rejects duplicate keys anywhere in it.
pub fn check_header(reader: &mut Reader, document: &YamlNode) {
    reader.reject_duplicate_keys(document);
    reader.map(document, &DOCUMENT);

    let Some(api_version) = document.get("apiVersion") else {
        return;
    };
    let version = api_version
        .text()
        .unwrap_or_default()
        .trim_start_matches(API_GROUP_PREFIX);
    let supported: &[&str] = if document.get_text("kind") == Some("Configuration") {
        &["v1alpha1", "v1alpha2"]
    } else {
        &["v1alpha1"]
    };
    if !supported.contains(&version) {
        let versions = supported.join(" and ");
        reader.reject(
            api_version,
            format!("this version is not supported, only {versions}"),
        );
    }
}

/// Reads a file that must hold exactly one Chainsaw document, of the given kind.
///
/// `mention` is where the user named the file.
pub fn read_single(
    reader: &mut Reader,
    path: &Path,
    kind: &str,
    mention: Option<&YamlNode>,
) -> Option<YamlNode> {
    let mut documents = reader.file(path, mention)?;
    if documents.len() != 1 || !has_kind(&documents[0], kind) {
        reader.report(Problem {
            message: format!("{} must hold one Chainsaw {kind}", path.display()),
            span: mention.map(|node| node.span.clone()),
        });
        return None;
    }

    let document = documents.remove(0);
    check_header(reader, &document);
    Some(document)
}

/// Returns the items of a field that holds one item or a list. A missing field has none.
pub fn field_items<'a>(map: &'a YamlNode, key: &str) -> &'a [YamlNode] {
    map.get(key).map(YamlNode::items).unwrap_or_default()
}

/// Returns whether a document is in Chainsaw's API group and has this kind.
fn has_kind(document: &YamlNode, kind: &str) -> bool {
    document.get_text("kind") == Some(kind)
        && document
            .get_text("apiVersion")
            .is_some_and(|api_version| api_version.starts_with(API_GROUP_PREFIX))
}
