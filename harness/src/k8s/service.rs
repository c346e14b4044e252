//! Services, cut down to the fields that decide whether a call to one reaches a pod.

use serde::Deserialize;

use super::labels::Labels;
use super::objects::{Meta, Objects};
use super::pod::Pod;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Meta,
    pub spec: ServiceSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub selector: Labels,
    pub external_name: Option<String>,
    ports: Vec<ServicePort>,
    publish_not_ready_addresses: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServicePort {
    port: u16,
    /// A number, or the name of a container's port.
    target_port: serde_json::Value,
}

impl Service {
    /// Why no pod would get a call to `port`, if none would.
    pub fn why_no_endpoints(&self, port: u16, objects: &Objects) -> Option<String> {
        let Some(port) = self.spec.ports.iter().find(|listed| listed.port == port) else {
            return Some(format!("it has no port {port}"));
        };
        let selected: Vec<&Pod> = objects
            .pods
            .values()
            .map(|pod| &**pod)
            .filter(|pod| self.selects(pod))
            .collect();
        let is_published = |pod: &&&Pod| {
            pod.is_ready() || (self.spec.publish_not_ready_addresses && pod.is_running())
        };
        let published: Vec<&&Pod> = selected.iter().filter(is_published).collect();
        if selected.is_empty() {
            return Some("it selects no pod".into());
        } else if published.is_empty() {
            return Some("none of its pods is Ready".into());
        }
        let name = port.target_port.as_str()?;
        let mut ports = published
            .iter()
            .flat_map(|pod| pod.spec.long_running_containers())
            .flat_map(|found| &found.ports);
        if ports.any(|port| port.name == name) {
            None
        } else {
            Some(format!("its pods have no port named {name}"))
        }
    }

    fn selects(&self, pod: &Pod) -> bool {
        pod.is_active()
            && pod.metadata.namespace == self.metadata.namespace
            && self
                .spec
                .selector
                .iter()
                .all(|(key, value)| pod.metadata.labels.get(key) == Some(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::objects::Kind;
    use crate::model::observation::builder::yaml;

    const SERVICE: &str = "{metadata: {namespace: a}, spec: {selector: {app: x}, ports: [{port: 443, targetPort: https}]}}";
    const POD: &str = "
        metadata: {name: p, namespace: a, labels: {app: x}}
        spec: {containers: [{ports: [{name: https}]}]}
        status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";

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
        assert_eq!(
            cause(SERVICE, 443, &POD.replace("app: x", "app: z")),
            "it selects no pod"
        );
        assert_eq!(
            cause(SERVICE, 443, &POD.replace("namespace: a", "namespace: b")),
            "it selects no pod"
        );
        assert_eq!(
            cause(
                SERVICE,
                443,
                &POD.replace("name: p", "deletionTimestamp: now")
            ),
            "it selects no pod"
        );
        assert_eq!(
            cause(SERVICE, 443, &POD.replace("https", "metrics")),
            "its pods have no port named https"
        );
        let unready = POD.replace("'True'", "Unknown");
        assert_eq!(cause(SERVICE, 443, &unready), "none of its pods is Ready");
        assert_eq!(
            cause(
                &SERVICE.replace("selector", "publishNotReadyAddresses: true, selector"),
                443,
                &unready
            ),
            ""
        );
    }
}
