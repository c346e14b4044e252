//! Runs a controller's image in a Docker container.
//!
//! The container is removed when it is dropped, and also if Landfall is killed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use testcontainers::core::logs::LogFrame;
use testcontainers::core::{AccessMode, Mount as DockerMount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, ContainerRequest, GenericImage, ImageExt};

use super::{Launch, Mount, MountSource, Process, Sandbox, agent, files};
use crate::cluster::backend::{AGENT_HOME, Docker, Launcher, WORKSPACE_LABEL};
use crate::util::error::{Context, Result};
use crate::util::process::workspace::{Workspace, unique_temp_path};

const NEEDS_DOCKER: &str = "a controller's `image`";

pub struct Container {
    container: ContainerAsync<GenericImage>,
    log: PathBuf,
    /// The size of the log before this container wrote to it.
    log_start: u64,
    /// Removes the container after a SIGKILL, which testcontainers can't do.
    _workspace: Workspace,
}

/// An image, and the fields of a pod's container that say how to run it.
pub struct ImageCommand<'a> {
    pub image: &'a str,
    /// It replaces the image's entrypoint, unless it is empty.
    pub command: Vec<String>,
    pub arguments: Vec<String>,
    pub working_dir: Option<&'a str>,
    pub user: Option<u64>,
    pub group: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImageConfig {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
}

impl Container {
    /// Starts a container, and appends its output to the file `log`.
    pub async fn start(request: ContainerRequest<GenericImage>, log: &Path) -> Result<Process> {
        let docker = Docker::connect(NEEDS_DOCKER).await?;
        let folder = unique_temp_path("scratch");
        let workspace = Workspace::with_cleanup(folder.clone(), docker.cleanup_script(&folder))?;

        let log_file = open_log(log).context("creating the controller's log")?;
        let log_start = log_file.metadata().map_or(0, |file| file.len());
        let write_to_log = move |frame: &LogFrame| {
            // A log that can't be written is no reason to stop the controller.
            let _ = (&log_file).write_all(frame.bytes());
        };

        let starting = format!("starting the controller {}", request.descriptor());
        let container = request
            .with_label(WORKSPACE_LABEL, folder.to_string_lossy())
            .with_log_consumer(write_to_log)
            .start()
            .await
            .context(starting)?;
        Ok(Process::Container(Box::new(Self {
            container,
            log: log.into(),
            log_start,
            _workspace: workspace,
        })))
    }

    /// Describes how the container ended, or returns `None` if it is still running. If it has
    /// exited, its log is complete afterwards.
    pub(super) async fn exit_status(&self) -> Option<String> {
        match self.container.exit_code().await {
            Ok(None) => None,
            Ok(Some(code)) => {
                self.write_complete_log().await;
                Some(format!("exit status: {code}"))
            }
            Err(error) => Some(error.to_string()),
        }
    }

    /// Replaces the streamed log, which may still lack the last lines, with all of the output.
    async fn write_complete_log(&self) {
        let (stdout, stderr) = tokio::join!(
            self.container.stdout_to_vec(),
            self.container.stderr_to_vec()
        );
        let output = [stdout.unwrap_or_default(), stderr.unwrap_or_default()].concat();
        // If this fails, the streamed log has most of the output.
        let _ = open_log(&self.log).and_then(|mut log| {
            log.set_len(self.log_start)?;
            log.write_all(&output)
        });
    }
}

impl Sandbox {
    /// Starts an image with no network, and with the agent in front of its entrypoint.
    pub async fn start_image(&self, launch: Launch, command: ImageCommand<'_>) -> Result<Process> {
        let mut mounts = self.prepare(&launch, command.resolve().await?)?;
        let launcher = Launcher::for_current_exe()?;
        mounts.push(Mount::new(
            AGENT_HOME,
            MountSource::Volume(self.copy_agent(&launcher)?),
        ));

        let agent = launcher.program();
        let mut request = image_named(command.image)
            .with_entrypoint(&agent[0])
            .with_cmd(agent[1..].iter().map(String::as_str).chain([agent::FLAG]))
            .with_hostname(&launch.hostname)
            .with_host_config_modifier(|host| host.network_mode = Some("none".into()));
        if let Some(folder) = command.working_dir {
            request = request.with_working_dir(folder);
        }
        if let Some(user) = command.user {
            request = request.with_user(format!("{user}:{}", command.group.unwrap_or(0)));
        }

        for Mount { target, source } in mounts {
            let target = target.to_string_lossy().into_owned();
            let bind = |source: PathBuf| DockerMount::bind_mount(source.to_string_lossy(), &target);
            request = match source {
                MountSource::Empty => {
                    request.with_mount(DockerMount::tmpfs_mount(target).with_mode(0o1777))
                }
                MountSource::Volume(source) => {
                    request.with_mount(bind(source).with_access_mode(AccessMode::ReadOnly))
                }
                MountSource::Writable(source) => request.with_mount(bind(source)),
                // Docker would create the mount point of one mount in the source of another.
                MountSource::User(source) => request.with_copy_to(target, source),
            };
        }
        Container::start(request, &self.log).await
    }

    fn copy_agent(&self, launcher: &Launcher) -> Result<PathBuf> {
        let folder = self.workspace.path().join("agent");
        if !folder.exists() {
            files::create_folder(&folder, 0o755)?;
            launcher.copy_to(&folder)?;
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                files::set_mode(&entry.path(), 0o755).context("copying the agent")?;
            }
        }
        Ok(folder)
    }
}

impl ImageCommand<'_> {
    /// Returns the words to run. As in Kubernetes, the image supplies what the container leaves out.
    async fn resolve(&self) -> Result<Vec<String>> {
        let docker = Docker::connect(NEEDS_DOCKER).await?;
        docker
            .ensure_image(self.image, "Build it, or load it with `docker load`")
            .await?;
        if !self.command.is_empty() {
            return Ok([&self.command[..], &self.arguments].concat());
        }

        let query = [
            "image",
            "inspect",
            "--format",
            "{{json .Config}}",
            "--",
            self.image,
        ];
        let config: ImageConfig = serde_json::from_str(&docker.run(&query).await?)
            .context(format_args!("reading the image {}", self.image))?;
        let arguments = if self.arguments.is_empty() {
            config.cmd.unwrap_or_default()
        } else {
            self.arguments.clone()
        };
        Ok([config.entrypoint.unwrap_or_default(), arguments].concat())
    }
}

/// Reads an image reference. A colon before a slash belongs to the registry's port, not to a tag.
pub fn image_named(reference: &str) -> GenericImage {
    match reference.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => GenericImage::new(name, tag),
        _ => GenericImage::new(reference, "latest"),
    }
}

fn open_log(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).open(path)
}
