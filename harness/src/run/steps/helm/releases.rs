//! The Helm releases that a case has installed, as later steps and checks need to know them.

use std::path::PathBuf;

use serde_json::Value;

use crate::k8s::manifest::Manifest;
use crate::k8s::objects::Objects;
use crate::model::gpu_operator::is_release;
use crate::model::observation::Observation;
use crate::model::plan::{Assignment, HelmPlan, Values};
use crate::run::record::ReleaseSummary;
use crate::util::json::{Key, helm_path, remove_nulls};
use crate::util::yaml::json_documents;

/// The installed releases, in the order of their last install or upgrade.
#[derive(Default)]
pub struct Releases(Vec<InstalledRelease>);

impl Releases {
    /// The GPU Operator's version, according to the last installed chart that has one.
    pub fn operator_version(&self) -> Option<&str> {
        self.0
            .iter()
            .rev()
            .find_map(InstalledRelease::operator_version)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &InstalledRelease> {
        self.0.iter()
    }

    pub(super) fn contains(&self, plan: &HelmPlan) -> bool {
        self.0
            .iter()
            .any(|release| release.is_in_cluster && release.id() == plan.id())
    }

    pub(super) fn replace(&mut self, release: InstalledRelease) {
        self.0.retain(|own| own.id() != release.id());
        self.0.push(release);
    }

    /// Forgets the charts that were only rendered, and that a later side may no longer have.
    pub fn forget_rendered(&mut self) {
        self.0.retain(|release| release.is_in_cluster);
    }

    pub(super) fn remove(&mut self, plan: &HelmPlan) {
        self.0.retain(|release| release.id() != plan.id());
    }
}

pub(super) struct InstalledRelease {
    pub name: String,
    pub namespace: String,
    /// The chart's folder or archive on this machine.
    pub chart: PathBuf,
    /// What `helm upgrade --output=json` printed.
    pub record: Value,
    /// The rendered objects, including hooks.
    pub objects: Vec<Manifest>,
    /// Whether Helm has the release, and has not only rendered it.
    pub is_in_cluster: bool,
    requested_operator_version: Option<String>,
    /// The values from files and inline maps. Later ones win.
    layers: Vec<Values>,
    /// The `--set` flags, which win over `layers`.
    set: Vec<Assignment>,
}

impl InstalledRelease {
    pub fn new(plan: &HelmPlan, chart: PathBuf, layers: Vec<Values>, record: Value) -> Self {
        Self {
            name: plan.release.clone(),
            namespace: plan.namespace.clone(),
            chart,
            objects: objects_of_release(&record, &plan.release),
            record,
            is_in_cluster: true,
            requested_operator_version: plan.options.operator_version.clone(),
            layers,
            set: plan.set.clone(),
        }
    }

    /// An observation that holds only the release's workloads, as they were rendered.
    pub fn rendered_workloads(&self) -> Observation {
        let mut workloads = Objects::default();
        for object in &self.objects {
            let Some(kind) = object.workload_kind() else {
                continue;
            };
            let mut body = object.body.clone();
            remove_nulls(&mut body);
            body["metadata"]["namespace"] = object.namespace().unwrap_or(&self.namespace).into();
            // The API server accepted the object, so one that can't be read here is only skipped.
            let _ = workloads.insert(kind, &body.to_string());
        }
        Observation::new(workloads, Default::default())
    }

    /// The `file:line` at which the user gave the value that won at `path`.
    pub fn find_location(&self, path: &[Key]) -> Option<String> {
        let name = helm_path(path);
        if let Some(assignment) = self
            .set
            .iter()
            .rev()
            .find(|assignment| assigns(assignment, &name))
        {
            return Some(assignment.location.clone());
        }
        self.layers
            .iter()
            .rev()
            .find_map(|layer| layer.locations.get(path))
            .cloned()
    }

    /// The place where the user would add a value: beside its parent, or else among the last values.
    pub fn nearest_location(&self, path: &[Key]) -> Option<String> {
        let mut parents = (1..path.len()).rev().map(|length| &path[..length]);
        let first_value = || {
            self.layers
                .iter()
                .rev()
                .find_map(|layer| layer.locations.values().next())
                .cloned()
        };
        parents
            .find_map(|parent| self.find_location(parent))
            .or_else(first_value)
    }

    /// Returns `namespace/name`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn describe(&self) -> ReleaseSummary {
        let field = |key: &str| {
            self.record["chart"]["metadata"][key]
                .as_str()
                .unwrap_or_default()
        };
        ReleaseSummary {
            id: self.id(),
            chart: format!("{} {}", field("name"), field("version")),
        }
    }

    fn operator_version(&self) -> Option<&str> {
        let is_operator_chart = self.objects.iter().any(|object| {
            matches!(object.kind(), "ClusterPolicy" | "GPUCluster")
                && object.api_version().starts_with("nvidia.com/")
        });
        if !is_operator_chart {
            return None;
        }
        let metadata = &self.record["chart"]["metadata"];
        ["appVersion", "version"]
            .into_iter()
            .filter_map(|key| metadata[key].as_str())
            .chain(self.requested_operator_version.as_deref())
            .find(|version| is_release(version))
    }
}

/// The objects in Helm's record of a release, including its hooks.
pub(super) fn objects_of_release(record: &Value, release: &str) -> Vec<Manifest> {
    let hooks = record["hooks"].as_array().into_iter().flatten();
    hooks
        .chain([record])
        .filter_map(|part| part["manifest"].as_str())
        .flat_map(json_documents)
        .map(|body| Manifest {
            body,
            origin: format!("release {release}"),
        })
        .collect()
}

/// Whether a `--set` flag sets the value `name`, a value inside it, or one that holds it.
fn assigns(assignment: &Assignment, name: &str) -> bool {
    let is_within = |inner: &str, outer: &str| {
        inner
            .strip_prefix(outer)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    assignment
        .text
        .split(',')
        .filter_map(|part| part.split_once('='))
        .any(|(key, _)| is_within(key, name) || is_within(name, key))
}
