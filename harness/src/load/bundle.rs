//! Reads an AICR bundle as the steps that its own scripts would take. None of those scripts is run.

use std::path::Path;

use super::helm::{chart, validate_release, values_file};
use super::manifests::in_files;
use super::reader::Reader;
use super::scenario::Folders;
use crate::k8s::labels::validate_namespace;
use crate::model::plan::{Action, Chart, HelmPlan, Manifests, ValuesSource};
use crate::util::yaml::{Problem, Source, YamlNode};

pub fn read(reader: &mut Reader, node: &YamlNode, folders: &Folders) -> Option<Action> {
    let folder = folders.home.join(reader.text(node)?);
    if folder.starts_with(folders.scratch) {
        return Some(Action::GeneratedBundle(folder));
    }
    let actions = components(reader, &folder);
    reader.accept(node, actions).map(Action::Bundle)
}

/// Reads a bundle that an earlier step has written.
pub fn read_generated_bundle(folder: &Path) -> Result<Vec<Action>, Vec<Problem>> {
    let mut reader = Reader::default();
    let actions = components(&mut reader, folder)
        .map_err(|message| reader.report(Problem::new(message)))
        .unwrap_or_default();
    reader.finish(actions)
}

/// A folder of manifests may have numbered folders too, but none of those holds a chart or names one.
pub fn is_bundle(folder: &Path) -> bool {
    let mut parts = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    folder.join("recipe.yaml").is_file()
        || parts.any(|part| {
            ["Chart.yaml", "upstream.env"]
                .iter()
                .any(|name| part.join(name).is_file())
        })
}

fn components(reader: &mut Reader, folder: &Path) -> Result<Vec<Action>, String> {
    let entries = std::fs::read_dir(folder)
        .map_err(|error| format!("can't read the bundle {}: {error}", folder.display()))?;
    let names = entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut numbered: Vec<(u32, String, String)> = names
        .filter_map(|name| {
            name.split_once('-').and_then(|(number, rest)| {
                Some((number.parse().ok()?, rest.to_owned(), name.clone()))
            })
        })
        .collect();
    numbered.sort();
    let recipe = Some(folder.join("recipe.yaml"))
        .filter(|path| path.exists())
        .and_then(|path| reader.file(&path, None)?.pop());
    let references = recipe
        .as_ref()
        .and_then(|recipe| recipe.get("componentRefs"))
        .map_or(&[][..], YamlNode::items);
    let mut actions = vec![];
    for (_, component, name) in &numbered {
        let reference = references
            .iter()
            .find(|reference| reference.get_text("name") == Some(component));
        actions.push(
            numbered_component(reader, &folder.join(name), component, reference)
                .map_err(|message| format!("{name}: {message}"))?,
        );
    }
    if numbered.is_empty() {
        let order = recipe
            .as_ref()
            .and_then(|recipe| recipe.get("deploymentOrder"))
            .map_or(&[][..], YamlNode::items);
        let mut references: Vec<&YamlNode> = references
            .iter()
            .filter(|reference| is_enabled(reference))
            .collect();
        references.sort_by_key(|reference| {
            order
                .iter()
                .position(|name| name.text() == reference.get_text("name"))
                .unwrap_or(usize::MAX)
        });
        for reference in references {
            let name = reference.get_text("name").unwrap_or_default();
            actions.extend(
                named_component(reader, &folder.join(name), name, reference)
                    .map_err(|message| format!("{name}: {message}"))?,
            );
        }
    }
    let empty = format!(
        "{} is not a bundle: it has neither NNN-component folders nor a recipe.yaml with componentRefs",
        folder.display()
    );
    Some(actions)
        .filter(|actions| !actions.is_empty())
        .ok_or(empty)
}

fn is_enabled(reference: &YamlNode) -> bool {
    reference
        .get("overrides")
        .and_then(|overrides| overrides.get_text("enabled"))
        != Some("false")
}

/// A folder that is a chart, or that names one in `upstream.env`.
fn numbered_component(
    reader: &mut Reader,
    folder: &Path,
    name: &str,
    reference: Option<&YamlNode>,
) -> Result<Action, String> {
    reader
        .files
        .extend(["upstream.env", "install.sh"].map(|file| folder.join(file)));
    let words = |file: &str| -> Result<Vec<String>, String> {
        let source = Source::read(&folder.join(file))?;
        let code = source
            .text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        Ok(code
            .flat_map(|line| shlex::split(line.trim_end_matches('\\')).unwrap_or_default())
            .collect())
    };
    let chart = if folder.join("Chart.yaml").exists() {
        chart(".", None, None, &within(folder))?
    } else {
        let settings = words("upstream.env")?;
        let setting = |key: &str| {
            settings
                .iter()
                .find_map(|word| word.strip_prefix(key))
                .filter(|value| !value.is_empty())
                .map(String::from)
        };
        chart(
            &setting("CHART=").ok_or("upstream.env names no CHART")?,
            setting("REPO="),
            setting("VERSION="),
            &within(folder),
        )?
    };
    let script = words("install.sh").unwrap_or_default();
    let script = script
        .iter()
        .flat_map(|word| word.splitn(2, '='))
        .skip_while(|word| !["upgrade", "install"].contains(word));
    let script: Vec<&str> = script.collect();
    let named = script
        .windows(2)
        .find(|pair| {
            ["--namespace", "-n"].contains(&pair[0]) && validate_namespace(pair[1]).is_ok()
        })
        .map(|pair| pair[1]);
    let namespace = named
        .or(reference.and_then(|reference| reference.get_text("namespace")))
        .unwrap_or(name);
    release(reader, folder, chart, name, namespace)
}

/// A folder of values and manifests, whose chart the recipe names.
fn named_component(
    reader: &mut Reader,
    folder: &Path,
    name: &str,
    reference: &YamlNode,
) -> Result<Vec<Action>, String> {
    if reference
        .get_text("type")
        .is_some_and(|kind| kind.eq_ignore_ascii_case("kustomize"))
    {
        return Err("a Kustomize component of a bundle is not supported".into());
    } else if !folder.is_dir() {
        return Err("the recipe names this component, and the bundle has no folder for it".into());
    }
    let text = |key: &str| reference.get_text(key).filter(|text| !text.is_empty());
    let namespace = text("namespace").unwrap_or(name);
    validate_namespace(namespace)?;
    let install = text("source").map(|source| {
        let chart = chart(
            text("chart").unwrap_or(name),
            Some(source.into()),
            text("version").map(String::from),
            &within(folder),
        )?;
        release(reader, folder, chart, name, namespace)
    });
    let install = install.transpose()?;
    let manifests = folder
        .join("manifests")
        .is_dir()
        .then(|| in_files(reader, folder, "manifests", None, &mut Default::default()));
    let manifests = manifests.map(|objects| Manifests {
        objects,
        namespace: Some(namespace.into()),
        ..Manifests::default()
    });
    // The chart's hooks may need the manifests, and the manifests the chart's kinds, so they go in twice.
    let early = manifests
        .clone()
        .filter(|_| install.is_some())
        .map(Action::TryApply);
    Ok([early, install, manifests.map(Action::Apply)]
        .into_iter()
        .flatten()
        .collect())
}

fn release(
    reader: &mut Reader,
    folder: &Path,
    chart: Chart,
    name: &str,
    namespace: &str,
) -> Result<Action, String> {
    validate_release(name).and(validate_namespace(namespace))?;
    let files = ["values.yaml", "cluster-values.yaml"].map(|file| folder.join(file));
    let values = files
        .iter()
        .filter(|file| file.exists())
        .filter_map(|file| values_file(reader, file, None))
        .flatten()
        .map(ValuesSource::Read);
    Ok(Action::Helm(HelmPlan {
        chart: Some(chart),
        release: name.into(),
        namespace: namespace.into(),
        values: values.collect(),
        set: vec![],
    }))
}

/// All of a bundle is there when it is read, so no path in it is in the scratch folder of the future.
fn within(folder: &Path) -> Folders<'_> {
    Folders {
        home: folder,
        scratch: Path::new("/dev/null"),
    }
}
