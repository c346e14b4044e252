//! Probe pods, which Landfall creates to see how the cluster responds.
//!
//! A probe shows how far the scheduler has read, or whether a node can allocate a device. Probes
//! are written by the exempt user, so that a scenario's webhooks and policies don't stop them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::ClusterCache;
use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::{PROBE_LABEL, PROBE_NAMESPACE, PROBE_PREFIX};
use crate::k8s::objects::{Kind, Object, Objects};
use crate::k8s::paths::collection_path;
use crate::k8s::pod::Pod;
use crate::model::observation::Allocation;
use crate::model::observation::progress::{ProgressTracker, SettleState};
use crate::model::plan::Request;
use crate::util::error::{Error, Result};

const MAX_CONCURRENT_PROBES: usize = 64;
const CLAIM_DELETION_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// An image that does not exist, for a probe that a stand-in runs or that never runs at all.
pub const PLACEHOLDER_IMAGE: &str = "landfall.invalid/probe:1";

/// A probe pod in the cluster. Dropping this value does not delete the pod.
pub struct Probe {
    pub uid: String,
    /// The pod's API path.
    path: String,
}

/// The API server's answer to a new probe pod.
pub enum ProbeCreation {
    Created(Probe),
    /// The API server refused the pod with this message.
    Refused(String),
}

impl Probe {
    /// Creates a pod that even the `restricted` level of Pod Security admits.
    ///
    /// `spec` is the pod's spec without containers. The one container gets `image` and `resources`.
    pub async fn create(
        cache: &ClusterCache,
        image: &str,
        mut spec: Value,
        resources: Value,
    ) -> Result<ProbeCreation> {
        spec["automountServiceAccountToken"] = false.into();
        spec["containers"] = json!([{
            "name": "probe",
            "image": image,
            "resources": resources,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65534,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]);
        let pod = json!({
            "metadata": {"generateName": PROBE_PREFIX, "labels": {PROBE_LABEL: ""}},
            "spec": spec,
        });

        let collection = Kind::Pod.collection_path(PROBE_NAMESPACE);
        match cache.exempt_api.create(&collection, &pod).await {
            Ok(reply) => {
                let meta = reply.json::<Pod>()?.metadata;
                let path = Kind::Pod.path(&meta);
                let uid = meta.uid;
                Ok(ProbeCreation::Created(Self { uid, path }))
            }
            Err(error) => match error.refusal() {
                Some(refusal) => Ok(ProbeCreation::Refused(refusal.into())),
                None => Err(error.into()),
            },
        }
    }

    /// Asks for the pod to be deleted, and does not wait until it is gone.
    pub async fn delete(&self, cache: &ClusterCache, grace_period_seconds: u32) -> Result<()> {
        let options = json!({"gracePeriodSeconds": grace_period_seconds});
        if_found(cache.exempt_api.delete(&self.path, &options).await)?;
        Ok(())
    }
}

/// Runs a pod that asks for one device on each of `nodes`, and returns the results in their order.
pub async fn run_allocation_probes(
    cache: &ClusterCache,
    image: &str,
    request: &Request,
    nodes: &[String],
) -> Result<Vec<Allocation>> {
    stream::iter(nodes)
        .map(|node| probe_node(cache, image, request, node))
        .buffered(MAX_CONCURRENT_PROBES)
        .try_collect()
        .await
}

async fn probe_node(
    cache: &ClusterCache,
    image: &str,
    request: &Request,
    node: &str,
) -> Result<Allocation> {
    match request {
        Request::Resource(name) => {
            let resources = json!({"limits": {name: "1"}});
            run_probe(cache, image, resources, json!([]), node).await
        }
        Request::DeviceClass(class) => probe_device_class(cache, image, class, node).await,
    }
}

/// Runs a probe that asks for its device through a ResourceClaim, and deletes the claim again.
async fn probe_device_class(
    cache: &ClusterCache,
    image: &str,
    class: &str,
    node: &str,
) -> Result<Allocation> {
    // ResourceClaims have the same API group and version as ResourceSlices.
    let api_version = Kind::ResourceSlice.api_version();
    let collection = collection_path(api_version, "resourceclaims", PROBE_NAMESPACE);
    let device_request = json!({"name": "device", "exactly": {"deviceClassName": class}});
    let claim = json!({
        "metadata": {"generateName": PROBE_PREFIX},
        "spec": {"devices": {"requests": [device_request]}},
    });
    let claim_name = match cache.exempt_api.create(&collection, &claim).await {
        Ok(reply) => reply.json::<Object>()?.metadata.name,
        Err(error) if error.is_not_found() => {
            return Err(Error::new("`deviceClass` needs DRA, as in Kubernetes 1.34"));
        }
        Err(error) => match error.refusal() {
            Some(refusal) => return Ok(Allocation::Failed(refusal.into())),
            None => return Err(error.into()),
        },
    };

    let resources = json!({"claims": [{"name": "device"}]});
    let resource_claims = json!([{"name": "device", "resourceClaimName": claim_name}]);
    let allocation = run_probe(cache, image, resources, resource_claims, node).await?;

    delete_claim(&cache.exempt_api, &format!("{collection}/{claim_name}")).await?;
    Ok(allocation)
}

/// Deletes a ResourceClaim and waits until it is gone, because only then is its device free again.
async fn delete_claim(api: &Api, path: &str) -> Result<()> {
    let mut may_exist = if_found(api.delete(path, &json!({})).await)?.is_some();
    while may_exist {
        sleep(CLAIM_DELETION_POLL_INTERVAL).await;
        may_exist = if_found(api.read(path).await)?.is_some();
    }
    Ok(())
}

/// Creates a probe that can run only on `node`, waits for its result, and removes it.
async fn run_probe(
    cache: &ClusterCache,
    image: &str,
    resources: Value,
    resource_claims: Value,
    node: &str,
) -> Result<Allocation> {
    let node_term = json!({
        "matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}],
    });
    let spec = json!({
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [node_term],
                },
            },
        },
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "resourceClaims": resource_claims,
    });
    let probe = match Probe::create(cache, image, spec, resources).await? {
        ProbeCreation::Created(probe) => probe,
        ProbeCreation::Refused(refusal) => {
            let cause = format!("the API server refused the probe: {refusal}");
            return Ok(Allocation::Failed(cause));
        }
    };

    let allocation = cache
        .wait_for(|objects| find_probe_result(objects, &probe.uid))
        .await?;

    // The kubelet has to release the device before another pod asks for it. With a grace period,
    // the pod stays until its kubelet has stopped it.
    probe.delete(cache, 1).await?;
    cache
        .wait_for(|objects| (!objects.pods.contains_key(&probe.uid)).then_some(()))
        .await?;
    Ok(allocation)
}

/// Returns what has become of the probe with this UID, or `None` if that is not final yet.
fn find_probe_result(objects: &Objects, uid: &str) -> Option<Allocation> {
    let pod = objects.pods.get(uid)?;
    if pod.has_ended() {
        let cause = format!("{}: {}", pod.status.reason, pod.status.message);
        return Some(Allocation::Failed(cause));
    }
    if let Some((_container, cause)) = pod.stuck_container() {
        return Some(Allocation::Failed(cause));
    }
    if pod.node().is_some() {
        return pod.is_running().then_some(Allocation::Ran);
    }
    if let Some(denial) = pod.binding_denial() {
        let cause = format!("the API server refused to bind the probe: {denial}");
        return Some(Allocation::Failed(cause));
    }

    // An error in binding may pass, but one in choosing a node is the request's own.
    if let Some(error) = pod
        .scheduler_error()
        .filter(|error| !error.contains("Bind plugin"))
    {
        return Some(Allocation::Unschedulable(error.into()));
    }

    let condition = pod.condition("PodScheduled")?;
    if condition.reason != "Unschedulable" {
        return None;
    }
    // The scheduler's refusal may be out of date, in which case it will try the pod again.
    let state = ProgressTracker::new(objects, Duration::ZERO).pod_state(pod);
    if matches!(state, SettleState::Waiting(_)) {
        return None;
    }
    Some(Allocation::Unschedulable(condition.message.clone()))
}
