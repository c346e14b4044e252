//! The tables that say which keys each map in a file may have.
//!
//! A [`MapFormat`] stands beside the code that reads its map. The loader checks keys against it,
//! and the JSON Schema is generated from it, so the two can't disagree.

use strum::VariantArray;

/// A map whose keys are known, so that any other key is a problem.
pub trait Shape {
    /// What messages call the map, such as "a stand-in".
    fn name(&self) -> &str;

    /// The keys, in the order in which messages list them.
    fn keys(&self) -> Vec<&str>;

    fn required_keys(&self) -> Vec<&str> {
        Vec::new()
    }
}

/// The keys of a map that the JSON Schema does not cover, such as one in a Chainsaw Test.
pub struct KnownKeys<'a> {
    pub name: &'a str,
    pub keys: &'a [&'a str],
}

impl Shape for KnownKeys<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn keys(&self) -> Vec<&str> {
        self.keys.to_vec()
    }
}

/// One map of a Scenario, Cluster or Steps file.
pub struct MapFormat {
    pub name: &'static str,
    pub fields: &'static [Field],
}

impl Shape for MapFormat {
    fn name(&self) -> &str {
        self.name
    }

    fn keys(&self) -> Vec<&str> {
        self.fields.iter().map(|field| field.key).collect()
    }

    fn required_keys(&self) -> Vec<&str> {
        self.fields
            .iter()
            .filter(|field| field.is_required)
            .map(|field| field.key)
            .collect()
    }
}

/// One key of a map, with the type and meaning of its value.
#[derive(Clone, Copy)]
pub struct Field {
    pub key: &'static str,
    pub value_type: Type,
    /// What an editor shows for the key.
    pub description: &'static str,
    pub is_required: bool,
}

impl Field {
    pub const fn optional(key: &'static str, value_type: Type, description: &'static str) -> Self {
        Self {
            key,
            value_type,
            description,
            is_required: false,
        }
    }

    pub const fn required(key: &'static str, value_type: Type, description: &'static str) -> Self {
        Self {
            key,
            value_type,
            description,
            is_required: true,
        }
    }
}

/// What a value may be. Any value may also be a variable, and any list may be a single item.
#[derive(Clone, Copy)]
pub enum Type {
    Any,
    Text,
    /// Text for which an editor suggests these values, without insisting on them.
    TextLike(fn() -> Vec<&'static str>),
    /// Exactly one of these words.
    OneOf(fn() -> Vec<&'static str>),
    /// One of these words, in any letter case, as [`Reader::named`](super::Reader::named) reads it.
    OneOfAnyCase(fn() -> Vec<&'static str>),
    Flag,
    Count,
    /// A map with keys of the user's choice.
    AnyMap,
    /// A map with keys of the user's choice, whose values are of one type.
    MapOf(&'static Type),
    Map(&'static MapFormat),
    /// A list of anything, which has to be written as a list.
    AnyList,
    List(&'static Type),
    /// Any one of several types.
    Either(&'static [Type]),
    /// A set of nodes or workloads, with the names that an editor suggests.
    Set(&'static [&'static str]),
    /// A list of groups of nodes. The schema defines a group once, because several maps have them.
    NodeGroups,
    /// A list of steps, whose keys are those of [`StepKind`](crate::model::plan::StepKind).
    Steps,
    /// A list of checks, whose keys are those of [`CheckKind`](crate::model::plan::CheckKind).
    Checks,
}

pub const TEXTS: Type = Type::List(&Type::Text);

/// The fields that every file starts with.
pub const API_VERSION_FIELD: Field =
    Field::optional("apiVersion", Type::Any, "Always landfall/v1.");
pub const KIND_FIELD: Field = Field::optional("kind", Type::Any, "What the document is.");
pub const DESCRIPTION_FIELD: Field =
    Field::optional("description", Type::Text, "A note for readers.");
pub const VARS_FIELD: Field = Field::optional("vars", Type::AnyMap, "Values for variables.");
pub const NAMESPACE_FIELD: Field = Field::optional(
    "namespace",
    Type::Text,
    "The namespace for objects that name none. It is created if it is missing.",
);

/// The names in a table that [`Reader::named`](super::Reader::named) takes.
pub fn names<T>(table: &[(&'static str, T)]) -> Vec<&'static str> {
    table.iter().map(|(name, _)| *name).collect()
}

/// An enum whose variants are the keys of a map with one entry, such as a step.
pub trait Keyword: Copy + VariantArray + Into<&'static str> {}

impl<T: Copy + VariantArray + Into<&'static str>> Keyword for T {}
