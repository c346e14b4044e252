//! The features that NFD's worker would find on a node, as far as the scenario describes it.

use std::sync::LazyLock;

use regex::Regex;

use crate::k8s::labels::Labels;
use crate::model::hardware::machine::{OsRelease, PciDevice};
use crate::model::plan::NodePlan;

use super::LABEL_PREFIX;

/// The operating system of a node that says nothing of its own.
pub const ASSUMED_OS: (&str, &str) = ("ubuntu", "22.04");
/// The kernel of such a node, which is one that Ubuntu 22.04 has.
pub const ASSUMED_KERNEL: &str = "5.15.0-130-generic";

static OS_VERSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^([0-9]+)(?:\.([0-9]+))?(?:\..*)?$").expect("it is constant"));
static KERNEL_VERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-.*)?$").expect("it is constant")
});

#[derive(Debug)]
pub struct Features {
    pub node_name: String,
    pub pci_devices: Vec<PciDevice>,
    /// The attributes of `system.osrelease`. They are empty if the scenario does not give them.
    pub os_release: Labels,
    /// The attributes of `kernel.version`, likewise.
    pub kernel_version: Labels,
}

impl Features {
    /// Collects what the scenario says of a node, in its fields or in labels of NFD's that it sets.
    pub fn of_node(node: &NodePlan) -> Self {
        let labelled = |prefix: &str| -> Labels {
            let labels = node.labels.iter();
            let own = labels.filter_map(|(key, value)| {
                let name = key.strip_prefix(LABEL_PREFIX)?.strip_prefix(prefix)?;
                Some((name.to_owned(), value.clone()))
            });
            own.collect()
        };

        let mut os_release = labelled("system-os_release.");
        if os_release.is_empty()
            && let Some(OsRelease { id, version }) = &node.os_release
        {
            os_release = os_attributes(id, version);
        }
        let mut kernel_version = labelled("kernel-version.");
        if let Some(full) = kernel_version.get("full").or(node.kernel_version.as_ref()) {
            kernel_version = kernel_attributes(full);
        }
        Self {
            node_name: node.name.clone(),
            pci_devices: node.pci_devices(),
            os_release,
            kernel_version,
        }
    }
}

pub fn os_attributes(id: &str, version: &str) -> Labels {
    let parts = ["VERSION_ID.major", "VERSION_ID.minor"];
    let mut attributes = split_version(&OS_VERSION, version, &parts);
    attributes.insert("ID".into(), id.into());
    attributes.insert("VERSION_ID".into(), version.into());
    attributes
}

pub fn kernel_attributes(release: &str) -> Labels {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let full = release.replace(|c| !is_allowed(c), "_");
    let full = full.trim_matches(['-', '_', '.']);
    let mut attributes = split_version(&KERNEL_VERSION, full, &["major", "minor", "revision"]);
    attributes.insert("full".into(), full.into());
    attributes
}

fn split_version(pattern: &Regex, version: &str, names: &[&str]) -> Labels {
    let Some(captures) = pattern.captures(version) else {
        return Labels::new();
    };
    let parts = captures.iter().skip(1);
    let values = parts.map(|part| part.map_or("", |part| part.as_str()).to_owned());
    names
        .iter()
        .map(|name| (*name).to_owned())
        .zip(values)
        .collect()
}

/// Returns a PCI device's attributes, in the order in which a label joins them. `None` is unknown.
pub fn pci_attributes(device: &PciDevice) -> [(&'static str, Option<&str>); 5] {
    [
        ("class", Some(&device.class)),
        ("vendor", Some(&device.vendor)),
        ("device", device.device.as_deref()),
        ("subsystem_vendor", None),
        ("subsystem_device", None),
    ]
}
