//! What the RDMA, SR-IOV and HAMi device plugins advertise for their configuration files.

use serde_json::Value;

use super::machine::PciDevice;
use super::nvidia_config::GPU_RESOURCE;
use super::{Fault, Offer, Unknown};
use crate::k8s::labels::validate_resource;
use crate::model::plan::NodePlan;
use crate::util::json::items;

/// The `deviceSplitCount` in HAMi's chart.
pub const DEFAULT_HAMI_SPLIT: u32 = 10;

const ADD_NICS: &str = "List the node's adapters in `nics`, or use a stand-in.";

/// What a plugin makes of its configuration.
#[derive(Default)]
pub struct Pools {
    pub offers: Vec<Offer>,
    pub unknown: Vec<Unknown>,
    /// The resources that are offered only on the assumption that the node has a fitting adapter.
    pub assumed: Vec<String>,
}

/// Follows Mellanox/k8s-rdma-shared-dev-plugin: a pool has `rdmaHcaMax` devices if any adapter fits.
pub fn rdma_pools(file: &Value, node: &NodePlan) -> Result<Pools, String> {
    let mut pools = Pools::default();
    for (entry, resource) in read_pools(file, "configList", "rdma", "_")? {
        let has_selectors = entry["selectors"]
            .as_object()
            .is_some_and(|own| !own.is_empty());
        if has_selectors == items(&entry["devices"]).next().is_some() {
            return Err(format!("{resource} needs either `selectors` or `devices`"));
        }
        let Some(count) = entry.get("rdmaHcaMax").map_or(Some(0), as_count) else {
            return Err(format!("the rdmaHcaMax of {resource} is not a count"));
        };

        let selectors = &entry["selectors"];
        let mut nics = node.nics.iter();
        if !node.nics.is_empty() && !nics.any(|nic| has_ids(nic, selectors, "deviceIDs")) {
            continue;
        }
        if node.nics.is_empty() || !has_selectors || needs_more_than_ids(selectors) {
            pools.assumed.push(resource.clone());
        }
        pools.offers.push(Offer::new(&resource, count));
    }
    Ok(pools)
}

/// Follows k8snetworkplumbingwg/sriov-network-device-plugin: each adapter goes to the first pool
/// that selects it.
pub fn sriov_pools(file: &Value, prefix: &str, node: &NodePlan) -> Result<Pools, String> {
    let mut pools = Pools::default();
    let mut free: Vec<&PciDevice> = node.nics.iter().collect();
    for (entry, resource) in read_pools(file, "resourceList", prefix, "_-")? {
        let selectors = match &entry["selectors"] {
            Value::Array(list) => list.as_slice(),
            one => std::slice::from_ref(one),
        };
        let selects = |nic: &PciDevice| selectors.iter().any(|own| has_ids(nic, own, "devices"));
        let count: u32 = free
            .extract_if(.., |nic| selects(nic))
            .map(|nic| nic.count)
            .sum();

        let cause = if node.nics.is_empty() {
            "the node lists no adapters"
        } else if count > 0 && selectors.iter().any(needs_more_than_ids) {
            "it selects adapters by more than their PCI IDs"
        } else {
            pools.offers.push(Offer::new(&resource, count));
            continue;
        };
        match node.other_capacity.get(&resource) {
            Some(dumped) => pools.offers.push(Offer::new(&resource, dumped.count())),
            None => {
                let fault =
                    Fault::new(format!("the plugin counts adapters, and {cause}"), ADD_NICS);
                pools.unknown.push(Unknown::new([resource], fault));
            }
        }
    }
    Ok(pools)
}

/// Follows Project-HAMi/HAMi. `node_file` may override the split, and leave GPUs out, for a node.
pub fn hami_offer(file: &Value, node_file: &Value, node: &NodePlan) -> Offer {
    let settings = &file["nvidia"];
    let mut entries = items(&node_file["nodeconfig"]);
    let own = entries.find(|entry| entry["name"] == node.name.as_str());
    let own = own.unwrap_or(&Value::Null);

    let split = [&own["devicesplitcount"], &settings["deviceSplitCount"]]
        .into_iter()
        .find_map(|value| as_count(value).filter(|split| *split > 0));
    let is_filtered = |index: &u32| items(&own["filterdevices"]["index"]).any(|own| own == index);
    let gpus = (0..node.gpus).filter(|index| !is_filtered(index)).count() as u32;
    let resource = settings["resourceCountName"].as_str();
    Offer::new(
        resource
            .filter(|name| validate_resource(name).is_ok())
            .unwrap_or(GPU_RESOURCE),
        gpus.saturating_mul(split.unwrap_or(DEFAULT_HAMI_SPLIT)),
    )
}

/// Returns the entries of `list`, each with its resource. A name may hold letters, digits and
/// `punctuation`.
fn read_pools<'a>(
    file: &'a Value,
    list: &str,
    default_prefix: &str,
    punctuation: &str,
) -> Result<Vec<(&'a Value, String)>, String> {
    let mut pools: Vec<(&Value, String)> = Vec::new();
    for entry in items(&file[list]) {
        let name = entry["resourceName"].as_str().unwrap_or_default();
        let prefix = entry["resourcePrefix"]
            .as_str()
            .filter(|own| !own.is_empty());
        let resource = format!("{}/{name}", prefix.unwrap_or(default_prefix));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
        if !name.chars().all(is_allowed) || validate_resource(&resource).is_err() {
            return Err(format!(
                "`{resource}` is not a valid name; a resourceName has letters, digits and {punctuation}"
            ));
        }
        if pools.iter().any(|(_, earlier)| *earlier == resource) {
            return Err(format!("it lists {resource} twice"));
        }
        pools.push((entry, resource));
    }
    if pools.is_empty() {
        return Err(format!("its {list} is empty"));
    }
    Ok(pools)
}

/// Whether an adapter passes the selectors on vendors and devices. `devices_key` names the latter.
fn has_ids(nic: &PciDevice, selectors: &Value, devices_key: &str) -> bool {
    let allows = |key: &str, id: Option<&str>| {
        let mut wanted = items(&selectors[key]).peekable();
        wanted.peek().is_none() || wanted.any(|own| own.as_str() == id)
    };
    allows("vendors", Some(&nic.vendor)) && allows(devices_key, nic.device.as_deref())
}

fn needs_more_than_ids(selectors: &Value) -> bool {
    let mut entries = selectors.as_object().into_iter().flatten();
    entries.any(|(key, value)| {
        !matches!(key.as_str(), "vendors" | "devices" | "deviceIDs")
            && items(value).next().is_some()
    })
}

fn as_count(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
