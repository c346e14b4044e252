//! Tells whether HorizontalPodAutoscalers have brought their workloads within their bounds. That is
//! all that one does in a cluster with no metrics.

use serde_json::Value;

use crate::cluster::client::api::Api;
use crate::k8s::objects::{Kind, Objects};
use crate::util::error::Result;
use crate::util::json::items;

const AUTOSCALERS: &str = "/apis/autoscaling/v2/horizontalpodautoscalers";

/// Describes the wait for the first autoscaler that has yet to scale its workload, if there is one.
pub async fn describe_pending_scaling(api: &Api, objects: &Objects) -> Result<Option<String>> {
    let mut controllers = objects.controllers.values();
    if controllers.all(|controller| controller.spec.replicas.is_none()) {
        return Ok(None);
    }

    let autoscalers: Value = api.get(AUTOSCALERS).await?;
    let pending = items(&autoscalers["items"]).find(|own| is_out_of_bounds(own, objects));
    Ok(pending.map(|autoscaler| {
        let name = autoscaler["metadata"]["name"].as_str().unwrap_or_default();
        format!("the HorizontalPodAutoscaler {name} to scale its workload")
    }))
}

fn is_out_of_bounds(autoscaler: &Value, objects: &Objects) -> bool {
    let spec = &autoscaler["spec"];
    let target = &spec["scaleTargetRef"];
    let text = |field: &str| target[field].as_str().unwrap_or_default();
    let kind = Kind::parse_workload(text("apiVersion"), text("kind"));
    let bound = |field: &str| spec[field].as_u64().unwrap_or(1);

    objects.controllers.values().any(|controller| {
        let meta = &controller.metadata;
        // An autoscaler leaves alone a workload that is scaled to zero.
        let replicas = controller.spec.replicas.filter(|count| *count > 0);
        Some(controller.kind) == kind
            && meta.name == text("name")
            && autoscaler["metadata"]["namespace"] == meta.namespace
            && replicas.is_some_and(|count| {
                !(bound("minReplicas")..=bound("maxReplicas")).contains(&(count as u64))
            })
    })
}
