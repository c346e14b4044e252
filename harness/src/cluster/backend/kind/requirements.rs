//! What the kind backend needs of Docker and of a node image, besides that they exist.

use std::env;
use std::net::IpAddr;
use std::path::Path;

use semver::Version;
use url::Url;

use super::docker::{Docker, workspace_label};
use crate::util::error::{Error, Result};
use crate::util::process;
use crate::util::process::workspace::Workspace;

/// The first Kubernetes whose kubeadm does not read the format `v1beta3`.
const FIRST_WITHOUT_V1BETA3: (u64, u64) = (1, 37);
/// The first kind that writes the next format.
const FIRST_KIND_WITH_V1BETA4: (u64, u64) = (0, 32);

/// Fails if Docker's daemon is on another machine. The cluster would listen on that one's loopback.
pub async fn check_daemon_is_local(docker: &Docker) -> Result<()> {
    let template = "{{.Endpoints.docker.Host}}";
    // The current context takes DOCKER_HOST into account. Podman's `docker` has no contexts.
    let context = docker
        .run(&["context", "inspect", "--format", template])
        .await;
    let address = context
        .or_else(|_| env::var("DOCKER_HOST"))
        .unwrap_or_default();
    match remote_host(address.trim()) {
        None => Ok(()),
        Some(host) => Err(Error::new(format!(
            "Docker's daemon is on {host}, and the kind backend needs one on this machine. Unset \
             DOCKER_HOST, or choose another `docker context`"
        ))),
    }
}

fn remote_host(address: &str) -> Option<String> {
    let url = Url::parse(address).ok()?;
    let host = url.host_str()?;
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_loopback = host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback());
    (["tcp", "ssh", "http", "https"].contains(&url.scheme()) && !is_loopback).then(|| host.into())
}

/// Runs `image` once with `workspace` mounted. Fails if the daemon sees something else at that
/// path, or if `kind` can't make a cluster of the image. `kind` is `None` if it is not installed.
pub async fn check_image_and_folder(
    docker: &Docker,
    image: &str,
    workspace: &Workspace,
    kind: Option<&Path>,
) -> Result<()> {
    workspace.write("probe/file", "")?;
    let folder = workspace.path().join("probe");
    let volume = format!("{}:/probe:ro,z", folder.display());
    let label = workspace_label(workspace.path());

    let mut command = vec!["run", "--rm", "--network", "none", "--label", &label];
    command.extend(["--volume", &volume, "--entrypoint", "/bin/sh", "--", image]);
    command.extend([
        "-c",
        "cat /kind/version; echo; test -f /probe/file || echo unseen",
    ]);
    let output = docker.run(&command).await.map_err(|error| Error {
        message: format!("Docker can't run {image} with the temporary folder mounted"),
        ..error
    })?;

    if output.contains("unseen") {
        return Err(Error::new(format!(
            "Docker's daemon can't see the temporary folder {}, as happens if it runs in a virtual \
             machine, a snap or another container. Set TMPDIR to a folder that it shares",
            env::temp_dir().display()
        )));
    }
    check_kubeadm_format(image, find_version(&output), kind_version(kind).await)
}

async fn kind_version(kind: Option<&Path>) -> Option<(u64, u64)> {
    let output = process::output(duct::cmd(kind?, ["version"])).await.ok()?;
    find_version(&String::from_utf8_lossy(&output.stdout))
}

/// Returns the major and minor number of the first word like `v1.2.3`.
fn find_version(text: &str) -> Option<(u64, u64)> {
    let mut words = text.split_whitespace();
    let version = words.find_map(|word| Version::parse(word.strip_prefix('v')?).ok())?;
    Some((version.major, version.minor))
}

/// A kind of unknown version is taken for the pinned one.
fn check_kubeadm_format(
    image: &str,
    kubernetes: Option<(u64, u64)>,
    kind: Option<(u64, u64)>,
) -> Result<()> {
    match kubernetes {
        Some((major, minor))
            if (major, minor) >= FIRST_WITHOUT_V1BETA3 && kind < Some(FIRST_KIND_WITH_V1BETA4) =>
        {
            Err(Error::new(format!(
                "the node image {image} has Kubernetes {major}.{minor}, whose kubeadm does not read \
                 the v1beta3 configuration that this kind writes. Use an image of 1.36 or older, \
                 --backend local, or kind 0.32 or newer from --bin-dir"
            )))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_daemon_on_another_host_is_remote() {
        for local in [
            "",
            "unix:///var/run/docker.sock",
            "tcp://127.0.0.1:2375",
            "tcp://[::1]:2375",
            "tcp://localhost:2376",
        ] {
            assert_eq!(remote_host(local), None, "{local}");
        }
        for remote in [
            "ssh://me:secret@builder.example",
            "tcp://builder.example:2376",
        ] {
            assert_eq!(remote_host(remote).as_deref(), Some("builder.example"));
        }
    }

    #[test]
    fn an_image_is_refused_only_if_kind_is_too_old_for_it() {
        let check = |kubernetes, kind| {
            check_kubeadm_format("my/node", find_version(kubernetes), find_version(kind))
        };
        let old_kind = "kind v0.31.0 go1.25.5 linux/amd64";
        for kubernetes in ["v1.37.0-rc.1", "v1.38.2"] {
            let error = check(kubernetes, old_kind).unwrap_err();
            assert!(
                error
                    .message
                    .starts_with("the node image my/node has Kubernetes 1.3")
            );
        }
        assert!(check("v1.36.1", old_kind).is_ok());
        assert!(check("v1.37.0", "kind v0.32.0 go1.26.3 linux/arm64").is_ok());
    }
}
