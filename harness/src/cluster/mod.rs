//! Everything that talks to a cluster.
//!
//! | Module | Job |
//! |---|---|
//! | [`backend`] | Starts, resets and stops clusters |
//! | [`client`] | Sends requests to an API server |
//! | [`watch`] | Follows a running cluster, and decides when it has settled |
//! | [`read`] | Reads a live cluster, a dump or a snapshot once, and never writes |
//! | [`tools`] | Installs the programs that the others run |
//!
//! [`Cluster`] joins them into the one type that steps use. Nothing here reads a scenario file or
//! judges a check.

pub mod backend;
pub mod client;
pub mod read;
mod running;
pub mod tools;
pub mod watch;

pub use running::Cluster;
