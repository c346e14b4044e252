//! The client for the Kubernetes API. It has no state beyond a cache of discovery.

pub mod api;
pub mod autoscalers;
pub mod discovery;
pub mod kubeconfig;
pub mod roles;
