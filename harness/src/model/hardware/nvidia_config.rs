//! The configuration that NVIDIA's device plugin, GFD and the MPS daemon share, as in
//! `api/config/v1` of NVIDIA/k8s-device-plugin.
//!
//! The real reader skips every key that it does not know, and so does this one.

use serde_json::Value;
use strum::{Display, EnumString};

use crate::k8s::labels::validate_node_name;
use crate::util::json::items;
use crate::util::text::{joined, nearest};

pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
const RESOURCE_PREFIX: &str = "nvidia.com/";
const MAX_RESOURCE_LENGTH: usize = 63;

/// The keys of each map in the file. The entries of a list have the list's path.
const KEYS: [(&str, &str); 10] = [
    ("", "version flags sharing imex"),
    (
        "flags",
        "migStrategy failOnInitError mpsRoot nvidiaDriverRoot nvidiaDevRoot gdrcopyEnabled \
         gdsEnabled mofedEnabled useNodeFeatureAPI deviceDiscoveryStrategy plugin gfd",
    ),
    (
        "flags.plugin",
        "passDeviceSpecs deviceListStrategy deviceIDStrategy cdiAnnotationPrefix nvidiaCTKPath \
         containerDriverRoot sharedDevicesAllocationPolicy",
    ),
    (
        "flags.gfd",
        "oneshot noTimestamp sleepInterval outputFile machineTypeFile",
    ),
    ("imex", "channelIDs required"),
    ("sharing", "timeSlicing mps"),
    ("sharing.timeSlicing", SHARING_KEYS),
    ("sharing.mps", SHARING_KEYS),
    ("sharing.timeSlicing.resources", "name replicas"),
    ("sharing.mps.resources", "name replicas"),
];
const SHARING_KEYS: &str = "renameByDefault failRequestsGreaterThanOne resources";

/// The settings that must be booleans.
const SWITCHES: [&str; 9] = [
    "flags.failOnInitError",
    "flags.gdrcopyEnabled",
    "flags.gdsEnabled",
    "flags.mofedEnabled",
    "flags.useNodeFeatureAPI",
    "flags.plugin.passDeviceSpecs",
    "flags.gfd.oneshot",
    "flags.gfd.noTimestamp",
    "imex.required",
];

/// The flags that must be booleans, and the ways in which Go spells those.
const BOOLEAN_FLAGS: [&str; 5] = [
    "fail-on-init-error",
    "pass-device-specs",
    "gds-enabled",
    "gdrcopy-enabled",
    "mofed-enabled",
];
const GO_BOOLEANS: &str = "1 t T true TRUE True 0 f F false FALSE False";

/// The plugin's options that allow only some values: the path in the file, the flag, and the values.
const CHOICES: [(&str, &str, &str); 4] = [
    (
        "flags.plugin.deviceListStrategy",
        "device-list-strategy",
        "envvar volume-mounts cdi-annotations cdi-cri",
    ),
    (
        "flags.plugin.deviceIDStrategy",
        "device-id-strategy",
        "uuid index",
    ),
    (
        "flags.plugin.sharedDevicesAllocationPolicy",
        "shared-devices-allocation-policy",
        "distributed packed",
    ),
    (
        "flags.deviceDiscoveryStrategy",
        "device-discovery-strategy",
        "auto nvml tegra",
    ),
];

/// Looks an option up on the command line and in the environment, by the name of its flag.
pub type Options<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum MigStrategy {
    #[default]
    None,
    Single,
    Mixed,
}

/// What decides a node's resources and labels.
#[derive(Debug, Clone, Default)]
pub struct NvidiaConfig {
    pub mig_strategy: MigStrategy,
    pub sharing: Option<Sharing>,
    pub has_mps_root: bool,
}

/// `sharing.timeSlicing` or `sharing.mps`.
#[derive(Debug, Clone)]
pub struct Sharing {
    pub is_mps: bool,
    pub renames: bool,
    pub allows_only_one: bool,
    /// Each shared resource, with its number of replicas.
    pub resources: Vec<(String, u32)>,
}

impl Sharing {
    /// The name that GFD's labels use.
    pub fn strategy(&self) -> &'static str {
        if self.is_mps { "mps" } else { "time-slicing" }
    }

    /// The replicas of two entries for one resource have the same IDs, so the larger count wins.
    pub fn replicas_of(&self, resource: &str) -> Option<u32> {
        let entries = self.resources.iter().filter(|(name, _)| name == resource);
        entries.map(|(_, replicas)| *replicas).max()
    }
}

impl NvidiaConfig {
    /// Reads a `file`, which is null if there is none. The error says why the program would exit.
    pub fn read(file: &Value, options: Options) -> Result<Self, String> {
        for (path, _) in KEYS.iter().filter(|(path, _)| !path.ends_with("resources")) {
            let section = get(file, path);
            if !section.is_object() && !section.is_null() {
                let name = if path.is_empty() { "the file" } else { path };
                return Err(format!("{name} must be a map"));
            }
        }
        let version = get(file, "version");
        if !version.is_null() && version != "" && version != "v1" {
            return Err(format!("its version is {version}, and not v1"));
        }
        let top_level = get(file, "resources");
        if !top_level.is_object() && !top_level.is_null() {
            return Err(
                "`resources` at the top level must be a map; indent it under sharing.timeSlicing"
                    .into(),
            );
        }
        for flag in BOOLEAN_FLAGS {
            if options(flag).is_some_and(|value| !GO_BOOLEANS.split(' ').any(|own| own == value)) {
                return Err(format!("the option {flag} must be true or false"));
            }
        }
        for path in SWITCHES {
            read_switch(get(file, path), path)?;
        }

        let strategy = options("mig-strategy").or_else(|| text(get(file, "flags.migStrategy")));
        let mig_strategy = match strategy {
            Some(name) => name.parse().map_err(|_| {
                format!("the MIG strategy is `{name}`, and not none, single or mixed")
            })?,
            None => MigStrategy::None,
        };
        let time_slicing = read_sharing(file, "timeSlicing")?;
        Ok(Self {
            mig_strategy,
            sharing: read_sharing(file, "mps")?.or(time_slicing),
            has_mps_root: options("mps-root").is_some()
                || text(get(file, "flags.mpsRoot")).is_some_and(|root| !root.is_empty()),
        })
    }

    pub fn mps(&self) -> Option<&Sharing> {
        self.sharing.as_ref().filter(|sharing| sharing.is_mps)
    }
}

/// Checks the options that only the plugin reads.
pub fn validate_plugin_options(file: &Value, options: Options) -> Result<(), String> {
    let channels = get(file, "imex.channelIDs");
    if items(channels).count() > 1 || items(channels).any(|id| id != 0) {
        return Err(format!("imex.channelIDs is {channels}, and not [] or [0]"));
    }
    for (path, flag, allowed) in CHOICES {
        let values: Vec<String> = match (options(flag), get(file, path)) {
            (Some(list), _) => list.split(',').map(|item| item.trim().into()).collect(),
            (None, Value::Array(list)) => list.iter().filter_map(text).collect(),
            (None, one) => text(one).into_iter().collect(),
        };
        let is_allowed = |value: &&String| allowed.split(' ').any(|own| own == *value);
        if let Some(value) = values.iter().find(|value| !is_allowed(value)) {
            let allowed = allowed.replace(' ', ", ");
            return Err(format!("{path} is `{value}`, and not one of {allowed}"));
        }
    }
    Ok(())
}

/// Describes each part of `file` that has no effect.
pub fn find_ignored(file: &Value, options: Options) -> Vec<String> {
    let mut ignored = Vec::new();
    for (path, known) in KEYS {
        let section = get(file, path);
        let maps = items(section).chain([section]).filter_map(Value::as_object);
        // Go matches the fields of a struct in any case, but these maps have readers of their own.
        let is_exact = path.starts_with("sharing.");
        for (key, value) in maps.flatten() {
            let is_same = |own: &str| own == key || (!is_exact && own.eq_ignore_ascii_case(key));
            let is_default = key == "devices" && value == "all";
            if !known.split_whitespace().any(is_same) && !is_default {
                ignored.push(describe_ignored_key(path, key, known));
            }
        }
    }

    if !get(file, "sharing.mps").is_null() && !get(file, "sharing.timeSlicing").is_null() {
        ignored.push("sharing.timeSlicing is ignored beside sharing.mps".into());
    }
    if let Some(own) = text(get(file, "flags.migStrategy"))
        && let Some(winner) = options("mig-strategy").filter(|winner| *winner != own)
    {
        ignored.push(format!(
            "flags.migStrategy is ignored, because the container is given MIG_STRATEGY={winner}"
        ));
    }
    let sharing = NvidiaConfig::read(file, options)
        .ok()
        .and_then(|config| config.sharing);
    for (name, _) in sharing.iter().flat_map(|sharing| &sharing.resources) {
        if name != GPU_RESOURCE && !name.starts_with("nvidia.com/mig-") {
            ignored.push(format!(
                "the entry for {name} is ignored, because no GPU has that resource"
            ));
        }
    }
    ignored.dedup();
    ignored
}

fn describe_ignored_key(path: &str, key: &str, known: &str) -> String {
    let homes: Vec<&str> = KEYS
        .iter()
        .filter(|(_, keys)| keys.split_whitespace().any(|own| own == key))
        .map(|(home, _)| {
            if home.is_empty() {
                "the top level"
            } else {
                home
            }
        })
        .collect();
    let hint = match (path.ends_with("resources"), key) {
        (true, "rename") => "; only renameByDefault renames".into(),
        (true, "devices") => "; all devices are shared".into(),
        _ if !homes.is_empty() => format!("; it belongs in {}", joined(homes, " or ")),
        _ => nearest(key, known.split_whitespace())
            .map(|similar| format!("; the nearest key is {similar}"))
            .unwrap_or_default(),
    };
    let name = format!("{path}.{key}");
    format!("{} is ignored{hint}", name.trim_start_matches('.'))
}

fn read_sharing(file: &Value, name: &str) -> Result<Option<Sharing>, String> {
    let path = format!("sharing.{name}");
    let is_mps = name == "mps";
    let Some(section) = find_key(get(file, "sharing"), name) else {
        return Ok(None);
    };
    // Go reads a null `timeSlicing` as an empty one, and a null `mps` as none.
    if section.is_null() && is_mps {
        return Ok(None);
    }

    let mut resources = Vec::new();
    for entry in items(&section["resources"]) {
        let Some(name) = entry["name"].as_str() else {
            return Err(format!("an entry of {path}.resources has no name"));
        };
        let resource = read_resource_name(name)?;
        validate_ignored_fields(entry).map_err(|error| format!("in {path}, {error}"))?;
        let Some(replicas) = entry["replicas"].as_u64().filter(|replicas| *replicas >= 2) else {
            let given = &entry["replicas"];
            return Err(format!(
                "in {path}, the replicas of {resource} must be a number of at least 2, and are {given}"
            ));
        };
        resources.push((resource, u32::try_from(replicas).unwrap_or(u32::MAX)));
    }
    if resources.is_empty() {
        return Err(format!("{path} lists no resources"));
    }

    let switch = |key: &str| read_switch(&section[key], &format!("{path}.{key}"));
    Ok(Some(Sharing {
        is_mps,
        renames: switch("renameByDefault")?.unwrap_or(false),
        allows_only_one: switch("failRequestsGreaterThanOne")?.unwrap_or(is_mps),
        resources,
    }))
}

/// The plugin parses `rename` and `devices` before it drops them.
fn validate_ignored_fields(entry: &Value) -> Result<(), String> {
    if let Some(name) = text(&entry["rename"]) {
        read_resource_name(&name)?;
    }
    let is_device = |item: &Value| {
        let text = text(item).unwrap_or_default();
        text.starts_with("GPU-")
            || text.starts_with("MIG-")
            || text.split(':').all(|part| part.parse::<u32>().is_ok())
    };
    let is_valid = match &entry["devices"] {
        Value::Null => true,
        Value::Array(list) => list.iter().all(is_device),
        other => other == "all" || other.as_u64().is_some_and(|count| count > 0),
    };
    is_valid
        .then_some(())
        .ok_or("`devices` must be `all`, a count, or a list of indices or UUIDs".into())
}

fn read_resource_name(name: &str) -> Result<String, String> {
    let short = name.strip_prefix(RESOURCE_PREFIX).unwrap_or(name);
    let resource = format!("{RESOURCE_PREFIX}{short}");
    if validate_node_name(short).is_err() || resource.len() > MAX_RESOURCE_LENGTH {
        return Err(format!(
            "`{name}` is not the name of a resource of nvidia.com"
        ));
    }
    Ok(resource)
}

fn read_switch(value: &Value, path: &str) -> Result<Option<bool>, String> {
    match value {
        Value::Null => Ok(None),
        Value::Bool(is_on) => Ok(Some(*is_on)),
        other => Err(format!("{path} must be true or false, and is {other}")),
    }
}

/// Follows a dotted path, matching keys in any case as Go does.
fn get<'a>(file: &'a Value, path: &str) -> &'a Value {
    let mut keys = path.split('.').filter(|key| !key.is_empty());
    keys.try_fold(file, find_key).unwrap_or(&Value::Null)
}

fn find_key<'a>(map: &'a Value, key: &str) -> Option<&'a Value> {
    let mut entries = map.as_object()?.iter();
    entries.find_map(|(own, value)| own.eq_ignore_ascii_case(key).then_some(value))
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
