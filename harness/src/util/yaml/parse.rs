//! Builds trees from the parser's events, resolving aliases and merge keys within limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::Engine;
use serde_saphyr::granit_parser::{self as granit, Event, Parser, ScalarStyle, StrInput};

use super::Problem;
use super::node::{Value, YamlNode};
use super::source::{Source, Span};

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 5_000_000;
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// The documents of a file, without the empty ones.
pub fn documents(source: &Arc<Source>) -> Result<Vec<YamlNode>, Problem> {
    yaml_documents(source).or_else(|problem| json_stream(source).ok_or(problem))
}

/// kubectl also reads JSON objects that simply follow each other, which is not YAML.
fn json_stream(source: &Arc<Source>) -> Option<Vec<YamlNode>> {
    let mut stream =
        serde_json::Deserializer::from_str(&source.text).into_iter::<serde::de::IgnoredAny>();
    let (mut documents, mut end) = (vec![], 0);
    while let Some(next) = stream.next() {
        next.ok()?;
        let text = source.text[end..stream.byte_offset()].trim_start();
        end = stream.byte_offset();
        // A value takes at least two bytes, so this stays within the limit on values.
        if end > 2 * MAX_VALUES {
            return None;
        }
        let object = serde_json::Value::Object(serde_json::from_str(text).ok()?);
        documents.push(YamlNode::from_json(
            object,
            &Span {
                source: source.clone(),
                bytes: end - text.len()..end,
            },
        ));
    }
    Some(documents).filter(|documents| documents.len() > 1)
}

fn yaml_documents(source: &Arc<Source>) -> Result<Vec<YamlNode>, Problem> {
    let mut options = granit::Options::default();
    // kubectl ends the last line of a file, if the file does not.
    options.block_scalar_eof_without_line_feed = false;
    let mut builder = Builder {
        parser: Parser::new_from_str_with_options(&source.text, options),
        source,
        anchors: HashMap::new(),
        values: 0,
        aliased_bytes: 0,
        deepest: 0,
    };
    let mut documents = vec![];
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(documents),
            (event, span) if event.is_node() => {
                documents.extend(
                    Some(builder.node(event, span, 0)?).filter(|document| !document.is_null()),
                );
                builder.anchors.clear();
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    source: &'a Arc<Source>,
    /// Each anchored node, with the number of levels below it.
    anchors: HashMap<usize, (YamlNode, usize)>,
    values: usize,
    aliased_bytes: usize,
    /// The deepest level reached within the node that is being built.
    deepest: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        let span = |bytes| Span {
            source: self.source.clone(),
            bytes,
        };
        loop {
            match self.parser.next_event() {
                Some(Ok((Event::Comment { .. }, _))) => {}
                Some(Ok((event, place))) => {
                    return Ok((event, span(place.byte_range().unwrap_or_default())));
                }
                Some(Err(error)) => {
                    let at = error.marker().byte_offset().unwrap_or_default();
                    return Err(Problem::at(
                        &span(at..at),
                        format!("this is not valid YAML: {}", error.info()),
                    ));
                }
                None => {
                    return Err(Problem::at(
                        &span(0..0),
                        "the file ends in the middle of a value",
                    ));
                }
            }
        }
    }

    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<YamlNode, Problem> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Problem::at(
                &span,
                format!("the file holds more than the limit of {MAX_VALUES} values"),
            ));
        }
        let deepest_outside = std::mem::replace(&mut self.deepest, 0);
        self.reach(depth, &span)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, &span, depth)?,
            Event::Scalar {
                value, style, tag, ..
            } => scalar(
                value.into_owned(),
                style,
                tag.as_deref().and_then(granit::Tag::core_suffix),
                tag.as_deref(),
            ),
            Event::SequenceStart { .. } => Value::List(self.children(depth)?),
            Event::MappingStart { .. } => Value::Map(merged(self.children(depth)?)?),
            _ => return Err(Problem::at(&span, "this is not valid YAML")),
        };
        let node = YamlNode { value, span };
        if let Some(anchor) = anchor {
            self.charge(node.weight(), &node.span)?;
            self.anchors
                .insert(anchor, (node.clone(), self.deepest - depth));
        }
        self.deepest = self.deepest.max(deepest_outside);
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<YamlNode>, Problem> {
        let mut children = vec![];
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => return Ok(children),
                (event, span) if event.is_node() => {
                    children.push(self.node(event, span, depth + 1)?)
                }
                _ => {}
            }
        }
    }

    fn alias(&mut self, anchor: usize, span: &Span, depth: usize) -> Result<Value, Problem> {
        let (node, height) = self
            .anchors
            .get(&anchor)
            .ok_or_else(|| Problem::at(span, "this alias contains itself"))?;
        let (weight, height) = (node.weight(), *height);
        self.charge(weight, span)?;
        self.reach(depth + height, span)?;
        Ok(self.anchors[&anchor].0.value.clone())
    }

    fn charge(&mut self, bytes: usize, span: &Span) -> Result<(), Problem> {
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            return Err(Problem::at(
                span,
                format!(
                    "aliases expand past the limit of {} MiB",
                    MAX_ALIASED_BYTES >> 20
                ),
            ));
        }
        Ok(())
    }

    fn reach(&mut self, depth: usize, span: &Span) -> Result<(), Problem> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            return Err(Problem::at(
                span,
                format!("this is nested deeper than the limit of {MAX_DEPTH} levels"),
            ));
        }
        Ok(())
    }
}

fn scalar(
    text: String,
    style: ScalarStyle,
    core_tag: Option<&str>,
    tag: Option<&granit::Tag>,
) -> Value {
    match (core_tag, tag) {
        (Some("int" | "float" | "bool" | "null"), _) => Value::Plain(text),
        (_, Some(tag)) if tag.suffix() == "binary" => {
            let bytes = base64::engine::general_purpose::STANDARD
                .decode(text.replace(char::is_whitespace, ""));
            Value::Quoted(bytes.map_or(text, |bytes| String::from_utf8_lossy(&bytes).into()))
        }
        (_, None) if matches!(style, ScalarStyle::Plain { .. }) => Value::Plain(text),
        _ => Value::Quoted(text),
    }
}

/// Pairs keys with values. As in kubectl, whichever of a key and a `<<` comes later wins.
fn merged(children: Vec<YamlNode>) -> Result<Vec<(YamlNode, YamlNode)>, Problem> {
    let mut entries: Vec<(YamlNode, YamlNode, bool)> = vec![];
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        if !matches!(&key.value, Value::Plain(text) if text == "<<") {
            entries.push((key, value, false));
            continue;
        }
        for map in value.items().iter().rev() {
            if !map.is_map() {
                return Err(Problem::at(&map.span, "`<<` takes a map or a list of maps"));
            }
            entries.extend(
                map.entries()
                    .iter()
                    .map(|(key, value)| (key.clone(), value.clone(), true)),
            );
        }
    }
    if entries.iter().any(|(.., is_merged)| *is_merged) {
        // Overriding is what a merge is for, so only keys that were written twice stay as duplicates.
        let (mut later, mut later_merged) = (HashSet::new(), HashSet::new());
        entries.reverse();
        entries.retain(|(key, _, is_merged)| {
            let name = key.text().map(String::from);
            let is_overridden =
                later_merged.contains(&name) || (*is_merged && later.contains(&name));
            if *is_merged {
                &mut later_merged
            } else {
                &mut later
            }
            .insert(name);
            !is_overridden
        });
        entries.reverse();
    }
    Ok(entries
        .into_iter()
        .map(|(key, value, _)| (key, value))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Vec<serde_json::Value>, String> {
        let documents =
            documents(&Source::new("test.yaml", "", text)).map_err(|problem| problem.message)?;
        documents
            .iter()
            .map(|document| document.to_json().map_err(|problem| problem.message))
            .collect()
    }

    #[test]
    fn scalars_follow_yaml_1_1() {
        let got = read(
            "[0644, yes, 'yes', 1e3, 1_000, 12345e678, 089, -0x1f, !!str 5, ~, 1.5, 2024-01-02]",
        );
        assert_eq!(
            got.unwrap()[0],
            json!([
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
            ])
        );
    }

    #[test]
    fn the_later_of_a_key_and_a_merge_wins() {
        let got =
            read("[&a {x: 1, z: 1}, {x: 2, <<: *a}, {<<: *a, x: 2}, {<<: [{x: 3}, *a]}]").unwrap();
        assert_eq!(
            got[0],
            json!([{"x": 1, "z": 1}, {"x": 1, "z": 1}, {"x": 2, "z": 1}, {"x": 3, "z": 1}])
        );
    }

    #[test]
    fn empty_documents_are_skipped_and_json_objects_may_follow_each_other() {
        assert_eq!(
            read("---\n# off\n---\na: 1\n---\n").unwrap(),
            [json!({"a": 1})]
        );
        assert_eq!(
            read("{\"a\": 1}\n{\"a\": \"2\"}").unwrap(),
            [json!({"a": 1}), json!({"a": "2"})]
        );
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let doubling: String = (1..40)
            .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
            .collect();
        assert!(
            read(&format!("a0: &a0 x\n{doubling}"))
                .unwrap_err()
                .contains("aliases expand")
        );
        let deepening: String = (1..200)
            .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
            .collect();
        assert!(
            read(&format!("a0: &a0 x\n{deepening}"))
                .unwrap_err()
                .contains("nested deeper")
        );
        assert!(
            read(&"- ".repeat(150))
                .unwrap_err()
                .contains("nested deeper")
        );
        assert!(read("&a [*a]").is_err());
    }
}
