//! Reads groups of similar nodes, whose names must be unique.

use std::collections::BTreeMap;

use super::node::{
    MAX_DEVICES, MAX_PODS, ROLES, Role, TAINT, add_control_plane_label, add_control_plane_taint,
    default_node, read_annotations, read_labels, read_role, read_taints,
};
use super::profile;
use super::{NodeNames, hardware};
use crate::k8s::labels::{CONTROL_PLANE, validate_resource, validate_value};
use crate::k8s::quantity::Quantity;
use crate::load::format::{Field, MapFormat, Type};
use crate::load::reader::Reader;
use crate::model::plan::{ClusterPlan, MAX_NODES, NodeGroup, NodeGroups, NodePlan, Vendor};
use crate::util::yaml::YamlNode;

pub const GROUP: MapFormat = MapFormat {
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
            "The GPUs' vendor. The default is that of the product, or else nvidia.",
        ),
        Field::optional(
            "product",
            Type::Text,
            "The GPU model, such as h100 or Tesla-T4.",
        ),
        Field::optional(
            "pciDevice",
            Type::Text,
            "The GPUs' PCI device ID, if not the product's.",
        ),
        Field::optional(
            "nics",
            Type::List(&Type::Map(&hardware::NIC)),
            "The network adapters.",
        ),
        Field::optional(
            "hugepages",
            Type::AnyMap,
            "The memory in pages of each size, as {2Mi: 4Gi}.",
        ),
        Field::optional(
            "osImage",
            Type::Text,
            "The operating system, such as Ubuntu 24.04.",
        ),
        Field::optional(
            "kernelVersion",
            Type::Text,
            "The kernel, such as 6.8.0-1021-aws.",
        ),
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

/// A group as the file has it, before the profile adds to it.
struct DeclaredGroup<'a> {
    /// The map that declares the group.
    fields: &'a YamlNode,
    /// What the group's nodes have in common, which is everything but their names.
    template: NodePlan,
    count: u32,
}

/// Reads a list of groups that join `cluster`, and adds their nodes to `names`.
pub fn read_node_groups(
    reader: &mut Reader,
    field: &YamlNode,
    cluster: &ClusterPlan,
    names: &mut NodeNames,
) -> NodeGroups {
    let groups = reader.each(Some(field), read_group);
    let has_workers_without_gpus = groups
        .iter()
        .filter(|group| group.count > 0)
        .map(|group| &group.template)
        .chain(cluster.nodes.groups().iter().map(NodeGroup::template))
        .any(is_worker_without_gpus);

    let mut new_groups = Vec::new();
    for DeclaredGroup {
        fields,
        mut template,
        count,
    } in groups
    {
        profile::apply_to_group(
            &cluster.profile,
            &mut template,
            fields,
            has_workers_without_gpus,
        );
        let group = NodeGroup::from_template(template, count);
        if reader.accept(fields, names.check_limits(&group)).is_none() {
            break;
        }
        reader.accept(fields.get("name").unwrap_or(fields), names.add(&group));
        new_groups.push(group);
    }
    new_groups.into_iter().collect()
}

fn is_worker_without_gpus(node: &NodePlan) -> bool {
    node.gpus == 0 && !node.labels.contains_key(CONTROL_PLANE)
}

fn read_group<'a>(reader: &mut Reader, fields: &'a YamlNode) -> Option<DeclaredGroup<'a>> {
    reader.map(fields, &GROUP)?;

    // A group without a name is still read to the end, so that its other problems are reported.
    let name = reader
        .required(fields, "name")
        .and_then(|name| reader.text(name));
    let count = read_count(reader, fields, "count", MAX_NODES).unwrap_or(1);
    let template = read_template(reader, fields, name.unwrap_or_default());

    name.is_some().then_some(DeclaredGroup {
        fields,
        template,
        count,
    })
}

/// Reads the fields that apply to each node of a group.
fn read_template(reader: &mut Reader, fields: &YamlNode, group_name: &str) -> NodePlan {
    let defaults = default_node(group_name);
    let gpus = read_count(reader, fields, "gpus", MAX_DEVICES).unwrap_or(0);
    let mut template = NodePlan {
        gpus,
        pods: read_count(reader, fields, "pods", MAX_PODS).unwrap_or(defaults.pods),
        os: read_label_value(reader, fields, "os").unwrap_or(defaults.os),
        arch: read_label_value(reader, fields, "arch").unwrap_or(defaults.arch),
        cpu: read_quantity(reader, fields, "cpu").unwrap_or(defaults.cpu),
        memory: read_quantity(reader, fields, "memory").unwrap_or(defaults.memory),
        labels: read_labels(reader, fields.get("labels")),
        annotations: read_annotations(reader, fields.get("annotations")),
        taints: read_taints(reader, fields.get("taints")),
        host_services: read_host_services(reader, fields.get("advertises"), gpus),
        ..defaults
    };

    hardware::read(reader, fields, &mut template);

    let role = fields.get("role").map(|field| read_role(reader, field));
    if role == Some(Role::ControlPlane) {
        add_control_plane_label(&mut template);
        if fields.get("taints").is_none() {
            add_control_plane_taint(&mut template);
        }
    }
    template
}

fn read_count(reader: &mut Reader, fields: &YamlNode, key: &str, max: u32) -> Option<u32> {
    reader.number(fields.get(key)?, 0..=max)
}

fn read_label_value(reader: &mut Reader, fields: &YamlNode, key: &str) -> Option<String> {
    reader.valid(fields.get(key)?, validate_value)
}

fn read_quantity(reader: &mut Reader, fields: &YamlNode, key: &str) -> Option<Quantity> {
    reader.parsed(fields.get(key)?)
}

/// Reads `advertises`. It is either a map of resource names to device counts, or a list of
/// resource names, each of which has as many devices as the node has GPUs.
fn read_host_services(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    gpus: u32,
) -> BTreeMap<String, u32> {
    let mut devices = BTreeMap::new();
    let Some(field) = field else {
        return devices;
    };

    if field.is_map() {
        for (key, value) in field.entries() {
            let resource = reader.valid(key, validate_resource);
            let count = reader.number(value, 1..=MAX_DEVICES);
            if let (Some(resource), Some(count)) = (resource, count) {
                devices.insert(resource, count);
            }
        }
        return devices;
    }

    for item in field.items() {
        let Some(resource) = reader.valid(item, validate_resource) else {
            continue;
        };
        if gpus == 0 {
            let message = format!(
                "the node has no `gpus` to advertise; add them, or give a count as \
                 {{{resource}: 1}}"
            );
            reader.reject(item, message);
        }
        devices.insert(resource, gpus);
    }
    devices
}
