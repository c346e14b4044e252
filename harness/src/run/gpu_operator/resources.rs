//! Reads the operator's custom resources from the cluster.

use serde_json::Value;

use crate::cluster::client::api::{Api, if_found};
use crate::model::plan::OperatorResources;
use crate::util::error::Result;

const CLUSTER_POLICIES_PATH: &str = "/apis/nvidia.com/v1/clusterpolicies";
const GPU_CLUSTERS_PATH: &str = "/apis/nvidia.com/v1alpha1/gpuclusters";
const NVIDIA_DRIVERS_PATH: &str = "/apis/nvidia.com/v1alpha1/nvidiadrivers";

/// Returns the cluster's resources. Of several ClusterPolicies or GPUClusters, the oldest counts.
pub async fn read(api: &Api) -> Result<OperatorResources> {
    let (policies, gpu_clusters, drivers) = tokio::try_join!(
        list_items(api, CLUSTER_POLICIES_PATH),
        list_items(api, GPU_CLUSTERS_PATH),
        list_items(api, NVIDIA_DRIVERS_PATH),
    )?;
    let oldest_spec = |objects: &[Value]| {
        let oldest = objects
            .iter()
            .min_by_key(|own| own["metadata"]["creationTimestamp"].as_str());
        oldest.map(|object| object["spec"].clone())
    };
    let named_spec = |object: &Value| {
        Some((
            object["metadata"]["name"].as_str()?.to_owned(),
            object["spec"].clone(),
        ))
    };
    Ok(OperatorResources {
        policy: oldest_spec(&policies),
        gpu_cluster: oldest_spec(&gpu_clusters),
        drivers: drivers.iter().filter_map(named_spec).collect(),
    })
}

/// Returns the step's own resources, with the cluster's for whatever those leave out.
pub async fn complete(api: &Api, own: &OperatorResources) -> Result<OperatorResources> {
    let mut resources = read(api).await?;
    if own.policy.is_some() {
        resources.policy.clone_from(&own.policy);
    }
    if own.gpu_cluster.is_some() {
        resources.gpu_cluster.clone_from(&own.gpu_cluster);
    }
    resources.drivers.extend(own.drivers.clone());
    Ok(resources)
}

/// Lists a collection. The result is empty if the cluster does not have that kind of object.
pub(super) async fn list_items(api: &Api, collection: &str) -> Result<Vec<Value>> {
    let list: Option<Value> = if_found(api.get(collection).await)?;
    let items = list.and_then(|list| list["items"].as_array().cloned());
    Ok(items.unwrap_or_default())
}
