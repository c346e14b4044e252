//! Replaces each `(expression)` in an object with its value.

use serde_json::Value;

use super::{Scope, Stop, Text};

pub fn fill(template: &Value, data: &Value, scope: &Scope) -> Result<Value, Stop> {
    match template {
        Value::String(text) => match Text::of_value(text).map_err(Stop::Invalid)? {
            Text::Literal(text) => Ok(text.into()),
            Text::Computed(expression) => {
                expression.evaluate(data, scope).map_err(|stop| match stop {
                    Stop::Invalid(cause) => {
                        Stop::Invalid(format!("{text} can't be evaluated: {cause}"))
                    }
                    question => question,
                })
            }
        },
        Value::Array(items) => items.iter().map(|item| fill(item, data, scope)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| Ok((fill_text(key, scope)?, fill(value, data, scope)?)))
            .collect(),
        other => Ok(other.clone()),
    }
}

pub fn fill_text(text: &str, scope: &Scope) -> Result<String, Stop> {
    match fill(&text.into(), &Value::Null, scope)? {
        Value::String(value) => Ok(value),
        _ => Err(Stop::Invalid(format!("{text} must come to a string"))),
    }
}
