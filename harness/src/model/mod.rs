//! Landfall's data and rules: what a scenario asks for, what a cluster looks like, and whether the
//! two agree.
//!
//! Nothing here waits, prints, starts a process, or touches a file or the network, so all of it is
//! tested without a cluster.

pub mod assertion;
pub mod diff;
pub mod gpu_operator;
pub mod hardware;
pub mod judge;
pub mod observation;
pub mod plan;
pub mod redact;
