//! The ways in which Kubernetes links a newly written object to an existing one, and then changes
//! or deletes the existing one.
//!
//! This module is pure. [`Relation::list_path`] says which objects the caller has to list, and
//! [`Relation::matches`] judges each of them.

use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::{Error, Result, Value, json};

use crate::cluster::backend::existing::ledger::is_ordinal_name;
use crate::k8s::labels::Labels;
use crate::k8s::objects::{Meta, Object};
use crate::k8s::paths::{collection_path, escape_segment};
use crate::util::text::matches_glob;

const STORAGE_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// The resource at the other end of a relation. Its objects are either in the namespace of the
/// write, or cluster-scoped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Resource {
    api_version: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const PODS: Self = Self::new("v1", "pods");
    pub const SERVICES: Self = Self::new("v1", "services");
    pub const ENDPOINTS: Self = Self::new("v1", "endpoints");
    pub const CLAIMS: Self = Self::new("v1", "persistentvolumeclaims");
    pub const VOLUMES: Self = Self::new("v1", "persistentvolumes");
    pub const REPLICATION_CONTROLLERS: Self = Self::new("v1", "replicationcontrollers");
    pub const JOBS: Self = Self::new("batch/v1", "jobs");
    pub const DAEMON_SETS: Self = Self::new("apps/v1", "daemonsets");
    pub const DEPLOYMENTS: Self = Self::new("apps/v1", "deployments");
    pub const REPLICA_SETS: Self = Self::new("apps/v1", "replicasets");
    pub const STATEFUL_SETS: Self = Self::new("apps/v1", "statefulsets");
    pub const CONTROLLER_REVISIONS: Self = Self::new("apps/v1", "controllerrevisions");
    pub const ENDPOINT_SLICES: Self = Self::new("discovery.k8s.io/v1", "endpointslices");

    const fn new(api_version: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            plural,
        }
    }

    /// Returns the name that stands before the slash in `kind/name`.
    pub fn singular(self) -> &'static str {
        if self == Self::ENDPOINTS {
            self.plural
        } else {
            self.plural.trim_end_matches('s')
        }
    }

    fn collection_path(self, namespace: &str) -> String {
        let namespace = if self == Self::VOLUMES { "" } else { namespace };
        collection_path(self.api_version, self.plural, namespace)
    }
}

/// A link that Kubernetes would make between the written object and other objects.
#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    /// The object adopts those of `resource` that match `selector` and have no controller.
    Adopts {
        resource: Resource,
        selector: LabelSelector,
    },
    /// The object has no controller, so any `adopter` whose selector matches `labels` adopts it.
    AdoptedBy { adopter: Resource, labels: Labels },
    /// The object makes Kubernetes change the `resource` called `name`.
    Changes { resource: Resource, name: String },
    /// The object is a StatefulSet, which uses the claims named `prefix` plus an ordinal.
    UsesClaims { prefix: String },
    /// The object is a PersistentVolumeClaim, or leads to one, which binds a volume.
    BindsVolume(VolumeRequest),
    /// The object is a default StorageClass, which is given to unbound claims without a class.
    BecomesDefaultClass,
    /// The object is a PersistentVolume, which binds a claim.
    BindsClaim(VolumeOffer),
}

impl Relation {
    /// Returns the resource at the other end of the relation.
    pub fn resource(&self) -> Resource {
        match self {
            Self::Adopts { resource, .. } | Self::Changes { resource, .. } => *resource,
            Self::AdoptedBy { adopter, .. } => *adopter,
            Self::UsesClaims { .. } | Self::BindsClaim(_) | Self::BecomesDefaultClass => {
                Resource::CLAIMS
            }
            Self::BindsVolume(_) => Resource::VOLUMES,
        }
    }

    /// Returns the API path that lists the objects which could match, for a write in `namespace`.
    pub fn list_path(&self, namespace: &str) -> String {
        let collection = self.resource().collection_path(namespace);
        match self {
            Self::Adopts { selector, .. } => {
                let Ok(selector) = Selector::try_from(selector.clone()) else {
                    return collection;
                };
                let selector = selector.to_string();
                format!("{collection}?labelSelector={}", escape_segment(&selector))
            }
            Self::Changes { name, .. } => {
                let name = escape_segment(name);
                format!("{collection}?fieldSelector=metadata.name%3D{name}")
            }
            _ => collection,
        }
    }

    /// Returns the verb for a message of the form "it would VERB kind/name".
    pub fn verb(&self) -> &'static str {
        match self {
            Self::AdoptedBy { .. } => "be adopted by",
            Self::Changes { resource, .. } if *resource != Resource::ENDPOINTS => "change",
            Self::BecomesDefaultClass => "change",
            _ => "adopt",
        }
    }

    /// Whether [`Self::matches`] needs the names of the cluster's default StorageClasses.
    pub fn needs_default_classes(&self) -> bool {
        match self {
            Self::BindsVolume(request) => request.volume_name.is_none() && request.class.is_none(),
            _ => false,
        }
    }

    /// Whether the relation would link the written object to `item`, which was listed from
    /// [`Self::list_path`].
    ///
    /// `default_classes` are the names of the cluster's default StorageClasses.
    pub fn matches(&self, item: &Value, default_classes: &[String]) -> Result<bool> {
        let Object { metadata } = Object::deserialize(item)?;
        match self {
            Self::Adopts { selector, .. } => Ok(
                metadata.controller().is_none() && selector_matches(selector, &metadata.labels)?
            ),
            Self::AdoptedBy { adopter, labels } => {
                selector_matches(&parse_selector(*adopter, item)?, labels)
            }
            Self::Changes { name, .. } => Ok(metadata.name == *name),
            Self::UsesClaims { prefix } => Ok(is_ordinal_name(&metadata.name, prefix)),
            Self::BindsVolume(request) => request.can_bind(item, &metadata, default_classes),
            Self::BecomesDefaultClass => would_get_default_class(item),
            Self::BindsClaim(offer) => offer.can_bind(item, &metadata),
        }
    }
}

/// The volume that a PersistentVolumeClaim asks for.
///
/// The claim binds the volume that it names. If it names none, it binds a volume that is reserved
/// for it, or else any free volume of its class. If it has no class, a default class applies.
#[derive(Debug, Clone, PartialEq)]
pub struct VolumeRequest {
    /// A glob that matches the claim's `namespace/name`. The full name of a claim that comes from a
    /// template is not known in advance.
    claim_pattern: String,
    volume_name: Option<String>,
    class: Option<String>,
}

impl VolumeRequest {
    /// `spec` and `annotations` are those of the claim, or of its template.
    pub fn new(
        claim_pattern: String,
        spec: &PersistentVolumeClaimSpec,
        annotations: Option<&Labels>,
    ) -> Self {
        Self {
            claim_pattern,
            volume_name: spec.volume_name.clone().filter(|name| !name.is_empty()),
            class: storage_class(annotations, spec.storage_class_name.as_ref()),
        }
    }

    /// Whether the claim could bind the PersistentVolume `item`, whose metadata is `meta`.
    fn can_bind(&self, item: &Value, meta: &Meta, default_classes: &[String]) -> Result<bool> {
        let volume = PersistentVolume::deserialize(item)?;
        let spec = required(volume.spec)?;

        if self
            .volume_name
            .as_ref()
            .is_some_and(|name| *name != meta.name)
        {
            return Ok(false);
        }

        // A reservation takes precedence over the class. One that has a UID is already bound.
        if let Some(claim_ref) = spec.claim_ref {
            let namespace = claim_ref.namespace.unwrap_or_default();
            let name = claim_ref.name.unwrap_or_default();
            let is_for_claim = matches_glob(&self.claim_pattern, &format!("{namespace}/{name}"));
            return Ok(claim_ref.uid.is_none() && is_for_claim);
        }

        if self.volume_name.is_some() {
            return Ok(true);
        }

        let annotations = volume.metadata.annotations.as_ref();
        let volume_class =
            storage_class(annotations, spec.storage_class_name.as_ref()).unwrap_or_default();
        Ok(match &self.class {
            Some(class) => volume_class == *class,
            None if default_classes.is_empty() => volume_class.is_empty(),
            None => default_classes.contains(&volume_class),
        })
    }
}

/// What a PersistentVolume offers to claims.
///
/// The volume binds a claim that asks for it by name. Of the claims that name no volume, it binds
/// the one that it is reserved for, or without a reservation any one of its class.
#[derive(Debug, Clone, PartialEq)]
pub struct VolumeOffer {
    pub reserved_for: Option<ClaimName>,
    pub volume_name: String,
    pub class: String,
}

/// Identifies a PersistentVolumeClaim.
#[derive(Debug, Clone, PartialEq)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

impl VolumeOffer {
    /// Whether the volume could bind the PersistentVolumeClaim `item`, whose metadata is `meta`.
    fn can_bind(&self, item: &Value, meta: &Meta) -> Result<bool> {
        let claim = PersistentVolumeClaim::deserialize(item)?;
        let spec = required(claim.spec)?;

        if let Some(volume_name) = &spec.volume_name
            && !volume_name.is_empty()
        {
            return Ok(*volume_name == self.volume_name);
        }
        if let Some(reserved) = &self.reserved_for {
            return Ok(reserved.namespace == meta.namespace && reserved.name == meta.name);
        }

        let annotations = claim.metadata.annotations.as_ref();
        let claim_class = storage_class(annotations, spec.storage_class_name.as_ref());
        Ok(claim_class.unwrap_or_default() == self.class)
    }
}

/// Whether the PersistentVolumeClaim `item` has neither a class nor a volume.
fn would_get_default_class(item: &Value) -> Result<bool> {
    let claim = PersistentVolumeClaim::deserialize(item)?;
    let spec = required(claim.spec)?;

    let annotations = claim.metadata.annotations.as_ref();
    let class = storage_class(annotations, spec.storage_class_name.as_ref());
    Ok(class.is_none() && spec.volume_name.is_none())
}

/// Returns the class of a claim or a volume. The deprecated annotation overrides the field.
fn storage_class(annotations: Option<&Labels>, field: Option<&String>) -> Option<String> {
    annotations
        .and_then(|annotations| annotations.get(STORAGE_CLASS_ANNOTATION))
        .or(field)
        .cloned()
}

/// Reads the selector of `controller`, an object of `resource`.
fn parse_selector(resource: Resource, controller: &Value) -> Result<LabelSelector> {
    let selector = &controller["spec"]["selector"];
    if resource == Resource::REPLICATION_CONTROLLERS {
        // The selector of a ReplicationController is a plain map of labels.
        serde_json::from_value(json!({"matchLabels": selector}))
    } else {
        serde_json::from_value(selector.clone())
    }
}

fn selector_matches(selector: &LabelSelector, labels: &Labels) -> Result<bool> {
    let selector = Selector::try_from(selector.clone()).map_err(Error::custom)?;
    Ok(selector.matches(labels))
}

/// Unwraps a field that is optional in `k8s_openapi`, but that every stored object has.
pub fn required<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Error::custom("it lacks a field that every such object has"))
}
