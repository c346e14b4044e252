//! Finds the [`Relation`]s through which an object could adopt, bind or change other objects.
//!
//! This module is pure. It reads an object as the API server would store it, with its defaults
//! filled in. An object that can't be read is an error, and never one without relations.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job, JobSpec};
use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, Pod, PodSpec, PodTemplateSpec, ReplicationController,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Result, Value};

use super::relation::{ClaimName, Relation, Resource, VolumeOffer, VolumeRequest, required};
use crate::k8s::objects::{Meta, Object};
use crate::k8s::service::SERVICE_NAME_LABEL;
use crate::k8s::target::Target;

/// The group and plural name of each resource whose objects can have relations.
const RESOURCES_WITH_RELATIONS: [(&str, &str); 15] = [
    ("", "pods"),
    ("", "services"),
    ("", "endpoints"),
    ("", "persistentvolumeclaims"),
    ("", "persistentvolumes"),
    ("", "replicationcontrollers"),
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "jobs"),
    ("batch", "cronjobs"),
    ("autoscaling", "horizontalpodautoscalers"),
    ("discovery.k8s.io", "endpointslices"),
    ("storage.k8s.io", "storageclasses"),
];

/// The controllers that adopt a pod which has none.
const POD_ADOPTERS: [Resource; 5] = [
    Resource::REPLICA_SETS,
    Resource::DAEMON_SETS,
    Resource::STATEFUL_SETS,
    Resource::JOBS,
    Resource::REPLICATION_CONTROLLERS,
];

/// Whether a write to `target` can give an object relations.
pub fn can_have_relations(target: &Target) -> bool {
    target.subresource.is_none()
        && RESOURCES_WITH_RELATIONS
            .iter()
            .any(|(group, plural)| target.is_resource(group, plural))
}

/// Returns the relations of `object`, which is stored, or would be stored, at `target`.
pub fn find_relations(target: &Target, object: &Value) -> Result<Vec<Relation>> {
    let Object { metadata } = Object::deserialize(object)?;
    let namespace = target.namespace.as_deref().unwrap_or_default();

    match target.plural.as_str() {
        "pods" => pod_relations(namespace, &metadata, object),
        "deployments" => deployment_relations(namespace, object),
        "replicasets" => replica_set_relations(namespace, &metadata, object),
        "daemonsets" => daemon_set_relations(namespace, object),
        "statefulsets" => stateful_set_relations(namespace, &metadata, object),
        "jobs" => job_relations(namespace, object),
        "cronjobs" => cron_job_relations(namespace, object),
        "replicationcontrollers" => replication_controller_relations(namespace, object),
        "persistentvolumeclaims" => claim_relations(namespace, &metadata, object),
        "persistentvolumes" => volume_relations(&metadata, object),
        "services" => Ok(service_relations(&metadata)),
        "endpoints" => Ok(vec![changes_service(&metadata.name)]),
        "endpointslices" => Ok(endpoint_slice_relations(&metadata)),
        "storageclasses" => Ok(storage_class_relations(object)),
        "horizontalpodautoscalers" => autoscaler_relations(object),
        _ => Err(Error::custom("it is of no kind that Landfall can judge")),
    }
}

/// Whether a StorageClass is marked as a default, by the current or the beta annotation.
pub fn is_default_storage_class(class: &Value) -> bool {
    let Some(annotations) = class["metadata"]["annotations"].as_object() else {
        return false;
    };
    annotations
        .iter()
        .any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
}

fn pod_relations(namespace: &str, meta: &Meta, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(Pod::deserialize(object)?.spec)?;

    let mut relations = adopter_relations(&POD_ADOPTERS, meta);
    relations.extend(ephemeral_volume_relations(namespace, &spec));
    Ok(relations)
}

fn deployment_relations(namespace: &str, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(Deployment::deserialize(object)?.spec)?;

    // A Deployment's ReplicaSets also select on the template hash, so they can only adopt a pod
    // that some Deployment once created.
    let mut pod_selector = spec.selector.clone();
    let has_template_hash = LabelSelectorRequirement {
        key: "pod-template-hash".into(),
        operator: "Exists".into(),
        values: None,
    };
    pod_selector
        .match_expressions
        .get_or_insert_default()
        .push(has_template_hash);

    let mut relations = vec![Relation::Adopts {
        resource: Resource::REPLICA_SETS,
        selector: spec.selector,
    }];
    relations.extend(workload_relations(
        namespace,
        Some(pod_selector),
        &spec.template,
    ));
    Ok(relations)
}

fn replica_set_relations(namespace: &str, meta: &Meta, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(ReplicaSet::deserialize(object)?.spec)?;
    let template = required(spec.template)?;

    let mut relations = adopter_relations(&[Resource::DEPLOYMENTS], meta);
    relations.extend(workload_relations(
        namespace,
        Some(spec.selector),
        &template,
    ));
    Ok(relations)
}

fn daemon_set_relations(namespace: &str, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(DaemonSet::deserialize(object)?.spec)?;

    let mut relations = workload_relations(namespace, Some(spec.selector.clone()), &spec.template);
    relations.push(Relation::Adopts {
        resource: Resource::CONTROLLER_REVISIONS,
        selector: spec.selector,
    });
    Ok(relations)
}

fn stateful_set_relations(namespace: &str, meta: &Meta, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(StatefulSet::deserialize(object)?.spec)?;

    let mut relations = workload_relations(namespace, Some(spec.selector.clone()), &spec.template);
    relations.push(Relation::Adopts {
        resource: Resource::CONTROLLER_REVISIONS,
        selector: spec.selector,
    });

    for template in spec.volume_claim_templates.unwrap_or_default() {
        let template_name = template.metadata.name.unwrap_or_default();
        let prefix = format!("{template_name}-{}-", meta.name);
        let request = VolumeRequest::new(
            format!("{namespace}/{prefix}*"),
            &required(template.spec)?,
            template.metadata.annotations.as_ref(),
        );
        relations.push(Relation::UsesClaims { prefix });
        relations.push(Relation::BindsVolume(request));
    }
    Ok(relations)
}

fn job_relations(namespace: &str, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(Job::deserialize(object)?.spec)?;
    Ok(job_spec_relations(namespace, spec))
}

fn cron_job_relations(namespace: &str, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(CronJob::deserialize(object)?.spec)?;
    let job_spec = required(spec.job_template.spec)?;
    Ok(job_spec_relations(namespace, job_spec))
}

fn job_spec_relations(namespace: &str, spec: JobSpec) -> Vec<Relation> {
    // Unless its selector is manual, a Job selects pods by its own UID, and so can't adopt any.
    let pod_selector = if spec.manual_selector == Some(true) {
        spec.selector
    } else {
        None
    };
    workload_relations(namespace, pod_selector, &spec.template)
}

fn replication_controller_relations(namespace: &str, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(ReplicationController::deserialize(object)?.spec)?;
    let pod_selector = LabelSelector {
        match_labels: Some(required(spec.selector)?),
        match_expressions: None,
    };
    let template = required(spec.template)?;
    Ok(workload_relations(namespace, Some(pod_selector), &template))
}

fn claim_relations(namespace: &str, meta: &Meta, object: &Value) -> Result<Vec<Relation>> {
    let claim = PersistentVolumeClaim::deserialize(object)?;
    let request = VolumeRequest::new(
        format!("{namespace}/{}", meta.name),
        &required(claim.spec)?,
        claim.metadata.annotations.as_ref(),
    );
    Ok(vec![Relation::BindsVolume(request)])
}

fn volume_relations(meta: &Meta, object: &Value) -> Result<Vec<Relation>> {
    let spec = required(PersistentVolume::deserialize(object)?.spec)?;
    let reserved_for = spec.claim_ref.and_then(|claim_ref| {
        Some(ClaimName {
            namespace: claim_ref.namespace?,
            name: claim_ref.name?,
        })
    });
    let offer = VolumeOffer {
        reserved_for,
        volume_name: meta.name.clone(),
        class: spec.storage_class_name.unwrap_or_default(),
    };
    Ok(vec![Relation::BindsClaim(offer)])
}

/// A Service takes over the Endpoints of the same name, and the EndpointSlices labelled for it.
fn service_relations(meta: &Meta) -> Vec<Relation> {
    let slice_selector = LabelSelector {
        match_labels: Some([(SERVICE_NAME_LABEL.into(), meta.name.clone())].into()),
        match_expressions: None,
    };
    vec![
        Relation::Changes {
            resource: Resource::ENDPOINTS,
            name: meta.name.clone(),
        },
        Relation::Adopts {
            resource: Resource::ENDPOINT_SLICES,
            selector: slice_selector,
        },
    ]
}

fn endpoint_slice_relations(meta: &Meta) -> Vec<Relation> {
    match meta.labels.get(SERVICE_NAME_LABEL) {
        Some(service_name) => vec![changes_service(service_name)],
        None => vec![],
    }
}

fn changes_service(name: &str) -> Relation {
    Relation::Changes {
        resource: Resource::SERVICES,
        name: name.into(),
    }
}

fn storage_class_relations(object: &Value) -> Vec<Relation> {
    if is_default_storage_class(object) {
        vec![Relation::BecomesDefaultClass]
    } else {
        vec![]
    }
}

fn autoscaler_relations(object: &Value) -> Result<Vec<Relation>> {
    let scale_target = &object["spec"]["scaleTargetRef"];
    let resource = match scale_target["kind"].as_str() {
        Some("Deployment") => Resource::DEPLOYMENTS,
        Some("StatefulSet") => Resource::STATEFUL_SETS,
        Some("ReplicaSet") => Resource::REPLICA_SETS,
        Some("ReplicationController") => Resource::REPLICATION_CONTROLLERS,
        // Scaling a custom resource is beyond the guard, like all that a custom controller does.
        _ => return Ok(vec![]),
    };
    let name = required(scale_target["name"].as_str())?.to_owned();
    Ok(vec![Relation::Changes { resource, name }])
}

/// Returns a relation to each of `adopters`, provided that the object could be adopted at all.
fn adopter_relations(adopters: &[Resource], meta: &Meta) -> Vec<Relation> {
    if meta.controller().is_some() || meta.labels.is_empty() {
        return vec![];
    }
    adopters
        .iter()
        .map(|&adopter| Relation::AdoptedBy {
            adopter,
            labels: meta.labels.clone(),
        })
        .collect()
}

/// Returns the relations that any workload has: to the pods that `pod_selector` adopts, and to the
/// volumes that its own pods claim.
fn workload_relations(
    namespace: &str,
    pod_selector: Option<LabelSelector>,
    template: &PodTemplateSpec,
) -> Vec<Relation> {
    let mut relations = vec![];
    if let Some(selector) = pod_selector {
        relations.push(Relation::Adopts {
            resource: Resource::PODS,
            selector,
        });
    }
    if let Some(pod) = &template.spec {
        relations.extend(ephemeral_volume_relations(namespace, pod));
    }
    relations
}

fn ephemeral_volume_relations(namespace: &str, pod: &PodSpec) -> Vec<Relation> {
    let mut relations = vec![];
    for volume in pod.volumes.iter().flatten() {
        if let Some(ephemeral) = &volume.ephemeral
            && let Some(template) = &ephemeral.volume_claim_template
        {
            // The claim of an ephemeral volume is named after the pod and the volume.
            let claim_pattern = format!("{namespace}/*-{}", volume.name);
            let annotations = template
                .metadata
                .as_ref()
                .and_then(|meta| meta.annotations.as_ref());
            let request = VolumeRequest::new(claim_pattern, &template.spec, annotations);
            relations.push(Relation::BindsVolume(request));
        }
    }
    relations
}
