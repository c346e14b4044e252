//! Reads bindings, outputs and environment variables, which Chainsaw writes in the same way.

use super::settings::{JMESPATH_COMPILER, refuse_unsupported_compilers};
use crate::load::format::KnownKeys;
use crate::load::reader::Reader;
use crate::load::trees::{self, Usage};
use crate::model::plan::chainsaw::Binding;
use crate::util::yaml::YamlNode;

const BINDING: KnownKeys = KnownKeys {
    name: "a binding",
    keys: &["name", "value", "compiler"],
};

const OUTPUT: KnownKeys = KnownKeys {
    name: "a binding",
    keys: &["name", "value", "compiler", "match"],
};

/// Reads a `bindings` or `env` field.
pub fn read_bindings(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Binding> {
    reader.each(field, |reader, node| read_binding(reader, node, &BINDING))
}

/// Reads an `outputs` field, whose items may also have a `match`.
pub fn read_outputs(reader: &mut Reader, field: Option<&YamlNode>) -> Vec<Binding> {
    reader.each(field, |reader, node| read_binding(reader, node, &OUTPUT))
}

fn read_binding(reader: &mut Reader, node: &YamlNode, shape: &KnownKeys) -> Option<Binding> {
    reader.map(node, shape)?;
    refuse_unsupported_compilers(reader, node);

    // A value in another language is not parsed, which would only add misleading syntax errors.
    let is_jmespath = node
        .get_text("compiler")
        .is_none_or(|compiler| compiler == JMESPATH_COMPILER);
    let value = match node.get("value") {
        Some(value) if is_jmespath => trees::read(reader, value, Usage::Template),
        _ => None,
    };
    let only_for = node
        .get("match")
        .and_then(|tree| trees::read(reader, tree, Usage::Assertion));
    let name_field = reader.required(node, "name")?;

    Some(Binding {
        name: trees::read_text(reader, name_field)?,
        value: value.unwrap_or_default(),
        match_tree: only_for,
    })
}
