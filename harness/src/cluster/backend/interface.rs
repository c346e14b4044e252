//! The one interface that all backends implement, so that no caller has to ask which one it has.

use std::path::PathBuf;

use async_trait::async_trait;

use super::admission::Egress;
use super::etcd::Etcd;
use crate::cluster::tools::Tools;
use crate::cluster::watch::ClusterCache;
use crate::k8s::objects::Meta;
use crate::model::observation::Observation;
use crate::model::plan::{Case, NodePlan};
use crate::util::error::{Error, Result};

/// What steps may count on, and may do, on a backend's clusters.
#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    /// Pods run their own images, so they can change the cluster at any time. Otherwise
    /// stand-ins run instead, and Landfall knows everything that a pod will do.
    pub runs_real_pods: bool,
    /// Landfall may write to nodes and statuses, and create probe pods, to learn how far the
    /// controller manager and the scheduler have read.
    pub allows_barriers: bool,
    /// The whole cluster is reset before the next case, so a case need not clean up.
    pub resets_between_cases: bool,
}

impl Capabilities {
    /// The capabilities of a cluster that Landfall created for itself.
    pub const DISPOSABLE: Self = Self {
        runs_real_pods: false,
        allows_barriers: true,
        resets_between_cases: true,
    };
}

/// How to reach a control plane that a backend has started or connected to.
pub struct ClusterCredentials {
    /// The cluster's private folder.
    pub folder: PathBuf,
    /// The text of the kubeconfig that steps use.
    pub kubeconfig: String,
    /// The parts of the kubeconfig that must not reach a report.
    pub secrets: Vec<String>,
    /// The cluster's etcd. `None` unless Landfall created the cluster.
    pub etcd: Option<Etcd>,
    /// The socket for the API server's outgoing calls. `None` unless Landfall created the cluster.
    pub egress: Option<Egress>,
}

/// Describes the first thing that a backend's kubelets still have to do, if there is one.
pub type PendingWork = fn(&Observation) -> Option<String>;

/// One running cluster of a backend. Dropping it stops whatever the backend started.
///
/// The defaults suit a backend that has nothing to do or to report at that point.
#[async_trait(?Send)]
pub trait Backend: Send {
    fn capabilities(&self) -> Capabilities;

    /// Whether this cluster can run `case` after a reset, as a new one made with `tools` could.
    fn can_run(&self, _case: &Case, _tools: &Tools) -> bool {
        true
    }

    /// Creates the nodes, and returns when they are Ready.
    async fn add_nodes(&self, plans: &[NodePlan]) -> Result<()>;

    /// Gives a clean cluster the nodes and default objects that `case` starts with.
    async fn begin_case(&self, case: &Case) -> Result<()>;

    /// Removes what `case` created, if no reset will do that.
    async fn end_case(&self, _case: &Case) -> Result<()> {
        Ok(())
    }

    /// Stops whatever would write to the cluster while it is being reset.
    async fn stop_nodes(&mut self) -> Result<()> {
        Ok(())
    }

    /// A plain function, because the admission server calls it from another task.
    fn pending_work(&self) -> PendingWork {
        |_| None
    }

    /// Checks a settled observation against the kubelets, and adds what they show. Returns what
    /// they still have to do, if anything.
    async fn confirm(&self, _observation: &mut Observation) -> Result<Option<String>> {
        Ok(None)
    }

    /// Adds what only the backend knows to an observation.
    fn annotate(&self, _observation: &mut Observation) {}

    /// Makes the fake device plugin in a pod send its list of devices again.
    async fn refresh_devices(&self, _node: &str, _pod_uid: &str) -> Result<()> {
        Err(Error::new("only the kind backend has fake device plugins"))
    }

    /// Whether an object belongs to the current case, and not to the cluster's other users.
    fn owns(&self, _meta: &Meta) -> bool {
        true
    }

    /// The API paths of the objects that the current case created. `None` if the case has the
    /// cluster to itself, so that every object is its own.
    fn created_paths(&self) -> Option<Vec<String>> {
        None
    }

    /// How many writes the current case has made. `None` if the backend does not count them.
    fn write_count(&self) -> Option<usize> {
        None
    }

    /// The name of each component, and the end of its log.
    async fn logs(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Leaves everything logged so far out of [`Self::logs`].
    fn mark_logs(&mut self) {}

    /// Describes a control plane component that has exited. It is cheap enough to poll.
    fn crashed_component(&self) -> Option<Error> {
        None
    }

    /// Describes a service on a node that has stopped. It runs a command on every node, so call
    /// it only after an error.
    async fn stopped_service(&self) -> Option<Error> {
        None
    }

    /// Lets the cluster outlive Landfall, until its folder is removed.
    fn keep(self: Box<Self>) -> Result<()>;
}

/// What a backend hands over once its control plane answers.
pub struct StartedCluster {
    pub backend: Box<dyn Backend>,
    pub credentials: ClusterCredentials,
    pub cache: ClusterCache,
}
