//! Builds [`YamlNode`] trees from the events of the YAML parser.
//!
//! Aliases and merge keys are resolved here. A small file can expand to a huge tree through them,
//! so the depth, the number of values and the bytes copied for aliases are all limited.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value as Json};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::node::{Value, YamlNode};
use super::source::{Source, Span};
use super::{Problem, merge_keys};

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 5_000_000;
const MAX_ALIASED_MIB: usize = 64;
const MAX_ALIASED_BYTES: usize = MAX_ALIASED_MIB << 20;
/// A JSON value takes at least two bytes, so a stream of this size stays within [`MAX_VALUES`].
const MAX_JSON_STREAM_BYTES: usize = 2 * MAX_VALUES;

/// Parses the documents in `source`, leaving out the empty ones.
pub fn documents(source: &Arc<Source>) -> Result<Vec<YamlNode>, Problem> {
    parse_yaml(source).or_else(|problem| parse_json_stream(source).ok_or(problem))
}

/// Parses two or more JSON objects that simply follow each other. That is not valid YAML, but
/// kubectl accepts it.
fn parse_json_stream(source: &Arc<Source>) -> Option<Vec<YamlNode>> {
    // The stream only finds where each object ends, so that its size is checked before it is built.
    let mut stream = Deserializer::from_str(&source.text).into_iter::<IgnoredAny>();
    let mut documents = vec![];
    let mut previous_end = 0;
    while let Some(item) = stream.next() {
        let end = stream.byte_offset();
        if item.is_err() || end > MAX_JSON_STREAM_BYTES {
            return None;
        }

        let text = source.text[previous_end..end].trim_start();
        let object = Json::Object(serde_json::from_str(text).ok()?);
        let span = Span::new(source, end - text.len()..end);
        documents.push(YamlNode::from_json(object, &span));
        previous_end = end;
    }

    if documents.len() > 1 {
        Some(documents)
    } else {
        None
    }
}

fn parse_yaml(source: &Arc<Source>) -> Result<Vec<YamlNode>, Problem> {
    let mut builder = TreeBuilder::new(source);
    let mut documents = vec![];
    loop {
        let (event, span) = builder.next_event()?;
        if matches!(event, Event::StreamEnd { .. }) {
            return Ok(documents);
        }
        if !event.is_node() {
            continue;
        }

        let document = builder.build_node(event, span, 0)?;
        if !document.is_null() {
            documents.push(document);
        }
        // An anchor is only visible within its own document.
        builder.anchors.clear();
    }
}

/// A node that aliases can refer to.
struct Anchor {
    node: YamlNode,
    /// The number of levels below the node.
    height: usize,
}

/// Turns parser events into nodes, and enforces the limits across all documents of a file.
struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    source: &'a Arc<Source>,
    /// The completed anchors of the current document, by the parser's ID.
    anchors: HashMap<usize, Anchor>,
    value_count: usize,
    /// The estimated size of all copies that were made for anchors and aliases.
    aliased_bytes: usize,
    /// The deepest level reached within the node that is being built.
    deepest_level: usize,
}

impl<'a> TreeBuilder<'a> {
    fn new(source: &'a Arc<Source>) -> Self {
        let mut options = Options::default();
        // kubectl adds a newline to a file that does not end with one.
        options.block_scalar_eof_without_line_feed = false;
        Self {
            parser: Parser::new_from_str_with_options(&source.text, options),
            source,
            anchors: HashMap::new(),
            value_count: 0,
            aliased_bytes: 0,
            deepest_level: 0,
        }
    }

    /// Returns the next event that is not a comment.
    fn next_event(&mut self) -> Result<(Event<'a>, Span), Problem> {
        let source = self.source;
        loop {
            match self.parser.next_event() {
                Some(Ok((Event::Comment { .. }, _))) => {}
                Some(Ok((event, position))) => {
                    let bytes = position.byte_range().unwrap_or_default();
                    return Ok((event, Span::new(source, bytes)));
                }
                Some(Err(error)) => {
                    let offset = error.marker().byte_offset().unwrap_or_default();
                    let span = Span::new(source, offset..offset);
                    let message = format!("this is not valid YAML: {}", error.info());
                    return Err(Problem::at(&span, message));
                }
                None => {
                    let span = Span::new(source, 0..0);
                    return Err(Problem::at(&span, "the file ends in the middle of a value"));
                }
            }
        }
    }

    /// Builds the node that starts with `event`, consuming the events of its children.
    fn build_node(
        &mut self,
        event: Event<'a>,
        span: Span,
        depth: usize,
    ) -> Result<YamlNode, Problem> {
        self.count_value(&span)?;

        // The level is tracked afresh within each node, because an anchor needs its own height.
        let outer_deepest_level = std::mem::take(&mut self.deepest_level);
        self.record_depth(depth, &span)?;

        let anchor_id = event.anchor_id();
        let value = match event {
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id, &span, depth)?,
            Event::Scalar {
                value, style, tag, ..
            } => scalar_value(value.into_owned(), style, tag.as_deref()),
            Event::SequenceStart { .. } => Value::List(self.build_children(depth)?),
            Event::MappingStart { .. } => {
                let children = self.build_children(depth)?;
                Value::Map(merge_keys::resolve_entries(children)?)
            }
            _ => return Err(Problem::at(&span, "this is not valid YAML")),
        };
        let node = YamlNode { value, span };

        if let Some(anchor_id) = anchor_id {
            self.count_aliased_bytes(node.estimated_bytes(), &node.span)?;
            let anchor = Anchor {
                node: node.clone(),
                height: self.deepest_level - depth,
            };
            self.anchors.insert(anchor_id, anchor);
        }

        self.deepest_level = self.deepest_level.max(outer_deepest_level);
        Ok(node)
    }

    /// Builds the items of a list, or the alternating keys and values of a map.
    fn build_children(&mut self, parent_depth: usize) -> Result<Vec<YamlNode>, Problem> {
        let mut children = vec![];
        loop {
            let (event, span) = self.next_event()?;
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                return Ok(children);
            }
            if event.is_node() {
                children.push(self.build_node(event, span, parent_depth + 1)?);
            }
        }
    }

    /// Copies the value of an anchor, after checking that the copy stays within the limits.
    fn expand_alias(
        &mut self,
        anchor_id: usize,
        span: &Span,
        depth: usize,
    ) -> Result<Value, Problem> {
        // The parser rejects unknown anchors, so one that is missing here is still being built.
        let Some(anchor) = self.anchors.get(&anchor_id) else {
            return Err(Problem::at(span, "this alias contains itself"));
        };
        let bytes = anchor.node.estimated_bytes();
        let height = anchor.height;

        self.count_aliased_bytes(bytes, span)?;
        self.record_depth(depth + height, span)?;
        Ok(self.anchors[&anchor_id].node.value.clone())
    }

    fn count_value(&mut self, span: &Span) -> Result<(), Problem> {
        self.value_count += 1;
        if self.value_count > MAX_VALUES {
            let message = format!("the file holds more than the limit of {MAX_VALUES} values");
            return Err(Problem::at(span, message));
        }
        Ok(())
    }

    fn count_aliased_bytes(&mut self, bytes: usize, span: &Span) -> Result<(), Problem> {
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            let message = format!("aliases expand past the limit of {MAX_ALIASED_MIB} MiB");
            return Err(Problem::at(span, message));
        }
        Ok(())
    }

    fn record_depth(&mut self, depth: usize, span: &Span) -> Result<(), Problem> {
        self.deepest_level = self.deepest_level.max(depth);
        if depth > MAX_DEPTH {
            let message = format!("this is nested deeper than the limit of {MAX_DEPTH} levels");
            return Err(Problem::at(span, message));
        }
        Ok(())
    }
}

/// Decides from its style and tag whether a scalar is a string, or has a type to be resolved.
fn scalar_value(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Value {
    match tag {
        Some(tag) if matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null")) => {
            Value::Plain(text)
        }
        Some(tag) if tag.suffix() == "binary" => Value::Quoted(decode_binary(text)),
        None if matches!(style, ScalarStyle::Plain { .. }) => Value::Plain(text),
        _ => Value::Quoted(text),
    }
}

/// Decodes a `!!binary` scalar. Text that is not base64 is returned unchanged.
fn decode_binary(text: String) -> String {
    let encoded = text.replace(char::is_whitespace, "");
    match BASE64.decode(encoded) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Vec<Json>, String> {
        let source = Source::new("test.yaml", "", text);
        let documents = documents(&source).map_err(|problem| problem.message)?;
        documents
            .iter()
            .map(|document| document.to_json().map_err(|problem| problem.message))
            .collect()
    }

    #[test]
    fn scalars_follow_yaml_1_1() {
        let yaml =
            "[0644, yes, 'yes', 1e3, 1_000, 12345e678, 089, -0x1f, !!str 5, ~, 1.5, 2024-01-02]";
        let expected = json!([
            420,
            true,
            "yes",
            1000,
            1000,
            "12345e678",
            89,
            -31,
            "5",
            null,
            1.5,
            "2024-01-02"
        ]);
        assert_eq!(parse(yaml).unwrap()[0], expected);
    }

    #[test]
    fn the_later_of_a_key_and_a_merge_wins() {
        let yaml = "[&a {x: 1, z: 1}, {x: 2, <<: *a}, {<<: *a, x: 2}, {<<: [{x: 3}, *a]}]";
        let expected = json!([
            {"x": 1, "z": 1},
            {"x": 1, "z": 1},
            {"x": 2, "z": 1},
            {"x": 3, "z": 1}
        ]);
        assert_eq!(parse(yaml).unwrap()[0], expected);
    }

    #[test]
    fn empty_documents_are_skipped_and_json_objects_may_follow_each_other() {
        let documents = parse("---\n# off\n---\na: 1\n---\n").unwrap();
        assert_eq!(documents, [json!({"a": 1})]);

        let documents = parse("{\"a\": 1}\n{\"a\": \"2\"}").unwrap();
        assert_eq!(documents, [json!({"a": 1}), json!({"a": "2"})]);
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let doubling: String = (1..40)
            .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
            .collect();
        let error = parse(&format!("a0: &a0 x\n{doubling}")).unwrap_err();
        assert!(error.contains("aliases expand"));

        let deepening: String = (1..200)
            .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
            .collect();
        let error = parse(&format!("a0: &a0 x\n{deepening}")).unwrap_err();
        assert!(error.contains("nested deeper"));

        let error = parse(&"- ".repeat(150)).unwrap_err();
        assert!(error.contains("nested deeper"));

        assert!(parse("&a [*a]").is_err());
    }
}
