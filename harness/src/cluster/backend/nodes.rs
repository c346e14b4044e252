//! Creates Node objects, with their labels and taints in place from the first moment.

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::cluster::watch::{
    ClusterCache, controller_manager_has_seen_nodes, scheduler_node_count,
};
use crate::k8s::objects::Kind;
use crate::model::plan::NodePlan;
use crate::util::error::{Error, Result};

/// `own` gives the fields that are the backend's.
pub async fn create(
    cache: &ClusterCache,
    nodes: &[NodePlan],
    own: impl Fn(&NodePlan) -> Value,
) -> Result<()> {
    let create = async |node: &NodePlan| {
        let mut annotations = node.annotations.clone();
        // Saves the TTL controller from patching every node.
        annotations.insert("node.alpha.kubernetes.io/ttl".into(), "0".into());
        let mut object = own(node);
        object["metadata"] =
            json!({"name": node.name, "labels": node.labels, "annotations": annotations});
        object["spec"]["unschedulable"] = node.is_cordoned.into();
        object["spec"]["taints"] = json!(node.taints);
        let reply = cache
            .exempt_api
            .create(&Kind::Node.collection(""), &object)
            .await;
        reply.map(drop).map_err(|error| {
            Error::new(format!(
                "the node {} could not be added: {error}",
                node.name
            ))
        })
    };
    futures::stream::iter(nodes)
        .map(create)
        .buffer_unordered(16)
        .try_collect()
        .await
}

/// Returns once the controller manager and the scheduler both know all nodes.
pub async fn until_known(cache: &ClusterCache) -> Result<()> {
    let (seen, mut counted) = tokio::try_join!(
        controller_manager_has_seen_nodes(cache),
        scheduler_node_count(cache)
    )?;
    while counted.is_some_and(|count| count < seen.nodes.len()) {
        counted = scheduler_node_count(cache).await?;
    }
    Ok(())
}
