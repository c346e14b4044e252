//! Watches a running cluster, and decides when it may be judged.
//!
//! [`ClusterCache`] follows the cluster's objects. [`Settler`] waits on it until the cluster has
//! caught up with the last change. For what no watch shows, the settler uses barriers, dry runs and
//! probe pods.

mod assumed;
mod barrier;
mod cache;
mod dry_run;
mod probe;
mod settle;
mod watcher;

pub use barrier::{scheduler_node_count, wait_for_controller_manager_to_see_nodes};
pub use cache::ClusterCache;
pub use dry_run::{admit_templates, find_replacement_refusals};
pub use probe::{PLACEHOLDER_IMAGE, run_allocation_probes};
pub use settle::{Actors, Settler};
