//! Whether a node has room for a pod: resources, pod slots and host ports.

use std::sync::Arc;

use super::objects::{Node, Resources};
use super::pod::{Container, Pod, PodSpec, Port};
use super::quantity::Quantity;

/// What a node lacks for a pod.
#[derive(Debug, PartialEq)]
pub enum Shortage {
    Resource {
        name: String,
        needed: Quantity,
        free: Quantity,
    },
    HostPort {
        port: u16,
        holder: String,
    },
}

impl std::fmt::Display for Shortage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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

/// The first thing that `node` lacks for `pod` while `neighbours` stay on it.
pub fn shortage(pod: &PodSpec, node: &Node, neighbours: &[&Arc<Pod>]) -> Option<Shortage> {
    let mut used = Resources::new();
    for neighbour in neighbours {
        add(&mut used, &requests(&neighbour.spec));
    }
    let amount =
        |resources: &Resources, name: &str| resources.get(name).copied().unwrap_or_default();
    let resource = requests(pod).into_iter().find_map(|(name, needed)| {
        let free = amount(&node.status.allocatable, &name).minus(amount(&used, &name));
        (needed > free).then_some(Shortage::Resource { name, needed, free })
    });
    resource.or_else(|| {
        host_ports(pod).find_map(|port| {
            let holder = neighbours
                .iter()
                .find(|other| host_ports(&other.spec).any(|held| clash(port, held)))?;
            Some(Shortage::HostPort {
                port: port.host_port,
                holder: holder.metadata.name.clone(),
            })
        })
    })
}

/// The neighbours that `pod` could not preempt.
pub fn unpreemptable<'a>(pod: &PodSpec, neighbours: &[&'a Arc<Pod>]) -> Vec<&'a Arc<Pod>> {
    let never_preempts = pod.preemption_policy.as_deref() == Some("Never");
    neighbours
        .iter()
        .copied()
        .filter(|other| never_preempts || other.spec.priority >= pod.priority)
        .collect()
}

/// What the scheduler reserves for a pod: the most that it needs at any one time.
fn requests(pod: &PodSpec) -> Resources {
    let (mut lasting, mut peak) = (Resources::new(), Resources::new());
    for container in &pod.init_containers {
        let mut during = lasting.clone();
        add(&mut during, &container.resources.requests);
        raise(&mut peak, &during);
        if container.is_sidecar() {
            lasting = during;
        }
    }
    for container in &pod.containers {
        add(&mut lasting, &container.resources.requests);
    }
    raise(&mut peak, &lasting);
    peak.extend(pod.resources.requests.clone());
    add(&mut peak, &pod.overhead);
    peak.insert("pods".into(), Quantity::whole(1));
    peak
}

fn add(total: &mut Resources, more: &Resources) {
    combine(total, more, Quantity::plus);
}

fn raise(peak: &mut Resources, floor: &Resources) {
    combine(peak, floor, Quantity::max);
}

fn combine(into: &mut Resources, from: &Resources, rule: fn(Quantity, Quantity) -> Quantity) {
    for (name, amount) in from {
        let entry = into.entry(name.clone()).or_default();
        *entry = rule(*entry, *amount);
    }
}

fn host_ports(pod: &PodSpec) -> impl Iterator<Item = &Port> {
    pod.long_running_containers()
        .flat_map(|container: &Container| &container.ports)
        .filter(|port| port.host_port != 0)
}

fn clash(a: &Port, b: &Port) -> bool {
    let everywhere = |port: &Port| matches!(port.host_ip.as_str(), "" | "0.0.0.0");
    a.host_port == b.host_port
        && a.protocol == b.protocol
        && (everywhere(a) || everywhere(b) || a.host_ip == b.host_ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(yaml: &str) -> PodSpec {
        serde_saphyr::from_str(yaml).unwrap()
    }

    #[test]
    fn init_containers_count_at_their_peak_and_sidecars_throughout() {
        let pod = spec(
            "{containers: [{resources: {requests: {cpu: '1'}}}], overhead: {cpu: 100m}, initContainers: [
                {restartPolicy: Always, resources: {requests: {cpu: '1'}}}, {resources: {requests: {cpu: '3'}}}]}",
        );
        assert_eq!(requests(&pod)["cpu"].to_string(), "4100m");
    }

    #[test]
    fn a_neighbour_takes_room_unless_it_can_be_preempted() {
        let node: Node = serde_saphyr::from_str("status: {allocatable: {pods: '1'}}").unwrap();
        let neighbour = Arc::new(Pod::default());
        let fits = |yaml| {
            shortage(
                &spec(yaml),
                &node,
                &unpreemptable(&spec(yaml), &[&neighbour]),
            )
            .is_none()
        };
        assert!(!fits("priority: 0"));
        assert!(fits("priority: 1"));
        assert!(!fits("{priority: 1, preemptionPolicy: Never}"));
    }

    #[test]
    fn host_ports_clash_on_one_protocol() {
        let node: Node = serde_saphyr::from_str("status: {allocatable: {pods: '9'}}").unwrap();
        let on = |protocol| {
            spec(&format!(
                "containers: [{{ports: [{{hostPort: 9400, protocol: {protocol}}}]}}]"
            ))
        };
        let neighbour = Arc::new(Pod {
            spec: on("TCP"),
            ..Pod::default()
        });
        assert!(matches!(
            shortage(&on("TCP"), &node, &[&neighbour]),
            Some(Shortage::HostPort { port: 9400, .. })
        ));
        assert_eq!(shortage(&on("UDP"), &node, &[&neighbour]), None);
    }
}
