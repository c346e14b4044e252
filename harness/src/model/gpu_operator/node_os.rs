//! Reads a node's operating system and kernel from NFD's labels, as the operator does to choose a
//! driver's image.

use super::labels::{OS_LABEL_PREFIX, REQUIRED_OS_LABELS};
use super::table::Table;
use crate::k8s::labels::Labels;

pub const KERNEL_LABEL: &str = "feature.node.kubernetes.io/kernel-version.full";

/// The architectures that are left out of a precompiled driver's name. The longer ones come first,
/// because they contain the shorter ones.
const KERNEL_ARCHITECTURES: [&str; 4] = ["x86_64_64k", "aarch64_64k", "x86_64", "aarch64"];

/// A node's operating system.
pub struct NodeOs<'a> {
    pub id: &'a str,
    pub version: &'a str,
}

impl<'a> NodeOs<'a> {
    /// A label that the node lacks has its assumed value.
    pub fn of(labels: &'a Labels) -> Self {
        let [id, version] = REQUIRED_OS_LABELS
            .map(|(key, assumed)| labels.get(key).map_or(assumed, String::as_str));
        Self { id, version }
    }

    /// Returns the ending of a driver image's tag, such as `ubuntu22.04`.
    pub fn tag(&self, table: &Table) -> String {
        format!("{}{}", self.id, self.tagged_version(table))
    }

    /// Returns the labels by which a driver for this system selects its nodes.
    pub fn selector(&self, table: &Table) -> Labels {
        let version = self.tagged_version(table);
        let name = if version == self.version {
            "VERSION_ID"
        } else {
            "VERSION_ID.major"
        };
        [("ID", self.id), (name, version)]
            .map(|(name, value)| (format!("{OS_LABEL_PREFIX}{name}"), value.to_owned()))
            .into()
    }

    fn tagged_version(&self, table: &Table) -> &'a str {
        match self.version.split_once('.') {
            Some((major, _)) if table.major_version_only.iter().any(|own| own == self.id) => major,
            _ => self.version,
        }
    }
}

/// Returns a node's kernel, which a precompiled driver needs.
pub fn require_kernel<'a>(node: &str, labels: &'a Labels) -> Result<&'a str, String> {
    labels.get(KERNEL_LABEL).map(String::as_str).ok_or_else(|| {
        format!(
            "precompiled drivers need the label {KERNEL_LABEL}, which the node {node} lacks; NFD \
             sets it from the node's `kernelVersion`"
        )
    })
}

/// Makes a kernel version fit into an object's name: `5.14.0-1.el9_4.x86_64` is `5.14.0-1.el9.4`.
pub fn sanitize_kernel_version(kernel: &str) -> String {
    let mut version = kernel.to_owned();
    for architecture in KERNEL_ARCHITECTURES {
        version = version.replace(architecture, "");
    }
    version
        .replace('_', ".")
        .trim_end_matches('.')
        .to_lowercase()
}
