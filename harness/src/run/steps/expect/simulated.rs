//! Asks the API server what simulated pods may do, where a verdict could depend on that.

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::cluster::client::api::Api;
use crate::k8s::manifest::object_id;
use crate::k8s::objects::Kind;
use crate::model::observation::{ADD_ONS, AddOnKind, Observation, Permission, Simulated, Workload};
use crate::model::plan::{Check, CheckKind};
use crate::run::steps::context::StepContext;
use crate::util::error::Result;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

/// Finds what could have acted on the cluster. A controller without `as` could be the program of any
/// simulated pod, so with one of those the plain verdicts stand.
pub async fn gather(
    context: &StepContext<'_>,
    checks: &[Check],
    observation: &Observation,
) -> Result<Simulated> {
    let mut simulated = Simulated::default();
    if observation.inventory.is_inferred || context.controllers.has_administrator() {
        return Ok(simulated);
    }

    let workloads = &observation.workloads;
    let waits: Vec<_> = workloads
        .iter()
        .filter_map(|workload| Some((workload, observation.wait_of(workload)?)))
        .collect();
    let judges_operators = checks
        .iter()
        .any(|check| check.kind() == CheckKind::NoLikelyMistake);
    if !waits.is_empty() || judges_operators {
        context.wait_for_role_aggregation().await?;
    }

    let api = &context.cluster.cache.exempt_api;
    for (waiting, wait) in waits {
        // A real program that could end the wait has said why it does not.
        if observation.holds.contains_key(&waiting.id)
            && may_real_program(api, observation, wait.permission, &waiting.meta.namespace).await?
        {
            continue;
        }
        for candidate in workloads {
            if observation.is_running_simulated(candidate)
                && may(api, candidate, wait.permission, &waiting.meta.namespace).await?
            {
                simulated
                    .deciders
                    .insert(waiting.id.clone(), candidate.id.clone());
                break;
            }
        }
    }
    if judges_operators {
        simulated.workload_makers = Some(find_workload_makers(api, workloads).await?);
    }
    if workloads
        .iter()
        .any(|own| observation.needs_another_node(own))
        && !may_real_program(api, observation, Permission::CreateNodeClaims, "").await?
    {
        simulated.autoscaler = find_node_pool(context).await?;
    }
    Ok(simulated)
}

async fn find_workload_makers(api: &Api, workloads: &[Workload]) -> Result<Vec<String>> {
    let mut makers = Vec::new();
    for workload in workloads {
        let namespace = &workload.meta.namespace;
        if matches!(workload.kind, Kind::Deployment | Kind::StatefulSet)
            && may(api, workload, Permission::CreateWorkloads, namespace).await?
        {
            makers.push(workload.id.clone());
        }
    }
    Ok(makers)
}

async fn may_real_program(
    api: &Api,
    observation: &Observation,
    permission: Permission,
    namespace: &str,
) -> Result<bool> {
    for workload in &observation.workloads {
        if observation.is_running_real(workload)
            && may(api, workload, permission, namespace).await?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn find_node_pool(context: &StepContext<'_>) -> Result<Option<String>> {
    let lookups = ADD_ONS
        .node_pools
        .iter()
        .flat_map(AddOnKind::lookups)
        .collect();
    let pools = context
        .discovery
        .list_matching(context.api(), &lookups)
        .await?;
    Ok(pools.first().map(object_id))
}

/// Whether the ServiceAccount of `workload` has `permission` in `namespace`.
async fn may(
    api: &Api,
    workload: &Workload,
    permission: Permission,
    namespace: &str,
) -> Result<bool> {
    let home = &workload.meta.namespace;
    let account = workload.template.service_account();
    let (verbs, group, resources) = permission.rule();

    let mut reviews = Vec::new();
    for verb in verbs {
        for resource in resources {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            reviews.push(json!({"spec": {
                "user": format!("system:serviceaccount:{home}:{account}"),
                "groups": [
                    "system:authenticated",
                    "system:serviceaccounts",
                    format!("system:serviceaccounts:{home}"),
                ],
                "resourceAttributes": {
                    "namespace": namespace,
                    "verb": verb,
                    "group": group,
                    "resource": resource,
                    "subresource": subresource,
                },
            }}));
        }
    }

    let replies = try_join_all(
        reviews
            .iter()
            .map(|review| api.create(ACCESS_REVIEWS, review)),
    );
    for reply in replies.await? {
        if reply.json::<Value>()?["status"]["allowed"] == true {
            return Ok(true);
        }
    }
    Ok(false)
}
