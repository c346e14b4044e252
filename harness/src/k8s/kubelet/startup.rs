//! Finds what keeps a kubelet from creating the containers of a pod that it has admitted.
//!
//! Such a pod stays `Pending`, and the kubelet keeps trying. What depends on the image's content or
//! on the node's files can't be told from API objects, and is not covered.

use super::is_valid_image;
use crate::k8s::objects::{ConfigId, Kind, Objects};
use crate::k8s::pod::{ConfigUse, Container, Pod};

/// The reason of a container whose pod's volumes or sandbox are not ready.
pub const CONTAINER_CREATING: &str = "ContainerCreating";
const CONFIG_ERROR: &str = "CreateContainerConfigError";
const INVALID_IMAGE_NAME: &str = "InvalidImageName";
/// The reason of a container whose program exits as soon as it starts.
pub const CRASH_LOOP: &str = "CrashLoopBackOff";
/// The reasons for which a container waits to be created.
pub const START_FAILURE_REASONS: [&str; 3] = [CONTAINER_CREATING, CONFIG_ERROR, INVALID_IMAGE_NAME];

/// Linux's limit on the length of a host name.
const MAX_HOST_NAME_LENGTH: usize = 64;

/// Why one of a pod's containers can't be created, or does not keep running.
#[derive(Debug, Clone, PartialEq)]
pub struct StartFailure {
    pub container: String,
    /// The reason in the container's waiting state.
    pub reason: &'static str,
    pub message: String,
    /// What the user could change.
    pub fix: String,
    /// The ConfigMap or Secret that does not exist, if that is the cause.
    pub missing: Option<ConfigId>,
}

impl StartFailure {
    pub fn new(
        container: &str,
        reason: &'static str,
        message: String,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            container: container.into(),
            reason,
            message,
            fix: fix.into(),
            missing: None,
        }
    }

    /// Describes the failure as [`Pod::stuck_container`] would from the pod's status.
    pub fn describe(&self) -> String {
        format!(
            "container {}: {}: {}",
            self.container, self.reason, self.message
        )
    }
}

/// Returns what keeps `pod` from starting. A missing ConfigMap or Secret that `is_assumed` accepts
/// counts as there. It comes last in any case, because the other causes are certain.
pub fn find_start_failure(
    pod: &Pod,
    objects: &Objects,
    is_assumed: impl Fn(&ConfigId) -> bool,
) -> Option<StartFailure> {
    let uses = pod.config_uses();
    let find_missing_config = || {
        let missing = uses
            .iter()
            .find(|used| !objects.configs.contains_key(&used.config) && !is_assumed(&used.config));
        missing.map(explain_missing_config)
    };

    find_unusable_claim(pod, objects)
        .or_else(|| find_long_host_name(pod))
        .or_else(|| {
            let mut containers = pod.spec.all_containers();
            containers.find_map(|container| find_container_failure(pod, container))
        })
        .or_else(|| uses.iter().find_map(|used| find_missing_key(used, objects)))
        .or_else(find_missing_config)
}

/// Returns a failure if the ConfigMap or Secret exists, and lacks the key that is used.
pub fn find_missing_key(used: &ConfigUse, objects: &Objects) -> Option<StartFailure> {
    let key = used.key?;
    let config = objects.configs.get(&used.config)?;
    let is_binary = config.binary_data.contains_key(key);
    // A ConfigMap's binary data can be a file, but not a variable.
    if config.data.contains_key(key) || (is_binary && used.volume.is_some()) {
        return None;
    }

    let id = &used.config;
    let fix = format!("Add {key} to the data of {id}, or use a key that it has.");
    Some(explain_config_use(
        used,
        format!("{id} has no key {key}"),
        fix,
    ))
}

fn explain_missing_config(used: &ConfigUse) -> StartFailure {
    let id = &used.config;
    let fix = format!("Create {id}, or mark the reference `optional: true`.");
    StartFailure {
        missing: Some(id.clone()),
        ..explain_config_use(used, format!("{id} does not exist"), fix)
    }
}

fn explain_config_use(used: &ConfigUse, cause: String, fix: String) -> StartFailure {
    match used.volume {
        Some(volume) => explain_failed_mount(used.container, volume, &cause, fix),
        None => StartFailure::new(used.container, CONFIG_ERROR, cause, fix),
    }
}

fn explain_failed_mount(container: &str, volume: &str, cause: &str, fix: String) -> StartFailure {
    let message = format!("FailedMount of the volume {volume}: {cause}");
    StartFailure::new(container, CONTAINER_CREATING, message, fix)
}

/// The scheduler waits for a pod's claims to be bound, so this finds only pods that bypass it.
fn find_unusable_claim(pod: &Pod, objects: &Objects) -> Option<StartFailure> {
    pod.node()?;
    pod.spec.mounted_volumes().find_map(|(container, volume)| {
        let name = volume.claim_name(&pod.metadata.name)?;
        let state = match objects.claim(&pod.metadata.namespace, &name) {
            Some(claim) if claim.is_bound() => return None,
            // The controller manager makes an ephemeral volume's claim just after the pod.
            None if volume.ephemeral.is_none() => "does not exist",
            _ => "is not bound",
        };
        let cause = format!("{} {name} {state}", Kind::PersistentVolumeClaim.name());
        let fix = format!("Create the claim {name}, and a PersistentVolume for it.");
        Some(explain_failed_mount(
            &container.name,
            &volume.name,
            &cause,
            fix,
        ))
    })
}

fn find_long_host_name(pod: &Pod) -> Option<StartFailure> {
    let spec = &pod.spec;
    let subdomain = spec
        .subdomain
        .as_ref()
        .filter(|_| spec.set_hostname_as_fqdn)?;
    let host = spec.hostname.as_ref().unwrap_or(&pod.metadata.name);
    let namespace = &pod.metadata.namespace;
    let name = format!("{host}.{subdomain}.{namespace}.svc.cluster.local");
    if name.len() <= MAX_HOST_NAME_LENGTH {
        return None;
    }

    Some(StartFailure::new(
        &spec.containers.first()?.name,
        CONTAINER_CREATING,
        format!("its host name {name} is longer than {MAX_HOST_NAME_LENGTH} characters"),
        "Shorten the names, or drop setHostnameAsFQDN.",
    ))
}

fn find_container_failure(pod: &Pod, container: &Container) -> Option<StartFailure> {
    let failure = |reason, message, fix| StartFailure::new(&container.name, reason, message, fix);

    if !is_valid_image(&container.image) {
        return Some(failure(
            INVALID_IMAGE_NAME,
            format!("\"{}\" is not a valid image reference", container.image),
            "Write the image as [REGISTRY/]PATH[:TAG], with a path in lower case and no empty part.",
        ));
    }
    if let Some(variable) = find_undefined_path_variable(container) {
        return Some(failure(
            CONFIG_ERROR,
            format!("a subPathExpr uses the variable {variable}, which has no value"),
            "Give the variable a value in the container's env.",
        ));
    }

    let own = &container.security_context;
    let shared = &pod.spec.security_context;
    let must_not_be_root = own.run_as_non_root.or(shared.run_as_non_root) == Some(true);
    (must_not_be_root && own.run_as_user.or(shared.run_as_user) == Some(0)).then(|| {
        failure(
            CONFIG_ERROR,
            "it has runAsNonRoot, and its runAsUser is 0".into(),
            "Set runAsUser to another user, or runAsNonRoot to false.",
        )
    })
}

/// Finds a `$(NAME)` in a `subPathExpr` that is empty or not defined. Any name may come from
/// `envFrom`, so a container that has one gets the benefit of the doubt.
fn find_undefined_path_variable(container: &Container) -> Option<&str> {
    let mounts = container.volume_mounts.iter();
    mounts
        .flat_map(|mount| mount.sub_path_expr.split("$(").skip(1))
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .find(
            |name| match container.env.iter().rfind(|entry| entry.name == *name) {
                Some(entry) => entry.value.is_empty() && entry.value_from.is_none(),
                None => container.env_from.is_empty(),
            },
        )
}
