//! Which minor versions of Kubernetes a scenario or a flag may name.

use std::collections::BTreeSet;

use crate::util::text::joined;

/// The minor version of Kubernetes for a scenario that names none.
pub const DEFAULT_KUBERNETES: &str = "1.34";

#[derive(Debug, Clone, Default)]
pub enum KubernetesVersions {
    /// The user brings the control plane, so it may be of any version.
    #[default]
    Any,
    /// Landfall installs the control plane, and has packages of these minor versions.
    Packaged(BTreeSet<String>),
}

impl KubernetesVersions {
    /// Returns the minor version that `text` names, such as `1.34` for `v1.34`, if it is available.
    pub fn parse_minor(&self, text: &str) -> Result<String, String> {
        let minor = text.strip_prefix('v').unwrap_or(text);
        if minor
            .strip_prefix("1.")
            .is_none_or(|number| number.parse::<u8>().is_err())
        {
            return Err(format!(
                "`{text}` is not a minor version of Kubernetes, such as \"{DEFAULT_KUBERNETES}\""
            ));
        }
        match self {
            Self::Packaged(packaged) if !packaged.contains(minor) => Err(format!(
                "Kubernetes {minor} is not packaged, only {} are; name a folder of its binaries \
                 with --bin-dir, or a node image with --node-image",
                joined(packaged, ", ")
            )),
            Self::Packaged(_) | Self::Any => Ok(minor.into()),
        }
    }
}
