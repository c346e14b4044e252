//! The `node` step, which adds nodes, or changes or removes existing ones.
//!
//! A change is the scenario's own write, so the scenario's webhooks and policies apply to it.

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::error::fail_if_any;
use super::{StepContext, StepResult};
use crate::cluster::client::api::Api;
use crate::k8s::objects::{Kind, Node};
use crate::model::judge::Finding;
use crate::model::plan::{MAX_NODES, NodeEdit, NodeGroups, Reason, TaintEdit};
use crate::util::error::{Error, Result};

const MAX_CONCURRENT_EDITS: usize = 16;

pub async fn add(context: &StepContext<'_>, groups: &NodeGroups) -> Result<()> {
    // Loading can't count the nodes that are left after a removal by label.
    let observation = context.cluster.cache.list_fresh().await?;
    let count = observation.objects.nodes.len() + groups.node_count();
    if count > MAX_NODES as usize {
        return Err(Error::new(format!(
            "the cluster would have {count} nodes, which is more than the limit of {MAX_NODES}"
        )));
    }

    let plans = groups.expand();
    let adding = context.cluster.backend().add_nodes(&plans);
    context.within("the new nodes to be noticed", adding).await
}

pub async fn edit(context: &mut StepContext<'_>, edit: &NodeEdit) -> StepResult {
    let observation = context.cluster.cache.list_fresh().await?;
    let nodes = observation.nodes_in(&edit.nodes)?;
    context
        .record
        .warnings
        .extend(warn_of_useless_removals(edit, &nodes));

    let edits = futures::stream::iter(nodes)
        .map(|node| edit_node(context.api(), node.clone(), edit))
        .buffer_unordered(MAX_CONCURRENT_EDITS);
    let refusals: Vec<Option<Finding>> = context
        .within("the nodes to be changed", edits.try_collect())
        .await?;
    let mut refusals: Vec<Finding> = refusals.into_iter().flatten().collect();
    refusals.sort_by(|a, b| a.node.cmp(&b.node));
    fail_if_any(refusals)
}

/// Returns a finding if the API server refuses the change.
async fn edit_node(api: &Api, mut node: Node, edit: &NodeEdit) -> Result<Option<Finding>> {
    let path = Kind::Node.path(&node.metadata);
    loop {
        let outcome = if edit.remove {
            api.delete(&path, &json!({})).await
        } else {
            api.patch(&path, &patch(&node, edit)).await
        };
        let Err(error) = outcome else { return Ok(None) };
        // A patch replaces the whole list of taints, so it has to be made from the newest node.
        if error.is_conflict() {
            node = api.get(&path).await?;
            continue;
        }
        return match error.refusal() {
            Some(refusal) => Ok(Some(
                Finding::new(Reason::ApplyRejected, refusal).on_node("on", &node.metadata.name),
            )),
            None => Err(error.into()),
        };
    }
}

fn patch(node: &Node, edit: &NodeEdit) -> Value {
    let labels: Value = edit
        .labels
        .iter()
        .map(|label| (&label.key, json!(label.value)))
        .collect();
    let mut taints = node.spec.taints.clone();
    for change in &edit.taints {
        taints.retain(|taint| !change.removes(taint));
        if let TaintEdit::Add(taint) = change {
            taints.push(taint.clone());
        }
    }
    json!({
        "metadata": {"resourceVersion": node.metadata.resource_version, "labels": labels},
        "spec": {"taints": taints, "unschedulable": edit.cordon.unwrap_or(node.spec.unschedulable)},
    })
}

/// Removing a label or taint that no node has is most likely a misspelling.
fn warn_of_useless_removals(edit: &NodeEdit, nodes: &[&Node]) -> Vec<String> {
    let warning = |what: &str, key: &str| {
        format!(
            "no node of {} has the {what} {key} that the step removes",
            edit.nodes
        )
    };
    let mut warnings = Vec::new();
    for label in edit.labels.iter().filter(|label| label.value.is_none()) {
        if !nodes
            .iter()
            .any(|node| node.metadata.labels.contains_key(&label.key))
        {
            warnings.push(warning("label", &label.key));
        }
    }
    for change in &edit.taints {
        let mut taints = nodes.iter().flat_map(|node| &node.spec.taints);
        if let TaintEdit::Remove { key, .. } = change
            && !taints.any(|taint| change.removes(taint))
        {
            warnings.push(warning("taint", key));
        }
    }
    warnings
}
