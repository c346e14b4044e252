//! Tells both settle loops whether missing and unbound pods are final.
//!
//! Such a pod is final only if the API server still refuses a dry run of its creation or binding.
//! Otherwise the control plane will try again, and settling has to wait for that.

use std::sync::Arc;

use serde_json::Value;

use crate::cluster::client::api::Api;
use crate::cluster::watch::dry_run;
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Meta, Objects};
use crate::k8s::pod::Pod;
use crate::model::observation::{Observation, Workload, find_workload_id};
use crate::util::error::Result;

/// A pod that its controller has yet to create, with the result of a dry run of its creation.
pub struct MissingPod {
    controller: Arc<Controller>,
    /// Why the API server refuses the pod. `None` means that nothing lasting keeps it out.
    refusal: Option<String>,
}

impl MissingPod {
    /// Asks the API server whether it would refuse the next pod of `controller`.
    pub async fn from_dry_run(api: &Api, controller: &Arc<Controller>) -> Result<Self> {
        let refusal = dry_run::find_creation_refusal(api, controller).await?;
        Ok(Self {
            controller: Arc::clone(controller),
            refusal,
        })
    }

    /// Returns the UID of the pod's workload, which for a ReplicaSet may be its Deployment.
    fn workload_uid(&self) -> &str {
        let meta = &self.controller.metadata;
        if self.controller.kind == Kind::ReplicaSet
            && let Some(owner) = meta.controller()
        {
            return &owner.uid;
        }
        &meta.uid
    }
}

/// Describes the wait for the first missing pod that no refusal explains, if there is one. The
/// description quotes the last warning about its controller.
pub async fn describe_pending_creation(api: &Api, missing_pods: &[MissingPod]) -> Option<String> {
    let unexplained = missing_pods.iter().find(|pod| pod.refusal.is_none())?;
    let meta = &unexplained.controller.metadata;

    let mut description = format!(
        "the controller manager to make a pod of {}/{}/{}",
        meta.namespace,
        unexplained.controller.kind.singular(),
        meta.name
    );
    if let Some(warning) = fetch_last_warning(api, meta).await {
        description += &format!("; it last said: {warning}");
    }
    Some(description)
}

/// Returns the message of the last warning event about an object. A failed request counts as no
/// event, because the message only adds detail.
async fn fetch_last_warning(api: &Api, meta: &Meta) -> Option<String> {
    let path = format!(
        "/api/v1/namespaces/{}/events?fieldSelector=type%3DWarning,involvedObject.uid%3D{}",
        meta.namespace, meta.uid
    );
    let events: Value = api.get(&path).await.ok()?;
    let last_event = events["items"].as_array()?.last()?;
    last_event["message"].as_str().map(String::from)
}

/// Returns the last warning event about the workload or pod that `awaited` names.
pub async fn fetch_warning_about(api: &Api, objects: &Objects, awaited: &str) -> Option<String> {
    let controllers = objects.controllers.values();
    let pods = objects.pods.values().map(|pod| (Kind::Pod, &pod.metadata));
    let (_, meta) = controllers
        .map(|controller| (controller.kind, &controller.metadata))
        .chain(pods)
        .find(|(kind, meta)| {
            let id = Workload::format_id(&meta.namespace, *kind, &meta.name);
            awaited.split([' ', ',']).any(|word| word == id)
        })?;
    fetch_last_warning(api, meta).await
}

/// Describes the wait for the first pod whose binding was refused and no longer is, if there is
/// one. The scheduler will try that pod again.
pub async fn describe_pending_binding(
    api: &Api,
    unbound_pods: &[Arc<Pod>],
    objects: &Objects,
) -> Result<Option<String>> {
    for pod in unbound_pods {
        if dry_run::is_binding_refused(api, pod, objects).await? {
            continue;
        }
        let namespace = &pod.metadata.namespace;
        let name = &pod.metadata.name;
        let denial = pod.binding_denial().unwrap_or_default();
        return Ok(Some(format!(
            "the scheduler to bind {namespace}/pod/{name}; it last said: {denial}"
        )));
    }
    Ok(None)
}

/// Stores in its workload why each of `pods` lacks a ResourceClaim. If one lacks none, this
/// describes the wait for the scheduler instead.
pub async fn record_missing_claims(
    api: &Api,
    pods: &[Arc<Pod>],
    observation: &mut Observation,
) -> Result<Option<String>> {
    for pod in pods {
        let meta = &pod.metadata;
        let Some(missing) = dry_run::find_missing_claim(api, pod).await? else {
            let id = Workload::format_id(&meta.namespace, Kind::Pod, &meta.name);
            return Ok(Some(format!("the scheduler to look at {id}")));
        };
        let id = find_workload_id(&observation.objects, pod);
        let mut workloads = observation.workloads.iter_mut();
        if let Some(workload) = workloads.find(|workload| workload.id == id) {
            workload.missing_claim = Some(missing);
        }
    }
    Ok(None)
}

/// Stores the refusal of each missing pod in its workload, so that the verdict can quote it.
pub fn record_refusals(observation: &mut Observation, missing_pods: Vec<MissingPod>) {
    for pod in missing_pods {
        let workload = observation
            .workloads
            .iter_mut()
            .find(|workload| workload.meta.uid == pod.workload_uid());
        if let Some(workload) = workload {
            workload.refusal = pod.refusal;
        }
    }
}
