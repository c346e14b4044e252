//! Round trips through the controller manager and the scheduler, which prove how far they have read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::ClusterCache;
use super::probe::Probe;
use crate::cluster::client::api::if_found;
use crate::k8s::objects::{Kind, Node};
use crate::util::error::Result;

/// What the controller manager is known to have seen.
#[derive(Default)]
pub struct Seen {
    pub revision: u64,
    pub nodes: BTreeMap<String, Arc<Node>>,
}

/// Returns once the controller manager has seen every change to a node so far.
///
/// A node change leaves no mark on a DaemonSet. But the TTL controller, which shares the DaemonSet
/// controller's copy of the nodes, restores an annotation that has no bearing on placement.
pub async fn controller_manager_has_seen_nodes(cache: &ClusterCache) -> Result<Seen> {
    #[derive(serde::Deserialize)]
    struct Nodes {
        items: Vec<Node>,
    }
    // A value that the controller never sets.
    const DISTURBED: &str = "1";
    loop {
        let Nodes { items } = cache.api.get("/api/v1/nodes?limit=1").await?;
        let Some(node) = items.first() else {
            return Ok(Seen::default());
        };
        let patch =
            json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": DISTURBED}}});
        let Some(reply) = if_found(
            cache
                .exempt_api
                .patch(&Kind::Node.path(&node.metadata), &patch)
                .await,
        )?
        else {
            continue;
        };
        let disturbed = reply.json::<Node>()?.metadata;
        let restored = cache.wait_for(|objects| {
            let now = &objects.nodes.get(&disturbed.name)?.metadata;
            let is_restored = now.revision() > disturbed.revision()
                && now.annotations.ttl.as_deref() != Some(DISTURBED);
            is_restored.then(|| Seen {
                revision: now.revision(),
                nodes: objects.nodes.clone(),
            })
        });
        return restored.await;
    }
}

/// Has the scheduler refuse a pod, which it does after those queued before it, and returns how
/// many nodes it knew of. `None` if the pod is refused, as by a quota.
pub async fn scheduler_node_count(cache: &ClusterCache) -> Result<Option<usize>> {
    let Ok(probe) = Probe::create(
        cache,
        super::NO_IMAGE,
        json!({"nodeSelector": {"landfall/probe": "nowhere"}}),
        json!({}),
    )
    .await?
    else {
        return Ok(None);
    };
    let answer = cache.wait_for(|objects| {
        Some(
            objects
                .pods
                .get(&probe.meta.uid)?
                .condition("PodScheduled")?
                .message
                .clone(),
        )
    });
    let answer = answer.await?;
    probe.delete(cache).await?;
    // It reads "0/3 nodes are available: …", or "no nodes available to schedule pods".
    let count = answer
        .strip_prefix("0/")
        .and_then(|rest| rest.split(' ').next()?.parse().ok());
    Ok(Some(count.unwrap_or(0)))
}
