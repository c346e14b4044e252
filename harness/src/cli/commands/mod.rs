//! One module for each subcommand. Each has a `run` that takes its flags and returns its exit code.

pub mod capture;
pub mod check;
pub mod clean;
pub mod completions;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod init;
pub mod lint;
pub mod list;
pub mod merge;
pub mod run;
pub mod schema;
pub mod try_install;
