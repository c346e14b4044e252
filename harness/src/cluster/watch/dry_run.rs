//! Asks the API server whether it still refuses what the control plane has failed to do.
//!
//! Every write here is a dry run, so this module never changes the cluster.

use serde_json::{Value, json};

use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::is_admission_denial;
use crate::k8s::capacity::{find_shortage, unpreemptable};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::util::error::Result;

/// The phrases that mark a refusal whose cause the controller manager will remove by itself.
const TRANSIENT_REFUSAL_PHRASES: [&str; 2] = [
    "serviceaccount \"default\" not found",
    "status unknown for quota",
];

/// Returns the user that creates the pods or ReplicaSets of `controller`. A webhook or a policy may
/// treat that user differently from an admin.
pub fn controller_user(controller: &Controller) -> &'static str {
    match controller.kind {
        Kind::DaemonSet => "system:serviceaccount:kube-system:daemon-set-controller",
        Kind::Deployment => "system:serviceaccount:kube-system:deployment-controller",
        Kind::StatefulSet => "system:serviceaccount:kube-system:statefulset-controller",
        Kind::Job => "system:serviceaccount:kube-system:job-controller",
        _ => "system:serviceaccount:kube-system:replicaset-controller",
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
        let refusal = dry_run_create(api, &collection, &replica_set).await?;
        return Ok(refusal.map(|cause| format!("their ReplicaSet can't be created: {cause}")));
    }

    let collection = Kind::Pod.collection_path(&meta.namespace);
    let pod = build_pod(controller, &full_object);
    dry_run_create(api, &collection, &pod).await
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
    let spec = &full_object["spec"];
    let template = &spec["template"];

    let mut pod = template.clone();
    pod["metadata"] = json!({
        "generateName": format!("{}-", controller.metadata.name),
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": [owner_reference(controller)],
    });
    pod["spec"]["volumes"] = build_volumes(spec).into();
    pod
}

/// Builds the volumes of a controller's pod. Each claim template of a StatefulSet adds a volume,
/// which replaces any volume of the same name in the pod template.
fn build_volumes(controller_spec: &Value) -> Vec<Value> {
    let mut volumes = Vec::new();

    let claim_templates = controller_spec["volumeClaimTemplates"].as_array();
    for claim in claim_templates.into_iter().flatten() {
        let name = &claim["metadata"]["name"];
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }

    let template_volumes = controller_spec["template"]["spec"]["volumes"].as_array();
    for volume in template_volumes.into_iter().flatten() {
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

/// Dry-runs the creation of `object`, and returns the cause of a refusal that is going to last.
async fn dry_run_create(api: &Api, collection: &str, object: &Value) -> Result<Option<String>> {
    let path = format!("{collection}?dryRun=All");
    let Err(error) = api.create(&path, object).await else {
        return Ok(None);
    };
    let Some(message) = error.refusal() else {
        return Err(error.into());
    };

    let is_transient = TRANSIENT_REFUSAL_PHRASES
        .iter()
        .any(|phrase| message.contains(phrase));
    if is_transient || error.is_conflict() {
        return Ok(None);
    }

    let cause = message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, cause)| cause);
    Ok(Some(cause.into()))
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
