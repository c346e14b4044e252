//! A model of the NVIDIA GPU Operator: how it labels nodes, which operands it deploys, and how it
//! upgrades drivers.
//!
//! The rules are pure functions of the operator's custom resources and of a *table*, the data file
//! that describes one minor version of the operator. `run::gpu_operator` applies their results to a
//! cluster.

mod containers;
pub mod deployment;
mod driver_errors;
mod drivers;
pub mod fields;
mod gpu_cluster;
pub mod labels;
mod node_os;
pub mod operands;
pub mod policy;
pub mod table;
#[cfg(test)]
mod tests;
pub mod upgrade;

pub use drivers::RESOURCE_LABEL as DRIVER_RESOURCE_LABEL;
pub use node_os::KERNEL_LABEL;
pub use policy::{OPENSHIFT_LABEL, SECTIONS, find_unmodelled_setting};
pub use table::{Release, is_release};
