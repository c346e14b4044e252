//! Reads a scenario's `cluster`, which is either an inline map or the path of a file.
//!
//! The file may be a Cluster file, a [kind config](kind_config) or a [dump of Nodes](node_dump).
//! They all become the same [`ClusterPlan`].

mod groups;
mod hardware;
pub mod kind_config;
mod names;
mod node;
pub mod node_dump;
pub mod profile;

use std::path::Path;

pub use groups::{GROUP, read_node_groups};
pub use names::{NodeNames, too_many_nodes};
pub use node::{
    MAX_DEVICES, MAX_PODS, Role, add_control_plane_label, add_control_plane_taint, default_node,
    read_annotations, read_labels, read_role, read_taints, read_text_map, read_vendor,
};

use super::format::{
    API_VERSION_FIELD, DESCRIPTION_FIELD, Field, KIND_FIELD, MapFormat, Type, names,
};
use super::reader::Reader;
use super::{API_VERSION, PROFILES};
use crate::model::plan::{ApiServerPlan, ClusterPlan, HostService, NodeGroups, Profile};
use crate::util::yaml::YamlNode;

/// The type of a scenario's `cluster`.
pub const CLUSTER_TYPE: Type = Type::Either(&[Type::Text, Type::Map(&CLUSTER)]);

const POD_SECURITY_LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];

const CLUSTER: MapFormat = MapFormat {
    name: "a cluster",
    fields: CLUSTER_FILE.fields.split_at(CLUSTER_FIELD_COUNT).0,
};

/// A Cluster file has the fields of an inline cluster, followed by those of every file.
const CLUSTER_FIELD_COUNT: usize = 5;

/// The fields of a document with `kind: Cluster`.
pub const CLUSTER_FILE: MapFormat = MapFormat {
    name: "a cluster",
    fields: &[
        Field::optional("nodes", Type::NodeGroups, "The groups of nodes."),
        Field::optional("kubernetes", Type::Text, "The minor version, such as 1.34."),
        Field::optional(
            "profile",
            Type::TextLike(|| names(PROFILES)),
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

/// Reads an inline cluster, or the file that `field` names. Paths are relative to `home`.
pub fn read(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<ClusterPlan> {
    // Most variants have the same cluster, which may be a dump of thousands of nodes.
    let key = (home.to_path_buf(), field.value.clone());
    if let Some(plan) = reader.clusters.get(&key) {
        return Some(plan.clone());
    }

    let plan = match field.text() {
        Some(path) => read_file(reader, path, home, field),
        None => read_fields(reader, field, &CLUSTER, home),
    }?;
    // The same mistake in another scenario needs a message of its own.
    if !reader.has_problems() {
        reader.clusters.insert(key, plan.clone());
    }
    Some(plan)
}

/// Reads a file in whichever of the three formats it has. `mention` is where the user named it.
fn read_file(
    reader: &mut Reader,
    path: &str,
    home: &Path,
    mention: &YamlNode,
) -> Option<ClusterPlan> {
    let documents = reader.file(&home.join(path), Some(mention))?;
    let clusters: Vec<&YamlNode> = documents
        .iter()
        .filter(|document| document.get_text("kind") == Some("Cluster"))
        .collect();

    // A Cluster file and a kind config both have `kind: Cluster`.
    if let [cluster] = clusters[..]
        && let Some(api_version) = cluster.get_text("apiVersion")
    {
        if api_version == API_VERSION {
            reader.reject_duplicate_keys(cluster);
            return read_fields(reader, cluster, &CLUSTER_FILE, &cluster.span.source.folder);
        }
        if api_version.starts_with("kind.x-k8s.io/") {
            return kind_config::read(reader, cluster);
        }
    }

    if clusters.is_empty() && documents.iter().any(may_hold_nodes) {
        return Some(ClusterPlan {
            nodes: NodeGroups::from_nodes(node_dump::read(reader, mention, &documents)?),
            ..ClusterPlan::default()
        });
    }

    let message = format!(
        "{path} must hold a kind config, a dump of Nodes, or one document with \
         `apiVersion: {API_VERSION}` and `kind: Cluster`"
    );
    reader.reject(mention, message);
    None
}

fn may_hold_nodes(document: &YamlNode) -> bool {
    matches!(
        document.get_text("kind"),
        Some("Node" | "NodeList" | "List")
    )
}

/// Reads the fields of an inline cluster or of a Cluster file.
fn read_fields(
    reader: &mut Reader,
    fields: &YamlNode,
    format: &MapFormat,
    home: &Path,
) -> Option<ClusterPlan> {
    reader.map(fields, format)?;

    let profile = fields
        .get("profile")
        .and_then(|field| read_profile(reader, field, home))
        .unwrap_or_default();
    let kubernetes = fields
        .get("kubernetes")
        .and_then(|field| read_kubernetes_version(reader, field));
    let api_server = read_admission(reader, fields.get("admission"), profile.api_server.clone());
    let mut plan = ClusterPlan {
        kubernetes,
        api_server,
        profile: profile.into(),
        nodes: NodeGroups::default(),
    };

    if let Some(dump) = fields.get("from") {
        if let Some(groups) = fields.get("nodes") {
            reader.reject(groups, "a cluster has either `nodes` or `from`");
        }
        plan.nodes = read_dumped_nodes(reader, dump, home, &plan.profile)?;
        return Some(plan);
    }

    let groups = reader.required(fields, "nodes")?;
    plan.nodes = read_node_groups(reader, groups, &plan, &mut NodeNames::default());
    let is_empty = |group: &YamlNode| group.get_text("count") == Some("0");
    if groups.items().iter().all(is_empty) {
        reader.reject(groups, "a cluster needs at least one node");
    }
    Some(plan)
}

fn read_profile(reader: &mut Reader, field: &YamlNode, home: &Path) -> Option<Profile> {
    let name = reader.text(field)?;
    profile::read(reader, name, home, Some(field))
}

fn read_kubernetes_version(reader: &mut Reader, field: &YamlNode) -> Option<String> {
    let text = reader.text(field)?;
    let version = reader.kubernetes_versions.parse_minor(text);
    reader.accept(field, version)
}

/// Reads the dump that `from` names. Its nodes get the profile's host services, but keep the
/// labels and taints that they were dumped with.
fn read_dumped_nodes(
    reader: &mut Reader,
    field: &YamlNode,
    home: &Path,
    profile: &Profile,
) -> Option<NodeGroups> {
    let path = home.join(reader.text(field)?);
    let documents = reader.file(&path, Some(field))?;

    let mut dumped_nodes = node_dump::read(reader, field, &documents)?;
    for node in &mut dumped_nodes {
        node.host_services =
            HostService::resources_on_node(&profile.host_services, &node.labels, node.gpus);
    }
    Some(NodeGroups::from_nodes(dumped_nodes))
}

/// Reads an `admission` field. A setting that it leaves out keeps its value from `base`.
pub fn read_admission(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    base: ApiServerPlan,
) -> ApiServerPlan {
    let Some(fields) = field.and_then(|field| reader.map(field, &ADMISSION)) else {
        return base;
    };

    // Having no default level is the same as `privileged`. Both become `None`, so that such
    // clusters compare equal and can share a control plane.
    let levels = POD_SECURITY_LEVELS.map(|level| (level, level));
    let pod_security = fields
        .get("podSecurity")
        .and_then(|level| reader.named(level, "level", &levels))
        .map(String::from)
        .or(base.pod_security)
        .filter(|level| level != "privileged");

    ApiServerPlan {
        pod_security,
        critical_pod_quota: reader
            .flag(fields, "criticalPodQuota")
            .unwrap_or(base.critical_pod_quota),
        extended_resource_toleration: reader
            .flag(fields, "extendedResourceToleration")
            .unwrap_or(base.extended_resource_toleration),
        ..base
    }
}
