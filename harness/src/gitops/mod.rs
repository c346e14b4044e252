//! Works out what Argo CD, Flux, kustomize or helmfile would install from a repository.
//!
//! It runs the real kustomize, Helm and helmfile, needs no cluster, and never writes to the
//! repository. There are three stages:
//!
//! 1. [`entry`] reads what is at the path, and each Application or Kustomization in it is expanded
//!    in turn. That gives a tree of [`Unit`]s.
//! 2. [`selection`] applies `only`. A unit's problems count only if it is selected.
//! 3. [`installation`] turns the selected units into the parts that the runner installs.

mod argo;
mod charts;
mod entry;
mod flux;
mod helmfile;
mod installation;
mod kustomize;
mod link_tree;
mod objects;
mod overlap;
mod positions;
mod programs;
mod recognition;
mod selection;
#[cfg(test)]
mod tests;
mod unit;

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, mem};

pub use objects::is_unit;
pub use recognition::{find_root, is_gitops, is_helmfile};

use crate::cluster::tools::{Progress, ToolSource};
use crate::model::plan::{Action, Case, GitOpsPlan, Installation};
use crate::model::redact::Secrets;
use crate::util::error::{CommandError, Context, Error};
use crate::util::files::yaml_files;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use crate::util::text::matches_glob;
use crate::util::yaml::{Problem, Source, YamlNode, display_name};
use link_tree::LinkTree;
use objects::{Role, is_kind, objects_in, read_documents};
use programs::Programs;
use unit::Unit;

/// The limit on Applications, Kustomizations and releases, which a template could make without end.
const MAX_UNITS: usize = 2000;

/// The revisions that a pull request is usually merged into.
const DEFAULT_REVISIONS: [&str; 3] = ["HEAD", "main", "master"];

type Result<T> = std::result::Result<T, CommandError>;

/// Holds the charts that an [`Installation`] refers to, so it has to outlive the run.
pub struct Files(Workspace);

impl Files {
    pub fn new() -> std::result::Result<Self, Error> {
        Workspace::create(unique_temp_path("scratch")).map(Self)
    }
}

/// Reads the repositories of all `gitops` steps, so that bad input is refused before a cluster
/// starts. A tool that breaks takes the verdict only from its own cases.
pub async fn resolve_cases(
    cases: &mut [Case],
    tools: &ToolSource,
    on_progress: &dyn Fn(Progress),
) -> Result<Option<Files>> {
    let mut files = None;
    let mut problems: Vec<Problem> = Vec::new();
    let mut known: Vec<(String, std::result::Result<Arc<Installation>, Error>)> = Vec::new();
    for case in cases {
        for step in &mut case.steps {
            let Action::GitOps(plan) = &mut step.action else {
                continue;
            };
            if plan.is_generated(&case.scratch) {
                continue;
            }
            let key = format!("{plan:?} {}", case.is_strict);
            if let Some((_, resolved)) = known.iter().find(|(own, _)| *own == key) {
                plan.resolved = Some(resolved.clone());
                continue;
            }

            let files = match &mut files {
                Some(files) => files,
                none => none.insert(Files::new()?),
            };
            let resolved = match resolve(plan, case.is_strict, tools, files, on_progress).await {
                Ok(installation) => Ok(Arc::new(installation)),
                Err(CommandError::Broken(error)) => Err(error),
                Err(CommandError::BadInput(more)) => {
                    problems.extend(more);
                    Err(Error::new("the repository is bad input"))
                }
            };
            known.push((key, resolved.clone()));
            plan.resolved = Some(resolved);
        }
    }
    if problems.is_empty() {
        Ok(files)
    } else {
        Err(Problem::without_repeats(problems).into())
    }
}

/// Reads one repository. Under `is_strict`, nothing is looked for outside the plan's path.
pub async fn resolve(
    plan: &GitOpsPlan,
    is_strict: bool,
    tools: &ToolSource,
    files: &mut Files,
    on_progress: &dyn Fn(Progress),
) -> Result<Installation> {
    let mut programs = Programs::new(tools, &mut files.0, on_progress);
    let mut resolver = Resolver {
        plan,
        is_strict,
        root: find_root(plan),
        links: LinkTree::new(programs.new_folder()?),
        programs,
        units: Vec::new(),
        pending: VecDeque::new(),
        assumptions: Vec::new(),
        secrets: plan.vars.values().cloned().collect(),
        local_charts: RefCell::default(),
        has_pulled: false,
    };
    let read = async {
        resolver.read_entry().await?;
        resolver.expand_pending().await?;
        resolver.drop_entry_objects_of_units();
        resolver.build_installation().await
    };
    let outcome = read.await;
    outcome.map_err(|error| without_secrets(error, &resolver.secrets))
}

/// A tool's message may quote its input, and a problem is shown with its line.
fn without_secrets(mut error: CommandError, values: &[String]) -> CommandError {
    let mut secrets = Secrets::default();
    secrets.add(values.iter().cloned());
    let redactor = secrets.redactor();
    match &mut error {
        CommandError::Broken(error) => error.message = redactor.redact_text(&error.message),
        CommandError::BadInput(problems) => {
            for problem in problems {
                problem.message = redactor.redact_text(&problem.message);
                let is_secret = |line: &str| line.trim_end() == "kind: Secret";
                if problem
                    .span
                    .as_ref()
                    .is_some_and(|span| span.source.text.lines().any(is_secret))
                {
                    *problem = Problem::new(problem.one_line());
                }
            }
        }
    }
    error
}

/// The state of reading one repository.
struct Resolver<'a> {
    plan: &'a GitOpsPlan,
    is_strict: bool,
    /// The repository, as the user would name it.
    root: PathBuf,
    programs: Programs<'a>,
    links: LinkTree,
    /// The first is the entry.
    units: Vec<Unit>,
    /// The units that have yet to be expanded.
    pending: VecDeque<usize>,
    /// What has been assumed about the unit that is being read.
    assumptions: Vec<String>,
    secrets: Vec<String>,
    /// The names of the charts that a local copy has stood in for.
    local_charts: RefCell<BTreeSet<String>>,
    /// Whether any chart has come from a repository or a registry.
    has_pulled: bool,
}

impl Resolver<'_> {
    async fn expand_pending(&mut self) -> Result<()> {
        while let Some(index) = self.take_pending() {
            if self.units.len() > MAX_UNITS {
                return Err(Problem::new(format!(
                    "the repository has more than {MAX_UNITS} Applications, Kustomizations and releases; name a narrower path"
                ))
                .into());
            }
            if let Some(parent) = self.find_excluding_parent(index) {
                let [own, parent] = [index, parent].map(|unit| &self.units[unit].name);
                let assumption = format!(
                    "{own} is not installed, since {parent} reads its folder and leaves it out"
                );
                self.units[index].assumptions.push(assumption);
                continue;
            }
            let outcome = match Role::of(&self.units[index].object) {
                Role::Application => self.expand_application(index).await,
                Role::ApplicationSet => self.expand_application_set(index).await,
                _ => self.expand_kustomization(index).await,
            };
            self.conclude(index, outcome);
        }
        Ok(())
    }

    /// Takes the next unit to expand. A Kustomization waits for its variables, which another may
    /// bring, and a file at the entry waits for the parent that may render it differently.
    fn take_pending(&mut self) -> Option<usize> {
        let has_variables =
            |index: &usize| self.has_all_variable_sources(&self.units[*index].object);
        let is_ready_child =
            |index: &usize| self.units[*index].parent != Some(0) && has_variables(index);
        let child = self.pending.iter().position(is_ready_child);
        let position = child.or_else(|| self.pending.iter().position(has_variables));
        self.pending.remove(position.unwrap_or(0))
    }

    /// Gives a unit the error and the assumptions that reading it has brought.
    fn conclude(&mut self, index: usize, outcome: Result<()>) {
        let unit = &mut self.units[index];
        unit.errors.extend(outcome.err());
        unit.assumptions.extend(mem::take(&mut self.assumptions));
    }

    /// Notes that a unit reads from a Git repository, for which the root stands.
    fn record_git_source(&mut self, index: usize, url: &str, revision: Option<&str>) {
        self.units[index].git_urls.insert(url.into());
        let is_default =
            |name: &&str| DEFAULT_REVISIONS.contains(&name.trim_start_matches("refs/heads/"));
        if let Some(revision) = revision.filter(|own| !is_default(own)) {
            let name = charts::last_segment(url).trim_end_matches(".git");
            self.assumptions.push(format!(
                "the files here are those of the Git repository {name} at {revision}"
            ));
        }
    }

    /// Whether `only` allows a name.
    fn is_named(&self, name: &str) -> bool {
        let only = &self.plan.only;
        only.is_empty() || only.iter().any(|pattern| matches_glob(pattern, name))
    }

    /// Whether `only` allows a unit or one above it. For any other, nothing is downloaded.
    fn may_be_selected(&self, index: usize) -> bool {
        let unit = &self.units[index];
        self.plan.only.is_empty()
            || unit.names.iter().any(|name| self.is_named(name))
            || unit
                .parent
                .is_some_and(|parent| self.may_be_selected(parent))
    }

    /// Returns the file or folder that `mention` names, from `base` or, if it is absolute, from the root.
    fn find_in_repository(&self, base: &Path, name: &str, mention: &YamlNode) -> Result<PathBuf> {
        let path = self.join_in_repository(base, name);
        let root = describe_folder(&self.root);
        let Ok(real_path) = fs::canonicalize(&path) else {
            let hint =
                "every Git source stands for that folder, and --root or `root` names another";
            return refuse(
                mention,
                format!("the repository {root} has no {name}; {hint}"),
            );
        };
        self.refuse_if_outside(&real_path, mention)?;
        Ok(path)
    }

    /// Returns the objects of a kind anywhere in the repository, from the files that have `text`.
    /// Under `strict`, nothing outside the path counts.
    fn search_repository(&self, kind: &str, text: &str) -> Vec<YamlNode> {
        let mut found = Vec::new();
        for file in yaml_files(&self.root, |_| false)
            .unwrap_or_default()
            .iter()
            .filter(|_| !self.is_strict)
        {
            if Source::read(file)
                .is_ok_and(|own| own.text.contains(kind) && own.text.contains(text))
            {
                let objects = objects_in(read_documents(file).unwrap_or_default());
                found.extend(
                    objects
                        .into_iter()
                        .map(|own| own.node)
                        .filter(|own| is_kind(own, kind)),
                );
            }
        }
        found
    }

    fn refuse_if_outside(&self, path: &Path, mention: &YamlNode) -> Result<()> {
        if real_folder(path)?.starts_with(real_folder(&self.root)?) {
            return Ok(());
        }
        refuse(
            mention,
            format!(
                "this is outside the repository {}",
                describe_folder(&self.root)
            ),
        )
    }

    fn join_in_repository(&self, base: &Path, name: &str) -> PathBuf {
        let path = match name.strip_prefix('/') {
            Some(from_root) => self.root.join(from_root),
            None => base.join(name),
        };
        describe_folder(&path).into()
    }
}

/// Refuses the input at `node`.
fn refuse<T>(node: &YamlNode, message: impl Into<String>) -> Result<T> {
    // The entry stands for a path, and has no text to point at.
    let span = Some(node.span.clone()).filter(|span| !span.source.text.is_empty());
    Err(Problem {
        message: message.into(),
        span,
    }
    .into())
}

/// Formats a path for a message. Unlike an empty one, the result can be opened.
fn describe_folder(path: &Path) -> String {
    let name = display_name(path);
    if name.is_empty() { ".".into() } else { name }
}

fn real_folder(path: &Path) -> std::result::Result<PathBuf, Error> {
    let name = describe_folder(path);
    fs::canonicalize(&name).context(format_args!("reading {name}"))
}
