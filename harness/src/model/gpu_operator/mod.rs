//! A model of the NVIDIA GPU Operator: how it labels nodes, and which operands it deploys.
//!
//! The rules are pure functions of a ClusterPolicy and of a *table*, the data file that describes
//! one minor version of the operator. `run::gpu_operator` applies their results to a cluster.

pub mod labels;
pub mod operands;
pub mod policy;
pub mod table;
#[cfg(test)]
mod tests;

pub use policy::{OPENSHIFT_LABEL, SECTIONS, find_unknown_fields, find_unmodelled_setting};
pub use table::{Release, is_release};
