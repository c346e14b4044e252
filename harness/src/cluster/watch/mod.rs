//! Watches a running cluster, and decides when it may be judged.
//!
//! [`ClusterCache`] follows the cluster's objects. [`Settler`] waits on it until the cluster has
//! caught up with the last change. For what no watch shows, the settler uses barriers, dry runs and
//! probe pods.

mod barrier;
mod cache;
mod dry_run;
mod probe;
mod settle;
mod watcher;

pub use barrier::{controller_manager_has_seen_nodes, scheduler_node_count};
pub use cache::ClusterCache;
pub use probe::{NO_IMAGE, allocations};
pub use settle::{Actors, Settler};
