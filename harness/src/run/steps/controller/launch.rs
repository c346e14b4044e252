//! Reads what a pod's container would be started with, and starts a program with that instead.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::shell_words;
use crate::cluster::Cluster;
use crate::cluster::client::api::if_found;
use crate::cluster::sandbox::bubblewrap::LocalCommand;
use crate::cluster::sandbox::container::ImageCommand;
use crate::cluster::sandbox::{Launch, POD_ADDRESS, Process, Sandbox};
use crate::k8s::kubelet::container::{PodContainer, decode_config};
use crate::k8s::objects::{Kind, Objects};
use crate::k8s::paths::collection_path;
use crate::k8s::pod::{Pod, ROOT_CERTIFICATE};
use crate::model::plan::{ArgumentUse, ControllerPlan, Program, ReplacedContainer};
use crate::util::error::{Error, Result};

/// Longer than any case takes, so that no token has to be renewed.
const TOKEN_LIFETIME_SECONDS: u32 = 24 * 3600;
/// The longest name that Linux accepts for a host.
const MAX_HOSTNAME_CHARS: usize = 63;
const SHELLS: [&str; 4] = ["sh", "bash", "ash", "dash"];

/// Reads the container of `pod` and its tokens. Returns `None` if the pod is gone.
pub async fn read_container(
    cluster: &Cluster,
    pod: &Pod,
    objects: &Objects,
    replaced: &ReplacedContainer,
) -> Result<Option<PodContainer>> {
    let api = &cluster.cache.exempt_api;
    let meta = &pod.metadata;
    let Some(mut json) = if_found(api.get::<Value>(&Kind::Pod.path(meta)).await)? else {
        return Ok(None);
    };
    for field in ["podIP", "hostIP"] {
        json["status"][field] = POD_ADDRESS.into();
        json["status"][format!("{field}s")] = json!([{"ip": POD_ADDRESS}]);
    }

    let mut container = PodContainer::new(json, replaced.container.as_deref())
        .map_err(|problem| Error::new(format!("{} {problem}", replaced.workload)))?;
    container.remove_mounts(|path| replaced.mounts.contains_key(path));
    if let Some(node) = pod.node().and_then(|name| objects.nodes.get(name)) {
        container.allocatable = node.status.allocatable.clone();
    }

    let accounts = collection_path("v1", "serviceaccounts", &meta.namespace);
    let path = format!("{accounts}/{}/token", pod.spec.service_account());
    for audience in container.token_audiences() {
        let audiences: Vec<&String> = [&audience]
            .into_iter()
            .filter(|own| !own.is_empty())
            .collect();
        let request = json!({"spec": {
            "audiences": audiences,
            "expirationSeconds": TOKEN_LIFETIME_SECONDS,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": meta.name},
        }});
        // Without its pod or its account, a kubelet would not get the token either.
        let Some(reply) = if_found(api.create(&path, &request).await)? else {
            return Ok(None);
        };
        let reply: Value = reply.json()?;
        let token = reply["status"]["token"].as_str().unwrap_or_default();
        cluster.record_token(token);
        container.tokens.insert(audience, token.into());
    }
    Ok(Some(container))
}

/// Reads the labels and annotations of a container's pod again.
pub async fn read_metadata(cluster: &Cluster, container: &mut PodContainer) -> Result<()> {
    let name = container.pod["metadata"]["name"]
        .as_str()
        .unwrap_or_default();
    let path = format!(
        "{}/{name}",
        Kind::Pod.collection_path(container.namespace())
    );
    if let Some(pod) = if_found(cluster.cache.api.get::<Value>(&path).await)? {
        container.pod["metadata"] = pod["metadata"].clone();
    }
    Ok(())
}

/// Reads the ConfigMaps and Secrets of a container. One that is gone keeps its last content.
pub async fn read_configs(
    cluster: &Cluster,
    sandbox: &Sandbox,
    container: &mut PodContainer,
) -> Result<()> {
    for id in container.config_ids() {
        let Some(object) = if_found(cluster.cache.api.get::<Value>(&id.path()).await)? else {
            continue;
        };
        let mut data = decode_config(id.kind, &object);
        if id.kind == Kind::ConfigMap && id.name == ROOT_CERTIFICATE {
            data.insert("ca.crt".into(), sandbox.root_certificate().into());
        }
        container.configs.insert(id, data);
    }
    Ok(())
}

/// Works out a start of the program. The error says what the container lacks.
pub fn plan_launch(
    container: &PodContainer,
    plan: &ControllerPlan,
    replaced: &ReplacedContainer,
) -> Result<Launch, String> {
    let mut variables = container.variables()?;
    variables.extend(plan.environment.clone());
    let pod = &container.pod;
    let hostname = pod["spec"]["hostname"]
        .as_str()
        .or(pod["metadata"]["name"].as_str());
    Ok(Launch {
        hostname: hostname
            .unwrap_or_default()
            .chars()
            .take(MAX_HOSTNAME_CHARS)
            .collect(),
        namespace: container.namespace().into(),
        volumes: container.volumes(&variables)?,
        user_mounts: replaced.mounts.clone().into_iter().collect(),
        probes: container.probes(&variables)?,
        listens_on_443: container.declares_port(443),
        variables,
    })
}

pub async fn start_program(
    cluster: &Cluster,
    sandbox: &Sandbox,
    container: &PodContainer,
    plan: &ControllerPlan,
    replaced: &ReplacedContainer,
    launch: Launch,
    scratch: &Path,
) -> Result<Process> {
    let command = container.words("command", &launch.variables);
    let arguments = container.words("args", &launch.variables);
    match &plan.program {
        Program::Command(line) => {
            let flags = flags_in(&command).unwrap_or_default();
            let arguments = [&plan.arguments[..], flags, &arguments].concat();
            let words = shlex::split(line).unwrap_or_default();
            let named = words
                .iter()
                .chain(&plan.arguments)
                .map(|word| plan.folder.join(word));
            let mut needed_paths: Vec<PathBuf> = named.filter(|path| path.is_file()).collect();
            needed_paths.push(scratch.into());
            let command = LocalCommand {
                words: shell_words(
                    line,
                    &arguments,
                    replaced.arguments == ArgumentUse::Appended,
                ),
                folder: &plan.folder,
                needed_paths,
            };
            sandbox.start_command(&cluster.tools, launch, command)
        }
        Program::Image(image) => {
            let command = ImageCommand {
                image,
                command,
                arguments: [&plan.arguments[..], &arguments].concat(),
                working_dir: container.container["workingDir"].as_str(),
                user: container.security_setting("runAsUser"),
                group: container.security_setting("runAsGroup"),
            };
            sandbox.start_image(launch, command).await
        }
    }
}

/// Returns the flags that follow the program in a container's `command`. `None` means that other
/// words do, such as a script, of which the user's command may or may not take the place.
pub fn flags_in(command: &[String]) -> Option<&[String]> {
    let Some((program, rest)) = command.split_first() else {
        return Some(&[]);
    };
    let is_shell = SHELLS.contains(&program.rsplit('/').next().unwrap_or_default());
    let is_flag =
        |word: &String| word.starts_with("--") || (word.starts_with('-') && word.contains('='));
    rest.first()
        .is_none_or(|word| is_flag(word) && !is_shell)
        .then_some(rest)
}
