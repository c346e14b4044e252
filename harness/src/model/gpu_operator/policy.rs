//! Reads a ClusterPolicy's settings as one version of the operator would.
//!
//! A *setting* is a dotted path in the ClusterPolicy's spec, such as `driver.enabled`. This module
//! also finds the settings that the model can't follow, so that it never guesses.

use serde_json::Value;

use super::table::Table;
use crate::util::json::{Key, helm_path, is_truthy, leaves};
use crate::util::text::matches_glob;

/// A label that the nodes of OpenShift have. The model does not cover OpenShift.
pub const OPENSHIFT_LABEL: &str = "node.openshift.io/os_id";

/// The top-level fields of a ClusterPolicy's spec.
pub const SECTIONS: &[&str] = &[
    "operator",
    "daemonsets",
    "driver",
    "toolkit",
    "devicePlugin",
    "dcgmExporter",
    "dcgm",
    "nodeStatusExporter",
    "gfd",
    "mig",
    "migManager",
    "psp",
    "psa",
    "validator",
    "gds",
    "gdrcopy",
    "sandboxWorkloads",
    "vfioManager",
    "sandboxDevicePlugin",
    "vgpuManager",
    "vgpuDeviceManager",
    "cdi",
    "kataManager",
    "ccManager",
    "hostPaths",
    "kataSandboxDevicePlugin",
];

/// The endings of the settings that must be booleans, in any section.
const SWITCH_SUFFIXES: [&str; 4] = [
    ".enabled",
    ".hostNetwork",
    ".usePrecompiled",
    ".useNvidiaDriverCRD",
];

/// The spec of a ClusterPolicy or of another of the operator's resources, with the table of the operator version that reads it.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub table: &'a Table,
    pub spec: &'a Value,
}

impl<'a> Policy<'a> {
    /// Returns a setting's value.
    ///
    /// If the setting is missing, is an empty string or does not exist in this version, the result
    /// is the version's default, or else null.
    pub fn get(&self, path: &str) -> &'a Value {
        let is_ignored = self
            .table
            .ignored_settings
            .iter()
            .any(|pattern| matches_glob(pattern, path));
        let value = path.split('.').fold(self.spec, |value, name| &value[name]);

        if is_ignored || value.is_null() || value == "" {
            self.table.defaults.get(path).unwrap_or(&Value::Null)
        } else {
            value
        }
    }

    /// Returns a setting's value, or an empty string if it is not a string.
    pub fn get_str(&self, path: &str) -> &'a str {
        self.get(path).as_str().unwrap_or_default()
    }

    /// Returns a setting's value, unless it is null, false, zero or empty.
    pub fn get_if_set(&self, path: &str) -> Option<&'a Value> {
        let value = self.get(path);
        is_truthy(value).then_some(value)
    }

    /// Returns whether a setting is anything other than null, false, zero or empty.
    pub fn is_enabled(&self, path: &str) -> bool {
        is_truthy(self.get(path))
    }
}

/// Returns why the model can't stand in for the operator under this spec, if it can't.
pub fn find_unmodelled_setting(spec: &Value) -> Option<String> {
    for (path, value) in leaves(spec) {
        if is_switch(&path) && !value.is_boolean() && !value.is_null() {
            return Some(format!("{} must be true or false", helm_path(&path)));
        }
    }

    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    if let Some((key, _)) = selector.find(|(_, value)| !value.is_string()) {
        return Some(format!(
            "the value of {key} in nodeSelector must be text; put it in quotes"
        ));
    }
    let mut sections = spec.as_object().into_iter().flatten();
    let is_malformed = |resources: &Value| !resources.is_object() && !resources.is_null();
    if let Some((name, _)) = sections.find(|(_, section)| is_malformed(&section["resources"])) {
        return Some(format!("{name}.resources must be a map"));
    }

    if spec["cdi"]["enabled"] == false && spec["cdi"]["nriPluginEnabled"] == true {
        return Some(
            "the operator deploys nothing while cdi.nriPluginEnabled is on and cdi.enabled is off"
                .into(),
        );
    }
    None
}

/// Returns whether a path leads to a boolean setting directly under a section.
fn is_switch(path: &[Key]) -> bool {
    if path.len() != 2 {
        return false;
    }
    let setting = helm_path(path);
    SWITCH_SUFFIXES
        .iter()
        .any(|suffix| setting.ends_with(suffix))
}
