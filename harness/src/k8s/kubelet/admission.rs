//! The kubelet's admission. A pod that it rejects ends as `Failed`, and never starts.

use std::sync::Arc;

use super::preemption::{choose_victims, is_critical};
use crate::k8s::capacity::{Shortage, find_shortage, is_extended_resource};
use crate::k8s::labels::OS_LABEL;
use crate::k8s::objects::Node;
use crate::k8s::placement::{Blocker, PlacementRules};
use crate::k8s::pod::{Pod, PodSpec};

/// The reason for a pod whose devices a kubelet could not allocate.
pub const UNEXPECTED_ADMISSION_ERROR: &str = "UnexpectedAdmissionError";

/// The sysctls that a kubelet allows without `allowedUnsafeSysctls`.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// Why a kubelet refuses to run a pod, as the pod's status reports it.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub reason: String,
    pub message: String,
}

impl Rejection {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
        }
    }
}

/// What a kubelet decides about a new pod.
#[derive(Debug)]
pub enum Admission<'a> {
    Admitted,
    /// The pod is critical, and fits once these pods have been stopped.
    Preempts(Vec<&'a Arc<Pod>>),
    Rejected(Rejection),
}

/// Decides on a pod that no scheduler has checked. `neighbours` already hold their part of `node`.
pub fn admit<'a>(pod: &Pod, node: &Node, neighbours: &[&'a Arc<Pod>]) -> Admission<'a> {
    if let Some(rejection) = find_unsupported(pod, node) {
        return Admission::Rejected(rejection);
    }

    let spec = without_unlisted_resources(&pod.spec, node);
    let blockers = PlacementRules::for_pod(&spec).blockers(node);
    if let Some(blocker) = blockers.first() {
        let reason = match blocker {
            Blocker::Taint(_) => "TaintToleration",
            _ => "NodeAffinity",
        };
        return Admission::Rejected(Rejection::new(reason, blocker.to_string()));
    }

    let Some(shortage) = find_shortage(&spec, node, neighbours) else {
        return Admission::Admitted;
    };
    let reason = match &shortage {
        Shortage::HostPort { .. } => "NodePorts".into(),
        // Devices are allocated before preemption is considered, so no pod is evicted for one.
        Shortage::Resource { name, .. } if is_extended_resource(name) => {
            UNEXPECTED_ADMISSION_ERROR.into()
        }
        Shortage::Resource { .. } if is_critical(&spec) => {
            match choose_victims(&spec, node, neighbours) {
                Some(victims) => return Admission::Preempts(victims),
                None => UNEXPECTED_ADMISSION_ERROR.into(),
            }
        }
        Shortage::Resource { name, .. } => format!("OutOf{name}"),
    };
    Admission::Rejected(Rejection::new(reason, shortage.to_string()))
}

/// Finds what `node` does not support of a pod. No scheduler looks at these things.
pub fn find_unsupported(pod: &Pod, node: &Node) -> Option<Rejection> {
    let sysctls = &pod.spec.security_context.sysctls;
    if let Some(sysctl) = sysctls.iter().find(|sysctl| !is_safe_sysctl(&sysctl.name)) {
        let message = format!("forbidden sysctl: \"{}\" not allowlisted", sysctl.name);
        return Some(Rejection::new("SysctlForbidden", message));
    }

    let node_os = node.metadata.labels.get(OS_LABEL)?;
    if let Some(os) = pod.metadata.labels.get(OS_LABEL)
        && os != node_os
    {
        let message = format!("the pod has the label {OS_LABEL}={os}, and the node runs {node_os}");
        return Some(Rejection::new(
            "PodOSSelectorNodeLabelDoesNotMatch",
            message,
        ));
    }
    let os = &pod.spec.os.as_ref()?.name;
    (os != node_os).then(|| {
        let message = format!("the pod's os.name is {os}, and the node runs {node_os}");
        Rejection::new("PodOSNotSupported", message)
    })
}

/// Whether every kubelet allows a sysctl. Its name may have slashes in the place of dots.
pub fn is_safe_sysctl(name: &str) -> bool {
    SAFE_SYSCTLS.contains(&name.replace('/', ".").as_str())
}

/// Returns `spec` without the extended resources that `node` does not list at all. A kubelet takes
/// those to be managed elsewhere in the cluster. One that is listed with 0 still counts.
fn without_unlisted_resources(spec: &PodSpec, node: &Node) -> PodSpec {
    let counts =
        |name: &String| !is_extended_resource(name) || node.status.allocatable.contains_key(name);
    let mut spec = spec.clone();
    for container in spec.containers.iter_mut().chain(&mut spec.init_containers) {
        container.resources.requests.retain(|name, _| counts(name));
        container.resources.limits.retain(|name, _| counts(name));
    }
    spec
}
