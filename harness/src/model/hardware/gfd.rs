//! The labels of GPU Feature Discovery (GFD), as in `internal/lm` of NVIDIA/k8s-device-plugin.

use super::gpus::{Gpu, MigProfile};
use super::machine::cuda_version;
use super::mig::MigLayout;
use super::nvidia_config::{GPU_RESOURCE, MigStrategy, NvidiaConfig, Sharing};
use super::nvidia_plugin::mig_resource;
use super::{Fault, Unknown};
use crate::k8s::labels::Labels;
use crate::model::plan::NodePlan;

/// Globs that match the labels which follow from the GPUs' model, layout and sharing.
pub const DEVICE_LABELS: [&str; 10] = [
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.replicas",
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.multiprocessors",
    "nvidia.com/gpu.slices.*",
    "nvidia.com/gpu.engines.*",
    "nvidia.com/mig-*",
    "nvidia.com/mig.strategy",
];

/// The labels for which GFD needs to know the model, even if MIG is off.
const MODEL_LABELS: [&str; 4] = [
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.family",
    "nvidia.com/gpu.compute.*",
    "nvidia.com/gpu.mode",
];
const MIG_CAPABLE_LABEL: &str = "nvidia.com/mig.capable";

/// Whether GFD is the one that writes a label, and rewrites it when the node changes.
pub fn is_own_label(key: &str) -> bool {
    let others = [
        MIG_CAPABLE_LABEL,
        "nvidia.com/mps.capable",
        "nvidia.com/cuda.*",
    ];
    let mut globs = DEVICE_LABELS.iter().chain(&MODEL_LABELS).chain(&others);
    globs.any(|glob| crate::util::text::matches_glob(glob, key))
}

/// What GFD finds on one node.
#[derive(Default)]
pub struct Discovery {
    pub labels: Labels,
    pub unknown: Vec<Unknown>,
}

/// Returns GFD's labels, or why it exits.
pub fn discover(
    config: &NvidiaConfig,
    node: &NodePlan,
    layout: &MigLayout,
    driver_version: Option<&str>,
) -> Result<Discovery, Fault> {
    if config.mps().is_some() && layout.enabled_gpus() > 0 {
        let fix = "Turn MIG off, or share with time-slicing.";
        return Err(Fault::new("MPS does not work with MIG devices", fix));
    }

    let mut found = Discovery::default();
    let product = match node.gpu() {
        Some(gpu) => gpu.product.clone(),
        None => node.fill_placeholders("{product}"),
    };
    let sharing = config.sharing.as_ref();
    found.set("nvidia.com/mps.capable", config.mps().is_some());
    found.set("nvidia.com/vgpu.present", false);
    found.describe_resource(GPU_RESOURCE, &product, node.gpus, sharing);
    if layout.enabled_gpus() >= node.gpus {
        found.describe_resource(GPU_RESOURCE, &product, node.gpus, None);
        found.set("nvidia.com/gpu.replicas", 0);
    }
    found.describe_model(node);
    found.describe_driver(driver_version);

    if config.mig_strategy == MigStrategy::None {
        return Ok(found);
    }
    found.set("nvidia.com/mig.strategy", config.mig_strategy);
    let is_single = config.mig_strategy == MigStrategy::Single;
    if is_single && layout.why_not_uniform(node.gpus).is_some() {
        found.describe_resource(GPU_RESOURCE, &format!("{product}-MIG-INVALID"), 0, None);
        found.set("nvidia.com/gpu.replicas", 0);
        found.set("nvidia.com/gpu.sharing-strategy", "");
        found.set("nvidia.com/gpu.memory", 0);
        return Ok(found);
    }
    for (name, count) in layout.totals() {
        let resource = if is_single {
            GPU_RESOURCE.into()
        } else {
            mig_resource(&name)
        };
        let product = format!("{product}-MIG-{}", name.replace('+', "."));
        found.describe_resource(&resource, &product, count, sharing);
        if let Some(profile) = node.gpu().and_then(|gpu| gpu.mig_profile(&name)) {
            found.describe_mig_device(&resource, profile);
        }
    }
    Ok(found)
}

impl Discovery {
    fn set(&mut self, key: impl Into<String>, value: impl ToString) {
        self.labels.insert(key.into(), value.to_string());
    }

    fn describe_resource(
        &mut self,
        resource: &str,
        product: &str,
        count: u32,
        sharing: Option<&Sharing>,
    ) {
        let shared = sharing.and_then(|own| Some((own, own.replicas_of(resource)?)));
        let (strategy, replicas) = shared.map_or(("none", 1), |(own, n)| (own.strategy(), n));
        let has_suffix = shared.is_some_and(|(own, _)| !own.renames);
        let suffix = if has_suffix { "-SHARED" } else { "" };

        self.set(format!("{resource}.product"), format!("{product}{suffix}"));
        self.set(format!("{resource}.count"), count);
        self.set(format!("{resource}.replicas"), replicas);
        self.set(format!("{resource}.sharing-strategy"), strategy);
    }

    fn describe_model(&mut self, node: &NodePlan) {
        let Some(gpu) = node.gpu() else {
            let mut keys = Vec::from(MODEL_LABELS);
            if node.has_fake_gpu() {
                self.set(MIG_CAPABLE_LABEL, false);
            } else {
                keys.push(MIG_CAPABLE_LABEL);
            }
            let fault = node.explain_unknown_gpu("GFD's label");
            self.unknown.push(Unknown::new(keys, fault));
            return;
        };

        self.set(MIG_CAPABLE_LABEL, gpu.mig.is_some());
        self.set("nvidia.com/gpu.memory", gpu.memory);
        self.set("nvidia.com/gpu.mode", mode(gpu));
        if let Some((major, minor)) = gpu.compute_capability() {
            self.set("nvidia.com/gpu.compute.major", major);
            self.set("nvidia.com/gpu.compute.minor", minor);
        }
        if let Some(architecture) = &gpu.architecture {
            let family = architecture.to_lowercase().replace(' ', "-");
            self.set("nvidia.com/gpu.family", family);
        }
    }

    fn describe_mig_device(&mut self, resource: &str, profile: &MigProfile) {
        self.set(format!("{resource}.slices.gi"), profile.compute_slices());
        self.set(format!("{resource}.slices.ci"), profile.compute_slices());
        for (engine, count) in &profile.engines {
            self.set(format!("{resource}.engines.{engine}"), count);
        }

        let memory_key = format!("{resource}.memory");
        self.labels.remove(&memory_key);
        let multiprocessors = profile.multiprocessors.map(u64::from);
        let mut lacking = Vec::new();
        for (key, value) in [
            (memory_key, profile.memory),
            (format!("{resource}.multiprocessors"), multiprocessors),
        ] {
            match value {
                Some(value) => self.set(key, value),
                None => lacking.push(key),
            }
        }
        if profile.engines.is_empty() {
            lacking.push(format!("{resource}.engines.*"));
        }
        if !lacking.is_empty() {
            let cause = format!("the catalogue lacks that figure for {}", profile.name);
            let fault = Fault::new(cause, "Give the node that label.");
            self.unknown.push(Unknown::new(lacking, fault));
        }
    }

    fn describe_driver(&mut self, version: Option<&str>) {
        let parts: Vec<&str> = version.unwrap_or_default().split('.').collect();
        if let (Some(version), [major, minor, rest @ ..]) = (version, &parts[..]) {
            let revision = rest.first().unwrap_or(&"");
            self.describe_version("driver", version, major, minor);
            self.set("nvidia.com/cuda.driver.rev", revision);
            self.set("nvidia.com/cuda.driver-version.revision", revision);
        } else if let Some(branch) = version {
            // The image of a precompiled driver names only its branch.
            self.set("nvidia.com/cuda.driver.major", branch);
            self.set("nvidia.com/cuda.driver-version.major", branch);
        }
        if let Some(cuda) = version.and_then(cuda_version)
            && let Some((major, minor)) = cuda.split_once('.')
        {
            self.describe_version("runtime", cuda, major, minor);
        }

        let keys = [
            "nvidia.com/cuda.*",
            "nvidia.com/gpu.machine",
            "nvidia.com/gpu.clique",
            "nvidia.com/gfd.timestamp",
        ];
        let cause = "GFD reads it from the machine or its driver, which are not simulated";
        let fault = Fault::new(cause, "Give the node that label.");
        self.unknown.push(Unknown::new(keys, fault));
    }

    /// Sets both the current labels of a version and the deprecated ones.
    fn describe_version(&mut self, part: &str, full: &str, major: &str, minor: &str) {
        self.set(format!("nvidia.com/cuda.{part}-version.full"), full);
        for prefix in [part.to_owned(), format!("{part}-version")] {
            self.set(format!("nvidia.com/cuda.{prefix}.major"), major);
            self.set(format!("nvidia.com/cuda.{prefix}.minor"), minor);
        }
    }
}

fn mode(gpu: &Gpu) -> &'static str {
    match gpu.pci_class.as_str() {
        "0300" => "graphics",
        "0302" => "compute",
        _ => "unknown",
    }
}
