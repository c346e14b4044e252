//! Compares a cluster before and after a change: what differs, and what the change breaks.

pub mod changes;
mod regressions;
mod replacement;
pub mod rollouts;

pub use regressions::{
    find_lost_gpus, find_regressions, find_stranded_workloads, remove_earlier_findings,
};
pub use replacement::describe_lost_software;
