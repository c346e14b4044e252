//! `landfall try`: writes a scenario for a typical cluster of each provider, and runs them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::arguments::Try;
use crate::cli::exit::CommandResult;
use crate::cli::session::Session;
use crate::cluster::backend::BackendConfig;
use crate::cluster::tools::packaged_versions;
use crate::load;
use crate::model::plan::{Action, Case};
use crate::report::ReportFolder;
use crate::report::shards::ShardId;
use crate::report::terminal::{Detail, print_stdout};
use crate::run::{Runner, Settings};
use crate::util::error::{CommandError, Context};
use crate::util::text::{printable, shell_quote, slug};
use crate::util::yaml::Problem;

pub async fn run(arguments: &Try) -> CommandResult {
    ReportFolder::remove_stale_reports(&arguments.report_dir);
    let machine = &arguments.machine;
    if !machine.target.backend.creates_clusters() {
        return Err(
            Problem::new("`try` makes its own clusters; use --backend local or kind").into(),
        );
    }
    let temporary = tempfile::tempdir().context("making a temporary folder")?;
    let cases = match generate_cases(arguments, temporary.path()) {
        Ok(cases) => with_flags_for_places(cases),
        Err(CommandError::BadInput(problems)) => {
            return Err(without_own_files(problems, temporary.path()).into());
        }
        Err(broken) => return Err(broken),
    };

    let settings = Settings {
        backend_config: BackendConfig::new(
            machine.target.backend,
            machine.target.node_image.clone(),
            &cases,
        ),
        tools: machine.tools(),
        jobs: 1,
        ..Settings::default()
    };
    let session = Session {
        runner: Runner::new(settings),
        report_dir: &arguments.report_dir,
        detail: Detail::Placements,
    };
    let exit = session.run_once(&cases, &ShardId::whole(&cases)).await?;
    if let Some(folder) = &arguments.save {
        let folder = shell_quote(&folder.to_string_lossy());
        print_stdout(printable(&format!(
            "Run the scenarios again with: landfall run {folder}"
        )));
    }
    Ok(exit)
}

/// Writes the scenarios to `folder` and loads them. Only valid ones are also written for `--save`.
fn generate_cases(arguments: &Try, folder: &Path) -> Result<Vec<Case>, CommandError> {
    let cases = load::cases(&load::Request {
        paths: write_scenarios(arguments, folder)?,
        kubernetes_versions: packaged_versions(),
        ..load::Request::default()
    })?;
    if let Some(folder) = &arguments.save {
        write_scenarios(arguments, folder)?;
    }
    Ok(cases)
}

/// Writes one scenario for each profile, and returns their paths. It overwrites no other content.
fn write_scenarios(arguments: &Try, folder: &Path) -> Result<Vec<PathBuf>, CommandError> {
    let writing = format!("writing to {}", folder.display());
    fs::create_dir_all(folder).context(&writing)?;
    let built_in: Vec<String> = load::PROFILES
        .iter()
        .map(|(name, _)| (*name).into())
        .collect();
    let profiles = if arguments.profile.is_empty() {
        &built_in
    } else {
        &arguments.profile
    };
    let scenarios: Vec<Value> = profiles
        .iter()
        .map(|profile| scenario(arguments, profile, folder))
        .collect::<Result<_, _>>()?;

    let mut files = Vec::new();
    for scenario in scenarios {
        let path = folder.join(format!(
            "{}.yaml",
            scenario["name"].as_str().unwrap_or_default()
        ));
        // The user's flags are plain text, so nothing in them may be taken for a variable.
        let text = serde_saphyr::to_string(&scenario)
            .context(&writing)?
            .replace("${{", "$${{");
        if fs::read_to_string(&path).is_ok_and(|earlier| earlier != text) {
            return Err(Problem::new(format!(
                "{} exists; remove it, or name another folder",
                path.display()
            ))
            .into());
        }
        fs::write(&path, text).context(&writing)?;
        files.push(path);
    }
    Ok(files)
}

fn with_flags_for_places(mut cases: Vec<Case>) -> Vec<Case> {
    for step in cases.iter_mut().flat_map(|case| &mut case.steps) {
        if let Action::Helm(plan) = &mut step.action {
            plan.set
                .iter_mut()
                .for_each(|own| own.location = own.flag.into());
        }
    }
    cases
}

/// The user has never seen the scenarios, so a problem in them is told once and without a place.
fn without_own_files(mut problems: Vec<Problem>, folder: &Path) -> Vec<Problem> {
    problems
        .iter_mut()
        .for_each(|problem| drop(problem.span.take_if(|span| span.source.folder == folder)));
    let mut seen = std::collections::HashSet::new();
    problems.retain(|problem| seen.insert(problem.one_line()));
    problems
}

fn scenario(arguments: &Try, profile: &str, folder: &Path) -> Result<Value, Vec<Problem>> {
    let nodes = Some(load::profile(profile)?.typical_nodes).filter(|nodes| !nodes.is_null());
    let nodes = nodes.unwrap_or(json!([{"name": "system"}, {"name": "gpu-pool", "gpus": 1}]));
    let is_a_file = profile != "plain" && load::PROFILES.iter().all(|(name, _)| *name != profile);
    let name = slug(
        &Path::new(profile)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy(),
    );
    let operator = json!({"optional": true, "namespace": arguments.namespace, "version": arguments.operator_version});
    let before: Vec<String> = arguments
        .before
        .iter()
        .map(|path| seen_from(folder, path))
        .collect();
    let before = (!before.is_empty())
        .then(|| json!({"apply": {"files": before, "namespace": namespace(arguments)}}));
    let steps = [
        installation(arguments, folder).map_err(|message| vec![Problem::new(message)])?,
        json!({"gpuOperator": operator}),
        json!({"expect": [{"noLikelyMistake": {}}, {"valuesConsumed": {}}]}),
    ];
    Ok(json!({
        "apiVersion": load::API_VERSION,
        "kind": "Scenario",
        "name": name,
        "cluster": {"profile": if is_a_file { seen_from(folder, Path::new(profile)) } else { profile.into() }, "nodes": nodes},
        "steps": before.into_iter().chain(steps).map(without_nulls).collect::<Value>(),
    }))
}

fn without_nulls(step: Value) -> Value {
    let mut tidy = Value::Null;
    crate::util::json::merge(&mut tidy, &step);
    tidy
}

/// Some charts refuse `default`.
fn namespace(arguments: &Try) -> Option<&str> {
    arguments
        .namespace
        .as_deref()
        .or(is_chart(arguments).then_some("gpu-operator"))
}

fn is_chart(Try { path, repo, .. }: &Try) -> bool {
    repo.is_some()
        || path.contains("://")
        || path.ends_with(".tgz")
        || Path::new(path).join("Chart.yaml").is_file()
}

fn installation(arguments: &Try, folder: &Path) -> Result<Value, String> {
    let (text, namespace) = (&arguments.path, namespace(arguments));
    let (path, is_remote) = (
        Path::new(text),
        text.contains("://") || arguments.repo.is_some(),
    );
    let own = if is_remote {
        text.clone()
    } else {
        seen_from(folder, path)
    };
    if is_chart(arguments) {
        let values: Vec<String> = arguments
            .values
            .iter()
            .map(|file| seen_from(folder, file))
            .collect();
        let Try {
            repo, version, set, ..
        } = arguments;
        Ok(
            json!({"helm": {"chart": own, "repo": repo, "version": version, "namespace": namespace, "values": values, "set": set}}),
        )
    } else if !path.exists() {
        Err(format!(
            "there is no chart, bundle, kustomization or manifest at {text}"
        ))
    } else if !arguments.values.is_empty()
        || !arguments.set.is_empty()
        || arguments.version.is_some()
    {
        Err(format!(
            "--values, --set and --version are for a chart, and {text} is not one"
        ))
    } else if load::is_bundle(path) {
        Ok(json!({"bundle": own}))
    } else {
        let field = if load::KUSTOMIZATIONS
            .iter()
            .any(|name| path.join(name).is_file() || path.ends_with(name))
        {
            "kustomize"
        } else {
            "files"
        };
        Ok(json!({"apply": {field: own, "namespace": namespace}}))
    }
}

/// A path as a file in `folder` names it: relative, if the two have more than the root in common.
fn seen_from(folder: &Path, path: &Path) -> String {
    let [folder, path] = [folder, path].map(|own| {
        own.canonicalize()
            .or_else(|_| std::path::absolute(own))
            .unwrap_or(own.into())
    });
    let shared = folder
        .ancestors()
        .enumerate()
        .find(|(_, above)| path.starts_with(above) && above.parent().is_some());
    let relative = shared.and_then(|(steps, above)| {
        Some(
            std::iter::repeat_n("..", steps)
                .collect::<PathBuf>()
                .join(path.strip_prefix(above).ok()?),
        )
    });
    Some(relative.unwrap_or(path).display().to_string())
        .filter(|text| !text.is_empty())
        .unwrap_or(".".into())
}
