//! Asks the API server what it would make of a pod, and whether it still refuses what the control
//! plane has failed to do.
//!
//! Every write here is a dry run, so this module never changes the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::client::api::{Api, Reply, if_found};
use crate::k8s::admission::is_admission_denial;
use crate::k8s::capacity::{find_shortage, unpreemptable};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Objects};
use crate::k8s::paths::collection_path;
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantity;
use crate::model::observation::{Observation, Workload};
use crate::util::error::Result;
use crate::util::json::items;

/// The phrases that mark a refusal whose cause the controller manager will remove by itself.
const TRANSIENT_REFUSAL_PHRASES: [&str; 2] = [
    "serviceaccount \"default\" not found",
    "status unknown for quota",
];

const CRON_JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:cronjob-controller";
const REPLICA_SET_CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

/// Returns the user that creates the pods or ReplicaSets of `controller`. A webhook or a policy may
/// treat that user differently from an admin.
pub fn controller_user(controller: &Controller) -> &'static str {
    match controller.kind {
        Kind::DaemonSet => "system:serviceaccount:kube-system:daemon-set-controller",
        Kind::Deployment => "system:serviceaccount:kube-system:deployment-controller",
        Kind::StatefulSet => "system:serviceaccount:kube-system:statefulset-controller",
        Kind::ReplicationController => "system:serviceaccount:kube-system:replication-controller",
        Kind::Job | Kind::CronJob => "system:serviceaccount:kube-system:job-controller",
        _ => REPLICA_SET_CONTROLLER,
    }
}

/// Returns why the API server would refuse the next pod of `controller` right now, if it would. For
/// a Deployment that could not create its ReplicaSet, it asks about the ReplicaSet instead.
///
/// The controller's `FailedCreate` events can't tell this, because they outlast their cause.
pub async fn find_creation_refusal(api: &Api, controller: &Controller) -> Result<Option<String>> {
    // `Controller` keeps only some fields, and admission may look at any of them.
    let meta = &controller.metadata;
    let Some(full_object) = if_found(api.get::<Value>(&controller.kind.path(meta)).await)? else {
        return Ok(None);
    };

    if controller.failed_to_create_replica_set() {
        let collection = Kind::ReplicaSet.collection_path(&meta.namespace);
        let replica_set = build_replica_set(controller, &full_object);
        let refusal = dry_run_create(api, &collection, &replica_set)
            .await?
            .refusal();
        return Ok(refusal.map(|cause| format!("their ReplicaSet can't be created: {cause}")));
    }

    let collection = Kind::Pod.collection_path(&meta.namespace);
    let pod = build_pod(controller, &full_object);
    match dry_run_create(api, &collection, &pod).await?.refusal() {
        Some(refusal) => Ok(Some(refusal)),
        None => find_claim_refusal(api, controller, &full_object).await,
    }
}

/// Returns why a StatefulSet can't have the claims that its next pod needs, if it can't.
async fn find_claim_refusal(
    api: &Api,
    set: &Controller,
    full_object: &Value,
) -> Result<Option<String>> {
    let spec = &full_object["spec"];
    let first_ordinal = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    let collection = Kind::PersistentVolumeClaim.collection_path(&set.metadata.namespace);

    for ordinal in (first_ordinal..).take(set.wanted_pods()) {
        for template in items(&spec["volumeClaimTemplates"]) {
            let prefix = template["metadata"]["name"].as_str().unwrap_or_default();
            let name = format!("{prefix}-{}-{ordinal}", set.metadata.name);
            if if_found(api.read(&format!("{collection}/{name}")).await)?.is_some() {
                continue;
            }
            let claim = json!({"metadata": {"name": name}, "spec": template["spec"]});
            let refusal = dry_run_create(api, &collection, &claim).await?.refusal();
            return Ok(refusal.map(|cause| format!("their claim {name} can't be created: {cause}")));
        }
    }
    Ok(None)
}

/// Gives each workload that `is_wanted` accepts, and that has no pod of its current template, the
/// pod or the refusal that the API server would make of that template.
///
/// `may_impersonate` says whether to ask as the controller that would really create the pod.
pub async fn admit_templates(
    api: &Api,
    may_impersonate: bool,
    observation: &mut Observation,
    is_wanted: impl Fn(&Observation, &Workload) -> bool,
) -> Result<()> {
    for index in 0..observation.workloads.len() {
        let workload = &observation.workloads[index];
        // A DaemonSet with no pod has no node, and its controller chooses those from the template.
        let is_known = workload.admitted_pod.is_some()
            || workload.refusal.is_some()
            || (workload.kind == Kind::DaemonSet && (workload.pods.is_empty() || !may_impersonate));
        let controller = observation.objects.controllers.get(&workload.meta.uid);
        let Some(controller) = controller.filter(|_| !is_known && is_wanted(observation, workload))
        else {
            continue;
        };
        let meta = &controller.metadata;
        let Some(full_object) = if_found(api.get::<Value>(&controller.kind.path(meta)).await)?
        else {
            continue;
        };

        let outcome = dry_run_template(api, may_impersonate, controller, &full_object).await?;
        let serves_claims = observation.objects.slices.is_some() && may_impersonate;
        let workload = &mut observation.workloads[index];
        match outcome {
            DryRun::Created(reply) => {
                let pod: Pod = reply.json()?;
                if serves_claims && workload.kind == Kind::CronJob {
                    workload.missing_claim = find_missing_claim(api, &pod).await?;
                }
                workload.admitted_pod = Some(Arc::new(pod));
            }
            DryRun::Refused(cause) => {
                // A workload that has pods may be what fills the quota.
                let is_certain = may_impersonate && !cause.contains("exceeded quota");
                workload.refusal = (workload.pods.is_empty() || is_certain).then_some(cause);
            }
            DryRun::Undecided => {}
        }
    }
    Ok(())
}

/// Returns why the API server would refuse to replace a pod, for each workload that runs and has
/// such a cause. A running pod is never admitted again, so nothing else shows this.
pub async fn find_replacement_refusals(
    api: &Api,
    observation: &Observation,
) -> Result<BTreeMap<String, String>> {
    let mut refusals = BTreeMap::new();
    for workload in observation
        .workloads
        .iter()
        .filter(|own| own.has_ready_pod())
    {
        if let Some(controller) = observation.objects.controllers.get(&workload.meta.uid)
            && let Some(full_object) = if_found(
                api.get::<Value>(&controller.kind.path(&controller.metadata))
                    .await,
            )?
            && let Some(cause) = dry_run_template(api, true, controller, &full_object)
                .await?
                .refusal()
            && !is_quota_only_full(&cause)
        {
            refusals.insert(workload.id.clone(), cause);
        }
    }
    Ok(refusals)
}

/// Whether a refusal is from a quota that has room for the pods that run, and just not for one more.
fn is_quota_only_full(refusal: &str) -> bool {
    let amounts = |label: &str| -> Vec<Quantity> {
        let list = refusal
            .split_once(label)
            .and_then(|(_, rest)| rest.split(' ').next());
        let pairs = list.unwrap_or_default().split(',');
        pairs
            .filter_map(|pair| pair.split_once('=')?.1.parse().ok())
            .collect()
    };
    let mut pairs = amounts("used: ").into_iter().zip(amounts("limited: "));
    refusal.contains("exceeded quota") && pairs.all(|(used, limit)| used <= limit)
}

async fn dry_run_template(
    api: &Api,
    may_impersonate: bool,
    controller: &Controller,
    full_object: &Value,
) -> Result<DryRun> {
    let meta = &controller.metadata;
    if controller.kind == Kind::CronJob && may_impersonate {
        let mut job = full_object["spec"]["jobTemplate"].clone();
        job["metadata"]["generateName"] = format!("{}-", meta.name).into();
        let collection = Kind::Job.collection_path(&meta.namespace);
        let api = api.impersonating(CRON_JOB_CONTROLLER);
        if let Some(cause) = dry_run_create(&api, &collection, &job).await?.refusal() {
            return Ok(DryRun::Refused(format!(
                "their Job can't be created: {cause}"
            )));
        }
    }

    let api = match controller.kind {
        _ if !may_impersonate => api.clone(),
        Kind::Deployment => api.impersonating(REPLICA_SET_CONTROLLER),
        _ => api.impersonating(controller_user(controller)),
    };
    let collection = Kind::Pod.collection_path(&meta.namespace);
    dry_run_create(&api, &collection, &build_pod(controller, full_object)).await
}

/// Says which of a pod's ResourceClaims does not exist and is not about to. The scheduler does not
/// look at such a pod, and so says nothing about it.
pub async fn find_missing_claim(api: &Api, pod: &Pod) -> Result<Option<String>> {
    let path_of = |plural| collection_path("resource.k8s.io/v1", plural, &pod.metadata.namespace);
    let claims = path_of("resourceclaims");
    for claim in &pod.spec.resource_claims {
        if let Some(name) = &claim.resource_claim_name
            && if_found(api.read(&format!("{claims}/{name}")).await)?.is_none()
        {
            return Ok(Some(format!("its ResourceClaim {name} does not exist")));
        }

        let mut made = pod.status.resource_claim_statuses.iter();
        let is_made = made.any(|status| status.name == claim.name);
        let Some(name) = claim
            .resource_claim_template_name
            .as_ref()
            .filter(|_| !is_made)
        else {
            continue;
        };
        let path = format!("{}/{name}", path_of("resourceclaimtemplates"));
        let Some(template) = if_found(api.get::<Value>(&path).await)? else {
            return Ok(Some(format!(
                "its ResourceClaimTemplate {name} does not exist"
            )));
        };
        let mut new_claim = template["spec"].clone();
        new_claim["metadata"]["generateName"] = format!("{name}-").into();
        if let Some(cause) = dry_run_create(api, &claims, &new_claim).await?.refusal() {
            return Ok(Some(format!(
                "its ResourceClaim {} can't be created: {cause}",
                claim.name
            )));
        }
    }
    Ok(None)
}

/// Builds a ReplicaSet like the one that `deployment` would create.
fn build_replica_set(deployment: &Controller, full_object: &Value) -> Value {
    let spec = &full_object["spec"];
    json!({
        "metadata": {
            "generateName": format!("{}-", deployment.metadata.name),
            "labels": spec["template"]["metadata"]["labels"],
            "annotations": full_object["metadata"]["annotations"],
            "ownerReferences": [owner_reference(deployment)],
        },
        "spec": {
            "replicas": spec["replicas"],
            "selector": spec["selector"],
            "template": spec["template"],
        },
    })
}

/// Builds a pod like the one that `controller` would create.
fn build_pod(controller: &Controller, full_object: &Value) -> Value {
    let spec = match controller.kind {
        Kind::CronJob => &full_object["spec"]["jobTemplate"]["spec"],
        _ => &full_object["spec"],
    };
    let template = &spec["template"];

    let mut pod = template.clone();
    pod["metadata"] = json!({
        "generateName": format!("{}-", controller.metadata.name),
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": [owner_reference(controller)],
    });
    // This label is what makes the pods of a StatefulSet with a long name invalid.
    if controller.kind == Kind::StatefulSet {
        let revision = &controller.status.update_revision;
        let likely = format!("{}-0123456789", controller.metadata.name);
        let label = if revision.is_empty() {
            &likely
        } else {
            revision
        };
        pod["metadata"]["labels"]["controller-revision-hash"] = label.as_str().into();
    }
    pod["spec"]["volumes"] = build_volumes(spec).into();
    pod
}

/// Builds the volumes of a controller's pod. Each claim template of a StatefulSet adds a volume,
/// which replaces any volume of the same name in the pod template.
fn build_volumes(controller_spec: &Value) -> Vec<Value> {
    let mut volumes = Vec::new();

    for claim in items(&controller_spec["volumeClaimTemplates"]) {
        let name = &claim["metadata"]["name"];
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }

    for volume in items(&controller_spec["template"]["spec"]["volumes"]) {
        if volumes.iter().all(|added| added["name"] != volume["name"]) {
            volumes.push(volume.clone());
        }
    }
    volumes
}

fn owner_reference(controller: &Controller) -> Value {
    json!({
        "apiVersion": controller.kind.api_version(),
        "kind": controller.kind.name(),
        "name": controller.metadata.name,
        "uid": controller.metadata.uid,
        "controller": true,
    })
}

/// What the API server would make of a new object.
enum DryRun {
    Created(Reply),
    /// It is refused, for a cause that is going to last.
    Refused(String),
    /// It is refused for now, but the controller manager is about to remove the cause.
    Undecided,
}

impl DryRun {
    fn refusal(self) -> Option<String> {
        match self {
            Self::Refused(cause) => Some(cause),
            Self::Created(_) | Self::Undecided => None,
        }
    }
}

async fn dry_run_create(api: &Api, collection: &str, object: &Value) -> Result<DryRun> {
    let path = format!("{collection}?dryRun=All");
    let error = match api.create(&path, object).await {
        Ok(reply) => return Ok(DryRun::Created(reply)),
        Err(error) => error,
    };
    let Some(message) = error.refusal() else {
        return Err(error.into());
    };

    let is_transient = TRANSIENT_REFUSAL_PHRASES
        .iter()
        .any(|phrase| message.contains(phrase));
    if is_transient || error.is_conflict() {
        return Ok(DryRun::Undecided);
    }

    let cause = message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, cause)| cause);
    Ok(DryRun::Refused(cause.into()))
}

/// Whether admission still refuses to bind `pod` to every node that the scheduler could choose.
pub async fn is_binding_refused(api: &Api, pod: &Pod, objects: &Objects) -> Result<bool> {
    let path = format!("{}/binding?dryRun=All", Kind::Pod.path(&pod.metadata));
    let rules = PlacementRules::for_pod(&pod.spec);
    let pods_by_node = objects.pods_by_node();

    for (name, node) in &objects.nodes {
        if !rules.allows(node) {
            continue;
        }
        let neighbours = unpreemptable(&pod.spec, pods_by_node.get(name));
        if find_shortage(&pod.spec, node, &neighbours).is_some() {
            continue;
        }

        let binding = json!({
            "metadata": {"name": pod.metadata.name},
            "target": {"kind": "Node", "name": name},
        });
        match api.create(&path, &binding).await {
            Ok(_) => return Ok(false),
            Err(error) if error.refusal().is_some_and(is_admission_denial) => {}
            // The pod has been bound or deleted in the meantime.
            Err(error) if error.is_conflict() || error.is_not_found() => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(true)
}
