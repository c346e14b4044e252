//! Services, reduced to the fields that decide whether a call to one reaches a pod.

use serde::Deserialize;
use serde_json::Value;

use super::labels::Labels;
use super::objects::{Meta, Objects};
use super::pod::{Container, Pod};

/// The label that assigns an EndpointSlice to a Service.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// A Service, with only the fields that Landfall reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
}

/// The `spec` of a [`Service`].
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub selector: Labels,
    #[serde(rename = "clusterIP")]
    pub cluster_ip: String,
    pub external_name: Option<String>,
    ports: Vec<ServicePort>,
    publish_not_ready_addresses: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServicePort {
    port: u16,
    /// A port number, or the name of a container's port.
    target_port: Value,
}

/// The port of a pod to which a Service sends a call.
pub struct TargetPort<'a> {
    pub number: u16,
    /// The container that declares the port, if one does.
    pub container: Option<&'a Container>,
}

impl Service {
    /// Explains why no pod would receive a call to `port`, or returns `None` if one would.
    pub fn why_no_endpoints(&self, port: u16, objects: &Objects) -> Option<String> {
        let Some(service_port) = self.spec.ports.iter().find(|listed| listed.port == port) else {
            return Some(format!("it has no port {port}"));
        };

        let selected: Vec<&Pod> = objects
            .pods
            .values()
            .map(|pod| &**pod)
            .filter(|pod| self.selects(pod))
            .collect();
        if selected.is_empty() {
            return Some("it selects no pod".into());
        }

        let endpoints: Vec<&Pod> = selected
            .into_iter()
            .filter(|pod| self.publishes(pod))
            .collect();
        if endpoints.is_empty() {
            return Some("none of its pods is Ready".into());
        }

        // A container has to declare a named target port, but not a numeric one.
        if let Some(name) = service_port.target_port.as_str()
            && !endpoints.iter().any(|pod| has_named_port(pod, name))
        {
            return Some(format!("its pods have no port named {name}"));
        }
        None
    }

    /// Returns where in `pod` a call to `port` would arrive, whether or not the pod is Ready.
    pub fn target_in<'a>(&self, pod: &'a Pod, port: u16) -> Option<TargetPort<'a>> {
        let service_port = self.spec.ports.iter().find(|listed| listed.port == port)?;
        let wanted = &service_port.target_port;
        let declared = pod.spec.long_running_containers().find_map(|container| {
            let mut ports = container.ports.iter();
            let port = ports.find(|own| *wanted == own.name || *wanted == own.container_port)?;
            Some(TargetPort {
                number: port.container_port,
                container: Some(container),
            })
        });
        declared.or_else(|| {
            Some(TargetPort {
                number: wanted.as_u64()?.try_into().ok()?,
                container: None,
            })
        })
    }

    pub fn selects(&self, pod: &Pod) -> bool {
        if self.spec.selector.is_empty()
            || !pod.is_active()
            || pod.metadata.namespace != self.metadata.namespace
        {
            return false;
        }
        self.spec
            .selector
            .iter()
            .all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
    }

    /// Whether a selected pod is listed among the Service's endpoints.
    pub fn publishes(&self, pod: &Pod) -> bool {
        pod.is_ready() || (self.spec.publish_not_ready_addresses && pod.is_running())
    }
}

fn has_named_port(pod: &Pod, name: &str) -> bool {
    pod.spec
        .long_running_containers()
        .flat_map(|container| &container.ports)
        .any(|port| port.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Kind;
    use crate::model::observation::builder::yaml;

    const SERVICE: &str = "{metadata: {namespace: a}, \
        spec: {selector: {app: x}, ports: [{port: 443, targetPort: https}]}}";
    const POD: &str = "
        metadata: {name: p, namespace: a, labels: {app: x}}
        spec: {containers: [{ports: [{name: https}]}]}
        status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";

    /// Returns why a call would not reach `pod`, or an empty string if it would.
    fn cause(service: &str, port: u16, pod: &str) -> String {
        let service: Service = serde_json::from_value(yaml(service)).unwrap();
        let mut objects = Objects::default();
        objects.insert(Kind::Pod, &yaml(pod).to_string()).unwrap();
        service.why_no_endpoints(port, &objects).unwrap_or_default()
    }

    #[test]
    fn a_call_needs_the_port_and_a_ready_pod_that_has_it() {
        assert_eq!(cause(SERVICE, 443, POD), "");
        assert_eq!(cause(SERVICE, 9443, POD), "it has no port 9443");

        let other_label = POD.replace("app: x", "app: z");
        assert_eq!(cause(SERVICE, 443, &other_label), "it selects no pod");

        let other_namespace = POD.replace("namespace: a", "namespace: b");
        assert_eq!(cause(SERVICE, 443, &other_namespace), "it selects no pod");

        let terminating = POD.replace("name: p", "deletionTimestamp: now");
        assert_eq!(cause(SERVICE, 443, &terminating), "it selects no pod");

        let other_port = POD.replace("https", "metrics");
        assert_eq!(
            cause(SERVICE, 443, &other_port),
            "its pods have no port named https"
        );

        let unready = POD.replace("'True'", "Unknown");
        assert_eq!(cause(SERVICE, 443, &unready), "none of its pods is Ready");

        let publishes_unready =
            SERVICE.replace("selector", "publishNotReadyAddresses: true, selector");
        assert_eq!(cause(&publishes_unready, 443, &unready), "");
    }
}
