//! The tree of a parsed YAML document, and its conversion to JSON.

use serde_json::Value as Json;

use super::source::{Source, Span};
use super::{Problem, scalar};

/// A YAML value and its position in the source.
#[derive(Debug, Clone)]
pub struct YamlNode {
    pub value: Value,
    pub span: Span,
}

/// The content of a [`YamlNode`], with aliases and merge keys already resolved.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Value {
    /// An unquoted scalar. It is kept as written, so `1.30` can be read as a number or as text.
    Plain(String),
    /// A scalar that is always a string, such as a quoted or block scalar.
    Quoted(String),
    List(Vec<YamlNode>),
    /// Keys and values in the order of the file, including any duplicate keys.
    Map(Vec<(YamlNode, YamlNode)>),
    /// A placeholder for a value whose problem is already reported. It must not cause another.
    Invalid,
}

/// Nodes are equal if they have the same content, wherever they are written.
impl PartialEq for YamlNode {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Eq for YamlNode {}

impl std::hash::Hash for YamlNode {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl YamlNode {
    /// Wraps the value of a command-line flag in a string node, so that it can be checked like a
    /// value in a file.
    pub fn from_flag(flag: &str, text: &str) -> Self {
        let source = Source::new(flag, "", text);
        Self {
            value: Value::Quoted(text.into()),
            span: Span::for_source(&source),
        }
    }

    /// Converts JSON to a tree in which every node has the same `span`.
    pub fn from_json(json: Json, span: &Span) -> Self {
        let to_node = |json| Self::from_json(json, span);
        let value = match json {
            Json::String(text) => Value::Quoted(text),
            Json::Array(items) => Value::List(items.into_iter().map(to_node).collect()),
            Json::Object(fields) => {
                let entries = fields
                    .into_iter()
                    .map(|(key, value)| (to_node(key.into()), to_node(value)));
                Value::Map(entries.collect())
            }
            other => Value::Plain(other.to_string()),
        };
        Self {
            value,
            span: span.clone(),
        }
    }

    /// Returns the text of a scalar, whether or not it is quoted.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Quoted(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Plain(text) if scalar::is_null(text))
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.value, Value::Invalid)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Returns the entries of a map. Any other value has none.
    pub fn entries(&self) -> &[(YamlNode, YamlNode)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the items of a list. Any other value is treated as a list of one.
    pub fn items(&self) -> &[YamlNode] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the value of a field, unless it is missing or null. If the key is duplicated, the
    /// last one wins.
    pub fn get(&self, name: &str) -> Option<&YamlNode> {
        let (_, value) = self
            .entries()
            .iter()
            .rfind(|(key, _)| key.text() == Some(name))?;
        if value.is_null() { None } else { Some(value) }
    }

    /// Returns the text of a field, if its value is a scalar other than null.
    pub fn get_text(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    /// Like [`Self::get`], for a path of keys with dots between them.
    pub fn at(&self, path: &str) -> Option<&YamlNode> {
        path.split('.').try_fold(self, |node, key| node.get(key))
    }

    /// Returns the text at a path, unless it is empty.
    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    /// Returns the items at a path. There are none if it is missing.
    pub fn items_at(&self, path: &str) -> &[YamlNode] {
        self.at(path).map_or(&[], Self::items)
    }

    /// Whether the value at a path is true.
    pub fn is_true_at(&self, path: &str) -> bool {
        self.at(path).is_some_and(|node| {
            node.to_json()
                .is_ok_and(|json| json == true || json == "true")
        })
    }

    /// Copies a map without the given keys. Any other value is copied unchanged.
    pub fn without(&self, keys: &[&str]) -> Self {
        let Value::Map(entries) = &self.value else {
            return self.clone();
        };

        let kept = entries
            .iter()
            .filter(|(key, _)| !key.text().is_some_and(|name| keys.contains(&name)))
            .cloned()
            .collect();
        Self {
            value: Value::Map(kept),
            span: self.span.clone(),
        }
    }

    /// Iterates over this node and every key and value below it.
    pub fn descendants(&self) -> impl Iterator<Item = &YamlNode> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            match &node.value {
                Value::List(items) => unvisited.extend(items),
                Value::Map(entries) => {
                    for (key, value) in entries {
                        unvisited.push(key);
                        unvisited.push(value);
                    }
                }
                _ => {}
            }
            Some(node)
        })
    }

    /// Estimates how many bytes a copy of this tree takes, for the limits on expansion.
    pub fn estimated_bytes(&self) -> usize {
        self.descendants()
            .map(|node| size_of::<YamlNode>() + node.text().map_or(0, str::len))
            .sum()
    }

    /// Converts this value to the JSON that kubectl would send for it.
    pub fn to_json(&self) -> Result<Json, Problem> {
        match &self.value {
            Value::Plain(text) => {
                scalar::resolve(text).map_err(|message| Problem::at(&self.span, message))
            }
            Value::Quoted(text) => Ok(text.as_str().into()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|(key, value)| Ok((key.to_json_key()?, value.to_json()?)))
                .collect(),
            Value::Invalid => Ok(Json::Null),
        }
    }

    fn to_json_key(&self) -> Result<String, Problem> {
        match self.to_json()? {
            Json::String(text) => Ok(text),
            key @ (Json::Bool(_) | Json::Number(_)) => Ok(key.to_string()),
            // A leftover `{{ name }}` parses as a map whose key is another map.
            _ => Err(Problem::at(
                &self.span,
                "a key must be text; is this a template that was not rendered?",
            )),
        }
    }
}
