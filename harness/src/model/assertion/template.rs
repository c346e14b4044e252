//! Fills in Chainsaw's templates: objects in which a key or a string may be an `(expression)`.

use serde_json::Value;

use super::{EvaluationError, Scope, Text};

/// Replaces each expression in `template` with its value. Expressions in values get `data` as their
/// input, and those in keys get null.
pub fn fill(template: &Value, data: &Value, scope: &Scope) -> Result<Value, EvaluationError> {
    match template {
        Value::String(text) => evaluate_string(text, data, scope),
        Value::Array(items) => items.iter().map(|item| fill(item, data, scope)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| Ok((fill_text(key, scope)?, fill(value, data, scope)?)))
            .collect(),
        other => Ok(other.clone()),
    }
}

/// Fills in a text that has to stay a string, such as a key or a name.
pub fn fill_text(text: &str, scope: &Scope) -> Result<String, EvaluationError> {
    match evaluate_string(text, &Value::Null, scope)? {
        Value::String(value) => Ok(value),
        _ => Err(EvaluationError::Invalid(format!(
            "{text} must come to a string"
        ))),
    }
}

fn evaluate_string(text: &str, data: &Value, scope: &Scope) -> Result<Value, EvaluationError> {
    let expression = match Text::parse_value(text).map_err(EvaluationError::Invalid)? {
        Text::Literal(literal) => return Ok(literal.into()),
        Text::Computed(expression) => expression,
    };
    expression.evaluate(data, scope).map_err(|stop| match stop {
        EvaluationError::Invalid(cause) => {
            EvaluationError::Invalid(format!("{text} can't be evaluated: {cause}"))
        }
        question => question,
    })
}
