//! Stands in for the add-ons that a stack relies on and that do not run, such as cert-manager.

pub mod assumed_crds;
pub mod cert_manager;
pub mod config_makers;
pub mod feature_rules;
