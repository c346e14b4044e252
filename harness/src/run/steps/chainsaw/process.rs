//! Runs a program for a Test, and collects its output.
//!
//! Each program gets a workspace of its own. Whatever it has started ends with it, unless it
//! succeeds: then those processes may run until the Test ends.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use humantime::format_duration;
use regex::{Captures, Regex};

use super::TestRun;
use crate::model::plan::chainsaw::Invocation;
use crate::run::steps::script::{MAX_OUTPUT_BYTES, QUOTED_BYTES, wait_for_exit};
use crate::util::error::{Context, Result};
use crate::util::files::tail;
use crate::util::process::environment::Environment;
use crate::util::process::workspace::{Workspace, unique_temp_path};

/// How much of the end of each of a program's two streams goes into the Test's log.
const MAX_LOGGED_BYTES: u64 = 1 << 20;
/// Matches `$$`, `$NAME` and `${NAME}`. The one group that takes part captures `$` or the name.
const VARIABLE_PATTERN: &str = r"\$(?:(\$)|(\w+)|\{(\w+)\})";

/// How a program ended, and what it printed.
pub struct ProgramOutput {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    /// The end of both streams after a line break, for appending to a message. It is empty if the
    /// output is blank or hidden.
    pub excerpt: String,
}

/// How a program ended.
pub enum Exit {
    /// The program could not be started, for this reason.
    NotStarted(String),
    Finished(ExitStatus),
    /// The program was still running after this timeout.
    TimedOut(Duration),
}

impl Exit {
    pub fn is_finished(&self) -> bool {
        matches!(self, Self::Finished(_))
    }

    /// Says what went wrong, or returns `None` if the program succeeded. The wording is Go's,
    /// because Tests that were written for Chainsaw compare `$error` with it.
    pub fn error_message(&self) -> Option<String> {
        match self {
            Self::NotStarted(message) => Some(message.clone()),
            Self::Finished(status) if status.success() => None,
            Self::Finished(status) => Some(match status.code() {
                Some(code) => format!("exit status {code}"),
                None => format!("signal: {}", status.signal().unwrap_or(0)),
            }),
            Self::TimedOut(timeout) => Some(format!(
                "signal: killed, at the limit of {}",
                format_duration(*timeout)
            )),
        }
    }

    fn is_success(&self) -> bool {
        matches!(self, Self::Finished(status) if status.success())
    }
}

/// The files that a program's two streams are written to.
struct OutputFiles {
    stdout: PathBuf,
    stderr: PathBuf,
}

impl OutputFiles {
    fn new(workspace: &Workspace) -> Self {
        Self {
            stdout: workspace.path().join("output"),
            stderr: workspace.path().join("errors"),
        }
    }

    /// Returns the end of stdout and then the end of stderr, with up to `max_bytes` of each.
    fn combined_tail(&self, max_bytes: u64) -> String {
        let stdout = tail(&self.stdout, 0, max_bytes);
        let stderr = tail(&self.stderr, 0, max_bytes);
        format!("{stdout}{stderr}")
    }
}

impl TestRun<'_, '_> {
    /// Runs a program for up to `timeout`, with `variables` added to its environment. A program
    /// that fails, or can't be started, is a result rather than an error.
    pub(super) async fn run_program(
        &mut self,
        invocation: &Invocation,
        variables: &BTreeMap<String, String>,
        timeout: Duration,
    ) -> Result<ProgramOutput> {
        let mut workspace = Workspace::create(unique_temp_path("scratch"))?;
        let environment = self.prepare_environment(&workspace, variables)?;
        let mut command = self.build_command(invocation, &environment)?;
        let files = OutputFiles::new(&workspace);
        let exit = spawn_and_wait(&mut workspace, &mut command, &files, timeout).await?;

        let stdout = tail(&files.stdout, 0, MAX_OUTPUT_BYTES);
        let stderr = tail(&files.stderr, 0, MAX_OUTPUT_BYTES);
        let mut excerpt = String::new();
        if !invocation.hides_output {
            let quoted = files.combined_tail(QUOTED_BYTES);
            if !quoted.trim().is_empty() {
                excerpt = format!("\n{}", quoted.trim_end());
            }
            self.log.push_str(&files.combined_tail(MAX_LOGGED_BYTES));
        }

        // Unless the workspace is kept, dropping it kills whatever is still running in it.
        if exit.is_success() && workspace.has_running_processes() {
            self.background_workspaces.push(workspace);
        }
        Ok(ProgramOutput {
            exit,
            stdout,
            stderr,
            excerpt,
        })
    }

    /// Returns a program's complete environment. Each program gets its own copy of the kubeconfig,
    /// written into its workspace, so that none can change the next one's.
    fn prepare_environment(
        &self,
        workspace: &Workspace,
        variables: &BTreeMap<String, String>,
    ) -> Result<Environment> {
        let cluster = self.context.cluster;
        let kubeconfig = workspace.write("kubeconfig", cluster.kubeconfig_text())?;

        let mut environment = cluster.environment()?;
        for (name, value) in variables {
            environment.insert(name.into(), value.into());
        }
        environment.insert("KUBECONFIG".into(), kubeconfig.into());
        Ok(environment)
    }

    fn build_command(&self, invocation: &Invocation, environment: &Environment) -> Result<Command> {
        let mut command = Command::new(&invocation.program);
        if invocation.expands_variables {
            command.args(expand_variables(&invocation.arguments, environment)?);
        } else {
            command.args(&invocation.arguments);
        }

        let folder = invocation.folder.as_deref().unwrap_or(".");
        command
            .current_dir(self.test.folder.join(folder))
            .env_clear()
            .envs(environment);
        Ok(command)
    }
}

/// Replaces `$NAME` and `${NAME}` in each argument with the variable's value, and `$$` with `$`. A
/// reference to a variable that is not set becomes `$NAME`.
fn expand_variables(arguments: &[String], environment: &Environment) -> Result<Vec<String>> {
    let pattern = Regex::new(VARIABLE_PATTERN).context("reading a command")?;
    let expanded = arguments.iter().map(|argument| {
        let replace = |reference: &Captures| expand_reference(reference, environment);
        pattern.replace_all(argument, replace).into_owned()
    });
    Ok(expanded.collect())
}

/// Returns the replacement for one match of [`VARIABLE_PATTERN`].
fn expand_reference(reference: &Captures, environment: &Environment) -> String {
    let group = reference.iter().skip(1).flatten().next();
    let name = group.map_or("", |group| group.as_str());
    match environment.get(OsStr::new(name)) {
        Some(value) => value.to_string_lossy().into_owned(),
        None => format!("${}", name.trim_start_matches('$')),
    }
}

/// Starts a command in the workspace, and waits for it for up to `timeout`. An error means that it
/// wrote too much output.
async fn spawn_and_wait(
    workspace: &mut Workspace,
    command: &mut Command,
    files: &OutputFiles,
    timeout: Duration,
) -> Result<Exit> {
    let child = match workspace.spawn_with_stderr(command, &files.stdout, &files.stderr) {
        Ok(child) => child,
        Err(error) => return Ok(Exit::NotStarted(error.message)),
    };

    let logs = [files.stdout.clone(), files.stderr.clone()];
    let exiting = wait_for_exit(workspace, child, &logs);
    match tokio::time::timeout(timeout, exiting).await {
        Ok(status) => Ok(Exit::Finished(status?)),
        Err(_) => Ok(Exit::TimedOut(timeout)),
    }
}
