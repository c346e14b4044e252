//! A ClusterPolicy's settings, as one version of the operator reads them.

use serde_json::Value;

use super::table::Table;
use crate::model::plan::SelectorMerge;
use crate::util::json::is_truthy;
use crate::util::text::matches_glob;

pub const OPENSHIFT_LABEL: &str = "node.openshift.io/os_id";

/// The fields of a ClusterPolicy's spec.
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

pub struct Policy<'a> {
    pub table: &'a Table,
    pub spec: &'a Value,
}

impl Policy<'_> {
    pub fn get(&self, path: &str) -> &Value {
        let is_ignored = self
            .table
            .ignored_settings
            .iter()
            .any(|pattern| matches_glob(pattern, path));
        let given = path.split('.').fold(self.spec, |value, name| &value[name]);
        if is_ignored || given.is_null() || given == "" {
            self.table.defaults.get(path).unwrap_or(&Value::Null)
        } else {
            given
        }
    }

    pub fn text(&self, path: &str) -> &str {
        self.get(path).as_str().unwrap_or_default()
    }

    pub fn is_on(&self, path: &str) -> bool {
        is_truthy(self.get(path))
    }

    /// The setting, unless it is missing or empty.
    pub fn given(&self, path: &str) -> Option<&Value> {
        Some(self.get(path)).filter(|value| is_truthy(value))
    }
}

/// Why the model can't stand for the operator under this spec, if it can't.
pub fn unmodelled_setting(spec: &Value) -> Option<String> {
    let is_no_switch = |(path, value): &(Vec<crate::util::json::Key>, &Value)| {
        let name = crate::util::json::helm_path(path);
        let is_a_switch = path.len() == 2
            && [
                ".enabled",
                ".hostNetwork",
                ".usePrecompiled",
                ".useNvidiaDriverCRD",
            ]
            .iter()
            .any(|end| name.ends_with(end));
        is_a_switch && !value.is_boolean() && !value.is_null()
    };
    if let Some((path, _)) = crate::util::json::leaves(spec)
        .iter()
        .find(|leaf| is_no_switch(leaf))
    {
        Some(format!(
            "{} must be true or false",
            crate::util::json::helm_path(path)
        ))
    } else if spec["driver"]["useNvidiaDriverCRD"] == true {
        Some("driver.useNvidiaDriverCRD is on, and the operator model does not cover the NVIDIADriver resource".into())
    } else if spec["cdi"]["enabled"] == false && spec["cdi"]["nriPluginEnabled"] == true {
        Some(
            "the operator deploys nothing while cdi.nriPluginEnabled is on and cdi.enabled is off"
                .into(),
        )
    } else {
        None
    }
}

/// The sections that no ClusterPolicy has, and the scheduling fields that people expect and that none has.
pub fn unknown_fields(spec: &Value, merge: SelectorMerge) -> Vec<String> {
    let of_section = |(section, fields): (&String, &Value)| -> Vec<String> {
        let absent: &[&str] = match section.as_str() {
            name if !SECTIONS.contains(&name) => return vec![format!("spec.{section}")],
            "daemonsets" if merge == SelectorMerge::Ignored => &["nodeSelector", "affinity"],
            "daemonsets" => &[],
            _ => &[
                "nodeSelector",
                "affinity",
                "tolerations",
                "priorityClassName",
            ],
        };
        absent
            .iter()
            .filter(|field| fields.get(field).is_some())
            .map(|field| format!("spec.{section}.{field}"))
            .collect()
    };
    spec.as_object()
        .into_iter()
        .flatten()
        .flat_map(of_section)
        .collect()
}
