//! Turns results into what people and CI systems read: terminal output, HTML, JUnit and JSON.
//!
//! Every reporter works from the same results, so they all state the same facts. None of them
//! talks to a cluster.

mod causes;
mod describe;
pub mod diff;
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

pub use describe::{assumption_lines, describe, describe_first_cause, summarize};
pub use folder::{ReportFolder, write_atomically};
pub use json::Report;
