//! `landfall capture`.

mod anonymize;
pub mod scenario;
mod workloads;
