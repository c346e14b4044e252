//! Finds out whether a real program is behind the Service that the API server calls.
//!
//! Such a call is passed on as it is, so the API server itself verifies the program's certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use serde_json::Value;

use super::Admission;
use super::webhook::WebhookServer;
use crate::cluster::backend::tunnel::Tunnel;
use crate::cluster::sandbox::Ports;
use crate::k8s::admission::client_configs;
use crate::k8s::objects::Objects;
use crate::k8s::pod::Pod;
use crate::k8s::service::Service;
use crate::model::observation::find_workload_id;
use crate::model::plan::Inventory;
use crate::util::error::Result;

/// The real programs of one case.
#[derive(Default)]
pub struct RealServers {
    /// The programs of `controller` steps, by the ID of their workload and the container's name.
    programs: BTreeMap<(String, String), Weak<Ports>>,
    /// Each Service's UID and port behind which one has been found. It stays theirs without a pod.
    services: BTreeSet<(String, u16)>,
}

/// Where a call to a real program goes.
pub enum Destination {
    Sandbox {
        workload: String,
        ports: Arc<Ports>,
        port: u16,
    },
    /// The address and port of a pod on kind.
    Pod(String),
    /// Holds the reason why nothing receives the call.
    Nowhere(String),
}

impl Destination {
    pub async fn connect(self, tunnel: Tunnel) -> Result<()> {
        match self {
            Self::Sandbox {
                workload,
                ports,
                port,
            } => match ports.connect(port).await {
                Ok(server) => tunnel.relay_to(Ok(server)).await,
                Err(_) => {
                    let reason = format!(
                        "the controller {workload} does not listen on port {port} of its pod's address"
                    );
                    tunnel.refuse(&reason).await
                }
            },
            Self::Pod(address) => tunnel.redirect(&address).await,
            Self::Nowhere(reason) => tunnel.refuse(&reason).await,
        }
    }
}

impl Admission {
    pub fn add_real_server(&self, workload: &str, container: &str, ports: &Arc<Ports>) {
        if let Some(servers) = &mut self.case().real_servers {
            let key = (workload.into(), container.into());
            servers.programs.insert(key, Arc::downgrade(ports));
        }
    }
}

/// Returns where a call goes, or `None` if Landfall has to answer it. `host` is the address or the
/// DNS name that the API server dials.
pub async fn find(admission: &Admission, host: &str, port: u16) -> Result<Option<Destination>> {
    if admission.case().real_servers.is_none() {
        return Ok(None);
    }
    let mut called = None;
    let keep_if_called = |item: &str| {
        let service: Service = serde_json::from_str(item)?;
        let name = format!(
            "{}.{}.svc",
            service.metadata.name, service.metadata.namespace
        );
        if service.spec.cluster_ip == host || host.trim_end_matches(".cluster.local") == name {
            called = Some(service);
        }
        Ok(())
    };
    let cache = &admission.cache;
    cache.api.list("/api/v1/services", keep_if_called).await?;
    let Some(service) = called else {
        return Ok(None);
    };

    let inventory = cache.inventory();
    let route = |objects: &Objects| {
        let mut case = admission.case();
        let servers = case.real_servers.as_mut();
        Some(servers.and_then(|own| own.route(&service, port, objects, &inventory)))
    };
    cache.wait_for(route).await
}

/// Whether a real program is behind `server`.
pub async fn serves(admission: &Admission, server: &WebhookServer) -> Result<bool> {
    let WebhookServer::Service {
        namespace,
        name,
        port,
    } = server
    else {
        return Ok(false);
    };
    Ok(find(admission, &format!("{name}.{namespace}.svc"), *port)
        .await?
        .is_some())
}

/// Returns the `service` fields of those webhooks in `object` that a real program serves.
pub async fn find_called(admission: &Admission, object: &mut Value) -> Result<Vec<Value>> {
    let mut services: Vec<Value> = client_configs(object)
        .into_iter()
        .filter_map(|config| config.get("service").cloned())
        .collect();
    services.dedup();

    let mut real = Vec::new();
    let mut answers = BTreeMap::new();
    for service in services {
        let server = WebhookServer::Service {
            namespace: service["namespace"].as_str().unwrap_or_default().into(),
            name: service["name"].as_str().unwrap_or_default().into(),
            port: serde_json::from_value(service["port"].clone()).unwrap_or_default(),
        };
        if !answers.contains_key(&server) {
            answers.insert(server.clone(), serves(admission, &server).await?);
        }
        if answers[&server] {
            real.push(service);
        }
    }
    Ok(real)
}

impl RealServers {
    fn route(
        &mut self,
        service: &Service,
        port: u16,
        objects: &Objects,
        inventory: &Inventory,
    ) -> Option<Destination> {
        let selected = objects.pods.values().filter(|pod| service.selects(pod));
        let real = selected
            .filter_map(|pod| {
                Some((
                    pod,
                    self.destination_in(pod, service, port, objects, inventory)?,
                ))
            })
            .max_by_key(|(pod, _)| service.publishes(pod));

        let meta = &service.metadata;
        let key = (meta.uid.clone(), port);
        if real.is_some() {
            self.services.insert(key.clone());
        }
        if let Some((pod, destination)) = real
            && service.publishes(pod)
        {
            return Some(destination);
        }
        if !self.services.contains(&key) {
            return None;
        }
        // If the Service still has an endpoint, that is a simulated pod, for which Landfall answers.
        let cause = service.why_no_endpoints(port, objects)?;
        Some(Destination::Nowhere(format!(
            "no endpoints available for service {}/{}: {cause}",
            meta.namespace, meta.name
        )))
    }

    /// Returns `None` if the port belongs to a container that is only simulated.
    fn destination_in(
        &self,
        pod: &Pod,
        service: &Service,
        port: u16,
        objects: &Objects,
        inventory: &Inventory,
    ) -> Option<Destination> {
        let target = service.target_in(pod, port)?;
        let workload = find_workload_id(objects, pod);
        // A port that no container declares may be that of any.
        let mut containers = pod.spec.long_running_containers().filter(|own| {
            target
                .container
                .is_none_or(|declaring| declaring.name == own.name)
        });
        containers.find_map(|container| {
            if inventory.is_real_image(&container.image) {
                return Some(Destination::Pod(format!(
                    "{}:{}",
                    pod.status.pod_ip, target.number
                )));
            }
            let ports = self
                .programs
                .get(&(workload.clone(), container.name.clone()))?;
            Some(Destination::Sandbox {
                workload: workload.clone(),
                ports: ports.upgrade()?,
                port: target.number,
            })
        })
    }
}
