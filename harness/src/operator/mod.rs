//! A model of the NVIDIA GPU Operator: how it labels nodes, and which operands it deploys.
//!
//! The rules are pure functions of a version's table and a ClusterPolicy. Only `reconciler` touches a cluster.

mod labels;
mod operands;
mod policy;
mod reconciler;
mod table;
#[cfg(test)]
mod tests;

pub use policy::{OPENSHIFT_LABEL, SECTIONS, unknown_fields, unmodelled_setting};
pub use reconciler::Operator;
pub use table::{Release, is_a_release};
