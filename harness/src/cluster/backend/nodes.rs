//! Creates Node objects. Each has its labels and taints from the start, so that no controller ever
//! sees a node without them.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::cluster::watch::{
    ClusterCache, scheduler_node_count, wait_for_controller_manager_to_see_nodes,
};
use crate::k8s::objects::Kind;
use crate::model::plan::NodePlan;
use crate::util::error::{Error, Result};

const MAX_CONCURRENT_CREATES: usize = 16;

/// Creates a Node for each plan. `backend_fields` returns the part of a Node that depends on the
/// backend, such as its status or provider ID.
pub async fn create(
    cache: &ClusterCache,
    nodes: &[NodePlan],
    backend_fields: impl Fn(&NodePlan) -> Value,
) -> Result<()> {
    stream::iter(nodes)
        .map(|node| create_node(cache, node, backend_fields(node)))
        .buffer_unordered(MAX_CONCURRENT_CREATES)
        .try_collect()
        .await
}

/// Adds the plan's metadata, cordon and taints to `object`, and creates it.
async fn create_node(cache: &ClusterCache, node: &NodePlan, mut object: Value) -> Result<()> {
    let mut annotations = node.annotations.clone();
    // Without this annotation, the TTL controller would patch every node to add it.
    annotations.insert("node.alpha.kubernetes.io/ttl".into(), "0".into());

    object["metadata"] = json!({
        "name": node.name,
        "labels": node.labels,
        "annotations": annotations,
    });
    object["spec"]["unschedulable"] = node.is_cordoned.into();
    object["spec"]["taints"] = json!(node.taints);

    let collection = Kind::Node.collection_path("");
    if let Err(error) = cache.exempt_api.create(&collection, &object).await {
        let message = format!("the node {} could not be added: {error}", node.name);
        return Err(Error::new(message));
    }
    Ok(())
}

/// Waits until the controller manager and the scheduler both know all nodes.
pub async fn wait_until_known(cache: &ClusterCache) -> Result<()> {
    let (seen, mut scheduler_count) = tokio::try_join!(
        wait_for_controller_manager_to_see_nodes(cache),
        scheduler_node_count(cache)
    )?;
    // Each call waits for the scheduler to answer, so the loop needs no sleep.
    while scheduler_count.is_some_and(|count| count < seen.nodes.len()) {
        scheduler_count = scheduler_node_count(cache).await?;
    }
    Ok(())
}
