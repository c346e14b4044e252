//! Pods that ask the cluster a question: how far has the scheduler read, and can this be allocated?

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::ClusterCache;
use crate::cluster::client::api::if_found;
use crate::k8s::admission::{PROBE_LABEL, PROBE_NAMESPACE, PROBE_PREFIX};
use crate::k8s::objects::{Kind, Meta, Object};
use crate::k8s::paths::collection_path;
use crate::k8s::pod::Pod;
use crate::model::observation::Allocation;
use crate::model::observation::progress::{ProgressTracker, SettleState};
use crate::model::plan::Request;
use crate::util::error::{Error, Result};

const PROBES_AT_ONCE: usize = 64;

/// For a probe that a stand-in runs, or that never runs.
pub const NO_IMAGE: &str = "landfall.invalid/probe:1";

pub struct Probe {
    pub meta: Meta,
}

impl Probe {
    /// Makes a pod that even the `restricted` level of Pod Security admits. The inner error is a refusal.
    pub async fn create(
        cache: &ClusterCache,
        image: &str,
        mut spec: Value,
        resources: Value,
    ) -> Result<Result<Self, String>> {
        let security = json!({
            "runAsNonRoot": true, "runAsUser": 65534, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        spec["automountServiceAccountToken"] = false.into();
        spec["containers"] = json!([{"name": "probe", "image": image, "resources": resources, "securityContext": security}]);
        let pod = json!({"metadata": {"generateName": PROBE_PREFIX, "labels": {PROBE_LABEL: ""}}, "spec": spec});
        match cache
            .exempt_api
            .create(&Kind::Pod.collection_path(PROBE_NAMESPACE), &pod)
            .await
        {
            Ok(reply) => Ok(Ok(Self {
                meta: reply.json::<Pod>()?.metadata,
            })),
            Err(error) => error
                .refusal()
                .map(|refusal| Err(refusal.into()))
                .ok_or(error.into()),
        }
    }

    pub async fn delete(self, cache: &ClusterCache) -> Result<()> {
        if_found(
            cache
                .exempt_api
                .delete(
                    &Kind::Pod.path(&self.meta),
                    &json!({"gracePeriodSeconds": 0}),
                )
                .await,
        )?;
        Ok(())
    }
}

/// Runs a pod that asks for one device on each of the nodes.
pub async fn allocations(
    cache: &ClusterCache,
    image: &str,
    request: &Request,
    nodes: &[String],
) -> Result<Vec<Allocation>> {
    futures::stream::iter(nodes)
        .map(|node| allocation(cache, image, request, node))
        .buffered(PROBES_AT_ONCE)
        .try_collect()
        .await
}

async fn allocation(
    cache: &ClusterCache,
    image: &str,
    request: &Request,
    node: &str,
) -> Result<Allocation> {
    let class = match request {
        Request::Resource(name) => {
            return probed(
                cache,
                image,
                json!({"limits": {name: "1"}}),
                json!([]),
                node,
            )
            .await;
        }
        Request::DeviceClass(class) => class,
    };
    let path = collection_path(
        Kind::ResourceSlice.api_version(),
        "resourceclaims",
        PROBE_NAMESPACE,
    );
    let requests = json!([{"name": "device", "exactly": {"deviceClassName": class}}]);
    let claim = json!({"metadata": {"generateName": PROBE_PREFIX}, "spec": {"devices": {"requests": requests}}});
    let name = match cache.exempt_api.create(&path, &claim).await {
        Ok(reply) => reply.json::<Object>()?.metadata.name,
        Err(error) if error.is_not_found() => {
            return Err(Error::new("`deviceClass` needs DRA, as in Kubernetes 1.34"));
        }
        Err(error) => {
            return error
                .refusal()
                .map(|refusal| Allocation::Failed(refusal.into()))
                .ok_or(error.into());
        }
    };
    let claims = json!([{"name": "device", "resourceClaimName": name}]);
    let (outcome, path) = (
        probed(
            cache,
            image,
            json!({"claims": [{"name": "device"}]}),
            claims,
            node,
        )
        .await?,
        format!("{path}/{name}"),
    );
    // The device is free again only once the claim is gone.
    let mut left = if_found(cache.exempt_api.delete(&path, &json!({})).await)?;
    while left.is_some() {
        tokio::time::sleep(Duration::from_millis(10)).await;
        left = if_found(cache.exempt_api.read(&path).await)?;
    }
    Ok(outcome)
}

async fn probed(
    cache: &ClusterCache,
    image: &str,
    resources: Value,
    claims: Value,
    node: &str,
) -> Result<Allocation> {
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let spec = json!({
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "resourceClaims": claims,
    });
    let probe = match Probe::create(cache, image, spec, resources).await? {
        Ok(probe) => probe,
        Err(refusal) => {
            return Ok(Allocation::Failed(format!(
                "the API server refused the probe: {refusal}"
            )));
        }
    };
    let outcome = cache.wait_for(|objects| {
        let pod = objects.pods.get(&probe.meta.uid)?;
        if pod.has_ended() {
            return Some(Allocation::Failed(format!(
                "{}: {}",
                pod.status.reason, pod.status.message
            )));
        } else if let Some((_, cause)) = pod.stuck_container() {
            return Some(Allocation::Failed(cause));
        } else if pod.node().is_some() {
            return pod.is_running().then_some(Allocation::Ran);
        }
        if let Some(refusal) = pod.binding_denial() {
            return Some(Allocation::Failed(format!(
                "the API server refused to bind the probe: {refusal}"
            )));
        }
        let refusal = pod
            .condition("PodScheduled")
            .filter(|condition| condition.reason == "Unschedulable")?;
        let is_final = !matches!(
            ProgressTracker::new(objects, Duration::ZERO).pod_state(pod),
            SettleState::Waiting(_)
        );
        is_final.then(|| Allocation::Unschedulable(refusal.message.clone()))
    });
    let outcome = outcome.await?;
    // Its kubelet has to let go of the device before another pod asks for it.
    if_found(
        cache
            .exempt_api
            .delete(
                &Kind::Pod.path(&probe.meta),
                &json!({"gracePeriodSeconds": 1}),
            )
            .await,
    )?;
    cache
        .wait_for(|objects| (!objects.pods.contains_key(&probe.meta.uid)).then_some(()))
        .await?;
    Ok(outcome)
}
