//! Everything that talks to a cluster: starting one, watching it, and reading one that exists.

pub mod backend;
pub mod client;
pub mod read;
pub mod tools;
pub mod watch;

pub use backend::Cluster;
