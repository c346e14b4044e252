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
    Job,
    ReplicaSet,
    Pod,
    /// Only newer clusters serve ResourceSlices, so [`Self::all`] leaves them out.
    ResourceSlice,
}

impl Kind {
    /// Pods, and the kinds that create them.
    pub const WORKLOADS: [Self; 6] = [
        Self::DaemonSet,
        Self::Deployment,
        Self::StatefulSet,
        Self::Job,
        Self::ReplicaSet,
        Self::Pod,
    ];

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
            Self::Job => "Job",
            Self::ReplicaSet => "ReplicaSet",
            Self::Pod => "Pod",
            Self::ResourceSlice => "ResourceSlice",
        }
    }

    /// Returns the singular resource name, such as `daemonset`.
    pub fn singular(self) -> String {
        self.name().to_lowercase()
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Node | Self::Pod => "v1",
            Self::DaemonSet | Self::Deployment | Self::StatefulSet | Self::ReplicaSet => "apps/v1",
            Self::Job => "batch/v1",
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
