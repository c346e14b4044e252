//! A model of the NVIDIA GPU Operator: how it labels nodes, and which operands it deploys.
//!
//! The rules are pure functions of a version's table and a ClusterPolicy. `run::gpu_operator` applies them to a cluster.

pub mod labels;
pub mod operands;
pub mod policy;
pub mod table;
#[cfg(test)]
mod tests;

pub use policy::{OPENSHIFT_LABEL, SECTIONS, unknown_fields, unmodelled_setting};
pub use table::{Release, is_release};
