//! Reads a scenario's `cluster`: a map, or the path of a Cluster file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::API_VERSION;
use super::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, Type, names,
};
use super::reader::Reader;
use crate::k8s::labels::{self, CONTROL_PLANE, Labels};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;
use crate::model::plan::{ApiServerPlan, ClusterPlan, HostService, NodePlan, Vendor};
use crate::util::text::suggestion;
use crate::util::yaml::YamlNode;

pub const MAX_NODES: u32 = 5000;
pub const MAX_DEVICES: u32 = 1024;

/// The type of a scenario's `cluster`.
pub const CLUSTER_TYPE: Type = Type::Either(&[Type::Text, Type::Map(&CLUSTER)]);
pub const GROUPS_TYPE: Type = Type::List(&Type::Map(&GROUP));

const ROLES: [&str; 2] = ["worker", "control-plane"];
const POD_SECURITY_LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];

const CLUSTER: MapFormat = MapFormat {
    name: "a cluster",
    fields: CLUSTER_FILE.fields.split_at(CLUSTER_FIELD_COUNT).0,
};
/// A Cluster file has the fields of an inline cluster, followed by those of every file.
const CLUSTER_FIELD_COUNT: usize = 5;
pub const CLUSTER_FILE: MapFormat = MapFormat {
    name: "a cluster",
    fields: &[
        Field::optional("nodes", GROUPS_TYPE, "The groups of nodes."),
        Field::optional("kubernetes", Type::Text, "The minor version, such as 1.34."),
        Field::optional(
            "profile",
            Type::TextLike(|| names(super::PROFILES)),
            "A provider's labels, taints and admission settings, or the path of a profile.",
        ),
        Field::optional(
            "admission",
            Type::Map(&ADMISSION),
            "The API server's admission settings.",
        ),
        Field::optional(
            "from",
            Type::Text,
            "A dump whose Nodes are used instead of `nodes`.",
        ),
        API_VERSION_FIELD,
        KIND_FIELD,
        Field::optional("name", Type::Text, "A name for readers."),
        DESCRIPTION_FIELD,
    ],
};
const GROUP: MapFormat = MapFormat {
    name: "a group of nodes",
    fields: &[
        Field::required(
            "name",
            Type::Text,
            "One node has this name. Several are NAME-1 to NAME-N.",
        ),
        Field::optional(
            "count",
            Type::Count,
            "How many nodes the group has. The default is 1.",
        ),
        Field::optional(
            "role",
            Type::OneOf(|| ROLES.into()),
            "The default is worker.",
        ),
        Field::optional(
            "gpus",
            Type::Count,
            "The hardware. Something still has to discover and advertise it.",
        ),
        Field::optional(
            "vendor",
            Type::OneOfAnyCase(|| Vendor::ALL.map(Vendor::name).into()),
            "The GPUs' vendor. The default is nvidia.",
        ),
        Field::optional("product", Type::Text, "The GPU model."),
        Field::optional("labels", Type::AnyMap, "The nodes' labels."),
        Field::optional(
            "taints",
            Type::List(&Type::Either(&[Type::Text, Type::Map(&TAINT)])),
            "As kubectl spells them: key=value:NoSchedule.",
        ),
        Field::optional("annotations", Type::AnyMap, "The nodes' annotations."),
        Field::optional("os", Type::Text, "The default is linux."),
        Field::optional("arch", Type::Text, "The default is amd64."),
        Field::optional("cpu", Type::Text, "The default is 16."),
        Field::optional("memory", Type::Text, "The default is 64Gi."),
        Field::optional("pods", Type::Count, "The default is 110."),
        Field::optional(
            "advertises",
            Type::Any,
            "Resources that a service on the host advertises, with no pod.",
        ),
    ],
};
const ADMISSION: MapFormat = MapFormat {
    name: "`admission`",
    fields: &[
        Field::optional(
            "podSecurity",
            Type::OneOfAnyCase(|| POD_SECURITY_LEVELS.into()),
            "The Pod Security level of a namespace that names none.",
        ),
        Field::optional(
            "criticalPodQuota",
            Type::Flag,
            "Whether system-critical pods need a quota in their namespace.",
        ),
        Field::optional(
            "extendedResourceToleration",
            Type::Flag,
            "Whether that admission plugin is enabled.",
        ),
    ],
};
const TAINT: MapFormat = MapFormat {
    name: "a taint",
    fields: &[
        Field::required("key", Type::Text, "The taint's key."),
        Field::optional("value", Type::Text, "The taint's value."),
        Field::required(
            "effect",
            Type::Text,
            "NoSchedule, PreferNoSchedule or NoExecute.",
        ),
        Field::optional(
            "timeAdded",
            Type::Text,
            "Accepted, so that a taint can be pasted from a Node.",
        ),
    ],
};

pub fn read(reader: &mut Reader, node: &YamlNode, home: &Path) -> Option<ClusterPlan> {
    let Some(path) = node.text() else {
        return fields(reader, node, &CLUSTER, home);
    };
    let documents = reader.file(&home.join(path), Some(node))?;
    let is_cluster = |document: &&YamlNode| document.get_text("kind") == Some("Cluster");
    match documents.iter().filter(is_cluster).collect::<Vec<_>>()[..] {
        [cluster] if cluster.get_text("apiVersion") == Some(API_VERSION) => {
            reader.refuse_duplicate_keys(cluster);
            return fields(reader, cluster, &CLUSTER_FILE, &cluster.span.source.folder);
        }
        [cluster] if cluster.get_text("apiVersion").is_some_and(|version| version.starts_with("kind.x-k8s.io/")) => {
            return super::kind_config::read(reader, cluster);
        }
        [] if documents
            .iter()
            .any(|document| matches!(document.get_text("kind"), Some("Node" | "NodeList" | "List"))) =>
        {
            return Some(ClusterPlan { nodes: super::node_dump::read(reader, node, &documents)?, ..ClusterPlan::default() });
        }
        _ => reader.reject(
            node,
            format!("{path} must hold a kind config, a dump of Nodes, or one document with `apiVersion: {API_VERSION}` and `kind: Cluster`"),
        ),
    }
    None
}

fn fields(
    reader: &mut Reader,
    cluster: &YamlNode,
    shape: &MapFormat,
    home: &Path,
) -> Option<ClusterPlan> {
    reader.map(cluster, shape)?;
    let profile = cluster.get("profile").and_then(|node| {
        let name = reader.text(node)?;
        super::profile::read(reader, name, home, Some(node))
    });
    let profile = profile.unwrap_or_default();
    let plan = ClusterPlan {
        kubernetes: cluster
            .get("kubernetes")
            .and_then(|node| version(reader, node)),
        api_server: admission(reader, cluster.get("admission"), profile.api_server.clone()),
        profile: profile.into(),
        nodes: vec![],
    };
    if let Some(dump) = cluster.get("from") {
        cluster
            .get("nodes")
            .into_iter()
            .for_each(|groups| reader.reject(groups, "a cluster has either `nodes` or `from`"));
        let path = home.join(reader.text(dump)?);
        let documents = reader.file(&path, Some(dump))?;
        let mut nodes = super::node_dump::read(reader, dump, &documents)?;
        for node in &mut nodes {
            node.host_services = HostService::resources_on_node(
                &plan.profile.host_services,
                &node.labels,
                node.gpus,
            );
        }
        return Some(ClusterPlan { nodes, ..plan });
    }
    let groups = reader.required(cluster, "nodes")?;
    let nodes = nodes(reader, groups, &plan, &mut HashSet::new());
    if groups
        .items()
        .iter()
        .all(|group| group.get_text("count") == Some("0"))
    {
        reader.reject(groups, "a cluster needs at least one node");
    }
    Some(ClusterPlan { nodes, ..plan })
}

/// What the field leaves out stays as in `base`.
pub fn admission(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    base: ApiServerPlan,
) -> ApiServerPlan {
    let Some(fields) = field.and_then(|fields| reader.map(fields, &ADMISSION)) else {
        return base;
    };
    let levels = POD_SECURITY_LEVELS.map(|level| (level, level));
    let level = fields
        .get("podSecurity")
        .and_then(|level| reader.named(level, "level", &levels));
    ApiServerPlan {
        // No default and the laxest one are the same, and can share a control plane.
        pod_security: level
            .map(String::from)
            .or(base.pod_security)
            .filter(|level| level != "privileged"),
        critical_pod_quota: reader
            .flag(fields, "criticalPodQuota")
            .unwrap_or(base.critical_pod_quota),
        extended_resource_toleration: reader
            .flag(fields, "extendedResourceToleration")
            .unwrap_or(base.extended_resource_toleration),
        ..base
    }
}

fn version(reader: &mut Reader, node: &YamlNode) -> Option<String> {
    let text = reader.text(node)?;
    let verdict = reader.kubernetes_versions.parse_minor(text);
    reader.accept(node, verdict)
}

/// The nodes of a list of groups that join `cluster`. `taken` holds the names that are in use.
pub fn nodes(
    reader: &mut Reader,
    groups: &YamlNode,
    cluster: &ClusterPlan,
    taken: &mut HashSet<String>,
) -> Vec<NodePlan> {
    let mut nodes = vec![];
    let groups = reader.each(Some(groups), |reader, node| {
        Some((node, group(reader, node)?))
    });
    let mut all = groups
        .iter()
        .filter(|(_, (_, count))| *count > 0)
        .map(|(_, (group, _))| group)
        .chain(&cluster.nodes);
    let has_other_nodes =
        all.any(|node| node.gpus == 0 && !node.labels.contains_key(CONTROL_PLANE));
    for (node, (mut group, count)) in groups {
        super::profile::dress(&mut group, node, &cluster.profile, has_other_nodes);
        if taken.len() + count as usize > MAX_NODES as usize {
            reader.reject(
                node,
                format!("the cluster has more than the limit of {MAX_NODES} nodes"),
            );
            break;
        }
        for number in 1..=count {
            let name = if count == 1 {
                group.group.clone()
            } else {
                format!("{}-{number}", group.group)
            };
            let is_new = taken
                .insert(name.clone())
                .then_some(())
                .ok_or(format!("there is already a node called {name}"));
            if reader
                .accept(
                    node.get("name").unwrap_or(node),
                    labels::validate_node_name(&name).and(is_new),
                )
                .is_none()
            {
                break;
            }
            nodes.push(member(&group, name));
        }
    }
    nodes
}

/// One node of a group, with the labels that its kubelet would add.
pub fn member(group: &NodePlan, name: String) -> NodePlan {
    let mut node = group.clone();
    node.labels
        .entry("kubernetes.io/hostname".into())
        .or_insert_with(|| name.clone());
    for domain in ["kubernetes.io", "beta.kubernetes.io"] {
        node.labels
            .entry(format!("{domain}/os"))
            .or_insert_with(|| group.os.clone());
        node.labels
            .entry(format!("{domain}/arch"))
            .or_insert_with(|| group.arch.clone());
    }
    NodePlan { name, ..node }
}

/// A node with nothing declared.
pub fn plain(group: &str) -> NodePlan {
    NodePlan {
        group: group.into(),
        os: "linux".into(),
        arch: "amd64".into(),
        cpu: Quantity::from_units(16),
        memory: Quantity::from_gibibytes(64),
        pods: 110,
        ..NodePlan::default()
    }
}

fn group(reader: &mut Reader, node: &YamlNode) -> Option<(NodePlan, u32)> {
    reader.map(node, &GROUP)?;
    let name = reader
        .required(node, "name")
        .and_then(|name| reader.text(name));
    let default = plain(name.unwrap_or_default());
    let mut number = |key, most| reader.number(node.get(key)?, 0..=most);
    let (count, gpus, pods) = (
        number("count", MAX_NODES),
        number("gpus", MAX_DEVICES),
        number("pods", 100_000),
    );
    let [os, arch] = ["os", "arch"].map(|key| reader.valid(node.get(key)?, labels::validate_value));
    let [cpu, memory] = ["cpu", "memory"].map(|key| reader.parsed(node.get(key)?));
    let mut group = NodePlan {
        labels: text_map(reader, node.get("labels"), labels::validate_value),
        annotations: text_map(reader, node.get("annotations"), |_| Ok(())),
        taints: taints(reader, node.get("taints")),
        os: os.unwrap_or(default.os.clone()),
        arch: arch.unwrap_or(default.arch.clone()),
        cpu: cpu.unwrap_or(default.cpu),
        memory: memory.unwrap_or(default.memory),
        pods: pods.unwrap_or(default.pods),
        gpus: gpus.unwrap_or(0),
        product: node
            .get("product")
            .and_then(|product| self::product(reader, product)),
        vendor: node
            .get("vendor")
            .and_then(|node| vendor(reader, node))
            .unwrap_or_default(),
        host_services: host_services(reader, node.get("advertises"), gpus.unwrap_or(0)),
        ..default
    };
    if node
        .get("role")
        .is_some_and(|role| is_control_plane(reader, role))
    {
        make_control_plane(&mut group, node.get("taints").is_none());
    }
    name.and(Some((group, count.unwrap_or(1))))
}

pub fn make_control_plane(node: &mut NodePlan, with_taint: bool) {
    node.labels.entry(CONTROL_PLANE.into()).or_default();
    node.taints
        .extend(with_taint.then(|| Taint::no_schedule(CONTROL_PLANE)));
}

pub fn is_control_plane(reader: &mut Reader, role: &YamlNode) -> bool {
    let role = reader.valid(role, |role| match role {
        _ if ROLES.contains(&role) => Ok(()),
        _ => Err(format!(
            "unknown role `{role}`; {}",
            suggestion(role, &ROLES)
        )),
    });
    role.is_some_and(|role| role == "control-plane")
}

pub fn vendor(reader: &mut Reader, node: &YamlNode) -> Option<Vendor> {
    reader.named(
        node,
        "vendor",
        &Vendor::ALL.map(|vendor| (vendor.name(), vendor)),
    )
}

/// A GPU's name as a label's value, in which GFD writes a dash for each space.
fn product(reader: &mut Reader, node: &YamlNode) -> Option<String> {
    let text = reader.text(node)?.replace(' ', "-").replace(['(', ')'], "");
    reader.accept(node, labels::validate_value(&text).map(|()| text))
}

pub fn text_map(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    validate: fn(&str) -> Result<(), String>,
) -> Labels {
    let entries = reader.entries(field).iter().filter_map(|(key, value)| {
        let key = reader.valid(key, labels::validate_key);
        key.zip(if value.is_null() {
            Some(String::new())
        } else {
            reader.valid(value, validate)
        })
    });
    entries.collect()
}

pub fn taints(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Taint> {
    let mut seen = HashSet::new();
    reader.each(field, |reader, node| {
        let taint = taint(reader, node)?;
        if !seen.insert((taint.key.clone(), taint.effect.name())) {
            reader.reject(
                node,
                "the node already has a taint with this key and effect",
            );
        }
        Some(taint)
    })
}

fn taint(reader: &mut Reader, node: &YamlNode) -> Option<Taint> {
    if !node.is_map() {
        return reader.parsed(node);
    }
    reader.map(node, &TAINT)?;
    let key = reader
        .required(node, "key")
        .and_then(|key| reader.text(key));
    let value = reader.optional_text(node, "value").unwrap_or_default();
    let effect = reader
        .required(node, "effect")
        .and_then(|effect| reader.parsed(effect));
    reader.accept(node, Taint::new(key?, &value, effect?))
}

/// Resource names, each with as many devices as the node has GPUs, or a map of names to counts.
fn host_services(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    gpus: u32,
) -> BTreeMap<String, u32> {
    if let Some(counts) = field.filter(|node| node.is_map()) {
        let service = |(name, count): &(YamlNode, YamlNode)| {
            reader
                .valid(name, labels::validate_resource)
                .zip(reader.number(count, 1..=MAX_DEVICES))
        };
        return counts.entries().iter().filter_map(service).collect();
    }
    let services = reader.each(field, |reader, node| {
        let name = reader.valid(node, labels::validate_resource)?;
        if gpus == 0 {
            reader.reject(
                node,
                format!("the node has no `gpus` to advertise; add them, or give a count as {{{name}: 1}}"),
            );
        }
        Some((name, gpus))
    });
    services.into_iter().collect()
}
