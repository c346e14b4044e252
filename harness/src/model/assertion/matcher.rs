//! Compares a value with an assertion tree.

use serde_json::Value;

use super::{Expression, Key, Question, Scope, Stop, Text};
use crate::util::text::joined;

const MAX_SHOWN_DIFFERENCES: usize = 6;
const MAX_SHOWN_CHARACTERS: usize = 200;

#[derive(Debug, Clone)]
pub enum Tree {
    /// The value has these, and may have more.
    Map(Vec<(Key, Tree)>),
    /// The value has exactly these, in this order.
    List(Vec<Tree>),
    Scalar(Value),
    Computed(Expression),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub path: String,
    pub complaint: String,
    /// Whether the two could not be compared, which shows neither that they match nor that they don't.
    pub is_undecided: bool,
}

struct Comparison {
    differences: Vec<Difference>,
    hides_values: bool,
}

impl Tree {
    pub fn parse(json: &Value) -> Result<Self, String> {
        Ok(match json {
            Value::Object(fields) => Self::Map(
                fields
                    .iter()
                    .map(|(key, value)| Ok((key.parse()?, Self::parse(value)?)))
                    .collect::<Result<_, String>>()?,
            ),
            Value::Array(items) => {
                Self::List(items.iter().map(Self::parse).collect::<Result<_, _>>()?)
            }
            Value::String(text) => match Text::of_value(text)? {
                Text::Literal(text) => Self::Scalar(text.into()),
                Text::Computed(expression) => Self::Computed(expression),
            },
            other => Self::Scalar(other.clone()),
        })
    }

    /// The tree of a computed value, in which no text is an expression.
    fn literal(json: Value) -> Self {
        let key = |name| Key {
            each: None,
            text: Text::Literal(name),
            binds: None,
            is_a_trap: false,
        };
        match json {
            Value::Object(fields) => Self::Map(
                fields
                    .into_iter()
                    .map(|(name, value)| (key(name), Self::literal(value)))
                    .collect(),
            ),
            Value::Array(items) => Self::List(items.into_iter().map(Self::literal).collect()),
            other => Self::Scalar(other),
        }
    }

    /// None if the value matches.
    pub fn differences(&self, value: &Value, scope: &Scope) -> Result<Vec<Difference>, Question> {
        let mut comparison = Comparison {
            differences: vec![],
            hides_values: value["kind"] == "Secret",
        };
        comparison.compare(self, value, "", scope)?;
        Ok(comparison.differences)
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, tree)| key.text.expression().into_iter().chain(tree.expressions()))
                .collect(),
            Self::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Self::Scalar(_) => vec![],
            Self::Computed(expression) => vec![expression],
        }
    }
}

impl Comparison {
    fn compare(
        &mut self,
        tree: &Tree,
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), Question> {
        match (tree, value) {
            (Tree::Map(entries), Value::Null) if entries.is_empty() => self.differ(path, "is null"),
            (Tree::Map(entries), _) => entries
                .iter()
                .try_for_each(|(key, tree)| self.entry(key, tree, value, path, scope))?,
            (Tree::List(trees), Value::Array(items)) if trees.len() == items.len() => {
                for (index, (tree, item)) in trees.iter().zip(items).enumerate() {
                    self.compare(tree, item, &format!("{path}[{index}]"), scope)?;
                }
            }
            (Tree::List(trees), Value::Array(items)) => self.differ(
                path,
                format!(
                    "has {} items, not {}: {}",
                    items.len(),
                    trees.len(),
                    self.shown(value, path)
                ),
            ),
            (Tree::List(_), Value::Null) => self.differ(path, "is null, not a list"),
            (Tree::List(_), _) => {
                self.give_up(path, format!("is {}, not a list", self.shown(value, path)))
            }
            (Tree::Computed(expression), _) => {
                if let Some(wanted) = self.evaluate(expression, value, path, scope)? {
                    self.compare(&Tree::literal(wanted), value, path, scope)?;
                }
            }
            (Tree::Scalar(wanted), _) if is_equal(wanted, value) => {}
            (Tree::Scalar(wanted), _) => {
                let complaint = format!(
                    "is {}, not {}",
                    self.shown(value, path),
                    self.shown(wanted, path)
                );
                let is_comparable = wanted.is_null()
                    || value.is_null()
                    || std::mem::discriminant(wanted) == std::mem::discriminant(value);
                if is_comparable {
                    self.differ(path, complaint)
                } else {
                    self.give_up(path, complaint + ", which is of another type")
                }
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        key: &Key,
        tree: &Tree,
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), Question> {
        let (path, computed) = match &key.text {
            Text::Literal(name) => (format!("{path}.{name}"), None),
            Text::Computed(expression) => {
                let path = format!("{path}.({})", expression.source);
                let Some(computed) = self.evaluate(expression, value, &path, scope)? else {
                    return Ok(());
                };
                (path, Some(computed))
            }
        };
        let inner = match (&key.text, &computed) {
            (_, Some(computed)) => computed,
            (Text::Literal(name), None) if let Some(field) = value.get(name) => field,
            _ if value.is_object() || value.is_null() => {
                return {
                    self.differ(&path, "is missing");
                    Ok(())
                };
            }
            _ => {
                return {
                    self.give_up(
                        &path,
                        format!("can't be a field of {}", self.shown(value, &path)),
                    );
                    Ok(())
                };
            }
        };
        let bound = key
            .binds
            .as_ref()
            .map(|name| scope.with(name, inner.clone()));
        let (scope, before) = (bound.as_ref().unwrap_or(scope), self.differences.len());
        match &key.each {
            None => self.compare(tree, inner, &path, scope)?,
            Some(index) => self.each(index, tree, inner, &path, scope)?,
        }
        if let Some(expression) = key.text.expression().filter(|_| {
            self.differences.len() > before && inner.as_bool().is_some() | inner.is_null()
        }) {
            let compared = joined(
                expression
                    .compared(value, scope)
                    .iter()
                    .map(|side| self.shown(side, &path)),
                " and ",
            );
            self.differences[before].complaint += &if compared.is_empty() {
                compared
            } else {
                format!("; it found {compared}")
            };
        }
        Ok(())
    }

    fn each(
        &mut self,
        name: &str,
        tree: &Tree,
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), Question> {
        let elements: Vec<(Value, &Value)> = match value {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| (index.into(), item))
                .collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (key.as_str().into(), field))
                .collect(),
            _ => {
                return {
                    self.give_up(
                        path,
                        format!("is {}, which has no elements", self.shown(value, path)),
                    );
                    Ok(())
                };
            }
        };
        elements.into_iter().try_for_each(|(index, element)| {
            self.compare(
                tree,
                element,
                &format!("{path}[{index}]"),
                &scope.with(name, index),
            )
        })
    }

    fn evaluate(
        &mut self,
        expression: &Expression,
        data: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<Option<Value>, Question> {
        match expression.evaluate(data, scope) {
            Ok(value) => return Ok(Some(value)),
            Err(Stop::Asks(question)) => return Err(question),
            Err(Stop::Invalid(cause)) => self.give_up(path, format!("can't be evaluated: {cause}")),
        }
        Ok(None)
    }

    fn differ(&mut self, path: &str, complaint: impl Into<String>) {
        self.differences.push(Difference {
            path: path.trim_start_matches('.').into(),
            complaint: complaint.into(),
            is_undecided: false,
        });
    }

    fn give_up(&mut self, path: &str, complaint: String) {
        self.differences.push(Difference {
            path: path.trim_start_matches('.').into(),
            complaint,
            is_undecided: true,
        });
    }

    /// A list or a map could hold anything, such as a password in an environment, so only its size is told.
    fn shown(&self, value: &Value, path: &str) -> String {
        let is_hidden = self.hides_values || leads_to_an_environment_value(path);
        let is_flat = |items: &Vec<Value>| {
            items
                .iter()
                .all(|item| !item.is_object() && !item.is_array())
        };
        match value {
            Value::Object(fields) => format!(
                "a map of {}",
                crate::util::text::abbreviated_list(fields.keys())
            ),
            Value::Array(items) if !is_flat(items) || is_hidden => {
                format!("a list of {}", items.len())
            }
            Value::String(_) if is_hidden => crate::model::redact::REDACTED.into(),
            _ => {
                let text = value.to_string();
                let end = text.floor_char_boundary(MAX_SHOWN_CHARACTERS);
                // Part of a secret would not be recognised, and so not redacted.
                if end < text.len() {
                    format!(
                        "a long text that begins {}…",
                        text[..end].rsplit_once(' ').map_or("", |(words, _)| words)
                    )
                } else {
                    text
                }
            }
        }
    }
}

/// Whether a path, with the expressions in it, names `env` and then takes a `value`, by its name or with all other fields.
fn leads_to_an_environment_value(path: &str) -> bool {
    let mut fields = path.split(|c: char| !c.is_ascii_alphanumeric());
    let takes_every_field = [".*", "values(", "items(", "to_string("]
        .iter()
        .any(|sign| path.contains(sign));
    fields.any(crate::model::redact::holds_variables)
        && (takes_every_field || fields.any(|field| field == "value"))
}

fn is_equal(a: &Value, b: &Value) -> bool {
    a == b || (a.is_f64() != b.is_f64() && a.as_f64().is_some() && a.as_f64() == b.as_f64())
}

impl Difference {
    /// On one line if there is one, and otherwise on a line each.
    pub fn list(differences: &[Self]) -> String {
        let lines = differences
            .iter()
            .take(MAX_SHOWN_DIFFERENCES)
            .map(|own| format!("{} {}", own.path, own.complaint));
        let more = (differences.len() > MAX_SHOWN_DIFFERENCES)
            .then(|| format!("… and {} more", differences.len() - MAX_SHOWN_DIFFERENCES));
        let lead = if differences.len() > 1 { "\n  " } else { " " };
        lines
            .chain(more)
            .map(|line| format!("{lead}{}", line.trim_start()))
            .collect()
    }
}

/// Of objects that all differ, the one that differs least.
pub fn nearest_miss<'a>(
    compared: &'a [(&'a Value, Vec<Difference>)],
) -> Option<(&'a Value, String)> {
    let (object, differences) = compared
        .iter()
        .min_by_key(|(_, differences)| differences.len())?;
    let among = if compared.len() > 1 {
        format!(", the nearest of {},", compared.len())
    } else {
        String::new()
    };
    Some((
        object,
        format!(
            "{}{among} differs:{}",
            crate::k8s::manifest::id_of(object),
            Difference::list(differences)
        ),
    ))
}
