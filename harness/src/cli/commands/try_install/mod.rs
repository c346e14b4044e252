//! `landfall try`: writes a scenario for a typical cluster of each provider, and runs them.
//!
//! The user has not seen the generated scenarios, so messages must not point at lines in them.

mod gpus;

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};
use std::{fs, iter};

use serde_json::{Value, json};

use crate::cli::arguments::Try;
use crate::cli::exit::CommandResult;
use crate::cli::session::Session;
use crate::cluster::backend::BackendConfig;
use crate::cluster::tools::packaged_versions;
use crate::load;
use crate::model::plan::{Action, Case, Profile, Vendor};
use crate::report::ReportFolder;
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, print_stdout};
use crate::run::{Runner, Settings};
use crate::util::error::{CommandError, Context};
use crate::util::json::merge;
use crate::util::text::{printable, shell_quote, slug};
use crate::util::yaml::Problem;

/// The namespace of a chart if `--namespace` is not given. Some charts refuse `default`.
const DEFAULT_CHART_NAMESPACE: &str = "gpu-operator";

pub async fn run(arguments: &Try) -> CommandResult {
    ReportFolder::remove_stale_reports(&arguments.report_dir);
    if !arguments.machine.target.backend.creates_clusters() {
        let message = "`try` makes its own clusters; use --backend local or kind";
        return Err(Problem::new(message).into());
    }

    let temporary = tempfile::tempdir().context("making a temporary folder")?;
    let vendor = gpus::choose_vendor(arguments);
    let mut cases = match generate_cases(arguments, vendor, temporary.path()) {
        Ok(cases) => cases,
        Err(CommandError::BadInput(problems)) => {
            return Err(without_generated_locations(problems, temporary.path()).into());
        }
        Err(error) => return Err(error),
    };
    use_flags_as_locations(&mut cases);
    if arguments.vendor.is_none() && vendor != Vendor::default() {
        let vendor = vendor.name();
        print_stdout(format!(
            "The input is for {vendor} GPUs, so the nodes have those; --vendor changes that.\n"
        ));
    }

    let session = new_session(arguments, &cases);
    let shard = ShardId::unsharded(&cases);
    let exit = session.run_once(&cases, &shard).await?;

    if let Some(folder) = &arguments.save {
        let folder = shell_quote(&folder.to_string_lossy());
        print_stdout(printable(&format!(
            "Run the scenarios again with: landfall run {folder}"
        )));
    }
    Ok(exit)
}

fn new_session<'a>(arguments: &'a Try, cases: &[Case]) -> Session<'a> {
    let target = &arguments.machine.target;
    let settings = Settings {
        backend_config: BackendConfig::new(target.backend, target.node_image.clone(), cases),
        tools: arguments.machine.tools(),
        jobs: 1,
        ..Settings::default()
    };
    Session {
        runner: Runner::new(settings),
        report_dir: &arguments.report_dir,
        detail: Detail::Placements,
    }
}

/// Writes the scenarios to `folder` and loads them. Only valid ones are also written for `--save`.
fn generate_cases(
    arguments: &Try,
    vendor: Vendor,
    folder: &Path,
) -> Result<Vec<Case>, CommandError> {
    let cases = load::cases(&load::Request {
        paths: write_scenarios(arguments, vendor, folder)?,
        kubernetes_versions: packaged_versions(),
        ..load::Request::default()
    })?;
    if let Some(save_folder) = &arguments.save {
        write_scenarios(arguments, vendor, save_folder)?;
    }
    Ok(cases)
}

/// Makes a finding about a Helm value point at its flag, such as `--set`, instead of at a line of a
/// generated scenario.
fn use_flags_as_locations(cases: &mut [Case]) {
    for step in cases.iter_mut().flat_map(|case| &mut case.steps) {
        if let Action::Helm(plan) = &mut step.action {
            for assignment in &mut plan.set {
                assignment.location = assignment.flag.into();
            }
        }
    }
}

/// Removes the locations that point into the generated scenarios in `folder`, and then the
/// duplicates, because each scenario repeats the same problem.
fn without_generated_locations(mut problems: Vec<Problem>, folder: &Path) -> Vec<Problem> {
    for problem in &mut problems {
        let span = problem.span.as_ref();
        if span.is_some_and(|span| span.source.folder == folder) {
            problem.span = None;
        }
    }
    let mut seen = HashSet::new();
    problems.retain(|problem| seen.insert(problem.one_line()));
    problems
}

/// Writes one scenario for each profile, and returns their paths. It refuses to overwrite a file
/// that has other content.
fn write_scenarios(
    arguments: &Try,
    vendor: Vendor,
    folder: &Path,
) -> Result<Vec<PathBuf>, CommandError> {
    let action = format!("writing to {}", folder.display());
    fs::create_dir_all(folder).context(&action)?;

    // All the scenarios are built first, so that a bad profile leaves no file behind.
    let mut scenarios = Vec::new();
    for profile in selected_profiles(arguments) {
        let path = folder.join(format!("{}.yaml", scenario_name(profile)));
        scenarios.push((path, build_scenario(arguments, profile, vendor, folder)?));
    }

    let mut paths = Vec::new();
    for (path, scenario) in scenarios {
        let yaml = serde_saphyr::to_string(&scenario).context(&action)?;
        // The user's flags are plain text, so nothing in them may be taken for a variable.
        let yaml = yaml.replace("${{", "$${{");
        if fs::read_to_string(&path).is_ok_and(|existing| existing != yaml) {
            let path = path.display();
            let message = format!("{path} exists; remove it, or name another folder");
            return Err(Problem::new(message).into());
        }
        fs::write(&path, yaml).context(&action)?;
        paths.push(path);
    }
    Ok(paths)
}

/// Returns the profiles that `--profile` names, or else all the built-in ones.
fn selected_profiles(arguments: &Try) -> Vec<&str> {
    if arguments.profile.is_empty() {
        load::PROFILES.iter().map(|(name, _)| *name).collect()
    } else {
        arguments.profile.iter().map(String::as_str).collect()
    }
}

/// Names a scenario after its profile, which is a built-in name or the path of a file.
fn scenario_name(profile: &str) -> String {
    let stem = Path::new(profile).file_stem().unwrap_or_default();
    slug(&stem.to_string_lossy())
}

/// Builds the scenario for one profile. The paths in it are relative to `folder`.
fn build_scenario(
    arguments: &Try,
    profile: &str,
    vendor: Vendor,
    folder: &Path,
) -> Result<Value, CommandError> {
    let cluster = typical_cluster(profile, vendor, folder)?;

    let mut steps = Vec::new();
    if !arguments.before.is_empty() {
        steps.push(json!({
            "apply": {
                "files": relative_paths(folder, &arguments.before),
                "namespace": install_namespace(arguments),
            },
        }));
    }
    steps.push(install_step(arguments, folder)?);
    steps.push(json!({
        "gpuOperator": {
            "optional": true,
            "namespace": arguments.namespace,
            "version": arguments.operator_version,
        },
    }));
    steps.push(json!({
        "expect": [
            {"noLikelyMistake": {}},
            {"valuesConsumed": {}},
        ],
    }));
    let steps: Vec<Value> = steps.iter().map(without_nulls).collect();

    Ok(json!({
        "apiVersion": load::API_VERSION,
        "kind": "Scenario",
        "name": scenario_name(profile),
        "strict": arguments.strict,
        "assumeCrds": true,
        "cluster": cluster,
        "steps": steps,
    }))
}

/// Builds a scenario's `cluster` from the profile's typical nodes. If the profile has none, the
/// cluster gets one system node and one GPU node.
fn typical_cluster(profile: &str, vendor: Vendor, folder: &Path) -> Result<Value, Vec<Problem>> {
    let Profile {
        typical_nodes: mut nodes,
        product,
        ..
    } = load::profile(profile)?;
    if nodes.is_null() {
        nodes = json!([
            {"name": "system"},
            {"name": "gpu-pool", "gpus": 1},
        ]);
    }

    for group in nodes.as_array_mut().into_iter().flatten() {
        if group.get("gpus").is_some() {
            gpus::equip(group, vendor, product.as_deref());
        }
    }

    let is_built_in = profile == "plain" || load::PROFILES.iter().any(|(name, _)| *name == profile);
    let name_or_path = if is_built_in {
        profile.to_owned()
    } else {
        relative_path(folder, Path::new(profile))
    };
    Ok(json!({
        "profile": name_or_path,
        "nodes": nodes,
    }))
}

/// Builds the step that installs the user's chart, bundle, kustomization or manifests.
fn install_step(arguments: &Try, folder: &Path) -> Result<Value, Problem> {
    if is_chart(arguments) {
        ensure_subcharts_are_there(arguments)?;
        return Ok(helm_step(arguments, folder));
    }

    let path = Path::new(&arguments.path);
    if !path.exists() {
        return Err(Problem::new(format!(
            "there is no chart, bundle, kustomization or manifest at {}",
            arguments.path
        )));
    }
    if !arguments.values.is_empty() || !arguments.set.is_empty() || arguments.version.is_some() {
        return Err(Problem::new(format!(
            "--values, --set and --version are for a chart, and {} is not one",
            arguments.path
        )));
    }

    let source = relative_path(folder, path);
    if load::is_bundle(path) {
        return Ok(json!({"bundle": source}));
    }
    let field = if is_kustomization(path) {
        "kustomize"
    } else {
        "files"
    };
    Ok(json!({
        "apply": {
            field: source,
            "namespace": install_namespace(arguments),
        },
    }))
}

/// A chart from Git often lacks its subcharts. Building them would change the user's folder.
fn ensure_subcharts_are_there(arguments: &Try) -> Result<(), Problem> {
    let missing = load::find_missing_subcharts(Path::new(&arguments.path));
    if missing.is_empty() || is_remote_chart(arguments) {
        return Ok(());
    }
    Err(Problem::new(format!(
        "the chart depends on {}, which its charts folder lacks; run: helm dependency build {}",
        missing.join(" and "),
        shell_quote(&arguments.path)
    )))
}

fn helm_step(arguments: &Try, folder: &Path) -> Value {
    let chart = if is_remote_chart(arguments) {
        arguments.path.clone()
    } else {
        relative_path(folder, Path::new(&arguments.path))
    };
    json!({
        "helm": {
            "chart": chart,
            "repo": arguments.repo,
            "version": arguments.version,
            "namespace": install_namespace(arguments),
            "values": relative_paths(folder, &arguments.values),
            "set": arguments.set,
        },
    })
}

/// Returns the namespace to install into. `None` leaves it to the manifests.
fn install_namespace(arguments: &Try) -> Option<&str> {
    match &arguments.namespace {
        Some(namespace) => Some(namespace.as_str()),
        None if is_chart(arguments) => Some(DEFAULT_CHART_NAMESPACE),
        None => None,
    }
}

fn is_chart(arguments: &Try) -> bool {
    is_remote_chart(arguments)
        || arguments.path.ends_with(".tgz")
        || Path::new(&arguments.path).join("Chart.yaml").is_file()
}

fn is_remote_chart(arguments: &Try) -> bool {
    arguments.repo.is_some() || arguments.path.contains("://")
}

/// Whether `path` is a kustomization file, or a folder that has one.
fn is_kustomization(path: &Path) -> bool {
    load::KUSTOMIZATIONS
        .iter()
        .any(|name| path.join(name).is_file() || path.ends_with(name))
}

/// Removes the null fields of a step, which stand for flags that were not given.
fn without_nulls(step: &Value) -> Value {
    // A JSON merge patch drops null fields, at any depth.
    let mut merged = Value::Null;
    merge(&mut merged, step);
    merged
}

fn relative_paths(folder: &Path, paths: &[PathBuf]) -> Vec<String> {
    paths
        .iter()
        .map(|path| relative_path(folder, path))
        .collect()
}

/// Returns `path` as a scenario in `folder` should name it. The result is absolute if the two have
/// only the root in common.
fn relative_path(folder: &Path, path: &Path) -> String {
    let folder = absolute_path(folder);
    let path = absolute_path(path);
    let path = path_via_common_ancestor(&folder, &path).unwrap_or(path);
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path.display().to_string()
    }
}

/// Returns the way from `folder` to `path` through their nearest common ancestor, unless that is
/// the root.
fn path_via_common_ancestor(folder: &Path, path: &Path) -> Option<PathBuf> {
    for (levels_up, ancestor) in folder.ancestors().enumerate() {
        if ancestor.parent().is_some()
            && let Ok(way_down) = path.strip_prefix(ancestor)
        {
            let way_up: PathBuf = iter::repeat_n("..", levels_up).collect();
            return Some(way_up.join(way_down));
        }
    }
    None
}

/// Makes `path` absolute, and resolves its symbolic links if it exists.
fn absolute_path(path: &Path) -> PathBuf {
    path.canonicalize()
        .or_else(|_| path::absolute(path))
        .unwrap_or_else(|_| path.into())
}
