//! Barriers: round trips through the controller manager and the scheduler.
//!
//! Each barrier makes a harmless change and waits for the component's reaction, which proves that
//! the component has read everything before that change. No barrier has a timeout of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::ClusterCache;
use super::probe::{PLACEHOLDER_IMAGE, Probe, ProbeCreation};
use crate::cluster::client::api::if_found;
use crate::k8s::objects::{Kind, Meta, Node};
use crate::util::error::Result;

/// A value for a node's TTL annotation that the TTL controller never sets, and so always replaces.
const MARKER_TTL: &str = "1";

/// The nodes that the controller manager is known to have seen.
#[derive(Default)]
pub struct SeenNodes {
    /// The revision of the write by which the controller manager answered. It is 0 if the cluster
    /// has no nodes.
    pub revision: u64,
    /// The nodes in the cache when that answer arrived, by name.
    pub nodes: BTreeMap<String, Arc<Node>>,
}

/// Returns once the controller manager has seen every change to a node so far.
///
/// A change to a node leaves no mark on a DaemonSet. But the TTL controller shares the DaemonSet
/// controller's copy of the nodes, and it restores an annotation that has no bearing on placement.
pub async fn wait_for_controller_manager_to_see_nodes(cache: &ClusterCache) -> Result<SeenNodes> {
    let Some(marked) = mark_any_node(cache).await? else {
        return Ok(SeenNodes::default());
    };

    cache
        .wait_for(|objects| {
            let current = &objects.nodes.get(&marked.name)?.metadata;
            let is_restored = current.revision() > marked.revision()
                && current.annotations.ttl.as_deref() != Some(MARKER_TTL);
            is_restored.then(|| SeenNodes {
                revision: current.revision(),
                nodes: objects.nodes.clone(),
            })
        })
        .await
}

/// Sets one node's TTL annotation to [`MARKER_TTL`], and returns the node's new metadata. Returns
/// `None` if the cluster has no nodes.
async fn mark_any_node(cache: &ClusterCache) -> Result<Option<Meta>> {
    #[derive(Deserialize)]
    struct Nodes {
        items: Vec<Node>,
    }

    let patch = json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": MARKER_TTL}}});
    loop {
        let nodes: Nodes = cache.api.get("/api/v1/nodes?limit=1").await?;
        let Some(node) = nodes.items.first() else {
            return Ok(None);
        };

        // If the node has been deleted since it was listed, the loop picks another.
        let path = Kind::Node.path(&node.metadata);
        if let Some(reply) = if_found(cache.exempt_api.patch(&path, &patch).await)? {
            return Ok(Some(reply.json::<Node>()?.metadata));
        }
    }
}

/// Waits until the scheduler has tried the pods in its queue, and returns how many nodes it knew.
///
/// This creates a probe pod that fits no node, which the scheduler refuses after the pods that were
/// queued before it. Returns `None` if the API server refuses the probe, as a quota may make it do.
pub async fn scheduler_node_count(cache: &ClusterCache) -> Result<Option<usize>> {
    let spec = json!({"nodeSelector": {"landfall/probe": "nowhere"}});
    let probe = match Probe::create(cache, PLACEHOLDER_IMAGE, spec, json!({})).await? {
        ProbeCreation::Created(probe) => probe,
        ProbeCreation::Refused(_) => return Ok(None),
    };

    let message = cache
        .wait_for(|objects| {
            let condition = objects.pods.get(&probe.uid)?.condition("PodScheduled")?;
            Some(condition.message.clone())
        })
        .await?;
    probe.delete(cache, 0).await?;

    Ok(Some(parse_node_count(&message).unwrap_or(0)))
}

/// Reads the total from a message such as "0/3 nodes are available: …". A scheduler that knows no
/// nodes says "no nodes available to schedule pods" instead, which gives `None`.
fn parse_node_count(message: &str) -> Option<usize> {
    let total = message.strip_prefix("0/")?.split(' ').next()?;
    total.parse().ok()
}
