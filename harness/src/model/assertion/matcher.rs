//! Compares a value with an assertion tree, and describes where they differ.
//!
//! The descriptions go into reports, so they must never show a Secret's data or the value of a
//! container's environment variable.

use std::borrow::Cow;
use std::mem::discriminant;

use serde_json::Value;

use super::{ClusterQuery, EvaluationError, Expression, Key, Scope, Text};
use crate::k8s::manifest::object_id;
use crate::model::redact::{REDACTED, holds_variables};
use crate::util::text::{abbreviated_list, joined};

const MAX_SHOWN_DIFFERENCES: usize = 6;
const MAX_SHOWN_BYTES: usize = 200;

/// A parsed assertion tree.
#[derive(Debug, Clone)]
pub enum Tree {
    /// The value must match each of these entries, and may have more fields.
    Map(Vec<(Key, Tree)>),
    /// The value must have exactly these items, in this order.
    List(Vec<Tree>),
    /// The value must equal this one.
    Scalar(Value),
    /// The value must match the result of this expression, whose input is the value itself.
    Computed(Expression),
}

impl Tree {
    pub fn parse(json: &Value) -> Result<Self, String> {
        match json {
            Value::Object(fields) => {
                let mut entries = vec![];
                for (key, value) in fields {
                    entries.push((key.parse::<Key>()?, Self::parse(value)?));
                }
                Ok(Self::Map(entries))
            }
            Value::Array(items) => {
                let items = items.iter().map(Self::parse).collect::<Result<_, _>>()?;
                Ok(Self::List(items))
            }
            Value::String(text) => match Text::parse_value(text)? {
                Text::Literal(text) => Ok(Self::Scalar(text.into())),
                Text::Computed(expression) => Ok(Self::Computed(expression)),
            },
            other => Ok(Self::Scalar(other.clone())),
        }
    }

    /// Makes the tree for an expression's result, in which no text is an expression.
    fn from_literal(json: Value) -> Self {
        match json {
            Value::Object(fields) => Self::Map(
                fields
                    .into_iter()
                    .map(|(name, value)| (Key::for_field(name), Self::from_literal(value)))
                    .collect(),
            ),
            Value::Array(items) => Self::List(items.into_iter().map(Self::from_literal).collect()),
            other => Self::Scalar(other),
        }
    }

    /// Returns the places where the value differs from the tree, which are none if it matches.
    /// An `Err` is a question that the scope needs the answer to first.
    pub fn differences(
        &self,
        value: &Value,
        scope: &Scope,
    ) -> Result<Vec<Difference>, ClusterQuery> {
        let mut comparison = Comparison {
            differences: vec![],
            is_secret: value["kind"] == "Secret",
        };
        comparison.compare(self, value, "", scope)?;
        Ok(comparison.differences)
    }

    /// Returns every expression in the tree's keys and values.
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

/// One place where a value does not match a tree.
#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    /// The place, such as `spec.containers[0].name`. It is empty for the value itself.
    pub path: String,
    /// What is wrong there, worded to follow the path: "is 1, not 2".
    pub message: String,
    /// Whether the two could not be compared, which shows neither a match nor a mismatch.
    pub is_undecided: bool,
}

impl Difference {
    /// Formats differences to follow a colon: a single one on the same line, and several on a line
    /// each.
    pub fn format_list(differences: &[Self]) -> String {
        let mut lines: Vec<String> = differences
            .iter()
            .take(MAX_SHOWN_DIFFERENCES)
            .map(|difference| format!("{} {}", difference.path, difference.message))
            .collect();
        if differences.len() > MAX_SHOWN_DIFFERENCES {
            let omitted = differences.len() - MAX_SHOWN_DIFFERENCES;
            lines.push(format!("… and {omitted} more"));
        }

        let prefix = if differences.len() > 1 { "\n  " } else { " " };
        let mut text = String::new();
        for line in lines {
            text += prefix;
            text += line.trim_start();
        }
        text
    }
}

/// Of objects that all differ from a tree, returns the one with the fewest differences and a
/// description of them. `None` means that there are no objects.
pub fn nearest_miss<'a>(
    compared: &'a [(&'a Value, Vec<Difference>)],
) -> Option<(&'a Value, String)> {
    let (object, differences) = compared
        .iter()
        .min_by_key(|(_, differences)| differences.len())?;

    let mut subject = object_id(object);
    if compared.len() > 1 {
        subject += &format!(", the nearest of {},", compared.len());
    }
    let description = format!("{subject} differs:{}", Difference::format_list(differences));
    Some((object, description))
}

/// The state of one comparison of a value with a tree.
struct Comparison {
    differences: Vec<Difference>,
    /// Whether the value is a Secret, none of whose strings may be shown.
    is_secret: bool,
}

impl Comparison {
    fn compare(
        &mut self,
        tree: &Tree,
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), ClusterQuery> {
        match tree {
            Tree::Map(entries) => {
                if entries.is_empty() && value.is_null() {
                    self.add_mismatch(path, "is null");
                }
                for (key, subtree) in entries {
                    self.compare_entry(key, subtree, value, path, scope)?;
                }
            }
            Tree::List(subtrees) => self.compare_list(subtrees, value, path, scope)?,
            Tree::Scalar(expected) => self.compare_scalar(expected, value, path),
            Tree::Computed(expression) => {
                if let Some(expected) = self.evaluate(expression, value, path, scope)? {
                    self.compare(&Tree::from_literal(expected), value, path, scope)?;
                }
            }
        }
        Ok(())
    }

    fn compare_list(
        &mut self,
        subtrees: &[Tree],
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), ClusterQuery> {
        match value {
            Value::Array(items) if items.len() == subtrees.len() => {
                for (index, (subtree, item)) in subtrees.iter().zip(items).enumerate() {
                    self.compare(subtree, item, &format!("{path}[{index}]"), scope)?;
                }
            }
            Value::Array(items) => {
                let found = self.describe(value, path);
                let message = format!("has {} items, not {}: {found}", items.len(), subtrees.len());
                self.add_mismatch(path, message);
            }
            Value::Null => self.add_mismatch(path, "is null, not a list"),
            _ => {
                let found = self.describe(value, path);
                self.add_undecided(path, format!("is {found}, not a list"));
            }
        }
        Ok(())
    }

    fn compare_scalar(&mut self, expected: &Value, value: &Value, path: &str) {
        if is_equal(expected, value) {
            return;
        }

        let message = format!(
            "is {}, not {}",
            self.describe(value, path),
            self.describe(expected, path)
        );
        let is_comparable =
            expected.is_null() || value.is_null() || discriminant(expected) == discriminant(value);
        if is_comparable {
            self.add_mismatch(path, message);
        } else {
            self.add_undecided(path, message + ", which is of another type");
        }
    }

    /// Compares the subtree of one key with what that key selects from `parent`.
    fn compare_entry(
        &mut self,
        key: &Key,
        subtree: &Tree,
        parent: &Value,
        parent_path: &str,
        scope: &Scope,
    ) -> Result<(), ClusterQuery> {
        let path = match &key.text {
            Text::Literal(name) => format!("{parent_path}.{name}"),
            Text::Computed(expression) => format!("{parent_path}.({})", expression.source),
        };
        let selected = match &key.text {
            Text::Literal(name) => self.field(parent, name, &path).map(Cow::Borrowed),
            Text::Computed(expression) => self
                .evaluate(expression, parent, &path, scope)?
                .map(Cow::Owned),
        };
        let Some(selected) = selected.as_deref() else {
            return Ok(());
        };

        let scope_with_binding = key
            .binding
            .as_ref()
            .map(|name| scope.with(name, selected.clone()));
        let scope = scope_with_binding.as_ref().unwrap_or(scope);

        let first_new = self.differences.len();
        match &key.index_variable {
            None => self.compare(subtree, selected, &path, scope)?,
            Some(index_name) => self.compare_each(index_name, subtree, selected, &path, scope)?,
        }

        // "is false, not true" explains little, so add the values that the expression compared.
        if let Some(expression) = key.text.expression()
            && self.differences.len() > first_new
            && (selected.is_boolean() || selected.is_null())
        {
            let operands = expression.compared_values(parent, scope);
            let descriptions = operands.iter().map(|operand| self.describe(operand, &path));
            let found = joined(descriptions, " and ");
            if !found.is_empty() {
                self.differences[first_new].message += &format!("; it found {found}");
            }
        }
        Ok(())
    }

    /// Compares a subtree with each element of a list or a map, binding the element's index or key
    /// to `$index_name`.
    fn compare_each(
        &mut self,
        index_name: &str,
        subtree: &Tree,
        value: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<(), ClusterQuery> {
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
                let found = self.describe(value, path);
                self.add_undecided(path, format!("is {found}, which has no elements"));
                return Ok(());
            }
        };

        for (index, element) in elements {
            let element_path = format!("{path}[{index}]");
            let element_scope = scope.with(index_name, index);
            self.compare(subtree, element, &element_path, &element_scope)?;
        }
        Ok(())
    }

    /// Returns a field of `parent`, or records that there is none.
    fn field<'a>(&mut self, parent: &'a Value, name: &str, path: &str) -> Option<&'a Value> {
        if let Some(field) = parent.get(name) {
            return Some(field);
        }

        if parent.is_object() || parent.is_null() {
            self.add_mismatch(path, "is missing");
        } else {
            let found = self.describe(parent, path);
            self.add_undecided(path, format!("can't be a field of {found}"));
        }
        None
    }

    /// Returns the value of an expression, or records why it has none.
    fn evaluate(
        &mut self,
        expression: &Expression,
        data: &Value,
        path: &str,
        scope: &Scope,
    ) -> Result<Option<Value>, ClusterQuery> {
        match expression.evaluate(data, scope) {
            Ok(value) => Ok(Some(value)),
            Err(EvaluationError::NeedsCluster(question)) => Err(question),
            Err(EvaluationError::Invalid(cause)) => {
                self.add_undecided(path, format!("can't be evaluated: {cause}"));
                Ok(None)
            }
        }
    }

    fn add_mismatch(&mut self, path: &str, message: impl Into<String>) {
        self.differences.push(Difference {
            path: path.trim_start_matches('.').into(),
            message: message.into(),
            is_undecided: false,
        });
    }

    fn add_undecided(&mut self, path: &str, message: String) {
        self.differences.push(Difference {
            path: path.trim_start_matches('.').into(),
            message,
            is_undecided: true,
        });
    }

    /// Describes a value for a message. A map or a nested list could hold anything, such as a
    /// password in an environment, so only its keys or its length are given.
    fn describe(&self, value: &Value, path: &str) -> String {
        let is_sensitive = self.is_secret || leads_to_environment_value(path);
        match value {
            Value::Object(fields) => format!("a map of {}", abbreviated_list(fields.keys())),
            Value::Array(items) if is_sensitive || !items.iter().all(is_scalar) => {
                format!("a list of {}", items.len())
            }
            Value::String(_) if is_sensitive => REDACTED.into(),
            _ => shorten(value.to_string()),
        }
    }
}

/// Cuts a long text short at a space. Cutting within a word could leave part of a secret, which
/// would not be recognised, and so not redacted.
fn shorten(text: String) -> String {
    if text.len() <= MAX_SHOWN_BYTES {
        return text;
    }
    let start = &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)];
    let words = start.rsplit_once(' ').map_or("", |(words, _)| words);
    format!("a long text that begins {words}…")
}

/// Whether a path, with the expressions in it, names a field such as `env` and then takes a
/// `value`, either by that name or together with all other fields.
fn leads_to_environment_value(path: &str) -> bool {
    let takes_every_field = [".*", "values(", "items(", "to_string("]
        .iter()
        .any(|syntax| path.contains(syntax));

    // The second `any` goes on from where the first one stopped.
    let mut fields = path.split(|c: char| !c.is_ascii_alphanumeric());
    fields.any(holds_variables) && (takes_every_field || fields.any(|field| field == "value"))
}

fn is_scalar(value: &Value) -> bool {
    !value.is_object() && !value.is_array()
}

/// Compares as JSON does, except that an integer equals the float of the same value.
fn is_equal(a: &Value, b: &Value) -> bool {
    a == b || (a.is_f64() != b.is_f64() && a.as_f64().is_some() && a.as_f64() == b.as_f64())
}
