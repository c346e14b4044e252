//! Reads YAML and JSON as kubectl does, into a tree that remembers where each value stood.

mod node;
mod parse;
mod problem;
mod scalar;
mod source;

pub use node::{Value, YamlNode};
pub use parse::documents;
pub use problem::Problem;
pub use source::{Source, Span};

/// The documents of a text that a tool printed, as kubectl would read them; none if it is not YAML.
pub fn json_documents(text: &str) -> Vec<serde_json::Value> {
    documents_of("", text).unwrap_or_default()
}

/// The documents of a user's text, as kubectl would read them.
pub fn documents_of(name: &str, text: &str) -> Result<Vec<serde_json::Value>, Problem> {
    // The line could be part of a Secret.
    let without_snippet = |problem: Problem| Problem::new(problem.one_line());
    documents(&Source::new(name, "", text))
        .and_then(|documents| documents.iter().map(YamlNode::to_json).collect())
        .map_err(without_snippet)
}
