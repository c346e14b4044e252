//! What a `gitops` step asks for, and what its repository turns out to install.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Action, Assignment, HelmPlan, Values};
use crate::k8s::manifest::Manifest;
use crate::util::error::Error;
use crate::util::yaml::Problem;

/// A `gitops` step, or a `bundle` step for one of the GitOps tools.
#[derive(Debug, Clone, Default)]
pub struct GitOpsPlan {
    pub path: PathBuf,
    /// The repository. `None` means the Git checkout that holds `path`.
    pub root: Option<PathBuf>,
    /// Local charts to use instead of pulling, by `NAME` or by `NAME@VERSION`.
    pub charts: BTreeMap<String, PathBuf>,
    /// Globs on the names of what to install. None means everything.
    pub only: Vec<String>,
    pub vars: BTreeMap<String, String>,
    /// helmfile's environment.
    pub environment: Option<String>,
    /// The namespace for what names none at `path` itself.
    pub namespace: Option<String>,
    /// The values, if `path` is a chart.
    pub values: Vec<Values>,
    pub set: Vec<Assignment>,
    pub is_bundle: bool,
    /// Whether other steps have the same `only`, so that it may match nothing here.
    pub shares_only: bool,
    /// Whether the repository's own commands may run. Only a flag can allow that.
    pub allows_exec: bool,
    /// What the repository installs, if it has been read before the run.
    pub resolved: Option<Result<Arc<Installation>, Error>>,
}

impl GitOpsPlan {
    /// Whether an earlier step has to write one of its paths.
    pub fn is_generated(&self, scratch: &Path) -> bool {
        let mut paths = self.charts.values().chain(&self.root).chain([&self.path]);
        paths.any(|path| path.starts_with(scratch))
    }
}

/// Everything that a repository installs on one cluster.
#[derive(Debug, Default)]
pub struct Installation {
    /// In the order in which they are first tried.
    pub parts: Vec<Part>,
    /// Whether a controller would try a refused part again, as Argo CD and Flux do.
    pub is_reconciled: bool,
    /// Whether `only` has left something out.
    pub is_partial: bool,
    /// The globs of `only` that match nothing, each with the problem to report if none does elsewhere.
    pub unmatched: BTreeMap<String, Problem>,
    /// The namespaces that exist beforehand: the tools' own, such as `flux-system`, and the step's.
    pub namespaces: BTreeSet<String>,
    pub assumptions: Vec<String>,
    /// Values that came from Secrets, and so must not reach a report.
    pub secrets: Vec<String>,
}

/// One release, Application or Kustomization.
#[derive(Debug)]
pub struct Part {
    /// Its kind and name, such as `HelmRelease gpu/devices`.
    pub name: String,
    /// Where it is written, as `file:line`.
    pub location: String,
    /// The names of the parts that must be installed first.
    pub needs: Vec<String>,
    /// The namespace of the HelmRelease itself, where its parent has to be able to apply it.
    pub own_namespace: Option<String>,
    /// Whether its tool leaves it as it is.
    pub is_suspended: bool,
    /// Why it would stay in the cluster if it left the repository.
    pub kept_because: Option<String>,
    pub actions: Vec<Action>,
}

/// Objects that a tool applies itself, with no Helm release.
#[derive(Debug, Clone, Default)]
pub struct SyncPlan {
    /// Of two objects with one name, the later source's wins.
    pub sources: Vec<SyncSource>,
    /// The namespace for objects that name none. It has to exist.
    pub namespace: Option<String>,
    /// Whether an object needs a namespace from the plan or of its own, and can't go to `default`.
    pub needs_namespace: bool,
    /// The `metadata` of the Namespace that Argo CD creates, or adds to.
    pub created_namespace: Option<Value>,
    /// Whether Argo CD applies on the client's side, and so copies each object into an annotation.
    pub is_client_side: bool,
    /// Whether an object is made anew if the API server refuses to change it.
    pub is_forced: bool,
    /// Whether Argo CD's hooks and sync waves apply.
    pub has_waves: bool,
    /// Why an object would stay in the cluster if it left the sources.
    pub kept_because: Option<String>,
}

#[derive(Debug, Clone)]
pub enum SyncSource {
    Objects(Vec<Arc<Manifest>>),
    /// A chart that is rendered once the cluster's capabilities are known.
    Chart(HelmPlan),
    /// A chart that kustomize has rendered into another source. Only its values are traced.
    Inflated(HelmPlan),
}
