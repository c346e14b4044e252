//! What kind can't do, and so skips.

use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;
use crate::model::plan::{Action, Case, NodePlan, TaintEdit};

/// Each is a container with systemd, containerd and a kubelet.
const MAX_NODES: usize = 12;
const MAX_CORES: u32 = 1024;

/// Kubernetes adds and removes these to follow a node's real condition.
const MANAGED_TAINTS: [&str; 7] = [
    "not-ready",
    "unreachable",
    "unschedulable",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "network-unavailable",
];

pub fn reason_to_skip(case: &Case) -> Option<String> {
    let count = case.all_nodes().count();
    if count > MAX_NODES {
        return Some(format!(
            "it has {count} nodes, and the kind backend runs up to {MAX_NODES}"
        ));
    }
    let edits = case.steps.iter().flat_map(|step| match &step.action {
        Action::EditNodes(edit) => edit.taints.as_slice(),
        _ => &[],
    });
    let added = edits.filter_map(|edit| match edit {
        TaintEdit::Add(taint) => Some(taint),
        TaintEdit::Remove { .. } => None,
    });
    let managed = case
        .all_nodes()
        .flat_map(|node| &node.taints)
        .chain(added)
        .find(|taint| is_managed(taint));
    managed
        .map(|taint| format!("Kubernetes would take {taint} off a healthy kind node"))
        .or_else(|| case.all_nodes().find_map(unfit))
}

pub fn is_managed(taint: &Taint) -> bool {
    taint
        .key
        .strip_prefix("node.kubernetes.io/")
        .is_some_and(|name| MANAGED_TAINTS.contains(&name))
}

fn unfit(node: &NodePlan) -> Option<String> {
    let own_arch = if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    };
    let label = |key: &str| node.labels.get(key).map_or("", String::as_str);
    let (name, os, arch) = (
        &node.name,
        label("kubernetes.io/os"),
        label("kubernetes.io/arch"),
    );
    if (os, arch) != ("linux", own_arch) {
        Some(format!(
            "the node {name} is {os}/{arch}, and kind's nodes are linux/{own_arch}"
        ))
    } else if node.is_cordoned
        || node
            .other_capacity
            .iter()
            .any(|(name, amount)| name.contains('/') && *amount > Quantity::default())
    {
        Some(format!(
            "the node {name} is cordoned or has extended resources in its dump, which a fresh kubelet would not"
        ))
    } else if node.cpu > Quantity::whole(MAX_CORES) || node.memory < Quantity::gibibytes(1) {
        Some(format!(
            "the node {name} must have at most {MAX_CORES} CPUs and at least 1Gi of memory on kind"
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_kind_cannot_be_is_named() {
        let reason = |nodes: &str, step: &str| {
            reason_to_skip(&crate::load::case_from(&format!(
                "cluster: {{nodes: {nodes}}}\nsteps: [{step}{{expect: {{allocates: {{}}}}}}]"
            )))
            .unwrap_or_default()
        };
        assert_eq!(reason("{name: n, count: 12, cpu: 96}", ""), "");
        assert!(reason("{name: n, count: 12}", "{node: {add: {name: m}}},").contains("13 nodes"));
        assert!(reason("{name: n, os: windows}", "").contains("windows"));
        assert!(
            reason(
                "{name: n}",
                "{node: {nodes: n, taint: 'node.kubernetes.io/disk-pressure:NoSchedule'}},"
            )
            .contains("disk-pressure")
        );
    }
}
