//! The ways in which Kubernetes ties a new object to one that is already there, and then changes or deletes that one.
//!
//! Everything here is pure: [`ties`] says what to list, and [`Relation::holds_with`] judges each item.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job, JobSpec};
use k8s_openapi::api::core::v1::{
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, Pod,
    PodSpec, PodTemplateSpec, ReplicationController,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::Error;
use serde_json::{Result, Value};

use super::request::Target;
use crate::cluster::backend::existing::ledger::is_numbered;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Meta, Object};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::text::matches_glob;

/// A kind of object in the namespace of the write, or in none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Resource {
    api_version: &'static str,
    pub plural: &'static str,
}

const fn resource(api_version: &'static str, plural: &'static str) -> Resource {
    Resource {
        api_version,
        plural,
    }
}

const PODS: Resource = resource("v1", "pods");
const SERVICES: Resource = resource("v1", "services");
const ENDPOINTS: Resource = resource("v1", "endpoints");
const CLAIMS: Resource = resource("v1", "persistentvolumeclaims");
const VOLUMES: Resource = resource("v1", "persistentvolumes");
const CONTROLLERS: Resource = resource("v1", "replicationcontrollers");
const JOBS: Resource = resource("batch/v1", "jobs");
const DAEMON_SETS: Resource = resource("apps/v1", "daemonsets");
const DEPLOYMENTS: Resource = resource("apps/v1", "deployments");
const REPLICA_SETS: Resource = resource("apps/v1", "replicasets");
const STATEFUL_SETS: Resource = resource("apps/v1", "statefulsets");
const REVISIONS: Resource = resource("apps/v1", "controllerrevisions");
const SLICES: Resource = resource("discovery.k8s.io/v1", "endpointslices");

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// The resources whose objects can have ties. Those of every other resource have none.
const TYING: [(&str, &str); 15] = [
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

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    /// It adopts those that its selector matches and that have no controller.
    Adopts(Resource, LabelSelector),
    /// It has no controller, and one whose selector matches these labels takes it for one of its own.
    AdoptedBy(Resource, Labels),
    /// It changes the one of this name.
    Changes(Resource, String),
    /// It uses the claims whose names are this and a number.
    UsesClaims(String),
    /// It has a claim for the named volume, or else for one that is reserved for the claim, or else for any free one of
    /// the class, or else of a default class. `claims` is a glob that the claim's `namespace/name` fits.
    BindsVolume {
        claims: String,
        name: Option<String>,
        class: Option<String>,
    },
    /// It is a default StorageClass, which unbound claims without a class are given.
    BecomesDefaultClass,
    /// It is a volume for the claim of this namespace and name, or else for any unbound one that asks for it or its class.
    BindsClaim {
        reserved: Option<(String, String)>,
        name: String,
        class: String,
    },
}

pub fn can_have_ties(target: &Target) -> bool {
    target.subresource.is_none() && TYING.iter().any(|(group, plural)| target.is(group, plural))
}

/// Those of an object as the API server would store it, with its defaults.
pub fn ties(target: &Target, object: &Value) -> Result<Vec<Relation>> {
    let Object { metadata } = Object::deserialize(object)?;
    let namespace = target.namespace.as_deref().unwrap_or_default();
    let mut ties = vec![];
    match target.plural.as_str() {
        "pods" => {
            let adopters = [REPLICA_SETS, DAEMON_SETS, STATEFUL_SETS, JOBS, CONTROLLERS];
            ties.extend(adopted_by(&adopters, &metadata));
            ties.extend(ephemeral_volumes(
                namespace,
                &present(Pod::deserialize(object)?.spec)?,
            ));
        }
        "deployments" => {
            let spec = present(Deployment::deserialize(object)?.spec)?;
            ties.push(Relation::Adopts(REPLICA_SETS, spec.selector.clone()));
            // Its ReplicaSets select the hash too, so only a pod that a Deployment once made can fit.
            let mut selector = spec.selector;
            let has_a_hash = serde_json::json!({"key": "pod-template-hash", "operator": "Exists"});
            selector
                .match_expressions
                .get_or_insert_default()
                .push(serde_json::from_value(has_a_hash)?);
            ties.extend(of_workload(namespace, Some(selector), &spec.template));
        }
        "replicasets" => {
            let spec = present(ReplicaSet::deserialize(object)?.spec)?;
            ties.extend(adopted_by(&[DEPLOYMENTS], &metadata));
            ties.extend(of_workload(
                namespace,
                Some(spec.selector),
                &present(spec.template)?,
            ));
        }
        "daemonsets" => {
            let spec = present(DaemonSet::deserialize(object)?.spec)?;
            ties.extend(of_workload(
                namespace,
                Some(spec.selector.clone()),
                &spec.template,
            ));
            ties.push(Relation::Adopts(REVISIONS, spec.selector));
        }
        "statefulsets" => {
            let spec = present(StatefulSet::deserialize(object)?.spec)?;
            ties.extend(of_workload(
                namespace,
                Some(spec.selector.clone()),
                &spec.template,
            ));
            ties.push(Relation::Adopts(REVISIONS, spec.selector));
            for claim in spec.volume_claim_templates.into_iter().flatten() {
                let prefix = format!(
                    "{}-{}-",
                    claim.metadata.name.unwrap_or_default(),
                    metadata.name
                );
                let claims = format!("{namespace}/{prefix}*");
                ties.push(Relation::UsesClaims(prefix));
                ties.push(binds_volume(
                    claims,
                    &present(claim.spec)?,
                    claim.metadata.annotations.as_ref(),
                ));
            }
        }
        "jobs" => ties.extend(of_job(namespace, present(Job::deserialize(object)?.spec)?)),
        "cronjobs" => ties.extend(of_job(
            namespace,
            present(
                present(CronJob::deserialize(object)?.spec)?
                    .job_template
                    .spec,
            )?,
        )),
        "replicationcontrollers" => {
            let spec = present(ReplicationController::deserialize(object)?.spec)?;
            let selector = LabelSelector {
                match_labels: Some(present(spec.selector)?),
                match_expressions: None,
            };
            ties.extend(of_workload(
                namespace,
                Some(selector),
                &present(spec.template)?,
            ));
        }
        "persistentvolumeclaims" => {
            let claim = PersistentVolumeClaim::deserialize(object)?;
            let claims = format!("{namespace}/{}", metadata.name);
            ties.push(binds_volume(
                claims,
                &present(claim.spec)?,
                claim.metadata.annotations.as_ref(),
            ));
        }
        "persistentvolumes" => {
            let spec = present(PersistentVolume::deserialize(object)?.spec)?;
            let reserved = spec
                .claim_ref
                .and_then(|claim| claim.namespace.zip(claim.name));
            ties.push(Relation::BindsClaim {
                reserved,
                name: metadata.name,
                class: spec.storage_class_name.unwrap_or_default(),
            });
        }
        "services" => {
            let slices = LabelSelector {
                match_labels: Some([(SERVICE_NAME.into(), metadata.name.clone())].into()),
                match_expressions: None,
            };
            ties.extend([
                Relation::Changes(ENDPOINTS, metadata.name),
                Relation::Adopts(SLICES, slices),
            ]);
        }
        "endpoints" => ties.push(Relation::Changes(SERVICES, metadata.name)),
        "endpointslices" => ties.extend(
            metadata
                .labels
                .get(SERVICE_NAME)
                .map(|name| Relation::Changes(SERVICES, name.clone())),
        ),
        "storageclasses" => {
            ties.extend(is_default_class(object).then_some(Relation::BecomesDefaultClass))
        }
        "horizontalpodautoscalers" => ties.extend(scales(&object["spec"]["scaleTargetRef"])?),
        _ => return Err(Error::custom("it is of no kind that Landfall can judge")),
    }
    Ok(ties)
}

fn present<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Error::custom("it lacks a field that every such object has"))
}

fn adopted_by(adopters: &[Resource], metadata: &Meta) -> Vec<Relation> {
    let is_adoptable = metadata.controller().is_none() && !metadata.labels.is_empty();
    adopters
        .iter()
        .filter(|_| is_adoptable)
        .map(|adopter| Relation::AdoptedBy(*adopter, metadata.labels.clone()))
        .collect()
}

fn of_workload(
    namespace: &str,
    selector: Option<LabelSelector>,
    template: &PodTemplateSpec,
) -> Vec<Relation> {
    let adoption = selector.map(|selector| Relation::Adopts(PODS, selector));
    adoption
        .into_iter()
        .chain(
            template
                .spec
                .iter()
                .flat_map(|pod| ephemeral_volumes(namespace, pod)),
        )
        .collect()
}

/// Unless a Job's selector is manual, it is the Job's own UID.
fn of_job(namespace: &str, spec: JobSpec) -> Vec<Relation> {
    of_workload(
        namespace,
        spec.selector.filter(|_| spec.manual_selector == Some(true)),
        &spec.template,
    )
}

/// The claim of such a volume is named after the pod and the volume.
fn ephemeral_volumes(namespace: &str, pod: &PodSpec) -> Vec<Relation> {
    let ties = pod.volumes.iter().flatten().filter_map(|volume| {
        let claim = volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?;
        let annotations = claim
            .metadata
            .as_ref()
            .and_then(|meta| meta.annotations.as_ref());
        Some(binds_volume(
            format!("{namespace}/*-{}", volume.name),
            &claim.spec,
            annotations,
        ))
    });
    ties.collect()
}

pub fn is_default_class(class: &Value) -> bool {
    let mut annotations = class["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    annotations
        .any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
}

fn binds_volume(
    claims: String,
    claim: &PersistentVolumeClaimSpec,
    annotations: Option<&Labels>,
) -> Relation {
    let name = claim.volume_name.clone().filter(|name| !name.is_empty());
    Relation::BindsVolume {
        claims,
        name,
        class: class_of(annotations, &claim.storage_class_name),
    }
}

/// The old annotation wins over the field.
fn class_of(annotations: Option<&Labels>, field: &Option<String>) -> Option<String> {
    annotations
        .and_then(|annotations| annotations.get("volume.beta.kubernetes.io/storage-class"))
        .or(field.as_ref())
        .cloned()
}

/// None for a custom resource, which, like all that a custom controller does, is beyond the guard.
fn scales(reference: &Value) -> Result<Option<Relation>> {
    let scaled = match reference["kind"].as_str() {
        Some("Deployment") => DEPLOYMENTS,
        Some("StatefulSet") => STATEFUL_SETS,
        Some("ReplicaSet") => REPLICA_SETS,
        Some("ReplicationController") => CONTROLLERS,
        _ => return Ok(None),
    };
    Ok(Some(Relation::Changes(
        scaled,
        present(reference["name"].as_str())?.into(),
    )))
}

impl Relation {
    /// What is at its other end.
    pub fn resource(&self) -> Resource {
        match self {
            Self::Adopts(resource, _)
            | Self::AdoptedBy(resource, _)
            | Self::Changes(resource, _) => *resource,
            Self::UsesClaims(_) | Self::BindsClaim { .. } | Self::BecomesDefaultClass => CLAIMS,
            Self::BindsVolume { .. } => VOLUMES,
        }
    }

    /// The path that lists the objects that it could hold with, for a write in `namespace`.
    pub fn list_path(&self, namespace: &str) -> String {
        let Resource {
            api_version,
            plural,
        } = self.resource();
        let collection = collection_path(
            api_version,
            plural,
            if self.resource() == VOLUMES {
                ""
            } else {
                namespace
            },
        );
        match self {
            Self::Adopts(_, selector)
                if let Ok(selector) = Selector::try_from(selector.clone()) =>
            {
                format!(
                    "{collection}?labelSelector={}",
                    escape_segment(&selector.to_string())
                )
            }
            Self::Changes(_, name) => format!(
                "{collection}?fieldSelector=metadata.name%3D{}",
                escape_segment(name)
            ),
            _ => collection,
        }
    }

    /// What would happen, before the other object's name.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::AdoptedBy(..) => "be adopted by",
            Self::Changes(resource, _) if *resource != ENDPOINTS => "change",
            Self::BecomesDefaultClass => "change",
            _ => "adopt",
        }
    }

    /// Whether it holds with an item of [`Self::list_path`]. `default_classes` are the cluster's default StorageClasses.
    pub fn holds_with(&self, item: &Value, default_classes: &[String]) -> Result<bool> {
        let Object { metadata } = Object::deserialize(item)?;
        Ok(match self {
            Self::Adopts(_, selector) => {
                metadata.controller().is_none() && selects(selector, &metadata.labels)?
            }
            Self::AdoptedBy(adopter, labels) => {
                let selector = &item["spec"]["selector"];
                let selector = match *adopter {
                    CONTROLLERS => serde_json::json!({"matchLabels": selector}),
                    _ => selector.clone(),
                };
                selects(&serde_json::from_value(selector)?, labels)?
            }
            Self::Changes(_, name) => metadata.name == *name,
            Self::UsesClaims(prefix) => is_numbered(&metadata.name, prefix),
            Self::BindsVolume {
                claims,
                name,
                class,
            } => {
                let volume = PersistentVolume::deserialize(item)?;
                let spec = present(volume.spec)?;
                let offered = class_of(
                    volume.metadata.annotations.as_ref(),
                    &spec.storage_class_name,
                )
                .unwrap_or_default();
                match (name, spec.claim_ref, class) {
                    (Some(name), _, _) if metadata.name != *name => false,
                    // A reservation outweighs the class.
                    (
                        _,
                        Some(ObjectReference {
                            uid,
                            namespace,
                            name,
                            ..
                        }),
                        _,
                    ) => {
                        let reserved_for = format!(
                            "{}/{}",
                            namespace.unwrap_or_default(),
                            name.unwrap_or_default()
                        );
                        uid.is_none() && matches_glob(claims, &reserved_for)
                    }
                    (Some(_), None, _) => true,
                    (None, None, Some(class)) => offered == *class,
                    (None, None, None) if default_classes.is_empty() => offered.is_empty(),
                    (None, None, None) => default_classes.contains(&offered),
                }
            }
            Self::BecomesDefaultClass => {
                let claim = PersistentVolumeClaim::deserialize(item)?;
                let spec = present(claim.spec)?;
                class_of(
                    claim.metadata.annotations.as_ref(),
                    &spec.storage_class_name,
                )
                .is_none()
                    && spec.volume_name.is_none()
            }
            Self::BindsClaim {
                reserved,
                name,
                class,
            } => {
                let claim = PersistentVolumeClaim::deserialize(item)?;
                let spec = present(claim.spec)?;
                let wanted = class_of(
                    claim.metadata.annotations.as_ref(),
                    &spec.storage_class_name,
                )
                .unwrap_or_default();
                match (
                    reserved,
                    spec.volume_name.filter(|volume| !volume.is_empty()),
                ) {
                    (_, Some(volume)) => volume == *name,
                    (Some(claim), None) => *claim == (metadata.namespace, metadata.name),
                    (None, None) => wanted == *class,
                }
            }
        })
    }
}

fn selects(selector: &LabelSelector, labels: &Labels) -> Result<bool> {
    Ok(Selector::try_from(selector.clone())
        .map_err(Error::custom)?
        .matches(labels))
}
