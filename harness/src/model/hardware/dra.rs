//! The devices that a DRA driver publishes. NVIDIA's follow `cmd/gpu-kubelet-plugin` of
//! kubernetes-sigs/dra-driver-nvidia-gpu, with its default feature gates.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::gpus::MigProfile;
use super::machine::cuda_version;
use super::mig::{MigLayout, place};
use crate::model::plan::NodePlan;
use crate::util::hex::hex;

pub const NVIDIA_DRIVER: &str = "gpu.nvidia.com";

/// Every attribute and capacity of NVIDIA's devices. Those that depend on something unknown are left
/// out of a ResourceSlice, so that a selector which needs one fails instead of getting a guess.
pub const NVIDIA_FIELDS: [&str; 15] = [
    "brand",
    "architecture",
    "cudaComputeCapability",
    "driverVersion",
    "cudaDriverVersion",
    "addressingMode",
    "pcieRoot",
    "numaNode",
    "memory",
    "multiprocessors",
    "copyEngines",
    "decoders",
    "encoders",
    "jpegEngines",
    "ofaEngines",
];

/// Those of them that no simulated device has. A constraint on one fails with no error.
pub const TOPOLOGY_FIELDS: [&str; 3] = ["pcieRoot", "numaNode", "addressingMode"];

/// The name of each of a MIG device's engines, in the catalogue and as a capacity.
const ENGINES: [(&str, &str); 5] = [
    ("copy", "copyEngines"),
    ("decoder", "decoders"),
    ("encoder", "encoders"),
    ("jpeg", "jpegEngines"),
    ("ofa", "ofaEngines"),
];

/// Returns a UUID that depends only on the node and the device, so that all programs agree on it.
pub fn device_uuid(node: &str, device: &str) -> String {
    let digest = Sha256::digest(format!("{node}/{device}"));
    [0..4, 4..6, 6..8, 8..10, 10..16]
        .map(|range| hex(&digest[range]))
        .join("-")
}

/// Returns the `devices` of the ResourceSlice in which `driver` offers a node's GPUs.
pub fn devices(
    driver: &str,
    node: &NodePlan,
    layout: &MigLayout,
    driver_version: Option<&str>,
) -> Vec<Value> {
    let mut devices = Vec::new();
    for index in 0..node.gpus {
        let mut whole = json!({
            "name": format!("gpu-{index}"),
            "attributes": {
                "type": {"string": "gpu"},
                "productName": {"string": node.fill_placeholders("{product}")},
            },
        });
        if driver != NVIDIA_DRIVER {
            devices.push(whole);
            continue;
        }

        describe_nvidia_gpu(&mut whole, node, index, driver_version);
        match layout.0.get(&index).zip(node.gpu()) {
            Some((mig_devices, gpu)) => {
                let placed = place(gpu, mig_devices).unwrap_or_default().into_iter();
                devices.extend(placed.map(|(own, start)| mig_device(&whole, node, own, start)));
            }
            None => devices.push(whole),
        }
    }
    devices
}

/// Sums a node's devices up, as in `2 of NVIDIA L4 with 23034Mi`.
pub fn describe_devices(node: &NodePlan, layout: &MigLayout) -> String {
    let model = match node.gpu() {
        Some(gpu) => format!("{} with {}Mi", gpu.name, gpu.memory),
        None => node.fill_placeholders("{product}"),
    };
    let whole = format!("{} of {model}", node.gpus);
    match layout.enabled_gpus() {
        0 => whole,
        _ => format!("{whole}, and MIG has cut {}", layout.describe()),
    }
}

fn describe_nvidia_gpu(device: &mut Value, node: &NodePlan, index: u32, version: Option<&str>) {
    let attributes = &mut device["attributes"];
    let uuid = device_uuid(&node.name, &index.to_string());
    attributes["uuid"] = json!({"string": format!("GPU-{uuid}")});
    let bus = format!("0000:{:02x}:00.0", index + 1);
    attributes["resource.kubernetes.io/pciBusID"] = json!({"string": bus});
    if let Some(version) = version.filter(|version| version.contains('.')) {
        attributes["driverVersion"] = semantic_version(version);
    }
    if let Some(cuda) = version.and_then(cuda_version) {
        attributes["cudaDriverVersion"] = semantic_version(cuda);
    }

    let Some(gpu) = node.gpu() else {
        return;
    };
    attributes["productName"] = json!({"string": gpu.name});
    for (name, value) in [("brand", &gpu.brand), ("architecture", &gpu.architecture)] {
        if let Some(value) = value {
            attributes[name] = json!({"string": value});
        }
    }
    if let Some((major, minor)) = gpu.compute_capability() {
        attributes["cudaComputeCapability"] = semantic_version(&format!("{major}.{minor}"));
    }
    device["capacity"] = json!({"memory": {"value": format!("{}Mi", gpu.memory)}});
}

/// A MIG device has the attributes of its `parent` GPU, apart from those that identify it.
fn mig_device(parent: &Value, node: &NodePlan, profile: &MigProfile, start: u32) -> Value {
    let name = format!(
        "{}-mig-{}-{}-{start}",
        parent["name"].as_str().unwrap_or_default(),
        profile.name.replace('.', "").replace('+', "-"),
        profile.id
    );
    let mut attributes = parent["attributes"].clone();
    attributes["type"] = json!({"string": "mig"});
    attributes["profile"] = json!({"string": profile.name});
    attributes["parentUUID"] = attributes["uuid"].take();
    attributes["uuid"] = json!({"string": format!("MIG-{}", device_uuid(&node.name, &name))});

    let mut capacity = json!({});
    let mut set = |name: &str, amount: Option<String>| {
        if let Some(amount) = amount {
            capacity[name] = json!({"value": amount});
        }
    };
    set("memory", profile.memory.map(|size| format!("{size}Mi")));
    set(
        "multiprocessors",
        profile.multiprocessors.map(|n| n.to_string()),
    );
    for (engine, name) in ENGINES {
        set(name, profile.engines.get(engine).map(u32::to_string));
    }
    for slice in start..start + profile.size {
        set(&format!("memorySlice{slice}"), Some("1".into()));
    }
    json!({"name": name, "attributes": attributes, "capacity": capacity})
}

/// A version attribute has three numbers with no leading zeros: 580.65.06 is `580.65.6`.
fn semantic_version(version: &str) -> Value {
    let mut numbers = version.split('.').map(|part| part.parse().unwrap_or(0));
    let [major, minor, patch]: [u32; 3] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
    json!({"version": format!("{major}.{minor}.{patch}")})
}
