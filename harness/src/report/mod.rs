//! Turns results into what people and CI read. All reporters share the same facts.

mod account;
pub mod explanation;
mod folder;
pub mod github;
mod html;
mod json;
mod junit;
pub mod lane;
pub mod shards;
mod table;
pub mod terminal;

pub use account::{account, assumptions, summary};
pub use folder::{ReportFolder, write_whole};
pub use json::VERSION;
