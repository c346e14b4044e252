//! What the steps that write objects have in common: finding, ordering and preparing them.

pub mod crds;
pub mod manifests;
pub mod namespaces;
pub mod prepare;
