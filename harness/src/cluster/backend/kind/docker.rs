//! Runs the `docker` command: to check the daemon, to manage images, to run scripts in node
//! containers, and to find what Landfall has created.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use super::agent;
use crate::util::error::{Context, Error, Result};
use crate::util::process;
use crate::util::text::{joined, shell_quote};

/// The label of every container and network that Landfall creates. Its value is the workspace.
pub const WORKSPACE_LABEL: &str = "landfall.workspace";
/// The node image for this Kubernetes version that kind 0.31.0 was released with.
pub const DEFAULT_NODE_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
/// The node image that `ci/node-image/build` makes.
const LOCAL_NODE_IMAGE: &str = "landfall/node:v1.34.3";

/// A `docker` command whose daemon has answered.
#[derive(Clone)]
pub struct Docker {
    program: PathBuf,
}

impl Docker {
    /// Finds `docker` on `PATH`, and checks that its daemon answers.
    ///
    /// The error says what is missing and how to get it. It begins with `needed_by`, which names
    /// the feature that needs Docker.
    pub async fn connect(needed_by: &str) -> Result<Self> {
        let search_path = env::var_os("PATH").unwrap_or_default();
        let program = env::split_paths(&search_path)
            .map(|folder| folder.join("docker"))
            .find(|candidate| candidate.is_file());
        let Some(program) = program else {
            return Err(Error::new(format!(
                "{needed_by} needs Docker, and there is no docker on PATH. Install Docker Engine"
            )));
        };
        let docker = Self {
            program: path::absolute(program).context("finding docker")?,
        };

        let version = docker
            .run(&["version", "--format", "{{.Server.Version}}"])
            .await;
        if let Err(error) = version {
            let message = format!(
                "{needed_by} can't reach Docker's daemon. \
                 Start the daemon, and make sure that `docker ps` works for this user"
            );
            return Err(Error { message, ..error });
        }
        Ok(docker)
    }

    /// Runs `docker` and returns its standard output. If it fails, the error's log is its standard
    /// error.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.run_with_input(arguments, "").await
    }

    /// Runs a shell script in a container, with `input` as its standard input, and returns its
    /// standard output. The script stops at the first command that fails.
    pub async fn run_script(
        &self,
        container: &str,
        script: &str,
        arguments: &[&str],
        input: &str,
    ) -> Result<String> {
        let mut command = vec!["exec", "--interactive", container];
        // The word after the script becomes its `$0`.
        command.extend(["/bin/sh", "-ec", script, "landfall"]);
        command.extend_from_slice(arguments);

        self.run_with_input(&command, input)
            .await
            .map_err(|error| Error {
                message: format!("a command failed in the container {container}"),
                ..error
            })
    }

    /// Formats a container or an image with a Go template.
    pub async fn inspect(&self, name: &str, template: &str) -> Result<String> {
        let output = self.run(&["inspect", "--format", template, name]).await?;
        Ok(output.trim().into())
    }

    /// Whether the daemon has the image already, so that no pull is needed.
    pub async fn has_image(&self, image: &str) -> bool {
        self.run(&["image", "inspect", "--format", "{{.Id}}", "--", image])
            .await
            .is_ok()
    }

    /// Pulls an image unless Docker has it. If the pull fails, the error ends with `hint`.
    pub async fn ensure_image(&self, image: &str, hint: &str) -> Result<()> {
        if self.has_image(image).await {
            return Ok(());
        }
        if let Err(error) = self.run(&["pull", "--quiet", "--", image]).await {
            let message =
                format!("Docker does not have the image {image}, and can't pull it. {hint}");
            return Err(Error { message, ..error });
        }
        Ok(())
    }

    /// Returns the node image to use. Unless the user has requested one, that is the default image,
    /// or the locally built image if the daemon has only that.
    pub async fn choose_image(&self, requested: Option<&str>) -> String {
        if let Some(image) = requested {
            return image.into();
        }
        if !self.has_image(DEFAULT_NODE_IMAGE).await && self.has_image(LOCAL_NODE_IMAGE).await {
            return LOCAL_NODE_IMAGE.into();
        }
        DEFAULT_NODE_IMAGE.into()
    }

    /// Copies the agent's files from a workspace into a container.
    pub async fn copy_agent(&self, workspace: &Path, container: &str) -> Result<()> {
        let source = workspace.join("landfall");
        let destination = format!("{container}:{}", agent::HOME);
        self.run(&["cp", &source.to_string_lossy(), &destination])
            .await?;
        Ok(())
    }

    /// Copies an image from Docker into the containerd of a node container.
    pub async fn load_image(&self, image: &str, container: &str) -> Result<()> {
        let mut import = vec!["exec", "--interactive", container];
        import.extend(["ctr", "--namespace", "k8s.io"]);
        import.extend(["images", "import", "--digests", "-"]);
        let save = duct::cmd(&self.program, ["save", "--", image]);
        let pipeline = save.pipe(duct::cmd(&self.program, import));

        let failure_message = format!("the image {image} could not be loaded into {container}");
        capture_stdout(pipeline, failure_message).await?;
        Ok(())
    }

    /// Returns the environment variables that `scripts/docker.sh` reads.
    pub async fn shim_environment(
        &self,
        image: &str,
        workspace: &Path,
    ) -> Result<Vec<(&'static str, OsString)>> {
        let (entrypoint_json, refuses_privileged) = tokio::join!(
            self.inspect(image, "{{json .Config.Entrypoint}}"),
            self.refuses_privileged(image, workspace)
        );
        let Ok(entrypoint) = serde_json::from_str::<Vec<String>>(&entrypoint_json?) else {
            let message = format!("{image} has no entrypoint, so it is not a kind node image");
            return Err(Error::new(message));
        };

        let entrypoint = joined(entrypoint.iter().map(|word| shell_quote(word)), " ");
        let boot_script = format!("{}exec {entrypoint}", include_str!("scripts/boot.sh"));
        let reduced_privileges = if refuses_privileged { "yes" } else { "" };
        Ok(vec![
            ("LANDFALL_DOCKER", self.program.clone().into()),
            ("LANDFALL_LABEL", workspace_label(workspace).into()),
            ("LANDFALL_BOOT", boot_script.into()),
            ("LANDFALL_REDUCED", reduced_privileges.into()),
        ])
    }

    /// Returns a shell command that removes the containers and networks of a workspace.
    ///
    /// The command removes containers twice, in case the daemon was still creating one.
    pub fn cleanup_script(&self, workspace: &Path) -> String {
        let docker = shell_quote(&self.program.to_string_lossy());
        let filter = shell_quote(&format!("label={}", workspace_label(workspace)));

        let remove_containers =
            format!("{docker} ps -aq --filter {filter} | xargs -r {docker} rm -fv");
        let remove_networks =
            format!("{docker} network ls -q --filter {filter} | xargs -r {docker} network rm");
        format!("{remove_containers}; {remove_containers}; {remove_networks}")
    }

    /// Lists the workspaces that have a container or a network.
    pub async fn list_workspaces(&self) -> Result<BTreeSet<PathBuf>> {
        let filter = format!("label={WORKSPACE_LABEL}");
        let template = format!("{{{{.Label \"{WORKSPACE_LABEL}\"}}}}");
        let containers = self
            .run(&["ps", "--all", "--filter", &filter, "--format", &template])
            .await?;
        let networks = self
            .run(&["network", "ls", "--filter", &filter, "--format", &template])
            .await?;

        let workspaces = containers.lines().chain(networks.lines());
        Ok(workspaces.map(PathBuf::from).collect())
    }

    /// Whether the daemon refuses `--privileged`, as it does when it lacks a capability itself.
    async fn refuses_privileged(&self, image: &str, workspace: &Path) -> bool {
        let label = workspace_label(workspace);
        let mut command = vec!["run", "--rm", "--privileged", "--network", "none"];
        command.extend(["--label", label.as_str(), "--entrypoint", "true", image]);

        let Err(error) = self.run(&command).await else {
            return false;
        };
        error
            .log
            .is_some_and(|log| log.contains("unable to apply caps"))
    }

    async fn run_with_input(&self, arguments: &[&str], input: &str) -> Result<String> {
        let command = duct::cmd(&self.program, arguments).stdin_bytes(input);
        capture_stdout(command, format!("`docker {}` failed", arguments[0])).await
    }
}

/// Returns the `key=value` label that marks a container or a network as part of a workspace.
pub fn workspace_label(workspace: &Path) -> String {
    format!("{WORKSPACE_LABEL}={}", workspace.display())
}

/// Runs a command and returns its standard output. If it fails, the error has `failure_message` as
/// its message and the standard error as its log.
async fn capture_stdout(command: duct::Expression, failure_message: String) -> Result<String> {
    let output = process::output(command).await.context(&failure_message)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        return Err(Error::new(failure_message).with_log(stderr));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
