//! The scenarios that `try` and `diff` make up: one for each cluster, from the user's flags.
//!
//! The user has not seen these scenarios, so no message may point at a line in them.

mod clusters;
mod gpus;
mod install;
mod paths;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

pub use clusters::Clusters;
pub use install::Stack;

use super::arguments::StackOptions;
use super::session::Session;
use crate::cluster::backend::BackendConfig;
use crate::cluster::tools::packaged_versions;
use crate::load;
use crate::model::plan::{Action, Case};
use crate::report::ReportFolder;
use crate::report::terminal::Detail;
use crate::run::{Runner, Settings, jobs_for_stacks};
use crate::util::error::{CommandError, Context};
use crate::util::json::merge;
use crate::util::yaml::Problem;

/// What a generated scenario is called where a file's name would stand.
const SOURCE_NAME: &str = "the command line";

/// The user can't set these scenarios' `timeout`, so it grows with the fleet.
const TIMEOUT_PER_100_NODES: Duration = Duration::from_secs(60);

/// A generated case, and which of its steps install the user's stack.
pub struct Generated {
    pub case: Case,
    pub installs: Range<usize>,
}

/// Clears the report folder, and refuses a backend that has no clusters to give.
pub fn begin(command: &str, options: &StackOptions) -> Result<(), Problem> {
    ReportFolder::remove_stale_reports(&options.report_dir);
    if options.machine.target.backend.creates_clusters() {
        return Ok(());
    }
    Err(Problem::new(format!(
        "`{command}` makes its own clusters; use --backend local or kind"
    )))
}

pub fn new_session<'a>(options: &'a StackOptions, cases: &[Case], detail: Detail) -> Session<'a> {
    let target = &options.machine.target;
    let settings = Settings {
        backend_config: BackendConfig::new(target.backend, target.node_image.clone(), cases),
        tools: options.machine.tools(),
        jobs: jobs_for_stacks(target.backend, cases),
        ..Settings::default()
    };
    Session {
        runner: Runner::new(settings),
        report_dir: &options.report_dir,
        detail,
    }
}

/// Returns the case of each cluster.
pub fn generate(stack: &Stack, clusters: &Clusters) -> Result<Vec<Generated>, CommandError> {
    let mut generated = Vec::new();
    for (_, text) in scenario_texts(stack, clusters, None)? {
        let mut case = load::generated_case(SOURCE_NAME, &text, packaged_versions())
            .map_err(without_generated_locations)?;
        let start = usize::from(!stack.options.before.is_empty());
        let installs = start..start + stack.paths.len();
        name_locations(&mut case, stack, &installs);
        if stack.options.allow_exec {
            case.allow_exec();
        }
        let mut own = clusters.add_capture(Generated { case, installs });
        own.case.timeout += TIMEOUT_PER_100_NODES * (own.case.node_count() / 100) as u32;
        generated.push(own);
    }
    Ok(generated)
}

/// Writes one scenario for each cluster. It refuses to overwrite a file that has other content.
pub fn save(stack: &Stack, clusters: &Clusters, folder: &Path) -> Result<(), CommandError> {
    let action = format!("writing to {}", folder.display());
    fs::create_dir_all(folder).context(&action)?;
    for (name, yaml) in scenario_texts(stack, clusters, Some(folder))? {
        let path: PathBuf = folder.join(format!("{name}.yaml"));
        if fs::read_to_string(&path).is_ok_and(|existing| existing != yaml) {
            return Err(Problem::new(format!(
                "{} exists; remove it, or name another folder",
                path.display()
            ))
            .into());
        }
        fs::write(&path, yaml).context(&action)?;
    }
    Ok(())
}

/// Returns the name and the YAML of each scenario. Its paths start at `folder`, or are the user's own.
fn scenario_texts(
    stack: &Stack,
    clusters: &Clusters,
    folder: Option<&Path>,
) -> Result<Vec<(String, String)>, CommandError> {
    let options = stack.options;
    let mut steps = stack.steps(folder)?;
    steps.push(json!({"gpuOperator": {"optional": true, "namespace": stack.operator_namespace(), "version": options.operator_version}}));
    steps.push(json!({"expect": [{"noLikelyMistake": {}}, {"valuesConsumed": {}}]}));
    let steps: Vec<Value> = steps.iter().map(without_nulls).collect();

    let mut texts = Vec::new();
    for (name, cluster) in clusters.describe(folder)? {
        let scenario = json!({
            "apiVersion": load::API_VERSION,
            "kind": "Scenario",
            "name": name,
            "strict": options.strict,
            "assumeCrds": true,
            "cluster": cluster,
            "steps": steps,
        });
        let yaml = serde_saphyr::to_string(&scenario).context("writing a scenario")?;
        // The user's flags are plain text, so nothing in them may be taken for a variable.
        texts.push((name, yaml.replace("${{", "$${{")));
    }
    Ok(texts)
}

/// Makes each step point at the path that it installs, and each Helm value at its flag.
fn name_locations(case: &mut Case, stack: &Stack, installs: &Range<usize>) {
    let all_paths = stack.paths.join(" ");
    case.location.clone_from(&all_paths);
    for (index, step) in case.steps.iter_mut().enumerate() {
        step.location = match index.checked_sub(installs.start) {
            Some(position) => stack.paths.get(position).unwrap_or(&all_paths).clone(),
            None => "--before".into(),
        };
        let assignments = match &mut step.action {
            Action::Helm(plan) => {
                plan.options.operator_version.clone_from(&stack.version);
                &mut plan.set
            }
            Action::GitOps(plan) => &mut plan.set,
            Action::Expect { checks, .. } => {
                checks
                    .iter_mut()
                    .for_each(|check| check.location.clone_from(&all_paths));
                continue;
            }
            _ => continue,
        };
        for assignment in assignments {
            assignment.location = assignment.flag.into();
        }
    }
}

fn without_generated_locations(mut problems: Vec<Problem>) -> Vec<Problem> {
    for problem in &mut problems {
        problem.span.take_if(|span| span.source.name == SOURCE_NAME);
    }
    Problem::without_repeats(problems)
}

/// Removes the null fields of a step, which stand for flags that were not given.
fn without_nulls(step: &Value) -> Value {
    // A JSON merge patch drops null fields, at any depth.
    let mut merged = Value::Null;
    merge(&mut merged, step);
    merged
}
