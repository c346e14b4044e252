//! One of the user's values, and the other values that can be rendered in its place.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::util::json::{self, Key};

const FIRST_MARKER_NUMBER: u32 = 20_001;
/// The greatest number of a template's string literals that are tried in place of one value.
const MAX_COMPARED_LITERALS: usize = 8;

/// A scalar or an empty list in the user's values.
#[derive(Clone)]
pub struct Leaf<'a> {
    pub path: Vec<Key>,
    pub value: &'a Value,
    /// A value of a similar type that is in no other leaf, and not in the original render.
    pub marker: Value,
}

/// A value to set for one render.
pub struct Override<'a> {
    pub path: &'a [Key],
    pub value: Value,
}

/// Makes a leaf of each path and value, with a marker that `original_render` does not contain.
pub fn with_markers<'a>(
    values: Vec<(Vec<Key>, &'a Value)>,
    original_render: &str,
) -> Vec<Leaf<'a>> {
    let unused_numbers =
        (FIRST_MARKER_NUMBER..).filter(|number| !original_render.contains(&number.to_string()));
    values
        .into_iter()
        .zip(unused_numbers)
        .map(|((path, value), number)| Leaf {
            path,
            value,
            marker: marker_for(value, number),
        })
        .collect()
}

fn marker_for(value: &Value, number: u32) -> Value {
    let text = format!("lf{number}x");
    match value {
        Value::Number(_) => json!(number),
        Value::Array(_) => json!([text]),
        _ => json!(text),
    }
}

impl Leaf<'_> {
    /// Returns the override that replaces the value with `value`.
    pub fn set_to(&self, value: Value) -> Override<'_> {
        Override {
            path: &self.path,
            value,
        }
    }

    /// Returns the override that replaces the value with its marker.
    pub fn set_to_marker(&self) -> Override<'_> {
        self.set_to(self.marker.clone())
    }

    /// Returns the override that negates a switch.
    pub fn flip(&self) -> Override<'_> {
        self.set_to(Value::Bool(self.value == false))
    }

    /// Whether `render` contains the first line of the value. Switches and empty values never
    /// count, because their text says nothing about where it came from.
    pub fn value_appears_in(&self, render: &str) -> bool {
        if self.value.is_boolean() || !json::is_truthy(self.value) {
            return false;
        }
        let text = plain_text(self.value);
        render.contains(text.lines().next().unwrap_or_default())
    }

    /// Whether `render` contains the marker or, if the marker is a list, its only item.
    pub fn marker_appears_in(&self, render: &str) -> bool {
        let scalar = self.marker.get(0).unwrap_or(&self.marker);
        render.contains(&plain_text(scalar))
    }

    /// Returns the value that a template would treat as "off", or `None` if it is off already.
    pub fn falsy_value(&self) -> Option<Value> {
        if !json::is_truthy(self.value) {
            None
        } else if self.value.is_number() {
            Some(json!(0))
        } else {
            Some(json!(""))
        }
    }

    /// Returns values to try in the place of this one: any template that prints or tests it treats
    /// one of them differently.
    pub fn other_values(&self) -> Vec<Value> {
        match self.value.as_bool() {
            Some(is_on) => vec![Value::Bool(!is_on)],
            None => [self.marker.clone()]
                .into_iter()
                .chain(self.falsy_value())
                .collect(),
        }
    }

    /// Whether `templates` refer to the value by its last two keys, or by its only one.
    pub fn is_mentioned_in(&self, templates: &str) -> bool {
        let fields = self.path.iter().map_while(|key| match key {
            Key::Field(name) => Some(name.as_str()),
            Key::Index(_) => None,
        });
        let fields: Vec<&str> = ["Values"].into_iter().chain(fields).collect();
        let reference = fields[fields.len().saturating_sub(2)..].join(".");
        let mut following = templates.split(&reference).skip(1);
        following.any(|rest| !rest.starts_with(char::is_alphanumeric))
    }

    /// Returns the strings that `templates` may compare the value with. These are the other string
    /// literals in the `{{ … }}` actions that mention the value's name.
    pub fn compared_literals(&self, templates: &str) -> Vec<String> {
        let Some(Key::Field(name)) = self.path.last() else {
            return Vec::new();
        };
        let Some(current) = self.value.as_str() else {
            return Vec::new();
        };

        let field_access = format!(".{name}");
        let actions = template_actions(templates).filter(|action| action.contains(&field_access));
        // Every second piece between double quotes is the inside of a literal.
        let literals: BTreeSet<&str> = actions
            .flat_map(|action| action.split('"').skip(1).step_by(2))
            .filter(|literal| *literal != current)
            .collect();
        literals
            .into_iter()
            .take(MAX_COMPARED_LITERALS)
            .map(String::from)
            .collect()
    }
}

/// Iterates over what is inside each `{{ … }}` of `templates`.
pub fn template_actions(templates: &str) -> impl Iterator<Item = &str> {
    templates
        .split("{{")
        .filter_map(|rest| rest.split("}}").next())
}

/// Returns a string without its quotes, and any other value as JSON.
pub fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
