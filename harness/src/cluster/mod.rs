//! Everything that talks to a cluster.
//!
//! | Module | Job |
//! |---|---|
//! | [`backend`] | Starts, resets and stops clusters |
//! | [`client`] | Sends requests to an API server |
//! | [`watch`] | Follows a running cluster, and decides when it has settled |
//! | [`read`] | Reads a live cluster, a dump or a snapshot once, and never writes |
//! | [`sandbox`] | Runs a real program in the place of a pod's container |
//! | [`tools`] | Installs the programs that the others run |
//!
//! [`Cluster`] joins them into the one type that steps use. Nothing here reads a scenario file or
//! judges a check.

pub mod authority;
pub mod backend;
pub mod client;
pub mod read;
mod running;
pub mod sandbox;
pub mod tools;
pub mod watch;

use std::process::ExitCode;

pub use running::Cluster;

/// Runs the part of Landfall that works inside a kind node or a sandbox, if the process was started
/// as that. Every `main` must call this first.
pub fn run_if_agent() -> Option<ExitCode> {
    backend::run_if_node_agent().or_else(sandbox::agent::run_if_agent)
}
