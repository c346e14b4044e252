//! General-purpose helpers for every other module.
//!
//! Nothing here knows about Kubernetes objects or scenarios.

pub mod error;
pub mod files;
pub mod hex;
pub mod json;
pub mod process;
pub mod runtime;
pub mod text;
pub mod yaml;
