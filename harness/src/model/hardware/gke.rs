//! How GKE's own device plugin shares and partitions GPUs. A node pool's settings show in its labels.

use super::gpus::{Gpu, MigProfile};
use crate::k8s::labels::Labels;

pub const PARTITION_LABEL: &str = "cloud.google.com/gke-gpu-partition-size";
pub const CLIENTS_LABEL: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";

/// Returns the MIG profile that fills each of the node's GPUs, if it has one and that is known.
pub fn partition<'a>(labels: &Labels, gpu: Option<&'a Gpu>) -> Option<&'a MigProfile> {
    gpu?.mig_profile(labels.get(PARTITION_LABEL)?)
}

/// Counts the devices that the plugin makes of each GPU. `None` means that its partition is not known.
pub fn devices_per_gpu(labels: &Labels, gpu: Option<&Gpu>) -> Option<u32> {
    let clients = labels
        .get(CLIENTS_LABEL)
        .and_then(|text| text.parse::<u32>().ok());
    let partitions = match labels.get(PARTITION_LABEL) {
        Some(_) => partition(labels, gpu)?.count,
        None => 1,
    };
    Some(partitions.saturating_mul(clients.unwrap_or(1).max(1)))
}
