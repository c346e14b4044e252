//! Builds the DaemonSets that the operator deploys for a ClusterPolicy.
//!
//! They match the real ones in what decides admission, placement and rollouts. Each starts as a file
//! from a checkout's assets or as an entry in the table, and then gets the policy's settings.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::containers;
use super::labels::{DEPLOY_LABEL_PREFIX, deploy_label};
use super::node_os::{KERNEL_LABEL, NodeOs, require_kernel, sanitize_kernel_version};
use super::policy::Policy;
use super::table::{Operand, Table};
use crate::k8s::labels::Labels;
use crate::model::plan::{OperatorPlan, SelectorMerge};
use crate::util::hex::hex;
use crate::util::json::{is_truthy, merge};

/// The annotation of a pod template that changes with every setting which the real template has.
const SETTINGS_ANNOTATION: &str = "landfall/settings";

/// The deploy names of the operands that NVIDIADriver resources take the place of.
pub const DRIVER_OPERANDS: [&str; 2] = ["driver", "vgpu-manager"];

/// The name and the labels of a node.
pub type LabelledNode<'a> = (&'a str, &'a Labels);

/// Returns the operands that the policy turns on, each with its name.
pub fn enabled<'a>(policy: &Policy<'a>) -> impl Iterator<Item = (&'a String, &'a Operand)> {
    let has_own_drivers = policy.is_enabled("driver.useNvidiaDriverCRD");
    let operands = policy.table.operands.iter();
    operands.filter(move |(_, operand)| {
        let mut conditions = operand.when.iter();
        conditions.all(|(setting, value)| policy.get(setting) == value)
            && !(has_own_drivers && DRIVER_OPERANDS.contains(&operand.deploy.as_str()))
    })
}

/// Returns an operand's DaemonSets. Precompiled drivers have one for each kernel of `gpu_nodes`, and
/// any other driver is for the operating system of the first.
pub fn daemon_sets(
    policy: &Policy,
    plan: &OperatorPlan,
    name: &str,
    operand: &Operand,
    gpu_nodes: &[LabelledNode],
) -> Result<Vec<Value>, String> {
    if !operand.is_driver || !policy.is_enabled("driver.usePrecompiled") {
        let no_labels = Labels::new();
        let os = NodeOs::of(gpu_nodes.first().map_or(&no_labels, |(_, labels)| labels));
        return Ok(vec![build_daemon_set(
            policy,
            plan,
            name,
            operand,
            &os.tag(policy.table),
        )?]);
    }

    let mut daemon_sets = Vec::new();
    for (kernel, os) in find_kernels(gpu_nodes)? {
        let mut daemon_set =
            build_daemon_set(policy, plan, name, operand, &format!("{kernel}-{os}"))?;
        let patch = json!({
            "metadata": {"name": format!("{name}-{}-{os}", sanitize_kernel_version(kernel))},
            "spec": {"template": {"spec": {"nodeSelector": {KERNEL_LABEL: kernel}}}},
        });
        merge(&mut daemon_set, &patch);
        daemon_sets.push(daemon_set);
    }
    Ok(daemon_sets)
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

fn build_daemon_set(
    policy: &Policy,
    plan: &OperatorPlan,
    name: &str,
    operand: &Operand,
    os_tag: &str,
) -> Result<Value, String> {
    let mut daemon_set = match &plan.assets {
        Some(assets) => assets.get(name).cloned().ok_or_else(|| {
            format!("the assets have no DaemonSet {name}, which this version deploys")
        })?,
        None => daemon_set_from_table(policy.table, name, operand),
    };

    if let Some(pod) = daemon_set.pointer_mut("/spec/template/spec") {
        containers::complete(pod, policy, operand, os_tag);
        apply_pod_settings(pod, policy, operand);
        apply_node_selection(pod, policy, plan.selector_merge);
    }
    apply_labels(&mut daemon_set, policy);
    apply_update_strategy(&mut daemon_set, policy, operand);
    annotate_settings(&mut daemon_set, &template_settings(policy, operand));

    let namespace_patch = json!({"metadata": {"namespace": plan.namespace}});
    merge(&mut daemon_set, &namespace_patch);
    Ok(daemon_set)
}

/// Builds a substitute for the operand's file in the operator's assets.
pub(super) fn daemon_set_from_table(table: &Table, name: &str, operand: &Operand) -> Value {
    let mut main_container = privileged_container(&operand.container);
    let main_container_patch = json!({
        "resources": operand.resources,
        "ports": operand.port.map(|port| [json!({"containerPort": port})]),
    });
    merge(&mut main_container, &main_container_patch);
    if let Some(path) = &operand.mount_path {
        main_container["volumeMounts"][0]["mountPath"] = path.as_str().into();
    }

    let mut containers = vec![main_container];
    for sidecar in operand.sidecars.keys() {
        containers.push(privileged_container(sidecar));
    }

    let selector_key = deploy_label(&operand.deploy);
    let mut pod = json!({
        "serviceAccountName": operand.account,
        "nodeSelector": {selector_key: "true"},
        "containers": containers,
        "initContainers": operand.init_containers.keys().map(|name| privileged_container(name)).collect::<Value>(),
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

/// Returns the values of the settings that reach an operand's pod template. One that is off, empty
/// or the default of Kubernetes is the same as none.
pub(super) fn template_settings(policy: &Policy, operand: &Operand) -> Value {
    let switches = policy.table.optional_containers.values();
    let unused_sections: Vec<&str> = switches
        .filter(|switch| !policy.is_enabled(switch))
        .filter_map(|switch| switch.strip_suffix("enabled"))
        .collect();

    let paths = policy.table.settings.iter().chain(&operand.settings);
    paths
        .filter(|path| {
            !unused_sections
                .iter()
                .any(|section| path.starts_with(section))
        })
        .map(|path| (path, policy.get(path)))
        .filter(|(_, value)| is_truthy(value) && *value != "IfNotPresent")
        .map(|(path, value)| (path, value.clone()))
        .collect()
}

/// Makes a workload's pod template change whenever `settings` do.
pub(super) fn annotate_settings(workload: &mut Value, settings: &Value) {
    let annotations = json!({SETTINGS_ANNOTATION: short_hash(&settings.to_string())});
    merge(
        workload,
        &json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}),
    );
}

pub fn short_hash(text: &str) -> String {
    hex(&Sha256::digest(text)[..5])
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
pub(super) fn replace_field(pod: &mut Value, field: &str, policy: &Policy, setting: &str) {
    if let Some(value) = policy.get_if_set(setting)
        && let Some(fields) = pod.as_object_mut()
    {
        fields.insert(field.into(), value.clone());
    }
}

/// Adds `daemonsets.labels` to the DaemonSet and to its pods.
pub(super) fn apply_labels(daemon_set: &mut Value, policy: &Policy) {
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

pub(super) fn apply_update_strategy(daemon_set: &mut Value, policy: &Policy, operand: &Operand) {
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
fn find_kernels<'a>(gpu_nodes: &[LabelledNode<'a>]) -> Result<BTreeMap<&'a str, String>, String> {
    let mut kernels: BTreeMap<&str, String> = BTreeMap::new();
    for (node, labels) in gpu_nodes {
        let kernel = require_kernel(node, labels)?;
        let NodeOs { id, version } = NodeOs::of(labels);
        let os = format!("{id}{version}");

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
