//! The catalogue of GPUs, which is `clusters/gpus.yaml`. That file describes the fields.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Fault;
use crate::model::plan::{NodePlan, Vendor};

pub static GPUS: LazyLock<Vec<Gpu>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../../../clusters/gpus.yaml"))
        .expect("a test reads the GPUs")
});

/// One model of GPU.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Gpu {
    pub product: String,
    pub name: String,
    pub aliases: Vec<String>,
    pub vendor: Vendor,
    #[serde(default)]
    is_typical: bool,
    pub pci_class: String,
    pub pci_device: String,
    /// In MiB.
    pub memory: u64,
    compute_capability: Option<String>,
    pub architecture: Option<String>,
    pub brand: Option<String>,
    pub mig: Option<Mig>,
    #[serde(rename = "source")]
    _source: IgnoredAny,
}

/// The ways in which a GPU can be cut with Multi-Instance GPU (MIG).
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mig {
    pub balanced: BTreeMap<String, u32>,
    pub profiles: Vec<MigProfile>,
}

/// One size of MIG device.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MigProfile {
    pub name: String,
    pub id: u32,
    pub count: u32,
    pub size: u32,
    pub starts: Vec<u32>,
    /// In MiB.
    pub memory: Option<u64>,
    pub multiprocessors: Option<u32>,
    #[serde(default)]
    pub engines: BTreeMap<String, u32>,
}

impl Gpu {
    /// Finds a GPU by GFD's name for it, by a provider's or by a short one, in any case.
    pub fn find(product: &str) -> Option<&'static Self> {
        GPUS.iter().find(|gpu| {
            let mut names = gpu.aliases.iter().chain([&gpu.product]);
            names.any(|name| name.eq_ignore_ascii_case(product))
        })
    }

    /// Returns the GPU that stands for a vendor's when nothing names one.
    pub fn typical(vendor: Vendor) -> Option<&'static Self> {
        GPUS.iter()
            .find(|gpu| gpu.is_typical && gpu.vendor == vendor)
    }

    /// Returns the major and the minor number of the CUDA compute capability.
    pub fn compute_capability(&self) -> Option<(u32, u32)> {
        let (major, minor) = self.compute_capability.as_ref()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    }

    pub fn mig_profiles(&self) -> &[MigProfile] {
        self.mig.as_ref().map_or(&[], |mig| &mig.profiles)
    }

    /// Finds a profile by its own name, such as `1g.10gb+me`, or by the one that labels use.
    pub fn mig_profile(&self, name: &str) -> Option<&MigProfile> {
        let mut profiles = self.mig_profiles().iter();
        profiles.find(|profile| profile.name == name || profile.label() == name)
    }
}

impl MigProfile {
    /// Returns the name as labels and resources have it, where no `+` is allowed.
    pub fn label(&self) -> String {
        self.name.replace('+', ".")
    }

    /// Returns how many of the GPU's compute slices one device takes: the 3 of `3g.40gb`.
    pub fn compute_slices(&self) -> u32 {
        let digits = self.name.split('g').next().unwrap_or_default();
        digits.parse().unwrap_or(1)
    }
}

impl NodePlan {
    /// Returns the catalogue's entry for the node's GPUs.
    pub fn gpu(&self) -> Option<&'static Gpu> {
        Gpu::find(self.product.as_deref()?).filter(|gpu| gpu.vendor == self.vendor)
    }

    /// Returns an alias of the node's GPU that `is_wanted` accepts, preferring the node's own spelling.
    pub fn product_alias(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&'static str> {
        let aliases = self.gpu()?.aliases.iter().map(String::as_str);
        aliases
            .filter(|alias| is_wanted(alias))
            .min_by_key(|alias| Some(*alias) != self.product.as_deref())
    }

    pub fn has_nvidia_gpus(&self) -> bool {
        self.gpus > 0 && self.vendor == Vendor::Nvidia
    }

    /// Whether the node has Landfall's own fake GPU, which has no MIG. A dump's GPUs are real ones.
    pub fn has_fake_gpu(&self) -> bool {
        self.product.is_none() && !self.is_dumped
    }

    /// Says why nothing is known of `subject`, for a node whose GPU is not in the catalogue.
    pub fn explain_unknown_gpu(&self, subject: &str) -> Fault {
        let Some(product) = &self.product else {
            let cause = format!("{subject} depends on the GPU, and the node names no `product`");
            return Fault::new(cause, "Give the node a `product`, such as h100.");
        };
        Fault::new(
            format!("{subject} depends on the GPU, and {product} is not in the catalogue"),
            "Use a `product` of the catalogue, which docs/hardware.md lists, or give the plugin a stand-in.",
        )
    }
}
