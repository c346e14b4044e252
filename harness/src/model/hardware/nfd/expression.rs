//! The `matchExpressions` of a NodeFeatureRule.

use std::cmp::Ordering;

use regex::Regex;
use serde_json::Value;

use crate::util::json::items;
use crate::util::text::abbreviated_list;

/// One operator with its values, such as `{op: In, value: ["10de"]}`.
pub struct Expression<'a> {
    operator: &'a str,
    values: Vec<&'a str>,
    is_version: bool,
}

impl<'a> Expression<'a> {
    pub fn new(expression: &'a Value) -> Self {
        Self {
            operator: expression["op"].as_str().unwrap_or_default(),
            values: items(&expression["value"])
                .filter_map(Value::as_str)
                .collect(),
            is_version: expression["type"] == "version",
        }
    }

    /// Whether it asks only if there is such an attribute, and not for its value.
    pub fn is_about_presence(&self) -> bool {
        matches!(self.operator, "" | "Exists" | "DoesNotExist")
    }

    /// Evaluates the expression. `None` stands for a missing attribute. An invalid expression is an
    /// error, for which NFD skips the whole rule.
    pub fn matches(&self, attribute: Option<&str>) -> Result<bool, String> {
        let has_right_values = match self.operator {
            "In" | "NotIn" | "InRegexp" => !self.values.is_empty(),
            "Gt" | "Ge" | "Lt" | "Le" => self.values.len() == 1,
            "GtLt" | "GeLe" => self.values.len() == 2,
            "" | "Exists" | "DoesNotExist" | "IsTrue" | "IsFalse" => self.values.is_empty(),
            other => return Err(format!("there is no op {other}")),
        };
        if !has_right_values {
            return Err(format!(
                "the op {} has the wrong number of values",
                self.operator
            ));
        }
        let Some(value) = attribute else {
            return Ok(matches!(self.operator, "" | "DoesNotExist"));
        };

        let order = |index: usize| self.compare(value, self.values[index]);
        Ok(match self.operator {
            "In" => self.values.contains(&value),
            "NotIn" => !self.values.contains(&value),
            "InRegexp" => self.matches_pattern(value)?,
            "Gt" => order(0)?.is_gt(),
            "Ge" => order(0)?.is_ge(),
            "Lt" => order(0)?.is_lt(),
            "Le" => order(0)?.is_le(),
            "GtLt" => order(0)?.is_gt() && order(1)?.is_lt(),
            "GeLe" => order(0)?.is_ge() && order(1)?.is_le(),
            "IsTrue" => value == "true",
            "IsFalse" => value == "false",
            other => other != "DoesNotExist",
        })
    }

    fn matches_pattern(&self, value: &str) -> Result<bool, String> {
        let mut is_match = false;
        for pattern in &self.values {
            let regex = Regex::new(pattern);
            let regex = regex.map_err(|_| format!("`{pattern}` is not a regular expression"))?;
            is_match |= regex.is_match(value);
        }
        Ok(is_match)
    }

    fn compare(&self, value: &str, bound: &str) -> Result<Ordering, String> {
        let parse = |text: &str| {
            let mut numbers = [0_i64; 3];
            let parts = match text.split('-').next() {
                Some(version) if self.is_version => version.split('.').collect(),
                _ => vec![text],
            };
            for (number, part) in numbers.iter_mut().zip(parts) {
                *number = part
                    .parse()
                    .map_err(|_| format!("`{text}` is not a number"))?;
            }
            Ok::<_, String>(numbers)
        };
        Ok(parse(value)?.cmp(&parse(bound)?))
    }

    pub fn describe(&self) -> String {
        match self.values[..] {
            [] => self.operator.into(),
            _ => format!("{} [{}]", self.operator, abbreviated_list(&self.values)),
        }
    }
}
