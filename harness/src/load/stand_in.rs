//! Reads a scenario's `standIns`.

use std::collections::BTreeMap;

use super::cluster::{MAX_DEVICES, text_map};
use super::format::{Field, MapFormat, TEXTS, Type, names};
use super::reader::Reader;
use super::sets;
use crate::k8s::labels::{validate_key, validate_node_name, validate_resource, validate_value};
use crate::model::plan::{Behaviour, StandIn, StandInTarget};
use crate::util::yaml::YamlNode;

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

pub fn read(reader: &mut Reader, node: &YamlNode) -> Option<StandIn> {
    reader.map(node, &STAND_IN)?;
    let says_nothing = node.entries().len() == 1;
    let stand_in = StandIn {
        advertises: node
            .get("advertises")
            .map(|field| advertised(reader, field))
            .or(says_nothing.then(BTreeMap::new)),
        replicas: node
            .get("replicas")
            .and_then(|count| reader.number(count, 1..=64)),
        dra_driver: node.get("draDriver").and_then(|name| {
            reader.valid(name, |name| {
                validate_node_name(name)
                    .map_err(|_| format!("`{name}` is not a DRA driver, such as gpu.nvidia.com"))
            })
        }),
        labels: node
            .get("labels")
            .map(|labels| text_map(reader, Some(labels), validate_value)),
        removes_labels: reader.each(node.get("removesLabel"), |reader, key| {
            reader.valid(key, validate_key)
        }),
        removes_taints: reader.each(node.get("removesTaint"), |reader, taint| {
            let text = reader.text(taint)?;
            reader.accept(taint, format!("{}-", text.trim_end_matches('-')).parse())
        }),
        behaves: node
            .get("behaves")
            .and_then(|name| reader.named(name, "behaviour", &Behaviour::NAMED))
            .unwrap_or_default(),
        location: node.span.location(),
        target: match (node.get("workloads"), node.get("image")) {
            (Some(workloads), None) => {
                StandInTarget::Workloads(sets::workloads(reader, workloads)?)
            }
            (None, Some(image)) => StandInTarget::Image(reader.text(image)?.into()),
            _ => {
                return reader.accept(
                    node,
                    Err("a stand-in has either `workloads` or `image`".into()),
                );
            }
        },
    };
    Some(stand_in)
}

/// Names of resources, or a map of them to counts.
fn advertised(reader: &mut Reader, field: &YamlNode) -> BTreeMap<String, Option<u32>> {
    if !field.is_map() {
        return reader
            .each(Some(field), |reader, name| {
                Some((reader.valid(name, validate_resource)?, None))
            })
            .into_iter()
            .collect();
    }
    let counted = |(name, count): &(YamlNode, YamlNode)| {
        reader
            .valid(name, validate_resource)
            .zip(reader.number(count, 1..=MAX_DEVICES).map(Some))
    };
    field.entries().iter().filter_map(counted).collect()
}
