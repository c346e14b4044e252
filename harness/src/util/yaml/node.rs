//! The tree that a document parses to.

use serde_json::Value as Json;

use super::source::{Source, Span};
use super::{Problem, scalar};

#[derive(Debug, Clone)]
pub struct YamlNode {
    pub value: Value,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// An unquoted scalar. It keeps its spelling, so `1.30` can be read as a number or as text.
    Plain(String),
    Quoted(String),
    List(Vec<YamlNode>),
    /// In the file's order, with any duplicate keys.
    Map(Vec<(YamlNode, YamlNode)>),
    /// A value whose problem has been reported, so that it causes no second one.
    Invalid,
}

impl YamlNode {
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

    /// A map's entries; nothing for any other value.
    pub fn entries(&self) -> &[(YamlNode, YamlNode)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// A list's items, or the value itself as the only one.
    pub fn items(&self) -> &[YamlNode] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A field's value, unless it is missing or null.
    pub fn get(&self, name: &str) -> Option<&YamlNode> {
        let (_, value) = self
            .entries()
            .iter()
            .rfind(|(key, _)| key.text() == Some(name))?;
        Some(value).filter(|value| !value.is_null())
    }

    pub fn text_of(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    /// A map without these keys. Any other value stays as it is.
    pub fn without(&self, keys: &[&str]) -> Self {
        let kept = self
            .entries()
            .iter()
            .filter(|(key, _)| !key.text().is_some_and(|name| keys.contains(&name)));
        if self.is_map() {
            Self {
                value: Value::Map(kept.cloned().collect()),
                span: self.span.clone(),
            }
        } else {
            self.clone()
        }
    }

    /// A flag's value, as if a file had it.
    pub fn of_flag(flag: &str, text: &str) -> Self {
        Self {
            value: Value::Quoted(text.into()),
            span: Span::whole(&Source::new(flag, "", text)),
        }
    }

    /// This node and every key and value below it.
    pub fn descendants(&self) -> impl Iterator<Item = &YamlNode> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let node = unvisited.pop()?;
            match &node.value {
                Value::List(items) => unvisited.extend(items),
                Value::Map(entries) => {
                    unvisited.extend(entries.iter().flat_map(|(key, value)| [key, value]))
                }
                _ => {}
            }
            Some(node)
        })
    }

    /// About how many bytes a copy takes, for the limits on expansion.
    pub fn weight(&self) -> usize {
        self.descendants()
            .map(|node| size_of::<YamlNode>() + node.text().map_or(0, str::len))
            .sum()
    }

    /// What kubectl would send for this value.
    pub fn to_json(&self) -> Result<Json, Problem> {
        match &self.value {
            Value::Plain(text) => {
                scalar::resolve(text).map_err(|message| Problem::at(&self.span, message))
            }
            Value::Quoted(text) => Ok(text.as_str().into()),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|(key, value)| Ok((key.to_key()?, value.to_json()?)))
                .collect(),
            Value::Invalid => Ok(Json::Null),
        }
    }

    fn to_key(&self) -> Result<String, Problem> {
        match self.to_json()? {
            Json::String(text) => Ok(text),
            key @ (Json::Bool(_) | Json::Number(_)) => Ok(key.to_string()),
            _ => Err(Problem::at(
                &self.span,
                "a key must be text; is this a template that was not rendered?",
            )),
        }
    }

    pub(super) fn from_json(json: Json, span: &Span) -> Self {
        let child = |json| Self::from_json(json, span);
        let value = match json {
            Json::String(text) => Value::Quoted(text),
            Json::Array(items) => Value::List(items.into_iter().map(child).collect()),
            Json::Object(fields) => Value::Map(
                fields
                    .into_iter()
                    .map(|(key, value)| (child(key.into()), child(value)))
                    .collect(),
            ),
            other => Value::Plain(other.to_string()),
        };
        Self {
            value,
            span: span.clone(),
        }
    }
}
