//! What NVIDIA's device plugin advertises, as in `internal/rm` of NVIDIA/k8s-device-plugin.

use std::collections::BTreeMap;

use super::gpus::Gpu;
use super::mig::MigLayout;
use super::nvidia_config::{GPU_RESOURCE, MigStrategy, NvidiaConfig};
use super::{Fault, Offer};

/// Globs that match every resource which the plugin can advertise.
pub const NVIDIA_RESOURCES: [&str; 2] = ["nvidia.com/gpu*", "nvidia.com/mig-*"];

/// A list of more devices can't fit into the 4 MiB that a kubelet accepts in one message.
pub const MAX_LISTED_DEVICES: u32 = 75_000;

/// The most clients that an MPS daemon takes, from and below [`MODERN_MPS_CAPABILITY`].
const MAX_MPS_CLIENTS: (u32, u32) = (48, 16);
const MODERN_MPS_CAPABILITY: (u32, u32) = (7, 5);

/// Returns the resource of a MIG profile under the strategy `mixed`.
pub fn mig_resource(profile: &str) -> String {
    format!("nvidia.com/mig-{}", profile.replace('+', "."))
}

/// Returns what the plugin advertises on a node with `gpus` GPUs, or why it exits.
pub fn offers(config: &NvidiaConfig, gpus: u32, layout: &MigLayout) -> Result<Vec<Offer>, Fault> {
    if config.mps().is_some() {
        validate_mps(config, layout)?;
    }

    let mut offers = Vec::new();
    for (resource, devices) in count_devices(config.mig_strategy, gpus, layout)? {
        let sharing = config.sharing.as_ref();
        let shared = sharing.and_then(|own| Some((own, own.replicas_of(&resource)?)));
        offers.push(match shared {
            Some((sharing, replicas)) => Offer {
                resource: resource + if sharing.renames { ".shared" } else { "" },
                devices: devices.saturating_mul(replicas),
                allows_only_one: sharing.allows_only_one,
            },
            None => Offer::new(&resource, devices),
        });
    }
    Ok(offers)
}

/// Counts the devices of each resource, before any are shared.
pub fn count_devices(
    strategy: MigStrategy,
    gpus: u32,
    layout: &MigLayout,
) -> Result<BTreeMap<String, u32>, Fault> {
    let whole_gpus = gpus.saturating_sub(layout.enabled_gpus());
    let mut devices = BTreeMap::new();
    match strategy {
        MigStrategy::None => drop(devices.insert(GPU_RESOURCE.into(), gpus)),
        MigStrategy::Single => {
            if let Some(reason) = layout.why_not_uniform(gpus) {
                return Err(Fault::new(
                    format!("the MIG strategy single needs identical devices, and {reason}"),
                    "Use the strategy mixed, or a layout with one profile on every GPU.",
                ));
            }
            let mig_devices: u32 = layout.totals().values().sum();
            devices.insert(GPU_RESOURCE.into(), whole_gpus + mig_devices);
        }
        MigStrategy::Mixed => {
            devices.insert(GPU_RESOURCE.into(), whole_gpus);
            for (profile, count) in layout.totals() {
                devices.insert(mig_resource(&profile), count);
            }
        }
    }
    devices.retain(|_, count| *count > 0);
    Ok(devices)
}

fn validate_mps(config: &NvidiaConfig, layout: &MigLayout) -> Result<(), Fault> {
    let (cause, fix) = match config.mig_strategy {
        MigStrategy::Mixed => (
            "MPS does not work with the MIG strategy mixed",
            "Use the strategy none or single, or share with time-slicing.",
        ),
        _ if !config.has_mps_root => (
            "MPS needs MPS_ROOT, which is not set",
            "Set MPS_ROOT to the folder of the MPS control daemon.",
        ),
        MigStrategy::Single if layout.enabled_gpus() > 0 => (
            "MPS does not work with MIG devices",
            "Turn MIG off, or share with time-slicing.",
        ),
        MigStrategy::None | MigStrategy::Single => return Ok(()),
    };
    Err(Fault::new(cause, fix))
}

/// Returns why the MPS control daemon exits, if it does.
pub fn find_mps_daemon_fault(config: &NvidiaConfig, gpu: Option<&Gpu>) -> Option<Fault> {
    let replicas = config.mps()?.replicas_of(GPU_RESOURCE)?;
    let capability = gpu.and_then(Gpu::compute_capability);
    let (modern, older) = MAX_MPS_CLIENTS;
    let is_older = capability.is_some_and(|own| own < MODERN_MPS_CAPABILITY);
    let limit = if is_older { older } else { modern };
    (replicas > limit).then(|| {
        Fault::new(
            format!("MPS allows at most {limit} replicas of this GPU, and not {replicas}"),
            format!("Lower `replicas` to {limit}."),
        )
    })
}
