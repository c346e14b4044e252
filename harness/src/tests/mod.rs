//! Cluster-free tests that span several top-level modules.

mod fuzz;
mod imports;
mod settling;
