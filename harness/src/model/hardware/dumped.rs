//! Works back from the labels of a dumped node to its GPUs: their model, number and MIG layout.

use super::gke;
use super::gpus::Gpu;
use super::mig::{CONFIG_LABEL, MigDevices, MigLayout, STATE_LABEL, generated_layout};
use super::nvidia_plugin::mig_resource;
use crate::k8s::labels::Labels;
use crate::model::plan::NodePlan;

const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
const COUNT_LABEL: &str = "nvidia.com/gpu.count";
/// The labels in which providers name the model, for a node without GFD's.
const PROVIDER_LABELS: [&str; 3] = [
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
];

/// Sets the node's `product` and `mig`. Under the MIG strategy `single`, GFD counts MIG devices, so
/// `gpus` is corrected too.
pub fn read_gpus_from_labels(node: &mut NodePlan) {
    if node.gpus == 0 {
        return;
    }
    let label = node.labels.get(PRODUCT_LABEL).cloned();
    let unshared = label
        .as_deref()
        .map(|name| name.strip_suffix("-SHARED").unwrap_or(name));
    let (product, profile) = match unshared.and_then(|name| name.split_once("-MIG-")) {
        Some((product, profile)) => (Some(product), Some(profile)),
        None => (unshared, None),
    };
    let of_provider = || PROVIDER_LABELS.iter().find_map(|key| node.labels.get(*key));
    node.product = product.map(String::from).or_else(|| of_provider().cloned());

    // With no count in a label, that of the node's resource was taken.
    if !node.labels.contains_key(COUNT_LABEL) {
        node.gpus = node
            .gpus
            .div_ceil(gke::devices_per_gpu(&node.labels, node.gpu()).unwrap_or(1));
    }

    let Some(gpu) = node.gpu() else {
        return;
    };
    if let Some(profile) = gke::partition(&node.labels, Some(gpu)) {
        node.mig = MigLayout::uniform(node.gpus, &[(profile.name.clone(), profile.count)].into());
    } else if let Some(profile) = profile.and_then(|name| gpu.mig_profile(name)) {
        let layout_name = node.labels.get(CONFIG_LABEL).map_or("", String::as_str);
        let is_full = node.gpus.is_multiple_of(profile.count) || layout_name.starts_with("all-");
        let per_gpu = if is_full {
            profile.count
        } else {
            node.gpus.min(profile.count)
        };
        node.gpus = node.gpus.div_ceil(per_gpu);
        node.mig = MigLayout::uniform(node.gpus, &[(profile.name.clone(), per_gpu)].into());
    } else {
        node.mig = applied_layout(node, gpu).unwrap_or_else(|| layout_from_counts(node, gpu));
    }
}

/// Whether a node's labels show that its GPUs are cut into MIG devices.
pub fn shows_mig_devices(labels: &Labels) -> bool {
    labels
        .get(PRODUCT_LABEL)
        .is_some_and(|product| product.contains("-MIG-"))
        || labels
            .keys()
            .any(|key| key.starts_with("nvidia.com/mig-") || key == gke::PARTITION_LABEL)
}

/// Returns the layout that the node asks for, if it is a built-in one and the manager has applied it.
fn applied_layout(node: &NodePlan, gpu: &Gpu) -> Option<MigLayout> {
    let name = node.labels.get(CONFIG_LABEL)?;
    let is_applied = node
        .labels
        .get(STATE_LABEL)
        .is_some_and(|state| state == "success");
    generated_layout(name, Some(gpu), node.gpus)
        .ok()
        .filter(|_| is_applied)
}

/// Under the strategy `mixed`, GFD counts the devices of each profile, but does not say which GPU
/// they are on. They are put on as few GPUs as hold them, largest first.
fn layout_from_counts(node: &NodePlan, gpu: &Gpu) -> MigLayout {
    let mut layout = MigLayout::default();
    let mut profiles: Vec<_> = gpu.mig_profiles().iter().collect();
    profiles.sort_by_key(|profile| std::cmp::Reverse(profile.size));
    for profile in profiles {
        let count = node
            .labels
            .get(&format!("{}.count", mig_resource(&profile.name)));
        let count: u32 = count.and_then(|text| text.parse().ok()).unwrap_or(0);
        for _ in 0..count.min(node.gpus.saturating_mul(profile.count)) {
            let with_one_more = |index: u32| {
                let mut devices: MigDevices = layout.0.get(&index).cloned().unwrap_or_default();
                *devices.entry(profile.name.clone()).or_default() += 1;
                super::mig::place(gpu, &devices)
                    .is_ok()
                    .then_some((index, devices))
            };
            if let Some((index, devices)) = (0..node.gpus).find_map(with_one_more) {
                layout.0.insert(index, devices);
            }
        }
    }
    layout
}
