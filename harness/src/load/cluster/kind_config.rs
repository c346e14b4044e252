//! Reads a kind config as a cluster, with the nodes, labels and taints that kind would create.
//!
//! Kubeadm patches are followed as far as they affect placement. A control-plane flag that would
//! change admission or scheduling in a way that Landfall does not reproduce is rejected.

use std::collections::BTreeMap;
use std::slice;

use super::{MAX_PODS, Role};
use crate::k8s::labels::{Labels, validate_node_name};
use crate::load::cluster;
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::model::plan::{ApiServerPlan, ClusterPlan, LabelEdit, MAX_NODES, NodeGroups, NodePlan};
use crate::util::yaml::{self, Source, Value, YamlNode};

/// nvkind gives a node a GPU by mounting something in this folder.
const GPU_MOUNT_FOLDER: &str = "/var/run/nvidia-container-devices/";

const EXTENDED_RESOURCE_TOLERATION: &str = "ExtendedResourceToleration";

/// The plugins that `enable-admission-plugins` may name.
const SUPPORTED_ADMISSION_PLUGINS: [&str; 2] = ["NodeRestriction", EXTENDED_RESOURCE_TOLERATION];

/// The control-plane flags that are rejected, besides those with `admission` in their name.
const UNSUPPORTED_FLAGS: [&str; 4] = ["config", "controllers", "feature-gates", "runtime-config"];

const CONFIG: KnownKeys = KnownKeys {
    name: "a kind config",
    keys: &[
        "apiVersion",
        "kind",
        "name",
        "nodes",
        "featureGates",
        "runtimeConfig",
        "kubeadmConfigPatches",
        "networking",
        "containerdConfigPatches",
        "containerdConfigPatchesJSON6902",
    ],
};

const NODE: KnownKeys = KnownKeys {
    name: "a node of a kind config",
    keys: &[
        "role",
        "labels",
        "kubeadmConfigPatches",
        "image",
        "extraMounts",
        "extraPortMappings",
    ],
};

/// One document in `kubeadmConfigPatches`.
struct Patch<'a> {
    /// The string in the kind config that the document was parsed from.
    origin: &'a YamlNode,
    document: YamlNode,
}

/// Builds a cluster from the entries of a config's `nodes`, one at a time.
struct ClusterBuilder<'a> {
    cluster_name: &'a str,
    /// The patches at the top of the config, which apply to every node.
    shared_patches: Vec<Patch<'a>>,
    is_single_node: bool,
    control_plane_count: usize,
    worker_count: usize,
    nodes: Vec<NodePlan>,
    api_server: ApiServerPlan,
}

/// Reads a document whose `apiVersion` is in `kind.x-k8s.io`.
pub fn read(reader: &mut Reader, config: &YamlNode) -> Option<ClusterPlan> {
    reader.reject_duplicate_keys(config);
    reader.map(config, &CONFIG)?;

    let api_server = ApiServerPlan {
        feature_gates: read_switches(reader, config.get("featureGates")),
        runtime_config: read_switches(reader, config.get("runtimeConfig")),
        ..ApiServerPlan::default()
    };

    // A config without nodes gets one control plane, which is what an empty entry stands for.
    let empty_entry = YamlNode {
        value: Value::Map(Vec::new()),
        span: config.span.clone(),
    };
    let entries = match config.get("nodes").map(YamlNode::items) {
        Some(entries) if !entries.is_empty() => entries,
        _ => slice::from_ref(&empty_entry),
    };

    if entries.len() > MAX_NODES as usize {
        reader.reject(config, cluster::too_many_nodes());
        return None;
    }

    let mut builder = ClusterBuilder {
        cluster_name: config.get_text("name").unwrap_or("kind"),
        shared_patches: read_patches(reader, config),
        is_single_node: entries.len() == 1,
        control_plane_count: 0,
        worker_count: 0,
        nodes: Vec::new(),
        api_server,
    };
    for entry in entries {
        if let Some(entry) = reader.map(entry, &NODE) {
            builder.add_node(reader, entry);
        }
    }
    Some(ClusterPlan {
        nodes: NodeGroups::from_nodes(builder.nodes),
        api_server: builder.api_server,
        ..ClusterPlan::default()
    })
}

impl ClusterBuilder<'_> {
    fn add_node(&mut self, reader: &mut Reader, entry: &YamlNode) {
        let role = match entry.get("role") {
            Some(field) => cluster::read_role(reader, field),
            None => Role::ControlPlane,
        };
        let number = self.next_number(role);
        let mut node = NodePlan {
            name: self.default_node_name(role, number),
            labels: cluster::read_labels(reader, entry.get("labels")),
            gpus: count_gpu_mounts(entry),
            ..cluster::default_node(role.name())
        };

        // kubeadm initialises the first control plane, and joins every other node.
        let registration_kind = if role == Role::ControlPlane && number == 1 {
            "InitConfiguration"
        } else {
            "JoinConfiguration"
        };
        let node_patches = read_patches(reader, entry);
        let mut has_explicit_taints = false;
        for patch in self.shared_patches.iter().chain(&node_patches) {
            let kind = patch.document.get_text("kind").unwrap_or_default();
            if kind == "ClusterConfiguration" {
                apply_cluster_patch(reader, patch, &mut self.api_server);
            } else if kind == "KubeletConfiguration" {
                apply_kubelet_patch(reader, &patch.document, &mut node);
            } else if kind == registration_kind
                && let Some(registration) = patch.document.get("nodeRegistration")
            {
                apply_registration(reader, registration, &mut node);
                has_explicit_taints |= registration.get("taints").is_some();
            }
        }

        if role == Role::ControlPlane {
            cluster::add_control_plane_label(&mut node);
            // kind removes the taint from a cluster's only node, so that pods can run there.
            if !has_explicit_taints && !self.is_single_node {
                cluster::add_control_plane_taint(&mut node);
            }
        }

        // A patch may have renamed the node. Each node is a group of its own, under its final name.
        let name = node.name.clone();
        reader.accept(entry, self.validate_new_name(&name));
        node.group = name.clone();
        self.nodes.push(node.named(name));
    }

    /// Counts another node of this role, and returns its number, starting from 1.
    fn next_number(&mut self, role: Role) -> usize {
        let count = match role {
            Role::ControlPlane => &mut self.control_plane_count,
            Role::Worker => &mut self.worker_count,
        };
        *count += 1;
        *count
    }

    /// Returns the name that kind gives a node: `kind-worker`, `kind-worker2` and so on.
    fn default_node_name(&self, role: Role, number: usize) -> String {
        let name = format!("{}-{}", self.cluster_name, role.name());
        if number == 1 {
            name
        } else {
            format!("{name}{number}")
        }
    }

    fn validate_new_name(&self, name: &str) -> Result<(), String> {
        validate_node_name(name)?;
        if self.nodes.iter().any(|node| node.name == name) {
            return Err(format!("there is already a node called {name}"));
        }
        Ok(())
    }
}

/// Reads `featureGates` or `runtimeConfig`, with the values in lower case.
fn read_switches(reader: &mut Reader, field: Option<&YamlNode>) -> BTreeMap<String, String> {
    let mut switches = BTreeMap::new();
    for (name, value) in reader.entries(field) {
        if let Some(name) = reader.text(name)
            && let Some(value) = reader.text(value)
        {
            switches.insert(name.to_owned(), value.to_lowercase());
        }
    }
    switches
}

fn count_gpu_mounts(entry: &YamlNode) -> u32 {
    let Some(mounts) = entry.get("extraMounts") else {
        return 0;
    };
    let count = mounts
        .items()
        .iter()
        .filter_map(|mount| mount.get_text("containerPath"))
        .filter(|path| path.starts_with(GPU_MOUNT_FOLDER))
        .count();
    u32::try_from(count).unwrap_or(0)
}

/// Parses the `kubeadmConfigPatches` of a config or of one node. Each is a string of YAML.
fn read_patches<'a>(reader: &mut Reader, fields: &'a YamlNode) -> Vec<Patch<'a>> {
    let mut patches = Vec::new();
    let Some(field) = fields.get("kubeadmConfigPatches") else {
        return patches;
    };

    for origin in field.items() {
        let Some(text) = reader.text(origin) else {
            continue;
        };
        let source_name = format!("the patch at {}", origin.span.location());
        match yaml::documents(&Source::new(source_name, "", text)) {
            Ok(documents) => {
                for document in documents {
                    patches.push(Patch { origin, document });
                }
            }
            Err(problem) => reader.report(problem),
        }
    }
    patches
}

/// Applies the `nodeRegistration` of an InitConfiguration or a JoinConfiguration.
fn apply_registration(reader: &mut Reader, registration: &YamlNode, node: &mut NodePlan) {
    if let Some(name) = reader.optional_text(registration, "name") {
        node.name = name;
    }
    if let Some(taints) = registration.get("taints") {
        node.taints = cluster::read_taints(reader, Some(taints));
    }

    for (flag, value) in list_flags(registration.get("kubeletExtraArgs")) {
        match flag {
            // kind itself sets a node's `labels` through this flag, so the patch replaces them.
            "node-labels" => node.labels = read_node_labels_flag(reader, value),
            "register-with-taints" => {
                node.taints = split_commas(value)
                    .filter_map(|taint| reader.accept(value, taint.parse()))
                    .collect();
            }
            "max-pods" => apply_max_pods(reader, value, node),
            _ => {}
        }
    }
}

fn read_node_labels_flag(reader: &mut Reader, flag_value: &YamlNode) -> Labels {
    let mut labels = Labels::new();
    for label in split_commas(flag_value) {
        if let Some(edit) = reader.accept(flag_value, label.parse::<LabelEdit>())
            && let Some(value) = edit.value
        {
            labels.insert(edit.key, value);
        }
    }
    labels
}

fn apply_kubelet_patch(reader: &mut Reader, configuration: &YamlNode, node: &mut NodePlan) {
    if let Some(max_pods) = configuration.get("maxPods") {
        apply_max_pods(reader, max_pods, node);
    }
    if let Some(taints) = configuration.get("registerWithTaints") {
        node.taints = cluster::read_taints(reader, Some(taints));
    }
}

fn apply_max_pods(reader: &mut Reader, field: &YamlNode, node: &mut NodePlan) {
    if let Some(pods) = reader.number(field, 0..=MAX_PODS) {
        node.pods = pods;
    }
}

/// Applies a ClusterConfiguration. It rejects the flags that would change admission or scheduling
/// in ways that Landfall does not reproduce.
fn apply_cluster_patch(reader: &mut Reader, patch: &Patch, api_server: &mut ApiServerPlan) {
    let flags = ["apiServer", "scheduler", "controllerManager"]
        .into_iter()
        .filter_map(|name| patch.document.get(name))
        .flat_map(|component| list_flags(component.get("extraArgs")));

    for (flag, value) in flags {
        let enables_supported_plugins = flag == "enable-admission-plugins"
            && split_commas(value).all(|plugin| SUPPORTED_ADMISSION_PLUGINS.contains(&plugin));
        if enables_supported_plugins {
            api_server.extended_resource_toleration =
                split_commas(value).any(|plugin| plugin == EXTENDED_RESOURCE_TOLERATION);
        } else if flag.contains("admission") || UNSUPPORTED_FLAGS.contains(&flag) {
            let message = format!("the flag `{flag}` in a kind config is not supported");
            reader.reject(patch.origin, message);
        }
    }
}

/// Returns the name and value of each flag in a component's extra arguments. They are either a
/// map, or the list of `{name, value}` that newer versions of kubeadm take.
fn list_flags(arguments: Option<&YamlNode>) -> Vec<(&str, &YamlNode)> {
    match arguments {
        None => Vec::new(),
        Some(map) if map.is_map() => map
            .entries()
            .iter()
            .filter_map(|(name, value)| Some((name.text()?, value)))
            .collect(),
        Some(list) => list
            .items()
            .iter()
            .filter_map(|flag| Some((flag.get_text("name")?, flag.get("value")?)))
            .collect(),
    }
}

/// Splits the value of a flag that takes a comma-separated list.
fn split_commas(value: &YamlNode) -> impl Iterator<Item = &str> {
    let text = value.text().unwrap_or_default();
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
