//! Computes the labels that the operator gives a node.
//!
//! As in the real operator, the result does not depend on the node's taints or role. An operand
//! that is switched off still gets its deploy label.

use super::policy::Policy;
use super::table::{GpuClusterRules, Table};
use crate::k8s::labels::Labels;
use crate::model::hardware::mig::CONFIG_LABEL as MIG_CONFIG_LABEL;

/// The prefix of the deploy labels, by which each operand selects its nodes.
pub const DEPLOY_LABEL_PREFIX: &str = "nvidia.com/gpu.deploy.";

/// The prefix of the labels of Node Feature Discovery (NFD).
const NFD_LABEL_PREFIX: &str = "feature.node.kubernetes.io/";

/// The prefix of NFD's labels about a node's operating system.
pub const OS_LABEL_PREFIX: &str = "feature.node.kubernetes.io/system-os_release.";
/// The labels without which the operator makes no operands, each with the value that is assumed.
pub const REQUIRED_OS_LABELS: [(&str, &str); 2] = [
    ("feature.node.kubernetes.io/system-os_release.ID", "ubuntu"),
    (
        "feature.node.kubernetes.io/system-os_release.VERSION_ID",
        "22.04",
    ),
];

pub(super) const GPU_PRESENT_LABEL: &str = "nvidia.com/gpu.present";

/// A user sets this label to `false` to keep all operands off a node.
const OPERANDS_LABEL: &str = "nvidia.com/gpu.deploy.operands";

/// The name in the MIG manager's deploy label.
const MIG_MANAGER: &str = "mig-manager";

/// The workload type of a node that runs containers and not virtual machines.
const CONTAINER_WORKLOAD: &str = "container";

/// The ways in which NFD names an NVIDIA GPU: by its PCI vendor, or by its class and vendor.
const NVIDIA_PCI_DEVICES: [&str; 3] = ["10de", "0300_10de", "0302_10de"];

/// Parts of the product names that the operator takes to support MIG.
const MIG_CAPABLE_PRODUCTS: [&str; 3] = ["h100", "a100", "a30"];

/// Returns all the labels that a node has once the operator has reconciled it.
pub fn reconcile_labels(policy: &Policy, current: &Labels) -> Labels {
    let mut labels = current.clone();
    if has_nvidia_pci_device(current) {
        label_gpu_node(policy, &mut labels);
    } else {
        label_node_without_gpu(policy.table, &mut labels);
    }
    labels
}

/// Like [`reconcile_labels`], for a GPUCluster. That knows no workload types, and no opt-out label.
pub fn reconcile_cluster_labels(
    table: &Table,
    rules: &GpuClusterRules,
    current: &Labels,
) -> Labels {
    let mut labels = current.clone();
    if !has_nvidia_pci_device(current) {
        label_node_without_gpu(table, &mut labels);
        return labels;
    }

    labels.insert(GPU_PRESENT_LABEL.into(), "true".into());
    let kept: Vec<&str> = rules
        .labels
        .iter()
        .chain(&rules.kept_labels)
        .map(String::as_str)
        .collect();
    remove_deploy_labels_except(table, &mut labels, &kept);
    for name in &rules.labels {
        labels
            .entry(deploy_label(name))
            .or_insert_with(|| "true".into());
    }
    labels
}

/// Returns whether the operator has labelled a node as a GPU node.
pub fn is_gpu_present(labels: &Labels) -> bool {
    label_value(labels, GPU_PRESENT_LABEL) == "true"
}

fn label_node_without_gpu(table: &Table, labels: &mut Labels) {
    let had_gpu = is_gpu_present(labels);
    if had_gpu {
        labels.insert(GPU_PRESENT_LABEL.into(), "false".into());
    }
    if had_gpu || table.strips_other_nodes {
        remove_deploy_labels_except(table, labels, &[]);
    }
}

fn label_gpu_node(policy: &Policy, labels: &mut Labels) {
    labels.insert(GPU_PRESENT_LABEL.into(), "true".into());

    let needs_default_mig_config = is_mig_capable(labels)
        && policy.is_enabled("migManager.enabled")
        && default_mig_config(policy) == "all-disabled"
        && label_value(labels, MIG_CONFIG_LABEL).is_empty();
    if needs_default_mig_config {
        labels.insert(MIG_CONFIG_LABEL.into(), "all-disabled".into());
    }

    if label_value(labels, OPERANDS_LABEL) == "false" {
        remove_deploy_labels_except(policy.table, labels, &[]);
    } else {
        set_deploy_labels(policy, labels);
    }
}

/// The CRD fills in the default only if `migManager.config` is there at all.
fn default_mig_config<'a>(policy: &Policy<'a>) -> &'a str {
    match policy.get_str("migManager.config.default") {
        "" if policy.spec["migManager"]["config"]
            .as_object()
            .is_some_and(|own| !own.contains_key("default")) =>
        {
            "all-disabled"
        }
        name => name,
    }
}

/// Adds the deploy labels of the node's workload type, and removes those of the other types.
/// A label that already has a value keeps it, which is how a user turns an operand off on a node.
fn set_deploy_labels(policy: &Policy, labels: &mut Labels) {
    let workload_type = workload_type(policy, labels);
    let runs_containers = workload_type == CONTAINER_WORKLOAD;
    let wanted = deploy_names(policy, workload_type);

    let mut kept: Vec<&str> = wanted.iter().map(String::as_str).collect();
    if runs_containers {
        kept.push(MIG_MANAGER);
    }
    remove_deploy_labels_except(policy.table, labels, &kept);

    for name in wanted {
        let value = labels
            .entry(deploy_label(name))
            .or_insert_with(|| "true".into());
        if value.is_empty() && policy.table.fills_empty_labels {
            *value = "true".into();
        }
    }

    if runs_containers && is_mig_capable(labels) {
        labels
            .entry(deploy_label(MIG_MANAGER))
            .or_insert_with(|| "true".into());
    }
}

/// Returns what a node's GPUs are for: `container`, `vm-passthrough` or `vm-vgpu`.
///
/// The node's label wins over the ClusterPolicy's default. An unknown value is ignored.
fn workload_type<'a>(policy: &'a Policy, labels: &'a Labels) -> &'a str {
    if !policy.is_enabled("sandboxWorkloads.enabled") {
        return CONTAINER_WORKLOAD;
    }

    let candidates = [
        label_value(labels, "nvidia.com/gpu.workload.config"),
        policy.get_str("sandboxWorkloads.defaultWorkload"),
    ];
    candidates
        .into_iter()
        .find(|name| policy.table.workloads.contains_key(*name))
        .unwrap_or(CONTAINER_WORKLOAD)
}

/// Returns the names in the deploy labels that a node of this workload type gets.
fn deploy_names<'a>(policy: &Policy<'a>, workload_type: &str) -> &'a [String] {
    let table = policy.table;
    if policy.get_str("sandboxWorkloads.mode") == "kata"
        && let Some(names) = table.kata_workloads.get(workload_type)
    {
        return names;
    }
    table
        .workloads
        .get(workload_type)
        .map(Vec::as_slice)
        .unwrap_or_default()
}

/// Removes the deploy labels that the operator manages, except those with a name in `kept`.
fn remove_deploy_labels_except(table: &Table, labels: &mut Labels, kept: &[&str]) {
    let managed = table.managed_deploy_names();
    labels.retain(|key, _| match key.strip_prefix(DEPLOY_LABEL_PREFIX) {
        Some(name) => !managed.contains(name) || kept.contains(&name),
        None => true,
    });
}

/// Returns the key of the deploy label with this name, such as `driver`.
pub fn deploy_label(name: &str) -> String {
    format!("{DEPLOY_LABEL_PREFIX}{name}")
}

/// Whether NFD has given a node one of the labels by which the operator finds GPUs.
pub fn has_nvidia_pci_device(labels: &Labels) -> bool {
    NVIDIA_PCI_DEVICES.iter().any(|device| {
        let key = format!("{NFD_LABEL_PREFIX}pci-{device}.present");
        label_value(labels, &key) == "true"
    })
}

/// Returns whether the operator takes a node's GPUs to support Multi-Instance GPU (MIG).
fn is_mig_capable(labels: &Labels) -> bool {
    let has_vgpu = !label_value(labels, "nvidia.com/vgpu.host-driver-version").is_empty();
    if has_vgpu {
        return false;
    }
    if let Some(capable) = labels.get("nvidia.com/mig.capable") {
        return capable == "true";
    }

    let product = label_value(labels, "nvidia.com/gpu.product").to_lowercase();
    MIG_CAPABLE_PRODUCTS
        .iter()
        .any(|model| product.contains(model))
}

/// Returns a label's value, or an empty string if the label is missing.
fn label_value<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}
