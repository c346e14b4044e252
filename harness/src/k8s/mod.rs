//! Kubernetes' own types and rules. Everything here is pure, and knows nothing about scenarios.

pub mod admission;
pub mod capacity;
pub mod controller;
pub mod labels;
pub mod lookup;
pub mod manifest;
pub mod objects;
pub mod paths;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod selector;
pub mod service;
pub mod taint;

/// Where device plugins meet the kubelet.
pub const PLUGIN_FOLDER: &str = "/var/lib/kubelet/device-plugins";
