//! The defaults of a node, and readers for the fields that node groups, kind configs, dumps and
//! profiles have in common.

use std::collections::HashSet;

use crate::k8s::labels::{CONTROL_PLANE, Labels, validate_key, validate_value};
use crate::k8s::quantity::Quantity;
use crate::k8s::taint::Taint;
use crate::load::format::{Field, MapFormat, Type};
use crate::load::reader::Reader;
use crate::model::plan::{NodePlan, Vendor};
use crate::util::text::suggestion;
use crate::util::yaml::YamlNode;

/// The greatest number of GPUs, or of devices of one resource, on a node.
pub const MAX_DEVICES: u32 = 1024;

/// The greatest pod capacity that a node may declare.
pub const MAX_PODS: u32 = 100_000;

pub(super) const ROLES: [&str; 2] = [Role::Worker.name(), Role::ControlPlane.name()];

pub(super) const TAINT: MapFormat = MapFormat {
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

/// The `role` of a node group, or of a node in a kind config.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Worker,
    ControlPlane,
}

impl Role {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::ControlPlane => "control-plane",
        }
    }
}

/// Returns an unnamed node of `group`, with the default for every field.
pub fn default_node(group: &str) -> NodePlan {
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

/// Marks a node as a control plane. If it already has the label, the value is kept.
pub fn add_control_plane_label(node: &mut NodePlan) {
    node.labels.entry(CONTROL_PLANE.into()).or_default();
}

/// Adds the taint with which kubeadm keeps ordinary pods off a control plane.
pub fn add_control_plane_taint(node: &mut NodePlan) {
    node.taints.push(Taint::no_schedule(CONTROL_PLANE));
}

/// Reads a role. An invalid one is reported, and counts as a worker so that reading can go on.
pub fn read_role(reader: &mut Reader, field: &YamlNode) -> Role {
    let name = reader.valid(field, validate_role);
    if name.as_deref() == Some(Role::ControlPlane.name()) {
        Role::ControlPlane
    } else {
        Role::Worker
    }
}

fn validate_role(role: &str) -> Result<(), String> {
    if ROLES.contains(&role) {
        return Ok(());
    }
    let hint = suggestion(role, &ROLES);
    Err(format!("unknown role `{role}`; {hint}"))
}

pub fn read_vendor(reader: &mut Reader, field: &YamlNode) -> Option<Vendor> {
    let vendors = Vendor::ALL.map(|vendor| (vendor.name(), vendor));
    reader.named(field, "vendor", &vendors)
}

pub fn read_labels(reader: &mut Reader, field: Option<&YamlNode>) -> Labels {
    read_text_map(reader, field, validate_value)
}

/// Reads annotations, whose keys follow the rules for labels and whose values may be any text.
pub fn read_annotations(reader: &mut Reader, field: Option<&YamlNode>) -> Labels {
    read_text_map(reader, field, |_| Ok(()))
}

/// Reads a map from label keys to text that `validate` accepts. A null value is read as empty text.
pub fn read_text_map(
    reader: &mut Reader,
    field: Option<&YamlNode>,
    validate: fn(&str) -> Result<(), String>,
) -> Labels {
    let mut map = Labels::new();
    for (key, value) in reader.entries(field) {
        let key = reader.valid(key, validate_key);
        let value = if value.is_null() {
            Some(String::new())
        } else {
            reader.valid(value, validate)
        };
        if let (Some(key), Some(value)) = (key, value) {
            map.insert(key, value);
        }
    }
    map
}

/// Reads the taints of one node, of which no two may have the same key and effect.
pub fn read_taints(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Taint> {
    let mut seen = HashSet::new();
    reader.each(field, |reader, item| {
        let taint = read_taint(reader, item)?;
        if !seen.insert((taint.key.clone(), taint.effect.name())) {
            reader.reject(
                item,
                "the node already has a taint with this key and effect",
            );
        }
        Some(taint)
    })
}

/// Reads a taint in kubectl's `key=value:Effect` syntax, or as the map that a Node has.
fn read_taint(reader: &mut Reader, item: &YamlNode) -> Option<Taint> {
    if !item.is_map() {
        return reader.parsed(item);
    }

    reader.map(item, &TAINT)?;
    let key = reader
        .required(item, "key")
        .and_then(|key| reader.text(key));
    let value = reader.optional_text(item, "value").unwrap_or_default();
    let effect = reader
        .required(item, "effect")
        .and_then(|effect| reader.parsed(effect));
    reader.accept(item, Taint::new(key?, &value, effect?))
}
