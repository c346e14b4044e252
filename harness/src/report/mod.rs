//! Turns results into what people and CI read. All reporters share the same facts.

mod describe;
pub mod explanation;
mod folder;
pub mod github;
mod html;
mod json;
mod junit;
pub mod lane;
pub mod log;
pub mod shards;
mod table;
pub mod terminal;

pub use describe::{assumptions, describe, summary};
pub use folder::{ReportFolder, write_atomically};
pub use json::Report;
