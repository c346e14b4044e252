//! What well-known programs make of a node's hardware: configuration and hardware go in, and
//! labels and resources come out.
//!
//! Each submodule follows the source of one program. `observation` finds those programs in pods,
//! and reads the configuration that they are given.

pub mod config_manager;
pub mod dra;
pub mod dumped;
pub mod gfd;
pub mod gke;
pub mod gpus;
pub mod machine;
pub mod mig;
pub mod nfd;
pub mod nvidia_config;
pub mod nvidia_plugin;
pub mod other_plugins;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::text::matches_glob;

/// The setting with which a plugin gives a container only one device.
pub const ONLY_ONE_SETTING: &str = "failRequestsGreaterThanOne";

/// The devices of one resource that one device plugin advertises.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub resource: String,
    pub devices: u32,
    /// Whether the plugin refuses to give a container more than one of them.
    pub allows_only_one: bool,
}

impl Offer {
    pub fn new(resource: &str, devices: u32) -> Self {
        Self {
            resource: resource.into(),
            devices,
            allows_only_one: false,
        }
    }

    /// Says why the plugin does not give one container `count` devices, if it doesn't.
    pub fn refuse(&self, count: usize) -> Option<String> {
        (self.allows_only_one && count > 1).then(|| {
            format!(
                "the plugin gives a container only 1 of the shared {}, and not {count}, because \
                 {ONLY_ONE_SETTING} is on",
                self.resource
            )
        })
    }
}

/// Why a program does not do its work, and what the user could change.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub cause: String,
    pub fix: String,
}

impl Fault {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

/// Reads a program's settings. The error quotes none of their values, because one may be a secret.
fn parse_settings<T: DeserializeOwned>(settings: &Value) -> Result<T, String> {
    if !settings.is_object() {
        return Err("the file must be a map".into());
    }
    T::deserialize(settings).map_err(|error| {
        let message = error.to_string();
        match message
            .rsplit_once(", expected ")
            .filter(|_| message.starts_with("invalid"))
        {
            Some((_, expected)) => format!("a value has the wrong type; it must be {expected}"),
            None => message,
        }
    })
}

/// Labels or resources of a node that Landfall can't work out. A check that needs one has no verdict.
#[derive(Debug, Clone)]
pub struct Unknown {
    /// Globs that match the keys of the labels, or the names of the resources.
    pub names: Vec<String>,
    /// Globs that match those among them that are known all the same.
    pub exceptions: &'static [&'static str],
    pub fault: Fault,
}

impl Unknown {
    pub fn new<S: ToString>(names: impl IntoIterator<Item = S>, fault: Fault) -> Self {
        let names = names.into_iter().map(|name| name.to_string()).collect();
        Self {
            names,
            exceptions: &[],
            fault,
        }
    }

    pub fn covers(&self, name: &str) -> bool {
        self.names.iter().any(|glob| matches_glob(glob, name))
            && !self.exceptions.iter().any(|glob| matches_glob(glob, name))
    }
}
