//! The labels that the operator gives a node. Taints, roles and operand switches play no part.

use super::policy::Policy;
use crate::k8s::labels::Labels;

pub const DEPLOY: &str = "nvidia.com/gpu.deploy.";
pub const PRESENT: &str = "nvidia.com/gpu.present";
const MIG_MANAGER: &str = "mig-manager";
const PCI_DEVICES: [&str; 3] = ["10de", "0300_10de", "0302_10de"];

pub fn reconciled(policy: &Policy, current: &Labels) -> Labels {
    let (table, mut labels) = (policy.table, current.clone());
    let value = |key: &str| current.get(key).map_or("", String::as_str);
    let known = table.known_labels();
    let keep_only = |labels: &mut Labels, kept: &[&str]| {
        labels.retain(|key, _| {
            key.strip_prefix(DEPLOY)
                .is_none_or(|end| !known.contains(end) || kept.contains(&end))
        });
    };
    if !PCI_DEVICES
        .iter()
        .any(|device| value(&format!("feature.node.kubernetes.io/pci-{device}.present")) == "true")
    {
        if value(PRESENT) == "true" {
            labels.insert(PRESENT.into(), "false".into());
        }
        if value(PRESENT) == "true" || table.strips_other_nodes {
            keep_only(&mut labels, &[]);
        }
        return labels;
    }
    labels.insert(PRESENT.into(), "true".into());
    let has_mig = is_mig_capable(current);
    if has_mig
        && policy.is_on("migManager.enabled")
        && policy.text("migManager.config.default") == "all-disabled"
    {
        let config = labels.entry("nvidia.com/mig.config".into()).or_default();
        if config.is_empty() {
            *config = "all-disabled".into();
        }
    }
    if value(&format!("{DEPLOY}operands")) == "false" {
        keep_only(&mut labels, &[]);
        return labels;
    }

    let choices = [
        value("nvidia.com/gpu.workload.config"),
        policy.text("sandboxWorkloads.defaultWorkload"),
    ];
    let is_valid = |name: &&str| {
        policy.is_on("sandboxWorkloads.enabled") && table.workloads.contains_key(*name)
    };
    let workload = choices.into_iter().find(is_valid).unwrap_or("container");
    let for_kata = table
        .kata_workloads
        .get(workload)
        .filter(|_| policy.text("sandboxWorkloads.mode") == "kata");
    let wanted: Vec<&str> = for_kata
        .or(table.workloads.get(workload))
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect();
    let mig_manager: &[&str] = if workload == "container" {
        &[MIG_MANAGER]
    } else {
        &[]
    };
    keep_only(&mut labels, &[&wanted, mig_manager].concat());
    for end in wanted {
        let label = labels
            .entry(format!("{DEPLOY}{end}"))
            .or_insert_with(|| "true".into());
        if label.is_empty() && table.fills_empty_labels {
            *label = "true".into();
        }
    }
    if has_mig && workload == "container" {
        labels
            .entry(format!("{DEPLOY}{MIG_MANAGER}"))
            .or_insert_with(|| "true".into());
    }
    labels
}

fn is_mig_capable(labels: &Labels) -> bool {
    let product = labels
        .get("nvidia.com/gpu.product")
        .map(|product| product.to_lowercase())
        .unwrap_or_default();
    let by_product = || {
        ["h100", "a100", "a30"]
            .iter()
            .any(|model| product.contains(model))
    };
    labels
        .get("nvidia.com/vgpu.host-driver-version")
        .is_none_or(String::is_empty)
        && labels
            .get("nvidia.com/mig.capable")
            .map_or_else(by_product, |capable| capable == "true")
}
