//! API objects, cut down to the fields that decide placement so that large clusters stay small.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::controller::Controller;
use super::labels::Labels;
use super::pod::Pod;
use super::quantity::Quantity;
use super::taint::Taint;

pub type Resources = BTreeMap<String, Quantity>;

/// The kinds that placement depends on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    #[default]
    DaemonSet,
    Deployment,
    StatefulSet,
    Job,
    ReplicaSet,
    Pod,
    /// Only newer clusters have it, so it is not among [`Self::all`].
    ResourceSlice,
}

impl Kind {
    pub const WORKLOADS: [Self; 6] = [
        Self::DaemonSet,
        Self::Deployment,
        Self::StatefulSet,
        Self::Job,
        Self::ReplicaSet,
        Self::Pod,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Node].into_iter().chain(Self::WORKLOADS)
    }

    pub fn all_with_slices() -> impl Iterator<Item = Self> {
        Self::all().chain([Self::ResourceSlice])
    }

    /// The kind as a manifest spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::DaemonSet => "DaemonSet",
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::Job => "Job",
            Self::ReplicaSet => "ReplicaSet",
            Self::Pod => "Pod",
            Self::ResourceSlice => "ResourceSlice",
        }
    }

    pub fn singular(self) -> String {
        self.name().to_lowercase()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Node | Self::Pod => "v1",
            Self::Job => "batch/v1",
            Self::ResourceSlice => "resource.k8s.io/v1",
            _ => "apps/v1",
        }
    }

    /// The workload kind with this `apiVersion` and `kind`, if there is one.
    pub fn of_workload(api_version: &str, name: &str) -> Option<Self> {
        Self::WORKLOADS
            .into_iter()
            .find(|kind| kind.name() == name && kind.api_version() == api_version)
    }

    /// The API path of this kind's objects in a namespace, or in all if it is empty.
    pub fn collection(self, namespace: &str) -> String {
        super::paths::collection_path(
            self.api_version(),
            &format!("{}s", self.singular()),
            namespace,
        )
    }

    pub fn path(self, meta: &Meta) -> String {
        format!("{}/{}", self.collection(&meta.namespace), meta.name)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
    /// Whether a client set `spec.nodeName`. A binding by the scheduler leaves no managed field.
    #[serde(rename = "managedFields", deserialize_with = "manages_node_name")]
    pub has_preset_node_name: bool,
}

fn manages_node_name<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Fields {
        #[serde(rename = "fieldsV1", alias = "f:spec")]
        inner: Option<Box<Fields>>,
        #[serde(rename = "f:nodeName")]
        node_name: Option<serde::de::IgnoredAny>,
    }
    let entries: Option<Vec<Fields>> = Deserialize::deserialize(deserializer)?;
    Ok(entries.into_iter().flatten().any(|entry| {
        entry
            .inner
            .and_then(|fields| fields.inner?.node_name)
            .is_some()
    }))
}

impl Meta {
    /// An object in a dump that was edited may have lost its UID, and must not be taken for another.
    fn identify(&mut self, kind: Kind) {
        if self.uid.is_empty() {
            self.uid = kind.path(self);
        }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// The place of this version in the cluster's history of writes.
    pub fn revision(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// A finalizer that no part of Kubernetes will ever remove.
    pub fn foreign_finalizer(&self) -> Option<&str> {
        let is_foreign = |name: &&str| {
            let domain = name.split('/').next().unwrap_or_default();
            let builtin = [
                "kubernetes.io",
                "batch.kubernetes.io",
                "customresourcecleanup.apiextensions.k8s.io",
            ];
            !builtin.contains(&domain) && !["orphan", "foregroundDeletion"].contains(name)
        };
        self.finalizers.iter().map(String::as_str).find(is_foreign)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "deployment.kubernetes.io/revision")]
    pub rollout: Option<String>,
    #[serde(rename = "node.alpha.kubernetes.io/ttl")]
    pub ttl: Option<String>,
    #[serde(rename = "deprecated.daemonset.template.generation")]
    pub template_generation: Option<String>,
    #[serde(rename = "helm.sh/hook")]
    pub helm_hook: Option<String>,
    #[serde(rename = "nvidia.com/last-applied-hash")]
    pub operand_digest: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

pub fn is_condition_true(conditions: &[Condition], name: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.name == name && condition.status == "True")
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: Resources,
    pub conditions: Vec<Condition>,
}

/// An object of any kind.
#[derive(Debug, Deserialize)]
pub struct Object {
    pub metadata: Meta,
}

/// Some of the devices that a DRA driver offers.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub metadata: Meta,
    pub spec: SliceSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceSpec {
    pub driver: String,
    pub node_name: String,
    pub devices: Vec<serde::de::IgnoredAny>,
}

/// Everything in a cluster that placement depends on.
#[derive(Debug, Clone, Default)]
pub struct Objects {
    /// By name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// By UID.
    pub controllers: BTreeMap<String, Arc<Controller>>,
    /// By UID.
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// By name. `None` if they could not be listed.
    pub slices: Option<BTreeMap<String, Arc<Slice>>>,
}

impl Objects {
    /// Adds or replaces the object that `json` holds.
    pub fn insert(&mut self, kind: Kind, json: &str) -> serde_json::Result<()> {
        match kind {
            Kind::Node => {
                let node: Node = serde_json::from_str(json)?;
                self.nodes
                    .insert(node.metadata.name.clone(), Arc::new(node));
            }
            Kind::Pod => {
                let mut pod: Pod = serde_json::from_str(json)?;
                pod.metadata.identify(kind);
                self.pods.insert(pod.metadata.uid.clone(), Arc::new(pod));
            }
            Kind::ResourceSlice => {
                let slice: Slice = serde_json::from_str(json)?;
                self.slices
                    .get_or_insert_default()
                    .insert(slice.metadata.name.clone(), Arc::new(slice));
            }
            _ => {
                let mut controller = Controller {
                    kind,
                    ..serde_json::from_str(json)?
                };
                controller.metadata.identify(kind);
                self.controllers
                    .insert(controller.metadata.uid.clone(), Arc::new(controller));
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, kind: Kind, meta: &Meta) {
        match kind {
            Kind::Node => drop(self.nodes.remove(&meta.name)),
            Kind::Pod => drop(self.pods.remove(&meta.uid)),
            Kind::ResourceSlice => drop(self.slices.get_or_insert_default().remove(&meta.name)),
            _ => drop(self.controllers.remove(&meta.uid)),
        }
    }

    /// Replaces all objects of one kind with those in `listed`.
    pub fn replace(&mut self, kind: Kind, listed: Self) {
        match kind {
            Kind::Node => self.nodes = listed.nodes,
            Kind::Pod => self.pods = listed.pods,
            Kind::ResourceSlice => self.slices = Some(listed.slices.unwrap_or_default()),
            _ => {
                self.controllers
                    .retain(|_, controller| controller.kind != kind);
                self.controllers.extend(listed.controllers);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
            && self.controllers.is_empty()
            && self.pods.is_empty()
            && self.slices.as_ref().is_none_or(BTreeMap::is_empty)
    }

    /// Equal for two readings only if nothing was written between them.
    pub fn revisions(&self) -> impl Iterator<Item = u64> {
        let (nodes, pods) = (
            self.nodes.values().map(|node| &node.metadata),
            self.pods.values().map(|pod| &pod.metadata),
        );
        nodes
            .chain(pods)
            .chain(
                self.controllers
                    .values()
                    .map(|controller| &controller.metadata),
            )
            .map(Meta::revision)
    }

    /// Whether Helm waits for this pod to end.
    pub fn is_helm_hook(&self, pod: &Pod) -> bool {
        let job = pod.metadata.controller().map(|owner| {
            self.controllers
                .get(&owner.uid)
                .filter(|owner| owner.kind == Kind::Job)
        });
        job.map_or(Some(&pod.metadata), |job| job.map(|job| &job.metadata))
            .is_some_and(|meta| meta.annotations.helm_hook.is_some())
    }

    /// The pods that have not ended, by the node that they are bound to.
    pub fn pods_by_node(&self) -> Groups<'_, Pod> {
        let running = self.pods.values().filter(|pod| !pod.has_ended());
        Groups::new(running, |pod| pod.node())
    }

    /// Pods by the UID of their controller.
    pub fn pods_by_owner(&self) -> Groups<'_, Pod> {
        Groups::new(self.pods.values(), |pod| {
            Some(&pod.metadata.controller()?.uid)
        })
    }

    /// Controllers by the UID of their own controller: a Deployment's ReplicaSets.
    pub fn controllers_by_owner(&self) -> Groups<'_, Controller> {
        Groups::new(self.controllers.values(), |owned| {
            Some(&owned.metadata.controller()?.uid)
        })
    }
}

/// An index of objects by a key that several share.
pub struct Groups<'a, T>(BTreeMap<&'a str, Vec<&'a Arc<T>>>);

impl<'a, T> Groups<'a, T> {
    pub fn new(
        items: impl IntoIterator<Item = &'a Arc<T>>,
        key: impl Fn(&'a T) -> Option<&'a str>,
    ) -> Self {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in items {
            if let Some(key) = key(item) {
                groups.entry(key).or_default().push(item);
            }
        }
        Self(groups)
    }

    pub fn of(&self, key: &str) -> &[&'a Arc<T>] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}
