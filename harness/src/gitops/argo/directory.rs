//! An Application's source that is a folder of manifests.

use std::path::Path;

use glob::Pattern;
use walkdir::WalkDir;

use crate::gitops::objects::{Object, objects_in, refuse_other_keys, required};
use crate::gitops::positions::with_positions;
use crate::gitops::{Result, refuse};
use crate::k8s::argo;
use crate::util::files::is_yaml;
use crate::util::yaml::{self, Problem, Source, YamlNode};

const SKIP_MARK: &str = "+argocd:skip-file-rendering";
/// Argo CD ignores a file that it can't parse, unless it has all of these.
const MANIFEST_KEYS: [&str; 3] = ["apiVersion:", "kind:", "metadata:"];

/// Reads the objects in `folder`. `options` is the source's `directory`.
pub fn read(folder: &Path, options: Option<&YamlNode>) -> Result<Vec<Object>> {
    refuse_other_keys(
        options,
        "a source's `directory`",
        "recurse include exclude jsonnet",
    )?;
    let is_recursive = options.is_some_and(|own| own.is_true_at("recurse"));
    let include = read_patterns(options.and_then(|own| own.get("include")))?;
    let exclude = read_patterns(options.and_then(|own| own.get("exclude")))?;

    let entries = WalkDir::new(folder)
        .max_depth(if is_recursive { usize::MAX } else { 1 })
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git");
    let mut objects = Vec::new();
    for entry in entries {
        let path = entry
            .map_err(|error| Problem::new(error.to_string()))?
            .into_path();
        let relative = path.strip_prefix(folder).unwrap_or(&path);
        let matches = |patterns: &[Pattern]| {
            patterns
                .iter()
                .any(|pattern| pattern.matches_path(relative))
        };
        if !path.is_file() || matches(&exclude) || !(include.is_empty() || matches(&include)) {
            continue;
        }
        let is_jsonnet = path
            .extension()
            .is_some_and(|extension| extension == "jsonnet");
        if !is_jsonnet && !is_yaml(&path) {
            continue;
        }

        let source = Source::read(&path).map_err(Problem::new)?;
        if is_jsonnet {
            return Err(
                Problem::at(&yaml::Span::for_source(&source), "Jsonnet is not supported").into(),
            );
        }
        match yaml::documents(&source) {
            _ if source.text.contains(SKIP_MARK) => {}
            Ok(documents) => {
                documents.iter().try_for_each(refuse_half_a_manifest)?;
                for object in objects_in(documents) {
                    objects.push(with_name(object.node)?.into());
                }
            }
            Err(problem) if MANIFEST_KEYS.iter().all(|key| source.text.contains(key)) => {
                return Err(problem.into());
            }
            Err(_) => {}
        }
    }
    Ok(objects)
}

/// A document with neither `apiVersion` nor `kind` is no manifest, and Argo CD ignores it.
fn refuse_half_a_manifest(document: &YamlNode) -> Result<()> {
    if document.get("metadata").is_some()
        && document
            .get("kind")
            .or(document.get("apiVersion"))
            .is_some()
    {
        required(document, "apiVersion")?;
        required(document, "kind")?;
    }
    Ok(())
}

fn with_name(object: YamlNode) -> Result<YamlNode> {
    if object.at("metadata.generateName").is_none() {
        return Ok(object);
    }
    let mut json = object.to_json()?;
    argo::name_hook(&mut json);
    Ok(with_positions(json, &[&object], &object.span))
}

/// Reads a glob in which `*` crosses folders, and `{a,b}` is either.
fn read_patterns(field: Option<&YamlNode>) -> Result<Vec<Pattern>> {
    let Some((field, text)) = field.zip(
        field
            .and_then(YamlNode::text)
            .filter(|text| !text.is_empty()),
    ) else {
        return Ok(Vec::new());
    };
    let compile = |text: String| {
        Pattern::new(&text.replace("**", "*")).or_else(|error| {
            refuse(
                field,
                format!("`{text}` is not a valid glob: {}", error.msg),
            )
        })
    };
    expand_braces(text).into_iter().map(compile).collect()
}

fn expand_braces(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else {
        return vec![pattern.into()];
    };
    let Some((choices, after)) = rest.split_once('}') else {
        return vec![pattern.into()];
    };
    let endings = expand_braces(after);
    let with_endings = |choice: &str| -> Vec<String> {
        endings
            .iter()
            .map(|ending| format!("{before}{choice}{ending}"))
            .collect()
    };
    choices
        .split(',')
        .flat_map(with_endings)
        .take(1000)
        .collect()
}
