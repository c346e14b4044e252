//! Tells from a container's mounts whether it can reach the kubelet's folders for plugins.

use std::path::{Path, PathBuf};

use crate::k8s::PLUGIN_FOLDER;
use crate::k8s::pod::{Container, PodSpec, VolumeMount};

const REGISTRY_FOLDER: &str = "/var/lib/kubelet/plugins_registry";

/// Returns the container's mount of exactly the kubelet's device plugin folder, if it has one.
pub fn plugin_folder_mount<'a>(pod: &PodSpec, container: &'a Container) -> Option<&'a VolumeMount> {
    find_host_mount(pod, container, PLUGIN_FOLDER)
}

fn find_host_mount<'a>(
    pod: &PodSpec,
    container: &'a Container,
    folder: &str,
) -> Option<&'a VolumeMount> {
    let mut mounts = container.volume_mounts.iter();
    mounts.find(|mount| host_path(pod, mount).is_some_and(|path| path == Path::new(folder)))
}

/// Whether one of the pod's long-running containers mounts the kubelet's device plugin folder.
pub fn mounts_plugin_folder(pod: &PodSpec) -> bool {
    pod.long_running_containers()
        .any(|container| plugin_folder_mount(pod, container).is_some())
}

/// Whether the container mounts the folder in which the kubelet looks for the sockets of all kinds
/// of plugin.
pub fn mounts_registry(pod: &PodSpec, container: &Container) -> bool {
    find_host_mount(pod, container, REGISTRY_FOLDER).is_some_and(|mount| !mount.read_only)
}

/// Whether the pod mounts the folder in which DRA drivers register, and is no CSI driver. Those
/// register there too.
pub fn registers_dra_driver(pod: &PodSpec) -> bool {
    pod.long_running_containers()
        .any(|container| find_host_mount(pod, container, REGISTRY_FOLDER).is_some())
        && !pod
            .all_containers()
            .any(|container| container.image.contains("csi"))
}

/// Whether a plugin that looks in `default_folder` can put its socket beside the kubelet's. A
/// folder that its command line names counts as well.
pub fn can_register(pod: &PodSpec, container: &Container, default_folder: &str) -> bool {
    let named_folder = plugin_folder_mount(pod, container)
        .map(|mount| mount.mount_path.trim_end_matches('/'))
        .filter(|folder| names_folder(container, folder));
    named_folder
        .into_iter()
        .chain([default_folder])
        .any(|folder| is_writable_plugin_folder(pod, container, Path::new(folder)))
}

fn names_folder(container: &Container, folder: &str) -> bool {
    container
        .command_line()
        .flat_map(|part| part.split([' ', '=']))
        .any(|word| Path::new(word) == Path::new(folder))
}

/// Whether `folder`, inside the container, is the kubelet's folder and can be written to.
fn is_writable_plugin_folder(pod: &PodSpec, container: &Container, folder: &Path) -> bool {
    container.mount_at(folder).is_some_and(|(mount, below)| {
        !mount.read_only
            && host_path(pod, mount)
                .is_some_and(|path| path.join(below) == Path::new(PLUGIN_FOLDER))
    })
}

/// Returns the path on the host that a mount exposes, if its volume is a `hostPath`.
fn host_path(pod: &PodSpec, mount: &VolumeMount) -> Option<PathBuf> {
    let host_path = pod.volume_of(mount)?.host_path.as_ref()?;
    Some(Path::new(&host_path.path).join(&mount.sub_path))
}
