//! Nodes, and the resources and devices that they offer to pods.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Condition, Meta};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;

/// Amounts by resource name, such as `cpu` or `nvidia.com/gpu`.
pub type Resources = BTreeMap<String, Quantity>;

/// A Node, reduced to the fields that decide placement.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

/// The `spec` of a [`Node`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub taints: Vec<Taint>,
    /// Whether the node is cordoned.
    pub unschedulable: bool,
}

/// The `status` of a [`Node`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub allocatable: Resources,
    pub conditions: Vec<Condition>,
}

/// A ResourceSlice, which lists some of the devices that a Dynamic Resource Allocation (DRA)
/// driver offers.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub metadata: Meta,
    pub spec: ResourceSliceSpec,
}

/// The `spec` of a [`Slice`].
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSliceSpec {
    pub driver: String,
    pub node_name: String,
    /// Only the number of devices is kept.
    pub devices: Vec<IgnoredAny>,
}
