//! The labels of Node Feature Discovery (NFD), as in kubernetes-sigs/node-feature-discovery.
//!
//! The [`worker`] finds a node's [`features`] and labels some of them. The [`master`] evaluates
//! NodeFeatureRules ([`rules`]) on the features, and decides which labels reach the node.

mod expression;
pub mod features;
pub mod master;
pub mod rules;
pub mod worker;

/// The prefix of NFD's own labels, and of those in a rule that have none.
pub const LABEL_PREFIX: &str = "feature.node.kubernetes.io/";
