//! What `landfall diff` prints: text for a terminal, Markdown for a pull request, and JSON.

mod json;
mod markdown;
mod summary;
#[cfg(test)]
mod tests;
mod text;

pub use json::render as to_json;
pub use markdown::render as to_markdown;
pub use text::{describe_gist, describe_rows, render as to_text};

/// The files that `diff` adds to the report folder.
pub const MARKDOWN_FILE: &str = "diff.md";
pub const JSON_FILE: &str = "diff.json";
