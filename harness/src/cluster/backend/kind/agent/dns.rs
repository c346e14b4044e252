//! Answers a node's DNS queries for Services. No name outside the cluster exists.

use std::convert::Infallible;
use std::net::Ipv4Addr;

use simple_dns::rdata::{CNAME, RData};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::services::ServiceEndpoints;
use crate::util::error::{Context, Result};

const DOMAIN: &str = ".svc.cluster.local";
const TTL_SECONDS: u32 = 1;
const MAX_QUERY_BYTES: usize = 1500;

#[derive(Debug, PartialEq)]
enum Record {
    Address(Ipv4Addr),
    Alias(String),
}

pub async fn serve(
    socket: &UdpSocket,
    services: watch::Receiver<Vec<ServiceEndpoints>>,
) -> Result<Infallible> {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        let (length, client) = socket
            .recv_from(&mut query)
            .await
            .context("reading a DNS query")?;
        let reply = answer(&query[..length], &services.borrow());
        if let Some(reply) = reply {
            // A client that gets no answer asks again.
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

fn answer(query: &[u8], services: &[ServiceEndpoints]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    let mut name = question.qname.to_string().to_lowercase();
    let mut records = look_up(&name, services);
    if records.is_empty() {
        *reply.rcode_mut() = RCODE::NameError;
    }
    let mut add = |name: &str, data: RData<'static>| {
        let name = Name::new_unchecked(name).into_owned();
        reply
            .answers
            .push(ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, data));
    };
    if let [Record::Alias(target)] = &records[..] {
        add(
            &name,
            RData::CNAME(CNAME(Name::new_unchecked(target).into_owned())),
        );
        name = target.clone();
        records = look_up(&name, services);
    }
    for record in records {
        if let (Record::Address(address), QTYPE::TYPE(TYPE::A)) = (record, question.qtype) {
            add(&name, RData::A(address.into()));
        }
    }
    reply.build_bytes_vec_compressed().ok()
}

/// Resolves `SERVICE.NAMESPACE` or `HOSTNAME.SERVICE.NAMESPACE` in the cluster's domain.
fn look_up(name: &str, services: &[ServiceEndpoints]) -> Vec<Record> {
    let labels: Vec<&str> = name
        .strip_suffix(DOMAIN)
        .unwrap_or_default()
        .split('.')
        .collect();
    let (hostname, name, namespace) = match labels[..] {
        [name, namespace] => (None, name, namespace),
        [hostname, name, namespace] => (Some(hostname), name, namespace),
        _ => return Vec::new(),
    };
    let is_named = |own: &&ServiceEndpoints| {
        let metadata = &own.service["metadata"];
        metadata["name"] == name && metadata["namespace"] == namespace
    };
    let Some(service) = services.iter().find(is_named) else {
        return Vec::new();
    };

    let addresses: Vec<&str> = match (
        hostname,
        service.service["spec"]["externalName"].as_str(),
        service.cluster_ip(),
    ) {
        (None, Some(target), _) => return vec![Record::Alias(target.trim_end_matches('.').into())],
        (None, None, Some(address)) => vec![address],
        _ => service
            .ready_endpoints()
            .filter(|(_, endpoint)| hostname.is_none_or(|wanted| endpoint["hostname"] == wanted))
            .filter_map(|(_, endpoint)| endpoint["addresses"][0].as_str())
            .collect(),
    };
    let addresses = addresses
        .into_iter()
        .filter_map(|address| address.parse().ok());
    addresses.map(Record::Address).collect()
}

#[cfg(test)]
mod tests {
    use super::super::services::with_endpoints;
    use super::*;
    use crate::model::observation::builder::yaml;

    #[test]
    fn a_name_gives_the_service_or_its_ready_pods() {
        let slice = yaml(
            "{metadata: {namespace: ns, labels: {kubernetes.io/service-name: pods}}, addressType: IPv4, endpoints: [
                {addresses: [10.245.0.1], hostname: a}, {addresses: [10.245.0.2], hostname: b},
                {addresses: [10.245.0.3], hostname: c, conditions: {ready: false}}]}",
        );
        let services = [
            ("one", "clusterIP: 10.96.0.7"),
            ("pods", "clusterIP: None"),
            ("alias", "externalName: one.ns.svc.cluster.local."),
        ]
        .map(|(name, spec)| {
            yaml(&format!(
                "{{metadata: {{name: {name}, namespace: ns}}, spec: {{{spec}}}}}"
            ))
        })
        .map(|service| with_endpoints(service, std::slice::from_ref(&slice)));
        let resolve = |name: &str| format!("{:?}", look_up(&format!("{name}{DOMAIN}"), &services));

        assert_eq!(resolve("one.ns"), "[Address(10.96.0.7)]");
        assert_eq!(
            resolve("pods.ns"),
            "[Address(10.245.0.1), Address(10.245.0.2)]"
        );
        assert_eq!(resolve("b.pods.ns"), "[Address(10.245.0.2)]");
        assert_eq!(
            resolve("alias.ns"),
            r#"[Alias("one.ns.svc.cluster.local")]"#
        );
        for missing in ["c.pods.ns", "one.other", "one"] {
            assert_eq!(resolve(missing), "[]");
        }
        assert_eq!(look_up("one.ns", &services), []);
    }
}
