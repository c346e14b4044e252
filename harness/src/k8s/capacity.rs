//! Works out whether a node has the capacity for a pod: resources, pod slots and host ports.

use std::fmt;
use std::sync::Arc;

use super::objects::{Node, Resources};
use super::pod::{Container, ContainerPort, Pod, PodSpec};
use super::quantity::Quantity;

/// Something that a pod needs and a node can't provide.
#[derive(Debug, PartialEq)]
pub enum Shortage {
    /// The node has too little of a resource left. Pod slots are the resource `pods`.
    Resource {
        name: String,
        needed: Quantity,
        free: Quantity,
    },
    /// Another pod on the node uses a host port.
    HostPort {
        port: u16,
        /// The name of the other pod.
        holder: String,
    },
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource { name, needed, free } => {
                write!(
                    f,
                    "Insufficient {name}: it needs {needed} and the node has {free} free"
                )
            }
            Self::HostPort { port, holder } => {
                write!(f, "host port {port} is taken by pod {holder}")
            }
        }
    }
}

/// Returns the first thing that `node` lacks for `pod`, assuming that the pods in `neighbours` stay
/// on the node.
pub fn find_shortage(pod: &PodSpec, node: &Node, neighbours: &[&Arc<Pod>]) -> Option<Shortage> {
    resource_shortages(pod, node, neighbours)
        .next()
        .or_else(|| find_port_conflict(pod, neighbours))
}

/// Formats an amount of a resource. Devices are counted, so 1024 of them are not `1Ki`.
pub fn format_amount(resource: &str, amount: Quantity) -> String {
    if is_extended_resource(resource) && amount == Quantity::from_units(amount.count()) {
        amount.count().to_string()
    } else {
        amount.to_string()
    }
}

/// Whether a resource is not one of Kubernetes' own, such as `nvidia.com/gpu`.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

/// Returns the neighbours that `pod` could not preempt.
pub fn unpreemptable<'a>(pod: &PodSpec, neighbours: &[&'a Arc<Pod>]) -> Vec<&'a Arc<Pod>> {
    if pod.preemption_policy.as_deref() == Some("Never") {
        return neighbours.to_vec();
    }
    neighbours
        .iter()
        .copied()
        .filter(|neighbour| neighbour.spec.priority >= pod.priority)
        .collect()
}

/// Iterates over the resources of which `node` has too little left for `pod`.
pub fn resource_shortages<'a>(
    pod: &PodSpec,
    node: &'a Node,
    neighbours: &[&Arc<Pod>],
) -> impl Iterator<Item = Shortage> + use<'a> {
    let mut used = Resources::new();
    for neighbour in neighbours {
        add_resources(&mut used, &effective_requests(&neighbour.spec));
    }

    effective_requests(pod)
        .into_iter()
        .filter_map(move |(name, needed)| {
            let allocatable = amount_or_zero(&node.status.allocatable, &name);
            let free = allocatable.saturating_sub(amount_or_zero(&used, &name));
            (needed > free).then_some(Shortage::Resource { name, needed, free })
        })
}

/// Returns what the scheduler reserves for a pod, which is the most that it needs at any one time.
pub fn effective_requests(pod: &PodSpec) -> Resources {
    let mut long_running = Resources::new();
    let mut peak = Resources::new();

    // Init containers run one at a time, each alongside the sidecars that started before it.
    for container in &pod.init_containers {
        let mut during_init = long_running.clone();
        add_resources(&mut during_init, &requests_of(container));
        raise_peak(&mut peak, &during_init);
        if container.is_sidecar() {
            long_running = during_init;
        }
    }

    for container in &pod.containers {
        add_resources(&mut long_running, &requests_of(container));
    }
    raise_peak(&mut peak, &long_running);

    // A pod-level request replaces what the containers request of that resource.
    peak.extend(pod.resources.requests.clone());
    add_resources(&mut peak, &pod.overhead);
    peak.insert("pods".into(), Quantity::from_units(1));
    peak
}

/// In a pod, but not yet in a template, a limit is also the request if there is no other.
fn requests_of(container: &Container) -> Resources {
    let mut requests = container.resources.limits.clone();
    requests.extend(container.resources.requests.clone());
    requests
}

fn amount_or_zero(resources: &Resources, name: &str) -> Quantity {
    resources.get(name).copied().unwrap_or_default()
}

fn add_resources(totals: &mut Resources, amounts: &Resources) {
    for (name, amount) in amounts {
        let total = totals.entry(name.clone()).or_default();
        *total = total.saturating_add(*amount);
    }
}

/// Raises each resource in `peak` to at least its value in `amounts`.
fn raise_peak(peak: &mut Resources, amounts: &Resources) {
    for (name, amount) in amounts {
        let highest = peak.entry(name.clone()).or_default();
        *highest = Quantity::max(*highest, *amount);
    }
}

fn find_port_conflict(pod: &PodSpec, neighbours: &[&Arc<Pod>]) -> Option<Shortage> {
    for port in host_ports(pod) {
        for neighbour in neighbours {
            if host_ports(&neighbour.spec).any(|taken| ports_conflict(port, taken)) {
                return Some(Shortage::HostPort {
                    port: port.host_port,
                    holder: neighbour.metadata.name.clone(),
                });
            }
        }
    }
    None
}

fn host_ports(pod: &PodSpec) -> impl Iterator<Item = &ContainerPort> {
    pod.long_running_containers()
        .flat_map(|container| &container.ports)
        .filter(|port| port.host_port != 0)
}

fn ports_conflict(a: &ContainerPort, b: &ContainerPort) -> bool {
    a.host_port == b.host_port
        && a.protocol == b.protocol
        && (binds_all_addresses(a) || binds_all_addresses(b) || a.host_ip == b.host_ip)
}

fn binds_all_addresses(port: &ContainerPort) -> bool {
    matches!(port.host_ip.as_str(), "" | "0.0.0.0")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(yaml: &str) -> PodSpec {
        serde_saphyr::from_str(yaml).unwrap()
    }

    fn spec_with_host_port(protocol: &str) -> PodSpec {
        spec(&format!(
            "containers: [{{ports: [{{hostPort: 9400, protocol: {protocol}}}]}}]"
        ))
    }

    #[test]
    fn init_containers_count_at_their_peak_and_sidecars_throughout() {
        let pod = spec(
            "{containers: [{resources: {requests: {cpu: '1'}}}], \
              overhead: {cpu: 100m}, \
              initContainers: [
                {restartPolicy: Always, resources: {requests: {cpu: '1'}}}, \
                {resources: {requests: {cpu: '3'}}}]}",
        );
        assert_eq!(effective_requests(&pod)["cpu"].to_string(), "4100m");
    }

    #[test]
    fn a_neighbour_uses_capacity_unless_it_can_be_preempted() {
        let node: Node = serde_saphyr::from_str("status: {allocatable: {pods: '1'}}").unwrap();
        let neighbour = Arc::new(Pod::default());
        let fits = |yaml: &str| {
            let pod = spec(yaml);
            let remaining = unpreemptable(&pod, &[&neighbour]);
            find_shortage(&pod, &node, &remaining).is_none()
        };

        assert!(!fits("priority: 0"));
        assert!(fits("priority: 1"));
        assert!(!fits("{priority: 1, preemptionPolicy: Never}"));
    }

    #[test]
    fn host_ports_conflict_only_on_the_same_protocol() {
        let node: Node = serde_saphyr::from_str("status: {allocatable: {pods: '9'}}").unwrap();
        let tcp = spec_with_host_port("TCP");
        let udp = spec_with_host_port("UDP");
        let neighbour = Arc::new(Pod {
            spec: tcp.clone(),
            ..Pod::default()
        });

        assert!(matches!(
            find_shortage(&tcp, &node, &[&neighbour]),
            Some(Shortage::HostPort { port: 9400, .. })
        ));
        assert_eq!(find_shortage(&udp, &node, &[&neighbour]), None);
    }
}
