//! Takes the earlier side of a diff from Git, without touching the user's checkout or its index.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::cli::generated::Stack;
use crate::load::find_missing_subcharts;
use crate::util::error::{CommandError, Context};
use crate::util::process;
use crate::util::process::workspace::{Workspace, unique_temp_path};
use crate::util::yaml::{Problem, Source};

/// The files of one commit, in a temporary folder.
pub struct Checkout {
    reference: String,
    /// The top of the user's own checkout.
    working_tree: PathBuf,
    tree: PathBuf,
    _workspace: Workspace,
}

impl Checkout {
    /// Checks `reference` out of the repository that holds the stack's first local path.
    pub async fn new(reference: &str, stack: &Stack<'_>) -> Result<Self, CommandError> {
        let mut paths = stack
            .paths
            .iter()
            .map(Path::new)
            .chain(stack.values.iter().map(PathBuf::as_path));
        let inside = paths
            .find_map(|path| path.canonicalize().ok())
            .unwrap_or(".".into());
        let folder = if inside.is_file() {
            inside.with_file_name("")
        } else {
            inside
        };

        let workspace = Workspace::create(unique_temp_path("scratch"))?;
        let index = workspace.path().join("index");
        let git = async |folder: &Path, arguments: &[&str]| {
            let command = duct::cmd("git", arguments)
                .dir(folder)
                .env("GIT_INDEX_FILE", &index);
            let output = process::output(command)
                .await
                .context("running git for --base")?;
            if output.status.success() {
                return Ok(String::from_utf8_lossy(&output.stdout)
                    .trim_end()
                    .to_owned());
            }
            let message = String::from_utf8_lossy(&output.stderr);
            let hint = "a shallow clone has to fetch that commit first";
            Err(CommandError::from(Problem::new(format!(
                "--base {reference}: {}; {hint}",
                message.trim()
            ))))
        };

        let working_tree = PathBuf::from(git(&folder, &["rev-parse", "--show-toplevel"]).await?);
        let commit = git(
            &working_tree,
            &[
                "rev-parse",
                "--verify",
                "--end-of-options",
                &format!("{reference}^{{tree}}"),
            ],
        )
        .await?;
        let tree = workspace.path().join("tree");
        // The mark makes the folder the default root of what is in it.
        workspace.write("tree/.git", "")?;
        git(
            &working_tree,
            &["read-tree", "--no-sparse-checkout", &commit],
        )
        .await?;
        git(
            &working_tree,
            &[
                "checkout-index",
                "--all",
                &format!("--prefix={}/", tree.display()),
            ],
        )
        .await?;
        Ok(Self {
            reference: reference.into(),
            working_tree,
            tree,
            _workspace: workspace,
        })
    }

    /// Returns a stack as it was at the commit. It lacks the paths and values files that are new.
    pub fn stack_of<'a>(&self, now: &Stack<'a>) -> Stack<'a> {
        let paths = now
            .paths
            .iter()
            .filter_map(|path| self.earlier(Path::new(path)));
        let stack = Stack {
            paths: paths.map(|path| path.display().to_string()).collect(),
            values: now
                .values
                .iter()
                .filter_map(|file| self.earlier(file))
                .collect(),
            root: now.root.as_ref().and_then(|root| self.earlier(root)),
            // A local chart that Git does not track serves both sides.
            charts: now
                .charts
                .iter()
                .map(|(name, path)| (name.clone(), self.earlier(path).unwrap_or(path.clone())))
                .collect(),
            builds_dependencies: true,
            ..now.clone()
        };
        now.paths
            .iter()
            .for_each(|path| self.lend_subcharts(Path::new(path)));
        stack
    }

    /// Returns the commit's version of a path, if it has one. A URL, a chart's name or a path outside
    /// the checkout stays as it is.
    fn earlier(&self, path: &Path) -> Option<PathBuf> {
        match self.path_inside(path).map(|inside| self.tree.join(inside)) {
            Some(earlier) if earlier.exists() => Some(earlier),
            Some(_) if path.exists() => None,
            _ => Some(path.into()),
        }
    }

    /// Returns a path from the top of the checkout. A link in the checkout is not followed, since the
    /// change may have pointed it elsewhere.
    fn path_inside(&self, path: &Path) -> Option<PathBuf> {
        let absolute = std::path::absolute(path).ok()?;
        let top = absolute.ancestors().find(|own| {
            own.canonicalize()
                .is_ok_and(|real| real == self.working_tree)
        });
        let inside = top.and_then(|top| absolute.strip_prefix(top).ok());
        match inside.filter(|own| own.iter().all(|name| name != "..")) {
            Some(inside) => Some(inside.into()),
            None => Some(
                path.canonicalize()
                    .ok()?
                    .strip_prefix(&self.working_tree)
                    .ok()?
                    .into(),
            ),
        }
    }

    /// Takes what the change deletes out of a stack. Returns a note on each path that only one side has.
    pub fn drop_deleted(&self, now: &mut Stack<'_>) -> Vec<String> {
        let mut notes = Vec::new();
        let mut is_kept = |path: &Path| {
            let (name, reference) = (path.display(), &self.reference);
            match self.earlier(path) {
                None => notes.push(format!("the change adds {name}, which {reference} lacks")),
                Some(earlier) if earlier.exists() && !path.exists() => {
                    notes.push(format!(
                        "the change deletes {name}, which only {reference} has"
                    ));
                    return false;
                }
                Some(_) => {}
            }
            true
        };
        now.paths.retain(|path| is_kept(Path::new(path)));
        now.values.retain(|file| is_kept(file));
        notes
    }

    /// Git rarely has the subcharts that `helm dependency build` fetches. They are the same unless
    /// the change touches the chart's dependencies.
    fn lend_subcharts(&self, chart: &Path) {
        let Some(earlier) = self
            .earlier(chart)
            .filter(|own| !find_missing_subcharts(own).is_empty())
        else {
            return;
        };
        let dependencies = |folder: &Path| {
            let source = Source::read(&folder.join("Chart.yaml")).ok()?;
            let documents = crate::util::yaml::json_documents(&source.text);
            Some((
                documents.first()?["dependencies"].clone(),
                fs::read(folder.join("Chart.lock")).ok(),
            ))
        };
        let is_local = |own: &(serde_json::Value, _)| own.0.to_string().contains("file://");
        let subcharts = chart.join("charts").canonicalize();
        if let (Some(same), Ok(subcharts)) =
            (dependencies(chart).filter(|own| !is_local(own)), subcharts)
            && dependencies(&earlier) == Some(same)
        {
            // If that fails, the subcharts are pulled.
            let _ = symlink(subcharts, earlier.join("charts"));
        }
    }

    /// Returns the start of the checkout's paths, and what messages put in its place.
    pub fn alias(&self) -> (String, String) {
        (
            format!("{}/", self.tree.display()),
            format!("{}:", self.reference),
        )
    }

    /// Makes an error name the commit's files as Git would.
    pub fn name_in(&self, mut error: CommandError) -> CommandError {
        let (folder, alias) = self.alias();
        let rename = |text: &str| {
            text.replace(&folder, &alias)
                .replace(folder.trim_end_matches('/'), &self.reference)
        };
        let problems = match &mut error {
            CommandError::BadInput(problems) => problems.as_mut_slice(),
            CommandError::Broken(error) => {
                error.message = rename(&error.message);
                &mut []
            }
        };
        for problem in problems {
            problem.message = rename(&problem.message);
            if let Some(span) = &mut problem.span {
                span.source = Source::new(
                    rename(&span.source.name),
                    &span.source.folder,
                    &span.source.text,
                );
            }
        }
        error
    }
}
