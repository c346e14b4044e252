//! Asks the API server, by dry runs, whether it still refuses what the control plane has failed to do.

use serde_json::{Value, json};

use crate::cluster::client::api::{Api, if_found};
use crate::k8s::admission::is_admission_denial;
use crate::k8s::capacity::{find_shortage, unpreemptable};
use crate::k8s::controller::Controller;
use crate::k8s::objects::{Kind, Objects};
use crate::k8s::placement::PlacementRules;
use crate::k8s::pod::Pod;
use crate::util::error::Result;

/// Who makes the pods or ReplicaSets of a workload. A webhook or a policy may treat them differently from an admin.
pub fn user_of(controller: &Controller) -> &'static str {
    match controller.kind {
        Kind::DaemonSet => "system:serviceaccount:kube-system:daemon-set-controller",
        Kind::Deployment => "system:serviceaccount:kube-system:deployment-controller",
        Kind::StatefulSet => "system:serviceaccount:kube-system:statefulset-controller",
        Kind::Job => "system:serviceaccount:kube-system:job-controller",
        _ => "system:serviceaccount:kube-system:replicaset-controller",
    }
}

/// Why the API server would refuse the next pod of `controller` right now, if it would.
///
/// The controller's `FailedCreate` events can't tell this: they stay after their cause is gone.
pub async fn refusal(api: &Api, controller: &Controller) -> Result<Option<String>> {
    let meta = &controller.metadata;
    let Some(object) = if_found(api.get::<Value>(&controller.kind.path(meta)).await)? else {
        return Ok(None);
    };
    let owner = json!({
        "apiVersion": controller.kind.api_version(), "kind": controller.kind.name(),
        "name": meta.name, "uid": meta.uid, "controller": true,
    });
    if controller.failed_to_create_replica_set() {
        let spec = &object["spec"];
        let set = json!({
            "metadata": {
                "generateName": format!("{}-", meta.name), "labels": spec["template"]["metadata"]["labels"],
                "annotations": object["metadata"]["annotations"], "ownerReferences": [owner],
            },
            "spec": {"replicas": spec["replicas"], "selector": spec["selector"], "template": spec["template"]},
        });
        let refusal = refusal_of(
            api,
            &Kind::ReplicaSet.collection_path(&meta.namespace),
            &set,
        )
        .await?;
        return Ok(refusal.map(|cause| format!("their ReplicaSet can't be created: {cause}")));
    }
    let mut pod = object["spec"]["template"].clone();
    let (labels, annotations) = (
        pod["metadata"]["labels"].take(),
        pod["metadata"]["annotations"].take(),
    );
    pod["metadata"] = json!({"generateName": format!("{}-", meta.name), "labels": labels, "annotations": annotations, "ownerReferences": [owner]});
    let claims = object["spec"]["volumeClaimTemplates"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|claim| &claim["metadata"]["name"]);
    let claims =
        claims.map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let mut volumes: Vec<Value> = claims.collect();
    for volume in pod["spec"]["volumes"].as_array().into_iter().flatten() {
        if volumes.iter().all(|claim| claim["name"] != volume["name"]) {
            volumes.push(volume.clone());
        }
    }
    pod["spec"]["volumes"] = volumes.into();
    refusal_of(api, &Kind::Pod.collection_path(&meta.namespace), &pod).await
}

async fn refusal_of(api: &Api, collection: &str, object: &Value) -> Result<Option<String>> {
    let Err(error) = api
        .create(&format!("{collection}?dryRun=All"), object)
        .await
    else {
        return Ok(None);
    };
    let Some(message) = error.refusal() else {
        return Err(error.into());
    };
    // The controller manager cures these by itself.
    let is_passing = [
        "serviceaccount \"default\" not found",
        "status unknown for quota",
    ]
    .iter()
    .any(|cause| message.contains(cause));
    let cause = message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, cause)| cause);
    Ok((!is_passing && !error.is_conflict()).then(|| cause.into()))
}

/// Whether admission still refuses to bind `pod` to each of the nodes that the scheduler could choose.
pub async fn is_binding_refused(api: &Api, pod: &Pod, objects: &Objects) -> Result<bool> {
    let path = format!("{}/binding?dryRun=All", Kind::Pod.path(&pod.metadata));
    let rules = PlacementRules::for_pod(&pod.spec);
    let neighbours = objects.pods_by_node();
    for (name, node) in objects.nodes.iter().filter(|(_, node)| rules.allows(node)) {
        if find_shortage(
            &pod.spec,
            node,
            &unpreemptable(&pod.spec, neighbours.get(name)),
        )
        .is_some()
        {
            continue;
        }
        let binding = json!({"metadata": {"name": pod.metadata.name}, "target": {"kind": "Node", "name": name}});
        match api.create(&path, &binding).await {
            Err(error) if error.refusal().is_some_and(is_admission_denial) => {}
            Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error.into()),
            _ => return Ok(false),
        }
    }
    Ok(true)
}
