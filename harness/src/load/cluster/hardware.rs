//! Reads what a group says of its nodes' hardware and operating system.

use super::node::{MAX_DEVICES, read_vendor};
use crate::k8s::labels::validate_value;
use crate::k8s::quantity::Quantity;
use crate::load::format::{Field, MapFormat, Type};
use crate::load::reader::Reader;
use crate::model::hardware::gpus::Gpu;
use crate::model::hardware::machine::{OsRelease, PciDevice};
use crate::model::plan::NodePlan;
use crate::util::yaml::YamlNode;

/// The PCI class of an Ethernet controller.
const DEFAULT_NIC_CLASS: &str = "0200";

pub const NIC: MapFormat = MapFormat {
    name: "a network adapter",
    fields: &[
        Field::required("vendor", Type::Text, "The PCI vendor ID, such as 15b3."),
        Field::optional("device", Type::Text, "The PCI device ID."),
        Field::optional(
            "class",
            Type::Text,
            "The PCI class. The default is 0200; InfiniBand is 0207.",
        ),
        Field::optional(
            "count",
            Type::Count,
            "How many the node has. The default is 1.",
        ),
    ],
};

/// Sets the fields of `node` that describe its machine.
pub fn read(reader: &mut Reader, fields: &YamlNode, node: &mut NodePlan) {
    read_gpu_model(reader, fields, node);
    node.pci_device = read_pci_id(reader, fields, "pciDevice");
    node.nics = reader.each(fields.get("nics"), read_nic);
    node.kernel_version = reader.optional_text(fields, "kernelVersion");
    node.os_release = fields.get("osImage").and_then(|field| {
        let image = reader.text(field)?;
        let problem = format!(
            "`{image}` is not a known system with its version, such as Ubuntu 24.04; for another, \
             give the node NFD's system-os_release labels"
        );
        reader.accept(field, OsRelease::from_image(image).ok_or(problem))
    });

    for (size, amount) in reader.entries(fields.get("hugepages")) {
        let is_valid = reader.parsed::<Quantity>(size).is_some();
        if let (true, Some(size), Some(amount)) = (is_valid, size.text(), reader.parsed(amount)) {
            node.other_capacity
                .insert(format!("hugepages-{size}"), amount);
        }
    }
}

/// Reads `product` and `vendor`. A GPU in the catalogue brings its vendor with it.
fn read_gpu_model(reader: &mut Reader, fields: &YamlNode, node: &mut NodePlan) {
    node.product = fields
        .get("product")
        .and_then(|field| read_product(reader, field));
    let gpu = node.product.as_deref().and_then(Gpu::find);
    let vendor = fields
        .get("vendor")
        .and_then(|field| read_vendor(reader, field));
    node.vendor = vendor.or(gpu.map(|gpu| gpu.vendor)).unwrap_or_default();
}

/// Reads a GPU model as GPU Feature Discovery writes it in a label: with a dash for each space, and
/// without parentheses.
fn read_product(reader: &mut Reader, field: &YamlNode) -> Option<String> {
    let text = reader.text(field)?;
    let product = text.replace(' ', "-").replace(['(', ')'], "");
    reader.accept(field, validate_value(&product))?;
    Some(product)
}

fn read_nic(reader: &mut Reader, fields: &YamlNode) -> Option<PciDevice> {
    reader.map(fields, &NIC)?;
    reader.required(fields, "vendor")?;
    let count = fields
        .get("count")
        .and_then(|field| reader.number(field, 1..=MAX_DEVICES));
    Some(PciDevice {
        class: read_pci_id(reader, fields, "class").unwrap_or(DEFAULT_NIC_CLASS.into()),
        device: read_pci_id(reader, fields, "device"),
        count: count.unwrap_or(1),
        vendor: read_pci_id(reader, fields, "vendor")?,
    })
}

fn read_pci_id(reader: &mut Reader, fields: &YamlNode, key: &str) -> Option<String> {
    let field = fields.get(key)?;
    let text = reader.text(field)?;
    let id = text.strip_prefix("0x").unwrap_or(text).to_lowercase();
    if id.len() != 4 || !id.chars().all(|c| c.is_ascii_hexdigit()) {
        reader.reject(
            field,
            format!("`{text}` is not a PCI ID of four hexadecimal digits, such as 74b5"),
        );
        return None;
    }
    Some(id)
}
