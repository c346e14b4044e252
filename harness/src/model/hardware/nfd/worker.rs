//! The configuration of NFD's worker, and the labels of its built-in sources.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::LABEL_PREFIX;
use super::features::{
    ASSUMED_KERNEL, ASSUMED_OS, Features, kernel_attributes, os_attributes, pci_attributes,
};
use crate::k8s::labels::Labels;
use crate::model::hardware::machine::PciDevice;
use crate::model::hardware::{Fault, Unknown, parse_settings};
use crate::util::json::remove_nulls;
use crate::util::text::joined;

pub const CONFIG_PATH: &str = "/etc/kubernetes/node-feature-discovery/nfd-worker.conf";

/// Globs that match the built-in labels for which no scenario gives the facts. Each begins with its source.
const UNSIMULATED_LABELS: [&str; 7] = [
    "cpu-*",
    "kernel-config.*",
    "kernel-selinux.*",
    "memory-*",
    "network-*",
    "storage-*",
    "usb-*",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct WorkerConfig {
    core: Core,
    sources: Sources,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Core {
    label_white_list: String,
    no_publish: bool,
    feature_sources: Option<Vec<String>>,
    label_sources: Option<Vec<String>>,
    /// The deprecated name of `labelSources`, which wins over it.
    sources: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Sources {
    pci: Pci,
    /// Rules like those of a NodeFeatureRule.
    custom: Vec<Value>,
}

#[derive(Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pci {
    device_class_whitelist: Vec<String>,
    device_label_fields: Vec<String>,
}

impl Default for Pci {
    fn default() -> Self {
        Self {
            device_class_whitelist: ["03", "0b40", "12"].map(String::from).into(),
            device_label_fields: Vec::new(),
        }
    }
}

/// Returns the label that a PCI device gets from the configuration in NVIDIA's charts.
pub fn vendor_label(device: &PciDevice) -> String {
    format!("{LABEL_PREFIX}pci-{}.present", device.vendor)
}

/// Returns the label that a PCI device gets from the default configuration.
pub fn default_label(device: &PciDevice) -> String {
    format!(
        "{LABEL_PREFIX}pci-{}_{}.present",
        device.class, device.vendor
    )
}

/// Compiles a `labelWhiteList`. `None` allows every label.
pub fn parse_white_list(pattern: &str) -> Result<Option<Regex>, String> {
    let regex = (!pattern.is_empty()).then(|| Regex::new(pattern));
    regex
        .transpose()
        .map_err(|_| "labelWhiteList is not a regular expression".into())
}

/// Whether a `labelWhiteList` allows a label. It sees only the part after the prefix.
pub fn is_white_listed(white_list: Option<&Regex>, key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    white_list.is_none_or(|regex| regex.is_match(name))
}

impl WorkerConfig {
    /// Reads the configuration, which is null if there is none. The error says why the worker exits.
    pub fn read(mut settings: Value) -> Result<Self, String> {
        if settings.is_null() {
            return Ok(Self::default());
        }
        remove_nulls(&mut settings);
        let config: Self = parse_settings(&settings)?;
        parse_white_list(&config.core.label_white_list)?;
        Ok(config)
    }

    pub fn publishes(&self) -> bool {
        !self.core.no_publish
    }

    /// Whether the worker looks for the features of a source, such as `pci`.
    pub fn discovers(&self, source: &str) -> bool {
        self.publishes() && is_enabled(self.core.feature_sources.as_deref(), source)
    }

    /// Whether the worker turns the features of a source into labels.
    pub fn labels_from(&self, source: &str) -> bool {
        let sources = self.core.sources.as_deref();
        self.discovers(source) && is_enabled(sources.or(self.core.label_sources.as_deref()), source)
    }

    pub fn custom_rules(&self) -> &[Value] {
        if self.labels_from("custom") {
            &self.sources.custom
        } else {
            &[]
        }
    }

    /// Returns the labels of the PCI, system and kernel sources, and those that can't be told.
    pub fn built_in_labels(&self, features: &Features) -> (Labels, Vec<Unknown>) {
        let mut labels = Labels::new();
        let mut unknown = Vec::new();
        let mut add = |prefix: &str, attributes: &Labels| {
            for (name, value) in attributes {
                labels.insert(format!("{LABEL_PREFIX}{prefix}.{name}"), value.clone());
            }
        };

        if self.labels_from("system") && features.os_release.is_empty() {
            add(
                "system-os_release",
                &os_attributes(ASSUMED_OS.0, ASSUMED_OS.1),
            );
        } else if self.labels_from("system") {
            add("system-os_release", &features.os_release);
        }
        if self.labels_from("kernel") && features.kernel_version.is_empty() {
            add("kernel-version", &kernel_attributes(ASSUMED_KERNEL));
        } else if self.labels_from("kernel") {
            add("kernel-version", &features.kernel_version);
        }

        for key in features
            .pci_devices
            .iter()
            .filter_map(|own| self.pci_label(own))
        {
            if key.contains('*') {
                let cause = "NFD puts a PCI ID into it that the node does not give";
                let fault = Fault::new(cause, "Give the node a `product`, or that label.");
                unknown.push(Unknown::new([key], fault));
            } else {
                labels.insert(key, "true".into());
            }
        }

        let sources = UNSIMULATED_LABELS.into_iter();
        let globs = sources.filter(|glob| self.labels_from(glob.split('-').next().unwrap_or(glob)));
        let fault = Fault::new(
            "NFD reads it from the machine, which is not simulated",
            "Give the node that label.",
        );
        unknown.push(Unknown::new(
            globs.map(|glob| format!("{LABEL_PREFIX}{glob}")),
            fault,
        ));

        self.keep_white_listed(&mut labels);
        (labels, unknown)
    }

    pub fn keep_white_listed(&self, labels: &mut Labels) {
        let white_list = parse_white_list(&self.core.label_white_list).unwrap_or_default();
        labels.retain(|key, _| is_white_listed(white_list.as_ref(), key));
    }

    /// Returns the key of a device's label, with `*` for each ID that is not known.
    fn pci_label(&self, device: &PciDevice) -> Option<String> {
        let pci = &self.sources.pci;
        let mut classes = pci.device_class_whitelist.iter();
        let is_listed = classes.any(|class| device.class.starts_with(&class.to_lowercase()));
        if !is_listed || !self.labels_from("pci") {
            return None;
        }

        let ids: Vec<&str> = pci_attributes(device)
            .into_iter()
            .filter(|(name, _)| pci.device_label_fields.iter().any(|field| field == name))
            .map(|(_, id)| id.unwrap_or("*"))
            .collect();
        Some(match ids[..] {
            [] => default_label(device),
            _ => format!("{LABEL_PREFIX}pci-{}.present", ids.join("_")),
        })
    }

    /// Names the setting that keeps a built-in label off the node, if one does.
    pub fn explain_missing(&self, key: &str, features: &Features) -> Option<Fault> {
        let name = key.strip_prefix(LABEL_PREFIX)?;
        let (source, ids) = name.split_once('-')?;
        if !matches!(source, "pci" | "system" | "kernel") {
            return None;
        }
        if !self.labels_from(source) {
            let cause = format!("does not publish the source {source}");
            return Some(Fault::new(cause, "Change the worker's `core` settings."));
        }
        let white_list = parse_white_list(&self.core.label_white_list).unwrap_or_default();
        if !is_white_listed(white_list.as_ref(), key) {
            let cause = "drops that label, because of core.labelWhiteList";
            return Some(Fault::new(cause, "Widen core.labelWhiteList."));
        }

        let ids: Vec<&str> = ids.strip_suffix(".present")?.split('_').collect();
        let mut devices = features.pci_devices.iter();
        let device = devices.find(|device| ids.contains(&device.vendor.as_str()))?;
        let pci = &self.sources.pci;
        let Some(actual) = self.pci_label(device) else {
            let classes = joined(&pci.device_class_whitelist, ", ");
            let class = &device.class;
            return Some(Fault::new(
                format!(
                    "labels only the PCI classes [{classes}], and the device is of class {class}"
                ),
                format!("Add \"{class}\" to sources.pci.deviceClassWhitelist."),
            ));
        };

        let fields = match joined(&pci.device_label_fields, ", ").as_str() {
            "" => "[class, vendor] by default".into(),
            fields => format!("[{fields}]"),
        };
        let attributes = pci_attributes(device).into_iter();
        let wanted: Vec<&str> = attributes
            .filter(|(_, id)| id.is_some_and(|id| ids.contains(&id)))
            .map(|(name, _)| name)
            .collect();
        let fix = if wanted.len() == ids.len() {
            format!(
                "Set sources.pci.deviceLabelFields to [{}].",
                wanted.join(", ")
            )
        } else {
            format!("Select {actual}.")
        };
        let cause = format!("sets {actual} instead, because its deviceLabelFields are {fields}");
        (actual != key).then(|| Fault::new(cause, fix))
    }
}

/// In a list of sources, `all` turns every one on and `-name` turns one off again.
fn is_enabled(list: Option<&[String]>, source: &str) -> bool {
    let Some(list) = list else {
        return true;
    };
    let mut items = list.iter().rev();
    items
        .find(|item| *item == "all" || item.trim_start_matches('-') == source)
        .is_some_and(|item| !item.starts_with('-'))
}
