//! Reads a kind config as a cluster: the nodes, labels and taints that kind would make of it.

use super::cluster::{is_control_plane, make_control_plane, member, plain, taints, text_map};
use super::format::KnownKeys;
use super::reader::Reader;
use crate::k8s::labels::{validate_node_name, validate_value};
use crate::model::plan::{ApiServerPlan, ClusterPlan, LabelEdit, NodePlan};
use crate::util::yaml::{self, Source, YamlNode};

/// nvkind hands a node its GPUs by mounting something here.
const GPU_MOUNTS: &str = "/var/run/nvidia-container-devices/";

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

pub fn read(reader: &mut Reader, config: &YamlNode) -> Option<ClusterPlan> {
    reader.refuse_duplicate_keys(config);
    reader.map(config, &CONFIG)?;
    let [feature_gates, runtime_config] = ["featureGates", "runtimeConfig"].map(|key| {
        let entries = reader.entries(config.get(key)).iter();
        entries
            .filter_map(|(name, value)| {
                Some((
                    reader.text(name)?.into(),
                    reader.text(value)?.to_lowercase(),
                ))
            })
            .collect()
    });
    let mut plan = ClusterPlan {
        api_server: ApiServerPlan {
            feature_gates,
            runtime_config,
            ..ApiServerPlan::default()
        },
        ..ClusterPlan::default()
    };
    let shared = patches(reader, config);
    let alone = [YamlNode {
        value: yaml::Value::Map(vec![]),
        span: config.span.clone(),
    }];
    let entries = config
        .get("nodes")
        .map(YamlNode::items)
        .filter(|nodes| !nodes.is_empty())
        .unwrap_or(&alone);
    let mut counts = [0, 0];
    for entry in entries {
        let Some(entry) = reader.map(entry, &NODE) else {
            continue;
        };
        let is_control_plane = entry
            .get("role")
            .is_none_or(|role| is_control_plane(reader, role));
        let count = &mut counts[usize::from(is_control_plane)];
        *count += 1;
        let (role, number) = (
            if is_control_plane {
                "control-plane"
            } else {
                "worker"
            },
            if *count == 1 {
                String::new()
            } else {
                count.to_string()
            },
        );
        let mut node = NodePlan {
            name: format!(
                "{}-{role}{number}",
                config.get_text("name").unwrap_or("kind")
            ),
            ..plain(role)
        };
        node.labels = text_map(reader, entry.get("labels"), validate_value);
        let mounts = entry
            .get("extraMounts")
            .map_or(&[][..], YamlNode::items)
            .iter()
            .filter_map(|mount| mount.get_text("containerPath"));
        node.gpus = mounts
            .filter(|path| path.starts_with(GPU_MOUNTS))
            .count()
            .try_into()
            .unwrap_or(0);

        // kubeadm initialises the first control plane, and joins every other node.
        let registration = if is_control_plane && *count == 1 {
            "InitConfiguration"
        } else {
            "JoinConfiguration"
        };
        let mut has_own_taints = false;
        for (mention, patch) in shared.iter().chain(&patches(reader, entry)) {
            match patch.get_text("kind").unwrap_or_default() {
                "ClusterConfiguration" => {
                    control_plane_patch(reader, mention, patch, &mut plan.api_server)
                }
                "KubeletConfiguration" => kubelet_patch(reader, patch, &mut node),
                kind if kind == registration => {
                    has_own_taints |= registration_patch(reader, patch, &mut node)
                }
                _ => {}
            }
        }
        if is_control_plane {
            make_control_plane(&mut node, !has_own_taints && entries.len() > 1);
        }
        let name = node.name.clone();
        let is_new = plan
            .nodes
            .iter()
            .all(|other| other.name != name)
            .then_some(())
            .ok_or(format!("there is already a node called {name}"));
        reader.accept(entry, validate_node_name(&name).and(is_new));
        plan.nodes.push(member(
            &NodePlan {
                group: name.clone(),
                ..node
            },
            name,
        ));
    }
    Some(plan)
}

/// Each kubeadm patch, after the text that it was read from.
fn patches(reader: &mut Reader, holder: &YamlNode) -> Vec<(YamlNode, YamlNode)> {
    let each = reader.each(holder.get("kubeadmConfigPatches"), |reader, mention| {
        let source = Source::new(
            format!("the patch at {}", mention.span.location()),
            "",
            reader.text(mention)?,
        );
        let documents = yaml::documents(&source)
            .map_err(|problem| reader.report(problem))
            .ok()?;
        Some(
            documents
                .into_iter()
                .map(|patch| (mention.clone(), patch))
                .collect::<Vec<_>>(),
        )
    });
    each.concat()
}

/// Flags as a map, or as the list of `{name, value}` that newer kubeadm takes.
fn flags(arguments: Option<&YamlNode>) -> Vec<(&str, &YamlNode)> {
    let as_map = arguments
        .into_iter()
        .flat_map(YamlNode::entries)
        .filter_map(|(name, value)| Some((name.text()?, value)));
    let listed = arguments
        .filter(|arguments| !arguments.is_map())
        .into_iter()
        .flat_map(YamlNode::items);
    as_map
        .chain(listed.filter_map(|flag| Some((flag.get_text("name")?, flag.get("value")?))))
        .collect()
}

fn list(value: &YamlNode) -> impl Iterator<Item = &str> {
    value
        .text()
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// Returns whether it sets the node's taints.
fn registration_patch(reader: &mut Reader, patch: &YamlNode, node: &mut NodePlan) -> bool {
    let Some(registration) = patch.get("nodeRegistration") else {
        return false;
    };
    node.name = reader
        .optional_text(registration, "name")
        .unwrap_or(node.name.clone());
    if let Some(own) = registration.get("taints") {
        node.taints = taints(reader, Some(own));
    }
    for (flag, value) in flags(registration.get("kubeletExtraArgs")) {
        match flag {
            // This is the flag through which kind itself sets `labels`, so the patch replaces them.
            "node-labels" => {
                let edits = list(value)
                    .filter_map(|label| reader.accept(value, label.parse::<LabelEdit>()));
                node.labels = edits
                    .filter_map(|edit| Some((edit.key, edit.value?)))
                    .collect();
            }
            "register-with-taints" => {
                node.taints = list(value)
                    .filter_map(|taint| reader.accept(value, taint.parse()))
                    .collect()
            }
            "max-pods" => node.pods = reader.number(value, 0..=100_000).unwrap_or(node.pods),
            _ => {}
        }
    }
    registration.get("taints").is_some()
}

fn kubelet_patch(reader: &mut Reader, patch: &YamlNode, node: &mut NodePlan) {
    node.pods = patch
        .get("maxPods")
        .and_then(|pods| reader.number(pods, 0..=100_000))
        .unwrap_or(node.pods);
    if let Some(own) = patch.get("registerWithTaints") {
        node.taints = taints(reader, Some(own));
    }
}

/// Refuses what would change admission or scheduling in ways that Landfall does not reproduce.
fn control_plane_patch(
    reader: &mut Reader,
    mention: &YamlNode,
    patch: &YamlNode,
    plan: &mut ApiServerPlan,
) {
    let components = ["apiServer", "scheduler", "controllerManager"]
        .iter()
        .filter_map(|component| patch.get(component));
    for (flag, value) in components.flat_map(|component| flags(component.get("extraArgs"))) {
        if flag == "enable-admission-plugins"
            && list(value)
                .all(|plugin| ["NodeRestriction", "ExtendedResourceToleration"].contains(&plugin))
        {
            plan.extended_resource_toleration =
                list(value).any(|plugin| plugin == "ExtendedResourceToleration");
        } else if flag.contains("admission")
            || ["config", "controllers", "feature-gates", "runtime-config"].contains(&flag)
        {
            reader.reject(
                mention,
                format!("the flag `{flag}` in a kind config is not supported"),
            );
        }
    }
}
