//! Landfall finds out where GPU operands land on a Kubernetes cluster, why they don't, and who
//! advertises the GPUs. It needs no GPU.
//!
//! [`libtest::main`] runs a folder of scenarios under `cargo test`, and [`cli::main`] is the
//! `landfall` command.

#![deny(missing_docs, unsafe_code)]

// Each module imports only from the groups above it. `tests::imports` enforces that.
mod util;

mod k8s;

mod model;

mod cluster;
mod load;

mod gitops;

mod run;

mod report;

pub mod cli;
pub mod libtest;

#[cfg(test)]
mod tests;
