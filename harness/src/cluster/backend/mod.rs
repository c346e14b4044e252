//! The backends. Each gives a case a clean cluster with the nodes that it asks for.
//!
//! [`Backend`] is what a running cluster can do, and [`BackendType`] is what is known before one
//! starts. These two are the only places that tell the backends apart.

pub(super) mod admission;
mod api_server;
mod config;
mod etcd;
mod existing;
mod interface;
mod kind;
mod local;
mod nodes;
mod pending_writes;
mod pod_status;
pub(super) mod reset;
mod stand_ins;
mod tunnel;

pub use config::{BackendConfig, BackendType};
pub use existing::KubeContext;
pub use interface::{Backend, Capabilities, ClusterCredentials, PendingWork, StartedCluster};
pub use kind::agent::{HOME as AGENT_HOME, Launcher, run_if_agent as run_if_node_agent};
pub use kind::{Docker, WORKSPACE_LABEL, remove_abandoned_containers};
