//! Carries out the steps of a driver upgrade. Pods are evicted through the API server, so that the
//! real disruption controller decides what a PodDisruptionBudget allows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::resources::list_items;
use crate::cluster::client::api::{Api, ignore_stale_write};
use crate::k8s::disruption_budget::DisruptionBudget;
use crate::k8s::objects::{Kind, Node};
use crate::k8s::pod::Pod;
use crate::model::gpu_operator::upgrade::{STATE_LABEL, Step, has_failed};
use crate::model::hardware::Fault;
use crate::model::observation::{Observation, find_workload_id};
use crate::util::error::{Context, Result};
use crate::util::runtime::poll_until;

const BUDGETS_PATH: &str = "/apis/policy/v1/poddisruptionbudgets";
const BUDGET_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Takes each node's step, and returns whether any wrote something.
/// `stalls` gets the cause for each node that goes no further.
pub async fn take_steps(
    api: &Api,
    observation: &Observation,
    steps: BTreeMap<&str, Step<'_>>,
    stalls: &mut BTreeMap<String, Fault>,
) -> Result<bool> {
    // The cause of a failure may be gone by now, and the node stays failed all the same.
    for (name, fault) in &observation.inventory.operator_status.upgrade_stalls {
        if observation
            .objects
            .nodes
            .get(name)
            .is_some_and(|node| has_failed(node))
        {
            stalls.insert(name.clone(), fault.clone());
        }
    }

    let mut has_changed = false;
    for (name, step) in steps {
        let node = &observation.objects.nodes[name];
        has_changed |= !matches!(step, Step::Stall(_));
        let (patch, fault) = match step {
            Step::Stall(fault) => (None, Some(fault)),
            Step::Patch(patch) => (Some(patch), None),
            Step::Fail(patch, fault) => (Some(patch), Some(with_retry_hint(fault))),
            Step::DeleteDriver(pod) => {
                let options = json!({"preconditions": {"uid": pod.metadata.uid}});
                ignore_stale_write(api.delete(&Kind::Pod.path(&pod.metadata), &options).await)?;
                continue;
            }
            Step::Evict { pods, on_refusal } => match evict(api, observation, &pods).await? {
                Some(fault) => (Some(on_refusal), Some(with_retry_hint(fault))),
                None => continue,
            },
        };
        if let Some(patch) = patch {
            patch_node(api, node, patch).await?;
        }
        stalls.extend(fault.map(|fault| (name.to_owned(), fault)));
    }
    Ok(has_changed)
}

fn with_retry_hint(fault: Fault) -> Fault {
    Fault {
        fix: format!(
            "{} A node that has failed tries again with {STATE_LABEL}=upgrade-required.",
            fault.fix
        ),
        ..fault
    }
}

async fn patch_node(api: &Api, node: &Node, mut patch: Value) -> Result<()> {
    patch["metadata"]["resourceVersion"] = node.metadata.resource_version.as_str().into();
    Ok(ignore_stale_write(
        api.merge_patch(&Kind::Node.path(&node.metadata), &patch)
            .await,
    )?)
}

/// Evicts those of `pods` that may go now. Returns a fault only if none may, and none will.
///
/// A pod under a budget waits until that budget has counted every earlier eviction.
async fn evict(api: &Api, observation: &Observation, pods: &[&Arc<Pod>]) -> Result<Option<Fault>> {
    let are_current = async || {
        let budgets = read_budgets(api, pods).await?;
        Ok(budgets
            .iter()
            .all(|own| own.is_current(&observation.objects)))
    };
    poll_until(BUDGET_POLL_INTERVAL, are_current).await?;
    let budgets = read_budgets(api, pods).await?;

    let mut fault = None;
    let mut has_evicted = false;
    for pod in pods {
        let covering: Vec<&DisruptionBudget> =
            budgets.iter().filter(|own| own.covers(pod)).collect();
        if has_evicted && !covering.is_empty() {
            return Ok(None);
        }
        let meta = &pod.metadata;
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            "deleteOptions": {"preconditions": {"uid": meta.uid}},
        });
        let reply = api
            .create(&format!("{}/eviction", Kind::Pod.path(meta)), &eviction)
            .await;
        let id = find_workload_id(&observation.objects, pod);
        match (ignore_stale_write(reply), &covering[..]) {
            (Ok(()), _) => has_evicted = true,
            (Err(error), [_, ..]) if error.is_budget_refusal() => {
                let names = covering
                    .iter()
                    .map(|own| own.metadata.name.as_str())
                    .collect::<Vec<_>>()
                    .join(" and ");
                fault.get_or_insert(Fault::new(
                    format!("it can't evict {id}, because the PodDisruptionBudget {names} allows no disruption"),
                    "Loosen that budget, or give the pods another node to go to.",
                ));
            }
            (Err(error), _) => {
                let refusal = error.refusal().map(String::from).ok_or(error)?;
                fault.get_or_insert(Fault::new(
                    format!("it can't evict {id}: {refusal}"),
                    "Let the operator evict that pod.",
                ));
            }
        }
    }
    Ok(fault.filter(|_| !has_evicted))
}

/// Returns the budgets that cover any of `pods`.
async fn read_budgets(api: &Api, pods: &[&Arc<Pod>]) -> Result<Vec<DisruptionBudget>> {
    let list = list_items(api, BUDGETS_PATH).await?;
    let mut budgets: Vec<DisruptionBudget> =
        serde_json::from_value(list.into()).context("reading the PodDisruptionBudgets")?;
    budgets.retain(|budget| pods.iter().any(|pod| budget.covers(pod)));
    Ok(budgets)
}
