//! Landfall finds out where GPU operands land on a Kubernetes cluster, why they don't, and who
//! advertises the GPUs. It needs no GPU.
//!
//! [`libtest::main`] runs a folder of scenarios under `cargo test`, and [`cli::main`] is the
//! `landfall` command.

#![deny(missing_docs, unsafe_code)]

// Files become a plan. Steps carry it out on a provisioned cluster, which is observed and judged.
// Each of these uses only those above it.
mod plan;

mod observe;

mod load;

mod judge;

mod provision;

mod steps;

mod run;

mod report;

// The two callers.
pub mod cli;
pub mod libtest;

// Clusters that Landfall did not make: reading one, and turning it into a scenario.
mod capture;
mod inspect;

// Chainsaw's assertion trees, which checks and Tests share.
mod tree;

// The model of the GPU Operator, which a step starts.
mod operator;

// What runs inside kind's nodes.
mod agent;

// What the stages share.
mod environment;
mod fault;
mod json;
mod kubernetes;
mod process_tag;
mod redact;
mod text;
mod tools;
mod tunnel;
mod workspace;
mod yaml;

#[cfg(test)]
mod fuzz;
