//! Finds the cases that the kind backend can't run, so that they are skipped with a reason.

use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;
use crate::model::plan::{Action, Case, NodePlan, TaintEdit};

/// Nodes are costly, because each is a container with systemd, containerd and a kubelet.
const MAX_NODES: usize = 12;
const MAX_CORES: u32 = 1024;

/// The architecture of kind's nodes, which is that of the host.
const HOST_ARCH: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// The taints under `node.kubernetes.io/` that Kubernetes adds and removes to follow a node's real
/// condition.
const MANAGED_TAINTS: [&str; 7] = [
    "not-ready",
    "unreachable",
    "unschedulable",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "network-unavailable",
];

/// Returns why kind can't run the case, or `None` if it can.
pub fn reason_to_skip(case: &Case) -> Option<String> {
    let node_count = case.node_count();
    if node_count > MAX_NODES {
        return Some(format!(
            "it has {node_count} nodes, and the kind backend runs up to {MAX_NODES}"
        ));
    }
    let nodes = case.all_nodes();
    if let Some(taint) = find_managed_taint(case, &nodes) {
        return Some(format!(
            "Kubernetes would take {taint} off a healthy kind node"
        ));
    }
    nodes.iter().find_map(describe_unsupported_node)
}

/// Whether Kubernetes itself adds and removes this taint.
pub fn is_managed_taint(taint: &Taint) -> bool {
    taint
        .key
        .strip_prefix("node.kubernetes.io/")
        .is_some_and(|name| MANAGED_TAINTS.contains(&name))
}

/// Finds a managed taint that the case declares on a node, or adds in a step.
fn find_managed_taint<'a>(case: &'a Case, nodes: &'a [NodePlan]) -> Option<&'a Taint> {
    let declared = nodes.iter().flat_map(|node| &node.taints);
    let edits = case.steps.iter().flat_map(|step| match &step.action {
        Action::EditNodes(edit) => edit.taints.as_slice(),
        _ => &[],
    });
    let added = edits.filter_map(|edit| match edit {
        TaintEdit::Add(taint) => Some(taint),
        TaintEdit::Remove { .. } => None,
    });
    declared.chain(added).find(|taint| is_managed_taint(taint))
}

/// Returns why a real kubelet can't act as this node, or `None` if it can.
fn describe_unsupported_node(node: &NodePlan) -> Option<String> {
    let name = &node.name;

    let label = |key: &str| node.labels.get(key).map_or("", String::as_str);
    let os = label("kubernetes.io/os");
    let arch = label("kubernetes.io/arch");
    if os != "linux" || arch != HOST_ARCH {
        return Some(format!(
            "the node {name} is {os}/{arch}, and kind's nodes are linux/{HOST_ARCH}"
        ));
    }

    let has_extended_resources = node
        .other_capacity
        .iter()
        .any(|(resource, amount)| resource.contains('/') && *amount > Quantity::default());
    if node.is_cordoned || has_extended_resources {
        return Some(format!(
            "the node {name} is cordoned or has extended resources in its dump, \
             which a fresh kubelet would not"
        ));
    }

    let mut resources = node.other_capacity.iter();
    if !node.is_dumped && resources.any(|(name, _)| name.starts_with("hugepages-")) {
        return Some(format!(
            "the node {name} has huge pages, which a kind node shares with its host"
        ));
    }

    if node.cpu > Quantity::from_units(MAX_CORES) || node.memory < Quantity::from_gibibytes(1) {
        return Some(format!(
            "the node {name} must have at most {MAX_CORES} CPUs and at least 1Gi of memory on kind"
        ));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::case_from;

    /// Returns the reason to skip a case with these nodes, or an empty string. `first_step` is
    /// empty or ends in a comma.
    fn skip_reason(nodes: &str, first_step: &str) -> String {
        let case = case_from(&format!(
            "cluster: {{nodes: {nodes}}}\nsteps: [{first_step}{{expect: {{allocates: {{}}}}}}]"
        ));
        reason_to_skip(&case).unwrap_or_default()
    }

    #[test]
    fn skip_reason_names_what_kind_cannot_do() {
        assert_eq!(skip_reason("{name: n, count: 12, cpu: 96}", ""), "");

        let add_node = "{node: {add: {name: m}}},";
        assert!(skip_reason("{name: n, count: 12}", add_node).contains("13 nodes"));

        assert!(skip_reason("{name: n, os: windows}", "").contains("windows"));

        let add_taint = "{node: {nodes: n, taint: 'node.kubernetes.io/disk-pressure:NoSchedule'}},";
        assert!(skip_reason("{name: n}", add_taint).contains("disk-pressure"));
    }
}
