//! Kubernetes' own types and rules.
//!
//! Everything here is pure: it performs no I/O, and knows nothing about scenarios.

pub mod admission;
pub mod argo;
pub mod capacity;
pub mod content;
pub mod controller;
pub mod disruption_budget;
pub mod kubelet;
pub mod labels;
pub mod lookup;
pub mod manifest;
pub mod objects;
pub mod paths;
pub mod placement;
pub mod pod;
pub mod protobuf;
pub mod quantity;
pub mod rbac;
pub mod selector;
pub mod service;
pub mod taint;
pub mod target;

/// The folder on a node in which device plugins register with the kubelet.
pub const PLUGIN_FOLDER: &str = "/var/lib/kubelet/device-plugins";
