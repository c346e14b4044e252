//! Reads small repositories with the real Helm, kustomize and helmfile, and no cluster.

mod argo;
mod flux;
mod helmfile;
mod kustomize;

use std::fs;
use std::os::unix::fs::symlink;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

use super::{Files, resolve};
use crate::cluster::tools::ToolSource;
use crate::k8s::manifest::Manifest;
use crate::model::plan::{
    Action, DEFAULT_KUBERNETES, GitOpsPlan, HelmPlan, Installation, SyncSource, Values,
    ValuesSource,
};
use crate::util::error::CommandError;
use crate::util::text::joined;
use crate::util::yaml::Problem;

/// A repository that starts with a chart in `chart`, which has no templates.
struct Repository {
    folder: TempDir,
    plan: GitOpsPlan,
    is_strict: bool,
    tools: ToolSource,
}

impl Repository {
    fn new() -> Self {
        let repository = Self {
            folder: tempfile::tempdir().unwrap(),
            plan: GitOpsPlan::default(),
            is_strict: false,
            tools: ToolSource::from_env(),
        };
        repository.write(".git", "");
        repository.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: plugin, version: 1.0.0}",
        );
        repository
    }

    fn write(&self, name: &str, content: impl ToString) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// Writes objects as the documents of one file, each on a line of its own.
    fn write_objects(&self, name: &str, objects: &[Value]) {
        self.write(name, joined(objects, "\n---\n"));
    }

    /// Returns the archive of the chart in a folder.
    fn pack(&self, chart: &str) -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive
            .append_dir_all(chart, self.folder.path().join(chart))
            .unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// Keeps the charts that are pulled out of the user's cache, and still takes the tools from there.
    fn use_empty_chart_cache(&mut self) {
        let programs = ["helm", "kustomize"];
        let tools = block_on(self.tools.provide(&programs, DEFAULT_KUBERNETES, &|_| {})).unwrap();
        let cache = self.folder.path().join("cache");
        fs::create_dir(&cache).unwrap();
        for program in programs {
            symlink(tools.path(program), cache.join(program)).unwrap();
        }
        self.tools.bin_dir = Some(cache.clone());
        self.tools.cache_dir = Some(cache);
    }

    fn try_read(&self, path: &str) -> Result<Installation, CommandError> {
        let plan = GitOpsPlan {
            path: self.folder.path().join(path),
            ..self.plan.clone()
        };
        block_on(async {
            resolve(
                &plan,
                self.is_strict,
                &self.tools,
                &mut Files::new()?,
                &|_| {},
            )
            .await
        })
    }

    #[track_caller]
    fn read(&self, path: &str) -> Installation {
        self.try_read(path)
            .unwrap_or_else(|error| panic!("{}", describe(&error)))
    }

    /// Asserts that `path` is bad input, with each phrase in the messages. Returns those as a user sees them.
    #[track_caller]
    fn assert_refused(&self, path: &str, phrases: &[&str]) -> String {
        let Err(CommandError::BadInput(problems)) = self.try_read(path) else {
            panic!("{path} is not bad input");
        };
        let text = joined(problems.iter().map(Problem::one_line), "\n");
        for phrase in phrases {
            assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
        }
        joined(problems.iter().map(|problem| problem.render(false)), "\n")
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(future)
}

fn describe(error: &CommandError) -> String {
    match error {
        CommandError::BadInput(problems) => joined(problems.iter().map(Problem::one_line), "\n"),
        CommandError::Broken(error) => error.message.clone(),
    }
}

fn actions(installation: &Installation) -> impl Iterator<Item = &Action> {
    installation.parts.iter().flat_map(|part| &part.actions)
}

fn sync_sources(action: &Action) -> &[SyncSource] {
    match action {
        Action::Sync(plan) => &plan.sources,
        _ => &[],
    }
}

/// Returns every chart in the order of its install, whether or not it gets a release.
fn charts(installation: &Installation) -> Vec<&HelmPlan> {
    let mut plans = Vec::new();
    for action in actions(installation) {
        if let Action::Helm(plan) = action {
            plans.push(plan);
        }
        for source in sync_sources(action) {
            if let SyncSource::Chart(plan) | SyncSource::Inflated(plan) = source {
                plans.push(plan);
            }
        }
    }
    plans
}

fn releases(installation: &Installation) -> Vec<String> {
    charts(installation).iter().map(|plan| plan.id()).collect()
}

/// Returns the merged values of the only chart.
#[track_caller]
fn values(installation: &Installation) -> Values {
    let [plan] = charts(installation)[..] else {
        panic!("the charts are {:?}", releases(installation));
    };
    let mut merged = Values::empty();
    for layer in &plan.values {
        if let ValuesSource::Read(layer) = layer {
            merged.merge(layer);
        }
    }
    merged
}

fn objects(installation: &Installation) -> Vec<&Manifest> {
    let mut objects = Vec::new();
    for source in actions(installation).flat_map(sync_sources) {
        if let SyncSource::Objects(own) = source {
            objects.extend(own.iter().map(AsRef::as_ref));
        }
    }
    objects
}

/// Names each object as `namespace/name`.
fn object_names(installation: &Installation) -> Vec<String> {
    let name = |object: &Manifest| {
        format!(
            "{}/{}",
            object.namespace().unwrap_or_default(),
            object.name()
        )
    };
    objects(installation).into_iter().map(name).collect()
}

#[track_caller]
fn assert_assumes(installation: &Installation, phrase: &str) {
    let assumptions = &installation.assumptions;
    assert!(
        assumptions.iter().any(|own| own.contains(phrase)),
        "no `{phrase}` in {assumptions:#?}"
    );
}

fn config_map(name: &str, data: Value) -> Value {
    serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}
