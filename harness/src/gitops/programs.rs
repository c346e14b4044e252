//! Runs Helm, kustomize and helmfile with no cluster. Each is installed when it is first needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use landlock::{
    AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use tokio::time::timeout;

use crate::cluster::tools::{Progress, ToolSource};
use crate::model::plan::DEFAULT_KUBERNETES;
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::process::environment;
use crate::util::process::workspace::Workspace;

/// This is long enough for a slow download.
const TIMEOUT: Duration = Duration::from_secs(300);

/// What a program printed, or its message if it refused.
pub type Printed = std::result::Result<String, String>;

pub struct Programs<'a> {
    pub source: &'a ToolSource,
    pub workspace: &'a mut Workspace,
    on_progress: &'a dyn Fn(Progress),
}

impl<'a> Programs<'a> {
    pub fn new(
        source: &'a ToolSource,
        workspace: &'a mut Workspace,
        on_progress: &'a dyn Fn(Progress),
    ) -> Self {
        Self {
            source,
            workspace,
            on_progress,
        }
    }

    /// Makes an empty folder that lasts until the run has ended.
    pub fn new_folder(&mut self) -> Result<PathBuf> {
        let folder = self.workspace.path().join(random_hex::<6>());
        fs::create_dir(&folder).context("making a temporary folder")?;
        Ok(folder)
    }

    /// Writes a file in a folder of its own.
    pub fn new_file(&mut self, name: &str, content: &str) -> Result<PathBuf> {
        self.workspace
            .write(&format!("{}/{name}", random_hex::<6>()), content)
    }

    pub async fn path(&self, program: &str) -> Result<PathBuf> {
        let tools = self
            .source
            .provide(&[program], DEFAULT_KUBERNETES, self.on_progress)
            .await?;
        Ok(tools.path(program).into())
    }

    /// Returns a command for a program that can reach no cluster.
    pub async fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.path(program).await?);
        command
            .env_clear()
            .envs(environment::isolated(env::vars_os()))
            .env("KUBECONFIG", "/dev/null")
            .env("TMPDIR", self.workspace.path())
            .env("HELM_CACHE_HOME", self.workspace.path().join("helm"));
        Ok(command)
    }

    pub async fn helm(&mut self, arguments: &[String]) -> Result<Printed> {
        let mut helm = self.command("helm").await?;
        helm.args(arguments);
        self.run(&mut helm, None).await
    }

    /// Runs a command to its end. If `allowed` is given, the kernel lets it start no other program.
    pub async fn run(
        &mut self,
        command: &mut Command,
        allowed: Option<&[PathBuf]>,
    ) -> Result<Printed> {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let folder = self.new_folder()?;
        let [stdout, stderr] = ["output", "errors"].map(|name| folder.join(name));

        // The restriction holds for a thread and its children, so it gets a thread of its own.
        let start = || {
            if let Some(allowed) = allowed {
                restrict_execution(allowed).context(format_args!(
                    "without Landlock, the kernel can't keep {program} from running the repository's commands; pass --allow-exec if you trust them"
                ))?;
            }
            self.workspace.spawn_with_stderr(command, &stdout, &stderr)
        };
        let child = thread::scope(|scope| scope.spawn(start).join())
            .map_err(|_| Error::new(format!("{program} could not be started")))??;
        let status = timeout(TIMEOUT, self.workspace.wait_for(child))
            .await
            .map_err(|_| Error::new(format!("{program} did not end within five minutes")))?;

        let read =
            |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        match status.code() {
            Some(0) => Ok(Ok(read(&stdout))),
            Some(_) => Ok(Err(last_error(&read(&stderr)))),
            None => Err(Error::new(format!("{program} broke ({status})"))),
        }
    }
}

fn restrict_execution(allowed: &[PathBuf]) -> std::result::Result<(), RulesetError> {
    // The kernel starts a program through the dynamic loader.
    let loaders = glob::glob("/lib*/ld-*.so*").into_iter().flatten().flatten();
    let allowed = allowed.iter().cloned().chain(loaders);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Execute)?
        .create()?
        .add_rules(path_beneath_rules(allowed, AccessFs::Execute))?
        .restrict_self()
        .map(drop)
}

/// Leaves out the warnings before a tool's error, and Helm's advice after it.
fn last_error(stderr: &str) -> String {
    let start = stderr
        .split_once("Error: ")
        .map_or(stderr, |(_, message)| message);
    start
        .split("\n\nUse --debug")
        .next()
        .unwrap_or_default()
        .trim()
        .into()
}
