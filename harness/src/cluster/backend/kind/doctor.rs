//! The parts of `landfall doctor` and `landfall clean` that deal with Docker.

use std::fs;
use std::path::PathBuf;

use super::docker::{DEFAULT_NODE_IMAGE, Docker};
use super::requirements::{check_daemon_is_local, check_image_and_folder};
use crate::cluster::tools::Tools;
use crate::util::error::{Context, Error, Result};
use crate::util::process;
use crate::util::process::workspace::{self, Workspace, unique_temp_path};

/// The limit that kind's documentation recommends for clusters of several nodes.
const RECOMMENDED_INOTIFY_INSTANCES: u32 = 512;

/// Checks each thing that the kind backend needs. An `Ok` is a remark about something that is
/// there, and an `Err` says what is missing and what to do about it.
pub async fn diagnose_docker(
    node_image: Option<&str>,
    tools: Option<&Tools>,
) -> Vec<Result<String>> {
    let docker = match Docker::connect("the kind backend").await {
        Ok(docker) => docker,
        Err(error) => return vec![Err(error)],
    };

    if let Err(error) = check_daemon_is_local(&docker).await {
        return vec![Err(error)];
    }

    let image = docker.choose_image(node_image).await;
    let mut results = vec![
        Ok("Docker's daemon answers".into()),
        diagnose_image(&docker, &image).await,
    ];
    results.push(diagnose_mount(&docker, &image, tools).await);

    if let Some(limit) = read_inotify_instance_limit()
        && limit < RECOMMENDED_INOTIFY_INSTANCES
    {
        results.push(Ok(format!(
            "fs.inotify.max_user_instances is {limit}; if a cluster of many nodes does not start, \
             raise it to {RECOMMENDED_INOTIFY_INSTANCES}"
        )));
    }
    results
}

/// Checks that Docker has the node image or can pull it.
async fn diagnose_image(docker: &Docker, image: &str) -> Result<String> {
    if docker.has_image(image).await {
        return Ok(format!("Docker has the node image {image}"));
    }

    let manifest = docker.run(&["manifest", "inspect", "--", image]).await;
    if manifest.is_ok() {
        return Ok(format!(
            "the node image {image} will be pulled on first use"
        ));
    }

    let hint = missing_image_hint(image);
    Err(Error::new(format!(
        "Docker does not have the image {image}, and can't reach it. {hint}"
    )))
}

/// Checks what only a container can show. It pulls no image.
async fn diagnose_mount(docker: &Docker, image: &str, tools: Option<&Tools>) -> Result<String> {
    if !docker.has_image(image).await {
        return Ok(
            "with no node image yet, it is not known whether Docker sees the temporary folder"
                .into(),
        );
    }
    let folder = unique_temp_path("scratch");
    let workspace = Workspace::with_cleanup(folder.clone(), docker.cleanup_script(&folder))?;
    let kind = tools.and_then(|tools| tools.find("kind"));
    check_image_and_folder(docker, image, &workspace, kind).await?;
    Ok("Docker sees the temporary folder, and kind can use the node image".into())
}

fn read_inotify_instance_limit() -> Option<u32> {
    let text = fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok()?;
    text.trim().parse().ok()
}

/// Returns advice on how to get a node image that can't be pulled.
pub fn missing_image_hint(image: &str) -> &'static str {
    if image == DEFAULT_NODE_IMAGE {
        "With no registry, build one with ci/node-image/build in Landfall's source, \
         or name another with --node-image"
    } else {
        "Check its name, or load it with `docker load`"
    }
}

/// Removes the containers and networks of the runs that have ended, and returns their workspaces.
pub async fn remove_abandoned_containers() -> Result<Vec<PathBuf>> {
    let docker = Docker::connect("the kind backend").await?;
    let workspaces = docker.list_workspaces().await?;
    let abandoned: Vec<PathBuf> = workspaces
        .into_iter()
        .filter(|folder| workspace::is_abandoned(folder))
        .collect();

    for folder in &abandoned {
        let script = docker.cleanup_script(folder);
        process::output(duct::cmd("/bin/sh", ["-c", script.as_str()]))
            .await
            .context("removing containers")?;
    }

    // The script carries on after a failure, so ask Docker what is left.
    let remaining = docker.list_workspaces().await?;
    if let Some(folder) = remaining.iter().find(|folder| abandoned.contains(folder)) {
        return Err(Error::new(format!(
            "Docker did not remove all that belongs to {}",
            folder.display()
        )));
    }
    Ok(abandoned)
}
