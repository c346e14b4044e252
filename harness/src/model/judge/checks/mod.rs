//! The checks that a scenario can name. Each returns its findings, and holds if there are none.

pub mod advertisers;
pub mod allocatable;
pub mod assertions;
pub mod essentials;
pub mod gpu_taints;
pub mod history;
pub mod mistakes;
pub mod nodes;
pub mod scheduled;
pub mod values;
