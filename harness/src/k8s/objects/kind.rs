//! The kinds of object that placement depends on, and where the API server serves them.

use super::Meta;
use crate::k8s::paths::collection_path;

/// A kind of object that placement depends on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    #[default]
    DaemonSet,
    Deployment,
    StatefulSet,
    CronJob,
    Job,
    ReplicaSet,
    ReplicationController,
    Pod,
    /// Only newer clusters serve ResourceSlices, so [`Self::all`] leaves them out.
    ResourceSlice,
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
}

impl Kind {
    /// Pods, and the kinds that create them.
    pub const WORKLOADS: [Self; 8] = [
        Self::DaemonSet,
        Self::Deployment,
        Self::StatefulSet,
        Self::CronJob,
        Self::Job,
        Self::ReplicaSet,
        Self::ReplicationController,
        Self::Pod,
    ];

    /// The kinds that a pod may need in order to start. They are read only where Landfall acts for
    /// the kubelets.
    pub const POD_INPUTS: [Self; 3] = [Self::ConfigMap, Self::Secret, Self::PersistentVolumeClaim];

    /// Iterates over the kinds that every cluster serves: nodes, then workloads.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Node].into_iter().chain(Self::WORKLOADS)
    }

    /// Iterates over [`Self::all`], then ResourceSlice.
    pub fn all_with_slices() -> impl Iterator<Item = Self> {
        Self::all().chain([Self::ResourceSlice])
    }

    /// Returns the workload kind with this `apiVersion` and `kind`, if there is one.
    pub fn parse_workload(api_version: &str, name: &str) -> Option<Self> {
        Self::WORKLOADS
            .into_iter()
            .find(|kind| kind.name() == name && kind.api_version() == api_version)
    }

    /// Returns the value of a manifest's `kind` field, such as `DaemonSet`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::DaemonSet => "DaemonSet",
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::CronJob => "CronJob",
            Self::Job => "Job",
            Self::ReplicationController => "ReplicationController",
            Self::ReplicaSet => "ReplicaSet",
            Self::Pod => "Pod",
            Self::ResourceSlice => "ResourceSlice",
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
            Self::PersistentVolumeClaim => "PersistentVolumeClaim",
        }
    }

    /// Whether Landfall works without the right to list this kind, which most clusters do not use.
    pub fn may_be_hidden(self) -> bool {
        matches!(self, Self::CronJob | Self::ReplicationController)
    }

    /// Returns the singular resource name, such as `daemonset`.
    pub fn singular(self) -> String {
        self.name().to_lowercase()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Node
            | Self::Pod
            | Self::ReplicationController
            | Self::ConfigMap
            | Self::Secret
            | Self::PersistentVolumeClaim => "v1",
            Self::DaemonSet | Self::Deployment | Self::StatefulSet | Self::ReplicaSet => "apps/v1",
            Self::Job | Self::CronJob => "batch/v1",
            Self::ResourceSlice => "resource.k8s.io/v1",
        }
    }

    /// Returns the API path of this kind's objects in `namespace`. An empty namespace means all.
    pub fn collection_path(self, namespace: &str) -> String {
        let plural = format!("{}s", self.singular());
        collection_path(self.api_version(), &plural, namespace)
    }

    /// Returns the API path of one object of this kind.
    pub fn path(self, meta: &Meta) -> String {
        format!("{}/{}", self.collection_path(&meta.namespace), meta.name)
    }
}
