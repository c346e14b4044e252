//! Reads a scenario's `standIns`, which say what pods do instead of running their containers.

use std::collections::BTreeMap;

use super::cluster::{MAX_DEVICES, read_text_map};
use super::format::{Field, MapFormat, TEXTS, Type, names};
use super::reader::Reader;
use super::sets;
use crate::k8s::labels::{validate_key, validate_node_name, validate_resource, validate_value};
use crate::model::plan::{Behaviour, StandIn, StandInTarget, TaintEdit};
use crate::util::yaml::YamlNode;

const MAX_REPLICAS: u32 = 64;

pub const STAND_IN: MapFormat = MapFormat {
    name: "a stand-in",
    fields: &[
        Field::optional(
            "workloads",
            sets::WORKLOADS_TYPE,
            "The workloads whose pods it stands in for.",
        ),
        Field::optional(
            "image",
            Type::Text,
            "A glob on the image of the containers that it stands in for.",
        ),
        Field::optional(
            "advertises",
            Type::Any,
            "Resources, or a map of them to counts.",
        ),
        Field::optional(
            "replicas",
            Type::Count,
            "How many times each GPU is offered.",
        ),
        Field::optional(
            "draDriver",
            Type::Text,
            "The DRA driver whose ResourceSlices it publishes.",
        ),
        Field::optional(
            "labels",
            Type::AnyMap,
            "The labels that it puts on its node.",
        ),
        Field::optional(
            "removesLabel",
            TEXTS,
            "The labels that it removes from its node.",
        ),
        Field::optional(
            "removesTaint",
            TEXTS,
            "The taints that it removes from its node.",
        ),
        Field::optional(
            "behaves",
            Type::OneOfAnyCase(|| names(&Behaviour::NAMED)),
            "How its pods behave. The default is runs.",
        ),
    ],
};

/// Reads one item of `standIns`.
pub fn read(reader: &mut Reader, node: &YamlNode) -> Option<StandIn> {
    reader.map(node, &STAND_IN)?;

    let has_only_target = node.entries().len() == 1;
    let advertises = match node.get("advertises") {
        Some(field) => Some(read_advertised_resources(reader, field)),
        // A stand-in that only names its pods declares that they advertise nothing.
        None if has_only_target => Some(BTreeMap::new()),
        None => None,
    };
    let replicas = node
        .get("replicas")
        .and_then(|count| reader.number(count, 1..=MAX_REPLICAS));
    let dra_driver = node
        .get("draDriver")
        .and_then(|name| reader.valid(name, validate_dra_driver));

    let labels = node
        .get("labels")
        .map(|labels| read_text_map(reader, Some(labels), validate_value));
    let removes_labels = reader.each(node.get("removesLabel"), |reader, key| {
        reader.valid(key, validate_key)
    });
    let removes_taints = reader.each(node.get("removesTaint"), read_taint_removal);

    let behaves = node
        .get("behaves")
        .and_then(|name| reader.named(name, "behaviour", &Behaviour::NAMED))
        .unwrap_or_default();
    let target = read_target(reader, node)?;

    Some(StandIn {
        target,
        advertises,
        replicas,
        dra_driver,
        labels,
        removes_labels,
        removes_taints,
        behaves,
        location: node.span.location(),
    })
}

fn read_target(reader: &mut Reader, stand_in: &YamlNode) -> Option<StandInTarget> {
    match (stand_in.get("workloads"), stand_in.get("image")) {
        (Some(workloads), None) => {
            sets::read_workloads(reader, workloads).map(StandInTarget::Workloads)
        }
        (None, Some(image)) => Some(StandInTarget::Image(reader.text(image)?.into())),
        _ => {
            reader.reject(stand_in, "a stand-in has either `workloads` or `image`");
            None
        }
    }
}

/// Reads a list of resource names, or a map of names to numbers of devices.
fn read_advertised_resources(
    reader: &mut Reader,
    field: &YamlNode,
) -> BTreeMap<String, Option<u32>> {
    if !field.is_map() {
        let names = reader.each(Some(field), |reader, name| {
            reader.valid(name, validate_resource)
        });
        return names.into_iter().map(|name| (name, None)).collect();
    }

    let mut resources = BTreeMap::new();
    for (name, count) in field.entries() {
        let name = reader.valid(name, validate_resource);
        let count = reader.number(count, 1..=MAX_DEVICES);
        if let Some(name) = name
            && let Some(count) = count
        {
            resources.insert(name, Some(count));
        }
    }
    resources
}

/// A DRA driver's name is a DNS subdomain, as a node's name is.
fn validate_dra_driver(name: &str) -> Result<(), String> {
    validate_node_name(name)
        .map_err(|_| format!("`{name}` is not a DRA driver, such as gpu.nvidia.com"))
}

/// Reads `key` or `key:Effect`, with or without the `-` that marks a removal for kubectl.
fn read_taint_removal(reader: &mut Reader, node: &YamlNode) -> Option<TaintEdit> {
    let taint = reader.text(node)?.trim_end_matches('-');
    reader.accept(node, format!("{taint}-").parse())
}
