//! Builds the DaemonSets that the operator deploys for a ClusterPolicy.
//!
//! They match the real ones only in what decides admission and placement. Each starts as a file
//! from a checkout's assets or as an entry in the table, and then gets the policy's settings.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::labels::{DEPLOY_LABEL_PREFIX, NFD_LABEL_PREFIX, deploy_label};
use super::policy::Policy;
use super::table::{Operand, Table};
use crate::k8s::labels::Labels;
use crate::model::plan::{OperatorPlan, SelectorMerge};
use crate::util::json::merge;

/// The NFD label that holds a node's kernel version, without NFD's prefix.
const KERNEL_VERSION_FEATURE: &str = "kernel-version.full";

/// The architectures that are left out of a precompiled driver's name. The longer ones come first,
/// because they contain the shorter ones.
const KERNEL_ARCHITECTURES: [&str; 4] = ["x86_64_64k", "aarch64_64k", "x86_64", "aarch64"];

/// Returns the DaemonSets of the operands that the policy turns on, by name.
///
/// `gpu_nodes` has the name and labels of each GPU node. Only precompiled drivers depend on it,
/// because they need one DaemonSet for each kernel.
pub fn daemon_sets(
    policy: &Policy,
    plan: &OperatorPlan,
    gpu_nodes: &[(&str, Labels)],
) -> Result<BTreeMap<String, Value>, String> {
    let mut daemon_sets = Vec::new();
    for (name, operand) in &policy.table.operands {
        if !is_deployed(policy, operand) {
            continue;
        }

        let daemon_set = build_daemon_set(policy, plan, name, operand)?;
        if operand.is_driver && policy.is_enabled("driver.usePrecompiled") {
            for (kernel, os) in find_kernels(gpu_nodes)? {
                daemon_sets.push(precompiled_driver(daemon_set.clone(), name, kernel, &os));
            }
        } else {
            daemon_sets.push(daemon_set);
        }
    }

    let mut by_name = BTreeMap::new();
    for daemon_set in daemon_sets {
        let name = daemon_set["metadata"]["name"].as_str().unwrap_or_default();
        by_name.insert(name.to_owned(), daemon_set);
    }
    Ok(by_name)
}

/// Returns the names of the RuntimeClasses that the operator creates.
pub fn runtime_classes<'a>(policy: &'a Policy) -> Vec<&'a str> {
    if policy.is_enabled("cdi.nriPluginEnabled") {
        return vec![];
    }

    let mut classes = vec![policy.get_str("operator.runtimeClass")];
    if policy.is_enabled("cdi.enabled") {
        classes.extend(["nvidia-cdi", "nvidia-legacy"]);
    }
    classes
}

fn is_deployed(policy: &Policy, operand: &Operand) -> bool {
    operand
        .when
        .iter()
        .all(|(setting, value)| policy.get(setting) == value)
}

fn build_daemon_set(
    policy: &Policy,
    plan: &OperatorPlan,
    name: &str,
    operand: &Operand,
) -> Result<Value, String> {
    let mut daemon_set = match &plan.assets {
        Some(assets) => assets.get(name).cloned().ok_or_else(|| {
            format!("the assets have no DaemonSet {name}, which this version deploys")
        })?,
        None => daemon_set_from_table(policy.table, name, operand),
    };

    if let Some(pod) = daemon_set.pointer_mut("/spec/template/spec") {
        complete_containers(pod, policy, operand);
        apply_pod_settings(pod, policy, operand);
        apply_node_selection(pod, policy, plan.selector_merge);
    }
    apply_labels(&mut daemon_set, policy);
    apply_update_strategy(&mut daemon_set, policy, operand);

    let namespace_patch = json!({"metadata": {"namespace": plan.namespace}});
    merge(&mut daemon_set, &namespace_patch);
    Ok(daemon_set)
}

/// Builds a substitute for the operand's file in the operator's assets.
fn daemon_set_from_table(table: &Table, name: &str, operand: &Operand) -> Value {
    let mut main_container = privileged_container(&operand.deploy);
    let main_container_patch = json!({
        "resources": operand.resources,
        "ports": operand.port.map(|port| [json!({"containerPort": port})]),
    });
    merge(&mut main_container, &main_container_patch);
    if let Some(path) = &operand.mount_path {
        main_container["volumeMounts"][0]["mountPath"] = path.as_str().into();
    }

    let mut containers = vec![main_container];
    for sidecar in &operand.sidecars {
        containers.push(privileged_container(sidecar));
    }

    let selector_key = deploy_label(&operand.deploy);
    let mut pod = json!({
        "serviceAccountName": operand.account,
        "nodeSelector": {selector_key: "true"},
        "containers": containers,
    });
    merge(&mut pod, &table.pod);
    if let Some(patch) = &operand.pod {
        merge(&mut pod, patch);
    }

    let mut labels = json!(operand.labels);
    labels["app"] = name.into();
    let strategy = if operand.is_driver {
        "OnDelete"
    } else {
        "RollingUpdate"
    };
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {
            "name": name,
            "labels": labels,
        },
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "updateStrategy": {"type": strategy},
            "template": {
                "metadata": {"labels": labels},
                "spec": pod,
            },
        },
    })
}

/// Returns a container that is privileged and mounts the host, as the real operands do.
fn privileged_container(name: &str) -> Value {
    json!({
        "name": name,
        "securityContext": {"privileged": true},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    })
}

/// Fills in the images and resources that an asset leaves to the operator. Like the operator, it
/// drops the optional containers that are off, and the mounts of volumes that the pod lacks.
fn complete_containers(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let section = &operand.section;
    let repository = policy
        .get_if_set(&format!("{section}.repository"))
        .and_then(Value::as_str)
        .unwrap_or("nvcr.io/nvidia");
    let image_patch = json!({"image": format!("{repository}/{}:model", operand.image)});
    let resources = policy.get_if_set(&format!("{section}.resources"));

    let volumes = pod["volumes"].as_array().into_iter().flatten();
    let volume_names: Vec<Value> = volumes.map(|volume| volume["name"].clone()).collect();

    for field in ["containers", "initContainers"] {
        let Some(containers) = pod.get_mut(field).and_then(Value::as_array_mut) else {
            continue;
        };
        containers.retain(|container| is_container_enabled(policy, container));

        for container in containers {
            merge(container, &image_patch);
            if field == "containers"
                && let Some(resources) = resources
            {
                container["resources"] = resources.clone();
            }
            if let Some(Value::Array(mounts)) = container.get_mut("volumeMounts") {
                mounts.retain(|mount| volume_names.contains(&mount["name"]));
            }
        }
    }
}

fn is_container_enabled(policy: &Policy, container: &Value) -> bool {
    let name = container["name"].as_str().unwrap_or_default();
    match policy.table.optional_containers.get(name) {
        Some(setting) => policy.is_enabled(setting),
        None => true,
    }
}

/// Copies the settings that affect admission and scheduling into the pod spec.
fn apply_pod_settings(pod: &mut Value, policy: &Policy, operand: &Operand) {
    let host_network = format!("{}.hostNetwork", operand.section);
    for (field, setting) in [
        ("tolerations", "daemonsets.tolerations"),
        ("priorityClassName", "daemonsets.priorityClassName"),
        ("securityContext", "daemonsets.podSecurityContext"),
        ("hostNetwork", host_network.as_str()),
    ] {
        replace_field(pod, field, policy, setting);
    }

    if operand.runtime_class && !policy.is_enabled("cdi.nriPluginEnabled") {
        replace_field(pod, "runtimeClassName", policy, "operator.runtimeClass");
    }
}

/// Applies `daemonsets.affinity` and `daemonsets.nodeSelector`, as far as `selector_merge` allows.
fn apply_node_selection(pod: &mut Value, policy: &Policy, selector_merge: SelectorMerge) {
    if selector_merge == SelectorMerge::Ignored {
        return;
    }
    replace_field(pod, "affinity", policy, "daemonsets.affinity");

    let mut selector = clone_map_setting(policy, "daemonsets.nodeSelector");
    if selector_merge == SelectorMerge::Protected {
        selector.retain(|key, _| !key.starts_with(DEPLOY_LABEL_PREFIX));
    }
    merge(pod, &json!({"nodeSelector": selector}));
}

/// Replaces a field of the pod spec with a setting's value, if the policy has that setting.
fn replace_field(pod: &mut Value, field: &str, policy: &Policy, setting: &str) {
    if let Some(value) = policy.get_if_set(setting)
        && let Some(fields) = pod.as_object_mut()
    {
        fields.insert(field.into(), value.clone());
    }
}

/// Adds `daemonsets.labels` to the DaemonSet and to its pods.
fn apply_labels(daemon_set: &mut Value, policy: &Policy) {
    let labels = clone_map_setting(policy, "daemonsets.labels");
    // The operator does not let a user change these two on pods, because selectors rely on them.
    let mut pod_labels = labels.clone();
    pod_labels.retain(|key, _| key != "app" && key != "app.kubernetes.io/part-of");

    let patch = json!({
        "metadata": {"labels": labels},
        "spec": {"template": {"metadata": {"labels": pod_labels}}},
    });
    merge(daemon_set, &patch);
}

fn apply_update_strategy(daemon_set: &mut Value, policy: &Policy, operand: &Operand) {
    let max_unavailable = policy.get_str("daemonsets.rollingUpdate.maxUnavailable");
    let strategy = if policy.get_str("daemonsets.updateStrategy") == "OnDelete" {
        json!({
            "type": "OnDelete",
            "rollingUpdate": null,
        })
    } else if max_unavailable.is_empty() || operand.is_driver {
        json!({})
    } else {
        json!({
            "type": "RollingUpdate",
            "rollingUpdate": {"maxUnavailable": int_or_string(max_unavailable)},
        })
    };
    merge(daemon_set, &json!({"spec": {"updateStrategy": strategy}}));
}

/// Converts text to Kubernetes' `IntOrString`, in which a count must be a number and not a string.
fn int_or_string(text: &str) -> Value {
    match text.parse::<u32>() {
        Ok(count) => count.into(),
        Err(_) => text.into(),
    }
}

/// Returns a copy of a setting that is a map, or an empty map if it is anything else.
fn clone_map_setting(policy: &Policy, setting: &str) -> Map<String, Value> {
    policy.get(setting).as_object().cloned().unwrap_or_default()
}

/// Returns each kernel version of the GPU nodes, with its operating system, such as `rhel9.4`.
fn find_kernels<'a>(gpu_nodes: &'a [(&str, Labels)]) -> Result<BTreeMap<&'a str, String>, String> {
    let mut kernels: BTreeMap<&str, String> = BTreeMap::new();
    for (node, labels) in gpu_nodes {
        let kernel = require_nfd_label(node, labels, KERNEL_VERSION_FEATURE)?;
        let os_id = require_nfd_label(node, labels, "system-os_release.ID")?;
        let os_version = require_nfd_label(node, labels, "system-os_release.VERSION_ID")?;
        let os = format!("{os_id}{os_version}");

        if kernels.get(kernel).is_some_and(|other_os| *other_os != os) {
            return Err(format!(
                "the operator can't deploy precompiled drivers for the kernel {kernel} on two \
                 operating systems"
            ));
        }
        kernels.insert(kernel, os);
    }
    Ok(kernels)
}

fn require_nfd_label<'a>(node: &str, labels: &'a Labels, feature: &str) -> Result<&'a str, String> {
    let key = format!("{NFD_LABEL_PREFIX}{feature}");
    match labels.get(&key) {
        Some(value) => Ok(value.as_str()),
        None => Err(format!(
            "precompiled drivers need the label {key}, which the node {node} lacks"
        )),
    }
}

/// Turns the driver's DaemonSet into one that is named after a kernel and selects its nodes.
fn precompiled_driver(mut daemon_set: Value, name: &str, kernel: &str, os: &str) -> Value {
    let name = format!("{name}-{}-{os}", sanitize_kernel_version(kernel));
    let kernel_label = format!("{NFD_LABEL_PREFIX}{KERNEL_VERSION_FEATURE}");
    let patch = json!({
        "metadata": {"name": name},
        "spec": {"template": {"spec": {"nodeSelector": {kernel_label: kernel}}}},
    });
    merge(&mut daemon_set, &patch);
    daemon_set
}

/// Makes a kernel version fit into an object's name: `5.14.0-1.el9_4.x86_64` is `5.14.0-1.el9.4`.
fn sanitize_kernel_version(kernel: &str) -> String {
    let mut version = kernel.to_owned();
    for architecture in KERNEL_ARCHITECTURES {
        version = version.replace(architecture, "");
    }
    version
        .replace('_', ".")
        .trim_end_matches('.')
        .to_lowercase()
}
