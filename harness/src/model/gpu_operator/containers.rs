//! Gives an operand's containers their images, variables and configuration.

use serde_json::{Value, json};

use super::operands::short_hash;
use super::policy::Policy;
use super::table::Operand;
use crate::model::observation::KNOWN_IMAGE_VARIABLE;
use crate::util::json::items;

/// The variable of a driver's container that changes with whatever needs the driver to be reloaded.
pub const INSTALL_DIGEST_VARIABLE: &str = "DRIVER_CONFIG_DIGEST";

const PLUGIN_CONFIGS_FOLDER: &str = "/available-configs";
const PLUGIN_CONFIG_FILE: &str = "/config/config.yaml";
const MIG_CONFIG_FOLDER: &str = "/mig-parted-config";

/// Completes the containers of a pod from the table or from an asset. Like the operator, it drops
/// the optional containers that are off, and the mounts of volumes that the pod lacks.
///
/// `os_tag` is the ending of the tags of the images that depend on the nodes' operating system.
pub fn complete(pod: &mut Value, policy: &Policy, operand: &Operand, os_tag: &str) {
    if !pod.is_object() {
        return;
    }
    let volume_names: Vec<Value> = items(&pod["volumes"])
        .map(|volume| volume["name"].clone())
        .collect();
    let resources = policy.get_if_set(&format!("{}.resources", operand.section));

    for field in ["containers", "initContainers"] {
        let Some(containers) = pod.get_mut(field).and_then(Value::as_array_mut) else {
            continue;
        };
        containers.retain(|container| container.is_object() && is_enabled(policy, container));
        for container in containers {
            let name = container["name"].as_str().unwrap_or_default();
            let section = operand
                .sidecars
                .get(name)
                .or(operand.init_containers.get(name));
            set_image(
                container,
                policy,
                section.unwrap_or(&operand.section),
                os_tag,
            );
            if let (Some(resources), "containers") = (resources, field) {
                container["resources"] = resources.clone();
            }
            if let Some(Value::Array(mounts)) = container.get_mut("volumeMounts") {
                mounts.retain(|mount| volume_names.contains(&mount["name"]));
            }
        }
    }

    leave_out_made_config_maps(pod);
    mount_named_objects(pod, policy, operand);
    // The operator sets GFD's own variables after the user's, and every other operand's before them.
    let is_gfd = operand.section == "gfd";
    if is_gfd {
        apply_env_and_args(pod, policy, operand);
    }
    if operand.reads_plugin_config {
        give_plugin_config(pod, policy, operand);
    }
    if operand.reads_mig_config {
        give_mig_config(pod, policy, operand);
    }
    if !is_gfd {
        apply_env_and_args(pod, policy, operand);
    }
    if operand.is_driver && !policy.table.install_settings.is_empty() {
        set_install_digest(pod, policy, operand);
    }
}

fn set_install_digest(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    let settings = policy
        .table
        .install_settings
        .iter()
        .map(|path| policy.get_if_set(path).unwrap_or(&Value::Null));
    let inputs: Vec<&Value> = containers
        .map(|container| &container["image"])
        .chain(settings)
        .collect();
    let digest = short_hash(&json!(inputs).to_string());
    for container in containers_named(pod, |own| own == operand.container) {
        set_env(container, INSTALL_DIGEST_VARIABLE, digest.as_str());
    }
}

fn is_enabled(policy: &Policy, container: &Value) -> bool {
    let name = container["name"].as_str().unwrap_or_default();
    let setting = policy.table.optional_containers.get(name);
    setting.is_none_or(|setting| policy.is_enabled(setting))
}

fn set_image(container: &mut Value, policy: &Policy, section: &str, os_tag: &str) {
    let default_name = policy.table.defaults.get(&format!("{section}.image"));
    let image = image(policy, section, os_tag);
    // Whatever a user calls a mirrored image, its place in the operand says what it runs.
    if let Some(name) = default_name.and_then(Value::as_str)
        && !image.contains(&format!("/{name}:"))
    {
        set_env(container, KNOWN_IMAGE_VARIABLE, name);
    }
    container["image"] = image.into();
}

fn image(policy: &Policy, section: &str, os_tag: &str) -> String {
    let part = |name: &str| match policy.get(&format!("{section}.{name}")) {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        number => number.to_string(),
    };
    let [repository, name, version] = ["repository", "image", "version"].map(part);
    // With no repository, `image` may be a whole reference.
    let is_whole = name.contains([':', '@']);
    let name = if name.is_empty() {
        section.to_lowercase()
    } else {
        name
    };
    let path = if repository.is_empty() || is_whole {
        name
    } else {
        format!("{repository}/{name}")
    };

    if version.is_empty() || is_whole {
        path
    } else if version.starts_with("sha256:") {
        format!("{path}@{version}")
    } else if policy.table.os_suffixed.iter().any(|own| own == section) {
        format!("{path}:{version}-{os_tag}")
    } else {
        format!("{path}:{version}")
    }
}

/// The ConfigMaps that an asset names are those that the real operator makes, and the model does not.
fn leave_out_made_config_maps(pod: &mut Value) {
    for volume in pod
        .get_mut("volumes")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        if let Some(source) = volume.get_mut("configMap").and_then(Value::as_object_mut) {
            source.insert("optional".into(), true.into());
        }
    }
}

/// Returns the name of the user's own ConfigMap or Secret that a setting gives.
pub fn named_object<'a>(policy: &Policy<'a>, setting: &str) -> Option<&'a str> {
    let name = policy.get_str(setting);
    let is_made = policy.table.made_config_maps.iter().any(|own| own == name);
    (!name.is_empty() && !is_made).then_some(name)
}

/// Mounts each ConfigMap and Secret that the policy names, so that a pod can't start without it.
fn mount_named_objects(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let config_maps = operand
        .config_maps
        .iter()
        .map(|setting| (setting, "configMap", "name"));
    let secrets = operand
        .secrets
        .iter()
        .map(|setting| (setting, "secret", "secretName"));
    for (setting, source, name_field) in config_maps.chain(secrets) {
        let Some(name) = named_object(policy, setting) else {
            continue;
        };
        let volume = volume_name(setting);
        push(
            pod,
            "volumes",
            json!({"name": volume, source: {name_field: name}}),
        );
        let folder = match setting.as_str() {
            "devicePlugin.config.name" => PLUGIN_CONFIGS_FOLDER.into(),
            "migManager.config.name" => MIG_CONFIG_FOLDER.into(),
            _ => format!("/{volume}"),
        };
        for container in containers_named(pod, |own| {
            own == operand.container || is_config_manager(own)
        }) {
            if let Some(Value::Array(mounts)) = container.get_mut("volumeMounts") {
                mounts.retain(|mount| mount["mountPath"] != folder);
            }
            push(
                container,
                "volumeMounts",
                json!({"name": volume, "mountPath": folder}),
            );
        }
    }
}

fn volume_name(setting: &str) -> String {
    setting.to_lowercase().replace('.', "-")
}

fn is_config_manager(container_name: &str) -> bool {
    container_name.starts_with("config-manager")
}

fn give_plugin_config(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let has_config = policy.is_enabled("devicePlugin.config.name");
    for container in containers_named(pod, |own| own == operand.container) {
        if let Some(strategy) = policy.get_if_set("mig.strategy").and_then(Value::as_str) {
            set_env(container, "MIG_STRATEGY", strategy);
        }
        if has_config {
            set_env(container, "CONFIG_FILE", PLUGIN_CONFIG_FILE);
        }
        set_env(container, "MPS_ROOT", "/run/nvidia/mps");
    }
    for manager in containers_named(pod, is_config_manager) {
        set_env(manager, "CONFIG_FILE_SRCDIR", PLUGIN_CONFIGS_FOLDER);
        set_env(manager, "CONFIG_FILE_DST", PLUGIN_CONFIG_FILE);
        set_env(
            manager,
            "DEFAULT_CONFIG",
            policy.get_str("devicePlugin.config.default"),
        );
        set_env(manager, "FALLBACK_STRATEGIES", "empty");
    }
}

/// With no file, the model of the MIG manager has the built-in layouts.
fn give_mig_config(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let file = named_object(policy, "migManager.config.name")
        .map(|_| format!("{MIG_CONFIG_FOLDER}/config.yaml"));
    for container in containers_named(pod, |own| own == operand.container) {
        set_env(
            container,
            "CONFIG_FILE",
            file.as_deref().unwrap_or_default(),
        );
    }
}

fn apply_env_and_args(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let setting = |name: &str| {
        let path = format!("{}.{name}", operand.section);
        policy
            .get_if_set(&path)
            .filter(|_| operand.settings.contains(&path))
    };
    for container in containers_named(pod, |own| own == operand.container) {
        if let Some(arguments) = setting("args") {
            container["args"] = arguments.clone();
        }
        for variable in setting("env").into_iter().flat_map(items) {
            let name = variable["name"].as_str().unwrap_or_default();
            set_env(container, name, variable["value"].clone());
        }
    }
}

fn containers_named(
    pod: &mut Value,
    is_wanted: impl Fn(&str) -> bool,
) -> impl Iterator<Item = &mut Value> {
    let fields = pod.as_object_mut().into_iter().flatten();
    fields
        .filter(|(field, _)| matches!(field.as_str(), "containers" | "initContainers"))
        .filter_map(|(_, containers)| containers.as_array_mut())
        .flatten()
        .filter(move |container| container["name"].as_str().is_some_and(&is_wanted))
}

fn set_env(container: &mut Value, name: &str, value: impl Into<Value>) {
    if let Some(Value::Array(variables)) = container.get_mut("env") {
        variables.retain(|variable| variable["name"] != name);
    }
    push(
        container,
        "env",
        json!({"name": name, "value": value.into()}),
    );
}

/// Appends to the list in a field of `object`, which must be a map.
pub fn push(object: &mut Value, field: &str, item: Value) {
    match &mut object[field] {
        Value::Array(list) => list.push(item),
        other => *other = json!([item]),
    }
}
