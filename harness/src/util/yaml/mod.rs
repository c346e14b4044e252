//! Reads YAML and JSON as kubectl does, into a tree that records the position of each value.
//!
//! The size, depth and alias expansion of a file are limited, so that bad input can't exhaust the
//! memory or the stack.

mod merge_keys;
mod node;
mod parse;
mod problem;
mod scalar;
mod source;

pub use node::{Value, YamlNode};
pub use parse::documents;
pub use problem::Problem;
pub use source::{Source, Span, display_name};

/// Parses the output of a tool into JSON documents. Output that is not YAML has no documents.
pub fn json_documents(text: &str) -> Vec<serde_json::Value> {
    parse_to_json("", text).unwrap_or_default()
}

/// Parses a user's text into JSON documents. Messages refer to the text as `name`.
///
/// The error never quotes the offending line, which could be part of a Secret.
pub fn parse_to_json(name: &str, text: &str) -> Result<Vec<serde_json::Value>, Problem> {
    let source = Source::new(name, "", text);
    documents(&source)
        .and_then(|documents| documents.iter().map(YamlNode::to_json).collect())
        .map_err(|problem: Problem| Problem::new(problem.one_line()))
}
