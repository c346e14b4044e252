//! What `landfall doctor` and `landfall clean` need to know of Docker.

use std::path::PathBuf;

use super::docker::{Docker, STOCK_IMAGE};
use crate::util::error::{Context, Error, Result};
use crate::util::process::workspace;

/// What kind's own documentation advises for clusters of several nodes.
const INOTIFY_INSTANCES: u32 = 512;

/// Each thing that the kind backend needs: a remark if it is there, or what to do.
pub async fn diagnose_docker(node_image: Option<&str>) -> Vec<Result<String>> {
    let docker = match Docker::connect("the kind backend").await {
        Ok(docker) => docker,
        Err(fault) => return vec![Err(fault)],
    };
    let image = docker.choose_image(node_image).await;
    let image = if docker.has_image(&image).await {
        Ok(format!("Docker has the node image {image}"))
    } else if docker
        .run(&["manifest", "inspect", "--", &image])
        .await
        .is_ok()
    {
        Ok(format!(
            "the node image {image} will be pulled on first use"
        ))
    } else {
        Err(Error::new(format!(
            "Docker does not have the image {image}, and can't reach it. {}",
            image_cure(&image)
        )))
    };
    let instances = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_instances")
        .ok()
        .and_then(|text| text.trim().parse::<u32>().ok());
    let inotify = instances.filter(|count| *count < INOTIFY_INSTANCES).map(|count| {
        Ok(format!("fs.inotify.max_user_instances is {count}; if a cluster of many nodes does not start, raise it to {INOTIFY_INSTANCES}"))
    });
    [Ok("Docker's daemon answers".into()), image]
        .into_iter()
        .chain(inotify)
        .collect()
}

pub fn image_cure(image: &str) -> &'static str {
    if image == STOCK_IMAGE {
        "With no registry, build one with ci/node-image/build in Landfall's source, or name another with --node-image"
    } else {
        "Check its name, or load it with `docker load`"
    }
}

/// Removes the containers and networks of the runs that have ended, and returns their workspaces.
pub async fn remove_abandoned_containers() -> Result<Vec<PathBuf>> {
    let docker = Docker::connect("the kind backend").await?;
    let abandoned: Vec<PathBuf> = docker
        .workspaces()
        .await?
        .into_iter()
        .filter(|folder| workspace::is_abandoned(folder))
        .collect();
    for folder in &abandoned {
        crate::util::process::output(duct::cmd("/bin/sh", ["-c", &docker.removal(folder)]))
            .await
            .context("removing containers")?;
    }
    match docker
        .workspaces()
        .await?
        .iter()
        .find(|folder| abandoned.contains(folder))
    {
        Some(folder) => Err(Error::new(format!(
            "Docker did not remove all that belongs to {}",
            folder.display()
        ))),
        None => Ok(abandoned),
    }
}
