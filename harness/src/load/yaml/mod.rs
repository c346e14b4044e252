//! Reads YAML and JSON as kubectl does, into a tree that remembers where each value stood.

mod node;
mod parse;
mod scalar;
mod source;

pub use node::{Node, Value};
pub use parse::documents;
pub use source::{Source, Span};
