//! What a node has besides its GPUs: an operating system, network adapters, and the accelerators of
//! its instance type.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::plan::{NodePlan, Vendor};

pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// The PCI class of a GPU that is not in the catalogue: a 3D controller.
const DEFAULT_GPU_CLASS: &str = "0302";

static INSTANCE_TYPES: LazyLock<BTreeMap<String, BTreeMap<String, u32>>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../clusters/instance-types.yaml"))
        .expect("a test reads the instance types")
});

static SOFTWARE: LazyLock<Software> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../clusters/software.yaml"))
        .expect("a test reads the software")
});

/// The contents of `clusters/software.yaml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Software {
    operating_systems: Vec<OperatingSystem>,
    cuda_versions: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperatingSystem {
    image: String,
    id: String,
    parts: usize,
}

/// Identical PCI devices of one node. The IDs are in lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq)]
pub struct PciDevice {
    pub class: String,
    pub vendor: String,
    /// `None` means that the ID is not known.
    pub device: Option<String>,
    pub count: u32,
}

/// The `ID` and `VERSION_ID` of `/etc/os-release`.
#[derive(Debug, Clone, PartialEq)]
pub struct OsRelease {
    pub id: String,
    pub version: String,
}

impl OsRelease {
    /// Reads what a Node has in `status.nodeInfo.osImage`, such as `Ubuntu 22.04.4 LTS`.
    pub fn from_image(image: &str) -> Option<Self> {
        SOFTWARE.operating_systems.iter().find_map(|system| {
            let rest = image.strip_prefix(&system.image)?;
            let mut words = rest.split_whitespace();
            let number = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
            let parts: Vec<&str> = number.split('.').take(system.parts).collect();
            Some(Self {
                id: system.id.clone(),
                version: parts.join("."),
            })
        })
    }
}

/// Returns the newest version of CUDA that a version of NVIDIA's driver supports, such as `12.4`.
pub fn cuda_version(driver_version: &str) -> Option<&'static str> {
    let branch = driver_version.split('.').next()?;
    SOFTWARE.cuda_versions.get(branch).map(String::as_str)
}

impl Vendor {
    pub fn pci_id(self) -> &'static str {
        match self {
            Self::Nvidia => "10de",
            Self::Amd => "1002",
            Self::Intel => "8086",
        }
    }
}

impl NodePlan {
    /// Returns the node's GPUs as a PCI device, if it has any.
    pub fn gpu_pci_device(&self) -> Option<PciDevice> {
        let gpu = self.gpu();
        let device = self.pci_device.as_ref().or(gpu.map(|gpu| &gpu.pci_device));
        (self.gpus > 0).then(|| PciDevice {
            class: gpu.map_or(DEFAULT_GPU_CLASS, |gpu| &gpu.pci_class).into(),
            vendor: self.vendor.pci_id().into(),
            device: device.cloned(),
            count: self.gpus,
        })
    }

    pub fn pci_devices(&self) -> Vec<PciDevice> {
        let gpus = self.gpu_pci_device().into_iter();
        gpus.chain(self.nics.iter().cloned()).collect()
    }

    /// Returns how many devices of a kind, such as `efa`, the node's instance type has. `None` means
    /// that the type is not known.
    pub fn instance_devices(&self, kind: &str) -> Option<u32> {
        let devices = INSTANCE_TYPES.get(self.labels.get(INSTANCE_TYPE_LABEL)?)?;
        Some(devices.get(kind).copied().unwrap_or(0))
    }
}
