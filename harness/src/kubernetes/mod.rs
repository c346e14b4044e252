//! Kubernetes' own vocabulary and rules, and a client for its API. Nothing here knows of scenarios.

pub mod admission;
pub mod api;
pub mod controller;
pub mod discovery;
pub mod labels;
pub mod lookup;
pub mod manifest;
pub mod objects;
pub mod placement;
pub mod pod;
pub mod quantity;
pub mod room;
pub mod selector;
pub mod service;
pub mod taint;

/// Where device plugins meet the kubelet.
pub const PLUGIN_FOLDER: &str = "/var/lib/kubelet/device-plugins";
