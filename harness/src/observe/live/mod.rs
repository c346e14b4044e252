//! Watches a running cluster, and decides when it may be judged.

mod dry_run;
mod fence;
mod mirror;
mod probe;
mod settle;

pub use fence::{controller_manager_has_seen_nodes, scheduler_node_count};
pub use mirror::Mirror;
pub use probe::{NO_IMAGE, allocations};
pub use settle::{Actors, Settler};
