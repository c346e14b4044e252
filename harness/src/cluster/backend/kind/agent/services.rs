//! Makes Services work on a node, as kube-proxy would. No pod does this, so that a scenario sees
//! only its own workloads.

use std::convert::Infallible;
use std::pin::pin;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use serde_json::{Value, json};
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::{AgentConfig, dns};
use crate::k8s::service::SERVICE_NAME_LABEL;
use crate::util::error::{Context, Error, Result};
use crate::util::json::items;

const SERVICE_NETWORK: &str = "10.96.0.0/16";
/// The address that kubeadm tells each kubelet to give its pods as their name server.
const DNS_ADDRESS: &str = "10.96.0.10";

/// Sends traffic through the chains that [`rules`] fills. It may run more than once.
const HOOK_SCRIPT: &str = "\
    hook() { iptables -t $1 -N $3 2>/dev/null || true; iptables -t $1 -C $2 -j $3 2>/dev/null || iptables -t $1 -A $2 -j $3; }; \
    hook nat PREROUTING SERVICES; hook nat OUTPUT SERVICES; hook nat POSTROUTING HAIRPIN; \
    hook filter FORWARD UNSERVED; hook filter OUTPUT UNSERVED";

/// A Service, with the pods behind it.
#[derive(Debug, Clone)]
pub struct ServiceEndpoints {
    pub service: Value,
    pub slices: Vec<Value>,
}

impl ServiceEndpoints {
    /// Returns `None` for a headless Service, and for one that is only another name.
    pub fn cluster_ip(&self) -> Option<&str> {
        let address = self.service["spec"]["clusterIP"].as_str();
        address.filter(|address| !matches!(*address, "" | "None"))
    }

    /// Iterates over the endpoints that are ready, each after its EndpointSlice.
    pub fn ready_endpoints(&self) -> impl Iterator<Item = (&Value, &Value)> {
        let slices = self
            .slices
            .iter()
            .filter(|slice| slice["addressType"] == "IPv4");
        slices
            .flat_map(|slice| items(&slice["endpoints"]).map(move |endpoint| (slice, endpoint)))
            .filter(|(_, endpoint)| endpoint["conditions"]["ready"] != false)
    }
}

/// Keeps the node's rules and DNS answers in step with the cluster, until something fails.
pub async fn serve(node_address: &str) -> Result<Infallible> {
    let listening = "listening for DNS queries";
    let socket = UdpSocket::bind((node_address, 0))
        .await
        .context(listening)?;
    let dns_server = socket.local_addr().context(listening)?.to_string();
    duct::cmd!("/bin/sh", "-ec", HOOK_SCRIPT)
        .run()
        .context("running iptables")?;

    let services = watch::Sender::default();
    tokio::select! {
        result = follow_services(&services, &dns_server) => result,
        result = dns::serve(&socket, services.subscribe()) => result,
    }
}

async fn follow_services(
    current: &watch::Sender<Vec<ServiceEndpoints>>,
    dns_server: &str,
) -> Result<Infallible> {
    let client = AgentConfig::connect().await?.kube_client();
    let (services, service_writer) = reflector::store::<Service>();
    let (slices, slice_writer) = reflector::store::<EndpointSlice>();
    let service_events = watcher(kube::Api::all(client.clone()), watcher::Config::default());
    let slice_events = watcher(kube::Api::all(client), watcher::Config::default());
    let mut events = pin!(futures::stream::select(
        service_events
            .default_backoff()
            .reflect(service_writer)
            .map_ok(drop),
        slice_events
            .default_backoff()
            .reflect(slice_writer)
            .map_ok(drop),
    ));

    let mut applied = String::new();
    // After an error, a watcher starts over by itself.
    while events.next().await.is_some() {
        let slices: Vec<Value> = slices.state().iter().map(|slice| json!(slice)).collect();
        let all = services
            .state()
            .into_iter()
            .map(|service| with_endpoints(json!(service), &slices));
        let all: Vec<ServiceEndpoints> = all.collect();

        let wanted = rules(&all, dns_server);
        if wanted != applied {
            let restore = duct::cmd!("iptables-restore", "--noflush").stdin_bytes(wanted.clone());
            restore.run().context("running iptables-restore")?;
            applied = wanted;
        }
        current.send_replace(all);
    }
    Err(Error::new("the watch of Services has ended"))
}

pub fn with_endpoints(service: Value, slices: &[Value]) -> ServiceEndpoints {
    let is_own = |slice: &&Value| {
        slice["metadata"]["namespace"] == service["metadata"]["namespace"]
            && slice["metadata"]["labels"][SERVICE_NAME_LABEL] == service["metadata"]["name"]
    };
    let slices = slices.iter().filter(is_own).cloned().collect();
    ServiceEndpoints { service, slices }
}

/// Returns the input for `iptables-restore`. Each port of a Service leads to one of its endpoints,
/// and the rest of the Services' network is refused, so that nothing meant for it leaves the node.
fn rules(services: &[ServiceEndpoints], dns_server: &str) -> String {
    let mut lines: Vec<String> = services.iter().flat_map(service_rules).collect();
    lines.sort();
    lines.dedup();
    format!(
        "*nat\n:SERVICES - [0:0]\n:HAIRPIN - [0:0]\n\
         -A SERVICES -d {DNS_ADDRESS} -p udp --dport 53 -j DNAT --to-destination {dns_server}\n\
         {}COMMIT\n\
         *filter\n:UNSERVED - [0:0]\n-A UNSERVED -d {SERVICE_NETWORK} -j REJECT\nCOMMIT\n",
        lines.concat()
    )
}

fn service_rules(service: &ServiceEndpoints) -> Vec<String> {
    let port_rules = |port: &Value| {
        let name = port["name"].as_str().unwrap_or_default();
        let protocol = port["protocol"].as_str()?.to_lowercase();
        let (address, target) = service.ready_endpoints().find_map(|(slice, endpoint)| {
            let mut ports = items(&slice["ports"]);
            let target = ports.find(|own| own["name"].as_str().unwrap_or_default() == name)?;
            Some((endpoint["addresses"][0].as_str()?, target["port"].as_u64()?))
        })?;
        // Without the second rule, a pod that calls its own Service would answer itself directly.
        Some([
            format!(
                "-A SERVICES -d {} -p {protocol} --dport {} -j DNAT --to-destination {address}:{target}\n",
                service.cluster_ip()?,
                port["port"]
            ),
            format!("-A HAIRPIN -s {address} -d {address} -j MASQUERADE\n"),
        ])
    };
    let ports = items(&service.service["spec"]["ports"]).filter(|port| port["protocol"] != "SCTP");
    ports.filter_map(port_rules).flatten().collect()
}
