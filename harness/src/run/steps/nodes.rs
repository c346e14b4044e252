//! The `node` step, as far as it changes nodes that exist.

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::StepContext;
use crate::cluster::client::api::Api;
use crate::k8s::objects::{Kind, Node};
use crate::model::judge::Finding;
use crate::model::plan::{NodeEdit, Reason, TaintEdit};
use crate::util::error::Result;

impl StepContext<'_> {
    pub(super) async fn edit_nodes(&mut self, edit: &NodeEdit) -> Result<Vec<Finding>> {
        let observation = self.cluster.cache.list_fresh().await?;
        let nodes = match observation.nodes_in(&edit.nodes) {
            Ok(nodes) => nodes,
            Err(unmatched) => return Ok(Finding::of_unmatched(unmatched)),
        };
        self.record.warnings.extend(idle_removals(edit, &nodes));
        let api = &self.cluster.cache.api;
        let edits = futures::stream::iter(nodes)
            .map(|node| edit_node(api, node.clone(), edit))
            .buffer_unordered(16);
        let refusals: Vec<Option<Finding>> = self
            .within("the nodes to be changed", edits.try_collect())
            .await?;
        let mut refusals: Vec<Finding> = refusals.into_iter().flatten().collect();
        refusals.sort_by(|a, b| a.node.cmp(&b.node));
        Ok(refusals)
    }
}

/// Returns the API server's refusal. The step is the scenario's own write, so its webhooks and policies apply.
async fn edit_node(api: &Api, mut node: Node, edit: &NodeEdit) -> Result<Option<Finding>> {
    let path = Kind::Node.path(&node.metadata);
    loop {
        let outcome = if edit.remove {
            api.delete(&path, &json!({})).await
        } else {
            api.patch(&path, &patch(&node, edit)).await
        };
        let Err(error) = outcome else { return Ok(None) };
        match error.refusal() {
            // Taints are replaced as a whole, so the patch must be made from the newest node.
            _ if error.is_conflict() => node = api.get(&path).await?,
            Some(refusal) => {
                return Ok(Some(
                    Finding::new(Reason::ApplyRejected, refusal).at("on", &node.metadata.name),
                ));
            }
            None => return Err(error.into()),
        }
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

/// Removing what no node has is most likely a misspelling.
fn idle_removals(edit: &NodeEdit, nodes: &[&Node]) -> Vec<String> {
    let labels = edit.labels.iter().filter(|label| label.value.is_none());
    let labels = labels.filter(|label| {
        nodes
            .iter()
            .all(|node| !node.metadata.labels.contains_key(&label.key))
    });
    let taints = edit.taints.iter().filter_map(|change| match change {
        TaintEdit::Remove { key, .. }
            if !nodes
                .iter()
                .flat_map(|node| &node.spec.taints)
                .any(|taint| change.removes(taint)) =>
        {
            Some(key)
        }
        _ => None,
    });
    let removed = labels
        .map(|label| ("label", &label.key))
        .chain(taints.map(|key| ("taint", key)));
    removed
        .map(|(what, key)| {
            format!(
                "no node of {} has the {what} {key} that the step removes",
                edit.nodes
            )
        })
        .collect()
}
