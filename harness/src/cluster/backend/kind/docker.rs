//! Docker, as far as Landfall uses it itself: finding out what is wrong with it, and running commands in nodes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::util::error::{Context, Error, Result};
use crate::util::text::{joined, shell_quote};

/// Every container and network that Landfall makes has this label, with its workspace as the value.
pub const WORKSPACE_LABEL: &str = "landfall.workspace";
/// The image of this Kubernetes version that kind 0.31.0 was released with.
pub const STOCK_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
/// What `ci/node-image/build` makes.
const BUILT_IMAGE: &str = "landfall/node:v1.34.3";

#[derive(Clone)]
pub struct Docker {
    program: PathBuf,
}

impl Docker {
    /// The error says what is missing and how to get it.
    pub async fn connect(user: &str) -> Result<Self> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&search_path)
            .map(|folder| folder.join("docker"))
            .find(|path| path.is_file());
        let missing = || {
            Error::new(format!(
                "{user} needs Docker, and there is no docker on PATH. Install Docker Engine"
            ))
        };
        let docker = Self {
            program: std::path::absolute(program.ok_or_else(missing)?).context("finding docker")?,
        };
        docker
            .run(&["version", "--format", "{{.Server.Version}}"])
            .await
            .map_err(|fault| {
                let cure = "Start the daemon, and make sure that `docker ps` works for this user";
                Error {
                    message: format!("{user} can't reach Docker's daemon. {cure}"),
                    ..fault
                }
            })?;
        Ok(docker)
    }

    /// Returns the output. The log of a fault is what docker said.
    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.feed(arguments, "").await
    }

    /// Runs a script in a container, with `input` as its standard input.
    pub async fn shell(
        &self,
        container: &str,
        script: &str,
        arguments: &[&str],
        input: &str,
    ) -> Result<String> {
        let words = [
            &[
                "exec",
                "--interactive",
                container,
                "/bin/sh",
                "-ec",
                script,
                "landfall",
            ],
            arguments,
        ]
        .concat();
        self.feed(&words, input).await.map_err(|fault| Error {
            message: format!("a command failed in the container {container}"),
            ..fault
        })
    }

    pub async fn inspect(&self, name: &str, template: &str) -> Result<String> {
        Ok(self
            .run(&["inspect", "--format", template, name])
            .await?
            .trim()
            .into())
    }

    pub async fn has_image(&self, image: &str) -> bool {
        self.run(&["image", "inspect", "--format", "{{.Id}}", "--", image])
            .await
            .is_ok()
    }

    /// The named image, or else the stock one, unless only Landfall's own build is at hand.
    pub async fn choose_image(&self, named: Option<&str>) -> String {
        match named {
            Some(image) => image.into(),
            None if !self.has_image(STOCK_IMAGE).await && self.has_image(BUILT_IMAGE).await => {
                BUILT_IMAGE.into()
            }
            None => STOCK_IMAGE.into(),
        }
    }

    /// Copies the agent's files from a workspace into a container.
    pub async fn copy_agent(&self, workspace: &Path, container: &str) -> Result<()> {
        let files = workspace.join("landfall");
        self.run(&[
            "cp",
            &files.to_string_lossy(),
            &format!("{container}:{}", crate::cluster::backend::kind::agent::HOME),
        ])
        .await
        .map(drop)
    }

    /// Copies an image from Docker into a node's containerd.
    pub async fn load_image(&self, image: &str, container: &str) -> Result<()> {
        let import = [
            "exec",
            "--interactive",
            container,
            "ctr",
            "--namespace",
            "k8s.io",
            "images",
            "import",
            "--digests",
            "-",
        ];
        let copy =
            duct::cmd(&self.program, ["save", "--", image]).pipe(duct::cmd(&self.program, import));
        output_of(
            copy,
            format!("the image {image} could not be loaded into {container}"),
        )
        .await
        .map(drop)
    }

    /// A daemon that lacks a capability itself refuses `--privileged` altogether.
    pub async fn refuses_full_privileges(&self, image: &str, workspace: &Path) -> bool {
        let trial = [
            "run",
            "--rm",
            "--privileged",
            "--network",
            "none",
            "--label",
            &label(workspace),
            "--entrypoint",
            "true",
            image,
        ];
        self.run(&trial).await.is_err_and(|fault| {
            fault
                .log
                .is_some_and(|log| log.contains("unable to apply caps"))
        })
    }

    /// The variables that `scripts/docker.sh` reads.
    pub async fn shim_environment(
        &self,
        image: &str,
        workspace: &Path,
    ) -> Result<Vec<(&'static str, OsString)>> {
        let (entrypoint, is_reduced) = tokio::join!(
            self.inspect(image, "{{json .Config.Entrypoint}}"),
            self.refuses_full_privileges(image, workspace)
        );
        let not_a_node = |_| {
            Error::new(format!(
                "{image} has no entrypoint, so it is not a kind node image"
            ))
        };
        let entrypoint: Vec<String> = serde_json::from_str(&entrypoint?).map_err(not_a_node)?;
        let boot = format!(
            "{}exec {}",
            include_str!("scripts/boot.sh"),
            joined(entrypoint.iter().map(|word| shell_quote(word)), " ")
        );
        Ok(vec![
            ("LANDFALL_DOCKER", self.program.clone().into()),
            ("LANDFALL_LABEL", label(workspace).into()),
            ("LANDFALL_BOOT", boot.into()),
            (
                "LANDFALL_REDUCED",
                if is_reduced { "yes" } else { "" }.into(),
            ),
        ])
    }

    /// A shell command that removes all that belongs to a workspace. It goes round twice, in case
    /// the daemon was still creating a container.
    pub fn removal(&self, workspace: &Path) -> String {
        let [docker, filter] = [
            self.program.to_string_lossy().into_owned(),
            format!("label={}", label(workspace)),
        ]
        .map(|word| shell_quote(&word));
        let containers = format!("{docker} ps -aq --filter {filter} | xargs -r {docker} rm -fv");
        format!(
            "{containers}; {containers}; {docker} network ls -q --filter {filter} | xargs -r {docker} network rm"
        )
    }

    /// The workspaces that have a container or a network.
    pub async fn workspaces(&self) -> Result<BTreeSet<PathBuf>> {
        let (filter, format) = (
            format!("label={WORKSPACE_LABEL}"),
            format!("{{{{.Label \"{WORKSPACE_LABEL}\"}}}}"),
        );
        let containers = self
            .run(&["ps", "--all", "--filter", &filter, "--format", &format])
            .await?;
        let networks = self
            .run(&["network", "ls", "--filter", &filter, "--format", &format])
            .await?;
        Ok(containers
            .lines()
            .chain(networks.lines())
            .map(PathBuf::from)
            .collect())
    }

    async fn feed(&self, arguments: &[&str], input: &str) -> Result<String> {
        output_of(
            duct::cmd(&self.program, arguments).stdin_bytes(input),
            format!("`docker {}` failed", arguments[0]),
        )
        .await
    }
}

pub fn label(workspace: &Path) -> String {
    format!("{WORKSPACE_LABEL}={}", workspace.display())
}

async fn output_of(command: duct::Expression, complaint: String) -> Result<String> {
    let output = crate::util::process::output(command)
        .await
        .context(&complaint)?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(Error::new(complaint).with_log(String::from_utf8_lossy(&output.stderr).into()))
    }
}
