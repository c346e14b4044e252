//! How the MIG manager cuts a node's GPUs, as in NVIDIA/mig-parted.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::gpus::{Gpu, MigProfile};
use super::parse_settings;
use crate::util::json::items;
use crate::util::text::{abbreviated_list, counted, joined};

/// The label with which a user chooses a node's layout.
pub const CONFIG_LABEL: &str = "nvidia.com/mig.config";
/// The label in which the MIG manager reports `success` or `failed`.
pub const STATE_LABEL: &str = "nvidia.com/mig.config.state";
pub const ALL_DISABLED: &str = "all-disabled";

/// How many MIG devices of each profile one GPU has.
pub type MigDevices = BTreeMap<String, u32>;

/// The MIG devices of each GPU that has MIG on, by the GPU's index.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MigLayout(pub BTreeMap<u32, MigDevices>);

impl MigLayout {
    /// Gives each of `gpus` GPUs the same devices.
    pub fn uniform(gpus: u32, devices: &MigDevices) -> Self {
        Self((0..gpus).map(|index| (index, devices.clone())).collect())
    }

    /// Counts the GPUs that have MIG on.
    pub fn enabled_gpus(&self) -> u32 {
        self.0.len() as u32
    }

    /// Counts the devices of each profile on the whole node.
    pub fn totals(&self) -> MigDevices {
        let mut totals = MigDevices::new();
        for (profile, count) in self.0.values().flatten() {
            *totals.entry(profile.clone()).or_default() += count;
        }
        totals
    }

    /// Says why the strategy `single` can't offer these devices, on a node with `gpus` GPUs.
    pub fn why_not_uniform(&self, gpus: u32) -> Option<String> {
        let totals = self.totals();
        if self.0.values().any(BTreeMap::is_empty) {
            Some("a GPU has MIG on and no MIG device".into())
        } else if totals.len() > 1 {
            let profiles = joined(totals.keys(), ", ");
            Some(format!("the node has several profiles ({profiles})"))
        } else if (1..gpus).contains(&self.enabled_gpus()) {
            Some("only some of the node's GPUs have MIG on".into())
        } else {
            None
        }
    }

    /// Describes the layout, as in `8 GPUs into 56 of 1g.10gb`.
    pub fn describe(&self) -> String {
        let gpus = counted(self.0.len(), "GPU");
        let totals = self.totals().into_iter();
        let devices = joined(totals.map(|(name, n)| format!("{n} of {name}")), ", ");
        match devices.as_str() {
            "" => format!("{gpus} into no device"),
            _ => format!("{gpus} into {devices}"),
        }
    }
}

/// Returns the layout called `name` among those that the manager generates from the hardware.
/// `gpu` is `None` for one without MIG.
pub fn generated_layout(name: &str, gpu: Option<&Gpu>, gpus: u32) -> Result<MigLayout, String> {
    let Some((gpu, mig)) = gpu.and_then(|gpu| Some((gpu, gpu.mig.as_ref()?))) else {
        // The manager leaves such a GPU alone, whatever the layout is.
        return Ok(MigLayout::default());
    };
    let devices = match name.strip_prefix("all-") {
        Some("disabled") => return Ok(MigLayout::default()),
        Some("enabled") => Some(MigDevices::new()),
        Some("balanced") => Some(mig.balanced.clone()),
        Some(label) => gpu
            .mig_profile(label)
            .map(|profile| [(profile.name.clone(), profile.count)].into()),
        None => None,
    };
    let Some(devices) = devices else {
        let names = mig
            .profiles
            .iter()
            .map(|own| format!("all-{}", own.label()));
        return Err(format!(
            "there is no such layout for {}, which has {} and all-balanced",
            gpu.product,
            joined(names, ", ")
        ));
    };
    Ok(MigLayout::uniform(gpus, &devices))
}

/// A configuration file of mig-parted, which refuses any field that it does not know.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ConfigFile {
    version: String,
    #[serde(default)]
    mig_configs: BTreeMap<String, Vec<ConfigEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ConfigEntry {
    #[serde(default)]
    device_filter: Value,
    devices: Value,
    mig_enabled: bool,
    mig_devices: Option<MigDevices>,
}

impl ConfigEntry {
    fn validate(&self) -> Result<(), &'static str> {
        let is_indices = |list: &Vec<Value>| list.iter().all(Value::is_i64);
        if self.devices != "all" && !self.devices.as_array().is_some_and(is_indices) {
            return Err("`devices` must be `all` or a list of indices");
        }
        if self.filters().any(|filter| !filter.is_string()) {
            return Err("`device-filter` must be quoted, or YAML reads it as a number");
        }
        match (&self.mig_devices, self.mig_enabled) {
            (None, true) => Err("`mig-enabled: true` needs `mig-devices`"),
            (Some(devices), false) if !devices.is_empty() => {
                Err("`mig-devices` needs `mig-enabled: true`")
            }
            _ => Ok(()),
        }
    }

    fn filters(&self) -> impl Iterator<Item = &Value> {
        let filters = match &self.device_filter {
            Value::Array(list) => list.as_slice(),
            one => std::slice::from_ref(one),
        };
        filters.iter().filter(|own| !own.is_null() && **own != "")
    }

    /// A filter is the PCI device and vendor as one number, such as `0x233010DE`.
    fn selects(&self, pci_device: &str, index: u32) -> bool {
        let id = format!("0x{pci_device}10de");
        let is_own = |filter: &Value| {
            let text = filter.as_str().unwrap_or_default();
            text.split(':')
                .next()
                .is_some_and(|own| own.eq_ignore_ascii_case(&id))
        };
        let is_listed = |list: &Vec<Value>| list.iter().any(|item| *item == index);
        (self.filters().next().is_none() || self.filters().any(is_own))
            && self.devices.as_array().is_none_or(is_listed)
    }
}

/// The GPUs that a custom layout is applied to.
pub struct MigTarget<'a> {
    /// `None` stands for a GPU without MIG.
    pub gpu: Option<&'a Gpu>,
    pub gpus: u32,
    pub pci_device: &'a str,
    /// A GPU that the new layout does not mention stays as it is here.
    pub current: &'a MigLayout,
}

/// Returns the layout called `name` in a user's configuration `file`.
pub fn custom_layout(file: &Value, name: &str, target: &MigTarget) -> Result<MigLayout, String> {
    let file: ConfigFile = parse_settings(file)?;
    if file.version != "v1" {
        return Err("its `version` must be v1".into());
    }
    for (name, entries) in &file.mig_configs {
        let mut outcomes = entries.iter().map(ConfigEntry::validate);
        if let Some(mistake) = outcomes.find_map(Result::err) {
            return Err(format!("in {name}, {mistake}"));
        }
    }
    let Some(entries) = file.mig_configs.get(name) else {
        let names = abbreviated_list(file.mig_configs.keys());
        return Err(format!("it has no such layout, only {names}"));
    };

    let gpu = target.gpu.filter(|gpu| gpu.mig.is_some());
    let mut layout = target.current.clone();
    for entry in entries {
        for index in (0..target.gpus).filter(|index| entry.selects(target.pci_device, *index)) {
            match (
                gpu,
                entry.mig_devices.as_ref().filter(|_| entry.mig_enabled),
            ) {
                (_, None) => drop(layout.0.remove(&index)),
                (Some(gpu), Some(devices)) => {
                    let mut devices = devices.clone();
                    devices.retain(|_, count| *count > 0);
                    place(gpu, &devices)?;
                    layout.0.insert(index, devices);
                }
                (None, Some(_)) if entry.devices == "all" => {}
                (None, Some(_)) => return Err("the node's GPUs have no MIG".into()),
            }
        }
    }
    Ok(layout)
}

/// Whether a layout in `file` splits a MIG device further, with a profile such as `1c.3g.40gb`.
pub fn uses_compute_instances(file: &Value, name: &str) -> bool {
    let entries = items(&file["mig-configs"][name]);
    let mut profiles = entries
        .filter_map(|entry| entry["mig-devices"].as_object())
        .flatten();
    profiles.any(|(profile, _)| {
        profile
            .split_once("c.")
            .is_some_and(|(count, _)| count.parse::<u32>().is_ok())
    })
}

/// Finds room on one GPU for each of `devices`. Returns each with its first memory slice, in the
/// order of those.
pub fn place<'a>(gpu: &'a Gpu, devices: &MigDevices) -> Result<Vec<(&'a MigProfile, u32)>, String> {
    let too_many = || {
        let wanted = devices.iter().map(|(name, n)| format!("{n} of {name}"));
        format!("{} do not fit on one {}", joined(wanted, ", "), gpu.product)
    };

    let mut wanted = Vec::new();
    for (name, count) in devices {
        let mut profiles = gpu.mig_profiles().iter();
        let Some(profile) = profiles.find(|profile| profile.name == *name) else {
            let names = joined(gpu.mig_profiles().iter().map(|own| &own.name), ", ");
            return Err(format!(
                "{} has no profile {name}, only {names}",
                gpu.product
            ));
        };
        if *count > profile.count {
            return Err(too_many());
        }
        wanted.extend(std::iter::repeat_n(profile, *count as usize));
    }
    wanted.sort_by_key(|profile| std::cmp::Reverse(profile.size));

    let capacity = gpu.mig_profiles().iter().map(MigProfile::compute_slices);
    let needed: u32 = wanted.iter().map(|profile| profile.compute_slices()).sum();
    let starts = find_starts(&wanted, 0).filter(|_| Some(needed) <= capacity.max());
    let mut placed: Vec<_> = wanted
        .into_iter()
        .zip(starts.ok_or_else(too_many)?)
        .collect();
    placed.sort_by_key(|(_, start)| *start);
    Ok(placed)
}

/// Tries every placement, as mig-parted tries every order. `taken` has a bit for each memory slice.
fn find_starts(wanted: &[&MigProfile], taken: u32) -> Option<Vec<u32>> {
    let Some((profile, rest)) = wanted.split_first() else {
        return Some(Vec::new());
    };
    profile.starts.iter().find_map(|start| {
        let slices = ((1 << profile.size) - 1) << start;
        if taken & slices != 0 {
            return None;
        }
        Some([vec![*start], find_starts(rest, taken | slices)?].concat())
    })
}
