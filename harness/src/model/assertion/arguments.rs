//! Typed access to the arguments of a JMESPath function, with errors that name the wrong one.

use regex::Regex;
use serde_json::{Map, Value};

/// A function's value, or why it has none.
pub type FunctionResult<T = Value> = Result<T, String>;

/// The arguments of one call. Indexes count from 0, and error messages from 1.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    values: &'a [Value],
}

impl<'a> Arguments<'a> {
    pub fn new(values: &'a [Value]) -> Self {
        Self { values }
    }

    pub fn all(self) -> &'a [Value] {
        self.values
    }

    pub fn is_given(self, index: usize) -> bool {
        index < self.values.len()
    }

    /// Returns an argument of any type.
    pub fn value(self, index: usize) -> FunctionResult<&'a Value> {
        self.convert(index, "given", Some)
    }

    pub fn string(self, index: usize) -> FunctionResult<&'a str> {
        self.convert(index, "a string", Value::as_str)
    }

    pub fn number(self, index: usize) -> FunctionResult<f64> {
        self.convert(index, "a number", Value::as_f64)
    }

    pub fn list(self, index: usize) -> FunctionResult<&'a Vec<Value>> {
        self.convert(index, "a list", Value::as_array)
    }

    pub fn object(self, index: usize) -> FunctionResult<&'a Map<String, Value>> {
        self.convert(index, "a map", Value::as_object)
    }

    /// Returns a string as it is, or a number in decimal.
    pub fn string_or_number(self, index: usize) -> FunctionResult<String> {
        match self.string(index) {
            Ok(text) => Ok(text.to_owned()),
            Err(_) => Ok(self.number(index)?.to_string()),
        }
    }

    pub fn regex(self, index: usize) -> FunctionResult<Regex> {
        Regex::new(self.string(index)?).map_err(|error| error.to_string())
    }

    /// Returns an optional count. One that is left out or negative means that there is no limit.
    pub fn limit(self, index: usize) -> FunctionResult<usize> {
        if !self.is_given(index) {
            return Ok(usize::MAX);
        }
        let count = self.number(index)?;
        Ok(if count < 0.0 {
            usize::MAX
        } else {
            count as usize
        })
    }

    /// Returns a test for the characters of an optional string. One that is left out or empty
    /// stands for white space.
    pub fn character_set(self, index: usize) -> FunctionResult<impl Fn(char) -> bool + 'a> {
        let set = if self.is_given(index) {
            self.string(index)?
        } else {
            ""
        };
        Ok(move |character: char| {
            if set.is_empty() {
                character.is_whitespace()
            } else {
                set.contains(character)
            }
        })
    }

    /// Converts an argument. `expected` completes the message "argument N must be …".
    fn convert<T>(
        self,
        index: usize,
        expected: &str,
        conversion: impl Fn(&'a Value) -> Option<T>,
    ) -> FunctionResult<T> {
        self.values
            .get(index)
            .and_then(conversion)
            .ok_or_else(|| format!("argument {} must be {expected}", index + 1))
    }
}
