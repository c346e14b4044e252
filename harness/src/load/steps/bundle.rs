//! Reads an NVIDIA AI Cluster Runtime (AICR) bundle as the steps that its scripts would take.
//!
//! The scripts are never run. A bundle has one of two layouts:
//!
//! - Numbered folders, `NNN-component/`. Each is a chart, or names one in its `upstream.env`.
//! - Plain folders, `component/`, whose charts and order are in the bundle's `recipe.yaml`.

use std::fs;
use std::path::{Path, PathBuf};

use super::helm::{read_values_file, resolve_chart, validate_release_name};
use crate::k8s::labels::validate_namespace;
use crate::load::manifests;
use crate::load::reader::Reader;
use crate::load::scenario::Folders;
use crate::model::plan::{
    Action, Chart, GitOpsPlan, HelmPlan, Manifests, Replacements, ValuesSource,
};
use crate::util::files::yaml_files;
use crate::util::yaml::{Problem, Source, YamlNode};

/// The top files of the bundles for helmfile, Argo CD, Argo CD through a chart, and Flux.
const DEPLOYER_FILES: [&str; 4] = [
    "helmfile.yaml",
    "app-of-apps.yaml",
    "Chart.yaml",
    "kustomization.yaml",
];

/// A folder called `NNN-component`. The order of the fields makes it sort in install order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NumberedFolder {
    number: u32,
    component: String,
    name: String,
}

impl NumberedFolder {
    fn parse(name: &str) -> Option<Self> {
        let (number, component) = name.split_once('-')?;
        Some(Self {
            number: number.parse().ok()?,
            component: component.to_owned(),
            name: name.to_owned(),
        })
    }
}

/// Reads the `bundle` step. A bundle in the scratch folder is not read until its step runs, and one
/// for a GitOps tool is left to [`crate::gitops`].
pub fn read(reader: &mut Reader, field: &YamlNode, folders: &Folders) -> Option<Action> {
    let folder = folders.home.join(reader.text(field)?);
    if folder.starts_with(folders.scratch) || find_deployer_file(&folder).is_some() {
        return Some(Action::GitOps(GitOpsPlan {
            root: Some(folder.clone()),
            path: folder,
            is_bundle: true,
            ..GitOpsPlan::default()
        }));
    }

    let actions = read_bundle(reader, &folder);
    reader.accept(field, actions).map(Action::Bundle)
}

/// Returns the file from which a GitOps tool would install the bundle, if it was made for one.
pub fn find_deployer_file(folder: &Path) -> Option<PathBuf> {
    let mut files = DEPLOYER_FILES.iter().map(|name| folder.join(name));
    files.find(|file| file.is_file() && (!file.ends_with("Chart.yaml") || has_applications(folder)))
}

fn has_applications(chart: &Path) -> bool {
    let templates = yaml_files(&chart.join("templates"), |_| false).unwrap_or_default();
    templates
        .iter()
        .any(|file| Source::read(file).is_ok_and(|own| own.text.contains("argoproj.io/")))
}

/// Reads a bundle that its scripts would install with Helm.
pub fn read_helm_bundle(folder: &Path) -> Result<Vec<Action>, Vec<Problem>> {
    let mut reader = Reader::default();
    let actions = match read_bundle(&mut reader, folder) {
        Ok(actions) => actions,
        Err(message) => {
            reader.report(Problem::new(message));
            Vec::new()
        }
    };
    reader.finish(actions)
}

/// Whether `folder` has a recipe, or a subfolder that is a chart or names one.
///
/// Numbered subfolders prove nothing, because a folder of plain manifests may have them too.
pub fn is_bundle(folder: &Path) -> bool {
    if folder.join("recipe.yaml").is_file() {
        return true;
    }
    let Ok(entries) = fs::read_dir(folder) else {
        return false;
    };
    entries.flatten().any(|entry| {
        let path = entry.path();
        path.join("Chart.yaml").is_file() || path.join("upstream.env").is_file()
    })
}

/// Returns the actions that install a bundle. Reading stops at the first bad component.
fn read_bundle(reader: &mut Reader, bundle: &Path) -> Result<Vec<Action>, String> {
    let numbered_folders = list_numbered_folders(bundle)?;
    let recipe = read_recipe(reader, bundle);

    let actions = if numbered_folders.is_empty() {
        read_plain_layout(reader, bundle, recipe.as_ref())?
    } else {
        read_numbered_layout(reader, bundle, &numbered_folders, recipe.as_ref())?
    };
    if actions.is_empty() {
        return Err(format!(
            "{} is not a bundle: it has neither NNN-component folders nor a recipe.yaml with \
             componentRefs",
            bundle.display()
        ));
    }
    Ok(actions)
}

/// Lists a bundle's numbered folders in install order.
fn list_numbered_folders(bundle: &Path) -> Result<Vec<NumberedFolder>, String> {
    let entries = fs::read_dir(bundle)
        .map_err(|error| format!("can't read the bundle {}: {error}", bundle.display()))?;

    let mut folders: Vec<NumberedFolder> = entries
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| NumberedFolder::parse(&entry.file_name().to_string_lossy()))
        .collect();
    folders.sort();
    Ok(folders)
}

/// Reads the last document of the bundle's `recipe.yaml`, if it has that file.
fn read_recipe(reader: &mut Reader, bundle: &Path) -> Option<YamlNode> {
    let path = bundle.join("recipe.yaml");
    if !path.exists() {
        return None;
    }
    reader.file(&path, None)?.pop()
}

/// Returns the items of a list in the recipe. There are none if the recipe or the list is missing.
fn recipe_list<'a>(recipe: Option<&'a YamlNode>, key: &str) -> &'a [YamlNode] {
    match recipe.and_then(|recipe| recipe.get(key)) {
        Some(list) => list.items(),
        None => &[],
    }
}

fn read_numbered_layout(
    reader: &mut Reader,
    bundle: &Path,
    folders: &[NumberedFolder],
    recipe: Option<&YamlNode>,
) -> Result<Vec<Action>, String> {
    let component_refs = recipe_list(recipe, "componentRefs");

    let mut actions = Vec::new();
    for folder in folders {
        let component = folder.component.as_str();
        let component_ref = component_refs
            .iter()
            .find(|component_ref| component_ref.get_text("name") == Some(component));

        let path = bundle.join(&folder.name);
        let action = read_numbered_component(reader, &path, component, component_ref)
            .map_err(|message| format!("{}: {message}", folder.name))?;
        actions.push(action);
    }
    Ok(actions)
}

/// Reads a folder that is a chart, or that names one in `upstream.env`.
fn read_numbered_component(
    reader: &mut Reader,
    folder: &Path,
    name: &str,
    component_ref: Option<&YamlNode>,
) -> Result<Action, String> {
    // These files are not YAML, so the reader does not record them as inputs by itself.
    let upstream_env = folder.join("upstream.env");
    let install_script = folder.join("install.sh");
    reader.files.insert(upstream_env.clone());
    reader.files.insert(install_script.clone());

    let folders = component_folders(folder);
    let chart = if folder.join("Chart.yaml").exists() {
        resolve_chart(".", None, None, &folders)?
    } else {
        read_upstream_chart(&upstream_env, &folders)?
    };

    let script_namespace = find_script_namespace(&install_script);
    let namespace = script_namespace
        .as_deref()
        .or_else(|| component_ref?.get_text("namespace"))
        .unwrap_or(name);
    read_release(reader, folder, chart, name, namespace)
}

/// Returns the chart that the variables in an `upstream.env` name.
fn read_upstream_chart(upstream_env: &Path, folders: &Folders) -> Result<Chart, String> {
    let words = read_shell_words(upstream_env)?;
    let name = find_variable(&words, "CHART").ok_or("upstream.env names no CHART")?;
    let repo = find_variable(&words, "REPO");
    let version = find_variable(&words, "VERSION");
    resolve_chart(&name, repo, version, folders)
}

/// Returns the value of the first `name=value` among `words`, unless that value is empty.
fn find_variable(words: &[String], name: &str) -> Option<String> {
    words
        .iter()
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        .filter(|value| !value.is_empty())
        .map(String::from)
}

/// Returns the namespace that a script passes to `helm upgrade` or `helm install`. A value that is
/// not a valid namespace, such as a shell variable, is skipped.
fn find_script_namespace(script: &Path) -> Option<String> {
    let words = read_shell_words(script).ok()?;

    // Splitting at `=` makes `--namespace=x` the same as `--namespace x`.
    let arguments: Vec<&str> = words
        .iter()
        .flat_map(|word| word.splitn(2, '='))
        .skip_while(|word| !matches!(*word, "upgrade" | "install"))
        .collect();
    for pair in arguments.windows(2) {
        if let ["--namespace" | "-n", namespace] = pair
            && validate_namespace(namespace).is_ok()
        {
            return Some(namespace.to_string());
        }
    }
    None
}

/// Splits a shell script into words, leaving out comments and lines that can't be split.
fn read_shell_words(path: &Path) -> Result<Vec<String>, String> {
    let source = Source::read(path)?;
    let words = source
        .text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| shlex::split(line.trim_end_matches('\\')).unwrap_or_default())
        .collect();
    Ok(words)
}

fn read_plain_layout(
    reader: &mut Reader,
    bundle: &Path,
    recipe: Option<&YamlNode>,
) -> Result<Vec<Action>, String> {
    let mut component_refs: Vec<&YamlNode> = recipe_list(recipe, "componentRefs")
        .iter()
        .filter(|component_ref| is_enabled(component_ref))
        .collect();

    // A component that `deploymentOrder` does not list goes last.
    let deployment_order = recipe_list(recipe, "deploymentOrder");
    component_refs.sort_by_key(|component_ref| {
        deployment_order
            .iter()
            .position(|name| name.text() == component_ref.get_text("name"))
            .unwrap_or(usize::MAX)
    });

    let mut actions = Vec::new();
    for component_ref in component_refs {
        let name = component_ref.get_text("name").unwrap_or_default();
        let component_actions =
            read_plain_component(reader, &bundle.join(name), name, component_ref)
                .map_err(|message| format!("{name}: {message}"))?;
        actions.extend(component_actions);
    }
    Ok(actions)
}

fn is_enabled(component_ref: &YamlNode) -> bool {
    let enabled = component_ref
        .get("overrides")
        .and_then(|overrides| overrides.get_text("enabled"));
    enabled != Some("false")
}

/// Reads a folder of values and manifests. The recipe names the component's chart, if it has one.
fn read_plain_component(
    reader: &mut Reader,
    folder: &Path,
    name: &str,
    component_ref: &YamlNode,
) -> Result<Vec<Action>, String> {
    let setting = |key: &str| component_ref.get_text(key).filter(|text| !text.is_empty());

    if setting("type").is_some_and(|kind| kind.eq_ignore_ascii_case("kustomize")) {
        return Err("a Kustomize component of a bundle is not supported".into());
    }
    if !folder.is_dir() {
        return Err("the recipe names this component, and the bundle has no folder for it".into());
    }
    let namespace = setting("namespace").unwrap_or(name);
    validate_namespace(namespace)?;

    let install = match setting("source") {
        Some(repo) => {
            let chart = resolve_chart(
                setting("chart").unwrap_or(name),
                Some(repo.into()),
                setting("version").map(String::from),
                &component_folders(folder),
            )?;
            Some(read_release(reader, folder, chart, name, namespace)?)
        }
        None => None,
    };
    let manifests = read_component_manifests(reader, folder, namespace);

    Ok(match (install, manifests) {
        // The chart's hooks may need the manifests, and the manifests may need the chart's CRDs,
        // so the manifests are applied both before and after it.
        (Some(install), Some(manifests)) => vec![
            Action::TryApply(manifests.clone()),
            install,
            Action::Apply(manifests),
        ],
        (Some(install), None) => vec![install],
        (None, Some(manifests)) => vec![Action::Apply(manifests)],
        (None, None) => Vec::new(),
    })
}

/// Reads a component's `manifests` folder, if it has one.
fn read_component_manifests(
    reader: &mut Reader,
    folder: &Path,
    namespace: &str,
) -> Option<Manifests> {
    if !folder.join("manifests").is_dir() {
        return None;
    }

    let mut no_replacements = Replacements::default();
    Some(Manifests {
        objects: manifests::read_files(reader, folder, "manifests", None, &mut no_replacements),
        namespace: Some(namespace.into()),
        ..Manifests::default()
    })
}

/// Returns the action that installs `chart` with the values files in a component's folder.
fn read_release(
    reader: &mut Reader,
    folder: &Path,
    chart: Chart,
    name: &str,
    namespace: &str,
) -> Result<Action, String> {
    validate_release_name(name)?;
    validate_namespace(namespace)?;

    let mut values = Vec::new();
    for file_name in ["values.yaml", "cluster-values.yaml"] {
        let path = folder.join(file_name);
        if path.exists()
            && let Some(layers) = read_values_file(reader, &path, None)
        {
            values.extend(layers.into_iter().map(ValuesSource::Read));
        }
    }

    Ok(Action::Helm(HelmPlan {
        chart: Some(chart),
        release: name.into(),
        namespace: namespace.into(),
        values,
        ..HelmPlan::default()
    }))
}

/// Returns the folders against which a component's paths are resolved.
///
/// A bundle is complete by the time it is read, so none of its paths may count as one that a step
/// has yet to write. The scratch folder is therefore a path that nothing is below.
fn component_folders(folder: &Path) -> Folders<'_> {
    Folders {
        home: folder,
        scratch: Path::new("/dev/null"),
    }
}
